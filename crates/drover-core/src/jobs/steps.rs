//! Takes each step: here those about services, and the others in the modules beside this.
//!
//! A job starts and stops nothing itself: it changes what is wanted, and waits.

use std::collections::BTreeSet;

use drover_model::{
    Ask, Epoch, Fault, Freeze, HostName, InstanceId, Job, JobId, Operation, Part, Scope,
    ServiceName, Setting, Span, SpecId, Step, word,
};

use super::hand_over;
use super::hand_over::{end_hand_overs, readmit};
use super::hooks;
use super::host_steps;
use super::procedure;
use super::rolling;
use super::rollout;
use super::rollout::Aim;
use super::runner::Work;
use super::steering::RELEASED;
use super::undo::abort;
use super::waiting::{
    Progress, all, await_arrival, await_errands, await_fence, await_leases, await_return,
    await_stopped, await_up,
};
use crate::commit::Draft;
use crate::ops::{Edit, Revised, is_asked};
use crate::protocol::{Chunk, Grant, Instance, Key, Mark, Phase, Record, with_drift};
use crate::reconcile::freeze;
use crate::schedule::Bookings;
use crate::snapshot::World;

pub(super) fn take<'a>(work: &mut Work<'a, '_>, step: &'a Step) -> Progress {
    let (world, draft, job) = (work.world, &mut *work.draft, &*work.job);
    match step {
        Step::Set { service, .. } | Step::Ask { service, .. } | Step::Choose { service, .. }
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
        Step::HandOver { host, boot } => host_steps::keep_for_last_copy(work, host)
            .unwrap_or_else(|| hand_over::hand_over(work, host, boot.as_ref())),
        Step::Choose { service, host, force } => choose(world, service, host, *force, draft),
        Step::Ask { service, instance, ask: what, through } => {
            ask(world, job.id, service, *instance, what, *through, draft)
        }
        Step::Errands { service, action, .. } => await_errands(world, service, *action),
        Step::Set { service, to } => set(world, job, service, *to, draft),
        Step::AwaitUp { services } => all(services, |service| await_up(world, service)),
        Step::AwaitReturn { services } => all(services, |service| await_return(world, service)),
        Step::AwaitStopped { services } => all(services, |service| await_stopped(world, service)),
        Step::Book { instance, host, with } => {
            book(world, [(instance.clone(), host.clone())].iter().chain(with), draft)
        }
        Step::AwaitArrival { instance, host } => await_arrival(world, instance, host),
        Step::Fence { host, give_up_at } => await_fence(world, host, *give_up_at),
        Step::ConfirmOff { host } => host_steps::confirm_off(work, host),
        Step::EndHold => {
            work.runner.ends_hold = true;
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
        Step::Restart { service, through } => rollout::roll_out(
            work,
            std::slice::from_ref(service),
            Aim { through: *through, back: &[], current: &[] },
        ),
        Step::Roll { services, back, current } => {
            rollout::roll_out(work, services, Aim { through: Epoch(0), back, current })
        }
        Step::Hook { hook, phase, hosts } => hooks::hook(work, hook, *phase, hosts.as_deref()),
        Step::Submit { operation } => delegate(work, operation),
        Step::Tour { hosts, visit } => rolling::tour(work, hosts, visit),
        Step::Gate { host, visit } => rolling::gate(work, host, visit),
        Step::Run { host, visit, boot } => rolling::run(work, host, visit, boot.as_ref()),
        Step::Readmit { host } => readmit(world, host, draft),
        Step::Duty(duty) => procedure::duty(work, duty),
        Step::Hold { ttl } => hold(work, *ttl),
        Step::Upkeep { host, task } => host_steps::upkeep(work, host, task),
        Step::Sweep { controls, task, force } => host_steps::sweep(work, *controls, task, *force),
        Step::SetAside { host, aside, force } => host_steps::set_aside(work, host, *aside, *force),
        Step::Recall { host } => host_steps::recall(work, host),
        Step::Nominate { host, role } => host_steps::nominate(work, host, *role),
        Step::Seat { host, role } => host_steps::seat(work, host, *role),
        Step::Expel { host } => host_steps::expel(work, host),
        Step::AwaitBoot { host, boot } => host_steps::await_boot(work, host, boot.as_ref()),
    }
}

fn delegate(work: &mut Work<'_, '_>, operation: &Operation) -> Progress {
    match work.job.work.child.map(|id| work.world.view.jobs.get(id)) {
        None if !work.is_paused() => work.submit(operation.clone()),
        Some(Some(child)) if child.state.has_ended() => return outcome_of(child),
        Some(None) => return Progress::Failed("its child has been forgotten".into()),
        _ => {}
    }
    Progress::Waiting
}

pub(super) fn hold(work: &mut Work<'_, '_>, ttl: Span) -> Progress {
    match work.is_settled(RELEASED) {
        true => Progress::Done,
        false if work.has_lasted("", work.job.work.renewals, with_drift(ttl.0)) => {
            Progress::Failed(format!("its holder did not renew it for {ttl}"))
        }
        false => Progress::Waiting,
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
        Setting::Cleared => {
            (intent.marks, intent.halted) = Default::default();
            intent.cleared = draft.head.epoch
        }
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
        (Some(freeze), _) => {
            let lasts = freeze.until.is_none_or(|until| until > draft.wall);
            if world.view.freezes.get(scope) != Some(&freeze) {
                freeze::freeze(scope, freeze, draft);
            }
            if lasts && freeze::is_still_leased(world, scope) {
                return Progress::Waiting;
            }
        }
        (None, Scope::Host(host))
            if world.view.is_leaving(host) && world.view.aside(host).is_none() =>
        {
            readmit(world, host, draft);
            end_hand_overs(world, host, "thawed", draft);
            freeze::thaw(world, scope, draft);
        }
        (None, _) => freeze::thaw(world, scope, draft),
    }
    Progress::Done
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
        intent
            .marks
            .insert(grant.host.clone(), Mark::new(draft.next_epoch(), fault.clone(), false));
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

pub fn book<'a>(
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
