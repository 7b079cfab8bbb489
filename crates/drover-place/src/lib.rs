//! Placement over plain numbers: which hosts take the instances of each demand.
//!
//! Invariant: no answer leaves here unless the verifier, which shares no code with the search, has
//! passed it, and "impossible" is said only on proof. Names, labels and host states are the caller's.
//!
//! A greedy pass (`construct`) settles most problems. What it leaves goes in turn to a local search
//! (`anneal`), which can only find, and to an exhaustive one (`exact`), which can also refute.
//!
//! Every error is a malformed problem, or a broken rule, which would be a fault in the search.

mod anneal;
mod board;
mod conflict;
mod construct;
mod costs;
mod dealer;
mod effort;
mod eject;
mod exact;
mod gauge;
mod lane;
mod ledger;
mod partial;
mod pieces;
mod polish;
mod problem;
mod rebalance;
mod refute;
mod shape;
mod tally;
mod trade;
mod verify;
mod whole;

#[cfg(test)]
mod tests;

pub use costs::{Costs, Tuning, WIDEST};
use effort::Effort;
pub use effort::Limit;
pub use problem::*;

/// Places every instance, moving as few present ones as it can, or says why not.
pub fn solve(problem: &Problem, limit: Limit<'_>) -> Result<Solution, String> {
    shape::check(problem)?;
    let solution = whole::run(problem, &mut Effort::new(limit));
    verify::solution(problem, &solution).map(|()| solution)
}

/// Places what fits, the highest priority first.
///
/// Unless all fits, one-way rules and `Together` bind only instances that get a new host: a present
/// one that cannot follow them stays where it is.
pub fn solve_partly(problem: &Problem, limit: Limit<'_>) -> Result<Answer, String> {
    shape::check(problem)?;
    let answer = partial::run(problem, &mut Effort::new(limit));
    verify::partial(problem, &answer).map(|()| answer)
}

/// Mends hard rules, then soft ones, then evens out the load. Every instance must be present.
pub fn rebalance(
    problem: &Problem,
    most_moves: usize,
    limit: Limit<'_>,
) -> Result<Rebalancing, String> {
    shape::check(problem)?;
    shape::check_all_present(problem)?;
    let plan = rebalance::run(problem, most_moves, &mut Effort::new(limit));
    verify::rebalancing(problem, most_moves, &plan).map(|()| plan)
}

/// Runs the local search alone, with costs and rules of the caller's own. Every instance must be
/// present, in a placement that is valid.
pub fn optimise(
    problem: &Problem,
    costs: &impl Costs,
    tuning: Tuning,
    limit: Limit<'_>,
) -> Result<Answer, String> {
    shape::check(problem)?;
    shape::check_all_present(problem)?;
    let checked = |hosts| {
        let solution = Solution { hosts, verdict: Verdict::Whole };
        verify::solution(problem, &solution).map(|()| solution.hosts)
    };
    let start = problem.demands.iter().map(|demand| demand.present.clone()).collect();
    checked(start).map_err(|fault| format!("the placement to start from is not valid: {fault}"))?;
    let mut board = board::Board::new(problem, board::Aim::Whole);
    let all = board.pieces_where(|_| true);
    all.iter().for_each(|piece| _ = board.shift(*piece, board.home(*piece)));
    anneal::anneal(&mut board, &all, (costs, tuning), f64::NEG_INFINITY, &mut Effort::new(limit));
    checked(board.answer())
}
