//! Takes running jobs through their steps, and ends them.
//!
//! Invariant: a step's change and the job's progress land in one transaction, so any leader can
//! resume any job. A job ends only after its calls and its children have.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{
    Blocker, Error, EventKind, HostName, HostState, Invocation, Job, JobId, JobState, Operation,
    Span, Stage, Step, StepWork,
};
use serde::{Deserialize, Serialize};

use super::admission::lane_of_job;
use super::calls::{Calls, Collected};
use super::new_job::{self, services_of};
use super::queue::Queue;
use super::steering::cancelled;
use super::waiting::Progress;
use super::{rollout, stall, steps, undo, yielding};
use crate::commit::TxnBuilder;
use crate::effect::Effect;
use crate::protocol::{Key, Moment, Record, Turn};
use crate::reconcile::Lane;
use crate::snapshot::Snapshot;

/// A shorter hold-up is not worth a write.
const NOTICEABLE: Duration = Duration::from_millis(500);
const UNDONE: &str = "undone";

/// Timers by job, step and topic. Each holds a version, and when this leader first saw it.
type Timers = BTreeMap<(JobId, usize, String), (u64, Moment)>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Runner {
    #[serde(with = "crate::protocol::pairs")]
    timers: Timers,
    /// A job has ended the hold on fencing.
    pub ends_hold: bool,
}

/// What one job works with in one turn.
pub struct JobContext<'a, 'd> {
    pub turn: &'a mut Turn<Effect>,
    pub snapshot: Snapshot<'a>,
    pub txn: &'a mut TxnBuilder<'d>,
    pub job: Cow<'a, Job>,
    calls: &'a mut Calls,
    pub(super) runner: &'a mut Runner,
}

impl Runner {
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        calls: &mut Calls,
        queue: &Queue,
    ) {
        let jobs = &snapshot.state.jobs;
        self.timers.retain(|(id, done, _), _| {
            jobs.get(*id).is_some_and(|job| job.done == *done && !job.state.has_ended())
        });
        for job in jobs.running() {
            // The other half of the transaction is kept for recovery.
            if txn.is_half_full() {
                return;
            } else if txn.has(&Key::Job(job.id)) || job.awaits_plan() {
                continue;
            } else if !snapshot.state.head.promised.is_empty() && lane_of_job(job) == Lane::Routine
            {
                // The job might read or change assignments that are not all stored yet.
                continue;
            }
            let snapshot = Snapshot { planning: Some(job.id), ..snapshot };
            let savepoint = txn.savepoint();
            let mut work =
                JobContext { turn, snapshot, txn, job: Cow::Borrowed(job), calls, runner: self };
            if job.ending.is_none() {
                work.proceed(job, queue);
            }
            work.conclude();
            if let Cow::Owned(next) = work.job
                && next != *job
            {
                txn.put(Key::Job(job.id), Record::Job(next.into()));
            }
            if let Err(error) = txn.keep_if_storable(savepoint) {
                txn.put(Key::Job(job.id), Record::Job(outgrown(job, error).into()));
            }
        }
    }
}

/// Ends a job that has made a record too large for the store, and drops what may be to blame.
fn outgrown(job: &Job, error: Error) -> Job {
    Job {
        ending: Some(JobState::Failed),
        error: Some(error.message),
        log: Vec::new(),
        changes: Vec::new(),
        before: serde_json::Value::Null,
        proposed: serde_json::Value::Null,
        work: StepWork { settled: [UNDONE.to_owned()].into(), ..StepWork::default() },
        ..job.clone()
    }
}

impl<'a> JobContext<'a, '_> {
    fn proceed(&mut self, stored: &'a Job, queue: &Queue) {
        let step = stored.step();
        let progress = step.map_or(Progress::Done, |step| match steps::take(self, step) {
            Progress::Waiting => {
                yielding::give_way(self, step, queue).map_or(Progress::Waiting, Progress::Overtaken)
            }
            progress => progress,
        });
        let (ending, why) = match progress {
            Progress::Waiting => {
                step.into_iter().for_each(|step| stall::watch_for_stall(self, step, stored));
                // A start may never end, and must not keep out the command that would end it.
                let mut rest = self.job.steps[self.job.done..].iter();
                if rest.all(|step| matches!(step, Step::AwaitUp { .. } | Step::Hook { .. }))
                    && matches!(step, Some(Step::AwaitUp { .. }))
                    && queue.is_pressed(&self.job.locks)
                {
                    self.job.to_mut().locks.clear();
                }
                return;
            }
            Progress::Done => {
                let job = self.job.to_mut();
                job.done = job.steps.len().min(job.done + 1);
                job.work = StepWork::default();
                if job.done == job.steps.len() && job.stage == Stage::Working {
                    job.ending = Some(JobState::Done);
                }
                return;
            }
            Progress::Failed(why) => (JobState::Failed, why),
            Progress::Overtaken(why) => {
                self.settle(UNDONE);
                (JobState::Cancelled, why)
            }
        };
        let job = self.job.to_mut();
        job.ending = Some(ending);
        job.error = Some(why);
    }

    fn conclude(&mut self) {
        let (Some(ending), state, id) = (self.job.ending, self.snapshot.state, self.job.id) else {
            return;
        };
        let mut is_over =
            self.calls.withdraw(self.turn, self.snapshot, self.txn, &format!("{id}/"));
        for child in state.jobs.live_children(id) {
            is_over = false;
            if ending == JobState::Cancelled
                && child.ending != Some(ending)
                && !self.txn.is_half_full()
                && !self.txn.has(&Key::Job(child.id))
            {
                self.txn.put(
                    Key::Job(child.id),
                    Record::Job(
                        cancelled(child, format!("its parent, job {id}, was cancelled")).into(),
                    ),
                );
            }
        }
        if ending != JobState::Done && !self.is_settled(UNDONE) {
            if !undo::undo(self, ending) {
                return;
            }
            self.settle(UNDONE);
        }
        // A child submitted in this transaction is not in the snapshot yet.
        if !is_over || self.job.work.child.is_some_and(|child| child.0 > state.head.job) {
            return;
        }
        rollout::tell_of_children(self);
        let job = self.job.to_mut();
        job.state = ending;
        job.ending = None;
        job.paused = false;
        (job.locks, job.reserved, job.work, job.before, job.proposed) = Default::default();
        job.request.take_if(|_| ending == JobState::Done);
        if let (JobState::Failed, Some(why), false) = (ending, &job.error, job.dry_run) {
            let text = format!("{} failed: {}", job.title(), &why[..why.floor_char_boundary(1000)]);
            self.txn.event(EventKind::JobFailed, None, services_of(job), text);
        }
    }

    pub(super) fn is_settled(&self, topic: &str) -> bool {
        self.job.work.settled.contains(topic)
    }

    pub(super) fn settle(&mut self, topic: impl ToString) {
        self.job.to_mut().work.settled.insert(topic.to_string());
    }

    pub(super) fn note(&mut self, warning: bool, text: String) {
        self.job.to_mut().note(self.txn.wall, warning, text);
    }

    pub(super) fn is_paused(&self) -> bool {
        self.job.paused || self.snapshot.state.jobs.ancestors(&self.job).any(|job| job.paused)
    }

    /// When this leader first saw this version of the topic, in this step.
    pub(super) fn since(&mut self, topic: &str, version: u64) -> Moment {
        let fresh = (version, self.snapshot.now);
        let timer = self
            .runner
            .timers
            .entry((self.job.id, self.job.done, topic.to_owned()))
            .or_insert(fresh);
        if timer.0 != version {
            *timer = fresh;
        }
        timer.1
    }

    pub(super) fn has_lasted(&mut self, topic: &str, version: u64, time: Duration) -> bool {
        let since = self.since(topic, version);
        self.turn.reached(since + time)
    }

    pub(super) fn reset(&mut self, topic: &str) {
        self.runner.timers.remove(&(self.job.id, self.job.done, topic.to_owned()));
    }

    /// Shows why the subject is held up, and at the deadline raises an alert and gives up.
    pub(super) fn block(&mut self, subject: &str, why: String, deadline: Span) -> Progress {
        let topic = format!("blocked {subject}");
        if self.has_lasted(&topic, 0, deadline.0) {
            let text = format!("{subject} was held up for {deadline}: {why}");
            self.txn.event(
                EventKind::JobBlocked,
                None,
                services_of(&self.job),
                format!("{} gives up, as {text}", self.job.title()),
            );
            return Progress::Failed(text);
        } else if self.has_lasted(&topic, 0, NOTICEABLE) {
            self.hold_up(subject, &why);
        }
        Progress::Waiting
    }

    pub(super) fn hold_up(&mut self, subject: &str, why: &str) {
        let known = self.job.work.blocked.get(subject).cloned();
        if known.as_ref().is_none_or(|blocker| blocker.why != why) {
            self.note(false, format!("waiting for {subject}: {why}"));
            let blocker = Blocker {
                why: why.to_owned(),
                since: known.map_or(self.txn.wall, |blocker| blocker.since),
            };
            self.job.to_mut().work.blocked.insert(subject.to_owned(), blocker);
        }
    }

    pub(super) fn unblock(&mut self, subject: &str) {
        self.reset(&format!("blocked {subject}"));
        if self.job.work.blocked.contains_key(subject) {
            self.job.to_mut().work.blocked.remove(subject);
        }
    }

    /// Whether the host is lost, or has been away for longer than an election or a restart takes.
    pub(super) fn is_out_of_reach(&mut self, host: &HostName) -> bool {
        let topic = format!("away {host}");
        let patience = self.snapshot.state.specs.cluster.fail_after() * 2;
        match self.snapshot.host_state(host) {
            HostState::Up => {
                self.reset(&topic);
                false
            }
            HostState::Silent | HostState::Restarting => self.has_lasted(&topic, 0, patience),
            HostState::Lost | HostState::Fencing | HostState::Fenced => true,
        }
    }

    pub(super) fn call(&mut self, topic: &str, host: &HostName, invocation: Invocation) {
        if !self.txn.is_half_full() {
            Calls::place(
                self.snapshot,
                self.txn,
                format!("{}/{topic}/", self.job.id),
                host,
                invocation,
            );
        }
    }

    pub(super) fn collect(&mut self, topic: &str) -> Collected<'a> {
        self.calls.collect(self.turn, self.snapshot, self.txn, &format!("{}/{topic}/", self.job.id))
    }

    /// Withdraws the call on this topic. Returns whether it is over.
    pub(super) fn withdraw(&mut self, topic: &str) -> bool {
        self.calls.withdraw(
            self.turn,
            self.snapshot,
            self.txn,
            &format!("{}/{topic}/", self.job.id),
        )
    }

    pub(super) fn submit(&mut self, operation: Operation) {
        let topic = (self.txn.head.job + 1).to_string();
        let child =
            new_job::submit(self.txn, self.snapshot.state, &topic, Some(&self.job), operation);
        self.job.to_mut().work.child = Some(child);
    }
}
