//! Cuts demands into pieces, the things that a search moves, and finds which demands rules tie.

use rustc_hash::FxHashMap;

use crate::board::Aim;
use crate::{Problem, Rule, RuleKind};

pub const NOWHERE: u32 = u32::MAX;

/// One instance, or several that must share a host.
#[derive(Clone)]
pub struct Piece {
    pub parts: Vec<Part>,
    /// It holds a present instance's place until all that `Together` ties to it has a host.
    pub is_stand_in: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Part {
    pub demand: usize,
    /// The host that the instance is on now, or `NOWHERE`.
    pub home: u32,
}

pub fn cut(problem: &Problem, aim: Aim) -> Vec<Piece> {
    // A rebalance starts from where things are, even if that splits a set.
    let glued =
        if aim == Aim::Rebalance { vec![None; problem.demands.len()] } else { glued(problem) };
    let together = tied(problem, |rule| aim == Aim::Partial && rule.is_hard(RuleKind::Together));
    let mut pieces = Vec::new();
    let mut piece_of_set = FxHashMap::default();
    for (index, demand) in problem.demands.iter().enumerate() {
        let homes = demand.present.iter().copied().chain(std::iter::repeat(NOWHERE));
        for home in homes.take(demand.count) {
            let part = Part { demand: index, home };
            let piece = glued[index]
                .map_or(pieces.len(), |set| *piece_of_set.entry(set).or_insert(pieces.len()));
            match pieces.get_mut(piece) {
                Some(Piece { parts, .. }) => parts.push(part),
                None => pieces.push(Piece { parts: vec![part], is_stand_in: false }),
            }
            if together[index].is_some() && home != NOWHERE {
                pieces.push(Piece { parts: vec![part], is_stand_in: true });
            }
        }
    }
    pieces
}

/// For each demand, the set whose instances must all share a host.
pub fn glued(problem: &Problem) -> Vec<Option<usize>> {
    let is_hosts = |domains: &Vec<u32>| (0..).zip(domains).all(|(host, domain)| host == *domain);
    let host_levels: Vec<bool> = problem.levels.iter().map(is_hosts).collect();
    tied(problem, |rule| rule.is_hard(RuleKind::Together) && host_levels[rule.level])
}

/// For each demand, the set into which such rules tie its instances.
pub fn tied(problem: &Problem, ties: impl Fn(&Rule) -> bool) -> Vec<Option<usize>> {
    // A demand without instances joins nothing, though two rules may name it.
    let has_instances = |demand: &usize| problem.demands[*demand].count > 0;
    let rules = problem.rules.iter().filter(|rule| ties(rule));
    joined(problem.demands.len(), rules.map(|rule| rule.demands().filter(has_instances)))
}

/// Sorts demands into sets, such that those of each list are in one set.
pub fn joined(
    demands: usize,
    lists: impl Iterator<Item = impl Iterator<Item = usize>>,
) -> Vec<Option<usize>> {
    fn root(parents: &mut [Option<usize>], mut demand: usize) -> usize {
        while let Some(parent) = parents[demand].filter(|parent| *parent != demand) {
            parents[demand] = parents[parent];
            demand = parent;
        }
        demand
    }
    let mut parents = vec![None; demands];
    for list in lists {
        let mut first = None;
        for demand in list {
            let own = root(&mut parents, demand);
            parents[own] = Some(*first.get_or_insert(own));
        }
    }
    (0..demands).map(|demand| parents[demand].map(|_| root(&mut parents, demand))).collect()
}

/// Chains of one-way rules are followed this far, which also ends a cycle.
pub const LONGEST_CHAIN: usize = 16;

/// For each demand, the longest chain of one-way rules by which it follows others.
pub fn depths(problem: &Problem) -> Vec<u8> {
    let mut depths = vec![0; problem.demands.len()];
    let one_way: Vec<&Rule> = problem.rules.iter().filter(|rule| rule.is_one_way()).collect();
    for rule in one_way.iter().cycle().take(one_way.len() * LONGEST_CHAIN) {
        let ahead =
            rule.members[1].demands().iter().map(|demand| depths[*demand]).max().unwrap_or(0u8);
        for &first in rule.members[0].demands() {
            depths[first] = depths[first].max(ahead.saturating_add(1));
        }
    }
    depths
}
