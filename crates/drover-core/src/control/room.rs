//! Which hosts may take a service, and why not. It poses problems for the solver, and rechecks
//! the solver's answers, by the same rules that `why` prints.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;
use drover_model::{
    Amount, Fault, HostName, HostState, InstanceId, Role, Service, ServiceName, Severity, Specs,
    Topology, word,
};
use drover_place::{Answer, Demand, Pool, Problem};

use super::world::World;

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Refusal {
    #[display("a witness runs no services")]
    Witness,
    #[display("not in placement.hosts")]
    NotListed,
    #[display("lacks the label {_0}={_1}")]
    Label(String, String),
    #[display("it is {}", word(_0))]
    NotUp(HostState),
    #[display("{_0} (`drover clear` forgets this)")]
    Failed(Fault),
    #[display("needs {needs} {capacity}, has {free} free")]
    Short { capacity: String, needs: Amount, free: Amount },
    #[display("already holds {_0} of its instances, the limit of placement.per_host")]
    Full(usize),
}

/// The hosts' room under some specs, with some bookings lifted and others added.
pub struct Room<'a> {
    world: World<'a>,
    specs: &'a Specs,
    lifted: BTreeSet<InstanceId>,
    added: BTreeMap<HostName, Vec<ServiceName>>,
}

/// Instances in want of a host, each with the host where it may stay.
pub type Wants = BTreeMap<InstanceId, Option<HostName>>;
pub type Bookings = BTreeMap<InstanceId, HostName>;

/// What is needed to read the solver's answer to a problem.
pub struct Question {
    pub wants: Wants,
    hosts: Vec<HostName>,
}

impl<'a> Room<'a> {
    pub fn new(world: World<'a>) -> Self {
        Self::under(world, &world.view.specs)
    }

    pub fn under(world: World<'a>, specs: &'a Specs) -> Self {
        Self { world, specs, lifted: BTreeSet::new(), added: BTreeMap::new() }
    }

    pub fn without(mut self, instances: impl IntoIterator<Item = InstanceId>) -> Self {
        self.lifted.extend(instances);
        self
    }

    pub fn book(&mut self, service: &ServiceName, host: &HostName) {
        self.added.entry(host.clone()).or_default().push(service.clone());
    }

    pub fn allows(&self, service: &Service, host: &HostName) -> bool {
        self.misfits(service, host).is_empty()
    }

    /// What the specs themselves have against the host.
    fn misfits(&self, service: &Service, host: &HostName) -> Vec<Refusal> {
        let (placement, mut refusals) = (&service.placement, Vec::new());
        if self.world.view.host(host).is_none_or(|member| member.role == Role::Witness) {
            refusals.push(Refusal::Witness);
        }
        if !placement.hosts.is_empty() && !placement.hosts.contains(host) {
            refusals.push(Refusal::NotListed);
        }
        let labels = self.specs.hosts.get(host).map(|spec| &spec.labels);
        let lacking = placement
            .labels
            .iter()
            .filter(|(key, value)| labels.and_then(|has| has.get(*key)) != Some(value));
        refusals.extend(lacking.map(|(key, value)| Refusal::Label(key.clone(), value.clone())));
        refusals
    }

    /// What keeps a new start off the host for now. An instance that is already there may stay.
    pub fn obstacles(&self, service: &Service, host: &HostName) -> Vec<Refusal> {
        let view = self.world.view;
        let state = Some(self.world.state(host))
            .filter(|state| *state != HostState::Up)
            .map(Refusal::NotUp);
        // Failures count against the spec that failed, not against one that is to replace it.
        let marks = view
            .intent(&service.name)
            .marks
            .iter()
            .filter(|_| view.specs.services.get(&service.name) == Some(service));
        let marks = marks.filter(|(marked, mark)| {
            *marked == host || mark.fault.failure.severity == Severity::Fatal
        });
        state
            .into_iter()
            .chain(marks.take(1).map(|(_, mark)| Refusal::Failed(mark.fault.clone())))
            .collect()
    }

    fn shortages(&self, service: &Service, host: &HostName) -> Vec<Refusal> {
        let short = service.needs.iter().filter_map(|(capacity, &needs)| {
            let free = self.free(host, capacity, self.tenants(host));
            (free < needs).then(|| Refusal::Short { capacity: capacity.clone(), needs, free })
        });
        let full = (self.vacancies(service, host) == 0).then(|| Refusal::Full(per_host(service)));
        short.chain(full).collect()
    }

    pub fn refusals(&self, service: &Service, host: &HostName) -> Vec<Refusal> {
        [self.misfits(service, host), self.obstacles(service, host), self.shortages(service, host)]
            .concat()
    }

    /// Whether the specs let the instance keep its booking here.
    pub fn keeps(world: World<'a>, id: &InstanceId, service: &Service, host: &HostName) -> bool {
        let room = Self::new(world).without([id.clone()]);
        room.allows(service, host)
            && (service.topology == Topology::Span || room.shortages(service, host).is_empty())
    }

    /// Books the instance if the host can take it, or keep it.
    pub fn try_book(&mut self, id: &InstanceId, host: &HostName) -> bool {
        let staying =
            self.world.view.instances.get(id).is_some_and(|its| its.booking.as_ref() == Some(host));
        let fits = self.specs.services.get(&id.service).is_some_and(|service| {
            let open = staying || self.obstacles(service, host).is_empty();
            open && self.allows(service, host) && self.shortages(service, host).is_empty()
        });
        if fits {
            self.book(&id.service, host);
        }
        fits
    }

    /// The first few hosts' refusals, in one line.
    pub fn explain(&self, service: &Service, considered: impl Fn(&HostName) -> bool) -> String {
        let hosts = self.world.view.hosts().filter(|(host, member)| {
            considered(host)
                && (member.role != Role::Witness || service.placement.hosts.contains(host))
        });
        let refused = hosts
            .map(|(host, _)| (host, self.refusals(service, host)))
            .filter(|(_, why)| !why.is_empty());
        let mut lines: Vec<_> = refused
            .take(6)
            .map(|(host, why)| format!("{host}: {}", drover_model::listed(why)))
            .collect();
        if lines.is_empty() {
            return "there is no other host that runs services".to_owned();
        }
        lines.iter_mut().skip(5).for_each(|last| *last = "and more".to_owned());
        lines.join("; ")
    }

    /// An instance that has lost its booking here but still runs, if the service needs its room.
    pub fn leaver_in_the_way(
        &self,
        service: &Service,
        host: &'a HostName,
    ) -> Option<&'a ServiceName> {
        let view = self.world.view;
        let granted = || view.grants_on(host).map(|(id, _)| &id.service);
        let crowded = service
            .needs
            .iter()
            .any(|(capacity, needs)| self.free(host, capacity, granted()) < *needs);
        let crowded =
            crowded || granted().filter(|name| **name == service.name).count() >= per_host(service);
        let leaving = |id: &&InstanceId| {
            view.instances[*id].booking.as_ref() != Some(host) || self.is_surplus(id)
        };
        view.grants_on(host)
            .map(|(id, _)| id)
            .find(leaving)
            .filter(|_| crowded)
            .map(|id| &id.service)
    }

    /// Its service has shrunk or gone, so its booking is void even before it is removed.
    fn is_surplus(&self, id: &InstanceId) -> bool {
        let spec = self.specs.services.get(&id.service);
        spec.is_none_or(|spec| spec.topology != Topology::Span && id.number >= spec.target())
    }

    fn tenants(&self, host: &HostName) -> impl Iterator<Item = &ServiceName> {
        let here = self.world.view.instances_on(host);
        let booked = here.filter(move |(id, its)| {
            its.booking.as_ref() == Some(host) && !self.lifted.contains(*id) && !self.is_surplus(id)
        });
        booked.map(|(id, _)| &id.service).chain(self.added.get(host).into_iter().flatten())
    }

    fn free<'s>(
        &self,
        host: &HostName,
        capacity: &str,
        tenants: impl Iterator<Item = &'s ServiceName>,
    ) -> Amount {
        let declared = self.specs.hosts.get(host).and_then(|spec| spec.capacity.get(capacity));
        let total = declared
            .or_else(|| self.world.view.host(host)?.facts.get(capacity))
            .copied()
            .unwrap_or_default();
        let needs = tenants.filter_map(|name| self.specs.services.get(name)?.needs.get(capacity));
        Amount(needs.fold(total.0, |free, need| free.saturating_sub(need.0)))
    }

    fn vacancies(&self, service: &Service, host: &HostName) -> usize {
        per_host(service)
            .saturating_sub(self.tenants(host).filter(|name| **name == service.name).count())
    }

    /// The instances in `wants` must have been lifted.
    pub fn pose(
        &self,
        wants: Wants,
        considered: impl Fn(&HostName) -> bool,
    ) -> (Question, Problem) {
        let hosts: Vec<_> = self
            .world
            .view
            .hosts()
            .map(|(host, _)| host)
            .filter(|host| considered(host))
            .cloned()
            .collect();
        let groups = by_service(&wants);
        let specs = || groups.keys().filter_map(|name| self.specs.services.get(*name));
        let capacities: BTreeSet<&String> = specs().flat_map(|spec| spec.needs.keys()).collect();
        let host = |host: &HostName| drover_place::Host {
            free: capacities
                .iter()
                .map(|capacity| self.free(host, capacity, self.tenants(host)).0)
                .collect(),
            tenants: self.tenants(host).count(),
        };
        let mut problem = Problem { hosts: hosts.iter().map(host).collect(), ..Problem::default() };
        for spec in specs() {
            let (group, per_host, mut pool) = (&groups[&spec.name], per_host(spec), Vec::new());
            let needs = capacities
                .iter()
                .map(|capacity| spec.needs.get(*capacity).map_or(0, |need| need.0))
                .collect();
            let mut demand = Demand {
                count: group.len(),
                needs,
                pool: problem.pools.len(),
                per_host,
                ..Demand::default()
            };
            for (index, host) in (0..).zip(&hosts).filter(|(_, host)| self.allows(spec, host)) {
                let present = group.iter().filter(|(_, stay)| stay.as_ref() == Some(host)).count();
                let open = if self.obstacles(spec, host).is_empty() { usize::MAX } else { present };
                let limit = self.vacancies(spec, host).min(open);
                if limit > 0 {
                    pool.push(index);
                    demand.present.extend(std::iter::repeat_n(index, present));
                    demand.fixed.extend(std::iter::repeat_n(index, per_host - limit));
                }
            }
            pool.sort_by_key(|host| {
                spec.placement.hosts.iter().position(|listed| *listed == hosts[*host as usize])
            });
            problem.pools.push(Pool { hosts: pool, ranked: !spec.placement.hosts.is_empty() });
            problem.demands.push(demand);
        }
        (Question { wants, hosts }, problem)
    }
}

impl Question {
    /// Gives each instance its own host where the answer has it, and the rest to the others.
    pub fn read(&self, answer: Answer) -> Bookings {
        let mut bookings = Bookings::new();
        for (group, chosen) in by_service(&self.wants).into_values().zip(answer) {
            let mut chosen: Vec<_> =
                chosen.into_iter().filter_map(|index| self.hosts.get(index as usize)).collect();
            let mut movers = Vec::new();
            for (id, stay) in group {
                match chosen.iter().position(|host| Some(*host) == stay.as_ref()) {
                    Some(index) => drop(bookings.insert(id.clone(), chosen.remove(index).clone())),
                    None => movers.push(id.clone()),
                }
            }
            bookings.extend(movers.into_iter().zip(chosen.into_iter().cloned()));
        }
        bookings
    }
}

fn by_service(wants: &Wants) -> BTreeMap<&ServiceName, Vec<(&InstanceId, &Option<HostName>)>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    wants.iter().for_each(|want| groups.entry(&want.0.service).or_default().push(want));
    groups
}

fn per_host(service: &Service) -> usize {
    service.placement.per_host.unwrap_or(1) as usize
}
