//! What the leader does in one term: decide from the view, write one transaction, wait to see it.
//!
//! Nothing here assumes that a write landed. After any outcome it decides again from the store.

use std::collections::BTreeSet;

use drover_model::{Error, HostName, ServiceName};

use super::relay::Router;
use crate::commit::{Budget, Changeset, Draft};
use crate::effect::{Effect, Ticket};
use crate::jobs::{Admission, Calls, Desk, Herald, OwnJobs, Queue, Runner, Scribe};
use crate::ops::Context;
use crate::protocol::{Key, Moment, Revision, Turn};
use crate::reconcile::{Dispatcher, Fencer, Prober, Reconciler, Thawer, members};
use crate::snapshot::World;
use crate::state::Touched;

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
    herald: Herald,
    own_jobs: OwnJobs,
    pub reconciler: Reconciler,
    pub scribe: Scribe,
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
        self.scribe.give_up(turn, error);
    }

    pub fn notice(&mut self, turn: &mut Turn<Effect>, world: World<'_>, touched: Touched) {
        if touched.all_hosts {
            self.prober.hosts.extend(world.view.members.keys().cloned());
            self.hosts.extend(world.view.members.keys().cloned());
            self.dispatcher.hosts.sweep = world.view.members.keys().cloned().collect();
        }
        if touched.all_services {
            self.reconciler.services.sweep = world.view.services().cloned().collect();
        }
        let is_stirred = touched.surroundings && self.reconciler.services.stir();
        if is_stirred
            || touched.all_hosts
            || !(touched.hosts.is_empty() && touched.services.is_empty())
        {
            self.due = turn.now;
        }
        self.queue.notice(world.view, &touched);
        self.dispatcher.hosts.due.extend(touched.hosts.iter().cloned());
        let first = turn.effects.len();
        self.dispatcher.advance(turn, world);
        self.router.route(turn, world, first);
        self.prober.hosts.extend(touched.hosts.iter().cloned());
        self.hosts.extend(touched.hosts);
        self.reconciler.services.due.extend(touched.services);
    }

    pub fn decide(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        me: &HostName,
        context: Context,
        budget: Budget,
        tickets: &mut Ticket,
    ) -> Option<Changeset> {
        if !turn.reached(self.due) {
            return None;
        }
        // Fences and jobs wait on heartbeats and votes, which touch nothing when they only repeat.
        let watchful = !(world.view.fences.is_empty()
            && world.view.jobs.running().len() == 0
            && world.view.calls.is_empty()
            && self.hosts.is_empty()
            && world.hearing.lost.is_empty()
            && world.hearing.stuck.is_empty());
        let mut pass = Turn::new(turn.now, turn.wall);
        if watchful {
            pass.reached(turn.now + world.view.specs.cluster.fail_after() / 5);
        }
        let mut draft = Draft::new(world.view, turn.wall, budget);
        self.reconciler.services.due.extend(std::mem::take(&mut self.written));
        self.admission.notice_stored(&mut pass, world);
        self.reconciler.booker.notice_promise(world);

        self.hosts.retain(|host| {
            if !draft.is_full() {
                members::reconcile(world, host, &mut draft);
            }
            let joining = world.view.members.get(host).is_some_and(|member| !member.present)
                && world.hearing.hears(host, world.now);
            joining
                || (world.view.unaccounted.contains(host) && !draft.is_empty())
                || draft.is_full()
                || draft.has(&Key::Member(host.clone()))
                || draft.has(&Key::Attributes(host.clone()))
        });
        self.fencer.advance(&mut pass, world, me, &mut draft);
        // A change in a host's standing lands alone, so that nothing is granted past it.
        let jobs_ran = draft.is_empty() && self.reconciler.booker.is_settled();
        if jobs_ran {
            self.runner.advance(&mut pass, world, &mut draft, &mut self.calls, &self.queue);
            self.thawer.advance(&mut pass, world, &mut draft);
        }
        self.scribe.advance(&mut pass, world, &mut draft);
        if !draft.concerns_hosts() {
            self.reconciler.advance(&mut pass, world, &mut draft, &mut self.own_jobs, tickets);
            self.queue.advance(world.view, &mut draft);
            if self.reconciler.booker.is_settled() {
                let (turn, draft, queue) = (&mut pass, &mut draft, &mut self.queue);
                self.admission.advance(Desk { turn, world, context, draft, queue, tickets });
            }
            self.herald.advance(&mut pass, world, &mut draft, &mut self.calls);
        }
        self.prober.advance(&mut pass, world, &mut draft, tickets);
        draft.tidy();

        turn.effects.append(&mut pass.effects);
        self.written = draft.services.clone();
        let unfinished = !jobs_ran
            || !draft.is_empty()
            || !self.reconciler.services.is_empty()
            || !self.queue.is_calm();
        self.due = if unfinished { turn.now } else { pass.wake };
        turn.wake = turn.wake.min(if draft.is_empty() { self.due } else { Moment::NEVER });
        (!draft.is_empty()).then(|| draft.finish())
    }
}
