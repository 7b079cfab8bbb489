//! Rolls services out side by side, halts one that fails, and has it rolled back.

use drover_model::{
    Driver, Epoch, HostState, InstanceId, Operation, OperationKind, RollState, Service,
    ServiceName, word,
};

use super::batches;
use super::new_job::{self, may_submit_for};
use super::runner::JobContext;
use super::waiting::Progress;
use crate::commit::TxnBuilder;
use crate::protocol::{Goal, Grant, Key, Record, ServiceState};
use crate::reconcile::{ServiceContext, lag, pinning, trial};
use crate::state::{OWN, holds};

#[derive(Clone, Copy)]
pub struct Aim<'a> {
    /// Grants up to this epoch restart even if they are current.
    pub through: Epoch,
    /// Only the instance of this number does.
    pub only: Option<u32>,
    pub back: &'a [ServiceName],
    pub current: &'a [Epoch],
}

/// Queues a rollout for outdated instances that no job handles, as after a thaw or a host's return.
pub fn ask_for_rollout(context: &ServiceContext<'_>, txn: &mut TxnBuilder<'_>) {
    let snapshot = context.snapshot;
    let state = context.snapshot.state;
    let name = context.name;
    let topic = format!("rollout/{name}");
    let is_due = |(id, grant): (&InstanceId, &Grant)| {
        snapshot.host_state(&grant.host) == HostState::Up
            && state.may_act_on(id, Some(&grant.host))
            && lag::lag(context, id, grant).is_some()
    };
    if context.service_state.halted.is_none()
        && context.wanted
        && may_submit_for(state, name, &topic)
        && state.grants_of(name).any(is_due)
    {
        new_job::submit(txn, state, &topic, None, Operation::Roll { services: vec![name.clone()] });
    }
}

/// Rolls services out in parallel, each after the services that it depends on.
pub fn roll_out<'a>(
    work: &mut JobContext<'a, '_>,
    services: &'a [ServiceName],
    aim: Aim<'_>,
) -> Progress {
    let snapshot = work.snapshot;
    let mut is_over = true;
    for name in services {
        if work.is_settled(name.as_str()) {
            continue;
        }
        let parents =
            snapshot.state.specs.services.get(name).into_iter().flat_map(Service::parents);
        let mut parents = parents.filter(|service| services.contains(service));
        let is_free = holds(&work.job.locks, name) || work.job.wants.claims.is_empty();
        let progress = match parents
            .clone()
            .find(|service| work.is_settled(&format!("halted {service}")))
        {
            _ if work.txn.is_half_full() || work.txn.services.contains(name) => Progress::Waiting,
            _ if !is_free => Progress::Done,
            Some(parent) => Progress::Failed(format!("{name} comes after {parent}")),
            None if parents.any(|service| !work.is_settled(service.as_str())) => Progress::Waiting,
            None => roll(work, &ServiceContext::of(snapshot, name), aim),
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

fn give_up(work: &mut JobContext<'_, '_>, service: &ServiceName, why: String, aim: Aim<'_>) {
    work.settle(format!("halted {service}"));
    work.note(true, format!("the rollout of {service} halts: {why}"));
    if aim.back.contains(service) {
        work.note(false, format!("job {} rolls {service} back", work.txn.head.job + 1));
        // Name the revision: another service's rollback may have restored a shared input already,
        // and this one must then go no further back.
        let sound = work.snapshot.state.history.earlier(service).rfind(|old| old.sound);
        let to = sound.map(|old| old.number);
        work.submit(Operation::Rollback { service: service.clone(), to });
    }
    work.job.to_mut().error.get_or_insert(why);
}

/// Appends the outcome of the job's rollbacks to its error.
pub fn tell_of_children(work: &mut JobContext<'_, '_>) {
    let children = work.snapshot.state.jobs.children(work.job.id);
    for child in children
        .filter(|job| job.key.starts_with(OWN) && job.operation == OperationKind::ServiceRollback)
        .take(10)
    {
        let outcome = match &child.error {
            None => format!("; {} was rolled back", child.subject),
            Some(why) => {
                format!("; the rollback of {} is {}: {why}", child.subject, word(&child.state))
            }
        };
        let job = work.job.to_mut();
        *job.error.get_or_insert_default() += &outcome;
        // The rollback replaces the specs that the job stored, so there is nothing to retry.
        job.request = None;
    }
}

/// Halts the rollout, leaving outdated instances as they are. Returns false if it must be called
/// again. With `doubts`, a revision on trial is halted even if it has reached every instance.
pub fn halt(work: &mut JobContext<'_, '_>, name: &ServiceName, why: &str, doubts: bool) -> bool {
    let state = work.snapshot.state;
    let context = ServiceContext::of(work.snapshot, name);
    if work.txn.services.contains(name) {
        return false;
    }
    for (id, record) in state.every_part_of(name) {
        if work.txn.is_full() {
            return false;
        } else if record
            .grant
            .as_ref()
            .is_some_and(|grant| !grant.is_stopping() && grant.is_to_renew())
        {
            work.txn.amend(id, |instance| {
                instance.grant.iter_mut().for_each(|grant| grant.goal = Goal::Run)
            });
        }
    }
    let is_unfinished = (doubts && trial::trial(&context).is_some())
        || state.grants_of(name).any(|(id, grant)| lag::lag(&context, id, grant).is_some());
    if context.service_state.halted.is_none() && is_unfinished {
        let mut service_state = context.service_state.clone();
        trial::halt(name, why, &mut service_state, work.txn);
        work.txn.put(Key::Service(name.clone()), Record::Service(service_state));
    }
    true
}

fn roll<'a>(work: &mut JobContext<'a, '_>, context: &ServiceContext<'a>, aim: Aim<'_>) -> Progress {
    let state = work.snapshot.state;
    let name = context.name;
    let Some(spec) = context.spec.filter(|_| context.wanted) else {
        return Progress::Overtaken(format!("{name} is stopped"));
    };
    let revision = Some(pinning::revision(context));
    let rolling = work.job.work.rolls.get(name).and_then(|roll| roll.revision);
    if rolling.is_some() && rolling != revision {
        // The rollback of a service that shares its config or secret has taken over.
        return Progress::Done;
    }
    if let Some(why) = &context.service_state.halted {
        if work.job.work.rolls.contains_key(name) {
            return Progress::Failed(why.clone());
        }
        work.txn.put(
            Key::Service(name.clone()),
            Record::Service(ServiceState { halted: None, ..context.service_state.clone() }),
        );
    }
    relabel(work, context, spec, aim.current);
    if work.txn.services.contains(name) {
        return Progress::Waiting;
    }
    let before = work.job.work.rolls.get(name).cloned();
    let mut roll = before.clone().unwrap_or(RollState {
        began: state.head.epoch,
        revision,
        ..RollState::default()
    });
    let progress = batches::advance_roll(work, context, spec, aim, &mut roll);
    if before.as_ref() != Some(&roll) {
        work.job.to_mut().work.rolls.insert(name.clone(), roll);
    }
    progress
}

/// Updates the image names in grants that already run the new images, so that they need no restart.
fn relabel(
    work: &mut JobContext<'_, '_>,
    context: &ServiceContext<'_>,
    spec: &Service,
    current: &[Epoch],
) {
    let snapshot = work.snapshot;
    for (id, grant) in
        snapshot.state.grants_of(context.name).filter(|(_, grant)| current.contains(&grant.epoch))
    {
        let mut resources = grant.resolved.resources.clone();
        for (old, new) in resources.iter_mut().zip(snapshot.resources(
            &snapshot.state.specs,
            spec,
            id,
            &grant.host,
        )) {
            if let (Driver::Container(old), Driver::Container(new)) = (&mut old.driver, new.driver)
            {
                old.image = new.image;
            }
        }
        if resources != grant.resolved.resources && !work.txn.is_half_full() {
            work.note(
                false,
                format!("{id} on {} is skipped, as it runs that image already", grant.host),
            );
            work.txn.amend(id, |instance| {
                instance
                    .grant
                    .iter_mut()
                    .for_each(|grant| grant.resolved.resources = resources.clone())
            });
        }
    }
}
