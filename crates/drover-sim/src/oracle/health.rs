//! Checks that status shows no outage as available, and blames nothing that has not failed.

use std::time::Duration;

use drover_core::Key;
use drover_core::protocol::{Grant, Record};
use drover_model::{
    Level, Operation, Orchestrate, Part, Resource, Service, ServiceStatus, State, Status, Topology,
    Trouble,
};

use super::{overlap, placement};
use crate::oracle::liveness;
use crate::simulation::{Id, Simulation};
use crate::{Conduct, Fault};

const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

/// Compares the status with what really runs, from now until the run ends.
pub fn watch_status(sim: &mut Simulation) {
    sim.after(BETWEEN_LOOKS, |world| {
        let cluster = liveness::inspect(world).filter(|cluster| !cluster.is_stale());
        if let Some(status) =
            cluster.filter(|_| news_travels(world)).map(|cluster| cluster.status())
        {
            audit_status(world, &status);
            super::caches::audit(world, &status);
        }
        watch_status(world);
    });
}

/// Whether no fault keeps what a check finds from reaching the leader.
fn news_travels(sim: &Simulation) -> bool {
    sim.now >= sim.last_arrival.saturating_sub(BETWEEN_LOOKS)
        && sim.active.iter().all(|active| match active.fault {
            Fault::Driver { conduct, .. } => conduct != Conduct::Lie,
            Fault::PowerOff | Fault::Destroy | Fault::Fence(_) | Fault::MemoryShort => true,
            Fault::ChecksCannotRun | Fault::RunsFail | Fault::CopiesFail | Fault::Sick => true,
            _ => false,
        })
}

fn audit_status(sim: &mut Simulation, status: &Status) {
    for shown in &status.services {
        let Some(spec) = sim.oracle.specs.services.get(&shown.name) else { continue };
        let findings = [
            ("no outage is shown as available", hidden_outage(sim, spec, shown)),
            ("only what fails is blamed", false_blame(sim, shown)),
            ("each outage has one incident", super::incidents::misrecorded(sim, shown)),
            ("`requires` means a healthy copy", left_with_failure(sim, spec)),
        ];
        for (invariant, detail) in findings {
            detail.into_iter().for_each(|detail| sim.violate(invariant, detail));
        }
    }
}

/// Whether the service and the faults have been as they are for as long as any check could take.
pub(super) fn has_had_time(sim: &Simulation, spec: &Service) -> bool {
    let is_slow = sim.active.iter().any(|active| matches!(active.fault, Fault::Driver { .. }));
    let checking = |resource: &Resource| {
        let check = &resource.check;
        let limits = &resource.timeout;
        let slowest =
            (check.interval.0 + check.timeout.0) * check.failures + limits.start.0 + limits.stop.0;
        if is_slow { slowest } else { check.interval.0 }
    };
    let changed = sim.oracle.changed.get(&spec.name).copied().unwrap_or_default();
    let time = spec.resources.iter().map(checking).sum::<Duration>()
        + sim.oracle.specs.cluster.fail_after() * 2;
    sim.now - changed.max(sim.oracle.calm_since) > time
}

/// Whether some instance of this part runs every resource that it cannot do without.
pub(super) fn really_serves(sim: &Simulation, spec: &Service, part: Part) -> bool {
    let runs = |id, grant: &Grant| {
        let machine = &sim.machines[sim.ids[&grant.host]];
        let actor = grant.actor(id);
        let mut vital = grant
            .resolved
            .resources
            .iter()
            .filter(|resource| !resource.optional && !resource.unmonitored);
        vital.all(|resource| machine.running.contains_key(&(actor.clone(), resource.name.clone())))
    };
    sim.store.records.iter().any(|(key, (record, _))| match (key, record) {
        (Key::Instance(id), Record::Instance(instance))
            if id.service == spec.name && id.part == part =>
        {
            instance.grant.as_ref().is_some_and(|grant| runs(id, grant))
        }
        _ => false,
    })
}

fn hidden_outage(sim: &Simulation, spec: &Service, shown: &ServiceStatus) -> Option<String> {
    if !spec.children.is_empty() || !has_had_time(sim, spec) {
        return None;
    }
    let name = &spec.name;
    let availability = shown.summary.availability?;
    let has_copy = really_serves(sim, spec, Part::Main);
    let has_primary =
        spec.topology != Topology::Promotable || really_serves(sim, spec, Part::Primary);
    let is_shown_to_serve = matches!(availability, Level::Up | Level::Warn);
    if (!has_copy && is_shown_to_serve) || (!has_primary && availability == Level::Up) {
        Some(format!("{name} is down, but its availability is {availability:?}"))
    } else if !has_copy
        && shown.state == State::Failed
        && shown.summary.trouble != Some(Trouble::Down)
    {
        Some(format!("{name} has failed, but raises no alert"))
    } else {
        None
    }
}

/// Finds a restart or a failure that status shows although the script fails no resource.
fn false_blame(sim: &Simulation, shown: &ServiceStatus) -> Option<String> {
    let is_harmless = |fault: &Fault| match fault {
        Fault::Command(operation) => {
            matches!(
                operation,
                Operation::Move { .. }
                    | Operation::Restart { .. }
                    | Operation::RestartInstance { .. }
                    | Operation::Host { .. }
            )
        }
        fault => matches!(fault, Fault::ChecksCannotRun | Fault::RunsFail),
    };
    let is_blamed = shown.state == State::Failed
        || shown.instances.iter().any(|instance| instance.restarts > 0);
    (is_blamed && sim.scenario.script.iter().all(|step| is_harmless(&step.fault))).then(|| {
        format!("nothing of {} has failed, yet it is restarted or shown as failed", shown.name)
    })
}

/// Judged only where resources alone have gone wrong, so that nothing else can hold the service.
fn left_with_failure(sim: &Simulation, spec: &Service) -> Option<String> {
    let [required] = &Vec::from_iter(&spec.placement.requires)[..] else { return None };
    let required = sim.oracle.specs.services.get(*required)?;
    let only_it_fails = sim.scenario.script.iter().all(|step| {
        step.service.as_ref() == Some(&required.name)
            && matches!(step.fault, Fault::CrashService | Fault::Driver { .. })
    });
    let is_free = spec.topology == Topology::Failover
        && spec.target() == 1
        && spec.orchestrate == Orchestrate::Ha
        && spec.after.is_empty()
        && spec.needs.is_empty()
        && spec.resources.iter().all(|resource| resource.provisions().is_none());
    if !(only_it_fails && is_free && has_had_time(sim, required)) {
        return None;
    }
    let here =
        overlap::really_on(sim, &spec.name).find(|host| !placement::follows(sim, spec, *host))?;
    let takes = |host: &Id| {
        super::allows(&sim.oracle.specs, spec, &sim.machines[*host].member)
            && placement::rules_admit(sim, spec, *host)
            && !placement::trades_breaches(sim, spec, *host)
    };
    let there = sim.hosts().find(takes)?;
    let [here, there] = [here, there].map(|host| sim.machines[host].name());
    Some(format!("{} stays on {here}, though {} runs only on {there}", spec.name, required.name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Scenario, genesis};

    /// The invariants that are broken once `falsify` has changed the status or the truth.
    fn caught(text: &str, falsify: fn(&mut Simulation, &mut Status)) -> Vec<&'static str> {
        let scenario: Scenario =
            serde_json::from_value(serde_saphyr::from_str(text).unwrap()).unwrap();
        let mut world = Simulation::new(&scenario, genesis::records(&scenario));
        world.play();
        let mut status = liveness::inspect(&world).unwrap().status();
        audit_status(&mut world, &status);
        assert_eq!(world.report.violations, []);
        falsify(&mut world, &mut status);
        audit_status(&mut world, &status);
        world.report.violations.iter().map(|violation| violation.invariant).collect()
    }

    #[test]
    fn an_outage_that_is_shown_as_available_is_caught() {
        let text = include_str!("../../tests/scenarios/a_service_with_no_copy_left_is_down.yaml");
        let found =
            caught(text, |_, status| status.services[1].summary.availability = Some(Level::Warn));
        assert_eq!(found, ["no outage is shown as available"]);
    }

    #[test]
    fn a_restart_that_a_demotion_used_up_is_caught() {
        let text = include_str!(
            "../../tests/scenarios/a_demotion_that_stops_the_replica_is_no_failure.yaml"
        );
        let found = caught(text, |_, status| status.services[0].instances[0].restarts = 1);
        assert_eq!(found, ["only what fails is blamed"]);
    }

    #[test]
    fn a_service_that_stays_beside_a_failed_copy_is_caught() {
        let text = include_str!("../../tests/scenarios/requires_means_a_healthy_copy.yaml");
        let found = caught(&text.replace("until: 25s", "until: 19s"), |world, status| {
            let address = status.services[0].name.instance(0);
            let failed_host = world.ids[&"h1".parse::<drover_model::HostName>().unwrap()];
            world.oracle.whole.retain(|(id, _)| *id != address);
            world.oracle.whole.insert((address, failed_host));
        });
        assert_eq!(found, ["`requires` means a healthy copy"]);
    }
}
