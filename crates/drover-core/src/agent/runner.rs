//! Carries out one order on this host, one action at a time.
//!
//! Invariant: once `ending` is set nothing starts again, and `Stopped` is reported only when every
//! resource is known to be down. Where the instance goes next is the controller's business.

use std::time::Duration;

use drover_model::{Action, Failure, Fault, Outcome, Severity, Task};
use serde::{Deserialize, Serialize};

use crate::{Effect, Ending, Lease, Moment, Observation, Order, Phase, Ticket, Turn, Want};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A resource that stays up this long has its restarts back.
const STABLE: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);

/// The part of a runner that must survive a restart of the daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub order: Order,
    pub ending: Option<Ending>,
    pub guarded: Option<Lease>,
    /// Every resource has been up at once.
    pub was_up: bool,
    pub restarts: u32,
    pub fault: Option<Fault>,
    /// The latest orders do not list it.
    pub orphan: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Condition {
    #[default]
    Unknown,
    Down,
    /// It runs, but has not passed a start.
    Present,
    Up,
    /// It must be stopped before it is started again.
    Dirty,
}

#[derive(Clone, Debug, Default)]
struct Slot {
    condition: Condition,
    next_check: Moment,
    up_since: Moment,
    failed_checks: u32,
    restarts_used: u32,
}

pub struct Runner {
    pub kept: Kept,
    /// The memory that holds this runner's order and ending.
    pub remembered_in: Ticket,
    slots: Vec<Slot>,
    busy: Option<(usize, Action)>,
    /// No start, repeated stop or repeated probe before this.
    pause_until: Moment,
    stuck: bool,
    probed: Option<Phase>,
}

impl Runner {
    pub fn new(kept: Kept) -> Self {
        let slots = vec![Slot::default(); kept.order.resources.len()];
        let pause_until = Moment::default();
        Self { kept, remembered_in: 0, slots, busy: None, pause_until, stuck: false, probed: None }
    }

    pub fn is_probe(&self) -> bool {
        self.kept.order.want == Want::Probe
    }

    /// Nothing of it runs, and nothing is being done about it.
    pub fn is_over(&self) -> bool {
        let down = self.is_probe() || self.all(Condition::Down);
        self.kept.ending.is_some() && self.busy.is_none() && down
    }

    pub fn end(&mut self, ending: Ending) {
        if self.kept.ending.is_none() {
            self.kept.ending = Some(ending);
            self.remembered_in = Ticket::MAX;
            self.pause_until = Moment::default();
        }
    }

    pub fn check_now(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.next_check = Moment::default());
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>, may_start: bool) {
        // A stop does not wait for a start or a check: the driver ends those first.
        let overtaken =
            |(_, action): &mut (usize, Action)| matches!(action, Action::Start | Action::Check);
        if let Some((index, _)) =
            self.busy.take_if(|busy| self.kept.ending.is_some() && overtaken(busy))
        {
            self.slots[index].condition = Condition::Dirty;
        }
        if self.busy.is_none()
            && let Some((index, action)) = self.next_action(turn, may_start)
        {
            let Order { instance, epoch, resources, secrets, .. } = &self.kept.order;
            let (instance, resource, secrets) =
                (instance.clone(), resources[index].clone(), secrets.clone());
            turn.emit(Effect::Perform(Box::new(Task {
                action,
                instance,
                epoch: *epoch,
                resource,
                secrets,
                around: Default::default(),
            })));
            if action == Action::Check {
                self.slots[index].next_check = Moment::NEVER;
            }
            self.busy = Some((index, action));
        }
    }

    fn next_action(&mut self, turn: &mut Turn<Effect>, may_start: bool) -> Option<(usize, Action)> {
        if self.is_probe() {
            return self.next_probe(turn);
        }
        let first_to_stop = match self.kept.ending {
            Some(_) => Some(0),
            None => self.position(|condition| condition == Condition::Dirty),
        };
        if let Some(first) = first_to_stop {
            let index =
                (first..self.slots.len()).rfind(|&i| self.slots[i].condition != Condition::Down)?;
            return match self.slots[index].condition {
                Condition::Unknown => Some((index, Action::Probe)),
                _ => {
                    (!self.stuck || turn.reached(self.pause_until)).then_some((index, Action::Stop))
                }
            };
        }
        if let Some(index) = self.position(|condition| condition != Condition::Up) {
            if self.slots[index].condition == Condition::Unknown {
                return Some((index, Action::Probe));
            } else if may_start && turn.reached(self.pause_until) {
                return Some((index, Action::Start));
            }
        }
        let up = self.slots.iter().enumerate().filter(|(_, slot)| slot.condition == Condition::Up);
        let (due, index) = up.map(|(index, slot)| (slot.next_check, index)).min()?;
        turn.reached(due).then_some((index, Action::Check))
    }

    /// Probes go round for as long as they are ordered, so a copy stopped by hand is noticed.
    fn next_probe(&mut self, turn: &mut Turn<Effect>) -> Option<(usize, Action)> {
        if self.kept.ending.is_some() {
            return None;
        }
        if self.position(|condition| condition == Condition::Unknown).is_none() {
            self.probed =
                Some(if self.all(Condition::Down) { Phase::Absent } else { Phase::Found });
            self.slots.fill(Slot::default());
            self.pause_until = turn.now + RETRY;
        }
        let index = self.position(|condition| condition == Condition::Unknown)?;
        turn.reached(self.pause_until).then_some((index, Action::Probe))
    }

    pub fn performed(&mut self, now: Moment, action: Action, outcome: Outcome) {
        let Some((index, _)) = self.busy.take_if(|(_, busy)| *busy == action) else { return };
        let adopting = self.kept.was_up && self.kept.ending.is_none();
        let interval = self.kept.order.resources[index].check.interval.0;
        let slot = &mut self.slots[index];
        match (action, outcome) {
            // Whatever became of it while the daemon was away, the check deals with it.
            (Action::Probe, _) if adopting => {
                (slot.condition, slot.up_since) = (Condition::Up, now)
            }
            (Action::Probe, Outcome::Up) => slot.condition = Condition::Present,
            (Action::Probe, Outcome::Failed(_)) => slot.condition = Condition::Dirty,
            (Action::Probe | Action::Stop, Outcome::Down(_)) => {
                (slot.condition, self.stuck) = (Condition::Down, false);
            }
            (Action::Start, Outcome::Up) => {
                (slot.condition, slot.up_since, slot.failed_checks) = (Condition::Up, now, 0);
                slot.next_check = now + interval;
                self.kept.was_up |= self.all(Condition::Up);
            }
            (Action::Check, Outcome::Up) => {
                slot.failed_checks = 0;
                slot.next_check = slot.next_check.min(now + interval);
                if now.since(slot.up_since) >= STABLE {
                    slot.restarts_used = 0;
                }
            }
            (action, outcome) => self.failed(now, index, action, outcome),
        }
    }

    fn failed(&mut self, now: Moment, index: usize, action: Action, outcome: Outcome) {
        let (resource, slot) = (&self.kept.order.resources[index], &mut self.slots[index]);
        let (failure, gone) = match outcome {
            Outcome::Failed(failure) => (failure, false),
            Outcome::Down(failure) => {
                (failure.unwrap_or_else(|| Failure::new("it is not running")), true)
            }
            Outcome::Up => (Failure::new("it is still running"), false),
        };
        let worth_retrying = failure.severity == Severity::Soft && self.kept.was_up;
        let fault = Fault { resource: resource.name.clone(), action, failure };
        if action == Action::Check {
            slot.failed_checks = if gone { u32::MAX } else { slot.failed_checks.saturating_add(1) };
            let doubtful = slot.failed_checks < resource.check.failures;
            slot.next_check = now + resource.check.interval.0;
            if doubtful {
                return;
            } else if self.kept.order.frozen {
                self.kept.fault = Some(fault);
                return;
            }
        }
        self.kept.fault = Some(fault);
        slot.condition = Condition::Dirty;
        if action == Action::Stop {
            self.end(Ending::Failed);
            (self.stuck, self.pause_until) = (true, now + RETRY);
        } else if worth_retrying && slot.restarts_used < resource.restarts() {
            let backoff = FIRST_BACKOFF * 2u32.pow(slot.restarts_used.min(10));
            self.pause_until = now + backoff.min(LONGEST_BACKOFF);
            slot.restarts_used += 1;
            self.kept.restarts = self.kept.restarts.saturating_add(1);
        } else {
            self.end(Ending::Failed);
        }
    }

    /// `remembered` is the latest memory known to be kept, and `unwritable` why no later one is.
    pub fn observe(&self, remembered: Ticket, unwritable: Option<&String>) -> Observation {
        let Kept { order, ending, guarded, was_up, restarts, fault, .. } = &self.kept;
        let checks = order.resources.iter().map(|resource| resource.check.failures);
        let failing =
            self.slots.iter().zip(checks).any(|(slot, limit)| slot.failed_checks >= limit);
        let unsettled =
            self.position(|c| !matches!(c, Condition::Up | Condition::Unknown)).is_some();
        let unrecorded = unwritable
            .filter(|_| self.remembered_in > remembered && (self.is_over() || ending.is_none()));
        let phase = match ending {
            _ if self.is_probe() => self.probed.unwrap_or(Phase::Starting),
            Some(_) if self.is_over() && self.remembered_in <= remembered => Phase::Stopped,
            _ if unrecorded.is_some() => Phase::Unrecorded,
            Some(_) if self.stuck => Phase::Stuck,
            Some(_) => Phase::Stopping,
            None if !was_up && !self.slots.is_empty() => Phase::Starting,
            None if unsettled => Phase::Restarting,
            None if failing => Phase::Failing,
            None => Phase::Up,
        };
        let unrecorded = unrecorded.zip(order.resources.first()).map(|(why, resource)| {
            let failure = Failure::new(format!("the agent cannot record its orders: {why}"));
            Fault {
                resource: resource.name.clone(),
                action: if ending.is_some() { Action::Stop } else { Action::Start },
                failure,
            }
        });
        let (service, fault, guarded) =
            (order.instance.service.clone(), unrecorded.or(fault.clone()), guarded.clone());
        Observation { service, phase, ending: *ending, fault, restarts: *restarts, guarded }
    }

    fn position(&self, wanted: impl Fn(Condition) -> bool) -> Option<usize> {
        self.slots.iter().position(|slot| wanted(slot.condition))
    }

    fn all(&self, condition: Condition) -> bool {
        self.position(|other| other != condition).is_none()
    }
}
