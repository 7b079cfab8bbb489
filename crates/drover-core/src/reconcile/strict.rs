//! Holds a running `strict` service to its rules, and to the services that it needs.
//!
//! Its grant records which run of each needed service it has seen, and it stops when that run is
//! over. A host that is only silent, or a change of leader, stops nothing.

use std::collections::BTreeMap;

use drover_model::{HostName, HostState, InstanceId, Part, Service, ServiceName, Topology};

use crate::protocol::{Grant, Run};
use crate::schedule::Excluding;
use crate::snapshot::Snapshot;

/// The services that an instance on this host stops with, each with its host if that matters.
pub fn needs<'a>(
    spec: &'a Service,
    host: &'a HostName,
) -> BTreeMap<&'a ServiceName, Option<&'a HostName>> {
    if !spec.strict {
        return BTreeMap::new();
    }
    let after = spec.after.iter().filter(|after| !spec.outlives.contains(&after.service));
    let after = after.map(|after| (&after.service, after.host_for(host)));
    after.chain(spec.placement.requires.iter().map(|service| (service, Some(host)))).collect()
}

/// The present run of a service, unless it has none or that is about to end.
fn run_of(snapshot: Snapshot<'_>, service: &ServiceName, host: Option<&HostName>) -> Option<Run> {
    let state = snapshot.state;
    let spec = state.specs.services.get(service)?;
    let failures = &state.service_state(service).host_failures;
    let lasts = |id: &InstanceId, grant: &Grant| {
        let is_leaving = grant.is_to_restart() || state.moving.contains(id);
        // Nothing fences a host for the sake of a replica, whose grant waits for its return.
        let is_lost = !grant.is_exclusive() && snapshot.detector.lost.contains(&grant.host);
        !(grant.is_stopping()
            || (is_lost && spec.topology != Topology::Promotable)
            || (is_leaving && state.may_act_on(id, Some(&grant.host)))
            || (!grant.up && failures.contains_key(&grant.host)))
    };
    let run = |grant: &Grant| Run::One { epoch: grant.epoch, restarts: grant.restarts };
    let mut copies = state
        .grants_of(service)
        .filter(|(id, grant)| host.is_none_or(|host| grant.host == *host) && lasts(id, grant))
        .map(|(_, grant)| grant);
    match (host, spec.topology) {
        (Some(_), _) if spec.per_host() == 1 => copies.next().map(run),
        (Some(_), _) => copies.next().map(|_| Run::Several),
        (None, Topology::Promotable) => {
            let primary = state.primary_of(service).filter(|primary| !primary.is_stopping())?;
            copies.any(|copy| copy.host == primary.host).then(|| run(primary))
        }
        (None, Topology::Failover) if spec.replicas.is_none() => copies.next().map(run),
        (None, _) => copies.nth(spec.minimum() as usize - 1).map(|_| Run::Several),
    }
}

/// Records in the grant the runs that it sees for the first time.
pub fn note_runs(snapshot: Snapshot<'_>, spec: &Service, grant: &mut Grant) {
    let needs = needs(spec, &grant.host);
    let each = needs.into_iter().filter_map(|(service, host)| {
        let seen = grant.needed_runs.get(service).copied();
        Some((service.clone(), seen.or_else(|| run_of(snapshot, service, host))?))
    });
    grant.needed_runs = each.collect();
}

/// The needed services whose runs have ended since the grant saw them. A frozen one may be
/// restarted by hand.
fn ended<'a>(
    snapshot: Snapshot<'a>,
    spec: &'a Service,
    grant: &'a Grant,
) -> impl Iterator<Item = &'a ServiceName> {
    needs(spec, &grant.host).into_iter().filter_map(move |(service, host)| {
        let seen = *grant.needed_runs.get(service)?;
        let goes_on = run_of(snapshot, service, host)
            .is_some_and(|run| run == seen || run == Run::Several || seen == Run::Several);
        (!goes_on && !snapshot.state.is_frozen(service)).then_some(service)
    })
}

/// Why the instance must stop, if it must.
pub fn reason_to_stop(
    snapshot: Snapshot<'_>,
    id: &InstanceId,
    spec: &Service,
    grant: &Grant,
) -> Option<String> {
    spec.strict.then_some(())?;
    let feasibility = snapshot.feasibility(spec).without(Excluding::Instance(id.number));
    let broken = feasibility.broken_rule(&grant.host).map(|refusal| refusal.to_string());
    broken.or_else(|| {
        Some(format!(
            "it needs {}, which has stopped or restarted",
            ended(snapshot, spec, grant).next()?
        ))
    })
}

/// The needed services that are about to stop, although they may still be up.
pub fn ending<'a>(
    snapshot: Snapshot<'a>,
    spec: &'a Service,
    host: &'a HostName,
) -> impl Iterator<Item = &'a ServiceName> {
    let needs = needs(spec, host).into_iter();
    needs.filter(move |(service, on)| run_of(snapshot, service, *on).is_none()).map(|need| need.0)
}

/// Whether the dependent has an instance that stops for this service's sake, on any host.
pub fn stops_for(snapshot: Snapshot<'_>, dependent: &ServiceName, service: &ServiceName) -> bool {
    let state = snapshot.state;
    let Some(spec) = state.specs.services.get(dependent).filter(|spec| spec.strict) else {
        return false;
    };
    state.grants_of(dependent).any(|(id, grant)| {
        snapshot.host_state(&grant.host) == HostState::Up
            && state.may_act_on(id, Some(&grant.host))
            && ended(snapshot, spec, grant).any(|other| other == service)
    })
}

/// A strict service that avoids this one, and has yet to leave the host.
pub fn avoider_on<'a>(
    snapshot: Snapshot<'a>,
    service: &ServiceName,
    host: &HostName,
) -> Option<&'a ServiceName> {
    let spec_index = &snapshot.state.allocations.spec_index;
    let followers = &spec_index.services[spec_index.service(service)?].followers;
    let avoider = followers.iter().map(|follower| spec_index.spec(*follower)).find(|spec| {
        spec.strict
            && spec.placement.avoids.contains(service)
            && snapshot.state.grant_at(&spec.name, Part::Main, host).is_some()
    });
    avoider.map(|spec| &spec.name)
}
