//! Sets aside the runners that only wait for their next check, so that a turn does not visit them.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::Epoch;

use super::runner::Runner;
use crate::effect::Effect;
use crate::protocol::{Moment, Turn};

#[derive(Clone, Default)]
pub struct Resting {
    runners: BTreeMap<Epoch, Runner>,
    alarms: BTreeSet<(Moment, Epoch)>,
}

impl Resting {
    pub fn iter(&self) -> impl Iterator<Item = (&Epoch, &Runner)> {
        self.runners.iter()
    }

    pub fn add(&mut self, epoch: Epoch, runner: Runner) {
        self.alarms.insert((runner.wake, epoch));
        self.runners.insert(epoch, runner);
    }

    /// Moves the runner back to the active ones, if it rests.
    pub fn wake(&mut self, epoch: Epoch, active: &mut BTreeMap<Epoch, Runner>) {
        if let Some(runner) = self.runners.remove(&epoch) {
            self.alarms.remove(&(runner.wake, epoch));
            active.insert(epoch, runner);
        }
    }

    pub fn wake_all(&mut self, active: &mut BTreeMap<Epoch, Runner>) {
        active.append(&mut std::mem::take(self).runners);
    }

    /// Wakes those whose time has come, and asks for a turn when the next one's does.
    pub fn wake_due(&mut self, turn: &mut Turn<Effect>, active: &mut BTreeMap<Epoch, Runner>) {
        while let Some(&(_, epoch)) = self.alarms.first().filter(|(due, _)| turn.reached(*due)) {
            self.wake(epoch, active);
        }
    }
}
