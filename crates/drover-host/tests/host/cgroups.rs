//! Cgroups of a test's own, for the engines and managers that would otherwise fill the machine's.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::sandbox::{shell, succeeds};

const TOP: &str = "/sys/fs/cgroup";
const LEGACY: [&str; 6] = ["cpu", "cpuset", "memory", "devices", "freezer", "pids"];
/// Lists their folders, with the version 2 one first.
const FOLDERS: &str = "DROVER_TEST_CGROUPS";

/// They are removed on drop.
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    pub fn named(name: &OsStr) -> Self {
        let ours = fs::read_to_string("/proc/self/cgroup").unwrap();
        // Below our own, so that its limits still apply.
        let legacy = LEGACY.into_iter().filter_map(|controller| {
            let mut lines =
                ours.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
            let (_, own) =
                lines.find(|(names, _)| names.split(',').any(|part| part == controller))?;
            Some(Path::new(TOP).join(controller).join(own))
        });
        let unified =
            Some(Path::new(TOP).join("unified")).filter(|path| path.exists()).unwrap_or(TOP.into());
        let name = format!("drover-test{}", name.display());
        Self([unified].into_iter().chain(legacy).map(|parent| parent.join(&name)).collect())
    }

    /// Tells the command's test where they are. It makes and joins them only if it needs them.
    pub fn enclose(&self, command: &mut Command) {
        command.env(FOLDERS, env::join_paths(&self.0).unwrap());
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in self.0.iter().filter(|folder| folder.exists()) {
            succeeds(&format!("find {} -depth -type d -delete", folder.display()));
        }
    }
}

/// Makes them all that this thread sees: the tree with the `cpu` and `memory` controllers.
pub fn with_controllers() {
    enter(true);
}

/// The same for the version 2 tree, whether or not it has controllers.
pub fn unified() {
    enter(false);
}

#[allow(unsafe_code)]
fn enter(wants_controllers: bool) {
    let folders: Vec<_> = env::split_paths(&env::var_os(FOLDERS).unwrap()).collect();
    let is_legacy = wants_controllers && folders.len() > 1;
    let folders = if is_legacy { &folders[1..] } else { &folders[..1] };
    shell("mkdir /run/cgroup; mount -t tmpfs cgroup /run/cgroup");
    for folder in folders {
        fs::create_dir(folder).unwrap();
        // A new cpuset is empty, and takes no process.
        for key in ["cpuset.cpus", "cpuset.mems"] {
            let _ = fs::read(folder.with_file_name(key))
                .and_then(|all| fs::write(folder.join(key), all));
        }
        fs::write(folder.join("cgroup.procs"), "0").unwrap();
        let controller = folder.strip_prefix(TOP).unwrap().iter().next().unwrap();
        let name = if is_legacy { controller.to_str().unwrap() } else { "" };
        shell(&format!(
            "mkdir -p /run/cgroup/{name}; mount --bind {} /run/cgroup/{name}",
            folder.display()
        ));
    }
    // SAFETY: a new cgroup namespace changes no file descriptor.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWCGROUP) }.unwrap();
    shell(&format!(
        "umount --lazy {TOP}; mount --rbind /run/cgroup {TOP}; umount --lazy /run/cgroup"
    ));
    if !is_legacy {
        // A cgroup that holds processes can hand no controller down.
        fs::create_dir(format!("{TOP}/test")).unwrap();
        fs::write(format!("{TOP}/test/cgroup.procs"), "0").unwrap();
    }
}
