//! Rolls services out side by side, halts one that fails, and has it rolled back.

use drover_model::{
    Driver, Epoch, HostState, InstanceId, Operation, RollState, Service, ServiceName, word,
};

use super::batches;
use super::filing;
use super::filing::may_submit_for;
use super::runner::Work;
use super::waiting::Progress;
use crate::commit::Draft;
use crate::protocol::{Grant, Intent, Key, Record};
use crate::reconcile::lag;
use crate::reconcile::pinning;
use crate::reconcile::{Situation, trial};
use crate::state::{OWN, holds};

#[derive(Clone, Copy)]
pub struct Aim<'a> {
    /// Grants up to this epoch restart even if they are current.
    pub through: Epoch,
    pub back: &'a [ServiceName],
    pub current: &'a [Epoch],
}

/// Queues a rollout for what no job sees to, as after a thaw or the return of a host.
pub fn ask_for_rollout(situation: &Situation<'_>, draft: &mut Draft<'_>) {
    let (world, view, name) = (situation.world, situation.world.view, situation.name);
    let topic = format!("rollout/{name}");
    let is_due = |(id, grant): (&InstanceId, &Grant)| {
        world.state(&grant.host) == HostState::Up
            && view.may_act_on(id, Some(&grant.host))
            && lag::lag(situation, id, grant).is_some()
    };
    if situation.intent.halted.is_none()
        && situation.wanted
        && may_submit_for(view, name, &topic)
        && view.grants_of(name).any(is_due)
    {
        filing::submit(draft, view, &topic, None, Operation::Roll { services: vec![name.clone()] });
    }
}

/// Services roll side by side, each after those that it comes after.
pub(super) fn roll_out<'a>(
    work: &mut Work<'a, '_>,
    services: &'a [ServiceName],
    aim: Aim<'_>,
) -> Progress {
    let (world, mut is_over) = (work.world, true);
    for name in services {
        if work.is_settled(name.as_str()) {
            continue;
        }
        let parents = world.view.specs.services.get(name).into_iter().flat_map(Service::parents);
        let mut parents = parents.filter(|it| services.contains(it));
        let is_free = holds(&work.job.locks, name) || work.job.wants.claims.is_empty();
        let progress = match parents.clone().find(|it| work.is_settled(&format!("halted {it}"))) {
            _ if work.draft.is_half_full() || work.draft.services.contains(name) => {
                Progress::Waiting
            }
            _ if !is_free => Progress::Done,
            Some(parent) => Progress::Failed(format!("{name} comes after {parent}")),
            None if parents.any(|it| !work.is_settled(it.as_str())) => Progress::Waiting,
            None => roll(work, &Situation::of(world, name), aim),
        };
        match progress {
            Progress::Overtaken(why) if aim.through > Epoch(0) => {
                return Progress::Overtaken(why);
            }
            Progress::Failed(why) if halt(work, name, &why, true) => give_up(work, name, why, aim),
            Progress::Done | Progress::Overtaken(_) if work.withdraw(&format!("gate {name}")) => {}
            _ => {
                is_over = false;
                continue;
            }
        }
        work.settle(name);
        work.unblock(name.as_str());
        work.job.to_mut().work.rolls.remove(name);
    }
    match &work.job.error {
        _ if !is_over => Progress::Waiting,
        Some(why) => Progress::Failed(why.clone()),
        None => Progress::Done,
    }
}

fn give_up(work: &mut Work<'_, '_>, service: &ServiceName, why: String, aim: Aim<'_>) {
    work.settle(format!("halted {service}"));
    work.note(true, format!("the rollout of {service} halts: {why}"));
    if aim.back.contains(service) {
        work.note(false, format!("job {} rolls {service} back", work.draft.head.job + 1));
        // The rollback of another service may have restored a shared input already, and this
        // one must then go no further back.
        let sound = work.world.view.history.earlier(service).rfind(|old| old.sound);
        let to = sound.map(|old| old.number);
        work.submit(Operation::Rollback { service: service.clone(), to });
    }
    work.job.to_mut().error.get_or_insert(why);
}

/// Adds to a failure how its rollbacks went.
pub(super) fn tell_of_children(work: &mut Work<'_, '_>) {
    let children = work.world.view.jobs.children(work.job.id);
    for child in
        children.filter(|it| it.key.starts_with(OWN) && it.operation == "service.rollback").take(10)
    {
        let outcome = match &child.error {
            None => format!("; {} was rolled back", child.subject),
            Some(why) => {
                format!("; the rollback of {} is {}: {why}", child.subject, word(&child.state))
            }
        };
        let job = work.job.to_mut();
        *job.error.get_or_insert_default() += &outcome;
        // The specs that it stored are gone.
        job.request = None;
    }
}

/// Leaves the service's outdated instances as they are until a command. Gives whether it has.
/// With `doubts`, a revision on trial counts as halted even if it has reached every instance.
pub(super) fn halt(work: &mut Work<'_, '_>, name: &ServiceName, why: &str, doubts: bool) -> bool {
    let (view, situation) = (work.world.view, Situation::of(work.world, name));
    if work.draft.services.contains(name) {
        return false;
    }
    for (id, its) in view.every_part_of(name) {
        if work.draft.is_full() {
            return false;
        } else if its
            .grant
            .as_ref()
            .is_some_and(|it| it.stop.is_none() && (it.restart || it.reload))
        {
            work.draft.amend(id, |its| {
                its.grant.iter_mut().for_each(|it| (it.restart, it.reload) = (false, false))
            });
        }
    }
    let is_unfinished = (doubts && trial::trial(&situation).is_some())
        || view.grants_of(name).any(|(id, grant)| lag::lag(&situation, id, grant).is_some());
    if situation.intent.halted.is_none() && is_unfinished {
        let mut intent = situation.intent.clone();
        trial::halt(name, why, &mut intent, work.draft);
        work.draft.put(Key::Service(name.clone()), Record::Service(intent));
    }
    true
}

fn roll<'a>(work: &mut Work<'a, '_>, situation: &Situation<'a>, aim: Aim<'_>) -> Progress {
    let (view, name) = (work.world.view, situation.name);
    let Some(spec) = situation.spec.filter(|_| situation.wanted) else {
        return Progress::Overtaken(format!("{name} is stopped"));
    };
    let revision = Some(pinning::revision(situation));
    let rolling = work.job.work.rolls.get(name).and_then(|roll| roll.revision);
    if rolling.is_some() && rolling != revision {
        // The rollback of a service that shares its config or secret has taken over.
        return Progress::Done;
    }
    if let Some(why) = &situation.intent.halted {
        if work.job.work.rolls.contains_key(name) {
            return Progress::Failed(why.clone());
        }
        work.draft.put(
            Key::Service(name.clone()),
            Record::Service(Intent { halted: None, ..situation.intent.clone() }),
        );
    }
    relabel(work, situation, spec, aim.current);
    if work.draft.services.contains(name) {
        return Progress::Waiting;
    }
    let before = work.job.work.rolls.get(name).cloned();
    let mut roll = before.clone().unwrap_or(RollState {
        began: view.head.epoch,
        revision,
        ..RollState::default()
    });
    let progress = batches::advance_roll(work, situation, spec, aim, &mut roll);
    if before.as_ref() != Some(&roll) {
        work.job.to_mut().work.rolls.insert(name.clone(), roll);
    }
    progress
}

/// Gives the instances that run the new images already their new names.
fn relabel(work: &mut Work<'_, '_>, situation: &Situation<'_>, spec: &Service, current: &[Epoch]) {
    let world = work.world;
    for (id, grant) in
        world.view.grants_of(situation.name).filter(|(_, it)| current.contains(&it.epoch))
    {
        let mut resources = grant.terms.resources.clone();
        for (old, new) in
            resources.iter_mut().zip(world.resources(&world.view.specs, spec, id, &grant.host))
        {
            if let (Driver::Container(old), Driver::Container(new)) = (&mut old.driver, new.driver)
            {
                old.image = new.image;
            }
        }
        if resources != grant.terms.resources && !work.draft.is_half_full() {
            work.note(
                false,
                format!("{id} on {} is skipped, as it runs that image already", grant.host),
            );
            work.draft.amend(id, |its| {
                its.grant.iter_mut().for_each(|it| it.terms.resources = resources.clone())
            });
        }
    }
}
