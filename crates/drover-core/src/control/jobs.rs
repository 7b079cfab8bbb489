//! Runs the steps of stored jobs.
//!
//! Invariant: a step's change and the job's progress land in one transaction, so any leader can
//! resume any job. A job starts and stops nothing itself: it changes what is wanted, and waits.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::*;

use super::draft::Draft;
use super::freezing;
use super::revise::{Edit, Revised};
use super::situation::Situation;
use super::targets::is_asked;
use super::waiting::*;
use super::world::World;
use crate::placement::Bookings;
use crate::record::{Chunk, Fence, Grant, Instance, Key, Mark, Member, OffProof, Record};
use crate::{Effect, Moment, Phase, Turn};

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
                Some(
                    Step::Set { service, .. }
                    | Step::Restart { service, .. }
                    | Step::Ask { service, .. }
                    | Step::Choose { service, .. },
                ) if draft.services.contains(service) => continue,
                Some(
                    Step::Freeze { .. }
                    | Step::Abort { .. }
                    | Step::Remove { .. }
                    | Step::Fail { .. }
                    | Step::HandOver { .. },
                ) if !draft.is_empty() => continue,
                Some(Step::Set { service, .. }) if is_overtaking(world, job, service) => continue,
                _ if draft.has(&Key::Job(job.id)) => continue,
                Some(Step::Freeze { scope, freeze }) => {
                    set_freeze(world, scope, freeze.clone(), draft)
                }
                Some(Step::Abort { service }) => abort(world, job, service, draft),
                Some(Step::Remove { services }) => remove(world, services, draft),
                Some(Step::Fail { instance, epoch, fault }) => {
                    fail(world, instance, *epoch, fault, draft)
                }
                Some(Step::HandOver { host }) => hand_over(world, host, draft),
                Some(Step::Choose { service, host, force }) => {
                    choose(world, service, host, *force, draft)
                }
                Some(Step::Ask { service, instance, ask: what, through }) => {
                    ask(world, job.id, service, *instance, what, *through, draft)
                }
                Some(Step::Errands { service, action, .. }) => {
                    await_errands(world, service, *action)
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

/// Whether a later job has stopped the service, while this one was held up by an earlier step.
fn was_stopped_since(world: World<'_>, job: &Job, service: &ServiceName) -> bool {
    use Setting::{Shutdown, Stopped, Unprovisioned};
    let later = world.view.jobs.range(job.id..).skip(1);
    later.flat_map(|(_, it)| it.steps.iter().take(it.done)).any(|step| {
        matches!(step, Step::Set { service: its, to: Stopped | Shutdown | Unprovisioned } if its == service)
    })
}

/// Whether an earlier job is about to change what is wanted of the service. It must not have the last word.
fn is_overtaking(world: World<'_>, job: &Job, service: &ServiceName) -> bool {
    world.view.running_jobs().take_while(|it| it.id < job.id).any(|earlier| {
        let steps = earlier.steps.iter().skip(earlier.done);
        let mut settings = steps.map_while(|step| match step {
            Step::Set { service, .. } => Some(service),
            _ => None,
        });
        settings.any(|it| it == service)
    })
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
        Setting::Started | Setting::Provisioned if was_stopped_since(world, job, service) => {
            return Progress::Done;
        }
        Setting::Started if intent.unprovisioned => {
            return Progress::Overtaken(format!("{service} was unprovisioned"));
        }
        Setting::Started | Setting::Provisioned => {
            (intent.stopped, intent.shutdown, intent.unprovisioned) = (false, false, false)
        }
        Setting::Stopped => intent.stopped = true,
        Setting::Shutdown => (intent.stopped, intent.shutdown) = (true, true),
        Setting::Unprovisioned => (intent.stopped, intent.unprovisioned) = (true, true),
        Setting::Cleared => intent.marks.clear(),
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
        (None, Scope::Host(host)) if world.view.is_leaving(host) => {
            let member = Member { leaving: None, ..world.view.members[host].clone() };
            draft.put(Key::Member(host.clone()), Record::Member(member));
            // A hand-over that is still at work would only begin again.
            let hands_over = |job: &&Job| matches!(job.steps.get(job.done), Some(Step::HandOver { host: its }) if its == host);
            for job in world.view.running_jobs().filter(hands_over) {
                cancel(job, format!("{host} was thawed"), draft);
            }
            freezing::thaw(world, scope, draft);
        }
        (None, _) => freezing::thaw(world, scope, draft),
    }
    Progress::Done
}

fn cancel(job: &Job, why: String, draft: &mut Draft<'_>) {
    let job = Job { state: JobState::Cancelled, error: Some(why), ..job.clone() };
    draft.put(Key::Job(job.id), Record::Job(job));
}

/// Ends the jobs that command the service, and takes back what they asked for and has not begun.
fn abort(world: World<'_>, own: &Job, service: &ServiceName, draft: &mut Draft<'_>) -> Progress {
    let (view, mut intent) = (world.view, world.view.intent(service).clone());
    let Some(job) =
        view.running_jobs().find(|job| job.id < own.id && job.commanded().any(|it| it == service))
    else {
        return Progress::Done;
    };
    let mut grants = view.grants_of(service).map(|(_, grant)| grant).peekable();
    match job.steps.get(job.done) {
        Some(Step::AwaitUp { .. }) if grants.peek().is_none() => intent.stopped = true,
        Some(Step::AwaitStopped { .. })
            if grants.peek().is_some() && grants.all(|it| it.stop.is_none()) =>
        {
            (intent.stopped, intent.shutdown, intent.unprovisioned) = (false, false, false)
        }
        Some(Step::AwaitArrival { instance, .. }) => {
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
    draft.put(Key::Service(service.clone()), Record::Service(intent));
    cancel(job, format!("{} aborted it", own.who), draft);
    Progress::Waiting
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

fn remove(world: World<'_>, services: &[ServiceName], draft: &mut Draft<'_>) -> Progress {
    let left = || services.iter().filter(|it| world.view.specs.services.contains_key(*it));
    let remove: Vec<_> = left().cloned().map(SpecId::Service).collect();
    if let Some(service) = left().find(|it| !world.view.intent(it).unprovisioned) {
        return Progress::Overtaken(format!("{service} was provisioned again"));
    } else if let Err(error) = Revised::check(world, Edit::new("", Vec::new(), remove.clone())) {
        return Progress::Failed(format!("the data is gone, but the specs stay: {error}"));
    }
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
        Some(member)
            if member.leaving.is_none()
                && world.view.grants_on(host).any(|(_, it)| Some(&it.boot) == boot.as_ref()) =>
        {
            draft.put(
                Key::Member(host.clone()),
                Record::Member(Member { leaving: boot, ..member.clone() }),
            );
            draft.host_event("host.leaving", host, format!("{host} hands its services over"));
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

fn restart(
    world: World<'_>,
    service: &ServiceName,
    through: Epoch,
    draft: &mut Draft<'_>,
) -> Progress {
    let old = world.view.grants_of(service).filter(|(_, grant)| grant.epoch <= through);
    let is_primary =
        |host: &HostName| world.view.primary_of(service).is_some_and(|it| it.host == *host);
    let old =
        old.filter(|(_, grant)| !world.hearing.lost.contains(&grant.host) || grant.is_exclusive());
    let next = old.min_by_key(|(_, grant)| is_primary(&grant.host));
    // An old instance that is unwell is a reason to restart it, not to wait for it.
    let situation = Situation::of(world, service);
    let instances = situation.instances();
    let is_untroubled = world.view.grants_of(service).next().is_some()
        && situation.intent.marks.values().all(|mark| mark.epoch <= through);
    let others = instances.iter().filter(|(id, its)| {
        let is_settling = |g: &Grant| {
            g.epoch > through || g.stop.is_some() || world.state(&g.host) != HostState::Up
        };
        match id.part {
            // One that was down for reasons of its own does not keep the others from their restart.
            Part::Main if its.grant.is_none() && !its.resume && is_untroubled => {
                situation.decide(id, its).reason.state() == State::Starting
            }
            Part::Main => its.grant.as_ref().is_none_or(is_settling),
            part => part == Part::Primary && next.is_none(),
        }
    });
    match (
        all(others, |(id, its)| progress_up(world, service, situation.decide(id, its).reason)),
        next,
    ) {
        (Progress::Done, Some((id, grant))) if !grant.restart => {
            draft.amend(id, |its| its.grant.iter_mut().for_each(|grant| grant.restart = true));
            Progress::Waiting
        }
        (Progress::Done, Some((id, _))) => {
            match situation.decide(id, &world.view.instances[id]).reason {
                reason if reason.state() == State::Blocked => {
                    Progress::Failed(format!("{service} has not restarted: {reason}"))
                }
                _ => Progress::Waiting,
            }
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
