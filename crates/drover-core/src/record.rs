//! What the store holds. Only the leader writes, and each of its transactions depends on `Leader`
//! and `Head`, so a write lands only on exactly the state that it was decided from.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use drover_model::{
    Amounts, Boot, Epoch, Event, Failure, Fault, HostName, InstanceId, Job, JobId, Peer, Resource,
    Role, ServiceName, Span, Spec, SpecId, Takeover,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Lease, Vitals};

pub type Revision = u64;

#[derive(Clone, Debug, PartialEq)]
pub struct Transaction {
    pub expect: Vec<(Key, Revision)>,
    pub write: Vec<(Key, Option<Record>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Leader,
    Head,
    Chunk(u64),
    Member(HostName),
    Fence(HostName),
    Invitation(String),
    Service(ServiceName),
    Instance(InstanceId),
    Job(JobId),
    Event(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// Its term is the revision at which this was written.
    Leader(HostName),
    Head(Head),
    Chunk(Chunk),
    Member(Member),
    Fence(Fence),
    Invitation(Invitation),
    Service(Intent),
    Instance(Instance),
    Job(Job),
    Event(Event),
}

/// The cluster's counters, and the pointer to its specs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub epoch: Epoch,
    pub job: u64,
    pub event: u64,
    /// The specs are these chunks, applied in order. Chunks past the end are only staged.
    pub chunks: Range<u64>,
    /// Grants carry no lease, so they outlast the control hosts and no lease proves anything.
    pub leases_suspended: bool,
    /// The chunks whose bookings are yet to be stored.
    #[serde(default, skip_serializing_if = "Range::is_empty")]
    pub promised: Range<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub put: Vec<Spec>,
    pub remove: Vec<SpecId>,
    /// The room that was found for these specs. It lands with them, so a new leader keeps the promise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub book: Vec<(InstanceId, Option<HostName>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub peer: Peer,
    pub role: Role,
    /// False from `join` until its daemon is first heard. Until then it has no vote.
    pub present: bool,
    /// Whether the last event about it said that it is lost.
    pub lost: bool,
    pub facts: Amounts,
    pub revocation: Option<Revocation>,
    /// A boot that was said to be off, and was then heard again.
    pub undead: Option<Boot>,
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    pub vitals: Vitals,
}

impl Member {
    pub fn new(peer: Peer, role: Role) -> Self {
        Self {
            peer,
            role,
            present: false,
            lost: false,
            facts: Amounts::new(),
            revocation: None,
            undead: None,
            vitals: Vitals::default(),
        }
    }
}

/// Ends, for ever, the leases of a host's epochs up to `through`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    pub through: Epoch,
    /// The longest of those leases.
    pub length: Span,
}

/// While this exists, the host gets no grant and does not lead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fence {
    pub boot: Option<Boot>,
    /// The proof covers the host's grants up to this epoch.
    pub through: Epoch,
    /// The attempts that may still switch the host off.
    pub attempts: Vec<Attempt>,
    pub failures: u32,
    pub last_failure: Option<Failure>,
    pub proof: Option<OffProof>,
    /// Whether Drover is yet to switch the host on again.
    pub switch_on: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub serial: Epoch,
    pub executor: HostName,
    pub term: Revision,
    /// An index into the host's fence methods.
    pub method: usize,
    /// It has ended, one way or another, this long after it was stored.
    pub within: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OffProof {
    Power { method: usize, agents: String },
    Operator { who: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub role: Role,
    pub expires: Timestamp,
}

/// What is wanted of a service beyond its spec, and what counts against it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub stopped: bool,
    /// Who froze it.
    pub frozen: Option<String>,
    pub probe: Probe,
    /// The hosts that it avoids for now.
    pub marks: BTreeMap<HostName, Mark>,
}

/// The search for copies that run outside Drover's control.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    #[default]
    Due,
    Running(Epoch),
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub epoch: Epoch,
    pub fault: Fault,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    /// The host where it has room and should run. A move or an eviction changes only this.
    pub booking: Option<HostName>,
    pub grant: Option<Grant>,
    /// The hold-up that its latest event told of, while that lasts.
    pub told: Option<String>,
    /// Why the last search found it no host, while it still wants one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

/// The right to run. It holds all that is needed to stop the instance, so it outlives the spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub host: HostName,
    pub boot: Boot,
    pub epoch: Epoch,
    pub terms: Terms,
    /// The lease was changed under a running instance, and its guard has not confirmed that yet.
    pub lease_unconfirmed: bool,
    /// Why it was told to stop. It never runs again under this epoch.
    pub stop: Option<String>,
    /// What the events have told of it so far.
    pub up: bool,
    pub restarts: u32,
}

/// The part of a grant that follows from the specs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub resources: Vec<Resource>,
    pub after: Vec<ServiceName>,
    /// The proof needed to move it. An instance that is not exclusive needs none.
    pub takeover: Option<Takeover>,
    pub lease: Option<Lease>,
}

impl Terms {
    /// Whether a running instance must restart to go from these terms to those.
    pub fn restarts_for(&self, other: &Self) -> bool {
        let [old, new] =
            [self, other].map(|terms| terms.resources.iter().map(|r| (&r.name, &r.driver)));
        !old.eq(new) || self.takeover.is_some() != other.takeover.is_some()
    }
}

impl Grant {
    /// The lease whose end proves something.
    pub fn lease(&self) -> Option<&Lease> {
        self.terms.lease.as_ref().filter(|_| !self.lease_unconfirmed)
    }

    pub fn is_exclusive(&self) -> bool {
        self.terms.takeover.is_some()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leader => out.write_str("leader"),
            Self::Head => out.write_str("head"),
            Self::Chunk(number) => write!(out, "chunk/{number}"),
            Self::Member(host) => write!(out, "member/{host}"),
            Self::Fence(host) => write!(out, "fence/{host}"),
            Self::Invitation(digest) => write!(out, "invitation/{digest}"),
            Self::Service(service) => write!(out, "service/{service}"),
            Self::Instance(instance) => write!(out, "instance/{instance}"),
            Self::Job(job) => write!(out, "job/{job}"),
            Self::Event(number) => write!(out, "event/{number}"),
        }
    }
}

impl Key {
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('/').unwrap_or((text, ""));
        Some(match kind {
            "leader" => Self::Leader,
            "head" => Self::Head,
            "chunk" => Self::Chunk(rest.parse().ok()?),
            "member" => Self::Member(rest.parse().ok()?),
            "fence" => Self::Fence(rest.parse().ok()?),
            "invitation" => Self::Invitation(rest.to_owned()),
            "service" => Self::Service(rest.parse().ok()?),
            "instance" => Self::Instance(rest.parse().ok()?),
            "job" => Self::Job(JobId(rest.parse().ok()?)),
            "event" => Self::Event(rest.parse().ok()?),
            _ => return None,
        })
    }
}
