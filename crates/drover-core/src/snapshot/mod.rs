//! All that a decision may read: the stored state, what has been heard from the hosts, and the
//! time.

mod attributes;
mod capacity;
pub mod fence_devices;
mod grants;
mod hosts;
mod inputs;
mod mirrors;
mod paths;

use drover_model::JobId;

use crate::liveness::FailureDetector;
use crate::protocol::Moment;
use crate::state::ClusterState;

pub use fence_devices::{describe, failed_probe};
pub use paths::UNFENCING_CALLS;

#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub state: &'a ClusterState,
    pub detector: &'a FailureDetector,
    pub now: Moment,
    /// The job that is being planned or run. It must not use capacity that other jobs have
    /// reserved.
    pub planning: Option<JobId>,
}

impl<'a> Snapshot<'a> {
    pub fn new(state: &'a ClusterState, detector: &'a FailureDetector, now: Moment) -> Self {
        Self { state, detector, now, planning: None }
    }
}

/// A snapshot that no later change affects, for work on another thread. It is cheap to take.
#[derive(Clone)]
pub struct OwnedSnapshot {
    state: ClusterState,
    detector: FailureDetector,
    now: Moment,
    planning: Option<JobId>,
}

impl OwnedSnapshot {
    pub fn of(Snapshot { state, detector, now, planning }: Snapshot<'_>) -> Self {
        Self { state: state.clone(), detector: detector.clone(), now, planning }
    }

    pub fn get(&self) -> Snapshot<'_> {
        let Self { state, detector, now, planning } = self;
        Snapshot { state, detector, now: *now, planning: *planning }
    }
}
