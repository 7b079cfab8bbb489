//! What hosts store and say: records, messages, and the time that the state machines are given.
//!
//! The stored and sent names of these types are a released format, so a renamed field keeps its old
//! spelling with `serde(rename)`.

mod findings;
mod host;
mod instance;
mod key;
mod leases;
mod memory;
mod message;
mod reason;
pub(crate) mod record;
mod service;
mod terms;
mod time;

pub use findings::Findings;
pub use host::{Attempt, DeviceFault, Fence, Invitation, Member, OffProof, Revocation, Slate};
pub use instance::{Grant, Instance, Pin};
pub use key::Key;
pub use leases::{Cover, Covering, Duty, ToGuard, Ward};
pub use memory::{Kept, Memory};
pub use message::{
    Account, Ack, Beat, Brief, Call, Down, Ending, Lease, Observation, Order, Orders, Phase,
    Progress, Report, Roster, Stamp, Up, Vitals, Votes, Want,
};
pub use reason::{Doubt, Proof, Reason};
pub use record::{
    Chunk, FORMAT, Head, JournalCursor, Past, Record, Revision, Told, Transaction, Write,
};
pub use service::{Intent, Lineage, Mark, Probe, Provisioned, Trial};
pub use terms::{Disruption, Terms};
pub use time::{Moment, Turn, with_drift};
