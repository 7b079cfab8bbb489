//! What the runner of a replica does about primaries: it follows the one that its order names, and
//! keeps out of the way of one on its own host.
//!
//! Invariant: a replica reports an epoch only if its resources have followed that primary since
//! they last started. The order is compared at every turn, so no promotion can be missed.

use std::time::Duration;

use drover_model::{Action, Epoch, Failure, Fault, Outcome, Part, ResourceRole, Severity};

use super::{Condition, NextAction, Permissions, Runner, Slot};
use crate::effect::Effect;
use crate::protocol::{Ending, Moment, Persisted, Turn};

/// When a copy that reports its position tries again: if its primary did not answer, and otherwise.
const SOON: Duration = Duration::from_millis(500);
const MUCH_LATER: Duration = Duration::from_secs(30);
/// How long its primary may not answer before that is shown as the replica's fault.
const PATIENCE: Duration = Duration::from_secs(15);

/// The runner that promotes a replica on this host.
#[derive(Clone, Copy)]
pub struct LocalPrimary {
    epoch: Epoch,
    ending: Option<Ending>,
    pub is_over: bool,
}

/// One promotable resource's progress in following a primary.
#[derive(Clone, Debug, Default)]
pub struct Following {
    /// The epoch of the primary that it follows.
    pub reached: Epoch,
    /// The epoch of the primary that it was last asked to follow.
    pub target: Epoch,
    /// The target primary is this same copy.
    is_own: bool,
    failures: u32,
    next_try: Moment,
    failing_since: Option<Moment>,
}

impl Following {
    pub fn towards(target: Epoch) -> Self {
        Self { target, ..Self::default() }
    }
}

impl Runner {
    pub fn as_local_primary(&self) -> Option<LocalPrimary> {
        let order = &self.persisted.order;
        (order.instance.part == Part::Primary).then(|| LocalPrimary {
            epoch: order.epoch,
            ending: self.persisted.ending,
            is_over: self.is_over(),
        })
    }

    /// Ends a primary whose replica is going down, so that another can be promoted meanwhile.
    pub fn lose_replica(&mut self) {
        let order = &self.persisted.order;
        let promoted = (0..self.slots.len()).find(|index| order.promotes(*index));
        if let Some(index) = promoted.filter(|_| self.persisted.ending.is_none()) {
            self.persisted.fault = Some(Fault {
                resource: order.resources[index].name.clone(),
                action: Action::Check,
                failure: Failure::new("its replica is going down"),
            });
            self.end(Ending::Failed);
        }
    }

    /// The resources that must follow a primary for the replica to count.
    fn replicated(&self) -> impl Iterator<Item = usize> {
        let order = &self.persisted.order;
        (0..self.slots.len()).filter(move |index| {
            let resource = &order.resources[*index];
            order.instance.part == Part::Main
                && resource.role == ResourceRole::Promotable
                && !resource.optional
        })
    }

    /// Whether a replica that was up has lost, or is about to stop, what a primary promotes.
    pub fn is_going_down(&self) -> bool {
        let goes = |index: usize| {
            matches!(self.slots[index].condition, Condition::Dirty | Condition::Down)
                || self.is_held(index)
        };
        let takes_along =
            |last: usize| goes(last) || (0..last).any(|index| goes(index) && self.is_vital(index));
        self.persisted.was_up
            && self.persisted.ending.is_none()
            && self.replicated().any(takes_along)
    }

    /// Whether the replica must wait for the local primary to be demoted before it restarts.
    pub(super) fn awaits_demotion(&self, permissions: Permissions) -> bool {
        permissions.local_primary.is_some_and(|primary| !primary.is_over) && self.is_going_down()
    }

    /// Whether a former primary's copy must stay down until the other replicas have let go of it.
    /// It may come back empty, and they would copy that over their data.
    pub(super) fn awaits_followers(&self, index: usize) -> bool {
        self.persisted.was_up
            && self.persisted.order.peers.as_ref().is_some_and(|peers| peers.followed)
            && self.replicated().any(|replicated| replicated == index)
    }

    /// A replica whose primary has failed may have failed with it. It is checked before it answers
    /// the notice of a promotion, or it could be chosen again.
    pub(super) fn check_after_failed_primary(&mut self, permissions: Permissions) -> NextAction {
        let primary = permissions.local_primary?;
        let has_failed = primary.is_over && primary.ending == Some(Ending::Failed);
        if !has_failed || self.checked_after == primary.epoch || self.persisted.order.frozen {
            return None;
        }
        self.checked_after = primary.epoch;
        let index =
            self.replicated().find(|index| self.slots[*index].condition == Condition::Up)?;
        Some((index, Action::Check))
    }

    pub(super) fn next_to_follow(
        &mut self,
        turn: &mut Turn<Effect>,
        permissions: Permissions,
    ) -> NextAction {
        let order = &self.persisted.order;
        let epoch = order.primary_epoch().filter(|_| order.instance.part == Part::Main)?;
        let own = permissions.local_primary.filter(|primary| primary.epoch == epoch);
        if own.is_some_and(|primary| primary.ending.is_some()) {
            return None;
        }
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let following = &mut slot.following;
            if order.resources[index].role != ResourceRole::Promotable
                || slot.condition != Condition::Up
                || slot.failed_checks >= order.resources[index].check.failures.max(1)
                || following.reached == epoch
                // A check must first show whether the demotion has left it running.
                || self.persisted.demoted.contains(&order.resources[index].name)
            {
                continue;
            }
            if following.target != epoch {
                *following = Following { is_own: own.is_some(), ..Following::towards(epoch) };
                self.persisted.fault.take_if(|fault| {
                    fault.action == Action::Follow && order.resources[index].reports_position()
                });
            }
            if turn.reached(following.next_try) {
                return Some((index, Action::Follow));
            }
        }
        None
    }

    /// Gives up following a primary that is gone. The resource agent could wait for it until the
    /// timeout, and only a stop ends that wait.
    pub(super) fn abandon_lost_primary(&mut self) {
        if self.abandon_for_leave() {
            return;
        }
        let Some((index, Action::Follow)) = self.busy else { return };
        let order = &self.persisted.order;
        let slot = &mut self.slots[index];
        if !(slot.following.is_own || order.frozen)
            && order.primary_epoch() != Some(slot.following.target)
        {
            self.busy = None;
            slot.condition = Condition::Dirty;
            self.persisted.fault = Some(Fault {
                resource: order.resources[index].name.clone(),
                action: Action::Follow,
                failure: Failure::new("the primary went away before it was reached"),
            });
        }
    }

    /// Records the outcome of a follow. Failing it `check.failures` times fails the resource.
    pub(super) fn followed(&mut self, now: Moment, index: usize, outcome: Outcome) {
        let following = &mut self.slots[index].following;
        if outcome == Outcome::Up || following.is_own {
            following.reached = following.target;
            following.failures = 0;
            following.failing_since = None;
            self.persisted.fault.take_if(|fault| fault.action == Action::Follow);
            return;
        }
        let resource = &self.persisted.order.resources[index];
        // A restart would not bring the primary within reach, nor make the data its own.
        if let Outcome::Failed(failure) = &outcome
            && resource.reports_position()
            && (failure.inconclusive || failure.severity != Severity::Soft)
        {
            let since = *following.failing_since.get_or_insert(now);
            following.next_try = now + if failure.inconclusive { SOON } else { MUCH_LATER };
            if !failure.inconclusive || now.since(since) >= PATIENCE {
                let (resource, failure) = (resource.name.clone(), failure.clone());
                self.persisted.fault = Some(Fault { resource, action: Action::Follow, failure });
            }
            return;
        }
        following.failures = following.failures.saturating_add(1);
        following.next_try = now + self.persisted.order.resources[index].check.interval.0;
        if self.cannot_follow(index) {
            self.failed(now, index, Action::Follow, outcome);
        }
    }

    pub(super) fn cannot_follow(&self, index: usize) -> bool {
        let order = &self.persisted.order;
        let following = &self.slots[index].following;
        order.primary_epoch() == Some(following.target)
            && following.failures >= order.resources[index].check.failures.max(1)
    }

    /// Whether the instance is up and is not ending, and a replica has the data of its primary.
    pub fn serves(&self) -> bool {
        let Persisted { order, ending, was_up, .. } = &self.persisted;
        let is_well = |index: usize| {
            let is_up = matches!(self.slots[index].condition, Condition::Up | Condition::Unknown);
            !self.is_vital(index) || (is_up && !self.is_failing(index))
        };
        let is_behind = self
            .follows()
            .zip(order.primary_epoch())
            .is_some_and(|(follows, epoch)| follows != epoch);
        let report = self.copy_standing().and_then(|copy| copy.latest);
        (*was_up || self.slots.is_empty())
            && ending.is_none()
            && !self.is_probe()
            && (0..self.slots.len()).all(is_well)
            && !is_behind
            && report.is_none_or(|report| report.position.is_some())
    }

    /// The epoch of the primary that this replica follows, or zero. Absent if it is not a replica.
    pub(super) fn follows(&self) -> Option<Epoch> {
        self.replicated().map(|index| self.slots[index].following.reached).min()
    }
}

impl Slot {
    /// The slot of a resource that a restarted daemon takes over.
    pub(super) fn following(reached: Epoch) -> Self {
        Self { following: Following { reached, ..Following::default() }, ..Self::default() }
    }
}
