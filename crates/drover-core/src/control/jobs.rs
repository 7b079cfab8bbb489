//! Runs the steps of stored jobs.
//!
//! Invariant: a step's change and the job's progress land in one transaction, so any leader can
//! resume any job. A job starts and stops nothing itself: it changes what is wanted, and waits.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Epoch, HostName, HostState, InstanceId, Job, JobId, JobState, ServiceName, Setting, State,
    Step, Topology,
};

use super::decide::Situation;
use super::draft::Draft;
use super::reason::Reason;
use super::world::World;
use crate::placement::Bookings;
use crate::record::{Fence, Instance, Key, OffProof, Probe, Record};
use crate::{Effect, Moment, Turn};

enum Progress {
    Waiting,
    Done,
    Failed(String),
    /// A later command wants something else.
    Overtaken(String),
}

#[derive(Default)]
pub struct Jobs {
    /// When this leader first saw each running job.
    seen: BTreeMap<JobId, Moment>,
    /// A job has ended the hold on fencing.
    pub ends_hold: bool,
}

impl Jobs {
    pub fn advance(&mut self, turn: &mut Turn<Effect>, world: World<'_>, draft: &mut Draft<'_>) {
        self.seen.retain(|id, _| world.view.running_jobs.contains(id));
        for job in world.view.running_jobs() {
            if draft.is_full() {
                return;
            }
            let since = *self.seen.entry(job.id).or_insert(world.now);
            let progress = match job.steps.get(job.done) {
                Some(Step::Set { service, .. } | Step::Restart { service, .. })
                    if draft.services.contains(service) =>
                {
                    continue;
                }
                Some(Step::Set { service, to }) => set(world, job, service, *to, draft),
                Some(Step::AwaitUp { services }) => {
                    all(services, |service| await_up(world, service))
                }
                Some(Step::AwaitStopped { services }) => {
                    all(services, |service| await_stopped(world, service))
                }
                Some(Step::Restart { service, through }) => {
                    restart(world, service, *through, draft)
                }
                Some(Step::Book { instance, host, with }) => {
                    book(world, [(instance.clone(), host.clone())].iter().chain(with), draft)
                }
                Some(Step::AwaitArrival { instance, host }) => await_arrival(world, instance, host),
                Some(Step::Fence { host, give_up_at }) => await_fence(world, host, *give_up_at),
                Some(Step::ConfirmOff { host }) => {
                    confirm_off(turn, world, job, since, host, draft)
                }
                Some(Step::EndHold) => {
                    self.ends_hold = true;
                    Progress::Done
                }
                Some(Step::SuspendLeases { suspend }) => {
                    draft.head.leases_suspended = *suspend;
                    Progress::Done
                }
                Some(Step::AwaitLeases) => await_leases(world),
                None => Progress::Done,
            };
            let (state, done, error) = match progress {
                Progress::Waiting => continue,
                Progress::Done if job.done + 1 < job.steps.len() => {
                    (JobState::Running, job.done + 1, None)
                }
                Progress::Done => (JobState::Done, job.steps.len(), None),
                Progress::Failed(why) => (JobState::Failed, job.done, Some(why)),
                Progress::Overtaken(why) => (JobState::Cancelled, job.done, Some(why)),
            };
            draft.put(Key::Job(job.id), Record::Job(Job { state, done, error, ..job.clone() }));
        }
    }
}

/// Done when all are, and over as soon as one is.
fn all<T>(items: impl IntoIterator<Item = T>, progress: impl Fn(T) -> Progress) -> Progress {
    let mut overall = Progress::Done;
    for item in items {
        match progress(item) {
            Progress::Done => {}
            Progress::Waiting => overall = Progress::Waiting,
            over => return over,
        }
    }
    overall
}

fn reasons(world: World<'_>, service: &ServiceName) -> Vec<Reason> {
    let situation = Situation::of(world, service);
    situation
        .instances()
        .iter()
        .map(|(id, instance)| situation.decide(id, instance).reason)
        .collect()
}

fn set(
    world: World<'_>,
    job: &Job,
    service: &ServiceName,
    to: Setting,
    draft: &mut Draft<'_>,
) -> Progress {
    let mut intent = world.view.intent(service).clone();
    match to {
        Setting::Started => intent.stopped = false,
        Setting::Stopped => intent.stopped = true,
        Setting::Frozen => intent.frozen = Some(job.who.clone()),
        Setting::Thawed if intent.frozen.is_none() => {}
        Setting::Thawed => (intent.frozen, intent.probe) = (None, Probe::Due),
        Setting::Cleared => intent.marks.clear(),
    }
    draft.put(Key::Service(service.clone()), Record::Service(intent));
    Progress::Done
}

fn await_up(world: World<'_>, service: &ServiceName) -> Progress {
    let Some(spec) = world.view.specs.services.get(service) else {
        return Progress::Overtaken(format!("{service} was deleted"));
    };
    if spec.topology == Topology::Span && world.room(spec).vacancies().next().is_some() {
        return Progress::Waiting;
    }
    all(reasons(world, service), |reason| progress_up(world, service, reason))
}

fn progress_up(world: World<'_>, service: &ServiceName, reason: Reason) -> Progress {
    match (reason.state(), &reason) {
        (State::Up, _) | (_, Reason::HostAway(_)) => Progress::Done,
        // An instance that is no longer needed is about to be removed.
        (State::Stopped, Reason::Stopped) if !world.view.unwanted.contains(service) => {
            Progress::Waiting
        }
        (State::Stopped, _) => Progress::Overtaken(format!("{service} is not started: {reason}")),
        (State::Failed | State::Blocked | State::Degraded, _) => {
            Progress::Failed(format!("{service} is not up: {reason}"))
        }
        (_, Reason::AwaitsDependencies(after)) => match hopeless(world, after.clone()) {
            Some(why) => Progress::Failed(format!("{service} waits for {why}")),
            None => Progress::Waiting,
        },
        _ => Progress::Waiting,
    }
}

/// The first of these services, or of those that they wait for, that will not come up unaided.
fn hopeless(world: World<'_>, mut open: Vec<ServiceName>) -> Option<String> {
    let mut visited = BTreeSet::new();
    while let Some(service) = open.pop() {
        if !visited.insert(service.clone()) {
            continue;
        }
        let reasons = reasons(world, &service);
        let span = world
            .view
            .specs
            .own_service(&service)
            .filter(|it| it.topology == Topology::Span && reasons.is_empty());
        if let Some(room) =
            span.map(|spec| world.room(spec)).filter(|it| it.vacancies().next().is_none())
        {
            return Some(format!("{service}: {}", Reason::NoHost(room.explain())));
        }
        let coming = |reason: &Reason| {
            matches!(reason.state(), State::Starting | State::Stopping | State::Recovering)
        };
        let stalled = reasons.iter().find(|reason| reason.state() != State::Up);
        if let Some(reason) = stalled.filter(|_| !reasons.iter().any(coming)) {
            return Some(format!("{service}: {reason}"));
        }
        for reason in reasons {
            if let Reason::AwaitsDependencies(after) = reason {
                open.extend(after);
            }
        }
    }
    None
}

fn await_stopped(world: World<'_>, service: &ServiceName) -> Progress {
    if Situation::of(world, service).wanted {
        return Progress::Overtaken(format!("{service} was started again"));
    }
    let mut open = vec![service.clone()];
    let mut visited = BTreeSet::new();
    while let Some(next) = open.pop() {
        for reason in reasons(world, &next) {
            match reason {
                Reason::AwaitsDependents(those) => {
                    open.extend(those.into_iter().filter(|one| visited.insert(one.clone())))
                }
                _ if reason.state() == State::Blocked => {
                    return Progress::Failed(format!("{next} has not stopped: {reason}"));
                }
                _ => {}
            }
        }
    }
    if world.view.grants_of(service).next().is_none() { Progress::Done } else { Progress::Waiting }
}

fn restart(
    world: World<'_>,
    service: &ServiceName,
    through: Epoch,
    draft: &mut Draft<'_>,
) -> Progress {
    let mut old = world.view.grants_of(service).filter(|(_, grant)| grant.epoch <= through);
    let next =
        old.find(|(_, grant)| !world.hearing.lost.contains(&grant.host) || grant.is_exclusive());
    // An old instance that is unwell is a reason to restart it, not to wait for it.
    let situation = Situation::of(world, service);
    let instances = situation.instances();
    let others = instances.iter().filter(|(_, its)| {
        its.grant.as_ref().is_none_or(|g| {
            g.epoch > through || g.stop.is_some() || world.state(&g.host) != HostState::Up
        })
    });
    match (
        all(others, |(id, its)| progress_up(world, service, situation.decide(id, its).reason)),
        next,
    ) {
        (Progress::Done, Some((id, grant))) => {
            let (mut instance, host) = (world.view.instances[id].clone(), &grant.host);
            instance
                .grant
                .iter_mut()
                .for_each(|grant| grant.stop = Some("a restart was asked for".into()));
            draft.put(Key::Instance(id.clone()), Record::Instance(instance));
            draft.event(
                "service.stopping",
                Some(host),
                vec![service.clone()],
                format!("{service} is stopping on {host} to restart"),
            );
            Progress::Waiting
        }
        (progress, _) => progress,
    }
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
    } else if let Err(why) = world.books().take(&bookings) {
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

fn await_arrival(world: World<'_>, id: &InstanceId, host: &HostName) -> Progress {
    let (service, Some(instance)) = (&id.service, world.view.instances.get(id)) else {
        return Progress::Overtaken(format!("{id} no longer exists"));
    };
    match world.view.intent(service).marks.get(host) {
        Some(mark) => {
            Progress::Failed(format!("{service} did not come up on {host}: {}", mark.fault))
        }
        None if instance.booking.as_ref() != Some(host) => {
            Progress::Overtaken(format!("{service} is no longer bound for {host}"))
        }
        None => {
            progress_up(world, service, Situation::of(world, service).decide(id, instance).reason)
        }
    }
}

/// Waits until the guard of every host that is up enforces just the leases that are now due.
fn await_leases(world: World<'_>) -> Progress {
    let specs = &world.view.specs;
    let grants = world
        .view
        .instances
        .iter()
        .filter_map(|(id, its)| Some((specs.services.get(&id.service)?, its.grant.as_ref()?)));
    all(grants, |(spec, grant)| {
        let due = world.terms(specs, spec, &grant.host).lease.is_some();
        match world.seen(&grant.host, grant.epoch) {
            _ if grant.stop.is_some() || world.hearing.lost.contains(&grant.host) => Progress::Done,
            Some(seen) if seen.guarded == grant.terms.lease && seen.guarded.is_some() == due => {
                Progress::Done
            }
            Some(seen) if seen.ending.is_some() => Progress::Done,
            _ => Progress::Waiting,
        }
    })
}

fn await_fence(world: World<'_>, host: &HostName, give_up_at: u32) -> Progress {
    let failed = |why: &str| Progress::Failed(format!("{host} is not fenced: {why}"));
    match world.view.fences.get(host) {
        Some(Fence { proof: Some(_), .. }) => Progress::Done,
        Some(Fence { failures, last_failure: Some(failure), .. }) if *failures >= give_up_at => {
            failed(format!("{}\n{}", failure.summary, failure.stderr).trim())
        }
        _ if world.power_methods(host).is_empty() => failed("it has no fence agent"),
        None if !world.can_spare(host) => failed("the store would lose its quorum"),
        _ => Progress::Waiting,
    }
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
