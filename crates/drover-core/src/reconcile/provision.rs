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

impl Situation<'_> {
    fn provisionable(&self, number: u32, host: &HostName) -> Vec<Resource> {
        let (world, actor) = (self.world, self.name.instance(0).with(Part::Errand, number));
        self.spec
            .map(|spec| world.resources(&world.view.specs, spec, &actor, host))
            .unwrap_or_default()
    }

    /// Whether the instances of the service share it, and not only the hosts of one instance.
    fn is_common(&self, resource: &Resource) -> bool {
        is_shared(resource)
            && resource.driver.storage().is_none()
            && self.spec.is_some_and(|it| it.topology != Topology::Failover)
    }

    /// What the instance has yet to provision on the host.
    fn lacking(&self, number: u32, host: &HostName) -> Vec<Resource> {
        let mut lacking = self.provisionable(number, host);
        lacking.retain(|resource| {
            let number = if resource.standby { 0 } else { number };
            let numbers = if self.is_common(resource) { 0..=u32::MAX } else { number..=number };
            let mut places = self.intent.footprint.range(numbers).flat_map(|(_, hosts)| hosts);
            !places.any(|(place, done)| {
                (place == host || is_shared(resource)) && done.contains_key(&resource.name)
            })
        });
        lacking
    }

    pub(super) fn to_provision(
        &self,
        actor: &InstanceId,
        host: &HostName,
    ) -> BTreeSet<ResourceName> {
        let is_own = |it: &Resource| {
            it.belongs_to(actor.part)
                && (actor.part != Part::Primary || it.role == ResourceRole::Primary)
        };
        self.lacking(actor.number, host).into_iter().filter(is_own).map(|it| it.name).collect()
    }

    /// Whether one instance must go ahead of the others.
    pub(super) fn awaits_first_provision(&self, spec: &Service) -> bool {
        let done = self.intent.footprint.values().flat_map(|hosts| hosts.values());
        let is_due = |it: &Resource| !done.clone().any(|done| done.contains_key(&it.name));
        let mut own = spec.resources.iter().filter(|it| it.belongs_to(Part::Main) && !it.disabled);
        spec.topology != Topology::Failover && own.any(|it| it.provisions().is_some() && is_due(it))
    }

    /// The hosts on which the instance should be provisioned. Data that nothing copies stays on one.
    fn sites(&self, spec: &Service, id: &InstanceId, own: &HostName) -> Vec<HostName> {
        let resources = self.world.resources(&self.world.view.specs, spec, id, own);
        let is_copied =
            |volume: &Resource| resources.iter().any(|it| it.driver.replicates(&volume.driver));
        let is_rooted = resources
            .iter()
            .any(|it| it.driver.storage() == Some(Storage::Local) && !is_copied(it));
        let spreads = spec.topology == Topology::Failover
            && !is_rooted
            && resources.iter().any(|it| it.provisions().is_some());
        let hosts = self.world.view.hosts().map(|(host, _)| host).take_while(|_| spreads);
        [own]
            .into_iter()
            .chain(hosts.filter(|host| *host != own && self.world.room(spec).allows(host)))
            .cloned()
            .collect()
    }

    /// For each instance and site: whether anything is provisioned there, or has to be.
    pub(super) fn provisioned(&self) -> Option<Extent> {
        let (spec, view) = (self.spec?, self.world.view);
        let placed = view.instances_of(self.name).filter(|(id, _)| !spec.is_surplus(id.number));
        let sites = placed.filter_map(|(id, its)| Some((id, its.booking.as_ref()?))).flat_map(
            |(id, own)| {
                self.sites(spec, id, own)
                    .into_iter()
                    .filter(|host| !self.provisionable(id.number, host).is_empty())
                    .map(move |host| (id, host))
            },
        );
        Extent::of(sites.map(|(id, host)| self.to_provision(id, &host).is_empty()))
    }

    pub(crate) fn errand(&self) -> &Errand {
        self.errand.get_or_init(|| {
            let asked = self.world.view.jobs.running().find_map(|job| match job.step()? {
                Step::Errands { service, action, from } if service == self.name => {
                    Some((*action, *from))
                }
                _ => None,
            });
            match asked.zip(self.spec) {
                Some(((Action::Provision, _), spec)) => {
                    self.first_possible(Action::Provision, self.provisions(spec))
                }
                Some(((_, from), spec)) => {
                    self.first_possible(Action::Unprovision, self.unprovisions(spec, from))
                }
                None => Errand::None,
            }
        })
    }

    fn provisions<'s>(&'s self, spec: &'s Service) -> impl Iterator<Item = Visit> + 's {
        let leaders =
            self.world.view.grants_of(self.name).filter(|(_, grant)| self.wanted && grant.serves());
        leaders.flat_map(move |(id, grant)| {
            self.sites(spec, id, &grant.host).into_iter().filter_map(move |host| {
                let mut lacking = self.lacking(id.number, &host);
                lacking.retain(|it| {
                    it.belongs_to(Part::Main) && (host == grant.host || !is_shared(it))
                });
                (!lacking.is_empty()).then_some((id.number, host, lacking))
            })
        })
    }

    /// Only what no longer runs, and is not wanted again.
    fn unprovisions(&self, spec: &Service, from: u32) -> impl Iterator<Item = Visit> {
        let footprint = &self.intent.footprint;
        let is_over = |number: &u32| self.intent.unprovisioned || spec.is_surplus(*number);
        let numbers = footprint.range(from..).rev().filter(move |(number, _)| is_over(number));
        numbers.flat_map(move |(number, hosts)| {
            let mut places: Vec<_> = hosts.iter().collect();
            places.sort_by_key(|(_, done)| done.values().any(|shared| *shared));
            // The leader waits for the others, even for those that cannot be reached.
            let others =
                places.iter().filter(|(_, done)| !done.values().any(|shared| *shared)).count();
            places.into_iter().take(others.max(1)).map(move |(host, _)| {
                let mut resources = self.provisionable(*number, host);
                resources.retain(|it| match it {
                    it if it.standby => *number == 0 && self.intent.unprovisioned,
                    it if self.is_common(it) => hosts.len() == 1 && footprint.len() == 1,
                    it => hosts.len() == 1 || !is_shared(it),
                });
                (*number, host.clone(), resources)
            })
        })
    }

    fn first_possible(&self, action: Action, visits: impl Iterator<Item = Visit>) -> Errand {
        let (world, mut obstacles) = (self.world, BTreeSet::new());
        for (number, host, resources) in visits {
            obstacles.insert(match (self.intent.marks.get(&host), world.state(&host)) {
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

    pub(super) fn begin_errand(&self) -> Decision {
        let (Errand::Due { action, number, host, .. }, view) = (self.errand(), self.world.view)
        else {
            return wait(Reason::AwaitsTurn);
        };
        let is_in_the_way = |id: &InstanceId| match id.part {
            Part::Errand => true,
            Part::Main => *action == Action::Unprovision && id.number == *number,
            Part::Primary | Part::Standby => {
                *action == Action::Unprovision && self.intent.unprovisioned
            }
        };
        let is_busy =
            view.every_part_of(self.name).any(|(id, its)| its.grant.is_some() && is_in_the_way(id));
        match is_busy || self.world.state(host) != HostState::Up {
            true => wait(Reason::AwaitsTurn),
            false => decided(Act::Grant(host.clone()), Reason::Errand(*action, host.clone())),
        }
    }
}

/// An instance's number, a host, and the resources to deal with there.
type Visit = (u32, HostName, Vec<Resource>);
