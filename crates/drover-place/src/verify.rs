//! Checks an answer against the problem's rules, plainly, and with no code of the search.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Answer, Member, Move, Problem, Rebalancing, Rule, RuleKind, Solution, Verdict};

pub fn solution(problem: &Problem, Solution { hosts, verdict }: &Solution) -> Result<(), String> {
    let layout = Layout::checked(problem, hosts, *verdict == Verdict::Whole)?;
    layout.hard_rules_hold(|rule| layout.breaches(rule, Excused::Fixed).is_empty())
}

pub fn partial(problem: &Problem, answer: &Answer) -> Result<(), String> {
    let layout = Layout::checked(problem, answer, false)?;
    layout.hard_rules_hold(|rule| {
        let holds = || layout.breaches(rule, Excused::Staying).is_empty();
        let is_complete = |demand_index: &usize| {
            answer[*demand_index].len() == problem.demands[*demand_index].count
        };
        match rule.kind {
            RuleKind::Together
                if named(rule)
                    .iter()
                    .all(|demand_index| layout.arrivals(*demand_index).is_empty()) =>
            {
                true
            }
            RuleKind::Together => named(rule).iter().all(is_complete) && holds(),
            _ => holds(),
        }
    })?;
    nobody_is_wronged(problem, answer)
}

/// From a valid start, a present instance leaves its host only for a reason.
fn nobody_is_wronged(problem: &Problem, answer: &Answer) -> Result<(), String> {
    let demands = &problem.demands;
    let needy = demands.iter().filter(|demand| demand.present.len() < demand.count);
    let highest = needy.map(|demand| demand.priority).max().unwrap_or(0);
    let together = problem
        .rules
        .iter()
        .filter(|rule| rule.kind == RuleKind::Together && rule.weight.is_none());
    let tied: BTreeSet<usize> = together.flat_map(named).collect();
    let is_wronged = |index: &usize| {
        let demand = &demands[*index];
        let hosts = &answer[*index];
        let must_yield = demand.evictable && demand.priority < highest;
        let may_move = tied.contains(index) && hosts.len() == demand.count;
        !must_yield && !may_move && !without(&demand.present, hosts).is_empty()
    };
    let Some(index) = (0..demands.len()).find(is_wronged) else { return Ok(()) };
    let hosts = demands.iter().map(|demand| demand.present.clone()).collect();
    match solution(problem, &Solution { hosts, verdict: Verdict::Unknown }) {
        Ok(()) => Err(format!("demand {index} loses its place for no reason")),
        Err(_) => Ok(()),
    }
}

pub fn rebalancing(problem: &Problem, most_moves: usize, plan: &Rebalancing) -> Result<(), String> {
    if plan.steps.iter().map(Vec::len).sum::<usize>() > most_moves {
        return Err(format!("there are more than {most_moves} moves"));
    }
    let mut unmoved: Answer = problem.demands.iter().map(|demand| demand.present.clone()).collect();
    let mut layout = Layout::new(problem, &unmoved);
    let mut rules_of = vec![Vec::new(); unmoved.len()];
    let mut exclusive = Vec::new();
    for (index, rule) in problem.rules.iter().enumerate().filter(|(_, rule)| rule.weight.is_none())
    {
        named(rule).into_iter().for_each(|demand| rules_of[demand].push(index));
        exclusive.extend((rule.kind == RuleKind::Exclusive).then(|| (index, named(rule))));
    }
    for (number, step) in plan.steps.iter().enumerate() {
        let fault = |fault: String| format!("at step {number}, {fault}");
        let mut touched = BTreeSet::new();
        for &Move { demand, from, to } in step {
            let at =
                unmoved.get(demand).and_then(|hosts| hosts.iter().position(|host| *host == from));
            let Some(at) = at.filter(|_| from != to && layout.is_in_pool(demand, to)) else {
                return Err(fault(format!("demand {demand} cannot move from {from} to {to}")));
            };
            unmoved[demand].swap_remove(at);
            touched.extend(&rules_of[demand]);
            for (index, inside) in &exclusive {
                let domains = &problem.levels[problem.rules[*index].level];
                let mut hosts = inside.iter().flat_map(|demand_index| {
                    layout.hosts[*demand_index].iter().chain(&problem.demands[*demand_index].fixed)
                });
                touched.extend(
                    hosts
                        .any(|host| domains[*host as usize] == domains[to as usize])
                        .then_some(*index),
                );
            }
        }
        let breaches = |layout: &Layout<'_>, index: usize| {
            layout.breaches(&problem.rules[index], Excused::Nobody)
        };
        let before: Vec<_> = touched.iter().map(|index| breaches(&layout, *index)).collect();
        step.iter().for_each(|step| layout.add(step.demand, step.to));
        step.iter().try_for_each(|step| layout.has_room(step.demand, step.to)).map_err(fault)?;
        step.iter().for_each(|step| layout.remove(step.demand, step.from));
        step.iter().try_for_each(|step| layout.may_hold(step.demand, step.to)).map_err(fault)?;
        for (index, before) in touched.into_iter().zip(before) {
            if breaches(&layout, index)
                .iter()
                .any(|(domain, count)| before.get(domain) < Some(count))
            {
                return Err(fault(format!("rule {index} is broken")));
            }
        }
    }
    Ok(())
}

fn named(rule: &Rule) -> BTreeSet<usize> {
    rule.members.iter().flat_map(Member::demands).copied().collect()
}

/// What is left of `hosts` when each of `others` takes away one that equals it.
fn without(hosts: &[u32], others: &[u32]) -> Vec<u32> {
    if others.starts_with(hosts) {
        return Vec::new();
    }
    let mut spare = BTreeMap::<u32, isize>::new();
    others.iter().for_each(|host| *spare.entry(*host).or_default() += 1);
    let is_left = |host: &u32| {
        spare.get_mut(host).is_none_or(|isize| std::mem::replace(isize, *isize - 1) <= 0)
    };
    hosts.iter().copied().filter(is_left).collect()
}

/// Which first members of a one-way rule it does not bind.
#[derive(Clone, Copy, PartialEq)]
enum Excused {
    Nobody,
    /// Fixed ones need not have what they require.
    Fixed,
    /// All that get no new host.
    Staying,
}

/// Instances in one domain.
#[derive(Clone, Copy, Default)]
struct Count {
    all: u128,
    fixed: u128,
}

impl Count {
    /// Pairs of one from each, but for those of two fixed ones.
    fn pairs(self, other: Self) -> u128 {
        self.all * other.all - self.fixed * other.fixed
    }

    fn less(self, part: Self) -> Self {
        Self { all: self.all - part.all, fixed: self.fixed - part.fixed }
    }

    fn add(&mut self, count: usize, is_fixed: bool) {
        self.all += count as u128;
        self.fixed += if is_fixed { count as u128 } else { 0 };
    }
}

struct Layout<'a> {
    problem: &'a Problem,
    pools: Vec<Vec<u32>>,
    /// By demand, in order.
    hosts: Answer,
    /// By host, then by capacity.
    used: Vec<u128>,
    /// For each level that has an exclusive rule, everything in each domain.
    everything: BTreeMap<usize, BTreeMap<u32, Count>>,
}

impl<'a> Layout<'a> {
    fn new(problem: &'a Problem, answer: &Answer) -> Self {
        let mut pools: Vec<Vec<u32>> =
            problem.pools.iter().map(|pool| pool.hosts.clone()).collect();
        pools.iter_mut().for_each(|hosts| hosts.sort_unstable());
        let mut everything = BTreeMap::new();
        for rule in problem.rules.iter().filter(|rule| rule.kind == RuleKind::Exclusive) {
            everything.entry(rule.level).or_insert_with(|| {
                let tenants = problem.hosts.iter().map(|host| host.tenants).enumerate();
                let fixed = problem
                    .demands
                    .iter()
                    .flat_map(|demand| &demand.fixed)
                    .map(|other| (*other as usize, 1));
                let mut counts = BTreeMap::<u32, Count>::new();
                for (host, count) in tenants.chain(fixed) {
                    counts.entry(problem.levels[rule.level][host]).or_default().add(count, true);
                }
                counts
            });
        }
        let used = vec![0; problem.hosts.len() * problem.capacities()];
        let mut layout =
            Self { problem, pools, hosts: vec![Vec::new(); answer.len()], used, everything };
        for (demand, hosts) in answer.iter().enumerate() {
            hosts.iter().for_each(|host| layout.add(demand, *host));
        }
        layout
    }

    /// The layout of an answer in which each instance may be where it is, rules aside.
    fn checked(problem: &'a Problem, answer: &Answer, is_whole: bool) -> Result<Self, String> {
        if answer.len() != problem.demands.len()
            || answer.iter().flatten().any(|other| *other as usize >= problem.hosts.len())
        {
            return Err("the answer does not match the problem".into());
        }
        let layout = Self::new(problem, answer);
        for (index, (demand, hosts)) in problem.demands.iter().zip(answer).enumerate() {
            if hosts.len() > demand.count || (is_whole && hosts.len() < demand.count) {
                return Err(format!("demand {index} has {} instances", hosts.len()));
            }
            for &host in hosts {
                layout.may_hold(index, host).and_then(|()| layout.has_room(index, host))?;
            }
        }
        Ok(layout)
    }

    fn add(&mut self, demand: usize, host: u32) {
        let hosts = &mut self.hosts[demand];
        hosts.insert(hosts.partition_point(|other| *other <= host), host);
        self.book(demand, host, |count, by| *count += by);
    }

    fn remove(&mut self, demand: usize, host: u32) {
        let hosts = &mut self.hosts[demand];
        hosts.remove(hosts.partition_point(|other| *other < host));
        self.book(demand, host, |count, by| *count -= by);
    }

    fn book(&mut self, demand: usize, host: u32, change: fn(&mut u128, u128)) {
        let needs = &self.problem.demands[demand].needs;
        for (used, need) in self.used[host as usize * needs.len()..].iter_mut().zip(needs) {
            change(used, (*need).into());
        }
        for (level, counts) in &mut self.everything {
            change(
                &mut counts.entry(self.problem.levels[*level][host as usize]).or_default().all,
                1,
            );
        }
    }

    fn is_in_pool(&self, demand: usize, host: u32) -> bool {
        self.pools[self.problem.demands[demand].pool].binary_search(&host).is_ok()
    }

    fn may_hold(&self, demand: usize, host: u32) -> Result<(), String> {
        let spec = &self.problem.demands[demand];
        let hosts = &self.hosts[demand];
        let placed = hosts.partition_point(|other| *other <= host)
            - hosts.partition_point(|other| *other < host);
        let fixed = spec.fixed.iter().filter(|other| **other == host).count();
        if self.is_in_pool(demand, host) && placed + fixed <= spec.per_host {
            Ok(())
        } else {
            Err(format!("host {host} may not take demand {demand}"))
        }
    }

    fn has_room(&self, demand: usize, host: u32) -> Result<(), String> {
        let needs = &self.problem.demands[demand].needs;
        let free = &self.problem.hosts[host as usize].free;
        let mut amounts = self.used[host as usize * needs.len()..].iter().zip(free).zip(needs);
        if amounts.any(|((used, free), need)| *need > 0 && *used > u128::from(*free)) {
            Err(format!("host {host} is overfull"))
        } else {
            Ok(())
        }
    }

    fn arrivals(&self, demand: usize) -> Vec<u32> {
        without(&self.hosts[demand], &self.problem.demands[demand].present)
    }

    fn hard_rules_hold(&self, holds: impl Fn(&Rule) -> bool) -> Result<(), String> {
        match self.problem.rules.iter().position(|rule| rule.weight.is_none() && !holds(rule)) {
            Some(index) => Err(format!("rule {index} is broken")),
            None => Ok(()),
        }
    }

    fn count<'d>(
        &self,
        level: usize,
        demands: impl IntoIterator<Item = &'d usize>,
    ) -> BTreeMap<u32, Count> {
        let mut counts = BTreeMap::<u32, Count>::new();
        for &demand in demands {
            for (hosts, is_fixed) in
                [(&self.hosts[demand], false), (&self.problem.demands[demand].fixed, true)]
            {
                for &host in hosts {
                    counts
                        .entry(self.problem.levels[level][host as usize])
                        .or_default()
                        .add(1, is_fixed);
                }
            }
        }
        counts
    }

    /// How badly the rule is broken in each domain where it is.
    fn breaches(&self, rule: &Rule, excused: Excused) -> BTreeMap<u32, u128> {
        let level = rule.level;
        let mut breaches = BTreeMap::new();
        let mut note = |domain: u32, count: u128| {
            if count > 0 {
                *breaches.entry(domain).or_default() += count;
            }
        };
        match rule.kind {
            RuleKind::Together => {
                let counts = self.count(level, &named(rule));
                let all = counts.values().map(|count| count.all).sum();
                let all = Count { all, fixed: counts.values().map(|count| count.fixed).sum() };
                counts.values().for_each(|here| note(0, here.pairs(all.less(*here))));
            }
            RuleKind::Exclusive => {
                for (domain, inside) in self.count(level, &named(rule)) {
                    note(domain, inside.pairs(self.everything[&level][&domain].less(inside)));
                }
            }
            RuleKind::Apart => {
                let all = self.count(level, rule.members.iter().flat_map(Member::demands));
                for member in
                    rule.members.iter().filter(|_| all.values().any(|count| count.all > 1))
                {
                    for (domain, own) in self.count(level, member.demands()) {
                        note(domain, own.pairs(all[&domain].less(own)));
                        if matches!(member, Member::Each(_)) {
                            note(domain, own.pairs(own) - (own.all - own.fixed));
                        }
                    }
                }
            }
            RuleKind::Requires | RuleKind::Avoids => {
                let [mut firsts, seconds] =
                    [0, 1].map(|side| self.count(level, rule.members[side].demands()));
                if excused == Excused::Staying {
                    firsts.clear();
                    for host in
                        rule.members[0].demands().iter().flat_map(|demand| self.arrivals(*demand))
                    {
                        firsts
                            .entry(self.problem.levels[level][host as usize])
                            .or_default()
                            .add(1, false);
                    }
                }
                for (domain, first) in firsts {
                    match (rule.kind, seconds.get(&domain)) {
                        (RuleKind::Avoids, Some(second)) => note(domain, first.pairs(*second)),
                        (RuleKind::Requires, None) if excused == Excused::Nobody => {
                            note(domain, first.all)
                        }
                        (RuleKind::Requires, None) => note(domain, first.all - first.fixed),
                        _ => {}
                    }
                }
            }
        }
        breaches
    }
}

/// Twice the weighted breaches of soft rules.
#[cfg(test)]
pub fn soft_cost(problem: &Problem, answer: &Answer) -> u128 {
    let layout = Layout::new(problem, answer);
    let cost = |rule: &Rule| {
        let twice = matches!(rule.kind, RuleKind::Together | RuleKind::Apart);
        let breaches: u128 = layout.breaches(rule, Excused::Fixed).values().sum();
        breaches * u128::from(rule.weight.unwrap_or(0)) * if twice { 1 } else { 2 }
    };
    problem.rules.iter().map(cost).sum()
}
