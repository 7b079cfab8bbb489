//! Turns the cluster state back into the records that it was built from.

use serde::{Deserialize, Serialize};

use super::{ClusterState, Dirty};
use crate::protocol::{Chunk, Key, Record, Revision};

/// The whole state, if it has no journal and no promised hosts. Its indexes follow from this.
#[derive(Serialize, Deserialize)]
pub(super) struct Records {
    revision: Revision,
    records: Vec<(Key, Option<Record>, Revision)>,
    reassigned: Revision,
    roster_revision: Revision,
    last_change: Revision,
    chunk_entries: usize,
}

impl ClusterState {
    /// The records of the hosts and the services as they stand, without specs, jobs or history.
    pub fn current_records(&self) -> impl Iterator<Item = (Key, Record)> {
        let leader = self.leader.clone().map(|host| (Key::Leader, Record::Leader(host)));
        (leader.into_iter())
            .chain(copies(self.hosts(), Key::Member, Record::Member))
            .chain(copies(&self.fences, Key::Fence, Record::Fence))
            .chain(copies(&self.freezes, Key::Freeze, Record::Freeze))
            .chain(copies(&self.attributes, Key::Attributes, Record::Attributes))
            .chain(copies(&self.service_states, Key::Service, Record::Service))
            .chain(copies(&self.instances, Key::Instance, Record::Instance))
    }

    /// About how many records and specs there are.
    pub fn size(&self) -> usize {
        self.specs.count() + self.members.len() + self.instances.len() + self.events.len()
    }

    /// The chunks, of which the first in use has all the specs and the others in use are empty.
    fn merged_chunks(&self) -> impl Iterator<Item = (Key, Record)> {
        self.chunks.iter().map(|(&number, unfolded)| {
            let all = || Chunk {
                put: self.specs.iter().collect(),
                past: self.history.all().cloned().collect(),
                owners: self.owners.iter().map(|(id, owner)| (id.clone(), owner.clone())).collect(),
                ..Chunk::default()
            };
            let chunk = unfolded.clone().or_else(|| (number == self.head.chunks.start).then(all));
            (Key::Chunk(number), Record::Chunk(chunk.unwrap_or_default()))
        })
    }
}

impl From<ClusterState> for Records {
    fn from(state: ClusterState) -> Self {
        let joining = state.members.iter().filter(|(_, member)| !member.has_joined());
        let incidents = state.incidents.all().map(|incident| (&incident.id, incident));
        let head = (state.head_revision > 0).then(|| (Key::Head, Record::Head(state.head.clone())));
        let others = (head.into_iter())
            .chain(state.merged_chunks())
            .chain(state.current_records())
            .chain(copies(joining, Key::Member, Record::Member))
            .chain(copies(&state.invitations, Key::Invitation, Record::Invitation))
            .chain(copies(&state.jobs.pieces, Key::Request, Record::Request))
            .chain(copies(&state.calls, Key::Call, Record::Call))
            .chain(copies(&state.told, Key::HookCursor, Record::HookCursor))
            .chain(copies(&state.events, Key::Event, Record::Event))
            .chain(copies(incidents, Key::Incident, |incident| Record::Incident(incident.into())))
            .chain(copies(&state.journal.pages, Key::Journal, Record::Journal));
        let others = others.map(|(key, record)| {
            let written = if key == Key::Leader { state.term } else { state.head_revision };
            (key, Some(record), written)
        });
        let jobs = state.jobs.with_revisions().map(|(job, written)| {
            (Key::Job(job.id), Some(Record::Job(job.clone().into())), *written)
        });
        Self {
            revision: state.revision,
            records: others.chain(jobs).collect(),
            reassigned: state.reassigned,
            roster_revision: state.roster_revision,
            last_change: state.journal.last_change,
            chunk_entries: state.chunk_entries,
        }
    }
}

impl TryFrom<Records> for ClusterState {
    type Error = String;

    fn try_from(stored: Records) -> Result<Self, String> {
        let mut state = Self::default();
        state.apply(stored.revision, stored.records, &mut Dirty::default())?;
        state.reassigned = stored.reassigned;
        state.roster_revision = stored.roster_revision;
        std::sync::Arc::make_mut(&mut state.journal).last_change = stored.last_change;
        state.chunk_entries = stored.chunk_entries;
        Ok(state)
    }
}

fn copies<'a, K: Clone + 'a, V: Clone + 'a>(
    stored: impl IntoIterator<Item = (&'a K, &'a V)>,
    key: fn(K) -> Key,
    record: fn(V) -> Record,
) -> impl Iterator<Item = (Key, Record)> {
    stored.into_iter().map(move |(name, value)| (key(name.clone()), record(value.clone())))
}
