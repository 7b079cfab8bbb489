//! Placement over plain numbers: which hosts take how many instances of each demand.
//!
//! Invariant: no answer leaves here unless the verifier, which shares no code with the search,
//! has passed it. Names, labels and host states are the caller's: it lists the candidates.

mod best_fit;
mod verify;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problem {
    pub hosts: Vec<Host>,
    pub demands: Vec<Demand>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Room left in each capacity.
    pub free: Vec<u64>,
    /// Instances that it already holds. Among equal hosts, the emptiest is chosen.
    pub tenants: usize,
}

/// Several instances that are alike.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub count: usize,
    /// What one instance takes of each capacity.
    pub needs: Vec<u64>,
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub host: usize,
    /// Lower is better.
    pub rank: usize,
    /// The most instances of this demand that the host may take.
    pub limit: usize,
    /// How many of them are there now, and stay if they can.
    pub present: usize,
}

/// For each demand, the host of each instance that found one.
pub type Answer = Vec<Vec<usize>>;

/// Places what fits. The error is a broken rule, which would be a fault in the search.
pub fn solve(problem: &Problem) -> Result<Answer, String> {
    let answer = best_fit::search(problem);
    verify::check(problem, &answer).map(|()| answer)
}
