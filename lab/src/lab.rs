//! A lab: its hosts, the network between them and the power strip that feeds them.

use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::{
    FAIL_AFTER, Host, HostKind, Link, PowerStrip, machine, network, report, sandbox, wait,
};

/// How many times longer things may take on emulated machines.
const EMULATION_FACTOR: u32 = 10;

pub struct Lab {
    kind: HostKind,
    /// Named `h1`, `h2` and so on.
    pub hosts: Vec<Arc<Host>>,
    pub power: Arc<PowerStrip>,
}

/// Runs the body of a `#[test]` on that many hosts, all switched on.
///
/// The test is started a second time inside the sandbox, so this call must be all that it does.
pub fn test(hosts: u8, kind: HostKind, body: impl FnOnce(&Lab)) {
    if sandbox::is_inside() {
        let lab = Lab::build(hosts, kind);
        if let Err(failure) = panic::catch_unwind(AssertUnwindSafe(|| body(&lab))) {
            report::print(&lab);
            panic::resume_unwind(failure);
        }
        return sandbox::record_success();
    }
    let thread = thread::current();
    let name = thread.name().expect("a test's thread bears its name");
    let arguments = [name, "--exact", "--include-ignored", "--nocapture", "--quiet"];
    let succeeded = sandbox::rerun(&arguments, memory_cap(hosts));
    assert!(succeeded, "failed in the lab; its files stay in {} until the next", sandbox::FOLDER);
}

/// As [`test`], for a program's `main`. The body says whether it succeeded.
pub fn program(hosts: u8, body: impl FnOnce(&Lab) -> bool) -> ExitCode {
    let succeeded = if sandbox::is_inside() {
        let lab = Lab::build(hosts, HostKind::Namespaces);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(&lab)));
        match outcome {
            Ok(true) => sandbox::record_success(),
            Ok(false) => {}
            Err(_) => report::print(&lab),
        }
        outcome.unwrap_or(false)
    } else {
        let arguments: Vec<_> = env::args().skip(1).collect();
        sandbox::rerun(&arguments.iter().map(String::as_str).collect::<Vec<_>>(), memory_cap(hosts))
    };
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn memory_cap(hosts: u8) -> u64 {
    (8 << 30) + u64::from(hosts) * (64 << 20)
}

impl Lab {
    fn build(count: u8, kind: HostKind) -> Self {
        network::build();
        let hosts: Vec<_> = (1..=count).map(|number| Arc::new(Host::new(number, kind))).collect();
        if let Some(model) = kind.model() {
            wait::allow_longer(EMULATION_FACTOR / 2);
            machine::prepare(model);
        }
        thread::scope(|scope| {
            for host in &hosts {
                match host.machine() {
                    Some(machine) => drop(scope.spawn(|| machine.install(host))),
                    None => host.power_on(),
                }
            }
        });
        Self { kind, power: PowerStrip::serve(hosts.clone()), hosts }
    }

    /// The shortest `fail_after` that this kind of host holds.
    pub fn fail_after(&self) -> Duration {
        FAIL_AFTER * if self.kind.model().is_some() { EMULATION_FACTOR } else { 1 }
    }

    #[track_caller]
    pub fn host(&self, name: &str) -> &Arc<Host> {
        let found = self.hosts.iter().find(|host| host.name == name);
        found.unwrap_or_else(|| panic!("the lab has no host {name:?}"))
    }

    pub fn others(&self, host: &Host) -> Vec<&Host> {
        self.hosts.iter().map(Arc::as_ref).filter(|other| other.name != host.name).collect()
    }

    /// Drops what `from` sends to `to` on those links, until [`Lab::heal`]. Reboots do not mend it.
    ///
    /// The lab itself, with its clients and fence devices, still reaches every host. That is the
    /// harder case: a cut-off host can go on serving, and could fence the others.
    pub fn cut(&self, from: &[&Host], to: &[&Host], links: &[Link]) {
        network::cut(from, to, links, "");
    }

    /// Cuts a host from all the others on those links, in both directions.
    pub fn isolate(&self, host: &Host, links: &[Link]) {
        self.cut(&[host], &self.others(host), links);
        self.cut(&self.others(host), &[host], links);
    }

    /// Drops what `clients` send to that TCP port of the server, until [`Lab::heal`].
    pub fn close_port(&self, server: &Host, clients: &[&Host], port: u16) {
        network::cut(clients, &[server], &Link::BOTH, &format!("tcp dport {port}"));
    }

    /// Has the lab's own addresses, which stand for a gateway, ignore the host's pings until [`Lab::heal`].
    pub fn ignore_pings(&self, host: &Host) {
        network::ignore_pings(host);
    }

    pub fn heal(&self) {
        network::heal();
    }

    /// Checks that nobody has switched off or reset these hosts, or asked a device to.
    #[track_caller]
    pub fn assert_spared<'a>(&self, hosts: impl IntoIterator<Item = &'a Host>) {
        for host in hosts {
            assert_eq!(self.power.off_requests(host), [""; 0], "{} was fenced", host.name);
            assert!(host.is_on() && host.boots() == 1, "{} was reset", host.name);
        }
    }

    #[track_caller]
    pub fn assert_all_spared(&self) {
        self.assert_spared(self.hosts.iter().map(Arc::as_ref));
    }
}
