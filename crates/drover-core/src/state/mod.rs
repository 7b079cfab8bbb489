//! The contents of the store at one revision, with the indexes that keep each decision local.
//!
//! Every control host keeps a copy. Applying a write to it says which services and hosts are dirty.

mod allocations;
mod attributes;
mod change_log;
mod cluster;
mod dirty;
mod freezes;
mod history;
mod incidents;
mod jobs;
mod journal;
mod locks;
mod records;
mod update;
mod work_queue;

pub use allocations::allocations_in;
pub use change_log::ChangeLog;
pub use cluster::ClusterState;
pub use dirty::Dirty;
pub use history::{Version, values_of};
pub use incidents::IncidentLog;
pub use jobs::{OWN, latest_own};
pub use locks::{Table, holds};
pub use work_queue::WorkQueue;
