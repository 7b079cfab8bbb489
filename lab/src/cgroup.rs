//! The lab's cgroups: one that caps its memory, and beneath it one for each host that is on.
//!
//! A host's cgroup holds all of its processes, so it can be frozen or killed in one step.

use std::fs;
use std::path::{Path, PathBuf};

use crate::wait_until;

const NAME: &str = "drover-lab";

pub(crate) struct Cgroup(PathBuf);

/// The lab's place in the version 2 tree, which older machines mount beside version 1.
fn lab_folder() -> PathBuf {
    let hybrid = Path::new("/sys/fs/cgroup/unified");
    if hybrid.is_dir() { hybrid.join(NAME) } else { Path::new("/sys/fs/cgroup").join(NAME) }
}

/// Where memory is a version 1 controller: a child of our cgroup, so its limits still apply.
fn legacy_memory_folder() -> Option<PathBuf> {
    let ours = fs::read_to_string("/proc/self/cgroup").expect("/proc should be mounted");
    let (_, path) = ours.lines().find_map(|line| line.split_once(":memory:/"))?;
    Some(Path::new("/sys/fs/cgroup/memory").join(path).join(NAME))
}

/// The cgroups that a lab joins.
pub(crate) fn lab_folders() -> Vec<PathBuf> {
    std::iter::once(lab_folder()).chain(legacy_memory_folder()).collect()
}

pub(crate) fn create_for_lab(memory_bytes: u64) {
    let lab = Cgroup::create(lab_folder());
    match legacy_memory_folder() {
        Some(folder) => Cgroup::create(folder).set("memory.limit_in_bytes", memory_bytes),
        None => lab.set("memory.max", memory_bytes),
    }
}

impl Cgroup {
    fn create(folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        Self(folder)
    }

    pub fn for_host(name: &str) -> Self {
        Self::create(lab_folder().join(name))
    }

    fn set(&self, key: &str, value: u64) {
        let file = self.0.join(key);
        fs::write(&file, value.to_string())
            .unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }

    fn reports(&self, event: &str) -> bool {
        let events = fs::read_to_string(self.0.join("cgroup.events"));
        events.expect("the cgroup should exist").lines().any(|line| line == event)
    }

    /// A command that joins this cgroup and then executes its arguments.
    pub fn wrapper(&self) -> Vec<String> {
        let procs = self.0.join("cgroup.procs").display().to_string();
        ["sh", "-ec", r#"echo $$ >"$0"; exec "$@""#, &procs].map(String::from).into()
    }

    /// Returns at once: system calls under way still finish, but no new one begins.
    pub fn set_frozen(&self, frozen: bool) {
        self.set("cgroup.freeze", frozen.into());
    }

    pub fn wait_until_frozen(&self) {
        wait_until("every process is frozen", || self.reports("frozen 1"));
    }

    /// Kills every process and removes the tree. A process leaves its cgroup only after it has
    /// let go of its namespaces, so the mounts that these alone held are gone on return.
    pub fn destroy(self) {
        wait_until("every process has ended", || {
            self.set("cgroup.kill", 1);
            self.reports("populated 0") && remove_tree(&self.0).is_ok()
        });
    }
}

fn remove_tree(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}
