//! Exhaustive search, and the counting arguments that spare it. Only these can say "impossible".

use std::collections::{BTreeMap, BTreeSet};

use crate::board::{Board, NOWHERE};
use crate::construct::hardest_first;
use crate::effort::Effort;
use crate::{Member, Problem, RuleKind};

/// Whether some count alone shows that there is no placement.
pub fn is_refuted(problem: &Problem) -> bool {
    let (demands, dimensions) =
        (&problem.demands, problem.hosts.first().map_or(0, |host| host.free.len()));
    let pool = |demand: usize| &problem.pools[demands[demand].pool].hosts;
    let too_few_hosts = (0..demands.len())
        .any(|it| demands[it].count > pool(it).len().saturating_mul(demands[it].per_host));

    let pools: BTreeSet<usize> =
        demands.iter().filter(|demand| demand.count > 0).map(|demand| demand.pool).collect();
    let usable: BTreeSet<u32> =
        pools.iter().flat_map(|pool| problem.pools[*pool].hosts.iter().copied()).collect();
    let too_little_room = (0..dimensions).any(|dimension| {
        let needed: u128 =
            demands.iter().map(|it| u128::from(it.needs[dimension]) * it.count as u128).sum();
        needed
            > usable
                .iter()
                .map(|host| u128::from(problem.hosts[*host as usize].free[dimension]))
                .sum()
    });

    let too_few_domains =
        problem.rules.iter().filter(|rule| rule.kind == RuleKind::Apart).any(|rule| {
            let claims = |member: &Member| match member {
                Member::Each(demand) => demands[*demand].count,
                Member::All(all) => all.iter().any(|demand| demands[*demand].count > 0).into(),
            };
            let (needed, mut domains) = (rule.members.iter().map(claims).sum(), BTreeSet::new());
            let mut hosts =
                rule.members.iter().flat_map(Member::demands).flat_map(|demand| pool(*demand));
            needed > 0
                && !hosts.any(|host| {
                    domains.insert(problem.levels[rule.level][*host as usize])
                        && domains.len() == needed
                })
        });
    too_few_hosts || too_little_room || too_few_domains
}

/// For each host, the one before it that nothing in the problem tells from it.
fn twins(problem: &Problem) -> Vec<u32> {
    let mut marks = vec![Vec::new(); problem.hosts.len()];
    for index in problem.demands.iter().map(|demand| demand.pool).collect::<BTreeSet<_>>() {
        problem.pools[index].hosts.iter().for_each(|host| marks[*host as usize].push((0, index)));
    }
    for (index, demand) in problem.demands.iter().enumerate() {
        demand.fixed.iter().for_each(|host| marks[*host as usize].push((1, index)));
    }
    for level in problem.rules.iter().map(|rule| rule.level).collect::<BTreeSet<_>>() {
        let mut sizes = BTreeMap::<u32, usize>::new();
        problem.levels[level].iter().for_each(|domain| *sizes.entry(*domain).or_default() += 1);
        // Hosts that are each alone in their domains can swap those too.
        let shared =
            marks.iter_mut().zip(&problem.levels[level]).filter(|(_, domain)| sizes[domain] > 1);
        shared.for_each(|(marks, domain)| marks.push((2 + level, *domain as usize)));
    }
    let mut last = BTreeMap::new();
    (0..)
        .zip(marks.iter().zip(&problem.hosts))
        .map(|(index, (marks, host))| last.insert((marks, &host.free), index).unwrap_or(NOWHERE))
        .collect()
}

/// Tries every way to place the pieces that are nowhere. It leaves them placed if it finds one, and
/// gives `None` if the effort runs out first.
pub fn search(board: &mut Board<'_>, effort: &mut Effort<'_>) -> Option<bool> {
    let (order, hosts) = (hardest_first(board), board.on_host.len() as u32);
    let mut twins = twins(board.problem);
    effort.spend(order.len() + twins.len() * 8);
    let is_empty = |board: &Board<'_>, host: u32| board.on_host[host as usize].is_empty();
    twins
        .iter_mut()
        .filter(|twin| **twin != NOWHERE && !is_empty(board, **twin))
        .for_each(|twin| *twin = NOWHERE);
    let alike = |a: u32, b: u32| match (
        &board.pieces[a as usize].parts[..],
        &board.pieces[b as usize].parts[..],
    ) {
        ([(a, _)], [(b, _)]) => a == b,
        _ => false,
    };
    let follows: Vec<bool> =
        (0..order.len()).map(|depth| depth > 0 && alike(order[depth - 1], order[depth])).collect();

    let (mut depth, mut from) = (0, 0);
    while let Some(&piece) = order.get(depth) {
        if effort.is_spent() {
            order[..depth].iter().for_each(|&piece| _ = board.shift(piece, NOWHERE));
            return None;
        }
        // Instances that are alike take their hosts in order, and of empty twins the first will do.
        let first = if follows[depth] {
            from.max(board.pieces[order[depth - 1] as usize].host)
        } else {
            from
        };
        let found = (first..hosts).find(|&host| {
            let twin = twins[host as usize];
            !(twin != NOWHERE && is_empty(board, twin) && is_empty(board, host))
                && board.try_place(piece, host)
        });
        effort.spend((found.unwrap_or(hosts) - first) as usize * 4 + 4);
        if found.is_some() {
            (depth, from) = (depth + 1, 0);
        } else if depth == 0 {
            return board.is_exact.then_some(false);
        } else {
            depth -= 1;
            from = board.pieces[order[depth] as usize].host + 1;
            board.shift(order[depth], NOWHERE);
        }
    }
    Some(true)
}
