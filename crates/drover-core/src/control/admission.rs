//! Takes submissions, one at a time, from a plan to a stored job.
//!
//! Invariant: a submission is answered as accepted only once its job is seen in the store. Specs are
//! staged in chunks that nothing reads, and take effect in the one transaction that stores the job.

use std::collections::{BTreeSet, VecDeque};

use drover_model::{
    Bookkeeping, Error, ErrorKind, Job, JobId, JobState, MachineStatus, Operation, Receipt, SpecId,
    Specs, Step, Submission,
};

use super::booking::Booker;
use super::draft::Draft;
use super::plan::{Context, Plan, plan};
use super::world::World;
use crate::placement::Found;
use crate::record::{Key, Record};
use crate::{Effect, Ticket, Turn};

const LONGEST_QUEUE: usize = 1000;

#[derive(Default)]
pub struct Admission {
    queue: VecDeque<(Ticket, Submission)>,
    /// The plan for the submission at the front.
    plan: Option<Plan>,
    asked: Option<(Ticket, Option<Result<Found, Error>>)>,
    /// An earlier answer for that submission did not hold.
    is_retry: bool,
}

impl Admission {
    pub fn submit(&mut self, turn: &mut Turn<Effect>, ticket: Ticket, submission: Submission) {
        if self.queue.len() < LONGEST_QUEUE {
            return self.queue.push_back((ticket, submission));
        }
        let result = Err(ErrorKind::Refused
            .because("too many changes are waiting")
            .help("try again in a moment"));
        turn.emit(Effect::Reply { ticket, result });
    }

    pub fn placed(&mut self, ticket: Ticket, answer: Result<Found, Error>) {
        if let Some((_, slot)) = self.asked.as_mut().filter(|(asked, ..)| *asked == ticket) {
            *slot = Some(answer);
        }
    }

    /// Sends everyone to the next leader, which knows by their keys what has been stored.
    pub fn give_up(&mut self, turn: &mut Turn<Effect>) {
        for (ticket, _) in std::mem::take(self).queue {
            turn.emit(Effect::Reply { ticket, result: Err(super::no_leader()) });
        }
    }

    /// Answers the submission at the front if its job has been stored.
    pub fn notice_stored(&mut self, turn: &mut Turn<Effect>, world: World<'_>) -> bool {
        let Some((_, submission)) = self.queue.front() else { return false };
        let Some(job) = world.view.jobs.values().rev().find(|job| job.key == submission.key) else {
            return false;
        };
        let plan = self.plan.take().unwrap_or_default();
        let machines = machines(&world.view.specs, submission);
        self.reply(
            turn,
            Ok(Receipt {
                job: Some(job.id),
                changes: plan.changes,
                steps: job.steps.clone(),
                machines,
            }),
        );
        true
    }

    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        context: Context,
        draft: &mut Draft<'_>,
        booker: &Booker,
        tickets: &mut Ticket,
    ) {
        while !self.queue.is_empty() && booker.is_settled() {
            if self.notice_stored(turn, world) {
                continue;
            }
            match self.prepare(turn, world, context, tickets) {
                Ok(false) => return,
                Ok(true) => match (&self.plan, self.queue.front()) {
                    (Some(plan), Some((_, submission)))
                        if !submission.dry_run && !plan.does_nothing() =>
                    {
                        return store(world, plan, submission, draft);
                    }
                    (_, front) => {
                        let Plan { changes, steps, revised, .. } =
                            self.plan.take().unwrap_or_default();
                        let machines = revised
                            .zip(front)
                            .map(|(it, (_, asked))| machines(&it.specs, asked))
                            .unwrap_or_default();
                        self.reply(turn, Ok(Receipt { job: None, changes, steps, machines }));
                    }
                },
                Err(error) => self.reply(turn, Err(error)),
            }
        }
    }

    fn reply(&mut self, turn: &mut Turn<Effect>, result: Result<Receipt, Error>) {
        (self.plan, self.asked, self.is_retry) = (None, None, false);
        if let Some((ticket, _)) = self.queue.pop_front() {
            turn.emit(Effect::Reply { ticket, result });
        }
    }

    /// Whether the plan for the front submission is whole.
    fn prepare(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        context: Context,
        tickets: &mut Ticket,
    ) -> Result<bool, Error> {
        if let Some((_, Some(answer))) = self.asked.take_if(|(.., answer)| answer.is_some())
            && let Some(plan) = &mut self.plan
            && !plan.complete(world, answer?, self.is_retry)?
        {
            (self.plan, self.is_retry) = (None, true);
        }
        if self.asked.is_none() {
            self.plan.take_if(|plan| plan.revised.as_ref().is_some_and(|it| !it.holds(world)));
        }
        if let (None, Some((_, submission))) = (&self.plan, self.queue.front()) {
            let plan = self.plan.insert(plan(world, context, submission)?);
            if let Some(search) = plan.question.take() {
                *tickets += 1;
                self.asked = Some((*tickets, None));
                turn.emit(Effect::Place { ticket: *tickets, search: search.into() });
            }
        }
        Ok(self.asked.is_none())
    }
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

/// Adds the plan's next write to the draft: one chunk, or at last the job.
fn store(world: World<'_>, plan: &Plan, submission: &Submission, draft: &mut Draft<'_>) {
    // The plan knows nothing of room that this same draft gives out.
    if draft.is_full()
        || (plan.revised.is_some()
            && (draft.rebooks() || draft.head.chunks != world.view.head.chunks))
    {
        return;
    }
    if let Some(revised) = &plan.revised {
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
                return;
            }
        }
        if revised.chunks.iter().any(|chunk| !chunk.book.is_empty()) {
            draft.head.promised = first..end;
        }
        draft.head.chunks = if revised.rewrites { first } else { draft.head.chunks.start }..end;
    }
    plan.writes.iter().for_each(|(key, record)| draft.write(key.clone(), record.clone()));
    draft.head.job += 1;
    let job = Job {
        id: JobId(draft.head.job),
        key: submission.key.clone(),
        operation: plan.operation.to_owned(),
        subject: plan.subject.clone(),
        who: submission.who.clone(),
        submitted: draft.wall,
        state: if plan.steps.is_empty() { JobState::Done } else { JobState::Running },
        steps: plan.steps.clone(),
        done: 0,
        error: None,
        commands: plan.commands.clone(),
    };
    let changed = plan.changes.iter().filter_map(|change| {
        if let SpecId::Service(name) = &change.spec { Some(name) } else { None }
    });
    let set = plan.steps.iter().filter_map(|step| match step {
        Step::Set { service, .. } | Step::Ask { service, .. } | Step::Abort { service } => {
            Some(service)
        }
        Step::Freeze { scope, .. } => scope.service(),
        _ => None,
    });
    let services: BTreeSet<_> =
        changed.chain(set).chain(&plan.commands).take(200).cloned().collect();
    let what = format!("{} {}", job.operation, job.subject);
    let text = format!("{} asked for {} (job {})", job.who, what.trim_end(), job.id);
    draft.event("job.submitted", None, services.into_iter().collect(), text);
    draft.put(Key::Job(job.id), Record::Job(job));
}
