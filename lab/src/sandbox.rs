//! Runs this program again inside pid, net, mount, UTS and IPC namespaces of the lab's own.
//!
//! Promises: one lab at a time, under a memory cap. However the caller ends, even by SIGKILL, the
//! lab's processes, mounts, links and cgroups go with it. Only a failed lab's files stay, until
//! the next lab.

use std::env;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::{cgroup, run};

/// The lab's files. Every host sees them at this same path.
pub const FOLDER: &str = "/var/tmp/drover-lab";
const LOCK: &str = "/run/lock/drover-lab.lock";
pub(crate) const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

pub(crate) fn is_inside() -> bool {
    env::var_os("LAB").is_some_and(|folder| folder == FOLDER)
}

/// Called inside. An exit code would not do: a test filter that matches nothing also gives 0.
pub(crate) fn record_success() {
    File::create(success_marker()).expect("the lab's folder should be writable");
}

fn success_marker() -> PathBuf {
    Path::new(FOLDER).join("succeeded")
}

/// Returns whether the run inside recorded its success.
pub(crate) fn rerun(arguments: &[&str], memory_bytes: u64) -> bool {
    let lock = File::create(LOCK).expect("the lab needs root");
    lock.lock().expect("the lab's lock should be available");
    // The last lab's janitor may have been killed along with it.
    Janitor::hire(&lock).finish();
    let janitor = Janitor::hire(&lock);
    cgroup::create_for_lab(memory_bytes);
    run(&format!(
        "rm -rf {FOLDER}; mkdir -m 755 {FOLDER}; umask 022; cp -r '{SOURCES}'/files/. {FOLDER}"
    ));
    run_inside(arguments);
    janitor.finish();

    let succeeded = success_marker().exists();
    if succeeded {
        fs::remove_dir_all(FOLDER).expect("the lab's folder should be removable");
    }
    succeeded
}

fn run_inside(arguments: &[&str]) {
    let drover = env::var_os("DROVER")
        .map_or_else(|| Path::new(SOURCES).join("../target/release/drover"), PathBuf::from);
    let cgroups: Vec<_> = cgroup::lab_folders().iter().map(|f| f.display().to_string()).collect();
    let (output, writer) = io::pipe().expect("a pipe should open");
    let mut sandbox = Command::new("setpriv")
        .args(["--pdeathsig=KILL", "unshare", "--pid", "--net", "--mount", "--uts", "--ipc"])
        .args(["--kill-child", "--mount-proc", &format!("{FOLDER}/sandbox")])
        .arg(env::current_exe().expect("this program should have a path"))
        .args(arguments)
        .current_dir("/")
        .env_clear()
        .env("PATH", format!("{FOLDER}/bin:/usr/sbin:/usr/bin:/sbin:/bin"))
        .env("LANG", "C.UTF-8")
        .env("LAB", FOLDER)
        .env("LAB_CGROUPS", cgroups.join(" "))
        // Cargo runs tests in the package's folder, but people name paths from the workspace's.
        .env("DROVER", Path::new(SOURCES).join("..").join(drover))
        .envs(env::vars_os().filter(|(key, _)| {
            [
                "RUST_BACKTRACE",
                "DROVER_LOG",
                "DROVER_NEXT",
                "DROVER_LAB_ACCEL",
                "DROVER_LAB_CIBS",
                "DROVER_LAB_ON",
            ]
            .iter()
            .any(|text| key == text)
        }))
        .stdin(Stdio::null())
        .stdout(writer.try_clone().expect("a pipe should be clonable"))
        .stderr(writer)
        .spawn()
        .expect("`setpriv` should start");
    // Through `println`, so that the test runner shows it only on failure.
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        println!("{}", String::from_utf8_lossy(&line));
    }
    sandbox.wait().expect("the sandbox should be ours to wait for");
}

/// A process that clears the lab's cgroups when its input closes.
struct Janitor(Child);

impl Janitor {
    fn hire(lock: &File) -> Self {
        let child = Command::new(format!("{SOURCES}/files/janitor"))
            .args(cgroup::lab_folders())
            .stdin(Stdio::piped())
            // It shares the lock, so that the next lab cannot begin before it is done.
            .stdout(lock.try_clone().expect("the lock should be clonable"))
            // Out of the reach of Ctrl-C.
            .process_group(0)
            .spawn();
        Self(child.expect("the janitor should start"))
    }

    fn finish(mut self) {
        let status = self.0.wait().expect("the janitor should be ours to wait for");
        assert!(status.success(), "the lab's cgroups could not be removed");
    }
}
