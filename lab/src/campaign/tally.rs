//! What a campaign did, and its verdict.

use std::collections::BTreeMap;
use std::fmt;

use super::fault::Kind;

#[derive(Default)]
pub struct Tally {
    /// Only those that landed.
    pub(super) faults: BTreeMap<Kind, usize>,
    /// Services that went elsewhere when their host lost power. Orderly moves do not count.
    pub takeovers: usize,
    pub(super) writes: usize,
    /// The numbers of the changes that Drover acknowledged.
    pub changes: Vec<usize>,
    pub(super) stalls: usize,
    /// Fences and moves that no fault explains, but a stall of the machine does.
    pub(super) excused: usize,
    /// The first one ends the campaign, so that the logs end near it.
    pub violation: Option<String>,
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "faults: {}", self.faults.values().sum::<usize>())?;
        for (kind, count) in &self.faults {
            writeln!(out, "  {count:>4} {kind:?}")?;
        }
        writeln!(out, "takeovers: {}", self.takeovers)?;
        writeln!(out, "acknowledged writes: {}", self.writes)?;
        writeln!(out, "acknowledged changes: {}", self.changes.len())?;
        writeln!(
            out,
            "machine stalls: {}, excusing {} fences or moves",
            self.stalls, self.excused
        )?;
        match &self.violation {
            Some(violation) => write!(out, "verdict: VIOLATION: {violation}"),
            None => write!(out, "verdict: no violation"),
        }
    }
}
