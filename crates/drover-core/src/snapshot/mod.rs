//! All that a decision may read: the stored state, what has been heard from the hosts, and the time.

mod attributes;
mod capacity;
pub mod fence_devices;
mod grants;
mod hosts;
mod inputs;

use drover_model::JobId;

use crate::liveness::Hearing;
use crate::protocol::Moment;
use crate::state::View;

pub use fence_devices::{describe, failed_probe};

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub view: &'a View,
    pub hearing: &'a Hearing,
    pub now: Moment,
    /// The job that is being planned or run, which must leave other jobs their room.
    pub planning: Option<JobId>,
}

impl<'a> World<'a> {
    pub fn new(view: &'a View, hearing: &'a Hearing, now: Moment) -> Self {
        Self { view, hearing, now, planning: None }
    }
}
