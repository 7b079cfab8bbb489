//! Works out the plan of one submission, with what is slow done on another thread.
//!
//! A change of specs is validated, indexed and placed there, on a copy of the state. A small one is
//! then completed here, from the state that its job is stored on. A large one is completed there
//! too, since it takes several writes to store anyway. Either is rechecked before each write.

use std::sync::{Arc, Mutex};

use drover_model::{Error, Job, Operation, Submission};

use super::admission::AdmissionContext;
use crate::effect::{Computation, Effect, Ticket};
use crate::ops::{Plan, plan};
use crate::schedule::Found;
use crate::snapshot::{OwnedSnapshot, Snapshot};

/// The most specs in a small change.
const SMALL: usize = 100;

#[derive(Clone, Default)]
pub struct Planner {
    plan: Option<Plan>,
    pending: Option<Pending>,
    /// Whether an earlier answer of the solver failed its recheck.
    is_retry: bool,
}

/// The work that another thread is doing.
#[derive(Clone)]
struct Pending {
    ticket: Ticket,
    /// Brings the plan unless it failed its recheck, and whether the answer of a search is needed to complete it.
    draft: Arc<Mutex<(Option<Plan>, bool)>>,
    answer: Option<Result<Found, Error>>,
}

impl Planner {
    pub fn answered(&mut self, ticket: Ticket, answer: Result<Found, Error>) {
        if let Some(pending) = self.pending.as_mut().filter(|pending| pending.ticket == ticket) {
            pending.answer = Some(answer);
        }
    }

    pub fn take(&mut self) -> Option<Plan> {
        self.plan.take()
    }

    /// Works on the plan, and returns it once it is complete.
    pub fn advance(
        &mut self,
        context: &mut AdmissionContext<'_, '_>,
        snapshot: Snapshot<'_>,
        submission: &Arc<Submission>,
        job: &Job,
    ) -> Result<Option<&Plan>, Error> {
        if let Some(Pending { draft, answer: Some(answer), .. }) =
            self.pending.take_if(|pending| pending.answer.is_some())
        {
            let found = answer?;
            let draft = draft.lock().map(|mut draft| std::mem::take(&mut *draft));
            let (mut plan, is_incomplete) = draft.unwrap_or_default();
            if let Some(draft) = plan.as_mut().filter(|_| is_incomplete)
                && !draft.complete(snapshot, found, self.is_retry)?
            {
                plan = None;
            }
            self.is_retry |= plan.is_none();
            self.plan = plan;
        }
        self.plan
            .take_if(|plan| plan.revised.as_ref().is_some_and(|revised| !revised.holds(snapshot)));
        if self.plan.is_some() || self.pending.is_some() {
            return Ok(self.plan.as_ref());
        }

        let plan_context = context.plan_context;
        if let Operation::Apply { .. }
        | Operation::Delete { .. }
        | Operation::Planner(drover_model::Bookkeeping::Inventory(_)) = submission.operation
        {
            let snapshot = OwnedSnapshot::of(snapshot);
            let submission = submission.clone();
            let locks = job.locks.clone();
            let is_retry = self.is_retry;
            self.hand_off(context, move |threads| {
                let mut plan = plan(snapshot.get(), plan_context, &submission, &locks)?;
                let found = search(&mut plan, threads)?;
                let is_large = plan.revised.as_ref().is_some_and(|revised| revised.size() > SMALL);
                match found {
                    Some(found) if is_large => {
                        let holds = plan.complete(snapshot.get(), found, is_retry)?;
                        Ok((holds.then_some(plan), None))
                    }
                    found => Ok((Some(plan), found)),
                }
            });
        } else {
            match plan(snapshot, plan_context, submission, &job.locks)? {
                mut plan if plan.question.is_some() => self.hand_off(context, move |threads| {
                    let found = search(&mut plan, threads)?;
                    Ok((Some(plan), found))
                }),
                plan => self.plan = Some(plan),
            }
        }
        Ok(self.plan.as_ref())
    }

    /// Has another thread make a plan, with the answer that will complete it if it needs one.
    fn hand_off(
        &mut self,
        context: &mut AdmissionContext<'_, '_>,
        make: impl FnOnce(usize) -> Result<(Option<Plan>, Option<Found>), Error>
        + Clone
        + Send
        + 'static,
    ) {
        let draft = Arc::<Mutex<_>>::default();
        let slot = draft.clone();
        let search = Computation::new(move |threads| {
            let (plan, found) = make(threads)?;
            if let Ok(mut slot) = slot.lock() {
                *slot = (plan, found.is_some());
            }
            Ok(found.unwrap_or_default())
        });
        *context.tickets += 1;
        let ticket = *context.tickets;
        self.pending = Some(Pending { ticket, draft, answer: None });
        context.turn.emit(Effect::Place { ticket, search });
    }
}

fn search(plan: &mut Plan, threads: usize) -> Result<Option<Found>, Error> {
    plan.question.take().map(|search| search.run(threads)).transpose()
}
