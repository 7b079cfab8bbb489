//! Stops all that a host runs, dependents first, when it shuts down and no leader can do that.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Epoch, InstanceId, Part};

use super::Agent;
use super::runner::Runner;
use crate::protocol::{Ending, Moment, Order, Phase};

#[derive(Clone, Default)]
pub struct Shutdown {
    /// When the host was last found to be shutting down.
    pub noticed: Option<Moment>,
    /// The epochs that are to stop. Later ones come from a leader that knows of the shutdown.
    ending: BTreeSet<Epoch>,
}

impl Shutdown {
    pub fn stop_all(&mut self, now: Moment, runners: &BTreeMap<Epoch, Runner>) {
        let mut is_news = self.noticed.is_none();
        for (epoch, _) in runners.iter().filter(|(_, runner)| is_at_work(runner)) {
            is_news |= self.ending.insert(*epoch);
        }
        if is_news {
            self.noticed = Some(now);
        }
    }

    pub fn ends(&self, epoch: Epoch) -> bool {
        self.ending.contains(&epoch)
    }
}

fn is_at_work(runner: &Runner) -> bool {
    !runner.is_probe() && !runner.is_over()
}

/// Whether `first` must be down before `second` is stopped.
fn stops_before(first: &Order, second: &Order) -> bool {
    let rank = |order: &Order| match order.instance.part {
        Part::Primary => 0,
        Part::Main | Part::Provisioning => 1,
        Part::Standby => 2,
    };
    first.after.contains(&second.instance.service)
        || (first.instance.service == second.instance.service && rank(first) < rank(second))
}

impl Agent {
    fn is_stuck(&self, runner: &Runner) -> bool {
        runner.observe(self.remembered, None).phase == Phase::Stuck
    }

    /// Ends each instance whose turn has come. One that is stuck holds up no other.
    pub(super) fn continue_shutdown(&mut self) {
        let runners = &self.runners;
        self.shutdown.ending.retain(|epoch| runners.get(epoch).is_some_and(is_at_work));
        let left = self.shutdown.ending.iter().map(|epoch| &runners[epoch]);
        let left: Vec<_> = left.filter(|runner| !self.is_stuck(runner)).collect();
        let is_due = |runner: &&&Runner| {
            runner.persisted.ending.is_some()
                || !left
                    .iter()
                    .any(|other| stops_before(&other.persisted.order, &runner.persisted.order))
        };
        let epoch = |runner: &&Runner| runner.persisted.order.epoch;
        let mut due: Vec<_> = left.iter().filter(is_due).map(epoch).collect();
        // Grants under different revisions of the specs may name each other.
        if due.is_empty() {
            due.extend(left.last().map(epoch));
        }
        for epoch in due {
            if let Some(runner) = self.runners.get_mut(&epoch) {
                self.has_news |= runner.persisted.ending.is_none();
                runner.end(Ending::Ordered);
            }
        }
    }

    /// The instances that still run here, each with whether its stop has failed.
    pub fn left_running(&self) -> Vec<(InstanceId, bool)> {
        let left = self.all_runners().filter(|runner| is_at_work(runner));
        left.map(|runner| (runner.persisted.order.instance.clone(), self.is_stuck(runner)))
            .collect()
    }
}
