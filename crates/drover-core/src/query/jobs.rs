//! Lists jobs, and says what the queued ones wait for.

use drover_model::{Contention, Job, JobId, JobState};

use super::inspector::Inspector;
use crate::jobs::Queue;

const WAITS_SHOWN: usize = 1000;

impl<'a> Inspector<'a> {
    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &'a Job> + use<'a> {
        self.world.view.jobs.all()
    }

    /// One job, perhaps with its descendants, or all. The first that are queued say what they wait for.
    pub fn listed_jobs(&self, id: Option<JobId>, family: bool) -> Vec<Job> {
        let view = self.world.view;
        let mut jobs: Vec<Job> = match id {
            Some(id) => view.jobs.get(id).into_iter().cloned().collect(),
            None => self.jobs().cloned().collect(),
        };
        for index in 0.. {
            let Some(parent) = jobs.get(index).filter(|_| family && id.is_some()) else { break };
            jobs.extend(view.jobs.children(parent.id).cloned());
        }
        for job in jobs.iter_mut().filter(|it| it.state == JobState::Queued).take(WAITS_SHOWN) {
            let hindrance = self.queue.and_then(|it| it.judge(view, job).err());
            // The write that starts it may be on its way, with its locks.
            job.waits = hindrance.filter(|it| !it.is_by(job.id)).map(|it| it.describe(view));
        }
        jobs
    }

    pub fn contention(&self) -> Contention {
        self.queue.unwrap_or(&Queue::default()).contention(self.world.view)
    }
}
