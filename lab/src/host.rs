//! One host: its power, and commands run on it.
//!
//! Each boot has new namespaces, a new boot id and an empty `/run` and `/tmp`. `/var/lib`,
//! `/var/log`, `/srv` and `/etc/ceph` are its own and survive. All other files are the machine's.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use crate::cgroup::Cgroup;
use crate::sandbox::FOLDER;
use crate::{Meter, Outcome, network, shell};

const NAMESPACES: [&str; 6] = ["--pid", "--net", "--mount", "--uts", "--ipc", "--cgroup"];
const START_DAEMON: &str = "setsid --fork drover daemon >>/var/log/drover.log 2>&1";

pub struct Host {
    pub name: String,
    pub(crate) number: u8,
    /// Locked for the whole of a change of power, so that nobody sees one half done.
    pub(crate) boot: Mutex<Option<Boot>>,
    boots: AtomicU32,
}

/// A host that is on.
pub(crate) struct Boot {
    /// The pid of its first process, as the lab sees it.
    pub init: u32,
    pub cgroup: Cgroup,
    pub frozen: bool,
    unshare: Child,
}

impl Boot {
    /// A command that executes its arguments on this host.
    fn wrapper(&self) -> Vec<String> {
        let mut command = self.cgroup.wrapper();
        command.extend(["nsenter".to_owned(), format!("--target={}", self.init)]);
        command.extend(NAMESPACES.map(String::from));
        command
    }
}

impl Host {
    pub(crate) fn new(number: u8) -> Self {
        Self { name: format!("h{number}"), number, boot: Mutex::new(None), boots: 0.into() }
    }

    /// Where the lab finds the folders that survive this host's reboots.
    pub(crate) fn disk(&self) -> PathBuf {
        Path::new(FOLDER).join(&self.name)
    }

    pub fn is_on(&self) -> bool {
        self.boot.lock().is_some()
    }

    /// Whether it is on and not frozen.
    pub fn is_running(&self) -> bool {
        self.boot.lock().as_ref().is_some_and(|boot| !boot.frozen)
    }

    /// How often it has been switched on. This never waits for a change of power.
    pub fn boots(&self) -> u32 {
        self.boots.load(Ordering::SeqCst)
    }

    /// Boots it unless it is on. A host that belongs to a cluster starts its daemon.
    pub fn power_on(&self) {
        let mut state = self.boot.lock();
        if state.is_some() {
            return;
        }
        self.boots.fetch_add(1, Ordering::SeqCst);
        let boot = state.insert(self.start_init());
        network::plug(self, boot.init);
        if self.disk().join("var/lib/drover").exists() {
            shell::try_run(&boot.wrapper(), START_DAEMON).output();
        }
    }

    fn start_init(&self) -> Boot {
        fs::create_dir_all(self.disk()).expect("the lab's folder should be writable");
        let cgroup = Cgroup::for_host(&self.name);
        let wrapper = cgroup.wrapper();
        let mut unshare = Command::new(&wrapper[0])
            .args(&wrapper[1..])
            .args(["unshare", "--fork", "--propagation=slave"])
            .args(NAMESPACES)
            .args([&format!("{FOLDER}/init"), &self.name])
            .args([self.disk(), Path::new(FOLDER).join("dev")])
            .stdout(Stdio::piped())
            .spawn()
            .expect("a shell should start");
        let said = BufReader::new(unshare.stdout.take().expect("it is piped")).lines().next();
        let init = said.and_then(|line| line.ok()?.parse().ok());
        let init = init.unwrap_or_else(|| panic!("{} did not boot", self.name));
        Boot { init, cgroup, frozen: false, unshare }
    }

    /// Cuts its power. No peer hears a connection close, and its mounts are released on return.
    pub fn power_off(&self) {
        let mut state = self.boot.lock();
        let Some(mut boot) = state.take() else { return };
        // In this order, so that it neither sees its cards go nor sends a last packet.
        boot.cgroup.set_frozen(true);
        network::unplug(self);
        boot.cgroup.destroy();
        boot.unshare.wait().expect("`unshare` should be ours to wait for");
    }

    /// Boots it anew with an empty disk.
    pub fn wipe(&self) {
        self.power_off();
        fs::remove_dir_all(self.disk()).expect("the lab's folder should be writable");
        self.power_on();
    }

    /// Stops all its processes, if it is on. Its kernel keeps its mounts and its addresses.
    pub fn freeze(&self) {
        let mut state = self.boot.lock();
        let Some(boot) = state.as_mut() else { return };
        boot.frozen = true;
        boot.cgroup.set_frozen(true);
        boot.cgroup.wait_until_frozen();
    }

    /// Does nothing to a host that has lost power since it froze.
    pub fn thaw(&self) {
        if let Some(boot) = self.boot.lock().as_mut() {
            boot.frozen = false;
            boot.cgroup.set_frozen(false);
        }
    }

    /// Runs a shell line that must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line).output()
    }

    /// Runs a shell line. It fails on a host that is off or frozen.
    pub fn try_run(&self, line: &str) -> Outcome {
        let wrapper = self.boot.lock().as_ref().filter(|boot| !boot.frozen).map(Boot::wrapper);
        match wrapper {
            Some(wrapper) => shell::try_run(&wrapper, line),
            None => Outcome::not_run(line, format!("{} is off or frozen", self.name)),
        }
    }

    pub fn start_daemon(&self) {
        self.run(START_DAEMON);
    }

    /// Measures Drover's `daemon` or `guard`, which must be running.
    pub fn meter(&self, process: &str) -> Meter {
        let pid = self.pid_of(process).expect("it should run");
        let init = self.boot.lock().as_ref().expect("the host should be on").init;
        Meter::start(format!("/proc/{init}/root/proc/{pid}").into())
    }

    /// The pid, in this host's numbering, of Drover's `daemon` or `guard` if that is running.
    pub fn pid_of(&self, process: &str) -> Option<u32> {
        let line = format!("pid=$(</var/lib/drover/{process}.pid); kill -0 $pid; echo $pid");
        self.try_run(&line).stdout.trim().parse().ok()
    }
}
