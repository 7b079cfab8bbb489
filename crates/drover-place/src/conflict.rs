//! Finds the few demands and rules that make a problem impossible.
//!
//! Leaving out demands or rules only makes a problem easier. So a part that is impossible proves
//! that the whole is, and is far cheaper to search.

use std::collections::BTreeMap;

use crate::board::{Aim, Board};
use crate::construct::place_greedily;
use crate::effort::Effort;
use crate::pieces::joined;
use crate::{Conflict, Demand, Member, Problem, Rule, exact, refute};

/// The work for one question about a part.
const PER_QUESTION: u64 = 3_000_000;

impl Conflict {
    pub(crate) fn all_of(problem: &Problem) -> Self {
        Self {
            demands: (0..problem.demands.len()).collect(),
            rules: (0..problem.rules.len())
                .filter(|rule| problem.rules[*rule].weight.is_none())
                .collect(),
            minimal: false,
        }
    }

    fn part_of(&self, problem: &Problem) -> Problem {
        let place = |demand: &usize| self.demands.binary_search(demand).ok();
        let member = |member: &Member| match member {
            Member::Each(demand) => place(demand).map(Member::Each),
            Member::All(demands) => Some(Member::All(demands.iter().filter_map(place).collect())),
        };
        let rule = |rule: &Rule| Rule {
            members: rule.members.iter().filter_map(member).collect(),
            ..*rule
        };
        let is_void = |rule: &Rule| {
            rule.is_one_way() && rule.demands().any(|demand| place(&demand).is_none())
        };
        let rules = self.rules.iter().map(|index| &problem.rules[*index]);
        let mut pools = BTreeMap::new();
        let demand = |index: &usize| {
            let demand = problem.demands[*index].clone();
            let fresh = pools.len();
            Demand {
                pool: *pools.entry(demand.pool).or_insert(fresh),
                present: Vec::new(),
                ..demand
            }
        };
        let demands = self.demands.iter().map(demand).collect();
        let pools: BTreeMap<usize, usize> =
            pools.into_iter().map(|(old, new)| (new, old)).collect();
        Problem {
            hosts: problem.hosts.clone(),
            levels: problem.levels.clone(),
            pools: pools.values().map(|old| problem.pools[*old].clone()).collect(),
            rules: rules.filter(|rule| !is_void(rule)).map(rule).collect(),
            demands,
            weights: problem.weights.clone(),
            spread_over: Vec::new(),
        }
    }

    /// `None` if that could not be settled.
    fn is_impossible(&self, problem: &Problem, effort: &mut Effort<'_>) -> Option<bool> {
        if effort.is_spent() {
            return None;
        }
        let part = self.part_of(problem);
        effort.spend((part.hosts.len() + part.demands.len()) * 20);
        if refute::by_counting(&part) {
            return Some(true);
        }
        let mut board = Board::new(&part, Aim::Whole);
        let all = board.pieces_where(|_| true);
        if place_greedily(&mut board, &all, effort) {
            return Some(false);
        }
        board.lift(&all);
        effort
            .within(PER_QUESTION, |effort| exact::find(&mut board, &all, effort))
            .map(|found| !found)
    }

    /// Drops whatever the conflict can do without: by halves at first, and at last one by one.
    pub(crate) fn narrow(mut self, problem: &Problem, effort: &mut Effort<'_>) -> Self {
        let sides: [fn(&mut Self) -> &mut Vec<usize>; 2] =
            [|conflict| &mut conflict.rules, |conflict| &mut conflict.demands];
        self.minimal = true;
        for side in sides {
            let mut step = side(&mut self).len();
            while step > 0 {
                let mut start = 0;
                while start < side(&mut self).len() {
                    let mut smaller = self.clone();
                    let items = side(&mut smaller);
                    items.drain(start..items.len().min(start + step));
                    match smaller.is_impossible(problem, effort) {
                        Some(true) => self = smaller,
                        None if effort.is_spent() => return Self { minimal: false, ..self },
                        verdict => {
                            start += step;
                            self.minimal = self.minimal && (step > 1 || verdict.is_some());
                        }
                    }
                }
                step = if step == 1 { 0 } else { step.div_ceil(2) };
            }
        }
        self
    }
}

/// Looks for a contradiction among the demands that rules tie to one of these, the fewest first.
pub fn among_neighbours(
    problem: &Problem,
    suspects: impl Iterator<Item = usize>,
    effort: &mut Effort<'_>,
) -> Option<Conflict> {
    let hard = || problem.rules.iter().enumerate().filter(|(_, rule)| rule.weight.is_none());
    let sets = joined(problem.demands.len(), hard().map(|(_, rule)| rule.demands()));
    let set_of = |demand: usize| sets[demand].unwrap_or(demand);
    let mut parts: BTreeMap<usize, Conflict> =
        suspects.map(|demand| (set_of(demand), Conflict::default())).collect();
    for demand in 0..problem.demands.len() {
        parts.entry(set_of(demand)).and_modify(|part| part.demands.push(demand));
    }
    for (index, rule) in hard() {
        if let Some(part) = rule.demands().next().and_then(|first| parts.get_mut(&set_of(first))) {
            part.rules.push(index);
        }
    }
    let mut parts: Vec<_> = parts.into_values().collect();
    parts.sort_by_key(|part| part.demands.len());
    parts.into_iter().find(|part| part.is_impossible(problem, effort) == Some(true))
}
