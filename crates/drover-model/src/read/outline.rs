//! Remembers where each key and item of a spec was written, once its tree is gone.
//!
//! A path is kept as its hash, in four bytes. A collision would misplace a marker within the same
//! spec, and nothing worse.

use super::tree::{Position, Problem};
use crate::ValidationError;

pub struct Outline {
    start: Position,
    marks: Vec<(u32, Position)>,
}

impl Outline {
    pub fn new(start: Position) -> Self {
        Self { start, marks: Vec::new() }
    }

    pub fn mark(&mut self, trail: &Trail, at: Position) {
        self.marks.push((trail.hash, at));
    }

    /// Sorts the entries, which `find` requires.
    pub fn finish(&mut self) {
        self.marks.sort_unstable_by_key(|(hash, _)| *hash);
        self.marks.shrink_to_fit();
    }

    /// The position of the longest prefix of `path` that was written.
    pub fn find(&self, path: &[impl AsRef<str>]) -> Position {
        let mut hash = Trail::TOP.hash;
        let mut at = self.start;
        for step in path {
            hash = Step::Key(step.as_ref()).hash_onto(hash);
            match self.marks.binary_search_by_key(&hash, |(hash, _)| *hash) {
                Ok(index) => at = self.marks[index].1,
                Err(_) => break,
            }
        }
        at
    }

    pub fn place(&self, validation_error: &ValidationError) -> Problem {
        Problem::new(
            self.find(&validation_error.path),
            &validation_error.message,
            &validation_error.help,
        )
    }
}

/// The path from the top of a spec to the value being read.
pub struct Trail<'a> {
    last: Option<(&'a Trail<'a>, Step<'a>)>,
    hash: u32,
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl Step<'_> {
    /// FNV-1a. An index hashes as its digits do, which is how a validation error's path spells it.
    fn hash_onto(self, hash: u32) -> u32 {
        match self {
            Self::Key(key) => (key.bytes().chain([0xff]))
                .fold(hash, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)),
            Self::Index(index) => Step::Key(&index.to_string()).hash_onto(hash),
        }
    }
}

impl Trail<'_> {
    pub const TOP: Trail<'static> = Trail { last: None, hash: 0x811c_9dc5 };

    pub fn then<'a>(&'a self, step: Step<'a>) -> Trail<'a> {
        Trail { last: Some((self, step)), hash: step.hash_onto(self.hash) }
    }

    fn steps(&self) -> Vec<Step<'_>> {
        let Some((parent, step)) = self.last else { return Vec::new() };
        let mut steps = parent.steps();
        steps.push(step);
        steps
    }

    pub fn path(&self) -> Vec<String> {
        let spell = |step| match step {
            Step::Key(key) => key.to_owned(),
            Step::Index(index) => index.to_string(),
        };
        self.steps().into_iter().map(spell).collect()
    }

    /// The path without its indices.
    pub fn keys(&self) -> Vec<&str> {
        let key = |step| if let Step::Key(key) = step { Some(key) } else { None };
        self.steps().into_iter().filter_map(key).collect()
    }
}
