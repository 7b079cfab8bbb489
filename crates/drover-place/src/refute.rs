//! Counting arguments, which show without a search that there is no placement.

use std::collections::BTreeSet;

use crate::board::Board;
use crate::pieces::NOWHERE;
use crate::{Demand, Member, Problem, Rule, RuleKind};

pub fn by_counting(problem: &Problem) -> bool {
    too_little_room(problem)
        || problem.demands.iter().any(|demand| too_few_hosts(problem, demand))
        || problem
            .rules
            .iter()
            .any(|rule| rule.is_hard(RuleKind::Apart) && too_few_domains(problem, rule))
}

fn too_little_room(problem: &Problem) -> bool {
    let wanted = || problem.demands.iter().filter(|demand| demand.count > 0);
    let mut is_usable = vec![false; problem.hosts.len()];
    for pool in wanted().map(|demand| demand.pool).collect::<BTreeSet<_>>() {
        problem.pools[pool].hosts.iter().for_each(|host| is_usable[*host as usize] = true);
    }
    (0..problem.capacities()).any(|dimension| {
        let usable = problem.hosts.iter().zip(&is_usable).filter(|(_, is_usable)| **is_usable);
        let room: u128 = usable.map(|(host, _)| u128::from(host.free[dimension])).sum();
        wanted()
            .map(|demand| u128::from(demand.needs[dimension]) * demand.count as u128)
            .sum::<u128>()
            > room
    })
}

fn too_few_hosts(problem: &Problem, demand: &Demand) -> bool {
    let mut fixed = demand.fixed.clone();
    let mut left = demand.count as u64;
    fixed.sort_unstable();
    for &host in &problem.pools[demand.pool].hosts {
        if left == 0 {
            break;
        }
        let held = fixed.partition_point(|other| *other <= host)
            - fixed.partition_point(|other| *other < host);
        let amounts = problem.hosts[host as usize].free.iter().zip(&demand.needs);
        let fits = amounts.filter_map(|(free, need)| free.checked_div(*need));
        left =
            left.saturating_sub(fits.fold(demand.per_host.saturating_sub(held) as u64, u64::min));
    }
    left > 0
}

fn too_few_domains(problem: &Problem, rule: &Rule) -> bool {
    let demands = &problem.demands;
    let domains = &problem.levels[rule.level];
    let new_domains = |member: &Member| match member {
        Member::Each(demand) => demands[*demand].count,
        Member::All(all) if all.iter().any(|demand| !demands[*demand].fixed.is_empty()) => 0,
        Member::All(all) => all.iter().any(|demand| demands[*demand].count > 0).into(),
    };
    let fixed = rule.demands().flat_map(|demand| &demands[demand].fixed);
    let mut seen: BTreeSet<u32> = fixed.map(|host| domains[*host as usize]).collect();
    let needed = seen.len() + rule.members.iter().map(new_domains).sum::<usize>();
    let pools: BTreeSet<usize> = rule.demands().map(|demand| demands[demand].pool).collect();
    let mut hosts = pools.into_iter().flat_map(|pool| &problem.pools[pool].hosts);
    seen.len() < needed
        && !hosts.any(|host| seen.insert(domains[*host as usize]) && seen.len() == needed)
}

/// Whether the pieces, which are nowhere, cannot all join what is on the board: they need more than
/// is left, or one of the `suspects` has no host even alone.
pub fn on_board(board: &mut Board<'_>, pieces: &[u32], suspects: &[u32]) -> bool {
    let too_little_room = (0..board.dimensions).any(|dimension| {
        let left = (0..board.on_host.len() as u32).map(|host| board.slack(host)[dimension].max(0));
        board.need_of(pieces, dimension) > left.sum()
    });
    too_little_room
        || suspects.iter().any(|&piece| {
            let has_host = board.pool(piece).hosts.iter().any(|host| board.try_place(piece, *host));
            board.shift(piece, NOWHERE);
            !has_host
        })
}
