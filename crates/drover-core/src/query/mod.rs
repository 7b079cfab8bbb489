//! Answers questions about the cluster from the same decisions that the leader acts on.
//!
//! Nothing here writes.

mod adoption;
mod adoption_owners;
mod attributes;
mod authority;
mod capacity;
mod census;
mod disks;
mod doctor;
mod export;
mod inspector;
mod jobs;
mod preview;
mod readiness;
mod status;
mod warnings;
mod why;

pub use adoption::AdoptionSurvey;
pub use capacity::capacities;
pub use census::{Census, Totals};
pub use doctor::{Examination, HostAnswer};
pub use inspector::{ClusterView, Inspector};
pub use readiness::Outlook;
