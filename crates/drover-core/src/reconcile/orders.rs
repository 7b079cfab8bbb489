//! Works out what the store asks of each host.
//!
//! Invariant: orders follow from stored records alone, so an agent never hears of a grant that the
//! store does not hold, and orders of a higher revision are always the truer ones.

use std::collections::BTreeSet;

use drover_model::{
    Ask, Backing, Clones, Driver, Epoch, HostName, InstanceId, Medium, Part, Peers, Resource,
    ResourceRole, Role, ServiceName, Topology, Value,
};

use super::context::ServiceContext;
use super::{election, probe};
use crate::protocol::{Directives, Grant, Order, Orders, Probe, Replication, ServiceState, Want};
use crate::snapshot::Snapshot;

/// The host's orders: all of them, or with `only` just those of some services.
pub fn orders_for(
    snapshot: Snapshot<'_>,
    host: &HostName,
    only: Option<&BTreeSet<ServiceName>>,
) -> Option<Orders> {
    let state = snapshot.state;
    let member = state.host(host).filter(|_| !state.unaccounted.contains(host))?;
    let granted = |(id, grant): (&InstanceId, &Grant)| {
        let spec = state.specs.services.get(&id.service);
        // Until the probe for other copies is over, a restart here could make a second copy.
        let is_probing = id.part == Part::Main
            && spec.is_some_and(probe::is_needed)
            && state.probe(&id.service) != Probe::Done;
        let want = match (grant.provisioning, grant.stop_reason()) {
            (Some(action), _) => Want::Provisioning(grant.boot.clone(), action),
            (None, Some(_)) => Want::Stop,
            (None, None) => Want::Run(grant.boot.clone()),
        };
        let resources = as_granted(snapshot, grant);
        let mut order = order(snapshot, host, grant.actor(id), grant.epoch, want, resources);
        order.secrets.extend(snapshot.earlier_secrets(grant));
        Order {
            frozen: is_probing || !state.may_act_on(id, Some(host)),
            lease: grant.resolved.lease.clone(),
            directives: Directives::clone(&grant.directives),
            peers: peers(snapshot, id, grant),
            clones: clones(snapshot, id, grant),
            after: local_supports(snapshot, grant),
            urgent: state.instances[id].is_recovering(),
            ..order
        }
    };
    let probed = only.unwrap_or(&state.probing).iter().filter(|name| state.probing.contains(*name));
    let probed = probed.filter_map(|name| state.specs.services.get(name));
    let probes = probed.filter(|spec| probe::covers(snapshot, spec, host)).flat_map(|spec| {
        let ServiceState { probe, probed, .. } = state.service_state(&spec.name);
        let rounds = match probe {
            Probe::Running(first) => first.0..probed.end.max(first.0 + 1),
            Probe::Watching(round) => round.0..round.0 + 1,
            Probe::Due | Probe::Done => 0..0,
        };
        (0..).zip(rounds).map(move |(number, round)| {
            let instance = spec.name.instance(number);
            let mut resources = snapshot.resources(&state.specs, spec, &instance, host);
            resources.retain(Resource::exists_outside);
            order(snapshot, host, instance, Epoch(round), Want::Probe, resources)
        })
    });
    let grants: Vec<_> = match only {
        Some(services) => services.iter().flat_map(|name| state.grants_at(name, host)).collect(),
        None => state.grants_on(host).collect(),
    };
    let orders = grants.into_iter().map(granted).chain(probes).collect();
    let calls = state.calls.values().filter(|call| call.host == *host);
    let calls = calls.filter(|call| !call.is_older_than(state.head.incarnation)).cloned().collect();
    let checks =
        state.specs.checks_of(host).filter(|_| member.role != Role::Witness).cloned().collect();
    Some(Orders {
        term: state.term,
        revision: state.revision,
        roster: state.roster.clone()?,
        orders,
        calls,
        checks,
    })
}

/// The grant's resources, with the config versions it was granted until a rollout reaches it.
fn as_granted(snapshot: Snapshot<'_>, grant: &Grant) -> Vec<Resource> {
    let mut resources = grant.resolved.resources.to_vec();
    for value in resources.iter_mut().flat_map(Resource::values_mut) {
        if let Value::Config { config } = &*value
            && let Some((source, current)) = snapshot.state.specs.version(value)
            && let Some(granted) =
                grant.resolved.inputs.get(&source).filter(|version| **version != current)
            && let Some(text) = snapshot.state.history.config(config, *granted)
        {
            *value = Value::Text(text.clone());
        }
    }
    resources
}

/// The services on the grant's host that it depends on, directly or through services elsewhere.
fn local_supports(snapshot: Snapshot<'_>, grant: &Grant) -> Vec<ServiceName> {
    let mut open: Vec<_> = grant.resolved.after.iter().collect();
    let mut seen = BTreeSet::new();
    let mut local = Vec::new();
    while let Some(name) = open.pop() {
        if !seen.insert(name) {
            continue;
        } else if snapshot.state.grant_at(name, Part::Main, &grant.host).is_some() {
            local.push(name.clone());
        } else if let Some(spec) = snapshot.state.specs.services.get(name) {
            open.extend(spec.supports());
        }
    }
    local
}

/// Whether the order may depend on a local service by way of one on another host.
pub fn has_indirect_supports(snapshot: Snapshot<'_>, host: &HostName, order: &Order) -> bool {
    let state = snapshot.state;
    let grants = state.grants_at(&order.instance.service, host).take(1);
    grants.flat_map(|(_, grant)| &grant.resolved.after).any(|name| {
        state.grant_at(name, Part::Main, host).is_none()
            && state.specs.services.get(name).is_some_and(|spec| spec.supports().next().is_some())
    })
}

/// Fills in what a grant only names: configs, the host's disks and the addresses of peer hosts.
pub fn filled_in(
    snapshot: Snapshot<'_>,
    host: &HostName,
    instance: &InstanceId,
    mut resources: Vec<Resource>,
) -> Vec<Resource> {
    let specs = &snapshot.state.specs;
    let others = || {
        let hosts = specs.own_service(&instance.service).into_iter().flat_map(|spec| {
            snapshot
                .state
                .hosts()
                .map(|(other, _)| other)
                .filter(move |other| *other != host && snapshot.feasibility(spec).allows(other))
        });
        hosts.filter_map(|other| Some((other.clone(), snapshot.address(other)?))).collect()
    };
    for resource in &mut resources {
        resource.driver.address_peers(others);
        if let Driver::Volume(mount) = &mut resource.driver
            && let Some(Backing { medium: Medium::Device(_), disks, .. }) = &mut mount.backing
        {
            *disks = specs.hosts.get(host).and_then(|host| host.disks.clone());
        }
        for value in resource.values_mut() {
            if let Value::Config { config } = value
                && let Some(text) = specs.config(config)
            {
                *value = Value::Text(text.clone());
            }
        }
    }
    resources
}

fn order(
    snapshot: Snapshot<'_>,
    host: &HostName,
    instance: InstanceId,
    epoch: Epoch,
    want: Want,
    resources: Vec<Resource>,
) -> Order {
    let resources = filled_in(snapshot, host, &instance, resources);
    let mirrors = snapshot.mirrors(&instance.service, host, &resources);
    let secrets = snapshot.state.specs.reveal(resources.iter().flat_map(Resource::secrets));
    let spec = snapshot.state.specs.services.get(&instance.service);
    let original_name = spec.and_then(|spec| spec.original_name.clone());
    Order {
        instance,
        epoch,
        want,
        frozen: true,
        lease: None,
        resources,
        secrets,
        after: Vec::new(),
        directives: Directives { original_name, ..Directives::default() },
        peers: None,
        clones: None,
        mirrors,
        urgent: false,
    }
}

/// The clone counts for OCF agents. Other services get none, so scaling leaves their orders alone.
fn clones(snapshot: Snapshot<'_>, id: &InstanceId, grant: &Grant) -> Option<Clones> {
    let has_agent =
        grant.resolved.resources.iter().any(|resource| matches!(resource.driver, Driver::Ocf(_)));
    if id.part != Part::Main || grant.is_exclusive() || !has_agent {
        return None;
    }
    let spec = snapshot.state.specs.own_service(&id.service);
    let count = spec.map_or(0, |spec| match spec.topology {
        Topology::Span => {
            let feasibility = snapshot.feasibility(spec);
            snapshot.state.hosts().filter(|(host, _)| feasibility.allows(host)).count() as u32
        }
        _ => spec.target(),
    });
    let per_host = spec.and_then(|spec| spec.placement.per_host).unwrap_or(1);
    // OCF agents assume that a clone's number is below the count.
    Some(Clones { count: count.max(id.number.saturating_add(1)), per_host })
}

fn peers(snapshot: Snapshot<'_>, id: &InstanceId, grant: &Grant) -> Option<Peers> {
    grant.resolved.resources.iter().find(|resource| resource.role == ResourceRole::Promotable)?;
    let state = snapshot.state;
    let spec = snapshot.state.specs.services.get(&id.service);
    let primary = state.primary_of(&id.service).map(|grant| grant.host.clone());
    let replicas = state
        .grants_of(&id.service)
        .filter(|(_, grant)| grant.up && Some(&grant.host) != primary.as_ref());
    let host_attributes = state.attributes_under(&state.specs, &grant.host);
    let host_attributes = host_attributes.as_deref();
    let score =
        |spec| host_attributes?.score(spec, host_attributes?.boot.as_ref() == Some(&grant.boot));
    let Replication { primary: last, forced, .. } = &state.service_state(&id.service).replication;
    let has_positions = grant.resolved.resources.iter().any(Resource::reports_position);
    let replication = || election::order(&ServiceContext::of(snapshot, &id.service)).into();
    Some(Peers {
        address: primary.as_ref().and_then(|host| snapshot.address(host)),
        replication: has_positions.then(replication),
        adopted: forced == last && last.as_ref() == Some(&grant.host),
        followed: id.part == Part::Main
            && !has_positions
            && is_followed(snapshot, &id.service, &grant.host),
        count: spec.map_or(1, |spec| spec.target()),
        replicas: replicas.map(|(_, grant)| grant.host.clone()).collect(),
        unscored: !has_positions && spec.is_some_and(|spec| score(spec).is_none()),
        epoch: state.established_primary(&id.service).map(|grant| grant.epoch),
        primary,
    })
}

/// Whether the host has the primary, or a replica has yet to be told that it no longer does. A
/// primary with no replicas counts too, as it may be cut off before it hears of the first.
fn is_followed(snapshot: Snapshot<'_>, service: &ServiceName, host: &HostName) -> bool {
    let state = snapshot.state;
    let is_primary = state.primary_of(service).is_some_and(|primary| primary.host == *host);
    let is_untold = |replica: &Grant| {
        let mut asks = replica.directives.requests.iter().map(|(_, ask)| ask);
        asks.any(|ask| matches!(ask, Ask::Notify(notice) if notice.is_of_a_former_primary(host)))
    };
    // A replica that is neither up nor current has nothing to lose, and its start may hang.
    let current = &state.service_state(service).replication.current;
    let has_data =
        |replica: &Grant| !replica.is_stopping() && (replica.up || current.contains(&replica.host));
    let mut replicas = state.grants_of(service).map(|(_, grant)| grant);
    is_primary || replicas.any(|other| other.host != *host && has_data(other) && is_untold(other))
}
