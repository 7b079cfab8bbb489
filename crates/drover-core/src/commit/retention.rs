//! Deletes old events, jobs, incidents and staged records with the operations that a transaction has to spare.

use std::time::Duration;

use super::budget::stored_size;
use super::txn::TxnBuilder;
use crate::protocol::Key;

const KEPT_EVENTS: usize = 5000;
const KEPT_JOBS: usize = 500;
/// Incidents are kept by age. This bounds only what a fleet that keeps crashing can add.
const KEPT_INCIDENTS: usize = 20_000;
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);
/// A wall clock that leaps ahead must not erase the keys that make retries harmless.
const KEPT_AT_ANY_AGE: usize = 100;

impl<'a> TxnBuilder<'a> {
    /// Fills spare operations with the deletion of what is too old or too much.
    pub fn tidy(&mut self, is_urgent: bool) {
        let state = self.state;
        let horizon = self.wall.saturating_sub(KEPT_FOR).unwrap_or(self.wall);
        let excess = state.events.len().saturating_sub(KEPT_EVENTS);
        // An idle cluster writes nothing, and an urgent write stays small, unless tidying is far behind.
        if (self.is_empty() || is_urgent)
            && excess < KEPT_EVENTS / 10
            && state.journal.pages.is_empty()
        {
            return;
        }
        let old = |time, from_the_end| time < horizon && from_the_end > KEPT_AT_ANY_AGE;
        let events = state.events.values().enumerate().take_while(|(rank, event)| {
            *rank < excess || old(event.time, state.events.len() - rank)
        });
        let ended = state.jobs.ended().len();
        let jobs = state.jobs.ended().enumerate().take_while(|(rank, job)| {
            *rank < ended.saturating_sub(KEPT_JOBS) || old(job.submitted, ended - rank)
        });
        let kept_for = state.specs.cluster.keep_incidents();
        let count = state.incidents.ended_count();
        // The newest stays, as the next is numbered from it.
        let incidents = state.incidents.ended().enumerate().take_while(|(rank, incident)| {
            let age = self.wall.duration_since(incident.began).as_secs_f64() - incident.seconds;
            (rank + KEPT_INCIDENTS < count || age > kept_for.as_secs_f64())
                && incident.id < state.incidents.last_id()
        });
        let pieces =
            state.jobs.spent.range(..state.head.pieces).map(|number| Key::Request(*number));
        let invitations =
            state.invitations.iter().filter(|(_, invitation)| invitation.expires < self.wall);
        let stale: Vec<Key> =
            (state.chunks.range(..state.head.chunks.start).map(|(number, _)| Key::Chunk(*number)))
                .chain(invitations.map(|(digest, _)| Key::Invitation(digest.clone())))
                .chain(state.journal.pages.keys().map(|number| Key::Journal(*number)))
                .chain(pieces)
                .chain(jobs.map(|(_, job)| Key::Job(job.id)))
                .chain(events.map(|(_, event)| Key::Event(event.id)))
                .chain(incidents.map(|(_, incident)| Key::Incident(incident.id)))
                .take(self.spare_writes())
                .collect();
        stale.into_iter().for_each(|key| self.write(key, None));
    }

    /// How many deletions fit beside the head and what is written already.
    fn spare_writes(&self) -> usize {
        let by_count = self.budget.writes.saturating_sub(self.writes.len() + 1);
        by_count.min(self.budget.largest_record().saturating_sub(self.bytes) / stored_size(None))
    }
}
