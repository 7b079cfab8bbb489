//! What the copies of a replicated resource report, and what they are told.
//!
//! Nothing here names a database. A driver, or a resource's own commands, gives these their meaning.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Epoch, HostName, Resource, ResourceRole, Serial, Service, is_default};

/// How far a copy has got. A copy holds every acknowledged write that one at a lower position holds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Position {
    /// Rises with each promotion. For PostgreSQL it is the timeline.
    pub term: u64,
    /// Rises with each write. For PostgreSQL it is the position in the WAL, in bytes.
    pub offset: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "term {}, offset {}", self.term, self.offset)
    }
}

/// What a copy says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyReport {
    /// Absent while the copy has no data.
    pub position: Option<Position>,
    /// The same for all copies that descend from one database.
    pub data_id: Option<String>,
    pub is_primary: bool,
    /// The copy takes in what a primary sends.
    pub is_following: bool,
    /// How far a replica is behind its primary, in the unit of the offset.
    pub lag: Option<u64>,
    /// The quorum that a primary has in force, once enough of its voters hold all earlier writes.
    pub settled: Option<Serial>,
}

/// The replicas that must hold a write before a primary acknowledges it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quorum {
    pub serial: Serial,
    pub primary: HostName,
    /// The epoch of that primary's grant.
    pub epoch: Epoch,
    pub voters: BTreeSet<HostName>,
    /// How many voters must hold a write. With none, the primary commits alone.
    pub acks: u32,
}

impl Quorum {
    /// Whether every write needs one of these hosts. If so, they hold all acknowledged writes
    /// between them, and the primary can acknowledge no more without them.
    pub fn needs_one_of(&self, hosts: impl Fn(&HostName) -> bool) -> bool {
        self.voters.iter().filter(|voter| !hosts(voter)).count() < self.acks as usize
    }
}

/// What the leader tells each copy of a resource that reports its position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReplicationOrder {
    /// The primary of this epoch is gone or deposed. The copy is to leave it, and say where it stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leave: Option<Epoch>,
    /// The term of the latest primary.
    pub term: u64,
    /// The position with which that primary was elected. It is absent if no copy had any data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elected_at: Option<Position>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<Quorum>,
    /// The hosts to which copies are assigned.
    pub members: Vec<HostName>,
    /// The copies ran before Drover knew of them, and are to be taken over as they are.
    #[serde(skip_serializing_if = "is_default")]
    pub adopting: bool,
}

impl Resource {
    /// Whether the resource's copies report their positions, so that Drover elects the primary by
    /// those. The others have an OCF agent, which gives scores.
    pub fn reports_position(&self) -> bool {
        self.role == ResourceRole::Promotable
            && (self.commands.status.is_some() || self.driver.kind().reports_position())
    }

    pub fn can_be_seeded(&self) -> bool {
        self.commands.seed.is_some() || self.driver.kind().reports_position()
    }

    /// The port on which its driver has the copies reach each other.
    pub fn replication_port(&self) -> Option<u16> {
        self.driver.kind().port().filter(|_| self.reports_position())
    }
}

impl Service {
    pub fn positioned_resource(&self) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.reports_position())
    }

    /// How many replicas must hold a write before the primary acknowledges it.
    pub fn acks(&self) -> u32 {
        let resource = self.positioned_resource();
        resource.map_or(0, |resource| resource.driver.kind().acks(self.target()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quorum_needs_the_hosts_without_which_too_few_voters_are_left() {
        let needs = |voters: &str, acks, hosts: &str| {
            let voters = voters.chars().map(|name| name.to_string().parse().unwrap()).collect();
            let primary = "p".parse().unwrap();
            let quorum = Quorum { serial: Serial(1), primary, epoch: Epoch(1), voters, acks };
            quorum.needs_one_of(|host| hosts.contains(host.as_str()))
        };
        assert!(needs("ab", 1, "ab") && needs("abcd", 2, "abd") && needs("ab", 2, "b"));
        assert!(!needs("ab", 1, "ax") && !needs("abcd", 2, "ab"));
        assert!(!needs("ab", 0, "ab"), "a primary that commits alone needs nobody");
    }
}
