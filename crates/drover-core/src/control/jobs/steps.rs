//! What each step does, and what is taken back when a job is cancelled in it.
//!
//! A job starts and stops nothing itself: it changes what is wanted, and waits.

use std::collections::BTreeSet;

use drover_model::*;

use super::filing::services_of;
use super::locks::holds;
use super::rollout::Aim;
use super::runner::Work;
use super::steering::{RELEASED, cancelled};
use super::waiting::*;
use crate::control::draft::Draft;
use crate::control::freezing;
use crate::control::revise::{Edit, Revised};
use crate::control::targets::is_asked;
use crate::control::world::World;
use crate::placement::Bookings;
use crate::record::{Chunk, Fence, Grant, Instance, Key, Mark, Member, OffProof, Record};
use crate::time::with_drift;
use crate::{Effect, Moment, Phase, Turn};

impl<'a> Work<'a, '_> {
    pub(super) fn take(&mut self, step: &'a Step) -> Progress {
        let (world, draft, job) = (self.world, &mut *self.draft, &*self.job);
        match step {
            Step::Set { service, .. }
            | Step::Ask { service, .. }
            | Step::Choose { service, .. }
                if draft.services.contains(service) =>
            {
                Progress::Waiting
            }
            Step::Freeze { .. }
            | Step::Abort { .. }
            | Step::Remove { .. }
            | Step::Fail { .. }
            | Step::HandOver { .. }
            | Step::Gate { .. }
            | Step::Readmit { .. }
            | Step::SetAside { .. }
            | Step::Recall { .. }
            | Step::Nominate { .. }
            | Step::Seat { .. }
            | Step::Expel { .. }
                if !draft.is_empty() =>
            {
                Progress::Waiting
            }
            Step::Freeze { scope, freeze } => set_freeze(world, scope, freeze.clone(), draft),
            Step::Abort { service } => abort(world, job, service, draft),
            Step::Remove { services } => remove(world, job, services, draft),
            Step::Fail { instance, epoch, fault } => fail(world, instance, *epoch, fault, draft),
            Step::HandOver { host } => {
                self.tell_what_is_left(host);
                hand_over(world, host, self.draft)
            }
            Step::Choose { service, host, force } => choose(world, service, host, *force, draft),
            Step::Ask { service, instance, ask: what, through } => {
                ask(world, job.id, service, *instance, what, *through, draft)
            }
            Step::Errands { service, action, .. } => await_errands(world, service, *action),
            Step::Set { service, to } => set(world, job, service, *to, draft),
            Step::AwaitUp { services } => all(services, |service| await_up(world, service)),
            Step::AwaitReturn { services } => all(services, |service| await_return(world, service)),
            Step::AwaitStopped { services } => {
                all(services, |service| await_stopped(world, service))
            }
            Step::Book { instance, host, with } => {
                book(world, [(instance.clone(), host.clone())].iter().chain(with), draft)
            }
            Step::AwaitArrival { instance, host } => await_arrival(world, instance, host),
            Step::Fence { host, give_up_at } => await_fence(world, host, *give_up_at),
            Step::ConfirmOff { host } => {
                let since = self.since("", 0);
                confirm_off(self.turn, world, &self.job, since, host, self.draft)
            }
            Step::EndHold => {
                self.runner.ends_hold = true;
                Progress::Done
            }
            Step::SuspendLeases { suspend } => {
                draft.head.leases_suspended = *suspend;
                Progress::Done
            }
            Step::Queue { state } => {
                draft.head.queue = *state;
                Progress::Done
            }
            Step::AwaitLeases => await_leases(world),
            Step::Restart { service, through } => self.roll_out(
                std::slice::from_ref(service),
                Aim { through: *through, back: &[], current: &[] },
            ),
            Step::Roll { services, back, current } => {
                self.roll_out(services, Aim { through: Epoch(0), back, current })
            }
            Step::Hook { hook, phase, hosts } => self.hook(hook, *phase, hosts.as_deref()),
            Step::Submit { operation } => self.delegate(operation),
            Step::Tour { hosts, visit } => self.tour(hosts, visit),
            Step::Gate { host, visit } => self.gate(host, visit),
            Step::Run { host, visit, boot } => self.run(host, visit, boot.as_ref()),
            Step::Readmit { host } => readmit(world, host, draft),
            Step::Duty(duty) => self.duty(duty),
            Step::Hold { ttl } => self.hold(*ttl),
            Step::Upkeep { host, task } => self.upkeep(host, task),
            Step::Sweep { controls, task, force } => self.sweep(*controls, task, *force),
            Step::SetAside { host, aside, force } => self.set_aside(host, *aside, *force),
            Step::Recall { host } => self.recall(host),
            Step::Nominate { host, role } => self.nominate(host, *role),
            Step::Seat { host, role } => self.seat(host, *role),
            Step::Expel { host } => self.expel(host),
            Step::AwaitBoot { host, boot } => self.await_boot(host, boot.as_ref()),
        }
    }

    fn delegate(&mut self, operation: &Operation) -> Progress {
        match self.job.work.child.map(|id| self.world.view.jobs.get(id)) {
            None if !self.is_paused() => self.submit(operation.clone()),
            Some(Some(child)) if child.state.has_ended() => return outcome_of(child),
            Some(None) => return Progress::Failed("its child has been forgotten".into()),
            _ => {}
        }
        Progress::Waiting
    }

    fn hold(&mut self, ttl: Span) -> Progress {
        match self.is_settled(RELEASED) {
            true => Progress::Done,
            false if self.has_lasted("", self.job.work.renewals, with_drift(ttl.0)) => {
                Progress::Failed(format!("its holder did not renew it for {ttl}"))
            }
            false => Progress::Waiting,
        }
    }

    /// Takes back what the job has asked for and has not begun. Gives whether that is complete.
    pub(super) fn undo(&mut self, ending: JobState) -> bool {
        let (world, job) = (self.world, self.job.clone().into_owned());
        let why = job.error.clone().unwrap_or_default();
        if job.stage != Stage::Working {
            // Drover would otherwise ask for the same rollout again at once.
            let is_rollout = job.operation == "service.rollout" && !job.dry_run;
            return !is_rollout || services_of(&job).iter().all(|it| self.halt(it, &why));
        } else if let Some(Step::Tour { hosts, visit }) = job.steps.get(job.done) {
            return self.keep_rest_of_tour(hosts, visit);
        } else if ending != JobState::Cancelled {
            return true;
        }
        for step in &job.steps[job.done..] {
            let services = match step {
                Step::Roll { services, .. } => services,
                Step::Restart { service, .. } => std::slice::from_ref(service),
                _ => continue,
            };
            if !services
                .iter()
                .all(|it| job.work.settled.contains(it.as_str()) || self.halt(it, &why))
            {
                return false;
            }
        }
        match (job.steps.get(job.done), &job.commands) {
            // The script runs until it learns of this.
            (Some(Step::Hold { ttl }), _) => {
                job.work.renewals == 0 || !matches!(self.hold(*ttl), Progress::Waiting)
            }
            (Some(Step::HandOver { .. }), _) | (_, Some(_)) if !self.draft.is_empty() => false,
            (Some(Step::HandOver { host }), _)
                if job.steps.iter().any(|it| matches!(it, Step::SetAside { .. })) =>
            {
                self.recall(host);
                true
            }
            (Some(Step::HandOver { host }), _) => {
                matches!(readmit(world, host, self.draft), Progress::Done)
            }
            (Some(step), Some(service)) if holds(&job.locks, service) => {
                take_back(world, step, service, self.draft);
                true
            }
            _ => true,
        }
    }
}

pub fn outcome_of(child: &Job) -> Progress {
    match &child.error {
        Some(why) => Progress::Failed(format!(
            "job {} ({} {}) is {}: {why}",
            child.id,
            child.operation,
            child.subject,
            word(&child.state)
        )),
        None => Progress::Done,
    }
}

fn take_back(world: World<'_>, step: &Step, service: &ServiceName, draft: &mut Draft<'_>) {
    let (view, mut intent) = (world.view, world.view.intent(service).clone());
    let mut grants = view.grants_of(service).map(|(_, grant)| grant).peekable();
    match step {
        Step::AwaitUp { .. } if grants.peek().is_none() => intent.stopped = true,
        Step::AwaitStopped { .. }
            if grants.peek().is_some() && grants.all(|it| it.stop.is_none()) =>
        {
            (intent.stopped, intent.shutdown, intent.unprovisioned) = (false, false, false)
        }
        Step::AwaitArrival { instance, .. } => {
            let grant = view
                .instances
                .get(instance)
                .and_then(|its| its.grant.as_ref())
                .filter(|it| it.stop.is_none());
            match grant.map(|grant| (instance.clone(), grant.host.clone())) {
                Some((id, host)) if id.part == Part::Primary => {
                    draft.amend(&id, |its| its.booking = Some(host))
                }
                back => drop(book(world, back.iter(), draft)),
            }
            intent.lineage.forced = None;
        }
        _ => {}
    }
    if intent != *view.intent(service) {
        draft.put(Key::Service(service.clone()), Record::Service(intent));
    }
}

/// Whether `abort` of the service ends the job.
pub fn is_aborted_with(job: &Job, service: &ServiceName) -> bool {
    let is_its_own = job.operation.starts_with("service.") && holds(&job.wants.claims, service);
    !job.state.has_ended()
        && !job.dry_run
        && (is_its_own
            || job.work.rolls.contains_key(service)
            || job.commanded().any(|it| it == service))
}

/// The latest go first, so that none starts when the one before it ends.
fn abort(world: World<'_>, own: &Job, service: &ServiceName, draft: &mut Draft<'_>) -> Progress {
    let mut progress = Progress::Done;
    for job in
        world.view.jobs.all().rev().filter(|job| job.id < own.id && is_aborted_with(job, service))
    {
        progress = Progress::Waiting;
        if job.ending != Some(JobState::Cancelled) && !draft.is_half_full() {
            draft.put(
                Key::Job(job.id),
                Record::Job(cancelled(job, format!("{} aborted it", own.who))),
            );
        }
    }
    progress
}

fn readmit(world: World<'_>, host: &HostName, draft: &mut Draft<'_>) -> Progress {
    if world.view.members.get(host).is_some_and(|it| it.leaving.is_some()) {
        let member = Member { leaving: None, ..world.view.members[host].clone() };
        draft.put(Key::Member(host.clone()), Record::Member(member));
    }
    Progress::Done
}

pub fn mark_leaving(world: World<'_>, host: &HostName, draft: &mut Draft<'_>) {
    let leaving = world.hearing.contacts.get(host).and_then(|contact| contact.boot.clone());
    draft.put(
        Key::Member(host.clone()),
        Record::Member(Member { leaving, ..world.view.members[host].clone() }),
    );
    draft.host_event("host.leaving", host, format!("{host} hands its services over"));
}

fn set(
    world: World<'_>,
    job: &Job,
    service: &ServiceName,
    to: Setting,
    draft: &mut Draft<'_>,
) -> Progress {
    let (mut intent, scope) = (world.view.intent(service).clone(), Scope::Service(service.clone()));
    match to {
        Setting::Frozen => {
            return set_freeze(
                world,
                &scope,
                Some(Freeze { who: job.who.clone(), ..Freeze::default() }),
                draft,
            );
        }
        Setting::Thawed => return set_freeze(world, &scope, None, draft),

        Setting::Started if intent.unprovisioned => {
            return Progress::Overtaken(format!("{service} was unprovisioned"));
        }
        Setting::Started | Setting::Provisioned => {
            (intent.stopped, intent.shutdown, intent.unprovisioned) = (false, false, false)
        }
        Setting::Stopped => intent.stopped = true,
        Setting::Shutdown => (intent.stopped, intent.shutdown) = (true, true),
        Setting::Unprovisioned => (intent.stopped, intent.unprovisioned) = (true, true),
        Setting::Cleared => (intent.marks, intent.halted) = Default::default(),
    }
    draft.put(Key::Service(service.clone()), Record::Service(intent));
    Progress::Done
}

fn set_freeze(
    world: World<'_>,
    scope: &Scope,
    freeze: Option<Freeze>,
    draft: &mut Draft<'_>,
) -> Progress {
    match (freeze, scope) {
        (Some(freeze), _) => freezing::freeze(scope, freeze, draft),
        (None, Scope::Host(host))
            if world.view.is_leaving(host) && world.view.aside(host).is_none() =>
        {
            readmit(world, host, draft);
            end_hand_overs(world, host, "thawed", draft);
            freezing::thaw(world, scope, draft);
        }
        (None, _) => freezing::thaw(world, scope, draft),
    }
    Progress::Done
}

/// One that is still at work would only begin again.
pub fn end_hand_overs(world: World<'_>, host: &HostName, how: &str, draft: &mut Draft<'_>) {
    let hands_over = |job: &&Job| {
        job.ending.is_none()
            && matches!(job.step(), Some(Step::HandOver { host: its }) if its == host)
    };
    for job in world.view.jobs.running().filter(hands_over) {
        draft.put(Key::Job(job.id), Record::Job(cancelled(job, format!("{host} was {how}"))));
    }
}

fn fail(
    world: World<'_>,
    id: &InstanceId,
    epoch: Epoch,
    fault: &Fault,
    draft: &mut Draft<'_>,
) -> Progress {
    let grant = world.view.instances.get(id).and_then(|its| its.grant.as_ref());
    if let Some(grant) = grant.filter(|grant| grant.epoch == epoch) {
        let mut intent = world.view.intent(&id.service).clone();
        intent.marks.insert(
            grant.host.clone(),
            Mark { epoch: draft.next_epoch(), fault: fault.clone(), primary: false },
        );
        draft.put(Key::Service(id.service.clone()), Record::Service(intent));
        let stop = world.view.may_act_on(id, Some(&grant.host)).then(|| fault.to_string());
        draft.amend(id, |its| {
            its.grant.iter_mut().for_each(|it| it.stop = it.stop.take().or(stop.clone()))
        });
    }
    Progress::Done
}

fn remove(
    world: World<'_>,
    job: &Job,
    services: &[ServiceName],
    draft: &mut Draft<'_>,
) -> Progress {
    let left = || services.iter().filter(|it| world.view.specs.services.contains_key(*it));
    let remove: Vec<_> = left().cloned().map(SpecId::Service).collect();
    if let Some(service) = left().find(|it| !world.view.intent(it).unprovisioned) {
        return Progress::Overtaken(format!("{service} was provisioned again"));
    } else if let Err(error) = Revised::check(world, Edit::new(Vec::new(), remove.clone())) {
        return Progress::Failed(format!("the data is gone, but the specs stay: {error}"));
    }
    draft.config_changed(job, remove.iter());
    draft.put(
        Key::Chunk(draft.head.chunks.end),
        Record::Chunk(Chunk { remove, ..Chunk::default() }),
    );
    draft.head.chunks.end += 1;
    Progress::Done
}

fn hand_over(world: World<'_>, host: &HostName, draft: &mut Draft<'_>) -> Progress {
    let boot = world.hearing.contacts.get(host).and_then(|contact| contact.boot.clone());
    match world.view.host(host) {
        Some(_)
            if !world.view.is_leaving(host)
                && world.view.grants_on(host).any(|(_, it)| Some(&it.boot) == boot.as_ref()) =>
        {
            mark_leaving(world, host, draft);
            Progress::Waiting
        }
        _ => await_hand_over(world, host),
    }
}

fn choose(
    world: World<'_>,
    service: &ServiceName,
    host: &HostName,
    force: bool,
    draft: &mut Draft<'_>,
) -> Progress {
    let mut intent = world.view.intent(service).clone();
    intent.lineage.forced = force.then(|| host.clone());
    if force {
        intent.marks.retain(|marked, mark| marked != host || !mark.primary);
    }
    draft.put(Key::Service(service.clone()), Record::Service(intent));
    draft.amend(&service.instance(0).with(Part::Primary, 0), |primary| {
        primary.booking = Some(host.clone())
    });
    Progress::Done
}

fn ask(
    world: World<'_>,
    job: JobId,
    service: &ServiceName,
    instance: Option<u32>,
    ask: &Ask,
    through: Epoch,
    draft: &mut Draft<'_>,
) -> Progress {
    let grants =
        world.view.every_part_of(service).filter_map(|(id, its)| Some((id, its.grant.as_ref()?)));
    let concerns = |id, grant: &Grant| {
        grant.epoch <= through
            && !world.hearing.lost.contains(&grant.host)
            && is_asked(world.view, id, grant, instance, ask)
    };
    let mut progress = Progress::Done;
    for (id, grant) in grants.filter(|(id, grant)| concerns(*id, grant)) {
        if grant.asked_by < Some(job) && !draft.is_full() {
            let serial = draft.next_epoch();
            draft.amend(id, |its| {
                its.grant.iter_mut().for_each(|grant| {
                    grant.ask(serial, ask.clone());
                    grant.asked_by = Some(job);
                })
            });
        }
        let is_served = grant.asked_by >= Some(job) && grant.brief.requests.is_empty();
        let seen = world.seen(&grant.host, grant.epoch).filter(|_| is_served);
        match seen.map(|seen| (seen.phase, seen, seen.fault.as_ref())) {
            _ if world.seen(&grant.host, grant.epoch).is_some_and(|it| it.ending.is_some()) => {}
            None | Some((Phase::Restarting, ..)) => progress = Progress::Waiting,
            Some((_, seen, Some(fault)))
                if matches!(ask, Ask::Start(_) | Ask::Restart(_))
                    && (seen.exhausted
                        || seen.ailing.iter().any(|it| Some(it) == ask.resource())) =>
            {
                return Progress::Failed(format!("on {}, {fault}", grant.host));
            }
            Some(_) => {}
        }
    }
    progress
}

fn book<'a>(
    world: World<'_>,
    moves: impl Iterator<Item = &'a (InstanceId, HostName)>,
    draft: &mut Draft<'_>,
) -> Progress {
    let bookings: Bookings = moves.map(|(id, host)| (id.clone(), Some(host.clone()))).collect();
    let exists = |id: &&InstanceId| {
        world.view.instances.contains_key(id) && world.view.specs.services.contains_key(&id.service)
    };
    if let Some(id) = bookings.keys().find(|id| !exists(id)) {
        return Progress::Overtaken(format!("{id} no longer exists"));
    } else if !draft.services.is_empty() || (bookings.len() > 1 && !draft.is_empty()) {
        // Another job in this transaction may have taken the room, or the space for the writes.
        return Progress::Waiting;
    } else if let Err(why) = world.books().asked().take(&bookings) {
        let services: BTreeSet<_> = bookings.keys().map(|id| &id.service).collect();
        return Progress::Failed(format!(
            "{} stays where it is: {why}",
            drover_model::listed(services)
        ));
    }
    for (id, booking) in bookings {
        let instance = Instance { booking, ..world.view.instances[&id].clone() };
        draft.put(Key::Instance(id), Record::Instance(instance));
    }
    Progress::Done
}

fn confirm_off(
    turn: &mut Turn<Effect>,
    world: World<'_>,
    job: &Job,
    since: Moment,
    host: &HostName,
    draft: &mut Draft<'_>,
) -> Progress {
    let (moment, key) = (world.view.specs.cluster.fail_after() / 2, Key::Fence(host.clone()));
    match world.hearing.heard(host) {
        _ if world.state(host) == HostState::Fenced => return Progress::Done,
        Some(heard) if heard > since + moment => {
            return Progress::Failed(format!(
                "{host} still sends heartbeats, so it is not off; nothing was recorded"
            ));
        }
        Some(heard) if !turn.reached(heard + moment) => return Progress::Waiting,
        // A grant in this transaction would escape the proof.
        _ if !draft.is_empty() => return Progress::Waiting,
        _ => {}
    }
    let open = world.view.fences.get(host).cloned().unwrap_or_else(|| Fence::open(world, host));
    draft.put(
        key,
        Record::Fence(Fence { proof: Some(OffProof::Operator { who: job.who.clone() }), ..open }),
    );
    draft.host_event("host.fenced", host, format!("{host} is off: {} confirmed it", job.who));
    Progress::Done
}
