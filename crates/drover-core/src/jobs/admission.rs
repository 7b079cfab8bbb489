//! Plans and stores new submissions, and queued jobs that have got their locks, one at a time.
//!
//! Invariant: a submission is answered as accepted only once its job is seen in the store. Specs
//! are staged in chunks that nothing reads, and take effect in the one write that sets the job to
//! work.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use drover_model::{
    Bookkeeping, Change, ChangeKind, Error, ErrorCode, ErrorKind, HookPhase, Job, JobId, JobState,
    MachineStatus, Operation, Receipt, Request, Specs, Stage, Submission,
};

use super::new_job::{self, MOST_OBJECTS};
use super::planner::Planner;
use super::queue::{BlockedBy, Queue};
use super::{hooks, replay};
use crate::commit::TxnBuilder;
use crate::effect::{Effect, Ticket};
use crate::ops::{Plan, PlanContext, ensure_readable, plan, refused, unmet};
use crate::protocol::{Fingerprinted, Key, Record, Turn};
use crate::reconcile::Lane;
use crate::schedule::Found;
use crate::snapshot::Snapshot;

const LONGEST_LINE: usize = 1000;

#[derive(Clone)]
struct Entry {
    /// Absent for a job that is stored already.
    ticket: Option<Ticket>,
    submission: Arc<Submission>,
    /// The fingerprint of the submission as received, before its host names were resolved.
    fingerprint: String,
    job: Option<Job>,
}

/// What has been worked out for the entry at the front.
#[derive(Clone, Default)]
struct Front {
    planner: Planner,
    waits: Option<String>,
    pieces: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Admission {
    line: VecDeque<Entry>,
    /// The stored jobs that are in the line.
    enlisted: BTreeSet<JobId>,
    front: Front,
}

/// Fencing is admitted in a lane of its own, so that it waits for no plan and no other write.
pub fn lane_of(operation: &Operation) -> Lane {
    match operation {
        Operation::Fence { .. } | Operation::EndHold => Lane::Recovery,
        _ => Lane::Routine,
    }
}

pub(super) fn lane_of_job(job: &Job) -> Lane {
    match &job.request {
        Some(Request::Plain(operation)) => lane_of(operation),
        _ => Lane::Routine,
    }
}

/// What admission works with in one turn.
pub struct AdmissionContext<'a, 'd> {
    pub turn: &'a mut Turn<Effect>,
    pub snapshot: Snapshot<'a>,
    pub plan_context: PlanContext,
    pub txn: &'a mut TxnBuilder<'d>,
    pub queue: &'a mut Queue,
    pub tickets: &'a mut Ticket,
}

impl Admission {
    pub fn is_idle(&self) -> bool {
        self.line.is_empty()
    }

    pub fn submit(&mut self, turn: &mut Turn<Effect>, ticket: Ticket, request: Fingerprinted) {
        let Fingerprinted { mut submission, fingerprint } = request;
        // A dry run may leave a job, whose key must not match that of the real run.
        if submission.dry_run {
            submission.key.insert_str(0, "dry-run/");
        }
        let is_recovery = matches!(submission.operation, Operation::Disqualify { .. });
        let entry =
            Entry { ticket: Some(ticket), submission: submission.into(), fingerprint, job: None };
        match self.line.len() {
            length @ ..LONGEST_LINE if !is_recovery => self.line.insert(length, entry),
            length if is_recovery && length < 2 * LONGEST_LINE => {
                self.line.insert(length.min(1), entry)
            }
            _ => {
                let result =
                    Err(refused("too many changes are waiting").help("try again in a moment"));
                turn.emit(Effect::Reply { ticket, result });
            }
        }
    }

    pub fn placed(&mut self, ticket: Ticket, answer: Result<Found, Error>) {
        self.front.planner.answered(ticket, answer);
    }

    /// Fails every waiting submission. A client that retries with its key learns what was stored.
    pub fn give_up(&mut self, turn: &mut Turn<Effect>, error: &Error) {
        for ticket in std::mem::take(self).line.into_iter().filter_map(|entry| entry.ticket) {
            turn.emit(Effect::Reply { ticket, result: Err(error.clone()) });
        }
    }

    /// Answers and removes the front entry if the store shows it as handled. Returns whether it
    /// did.
    pub fn notice_stored(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>) -> bool {
        let (Some(entry), jobs) = (self.line.front(), &snapshot.state.jobs) else { return false };
        let receipt = match (entry.ticket, &entry.job) {
            (None, Some(job))
                if jobs
                    .get(job.id)
                    .is_some_and(|other| other.awaits_plan() && other.stage == job.stage) =>
            {
                return false;
            }
            (None, _) => Receipt::default(),
            (Some(_), _) => {
                let Some(job) = jobs.with_key(&entry.submission.key) else { return false };
                let asked = &entry.submission.operation;
                let is_own =
                    entry.job.as_ref().is_some_and(|filed| filed.fingerprint == job.fingerprint);
                if !is_own
                    && !replay::is_repeated(
                        snapshot.state,
                        job,
                        &entry.submission,
                        &entry.fingerprint,
                    )
                {
                    let error = refused(format!(
                        "that key belongs to job {} ({}), which was asked for something else",
                        job.id, job.operation
                    ));
                    self.reply(
                        turn,
                        Err(error
                            .code(ErrorCode::KeyReused)
                            .help("nothing was changed; give each command a key of its own")),
                    );
                    return true;
                }
                let changes = self
                    .front
                    .planner
                    .take()
                    .map_or_else(|| job.changes.clone(), |plan| plan.changes);
                // A job that is not yet planned may still fix the halted or failed services.
                let is_planned = job.stage != Stage::Checking;
                Receipt {
                    job: Some(job.id),
                    unmet: if is_planned { unmet(snapshot, asked, &changes) } else { Vec::new() },
                    changes,
                    steps: job.steps.clone(),
                    machines: machines(&snapshot.state.specs, &entry.submission),
                    waits: self.front.waits.take(),
                    forbidden: None,
                }
            }
        };
        self.reply(turn, Ok(receipt));
        true
    }

    pub fn advance(&mut self, lane: Lane, mut context: AdmissionContext<'_, '_>) {
        let jobs = &context.snapshot.state.jobs;
        for job in jobs.running().filter(|job| job.awaits_plan() && lane_of_job(job) == lane) {
            if self.enlisted.insert(job.id) {
                // If the request is unreadable, plan a `Retry`, which is refused and so ends the
                // job.
                let operation = jobs.request(job).unwrap_or(Operation::Retry { job: job.id });
                let submission = Submission {
                    options: job.options.clone(),
                    ..Submission::new(job.key.clone(), job.who.clone(), operation)
                };
                let fingerprint = job.fingerprint.clone();
                self.line.push_back(Entry {
                    ticket: None,
                    submission: submission.into(),
                    fingerprint,
                    job: Some(job.clone()),
                });
            }
        }
        loop {
            if self.notice_stored(context.turn, context.snapshot) {
                continue;
            }
            let Some(entry) = self.line.front_mut().filter(|_| !context.txn.is_full()) else {
                return;
            };
            let stored = entry
                .job
                .as_ref()
                .filter(|_| entry.ticket.is_none())
                .and_then(|job| jobs.get(job.id));
            let savepoint = context.txn.savepoint();
            let served = match stored {
                Some(job) if context.txn.has(&Key::Job(job.id)) => return,
                Some(job) => self.front.serve(&mut context, &entry.submission, job.clone()),
                None => self.front.admit(&mut context, entry),
            };
            match (context.txn.keep_if_storable(savepoint).and(served), stored) {
                (Ok(None), _) => return,
                (Err(mut error), Some(job)) => {
                    self.front = Front::default();
                    error.validation_errors.truncate(20);
                    error.placement = None;
                    let ending = Some(JobState::Failed);
                    let why = Some(error.message.clone());
                    let job =
                        Job { ending, error: why, refusal: Some(error.into()), ..job.clone() };
                    return context.txn.put(Key::Job(job.id), Record::Job(job.into()));
                }
                (served, _) => self.reply(context.turn, served.map(Option::unwrap_or_default)),
            }
        }
    }

    fn reply(&mut self, turn: &mut Turn<Effect>, result: Result<Receipt, Error>) {
        self.front = Front::default();
        match self.line.pop_front() {
            Some(Entry { ticket: Some(ticket), .. }) => turn.emit(Effect::Reply { ticket, result }),
            Some(Entry { job: Some(job), .. }) => _ = self.enlisted.remove(&job.id),
            _ => {}
        }
    }
}

impl Front {
    /// Starts a new job at once if nothing is in its way, and otherwise queues it.
    fn admit(
        &mut self,
        context: &mut AdmissionContext<'_, '_>,
        entry: &mut Entry,
    ) -> Result<Option<Receipt>, Error> {
        let state = context.snapshot.state;
        let submission = &mut entry.submission;
        let job = match &entry.job {
            Some(job) => job,
            None => entry.job.insert(Job {
                fingerprint: entry.fingerprint.clone(),
                ..new_job::file(state, Arc::make_mut(submission), context.plan_context.wall)?
            }),
        };
        let job = Job { id: JobId(context.txn.head.job + 1), ..job.clone() };
        let is_in_turn = context.queue.is_calm() || job.wants.claims.is_empty();
        let verdict = context
            .queue
            .judge(state, &job)
            .and_then(|locks| is_in_turn.then_some(locks).ok_or(BlockedBy::Slot));
        let was_checked = self.waits.is_some();
        self.waits = verdict.as_ref().err().map(|blocked_by| blocked_by.describe(state));
        match verdict {
            Err(BlockedBy::Doomed(why)) => Err(refused(why).help("nothing was changed")),
            Ok(locks) => {
                self.serve(context, submission, Job { state: JobState::Running, locks, ..job })
            }
            // A dry run does not wait for locks.
            Err(_) if job.dry_run => {
                self.serve(context, submission, Job { state: JobState::Running, ..job })
            }
            Err(_) => {
                ensure_readable(context.snapshot, submission)?;
                // Do not check the request yet if an earlier job may create what it names.
                let is_knowable =
                    job.options.after.is_empty() && !context.queue.is_editing(state, &job.objects);
                let checked = (!was_checked && is_knowable)
                    .then(|| plan(context.snapshot, context.plan_context, submission, &[]));
                match checked {
                    Some(Err(error)) if error.kind == ErrorKind::BadInput => return Err(error),
                    _ => self
                        .keep_request(context, submission, job)
                        .map(|job| new_job::enter(context.txn, job)),
                };
                Ok(None)
            }
        }
    }

    /// Makes the next write for a job that has its locks, or answers at once if none is needed.
    fn serve(
        &mut self,
        context: &mut AdmissionContext<'_, '_>,
        submission: &Arc<Submission>,
        mut job: Job,
    ) -> Result<Option<Receipt>, Error> {
        let snapshot = Snapshot { planning: Some(job.id), ..context.snapshot };
        let is_new = snapshot.state.jobs.get(job.id).is_none();
        let Some(plan) = self.planner.advance(context, snapshot, submission, &job)? else {
            return Ok(None);
        };
        if !plan.subject.is_empty() {
            job.subject = plan.subject.clone();
        }
        if plan.revised.is_some() && !plan.changes.is_empty() {
            job.objects =
                plan.changes.iter().take(MOST_OBJECTS).map(|change| change.spec.clone()).collect();
        }
        let [pre, post] = [HookPhase::Pre, HookPhase::Post]
            .map(|phase| hooks::steps(snapshot, &job, plan, phase));
        let passed_pre_hooks = job.stage == Stage::PreHooks || pre.is_empty();
        let has_hooks = !(pre.is_empty() && post.is_empty());
        job.steps.truncate(job.done);
        job.steps.extend(
            pre.into_iter().filter(|_| !passed_pre_hooks).chain(plan.steps.clone()).chain(post),
        );
        if is_new && passed_pre_hooks && (job.dry_run || plan.does_nothing()) {
            let Plan { changes, revised, .. } = self.planner.take().unwrap_or_default();
            let machines =
                revised.map(|revised| machines(&revised.specs, submission)).unwrap_or_default();
            return Ok(Some(Receipt {
                job: None,
                unmet: unmet(snapshot, &submission.operation, &changes),
                changes,
                steps: job.steps,
                machines,
                waits: self.waits.take(),
                forbidden: None,
            }));
        }
        if has_hooks {
            job.before = hooks::values(snapshot, &job.objects);
        }
        if !(is_new && passed_pre_hooks) {
            job.changes = plan.changes.iter().take(MOST_OBJECTS).map(abridged).collect();
        }
        let job = match passed_pre_hooks {
            true if job.dry_run => Some(Job { ending: Some(JobState::Done), ..job }),
            true => commit(snapshot, plan, job, context.txn),
            false => {
                job.proposed = hooks::proposal(plan, &job.objects);
                if job.dry_run {
                    job.locks.clear()
                } else {
                    job.reserved = plan.extra_capacity(snapshot)
                }
                self.keep_request(context, submission, Job { stage: Stage::PreHooks, ..job })
            }
        };
        match job {
            Some(job) if is_new => {
                context.queue.note_start(snapshot.state, &job);
                new_job::enter(context.txn, job);
            }
            Some(job) => context.txn.put(Key::Job(job.id), Record::Job(job.into())),
            None => {}
        }
        Ok(None)
    }

    /// Stores the request for later planning, one piece per write. Returns the job with the last.
    fn keep_request(
        &mut self,
        context: &mut AdmissionContext<'_, '_>,
        submission: &Submission,
        job: Job,
    ) -> Option<Job> {
        if job.request.is_some() {
            return Some(job);
        } else if self.pieces.is_empty() {
            self.pieces = context.txn.pieces_of_request(&submission.operation);
        }
        let first = context.txn.head.pieces;
        let staged = &context.snapshot.state.jobs.pieces;
        let end = first + self.pieces.len() as u64;
        if let Some((number, piece)) =
            (first..).zip(&self.pieces).find(|(number, text)| staged.get(number) != Some(text))
        {
            context.txn.put(Key::Request(number), Record::Request(piece.clone()));
            if number + 1 < end {
                return None;
            }
        }
        context.txn.head.pieces = end;
        Some(Job { request: Some(Request::Sealed(first..end)), ..job })
    }
}

/// A job's record is not encrypted, so it holds no values of specs.
fn abridged(change: &Change) -> Change {
    let effects = change.effects.iter().take(20).cloned().collect();
    Change { effects, keys: change.keys.clone(), ..Change::new(change.spec.clone(), change.action) }
}

/// The members of the reservation that the submission is about, if it is about one.
fn machines(specs: &Specs, submission: &Submission) -> Vec<MachineStatus> {
    use Bookkeeping::{Confirm, Replan, Reserve};
    let Operation::Planner(Reserve { key, .. } | Replan { key, .. } | Confirm { key, .. }) =
        &submission.operation
    else {
        return Vec::new();
    };
    specs.machines().filter(|machine| machine.reservation.as_ref() == Some(key)).collect()
}

/// Adds the plan's next write to the transaction. With the last, returns the job set to work.
fn commit(
    snapshot: Snapshot<'_>,
    plan: &Plan,
    mut job: Job,
    txn: &mut TxnBuilder<'_>,
) -> Option<Job> {
    if let Some(revised) = &plan.revised {
        // The plan does not account for assignments or specs changed in this same transaction.
        if txn.reassigns() || txn.head.chunks != snapshot.state.head.chunks {
            return None;
        }
        let first = snapshot.state.head.chunks.end;
        let is_staged = |number: &u64, chunk| {
            snapshot.state.chunks.get(number).and_then(Option::as_ref) == Some(chunk)
        };
        let end = first + revised.chunks.len() as u64;
        let mut unseen = (first..).zip(&revised.chunks).skip(revised.staged.load(Relaxed));
        if let Some((number, chunk)) = unseen.find(|(number, chunk)| !is_staged(number, *chunk)) {
            revised.staged.store((number - first) as usize, Relaxed);
            txn.put(Key::Chunk(number), Record::Chunk(chunk.clone()));
            if number + 1 < end || txn.is_full() {
                return None;
            }
        }
        if revised.chunks.iter().any(|chunk| !chunk.assign.is_empty()) {
            txn.head.promised = first..end;
        }
        txn.head.chunks = if revised.rewrites { first } else { txn.head.chunks.start }..end;
        txn.config_changed(
            &job,
            plan.changes
                .iter()
                .filter(|change| change.action != ChangeKind::Keep)
                .map(|change| &change.spec),
        );
        // The specs are stored, so all that is left to try again is their rollout.
        let mut services = new_job::services_of(&job);
        services.retain(|service| revised.specs.own_service(service).is_some());
        job.request =
            (!services.is_empty()).then(|| Request::Plain(Operation::Roll { services }.into()));
    }
    plan.writes.iter().for_each(|(key, record)| txn.write(key.clone(), record.clone()));
    job.stage = Stage::Working;
    job.commands = plan.commands.clone();
    job.proposed = serde_json::Value::Null;
    job.reserved.clear();
    if job.steps.is_empty() {
        job.state = JobState::Done;
        job.paused = false;
        job.locks = Vec::new();
    }
    Some(job)
}
