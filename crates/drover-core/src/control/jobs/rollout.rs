//! Brings a service's instances up to their specs, batch by batch, and watches how they take it.
//!
//! Invariant: an outdated instance that serves is restarted or reloaded only when a job has marked
//! its grant, and a job marks it only while the gates are open.

use std::time::Duration;

use drover_model::*;
use serde_json::json;

use super::calls::{Collected, account};
use super::filing::OWN;
use super::hooks::invocation;
use super::locks::holds;
use super::runner::Work;
use super::waiting::{Progress, progress_up};
use crate::Phase;
use crate::control::draft::Draft;
use crate::control::lag::Lag;
use crate::control::plan::refused;
use crate::control::reason::Reason;
use crate::control::situation::Situation;
use crate::record::{Grant, Intent, Key, Record};

const GATE_TIMEOUT: Span = Span::seconds(30);
const GATE_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Aim<'a> {
    /// Grants up to this epoch restart even if they are current.
    pub through: Epoch,
    pub back: &'a [ServiceName],
    pub current: &'a [Epoch],
}

/// An instance whose turn is yet to come.
struct Due<'a> {
    id: &'a InstanceId,
    grant: &'a Grant,
    lag: Lag,
    serves: bool,
    is_primary: bool,
    domain: Option<String>,
}

pub fn ensure_rollable(spec: &Service) -> Result<(), Error> {
    match spec.floor(spec.target() as usize) {
        floor if floor >= spec.target().max(2) as usize => Err(refused(format!("{} keeps all of its {floor} instances up, so none could ever stop for a restart", spec.name))
            .help("nothing was changed; lower `replicas.min`, or allow an exception with `rollout.max_unavailable`")),
        _ => Ok(()),
    }
}

/// Queues a rollout for what no job sees to, as after a thaw or the return of a host.
pub fn ask_for_rollout(situation: &Situation<'_>, draft: &mut Draft<'_>) {
    let (world, view, name) = (situation.world, situation.world.view, situation.name);
    let (topic, shared) = (
        format!("rollout/{name}"),
        Claim { lock: LockLevel::Service.lock(name), exclusive: false },
    );
    let is_due = |(id, grant): (&InstanceId, &Grant)| {
        world.state(&grant.host) == HostState::Up
            && view.may_act_on(id, Some(&grant.host))
            && situation.lag(id, grant).is_some()
    };
    if situation.intent.halted.is_none()
        && situation.wanted
        && view.head.queue != QueueState::Draining
        && view.jobs.holders.against(&shared).next().is_none()
        && view.jobs.with_key(&format!("{OWN}{topic}")).is_none_or(|it| it.state.has_ended())
        && view.grants_of(name).any(is_due)
    {
        draft.submit(view, &topic, None, Operation::Roll { services: vec![name.clone()] });
    }
}

impl<'a> Work<'a, '_> {
    /// Services roll side by side, each after those that it comes after.
    pub(super) fn roll_out(&mut self, services: &'a [ServiceName], aim: Aim<'_>) -> Progress {
        let (world, mut is_over) = (self.world, true);
        for name in services {
            if self.is_settled(name.as_str()) {
                continue;
            }
            let parents =
                world.view.specs.services.get(name).into_iter().flat_map(Service::parents);
            let mut parents = parents.filter(|it| services.contains(it));
            let is_free = holds(&self.job.locks, name) || self.job.wants.claims.is_empty();
            let progress = match parents.clone().find(|it| self.is_settled(&format!("halted {it}")))
            {
                _ if self.draft.is_half_full() || self.draft.services.contains(name) => {
                    Progress::Waiting
                }
                _ if !is_free => Progress::Done,
                Some(parent) => Progress::Failed(format!("{name} comes after {parent}")),
                None if parents.any(|it| !self.is_settled(it.as_str())) => Progress::Waiting,
                None => self.roll(&Situation::of(world, name), aim),
            };
            match progress {
                Progress::Overtaken(why) if aim.through > Epoch(0) => {
                    return Progress::Overtaken(why);
                }
                Progress::Failed(why) if self.halt(name, &why) => self.give_up(name, why, aim),
                Progress::Done | Progress::Overtaken(_)
                    if self.withdraw(&format!("gate {name}")) => {}
                _ => {
                    is_over = false;
                    continue;
                }
            }
            self.settle(name);
            self.unblock(name.as_str());
            self.job.to_mut().work.rolls.remove(name);
        }
        match &self.job.error {
            _ if !is_over => Progress::Waiting,
            Some(why) => Progress::Failed(why.clone()),
            None => Progress::Done,
        }
    }

    fn give_up(&mut self, service: &ServiceName, why: String, aim: Aim<'_>) {
        self.settle(format!("halted {service}"));
        self.note(true, format!("the rollout of {service} halts: {why}"));
        if aim.back.contains(service) {
            self.note(false, format!("job {} rolls {service} back", self.draft.head.job + 1));
            self.submit(Operation::Rollback { service: service.clone(), to: None });
        }
        self.job.to_mut().error.get_or_insert(why);
    }

    /// Adds to a failure how its rollbacks went.
    pub(super) fn tell_of_children(&mut self) {
        let children = self.world.view.jobs.children(self.job.id);
        for child in children
            .filter(|it| it.key.starts_with(OWN) && it.operation == "service.rollback")
            .take(10)
        {
            let outcome = match &child.error {
                None => format!("; {} was rolled back", child.subject),
                Some(why) => {
                    format!("; the rollback of {} is {}: {why}", child.subject, word(&child.state))
                }
            };
            let job = self.job.to_mut();
            *job.error.get_or_insert_default() += &outcome;
            // The specs that it stored are gone.
            job.request = None;
        }
    }

    /// Leaves the service's outdated instances as they are until a command. Gives whether it has.
    pub(super) fn halt(&mut self, name: &ServiceName, why: &str) -> bool {
        let (view, situation) = (self.world.view, Situation::of(self.world, name));
        if self.draft.services.contains(name) {
            return false;
        }
        for (id, its) in view.every_part_of(name) {
            if self.draft.is_full() {
                return false;
            } else if its
                .grant
                .as_ref()
                .is_some_and(|it| it.stop.is_none() && (it.restart || it.reload))
            {
                self.draft.amend(id, |its| {
                    its.grant.iter_mut().for_each(|it| (it.restart, it.reload) = (false, false))
                });
            }
        }
        if situation.intent.halted.is_none()
            && view.grants_of(name).any(|(id, it)| situation.lag(id, it).is_some())
        {
            let halted = Some(why[..why.floor_char_boundary(500)].to_owned());
            self.draft.put(
                Key::Service(name.clone()),
                Record::Service(Intent { halted, ..situation.intent.clone() }),
            );
            self.draft.event(
                "service.halted",
                None,
                vec![name.clone()],
                format!("the rollout of {name} is halted: {why}"),
            );
        }
        true
    }

    fn roll(&mut self, situation: &Situation<'a>, aim: Aim<'_>) -> Progress {
        let (view, name) = (self.world.view, situation.name);
        let Some(spec) = situation.spec.filter(|_| situation.wanted) else {
            return Progress::Overtaken(format!("{name} is stopped"));
        };
        if situation.intent.halted.is_some() {
            self.draft.put(
                Key::Service(name.clone()),
                Record::Service(Intent { halted: None, ..situation.intent.clone() }),
            );
        }
        self.relabel(situation, spec, aim.current);
        if self.draft.services.contains(name) {
            return Progress::Waiting;
        }
        let before = self.job.work.rolls.get(name).cloned();
        let mut roll =
            before.clone().unwrap_or(RollState { began: view.head.epoch, ..RollState::default() });
        let progress = self.advance_roll(situation, spec, aim, &mut roll);
        if before.as_ref() != Some(&roll) {
            self.job.to_mut().work.rolls.insert(name.clone(), roll);
        }
        progress
    }

    /// Gives the instances that run the new images already their new names.
    fn relabel(&mut self, situation: &Situation<'_>, spec: &Service, current: &[Epoch]) {
        let world = self.world;
        for (id, grant) in
            world.view.grants_of(situation.name).filter(|(_, it)| current.contains(&it.epoch))
        {
            let mut resources = grant.terms.resources.clone();
            for (old, new) in
                resources.iter_mut().zip(world.resources(&world.view.specs, spec, id, &grant.host))
            {
                if let (Driver::Container(old), Driver::Container(new)) =
                    (&mut old.driver, new.driver)
                {
                    old.image = new.image;
                }
            }
            if resources != grant.terms.resources && !self.draft.is_half_full() {
                self.note(
                    false,
                    format!("{id} on {} is skipped, as it runs that image already", grant.host),
                );
                self.draft.amend(id, |its| {
                    its.grant.iter_mut().for_each(|it| it.terms.resources = resources.clone())
                });
            }
        }
    }

    fn advance_roll(
        &mut self,
        situation: &Situation<'a>,
        spec: &Service,
        aim: Aim<'_>,
        roll: &mut RollState,
    ) -> Progress {
        let (world, view, name) = (self.world, self.world.view, situation.name);
        let (mut due, mut pending, mut expected) = (Vec::new(), Vec::new(), None);
        for (id, grant) in
            view.grants_of(name).filter(|(id, _)| roll.batch.iter().all(|it| it.0 != **id))
        {
            let asked =
                (grant.epoch <= aim.through && situation.stays(id, grant)).then_some(Lag::Restart);
            let Some(lag) = asked.or_else(|| situation.lag(id, grant)) else { continue };
            if self.is_out_of_reach(&grant.host) || !view.may_act_on(id, Some(&grant.host)) {
                pending.push(&grant.host);
            } else if world.state(&grant.host) != HostState::Up {
                expected = Some(&grant.host);
            } else {
                let is_primary = view.primary_of(name).is_some_and(|it| it.host == grant.host);
                let domain = spec.rollout.by.as_ref().map(|level| world.domain(&grant.host, level));
                due.push(Due { id, grant, lag, serves: world.serves(grant), is_primary, domain });
            }
        }
        // What is down goes first, as that costs nothing, and a domain is finished before the next.
        due.sort_by_key(|it| {
            (
                it.serves,
                it.is_primary,
                it.grant.restarts == 0,
                it.domain != roll.domain,
                it.domain.clone(),
            )
        });
        // With nothing left to protect, a start that fails may go on to the next host.
        let is_careful =
            !due.is_empty() || aim.back.contains(name) || spec.rollout.healthy_for.is_some();
        if let Some(trouble) = trouble(situation, roll, is_careful) {
            return Progress::Failed(trouble);
        }
        if !roll.closed {
            match self.fill(situation, spec, &due, roll) {
                Some(why) if roll.batch.is_empty() => {
                    return self.block(name.as_str(), why, spec.rollout.deadline());
                }
                _ if !(roll.batch.is_empty() && due.is_empty() && expected.is_none()) => {
                    // An open batch may be waiting for a stop that does not come.
                    let members =
                        roll.batch.iter().filter_map(|it| view.instances.get_key_value(&it.0));
                    let mut reasons = members.map(|(id, its)| situation.decide(id, its).reason);
                    roll.closed |= reasons.any(|it| {
                        it.state() == State::Blocked || matches!(it, Reason::HostAway(_))
                    });
                    return Progress::Waiting;
                }
                _ if roll.passed == 0 && aim.through > Epoch(0) && !pending.is_empty() => {
                    return Progress::Failed(format!(
                        "{name} has not restarted: {} cannot be reached",
                        listed(pending)
                    ));
                }
                _ if !pending.is_empty() => {
                    let later = if aim.through > Epoch(0) {
                        "was not restarted"
                    } else {
                        "is pending, and catches up later"
                    };
                    self.note(
                        true,
                        format!(
                            "{name} on {} {later}: it is frozen or out of reach",
                            listed(pending)
                        ),
                    );
                }
                _ => {}
            }
            return Progress::Done;
        }
        let topic = format!("healthy {name}");
        match self.await_batch(situation, spec, roll, due.is_empty()) {
            Progress::Done
                if !self.has_lasted(
                    &topic,
                    0,
                    spec.rollout.healthy_for.map_or(Duration::ZERO, |it| it.0),
                ) =>
            {
                return Progress::Waiting;
            }
            Progress::Done => {
                let batch = std::mem::take(&mut roll.batch).into_iter().map(|it| it.0);
                // By the host's report, as the grant is marked as up only in this same write.
                let is_up = |it: &Grant| {
                    world.seen(&it.host, it.epoch).is_some_and(|seen| seen.phase == Phase::Up)
                };
                let well: Vec<_> = batch
                    .filter(|id| {
                        view.instances
                            .get(id)
                            .and_then(|its| its.grant.as_ref())
                            .is_some_and(|it| it.stop.is_none() && is_up(it))
                    })
                    .collect();
                (roll.closed, roll.passed) = (false, roll.passed + well.len() as u32);
                if !well.is_empty() {
                    self.note(
                        false,
                        format!(
                            "{} passed; {} done, {} to go",
                            listed(well),
                            roll.passed,
                            due.len() + pending.len()
                        ),
                    );
                }
            }
            Progress::Waiting => {}
            over => return over,
        }
        self.reset(&topic);
        Progress::Waiting
    }

    /// Marks instances until the batch is full or a gate is closed, and then gives the gate's reason.
    fn fill(
        &mut self,
        situation: &Situation<'_>,
        spec: &Service,
        due: &[Due<'_>],
        roll: &mut RollState,
    ) -> Option<String> {
        let (view, name, rollout) = (self.world.view, situation.name, &spec.rollout);
        let usual = rollout.batch.unwrap_or(if rollout.by.is_some() { 1000 } else { 1 }).min(1000);
        let size =
            rollout.canary.or(Some(1)).filter(|it| *it > 0 && roll.passed == 0).unwrap_or(usual)
                as usize;
        let (mut spare, shortage) = situation.spare(spec);
        let mut obstacle = situation.unsettled().filter(|_| roll.batch.is_empty());
        let is_paused = self.is_paused();
        if is_paused || due.is_empty() {
            self.unblock(name.as_str());
        }
        for next in due.iter().filter(|_| !is_paused) {
            let fits = roll.batch.is_empty()
                || (roll.batch.len() < size && next.domain == roll.domain && !next.is_primary);
            if roll.batch.iter().any(|it| it.0 == *next.id) {
                continue;
            } else if self.draft.is_half_full() {
                return None;
            } else if next.serves && (!fits || obstacle.is_some()) {
                break;
            } else if next.serves && next.lag != Lag::Reload {
                let is_stopping = |it: &(InstanceId, Epoch, u32)| {
                    self.draft.has(&Key::Instance(it.0.clone()))
                        || view
                            .instances
                            .get(&it.0)
                            .and_then(|its| its.grant.as_ref())
                            .is_some_and(|its| its.epoch == it.1 && its.restart)
                };
                // The command must see the last stop, to judge the next.
                if spare > 0 && spec.ok_to_stop.is_some() && roll.batch.iter().any(is_stopping) {
                    return None;
                }
                match if spare == 0 {
                    Some(Err(shortage.clone()))
                } else {
                    self.ok_to_stop(spec, next.id, next.grant)
                } {
                    None => {
                        return self.job.work.blocked.get(name.as_str()).map(|it| it.why.clone());
                    }
                    Some(Ok(())) => spare -= 1,
                    Some(Err(why)) => {
                        obstacle = Some(why);
                        break;
                    }
                }
            }
            self.unblock(name.as_str());
            roll.domain = next.domain.clone();
            // Standby resources restart only once nothing on their host uses them.
            let together = due.iter().filter(|it| {
                it.id == next.id || (next.lag == Lag::Standby && it.grant.host == next.grant.host)
            });
            together.for_each(|it| self.mark(it, roll));
        }
        roll.closed = !roll.batch.is_empty();
        obstacle.filter(|_| !is_paused && !due.is_empty())
    }

    fn mark(&mut self, Due { id, grant, lag, is_primary, .. }: &Due<'_>, roll: &mut RollState) {
        let verb = if *lag == Lag::Reload { "reloading" } else { "restarting" };
        self.note(false, format!("{verb} {id} on {}", grant.host));
        roll.batch.push(((*id).clone(), grant.epoch, grant.restarts));
        let primary = is_primary.then(|| (id.with(Part::Primary, 0), *lag == Lag::Primary));
        for (id, restart) in
            [((*id).clone(), matches!(lag, Lag::Restart | Lag::Standby))].into_iter().chain(primary)
        {
            self.draft.amend(&id, |its| {
                its.grant.iter_mut().for_each(|it| (it.restart, it.reload) = (restart, !restart))
            });
        }
    }

    /// The word of the service's own command, once there is one.
    pub(super) fn ok_to_stop(
        &mut self,
        spec: &Service,
        id: &InstanceId,
        grant: &Grant,
    ) -> Option<Result<(), String>> {
        let (Some(command), topic) = (&spec.ok_to_stop, format!("gate {}", spec.name)) else {
            return Some(Ok(()));
        };
        let pause = format!("pause {}", spec.name);
        match self.collect(&topic) {
            // An answer about another grant, or one that has lain here, says nothing of now.
            Collected::Over(call, _)
                if call.invocation.env.get("DROVER_EPOCH") != Some(&grant.epoch.to_string())
                    || self.has_lasted(&topic, call.serial.0, GATE_TIMEOUT.0 + GATE_PAUSE) => {}
            Collected::Over(_, Answer::Passed(_)) => return Some(Ok(())),
            Collected::Over(_, failed @ Answer::Failed(_)) => {
                let why =
                    format!("ok_to_stop refuses {id} on {}: {}", grant.host, account(&failed));
                self.reset(&pause);
                self.hold_up(spec.name.as_str(), &why);
                return Some(Err(why));
            }
            Collected::Absent
                if !self.job.work.blocked.contains_key(spec.name.as_str())
                    || self.has_lasted(&pause, 0, GATE_PAUSE) =>
            {
                let mut facts = self.facts();
                (facts["service"], facts["instance"], facts["epoch"]) =
                    (json!(spec.name), json!(id.number), json!(grant.epoch));
                self.call(
                    &topic,
                    &grant.host,
                    invocation(self.world, command, GATE_TIMEOUT, &grant.host, facts),
                );
                self.since(&topic, self.draft.head.epoch.0);
            }
            _ => {}
        }
        None
    }

    fn await_batch(
        &mut self,
        situation: &Situation<'_>,
        spec: &Service,
        roll: &RollState,
        is_last: bool,
    ) -> Progress {
        let (world, view, name) = (self.world, self.world.view, situation.name);
        let primary = view.part_of(name, Part::Primary).filter(|_| is_last);
        for (id, its) in
            roll.batch.iter().filter_map(|it| view.instances.get_key_value(&it.0)).chain(primary)
        {
            let reason = situation.decide(id, its).reason;
            let is_busy = |it: &Grant| {
                (it.restart || it.reload || !it.brief.requests.is_empty())
                    && world.state(&it.host) == HostState::Up
                    && view.may_act_on(id, Some(&it.host))
            };
            match (&its.grant, progress_up(world, name, reason.clone())) {
                (Some(grant), _) if is_busy(grant) && reason.state() != State::Blocked => {}
                (_, Progress::Done) => continue,
                // What has a grant is bounded by its own timeouts.
                (None, Progress::Waiting) => {
                    return self.block(
                        name.as_str(),
                        format!("{id} is not up: {reason}"),
                        spec.rollout.deadline(),
                    );
                }
                (_, progress) => {
                    self.unblock(name.as_str());
                    return progress;
                }
            }
            return Progress::Waiting;
        }
        self.unblock(name.as_str());
        Progress::Done
    }
}

/// The first sign that what the rollout has started or reloaded is unhealthy.
fn trouble(situation: &Situation<'_>, roll: &RollState, is_careful: bool) -> Option<String> {
    let (world, name) = (situation.world, situation.name);
    let mut marks = situation.intent.marks.iter().filter(|_| is_careful);
    if let Some((host, mark)) =
        marks.find(|(_, it)| it.epoch > roll.began && it.fault.action != Action::Check)
    {
        return Some(format!("{name} is unhealthy on {host}: {}", mark.fault));
    }
    world.view.grants_of(name).find_map(|(id, grant)| {
        let reloaded = roll.batch.iter().find(|it| {
            it.1 == grant.epoch
                && !grant.restart
                && !grant.reload
                && grant.brief.requests.is_empty()
        });
        let restarts = reloaded.map(|it| it.2).or((grant.epoch > roll.began).then_some(0))?;
        let seen = world.seen(&grant.host, grant.epoch).filter(|_| grant.stop.is_none())?;
        let has_crashed = is_careful && (seen.restarts > restarts || seen.exhausted);
        let fault = seen
            .fault
            .as_ref()
            .filter(|it| has_crashed || (reloaded.is_some() && it.action == Action::Reload))?;
        Some(format!("{id} is unhealthy on {}: {fault}", grant.host))
    })
}

impl Situation<'_> {
    /// How many more instances may stop now, and why no more may.
    pub(super) fn spare(&self, spec: &Service) -> (usize, String) {
        let (world, view) = (self.world, self.world.view);
        let instances =
            || view.instances_of(self.name).filter(|(id, its)| self.spec_for(id, its).is_some());
        let grants = || instances().filter_map(|(_, its)| its.grant.as_ref());
        let up = grants()
            .filter(|it| world.serves(it) && !it.restart && !view.is_leaving(&it.host))
            .count();
        let count =
            instances().filter(|(_, its)| its.grant.is_some() || its.booking.is_some()).count();
        let (floor, down) = (spec.floor(count), instances().count() - up);
        match spec.rollout.max_unavailable.map(|most| (most as usize).saturating_sub(down)) {
            Some(spare) if spare < up.saturating_sub(floor) => (
                spare,
                format!("{} has {down} down, and its max_unavailable allows no more", self.name),
            ),
            _ => (
                up.saturating_sub(floor),
                format!("{} has {up} up, and its minimum is {floor}", self.name),
            ),
        }
    }

    /// An instance that is on its way up or down. A batch begins only when none is.
    fn unsettled(&self) -> Option<String> {
        self.instances().into_iter().filter(|(id, _)| id.part == Part::Main).find_map(
            |(id, its)| {
                let reason = self.decide(&id, its).reason;
                let is_moving = matches!(
                    reason,
                    Reason::Placing
                        | Reason::Probing(_)
                        | Reason::AwaitsTurn
                        | Reason::Starting(_)
                        | Reason::Stopping(..)
                        | Reason::Released(..)
                        | Reason::Notifying(_)
                );
                is_moving.then(|| format!("{id} has not settled: {reason}"))
            },
        )
    }
}
