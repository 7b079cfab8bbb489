//! What is provisioned where, and the errands that change that.
//!
//! An instance provisions its own host as it starts, under its grant. Errands visit the other hosts,
//! one at a time, for as long as a job asks for them. What is shared is made first and removed last.

use std::collections::BTreeSet;

use drover_model::{
    Action, Extent, HostName, HostState, InstanceId, Part, Resource, ResourceName, ResourceRole,
    Service, Step, Storage, Topology, listed, word,
};

use super::context::Situation;
use super::decide::{Act, Decision, decided, wait};
use crate::protocol::{Provisioned, Reason};

pub enum Errand {
    /// No job asks for one, or all are done.
    None,
    Due {
        action: Action,
        number: u32,
        host: HostName,
        resources: Vec<Resource>,
    },
    /// Why the hosts that are left cannot be visited.
    Impossible(String),
}

impl Errand {
    pub fn number(&self) -> Option<u32> {
        if let Self::Due { number, .. } = self { Some(*number) } else { None }
    }
}

fn is_shared(resource: &Resource) -> bool {
    resource.provisions() == Some(Storage::Shared)
}

pub fn footprint_of<'a>(resources: impl Iterator<Item = &'a Resource>) -> Provisioned {
    resources.map(|it| (it.name.clone(), is_shared(it))).collect()
}

fn provisionable(situation: &Situation<'_>, number: u32, host: &HostName) -> Vec<Resource> {
    let (world, actor) = (situation.world, situation.name.instance(0).with(Part::Errand, number));
    situation
        .spec
        .map(|spec| world.resources(&world.view.specs, spec, &actor, host))
        .unwrap_or_default()
}

/// Whether the instances of the service share it, and not only the hosts of one instance.
fn is_common(situation: &Situation<'_>, resource: &Resource) -> bool {
    is_shared(resource)
        && resource.driver.storage().is_none()
        && situation.spec.is_some_and(|it| it.topology != Topology::Failover)
}

/// What the instance has yet to provision on the host.
fn lacking(situation: &Situation<'_>, number: u32, host: &HostName) -> Vec<Resource> {
    let mut lacking = provisionable(situation, number, host);
    lacking.retain(|resource| {
        let number = if resource.standby { 0 } else { number };
        let numbers = if is_common(situation, resource) { 0..=u32::MAX } else { number..=number };
        let mut places = situation.intent.footprint.range(numbers).flat_map(|(_, hosts)| hosts);
        !places.any(|(place, done)| {
            (place == host || is_shared(resource)) && done.contains_key(&resource.name)
        })
    });
    lacking
}

pub(super) fn to_provision(
    situation: &Situation<'_>,
    actor: &InstanceId,
    host: &HostName,
) -> BTreeSet<ResourceName> {
    let is_own = |it: &Resource| {
        it.belongs_to(actor.part)
            && (actor.part != Part::Primary || it.role == ResourceRole::Primary)
    };
    lacking(situation, actor.number, host).into_iter().filter(is_own).map(|it| it.name).collect()
}

/// Whether one instance must go ahead of the others.
pub(super) fn awaits_first_provision(situation: &Situation<'_>, spec: &Service) -> bool {
    let done = situation.intent.footprint.values().flat_map(|hosts| hosts.values());
    let is_due = |it: &Resource| !done.clone().any(|done| done.contains_key(&it.name));
    let mut own = spec.resources.iter().filter(|it| it.belongs_to(Part::Main) && !it.disabled);
    spec.topology != Topology::Failover && own.any(|it| it.provisions().is_some() && is_due(it))
}

/// The hosts on which the instance should be provisioned. Data that nothing copies stays on one.
fn sites(
    situation: &Situation<'_>,
    spec: &Service,
    id: &InstanceId,
    own: &HostName,
) -> Vec<HostName> {
    let resources = situation.world.resources(&situation.world.view.specs, spec, id, own);
    let is_copied =
        |volume: &Resource| resources.iter().any(|it| it.driver.replicates(&volume.driver));
    let is_rooted =
        resources.iter().any(|it| it.driver.storage() == Some(Storage::Local) && !is_copied(it));
    let spreads = spec.topology == Topology::Failover
        && !is_rooted
        && resources.iter().any(|it| it.provisions().is_some());
    let hosts = situation.world.view.hosts().map(|(host, _)| host).take_while(|_| spreads);
    [own]
        .into_iter()
        .chain(hosts.filter(|host| *host != own && situation.world.room(spec).allows(host)))
        .cloned()
        .collect()
}

/// For each instance and site: whether anything is provisioned there, or has to be.
pub(super) fn provisioned(situation: &Situation<'_>) -> Option<Extent> {
    let (spec, view) = (situation.spec?, situation.world.view);
    let placed = view.instances_of(situation.name).filter(|(id, _)| !spec.is_surplus(id.number));
    let sites =
        placed.filter_map(|(id, its)| Some((id, its.booking.as_ref()?))).flat_map(|(id, own)| {
            sites(situation, spec, id, own)
                .into_iter()
                .filter(|host| !provisionable(situation, id.number, host).is_empty())
                .map(move |host| (id, host))
        });
    Extent::of(sites.map(|(id, host)| to_provision(situation, id, &host).is_empty()))
}

pub(crate) fn errand<'a>(situation: &'a Situation<'_>) -> &'a Errand {
    situation.errand.get_or_init(|| {
        let asked = situation.world.view.jobs.running().find_map(|job| match job.step()? {
            Step::Errands { service, action, from } if service == situation.name => {
                Some((*action, *from))
            }
            _ => None,
        });
        match asked.zip(situation.spec) {
            Some(((Action::Provision, _), spec)) => {
                first_possible(situation, Action::Provision, provisions(situation, spec))
            }
            Some(((_, from), spec)) => {
                first_possible(situation, Action::Unprovision, unprovisions(situation, spec, from))
            }
            None => Errand::None,
        }
    })
}

fn provisions<'s>(
    situation: &'s Situation<'_>,
    spec: &'s Service,
) -> impl Iterator<Item = Visit> + 's {
    let leaders = situation
        .world
        .view
        .grants_of(situation.name)
        .filter(|(_, grant)| situation.wanted && grant.serves());
    leaders.flat_map(move |(id, grant)| {
        sites(situation, spec, id, &grant.host).into_iter().filter_map(move |host| {
            let mut lacking = lacking(situation, id.number, &host);
            lacking
                .retain(|it| it.belongs_to(Part::Main) && (host == grant.host || !is_shared(it)));
            (!lacking.is_empty()).then_some((id.number, host, lacking))
        })
    })
}

/// Only what no longer runs, and is not wanted again.
fn unprovisions(
    situation: &Situation<'_>,
    spec: &Service,
    from: u32,
) -> impl Iterator<Item = Visit> {
    let footprint = &situation.intent.footprint;
    let is_over = |number: &u32| situation.intent.unprovisioned || spec.is_surplus(*number);
    let numbers = footprint.range(from..).rev().filter(move |(number, _)| is_over(number));
    numbers.flat_map(move |(number, hosts)| {
        let mut places: Vec<_> = hosts.iter().collect();
        places.sort_by_key(|(_, done)| done.values().any(|shared| *shared));
        // The leader waits for the others, even for those that cannot be reached.
        let others = places.iter().filter(|(_, done)| !done.values().any(|shared| *shared)).count();
        places.into_iter().take(others.max(1)).map(move |(host, _)| {
            let mut resources = provisionable(situation, *number, host);
            resources.retain(|it| match it {
                it if it.standby => *number == 0 && situation.intent.unprovisioned,
                it if is_common(situation, it) => hosts.len() == 1 && footprint.len() == 1,
                it => hosts.len() == 1 || !is_shared(it),
            });
            (*number, host.clone(), resources)
        })
    })
}

fn first_possible(
    situation: &Situation<'_>,
    action: Action,
    visits: impl Iterator<Item = Visit>,
) -> Errand {
    let (world, mut obstacles) = (situation.world, BTreeSet::new());
    for (number, host, resources) in visits {
        obstacles.insert(match (situation.intent.marks.get(&host), world.state(&host)) {
            (Some(mark), _) if mark.fault.action == action => {
                format!("on {host}, {}", mark.fault)
            }
            (_, state) if state == HostState::Up || world.is_expected(&host) => {
                return Errand::Due { action, number, host, resources };
            }
            (_, state) => format!("{host} is {}", word(&state)),
        });
    }
    if obstacles.is_empty() { Errand::None } else { Errand::Impossible(listed(obstacles)) }
}

pub(super) fn begin_errand(situation: &Situation<'_>) -> Decision {
    let (Errand::Due { action, number, host, .. }, view) =
        (errand(situation), situation.world.view)
    else {
        return wait(Reason::AwaitsTurn);
    };
    let is_in_the_way = |id: &InstanceId| match id.part {
        Part::Errand => true,
        Part::Main => *action == Action::Unprovision && id.number == *number,
        Part::Primary | Part::Standby => {
            *action == Action::Unprovision && situation.intent.unprovisioned
        }
    };
    let is_busy = view
        .every_part_of(situation.name)
        .any(|(id, its)| its.grant.is_some() && is_in_the_way(id));
    match is_busy || situation.world.state(&host) != HostState::Up {
        true => wait(Reason::AwaitsTurn),
        false => decided(Act::Grant(host.clone()), Reason::Errand(*action, host.clone())),
    }
}

/// An instance's number, a host, and the resources to deal with there.
type Visit = (u32, HostName, Vec<Resource>);
