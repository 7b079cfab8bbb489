//! Placement over plain numbers: which hosts take the instances of each demand.
//!
//! Invariant: no answer leaves here unless the verifier, which shares no code with the search, has
//! passed it, and "impossible" is said only on proof. Names, labels and host states are the caller's.
//!
//! A greedy pass (`construct`) settles most problems. What it leaves goes in turn to a local search
//! (`repair`), which can only find, and to an exhaustive one (`exact`), which can also refute.

mod board;
mod conflict;
mod construct;
mod effort;
mod exact;
mod problem;
mod repair;
mod search;
mod tally;
mod verify;

pub use effort::Limit;
pub use problem::*;

/// The error is a broken rule, which would be a fault in the search.
pub fn solve(problem: &Problem, limit: Limit<'_>) -> Result<Solution, String> {
    let solution = search::run(problem, &mut effort::Effort::new(limit));
    verify::check(problem, &solution).map(|()| solution)
}
