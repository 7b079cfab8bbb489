//! What the store holds. Only the leader writes, and each of its transactions depends on `Leader`
//! and `Head`, so a write lands only on exactly the state that it was decided from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use drover_model::{
    Action, Amounts, Aside, Attributes, Authorship, Boot, DeviceId, Epoch, Event, Failure, Fault,
    Freeze, HookName, HostName, InstanceId, Job, JobId, Notice, Part, Peer, QueueState,
    ResourceName, Role, Scope, ServiceName, Span, Spec, SpecId, is_default,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use crate::terms::{Disruption, Terms};
use crate::{Brief, Call, Lease, Vitals};

pub type Revision = u64;

/// Rises when records or messages gain something that an older daemon cannot read.
pub const FORMAT: u32 = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Transaction {
    pub expect: Vec<(Key, Revision)>,
    pub write: Vec<Write>,
}

/// A write without a record deletes its key.
pub type Write = (Key, Option<Record>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Leader,
    Head,
    Chunk(u64),
    Member(HostName),
    Fence(HostName),
    Attributes(HostName),
    Freeze(Scope),
    Invitation(String),
    Service(ServiceName),
    Instance(InstanceId),
    Job(JobId),
    Request(u64),
    Call(String),
    Told(HookName),
    Event(u64),
    Journal(u64),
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
    Attributes(Slate),
    Freeze(Freeze),
    Invitation(Invitation),
    Service(Intent),
    Instance(Instance),
    Job(Job),
    /// A piece of what a waiting job was asked.
    Request(String),
    Call(Call),
    Told(Told),
    Event(Event),
    /// A page of a change that is too wide for one transaction.
    Journal(Vec<Write>),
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
    /// When the cluster or a host was last thawed. Earlier probes no longer count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub thawed: Epoch,
    #[serde(default, skip_serializing_if = "is_default")]
    pub queue: QueueState,
    /// The pieces of requests from this number on are only staged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pieces: u64,
    /// The first epoch since the cluster last went back in time. Store revisions lie above it too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: Epoch,
    /// A wide change that is in effect, and is still being copied to its own keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journal: Option<JournalCursor>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JournalCursor {
    pub pages: u64,
    /// How many of the pages' writes have been copied.
    pub written: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub put: Vec<Spec>,
    pub remove: Vec<SpecId>,
    /// The room that was found for these specs. It lands with them, so a new leader keeps the promise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub book: Vec<(InstanceId, Option<HostName>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub past: Vec<Past>,
}

/// A service, a config or a secret as it was before a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub spec: Spec,
    pub number: u32,
    /// The same for all that one change replaced, and higher for a later one.
    pub change: u64,
    pub sound: bool,
    pub replaced: Authorship,
}

/// How far an event hook has been told.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Told {
    pub event: u64,
    /// With the next event that is for it.
    pub failures: u32,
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
    /// What is known to be wrong with its fence devices.
    #[serde(default, skip_serializing_if = "is_default")]
    pub device_faults: BTreeMap<DeviceId, DeviceFault>,
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    pub vitals: Vitals,
    /// The boot in which it last took part, by which a cold start is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    /// The last boot for which `drover.freeze` was acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen_boot: Option<Boot>,
    /// A boot that hands its services over, as it is about to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaving: Option<Boot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aside: Option<Aside>,
    /// The role that it is being set up for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nominated: Option<Role>,
    /// The last incarnation in which it told what it runs, or was proved off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accounted: Epoch,
    /// The newest format that its daemon reads.
    #[serde(default)]
    pub format: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceFault {
    /// Its last probe failed so. Fencing tries it all the same.
    Failing(String),
    /// The leader lacks its agent.
    NotInstalled,
    /// It said "off" while this boot ran on, and proves nothing until a probe is good.
    Lied { boot: Option<Boot> },
}

/// A host's attributes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slate {
    pub attributes: Attributes,
    /// The boot to which the `reboot` ones belong.
    pub boot: Option<Boot>,
    /// The key of the submission that wrote it last.
    pub written_by: String,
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
            device_faults: BTreeMap::new(),
            vitals: Vitals::default(),
            boot: None,
            frozen_boot: None,
            leaving: None,
            aside: None,
            nominated: None,
            accounted: Epoch::default(),
            format: FORMAT,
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
    /// The agents that have cut its path to storage, which is no proof that it is off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_by: Vec<String>,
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
    /// Who froze it, in records from before freezes had their own. Only a thaw writes it.
    pub frozen: Option<String>,
    pub probe: Probe,
    /// The hosts that it avoids for now.
    pub marks: BTreeMap<HostName, Mark>,
    /// Its standby resources are stopped too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shutdown: bool,
    /// Nothing of it starts until it is provisioned again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unprovisioned: bool,
    /// The epochs of the last probe, one for each instance.
    #[serde(default, skip_serializing_if = "Range::is_empty")]
    pub probed: Range<u64>,
    /// By instance and host, wherever provisioning has been begun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub footprint: BTreeMap<u32, BTreeMap<HostName, Provisioned>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lineage: Lineage,
    /// Why its outdated instances are left as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halted: Option<String>,
    /// When its failures were last forgotten. A start from before then leaves no mark.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: Epoch,
    /// The hosts where `apply --adopt` has found a copy of its own, until that has a grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: BTreeSet<HostName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

/// A revision that replaces one that worked, and has yet to prove itself or to reach every instance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub revision: u32,
    /// The revision to which an instance goes back if this one fails it.
    pub fallback: u32,
    /// Marks after this epoch may be the revision's fault.
    pub began: Epoch,
    /// The first grant that it failed, for which the host was blamed.
    pub failed: Option<Epoch>,
    pub proven: bool,
}

/// The revision with which an instance starts next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub revision: u32,
    /// The pin holds only while this revision is the current one.
    pub under: u32,
}

/// The resources that have been provisioned on a host, and whether each is shared.
pub type Provisioned = BTreeMap<ResourceName, bool>;

/// Whose data a promotable service can trust.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// The host that last was the primary.
    pub primary: Option<HostName>,
    /// The epoch of its grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub epoch: Epoch,
    /// That host, and the replicas that followed it and were fit for promotion.
    pub current: BTreeSet<HostName>,
    /// A replica that a command wants promoted, whatever it holds.
    pub forced: Option<HostName>,
    /// In a later incarnation it may be out of date, and proves nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: Epoch,
}

/// The search for copies that run outside Drover's control.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    #[default]
    Due,
    Running(Epoch),
    Done,
    /// It waits for a command, so someone may start it by hand.
    Watching(Epoch),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub epoch: Epoch,
    pub fault: Fault,
    /// It failed only as the primary, and may still be a replica there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub primary: bool,
    /// The host lacks the last copy that this instance made. That lasts until the instance is up again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed_copy_of: Option<InstanceId>,
}

impl Mark {
    pub fn new(epoch: Epoch, fault: Fault, primary: bool) -> Self {
        Self { epoch, fault, primary, missed_copy_of: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    /// The host where it has room and should run. A move or an eviction changes only this.
    pub booking: Option<HostName>,
    pub grant: Option<Grant>,
    /// The grant that it lost as its host was said to be off, in case that turns out wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released: Option<Box<Grant>>,
    /// The hold-up that its latest event told of, while that lasts.
    pub told: Option<String>,
    /// Why the last search found it no host, while it still wants one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// Drover stopped it in order to start it again, which needs no command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resume: bool,
    /// What the replicas were last told that it is about to do, and the serial of that request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announced: Option<(Epoch, Notice)>,
    /// The host that a failure took it from, until it is up again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fled: Option<HostName>,
    /// Its last grant ended in a failure, and it has not been up since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retrying: bool,
    /// The resources whose last scheduled run failed, with where and how. Only a run that works ends that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_runs: BTreeMap<ResourceName, (HostName, Failure)>,
    /// Beside a grant, it says that the instance is to go back to that revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub brief: Brief,
    /// For a primary, the number of the replica that it promotes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errand: Option<Action>,
    /// A job wants it restarted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: bool,
    /// A job lets it reload for its changed specs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reload: bool,
    /// The last job that has asked something of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_by: Option<JobId>,
}

impl Grant {
    pub fn new(host: HostName, boot: Boot, epoch: Epoch) -> Self {
        let (terms, brief) = Default::default();
        Self {
            host,
            boot,
            epoch,
            terms,
            lease_unconfirmed: false,
            stop: None,
            up: false,
            restarts: 0,
            brief,
            replica: 0,
            errand: None,
            restart: false,
            reload: false,
            asked_by: None,
        }
    }

    /// The instance as its resources know it.
    pub fn actor(&self, id: &InstanceId) -> InstanceId {
        match id.part {
            Part::Main | Part::Errand => id.clone(),
            Part::Primary | Part::Standby => id.with(id.part, self.replica),
        }
    }

    /// It runs and is meant to, as far as the store knows.
    pub fn serves(&self) -> bool {
        self.up && self.stop.is_none()
    }

    pub fn ask(&mut self, serial: Epoch, ask: drover_model::Ask) {
        // A host that stays silent must not make the record grow without end.
        const MOST_REQUESTS: usize = 64;
        self.brief.requests.push((serial, ask));
        self.brief.requests.drain(..self.brief.requests.len().saturating_sub(MOST_REQUESTS));
    }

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
            Self::Attributes(host) => write!(out, "attributes/{host}"),
            Self::Freeze(Scope::Cluster) => out.write_str("freeze/cluster"),
            Self::Freeze(Scope::Host(host)) => write!(out, "freeze/host/{host}"),
            Self::Freeze(Scope::Service(service)) => write!(out, "freeze/service/{service}"),
            Self::Freeze(Scope::Instance(id)) => write!(out, "freeze/instance/{id}"),
            Self::Invitation(digest) => write!(out, "invitation/{digest}"),
            Self::Service(service) => write!(out, "service/{service}"),
            Self::Instance(instance) => write!(out, "instance/{instance}"),
            Self::Job(job) => write!(out, "job/{job}"),
            Self::Request(number) => write!(out, "request/{number}"),
            Self::Call(topic) => write!(out, "call/{topic}"),
            Self::Told(hook) => write!(out, "told/{hook}"),
            Self::Event(number) => write!(out, "event/{number}"),
            Self::Journal(number) => write!(out, "journal/{number}"),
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
            "attributes" => Self::Attributes(rest.parse().ok()?),
            "freeze" => Self::Freeze(match rest.split_once('/').unwrap_or((rest, "")) {
                ("cluster", _) => Scope::Cluster,
                ("host", host) => Scope::Host(host.parse().ok()?),
                ("service", service) => Scope::Service(service.parse().ok()?),
                ("instance", id) => Scope::Instance(id.parse().ok()?),
                _ => return None,
            }),
            "invitation" => Self::Invitation(rest.to_owned()),
            "service" => Self::Service(rest.parse().ok()?),
            "instance" => Self::Instance(rest.parse().ok()?),
            "job" => Self::Job(JobId(rest.parse().ok()?)),
            "request" => Self::Request(rest.parse().ok()?),
            "call" => Self::Call(rest.to_owned()),
            "told" => Self::Told(rest.parse().ok()?),
            "event" => Self::Event(rest.parse().ok()?),
            "journal" => Self::Journal(rest.parse().ok()?),
            _ => return None,
        })
    }
}
