//! Opens the books on files or on a copy of a cluster, and answers `place` and `why` from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{
    Action, Error, Failure, Fault, HostFit, HostName, HostNames, HostState, Impasse, InstanceRole,
    NO_SCHEDULE, Service, ServiceName, Specs, Topology, listed,
};
use drover_place::Limit;
use serde::Serialize;

use super::allocations::{Books, Moves, Wants};
use super::feasibility::{Lifted, Refusal};
use super::recovery;
use super::recovery::Evict;
use super::search;
use super::spec_index::{Fleet, Slot, unknown_hosts};

pub type Assignments = BTreeMap<ServiceName, Vec<HostName>>;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Placement {
    pub placed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignments: Option<Assignments>,
    /// For each promotable service, in the order of its hosts. With no scores to go by, the first is the primary.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub roles: BTreeMap<ServiceName, Vec<InstanceRole>>,
    /// How many instances leave the hosts that they are on now.
    #[serde(skip_serializing_if = "drover_model::is_default")]
    pub moved: usize,
    /// In a partial placement, the services that get no instance at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Vec<ServiceName>>,
    /// And for each service that lacks one, why.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reasons: BTreeMap<ServiceName, String>,
    #[serde(flatten)]
    pub impasse: Option<Impasse>,
}

impl Books {
    pub fn host_names(&self) -> HostNames<'_> {
        self.fleet.sites.iter().map(|it| &it.name).chain(self.specs().hosts.keys()).collect()
    }

    pub fn specs(&self) -> &Specs {
        &self.fleet.specs
    }
}

/// A host has only the capacity that its spec declares, and a service is where its `status` says.
pub fn of_files(mut specs: Specs) -> Result<Books, Error> {
    let named = specs.services.values_mut().flat_map(Service::hosts_mut);
    HostNames::from_iter(specs.hosts.keys()).respell(named)?;
    let unknown = unknown_hosts(specs.services.values(), &specs.hosts.keys().collect());
    let flaws = [specs.flaws(), unknown].concat();
    if !flaws.is_empty() {
        return Err(Error::flawed(flaws));
    }
    let specs = Arc::new(specs);
    let mut books = Books::new(Fleet::new(specs.clone(), None).into());
    for service in specs.services.values() {
        // An instance on a host that the files leave out has lost that host.
        let hosts = service.status.iter().flat_map(|status| &status.hosts);
        for (number, host) in (0..).zip(hosts.filter(|host| specs.hosts.contains_key(*host))) {
            books.record(&service.name.instance(number), Some(host));
        }
        for host in service.status.iter().flat_map(|it| &it.failed_on) {
            let (Some(index), Some(host), Some(first)) = (
                books.fleet.service(&service.name),
                books.fleet.host(host),
                service.resources.first(),
            ) else {
                continue;
            };
            let (resource, failure) = (first.name.clone(), Failure::new("its `status` says so"));
            books
                .standing_mut(index)
                .failed_on
                .insert(host, Fault { resource, action: Action::Start, failure });
        }
    }
    for host in specs.hosts.values() {
        if host.status.lost {
            books.close(&host.name, HostState::Lost);
        }
        books.note_barrier(
            &host.name,
            host.labels.contains_key(NO_SCHEDULE).then_some(Refusal::Closed),
        );
    }
    Ok(books)
}

/// By service, the hosts that its placement would allow under these specs.
pub fn allowed_under(books: &Books, specs: Specs) -> Assignments {
    let fleet = books.fleet.respecified(specs);
    let allowed = |service| {
        fleet
            .hosts()
            .filter(|host| fleet.allows(service, *host))
            .map(|host| fleet.host_name(host).clone())
            .collect()
    };
    fleet
        .profiles
        .iter()
        .enumerate()
        .map(|(service, it)| (it.name.clone(), allowed(service)))
        .collect()
}

/// Every instance that there should be. A machine that has a host keeps it.
fn all_wants(books: &Books) -> Wants {
    let services = (0..books.fleet.profiles.len()).flat_map(|service| books.wants_of(service));
    let open = services
        .filter(|(slot, stay)| !books.fleet.profiles[slot.service].is_machine || stay.is_none());
    let stays =
        |service: usize, host| books.fleet.profiles[service].is_span || !books.is_gone(host);
    open.map(|(slot, stay)| (slot, stay.filter(|host| stays(slot.service, *host)))).collect()
}

/// Gives every instance a host, or says why that cannot be.
pub fn place(books: &mut Books, limit: Limit<'_>) -> Result<Placement, Error> {
    let wants = all_wants(books);
    let outcome = match books.fleet.specs.cluster.placement.survive {
        Some(_) => search::place_with_spare(books, &wants, &books.clone(), limit),
        None => search::place_whole(books, &wants, false, limit),
    };
    match outcome {
        Ok(moves) => Ok(settle(books, &moves)),
        Err(Error { placement: Some(mut impasse), .. }) => {
            let names =
                impasse.conflict.iter().filter_map(|id| id.strip_prefix("service/")?.parse().ok());
            let blamed =
                names.filter_map(|name| Some(&books.fleet.profiles[books.fleet.service(&name)?]));
            let highest = blamed.clone().map(|profile| profile.priority).max();
            let lesser = listed(
                blamed.filter(|it| it.evictable && Some(it.priority) < highest).map(|it| &it.name),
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

/// Places what fits, as recovery does: what is in its place stays, unless it is evicted.
pub fn place_partly(books: &mut Books, limit: Limit<'_>) -> Result<Placement, Error> {
    let all = all_wants(books);
    let mut wants = all.clone();
    wants.retain(|slot, stay| !stay.is_some_and(|host| books.is_in_place(*slot, host)));
    // An arrival can break the one-way rule of one that stayed, so this takes rounds.
    for round in 0.. {
        // Unlike on a cluster, nothing here goes on running where it may not.
        books.force(&wants.keys().map(|slot| (*slot, None)).collect());
        if wants.is_empty() || round > books.fleet.profiles.len() {
            break;
        }
        let moves = recovery::place_what_fits(books, &wants, Evict::WhereAllowed, limit)?;
        books.force(&moves);
        let strays = books
            .all_instances()
            .filter(|(slot, host)| all.contains_key(slot) && !books.is_in_place(*slot, *host));
        wants = strays.map(|(slot, _)| (slot, None)).collect();
    }
    let waiting = unbook_the_waiting(books, &all);
    let mut placement = Placement { reasons: waiting, ..settle(books, &Default::default()) };
    let has_moved = |(slot, stay): &(_, &Option<u32>)| {
        stay.zip(books.host_of(*slot)).is_some_and(|(from, to)| from != to)
    };
    placement.moved = all.iter().map(|(slot, stay)| (*slot, stay)).filter(has_moved).count();
    for slot in all.keys().filter(|slot| books.host_of(**slot).is_none()) {
        placement
            .reasons
            .entry(books.fleet.id(*slot).service)
            .or_insert_with(|| recovery::why_left_out(books, *slot));
    }
    let mut assignments = placement.assignments.unwrap_or_default();
    let stopped = assignments
        .extract_if(.., |name, hosts| hosts.is_empty() && placement.reasons.contains_key(name));
    let stopped = Some(stopped.map(|(name, _)| name).collect());
    Ok(Placement {
        placed: placement.reasons.is_empty(),
        stopped,
        assignments: Some(assignments),
        ..placement
    })
}

/// Takes off the instances that could never start, as what they come after or require runs nowhere.
fn unbook_the_waiting(books: &mut Books, before: &Wants) -> BTreeMap<ServiceName, String> {
    let (fleet, mut reasons) = (books.fleet.clone(), BTreeMap::new());
    loop {
        let obstacle = |slot: Slot, host: u32| {
            let (spec, own) = (fleet.spec(slot.service), fleet.host_name(host));
            let runs = before.get(&slot) == Some(&Some(host));
            let after =
                spec.after.iter().filter(|it| !(runs && spec.outlives.contains(&it.service)));
            let after = after.map(|it| (&it.service, it.host_for(own)));
            let mut needed = after.chain(spec.placement.requires.iter().map(|it| (it, Some(own))));
            let missing = needed.find(|(name, on)| {
                let Some(other) = fleet.service(name) else { return false };
                let up = books
                    .instances(other)
                    .filter(|it| on.is_none_or(|on| fleet.host_name(it.1) == on))
                    .count();
                let least = if on.is_some() { 1 } else { fleet.spec(other).minimum().max(1) };
                let lacks_primary = on.is_none()
                    && fleet.spec(other).topology == Topology::Promotable
                    && primary(books, other).is_none();
                fleet.spec(other).disabled || up < least as usize || lacks_primary
            });
            missing.map(|it| (slot, format!("it waits for {}", it.0)))
        };
        let waiting: Vec<_> =
            books.all_instances().filter_map(|(slot, host)| obstacle(slot, host)).collect();
        if waiting.is_empty() {
            return reasons;
        }
        books.force(&waiting.iter().map(|it| (it.0, None)).collect());
        reasons.extend(waiting.into_iter().map(|(slot, why)| (fleet.id(slot).service, why)));
    }
}

/// Gives hosts to the instances that have none, and names the services for which that fails.
pub fn fill(books: &mut Books, limit: Limit<'_>) -> Result<Vec<ServiceName>, Error> {
    let mut wants = all_wants(books);
    wants.retain(|slot, _| books.host_of(*slot).is_none());
    let moves = recovery::place_what_fits(books, &wants, Evict::No, limit)?;
    books.force(&moves);
    let lacking: BTreeSet<_> =
        wants.keys().filter(|it| !moves.contains_key(it)).map(|it| it.service).collect();
    Ok(lacking.into_iter().map(|service| books.fleet.profiles[service].name.clone()).collect())
}

fn settle(books: &mut Books, moves: &Moves) -> Placement {
    let before = books.force(moves);
    let moved = before
        .values()
        .zip(moves.values())
        .filter(|(from, to)| from.is_some() && from != to)
        .count();
    let promotable = (0..books.fleet.profiles.len())
        .filter(|it| books.fleet.spec(*it).topology == Topology::Promotable);
    let roles = promotable
        .map(|it| (primary(books, it), assignment(books, it)))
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
        assignments: Some(assignments(books)),
        moved,
        ..Placement::default()
    }
}

/// Which of its instances would be promoted, by the scores in its `status`.
fn primary(books: &Books, service: usize) -> Option<usize> {
    let spec = books.fleet.spec(service);
    let scores = spec.status.as_ref().and_then(|it| it.scores.as_ref());
    let score = |host| scores.map_or(Some(0), |it| it.get(host).copied()).filter(|it| *it >= 0);
    let hosts = books.instances(service).map(|(_, host)| books.fleet.host_name(host)).enumerate();
    let allowed = hosts.filter(|it| !spec.placement.never_primary.contains(it.1));
    allowed.filter_map(|(index, host)| Some((-score(host)?, index))).min().map(|it| it.1)
}

pub(super) fn assignment(books: &Books, service: usize) -> (ServiceName, Vec<HostName>) {
    let hosts = books.instances(service).map(|(_, host)| books.fleet.host_name(host).clone());
    (books.fleet.profiles[service].name.clone(), hosts.collect())
}

pub fn assignments(books: &Books) -> Assignments {
    (0..books.fleet.profiles.len()).map(|service| assignment(books, service)).collect()
}

/// Every rule that keeps the service off each host, and what would fail its start there.
pub fn fits(mut books: Books, name: &ServiceName) -> Result<Vec<HostFit>, Error> {
    books.wary = true;
    let known = books.fleet.profiles.iter().map(|profile| profile.name.as_str());
    let service =
        books.fleet.service(name).ok_or_else(|| Error::unknown("service", name.as_str(), known))?;
    let room = books.room(service).without(Lifted::Service);
    let is_machine = books.fleet.profiles[service].is_machine;
    let fit = |index| {
        let (host, refusals) = (books.fleet.host_name(index), room.refusals(index));
        let costs = room.breaches(index, |tie| !tie.is_hard());
        HostFit {
            host: host.clone(),
            refusals: refusals.iter().map(ToString::to_string).collect(),
            remedies: refusals.iter().map(|it| it.remedy(name, host)).collect(),
            costs: costs.map(|(tie, fact)| format!("{}, and {fact}", tie.title)).collect(),
            unfit: None,
        }
    };
    let sites = &books.fleet.sites;
    let relevant = |host: &u32| {
        if is_machine {
            sites[*host as usize].agentless
        } else {
            sites[*host as usize].runs_services || !sites[*host as usize].agentless
        }
    };
    Ok(books.fleet.hosts().filter(relevant).map(fit).collect())
}
