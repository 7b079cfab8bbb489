//! Lists the faults that a cluster can have, and says which service must survive which.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{
    Driver, Error, FaultKind, FaultKinds, FenceMethod, HostName, Service, ServiceName, Specs,
    Topology,
};

use crate::rehearsal::{Domain, OUTSIDE_CONTROLLER, Rehearsal, Supposition, device_name};

/// The name under which the cases are counted that lose one host after another has come back.
pub const IN_A_ROW: &str = "host, then host";

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub supposition: Supposition,
    pub kind: FaultKind,
    /// It is the loss of a domain that has only fence devices, such as their switch.
    pub is_only_fencing: bool,
}

/// A fault that is over before those that are judged.
#[derive(Clone, Debug, PartialEq)]
pub struct Earlier {
    pub supposition: Supposition,
    pub at: Duration,
    /// Without this it lasts until all has settled.
    pub lasting: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Case {
    pub earlier: Vec<Earlier>,
    /// They happen together, and last.
    pub faults: Vec<Listed>,
}

impl Listed {
    /// The same loss or crash, of another host.
    pub fn on(&self, host: &HostName) -> Self {
        let domain = Domain::of_host(host);
        let supposition = if self.kind == FaultKind::Crash {
            Supposition::Crash(domain)
        } else {
            Supposition::Lose(domain)
        };
        Self { supposition, ..self.clone() }
    }

    /// The loss of a domain includes that of a host only if its level is among `of_hosts`.
    fn is_of(&self, kind: &FaultKind, of_hosts: &BTreeSet<String>) -> bool {
        match kind {
            FaultKind::Domain(level) if !of_hosts.contains(level) => *kind == self.kind,
            FaultKind::Fence if self.is_only_fencing => true,
            _ => kind.includes(&self.kind),
        }
    }
}

impl Case {
    pub fn name(&self) -> String {
        FaultKinds::from_iter(self.faults.iter().map(|fault| fault.kind.clone())).to_string()
    }

    pub fn suppositions(&self) -> Vec<Supposition> {
        self.faults.iter().map(|fault| fault.supposition.clone()).collect()
    }

    fn is_within(&self, required: &FaultKinds, of_hosts: &BTreeSet<String>) -> bool {
        let is_of = |fault: &Listed, kind| fault.is_of(kind, of_hosts);
        match (&self.faults[..], required.kinds()) {
            ([], _) => true,
            ([one], kinds) => kinds.iter().any(|kind| is_of(one, kind)),
            ([one, other], [first, second]) => {
                (is_of(one, first) && is_of(other, second))
                    || (is_of(one, second) && is_of(other, first))
            }
            _ => false,
        }
    }

    /// Plays the case on a copy of the cluster, until all has settled.
    pub fn play(&self, base: &Rehearsal) -> Result<Rehearsal, Error> {
        let mut rehearsal = base.clone();
        if !self.earlier.is_empty() {
            for Earlier { supposition, at, lasting } in &self.earlier {
                rehearsal.schedule(supposition, *at, *lasting)?;
            }
            let ends =
                self.earlier.iter().map(|earlier| earlier.at + earlier.lasting.unwrap_or_default());
            rehearsal.wait(ends.max().unwrap_or_default());
            rehearsal.settle();
            rehearsal.repair();
            rehearsal.settle();
            rehearsal.let_replicas_be_checked();
            rehearsal.begin_anew();
        }
        rehearsal.suppose(&self.suppositions())?;
        rehearsal.settle();
        Ok(rehearsal)
    }
}

/// What each service must survive.
pub struct Demands {
    by_service: BTreeMap<ServiceName, (Vec<FaultKinds>, Option<Duration>)>,
    all: BTreeSet<FaultKinds>,
    levels_of_hosts: BTreeSet<String>,
}

impl Demands {
    pub fn of(base: &Rehearsal) -> Result<Self, Error> {
        let specs = base.specs();
        let domains = Domain::all(specs);
        let levels: BTreeSet<_> = domains.iter().map(|domain| domain.level.as_str()).collect();
        let of_hosts = specs.hosts.values().flat_map(|host| host.location.keys().cloned());
        // The default comes from the Cluster, and stands for `host` where no host has that key.
        let levels_of_hosts = of_hosts.chain(specs.cluster.placement.survive.clone()).collect();
        let mut demands =
            Self { by_service: BTreeMap::new(), all: BTreeSet::new(), levels_of_hosts };
        for spec in specs.own_services() {
            let required = specs.must_survive(spec);
            let mut kinds = spec.survive.iter().flatten().flat_map(FaultKinds::kinds);
            if let Some(unknown) = kinds
                .find(|kind| matches!(kind, FaultKind::Domain(level) if !levels.contains(&**level)))
            {
                let known =
                    FaultKind::names().map(|name| name as &str).chain(levels.iter().copied());
                let mut error =
                    Error::not_found("kind of fault or key of `location`", unknown.name(), known);
                error.message =
                    format!("{} must survive what cannot happen: {}", spec.name, error.message);
                return Err(error.or_help("give the hosts that key in their `location`"));
            }
            demands.all.extend(required.iter().cloned());
            demands
                .by_service
                .insert(spec.name.clone(), (required, spec.max_downtime.map(|span| span.0)));
        }
        Ok(demands)
    }

    /// Whether some service must survive the case.
    pub fn has(&self, case: &Case) -> bool {
        self.all.iter().any(|required| case.is_within(required, &self.levels_of_hosts))
    }

    pub fn binds(&self, service: &ServiceName, case: &Case) -> bool {
        self.of_service(service)
            .iter()
            .any(|required| case.is_within(required, &self.levels_of_hosts))
    }

    pub fn includes(&self, service: &ServiceName, kinds: &FaultKinds) -> bool {
        let listed = |kind: &FaultKind| Listed {
            supposition: Supposition::Store,
            kind: kind.clone(),
            is_only_fencing: false,
        };
        self.binds(
            service,
            &Case { earlier: Vec::new(), faults: kinds.kinds().iter().map(listed).collect() },
        )
    }

    pub fn of_service(&self, service: &ServiceName) -> &[FaultKinds] {
        self.by_service.get(service).map_or(&[], |(required, _)| required)
    }

    pub fn max_downtime(&self, service: &ServiceName) -> Option<Duration> {
        self.by_service.get(service)?.1
    }

    /// The kind by which the failure of a host is asked for, if it is.
    pub fn host_failure(&self) -> Option<FaultKind> {
        let kinds = || self.all.iter().flat_map(FaultKinds::kinds);
        [FaultKind::Host, FaultKind::Crash]
            .into_iter()
            .find(|failure| kinds().any(|kind| kind.includes(failure)))
    }

    fn names(&self, kind: &FaultKind) -> bool {
        self.all.iter().any(|required| required.kinds().contains(kind))
    }
}

/// The cases that have one fault from each of these lists of the catalog.
pub struct Family(usize, Option<usize>);

/// Every single fault, in a list for each kind.
pub struct Catalog {
    lists: Vec<Vec<Listed>>,
    /// A crash is the milder form of a host's loss, so it is paired only if somebody asks for that.
    pairs_crashes: bool,
}

impl Catalog {
    pub fn of(base: &Rehearsal, demands: &Demands) -> Self {
        let specs = base.specs();
        let machines = base.sim().machines.iter().filter(|machine| machine.powered);
        let members: Vec<_> = machines
            .map(|machine| &machine.member)
            .filter(|member| member.peer.name.as_str() != OUTSIDE_CONTROLLER)
            .collect();
        let hosts: BTreeSet<_> = members.iter().map(|member| &member.peer.name).collect();
        let devices = |host: &HostName| {
            specs
                .hosts
                .get(host)
                .into_iter()
                .flat_map(|spec| &spec.fence)
                .flat_map(FenceMethod::devices)
        };
        let mut all = Vec::new();
        for &host in &hosts {
            all.push(Supposition::Lose(Domain::of_host(host)));
            let differs =
                demands.names(&FaultKind::Crash) || devices(host).any(|device| device.is_bmc());
            all.extend(differs.then(|| Supposition::Crash(Domain::of_host(host))));
            all.push(Supposition::Cut(host.clone(), None));
            all.extend(
                base.running()
                    .any(|service| base.runs_on(service).contains(host))
                    .then(|| Supposition::Drain(host.clone())),
            );
        }
        // Only heartbeats and replication pass between hosts.
        let voters =
            members.iter().filter(|member| member.role.votes()).map(|member| &member.peer.name);
        let mut links: BTreeSet<_> =
            voters.clone().flat_map(|voter| hosts.iter().map(move |host| (voter, *host))).collect();
        for spec in specs.own_services().filter(|spec| replicates(spec)) {
            let copies = base.runs_on(&spec.name);
            links.extend(
                copies.iter().flat_map(|one| copies.iter().map(move |other| (*one, *other))),
            );
        }
        let links: BTreeSet<_> = links
            .into_iter()
            .filter(|(one, other)| one != other)
            .map(|(one, other)| (one.min(other), one.max(other)))
            .collect();
        all.extend(
            links
                .into_iter()
                .map(|(one, other)| Supposition::Cut(one.clone(), Some(other.clone()))),
        );
        all.extend(voters.into_iter().next().map(|_| Supposition::Leader));
        all.push(Supposition::Store);
        let names: BTreeSet<_> = hosts
            .iter()
            .flat_map(|host| devices(host).map(|device| device_name(host, device)))
            .collect();
        all.extend(names.into_iter().map(Supposition::Device));
        all.extend(
            Domain::all(specs)
                .into_iter()
                .filter(|domain| !domain.is_host())
                .map(Supposition::Lose),
        );
        all.extend(base.running().flat_map(|service| {
            [Supposition::Stuck(service.clone()), Supposition::Rollout(service.clone())]
        }));

        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for (kind, supposition) in all.into_iter().filter_map(|each| Some((each.kind()?, each))) {
            let is_only_fencing = matches!(&supposition, Supposition::Lose(domain)
                if !hosts.iter().any(|host| domain.has_host(specs, host))
                    && !specs.pools.values().any(|pool| domain.has(specs, &pool.location)));
            lists.entry((kind.clone(), is_only_fencing)).or_default().push(Listed {
                supposition,
                kind,
                is_only_fencing,
            });
        }
        Self {
            lists: lists.into_values().collect(),
            pairs_crashes: demands.names(&FaultKind::Crash),
        }
    }

    pub fn all(&self) -> &[Vec<Listed>] {
        &self.lists
    }

    pub fn singles(&self) -> Vec<Family> {
        (0..self.lists.len()).map(|list| Family(list, None)).collect()
    }

    pub fn pairs(&self) -> Vec<Family> {
        let kind = |list: usize| &self.lists[list][0].kind;
        let lists = || {
            (0..self.lists.len())
                .filter(|list| self.pairs_crashes || *kind(*list) != FaultKind::Crash)
        };
        let pairs = lists().flat_map(|first| {
            lists().filter(move |second| first <= *second).map(move |second| (first, second))
        });
        let pairs = pairs
            .filter(|(first, second)| !(kind(*first).is_planned() && kind(*second).is_planned()));
        let mut families: Vec<_> =
            pairs.map(|(first, second)| Family(first, Some(second))).collect();
        families.retain(|family| self.count(family) > 0);
        // If the time runs out, more kinds are then covered whole.
        families.sort_by_key(|family| self.count(family));
        families
    }

    /// A case that is of the same kinds as all in the family.
    pub fn sample(&self, Family(first, second): &Family) -> Case {
        let faults = [first].into_iter().chain(second).map(|list| self.lists[*list][0].clone());
        Case { earlier: Vec::new(), faults: faults.collect() }
    }

    pub fn count(&self, &Family(first, second): &Family) -> usize {
        let count = self.lists[first].len();
        match second {
            None => count,
            Some(second) if second == first => count * (count - 1) / 2,
            Some(second) => count * self.lists[second].len(),
        }
    }

    pub fn cases(&self, &Family(first, second): &Family) -> impl Iterator<Item = Case> {
        self.lists[first].iter().enumerate().flat_map(move |(index, one)| {
            let others = second
                .map(|second| &self.lists[second][if second == first { index + 1 } else { 0 }..]);
            let pairs = others.into_iter().flatten().map(|other| vec![one.clone(), other.clone()]);
            let single = second.is_none().then(|| vec![one.clone()]);
            pairs.chain(single).map(|faults| Case { earlier: Vec::new(), faults })
        })
    }
}

/// The keys of `location` whose domains some service must be able to lose.
pub fn required_levels(specs: &Specs) -> BTreeSet<String> {
    let required = specs.own_services().flat_map(|spec| specs.must_survive(spec));
    let kinds = required.flat_map(|kinds| kinds.kinds().to_vec());
    kinds
        .filter_map(|kind| if let FaultKind::Domain(level) = kind { Some(level) } else { None })
        .collect()
}

/// These services, and all that they need at any remove.
pub fn with_all_needed<'a>(
    specs: &'a Specs,
    services: impl IntoIterator<Item = &'a ServiceName>,
) -> BTreeMap<&'a ServiceName, &'a Service> {
    let mut open = Vec::from_iter(services);
    let mut found = BTreeMap::new();
    while let Some(name) = open.pop() {
        if let Some(spec) =
            specs.services.get(name).filter(|spec| found.insert(name, *spec).is_none())
        {
            open.extend(spec.parents().chain(&spec.placement.requires));
        }
    }
    found
}

fn replicates(spec: &Service) -> bool {
    spec.topology == Topology::Promotable
        || spec
            .resources
            .iter()
            .any(|resource| matches!(resource.driver, Driver::Sync(_) | Driver::Volume(_)))
}
