//! What a runner does for a resource that reports its position: it leaves a primary that is gone,
//! reseeds on request, and passes the copy's reports on.
//!
//! Invariant: a departure is reported only while the copy has neither followed a primary, been
//! promoted nor restarted since it left.

use std::time::Duration;

use drover_model::{Action, Epoch, Failure, Fault, Outcome, Part};

use super::{Condition, NextAction, Permissions, Runner};
use crate::protocol::{CopyStanding, Departure, Moment};

/// How soon a primary is asked again whether its new quorum is settled.
const UNTIL_SETTLED: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct CopyState {
    standing: CopyStanding,
    /// The epoch that the `Leave` under way is for.
    leaving: Epoch,
    /// A follow or a seed was given up, and may still run. Only a `Leave` ends it.
    must_leave: bool,
}

impl Runner {
    fn positioned(&self) -> Option<usize> {
        self.persisted.order.resources.iter().position(|resource| resource.reports_position())
    }

    pub(super) fn copy_standing(&self) -> Option<Box<CopyStanding>> {
        self.positioned().map(|_| self.copy.standing.clone().into())
    }

    /// Gives up a follow or a seed whose primary is gone. Returns whether this file deals with it.
    pub(super) fn abandon_for_leave(&mut self) -> bool {
        let Some(index) = self.positioned() else { return false };
        if matches!(self.busy, Some((_, Action::Follow | Action::Seed)))
            && self.persisted.order.primary_epoch() != Some(self.slots[index].following.target)
        {
            if let Some((_, Action::Seed)) = self.busy.take() {
                self.fail_seed(index, Failure::new("the primary went away"));
            }
            self.queued = None;
            self.copy.must_leave = true;
        }
        true
    }

    pub(super) fn next_to_leave(&mut self, permissions: Permissions) -> NextAction {
        let order = &self.persisted.order;
        let index = self.positioned().filter(|_| order.instance.part == Part::Main)?;
        let slot = &self.slots[index];
        if permissions.local_primary.is_some_and(|primary| !primary.is_over) {
            self.copy.standing.left = None;
            return None;
        }
        let abandoned = self.copy.must_leave.then_some(slot.following.target);
        let epoch = order.replication()?.leave.or(abandoned)?;
        let has_left = self.copy.standing.left.as_ref().is_some_and(|left| left.from == epoch);
        // A check must first show whether a demotion has left the resource running.
        let is_known_up = slot.condition == Condition::Up
            && slot.given_up.is_none()
            && !self.persisted.demoted.contains(&order.resources[index].name);
        self.copy.leaving = epoch;
        (is_known_up && !has_left).then_some((index, Action::Leave))
    }

    /// Begins a requested seed, unless there is no primary to copy from.
    pub(super) fn begin_seed(&mut self, index: usize) -> NextAction {
        self.persisted.fault.take_if(|fault| fault.action == Action::Seed);
        let Some(epoch) = self.persisted.order.primary_epoch() else {
            self.fail_seed(index, Failure::new("there is no primary to copy from"));
            return None;
        };
        self.slots[index].following = super::Following::towards(epoch);
        Some((index, Action::Seed))
    }

    pub(super) fn fail_seed(&mut self, index: usize, failure: Failure) {
        let resource = self.persisted.order.resources[index].name.clone();
        self.persisted.fault = Some(Fault { resource, action: Action::Seed, failure });
    }

    /// Forgets what the action that is about to begin may make untrue.
    pub(super) fn before_copy_action(&mut self, index: usize, action: Action) {
        match action {
            _ if self.positioned() != Some(index) => {}
            Action::Start | Action::Stop => self.copy = CopyState::default(),
            Action::Follow | Action::Seed => self.copy.standing.left = None,
            _ => {}
        }
    }

    pub(super) fn note_report(
        &mut self,
        now: Moment,
        index: usize,
        action: Action,
        outcome: &Outcome,
    ) {
        let report = match outcome {
            Outcome::Reported { report, .. } => &**report,
            Outcome::DemotedAt(end) => return self.copy.standing.demoted_at = Some(*end),
            _ => return,
        };
        let slot = &mut self.slots[index];
        if action == Action::Leave {
            let was_following = slot.following.target != Epoch::default();
            let from = self.copy.leaving;
            self.copy.standing.left =
                Some(Departure { from, report: report.clone(), was_following });
            self.copy.must_leave = false;
        }
        if !report.is_following && !report.is_primary && slot.following.reached != Epoch::default()
        {
            slot.following.reached = Epoch::default();
            self.copy.standing.lost_primary_at = Some(now);
        }
        let order = &self.persisted.order;
        let quorum = order.replication().and_then(|order| order.quorum.as_ref());
        if order.instance.part == Part::Primary
            && quorum.is_some_and(|quorum| report.settled != Some(quorum.serial))
        {
            slot.next_check = slot.next_check.min(now + UNTIL_SETTLED);
        }
        self.copy.standing.latest = Some(report.clone());
    }
}
