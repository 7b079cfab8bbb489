//! Nobody is switched off without cause.

use std::time::Duration;

use drover_core::record::Record;
use drover_model::{Epoch, Operation, StopFailure};

use crate::Fault;
use crate::simulation::{Id, Simulation};

/// An attempt may be launched this long after the silence that led to it.
const DECISION_LASTS: Duration = Duration::from_secs(6);

impl Simulation<'_> {
    /// Call whenever a fault begins or ends, or a process does.
    pub fn review_health(&mut self) {
        let noisy = self
            .active
            .iter()
            .any(|active| matches!(active.fault, Fault::Lose { .. } | Fault::Delay(_)));
        for host in self.hosts() {
            let machine = &self.machines[host];
            let unheard = self.voters().filter(|&voter| self.is_cut(host, voter)).count()
                > self.voters().count() / 2;
            let daemon_runs = machine.daemon.is_some() && !self.is_paused(host, Fault::PauseDaemon);
            // Its guard stands in for a while, and restarts it unless it was stopped on purpose.
            let guard_runs = machine.guard.is_some()
                && !self.is_paused(host, Fault::PauseGuard)
                && !self.has(host, &Fault::StopDaemon);
            if noisy || unheard || !(daemon_runs || guard_runs) {
                self.oracle.well_since.remove(&host);
            } else {
                self.oracle.well_since.entry(host).or_insert(self.now);
            }
        }
    }

    fn was_asked_for(&self, host: Id) -> bool {
        let name = self.machines[host].name();
        self.operator.sent.values().any(|operation| matches!(operation, Operation::Fence { host, confirm: false } if host == name))
    }

    /// Call when an attempt to switch the host off is launched.
    pub fn audit_fence(&mut self, host: Id) {
        let window = DECISION_LASTS + self.oracle.specs.cluster.fail_after();
        let healthy =
            self.oracle.well_since.get(&host).is_some_and(|since| self.now - *since > window);
        let stop_may_fail =
            self.oracle
                .history
                .iter()
                .flat_map(|specs| specs.services.values())
                .any(|spec| spec.stop_failure == StopFailure::Fence)
                && self.scenario.script.iter().any(
                    |step| matches!(step.fault, Fault::Driver { action, .. } if action.is_stop()),
                );
        if healthy && !self.was_asked_for(host) && !stop_may_fail {
            self.violate(
                "no healthy host is fenced",
                format!("{} has been well for {window:?} and more", self.machines[host].name()),
            );
        }
    }

    /// Call when a new attempt is stored.
    pub(super) fn audit_attempt(&mut self, host: Id) {
        let name = self.machines[host].name();
        let grants = self.store.records.values().filter_map(|(record, _)| {
            if let Record::Instance(it) = record { it.grant.as_ref() } else { None }
        });
        let exclusive = grants.into_iter().any(|grant| grant.host == *name && grant.is_exclusive());
        if !exclusive && !self.was_asked_for(host) {
            self.violate("no healthy host is fenced", format!("{name} holds no exclusive grant"));
        }
    }

    /// Call when the power goes. `launched` is the highest epoch at the attempt's launch.
    pub fn audit_off(&mut self, host: Id, launched: Epoch) {
        let machine = &self.machines[host];
        if let Some(((instance, _), _)) =
            machine.running.iter().find(|(_, running)| running.epoch > launched)
            && !self.is_before_the_restore(launched)
        {
            let detail = format!(
                "a late off kills {}, which {} was given after the off was sent",
                instance.service,
                machine.name()
            );
            self.violate("no healthy host is fenced", detail);
        }
    }
}
