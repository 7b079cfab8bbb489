//! Turns a change of any width into transactions that the store takes.
//!
//! Invariant: a change takes effect whole or not at all. One that exceeds the budget is staged as
//! the pages of a journal, and takes effect in the write that names them in the head. Its records
//! are then copied to their own keys, by whichever host leads, before anything else is decided.

pub mod budget;
mod chunks;
mod invariants;
mod retention;
mod txn;
use serde::{Deserialize, Serialize};

use crate::effect::CommitFailure;
use crate::protocol::{Head, JournalCursor, Key, Record, Revision, Transaction, Write};
use crate::state::ClusterState;
use budget::stored_size;

pub use budget::{Budget, size_of};
pub use chunks::chunked;
pub use txn::{FULL_BYTES, TxnBuilder};

/// What has been decided: the next head, and the other writes with their stored sizes.
pub struct Changeset {
    pub head: Head,
    pub writes: Vec<(Write, usize)>,
}

/// A wide change that has yet to take effect.
#[derive(Clone)]
struct Staged {
    /// The revision that the change was decided from. Any other change voids it.
    last_change: Revision,
    pages: Vec<Vec<Write>>,
    head: Head,
    /// A leader's term is the revision of its own key, so an election cannot be put in a page.
    election: Option<Write>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Committer {
    budget: Budget,
    #[serde(skip)]
    staged: Option<Staged>,
    /// The size of the last transaction.
    sent: Option<Budget>,
    /// The chunks of specs in the last transaction.
    #[serde(skip)]
    sent_chunks: Vec<Write>,
}

impl Committer {
    pub fn budget(&self) -> Budget {
        self.budget
    }

    pub fn is_staging(&self) -> bool {
        self.staged.is_some()
    }

    /// The first transaction of a change, which is nearly always its only one.
    pub fn begin(
        &mut self,
        state: &ClusterState,
        Changeset { head, writes }: Changeset,
    ) -> Transaction {
        let bytes: usize = writes.iter().map(|(_, size)| size).sum();
        if writes.len() < self.budget.writes && bytes <= self.budget.largest_record() {
            return self.send(state, head, writes);
        }
        let last_change = state.journal.last_change;
        let mut staged = Staged { last_change, pages: Vec::new(), head, election: None };
        let mut bytes_left = 0;
        for (write, size) in writes {
            match write.0 {
                Key::Leader => staged.election = Some(write),
                // Skip the deletion of old pages, as their keys are about to be reused.
                Key::Journal(_) => {}
                _ => {
                    if size > bytes_left {
                        staged.pages.push(Vec::new());
                        bytes_left = self.budget.largest_record();
                    }
                    bytes_left = bytes_left.saturating_sub(size);
                    let last = staged.pages.len() - 1;
                    staged.pages[last].push(write);
                }
            }
        }
        self.stage(state, staged)
    }

    /// The next transaction of a wide change. Nothing may be decided while there is one.
    pub fn resume(&mut self, state: &ClusterState) -> Option<Transaction> {
        let staged = self.staged.take();
        if let Some(cursor) = state.head.journal {
            return Some(self.flush(state, cursor));
        }
        let staged = staged.filter(|staged| staged.last_change == state.journal.last_change)?;
        Some(self.stage(state, staged))
    }

    /// Swaps the chunks that come back from the store for the equal ones that were sent. Those
    /// share their memory with the plan, so a large apply is not held twice.
    pub fn recognise(&mut self, stored: &mut [(Key, Option<Record>, Revision)]) {
        for (key, sent) in std::mem::take(&mut self.sent_chunks) {
            if let Some((_, record, _)) =
                stored.iter_mut().find(|(other, record, _)| (other, record) == (&key, &sent))
            {
                *record = sent;
            }
        }
    }

    /// Drops a staged change that has not taken effect, as the facts behind it are going stale.
    pub fn abandon(&mut self) {
        self.staged = None;
    }

    /// Lowers the budget if the store has lower limits. Returns a reason if the store is
    /// unwritable.
    pub fn adapt(&mut self, failure: CommitFailure) -> Option<String> {
        let sent = self.sent.unwrap_or(self.budget);
        let (limit, size, least, unit) = match failure {
            CommitFailure::Conflict | CommitFailure::Unknown => return None,
            CommitFailure::Unwritable(why) => return Some(why),
            CommitFailure::TooManyWrites => {
                (&mut self.budget.writes, sent.writes, Budget::LEAST.writes, "operations")
            }
            CommitFailure::TooManyBytes => {
                (&mut self.budget.bytes, sent.bytes, Budget::LEAST.bytes, "bytes")
            }
        };
        self.staged = None;
        if size <= least || size > *limit {
            return Some(format!("it takes no transaction of {size} {unit}"));
        }
        *limit = least.max(size * 3 / 4);
        None
    }

    fn stage(&mut self, state: &ClusterState, staged: Staged) -> Transaction {
        let is_stored = |number: &u64, page| state.journal.pages.get(number) == Some(page);
        let mut pages = (0..).zip(&staged.pages);
        let (head, write) = match pages.find(|(number, page)| !is_stored(number, *page)) {
            // Writing the head again makes a page that timed out unable to land after this one.
            Some((number, page)) => {
                let write = (Key::Journal(number), Some(Record::Journal(page.clone())));
                (state.head.clone(), Some(write))
            }
            None => {
                let cursor = JournalCursor { pages: staged.pages.len() as u64, written: 0 };
                (Head { journal: Some(cursor), ..staged.head.clone() }, staged.election.clone())
            }
        };
        self.staged = Some(staged);
        self.send(state, head, write.into_iter().map(sized).collect())
    }

    fn flush(&mut self, state: &ClusterState, mut cursor: JournalCursor) -> Transaction {
        let mut unwritten = state.journal.unwritten(&state.head).cloned().map(sized).peekable();
        let mut writes = Vec::new();
        let mut bytes_left = self.budget.largest_record();
        // The first write always goes: the store took the page that holds it, so it fits.
        while writes.len() + 1 < self.budget.writes
            && let Some(write) =
                unwritten.next_if(|(_, size)| writes.is_empty() || *size <= bytes_left)
        {
            bytes_left = bytes_left.saturating_sub(write.1);
            writes.push(write);
        }
        cursor.written += writes.len();
        let journal = unwritten.peek().is_some().then_some(cursor);
        self.send(state, Head { journal, ..state.head.clone() }, writes)
    }

    /// The transaction lands only if the leader is the same and nothing else has been written.
    fn send(
        &mut self,
        state: &ClusterState,
        head: Head,
        mut writes: Vec<(Write, usize)>,
    ) -> Transaction {
        let chunks = writes.iter().filter(|((key, _), _)| matches!(key, Key::Chunk(_)));
        self.sent_chunks = chunks.map(|(write, _)| write.clone()).collect();
        writes.push(sized((Key::Head, Some(Record::Head(head)))));
        writes.sort_by(|((one, _), _), ((other, _), _)| one.cmp(other));
        let bytes: usize = writes.iter().map(|(_, size)| size).sum();
        self.sent = Some(Budget { writes: writes.len(), bytes });
        Transaction {
            expect: vec![(Key::Leader, state.term), (Key::Head, state.head_revision)],
            write: writes.into_iter().map(|(write, _)| write).collect(),
        }
    }
}

fn sized(write: Write) -> (Write, usize) {
    let size = stored_size(write.1.as_ref());
    (write, size)
}
