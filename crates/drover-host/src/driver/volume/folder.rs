//! A volume that is a folder. It holds a file with its UUID, and a folder with its data.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use drover_model::{Failure, Part};
use rustix::thread::{CapabilitySet, capabilities};

use super::{Store, Volume, draft_of, exists, publish};
use crate::driver::filesystem::mounts::Mount;
use crate::driver::{Driver, Presence};
use crate::failure::{OrFail, hard};
use crate::os::process::Process;
use crate::resource::Context;

const UUID: &str = "uuid";
pub const DATA: &str = "data";
/// Lies among the data of a volume that stands by for a copy, so that the first whole copy deletes it.
const AWAITS_COPY: &str = ".drover-awaits-copy";

pub struct Folder<'a> {
    pub volume: Volume<'a>,
    pub path: &'a Path,
}

impl Store for Folder<'_> {
    fn create(&self) -> Result<(), Failure> {
        if self.claim()? {
            return Ok(());
        }
        self.volume.prepare_pool(self.path)?;
        let draft = draft_of(self.path);
        remove(&draft)?;
        let fill = || {
            for folder in [&draft, &draft.join(DATA)] {
                fs::create_dir(folder)?;
                fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            }
            if self.volume.context.task.instance.part == Part::Provisioning
                && !self.volume.backing.shared
            {
                File::create(draft.join(DATA).join(AWAITS_COPY))?.sync_all()?;
            }
            let mut file = File::create(draft.join(UUID))?;
            file.write_all(self.volume.backing.uuid.as_bytes()).and_then(|()| file.sync_all())
        };
        fill().or_cannot(format_args!("make {}", draft.display()))?;
        publish(&draft, self.path)
    }

    fn destroy(&self) -> Result<(), Failure> {
        let draft = draft_of(self.path);
        remove(&draft)?;
        if self.claim()? {
            ensure_not_mounted(self.path)?;
            // Half a volume must never be started.
            fs::rename(self.path, &draft)
                .or_cannot(format_args!("remove {}", self.path.display()))?;
        }
        remove(&draft)
    }

    fn claim(&self) -> Result<bool, Failure> {
        match fs::read_to_string(self.path.join(UUID)) {
            Ok(uuid) if uuid.trim() == self.volume.backing.uuid => Ok(true),
            _ if exists(self.path)? => Err(self.volume.foreign(self.path)),
            _ => Ok(false),
        }
    }

    fn ensure_filled(&self) -> Result<(), Failure> {
        let marker = self.path.join(DATA).join(AWAITS_COPY);
        if exists(&marker)? {
            Err(hard(format!(
                "this host has had no copy of the volume yet; to start it empty, remove {}",
                marker.display()
            )))
        } else {
            Ok(())
        }
    }

    fn source(&self) -> Result<PathBuf, Failure> {
        Ok(self.path.join(DATA))
    }
}

fn remove(folder: &Path) -> Result<(), Failure> {
    if !exists(folder)? {
        return Ok(());
    }
    ensure_not_mounted(folder)?;
    fs::remove_dir_all(folder).or_cannot(format_args!("remove {}", folder.display()))
}

/// Fails if anything is mounted in the folder, or any namespace shows a part of it elsewhere.
fn ensure_not_mounted(folder: &Path) -> Result<(), Failure> {
    let folder = fs::canonicalize(folder).or_cannot(format_args!("find {}", folder.display()))?;
    let mounts = Mount::all()?;
    let holders =
        mounts.iter().filter_map(|mount| Some((mount, folder.strip_prefix(&mount.point).ok()?)));
    let holder = holders.max_by_key(|(mount, _)| mount.point.as_os_str().len());
    let shows_it = |mount: &Mount| {
        holder.is_some_and(|(holder, rest)| {
            mount.device == holder.device && mount.root.starts_with(holder.root.join(rest))
        })
    };
    let processes = Process::all().or_cannot("look for the volume's mounts")?;
    let everywhere = processes.iter().flat_map(|process| Mount::seen_by(process.id.pid));
    let within = mounts.iter().filter(|mount| mount.point.starts_with(&folder)).cloned();
    match within.chain(everywhere.filter(shows_it)).next() {
        Some(mount) => Err(Failure::new(format!("{} is in use by {mount}", folder.display()))),
        None => Ok(()),
    }
}

pub fn may_mount() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// Stands in for a bind mount, for a daemon that may not mount.
pub struct Link {
    pub source: PathBuf,
    pub mount: PathBuf,
}

impl Link {
    fn is_there(&self) -> bool {
        fs::read_link(&self.mount).is_ok_and(|target| target == self.source)
    }

    fn make(&self) -> io::Result<()> {
        self.mount.parent().map_or(Ok(()), fs::create_dir_all)?;
        // An empty folder is what a mount point would be.
        let _ = fs::remove_dir(&self.mount);
        symlink(&self.source, &self.mount)
    }
}

impl Driver for Link {
    fn start(&self, _: Context) -> Result<(), Failure> {
        let mount = self.mount.display();
        match self.make() {
            _ if self.is_there() => Ok(()),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(hard(format!("{mount} is in the way of a link to the volume")))
            }
            made => made.or_cannot(format_args!("link {mount} to the volume")),
        }
    }

    fn stop(&self, _: Context) -> Result<(), Failure> {
        let removed = if self.is_there() { fs::remove_file(&self.mount) } else { Ok(()) };
        removed.or_cannot(format_args!("remove {}", self.mount.display()))
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        self.stop(context)
    }

    /// A link outlasts a boot, and hosts on one machine see each other's.
    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        Ok(Presence::of(context.start_was_tried() && self.is_there()))
    }

    fn check(&self, _: Context) -> Result<Presence, Failure> {
        Ok(Presence::of(self.is_there() && self.source.is_dir()))
    }
}
