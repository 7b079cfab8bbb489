//! Checks that no host is switched off without cause, and that no known lying device is believed.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_core::protocol::{DeviceFault, Key, Record};
use drover_model::{
    DeviceId, Epoch, FenceDevice, FenceKind, FenceMethod, Operation, ProbeAnswer, StopFailure,
};

use super::{Excuse, overlap};
use crate::simulation::{Id, Life, Simulation};
use crate::{Fault, faults, network, store};

/// An attempt may be launched this long after the silence that led to it.
const DECISION_LASTS: Duration = Duration::from_secs(6);

/// What Drover has had every chance to learn about the fence devices.
#[derive(Clone, Default)]
pub struct Lies {
    /// The devices that said "off" of an audible host, each with the index in the spec history
    /// then.
    exposed: BTreeMap<(Id, DeviceId), usize>,
    /// When each device last gave a good answer.
    mended: BTreeMap<(Id, DeviceId), Duration>,
    /// Lies about a host that is still heard. One is excused only if a fault precedes its deadline.
    audible: Vec<(Id, Life, Epoch, Duration)>,
}

/// Whether only fence devices have been at fault since `since`, and the host's daemon runs.
fn has_been_plain(sim: &Simulation, host: Id, since: Duration) -> bool {
    let is_harmless = |fault: &Fault| matches!(fault, Fault::Fence(_) | Fault::FenceHalfDone);
    sim.oracle.calm_since <= since
        && sim.last_arrival <= sim.now + Duration::from_millis(1)
        && sim.active.iter().all(|active| is_harmless(&active.fault))
        && sim.machines[host].daemon.is_some()
        && !store::is_before_the_restore(sim, Epoch(0))
}

/// Call when a probe's answer is given to the daemon that asked.
pub fn audit_probe(
    sim: &mut Simulation,
    executor: Id,
    host: Id,
    device: DeviceId,
    asked: Duration,
    answer: &ProbeAnswer,
) {
    let key = (host, device);
    if matches!(answer, ProbeAnswer::On | ProbeAnswer::Reachable) {
        sim.oracle.lies.exposed.remove(&key);
        sim.oracle.lies.mended.insert(key, sim.now);
    } else if *answer == ProbeAnswer::Off {
        let fail_after = sim.oracle.specs.cluster.fail_after();
        let specs = sim.oracle.history.len() - 1;
        sim.after(fail_after / 2, move |world| {
            let is_known = has_been_plain(world, host, asked.saturating_sub(fail_after))
                && faults::stored_leader(world) == Some(executor)
                && world.store.records.keys().all(|key| !matches!(key, Key::Fence(_)))
                && world.oracle.lies.mended.get(&key).is_none_or(|mended| *mended < asked);
            if is_known {
                world.reach("a probe exposes a lying device");
                world.oracle.lies.exposed.insert(key, specs);
            }
        });
    }
}

fn is_exposed(sim: &Simulation, host: Id, device: &FenceDevice) -> bool {
    let name = sim.machines[host].name();
    let is_listed = |specs: &drover_model::Specs| {
        let methods = specs.hosts.get(name).into_iter().flat_map(|spec| &spec.fence);
        methods.flat_map(FenceMethod::devices).any(|listed| listed == device)
    };
    let since = sim.oracle.lies.exposed.get(&(host, device.id()));
    let is_stored = matches!(
        sim.store.get(&Key::Member(name.clone())),
        Some(Record::Member(member))
            if matches!(member.device_faults.get(&device.id()), Some(DeviceFault::Lied { .. }))
    );
    // A restore may forget what was known.
    !store::is_before_the_restore(sim, Epoch(0))
        && (is_stored
            || since.is_some_and(|since| sim.oracle.history[*since..].iter().all(is_listed)))
}

/// Call when devices report an "off" that they have not done.
pub fn audit_lie(
    sim: &mut Simulation,
    host: Id,
    devices: &[FenceDevice],
    kind: FenceKind,
    began: Duration,
    launched: Epoch,
) {
    let fail_after = sim.oracle.specs.cluster.fail_after();
    if kind == FenceKind::Inert || devices.iter().any(|device| is_exposed(sim, host, device)) {
        // Drover must not believe this report, so it excuses nothing.
    } else if kind == FenceKind::Path {
        overlap::excuse(sim, host, Excuse::Path, launched);
    } else if has_been_plain(sim, host, began.saturating_sub(fail_after)) {
        sim.reach("a device lies about a host that is heard");
        let lie = (host, sim.machines[host].boot, launched, sim.now + fail_after);
        sim.oracle.lies.audible.push(lie);
    } else {
        overlap::excuse(sim, host, Excuse::Device, launched);
    }
}

/// Call whenever a fault begins or ends, or a process does.
pub fn review_health(sim: &mut Simulation) {
    for (host, boot, launched, deadline) in std::mem::take(&mut sim.oracle.lies.audible) {
        if sim.now < deadline && sim.machines[host].boot == boot {
            overlap::excuse(sim, host, Excuse::Device, launched);
        }
    }
    let noisy = sim
        .active
        .iter()
        .any(|active| matches!(active.fault, Fault::Lose { .. } | Fault::Delay(_)));
    for host in sim.hosts() {
        let machine = &sim.machines[host];
        let unheard = store::voters(sim).filter(|&voter| network::is_cut(sim, host, voter)).count()
            > store::voters(sim).count() / 2;
        let daemon_runs =
            machine.daemon.is_some() && !faults::is_paused(sim, host, Fault::PauseDaemon);
        // The guard sends proxy heartbeats for a while, and restarts the daemon unless that was
        // stopped on purpose.
        let guard_runs = machine.guard.is_some()
            && !faults::is_paused(sim, host, Fault::PauseGuard)
            && !faults::has(sim, host, &Fault::StopDaemon);
        if noisy || unheard || !(daemon_runs || guard_runs) {
            sim.oracle.well_since.remove(&host);
        } else {
            sim.oracle.well_since.entry(host).or_insert(sim.now);
        }
    }
}

fn was_asked_for(sim: &Simulation, host: Id) -> bool {
    let name = sim.machines[host].name();
    sim.operator.sent.values().any(
        |operation| matches!(operation, Operation::Fence { host, confirm: false } if host == name),
    )
}

/// Call when an attempt to switch the host off is launched.
pub fn audit_fence(sim: &mut Simulation, host: Id) {
    let window = DECISION_LASTS + sim.oracle.specs.cluster.fail_after();
    let healthy = sim.oracle.well_since.get(&host).is_some_and(|since| sim.now - *since > window);
    let stop_may_fail = sim
        .oracle
        .history
        .iter()
        .flat_map(|specs| specs.services.values())
        .any(|spec| spec.stop_failure == StopFailure::Fence)
        && sim
            .scenario
            .script
            .iter()
            .any(|step| matches!(step.fault, Fault::Driver { action, .. } if action.is_stop()));
    if healthy && !was_asked_for(sim, host) && !stop_may_fail {
        sim.violate(
            "no healthy host is fenced",
            format!("{} has been well for {window:?} and more", sim.machines[host].name()),
        );
    }
}

/// Call when a new attempt is stored.
pub fn audit_attempt(sim: &mut Simulation, host: Id) {
    let name = sim.machines[host].name();
    let grants = sim.store.records.values().filter_map(|(record, _)| {
        if let Record::Instance(instance) = record { instance.grant.as_ref() } else { None }
    });
    let exclusive = grants.into_iter().any(|grant| grant.host == *name && grant.is_exclusive());
    if !exclusive && !was_asked_for(sim, host) {
        sim.violate("no healthy host is fenced", format!("{name} holds no exclusive grant"));
    }
}

/// Call when the power goes. `launched` is the highest epoch at the attempt's launch.
pub fn audit_off(sim: &mut Simulation, host: Id, launched: Epoch) {
    let machine = &sim.machines[host];
    if let Some(((instance, _), _)) =
        machine.running.iter().find(|(_, running)| running.epoch > launched)
        && !store::is_before_the_restore(sim, launched)
    {
        let detail = format!(
            "a late off kills {}, which {} was given after the off was sent",
            instance.service,
            machine.name()
        );
        sim.violate("no healthy host is fenced", detail);
    }
}
