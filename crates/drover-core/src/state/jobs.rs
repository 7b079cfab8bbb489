//! The stored jobs, indexed so that nothing has to read them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use drover_model::{
    Error, ErrorCode, ErrorKind, Job, JobId, JobState, Operation, Request, SharedMap,
};
use serde::de::DeserializeOwned;

use super::cluster::ClusterState;
use super::locks::Table;
use crate::protocol::Revision;

#[derive(Clone, Default)]
pub struct JobIndex {
    all: SharedMap<JobId, (Job, Revision)>,
    running: BTreeSet<JobId>,
    /// The finished jobs, in the order in which they ended.
    ended: BTreeSet<(Revision, JobId)>,
    by_key: BTreeMap<String, JobId>,
    by_parent: BTreeSet<(JobId, JobId)>,
    pub(crate) holders: Table<JobId>,
    /// The pieces of sealed requests, and of long lists of steps.
    pub(crate) pieces: SharedMap<u64, String>,
    needed: BTreeSet<u64>,
    /// The pieces that no job needs.
    pub spent: BTreeSet<u64>,
}

pub fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    _ = if present { set.insert(item) } else { set.remove(&item) }
}

impl JobIndex {
    /// Stores or removes a job, and returns the previous record.
    pub fn set(&mut self, id: JobId, job: Option<Job>, written: Revision) -> Option<Job> {
        let before = self.all.remove(&id).map(Arc::unwrap_or_clone);
        before.iter().for_each(|(job, written)| self.index(job, *written, false));
        if let Some(mut job) = job {
            if !job.step_pieces.is_empty() {
                job.steps = match &before {
                    Some((known, _)) if known.step_pieces == job.step_pieces => known.steps.clone(),
                    _ => self.read(job.step_pieces.clone()).unwrap_or_default(),
                };
            }
            self.index(&job, written, true);
            self.all.insert(id, (job, written));
        }
        before.map(|(job, _)| job)
    }

    fn index(&mut self, job: &Job, written: Revision, present: bool) {
        toggle(&mut self.running, job.id, present && job.state == JobState::Running);
        toggle(&mut self.ended, (written, job.id), present && job.state.has_ended());
        job.options
            .parent
            .inspect(|parent| toggle(&mut self.by_parent, (*parent, job.id), present));
        self.holders.set(&job.locks, job.id, present);
        // Drover's own jobs reuse their keys, so a key maps to the latest job.
        match self.by_key.get(&job.key) {
            latest if present && latest <= Some(&job.id) => {
                _ = self.by_key.insert(job.key.clone(), job.id)
            }
            Some(latest) if *latest == job.id => _ = self.by_key.remove(&job.key),
            _ => {}
        }
        let request = match &job.request {
            Some(Request::Sealed(numbers)) => numbers.clone(),
            _ => 0..0,
        };
        for number in request.chain(job.step_pieces.clone()) {
            toggle(&mut self.needed, number, present);
            toggle(&mut self.spent, number, !present && self.pieces.contains_key(&number));
        }
    }

    pub fn set_piece(&mut self, number: u64, piece: Option<String>) {
        toggle(&mut self.spent, number, piece.is_some() && !self.needed.contains(&number));
        self.pieces.set(number, piece);
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.all.get(&id).map(|(job, _)| job)
    }

    pub fn find(&self, id: JobId) -> Result<&Job, Error> {
        self.get(id).ok_or_else(|| {
            ErrorKind::BadInput
                .because(format!("there is no job {id}"))
                .code(ErrorCode::NotFound)
                .or_see("drover job ls")
        })
    }

    pub fn with_key(&self, key: &str) -> Option<&Job> {
        self.get(*self.by_key.get(key)?)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Job> {
        self.all.values().map(|(job, _)| job)
    }

    /// Each job with the revision at which it was last written.
    pub(super) fn with_revisions(&self) -> impl Iterator<Item = &(Job, Revision)> {
        self.all.values()
    }

    pub fn running(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.running.iter().map(|id| &self.all[id].0)
    }

    pub fn ended(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.ended.iter().map(|(_, id)| &self.all[id].0)
    }

    pub fn queued(&self) -> usize {
        self.all.len() - self.running.len() - self.ended.len()
    }

    pub fn children(&self, parent: JobId) -> impl Iterator<Item = &Job> {
        let ids = self.by_parent.range((parent, JobId(0))..=(parent, JobId(u64::MAX)));
        ids.map(|(_, id)| &self.all[id].0)
    }

    pub fn live_children(&self, parent: JobId) -> impl Iterator<Item = &Job> {
        self.children(parent).filter(|child| !child.state.has_ended())
    }

    pub fn ancestors<'a>(&'a self, job: &Job) -> impl Iterator<Item = &'a Job> + Clone + use<'a> {
        let parent = |job: &Job| self.get(job.options.parent?);
        std::iter::successors(parent(job), move |job| parent(job))
    }

    pub fn request(&self, job: &Job) -> Option<Operation> {
        match job.request.as_ref()? {
            Request::Plain(operation) => Some((**operation).clone()),
            Request::Sealed(numbers) => self.read(numbers.clone()),
        }
    }

    fn read<T: DeserializeOwned>(&self, numbers: Range<u64>) -> Option<T> {
        let pieces = self.pieces.range(numbers).map(|(_, piece)| piece.as_str());
        serde_json::from_str(&pieces.collect::<String>()).ok()
    }
}

/// The prefix of the keys of the jobs that Drover submits itself.
pub const OWN: &str = "drover/";

/// The latest of Drover's own jobs on that topic.
pub fn latest_own<'a>(state: &'a ClusterState, topic: &str) -> Option<&'a Job> {
    state.jobs.with_key(&format!("{OWN}{topic}"))
}
