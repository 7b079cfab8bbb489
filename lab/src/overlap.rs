//! Watches from outside which hosts hold a mount or an address. It asks the kernel, never Drover.
//!
//! A host that is off holds nothing; a frozen one holds all that it did. A reported overlap is
//! always real. One shorter than the time between samples can be missed.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::namespaces::Boot;
use crate::{Host, Lab};

const BETWEEN_SAMPLES: Duration = Duration::from_millis(10);

/// Something that only one host may hold at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Mount(&'static str),
    Address(IpAddr),
}

impl Claim {
    pub fn is_held_by(self, host: &Host) -> bool {
        host.namespaces().boot.lock().as_ref().is_some_and(|boot| self.is_held_in(boot))
    }

    pub fn holders(self, lab: &Lab) -> Vec<&str> {
        lab.hosts.iter().filter(|host| self.is_held_by(host)).map(|host| &*host.name).collect()
    }

    /// The caller has the host's lock, as an open `mountinfo` would keep a dead host's mounts.
    fn is_held_in(self, boot: &Boot) -> bool {
        let read = |file: &str| {
            fs::read_to_string(format!("/proc/{}/{file}", boot.init))
                .unwrap_or_else(|error| panic!("cannot read a host's {file}: {error}"))
        };
        match self {
            Self::Mount(point) => {
                read("mountinfo").lines().any(|line| line.split(' ').nth(4) == Some(point))
            }
            Self::Address(IpAddr::V4(address)) => read("net/fib_trie").split("|-- ").any(|leaf| {
                leaf.starts_with(&format!("{address}\n")) && leaf.contains("host LOCAL")
            }),
            Self::Address(IpAddr::V6(address)) => {
                read("net/if_inet6").contains(&format!("{:032x}", address.to_bits()))
            }
        }
    }

    /// Hosts are read one after another, so a hand-over between two readings looks like two
    /// holders. Paused, the first cannot give the claim up and take it back; so if it holds it
    /// both before and after the second is read, they held it together.
    fn is_held_by_both(self, first: &Host, second: &Host) -> bool {
        let first = first.namespaces().boot.lock();
        let second = second.namespaces().boot.lock();
        let (Some(first), Some(second)) = (&*first, &*second) else { return false };
        first.cgroup.set_frozen(true);
        let both = [first, second, first].into_iter().all(|boot| self.is_held_in(boot));
        first.cgroup.set_frozen(first.frozen);
        both
    }
}

#[derive(Default)]
struct Findings {
    holders: BTreeSet<(Claim, String)>,
    overlaps: BTreeSet<(Claim, [String; 2])>,
}

impl Findings {
    fn sample(&mut self, claim: Claim, hosts: &[Arc<Host>]) {
        let holders: Vec<_> = hosts.iter().filter(|host| claim.is_held_by(host)).collect();
        self.holders.extend(holders.iter().map(|host| (claim, host.name.clone())));
        for pair in holders.windows(2) {
            let overlap = (claim, [pair[0].name.clone(), pair[1].name.clone()]);
            if !self.overlaps.contains(&overlap) && claim.is_held_by_both(pair[0], pair[1]) {
                self.overlaps.insert(overlap);
            }
        }
    }
}

/// Samples until it is dropped.
pub struct OverlapCheck {
    watch: Arc<Watch>,
    sampler: thread::JoinHandle<()>,
}

struct Watch {
    claims: Vec<Claim>,
    hosts: Vec<Arc<Host>>,
    findings: Mutex<Findings>,
}

impl Watch {
    fn sample(&self) {
        let mut findings = self.findings.lock();
        self.claims.iter().for_each(|claim| findings.sample(*claim, &self.hosts));
    }
}

impl OverlapCheck {
    pub fn start(lab: &Lab, claims: &[Claim]) -> Self {
        let claims = claims.to_vec();
        let hosts = lab.hosts.clone();
        let watch = Arc::new(Watch { claims, hosts, findings: Mutex::default() });
        watch.sample();
        let weak = Arc::downgrade(&watch);
        let sampler = thread::spawn(move || {
            while weak.upgrade().map(|watch| watch.sample()).is_some() {
                thread::sleep(BETWEEN_SAMPLES);
            }
        });
        Self { watch, sampler }
    }

    /// Each claim that two hosts have held at once, with their names.
    pub fn overlaps(&self) -> Vec<(Claim, [String; 2])> {
        assert!(!self.sampler.is_finished(), "the overlap check has stopped sampling");
        self.watch.sample();
        self.watch.findings.lock().overlaps.iter().cloned().collect()
    }

    /// Checks that there was no overlap, and that the check was not blind: it must have seen each
    /// of `holders` with every claim.
    #[track_caller]
    pub fn assert_none(&self, holders: &[&Host]) {
        assert_eq!(self.overlaps(), [], "two hosts held the same thing at once");
        let findings = self.watch.findings.lock();
        for claim in &self.watch.claims {
            for Host { name, .. } in holders {
                let seen = findings.holders.contains(&(*claim, name.clone()));
                assert!(seen, "{name} was never seen to hold {claim:?}");
            }
        }
    }
}
