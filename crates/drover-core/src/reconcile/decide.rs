//! Decides the next step for each instance. Instances that hold a grant are handled here.
//!
//! Nothing is changed here. The leader carries out the act; `status` and `why` print the reason.

use drover_model::{
    Action, Fault, HostName, HostState, InstanceId, Notice, Part, Resource, Service, StopFailure,
    Takeover, Topology,
};

use super::context::ServiceContext;
use super::probe::ProbeResult;
use super::{incarnation, loss, primary, provision, standby, start, strict, trial};
use crate::protocol::{Ending, Grant, Instance, Phase, Reason};

#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Wait,
    Place,
    /// Give up an assigned host that the instance may not use, although no other was found.
    Unassign,
    Grant(HostName),
    Stop,
    /// Stop the instance because its resources have changed, and probe for copies of the new ones.
    Replace,
    /// Live-migrate the instance to its assigned host.
    Migrate,
    /// Tell the replicas what is about to happen.
    Announce(Notice),
    Release,
    /// Restore a grant that was released on a false proof, so that the copy on its host is stopped.
    Reclaim,
    /// Tell the replicas to leave a lost primary, which then can acknowledge nothing.
    Depose,
    /// Switch the grant's host off.
    Fence,
    Remove,
}

impl Act {
    pub fn stops(&self) -> bool {
        matches!(self, Self::Stop | Self::Replace | Self::Migrate)
    }
}

pub struct Decision {
    pub act: Act,
    pub reason: Reason,
}

pub fn decided(act: Act, reason: Reason) -> Decision {
    Decision { act, reason }
}

pub fn wait(reason: Reason) -> Decision {
    decided(Act::Wait, reason)
}

pub fn stop(host: &HostName, why: impl ToString) -> Decision {
    decided(Act::Stop, Reason::Stopping(host.clone(), why.to_string()))
}

pub fn start(host: &HostName) -> Decision {
    decided(Act::Grant(host.clone()), Reason::Starting(host.clone()))
}

pub fn decide(context: &ServiceContext<'_>, id: &InstanceId, instance: &Instance) -> Decision {
    let decision = after_unfencing(context, decide_alone(context, id, instance));
    let decision = primary::in_concert(context, id, instance, decision);
    incarnation::after_recovery_reports(context, id, instance, decision)
}

/// Holds back every grant for a host whose paths to storage are not open.
fn after_unfencing(context: &ServiceContext<'_>, decision: Decision) -> Decision {
    if let Act::Grant(host) = &decision.act
        && let Some(no_access) = context.snapshot.no_access(host)
    {
        return wait(Reason::AwaitsUnfencing(host.clone(), no_access));
    }
    decision
}

/// Like `decide`, but ignores the ordering of primary and replicas, and pending recovery reports.
pub fn decide_alone(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
) -> Decision {
    let snapshot = context.snapshot;
    let spec = context.spec_for(id, instance);
    let Some(grant) = &instance.grant else {
        if let Some(decision) = loss::doubt_release(context, instance) {
            return decision;
        }
        return match (id.part, spec) {
            // The record stays, so that the instance returns to its data when the service grows
            // again.
            (Part::Main, None)
                if context.spec.is_some() && snapshot.state.allocations.home_of(id).is_some() =>
            {
                wait(Reason::Dormant)
            }
            (_, None) => decided(Act::Remove, Reason::Stopped),
            (Part::Main, Some(spec)) => start::ungranted(context, id, instance, spec),
            (Part::Primary, Some(spec)) => primary::promote(context, id, instance, spec),
            (Part::Standby, Some(spec)) => standby::start_standby(context, id, instance, spec),
            (Part::Provisioning, Some(_)) => provision::begin_provisioning(context),
        };
    };
    let host = &grant.host;
    let seen = snapshot.seen(&grant.host, grant.epoch);
    if let Some(proof) = loss::proof(context, grant, seen) {
        return decided(Act::Release, Reason::Released(host.clone(), proof));
    }
    let lost = snapshot.detector.lost.contains(host);
    match seen.and_then(|seen| Some((seen.phase, seen.fault.as_ref()?))) {
        _ if lost && grant.is_exclusive() => loss::lost_exclusive(context, id, grant),
        _ if lost => loss::lost_replica(context, id, instance, grant, spec),
        Some((Phase::Stuck, fault)) => {
            let fences = grant.is_exclusive()
                && snapshot.state.may_act_on(id, Some(host))
                && context.spec.is_some_and(|spec| spec.stop_failure == StopFailure::Fence);
            if fences && !snapshot.power_methods(host).is_empty() {
                loss::fence(context, grant)
            } else {
                wait(Reason::Stuck(host.clone(), *fault.clone()))
            }
        }
        _ if !snapshot.detector.connected && snapshot.host_state(host) == HostState::Silent => {
            wait(Reason::NoQuorum(host.clone()))
        }
        _ if snapshot.detector.awaits(host) => wait(Reason::AwaitsHost(host.clone())),
        _ if snapshot.host_state(host) == HostState::Fencing => wait(Reason::Fencing(host.clone())),
        Some((Phase::Unrecorded, fault)) => wait(Reason::Stuck(host.clone(), *fault.clone())),
        _ => granted(context, id, instance, grant, spec),
    }
}

fn granted(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    grant: &Grant,
    spec: Option<&Service>,
) -> Decision {
    let host = &grant.host;
    let change = match (id.part, grant.stop_reason(), grant.provisioning) {
        (_, _, Some(action)) => Some(wait(Reason::Provisioning(action, host.clone()))),
        (_, Some(why), _) => Some(wait(Reason::Stopping(host.clone(), why.clone()))),
        _ if let Some(decision) = trial::going_back(context, id, instance, host) => Some(decision),
        _ if must_leave_cut_host(context, id, grant) => {
            let decision = stop(host, "its host is cut off from its storage");
            Some(after_dependents(context, grant, decision))
        }
        (Part::Primary, ..) => primary::end_primary(context, id, instance, grant, spec),
        _ if !context.snapshot.state.may_act_on(id, Some(host)) => None,
        (Part::Standby, ..) => standby::end_standby(context, id, grant, spec),
        _ => end_instance(context, id, instance, grant, spec)
            .map(|decision| after_dependents(context, grant, decision)),
    };
    change.unwrap_or_else(|| running(context, id, grant))
}

/// Whether a cut has spared the grant only for its address, and its host can be asked to stop it.
fn must_leave_cut_host(context: &ServiceContext<'_>, id: &InstanceId, grant: &Grant) -> bool {
    grant.is_exclusive()
        && context.snapshot.is_cut_off(&grant.host)
        && context.may_fail_over()
        && context.snapshot.state.may_act_on(id, Some(&grant.host))
}

/// Checks whether the instance must stop or leave its host. `None` means that it runs on.
fn end_instance(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    grant: &Grant,
    spec: Option<&Service>,
) -> Option<Decision> {
    let snapshot = context.snapshot;
    let host = &grant.host;
    let Some(spec) = spec.filter(|_| context.wanted) else {
        return Some(retire(context, host));
    };
    let can_move = can_move(context, id, spec);
    let is_outdated = || {
        let standby = snapshot.state.grant_at(context.name, Part::Standby, host);
        [(id, grant)]
            .into_iter()
            .chain(standby)
            .any(|(id, grant)| snapshot.is_outdated(spec, id, grant))
    };
    Some(match &instance.assigned_host {
        Some(next) if next != host && can_migrate(context, id, grant, spec, next) => {
            Decision { act: Act::Migrate, ..stop(host, format!("it is migrating to {next}")) }
        }
        Some(next) if next != host => stop(host, format!("it is moving to {next}")),
        None => stop(host, "it is evicted for a service of a higher priority"),
        _ if let Some(why) = strict::reason_to_stop(snapshot, id, spec, grant) => stop(host, why),
        _ if snapshot.state.is_leaving(host) => {
            if can_move && instance.refused.is_none() && start::may_find_host(context, id, spec) {
                decided(Act::Place, Reason::Placing)
            } else {
                stop(host, snapshot.state.departure(host))
            }
        }
        // A service that turns exclusive, or stops being so, cannot run in both forms.
        _ if (grant.is_to_restart() || start::clashes(context, spec)) && is_outdated() => {
            Decision { act: Act::Replace, ..stop(host, "its resources have changed") }
        }
        _ if grant.is_to_restart() => stop(host, "a restart was asked for"),
        _ if let Some(fault) = snapshot.exhaustion(id, grant) => {
            match exhausted(context, host, fault.clone()) {
                // The failure must be stored first, or the search would choose this host again.
                stays if can_move && context.service_state.host_failures.contains_key(host) => {
                    start::replace(context, id, instance, spec, stays)
                }
                stays => wait(stays),
            }
        }
        _ if snapshot.keeps(id, spec, host) => {
            return leave_failed_requirement(context, id, instance, spec, host);
        }
        _ if can_move => {
            start::replace(context, id, instance, spec, Reason::Misplaced(host.clone()))
        }
        _ => wait(Reason::Misplaced(host.clone())),
    })
}

/// The reason for an instance that is out of restarts. It stays `GivingUp` until the host failure
/// is stored.
fn exhausted(context: &ServiceContext<'_>, host: &HostName, fault: Fault) -> Reason {
    if context.service_state.host_failures.contains_key(host) {
        Reason::Exhausted(host.clone(), fault)
    } else {
        Reason::GivingUp(host.clone(), fault)
    }
}

/// Moves an instance whose required service has failed on this host and is healthy on another.
fn leave_failed_requirement(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
    host: &HostName,
) -> Option<Decision> {
    let snapshot = context.snapshot;
    let required = snapshot.feasibility(spec).failed_requirement(host)?;
    let is_up_elsewhere = snapshot
        .state
        .grants_of(required)
        .any(|(_, grant)| grant.host != *host && snapshot.serves(grant));
    let stays = Reason::RequirementFailed(required.clone(), host.clone());
    let moves = is_up_elsewhere && can_move(context, id, spec);
    let next = moves.then(|| start::replace(context, id, instance, spec, stays.clone()));
    match (next, running(context, id, instance.grant.as_ref()?)) {
        (Some(next), _) if next.reason == Reason::Placing => Some(next),
        (next, running) => {
            let reason = if running.reason == Reason::Healthy { stays } else { running.reason };
            Some(decided(next.map_or(Act::Wait, |next| next.act), reason))
        }
    }
}

/// Whether the reconciler may move the instance to another host by itself.
pub fn can_move(context: &ServiceContext<'_>, id: &InstanceId, spec: &Service) -> bool {
    spec.topology != Topology::Span
        && context.may_fail_over()
        && context.snapshot.state.may_act_on(id, None)
}

fn can_migrate(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    grant: &Grant,
    spec: &Service,
    to: &HostName,
) -> bool {
    let snapshot = context.snapshot;
    let migrates = |resources: &[Resource]| resources.first().is_some_and(Resource::migrates);
    // An expired lease does not prove the source is off, so it could still deliver a stray copy.
    grant.resolved.takeover != Some(Takeover::Lease)
        && migrates(&grant.resolved.resources)
        && snapshot.serves(grant)
        && !snapshot.is_outdated(spec, id, grant)
        && migrates(&snapshot.resources(&snapshot.state.specs, spec, id, to))
        && snapshot.may_start_on(spec, to)
        && snapshot.no_access(to).is_none()
        && provision::to_provision(context, id, to).is_empty()
        && start::hold_up(context, id, spec, to).is_none()
}

/// Delays a stop until the strict dependents, and those that are leaving the same host, have stopped.
fn after_dependents(context: &ServiceContext<'_>, grant: &Grant, decision: Decision) -> Decision {
    let state = context.snapshot.state;
    let host = &grant.host;
    let dependents =
        state.running_dependents(context.name).into_iter().filter(|_| decision.act.stops());
    let leaving = dependents.filter(|name| {
        state.grant_at(name, Part::Main, host).is_some_and(|(id, grant)| {
            let is_reassigned = state.moving.contains(id) && state.may_act_on(id, Some(host));
            grant.is_stopping() || is_reassigned || state.is_leaving(host)
        }) || strict::stops_for(context.snapshot, name, context.name)
    });
    match leaving.cloned().collect::<Vec<_>>() {
        first if first.is_empty() => decision,
        first => wait(Reason::AwaitsDependents(first)),
    }
}

/// Stops an instance that is no longer wanted, after whatever depends on it.
fn retire(context: &ServiceContext<'_>, host: &HostName) -> Decision {
    let state = context.snapshot.state;
    let ends = !context.wanted && !state.is_leaving(host);
    let dependents = if ends { state.running_dependents(context.name) } else { Default::default() };
    let is_frozen =
        |name| state.grants_of(name).any(|(id, grant)| !state.may_act_on(id, Some(&grant.host)));
    if let Some(frozen) = dependents.iter().find(|dependent| is_frozen(dependent)) {
        return wait(Reason::FrozenDependent((*frozen).clone()));
    } else if !dependents.is_empty() {
        return wait(Reason::AwaitsDependents(dependents.into_iter().cloned().collect()));
    }
    match context.spec {
        None => stop(host, "its service was deleted"),
        Some(_) if context.wanted => stop(host, "its service no longer needs this instance"),
        Some(spec) => stop(host, stopped(context, spec)),
    }
}

pub fn stopped(context: &ServiceContext<'_>, spec: &Service) -> Reason {
    match spec.supports().find(|after| context.snapshot.state.unwanted.contains(*after)) {
        _ if spec.disabled => Reason::Disabled,
        _ if context.service_state.is_unprovisioned() => Reason::Unprovisioned,
        Some(after) if !context.service_state.is_stopped() => Reason::StoppedWith(after.clone()),
        _ => Reason::Stopped,
    }
}

/// Reports the state of an instance that stays on its host.
fn running(context: &ServiceContext<'_>, id: &InstanceId, grant: &Grant) -> Decision {
    let host = &grant.host;
    let seen = context.snapshot.seen(&grant.host, grant.epoch);
    let phase = seen.map(|seen| seen.phase);
    let fault = seen.and_then(|seen| seen.fault.clone());
    let may_act = context.snapshot.state.may_act_on(id, Some(host));
    if let ProbeResult::Found(others) = context.probe_result(id) {
        return match phase {
            Some(Phase::Failing) if may_act => {
                stop(host, "a copy that was started by hand takes its place")
            }
            _ => wait(Reason::Copies([host].into_iter().chain(others).cloned().collect())),
        };
    }
    let (held, degraded) =
        seen.map(|seen| (seen.held.clone(), seen.degraded.clone())).unwrap_or_default();
    wait(match (phase, fault) {
        (Some(Phase::Stopping), fault) => {
            let failed = seen.is_some_and(|seen| seen.ending == Some(Ending::Failed));
            let why = fault
                .filter(|_| failed)
                .map_or("its agent is ending it".into(), |fault| fault.to_string());
            Reason::Stopping(host.clone(), why)
        }
        (_, Some(fault)) if seen.is_some_and(|seen| seen.is_kept) => {
            Reason::KeptForInspection(host.clone(), *fault)
        }
        (Some(Phase::Failing | Phase::Up), _) if !held.is_empty() => {
            Reason::Held(held.into_iter().collect())
        }
        (Some(Phase::Restarting), Some(fault)) => Reason::Restarting(host.clone(), *fault),
        (Some(Phase::Failing), Some(fault))
            if may_act && seen.is_some_and(|seen| seen.exhausted) =>
        {
            exhausted(context, host, *fault)
        }
        (Some(Phase::Failing), Some(fault)) => Reason::Failing(*fault),
        (Some(Phase::Up), _) | (None, _)
            if context.snapshot.host_state(host) == HostState::Silent && grant.up =>
        {
            Reason::HostSilent(host.clone())
        }
        (Some(Phase::Up), fault)
            if let Some(primary) = context.snapshot.unreached_primary(grant) =>
        {
            match fault.filter(|fault| fault.action == Action::Follow && context.has_positions()) {
                Some(fault) => {
                    Reason::CannotFollow(primary.clone(), fault.failure.with_last_line())
                }
                None => Reason::Following(primary.clone()),
            }
        }
        (Some(Phase::Up), Some(fault))
            if fault.is_rejected_reload() && !grant.directives.endpoints.is_empty() =>
        {
            Reason::FileRejected(*fault)
        }
        (Some(Phase::Up), _) if let Some(doubt) = seen.and_then(|seen| seen.unchecked.clone()) => {
            Reason::Unchecked(*doubt)
        }
        (Some(Phase::Up), _) if !degraded.is_empty() => Reason::OptionalDown(degraded),
        (Some(Phase::Up), _) if let Some(reason) = outdated_copy(context, id) => reason,
        (Some(Phase::Up), _) => Reason::Healthy,
        _ if id.part == Part::Primary => Reason::Provisioning(Action::Promote, host.clone()),
        _ => Reason::Starting(host.clone()),
    })
}

/// Names a copy of a mirrored volume that lags, unless its host was set aside on purpose.
fn outdated_copy(context: &ServiceContext<'_>, id: &InstanceId) -> Option<Reason> {
    let state = context.service_state;
    let spec = context.spec.filter(|_| id.part == Part::Main && !state.mirrors.is_empty())?;
    let mut hosts =
        spec.mirror_hosts().filter(|host| context.snapshot.state.cordon(host).is_none());
    hosts.find_map(|host| {
        Some(Reason::CopyOutdated(state.outdated_on(spec, host)?.clone(), host.clone()))
    })
}
