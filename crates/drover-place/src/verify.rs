//! Checks an answer against the problem's rules, plainly, and with no code of the search.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Answer, Member, Problem, Rule, RuleKind, Solution, Verdict};

pub fn check(
    problem: &Problem,
    Solution { hosts: answer, verdict }: &Solution,
) -> Result<(), String> {
    if answer.len() != problem.demands.len() {
        return Err("the answer does not match the demands".into());
    }
    let pools: Vec<BTreeSet<u32>> =
        problem.pools.iter().map(|pool| pool.hosts.iter().copied().collect()).collect();
    let mut free: Vec<Vec<u64>> = problem.hosts.iter().map(|host| host.free.clone()).collect();
    for (index, (demand, hosts)) in problem.demands.iter().zip(answer).enumerate() {
        if hosts.len() > demand.count || (*verdict == Verdict::Whole && hosts.len() < demand.count)
        {
            return Err(format!("demand {index} has {} instances", hosts.len()));
        }
        let mut held = BTreeMap::<u32, usize>::new();
        demand.fixed.iter().chain(hosts).for_each(|host| *held.entry(*host).or_default() += 1);
        for host in hosts {
            if !pools[demand.pool].contains(host) || held[host] > demand.per_host {
                return Err(format!("host {host} may not take demand {index}"));
            }
            for (free, need) in free[*host as usize].iter_mut().zip(&demand.needs) {
                *free =
                    free.checked_sub(*need).ok_or_else(|| format!("host {host} is overfull"))?;
            }
        }
    }
    match problem.rules.iter().position(|rule| !holds(rule, &problem.levels[rule.level], answer)) {
        Some(index) => Err(format!("rule {index} is broken")),
        None => Ok(()),
    }
}

fn holds(rule: &Rule, domains: &[u32], answer: &Answer) -> bool {
    let domains_of = |demand: usize| answer[demand].iter().map(|host| domains[*host as usize]);
    let inside: BTreeSet<usize> = rule.members.iter().flat_map(Member::demands).copied().collect();
    let used = || inside.iter().flat_map(|demand| domains_of(*demand)).collect::<BTreeSet<u32>>();
    match rule.kind {
        RuleKind::Together => used().len() <= 1,
        RuleKind::Exclusive => {
            let (used, outside) =
                (used(), (0..answer.len()).filter(|demand| !inside.contains(demand)));
            outside.flat_map(domains_of).all(|domain| !used.contains(&domain))
        }
        RuleKind::Apart => {
            let mut claimed = BTreeSet::new();
            rule.members.iter().all(|member| match member {
                Member::Each(demand) => domains_of(*demand).all(|domain| claimed.insert(domain)),
                Member::All(demands) => {
                    let own: BTreeSet<u32> =
                        demands.iter().flat_map(|demand| domains_of(*demand)).collect();
                    own.into_iter().all(|domain| claimed.insert(domain))
                }
            })
        }
    }
}

#[cfg(test)]
mod tests;
