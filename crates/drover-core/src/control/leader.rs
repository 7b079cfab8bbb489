//! The leader's loop: decide from the cluster state, write one transaction, and wait to see it.
//!
//! Nothing here assumes that a write landed. After any outcome it decides again from the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{Error, ErrorKind, HostName, Operation, ServiceName};
use serde::{Deserialize, Serialize};

use super::relay::Router;
use crate::commit::{Budget, Changeset, TxnBuilder};
use crate::effect::{Effect, Ticket};
use crate::jobs::{
    Admission, AdmissionContext, Calls, DirectWriter, EventDispatcher, OwnJobs, Queue, Runner,
    Unfencer, lane_of,
};
use crate::ops::PlanContext;
use crate::protocol::{Fingerprinted, Key, Moment, Revision, Turn};
use crate::reconcile::{Dispatcher, Fencer, Lane, Prober, Reconciler, Thawer, members};
use crate::snapshot::Snapshot;
use crate::state::Dirty;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Leader {
    pub term: Revision,
    #[serde(skip)]
    pub admission: Admission,
    #[serde(skip)]
    pub fence_admission: Admission,
    #[serde(skip)]
    pub dispatcher: Dispatcher,
    pub fencer: Fencer,
    unfencer: Unfencer,
    pub prober: Prober,
    #[serde(skip)]
    pub router: Router,
    #[serde(skip)]
    pub queue: Arc<Queue>,
    pub runner: Runner,
    calls: Calls,
    event_dispatcher: EventDispatcher,
    own_jobs: OwnJobs,
    pub reconciler: Reconciler,
    #[serde(skip)]
    pub direct_writer: DirectWriter,
    thawer: Thawer,
    /// Hosts whose member records may be out of date.
    hosts: BTreeSet<HostName>,
    /// The services in the last transaction, to be looked at again however it ends.
    written: BTreeSet<ServiceName>,
    /// Routine work filled the last transaction, so the next is left to jobs and hooks.
    routine_yields: bool,
    /// When there is next something to decide.
    pub due: Moment,
}

impl Leader {
    pub fn new(term: Revision) -> Self {
        Self { term, ..Self::default() }
    }

    pub fn submit(&mut self, turn: &mut Turn<Effect>, ticket: Ticket, request: Fingerprinted) {
        match &request.submission.operation {
            Operation::Attribute { .. } | Operation::Steer { .. }
                if request.submission.options.is_deferred() =>
            {
                let error = ErrorKind::BadInput
                    .because("this is done without a job, so it cannot wait for a time");
                turn.emit(Effect::Reply { ticket, result: Err(error) })
            }
            Operation::Attribute { .. } | Operation::Copies(_) | Operation::Steer { .. } => {
                self.direct_writer.submit(turn, ticket, request.submission)
            }
            operation => match lane_of(operation) {
                Lane::Recovery => self.fence_admission.submit(turn, ticket, request),
                Lane::Routine => self.admission.submit(turn, ticket, request),
            },
        }
    }

    /// Answers every submission that waits with this error.
    pub fn give_up(&mut self, turn: &mut Turn<Effect>, error: &Error) {
        self.admission.give_up(turn, error);
        self.fence_admission.give_up(turn, error);
        self.direct_writer.give_up(turn, error);
    }

    /// Answers the submissions whose jobs are now stored.
    pub fn notice_stored(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>) {
        self.admission.notice_stored(turn, snapshot);
        self.fence_admission.notice_stored(turn, snapshot);
    }

    pub fn notice(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>, dirty: Dirty) {
        if dirty.all_hosts {
            self.prober.hosts.extend(snapshot.state.members.keys().cloned());
            self.unfencer.hosts.extend(snapshot.state.members.keys().cloned());
            self.hosts.extend(snapshot.state.members.keys().cloned());
        }
        let is_requeued = self.reconciler.lanes.notice(snapshot, &dirty);
        let is_dirty = dirty.touched_hosts().next().is_some() || !dirty.services.is_empty();
        if is_requeued || is_dirty || dirty.all_hosts {
            self.due = turn.now;
        }
        Arc::make_mut(&mut self.queue).notice(snapshot.state, &dirty);
        let first = turn.effects.len();
        self.dispatcher.advance(turn, snapshot, &dirty);
        self.router.route(turn, snapshot, first);
        self.prober.hosts.extend(dirty.touched_hosts().cloned());
        self.unfencer.hosts.extend(dirty.hosts.iter().cloned());
        self.hosts.extend(dirty.touched_hosts().cloned());
    }

    pub fn decide(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        me: &HostName,
        plan_context: PlanContext,
        budget: Budget,
        tickets: &mut Ticket,
    ) -> Option<Changeset> {
        if !turn.reached(self.due) {
            return None;
        }
        // Fences and jobs wait on heartbeats and votes. Repeats mark nothing dirty, so poll.
        let watchful = !(snapshot.state.fences.is_empty()
            && snapshot.state.jobs.running().len() == 0
            && snapshot.state.calls.is_empty()
            && self.hosts.is_empty()
            && snapshot.detector.lost.is_empty()
            && snapshot.detector.stuck.is_empty());
        let mut pass = Turn::new(turn.now, turn.wall);
        if watchful {
            pass.reached(turn.now + snapshot.state.specs.cluster.fail_after() / 5);
        }
        let mut txn = TxnBuilder::new(snapshot.state, turn.wall, budget);
        self.reconciler.lanes.add(snapshot, std::mem::take(&mut self.written));
        self.notice_stored(&mut pass, snapshot);

        self.hosts.retain(|host| {
            if !txn.is_full() {
                members::reconcile(snapshot, host, &mut txn);
            }
            let joining =
                snapshot.state.members.get(host).is_some_and(|member| !member.has_joined())
                    && snapshot.detector.hears(host, snapshot.now);
            joining
                || (snapshot.state.unaccounted.contains(host) && !txn.is_empty())
                || txn.is_full()
                || txn.has(&Key::Member(host.clone()))
                || txn.has(&Key::Attributes(host.clone()))
        });
        self.fencer.advance(&mut pass, snapshot, me, &mut txn);
        // A change to a host's membership or fence lands first, so no grant ignores it.
        let jobs_ran = txn.is_empty() && !self.reconciler.scheduler.is_storing();
        if jobs_ran {
            self.runner.advance(&mut pass, snapshot, &mut txn, &mut self.calls, &self.queue);
        }
        if jobs_ran && self.reconciler.scheduler.is_settled(snapshot) {
            self.thawer.advance(&mut pass, snapshot, &mut txn);
        }
        self.direct_writer.advance(&mut pass, snapshot, &mut txn);
        let routine_yields = std::mem::take(&mut self.routine_yields);
        let mut is_recovering = txn.concerns_hosts();
        if !txn.concerns_hosts() {
            let touched = txn.services.len();
            self.reconciler.recover(&mut pass, snapshot, &mut txn, &mut self.own_jobs);
            is_recovering = txn.services.len() > touched;
            if !routine_yields {
                self.reconciler.do_routine_work(snapshot, &mut txn, &mut self.own_jobs);
                self.routine_yields = txn.is_half_full();
            }
            self.reconciler.conclude(&mut pass, snapshot, tickets);
            self.admit(&mut pass, snapshot, plan_context, &mut txn, tickets);
            self.event_dispatcher.advance(&mut pass, snapshot, &mut txn, &mut self.calls);
        }
        self.unfencer.advance(&mut pass, snapshot, &mut txn, &mut self.calls);
        self.prober.advance(&mut pass, snapshot, &mut txn, tickets);
        self.queue.until_next_alarm().inspect(|wait| _ = pass.reached(turn.now + *wait));
        txn.tidy(is_recovering);

        turn.effects.append(&mut pass.effects);
        self.written = txn.services.clone();
        let unfinished = !jobs_ran
            || !txn.is_empty()
            || routine_yields
            || !self.reconciler.lanes.is_empty()
            || !self.queue.is_calm();
        self.due = if unfinished { turn.now } else { pass.wake };
        turn.wake = turn.wake.min(if txn.is_empty() { self.due } else { Moment::NEVER });
        (!txn.is_empty()).then(|| txn.finish())
    }

    /// Starts queued jobs, and turns submissions into new ones.
    fn admit(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        plan_context: PlanContext,
        txn: &mut TxnBuilder<'_>,
        tickets: &mut Ticket,
    ) {
        let queue = Arc::make_mut(&mut self.queue);
        queue.advance(snapshot.state, txn);
        let last_job = txn.head.job;
        let context = AdmissionContext { turn, snapshot, plan_context, txn, queue, tickets };
        self.fence_admission.advance(Lane::Recovery, context);
        // A job that is not yet stored has a key that the next submission could not be checked against.
        if txn.head.job == last_job && self.reconciler.scheduler.is_settled(snapshot) {
            let context = AdmissionContext { turn, snapshot, plan_context, txn, queue, tickets };
            self.admission.advance(Lane::Routine, context);
        }
    }
}
