//! Runs a job's step. Steps about services are here, and the others are in sibling modules.
//!
//! A job starts and stops nothing itself: it changes what is wanted, and waits.

use std::collections::BTreeSet;

use drover_model::{
    Action, Ask, Epoch, Fault, Freeze, HostName, InstanceId, Job, JobId, Operation, Part, Scope,
    Service, ServiceName, Setting, Span, SpecId, Step, word,
};

use super::hand_over::{self, end_hand_overs, readmit};
use super::rollout::{self, Aim};
use super::runner::JobContext;
use super::steering::RELEASED;
use super::undo::abort;
use super::waiting::{
    Progress, all, await_all_up, await_arrival, await_fence, await_leases, await_provisioning,
    await_return, await_stopped,
};
use super::{hooks, host_steps, procedure, rolling};
use crate::commit::TxnBuilder;
use crate::ops::{Edit, Revised, is_asked};
use crate::ops::{mirrors, rename};
use crate::protocol::{
    Chunk, Grant, HostFailure, Instance, Key, Phase, Record, Wanted, with_drift,
};
use crate::reconcile::freeze;
use crate::schedule::Assignments;
use crate::snapshot::Snapshot;

pub fn take<'a>(work: &mut JobContext<'a, '_>, step: &'a Step) -> Progress {
    let snapshot = work.snapshot;
    let txn = &mut *work.txn;
    let job = &*work.job;
    match step {
        Step::Set { service, .. }
        | Step::Ask { service, .. }
        | Step::Choose { service, .. }
        | Step::TrustCopy { service, .. }
            if txn.services.contains(service) =>
        {
            Progress::Waiting
        }
        Step::Freeze { .. }
        | Step::Abort { .. }
        | Step::Remove { .. }
        | Step::Rename { .. }
        | Step::Fail { .. }
        | Step::HandOver { .. }
        | Step::Gate { .. }
        | Step::Readmit { .. }
        | Step::Cordon { .. }
        | Step::Uncordon { .. }
        | Step::Nominate { .. }
        | Step::SetRole { .. }
        | Step::RemoveHost { .. }
            if !txn.is_empty() =>
        {
            Progress::Waiting
        }
        Step::Freeze { scope, freeze } => set_freeze(snapshot, scope, freeze.clone(), txn),
        Step::Abort { service } => abort(snapshot, job, service, txn),
        // Promised hosts are still being copied to the records under the old name.
        Step::Rename { .. } if !snapshot.state.head.promised.is_empty() => Progress::Waiting,
        Step::Rename { from, to } => match rename::write(snapshot, from, to, txn) {
            Ok(changed) => {
                txn.config_changed(job, changed.iter());
                Progress::Done
            }
            Err(error) => Progress::Failed(error.message),
        },
        Step::Remove { services } => remove(snapshot, job, services, txn),
        Step::Fail { instance, epoch, fault } => fail(snapshot, instance, *epoch, fault, txn),
        Step::HandOver { host, boot } => host_steps::keep_for_last_copy(work, host)
            .unwrap_or_else(|| hand_over::hand_over(work, host, boot.as_ref())),
        Step::Choose { service, host, force } => choose(snapshot, service, host, *force, txn),
        Step::TrustCopy { service, host } => match mirrors::trust(snapshot, service, host, txn) {
            Ok(()) => Progress::Done,
            Err(error) => Progress::Failed(error.message),
        },
        Step::Ask { service, instance, ask: what, through } => {
            ask(snapshot, job.id, service, *instance, what, *through, txn)
        }
        Step::AwaitProvisioning { service, action, .. } => {
            await_provisioning(snapshot, service, *action)
        }
        Step::Set { service, to } => set(snapshot, job, service, *to, txn),
        Step::AwaitUp { services } => await_start(work, services),
        Step::AwaitReturn { services } => all(services, |service| await_return(snapshot, service)),
        Step::AwaitStopped { services } => {
            all(services, |service| await_stopped(snapshot, service))
        }
        Step::Assign { instance, host, with } => {
            assign(snapshot, [(instance.clone(), host.clone())].iter().chain(with), txn)
        }
        Step::AwaitArrival { instance, host } => await_arrival(snapshot, instance, host),
        Step::Fence { host, give_up_at } => await_fence(snapshot, host, *give_up_at),
        Step::ConfirmOff { host } => host_steps::confirm_off(work, host),
        Step::EndHold => {
            work.runner.ends_hold = true;
            Progress::Done
        }
        Step::SuspendLeases { suspend } => {
            txn.head.leases_suspended = *suspend;
            Progress::Done
        }
        Step::Queue { state } => {
            txn.head.queue = *state;
            Progress::Done
        }
        Step::AwaitLeases => await_leases(snapshot),
        Step::Restart { service, through, instance } => rollout::roll_out(
            work,
            std::slice::from_ref(service),
            Aim { through: *through, only: *instance, back: &[], current: &[] },
        ),
        Step::Roll { services, back, current } => {
            rollout::roll_out(work, services, Aim { through: Epoch(0), only: None, back, current })
        }
        Step::Hook { hook, phase, hosts } => hooks::hook(work, hook, *phase, hosts.as_deref()),
        Step::Submit { operation } => delegate(work, operation),
        Step::RollingHostOp { hosts, host_op } => rolling::roll_hosts(work, hosts, host_op),
        Step::Gate { host, host_op } => rolling::gate(work, host, host_op),
        Step::Run { host, host_op, boot } => rolling::run(work, host, host_op, boot.as_ref()),
        Step::Readmit { host } => readmit(snapshot, host, txn),
        Step::ProcedureStep(procedure_step) => procedure::procedure_step(work, procedure_step),
        Step::Hold { ttl } => hold(work, *ttl),
        Step::HostTask { host, task } => host_steps::host_task(work, host, task),
        Step::Sweep { controls, task, force } => host_steps::sweep(work, *controls, task, *force),
        Step::Cordon { host, cordon, force } => {
            host_steps::cordon_host(work, host, *cordon, *force)
        }
        Step::Uncordon { host } => host_steps::uncordon(work, host),
        Step::Nominate { host, role } => host_steps::nominate(work, host, *role),
        Step::SetRole { host, role } => host_steps::set_role(work, host, *role),
        Step::RemoveHost { host } => host_steps::remove_host(work, host),
        Step::AwaitBoot { host, boot } => host_steps::await_boot(work, host, boot.as_ref()),
    }
}

/// Waits for services to come up. Judging many is slow, so while one of them is plainly not up,
/// failures are looked for only at intervals.
fn await_start(work: &mut JobContext<'_, '_>, services: &[ServiceName]) -> Progress {
    const FEW: usize = 16;
    const INTERVAL: std::time::Duration = std::time::Duration::from_millis(250);
    let state = work.snapshot.state;
    let serves = |instance: &Instance| instance.grant.as_ref().is_some_and(Grant::serves);
    let is_not_up = |service| {
        let last = state.instances_of(service).next_back();
        last.is_none_or(|(_, instance)| !serves(instance))
    };
    let target = |service| state.specs.services.get(service).map_or(0, Service::target) as usize;
    if (services.len() > FEW || services.iter().map(target).sum::<usize>() > FEW)
        && services.iter().rev().any(is_not_up)
        && !work.has_lasted("judged", 0, INTERVAL)
    {
        return Progress::Waiting;
    }
    work.reset("judged");
    await_all_up(work.snapshot, services)
}

fn delegate(work: &mut JobContext<'_, '_>, operation: &Operation) -> Progress {
    match work.job.work.child.map(|id| work.snapshot.state.jobs.get(id)) {
        None if !work.is_paused() => work.submit(operation.clone()),
        Some(Some(child)) if child.state.has_ended() => return outcome_of(child),
        Some(None) => return Progress::Failed("its child has been forgotten".into()),
        _ => {}
    }
    Progress::Waiting
}

pub fn hold(work: &mut JobContext<'_, '_>, ttl: Span) -> Progress {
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
    snapshot: Snapshot<'_>,
    job: &Job,
    service: &ServiceName,
    to: Setting,
    txn: &mut TxnBuilder<'_>,
) -> Progress {
    let mut service_state = snapshot.state.service_state(service).clone();
    let scope = Scope::Service(service.clone());
    match to {
        Setting::Frozen => {
            return set_freeze(
                snapshot,
                &scope,
                Some(Freeze { who: job.who.clone(), ..Freeze::default() }),
                txn,
            );
        }
        Setting::Thawed => return set_freeze(snapshot, &scope, None, txn),

        Setting::Started if service_state.is_unprovisioned() => {
            return Progress::Overtaken(format!("{service} was unprovisioned"));
        }
        Setting::Started | Setting::Provisioned => service_state.wanted = Wanted::Running,
        Setting::Stopped => service_state.take_down(Wanted::Stopped),
        Setting::Shutdown => service_state.take_down(Wanted::Shutdown),
        Setting::Unprovisioned => service_state.take_down(Wanted::Unprovisioned),
        Setting::Cleared => {
            (service_state.host_failures, service_state.halted) = Default::default();
            service_state.cleared = txn.head.epoch
        }
    }
    txn.put(Key::Service(service.clone()), Record::Service(service_state));
    Progress::Done
}

fn set_freeze(
    snapshot: Snapshot<'_>,
    scope: &Scope,
    freeze: Option<Freeze>,
    txn: &mut TxnBuilder<'_>,
) -> Progress {
    match (freeze, scope) {
        (Some(freeze), _) => {
            let lasts = freeze.until.is_none_or(|until| until > txn.wall);
            if snapshot.state.freezes.get(scope) != Some(&freeze) {
                freeze::freeze(scope, freeze, txn);
            }
            if lasts && freeze::is_still_leased(snapshot, scope) {
                return Progress::Waiting;
            }
        }
        (None, Scope::Host(host))
            if snapshot.state.is_leaving(host) && snapshot.state.cordon(host).is_none() =>
        {
            readmit(snapshot, host, txn);
            end_hand_overs(snapshot, host, "thawed", txn);
            freeze::thaw(snapshot, scope, txn);
        }
        (None, _) => freeze::thaw(snapshot, scope, txn),
    }
    Progress::Done
}

fn fail(
    snapshot: Snapshot<'_>,
    id: &InstanceId,
    epoch: Epoch,
    fault: &Fault,
    txn: &mut TxnBuilder<'_>,
) -> Progress {
    let grant = snapshot.state.instances.get(id).and_then(|instance| instance.grant.as_ref());
    if let Some(grant) = grant.filter(|grant| grant.epoch == epoch) {
        let mut service_state = snapshot.state.service_state(&id.service).clone();
        service_state
            .host_failures
            .insert(grant.host.clone(), HostFailure::new(txn.next_epoch(), fault.clone(), false));
        txn.put(Key::Service(id.service.clone()), Record::Service(service_state));
        if !grant.is_stopping() && snapshot.state.may_act_on(id, Some(&grant.host)) {
            txn.amend(id, |instance| instance.grant.iter_mut().for_each(|grant| grant.stop(fault)));
        }
    }
    Progress::Done
}

fn remove(
    snapshot: Snapshot<'_>,
    job: &Job,
    services: &[ServiceName],
    txn: &mut TxnBuilder<'_>,
) -> Progress {
    let left =
        || services.iter().filter(|service| snapshot.state.specs.services.contains_key(*service));
    let remove: Vec<_> = left().cloned().map(SpecId::Service).collect();
    if let Some(service) =
        left().find(|service| !snapshot.state.service_state(service).is_unprovisioned())
    {
        return Progress::Overtaken(format!("{service} was provisioned again"));
    } else if let Err(error) = Revised::check(snapshot, Edit::new(Vec::new(), remove.clone())) {
        return Progress::Failed(format!("the data is gone, but the specs stay: {error}"));
    }
    txn.config_changed(job, remove.iter());
    txn.put(Key::Chunk(txn.head.chunks.end), Record::Chunk(Chunk { remove, ..Chunk::default() }));
    txn.head.chunks.end += 1;
    Progress::Done
}

fn choose(
    snapshot: Snapshot<'_>,
    service: &ServiceName,
    host: &HostName,
    force: bool,
    txn: &mut TxnBuilder<'_>,
) -> Progress {
    let mut service_state = snapshot.state.service_state(service).clone();
    service_state.replication.forced = force.then(|| host.clone());
    if force {
        service_state.host_failures.retain(|marked, mark| marked != host || !mark.primary);
    }
    txn.put(Key::Service(service.clone()), Record::Service(service_state));
    txn.amend(&service.instance(0).with(Part::Primary, 0), |primary| {
        primary.assigned_host = Some(host.clone())
    });
    Progress::Done
}

fn ask(
    snapshot: Snapshot<'_>,
    job: JobId,
    service: &ServiceName,
    instance: Option<u32>,
    ask: &Ask,
    through: Epoch,
    txn: &mut TxnBuilder<'_>,
) -> Progress {
    let grants = snapshot
        .state
        .every_part_of(service)
        .filter_map(|(id, instance)| Some((id, instance.grant.as_ref()?)));
    let concerns = |id, grant: &Grant| {
        grant.epoch <= through
            && !snapshot.detector.lost.contains(&grant.host)
            && is_asked(snapshot.state, id, grant, instance, ask)
    };
    let mut progress = Progress::Done;
    for (id, grant) in grants.filter(|(id, grant)| concerns(*id, grant)) {
        if grant.asked_by < Some(job) && !txn.is_full() {
            let serial = txn.next_serial();
            txn.amend(id, |instance| {
                instance.grant.iter_mut().for_each(|grant| {
                    grant.ask(serial, ask.clone());
                    grant.asked_by = Some(job);
                })
            });
        }
        let is_served = grant.asked_by >= Some(job) && grant.directives.requests.is_empty();
        let seen = snapshot.seen(&grant.host, grant.epoch).filter(|_| is_served);
        match seen.map(|seen| (seen.phase, seen, seen.fault.as_ref())) {
            _ if snapshot
                .seen(&grant.host, grant.epoch)
                .is_some_and(|seen| seen.ending.is_some()) => {}
            None | Some((Phase::Restarting, ..)) => progress = Progress::Waiting,
            Some((_, seen, Some(fault)))
                if matches!(ask, Ask::Start(_) | Ask::Restart(_))
                    && (seen.exhausted
                        || seen.degraded.iter().any(|name| Some(name) == ask.resource())) =>
            {
                return Progress::Failed(format!("on {}, {fault}", grant.host));
            }
            Some((.., Some(fault)))
                if matches!(ask, Ask::Reseed(_)) && fault.action == Action::Seed =>
            {
                return Progress::Failed(format!("on {}, {fault}", grant.host));
            }
            Some(_) => {}
        }
    }
    progress
}

pub fn assign<'a>(
    snapshot: Snapshot<'_>,
    moves: impl Iterator<Item = &'a (InstanceId, HostName)>,
    txn: &mut TxnBuilder<'_>,
) -> Progress {
    let assignments: Assignments =
        moves.map(|(id, host)| (id.clone(), Some(host.clone()))).collect();
    let exists = |id: &&InstanceId| {
        snapshot.state.instances.contains_key(id)
            && snapshot.state.specs.services.contains_key(&id.service)
    };
    if let Some(id) = assignments.keys().find(|id| !exists(id)) {
        return Progress::Overtaken(format!("{id} no longer exists"));
    } else if !txn.services.is_empty() || (assignments.len() > 1 && !txn.is_empty()) {
        // Another job in this transaction may have taken the capacity, or the space for the writes.
        return Progress::Waiting;
    } else if let Err(why) = snapshot.allocations().asked().take(&assignments) {
        let services: BTreeSet<_> = assignments.keys().map(|id| &id.service).collect();
        return Progress::Failed(format!(
            "{} stays where it is: {why}",
            drover_model::listed(services)
        ));
    }
    for (id, assigned_host) in assignments {
        let instance = Instance { assigned_host, ..snapshot.state.instances[&id].clone() };
        txn.put(Key::Instance(id), Record::Instance(instance));
    }
    Progress::Done
}
