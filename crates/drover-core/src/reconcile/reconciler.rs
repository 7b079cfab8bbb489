//! Turns the decisions about services into writes and into questions for the solver.
//!
//! All that it keeps in memory is a hint or a timer, which a new leader can do without.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use drover_model::{Aside, Ask, Epoch, Part, Scope, Service, ServiceName, State, Topology};

use super::change::Change;
use super::context::Situation;
use super::decide;
use super::decide::{Act, Decision};
use super::health::Health;
use super::lag;
use super::primary;
use super::probe::{Survey, follow_probe, watch};
use super::scheduler::Booker;
use super::standby;
use super::start;
use super::trial::Trials;
use crate::commit::Draft;
use crate::effect::{Effect, Ticket};
use crate::protocol::{Instance, Intent, Key, Moment, Reason, Record, Turn};
use crate::schedule::Books;
use crate::snapshot::World;
use crate::state::Agenda;

/// The services that are decided in one turn.
const SLICE: usize = 256;

#[derive(Default)]
pub struct Reconciler {
    pub services: Agenda<ServiceName>,

    timers: BTreeSet<(Moment, ServiceName)>,
    /// When this leader first saw each mark.
    marks_seen: BTreeMap<Epoch, Moment>,
    /// The services whose next records are too large for the store, and why.
    unstorable: BTreeMap<ServiceName, Unstorable>,
    trials: Trials,
    pub booker: Booker,
}

/// Sees to the changes that are no recovery, and so must take their turn with other planned work.
pub trait PlannedWork {
    /// Some instance of the service lags behind its spec.
    fn roll_out(&mut self, situation: &Situation<'_>, draft: &mut Draft<'_>);

    /// Gives when to look again, if the service is to return to hosts that it prefers.
    fn give_back(&mut self, situation: &Situation<'_>, draft: &mut Draft<'_>) -> Option<Moment>;
}

struct Unstorable {
    why: String,
    /// The chunks of specs under which that was found.
    chunks: Range<u64>,
    retry_at: Moment,
}

impl Reconciler {
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        draft: &mut Draft<'_>,
        planned: &mut impl PlannedWork,
        tickets: &mut Ticket,
    ) {
        while self.timers.first().is_some_and(|(due, _)| turn.reached(*due)) {
            self.services.due.extend(self.timers.pop_first().map(|(_, service)| service));
        }
        self.booker.store(world, draft, &mut self.services.due);
        let mut books = Cow::Borrowed(&world.view.books);
        let (mut later, mut slice) = (Vec::new(), 0..SLICE);
        self.services.top_up(SLICE);
        while self.booker.is_settled()
            && slice.next().is_some()
            && !draft.is_full()
            && let Some(name) = self.services.due.pop_first()
        {
            if draft.services.contains(&name) {
                later.push(name);
            } else if self.is_storable(world, &name) {
                let savepoint = draft.savepoint();
                self.reconcile(&Situation::of(world, &name), draft, &mut books, planned);
                if let Err(error) = draft.keep_if_storable(savepoint) {
                    self.set_aside(world, name, error.message, draft);
                }
            }
        }
        self.services.due.extend(later);
        if let Some((due, _)) = self.timers.first() {
            turn.reached(*due);
        }
        self.booker.ask(turn, world, tickets);
    }

    pub fn warning(&self) -> Option<String> {
        let (_, first) = self.unstorable.first_key_value()?;
        let names = drover_model::listed(self.unstorable.keys());
        Some(format!("nothing can be done for {names}: {}", first.why))
    }

    /// A service that was too large is tried again after `retry_after`, or under other specs.
    fn is_storable(&mut self, world: World<'_>, name: &ServiceName) -> bool {
        let holds = |found: &Unstorable| {
            found.chunks == world.view.head.chunks && found.retry_at > world.now
        };
        if self.unstorable.get(name).is_some_and(holds) {
            return false;
        }
        self.unstorable.remove(name);
        true
    }

    /// Tells of a service whose records are too large, and keeps it from holding up the others.
    fn set_aside(
        &mut self,
        world: World<'_>,
        name: ServiceName,
        why: String,
        draft: &mut Draft<'_>,
    ) {
        let text = format!("{name} is blocked: {why}");
        draft.event("service.blocked", None, vec![name.clone()], text);
        let retry_at = world.now + world.view.specs.cluster.retry_after();
        self.timers.insert((retry_at, name.clone()));
        let chunks = world.view.head.chunks.clone();
        self.unstorable.insert(name, Unstorable { why, chunks, retry_at });
    }

    fn reconcile(
        &mut self,
        situation: &Situation<'_>,
        draft: &mut Draft<'_>,
        books: &mut Cow<'_, Books>,
        planned: &mut impl PlannedWork,
    ) {
        let world = situation.world;
        let (name, instances) = (situation.name, situation.instances());
        let mut intent = situation.intent.clone();
        if situation.spec.is_none() && instances.is_empty() {
            self.services.waiting.remove(name);
            return forget(world, name, draft);
        }
        follow_probe(situation, &mut intent, draft);
        self.expire_marks(world, name, &mut intent);
        if let Some(primary) = world.view.primary_of(name).filter(|grant| world.serves(grant)) {
            intent.lineage = primary::lineage_under(situation, primary);
        }

        let span = situation.spec.filter(|spec| spec.topology == Topology::Span);
        let mut calm =
            span.is_none() && situation.surveys.is_empty() && !standby::has_standby(situation);
        let (mut notices, mut starts, mut idle, mut lags) = (Vec::new(), 0, true, false);
        self.booker.unplaced.extract_if(name.every_instance(), |_| true).for_each(drop);
        let health = Health::of(situation);
        for (id, instance) in &instances {
            if draft.is_full() {
                self.services.due.insert(name.clone());
                idle = false;
                break;
            }
            let decision = decide::decide(situation, id, instance);
            calm &= matches!(
                decision.reason,
                Reason::Healthy
                    | Reason::Stopped
                    | Reason::Starting(_)
                    | Reason::Stopping(..)
                    | Reason::Disabled
                    | Reason::Untold
            );
            idle &= id.part != Part::Main
                || matches!(
                    decision.reason,
                    Reason::Stopped | Reason::Untold | Reason::NotPreferred(_)
                );
            match &decision.act {
                Act::Place => _ = self.booker.unplaced.insert(id.clone()),
                // Those granted in this same write are not yet counted as starting.
                Act::Grant(_)
                    if id.part == Part::Main && *situation.survey(id) == Survey::Clear =>
                {
                    starts += 1;
                    if starts > start::vacant_starts(situation) {
                        continue;
                    }
                }
                _ => {}
            }
            let given_up = match &decision.reason {
                Reason::AwaitsHost(host) => {
                    Some(world.hearing.silent_since(&host) + world.view.specs.cluster.fail_after())
                }
                _ => None,
            };
            let proof_at = instance.grant.as_ref().and_then(|grant| world.lease_proof_at(grant));
            let timers = given_up.into_iter().chain(proof_at).filter(|at| *at > world.now);
            self.timers.extend(timers.map(|at| (at, name.clone())));
            let is_up = decision.reason.state() == State::Up;
            let reason = health.explain(id, instance, decision.reason);
            let decision = Decision { reason, ..decision };
            let mut change = Change {
                world,
                situation,
                id,
                draft,
                intent: &mut intent,
                notices: &mut notices,
                lags: &mut lags,
            };
            match change.carry_out(instance, decision) {
                Some(next) if next == **instance => {}
                Some(next) => draft.put(Key::Instance(id.clone()), Record::Instance(next)),
                None => draft.write(Key::Instance(id.clone()), None),
            }
            calm &= is_up || !situation.is_promotable();
        }
        for (id, _) in
            world.view.grants_of(name).filter(|(_, it)| it.serves() && !notices.is_empty())
        {
            draft.amend(id, |replica| {
                for (serial, notice) in &notices {
                    replica
                        .grant
                        .iter_mut()
                        .for_each(|grant| grant.ask(*serial, Ask::Notify(notice.clone())));
                }
            });
        }
        let trial_ends = self.trials.advance(situation, &mut intent);
        self.timers.extend(trial_ends.map(|at| (at, name.clone())));
        if lags {
            calm = false;
            if intent.halted.is_none() {
                planned.roll_out(situation, draft);
            }
        } else if intent.halted.is_some()
            && intent.trial.is_none()
            && world.view.grants_of(name).all(|(id, it)| lag::lag(situation, id, it).is_none())
        {
            intent.halted = None;
        }
        if let Some(at) = planned.give_back(situation, draft) {
            calm = false;
            self.timers.extend((at < Moment::NEVER).then(|| (at, name.clone())));
        }
        if let Some(spec) = span {
            self.spread(world, spec, draft, books);
        }
        self.spread_standby(situation, draft);
        watch(situation, idle, &mut intent, draft);
        if intent != *situation.intent {
            draft.put(Key::Service(name.clone()), Record::Service(intent));
        }
        if calm {
            self.services.waiting.remove(name)
        } else {
            self.services.waiting.insert(name.clone())
        };
    }

    fn expire_marks(&mut self, world: World<'_>, service: &ServiceName, intent: &mut Intent) {
        let retry_after = world.view.specs.cluster.retry_after();
        if !intent.marks.is_empty() {
            self.marks_seen.retain(|_, seen| world.now.since(*seen) < retry_after * 2);
        }
        intent.marks.retain(|_, mark| {
            // Time brings no host the copy that it missed.
            if let Some(source) = &mark.missed_copy_of {
                return world.view.instances.contains_key(source);
            }
            let expiry = *self.marks_seen.entry(mark.epoch).or_insert(world.now) + retry_after;
            self.timers.extend((expiry > world.now).then(|| (expiry, service.clone())));
            expiry > world.now
        });
    }

    fn spread_standby(&mut self, situation: &Situation<'_>, draft: &mut Draft<'_>) {
        let (world, name) = (situation.world, situation.name);
        let Some(spec) = situation.spec.filter(|_| standby::has_standby(situation)) else { return };
        let covered: BTreeSet<_> = world
            .view
            .part_of(name, Part::Standby)
            .filter_map(|(_, its)| its.booking.as_ref())
            .collect();
        let hosts = world.view.hosts().map(|(host, _)| host);
        let bare = hosts.filter(|host| {
            !covered.contains(host)
                && world.view.aside(host) != Some(Aside::Drained)
                && world.room(spec).allows(host)
                && standby::has_standby_on(situation, host)
        });
        let ids = (0..).map(|number| name.instance(0).with(Part::Standby, number));
        for (host, id) in bare.zip(ids.filter(|id| !world.view.instances.contains_key(id))) {
            if draft.is_full() {
                self.services.due.insert(name.clone());
                break;
            }
            draft.amend(&id, |standby| standby.booking = Some(host.clone()));
        }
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
                self.services.due.insert(spec.name.clone());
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

/// Removes the last traces of a service that was deleted.
fn forget(world: World<'_>, name: &ServiceName, draft: &mut Draft<'_>) {
    if world.view.intents.contains_key(name) {
        draft.write(Key::Service(name.clone()), None);
    }
    let instances = Scope::Instance(name.instance(0))..=Scope::Instance(name.instance(u32::MAX));
    let freezes = world.view.freezes.get_key_value(&Scope::Service(name.clone())).into_iter();
    for (scope, _) in freezes.chain(world.view.freezes.range(instances)).take(10) {
        draft.write(Key::Freeze(scope.clone()), None);
    }
}
