//! Cgroups, which hold processes together and apart from the daemon.
//!
//! They are often not writable, so nothing but a limit may depend on having one.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use procfs_core::{FromRead, ProcessCGroups};

const MOUNT_POINTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
/// Where systemd keeps the cgroup that it delegates to Drover.
pub const SCOPE: &str = "drover.slice/drover-services.scope";
const MEMBERS: &str = "cgroup.procs";

pub struct Cgroup {
    root: PathBuf,
    path: PathBuf,
}

impl Cgroup {
    /// The version 2 cgroup at a path below the root. It need not exist yet.
    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        let mut roots = MOUNT_POINTS.into_iter().map(Path::new);
        let root = roots.find(|root| root.join("cgroup.controllers").exists())?;
        Some(Self { root: root.into(), path: root.join(path) })
    }

    /// One of Drover's own. It lies in the delegated scope if there is one, unless it was made
    /// before that was.
    pub fn own(path: &str) -> Option<Self> {
        let outside = Self::at(path)?;
        let scope = outside.root.join(SCOPE);
        let is_in_use = !path.is_empty() && outside.path.exists();
        Some(if is_in_use || !scope.exists() {
            outside
        } else {
            Self { path: scope.join(path), root: scope }
        })
    }

    /// The same in a version 1 controller. It lies below our own, so that our limits still apply.
    pub fn legacy(controller: &str, path: &str) -> Option<Self> {
        let ours = ProcessCGroups::from_file("/proc/self/cgroup").ok()?;
        let own =
            ours.into_iter().find(|own| own.controllers.iter().any(|name| name == controller))?;
        let root =
            Path::new(MOUNT_POINTS[0]).join(controller).join(own.pathname.strip_prefix('/')?);
        root.join(MEMBERS).exists().then(|| Self { path: root.join(path), root })
    }

    /// Whether a version 2 tree has this controller to hand down.
    pub fn offers(&self, controller: &str) -> bool {
        let offered = fs::read_to_string(self.root.join("cgroup.controllers")).unwrap_or_default();
        offered.split_whitespace().any(|name| name == controller)
    }

    /// Hands a version 2 controller down to it from the root.
    pub fn enable(&self, controller: &str) -> io::Result<()> {
        let parents = self.path.ancestors().skip(1).filter(|path| path.starts_with(&self.root));
        parents.collect::<Vec<_>>().iter().rev().try_for_each(|parent| {
            fs::write(parent.join("cgroup.subtree_control"), format!("+{controller}"))
        })
    }

    pub fn set(&self, key: &str, value: impl ToString) -> io::Result<()> {
        fs::write(self.path.join(key), value.to_string())
    }

    /// Makes the cgroup, and opens the file to which a process writes `0` to join it.
    pub fn entrance(&self) -> Option<File> {
        // A neighbour may prune an empty parent between two steps of this.
        (0..3).find_map(|_| {
            fs::create_dir_all(&self.path).ok()?;
            File::options().write(true).open(self.path.join(MEMBERS)).ok()
        })
    }

    /// Moves the processes that it holds itself into a cgroup below it.
    pub fn move_members_to(&self, child: &str) -> io::Result<()> {
        let child = self.path.join(child);
        fs::create_dir_all(&child)?;
        let members = fs::read_to_string(self.path.join(MEMBERS))?;
        members.lines().try_for_each(|pid| fs::write(child.join(MEMBERS), pid))
    }

    /// The processes in it and in any cgroups that they made below it.
    pub fn pids(&self) -> io::Result<Vec<i32>> {
        let mut pids = Vec::new();
        for folder in tree(&self.path) {
            match fs::read_to_string(folder.join(MEMBERS)) {
                Ok(text) => pids.extend(text.lines().filter_map(|pid| pid.parse::<i32>().ok())),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // It is being removed, or it is threaded and its parent lists its processes.
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENOTSUP)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(pids)
    }

    /// Removes it and its parents, as far as they are empty.
    pub fn prune(&self) {
        if !self.pids().is_ok_and(|pids| pids.is_empty()) {
            return;
        }
        let parents = self.path.ancestors().skip(1).take_while(|parent| *parent != self.root);
        for folder in tree(&self.path).iter().rev().map(PathBuf::as_path).chain(parents) {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// A folder and all folders below it, parents first.
fn tree(top: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    std::iter::once(top.to_owned()).chain(folders.flat_map(|entry| tree(&entry.path()))).collect()
}
