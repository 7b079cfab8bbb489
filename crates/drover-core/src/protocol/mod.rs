//! What hosts store and send: records, messages, and the time that the state machines are given.
//!
//! The serialized names of these types are a released format, so `serde(rename)` pins those that
//! differ from the Rust names.

mod findings;
mod fingerprint;
mod host;
mod instance;
mod key;
mod leases;
mod memory;
mod message;
mod order;
pub(crate) mod pairs;
mod reason;
pub(crate) mod record;
mod resolved;
mod service;
mod shared_texts;
mod time;

pub use findings::Findings;
pub use fingerprint::Fingerprinted;
pub use host::{
    Attempt, DeviceFault, Fence, HostAttributes, Invitation, Member, NoAccess, OffProof, Paths,
    Presence, Revocation,
};
pub use instance::{Goal, Grant, Instance, Pin, Run};
pub use key::Key;
pub use leases::{LeaseSet, LeaseStatus, LeaseStatuses, LeasedInstance, ToGuard};
pub use memory::{HostHealth, Memory, Persisted};
pub use message::{
    Ack, Beat, Call, CopyStanding, Departure, Down, Ending, HostConditions, Lease, Observation,
    Phase, Progress, RecoveryReport, Report, Roster, Stamp, Up, Votes,
};
pub use order::{Directives, Order, OrderChanges, Orders, Want};
pub use reason::{Doubt, Proof, Reason};
pub use record::{
    Chunk, FORMAT, Head, HookCursor, JournalCursor, Past, Record, Revision, Transaction, Write,
};
pub use resolved::{Disruption, ResolvedSpec};
pub use service::{
    Elections, HostFailure, MirrorRecord, Probe, Provisioned, Replication, ServiceState, Trial,
    Wanted,
};
pub use time::{Moment, Turn, with_drift};
