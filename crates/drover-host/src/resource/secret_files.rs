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
    /// The files that were put there last. The older one stays until the newer has replaced it.
    stamps: Vec<Stamp>,
}

/// Call before the file is staged, and again with its stamp before it takes its place. A full disk
/// must not keep a service from starting, so a record that cannot be kept is only warned of.
pub fn record(site: &Site, file: &drover_model::File, stamp: Option<Stamp>) {
    let path = &file.path;
    let Some(stored) = record_of(site, path).filter(|_| file.content.secret().is_some()) else {
        return;
    };
    let mut stamps = load(&stored).map(|record| record.stamps).unwrap_or_default();
    stamps.drain(..stamps.len().saturating_sub(1));
    stamps.extend(stamp);
    if let Err(error) = save(&stored, &Record { path: path.clone(), stamps }) {
        tracing::warn!(file = %path.display(), %error, "a power cut would leave a secret behind");
    }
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

fn load(path: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn save(path: &Path, record: &Record) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(record)?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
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
                if let Some(record) = load(&entry.path())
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
    place.remove_draft();
    if record.stamps.contains(&place.stamp()?) { place.remove() } else { Ok(()) }
}
