//! Answers placement questions about specs alone, with no cluster.
//!
//! A host has only the capacity that its spec declares, and a service runs where its `status` says.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Error, ErrorKind, Flaw, Group, GroupRule, Host, HostName, Service, ServiceName, SpecId, Specs,
    Topology, listed, word,
};
use drover_place::{Conflict, Demand, Limit, Member, Pool, Problem, Rule, RuleKind, Verdict};
use serde::Serialize;

#[derive(Debug, PartialEq, Serialize)]
pub struct Placement {
    pub placed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignments: Option<BTreeMap<ServiceName, Vec<HostName>>>,
    #[serde(flatten)]
    pub refusal: Option<Refusal>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Refusal {
    /// False when the limit ended the search instead.
    pub proved: bool,
    pub conflict: Vec<String>,
    pub reason: String,
}

pub fn place(specs: &Specs, limit: Limit<'_>) -> Result<Placement, Error> {
    let mut posing = Posing::new(specs);
    let problem = posing.problem();
    let flaws = [specs.flaws(), posing.flaws].concat();
    if !flaws.is_empty() {
        return Err(Error { flaws, ..ErrorKind::BadInput.because("the specs have errors") });
    }
    let solution = drover_place::solve(&problem, limit)
        .map_err(|fault| ErrorKind::Failed.because(format!("the solver broke a rule: {fault}")))?;
    let refusal = match solution.verdict {
        Verdict::Whole => None,
        Verdict::Impossible(conflict) => Some(explain(specs, &conflict)),
        Verdict::Unknown => {
            let reason = "the time ran out with neither a placement nor a proof that there is none"
                .to_owned();
            Some(Refusal { proved: false, conflict: Vec::new(), reason })
        }
    };
    let names = |hosts: Vec<u32>| {
        hosts.into_iter().map(|host| posing.hosts[host as usize].name.clone()).collect()
    };
    let assignments = refusal.is_none().then(|| {
        specs.services.keys().cloned().zip(solution.hosts.into_iter().map(names)).collect()
    });
    Ok(Placement { placed: refusal.is_none(), assignments, refusal })
}

fn explain(specs: &Specs, conflict: &Conflict) -> Refusal {
    let (services, groups): (Vec<_>, Vec<_>) =
        (specs.services.keys().collect(), specs.groups.values().collect());
    let services = conflict.demands.iter().map(|index| services[*index]);
    let groups = conflict.rules.iter().map(|index| groups[*index]);
    let mut reason = format!("the hosts cannot take {}", listed(services.clone()));
    if !conflict.rules.is_empty() {
        let rule = |group: &Group| {
            format!("group/{} ({} by {})", group.name, word(&group.rule), group.level)
        };
        reason += &format!(" under {}", listed(groups.clone().map(rule)));
    }
    reason += match (conflict.minimal, conflict.demands.len() + conflict.rules.len()) {
        (_, 1) => ", even with nothing else on them",
        (true, _) => "; without any one of these, the rest would fit",
        (false, _) => "; fewer of these may already be in conflict",
    };
    let ids = groups
        .map(|group| SpecId::Group(group.name.clone()))
        .chain(services.cloned().map(SpecId::Service));
    Refusal { proved: true, conflict: ids.map(|id| id.to_string()).collect(), reason }
}

/// Turns names into indices, in the order of the specs, and notes those that name nothing.
struct Posing<'a> {
    specs: &'a Specs,
    hosts: Vec<&'a Host>,
    services: Vec<&'a ServiceName>,
    flaws: Vec<Flaw>,
}

impl<'a> Posing<'a> {
    fn new(specs: &'a Specs) -> Self {
        Self {
            specs,
            hosts: specs.hosts.values().collect(),
            services: specs.services.keys().collect(),
            flaws: Vec::new(),
        }
    }

    fn problem(&mut self) -> Problem {
        let (specs, mut problem) = (self.specs, Problem::default());
        let capacities: BTreeSet<&String> =
            specs.services.values().flat_map(|service| service.needs.keys()).collect();
        let amounts = |amounts: &drover_model::Amounts| {
            capacities.iter().map(|name| amounts.get(*name).map_or(0, |amount| amount.0)).collect()
        };
        problem.hosts = self
            .hosts
            .iter()
            .map(|host| drover_place::Host { free: amounts(&host.capacity), tenants: 0 })
            .collect();

        let mut pools = BTreeMap::new();
        for service in specs.services.values() {
            let pool = *pools
                .entry((&service.placement.hosts, &service.placement.labels))
                .or_insert_with(|| {
                    problem.pools.push(self.pool(service));
                    problem.pools.len() - 1
                });
            let count = if service.topology == Topology::Span {
                problem.pools[pool].hosts.len()
            } else {
                service.target() as usize
            };
            // An instance on a host that the files leave out has lost that host.
            let present = service
                .status
                .iter()
                .flat_map(|status| &status.hosts)
                .filter_map(|host| self.host(host))
                .take(count)
                .collect();
            let per_host = service.placement.per_host.unwrap_or(1) as usize;
            problem.demands.push(Demand {
                count,
                needs: amounts(&service.needs),
                pool,
                per_host,
                present,
                fixed: Vec::new(),
            });
        }
        let mut levels = BTreeMap::new();
        for group in specs.groups.values() {
            let level = *levels.entry(&group.level).or_insert_with(|| {
                problem.levels.push(self.domains(group));
                problem.levels.len() - 1
            });
            problem.rules.push(self.rule(group, level));
        }
        problem
    }

    fn host(&self, name: &HostName) -> Option<u32> {
        self.hosts.binary_search_by_key(&name, |host| &host.name).ok().map(|index| index as u32)
    }

    fn flaw(&mut self, spec: SpecId, path: &[&str], Error { message, help, .. }: Error) {
        let help = if help.starts_with("did you mean") {
            help
        } else {
            "the Host specs must declare it".to_owned()
        };
        self.flaws.push(Flaw {
            spec,
            path: path.iter().map(|step| (*step).to_owned()).collect(),
            message,
            help,
        });
    }

    fn pool(&mut self, service: &Service) -> Pool {
        let placement = &service.placement;
        let mut hosts: Vec<u32> = if placement.hosts.is_empty() {
            (0..self.hosts.len() as u32).collect()
        } else {
            Vec::new()
        };
        for (index, name) in placement.hosts.iter().enumerate() {
            match self.host(name) {
                Some(host) => hosts.push(host),
                None if self.flaws.len() >= 100 => {}
                None => {
                    let unknown = Error::unknown(
                        "host",
                        name.as_str(),
                        self.specs.hosts.keys().map(HostName::as_str),
                    );
                    self.flaw(
                        SpecId::Service(service.name.clone()),
                        &["placement", "hosts", &index.to_string()],
                        unknown,
                    );
                }
            }
        }
        hosts.retain(|host| {
            placement
                .labels
                .iter()
                .all(|(key, value)| self.hosts[*host as usize].labels.get(key) == Some(value))
        });
        Pool { hosts, ranked: !placement.hosts.is_empty() }
    }

    /// A host that does not say where it is at this level is a domain of its own.
    fn domains(&mut self, group: &Group) -> Vec<u32> {
        let known: BTreeSet<&str> = self
            .hosts
            .iter()
            .flat_map(|host| host.location.keys())
            .map(String::as_str)
            .chain(["host"])
            .collect();
        if !known.contains(group.level.as_str()) {
            self.flaw(
                SpecId::Group(group.name.clone()),
                &["level"],
                Error::unknown("level", &group.level, known),
            );
        }
        let mut numbers = BTreeMap::new();
        let number = |host: &&'a Host| {
            let fresh = numbers.len() as u32;
            *numbers.entry(host.location.get(&group.level).ok_or(&host.name)).or_insert(fresh)
        };
        self.hosts.iter().map(number).collect()
    }

    fn rule(&self, group: &Group, level: usize) -> Rule {
        let demand = |service: &ServiceName| self.services.binary_search(&service).ok();
        let members = group.members.iter().filter_map(|member| match member.id() {
            SpecId::Group(inner) => {
                Some(Member::All(self.specs.beneath(&inner).iter().filter_map(demand).collect()))
            }
            SpecId::Service(service) => demand(&service).map(Member::Each),
            _ => None,
        });
        let kind = match group.rule {
            GroupRule::Together => RuleKind::Together,
            GroupRule::Apart => RuleKind::Apart,
            GroupRule::Exclusive => RuleKind::Exclusive,
        };
        Rule { kind, level, members: members.collect() }
    }
}
