//! Says when a queued job is due, and wakes the queue for it.
//!
//! People name these times by the wall clock, so that decides them. No proof rests on it.

use std::collections::BTreeSet;
use std::time::Duration;

use drover_model::{Job, JobId, Specs, Window};
use jiff::Timestamp;

/// The longest wait before an alarm, so that a clock that is set ahead is noticed.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub enum NotDue {
    Before(Timestamp),
    OutsideWindow,
}

/// The windows of the job's service if it has just one, and else the cluster's.
pub fn windows_of<'a>(specs: &'a Specs, job: &Job) -> &'a [Window] {
    specs
        .windows(job.objects.first().filter(|_| job.objects.len() == 1).and_then(|id| id.service()))
}

/// Since when the job's times have let it start.
pub fn due_since(specs: &Specs, job: &Job, now: Timestamp) -> Result<Timestamp, NotDue> {
    let due = match job.options.at {
        Some(at) if at > now => return Err(NotDue::Before(at)),
        at => at.map_or(job.submitted, |at| at.max(job.submitted)),
    };
    if !job.options.in_window {
        return Ok(due);
    }
    let opened = windows_of(specs, job).iter().filter_map(|window| window.open_since(now)).max();
    opened.map(|opened| opened.max(due)).ok_or(NotDue::OutsideWindow)
}

/// When windows next open or close, if they do. A second more allows for a timer that is early.
pub fn until_next_minute(now: Timestamp) -> Duration {
    Duration::from_secs(61 - now.as_second().rem_euclid(60) as u64)
}

impl NotDue {
    pub fn next_look(&self, now: Timestamp) -> Timestamp {
        match self {
            Self::Before(at) => *at,
            Self::OutsideWindow => now.saturating_add(until_next_minute(now)).unwrap_or(now),
        }
    }
}

/// The times at which queued jobs must be looked at again.
#[derive(Clone, Default)]
pub struct Alarms(BTreeSet<(Timestamp, JobId)>);

impl Alarms {
    pub fn set(&mut self, time: Timestamp, job: JobId) {
        self.0.insert((time, job));
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<JobId> {
        self.0.first().filter(|(time, _)| *time <= now)?;
        self.0.pop_first().map(|(_, job)| job)
    }

    pub fn until_next(&self, now: Timestamp) -> Option<Duration> {
        let left = Duration::try_from(self.0.first()?.0.duration_since(now)).unwrap_or_default();
        Some(left.clamp(Duration::from_millis(10), LONGEST_WAIT))
    }
}
