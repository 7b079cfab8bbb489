//! Sees to it that a file with a secret goes even if a power cut comes in place of its stop.
//!
//! Invariant: such a file is recorded on the disk before it is written. The record names the very
//! file, since on shared storage another host may since have written its own at that path.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Drivers, Site};
use crate::os::place::{Place, Stamp};

/// Has a folder for each boot, with a record for each file.
const FOLDER: &str = "secret-files";

#[derive(Serialize, Deserialize)]
struct Record {
    path: PathBuf,
    /// Absent while the file is being written.
    stamp: Option<Stamp>,
}

/// Writes the file through `write`. A full disk must not keep a service from starting, so a record
/// that cannot be kept is only warned of.
pub fn recording<T>(
    site: &Site,
    file: &drover_model::File,
    place: &Place,
    write: impl FnOnce() -> T,
) -> T {
    if file.content.secret().is_none() {
        return write();
    }
    let path = &file.path;
    let keep = |stamp| {
        if let Err(error) = save(site, &Record { path: path.to_owned(), stamp }) {
            tracing::warn!(file = %path.display(), %error, "a power cut would leave a secret behind");
        }
    };
    keep(None);
    let written = write();
    keep(place.stamp().ok());
    written
}

/// Call once the file is gone.
pub fn forget(site: &Site, path: &Path) {
    let _ = record_of(site, path).map(fs::remove_file);
}

fn this_boot(site: &Site) -> Option<PathBuf> {
    Some(site.state_dir.as_ref()?.join(FOLDER).join(site.run_dir.file_name()?))
}

fn record_of(site: &Site, path: &Path) -> Option<PathBuf> {
    let name = format!("{:x}", drover_model::digest(path.as_os_str().as_bytes()));
    Some(this_boot(site)?.join(name))
}

fn save(site: &Site, record: &Record) -> io::Result<()> {
    let Some(path) = record_of(site, &record.path) else { return Ok(()) };
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(record)?)?;
    file.sync_all()?;
    fs::rename(draft, &path)?;
    path.ancestors().skip(1).take(3).try_for_each(|folder| File::open(folder)?.sync_all())
}

impl Drivers {
    /// Call before any resource starts.
    pub fn remove_secret_files_of_earlier_boots(&self) {
        let Some(own) = this_boot(&self.site) else { return };
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let boots = own.parent().into_iter().flat_map(entries).map(|entry| entry.path());
        for boot in boots.filter(|boot| *boot != own) {
            for entry in entries(&boot) {
                let text = fs::read(entry.path()).unwrap_or_default();
                if let Ok(record) = serde_json::from_slice::<Record>(&text)
                    && let Err(error) = remove(&record)
                    && error.kind() != ErrorKind::NotFound
                {
                    tracing::warn!(file = %record.path.display(), %error, "cannot remove a secret");
                } else {
                    let _ = fs::remove_file(entry.path());
                }
            }
            let _ = fs::remove_dir(boot);
        }
    }
}

fn remove(record: &Record) -> io::Result<()> {
    let place = Place::find(&record.path)?;
    match &record.stamp {
        Some(stamp) if *stamp != place.stamp()? => Ok(()),
        Some(_) => place.remove(),
        None => {
            place.remove_draft();
            place.remove()
        }
    }
}
