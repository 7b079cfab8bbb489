//! What the store holds. Only the leader writes, and each of its transactions depends on `Leader`
//! and `Head`, so a write lands only on exactly the state that it was decided from.

use std::ops::Range;

use drover_model::{
    Authorship, Epoch, Event, Freeze, HostName, Incarnation, Incident, InstanceId, Job, Owner,
    QueueState, Spec, SpecId, is_default,
};
use serde::{Deserialize, Serialize};

use super::host::{Fence, HostAttributes, Invitation, Member};
use super::instance::Instance;
use super::key::Key;
use super::message::Call;
use super::service::ServiceState;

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The leader's term is the revision at which this record was written.
    Leader(HostName),
    Head(Head),
    Chunk(Chunk),
    Member(Member),
    Fence(Fence),
    Attributes(HostAttributes),
    Freeze(Freeze),
    Invitation(Invitation),
    Service(ServiceState),
    Instance(Instance),
    Job(Box<Job>),
    /// A piece of a large job request, or of a long list of steps.
    Request(String),
    Call(Call),
    #[serde(rename = "told")]
    HookCursor(HookCursor),
    Event(Event),
    Incident(Box<Incident>),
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
    /// The chunks whose host assignments are not yet stored in the instance records.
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
    /// The first epoch since the cluster was last restored. Store revisions lie above it too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: Incarnation,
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
    /// The hosts that were found for these specs. They are stored with the specs, so that a new
    /// leader makes the same assignments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "book")]
    pub assign: Vec<(InstanceId, Option<HostName>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub past: Vec<Past>,
    /// The specs that get an owner. A spec keeps its owner until it is removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<(SpecId, Owner)>,
}

/// A service, a config or a secret as it was before a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub spec: Spec,
    pub number: u32,
    /// Identifies the change that replaced the spec. A later change has a higher number.
    pub change: u64,
    pub sound: bool,
    pub replaced: Authorship,
}

/// How far an event hook has got through the events.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookCursor {
    pub event: u64,
    /// How often the hook has failed on the next event that it should get.
    pub failures: u32,
}
