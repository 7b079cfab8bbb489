//! The agent: sends heartbeats, keeps one runner for each order, and reports what changes.
//!
//! Invariant: the agent starts only an order that names this boot, has been persisted, and, if it
//! is leased, is covered by the guard. Orders older than those that it holds are ignored.

mod calls;
mod checks;
mod pace;
mod resting;
mod runner;
mod serving;
mod shutdown;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Action, Answer, Epoch, Fault, HostName, InstanceId, Part, Serial, ServiceName, Task,
};

use crate::effect::{Effect, Identity, Input, Readings, Ticket};
use crate::protocol::{
    Ack, Beat, Down, Ending, HostConditions, LeaseSet, LeaseStatus, LeaseStatuses, LeasedInstance,
    Memory, Moment, Observation, Order, OrderChanges, Orders, Persisted, Progress, RecoveryReport,
    Report, Revision, Roster, Stamp, ToGuard, Turn, Up, Want, record,
};
use calls::Calls;
use checks::Checks;
use resting::Resting;
use runner::{Permissions, Runner};
use serving::Contact;
pub use serving::Serving;
use shutdown::Shutdown;

#[derive(Clone)]
pub struct Agent {
    me: Identity,
    roster: Roster,
    /// Absent on a control host, which follows the store.
    roster_revision: Option<Revision>,
    /// The revision of the orders in force.
    revision: Revision,
    /// The revision of the latest change of orders that did not follow from those in force.
    missed_revision: Revision,
    /// The runners that each turn visits.
    runners: BTreeMap<Epoch, Runner>,
    resting: Resting,
    /// The runners that have been dropped since the last report.
    dropped: Vec<Epoch>,
    /// Something may have changed that the memory, the guard or the control hosts should learn.
    has_news: bool,
    memory: Option<Memory>,
    remembering: Ticket,
    remembered: Ticket,
    memory_error: Option<String>,
    lease_set: Option<LeaseSet>,
    acks: BTreeMap<HostName, Ack>,
    contact: Contact,
    reported: BTreeMap<Epoch, Observation>,
    readings: Readings,
    calls: Calls,
    checks: Checks,
    shutdown: Shutdown,
    /// The host conditions as last reported.
    conditions: HostConditions,
    answers: BTreeMap<Serial, Answer>,
    account: Option<RecoveryReport>,
    dismissed: bool,
    stamp: Stamp,
    resync: bool,
    next_beat: Moment,
    last_turn: Moment,
    /// After a restart or a pause, missed orders may take until this moment to arrive.
    catching_up: Moment,
}

impl Agent {
    pub fn new(me: Identity, roster: Roster, memory: Option<Memory>, now: Moment) -> Self {
        let memory = memory.filter(|memory| memory.boot == me.boot);
        let kept = memory.iter().flat_map(|memory| memory.runners.values().cloned());
        Self {
            catching_up: if memory.is_some() { now + roster.settings.fail_after() } else { now },
            last_turn: now,
            roster_revision: (!me.role.votes() || me.incarnation.0 < roster.incarnation)
                .then(|| memory.as_ref().map_or(0, |memory| memory.revision)),
            me,
            revision: memory.as_ref().map_or(0, |memory| memory.revision).max(roster.incarnation.0),
            runners: kept.map(|kept| (kept.order.epoch, Runner::new(kept))).collect(),
            checks: memory
                .as_ref()
                .map(|memory| Checks::new(memory.health.clone()))
                .unwrap_or_default(),
            missed_revision: 0,
            resting: Resting::default(),
            dropped: Vec::new(),
            has_news: true,
            roster,
            memory,
            account: None,
            dismissed: false,
            remembering: 0,
            remembered: 0,
            memory_error: None,
            lease_set: None,
            acks: BTreeMap::new(),
            contact: Contact::default(),
            reported: BTreeMap::new(),
            readings: Readings::default(),
            conditions: HostConditions::default(),
            calls: Calls::default(),
            shutdown: Shutdown::default(),
            answers: BTreeMap::new(),
            stamp: Stamp { started: now, count: 0 },
            resync: true,
            next_beat: now,
        }
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissed
    }

    fn all_runners(&self) -> impl Iterator<Item = &Runner> {
        self.runners.values().chain(self.resting.iter().map(|(_, runner)| runner))
    }

    /// The runner of this epoch, which is woken if it rests.
    fn runner(&mut self, epoch: Epoch) -> Option<&mut Runner> {
        self.resting.wake(epoch, &mut self.runners);
        self.runners.get_mut(&epoch)
    }

    fn wake_all(&mut self) {
        self.resting.wake_all(&mut self.runners);
    }

    pub fn ordered(&self) -> Vec<InstanceId> {
        self.all_runners().map(|runner| runner.persisted.order.instance_on_host()).collect()
    }

    /// For each resource that this host is to run, a check of it and its instance's restarts.
    pub fn checks_of(&self, only: Option<&ServiceName>) -> Vec<(Task, u32)> {
        let running = self.all_runners().map(|runner| &runner.persisted).filter(|persisted| {
            matches!(persisted.order.want, Want::Run(_))
                && persisted.ending.is_none()
                && only.is_none_or(|service| persisted.order.instance.service == *service)
        });
        let checks = |Persisted { order, restarts, .. }: &Persisted| {
            let each = (0..order.resources.len())
                .map(|index| (*order.task(index, Action::Check), *restarts));
            Vec::from_iter(each)
        };
        running.flat_map(checks).collect()
    }

    pub fn secret_texts(&self) -> impl Iterator<Item = &drover_model::SecretText> {
        self.all_runners().flat_map(|runner| runner.persisted.order.secrets.values())
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn follow(&mut self, turn: &mut Turn<Effect>, roster: &Roster) {
        if self.roster != *roster && self.roster.incarnation <= roster.incarnation {
            self.revision = self.revision.max(roster.incarnation.0);
            self.roster = roster.clone();
            self.wake_all();
            self.has_news = true;
            turn.emit(Effect::Roster(roster.clone()));
        }
    }

    /// Takes one input, or hands it back if it is not for the agent.
    pub fn take(&mut self, turn: &mut Turn<Effect>, input: Input) -> Option<Input> {
        match input {
            Input::Down { from, message: Down::Ack(ack) } => {
                self.acks.insert(from.clone(), ack.clone());
                turn.emit(Effect::ToGuard(ToGuard::Ack(from, ack)));
                return None;
            }
            Input::Down { message: Down::Roster(revision, roster), .. } => {
                self.learn_roster(turn, revision, &roster)
            }
            Input::Down { message: Down::Dismissed(revision), .. } if revision >= self.revision => {
                let roster = self.roster.clone();
                let (term, orders, calls, checks) = Default::default();
                self.obey(turn, Orders { term, revision, roster, orders, calls, checks }, None);
                self.dismissed = true;
            }
            Input::Down { message: Down::Resync, .. } => self.resync = true,
            Input::Down { message: Down::Orders(orders), .. } => self.obey(turn, *orders, None),
            Input::Down { message: Down::OrderChanges(changes), .. } => {
                self.take_changes(turn, *changes)
            }
            Input::Performed { epoch, action, outcome } => {
                self.runner(epoch)?.performed(turn.now, action, outcome)
            }
            Input::Exited(epoch) => self.runner(epoch)?.check_now(),
            Input::Remembered(Ok(ticket)) => {
                self.remembered = self.remembered.max(ticket);
                // An earlier write that ends late says nothing of a later one that failed.
                self.memory_error.take_if(|_| ticket == self.remembering);
            }
            Input::Remembered(Err(error)) => self.memory_error = Some(error),
            Input::GuardConnected => {
                self.lease_set = None;
                for (from, ack) in &self.acks {
                    turn.emit(Effect::ToGuard(ToGuard::Ack(from.clone(), ack.clone())));
                }
            }
            Input::Answered(serial, answer) => self.calls.answered(serial, answer),
            Input::Examined(readings) => self.readings = readings,
            Input::HostChecked(check, result) => self.checks.take(&check, result),
            Input::ShuttingDown => self.shutdown.noticed = Some(turn.now),
            Input::StopAll => {
                self.wake_all();
                self.shutdown.stop_all(turn.now, &self.runners)
            }
            Input::Guard(cover) => self.covered(cover),
            Input::StopLocal(service) => {
                self.wake_all();
                let named =
                    |runner: &&mut Runner| runner.persisted.order.instance.service == service;
                let granted = self.runners.values_mut().filter(named).filter(|runner| {
                    matches!(runner.persisted.order.want, Want::Run(_))
                        && runner.persisted.order.instance.part != Part::Standby
                });
                granted.for_each(|runner| runner.end(Ending::Operator));
            }
            other => return Some(other),
        }
        self.has_news = true;
        None
    }

    fn learn_roster(&mut self, turn: &mut Turn<Effect>, revision: Revision, roster: &Roster) {
        let is_restored = self.roster.incarnation < roster.incarnation;
        if is_restored || self.roster_revision.is_some_and(|known| known < revision) {
            self.roster_revision = Some(revision);
            self.follow(turn, roster);
        }
    }

    fn take_changes(&mut self, turn: &mut Turn<Effect>, changes: OrderChanges) {
        if changes.since.is_none_or(|since| since == self.revision) {
            let removed = changes.since.map(|_| changes.removed.clone());
            self.obey(turn, changes.into_changed(), removed);
        } else if changes.changed.revision > self.revision {
            // The next heartbeat asks for all orders, so the first miss brings it forward.
            if self.missed_revision <= self.revision {
                self.next_beat = turn.now;
            }
            self.missed_revision = self.missed_revision.max(changes.changed.revision);
        }
    }

    /// Takes new orders. Those that are not listed end, or if `removed` is given just those.
    fn obey(&mut self, turn: &mut Turn<Effect>, orders: Orders, removed: Option<Vec<Epoch>>) {
        if orders.revision <= self.revision {
            return;
        }
        self.revision = orders.revision;
        self.dismissed = false;
        self.learn_roster(turn, orders.revision, &orders.roster);
        self.calls.obey(turn, (self.me.boot.clone(), self.stamp.started), orders.calls);
        self.checks.obey(orders.checks);
        let removed = removed.unwrap_or_else(|| {
            self.wake_all();
            self.runners.keys().copied().collect()
        });
        for epoch in removed {
            self.runner(epoch).into_iter().for_each(|runner| runner.persisted.orphan = true);
        }
        for order in orders.orders {
            self.resting.wake(order.epoch, &mut self.runners);
            let runner = self.runners.entry(order.epoch).or_insert_with(|| {
                let mut runner = Runner::new(Persisted::new(order.clone()));
                runner.remembered_in = Ticket::MAX;
                runner
            });
            match &order.want {
                Want::Run(boot) | Want::Provisioning(boot, _) if *boot != self.me.boot => {
                    runner.end(Ending::Rebooted)
                }
                Want::Stop => runner.end(Ending::Ordered),
                // A probe that was withdrawn may be ordered again under the same epoch.
                Want::Probe => runner.persisted.ending = None,
                Want::Run(_) | Want::Provisioning(..) => {}
            }
            if let Some((boot, command)) = &order.directives.reset
                && *boot == self.me.boot
                && runner.persisted.order.directives.reset.is_none()
            {
                turn.emit(Effect::Reset(command.clone()));
            }
            if runner.persisted.order.frozen && !order.frozen {
                runner.check_now();
            }
            if order.lease.is_none() {
                runner.persisted.guarded = None;
            } else if runner.persisted.guarded != order.lease {
                self.next_beat = turn.now;
            }
            runner.persisted.orphan = false;
            // Resources change only with the epoch. Their checks and limits may change under it.
            if runner.persisted.order.resources.len() == order.resources.len() {
                runner.follow(order);
            }
        }
        let orphans = self.runners.values_mut().filter(|runner| runner.persisted.orphan);
        orphans.for_each(|runner| runner.end(Ending::Ordered));
    }

    fn covered(&mut self, cover: LeaseStatuses) {
        for (epoch, lease_status) in cover {
            let Some(runner) =
                self.runners.get_mut(&epoch).filter(|r| r.persisted.order.lease.is_some())
            else {
                continue;
            };
            match lease_status {
                LeaseStatus::Covered(lease) => runner.persisted.guarded = Some(lease),
                LeaseStatus::Lapsed => runner.lapse(),
                // What already runs is not stopped because its host's spec gained a bad watchdog.
                LeaseStatus::Unarmed(_) if runner.persisted.was_up => {}
                LeaseStatus::Unarmed(failure) => {
                    let resource =
                        runner.persisted.order.resources.first().map(|first| first.name.clone());
                    runner.persisted.fault =
                        resource.map(|resource| Fault { resource, action: Action::Start, failure });
                    runner.end(Ending::Failed);
                }
            }
        }
    }

    /// A primary and its replica have a runner each, but act on the same resource.
    fn follow_role_changes(&mut self) {
        let changes = self.runners.values().filter_map(|runner| {
            let change = runner.role_change()?;
            let id = &runner.persisted.order.instance;
            Some((id.with(Part::Main, id.number), change))
        });
        let changes: BTreeMap<_, _> = changes.collect();
        for runner in self.runners.values_mut().filter(|runner| !runner.is_probe()) {
            runner.follow_role_change(changes.get(&runner.persisted.order.instance));
        }
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>) {
        self.resting.wake_due(turn, &mut self.runners);
        self.follow_role_changes();
        self.continue_shutdown();
        self.checks.advance(turn);
        let over =
            self.runners.extract_if(.., |_, runner| runner.persisted.orphan && runner.is_over());
        self.dropped.extend(over.map(|(epoch, _)| epoch));
        // A new instance waits for an orphaned copy of its service to stop, as they may share a
        // port.
        let orphans =
            self.runners.values().filter(|runner| runner.persisted.orphan && !runner.is_probe());
        let leaving: BTreeSet<_> =
            orphans.map(|runner| runner.persisted.order.instance.service.clone()).collect();
        let settings = &self.roster.settings;
        if turn.now.since(std::mem::replace(&mut self.last_turn, turn.now)) > settings.fail_after()
        {
            self.catching_up = turn.now + settings.fail_after();
        }
        let checks_from = self.catching_up;
        let retry_after = settings.retry_after();
        let mut starting = self.runners.values().filter(|runner| runner.is_starting()).count();
        let local_primaries: BTreeMap<_, _> = self
            .runners
            .values()
            .filter_map(|runner| {
                let primary = runner.as_local_primary()?;
                Some((runner.persisted.order.instance.clone(), primary))
            })
            .collect();
        // A replica's grant is older than its primary's, so it takes its turn first.
        let mut without_replica = BTreeSet::new();
        for runner in self.runners.values_mut() {
            let Persisted { order, guarded, .. } = &runner.persisted;
            let primary = order
                .peers
                .as_ref()
                .map(|_| order.instance.with(Part::Primary, order.instance.number));
            let local_primary = primary.as_ref().and_then(|id| local_primaries.get(id)).copied();
            let may_start = runner.remembered_in <= self.remembered
                && (order.lease.is_none() || guarded.is_some())
                && !leaving.contains(&order.instance.service)
                && !self.shutdown.ends(order.epoch)
                && settings.max_parallel.is_none_or(|most| starting < most as usize);
            let was_starting = runner.is_starting();
            let had_ended = runner.persisted.ending.is_some();
            if without_replica.contains(&runner.persisted.order.instance) {
                runner.lose_replica();
            }
            runner
                .advance(turn, Permissions { may_start, checks_from, retry_after, local_primary });
            without_replica.extend(primary.filter(|_| runner.is_going_down()));
            starting = starting + usize::from(runner.is_starting()) - usize::from(was_starting);
            self.has_news |= had_ended != runner.persisted.ending.is_some();
        }
        pace::launch(turn, &mut self.runners, settings.max_parallel);
        self.follow_role_changes();
        let beat = turn.every(self.roster.beat(), &mut self.next_beat);
        if beat && self.memory_error.is_some() {
            self.memory = None;
            self.has_news = true;
        }
        if std::mem::take(&mut self.has_news) {
            self.remember(turn);
            self.tell_guard(turn);
            self.report(turn);
            self.dropped.clear();
            let is_idle = |epoch: &Epoch, runner: &mut Runner| {
                runner.is_idle()
                    && runner.remembered_in <= self.remembered
                    && !self.shutdown.ends(*epoch)
            };
            self.runners
                .extract_if(.., is_idle)
                .for_each(|(epoch, runner)| self.resting.add(epoch, runner));
        }
        let has_deposable_primary = self.watch_contact(turn.now);
        if beat {
            let lease = has_deposable_primary
                || self
                    .lease_set
                    .as_ref()
                    .is_some_and(|lease_set| !lease_set.leased_instances.is_empty());
            let daemon = Some(Progress {
                reported: self.stamp,
                orders: self.revision,
                missed_orders: self.missed_revision > self.revision,
                roster: self.roster_revision,
            });
            let beat = Beat { boot: self.me.boot.clone(), sent: turn.now, lease, daemon };
            turn.emit(Effect::ToControls(Up::Beat(beat)));
            turn.emit(Effect::ToGuard(ToGuard::Pulse));
        }
    }

    fn remember(&mut self, turn: &mut Turn<Effect>) {
        let health = self.checks.health().clone();
        let mut has_changed = self
            .memory
            .as_ref()
            .is_none_or(|memory| memory.revision != self.revision || memory.health != health);
        let mut runners = match self.memory.take() {
            Some(memory) => memory.runners,
            None => self
                .resting
                .iter()
                .map(|(epoch, runner)| (*epoch, runner.persisted.clone()))
                .collect(),
        };
        for epoch in &self.dropped {
            has_changed |= runners.remove(epoch).is_some();
        }
        for (epoch, runner) in &self.runners {
            if runners.get(epoch) != Some(&runner.persisted) {
                runners.insert(*epoch, runner.persisted.clone());
                has_changed = true;
            }
        }
        let memory =
            Memory { boot: self.me.boot.clone(), revision: self.revision, runners, health };
        self.memory = Some(memory.clone());
        if has_changed {
            self.remembering += 1;
            for runner in self.runners.values_mut() {
                runner.remembered_in = runner.remembered_in.min(self.remembering);
            }
            turn.emit(Effect::Remember { ticket: self.remembering, memory });
        }
    }

    fn tell_guard(&mut self, turn: &mut Turn<Effect>) {
        let leased = self
            .runners
            .values()
            .filter(|runner| runner.persisted.order.lease.is_some() && !runner.is_over());
        let leased_instance = |runner: &Runner| LeasedInstance {
            order: (*runner.persisted.order).clone(),
            covered: runner.persisted.guarded.is_some(),
        };
        let lease_set = LeaseSet {
            roster: self.roster.clone(),
            leased_instances: leased.map(leased_instance).collect(),
        };
        if self.lease_set.as_ref() != Some(&lease_set) {
            self.lease_set = Some(lease_set.clone());
            turn.emit(Effect::ToGuard(ToGuard::LeaseSet(lease_set.into())));
        }
    }

    fn report(&mut self, turn: &mut Turn<Effect>) {
        let whole = std::mem::take(&mut self.resync);
        let gone = self.dropped.iter().filter(|epoch| !self.runners.contains_key(epoch));
        let gone: Vec<_> = gone.filter(|epoch| self.reported.remove(epoch).is_some()).collect();
        let mut instances = Vec::new();
        for (epoch, runner) in self.runners.iter().chain(self.resting.iter().take_while(|_| whole))
        {
            let seen = runner.observe(self.remembered, self.memory_error.as_ref());
            if whole || self.reported.get(epoch) != Some(&seen) {
                self.reported.insert(*epoch, seen.clone());
                instances.push((*epoch, Some(seen)));
            }
        }
        instances.extend(gone.into_iter().map(|epoch| (*epoch, None)));
        let conditions = self.conditions();
        let answers = self.calls.answers();
        let account = self.account();
        let is_news =
            (&conditions, &answers, &account) != (&self.conditions, &self.answers, &self.account);
        if whole || is_news || !instances.is_empty() {
            self.conditions = conditions.clone();
            self.answers = answers.clone();
            self.account = account.clone();
            self.stamp.count += 1;
            let facts = whole.then(|| self.me.facts.clone());
            let report = Report {
                boot: self.me.boot.clone(),
                stamp: self.stamp,
                facts,
                instances,
                conditions,
                answers,
                account,
                format: if whole { record::FORMAT } else { 0 },
                addresses: if whole { self.me.peer.addresses.clone() } else { Vec::new() },
            };
            turn.emit(Effect::ToControls(Up::Report(report)));
        }
    }

    /// The recovery report. It is sent from when the agent's memory is persisted until the first
    /// orders of the new incarnation arrive.
    fn account(&self) -> Option<RecoveryReport> {
        let incarnation = self.roster.incarnation;
        let is_due = incarnation.0 > 0 && self.revision == incarnation.0;
        let held = self.all_runners().filter(|runner| !(runner.is_probe() || runner.is_over()));
        let orders = held.map(|runner| Order {
            secrets: Default::default(),
            ..(*runner.persisted.order).clone()
        });
        (is_due && self.remembered == self.remembering)
            .then(|| RecoveryReport { incarnation, orders: orders.collect() })
    }

    fn conditions(&self) -> HostConditions {
        let short =
            self.roster.settings.placement.min_free().into_iter().filter(|(name, least)| {
                // A host must recover by a margin, or one at the limit would cause endless store
                // writes.
                let margin = if self.conditions.short_of.contains(*name) { 1.25 } else { 1.0 };
                self.readings.free.get(*name).is_some_and(|free| *free < f64::from(*least) * margin)
            });
        HostConditions {
            short_of: short.map(|(name, _)| name.to_owned()).collect(),
            lacks: self.readings.lacks.clone(),
            failed_checks: self.checks.failed().clone(),
            booted_frozen: self.me.frozen,
            shutting_down: self.shutdown.noticed,
        }
    }
}
