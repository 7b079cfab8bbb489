//! Builds allocations from spec files, and answers `place` and `why` from any allocations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{
    Action, Error, Failure, Fault, HostFit, HostName, HostNames, HostState, Impasse, InstanceRole,
    NO_SCHEDULE, Orchestrate, Service, ServiceName, Specs, Topology, Whereabouts, listed,
};
use drover_place::Limit;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::allocations::{Allocations, Moves, Wants};
use super::feasibility::{Excluding, Refusal};
use super::recovery::{self, Evict};
use super::search;
use super::spec_index::{Slot, SpecIndex, unknown_hosts};

pub type HostsByService = BTreeMap<ServiceName, Vec<HostName>>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PlacementAnswer")]
pub struct Placement {
    pub placed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignments: Option<HostsByService>,
    /// The roles of each promotable service, in the order of its hosts. Without scores, the first
    /// is the primary.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub roles: BTreeMap<ServiceName, Vec<InstanceRole>>,
    /// How many instances leave the hosts that they are on now.
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    pub moved: usize,
    /// In a partial placement, the services that get no instance at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Vec<ServiceName>>,
    /// For each service that lacks an instance, the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reasons: BTreeMap<ServiceName, String>,
    #[serde(flatten)]
    pub impasse: Option<Impasse>,
}

impl Allocations {
    pub fn host_names(&self) -> HostNames<'_> {
        self.spec_index
            .hosts
            .iter()
            .map(|host| &host.name)
            .chain(self.specs().hosts.keys())
            .collect()
    }

    pub fn specs(&self) -> &Specs {
        &self.spec_index.specs
    }
}

/// Builds allocations from spec files. A host has only the capacity that its spec declares, and a
/// service is where its `status` says.
pub fn of_files(mut specs: Specs) -> Result<Allocations, Error> {
    let named = specs.services.values_mut().flat_map(Service::hosts_mut);
    HostNames::from_iter(specs.hosts.keys()).respell(named)?;
    let unknown = unknown_hosts(specs.services.values(), || specs.hosts.keys().collect());
    let validation_errors = [specs.validation_errors(), unknown].concat();
    if !validation_errors.is_empty() {
        return Err(Error::invalid(validation_errors));
    }
    let specs = Arc::new(specs);
    let mut allocations = Allocations::new(SpecIndex::new(specs.clone(), None).into());
    for service in specs.services.values() {
        // An instance on a host that the files leave out has lost that host.
        let hosts = service.status.iter().flat_map(|status| &status.hosts);
        for (number, host) in (0..).zip(hosts.filter(|host| specs.hosts.contains_key(*host))) {
            allocations.record(&service.name.instance(number), Some(host));
        }
        for host in service.status.iter().flat_map(|whereabouts| &whereabouts.failed_on) {
            let (Some(index), Some(host), Some(first)) = (
                allocations.spec_index.service(&service.name),
                allocations.spec_index.host(host),
                service.resources.first(),
            ) else {
                continue;
            };
            let resource = first.name.clone();
            let failure = Failure::new("its `status` says so");
            allocations
                .standing_mut(index)
                .failed_on
                .insert(host, Fault { resource, action: Action::Start, failure });
        }
    }
    for host in specs.hosts.values() {
        if host.status.lost {
            allocations.close(&host.name, HostState::Lost);
        }
        let closed = host.labels.contains_key(NO_SCHEDULE).then_some(Refusal::Closed);
        allocations.set_barriers(&host.name, Vec::from_iter(closed));
        allocations.note_attributes(&host.name, Some(&host.initial_attributes));
    }
    Ok(allocations)
}

/// By service, the hosts that its placement would allow under these specs.
pub fn allowed_under(allocations: &Allocations, specs: Specs) -> HostsByService {
    let spec_index = allocations.spec_index.respecified(specs);
    let allowed = |service| {
        spec_index
            .hosts()
            .filter(|host| spec_index.allows(service, *host))
            .map(|host| spec_index.host_name(host).clone())
            .collect()
    };
    spec_index
        .services
        .iter()
        .enumerate()
        .map(|(service, spec)| (spec.name.clone(), allowed(service)))
        .collect()
}

/// Every instance that there should be. A machine that has a host keeps it.
fn all_wants(allocations: &Allocations) -> Wants {
    let services = (0..allocations.spec_index.services.len())
        .flat_map(|service| allocations.wants_of(service));
    let open = services.filter(|(slot, stay)| {
        !allocations.spec_index.services[slot.service].is_machine || stay.is_none()
    });
    let stays = |service: usize, host| {
        allocations.spec_index.services[service].is_span || !allocations.is_gone(host)
    };
    open.map(|(slot, stay)| (slot, stay.filter(|host| stays(slot.service, *host)))).collect()
}

/// Gives every instance a host, or says why that cannot be.
pub fn place(allocations: &mut Allocations, limit: Limit<'_>) -> Result<Placement, Error> {
    let wants = all_wants(allocations);
    let outcome = match allocations.spec_index.specs.cluster.placement.survive {
        Some(_) => search::place_with_spare(allocations, &wants, &allocations.clone(), limit),
        None => search::place_whole(allocations, &wants, false, limit),
    };
    match outcome {
        Ok(moves) => Ok(settle(allocations, &moves)),
        Err(Error { placement: Some(mut impasse), .. }) => {
            let names =
                impasse.conflict.iter().filter_map(|id| id.strip_prefix("service/")?.parse().ok());
            let blamed = names.filter_map(|name| {
                Some(&allocations.spec_index.services[allocations.spec_index.service(&name)?])
            });
            let highest = blamed.clone().map(|service_info| service_info.priority).max();
            let lesser = listed(
                blamed
                    .filter(|service| service.evictable && Some(service.priority) < highest)
                    .map(|service| &service.name),
            );
            impasse.remedies.extend(
                (!lesser.is_empty())
                    .then(|| format!("evict {lesser}, as `apply` and `--partial` may")),
            );
            Ok(Placement { impasse: Some(*impasse), ..Placement::default() })
        }
        Err(error) => Err(error),
    }
}

/// Places what fits, as recovery does: a validly placed instance stays unless it is evicted.
pub fn place_partly(allocations: &mut Allocations, limit: Limit<'_>) -> Result<Placement, Error> {
    let spec_index = allocations.spec_index.clone();
    let disabled = spec_index.specs.services.values().filter(|spec| spec.disabled);
    for service in disabled.filter_map(|spec| spec_index.service(&spec.name)) {
        allocations.standing_mut(service).stopped = true;
    }
    let all = all_wants(allocations);
    let mut wants = all.clone();
    wants.retain(|slot, stay| !stay.is_some_and(|host| allocations.is_in_place(*slot, host)));
    // An arrival can break the one-way rule of an instance that stayed, so this takes rounds.
    for round in 0.. {
        // Unlike on a cluster, nothing here goes on running where it may not.
        allocations.force(&wants.keys().map(|slot| (*slot, None)).collect());
        if wants.is_empty() || round > allocations.spec_index.services.len() {
            break;
        }
        let moves = recovery::place_what_fits(allocations, &wants, Evict::WhereAllowed, limit)?;
        allocations.force(&moves);
        let strays = allocations.all_instances().filter(|(slot, host)| {
            all.contains_key(slot) && !allocations.is_in_place(*slot, *host)
        });
        wants = strays.map(|(slot, _)| (slot, None)).collect();
    }
    let idle = unassign_the_idle(allocations, &all);
    let waiting = unassign_the_waiting(allocations, &all);
    let mut placement = Placement { reasons: waiting, ..settle(allocations, &Default::default()) };
    let has_moved = |(slot, stay): &(_, &Option<u32>)| {
        stay.zip(allocations.host_of(*slot)).is_some_and(|(from, to)| from != to)
    };
    placement.moved = all.iter().map(|(slot, stay)| (*slot, stay)).filter(has_moved).count();
    for slot in all.keys().filter(|slot| allocations.host_of(**slot).is_none()) {
        let service = spec_index.id(*slot).service;
        if !idle.contains_key(&service) {
            let why = || recovery::why_left_out(allocations, *slot);
            placement.reasons.entry(service).or_insert_with(why);
        }
    }
    let placed = placement.reasons.is_empty();
    placement.reasons.extend(idle);
    let mut assignments = placement.assignments.unwrap_or_default();
    let stopped = assignments
        .extract_if(.., |name, hosts| hosts.is_empty() && placement.reasons.contains_key(name));
    let stopped = Some(stopped.map(|(name, _)| name).collect());
    Ok(Placement { placed, stopped, assignments: Some(assignments), ..placement })
}

/// Unassigns the instances that Drover would not start by itself, and says why.
fn unassign_the_idle(allocations: &mut Allocations, all: &Wants) -> BTreeMap<ServiceName, String> {
    let spec_index = allocations.spec_index.clone();
    let mut reasons = BTreeMap::new();
    for slot in all.keys() {
        let spec = spec_index.spec(slot.service);
        let host = allocations.host_of(*slot).map(|host| spec_index.host_name(host));
        let is_elsewhere =
            |status: &Whereabouts| host.is_none_or(|host| !status.hosts.contains(host));
        let why = if spec.disabled {
            "it is disabled"
        } else if spec.orchestrate == Orchestrate::No
            && spec.status.as_deref().is_some_and(is_elsewhere)
        {
            "it starts only on command"
        } else {
            continue;
        };
        allocations.force(&Moves::from([(*slot, None)]));
        reasons.insert(spec.name.clone(), why.to_owned());
    }
    reasons
}

/// Unassigns the instances that could never start, because a dependency runs nowhere.
fn unassign_the_waiting(
    allocations: &mut Allocations,
    before: &Wants,
) -> BTreeMap<ServiceName, String> {
    let spec_index = allocations.spec_index.clone();
    let mut reasons = BTreeMap::new();
    loop {
        let obstacle = |slot: Slot, host: u32| {
            let spec = spec_index.spec(slot.service);
            let own = spec_index.host_name(host);
            let runs = before.get(&slot) == Some(&Some(host));
            let after = spec
                .after
                .iter()
                .filter(|dependency| !(runs && spec.outlives.contains(&dependency.service)));
            let after = after.map(|dependency| (&dependency.service, dependency.host_for(own)));
            let mut needed =
                after.chain(spec.placement.requires.iter().map(|service| (service, Some(own))));
            let missing = needed.find(|(name, on)| {
                let Some(other) = spec_index.service(name) else { return false };
                let up = allocations
                    .instances(other)
                    .filter(|entry| on.is_none_or(|on| spec_index.host_name(entry.1) == on))
                    .count();
                let least = if on.is_some() { 1 } else { spec_index.spec(other).minimum().max(1) };
                let lacks_primary = on.is_none()
                    && spec_index.spec(other).topology == Topology::Promotable
                    && primary(allocations, other).is_none();
                up < least as usize || lacks_primary
            });
            missing.map(|entry| (slot, format!("it waits for {}", entry.0)))
        };
        let waiting: Vec<_> =
            allocations.all_instances().filter_map(|(slot, host)| obstacle(slot, host)).collect();
        if waiting.is_empty() {
            return reasons;
        }
        allocations.force(&waiting.iter().map(|entry| (entry.0, None)).collect());
        reasons.extend(waiting.into_iter().map(|(slot, why)| (spec_index.id(slot).service, why)));
    }
}

/// Gives hosts to the instances that have none, and names the services for which that fails.
pub fn fill(allocations: &mut Allocations, limit: Limit<'_>) -> Result<Vec<ServiceName>, Error> {
    let mut wants = all_wants(allocations);
    wants.retain(|slot, _| allocations.host_of(*slot).is_none());
    let moves = recovery::place_what_fits(allocations, &wants, Evict::No, limit)?;
    allocations.force(&moves);
    let lacking: BTreeSet<_> =
        wants.keys().filter(|slot| !moves.contains_key(slot)).map(|slot| slot.service).collect();
    Ok(lacking
        .into_iter()
        .map(|service| allocations.spec_index.services[service].name.clone())
        .collect())
}

fn settle(allocations: &mut Allocations, moves: &Moves) -> Placement {
    let before = allocations.force(moves);
    let moved = before
        .values()
        .zip(moves.values())
        .filter(|(from, to)| from.is_some() && from != to)
        .count();
    let promotable = (0..allocations.spec_index.services.len())
        .filter(|service| allocations.spec_index.spec(*service).topology == Topology::Promotable);
    let roles = promotable
        .map(|promotable| (primary(allocations, promotable), assignment(allocations, promotable)))
        .filter(|(_, (_, hosts))| !hosts.is_empty());
    let roles = roles.map(|(primary, (name, hosts))| {
        let role = |index| {
            if Some(index) == primary { InstanceRole::Primary } else { InstanceRole::Replica }
        };
        (name, (0..hosts.len()).map(role).collect())
    });
    Placement {
        placed: true,
        roles: roles.collect(),
        assignments: Some(assignments(allocations)),
        moved,
        ..Placement::default()
    }
}

/// The index of the instance that would be promoted, by the scores in the service's `status`.
fn primary(allocations: &Allocations, service: usize) -> Option<usize> {
    let spec = allocations.spec_index.spec(service);
    let scores = spec.status.as_ref().and_then(|whereabouts| whereabouts.scores.as_ref());
    let score =
        |host| scores.map_or(Some(0), |map| map.get(host).copied()).filter(|score| *score >= 0);
    let hosts = allocations
        .instances(service)
        .enumerate()
        .filter(|(_, (_, host))| allocations.refusal_as_primary(service, *host).is_none())
        .map(|(index, (_, host))| (index, allocations.spec_index.host_name(host)));
    let allowed = hosts.filter(|entry| !spec.placement.never_primary.contains(entry.1));
    allowed.filter_map(|(index, host)| Some((-score(host)?, index))).min().map(|entry| entry.1)
}

pub(super) fn assignment(
    allocations: &Allocations,
    service: usize,
) -> (ServiceName, Vec<HostName>) {
    let hosts = allocations
        .instances(service)
        .map(|(_, host)| allocations.spec_index.host_name(host).clone());
    (allocations.spec_index.services[service].name.clone(), hosts.collect())
}

pub fn assignments(allocations: &Allocations) -> HostsByService {
    (0..allocations.spec_index.services.len())
        .map(|service| assignment(allocations, service))
        .collect()
}

/// Every rule that keeps the service off each host, and what would fail its start there.
pub fn fits(mut allocations: Allocations, name: &ServiceName) -> Result<Vec<HostFit>, Error> {
    allocations.strict = true;
    let known =
        allocations.spec_index.services.iter().map(|service_info| service_info.name.as_str());
    let service = allocations
        .spec_index
        .service(name)
        .ok_or_else(|| Error::unknown("service", name.as_str(), known))?;
    let feasibility = allocations.feasibility(service).without(Excluding::Service);
    let is_machine = allocations.spec_index.services[service].is_machine;
    let fit = |index| {
        let host = allocations.spec_index.host_name(index);
        let refusals = feasibility.refusals(index);
        let costs = feasibility.breaches(index, |constraint| !constraint.is_hard());
        HostFit {
            host: host.clone(),
            refusals: refusals.iter().map(ToString::to_string).collect(),
            remedies: refusals.iter().map(|refusal| refusal.remedy(name, host)).collect(),
            costs: costs
                .map(|(constraint, fact)| format!("{}, and {fact}", constraint.title))
                .chain(allocations.complaint(index).map(|sick| sick.to_string()))
                .collect(),
            unfit: None,
        }
    };
    let host_infos = &allocations.spec_index.hosts;
    let relevant = |host: &u32| {
        if is_machine {
            host_infos[*host as usize].agentless
        } else {
            host_infos[*host as usize].runs_services || !host_infos[*host as usize].agentless
        }
    };
    Ok(allocations.spec_index.hosts().filter(relevant).map(fit).collect())
}
