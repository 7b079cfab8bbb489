//! Refuses a problem whose indices or lengths do not match, so that the rest can trust them.

use crate::{Member, Problem};

/// Of instances, and of a level's domains. It keeps every count and sum far from overflow.
const MOST: usize = 1 << 24;

pub fn check(problem: &Problem) -> Result<(), String> {
    let Problem { hosts, weights, levels, spread_over, pools, demands, rules } = problem;
    let capacities = problem.capacities();
    let are_below = |list: &[u32], end: usize| {
        list.iter().copied().max().is_none_or(|last| (last as usize) < end)
    };
    each("host", hosts, |host| host.free.len() == capacities && host.total.len() == capacities)?;
    each("weight", weights, |weight| weight.is_finite() && *weight >= 0.0)?;
    each("level", levels, |domains| domains.len() == hosts.len() && are_below(domains, MOST))?;
    each("spread level", spread_over, |level| *level < levels.len())?;
    each("pool", pools, |pool| are_below(&pool.hosts, hosts.len()))?;
    each("demand", demands, |demand| {
        (hosts.is_empty() || demand.needs.len() == capacities)
            && demand.pool < pools.len()
            && are_below(&demand.fixed, hosts.len())
    })?;
    each("rule", rules, |rule| {
        rule.level < levels.len()
            && (!rule.is_one_way() || rule.members.len() == 2)
            && rule.members.iter().flat_map(Member::demands).all(|demand| *demand < demands.len())
    })?;
    let instances: u128 =
        demands.iter().map(|demand| demand.count as u128 + demand.fixed.len() as u128).sum();
    if instances > MOST as u128 {
        return Err(format!("{instances} instances are more than the {MOST} that can be placed"));
    }
    Ok(())
}

pub fn check_all_present(problem: &Problem) -> Result<(), String> {
    each("the list of present hosts of demand", &problem.demands, |demand| {
        demand.present.len() == demand.count
            && demand.present.iter().all(|host| (*host as usize) < problem.hosts.len())
    })
}

fn each<T>(name: &str, items: &[T], is_sound: impl Fn(&T) -> bool) -> Result<(), String> {
    match items.iter().position(|item| !is_sound(item)) {
        Some(index) => Err(format!("{name} {index} does not match the rest of the problem")),
        None => Ok(()),
    }
}
