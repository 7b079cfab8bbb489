//! Turns the decisions about services into writes and into questions for the solver.
//!
//! The reconciler keeps only hints and timers in memory, which a new leader can do without.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use drover_model::{
    Cordon, Epoch, EventKind, Part, Resource, Scope, Service, ServiceName, State, Topology,
};
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::context::ServiceContext;
use super::decide::{self, Act, Decision};
use super::health::Health;
use super::incidents::{Incidents, Survey};
use super::lanes::{Lane, Lanes};
use super::probe::{ProbeResult, follow_probe, watch};
use super::scheduler::Scheduler;
use super::trial::Trials;
use super::{lag, primary, quorum, standby, start, strict};
use crate::commit::TxnBuilder;
use crate::effect::{Effect, Ticket};
use crate::protocol::{Instance, Key, Moment, Reason, Record, ServiceState, Turn};
use crate::schedule::Allocations;
use crate::snapshot::Snapshot;

/// The most services that are decided in one turn.
const SLICE: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reconciler {
    pub lanes: Lanes,
    timers: BTreeSet<(Moment, ServiceName)>,
    /// When this leader first saw each host failure.
    failures_seen: BTreeMap<Epoch, Moment>,
    /// The services whose next records are too large for the store, and why.
    unstorable: BTreeMap<ServiceName, Unstorable>,
    /// The services decided for this transaction. One that is due in both lanes is decided once, as
    /// a second decision would not see what the first has written.
    decided: BTreeSet<ServiceName>,
    trials: Trials,
    incidents: Incidents,
    pub scheduler: Scheduler,
}

/// Handles changes other than recovery, which must queue with other planned work.
pub trait PlannedWork {
    /// Called when some instance of the service lags behind its spec.
    fn roll_out(&mut self, context: &ServiceContext<'_>, txn: &mut TxnBuilder<'_>);

    /// Returns when to check again, if the service should move back to hosts that it prefers.
    fn give_back(
        &mut self,
        context: &ServiceContext<'_>,
        txn: &mut TxnBuilder<'_>,
    ) -> Option<Moment>;

    /// Returns when to check again, if the service runs on a host that it would rather leave.
    fn evacuate(
        &mut self,
        context: &ServiceContext<'_>,
        txn: &mut TxnBuilder<'_>,
    ) -> Option<Moment>;
}

#[derive(Clone, Serialize, Deserialize)]
struct Unstorable {
    why: String,
    /// The spec chunks that were current when the write failed.
    chunks: Range<u64>,
    retry_at: Moment,
}

impl Reconciler {
    /// Decides the services that are recovering, which wait for no other work.
    pub fn recover(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        planned: &mut impl PlannedWork,
    ) {
        self.decided.clear();
        let mut due = BTreeSet::new();
        while self.timers.first().is_some_and(|(due, _)| turn.reached(*due)) {
            due.extend(self.timers.pop_first().map(|(_, service)| service));
        }
        self.scheduler.store(snapshot, txn, &mut due);
        self.lanes.add(snapshot, due);
        self.advance(Lane::Recovery, snapshot, txn, planned);
    }

    /// Fills the transaction with the rest: promised assignments first, and then all other services.
    pub fn do_routine_work(
        &mut self,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        planned: &mut impl PlannedWork,
    ) {
        if !snapshot.state.head.promised.is_empty() {
            self.scheduler.keep_promise(snapshot, txn);
        } else if !txn.reassigns() {
            self.advance(Lane::Routine, snapshot, txn, planned);
        }
    }

    /// Asks for the searches and the later turns that the decisions of this turn call for.
    pub fn conclude(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        tickets: &mut Ticket,
    ) {
        if let Some((due, _)) = self.timers.first() {
            turn.reached(*due);
        }
        self.scheduler.ask(turn, snapshot, tickets);
    }

    fn advance(
        &mut self,
        lane: Lane,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        planned: &mut impl PlannedWork,
    ) {
        let mut allocations = Cow::Borrowed(&snapshot.state.allocations);
        let mut later = Vec::new();
        let mut slice = 0..SLICE;
        self.lanes.queue(lane).top_up(SLICE);
        while !self.scheduler.is_storing()
            && slice.next().is_some()
            && !txn.is_full()
            && let Some(name) = self.lanes.queue(lane).due.pop_first()
        {
            if txn.services.contains(&name) || !self.decided.insert(name.clone()) {
                later.push(name);
            } else if self.is_storable(snapshot, &name) {
                let savepoint = txn.savepoint();
                self.reconcile(
                    &ServiceContext::of(snapshot, &name),
                    txn,
                    &mut allocations,
                    planned,
                );
                if let Err(error) = txn.keep_if_storable(savepoint) {
                    self.set_aside(snapshot, name, error.message, txn);
                }
            }
        }
        self.lanes.queue(lane).due.extend(later);
    }

    pub fn warning(&self) -> Option<String> {
        let (_, first) = self.unstorable.first_key_value()?;
        let names = drover_model::listed(self.unstorable.keys());
        Some(format!("nothing can be done for {names}: {}", first.why))
    }

    /// Whether to reconcile the service. One that was too large is retried after `retry_after`, or
    /// when the specs change.
    fn is_storable(&mut self, snapshot: Snapshot<'_>, name: &ServiceName) -> bool {
        let holds = |found: &Unstorable| {
            found.chunks == snapshot.state.head.chunks && found.retry_at > snapshot.now
        };
        if self.unstorable.get(name).is_some_and(holds) {
            return false;
        }
        self.unstorable.remove(name);
        true
    }

    /// Reports a service whose records are too large, and skips it so that it blocks no others.
    fn set_aside(
        &mut self,
        snapshot: Snapshot<'_>,
        name: ServiceName,
        why: String,
        txn: &mut TxnBuilder<'_>,
    ) {
        let text = format!("{name} is blocked: {why}");
        txn.event(EventKind::ServiceBlocked, None, vec![name.clone()], text);
        let retry_at = snapshot.now + snapshot.state.specs.cluster.retry_after();
        self.timers.insert((retry_at, name.clone()));
        let chunks = snapshot.state.head.chunks.clone();
        self.unstorable.insert(name, Unstorable { why, chunks, retry_at });
    }

    fn reconcile(
        &mut self,
        context: &ServiceContext<'_>,
        txn: &mut TxnBuilder<'_>,
        allocations: &mut Cow<'_, Allocations>,
        planned: &mut impl PlannedWork,
    ) {
        let snapshot = context.snapshot;
        let name = context.name;
        let instances = context.instances();
        let mut service_state = context.service_state.clone();
        if context.spec.is_none() && instances.is_empty() {
            self.lanes.set_waiting(snapshot, name, false);
            self.incidents.advance(context, &Survey::default(), txn);
            return forget(snapshot, name, txn);
        }
        follow_probe(context, &mut service_state, txn);
        self.expire_host_failures(snapshot, name, &mut service_state);
        if let Some(primary) =
            snapshot.state.primary_of(name).filter(|grant| snapshot.serves(grant))
        {
            service_state.replication = primary::replication_under(context, primary);
            if context.has_positions() {
                let ServiceState { replication, elections, .. } = &mut service_state;
                quorum::maintain(context, primary, &replication.current, elections, txn);
            }
        }

        let span = context.spec.filter(|spec| spec.topology == Topology::Span);
        let mut calm =
            span.is_none() && context.probe_results.is_empty() && !standby::has_standby(context);
        let mut notices = Vec::new();
        let mut starts = 0;
        let mut idle = true;
        let mut lags = false;
        self.scheduler.unplaced.extract_if(name.every_instance(), |_| true).for_each(drop);
        let health = Health::of(context);
        // It is absent once an instance has been passed over.
        let mut survey = Some(Survey::default());
        for (id, instance) in &instances {
            if txn.is_full() {
                self.lanes.add(snapshot, [name.clone()]);
                idle = false;
                survey = None;
                break;
            }
            // The record is about to get its promised host, which no decision may overrule.
            if snapshot.state.promised.contains_key(id) {
                calm = false;
                idle = false;
                survey = None;
                continue;
            }
            let decision = decide::decide(context, id, instance);
            if let Some(survey) = &mut survey {
                survey.add(context, &health, (id, instance), &decision);
            }
            match &decision.reason {
                Reason::AwaitsDependents(dependents) => {
                    self.lanes.wait_for(name, dependents.iter())
                }
                Reason::AwaitsDependencies(down) => {
                    let parents = context.spec.into_iter().flat_map(Service::parents);
                    self.lanes.wait_for(name, parents.chain(down));
                }
                _ => {}
            }
            let resources = instance.grant.iter().flat_map(|grant| &grant.resolved.resources);
            self.lanes.wait_for(name, resources.flat_map(Resource::endpoints_used));
            let needed = instance.grant.iter().flat_map(|grant| {
                context
                    .spec
                    .into_iter()
                    .flat_map(|spec| strict::needs(spec, &grant.host).into_keys())
            });
            self.lanes.wait_for(name, needed);
            calm &= matches!(
                decision.reason,
                Reason::Healthy
                    | Reason::Stopped
                    | Reason::Starting(_)
                    | Reason::Stopping(..)
                    | Reason::Disabled
                    | Reason::Untold
                    | Reason::AwaitsDependencies(_)
                    | Reason::AwaitsDependents(_)
            );
            idle &= id.part != Part::Main
                || matches!(
                    decision.reason,
                    Reason::Stopped | Reason::Untold | Reason::NotPreferred(_)
                );
            match &decision.act {
                Act::Place => _ = self.scheduler.unplaced.insert(id.clone()),
                // `vacant_starts` does not count the instances granted in this same write.
                Act::Grant(_)
                    if id.part == Part::Main && *context.probe_result(id) == ProbeResult::Clear =>
                {
                    starts += 1;
                    if starts > start::vacant_starts(context) {
                        continue;
                    }
                }
                _ => {}
            }
            let given_up = match &decision.reason {
                Reason::AwaitsHost(host) => Some(
                    snapshot.detector.silent_since(host)
                        + snapshot.state.specs.cluster.fail_after(),
                ),
                _ => None,
            };
            let proof_at = instance.grant.as_ref().and_then(|grant| snapshot.lease_proof_at(grant));
            let timers = given_up.into_iter().chain(proof_at).filter(|at| *at > snapshot.now);
            self.timers.extend(timers.map(|at| (at, name.clone())));
            let is_up = decision.reason.state() == State::Up;
            let reason = health.explain(id, instance, decision.reason);
            let decision = Decision { reason, ..decision };
            let mut change = Change {
                snapshot,
                context,
                id,
                txn,
                service_state: &mut service_state,
                notices: &mut notices,
                lags: &mut lags,
            };
            match change.carry_out(instance, decision) {
                Some(next) if next == **instance => {}
                Some(next) => txn.put(Key::Instance(id.clone()), Record::Instance(next)),
                None => txn.write(Key::Instance(id.clone()), None),
            }
            calm &= is_up || !context.is_promotable();
        }
        survey.iter().for_each(|survey| self.incidents.advance(context, survey, txn));
        for (serial, notice) in &notices {
            primary::notify_replicas(snapshot.state, name, *serial, notice, txn);
        }
        let trial_ends = self.trials.advance(context, &mut service_state);
        self.timers.extend(trial_ends.map(|at| (at, name.clone())));
        if lags {
            calm = false;
            if service_state.halted.is_none() {
                planned.roll_out(context, txn);
            }
        } else if service_state.halted.is_some()
            && service_state.trial.is_none()
            && snapshot
                .state
                .grants_of(name)
                .all(|(id, grant)| lag::lag(context, id, grant).is_none())
        {
            service_state.halted = None;
        }
        if let Some(at) = planned.give_back(context, txn) {
            calm = false;
            self.timers.extend((at < Moment::NEVER).then(|| (at, name.clone())));
        }
        self.timers.extend(planned.evacuate(context, txn).map(|at| (at, name.clone())));
        if let Some(spec) = span.filter(|_| snapshot.state.head.promised.is_empty()) {
            self.spread(snapshot, spec, txn, allocations);
        }
        self.spread_standby(context, txn);
        watch(context, idle, &mut service_state, txn);
        if service_state != *context.service_state {
            txn.put(Key::Service(name.clone()), Record::Service(service_state));
        }
        self.lanes.set_waiting(snapshot, name, !calm);
    }

    fn expire_host_failures(
        &mut self,
        snapshot: Snapshot<'_>,
        service: &ServiceName,
        service_state: &mut ServiceState,
    ) {
        let retry_after = snapshot.state.specs.cluster.retry_after();
        if !service_state.host_failures.is_empty() {
            self.failures_seen.retain(|_, seen| snapshot.now.since(*seen) < retry_after * 2);
        }
        service_state.host_failures.retain(|_, mark| {
            // A missed copy does not expire, since waiting does not bring the host the data.
            if let Some(source) = &mark.missed_copy_of {
                return snapshot.state.instances.contains_key(source);
            }
            let expiry =
                *self.failures_seen.entry(mark.epoch).or_insert(snapshot.now) + retry_after;
            self.timers.extend((expiry > snapshot.now).then(|| (expiry, service.clone())));
            expiry > snapshot.now
        });
    }

    fn spread_standby(&mut self, context: &ServiceContext<'_>, txn: &mut TxnBuilder<'_>) {
        let snapshot = context.snapshot;
        let name = context.name;
        let Some(spec) = context.spec.filter(|_| standby::has_standby(context)) else { return };
        let covered: BTreeSet<_> = snapshot
            .state
            .part_of(name, Part::Standby)
            .filter_map(|(_, instance)| instance.assigned_host.as_ref())
            .collect();
        let hosts = snapshot.state.hosts().map(|(host, _)| host);
        let bare = hosts.filter(|host| {
            !covered.contains(host)
                && snapshot.state.cordon(host) != Some(Cordon::Drained)
                && snapshot.feasibility(spec).allows(host)
                && standby::has_standby_on(context, host)
        });
        let ids = (0..).map(|number| name.instance(0).with(Part::Standby, number));
        for (host, id) in bare.zip(ids.filter(|id| !snapshot.state.instances.contains_key(id))) {
            if txn.is_full() {
                self.lanes.add(snapshot, [name.clone()]);
                break;
            }
            txn.amend(&id, |standby| standby.assigned_host = Some(host.clone()));
        }
    }

    /// Gives a span service an instance on each host that can take one and has none.
    fn spread(
        &mut self,
        snapshot: Snapshot<'_>,
        spec: &Service,
        txn: &mut TxnBuilder<'_>,
        allocations: &mut Cow<'_, Allocations>,
    ) {
        let ids = (0..).map(|number| spec.name.instance(number));
        let unused = ids.filter(|id| !snapshot.state.instances.contains_key(id));
        let vacancies: BTreeSet<_> =
            snapshot.feasibility_in(allocations, spec).vacancies().collect();
        for (host, id) in vacancies.into_iter().zip(unused) {
            if txn.is_full() {
                self.lanes.add(snapshot, [spec.name.clone()]);
                break;
            }
            // Nothing rechecks these assignments later, so each must count the earlier ones.
            let name = allocations.spec_index.host_name(host).clone();
            if snapshot.feasibility_in(allocations, spec).takes(host) {
                allocations.to_mut().record(&id, Some(&name));
                txn.put(
                    Key::Instance(id),
                    Record::Instance(Instance { assigned_host: Some(name), ..Instance::default() }),
                );
            }
        }
    }
}

/// Removes the last traces of a service that was deleted.
fn forget(snapshot: Snapshot<'_>, name: &ServiceName, txn: &mut TxnBuilder<'_>) {
    if snapshot.state.service_states.contains_key(name) {
        txn.write(Key::Service(name.clone()), None);
    }
    let instances = Scope::Instance(name.instance(0))..=Scope::Instance(name.instance(u32::MAX));
    let freezes = snapshot.state.freezes.get_key_value(&Scope::Service(name.clone())).into_iter();
    for (scope, _) in freezes.chain(snapshot.state.freezes.range(instances)).take(10) {
        txn.write(Key::Freeze(scope.clone()), None);
    }
}
