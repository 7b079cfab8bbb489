//! The controller, the agent and the guard as state machines.
//!
//! Inputs and the time go in; effects come out. Nothing here touches a socket, a file, a process
//! or a clock, so the same code can run on real hosts and on made-up ones.

mod agent;
mod commit;
mod control;
mod effect;
pub mod guard;
mod jobs;
mod liveness;
mod node;
mod ops;
pub mod protocol;
mod query;
mod reconcile;
pub mod recording;
pub mod schedule;
mod snapshot;
mod state;

pub use agent::Serving;
pub use effect::{CommitFailure, Effect, Identity, Input, Readings, StoreTrouble, Ticket};
pub use node::Node;
pub use ops::ensure_no_upgrade;
pub use protocol::{
    Ack, Beat, Call, Directives, Down, Ending, HostConditions, Key, Lease, Memory, Moment,
    Observation, Order, Orders, Phase, Progress, Record, RecoveryReport, Report, Revision, Roster,
    Stamp, Transaction, Turn, Up, Votes, Want,
};
pub use query::{
    AdoptionSurvey, Census, ClusterView, Examination, HostAnswer, Inspector, Outlook, Totals,
    capacities,
};
pub use state::allocations_in;
