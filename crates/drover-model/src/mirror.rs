//! A volume that DRBD mirrors between two hosts, and the record of which copies are current.
//!
//! Invariant: before a host acknowledges a write that the other copy lacks, the record names that
//! host alone. DRBD holds the write back until then.

use std::collections::BTreeSet;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, HostName, Pool, SecretName, Serial, Service, ServiceName, Specs, VolumeName};

/// The hosts whose copies hold every acknowledged write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CurrentCopies {
    pub hosts: BTreeSet<HostName>,
    /// Changes with each report, even with one that names the same hosts.
    pub version: Serial,
    /// An operator named the host, whatever its copy holds.
    pub forced: bool,
}

/// What a host is told about a mirrored volume. It changes without a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    pub peer: HostName,
    /// This host's and its peer's. Absent if either has none on the pool's network.
    pub addresses: Option<[IpAddr; 2]>,
    /// The most bytes that a resync copies in a second.
    pub resync_rate: u64,
    /// Absent until the copies have first been seen together.
    pub current: Option<CurrentCopies>,
}

/// What DRBD on one host says of a copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CopyState {
    UpToDate,
    /// It is outdated, partway through a resync or without its disk.
    Behind,
    Unknown,
}

/// What a host sees of the two copies.
#[derive(Clone, Copy, Debug)]
pub struct CopiesSeen {
    pub own: CopyState,
    pub peer: CopyState,
    pub is_primary: bool,
    /// Writes wait until the record has been written.
    pub is_held: bool,
}

/// A host's word on which copies are current.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopiesReport {
    pub service: ServiceName,
    pub volume: VolumeName,
    /// The host that reports.
    pub host: HostName,
    pub current: BTreeSet<HostName>,
    /// The version of the record from before the host read the status. Only such a report can add a host.
    pub seen: Option<Serial>,
}

impl Mirror {
    pub fn is_current(&self, host: &HostName) -> bool {
        self.current.as_ref().is_some_and(|current| current.hosts.contains(host))
    }

    pub fn version(&self) -> Serial {
        self.current.as_ref().map(|current| current.version).unwrap_or_default()
    }

    /// The hosts that `host` should report as current, unless it knows nothing that the record lacks.
    pub fn correction(&self, host: &HostName, seen: CopiesSeen) -> Option<BTreeSet<HostName>> {
        let both = BTreeSet::from([host.clone(), self.peer.clone()]);
        let current = match (seen.own, seen.peer) {
            (CopyState::UpToDate, CopyState::UpToDate) => both,
            (CopyState::UpToDate, _) if seen.is_primary => [host.clone()].into(),
            (_, CopyState::UpToDate) if seen.is_primary => [self.peer.clone()].into(),
            // The primary's host may be lost before it can say so.
            (CopyState::Behind, _) if !seen.is_primary && self.records(&both) => {
                [self.peer.clone()].into()
            }
            // A secondary that is alone cannot know what it misses.
            _ => return None,
        };
        (seen.is_held || !self.records(&current)).then_some(current)
    }

    /// Whether the record names just these hosts, on a host's own word.
    fn records(&self, hosts: &BTreeSet<HostName>) -> bool {
        self.current.as_ref().is_some_and(|current| current.hosts == *hosts && !current.forced)
    }
}

impl Pool {
    /// The key of the generated Secret with which two copies know each other.
    pub const SHARED_SECRET: &str = "secret";

    /// DRBD's own default.
    pub const RESYNC_RATE: Amount = Amount::whole(100 << 20);

    pub fn generated_secret(&self) -> Option<(SecretName, &'static [&'static str])> {
        self.drbd.as_ref()?;
        Some((format!("{}-drbd", self.name).parse().ok()?, &[Self::SHARED_SECRET]))
    }
}

impl Service {
    /// The hosts that hold the copies of its mirrored volumes. Validation demands two.
    pub fn mirror_hosts(&self) -> impl Iterator<Item = &HostName> {
        self.placement.hosts.iter().chain(&self.placement.dr_hosts)
    }
}

impl Specs {
    /// The volume's pool, if that mirrors it.
    pub fn mirror_pool(&self, volume: &VolumeName) -> Option<&Pool> {
        self.pools.get(&self.volumes.get(volume)?.pool).filter(|pool| pool.drbd.is_some())
    }

    pub fn mirrored_volumes<'a>(
        &'a self,
        service: &'a Service,
    ) -> impl Iterator<Item = &'a VolumeName> {
        service.volumes().filter(|volume| self.mirror_pool(volume).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::CopyState::{Behind, Unknown, UpToDate};
    use super::*;

    /// What `a` reports, with `b` as its peer. Each letter of the texts is a host.
    fn correction(recorded: &str, is_primary: bool, own: CopyState, peer: CopyState) -> String {
        let name = |letter: char| letter.to_string().parse::<HostName>().unwrap();
        let hosts = recorded.chars().map(name).collect();
        let current = CurrentCopies { hosts, version: Serial::default(), forced: false };
        let current = Some(current).filter(|_| !recorded.is_empty());
        let mirror = Mirror { peer: name('b'), addresses: None, resync_rate: 1, current };
        let seen = CopiesSeen { own, peer, is_primary, is_held: false };
        mirror.correction(&name('a'), seen).iter().flatten().map(HostName::as_str).collect()
    }

    #[test]
    fn a_primary_reports_each_change() {
        assert_eq!(correction("ab", true, UpToDate, UpToDate), "");
        assert_eq!(correction("ab", true, UpToDate, Unknown), "a");
        assert_eq!(correction("ab", true, Behind, UpToDate), "b");
        assert_eq!(correction("a", true, UpToDate, UpToDate), "ab");
        assert_eq!(correction("ab", true, Behind, Unknown), "");
    }

    #[test]
    fn a_secondary_vouches_for_a_pair_in_step_and_withdraws_only_its_own_copy() {
        assert_eq!(correction("a", false, UpToDate, UpToDate), "ab");
        assert_eq!(correction("ab", false, UpToDate, Unknown), "");
        assert_eq!(correction("ab", false, UpToDate, Behind), "");
        assert_eq!(correction("ab", false, Behind, Unknown), "b");
        assert_eq!(correction("ab", false, Unknown, Unknown), "");
        assert_eq!(correction("a", false, Behind, UpToDate), "");
        assert_eq!(correction("", false, Behind, Behind), "");
    }
}
