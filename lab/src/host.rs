//! One host: its power, and commands run on it. It is made from namespaces, or is a whole machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::machine::{Machine, Model};
use crate::namespaces::Namespaces;
use crate::sandbox::FOLDER;
use crate::{Meter, Outcome, run, shell, wait_until};

#[derive(Clone, Copy, PartialEq)]
pub enum HostKind {
    Namespaces,
    Machines,
    /// Larger ones, with Ceph 20 as packages and as the image `localhost/ceph:v20`.
    CephMachines,
}

impl HostKind {
    pub(crate) fn model(self) -> Option<&'static Model> {
        match self {
            Self::Namespaces => None,
            Self::Machines => Some(&Model::PLAIN),
            Self::CephMachines => Some(&Model::CEPH),
        }
    }
}

pub struct Host {
    pub name: String,
    pub(crate) number: u8,
    boots: AtomicU32,
    body: Body,
}

enum Body {
    Namespaces(Namespaces),
    Machine(Machine),
}

/// What the two kinds of host do differently. Each is safe to repeat.
pub(crate) trait Hardware {
    fn is_on(&self) -> bool;
    /// A command that executes its arguments on the host, unless that is off or frozen.
    fn wrapper(&self, host: &Host) -> Option<Vec<String>>;
    /// Calls `Host::count_boot` if it was off.
    fn power_on(&self, host: &Host);
    fn power_off(&self, host: &Host);
    fn set_frozen(&self, frozen: bool);
    /// A shell line that starts Drover's daemon, now and at each boot.
    fn start_daemon(&self) -> &'static str;
}

impl Host {
    pub(crate) fn new(number: u8, kind: HostKind) -> Self {
        let body = match kind.model() {
            None => Body::Namespaces(Namespaces::default()),
            Some(model) => Body::Machine(Machine::new(model)),
        };
        Self { name: format!("h{number}"), number, boots: 0.into(), body }
    }

    fn hardware(&self) -> &dyn Hardware {
        match &self.body {
            Body::Namespaces(namespaces) => namespaces,
            Body::Machine(machine) => machine,
        }
    }

    #[track_caller]
    pub(crate) fn namespaces(&self) -> &Namespaces {
        match &self.body {
            Body::Namespaces(namespaces) => namespaces,
            Body::Machine(_) => panic!("the lab cannot look inside a whole machine"),
        }
    }

    pub(crate) fn machine(&self) -> Option<&Machine> {
        if let Body::Machine(machine) = &self.body { Some(machine) } else { None }
    }

    /// Plugs a disk with that serial number into a whole machine, and returns its path there.
    pub fn plug_disk(&self, serial: &str, mebibytes: u32) -> String {
        let file = format!("{FOLDER}/{serial}.img");
        run(&format!("truncate -s {mebibytes}M {file}"));
        self.machine().expect("it should be a machine").order(&format!(
            "drive_add 0 if=none,id=drive-{serial},format=raw,cache=unsafe,file={file}\n\
             device_add scsi-hd,bus=scsi.0,id={serial},serial={serial},drive=drive-{serial}"
        ));
        let path = format!("/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_{serial}");
        wait_until(&format!("{path} is there"), || {
            self.try_run(&format!("test -e {path}")).succeeded()
        });
        path
    }

    pub fn pull_disk(&self, serial: &str) {
        self.machine().expect("it should be a machine").order(&format!("device_del {serial}"));
        wait_until("the disk is gone", || {
            !self
                .run("ls /dev/disk/by-id")
                .lines()
                .any(|name| name.ends_with(&format!("_{serial}")))
        });
    }

    /// Where the lab finds what survives this host's reboots.
    pub(crate) fn disk(&self) -> PathBuf {
        Path::new(FOLDER).join(&self.name)
    }

    pub fn is_on(&self) -> bool {
        self.hardware().is_on()
    }

    /// Whether it is on and not frozen.
    pub fn is_running(&self) -> bool {
        self.hardware().wrapper(self).is_some()
    }

    /// How often it has been switched on. This never waits for a change of power.
    pub fn boots(&self) -> u32 {
        self.boots.load(Ordering::SeqCst)
    }

    pub(crate) fn count_boot(&self) {
        self.boots.fetch_add(1, Ordering::SeqCst);
    }

    /// The kernel's name for this boot, which also changes when a machine resets itself.
    pub fn boot_id(&self) -> Option<String> {
        let outcome = self.try_run("cat /proc/sys/kernel/random/boot_id");
        outcome.succeeded().then(|| outcome.output())
    }

    /// Boots it unless it is on. A host that belongs to a cluster starts its daemon.
    pub fn power_on(&self) {
        self.hardware().power_on(self);
    }

    /// Cuts its power. No peer hears a connection close, and its mounts are released on return.
    pub fn power_off(&self) {
        self.hardware().power_off(self);
    }

    /// Boots it anew with an empty disk.
    pub fn wipe(&self) {
        self.namespaces().power_off(self);
        fs::remove_dir_all(self.disk()).expect("the lab's folder should be writable");
        self.power_on();
    }

    /// Stops all its processes, if it is on. Its kernel keeps its mounts and its addresses.
    pub fn freeze(&self) {
        self.hardware().set_frozen(true);
    }

    /// Does nothing to a host that has lost power since it froze.
    pub fn thaw(&self) {
        self.hardware().set_frozen(false);
    }

    /// Runs a shell line that must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line).output()
    }

    /// Runs a shell line. It fails on a host that is off or frozen.
    pub fn try_run(&self, line: &str) -> Outcome {
        match self.hardware().wrapper(self) {
            Some(wrapper) => shell::try_run(&wrapper, line),
            None => Outcome::not_run(line, format!("{} is off or frozen", self.name)),
        }
    }

    pub fn start_daemon(&self) {
        self.run(self.hardware().start_daemon());
    }

    /// Measures Drover's `daemon` or `guard`, which must be running.
    pub fn meter(&self, process: &str) -> Meter {
        let pid = self.pid_of(process).expect("it should run");
        let init = self.namespaces().boot.lock().as_ref().expect("the host should be on").init;
        Meter::start(format!("/proc/{init}/root/proc/{pid}").into())
    }

    /// The pid, in this host's numbering, of Drover's `daemon` or `guard` if that is running.
    pub fn pid_of(&self, process: &str) -> Option<u32> {
        let line = format!("pid=$(</var/lib/drover/{process}.pid); kill -0 $pid; echo $pid");
        self.try_run(&line).stdout.trim().parse().ok()
    }
}
