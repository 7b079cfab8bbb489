//! Turns the instances in question into a problem for the solver, and its answer into moves.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::Policy;
use drover_place::{Answer, Demand, Host, Member, Pool, Problem, Rule};

use super::allocations::{Books, Moves, Wants};
use super::spec_index::{Slot, share};

/// An instance's number, and the host where it may stay.
type Wanted = (u32, Option<u32>);

pub struct Question {
    pub problem: Problem,
    /// For each demand: its service, and its instances in order.
    pub demands: Vec<(usize, Vec<Wanted>)>,
    /// For each rule, its tie.
    pub ties: Vec<usize>,
    /// For each of the problem's capacities, the fleet's.
    pub capacities: Vec<usize>,
}

pub(super) fn build(books: &Books, wants: &Wants) -> Question {
    let fleet = &books.fleet;
    let mut demands = BTreeMap::<usize, Vec<_>>::new();
    for (slot, stay) in wants {
        let stay = stay.filter(|host| fleet.allows(slot.service, *host));
        let sharing = fleet.profiles[slot.service].per_host > 1;
        // A pool cannot tell those who are on a closed host from those who would join them.
        if !(sharing && stay.is_some_and(|host| !books.room(slot.service).is_open(host)))
            && books.pin(*slot).is_none()
        {
            demands.entry(slot.service).or_default().push((slot.number, stay));
        }
    }
    let profiles = || demands.keys().map(|service| &fleet.profiles[*service]);
    let ties: BTreeSet<_> = profiles().flat_map(|it| &it.ties).chain(&fleet.exclusive).collect();
    let ties: Vec<_> =
        ties.into_iter().copied().filter(|it| books.is_in_force(&fleet.ties[*it])).collect();
    let mut capacities: BTreeSet<_> = profiles().flat_map(|it| &it.needs).map(|it| it.0).collect();
    let weights = &fleet.specs.cluster.placement.weights;
    if demands.keys().any(|service| policy_of(books, *service) == Policy::LeastLoaded) {
        let loads = |name: &String| weights.contains_key(name) || name == "cpu" || name == "memory";
        capacities.extend((0..fleet.capacities.len()).filter(|it| loads(&fleet.capacities[*it])));
    }
    let capacities: Vec<_> = capacities.into_iter().collect();
    for service in ties.iter().flat_map(|tie| fleet.ties[*tie].services()) {
        demands.entry(service).or_default();
    }
    let demands: Vec<_> = demands.into_iter().collect();

    let weight =
        |it: &usize| weights.get(&fleet.capacities[*it]).map_or(1.0, |it| it.0 as f64 / 1000.0);
    let mut spread_over: Vec<_> = (1..fleet.levels.len()).collect();
    spread_over.sort_by_key(|level| fleet.levels[*level].names.len());
    let problem = Problem {
        weights: capacities.iter().map(weight).collect(),
        levels: fleet.levels.iter().map(|level| level.domains.clone()).collect(),
        spread_over,
        ..Problem::default()
    };
    let mut question = Question { problem, demands, ties, capacities };
    question.add_hosts(books);
    question.add_demands(books);
    question.add_rules(books);
    question
}

fn policy_of(books: &Books, service: usize) -> Policy {
    books.fleet.policy(service).or(books.policy).unwrap_or(Policy::Pack)
}

impl Question {
    fn add_hosts(&mut self, books: &Books) {
        let (fleet, width) = (&books.fleet, self.capacities.len());
        let mut lifted = vec![0u128; fleet.sites.len() * width];
        let mut tenants: Vec<_> = fleet.hosts().map(|host| books.tenants(host).len()).collect();
        for (service, wanted) in &self.demands {
            for (slot, host) in books.instances(*service) {
                tenants[host as usize] -= 1;
                let given_back = lifted[host as usize * width..].iter_mut().zip(&self.capacities);
                for (sum, capacity) in given_back.filter(|_| !is_fixed(wanted, slot)) {
                    *sum += u128::from(share(&fleet.profiles[*service].needs, *capacity));
                }
            }
        }
        let hosts = fleet.hosts().zip(&fleet.sites).zip(tenants).map(|((host, site), tenants)| {
            let free = self.capacities.iter().zip(&lifted[host as usize * width..]);
            Host {
                free: free.map(|(capacity, lifted)| books.free(host, *capacity, *lifted)).collect(),
                total: self.capacities.iter().map(|it| share(&site.total, *it)).collect(),
                tenants,
            }
        });
        self.problem.hosts = hosts.collect();
    }

    fn add_demands(&mut self, books: &Books) {
        let (fleet, pools, mut shared) = (&books.fleet, &mut self.problem.pools, BTreeMap::new());
        for (service, wanted) in &self.demands {
            let (profile, room, policy) =
                (&fleet.profiles[*service], books.room(*service), policy_of(books, *service));
            let present: Vec<u32> = wanted.iter().filter_map(|(_, stay)| *stay).collect();
            let usable = |host: &u32| !profile.is_span && room.is_open(*host);
            let kept: BTreeSet<u32> =
                present.iter().copied().filter(|host| !usable(host)).collect();
            let ranked = policy == Policy::Order;
            let mut add_pool = || {
                let allowed = fleet.pools[profile.pool].best_first.iter().copied();
                let hosts = allowed.filter(|host| usable(host) || kept.contains(host)).collect();
                pools.push(Pool { hosts, ranked });
                pools.len() - 1
            };
            let pool = match kept.is_empty() && !profile.is_span && room.is_ordinary() {
                true => *shared.entry((profile.pool, ranked)).or_insert_with(add_pool),
                false => add_pool(),
            };
            let fixed = books.instances(*service).filter(|(slot, _)| is_fixed(wanted, *slot));
            self.problem.demands.push(Demand {
                count: wanted.len(),
                needs: self.capacities.iter().map(|it| share(&profile.needs, *it)).collect(),
                pool,
                per_host: profile.per_host,
                present,
                fixed: fixed.map(|(_, host)| host).collect(),
                policy: match policy {
                    Policy::Order | Policy::Pack => drover_place::Policy::Pack,
                    Policy::Spread => drover_place::Policy::Spread,
                    Policy::LeastLoaded => drover_place::Policy::LeastLoaded,
                },
                priority: profile.priority,
                evictable: profile.evictable && books.is_movable(*service),
                anchored: matches!(fleet.policy(*service), Some(Policy::Order | Policy::Pack)),
            });
        }
    }

    fn add_rules(&mut self, books: &Books) {
        let demand = |service: &usize| self.demands.partition_point(|(other, _)| other < service);
        let member = |member: &Member| match member {
            Member::Each(service) => Member::Each(demand(service)),
            Member::All(services) => Member::All(services.iter().map(demand).collect()),
        };
        let rules = self.ties.iter().map(|tie| &books.fleet.ties[*tie].rule);
        self.problem.rules = rules
            .map(|rule| Rule { members: rule.members.iter().map(member).collect(), ..*rule })
            .collect();
    }

    /// Gives each instance its own host where the answer has it, and the rest to the others.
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
