//! Submits the jobs that the reconciler finds due, and that nobody has asked for.

use super::giveback::Giveback;
use super::rollout::ask_for_rollout;
use crate::commit::Draft;
use crate::protocol::Moment;
use crate::reconcile::{PlannedWork, Situation};

#[derive(Default)]
pub struct OwnJobs {
    giveback: Giveback,
}

impl PlannedWork for OwnJobs {
    fn roll_out(&mut self, situation: &Situation<'_>, draft: &mut Draft<'_>) {
        ask_for_rollout(situation, draft);
    }

    fn give_back(&mut self, situation: &Situation<'_>, draft: &mut Draft<'_>) -> Option<Moment> {
        self.giveback.advance(situation, draft)
    }
}
