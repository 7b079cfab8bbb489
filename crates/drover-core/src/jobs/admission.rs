//! Takes submissions, and jobs that have got their locks, one at a time from a plan to the store.
//!
//! Invariant: a submission is answered as accepted only once its job is seen in the store. Specs are
//! staged in chunks that nothing reads, and take effect in the one write that sets the job to work.

use std::collections::{BTreeSet, VecDeque};

use drover_model::{
    Bookkeeping, Change, ChangeKind, Error, ErrorKind, HookPhase, Job, JobId, JobState,
    MachineStatus, Operation, Receipt, Request, Specs, Stage, Submission,
};

use super::filing::MOST_OBJECTS;
use super::queue::{Hindrance, Queue};
use super::{filing, hooks, replay};
use crate::commit::Draft;
use crate::effect::{Effect, Ticket};
use crate::ops::{Context, Plan, plan, refused, unmet};
use crate::protocol::{Key, Record, Turn};
use crate::schedule::Found;
use crate::snapshot::World;

const LONGEST_LINE: usize = 1000;

struct Entry {
    /// Absent for a job that is stored already.
    ticket: Option<Ticket>,
    submission: Submission,
    /// Taken as the submission came, before its hosts' names were spelt out.
    fingerprint: String,
    job: Option<Job>,
}

/// What has been worked out for the entry at the front.
#[derive(Default)]
struct Front {
    plan: Option<Plan>,
    asked: Option<(Ticket, Option<Result<Found, Error>>)>,
    /// An earlier answer did not hold.
    is_retry: bool,
    waits: Option<String>,
    pieces: Vec<String>,
}

#[derive(Default)]
pub struct Admission {
    line: VecDeque<Entry>,
    /// The stored jobs that are in the line.
    enlisted: BTreeSet<JobId>,
    front: Front,
}

/// What admission works with in one turn.
pub struct Desk<'a, 'd> {
    pub turn: &'a mut Turn<Effect>,
    pub world: World<'a>,
    pub context: Context,
    pub draft: &'a mut Draft<'d>,
    pub queue: &'a mut Queue,
    pub tickets: &'a mut Ticket,
}

impl Admission {
    pub fn submit(&mut self, turn: &mut Turn<Effect>, ticket: Ticket, mut submission: Submission) {
        // A dry run may leave a job, which the real run must not be taken for.
        if submission.dry_run {
            submission.key.insert_str(0, "dry-run/");
        }
        let is_recovery = matches!(
            submission.operation,
            Operation::Fence { .. } | Operation::EndHold | Operation::Disqualify { .. }
        );
        let fingerprint = replay::fingerprint(&submission);
        let entry = Entry { ticket: Some(ticket), submission, fingerprint, job: None };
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
        if let Some((_, slot)) = self.front.asked.as_mut().filter(|(asked, ..)| *asked == ticket) {
            *slot = Some(answer);
        }
    }

    /// Turns everyone away. Whoever asks again is told by the key what has been stored.
    pub fn give_up(&mut self, turn: &mut Turn<Effect>, error: &Error) {
        for ticket in std::mem::take(self).line.into_iter().filter_map(|it| it.ticket) {
            turn.emit(Effect::Reply { ticket, result: Err(error.clone()) });
        }
    }

    /// Lets the entry at the front go if the store shows it as dealt with.
    pub fn notice_stored(&mut self, turn: &mut Turn<Effect>, world: World<'_>) -> bool {
        let (Some(entry), jobs) = (self.line.front(), &world.view.jobs) else { return false };
        let receipt = match (entry.ticket, &entry.job) {
            (None, Some(job))
                if jobs.get(job.id).is_some_and(|it| it.awaits_plan() && it.stage == job.stage) =>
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
                    && !replay::is_repeated(world.view, job, &entry.submission, &entry.fingerprint)
                {
                    let error = refused(format!(
                        "that key belongs to job {} ({}), which was asked for something else",
                        job.id, job.operation
                    ));
                    self.reply(
                        turn,
                        Err(error.help("nothing was changed; give each command a key of its own")),
                    );
                    return true;
                }
                let changes =
                    self.front.plan.take().map_or_else(|| job.changes.clone(), |it| it.changes);
                // Until it is planned, it may yet mend them.
                let is_planned = job.stage != Stage::Checking;
                Receipt {
                    job: Some(job.id),
                    unmet: if is_planned { unmet(world, asked, &changes) } else { Vec::new() },
                    changes,
                    steps: job.steps.clone(),
                    machines: machines(&world.view.specs, &entry.submission),
                    waits: self.front.waits.take(),
                }
            }
        };
        self.reply(turn, Ok(receipt));
        true
    }

    pub fn advance(&mut self, mut desk: Desk<'_, '_>) {
        let jobs = &desk.world.view.jobs;
        for job in jobs.running().filter(|job| job.awaits_plan()) {
            if self.enlisted.insert(job.id) {
                // A retry of itself is refused, and so ends a job whose request is damaged.
                let operation = jobs.request(job).unwrap_or(Operation::Retry { job: job.id });
                let submission = Submission {
                    filing: job.filing.clone(),
                    ..Submission::new(job.key.clone(), job.who.clone(), operation)
                };
                let fingerprint = job.fingerprint.clone();
                self.line.push_back(Entry {
                    ticket: None,
                    submission,
                    fingerprint,
                    job: Some(job.clone()),
                });
            }
        }
        loop {
            if self.notice_stored(desk.turn, desk.world) {
                continue;
            }
            let Some(entry) = self.line.front_mut().filter(|_| !desk.draft.is_full()) else {
                return;
            };
            let stored = entry
                .job
                .as_ref()
                .filter(|_| entry.ticket.is_none())
                .and_then(|it| jobs.get(it.id));
            let savepoint = desk.draft.savepoint();
            let served = match stored {
                Some(job) if desk.draft.has(&Key::Job(job.id)) => return,
                Some(job) => self.front.serve(&mut desk, &entry.submission, job.clone()),
                None => self.front.admit(&mut desk, entry),
            };
            match (desk.draft.keep_if_storable(savepoint).and(served), stored) {
                (Ok(None), _) => return,
                (Err(mut error), Some(job)) => {
                    self.front = Front::default();
                    error.flaws.truncate(20);
                    error.placement = None;
                    let (ending, why) = (Some(JobState::Failed), Some(error.message.clone()));
                    let job =
                        Job { ending, error: why, refusal: Some(error.into()), ..job.clone() };
                    return desk.draft.put(Key::Job(job.id), Record::Job(job));
                }
                (served, _) => self.reply(desk.turn, served.map(Option::unwrap_or_default)),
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
        desk: &mut Desk<'_, '_>,
        entry: &mut Entry,
    ) -> Result<Option<Receipt>, Error> {
        let (view, submission) = (desk.world.view, &mut entry.submission);
        let job = match &entry.job {
            Some(job) => job,
            None => entry.job.insert(Job {
                fingerprint: entry.fingerprint.clone(),
                ..filing::file(view, submission, desk.context.wall)?
            }),
        };
        let job = Job { id: JobId(desk.draft.head.job + 1), ..job.clone() };
        let is_in_turn = desk.queue.is_calm() || job.wants.claims.is_empty();
        let verdict = desk
            .queue
            .judge(view, &job)
            .and_then(|locks| is_in_turn.then_some(locks).ok_or(Hindrance::Slot));
        let was_checked = self.waits.is_some();
        self.waits = verdict.as_ref().err().map(|it| it.describe(view));
        match verdict {
            Err(Hindrance::Doomed(why)) => Err(refused(why).help("nothing was changed")),
            Ok(locks) => {
                self.serve(desk, submission, Job { state: JobState::Running, locks, ..job })
            }
            // A preview waits for nothing.
            Err(_) if job.dry_run => {
                self.serve(desk, submission, Job { state: JobState::Running, ..job })
            }
            Err(_) => {
                // What it names may be the work of a job before it.
                let is_knowable =
                    job.filing.after.is_empty() && !desk.queue.is_editing(view, &job.objects);
                let checked = (!was_checked && is_knowable)
                    .then(|| plan(desk.world, desk.context, submission, &[]));
                match checked {
                    Some(Err(error)) if error.kind == ErrorKind::BadInput => return Err(error),
                    _ => self
                        .keep_request(desk, submission, job)
                        .map(|job| filing::enter(desk.draft, job)),
                };
                Ok(None)
            }
        }
    }

    /// Makes the next write for a job that has its locks, or answers at once if none is needed.
    fn serve(
        &mut self,
        desk: &mut Desk<'_, '_>,
        submission: &Submission,
        mut job: Job,
    ) -> Result<Option<Receipt>, Error> {
        let world = World { planning: Some(job.id), ..desk.world };
        let is_new = world.view.jobs.get(job.id).is_none();
        let Some(plan) = self.prepare(desk, world, submission, &job)? else { return Ok(None) };
        if !plan.subject.is_empty() {
            job.subject = plan.subject.clone();
        }
        if plan.revised.is_some() && !plan.changes.is_empty() {
            job.objects =
                plan.changes.iter().take(MOST_OBJECTS).map(|it| it.spec.clone()).collect();
        }
        let [pre, post] =
            [HookPhase::Pre, HookPhase::Post].map(|phase| hooks::steps(world, &job, plan, phase));
        let is_vetted = job.stage == Stage::Vetting || pre.is_empty();
        let has_hooks = !(pre.is_empty() && post.is_empty());
        job.steps.truncate(job.done);
        job.steps
            .extend(pre.into_iter().filter(|_| !is_vetted).chain(plan.steps.clone()).chain(post));
        if is_new && is_vetted && (job.dry_run || plan.does_nothing()) {
            let Plan { changes, revised, .. } = self.plan.take().unwrap_or_default();
            let machines = revised.map(|it| machines(&it.specs, submission)).unwrap_or_default();
            return Ok(Some(Receipt {
                job: None,
                unmet: unmet(world, &submission.operation, &changes),
                changes,
                steps: job.steps,
                machines,
                waits: self.waits.take(),
            }));
        }
        if has_hooks {
            job.before = hooks::values(world, &job.objects);
        }
        if !(is_new && is_vetted) {
            job.changes = plan.changes.iter().take(MOST_OBJECTS).map(abridged).collect();
        }
        let job = match is_vetted {
            true if job.dry_run => Some(Job { ending: Some(JobState::Done), ..job }),
            true => commit(world, plan, job, desk.draft),
            false => {
                job.proposed = hooks::proposal(plan, &job.objects);
                match job.dry_run {
                    true => job.locks.clear(),
                    false => job.reserved = plan.room(world),
                }
                self.keep_request(desk, submission, Job { stage: Stage::Vetting, ..job })
            }
        };
        match job {
            Some(job) if is_new => {
                desk.queue.note_start(world.view, &job);
                filing::enter(desk.draft, job);
            }
            Some(job) => desk.draft.put(Key::Job(job.id), Record::Job(job)),
            None => {}
        }
        Ok(None)
    }

    /// The plan, once it is whole.
    fn prepare(
        &mut self,
        desk: &mut Desk<'_, '_>,
        world: World<'_>,
        submission: &Submission,
        job: &Job,
    ) -> Result<Option<&Plan>, Error> {
        if let Some((_, Some(answer))) = self.asked.take_if(|(.., answer)| answer.is_some())
            && let Some(plan) = &mut self.plan
            && !plan.complete(world, answer?, self.is_retry)?
        {
            (self.plan, self.is_retry) = (None, true);
        }
        if self.asked.is_none() {
            self.plan.take_if(|plan| plan.revised.as_ref().is_some_and(|it| !it.holds(world)));
        }
        if self.plan.is_none() {
            let plan = self.plan.insert(plan(world, desk.context, submission, &job.locks)?);
            if let Some(search) = plan.question.take() {
                *desk.tickets += 1;
                self.asked = Some((*desk.tickets, None));
                desk.turn.emit(Effect::Place { ticket: *desk.tickets, search: search.into() });
            }
        }
        Ok(self.plan.as_ref().filter(|_| self.asked.is_none()))
    }

    /// Stages the request for a later plan, a piece in each write. Gives the job with the last.
    fn keep_request(
        &mut self,
        desk: &mut Desk<'_, '_>,
        submission: &Submission,
        job: Job,
    ) -> Option<Job> {
        if job.request.is_some() {
            return Some(job);
        } else if self.pieces.is_empty() {
            self.pieces = desk.draft.pieces_of_request(&submission.operation);
        }
        let (first, staged) = (desk.draft.head.pieces, &desk.world.view.jobs.pieces);
        let end = first + self.pieces.len() as u64;
        if let Some((number, piece)) =
            (first..).zip(&self.pieces).find(|(number, it)| staged.get(number) != Some(it))
        {
            desk.draft.put(Key::Request(number), Record::Request(piece.clone()));
            if number + 1 < end {
                return None;
            }
        }
        desk.draft.head.pieces = end;
        Some(Job { request: Some(Request::Sealed(first..end)), ..job })
    }
}

fn abridged(change: &Change) -> Change {
    Change { effects: change.effects.iter().take(20).cloned().collect(), ..change.clone() }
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

/// Adds the plan's next write to the draft. Gives the job, set to work, with the last.
fn commit(world: World<'_>, plan: &Plan, mut job: Job, draft: &mut Draft<'_>) -> Option<Job> {
    if let Some(revised) = &plan.revised {
        // The plan knows nothing of room that this same draft gives out.
        if draft.rebooks() || draft.head.chunks != world.view.head.chunks {
            return None;
        }
        let first = world.view.head.chunks.end;
        let is_staged = |number: &u64, chunk| {
            world.view.chunks.get(number).and_then(Option::as_ref) == Some(chunk)
        };
        let end = first + revised.chunks.len() as u64;
        if let Some((number, chunk)) =
            (first..).zip(&revised.chunks).find(|(number, chunk)| !is_staged(number, *chunk))
        {
            draft.put(Key::Chunk(number), Record::Chunk(chunk.clone()));
            if number + 1 < end || draft.is_full() {
                return None;
            }
        }
        if revised.chunks.iter().any(|chunk| !chunk.book.is_empty()) {
            draft.head.promised = first..end;
        }
        draft.head.chunks = if revised.rewrites { first } else { draft.head.chunks.start }..end;
        draft.config_changed(
            &job,
            plan.changes.iter().filter(|it| it.action != ChangeKind::Keep).map(|it| &it.spec),
        );
        // The specs are stored, so all that is left to try again is their rollout.
        let mut services = filing::services_of(&job);
        services.retain(|it| revised.specs.own_service(it).is_some());
        job.request =
            (!services.is_empty()).then(|| Request::Plain(Operation::Roll { services }.into()));
    }
    plan.writes.iter().for_each(|(key, record)| draft.write(key.clone(), record.clone()));
    (job.stage, job.commands, job.proposed) =
        (Stage::Working, plan.commands.clone(), serde_json::Value::Null);
    job.reserved.clear();
    if job.steps.is_empty() {
        (job.state, job.paused, job.locks) = (JobState::Done, false, Vec::new());
    }
    Some(job)
}
