//! The leader's loop: decide from the cluster state, write one transaction, and wait to see it.
//!
//! Nothing here assumes that a write landed. After any outcome it decides again from the store.

use std::collections::BTreeSet;

use drover_model::{Error, HostName, ServiceName};

use super::relay::Router;
use crate::commit::{Budget, Changeset, TxnBuilder};
use crate::effect::{Effect, Ticket};
use crate::jobs::{
    Admission, AdmissionContext, Calls, DirectWriter, EventDispatcher, OwnJobs, Queue, Runner,
};
use crate::ops::PlanContext;
use crate::protocol::{Key, Moment, Revision, Turn};
use crate::reconcile::{Dispatcher, Fencer, Prober, Reconciler, Thawer, members};
use crate::snapshot::Snapshot;
use crate::state::Dirty;

#[derive(Default)]
pub struct Leader {
    pub term: Revision,
    pub admission: Admission,
    pub dispatcher: Dispatcher,
    pub fencer: Fencer,
    pub prober: Prober,
    pub router: Router,
    pub queue: Queue,
    pub runner: Runner,
    calls: Calls,
    event_dispatcher: EventDispatcher,
    own_jobs: OwnJobs,
    pub reconciler: Reconciler,
    pub direct_writer: DirectWriter,
    thawer: Thawer,
    /// Hosts whose member records may be out of date.
    hosts: BTreeSet<HostName>,
    /// The services in the last transaction, to be looked at again however it ends.
    written: BTreeSet<ServiceName>,
    /// When there is next something to decide.
    pub due: Moment,
}

impl Leader {
    pub fn new(term: Revision) -> Self {
        Self { term, ..Self::default() }
    }

    /// Answers every submission that waits with this error.
    pub fn give_up(&mut self, turn: &mut Turn<Effect>, error: &Error) {
        self.admission.give_up(turn, error);
        self.direct_writer.give_up(turn, error);
    }

    pub fn notice(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>, dirty: Dirty) {
        if dirty.all_hosts {
            self.prober.hosts.extend(snapshot.state.members.keys().cloned());
            self.hosts.extend(snapshot.state.members.keys().cloned());
            self.dispatcher.hosts.sweep = snapshot.state.members.keys().cloned().collect();
        }
        if dirty.all_services {
            self.reconciler.services.sweep = snapshot.state.services().cloned().collect();
        }
        let is_requeued = dirty.waiting_services && self.reconciler.services.requeue_waiting();
        if is_requeued || dirty.all_hosts || !(dirty.hosts.is_empty() && dirty.services.is_empty())
        {
            self.due = turn.now;
        }
        self.queue.notice(snapshot.state, &dirty);
        self.dispatcher.hosts.due.extend(dirty.hosts.iter().cloned());
        let first = turn.effects.len();
        self.dispatcher.advance(turn, snapshot);
        self.router.route(turn, snapshot, first);
        self.prober.hosts.extend(dirty.hosts.iter().cloned());
        self.hosts.extend(dirty.hosts);
        self.reconciler.services.due.extend(dirty.services);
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
        self.reconciler.services.due.extend(std::mem::take(&mut self.written));
        self.admission.notice_stored(&mut pass, snapshot);
        self.reconciler.scheduler.notice_promise(snapshot);

        self.hosts.retain(|host| {
            if !txn.is_full() {
                members::reconcile(snapshot, host, &mut txn);
            }
            let joining = snapshot.state.members.get(host).is_some_and(|member| !member.present)
                && snapshot.detector.hears(host, snapshot.now);
            joining
                || (snapshot.state.unaccounted.contains(host) && !txn.is_empty())
                || txn.is_full()
                || txn.has(&Key::Member(host.clone()))
                || txn.has(&Key::Attributes(host.clone()))
        });
        self.fencer.advance(&mut pass, snapshot, me, &mut txn);
        // A change to a host's membership or fence lands first, so no grant ignores it.
        let jobs_ran = txn.is_empty() && self.reconciler.scheduler.is_settled();
        if jobs_ran {
            self.runner.advance(&mut pass, snapshot, &mut txn, &mut self.calls, &self.queue);
            self.thawer.advance(&mut pass, snapshot, &mut txn);
        }
        self.direct_writer.advance(&mut pass, snapshot, &mut txn);
        if !txn.concerns_hosts() {
            self.reconciler.advance(&mut pass, snapshot, &mut txn, &mut self.own_jobs, tickets);
            self.queue.advance(snapshot.state, &mut txn);
            if self.reconciler.scheduler.is_settled() {
                let turn = &mut pass;
                let txn = &mut txn;
                let queue = &mut self.queue;
                self.admission.advance(AdmissionContext {
                    turn,
                    snapshot,
                    plan_context,
                    txn,
                    queue,
                    tickets,
                });
            }
            self.event_dispatcher.advance(&mut pass, snapshot, &mut txn, &mut self.calls);
        }
        self.prober.advance(&mut pass, snapshot, &mut txn, tickets);
        txn.tidy();

        turn.effects.append(&mut pass.effects);
        self.written = txn.services.clone();
        let unfinished = !jobs_ran
            || !txn.is_empty()
            || !self.reconciler.services.is_empty()
            || !self.queue.is_calm();
        self.due = if unfinished { turn.now } else { pass.wake };
        turn.wake = turn.wake.min(if txn.is_empty() { self.due } else { Moment::NEVER });
        (!txn.is_empty()).then(|| txn.finish())
    }
}
