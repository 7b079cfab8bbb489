//! Watches what the store is given: epochs grow, and no acknowledged change is lost.

use drover_core::protocol::{Fence, Grant, Instance, Key, OffProof, Record};
use drover_model::{
    Bookkeeping, EventKind, InstanceId, Job, JobId, JobState, Operation, OperationKind, Replicas,
    Request, Spec, SpecId, Stage, Step,
};

use super::{fencing, jobs, life, overlap, paths, placement, replicas, revisions};
use crate::simulation::Simulation;
use crate::{operator, store};

/// Call just before the write lands.
pub fn audit_write(sim: &mut Simulation, write: &[(Key, Option<Record>)]) {
    replicas::audit_replicas(sim, write);
    revisions::notice_reached(sim, write);
    let issued = sim.oracle.epoch;
    for (key, record) in write {
        if let (Key::Instance(id), Some(Record::Instance(new))) = (key, record) {
            overlap::note_grant(sim, id, new);
            new.grant.iter().for_each(|grant| paths::audit_grant(sim, grant, issued));
        }
        if let (Key::Instance(id), None, Some(_)) = (key, record, sim.oracle.settled) {
            sim.violate("nothing moves once all is well", format!("{id} is removed"));
        }
        match (key, record, sim.store.get(key).or_else(|| before_rename(sim, key, write)).cloned())
        {
            // A restored counter is raised by the first change, which may be staged before.
            (_, Some(Record::Head(new)), Some(Record::Head(old))) if new.epoch == old.epoch => {}
            (_, Some(Record::Head(head)), _) if head.epoch < issued => {
                sim.violate("epochs only grow", format!("the counter falls to {}", head.epoch))
            }
            (_, Some(Record::Head(head)), _) => sim.oracle.epoch = head.epoch,
            // Such a write only records what a host already runs.
            (_, Some(Record::Instance(new)), old) if is_an_account(sim, new, old.as_ref()) => {}
            (Key::Instance(id), Some(Record::Instance(new)), old) => {
                life::audit_grant(sim, id, new, old.as_ref(), write);
                jobs::audit_marking(sim, id, new, old.as_ref());
                if new.assigned_host.is_none()
                    && id.part == drover_model::Part::Main
                    && new.grant.is_some()
                    && matches!(&old, Some(Record::Instance(old)) if old.assigned_host.is_some())
                {
                    placement::audit_eviction(sim, &id.service);
                }
                let old = if let Some(Record::Instance(old)) = old {
                    old.grant.map(|grant| grant.epoch)
                } else {
                    None
                };
                if let Some(grant) = new
                    .grant
                    .as_ref()
                    .filter(|grant| Some(grant.epoch) != old && grant.epoch <= issued)
                {
                    sim.violate(
                        "epochs only grow",
                        format!("{key} is granted under the used epoch {}", grant.epoch),
                    );
                }
            }
            (Key::Fence(host), Some(Record::Fence(new)), old) => {
                if !new.cut_by.is_empty() {
                    paths::note_cut(sim, sim.ids[host]);
                }
                if new.attempts.iter().any(|attempt| attempt.serial.0 > issued.0) {
                    fencing::audit_attempt(sim, sim.ids[host]);
                }
                if matches!(new.proof, Some(OffProof::Operator { .. }))
                    && !matches!(old, Some(Record::Fence(Fence { proof: Some(_), .. })))
                {
                    operator::confirmed_off(sim, sim.ids[host]);
                }
            }
            (_, Some(Record::Leader(_)), _) => leader_changes(sim),
            (_, Some(Record::Job(job)), old) => {
                let old = if let Some(Record::Job(old)) = old { Some(old) } else { None };
                jobs::audit_holdings(sim, job, old.as_deref(), write);
                audit_job(sim, job, old.as_deref(), write);
            }
            (_, Some(Record::Event(event)), _) => {
                sim.reach(&format!("event {}", event.kind));
                // These events are skipped, as the timeline already has the script's command.
                if ![EventKind::JobSubmitted, EventKind::JobFailed, EventKind::ConfigChanged]
                    .contains(&event.kind)
                {
                    let services =
                        if event.kind.is_about_a_host() { &[][..] } else { &event.services };
                    sim.note_of(services.to_vec(), "drover", event.text.clone());
                }
            }
            _ => {}
        }
    }
}

/// The record that the instance had under its service's other name, if this write renames that.
fn before_rename<'a>(
    sim: &'a Simulation,
    key: &Key,
    write: &[(Key, Option<Record>)],
) -> Option<&'a Record> {
    let Key::Instance(id) = key else { return None };
    let jobs = write.iter().filter_map(|(_, record)| match record {
        Some(Record::Job(job)) => Some(job),
        _ => None,
    });
    let from = jobs.flat_map(|job| &job.steps).find_map(|step| match step {
        Step::Rename { from, to } if *to == id.service => Some(from.clone()),
        _ => None,
    })?;
    sim.store.get(&Key::Instance(InstanceId { service: from, ..id.clone() }))
}

fn is_an_account(sim: &Simulation, new: &Instance, old: Option<&Record>) -> bool {
    let old = if let Some(Record::Instance(old)) = old { Some(old) } else { None };
    // A grant that was released on a false proof comes back, but only to be stopped.
    if let Some((released, grant)) =
        old.and_then(|instance| instance.released.as_ref()).zip(new.grant.as_ref())
        && (released.epoch, &released.host) == (grant.epoch, &grant.host)
    {
        return grant.is_stopping();
    }
    let old = old.and_then(|old| old.grant.as_ref());
    let is_earlier =
        |grant: &Grant| grant.epoch <= sim.oracle.epoch && store::is_unaccounted(sim, &grant.host);
    new.grant.as_ref().or(old).is_some_and(is_earlier)
}

fn leader_changes(sim: &mut Simulation) {
    let any =
        |which: fn(&Record) -> bool| sim.store.records.values().any(|(record, _)| which(record));
    let fencing =
        any(|record| matches!(record, Record::Fence(fence) if !fence.attempts.is_empty()));
    let job = any(|record| matches!(record, Record::Job(job) if job.state == JobState::Running));
    let promise = any(|record| matches!(record, Record::Head(head) if !head.promised.is_empty()));
    let states = [
        (fencing, "a leader changes during a fence"),
        (job, "a job passes to a new leader"),
        (sim.store.has_journal(), "a wide change passes to a new leader"),
        (promise, "promised room passes to a new leader"),
    ];
    states.into_iter().filter(|(reached, _)| *reached).for_each(|(_, state)| sim.reach(state));
}

fn audit_job(sim: &mut Simulation, job: &Job, old: Option<&Job>, write: &[(Key, Option<Record>)]) {
    if let Some(error) = job.error.as_ref().filter(|_| job.state.has_ended()) {
        let error = error.replace('\n', "; ");
        sim.note(
            "drover",
            format!(
                "job {} ({}) ends as {}: {error}",
                job.id,
                job.operation,
                drover_model::word(&job.state)
            ),
        );
    }
    let key = job.key.trim_start_matches("dry-run/");
    match sim.oracle.jobs.insert(job.id, key.to_owned()) {
        Some(known) if known == key => {}
        Some(key) => {
            return sim.violate(
                "no acknowledged change is lost",
                format!("job {} of {key} is overwritten", job.id),
            );
        }
        None if sim.operator.sent.contains_key(key)
            && sim.oracle.jobs.values().filter(|value| *value == key).count() > 1 =>
        {
            return sim.violate("a command runs once", format!("{} has two jobs", job.key));
        }
        None => {
            let plain = || {
                if let Some(Request::Plain(plain)) = &job.request {
                    Some((**plain).clone())
                } else {
                    None
                }
            };
            let asked = match sim.operator.sent.get(key) {
                // Once its specs are stored, a job is retried by rolling them out.
                Some(Operation::Retry { .. }) if job.operation == OperationKind::ServiceRollout => {
                    plain()
                }
                Some(Operation::Retry { job }) => sim.oracle.asked.get(job).cloned(),
                sent => sent.cloned().or_else(plain),
            };
            sim.oracle.asked.extend(asked.map(|operation| (job.id, operation)));
        }
    }
    audit_ending(sim, job, old);
    if job.stage != Stage::Working || old.is_some_and(|job| job.stage == Stage::Working) {
        return;
    } else if job.dry_run {
        return sim.violate("a dry run changes nothing", format!("job {} is set to work", job.id));
    } else if job.operation == OperationKind::ServiceRollback {
        return jobs::audit_rollback(sim, write);
    }
    if matches!(sim.oracle.asked[&job.id], Operation::Evacuate { .. }) && !job.steps.is_empty() {
        sim.reach("a service leaves a sick host");
    }
    let oracle = &mut sim.oracle;
    oracle.was_commanded |= job.commands.is_some();
    match oracle.asked[&job.id].clone() {
        Operation::Apply { specs, ownership } => {
            let pruned = ownership.iter().flat_map(|ownership| &ownership.prune);
            let owner = ownership.as_ref().map(|ownership| &ownership.owner);
            if let Some(id) = pruned.clone().find(|id| oracle.owners.get(id) != owner) {
                return sim.violate("an owner prunes only its own", format!("{id} is deleted"));
            }
            pruned.for_each(|id| oracle.forget(id));
            oracle.owners.extend(specs.iter().filter_map(|spec| Some((spec.id(), owner?.clone()))));
            specs.into_iter().for_each(|spec| oracle.specs.insert(spec));
        }
        Operation::Delete { specs } => specs.iter().for_each(|id| oracle.forget(id)),
        Operation::Scale { service, replicas, .. } => {
            let scaled = oracle.specs.services.get_mut(&service).map(|spec| &mut spec.replicas);
            match scaled {
                Some(Some(Replicas::Range { target, .. })) => *target = replicas,
                Some(other) => *other = Some(Replicas::Exactly(replicas)),
                None => {}
            }
        }
        Operation::Planner(Bookkeeping::Reserve { key, .. }) => _ = oracle.reserved.insert(key),
        Operation::Planner(Bookkeeping::Release { key }) => _ = oracle.reserved.remove(&key),
        Operation::Planner(Bookkeeping::Inventory(inventory)) => {
            oracle.observed = inventory.machines.into_iter().map(|machine| machine.id).collect()
        }
        // The result depends on how far these jobs, or the jobs that they end, have come.
        Operation::Abort { service } => _ = oracle.stopped_in_doubt.insert(service),
        Operation::Provision { .. } | Operation::Unprovision { .. } | Operation::Purge { .. } => {
            oracle.stopped_in_doubt.extend(oracle.specs.services.keys().cloned())
        }
        Operation::Stop { service } | Operation::Shutdown { service } => {
            _ = oracle.stopped.insert(service)
        }
        Operation::Start { service } | Operation::StartToInspect { service } => {
            _ = oracle.stopped.remove(&service)
        }
        _ => {}
    }
    if oracle.history.last() != Some(&oracle.specs) {
        oracle.history.push(oracle.specs.clone());
        overlap::observe_completed(sim);
    }
}

pub fn audit_acknowledgement(sim: &mut Simulation, job: JobId, key: &str) {
    if sim.oracle.jobs.get(&job).is_none_or(|stored| stored != key) {
        sim.violate(
            "no acknowledged change is lost",
            format!("{key} is acknowledged as job {job}, which is not stored"),
        );
    }
}

/// Checks a job's ending, such as that a finished purge has left nothing behind.
fn audit_ending(sim: &mut Simulation, job: &Job, old: Option<&Job>) {
    // What a cancellation leaves depends on how far the job had come.
    if job.ending.or(Some(job.state)) == Some(JobState::Cancelled) && job.stage == Stage::Working {
        sim.oracle.stopped_in_doubt.extend(job.commands.clone());
    }
    let is_removal = |other: &Job| {
        matches!(other.steps.get(other.done), Some(Step::Remove { .. })) && other.done < job.done
    };
    let Some(Operation::Purge { services }) =
        &sim.oracle.asked.get(&job.id).filter(|_| old.is_some_and(is_removal)).cloned()
    else {
        return;
    };
    let oracle = &mut sim.oracle;
    let was_deleted =
        sim.operator.sent.values().any(|operation| matches!(operation, Operation::Delete { .. }));
    let left =
        oracle.data.iter().find(|(id, ..)| services.contains(&id.service) && !was_deleted).cloned();
    services.iter().for_each(|name| _ = oracle.specs.services.remove(name));
    oracle.stale.retain(|(name, _)| !services.contains(name));
    oracle.history.push(oracle.specs.clone());
    if let Some((id, resource, _)) = left.filter(|_| {
        oracle.excuses.keys().all(|(.., excuse)| matches!(excuse, super::Excuse::Lease(_)))
    }) {
        sim.violate("a purge leaves nothing", format!("{resource} of {id} is still provisioned"));
    }
}

/// The first spec that Drover shows differently from how the commands left it.
pub fn lost_spec(sim: &Simulation, shown: &drover_model::Specs) -> Option<SpecId> {
    let expected = &sim.oracle.specs;
    let is_machine =
        |spec: &Spec| matches!(spec, Spec::Service(service) if service.machine.is_some());
    let ids = expected
        .iter()
        .chain(shown.iter())
        .filter(|spec| !is_machine(spec))
        .map(|spec: Spec| spec.id());
    let differs = |id: &SpecId| match (expected.get(id), shown.get(id)) {
        // Only the data is compared, since Drover may number a secret's values as it likes.
        (Some(Spec::Secret(expected)), Some(Spec::Secret(shown))) => expected.data != shown.data,
        (expected, shown) => expected != shown,
    };
    ids.filter(|id| *id != SpecId::Cluster).find(differs)
}
