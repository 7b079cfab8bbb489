//! Checks that after the faults everything that can run does so in time, and then nothing moves.

use std::time::Duration;

use drover_core::Inspector;
use drover_core::protocol::{Key, Record};
use drover_model::{
    HostState, InstanceStatus, Operation, OperationKind, Part, ReasonCode, Service, ServiceName,
    State, Topology,
};

use super::{allows, jobs, life, overlap, placement, revisions, writes};
use crate::simulation::{Id, Simulation};
use crate::{Report, faults, machine, mirrors, operator, paths};

/// The time allowed for recovery, and the time for which all must then stay put, in `fail_after`s.
const RECOVERY: u32 = 30;
const QUIET: u32 = 2;

/// Ends every fault but a severed link, and does what an operator would after an incident.
pub fn heal(sim: &mut Simulation) {
    sim.armed.clear();
    sim.oracle.commands = sim.operator.sent.len();
    faults::lift(sim, |active| active.fault != crate::Fault::Sever);
    // A delay is not over until its last message or write has arrived.
    let since = sim.now.max(sim.last_arrival);
    sim.after(since - sim.now, move |world| await_recovery(world, since, 0));
}

/// Polls until recovery. `calm` counts the clean polls in a row, as one could miss work in flight.
fn await_recovery(sim: &mut Simulation, since: Duration, calm: u32) {
    let fail_after = sim.oracle.specs.cluster.fail_after();
    let since = since.max(sim.oracle.backlog);
    for host in sim.hosts() {
        let lying: Vec<_> =
            sim.machines[host].running.extract_if(.., |_, running| running.hidden).collect();
        lying.iter().for_each(|((instance, _), _)| overlap::observe(sim, host, instance));
        if paths::needs_reboot(sim, host) {
            machine::power_off(sim, host);
        }
        machine::power_on(sim, host);
        sim.on_host(host, fail_after, move |world| machine::start_daemon(world, host));
    }
    match unfinished(sim) {
        None if calm < 2 => {
            sim.after(fail_after / 2, move |world| await_recovery(world, since, calm + 1))
        }
        None => {
            sim.oracle.settled = Some(sim.now);
            sim.report.recovery = Some((sim.now - since).saturating_sub(fail_after));
            sim.after(fail_after * QUIET, |world| match unfinished(world) {
                Some(what) => world.violate("nothing moves once all is well", what),
                None => world.finished = true,
            });
        }
        Some(what) if sim.now - since > fail_after * RECOVERY => {
            sim.violate("all that can run does", what)
        }
        Some(_) => sim.after(fail_after / 2, move |world| await_recovery(world, since, 0)),
    }
}

pub fn inspect<'a>(sim: &'a Simulation) -> Option<Inspector<'a>> {
    let mut controls = faults::stored_leader(sim).into_iter().chain(sim.hosts());
    controls.find_map(|host| {
        sim.machines[host].daemon.as_ref()?.mind.inspect(sim.machines[host].clock(sim.now))
    })
}

/// Describes something that has not yet recovered, if there is anything.
fn unfinished(sim: &mut Simulation) -> Option<String> {
    if let Some(what) = revisions::outlast_bad_version(sim) {
        return Some(what);
    }
    let status = inspect(sim).filter(|cluster| !cluster.is_stale()).map(|cluster| cluster.status());
    if let Some(command) = status.and_then(|status| {
        jobs::awaited_steering(sim).or_else(|| life::awaited_command(sim, &status))
    }) {
        operator::command(sim, command.clone());
        return Some(format!("it waits for {command:?}"));
    }
    let Some(cluster) =
        inspect(sim).filter(|cluster| !cluster.is_stale() && sim.operator.retrying == 0)
    else {
        return Some("there is no leader".into());
    };
    // A service that was renamed gets back the name by which the checks know it.
    let mut names =
        cluster.specs().renamed.iter().map(|(old, new)| (sim.oracle.known_as(old), new));
    if let Some((to, service)) = names.find(|(known, new)| known != new) {
        let service = service.clone();
        let command = match sim.store.get(&Key::Service(service.clone())) {
            Some(Record::Service(stored)) if stored.halted.is_some() => {
                Operation::Clear { service }
            }
            _ => Operation::Rename { service, to: to.clone() },
        };
        let what = format!("it waits for {command:?}");
        if jobs::stored_jobs(sim)
            .all(|job| job.state.has_ended() || job.operation != OperationKind::ServiceRename)
        {
            operator::command(sim, command);
        }
        return Some(what);
    }
    if let Some(id) = writes::lost_spec(sim, cluster.specs()) {
        return Some(format!("{id} is not as the stored commands left it"));
    }
    // A standby that has yet to stop looks like one that is up.
    let stopping = sim.store.records.iter().find_map(|(key, (record, _))| match (key, record) {
        (Key::Instance(id), Record::Instance(instance)) => {
            instance.grant.as_ref()?.stop_reason().map(|_| id)
        }
        _ => None,
    });
    if let Some(id) = stopping {
        return Some(format!("{id} has not stopped"));
    }
    let status = cluster.status();
    let specs = &sim.oracle.specs;
    let host = sim.machines.iter().find(|machine| {
        !status.hosts.iter().any(|host| host.name == *machine.name() && host.state == HostState::Up)
    });

    if let Some(host) = sim.hosts().find(|host| super::paths::is_shut_out(sim, *host)) {
        return Some(format!("{} is not unfenced", sim.machines[host].name()));
    }
    if let Some(host) = status.hosts.iter().find(|host| host.failed_checks.sickness() > 0) {
        return Some(format!("{} is still shown as sick", host.name));
    }
    let stray = sim
        .machines
        .iter()
        .flat_map(|machine| machine.running.keys())
        .find(|(id, _)| !specs.services.contains_key(&id.service));
    let busy = sim.hosts().find(|&host| sim.machines[host].is_starting_or_stopping());
    let steady = |service, instance: &InstanceStatus| match (instance.epoch, &instance.host) {
        (Some(_), Some(host)) => {
            instance.state == State::Up
                && overlap::really_on(sim, service).any(|on| on == sim.ids[host])
        }
        // Probes that failed are yet to be repeated.
        _ if instance.reason_code == Some(ReasonCode::SeveralCopies) => {
            life::was_started_by_hand(sim)
        }
        _ => instance.state != State::Failed,
    };
    let unsteady = status
        .services
        .iter()
        .find(|service| !service.instances.iter().all(|instance| steady(&service.name, instance)));
    (host.map(|host| format!("{} is not up", host.name())))
        .or_else(|| jobs::leftover(sim))
        .or(stray.map(|(id, _)| format!("{id} runs, but was deleted")))
        .or(busy.map(|host| format!("{} is still at work", sim.machines[host].name())))
        .or_else(|| specs.own_services().find_map(|spec| amiss(sim, spec)))
        .or_else(|| mirrors::unsettled(sim))
        .or_else(|| placement::broken_group(sim))
        .or_else(|| placement::wrong_allocations(sim, cluster.specs()))
        .or(unsteady
            .map(|service| format!("{} is shown as not settled: {}", service.name, service.reason)))
}

/// Whether the commands want the service stopped. Where that is in doubt, the store decides.
fn is_stopped(sim: &Simulation, service: &ServiceName) -> bool {
    let stored = || matches!(sim.store.get(&Key::Service(service.clone())), Some(Record::Service(service_state)) if service_state.is_stopped());
    if sim.oracle.stopped_in_doubt.contains(service) {
        stored()
    } else {
        sim.oracle.stopped.contains(service)
    }
}

pub fn is_wanted(sim: &Simulation, spec: &Service) -> bool {
    let mut parents = spec.parents().filter_map(|after| sim.oracle.specs.services.get(after));
    !spec.disabled && !is_stopped(sim, &spec.name) && parents.all(|parent| is_wanted(sim, parent))
}

pub fn amiss(sim: &Simulation, spec: &Service) -> Option<String> {
    let specs = &sim.oracle.specs;
    let name = &spec.name;
    let wanted = is_wanted(sim, spec);
    let on: Vec<Id> = overlap::really_on(sim, name).collect();
    let fits = |host: Id, more: usize, evicting: bool| {
        let member = &sim.machines[host].member;
        let count = on.iter().filter(|on| **on == host).count() + more;
        let room = |(capacity, need): (&String, &drover_model::Amount)| {
            let tenants = sim
                .oracle
                .whole
                .iter()
                .filter(|(id, on)| *on == host && id.part == Part::Main)
                .filter_map(|(id, _)| specs.services.get(&id.service));
            // A stopped service keeps its allocation, on whichever host that is.
            let resting =
                specs.services.values().filter(|other| more > 0 && other.name != *name).flat_map(
                    |other| {
                        let up = overlap::really_on(sim, &other.name).count();
                        let target = other.target() as usize;
                        let waits = up == 0 || (up < target && !other.after.is_empty());
                        std::iter::repeat_n(other, if waits { other.per_host() } else { 0 })
                    },
                );
            let used: u64 = tenants
                .chain(resting)
                .filter(|tenant| !(more > 0 && evicting && placement::yields_to(sim, tenant, spec)))
                .filter_map(|tenant| tenant.needs.get(capacity))
                .map(|need| need.0)
                .sum();
            let total = specs
                .hosts
                .get(&member.peer.name)
                .and_then(|host| host.capacity.get(capacity))
                .or(member.facts.get(capacity));
            used + need.0 * more as u64 <= total.map_or(0, |total| total.0)
        };
        allows(specs, spec, member)
            && count <= spec.placement.per_host.unwrap_or(1) as usize
            && spec.needs.iter().all(room)
    };
    let target = if spec.topology == Topology::Span { usize::MAX } else { spec.target() as usize };
    let startable = spec.after.iter().all(|after| {
        let parent = &specs.services[&after.service];
        let mut hosts = overlap::really_on(sim, &after.service);
        match &after.host {
            Some(host) => hosts.any(|other| sim.machines[other].name() == host),
            None if parent.topology == Topology::Promotable => {
                overlap::part_on(sim, &parent.name, Part::Primary).next().is_some()
            }
            None => hosts.count() >= parent.minimum() as usize,
        }
    });
    if wanted && jobs::is_held_at_its_minimum(sim, name) {
        None
    } else if let Some(what) = life::amiss_in_parts(sim, spec, wanted) {
        Some(what)
    } else if on.len() > if wanted { target } else { 0 } {
        Some(format!("{name} has {} instances too many or is stopped", on.len()))
    } else if let Some(host) = on.iter().find(|host| !fits(**host, 0, false)) {
        Some(format!("{name} breaks a placement rule on {}", sim.machines[*host].name()))
    } else if spec.strict && on.iter().any(|host| placement::meets_avoided(sim, spec, *host)) {
        Some(format!("{name} is strict, and runs beside a service that it avoids"))
    } else if on.iter().any(|host| !placement::follows(sim, spec, *host))
        && (startable || on.len() == target)
        && spec.topology != Topology::Promotable
        && sim.hosts().any(|host| {
            fits(host, 1, false)
                && placement::rules_admit(sim, spec, host)
                && !placement::trades_breaches(sim, spec, host)
        })
    {
        Some(format!("{name} breaks a one-way rule, though another host would keep it"))
    } else {
        let evicting = spec.topology != Topology::Span;
        let room = sim.hosts().find(|host| {
            wanted
                && startable
                && on.len() < target
                && life::is_open(sim, spec, *host)
                && fits(*host, 1, evicting)
                && placement::rules_admit(sim, spec, *host)
        });
        room.map(|host| {
            format!("{name} lacks an instance that {} could run", sim.machines[host].name())
        })
    }
}

pub fn conclude(mut sim: Simulation) -> Report {
    sim.report.downtime = sim.oracle.take_downtime(&mut sim.report.downtime, sim.now);
    for (instance, host) in sim.oracle.whole.iter().filter(|(id, _)| id.part == Part::Main) {
        sim.report
            .hosts
            .entry(instance.service.clone())
            .or_default()
            .push(sim.machines[*host].name().clone());
    }
    Report {
        status: inspect(&sim).map(|cluster| cluster.status()),
        simulated: sim.now,
        ..sim.report
    }
}

/// Samples the one rare state that leaves no event.
pub fn notice_hold(sim: &mut Simulation) {
    if inspect(sim).is_some_and(|cluster| cluster.holds_fencing()) {
        sim.reach("most hosts vanish and nobody is fenced");
    }
}
