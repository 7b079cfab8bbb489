//! A host that is made from namespaces.
//!
//! Each boot has new namespaces, a new boot id and an empty `/run` and `/tmp`. `/var/lib`,
//! `/var/log`, `/srv` and `/etc/ceph` are its own and survive. All other files are the machine's.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;

use crate::cgroup::Cgroup;
use crate::host::Hardware;
use crate::sandbox::FOLDER;
use crate::{Host, network, shell};

const NAMESPACES: [&str; 6] = ["--pid", "--net", "--mount", "--uts", "--ipc", "--cgroup"];

#[derive(Default)]
pub(crate) struct Namespaces {
    /// Locked for the whole of a change of power, so that nobody sees one half done.
    pub boot: Mutex<Option<Boot>>,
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
    fn start(host: &Host) -> Self {
        fs::create_dir_all(host.disk()).expect("the lab's folder should be writable");
        let cgroup = Cgroup::for_host(&host.name);
        let wrapper = cgroup.wrapper();
        let mut unshare = Command::new(&wrapper[0])
            .args(&wrapper[1..])
            .args(["unshare", "--fork", "--propagation=slave"])
            .args(NAMESPACES)
            .args([&format!("{FOLDER}/init"), &host.name])
            .args([host.disk(), Path::new(FOLDER).join("dev")])
            .stdout(Stdio::piped())
            .spawn()
            .expect("a shell should start");
        let said = BufReader::new(unshare.stdout.take().expect("it is piped")).lines().next();
        let init = said.and_then(|line| line.ok()?.parse().ok());
        let init = init.unwrap_or_else(|| panic!("{} did not boot", host.name));
        Self { init, cgroup, frozen: false, unshare }
    }

    fn wrapper(&self) -> Vec<String> {
        let mut command = self.cgroup.wrapper();
        command.extend(["nsenter".to_owned(), format!("--target={}", self.init)]);
        command.extend(NAMESPACES.map(String::from));
        command
    }
}

impl Hardware for Namespaces {
    fn is_on(&self) -> bool {
        self.boot.lock().is_some()
    }

    fn wrapper(&self, _: &Host) -> Option<Vec<String>> {
        self.boot.lock().as_ref().filter(|boot| !boot.frozen).map(Boot::wrapper)
    }

    fn power_on(&self, host: &Host) {
        let mut state = self.boot.lock();
        if state.is_some() {
            return;
        }
        host.count_boot();
        let boot = state.insert(Boot::start(host));
        network::plug(host, boot.init);
        if host.disk().join("var/lib/drover").exists() {
            shell::try_run(&boot.wrapper(), self.start_daemon()).output();
        }
    }

    fn power_off(&self, host: &Host) {
        let mut state = self.boot.lock();
        let Some(mut boot) = state.take() else { return };
        // In this order, so that it neither sees its cards go nor sends a last packet.
        boot.cgroup.set_frozen(true);
        network::unplug(host);
        boot.cgroup.destroy();
        boot.unshare.wait().expect("`unshare` should be ours to wait for");
    }

    fn set_frozen(&self, frozen: bool) {
        let mut state = self.boot.lock();
        let Some(boot) = state.as_mut() else { return };
        boot.frozen = frozen;
        boot.cgroup.set_frozen(frozen);
        if frozen {
            boot.cgroup.wait_until_frozen();
        }
    }

    fn start_daemon(&self) -> &'static str {
        "setsid --fork drover daemon >>/var/log/drover.log 2>&1"
    }
}
