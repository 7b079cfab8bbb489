//! The question and the answer. Everything refers to everything else by index.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problem {
    pub hosts: Vec<Host>,
    /// For each level, such as racks, the domain of each host, numbered from zero.
    pub levels: Vec<Vec<u32>>,
    pub pools: Vec<Pool>,
    pub demands: Vec<Demand>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Room left in each capacity.
    pub free: Vec<u64>,
    /// Instances outside the problem that it holds. Among equal hosts, the emptiest is chosen.
    pub tenants: usize,
}

/// Hosts that some demands may use.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub hosts: Vec<u32>,
    /// Earlier hosts are better.
    pub ranked: bool,
}

/// Several instances that are alike.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub count: usize,
    /// What one instance takes of each capacity.
    pub needs: Vec<u64>,
    pub pool: usize,
    pub per_host: usize,
    /// Where some of the instances are now. They stay unless they must move.
    pub present: Vec<u32>,
    /// Where further instances are that cannot move. They count for `per_host` alone.
    pub fixed: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub kind: RuleKind,
    pub level: usize,
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    /// All of its instances share one domain.
    Together,
    /// No two members share a domain.
    Apart,
    /// A domain that holds one of its instances holds no other instance.
    Exclusive,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Member {
    /// Each instance of this demand is a member of its own.
    Each(usize),
    /// All instances of these demands, each listed once, are one member.
    All(Vec<usize>),
}

impl Member {
    pub fn demands(&self) -> &[usize] {
        match self {
            Self::Each(demand) => std::slice::from_ref(demand),
            Self::All(demands) => demands,
        }
    }
}

/// For each demand, the host of each instance that found one.
pub type Answer = Vec<Vec<u32>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Solution {
    /// Unless the verdict is `Whole`, this is what fits without moving anything.
    pub hosts: Answer,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Whole,
    Impossible(Conflict),
    /// The limit ended the search. A placement may exist.
    Unknown,
}

/// Demands and rules that cannot all hold, even with the hosts to themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conflict {
    pub demands: Vec<usize>,
    pub rules: Vec<usize>,
    /// Leaving out any one of them was shown to end the conflict.
    pub minimal: bool,
}
