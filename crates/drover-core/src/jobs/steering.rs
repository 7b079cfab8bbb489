//! Cancels, reorders, pauses and renews stored jobs. Each is safe to repeat.

use drover_model::{Error, Job, JobId, JobState, OperationKind, Steering, Step, Submission, word};

use crate::ops::{LONGEST_REASON, refused};
use crate::state::ClusterState;

pub const RELEASED: &str = "released";

/// Marks the job as cancelling. Its state becomes `Cancelled` only once all its work has ended.
pub fn cancelled(job: &Job, why: String) -> Job {
    if job.state.has_ended() || job.ending == Some(JobState::Cancelled) {
        return job.clone();
    }
    let error = Some(job.error.iter().chain([&why]).cloned().collect::<Vec<_>>().join("; "));
    Job {
        state: JobState::Running,
        ending: Some(JobState::Cancelled),
        refusal: None,
        error,
        ..job.clone()
    }
}

/// Applies the command to the job. Returns the record to write, or `None` if nothing changes.
pub fn steered(
    state: &ClusterState,
    id: JobId,
    steering: Steering,
    submission: &Submission,
) -> Result<Option<Job>, Error> {
    let before = state.jobs.find(id)?;
    let mut job = before.clone();
    let is_held = matches!(before.steps.get(before.done), Some(Step::Hold { .. }));
    let over =
        || refused(format!("job {id} is {} already", word(&before.ending.unwrap_or(before.state))));
    match steering {
        Steering::Cancel if job.state.has_ended() && job.state != JobState::Cancelled => {
            return Err(over());
        }
        Steering::Release
            if job.state.has_ended()
                || job.steps[..job.done].iter().any(|step| matches!(step, Step::Hold { .. })) => {}
        Steering::Release if is_held => _ = job.work.settled.insert(RELEASED.into()),
        Steering::Release if job.operation != OperationKind::Lock => {
            return Err(refused(format!("job {id} is not a lock")));
        }
        Steering::Cancel | Steering::Release => {
            let why = &submission.options.why;
            let why = &why[..why.floor_char_boundary(LONGEST_REASON)];
            let colon = if why.is_empty() { "" } else { ": " };
            job = cancelled(before, format!("{} cancelled it{colon}{why}", submission.who))
        }
        Steering::Priority(priority) => job.options.priority = priority,
        Steering::Pause | Steering::Resume => job.paused = steering == Steering::Pause,
        Steering::Renew(number) if matches!(job.step(), Some(Step::Hold { .. })) => {
            job.work.renewals = job.work.renewals.max(number)
        }
        Steering::Renew(_) => {
            return Err(refused(job.error.unwrap_or(format!("job {id} holds no lock"))));
        }
    }
    match job != *before {
        true if job.state.has_ended() => Err(over()),
        is_changed => Ok(is_changed.then_some(job)),
    }
}
