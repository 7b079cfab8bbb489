//! What an import tells its user, ranked so that the few serious lines stand out.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

/// The most lines that a summary gives to changes, and to minor notes.
const SHOWN_CHANGES: usize = 20;
const SHOWN_MINOR: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    /// Something will not run, fail over or be fenced until a person acts.
    Serious,
    /// It runs, but does not behave quite as it did.
    Changed,
    /// A setting or a preference is left out.
    Minor,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub rank: Rank,
    pub file: String,
    pub line: usize,
    pub text: String,
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}: {}", self.file, self.line, self.text)
    }
}

/// Every serious note and the first few of the others, each text once with how often it recurs.
pub fn summary(notes: &[Note]) -> Vec<(&Note, usize)> {
    let mut counts = HashMap::<_, usize>::new();
    notes.iter().for_each(|note| *counts.entry((note.rank, &note.text)).or_default() += 1);
    let mut room = [usize::MAX, SHOWN_CHANGES, SHOWN_MINOR];
    let each = notes.iter().filter_map(|note| {
        let count = counts.remove(&(note.rank, &note.text))?;
        let room = &mut room[note.rank as usize];
        *room = room.checked_sub(1)?;
        Some((note, count))
    });
    each.collect()
}
