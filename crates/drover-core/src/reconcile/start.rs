//! Decides about an instance that holds no grant: whether it starts, and where.
//!
//! Invariant: an exclusive instance is granted only when nothing else may hold its resources.

use drover_model::{
    Dependency, HostName, HostState, InstanceId, Orchestrate, Part, Service, Topology,
};

use super::context::ServiceContext;
use super::decide::{self, Act, Decision, decided, start, wait};
use super::probe::ProbeResult;
use super::{ownership, primary, provision, standby, strict};
use crate::protocol::{Doubt, Grant, Instance, Phase, Probe, Reason};
use crate::schedule::{Excluding, Refusal};

pub fn ungranted(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
) -> Decision {
    let snapshot = context.snapshot;
    let state = context.snapshot.state;
    if clashes(context, spec) {
        return wait(Reason::AwaitsLeaver(context.name.clone()));
    }
    let may_act = state.may_act_on(id, None);
    let is_told = context.commanded || instance.resume;
    let idle = match spec.orchestrate {
        _ if !context.wanted => Some(decide::stopped(context, spec)),
        _ if !may_act => Some(Reason::Frozen),
        Orchestrate::No if !is_told => Some(Reason::Untold),
        Orchestrate::Start if !is_told => {
            instance.assigned_host.as_ref().and_then(|host| stays_put(context, spec, host))
        }
        _ => None,
    };
    // A partial copy or a failed probe is no sign that anybody wants the service running.
    let is_watched = idle.is_some() && matches!(context.service_state.probe, Probe::Watching(_));
    let awaits_command = matches!(idle, Some(Reason::Untold | Reason::NotPreferred(_)));
    let is_meant = |host| !(is_watched || awaits_command) || is_running_on(context, id, host);
    match (context.probe_result(id), idle.clone()) {
        (ProbeResult::Found(hosts), _) if hosts.len() > 1 && hosts.iter().any(is_meant) => {
            return wait(Reason::Copies(hosts.clone()));
        }
        (ProbeResult::Found(hosts), _)
            if may_act
                && snapshot.host_state(&hosts[0]) == HostState::Up
                && is_meant(&hosts[0]) =>
        {
            if let Some(objection) = ownership::objection(snapshot, spec, id, &hosts[0]) {
                return wait(idle.unwrap_or(objection));
            }
            // A partial copy or a failed probe justifies no start until a host is assigned.
            let is_doubtful = idle.is_none()
                && instance.assigned_host.is_none()
                && !is_running_on(context, id, &hosts[0]);
            return if is_doubtful { place(context, id, instance, spec) } else { start(&hosts[0]) };
        }
        (_, Some(reason)) => return wait(reason),
        (ProbeResult::Found(hosts) | ProbeResult::Due(hosts) | ProbeResult::Pending(hosts), _) => {
            return wait(match hosts.iter().find(|host| snapshot.detector.lost.contains(*host)) {
                Some(host) => Reason::NoProof { host: host.clone(), doubt: Doubt::Unprobed },
                None => Reason::Probing(hosts.clone()),
            });
        }
        (ProbeResult::Finished, _) => return wait(Reason::Placing),
        (ProbeResult::Clear, _) => {}
    }
    match &instance.assigned_host {
        Some(host)
            if snapshot.feasibility(spec).failed_requirement(host).is_some()
                && decide::can_move(context, id, spec)
                && !primary::holds_current_copy(context, id) =>
        {
            place(context, id, instance, spec)
        }
        Some(host) if snapshot.keeps(id, spec, host) && snapshot.may_start_on(spec, host) => {
            hold_up(context, id, spec, host)
                .or_else(|| (vacant_starts(context) == 0).then_some(Reason::AwaitsTurn))
                .map_or_else(|| start(host), wait)
        }
        Some(host) if spec.topology == Topology::Span => wait(kept_off(context, host)),
        Some(host) if snapshot.feasibility(spec).allows(host) && snapshot.is_expected(host) => {
            wait(Reason::AwaitsHost(host.clone()))
        }
        Some(host)
            if (!context.may_fail_over() || primary::holds_current_copy(context, id))
                && snapshot.keeps(id, spec, host) =>
        {
            wait(awaits_current_copy(context).unwrap_or_else(|| kept_off(context, host)))
        }
        assigned_host => {
            let next = place(context, id, instance, spec);
            let is_useless = |host| !snapshot.keeps(id, spec, host);
            let is_alone =
                state.allocations.spec_index.colocated_with(context.name).nth(1).is_none()
                    && state.allocations.home_of(id).is_none();
            if next.reason != Reason::Placing
                && is_alone
                && assigned_host.as_ref().is_some_and(is_useless)
            {
                Decision { act: Act::Unassign, ..next }
            } else {
                next
            }
        }
    }
}

/// Why what a probe has found on the host is granted only to be stopped, if it is. A partial copy
/// or a failed probe must not start the instance on a recovery host, or with new data.
pub fn reason_to_clear_away(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    host: &HostName,
) -> Option<String> {
    let is_found = matches!(context.probe_result(id), ProbeResult::Found(_));
    let spec = context.spec.filter(|_| is_found && !is_running_on(context, id, host))?;
    if !context.wanted {
        return Some(Reason::Stopped.to_string());
    }
    if let Some(volume) = context.service_state.outdated_on(spec, host) {
        return Some(format!("its copy of {volume} is outdated"));
    }
    let is_unfit = spec.placement.dr_hosts.contains(host)
        || !provision::to_provision(context, id, host).is_empty();
    (is_unfit && instance.assigned_host.as_ref() != Some(host))
        .then(|| "it is not assigned there".to_owned())
}

/// Whether a probe has found the whole instance running on the host.
pub fn is_running_on(context: &ServiceContext<'_>, id: &InstanceId, host: &HostName) -> bool {
    let (Probe::Running(first) | Probe::Watching(first)) = context.service_state.probe else {
        return false;
    };
    context
        .snapshot
        .seen(host, first.epoch_of(id.number))
        .is_some_and(|seen| seen.phase == Phase::Running)
}

/// Why `orchestrate: start` does not start the instance on this host.
fn stays_put(context: &ServiceContext<'_>, spec: &Service, host: &HostName) -> Option<Reason> {
    (!spec.prefers(host) && context.snapshot.feasibility(spec).allows(host))
        .then(|| Reason::NotPreferred(host.clone()))
}

/// Why an instance that cannot move is unable to start on its host.
pub fn kept_off(context: &ServiceContext<'_>, host: &HostName) -> Reason {
    match context.service_state.host_failures.get(host) {
        Some(mark) => Reason::FailedEverywhere(format!("on {host}, {}", mark.fault)),
        None if context.snapshot.host_state(host) == HostState::Up
            && let Some(no_access) = context.snapshot.no_access(host) =>
        {
            Reason::AwaitsUnfencing(host.clone(), no_access)
        }
        None if context.snapshot.host_state(host) == HostState::Up
            && !context.snapshot.state.is_leaving(host) =>
        {
            match context.spec.and_then(|spec| context.snapshot.feasibility(spec).broken_rule(host))
            {
                Some(unmet @ Refusal::Unmet { .. }) => Reason::NoHost(format!("{host}: {unmet}")),
                _ => Reason::Frozen,
            }
        }
        None if context.spec.is_some_and(Service::is_exclusive) => Reason::LeftBehind(host.clone()),
        None => Reason::HostAway(host.clone()),
    }
}

/// Whether a grant conflicts with the spec: one from before a change of exclusivity or topology, or
/// an exclusive provisioning run.
pub fn clashes(context: &ServiceContext<'_>, spec: &Service) -> bool {
    *context.clashes.get_or_init(|| {
        let mut parts = context.snapshot.state.every_part_of(context.name);
        parts.any(|(id, instance)| {
            instance.grant.as_ref().is_some_and(|grant| match id.part {
                Part::Main => grant.is_exclusive() != spec.is_exclusive(),
                Part::Primary => !context.is_promotable(),
                Part::Standby => false,
                Part::Provisioning => grant.is_exclusive(),
            })
        })
    })
}

/// How many more instances may start now.
pub fn vacant_starts(context: &ServiceContext<'_>) -> usize {
    *context.vacant_starts.get_or_init(|| {
        let Some(spec) = context.spec else { return 0 };
        let batch =
            if provision::awaits_first_provision(context, spec) { 1 } else { spec.start_batch() };
        let is_starting = |(_, grant): &(_, &Grant)| {
            let phase = context.snapshot.seen(&grant.host, grant.epoch).map(|seen| seen.phase);
            let is_unrecorded = phase == Some(Phase::Up) && !grant.directives.provision.is_empty();
            (is_unrecorded || phase.is_none_or(|phase| phase == Phase::Starting))
                && !context.snapshot.detector.lost.contains(&grant.host)
        };
        batch.saturating_sub(
            context.snapshot.state.grants_of(context.name).filter(is_starting).count(),
        )
    })
}

/// What must happen before the instance can start on a host that takes it.
pub fn hold_up(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    spec: &Service,
    host: &HostName,
) -> Option<Reason> {
    let snapshot = context.snapshot;
    let state = context.snapshot.state;
    let required = spec.placement.requires.iter();
    if let Some(stopped) =
        required.clone().chain(&spec.outlives).find(|other| state.unwanted.contains(*other))
    {
        return Some(Reason::RequiresStopped(stopped.clone()));
    }
    let after = spec.after.iter().map(|dependency| Dependency {
        service: dependency.service.clone(),
        host: dependency.host_for(host).cloned(),
    });
    let required =
        required.map(|service| Dependency { service: service.clone(), host: Some(host.clone()) });
    let down: Vec<_> =
        after.chain(required.clone()).filter(|dependency| !is_up(context, dependency)).collect();
    let is_empty = |dependency: &&Dependency| {
        state.specs.services.get(&dependency.service).is_some_and(|service| service.target() == 0)
    };
    if let Some(empty) = down.iter().find(is_empty) {
        Some(Reason::EmptyDependency(empty.service.clone()))
    } else if let Some(absent) = down.iter().find(|dependency| {
        !required.clone().any(|own| own == **dependency) && is_elsewhere(context, dependency)
    }) {
        Some(Reason::AbsentDependency(absent.clone()))
    } else if !down.is_empty() {
        Some(Reason::AwaitsDependencies(
            down.into_iter().map(|dependency| dependency.service).collect(),
        ))
    } else if let Some(ending) = strict::ending(snapshot, spec, host).next() {
        Some(Reason::AwaitsDependencies(vec![ending.clone()]))
    } else if !standby::is_standby_ready(context, spec, host) {
        Some(Reason::AwaitsStandby(host.clone()))
    } else if state.grant_at(context.name, Part::Provisioning, host).is_some() {
        Some(Reason::AwaitsTurn)
    } else {
        let leaver = snapshot.leaver_in_the_way(id, spec, host);
        let leaver = leaver.or_else(|| strict::avoider_on(snapshot, context.name, host));
        leaver.cloned().map(Reason::AwaitsLeaver)
    }
}

fn is_up(context: &ServiceContext<'_>, Dependency { service, host }: &Dependency) -> bool {
    let snapshot = context.snapshot;
    let state = context.snapshot.state;
    let spec = state.specs.services.get(service).filter(|_| host.is_none());
    let needed = spec.map_or(1, Service::minimum) as usize;
    let grants =
        state.grants_of(service).filter(|(_, grant)| host.iter().all(|host| grant.host == *host));
    // A dependency that is about to move would be gone before its dependent is up.
    let stays =
        |id, grant: &Grant| !(state.moving.contains(id) && state.may_act_on(id, Some(&grant.host)));
    grants.filter(|(id, grant)| snapshot.serves(grant) && stays(*id, grant)).take(needed).count()
        == needed
        && (spec.is_none_or(|service| service.topology != Topology::Promotable)
            || state.primary_of(service).is_some_and(|grant| snapshot.serves(grant)))
}

/// Whether the dependency names a host that its service will not run on.
fn is_elsewhere(context: &ServiceContext<'_>, Dependency { service, host }: &Dependency) -> bool {
    let state = context.snapshot.state;
    host.as_ref().zip(state.specs.own_service(service)).is_some_and(|(host, spec)| {
        match spec.topology {
            Topology::Span => !context.snapshot.feasibility(spec).allows(host),
            _ => {
                // An instance that was scaled down keeps its host, but never comes up there.
                let assigned: Vec<_> = state
                    .instances_of(service)
                    .filter(|(id, _)| !spec.is_surplus(id.number))
                    .filter_map(|(_, instance)| instance.assigned_host.as_ref())
                    .collect();
                assigned.len() >= spec.target() as usize && !assigned.contains(&host)
            }
        }
    })
}

/// Whether a search is worth asking for. Only the search can tell for certain.
pub fn may_find_host(context: &ServiceContext<'_>, id: &InstanceId, spec: &Service) -> bool {
    !primary::holds_current_copy(context, id)
        && context
            .snapshot
            .feasibility(spec)
            .without(Excluding::Yielding(id.number))
            .vacancies()
            .next()
            .is_some()
}

/// Seeks another host for an instance, which stays as it is until one is found.
pub fn replace(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
    meanwhile: Reason,
) -> Decision {
    match may_find_host(context, id, spec) {
        true if instance.refused.is_none() => decided(Act::Place, Reason::Placing),
        true => decided(Act::Place, meanwhile),
        false => wait(meanwhile),
    }
}

fn place(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
) -> Decision {
    if may_find_host(context, id, spec) {
        let state = context.snapshot.state;
        let spec_index = &context.snapshot.state.allocations.spec_index;
        let has_failed = spec_index
            .colocated_with(context.name)
            .any(|name| !state.service_state(name).host_failures.is_empty());
        let refusal = if has_failed { Reason::FailedEverywhere } else { Reason::NoHost };
        return decided(Act::Place, instance.refused.clone().map_or(Reason::Placing, refusal));
    }
    // Report a host that missed the instance's last copy first, then a failure on its own host.
    let host_failures = context.service_state.host_failures.iter();
    let telling = host_failures.max_by_key(|(host, mark)| {
        let is_own = instance.assigned_host.as_ref() == Some(host);
        (mark.missed_copy_of.as_ref() == Some(id), is_own, mark.epoch)
    });
    wait(match telling {
        Some((host, mark)) if mark.missed_copy_of.is_some() => {
            Reason::NoCopyThere(host.clone(), mark.fault.failure.summary.clone())
        }
        Some((host, mark)) => Reason::FailedEverywhere(format!(
            "on {host}, {}; no other host can take it",
            mark.fault
        )),
        None if let Some(reason) = awaits_current_copy(context) => reason,
        None => Reason::NoHost(
            context.snapshot.feasibility(spec).without(Excluding::Instance(id.number)).explain(),
        ),
    })
}

/// Says so if a mirrored volume is current on no host that is up, while another copy could be forced.
fn awaits_current_copy(context: &ServiceContext<'_>) -> Option<Reason> {
    let spec = context.spec.filter(|_| !context.service_state.mirrors.is_empty())?;
    let is_up = |host: &HostName| context.snapshot.host_state(host) == HostState::Up;
    let (outdated, current): (Vec<_>, Vec<_>) = spec
        .mirror_hosts()
        .cloned()
        .partition(|host| context.service_state.outdated_on(spec, host).is_some());
    (outdated.iter().any(is_up) && !current.iter().any(is_up))
        .then_some(Reason::NoCompleteCopy(current))
}
