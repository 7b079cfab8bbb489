//! The specs and the members, indexed by number. `reindex` brings it up to a change of either.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{
    Amount, Amounts, Error, FenceKind, HostName, InstanceId, Orchestrate, Part, Policy, Role,
    Service, ServiceName, SpecId, Specs, Topology, ValidationError,
};
use imbl::shared_ptr::DefaultSharedPtr;
use imbl::{GenericHashMap, OrdMap};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::constraints::Constraint;
use super::feasibility::Refusal;
use super::pages::Pages;
use super::references::References;
use super::rules::{Rules, RulesKey};

/// An instance, by the index of its service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub service: usize,
    pub number: u32,
}

/// Amounts by the index of their capacity.
pub type Shares = SmallVec<[(usize, u64); 2]>;

/// The role and the facts of each host that has joined.
pub type Joined = BTreeMap<HostName, (Role, Amounts)>;

/// Clones share all that is large.
#[derive(Clone, Debug, Default)]
pub struct SpecIndex {
    pub specs: Arc<Specs>,
    /// Absent for files, where every Host spec stands for a host.
    pub(super) joined: Option<Arc<Joined>>,
    /// Sorted by name, as are `capacities`.
    pub hosts: Arc<Vec<HostInfo>>,
    pub services: Pages<ServiceInfo>,
    pub capacities: Vec<String>,
    pub references: References,
    /// The agents of all the hosts' fence devices.
    pub fence_agents: BTreeSet<String>,
    /// The hosts that have a spec and are to run an agent, but have not joined.
    pub unjoined: Arc<Vec<HostName>>,
    /// The hosts that have joined, and whose specs have no way to switch them off.
    pub unfenced: Arc<Vec<HostName>>,
    host_by_name: Arc<FxHashMap<HostName, u32>>,
    pub(super) service_by_name: SharedHashMap<ServiceName, usize>,
    /// The levels of failure domains. The first is the hosts themselves.
    pub levels: Arc<Vec<Level>>,
    pub constraints: Pages<Constraint>,
    /// The indices of the `exclusive` constraints, which also affect services outside them.
    pub exclusive: Vec<usize>,
    pub pools: Pages<Arc<Pool>>,
    pool_by_rules: OrdMap<RulesKey, usize>,
    /// Sets of services that hard rules keep together, so that one moves only with the others.
    pub colocation_groups: Pages<Vec<usize>>,
}

/// A hash map that is cloned in constant time, and whose order is the same in every run.
pub type SharedHashMap<K, V> = GenericHashMap<K, V, FxBuildHasher, DefaultSharedPtr>;

#[derive(Debug)]
pub struct HostInfo {
    pub name: HostName,
    pub runs_services: bool,
    pub agentless: bool,
    /// What may be given out, after reservations and overcommit.
    pub total: Shares,
    /// Where this host's amounts begin in a list of all hosts' amounts.
    pub offset: usize,
}

#[derive(Clone, Debug)]
pub struct ServiceInfo {
    pub name: ServiceName,
    pub needs: Shares,
    pub per_host: usize,
    pub priority: u32,
    pub evictable: bool,
    pub is_span: bool,
    pub is_machine: bool,
    /// Some of the service's hosts take it only on command.
    pub needs_asking: bool,
    /// The service's `where`.
    pub rule: Option<drover_model::HostRule>,
    pub primary_rule: Option<drover_model::HostRule>,
    /// The service is not `orchestrate: ha`, or is promotable and so has data on each replica.
    pub stays_put: bool,
    pub pool: usize,
    /// The constraints on this service. A one-way rule binds only the service that states it.
    pub constraints: Vec<usize>,
    pub colocation_group: Option<usize>,
    /// The services whose hard one-way rules name this one.
    pub followers: Vec<usize>,
}

#[derive(Debug)]
pub struct Level {
    pub name: String,
    /// The domain of each host. A host with no location at this level is a domain of its own.
    pub domains: Vec<u32>,
    pub names: Vec<String>,
}

/// The hosts that one set of `Rules` allows.
#[derive(Debug)]
pub struct Pool {
    pub best_first: Vec<u32>,
    sorted: Vec<u32>,
}

impl HostInfo {
    /// Where this capacity of the host is in a list of all hosts' capacities, and its amount.
    pub fn find(&self, capacity: usize) -> Option<(usize, u64)> {
        let at = self.total.iter().position(|(which, _)| *which == capacity)?;
        Some((self.offset + at, self.total[at].1))
    }
}

pub fn share(shares: &Shares, capacity: usize) -> u64 {
    shares.iter().find(|(which, _)| *which == capacity).map_or(0, |(_, amount)| *amount)
}

impl SpecIndex {
    pub fn new(specs: Arc<Specs>, joined: Option<Arc<Joined>>) -> Self {
        let mut spec_index = Self { specs: specs.clone(), joined, ..Self::default() };
        specs.services.values().for_each(|spec| spec_index.references.add(spec));
        spec_index.capacities = spec_index.needed_capacities();
        spec_index.index_hosts();
        specs.services.values().for_each(|spec| spec_index.put_service(spec));
        spec_index.add_constraints(&specs);
        spec_index
    }

    /// Numbers the hosts anew, with their levels and pools. The constraints must be built after this.
    pub(super) fn index_hosts(&mut self) {
        let specs = self.specs.clone();
        let members = self.joined.clone();
        let joined = || members.iter().flat_map(|members| members.iter());
        let mut hosts: BTreeMap<_, _> = joined().map(|(name, entry)| (name, Some(entry))).collect();
        let unjoined =
            specs.hosts.values().filter(|spec| !spec.agentless && !hosts.contains_key(&spec.name));
        self.unjoined = Arc::new(unjoined.map(|spec| spec.name.clone()).collect());
        let has_switch = |host: &HostName| {
            let mut methods = specs.hosts.get(host).into_iter().flat_map(|spec| &spec.fence);
            methods.any(|method| method.kind() > Some(FenceKind::Path))
        };
        let unfenced = joined().map(|(name, _)| name).filter(|name| !has_switch(name));
        self.unfenced = Arc::new(unfenced.cloned().collect());
        let agents: BTreeSet<_> = specs.fence_devices().map(|device| &device.agent).collect();
        self.fence_agents = agents.into_iter().cloned().collect();

        for spec in specs.hosts.values().filter(|spec| spec.agentless || members.is_none()) {
            hosts.entry(&spec.name).or_insert(None);
        }
        // If the files hold only agentless hosts, those hosts take ordinary services too.
        let all_agentless = members.is_none() && specs.hosts.values().all(|host| host.agentless);
        let mut offset = 0;
        let host_infos = hosts.iter().map(|(name, member)| {
            let host_info = HostInfo { offset, ..self.host_info(name, *member, all_agentless) };
            offset += host_info.total.len();
            host_info
        });
        self.hosts = Arc::new(host_infos.collect());
        self.host_by_name = Arc::new(hosts.into_keys().cloned().zip(0..).collect());
        let keys: BTreeSet<_> =
            specs.hosts.values().flat_map(|host| host.location.keys()).collect();
        let levels = ["host"].into_iter().chain(keys.into_iter().map(String::as_str));
        self.levels = Arc::new(levels.map(|level| self.level_named(level)).collect());
        for (key, pool) in &self.pool_by_rules.clone() {
            self.pools[*pool] = self.pool(Rules::with_key(key)).into();
        }
    }

    /// How many hosts have joined.
    pub fn host_count(&self) -> usize {
        self.joined.as_ref().map_or(0, |joined| joined.len())
    }

    pub(super) fn needed_capacities(&self) -> Vec<String> {
        let of_sizes = self.specs.sizes.values().flat_map(|size| size.needs.keys());
        let names: BTreeSet<_> = self.references.capacities().chain(of_sizes).collect();
        names.into_iter().cloned().collect()
    }

    /// The index of the pool of hosts that the service's spec allows.
    pub(super) fn pool_of(&mut self, spec: &Service) -> usize {
        let rules = Rules::of(spec, &self.specs);
        let key = rules.key();
        if let Some(known) = self.pool_by_rules.get(&key) {
            return *known;
        }
        let pool = self.pool(rules);
        self.pool_by_rules.insert(key, self.pools.len());
        self.pools.push(pool.into());
        self.pools.len() - 1
    }

    /// The same hosts under other specs.
    pub fn respecified(&self, specs: Specs) -> Self {
        Self::new(specs.into(), self.joined.clone())
    }

    pub fn service(&self, name: &ServiceName) -> Option<usize> {
        self.service_by_name.get(name).copied()
    }

    pub fn host(&self, name: &HostName) -> Option<u32> {
        self.host_by_name.get(name).copied()
    }

    pub fn hosts(&self) -> std::ops::Range<u32> {
        0..self.hosts.len() as u32
    }

    pub fn host_name(&self, host: u32) -> &HostName {
        &self.hosts[host as usize].name
    }

    pub fn level(&self, name: &str) -> Result<usize, Error> {
        let names = || self.levels.iter().map(|level| level.name.as_str());
        names().position(|known| known == name).ok_or_else(|| {
            let help = format!("name only the level, one of {}", drover_model::listed(names()));
            Error::unknown("level", name, names()).help(help)
        })
    }

    pub fn spec(&self, service: usize) -> &Service {
        &self.specs.services[&self.services[service].name]
    }

    pub fn slot(&self, id: &InstanceId) -> Option<Slot> {
        let service = self.service(&id.service).filter(|_| id.part == Part::Main)?;
        Some(Slot { service, number: id.number })
    }

    pub fn id(&self, slot: Slot) -> InstanceId {
        self.services[slot.service].name.instance(slot.number)
    }

    /// The service, and all that hard rules keep together with it.
    pub fn colocated_with<'a>(
        &'a self,
        name: &'a ServiceName,
    ) -> impl Iterator<Item = &'a ServiceName> {
        let colocation_group =
            self.service(name).and_then(|service| self.services[service].colocation_group);
        let others = colocation_group
            .into_iter()
            .flat_map(|colocation_group| &self.colocation_groups[colocation_group]);
        [name].into_iter().chain(others.map(|service| &self.services[*service].name))
    }

    /// The services with a hard one-way rule about this one, or about one that it would take along.
    pub fn followers_of_colocated(&self, service: usize) -> impl Iterator<Item = usize> {
        let colocation_group = self.services[service]
            .colocation_group
            .into_iter()
            .flat_map(|group| &self.colocation_groups[group]);
        let (mut open, mut found): (Vec<_>, _) =
            (colocation_group.copied().chain([service]).collect(), BTreeSet::new());
        // Those that follow a follower count too.
        while let Some(next) = open.pop() {
            open.extend(
                self.services[next].followers.iter().filter(|follower| found.insert(**follower)),
            );
        }
        found.into_iter()
    }

    pub fn allows(&self, service: usize, host: u32) -> bool {
        self.pools[self.services[service].pool].sorted.binary_search(&host).is_ok()
    }

    /// The placement policy that the service's spec or the cluster's states, if either does.
    pub fn policy(&self, service: usize) -> Option<Policy> {
        let placement = &self.spec(service).placement;
        let listed = (!placement.hosts.is_empty()).then_some(Policy::Order);
        placement.policy.or(listed).or(self.specs.cluster.placement.policy)
    }

    /// Returns a function that lists why the specs alone rule out a host for this service.
    pub fn filter_reasons<'a>(&'a self, spec: &'a Service) -> impl Fn(u32) -> Vec<Refusal> {
        let refusals = Rules::of(spec, &self.specs).refusals(&self.specs);
        move |host| refusals(&self.hosts[host as usize])
    }

    fn shares<'a>(&self, amounts: impl Iterator<Item = (&'a String, u64)>) -> Shares {
        let known = amounts
            .filter_map(|(name, amount)| Some((self.capacities.binary_search(name).ok()?, amount)));
        known.collect::<BTreeMap<_, _>>().into_iter().collect()
    }

    fn host_info(
        &self,
        name: &HostName,
        member: Option<&(Role, Amounts)>,
        lenient: bool,
    ) -> HostInfo {
        let spec = self.specs.hosts.get(name);
        let settings = &self.specs.cluster.placement;
        let usable = |(name, amount): (_, &Amount)| {
            let reserved =
                spec.and_then(|host| host.reserved.get(name)).or(settings.reserved.get(name));
            let ratio =
                spec.and_then(|host| host.overcommit.get(name)).or(settings.overcommit.get(name));
            let rest = u128::from(amount.0.saturating_sub(reserved.map_or(0, |amount| amount.0)));
            let total = rest * u128::from(ratio.unwrap_or(&Amount::whole(1)).0) / 1000;
            (name, total.try_into().unwrap_or(u64::MAX))
        };
        let facts = member.into_iter().flat_map(|(_, facts)| facts);
        let total =
            self.shares(facts.chain(spec.into_iter().flat_map(|host| &host.capacity)).map(usable));
        let agentless = member.is_none() && spec.is_some_and(|spec| spec.agentless);
        let runs_services =
            member.map_or(lenient || !agentless, |(role, _)| *role != Role::Witness);
        HostInfo { name: name.clone(), runs_services, agentless, total, offset: 0 }
    }

    fn level_named(&self, level: &str) -> Level {
        let mut numbers = BTreeMap::new();
        let mut names = Vec::new();
        let domains = self.hosts.iter().map(|host_info| {
            let domain =
                self.specs.hosts.get(&host_info.name).and_then(|host| host.location.get(level));
            *numbers.entry(domain.ok_or(&host_info.name)).or_insert_with(|| {
                names.push(domain.cloned().unwrap_or_else(|| host_info.name.to_string()));
                names.len() as u32 - 1
            })
        });
        Level { name: level.to_owned(), domains: domains.collect(), names }
    }

    fn pool(&self, rules: Rules<'_>) -> Pool {
        let mut best_first: Vec<u32> = match rules.hosts {
            [] => self.hosts().collect(),
            listed => {
                listed.iter().chain(rules.dr_hosts).filter_map(|host| self.host(host)).collect()
            }
        };
        let refusals = rules.refusals(&self.specs);
        best_first.retain(|host| refusals(&self.hosts[*host as usize]).is_empty());
        let mut sorted = best_first.clone();
        sorted.sort_unstable();
        Pool { best_first, sorted }
    }

    pub(super) fn service_info(&self, spec: &Service, pool: usize) -> ServiceInfo {
        let size = spec.size.iter().filter_map(|size| self.specs.sizes.get(size));
        let needs = size.flat_map(|size| &size.needs).chain(&spec.needs);
        ServiceInfo {
            name: spec.name.clone(),
            needs: self.shares(needs.map(|(name, amount)| (name, amount.0))),
            per_host: spec.per_host(),
            priority: spec.priority,
            evictable: spec.evictable,
            is_span: spec.topology == Topology::Span,
            is_machine: spec.machine.is_some(),
            stays_put: spec.orchestrate != Orchestrate::Ha || spec.topology == Topology::Promotable,
            rule: spec.placement.rule.clone(),
            primary_rule: spec.placement.primary_rule.clone(),
            needs_asking: !spec.placement.dr_hosts.is_empty()
                || spec.orchestrate == Orchestrate::Start,
            pool,
            constraints: Vec::new(),
            colocation_group: None,
            followers: Vec::new(),
        }
    }
}

/// The entries of these specs that name none of the known hosts.
pub fn unknown_hosts<'a>(
    services: impl Iterator<Item = &'a Service>,
    known: impl FnOnce() -> BTreeSet<&'a HostName>,
) -> Vec<ValidationError> {
    let known = LazyCell::new(known);
    let entries = services.flat_map(|service| {
        let path =
            |keys: &[&str]| -> Vec<String> { keys.iter().map(|key| key.to_string()).collect() };
        let overrides =
            service.overrides.iter().enumerate().map(move |(at, entry)| {
                (path(&["overrides", &at.to_string(), "hosts"]), &entry.hosts)
            });
        let lists = [
            (path(&["placement", "hosts"]), &service.placement.hosts),
            (path(&["placement", "dr_hosts"]), &service.placement.dr_hosts),
        ];
        let listed = lists.into_iter().chain(overrides).flat_map(|(path, hosts)| {
            hosts.iter().enumerate().map(move |entry| (path.clone(), entry))
        });
        let after = service.after.iter().enumerate().filter_map(move |(at, dependency)| {
            Some((
                path(&["after"]),
                (at, dependency.host.as_ref().filter(|host| host.as_str() != "localhost")?),
            ))
        });
        listed.chain(after).map(move |(path, entry)| ((service, path), entry))
    });
    let validation_error =
        |((service, path), (index, host)): ((&Service, Vec<String>), (usize, &HostName))| {
            let near = drover_model::suggest(host.as_str(), known.iter().map(|host| host.as_str()));
            let help = near.map(|near| format!("did you mean `{near}`?")).unwrap_or_else(|| {
                format!(
                    "join it, or give it a Host spec; the hosts are {}",
                    drover_model::listed(&*known)
                )
            });
            ValidationError {
                spec: SpecId::Service(service.name.clone()),
                path: [path, vec![index.to_string()]].concat(),
                message: format!("there is no host `{host}`"),
                help,
            }
        };
    entries.filter(|(_, (_, host))| !known.contains(host)).take(100).map(validation_error).collect()
}
