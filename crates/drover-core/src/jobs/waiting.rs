//! The steps of a job that only wait for the reconciler, and when they give up.

use std::cell::RefCell;
use std::collections::BTreeSet;

use drover_model::{Action, HostName, InstanceId, Orchestrate, Part, ServiceName, State, Topology};

use crate::ops::is_kept_running;
use crate::protocol::{Fence, Instance, Reason};
use crate::reconcile::{Health, Provisioning, ServiceContext, decide, primary, provision, standby};
use crate::snapshot::Snapshot;

pub enum Progress {
    Waiting,
    Done,
    Failed(String),
    /// A later command wants something else.
    Overtaken(String),
}

/// Combines progress: done when all items are, and failed or overtaken as soon as one is.
pub fn all<T>(items: impl IntoIterator<Item = T>, progress: impl Fn(T) -> Progress) -> Progress {
    let mut overall = Progress::Done;
    for item in items {
        match progress(item) {
            Progress::Done => {}
            Progress::Waiting => overall = Progress::Waiting,
            over => return over,
        }
    }
    overall
}

/// The reasons of the service's instances and of its primary.
fn reasons(snapshot: Snapshot<'_>, service: &ServiceName) -> Vec<Reason> {
    let context = ServiceContext::of(snapshot, service);
    context
        .instances()
        .iter()
        .filter(|(id, _)| id.part <= Part::Primary)
        .map(|(id, instance)| decide::decide(&context, id, instance).reason)
        .filter(|reason| *reason != Reason::Dormant)
        .collect()
}

/// Waits until every service is up. One search for a dependency that will not come serves them all.
pub fn await_all_up(snapshot: Snapshot<'_>, services: &[ServiceName]) -> Progress {
    let examined = RefCell::default();
    all(services, |service| await_up_after(snapshot, service, &examined))
}

pub fn await_up(snapshot: Snapshot<'_>, service: &ServiceName) -> Progress {
    await_up_after(snapshot, service, &RefCell::default())
}

/// The dependencies that have been found to be on their way up, or up.
type Examined = RefCell<BTreeSet<ServiceName>>;

fn await_up_after(snapshot: Snapshot<'_>, service: &ServiceName, examined: &Examined) -> Progress {
    let Some(spec) = snapshot.state.specs.services.get(service) else {
        return Progress::Overtaken(format!("{service} was deleted"));
    };
    if spec.topology == Topology::Span && snapshot.feasibility(spec).vacancies().next().is_some() {
        return Progress::Waiting;
    }
    if snapshot.is_primary_about_to_serve(service) {
        return Progress::Waiting;
    }
    let each: Vec<_> = Health::of(&ServiceContext::of(snapshot, service))
        .awaited()
        .into_iter()
        .map(|reason| progress_up_after(snapshot, service, reason, examined))
        .collect();
    // If instances can start only while this job runs, one failure must not end it for the others.
    let needs_job = spec.orchestrate != Orchestrate::Ha || snapshot.state.is_partly_frozen(service);
    if needs_job && each.iter().any(|progress| matches!(progress, Progress::Waiting)) {
        Progress::Waiting
    } else {
        all(each, |progress| progress)
    }
}

pub fn await_return(snapshot: Snapshot<'_>, service: &ServiceName) -> Progress {
    let context = ServiceContext::of(snapshot, service);
    let is_away =
        |host: &HostName| snapshot.state.is_leaving(host) || snapshot.detector.lost.contains(host);
    let instances = context.instances().into_iter().filter(|(id, instance)| {
        id.part <= Part::Primary && !instance.assigned_host.as_ref().is_some_and(is_away)
    });
    all(instances, |(id, instance)| {
        match progress_up(snapshot, service, decide::decide(&context, &id, instance).reason) {
            // A service that was stopped or frozen meanwhile is not the host's fault.
            Progress::Overtaken(_) => Progress::Done,
            progress => progress,
        }
    })
}

pub fn progress_up(snapshot: Snapshot<'_>, service: &ServiceName, reason: Reason) -> Progress {
    progress_up_after(snapshot, service, reason, &RefCell::default())
}

fn progress_up_after(
    snapshot: Snapshot<'_>,
    service: &ServiceName,
    reason: Reason,
    examined: &Examined,
) -> Progress {
    match (reason.state(), &reason) {
        (State::Up, _)
        | (
            _,
            Reason::HostAway(_)
            | Reason::OptionalDown(_)
            | Reason::CopyOutdated(..)
            | Reason::Dormant,
        ) => Progress::Done,
        // An instance that is no longer needed is about to be removed.
        (State::Stopped, Reason::Stopped) if !snapshot.state.unwanted.contains(service) => {
            Progress::Waiting
        }
        (State::Stopped, _) => Progress::Overtaken(format!("{service} is not started: {reason}")),
        (State::Failed | State::Blocked | State::Degraded, _) => {
            Progress::Failed(format!("{service} is not up: {reason}"))
        }
        (_, Reason::AwaitsDependencies(after)) => {
            let mut visited = examined.take();
            match hopeless(snapshot, after.clone(), &mut visited) {
                Some(why) => Progress::Failed(format!("{service} waits for {why}")),
                None => {
                    examined.replace(visited);
                    Progress::Waiting
                }
            }
        }
        _ => Progress::Waiting,
    }
}

/// The first of these services, or of those that they wait for, that will not come up unaided.
fn hopeless(
    snapshot: Snapshot<'_>,
    mut open: Vec<ServiceName>,
    visited: &mut BTreeSet<ServiceName>,
) -> Option<String> {
    while let Some(service) = open.pop() {
        if !visited.insert(service.clone()) {
            continue;
        }
        let reasons = reasons(snapshot, &service);
        let span = snapshot
            .state
            .specs
            .own_service(&service)
            .filter(|service| service.topology == Topology::Span && reasons.is_empty());
        if let Some(feasibility) = span
            .map(|spec| snapshot.feasibility(spec))
            .filter(|feasibility| feasibility.vacancies().next().is_none())
        {
            return Some(format!("{service}: {}", Reason::NoHost(feasibility.explain())));
        }
        let coming = |reason: &Reason| {
            matches!(reason.state(), State::Starting | State::Stopping | State::Recovering)
        };
        let stalled = reasons.iter().find(|reason| !reason.serves());
        if let Some(reason) = stalled.filter(|_| !reasons.iter().any(coming)) {
            return Some(format!("{service}: {reason}"));
        }
        for reason in reasons {
            if let Reason::AwaitsDependencies(after) = reason {
                open.extend(after);
            }
        }
    }
    None
}

pub fn await_stopped(snapshot: Snapshot<'_>, service: &ServiceName) -> Progress {
    let context = ServiceContext::of(snapshot, service);
    if context.wanted {
        return Progress::Overtaken(format!("{service} was started again"));
    }
    match obstacle_to_stop(snapshot, service) {
        Some(why) => Progress::Failed(why),
        None if is_kept_running(snapshot.state, service) => {
            Progress::Failed(Reason::FrozenDependent(service.clone()).to_string())
        }
        None if yet_to_stop(&context).next().is_some() => Progress::Waiting,
        None => Progress::Done,
    }
}

fn yet_to_stop<'a>(
    context: &ServiceContext<'a>,
) -> impl Iterator<Item = (&'a InstanceId, &'a Instance)> {
    let last = if standby::wants_standby(context) { Part::Primary } else { Part::Standby };
    let parts = context.snapshot.state.every_part_of(context.name);
    parts.filter(move |(id, instance)| id.part <= last && instance.grant.is_some())
}

fn obstacle_to_stop(snapshot: Snapshot<'_>, service: &ServiceName) -> Option<String> {
    let mut open = vec![service.clone()];
    let mut visited = BTreeSet::new();
    while let Some(next) = open.pop() {
        let context = ServiceContext::of(snapshot, &next);
        for reason in yet_to_stop(&context)
            .map(|(id, instance)| decide::decide(&context, id, instance).reason)
        {
            match reason {
                Reason::AwaitsDependents(those) => {
                    open.extend(those.into_iter().filter(|one| visited.insert(one.clone())))
                }
                _ if reason.state() == State::Blocked => {
                    return Some(format!("{next} has not stopped: {reason}"));
                }
                _ => {}
            }
        }
    }
    None
}

pub fn await_arrival(snapshot: Snapshot<'_>, id: &InstanceId, host: &HostName) -> Progress {
    let (service, Some(instance)) = (&id.service, snapshot.state.instances.get(id)) else {
        return Progress::Overtaken(format!("{id} no longer exists"));
    };
    match snapshot.state.service_state(service).host_failures.get(host) {
        Some(mark) if mark.missed_copy_of.is_some() => Progress::Failed(format!(
            "{service} is not moved to {host}, as its last copy failed: {}",
            mark.fault.failure.with_last_line()
        )),
        Some(mark) => {
            Progress::Failed(format!("{service} did not come up on {host}: {}", mark.fault))
        }
        None if instance.assigned_host.as_ref() != Some(host) => {
            Progress::Overtaken(format!("{service} is no longer bound for {host}"))
        }
        None => {
            let context = ServiceContext::of(snapshot, service);
            let unfitness = context
                .spec
                .filter(|_| id.part == Part::Primary)
                .and_then(|spec| primary::unfitness(&context, spec, host));
            let is_following = |(id, replica)| {
                matches!(decide::decide(&context, id, replica).reason, Reason::Following(_))
            };
            match (decide::decide(&context, id, instance).reason, unfitness) {
                // A switchover is over only when the replicas follow the new primary.
                (Reason::Healthy, _)
                    if id.part == Part::Primary
                        && (snapshot.is_primary_about_to_serve(service)
                            || snapshot.state.instances_of(service).any(is_following)) =>
                {
                    Progress::Waiting
                }
                (reason, _)
                    if instance
                        .grant
                        .as_ref()
                        .is_none_or(|grant| grant.host == *host || grant.is_stopping())
                        || reason.state() == State::Stopping =>
                {
                    progress_up(snapshot, service, reason)
                }
                (_, Some(why)) => {
                    Progress::Failed(format!("{service} is not promoted on {host}: {why}"))
                }
                (reason, None) => progress_up(snapshot, service, reason),
            }
        }
    }
}

/// Waits until the guard of every host that is up enforces just the leases that are now due.
pub fn await_leases(snapshot: Snapshot<'_>) -> Progress {
    let specs = &snapshot.state.specs;
    let grants = snapshot.state.instances.iter().filter_map(|(id, instance)| {
        Some((specs.services.get(&id.service)?, id, instance.grant.as_ref()?))
    });
    all(grants, |(spec, id, grant)| {
        let due = snapshot.resolved(specs, spec, &grant.actor(id), &grant.host).lease.is_some();
        match snapshot.seen(&grant.host, grant.epoch) {
            _ if grant.is_stopping() || snapshot.detector.lost.contains(&grant.host) => {
                Progress::Done
            }
            Some(seen) if seen.guarded == grant.resolved.lease && seen.guarded.is_some() == due => {
                Progress::Done
            }
            Some(seen) if seen.ending.is_some() => Progress::Done,
            _ => Progress::Waiting,
        }
    })
}

pub fn await_fence(snapshot: Snapshot<'_>, host: &HostName, give_up_at: u32) -> Progress {
    let failed = |why: &str| Progress::Failed(format!("{host} is not fenced: {why}"));
    match snapshot.state.fences.get(host) {
        Some(Fence { proof: Some(_), .. }) => Progress::Done,
        Some(Fence { failures, last_failure: Some(failure), .. }) if *failures >= give_up_at => {
            failed(format!("{}\n{}", failure.summary, failure.stderr).trim())
        }
        Some(fence) if !fence.cut_by.is_empty() && snapshot.power_methods(host).is_empty() => {
            if snapshot.state.grants_on(host).any(|(_, grant)| grant.needs_power_off()) {
                return failed(
                    "it is only cut off from its storage, which frees no address or mirrored volume",
                );
            }
            Progress::Done
        }
        _ if snapshot.power_methods(host).is_empty() => {
            Progress::Failed(snapshot.why_unfenceable(host))
        }
        None if !snapshot.can_spare(host) => failed("the store would lose its quorum"),
        _ => Progress::Waiting,
    }
}

pub fn await_provisioning(
    snapshot: Snapshot<'_>,
    service: &ServiceName,
    action: Action,
) -> Progress {
    let context = ServiceContext::of(snapshot, service);
    let state = snapshot.state;
    let provisionings =
        state.part_of(service, Part::Provisioning).filter(|(_, instance)| instance.grant.is_some());
    let under_way =
        all(provisionings, |(id, instance)| match decide::decide(&context, id, instance).reason {
            reason if reason.state() == State::Blocked => {
                Progress::Failed(format!("{service} is not {action}ed: {reason}"))
            }
            _ => Progress::Waiting,
        });
    match (under_way, provision::provisioning(&context)) {
        (Progress::Done, Provisioning::Impossible(why)) => {
            Progress::Failed(format!("{service} is not {action}ed everywhere: {why}"))
        }
        // Unprovisioning waits for a stop, so fail if that stop is blocked.
        (Progress::Done, Provisioning::Due { .. }) => {
            match obstacle_to_stop(snapshot, service).filter(|_| action == Action::Unprovision) {
                Some(why) => Progress::Failed(why),
                None => Progress::Waiting,
            }
        }
        (Progress::Done, Provisioning::None) if action == Action::Provision => {
            await_up(snapshot, service)
        }
        (progress, _) => progress,
    }
}

pub fn await_hand_over(snapshot: Snapshot<'_>, host: &HostName) -> Progress {
    all(snapshot.state.grants_on(host), |(id, _)| {
        match decide::decide(
            &ServiceContext::of(snapshot, &id.service),
            id,
            &snapshot.state.instances[id],
        )
        .reason
        {
            reason if reason.state() == State::Blocked => {
                Progress::Failed(format!("{} has not left {host}: {reason}", id.service))
            }
            _ if snapshot.detector.lost.contains(host) => {
                Progress::Failed(format!("{host} is lost"))
            }
            _ => Progress::Waiting,
        }
    })
}
