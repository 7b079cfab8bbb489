//! Nobody is switched off without cause, and no device is believed that is known to lie.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_core::protocol::{DeviceFault, Key, Record};
use drover_model::{
    DeviceId, Epoch, FenceDevice, FenceKind, FenceMethod, Operation, ProbeAnswer, StopFailure,
};

use super::Excuse;
use crate::Fault;
use crate::simulation::{Id, Life, Simulation};

/// An attempt may be launched this long after the silence that led to it.
const DECISION_LASTS: Duration = Duration::from_secs(6);

/// What Drover has had every chance to learn about the fence devices.
#[derive(Default)]
pub struct Lies {
    /// The devices that said "off" of a host that was heard, each with the number of the specs then.
    exposed: BTreeMap<(Id, DeviceId), usize>,
    /// When each device last gave a good answer.
    mended: BTreeMap<(Id, DeviceId), Duration>,
    /// Lies about a boot that is heard. One is excused only if a fault strikes before its deadline.
    audible: Vec<(Id, Life, Epoch, Duration)>,
}

impl Simulation<'_> {
    /// Whether only fence devices have been at fault since then, and the host's daemon has run.
    fn has_been_plain(&self, host: Id, since: Duration) -> bool {
        let is_harmless = |fault: &Fault| matches!(fault, Fault::Fence(_) | Fault::FenceHalfDone);
        self.oracle.calm_since <= since
            && self.last_arrival <= self.now + Duration::from_millis(1)
            && self.active.iter().all(|active| is_harmless(&active.fault))
            && self.machines[host].daemon.is_some()
            && !self.is_before_the_restore(Epoch(0))
    }

    /// Call when a probe's answer is given to the daemon that asked.
    pub fn audit_probe(
        &mut self,
        executor: Id,
        host: Id,
        device: DeviceId,
        asked: Duration,
        answer: &ProbeAnswer,
    ) {
        let key = (host, device);
        if matches!(answer, ProbeAnswer::On | ProbeAnswer::Reachable) {
            self.oracle.lies.exposed.remove(&key);
            self.oracle.lies.mended.insert(key, self.now);
        } else if *answer == ProbeAnswer::Off {
            let fail_after = self.oracle.specs.cluster.fail_after();
            let specs = self.oracle.history.len() - 1;
            self.after(fail_after / 2, move |world| {
                let is_known = world.has_been_plain(host, asked.saturating_sub(fail_after))
                    && world.stored_leader() == Some(executor)
                    && world.store.records.keys().all(|key| !matches!(key, Key::Fence(_)))
                    && world.oracle.lies.mended.get(&key).is_none_or(|mended| *mended < asked);
                if is_known {
                    world.reach("a probe exposes a lying device");
                    world.oracle.lies.exposed.insert(key, specs);
                }
            });
        }
    }

    fn is_exposed(&self, host: Id, device: &FenceDevice) -> bool {
        let name = self.machines[host].name();
        let is_listed = |specs: &drover_model::Specs| {
            let methods = specs.hosts.get(name).into_iter().flat_map(|spec| &spec.fence);
            methods.flat_map(FenceMethod::devices).any(|listed| listed == device)
        };
        let since = self.oracle.lies.exposed.get(&(host, device.id()));
        let is_stored = matches!(
            self.store.get(&Key::Member(name.clone())),
            Some(Record::Member(member))
                if matches!(member.device_faults.get(&device.id()), Some(DeviceFault::Lied { .. }))
        );
        // A restore may forget what was known.
        !self.is_before_the_restore(Epoch(0))
            && (is_stored
                || since.is_some_and(|since| self.oracle.history[*since..].iter().all(is_listed)))
    }

    /// Call when devices report an "off" that they have not done.
    pub fn audit_lie(
        &mut self,
        host: Id,
        devices: &[FenceDevice],
        kind: FenceKind,
        began: Duration,
        launched: Epoch,
    ) {
        let fail_after = self.oracle.specs.cluster.fail_after();
        if kind == FenceKind::Inert || devices.iter().any(|device| self.is_exposed(host, device)) {
            // Drover knows better than to believe it.
        } else if kind == FenceKind::Path {
            self.excuse(host, Excuse::Path, launched);
        } else if self.has_been_plain(host, began.saturating_sub(fail_after)) {
            self.reach("a device lies about a host that is heard");
            let lie = (host, self.machines[host].boot, launched, self.now + fail_after);
            self.oracle.lies.audible.push(lie);
        } else {
            self.excuse(host, Excuse::Device, launched);
        }
    }

    /// Call whenever a fault begins or ends, or a process does.
    pub fn review_health(&mut self) {
        for (host, boot, launched, deadline) in std::mem::take(&mut self.oracle.lies.audible) {
            if self.now < deadline && self.machines[host].boot == boot {
                self.excuse(host, Excuse::Device, launched);
            }
        }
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
