//! Answers questions about the cluster from the same decisions that the leader acts on.
//!
//! Nothing here writes.

mod attributes;
mod authority;
mod census;
mod disks;
mod export;
mod inspector;
mod jobs;
mod readiness;
mod status;
mod warnings;
mod why;

pub use census::{Census, Totals};
pub use inspector::{ClusterView, Inspector};
pub use readiness::Outlook;
