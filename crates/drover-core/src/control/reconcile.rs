//! Turns the decisions about services into writes and into questions for the solver.
//!
//! All that it keeps in memory is a hint or a timer, which a new leader can do without.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Epoch, HostName, HostState, InstanceId, Service, ServiceName, State, Topology, word,
};

use super::booking::Booker;
use super::decide::{Act, Decision, Situation};
use super::draft::Draft;
use super::reason::{Proof, Reason};
use super::survey::Survey;
use super::world::World;
use crate::placement::Books;
use crate::record::{Grant, Instance, Intent, Key, Mark, Probe, Record};
use crate::{Effect, Moment, Phase, Ticket, Turn};

#[derive(Default)]
pub struct Reconciler {
    pub dirty: BTreeSet<ServiceName>,
    /// Services to look at again whenever anything around them changes.
    pub waiting: BTreeSet<ServiceName>,
    timers: BTreeSet<(Moment, ServiceName)>,
    /// When this leader first saw each mark.
    marks_seen: BTreeMap<Epoch, Moment>,
    pub booker: Booker,
}

impl Reconciler {
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        draft: &mut Draft<'_>,
        tickets: &mut Ticket,
    ) {
        while self.timers.first().is_some_and(|(due, _)| turn.reached(*due)) {
            self.dirty.extend(self.timers.pop_first().map(|(_, service)| service));
        }
        self.booker.store(world, draft, &mut self.dirty);
        let mut books = Cow::Borrowed(&world.view.books);
        let mut later = Vec::new();
        while self.booker.is_settled()
            && !draft.is_full()
            && let Some(name) = self.dirty.pop_first()
        {
            match draft.services.contains(&name) {
                true => later.push(name),
                false => self.reconcile(world, &Situation::of(world, &name), draft, &mut books),
            }
        }
        self.dirty.extend(later);
        if let Some((due, _)) = self.timers.first() {
            turn.reached(*due);
        }
        self.booker.ask(turn, world, tickets);
    }

    fn reconcile(
        &mut self,
        world: World<'_>,
        situation: &Situation<'_>,
        draft: &mut Draft<'_>,
        books: &mut Cow<'_, Books>,
    ) {
        let (name, instances) = (situation.name, situation.instances());
        let mut intent = situation.intent.clone();
        if situation.spec.is_none() && instances.is_empty() {
            self.waiting.remove(name);
            if world.view.intents.contains_key(name) {
                draft.write(Key::Service(name.clone()), None);
            }
            return;
        }
        match situation.survey {
            Survey::Due(_) if situation.may_act => {
                intent.probe = Probe::Running(draft.next_epoch())
            }
            Survey::Finished => intent.probe = Probe::Done,
            _ => {}
        }
        self.expire_marks(world, name, &mut intent);

        let span = situation.spec.filter(|spec| spec.topology == Topology::Span);
        let mut calm = span.is_none() && situation.survey == Survey::Clear;
        self.booker.unplaced.retain(|id| id.service != *name);
        for (id, instance) in &instances {
            if draft.is_full() {
                self.dirty.insert(name.clone());
                break;
            }
            let decision = situation.decide(id, instance);
            calm &= matches!(
                decision.reason,
                Reason::Healthy | Reason::Stopped | Reason::Starting(_) | Reason::Stopping(..)
            );
            if decision.act == Act::Place {
                self.booker.unplaced.insert(id.clone());
            }
            if let Reason::AwaitsHost(host) = &decision.reason {
                let given_up =
                    world.hearing.silent_since(host) + world.view.specs.cluster.fail_after();
                self.timers.insert((given_up, name.clone()));
            }
            let proof_at = instance.grant.as_ref().and_then(|grant| world.lease_proof_at(grant));
            self.timers.extend(proof_at.filter(|at| *at > world.now).map(|at| (at, name.clone())));
            let mut change = Change { world, situation, id, draft, intent: &mut intent };
            match change.carry_out(instance, decision) {
                Some(next) if next == **instance => {}
                Some(next) => draft.put(Key::Instance(id.clone()), Record::Instance(next)),
                None => draft.write(Key::Instance(id.clone()), None),
            }
        }
        if let Some(spec) = span {
            self.spread(world, spec, draft, books);
        }
        if intent != *situation.intent {
            draft.put(Key::Service(name.clone()), Record::Service(intent));
        }
        if calm {
            self.waiting.remove(name)
        } else {
            self.waiting.insert(name.clone())
        };
    }

    fn expire_marks(&mut self, world: World<'_>, service: &ServiceName, intent: &mut Intent) {
        let retry_after = world.view.specs.cluster.retry_after();
        if !intent.marks.is_empty() {
            self.marks_seen.retain(|_, seen| world.now.since(*seen) < retry_after * 2);
        }
        intent.marks.retain(|_, mark| {
            let expiry = *self.marks_seen.entry(mark.epoch).or_insert(world.now) + retry_after;
            self.timers.extend((expiry > world.now).then(|| (expiry, service.clone())));
            expiry > world.now
        });
    }

    /// Gives a span service an instance on each host that can take one and has none.
    fn spread(
        &mut self,
        world: World<'_>,
        spec: &Service,
        draft: &mut Draft<'_>,
        books: &mut Cow<'_, Books>,
    ) {
        let ids = (0..).map(|number| spec.name.instance(number));
        let unused = ids.filter(|id| !world.view.instances.contains_key(id));
        let vacancies: BTreeSet<_> = world.room_in(books, spec).vacancies().collect();
        for (host, id) in vacancies.into_iter().zip(unused) {
            if draft.is_full() {
                self.dirty.insert(spec.name.clone());
                break;
            }
            // Unlike a search's answer, these are not rechecked, so each must allow for the last.
            let name = books.fleet.host_name(host).clone();
            if world.room_in(books, spec).takes(host) {
                books.to_mut().record(&id, Some(&name));
                draft.put(
                    Key::Instance(id),
                    Record::Instance(Instance { booking: Some(name), ..Instance::default() }),
                );
            }
        }
    }
}

/// The writes that one decision calls for.
struct Change<'a, 'd> {
    world: World<'a>,
    situation: &'a Situation<'a>,
    id: &'a InstanceId,
    draft: &'a mut Draft<'d>,
    intent: &'a mut Intent,
}

impl Change<'_, '_> {
    fn event<'h>(
        &mut self,
        kind: &str,
        host: impl Into<Option<&'h HostName>>,
        text: impl std::fmt::Display,
    ) {
        let several = self.situation.spec.is_some_and(|spec| spec.topology != Topology::Failover);
        let subject = if several { self.id.to_string() } else { self.id.service.to_string() };
        self.draft.event(
            kind,
            host.into(),
            vec![self.id.service.clone()],
            format!("{subject} {text}"),
        );
    }

    /// The instance as it should now be stored, if at all.
    fn carry_out(
        &mut self,
        instance: &Instance,
        Decision { act, reason }: Decision,
    ) -> Option<Instance> {
        let held_up = matches!(reason.state(), State::Blocked | State::Failed)
            || matches!(reason, Reason::AwaitsLease(..));
        let mut next = Instance {
            told: held_up.then(|| reason.to_string()),
            refused: instance.refused.clone().filter(|_| act == Act::Place),
            ..instance.clone()
        };
        if held_up && next.told != instance.told {
            let (state, host) =
                (word(&reason.state()), instance.grant.as_ref().map(|grant| &grant.host));
            self.event(&format!("service.{state}"), host, format!("is {state}: {reason}"));
        }
        match (act, reason, &mut next.grant) {
            (Act::Remove, ..) => return None,
            (Act::Unbook, ..) => next.booking = None,
            (Act::Grant(host), _, grant) => {
                *grant = self.grant(&host);
                next.booking = Some(host);
            }
            (act @ (Act::Stop | Act::Replace), Reason::Stopping(host, why), Some(grant)) => {
                self.event("service.stopping", &host, format!("is stopping on {host}: {why}"));
                if act == Act::Replace && self.intent.probe == Probe::Done {
                    self.intent.probe = Probe::Due;
                }
                grant.stop = Some(why);
            }
            (Act::Release, Reason::Released(host, proof), Some(grant)) => {
                self.event("service.released", &host, format!("is no longer on {host}: {proof}"));
                match proof {
                    Proof::GaveUp(fault) => {
                        drop(self.intent.marks.insert(host, Mark { epoch: grant.epoch, fault }))
                    }
                    Proof::StoppedLocally => self.intent.stopped = true,
                    _ => {}
                }
                next.grant = None;
            }
            (_, reason, Some(grant)) => self.refresh(grant, &reason),
            (_, _, None) => {}
        }
        Some(next)
    }

    fn grant(&mut self, host: &HostName) -> Option<Grant> {
        let boot = self.world.hearing.contacts.get(host)?.boot.clone()?;
        let terms = self.world.terms(&self.world.view.specs, self.situation.spec?, host);
        let (epoch, adopted) =
            (self.draft.next_epoch(), matches!(self.situation.survey, Survey::Found(_)));
        if adopted {
            self.intent.probe = Probe::Done;
            self.event(
                "service.adopted",
                host,
                format!("was found on {host}, and is adopted under epoch {epoch}"),
            );
        } else {
            self.event(
                "service.granted",
                host,
                format!("is starting on {host} under epoch {epoch}"),
            );
        }
        let stop = (!self.situation.wanted).then(|| Reason::Stopped.to_string());
        let host = host.clone();
        Some(Grant {
            host,
            boot,
            epoch,
            terms,
            lease_unconfirmed: false,
            stop,
            up: false,
            restarts: 0,
        })
    }

    /// Follows the specs where that needs no restart, and turns the agent's news into events.
    fn refresh(&mut self, grant: &mut Grant, reason: &Reason) {
        let host = grant.host.clone();
        let Some(seen) = self
            .world
            .seen(&host, grant.epoch)
            .filter(|_| self.world.state(&host) == HostState::Up)
        else {
            return;
        };
        let due =
            self.situation.spec.map(|spec| self.world.terms(&self.world.view.specs, spec, &host));
        if let Some(mut due) = due.filter(|due| !grant.terms.restarts_for(due)) {
            match (&mut due.lease, &grant.terms.lease) {
                (Some(due), Some(held))
                    if (due.length, &due.watchdog) == (held.length, &held.watchdog) =>
                {
                    due.serial = held.serial
                }
                (Some(due), _) => {
                    (due.serial, grant.lease_unconfirmed) = (self.draft.next_epoch(), true)
                }
                (None, _) => {}
            }
            grant.terms = due;
        }
        grant.lease_unconfirmed &= seen.guarded != grant.terms.lease;

        let up = seen.phase == Phase::Up;
        match &seen.fault {
            Some(fault) if seen.restarts > grant.restarts => {
                self.event(
                    "service.restarting",
                    &host,
                    format!("is restarting on {host}: {fault}"),
                );
                grant.up = false;
            }
            Some(_) if grant.up && reason.state() == State::Degraded => {
                self.event("service.failing", &host, format!("is failing on {host}: {reason}"));
            }
            _ => {}
        }
        if up && !grant.up {
            self.event("service.up", &host, format!("is up on {host}"));
        }
        // A stop has its own events, and needs no write of its own here.
        if seen.phase != Phase::Stopping {
            grant.up = up;
        }
        grant.restarts = seen.restarts;
    }
}
