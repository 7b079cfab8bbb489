//! Lists jobs, and says what the queued ones wait for.

use drover_model::{Contention, Job, JobId, JobState};

use super::inspector::Inspector;

const WAITS_SHOWN: usize = 1000;

impl<'a> Inspector<'a> {
    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &'a Job> + use<'a> {
        self.snapshot.state.jobs.all()
    }

    /// Lists all jobs, or one job and with `family` its descendants. The first `WAITS_SHOWN` queued
    /// jobs say what they wait for.
    pub fn listed_jobs(&self, id: Option<JobId>, family: bool) -> Vec<Job> {
        let state = self.snapshot.state;
        let mut jobs: Vec<Job> = match id {
            Some(id) => state.jobs.get(id).into_iter().cloned().collect(),
            None => self.jobs().cloned().collect(),
        };
        for index in 0.. {
            let Some(parent) = jobs.get(index).filter(|_| family && id.is_some()) else { break };
            jobs.extend(state.jobs.children(parent.id).cloned());
        }
        for job in jobs.iter_mut().filter(|job| job.state == JobState::Queued).take(WAITS_SHOWN) {
            let blocked_by = self.queue.and_then(|queue| queue.judge(state, job).err());
            // A job may seem blocked by its own locks while the write that starts it is in flight.
            job.waits = blocked_by
                .filter(|blocked_by| !blocked_by.is_by(job.id))
                .map(|blocked_by| blocked_by.describe(state));
        }
        jobs
    }

    pub fn contention(&self) -> Contention {
        self.queue.cloned().unwrap_or_default().contention(self.snapshot.state)
    }
}
