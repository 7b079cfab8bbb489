//! Turns the instances to place into a problem for the solver, and its answer into moves.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::Policy;
use drover_place::{Answer, Demand, Host, Member, Pool, Problem, Rule};

use super::allocations::{Allocations, Moves, Wants};
use super::spec_index::{Slot, share};

/// An instance's number, and the host where it may stay.
type Wanted = (u32, Option<u32>);

pub struct Question {
    pub problem: Problem,
    /// For each demand: its service, and its instances in order.
    pub demands: Vec<(usize, Vec<Wanted>)>,
    /// For each of the problem's rules, the index of its constraint.
    pub constraints: Vec<usize>,
    /// For each of the problem's capacities, its index in the `SpecIndex`.
    pub capacities: Vec<usize>,
}

pub(super) fn build(allocations: &Allocations, wants: &Wants) -> Question {
    let spec_index = &allocations.spec_index;
    let mut demands = BTreeMap::<usize, Vec<_>>::new();
    for (slot, stay) in wants {
        let stay = stay.filter(|host| {
            spec_index.allows(slot.service, *host) && !allocations.must_leave(slot.service, *host)
        });
        let sharing = spec_index.services[slot.service].per_host > 1;
        // An instance on a closed host stays fixed: if the host were in the pool, siblings could be
        // placed there too.
        if !(sharing
            && stay.is_some_and(|host| !allocations.feasibility(slot.service).is_open(host)))
            && allocations.pin(*slot).is_none()
        {
            demands.entry(slot.service).or_default().push((slot.number, stay));
        }
    }
    let service_infos = || demands.keys().map(|service| &spec_index.services[*service]);
    let constraints: BTreeSet<_> = service_infos()
        .flat_map(|service| &service.constraints)
        .chain(&spec_index.exclusive)
        .collect();
    let constraints: Vec<_> = constraints
        .into_iter()
        .copied()
        .filter(|constraint| allocations.is_in_force(&spec_index.constraints[*constraint]))
        .collect();
    let mut capacities: BTreeSet<_> =
        service_infos().flat_map(|service| &service.needs).map(|entry| entry.0).collect();
    let weights = &spec_index.specs.cluster.placement.weights;
    if demands.keys().any(|service| policy_of(allocations, *service) == Policy::LeastLoaded) {
        let loads = |name: &String| weights.contains_key(name) || name == "cpu" || name == "memory";
        capacities.extend(
            (0..spec_index.capacities.len())
                .filter(|capacity| loads(&spec_index.capacities[*capacity])),
        );
    }
    let capacities: Vec<_> = capacities.into_iter().collect();
    for service in
        constraints.iter().flat_map(|constraint| spec_index.constraints[*constraint].services())
    {
        demands.entry(service).or_default();
    }
    let mut demands: Vec<_> = demands.into_iter().collect();
    // The numbers of services depend on their history, and an answer must not.
    demands.sort_by_key(|(service, _)| &spec_index.services[*service].name);

    let weight = |capacity: &usize| {
        weights
            .get(&spec_index.capacities[*capacity])
            .map_or(1.0, |amount| amount.0 as f64 / 1000.0)
    };
    let mut spread_over: Vec<_> = (1..spec_index.levels.len()).collect();
    spread_over.sort_by_key(|level| spec_index.levels[*level].names.len());
    let problem = Problem {
        weights: capacities.iter().map(weight).collect(),
        levels: spec_index.levels.iter().map(|level| level.domains.clone()).collect(),
        spread_over,
        ..Problem::default()
    };
    let mut question = Question { problem, demands, constraints, capacities };
    question.add_hosts(allocations);
    question.add_demands(allocations);
    question.add_rules(allocations);
    question
}

fn policy_of(allocations: &Allocations, service: usize) -> Policy {
    allocations.spec_index.policy(service).or(allocations.policy).unwrap_or(Policy::Pack)
}

impl Question {
    fn add_hosts(&mut self, allocations: &Allocations) {
        let spec_index = &allocations.spec_index;
        let width = self.capacities.len();
        let mut excluded = vec![0u128; spec_index.hosts.len() * width];
        let mut tenants: Vec<_> =
            spec_index.hosts().map(|host| allocations.tenants(host).len()).collect();
        for (service, wanted) in &self.demands {
            for (slot, host) in allocations.instances(*service) {
                tenants[host as usize] -= 1;
                let given_back = excluded[host as usize * width..].iter_mut().zip(&self.capacities);
                for (sum, capacity) in given_back.filter(|_| !is_fixed(wanted, slot)) {
                    *sum += u128::from(share(&spec_index.services[*service].needs, *capacity));
                }
            }
        }
        let hosts = spec_index.hosts().zip(spec_index.hosts.iter()).zip(tenants).map(
            |((host, host_info), tenants)| {
                let free = self.capacities.iter().zip(&excluded[host as usize * width..]);
                Host {
                    free: free
                        .map(|(capacity, excluded)| allocations.free(host, *capacity, *excluded))
                        .collect(),
                    total: self
                        .capacities
                        .iter()
                        .map(|capacity| share(&host_info.total, *capacity))
                        .collect(),
                    tenants,
                }
            },
        );
        self.problem.hosts = hosts.collect();
    }

    fn add_demands(&mut self, allocations: &Allocations) {
        let spec_index = &allocations.spec_index;
        let pools = &mut self.problem.pools;
        let mut shared = BTreeMap::new();
        for (service, wanted) in &self.demands {
            let service_info = &spec_index.services[*service];
            let feasibility = allocations.feasibility(*service);
            let policy = policy_of(allocations, *service);
            let present: Vec<u32> = wanted.iter().filter_map(|(_, stay)| *stay).collect();
            let is_ordinary = feasibility.is_ordinary();
            let is_open = |host| {
                (is_ordinary && allocations.is_open_to_all(host)) || feasibility.is_open(host)
            };
            let usable = |host: &u32| !service_info.is_span && is_open(*host);
            let kept: BTreeSet<u32> =
                present.iter().copied().filter(|host| !usable(host)).collect();
            let ranked = policy == Policy::Order;
            let mut add_pool = || {
                let allowed = spec_index.pools[service_info.pool].best_first.iter().copied();
                let hosts = allowed.filter(|host| usable(host) || kept.contains(host)).collect();
                pools.push(Pool { hosts, ranked });
                pools.len() - 1
            };
            let pool = if kept.is_empty() && !service_info.is_span && is_ordinary {
                *shared.entry((service_info.pool, ranked)).or_insert_with(add_pool)
            } else {
                add_pool()
            };
            let fixed = allocations.instances(*service).filter(|(slot, _)| is_fixed(wanted, *slot));
            self.problem.demands.push(Demand {
                count: wanted.len(),
                needs: self
                    .capacities
                    .iter()
                    .map(|capacity| share(&service_info.needs, *capacity))
                    .collect(),
                pool,
                per_host: service_info.per_host,
                present,
                fixed: fixed.map(|(_, host)| host).collect(),
                policy: match policy {
                    Policy::Order | Policy::Pack => drover_place::Policy::Pack,
                    Policy::Spread => drover_place::Policy::Spread,
                    Policy::LeastLoaded => drover_place::Policy::LeastLoaded,
                },
                priority: service_info.priority,
                evictable: service_info.evictable && allocations.is_movable(*service),
                anchored: matches!(spec_index.policy(*service), Some(Policy::Order | Policy::Pack)),
            });
        }
    }

    fn add_rules(&mut self, allocations: &Allocations) {
        let name = |service: &usize| &allocations.spec_index.services[*service].name;
        let demand = |service: &usize| {
            self.demands.partition_point(|(other, _)| name(other) < name(service))
        };
        let member = |member: &Member| match member {
            Member::Each(service) => Member::Each(demand(service)),
            Member::All(services) => {
                let demands: BTreeSet<_> = services.iter().map(demand).collect();
                Member::All(demands.into_iter().collect())
            }
        };
        let rules = self
            .constraints
            .iter()
            .map(|constraint| &allocations.spec_index.constraints[*constraint].rule);
        self.problem.rules = rules
            .map(|rule| Rule { members: rule.members.iter().map(member).collect(), ..*rule })
            .collect();
    }

    /// Turns the answer into moves. An instance stays on its host if the answer uses that host.
    pub fn read(&self, answer: &Answer) -> Moves {
        let mut moves = Vec::new();
        for (&(service, ref wanted), chosen) in self.demands.iter().zip(answer) {
            let mut spare = BTreeMap::<u32, usize>::new();
            chosen.iter().for_each(|host| *spare.entry(*host).or_default() += 1);
            let mut take = |host: &u32| {
                spare.get_mut(host).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
            };
            let stays: Vec<_> = wanted.iter().map(|(_, stay)| stay.filter(&mut take)).collect();
            let mut others = chosen.iter().copied().filter(take);
            let hosts = stays.into_iter().map(|stay| stay.or_else(|| others.next()));
            moves.extend(
                wanted
                    .iter()
                    .zip(hosts)
                    .map(|(&(number, _), host)| (Slot { service, number }, host)),
            );
        }
        moves.into_iter().collect()
    }
}

fn is_fixed(wanted: &[Wanted], slot: Slot) -> bool {
    wanted.binary_search_by_key(&slot.number, |(number, _)| *number).is_err()
}
