//! Tracks what is provisioned where, and decides the provisioning runs that change that.
//!
//! An instance provisions its own host as it starts, under its grant. Provisioning runs cover the
//! other hosts, one at a time, while a job asks for them. Shared storage is made first and removed
//! last.

use std::collections::BTreeSet;

use drover_model::{
    Action, Extent, HostName, HostState, InstanceId, Part, Resource, ResourceName, ResourceRole,
    Service, Step, Storage, Topology, listed, word,
};

use super::context::ServiceContext;
use super::decide::{Act, Decision, decided, wait};
use crate::protocol::{Provisioned, Reason};

pub enum Provisioning {
    /// No job asks for a provisioning run, or all runs are done.
    None,
    Due {
        action: Action,
        number: u32,
        host: HostName,
        resources: Vec<Resource>,
    },
    /// No run is possible on any remaining host, for the reason given.
    Impossible(String),
}

impl Provisioning {
    pub fn number(&self) -> Option<u32> {
        if let Self::Due { number, .. } = self { Some(*number) } else { None }
    }
}

fn is_shared(resource: &Resource) -> bool {
    resource.provisions() == Some(Storage::Shared)
}

pub fn provisioned_by<'a>(resources: impl Iterator<Item = &'a Resource>) -> Provisioned {
    resources.map(|resource| (resource.name.clone(), is_shared(resource))).collect()
}

fn provisionable(context: &ServiceContext<'_>, number: u32, host: &HostName) -> Vec<Resource> {
    let snapshot = context.snapshot;
    let actor = context.name.instance(0).with(Part::Provisioning, number);
    context
        .spec
        .map(|spec| snapshot.resources(&snapshot.state.specs, spec, &actor, host))
        .unwrap_or_default()
}

/// Whether all instances of the service share the resource, not just the hosts of one instance.
fn is_common(context: &ServiceContext<'_>, resource: &Resource) -> bool {
    is_shared(resource)
        && resource.driver.storage().is_none()
        && context.spec.is_some_and(|service| service.topology != Topology::Failover)
}

/// What the instance has yet to provision on the host.
fn lacking(context: &ServiceContext<'_>, number: u32, host: &HostName) -> Vec<Resource> {
    let mut lacking = provisionable(context, number, host);
    lacking.retain(|resource| {
        let number = if resource.standby { 0 } else { number };
        let numbers = if is_common(context, resource) { 0..=u32::MAX } else { number..=number };
        let mut places =
            context.service_state.provisioned_on.range(numbers).flat_map(|(_, hosts)| hosts);
        !places.any(|(place, done)| {
            (place == host || is_shared(resource)) && done.contains_key(&resource.name)
        })
    });
    lacking
}

pub fn to_provision(
    context: &ServiceContext<'_>,
    actor: &InstanceId,
    host: &HostName,
) -> BTreeSet<ResourceName> {
    let is_own = |resource: &Resource| {
        resource.belongs_to(actor.part)
            && (actor.part != Part::Primary || resource.role == ResourceRole::Primary)
    };
    lacking(context, actor.number, host)
        .into_iter()
        .filter(is_own)
        .map(|resource| resource.name)
        .collect()
}

/// Whether one instance must start alone, because some resource is not yet provisioned anywhere.
pub fn awaits_first_provision(context: &ServiceContext<'_>, spec: &Service) -> bool {
    let done = context.service_state.provisioned_on.values().flat_map(|hosts| hosts.values());
    let is_due = |resource: &Resource| !done.clone().any(|done| done.contains_key(&resource.name));
    let mut own = spec
        .resources
        .iter()
        .filter(|resource| resource.belongs_to(Part::Main) && !resource.disabled);
    spec.topology != Topology::Failover
        && own.any(|resource| resource.provisions().is_some() && is_due(resource))
}

/// The hosts on which the instance should be provisioned. Data that nothing copies stays on one.
fn host_infos(
    context: &ServiceContext<'_>,
    spec: &Service,
    id: &InstanceId,
    own: &HostName,
) -> Vec<HostName> {
    let resources = context.snapshot.resources(&context.snapshot.state.specs, spec, id, own);
    let is_copied = |volume: &Resource| {
        resources.iter().any(|resource| resource.driver.replicates(&volume.driver))
    };
    let is_rooted = resources
        .iter()
        .any(|resource| resource.driver.storage() == Some(Storage::Local) && !is_copied(resource));
    let spreads = spec.topology == Topology::Failover
        && !is_rooted
        && resources.iter().any(|resource| resource.provisions().is_some());
    let hosts = context.snapshot.state.hosts().map(|(host, _)| host).take_while(|_| spreads);
    [own]
        .into_iter()
        .chain(hosts.filter(|host| *host != own && context.snapshot.feasibility(spec).allows(host)))
        .cloned()
        .collect()
}

/// How many of the hosts that the service's instances need are provisioned: all, some or none.
pub fn provisioned(context: &ServiceContext<'_>) -> Option<Extent> {
    let spec = context.spec?;
    let state = context.snapshot.state;
    let placed = state.instances_of(context.name).filter(|(id, _)| !spec.is_surplus(id.number));
    let host_infos = placed
        .filter_map(|(id, instance)| Some((id, instance.assigned_host.as_ref()?)))
        .flat_map(|(id, own)| {
            host_infos(context, spec, id, own)
                .into_iter()
                .filter(|host| !provisionable(context, id.number, host).is_empty())
                .map(move |host| (id, host))
        });
    Extent::of(host_infos.map(|(id, host)| to_provision(context, id, &host).is_empty()))
}

pub fn provisioning<'a>(context: &'a ServiceContext<'_>) -> &'a Provisioning {
    context.provisioning.get_or_init(|| {
        let asked = context.snapshot.state.jobs.running().find_map(|job| match job.step()? {
            Step::AwaitProvisioning { service, action, from } if service == context.name => {
                Some((*action, *from))
            }
            _ => None,
        });
        match asked.zip(context.spec) {
            Some(((Action::Provision, _), spec)) => {
                first_possible(context, Action::Provision, provisions(context, spec))
            }
            Some(((_, from), spec)) => {
                first_possible(context, Action::Unprovision, unprovisions(context, spec, from))
            }
            None => Provisioning::None,
        }
    })
}

fn provisions<'s>(
    context: &'s ServiceContext<'_>,
    spec: &'s Service,
) -> impl Iterator<Item = HostOp> + 's {
    let serving = context
        .snapshot
        .state
        .grants_of(context.name)
        .filter(|(_, grant)| context.wanted && grant.serves());
    serving.flat_map(move |(id, grant)| {
        host_infos(context, spec, id, &grant.host).into_iter().filter_map(move |host| {
            let mut lacking = lacking(context, id.number, &host);
            lacking.retain(|resource| {
                resource.belongs_to(Part::Main) && (host == grant.host || !is_shared(resource))
            });
            (!lacking.is_empty()).then_some((id.number, host, lacking))
        })
    })
}

/// The unprovisioning runs that are left, for surplus instances or a whole unprovisioned service.
fn unprovisions(
    context: &ServiceContext<'_>,
    spec: &Service,
    from: u32,
) -> impl Iterator<Item = HostOp> {
    let provisioned_on = &context.service_state.provisioned_on;
    let is_over =
        |number: &u32| context.service_state.is_unprovisioned() || spec.is_surplus(*number);
    let numbers = provisioned_on.range(from..).rev().filter(move |(number, _)| is_over(number));
    numbers.flat_map(move |(number, hosts)| {
        let mut places: Vec<_> = hosts.iter().collect();
        places.sort_by_key(|(_, done)| done.values().any(|shared| *shared));
        // The host that removes shared storage waits for the others, even unreachable ones.
        let others = places.iter().filter(|(_, done)| !done.values().any(|shared| *shared)).count();
        places.into_iter().take(others.max(1)).map(move |(host, _)| {
            let mut resources = provisionable(context, *number, host);
            resources.retain(|resource| match resource {
                resource if resource.standby => {
                    *number == 0 && context.service_state.is_unprovisioned()
                }
                resource if is_common(context, resource) => {
                    hosts.len() == 1 && provisioned_on.len() == 1
                }
                resource => hosts.len() == 1 || !is_shared(resource),
            });
            (*number, host.clone(), resources)
        })
    })
}

fn first_possible(
    context: &ServiceContext<'_>,
    action: Action,
    host_ops: impl Iterator<Item = HostOp>,
) -> Provisioning {
    let snapshot = context.snapshot;
    let mut obstacles = BTreeSet::new();
    for (number, host, resources) in host_ops {
        obstacles.insert(
            match (context.service_state.host_failures.get(&host), snapshot.host_state(&host)) {
                (Some(mark), _) if mark.fault.action == action => {
                    format!("on {host}, {}", mark.fault)
                }
                (_, state) if state == HostState::Up || snapshot.is_expected(&host) => {
                    return Provisioning::Due { action, number, host, resources };
                }
                (_, state) => format!("{host} is {}", word(&state)),
            },
        );
    }
    if obstacles.is_empty() {
        Provisioning::None
    } else {
        Provisioning::Impossible(listed(obstacles))
    }
}

pub fn begin_provisioning(context: &ServiceContext<'_>) -> Decision {
    let (Provisioning::Due { action, number, host, .. }, state) =
        (provisioning(context), context.snapshot.state)
    else {
        return wait(Reason::AwaitsTurn);
    };
    let is_in_the_way = |id: &InstanceId| match id.part {
        Part::Provisioning => true,
        Part::Main => *action == Action::Unprovision && id.number == *number,
        Part::Primary | Part::Standby => {
            *action == Action::Unprovision && context.service_state.is_unprovisioned()
        }
    };
    let is_busy = state
        .every_part_of(context.name)
        .any(|(id, instance)| instance.grant.is_some() && is_in_the_way(id));
    if is_busy || context.snapshot.host_state(host) != HostState::Up {
        wait(Reason::AwaitsTurn)
    } else {
        decided(Act::Grant(host.clone()), Reason::Provisioning(*action, host.clone()))
    }
}

/// An instance's number, a host, and the resources to deal with there.
type HostOp = (u32, HostName, Vec<Resource>);
