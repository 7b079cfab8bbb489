//! Checks what jobs hold, that each ends once, and that nothing is done for one that has ended.

use drover_core::protocol::{Instance, Key, Record};
use drover_model::{
    Claim, InstanceId, Invocation, Job, JobId, JobState, LockLevel, Operation, OperationKind,
    Prerequisite, QueueState, Serial, Service, ServiceName, Setting, Spec, Stage, Steering, Step,
    word,
};

use crate::Fault;
use crate::simulation::Simulation;

type Write = [(Key, Option<Record>)];

fn clash(one: &Claim, other: &Claim) -> bool {
    let a = &one.lock;
    let b = &other.lock;
    (one.exclusive || other.exclusive)
        && a.level == b.level
        && (a.name == b.name || a.name.is_empty() || b.name.is_empty())
}

pub fn stored_jobs(sim: &Simulation) -> impl Iterator<Item = &Job> {
    let records = sim.store.records.range(Key::Job(JobId(0))..=Key::Job(JobId(u64::MAX)));
    records.filter_map(
        |(_, (record, _))| if let Record::Job(job) = record { Some(&**job) } else { None },
    )
}

/// Call before the job's record lands.
pub fn audit_holdings(sim: &mut Simulation, job: &Job, old: Option<&Job>, write: &Write) {
    let number = job.key.rsplit_once("command ").and_then(|(_, text)| text.parse::<usize>().ok());
    if job.state.has_ended()
        && (job.options.parent.is_some()
            || number.is_some_and(|number| number < sim.oracle.commands))
    {
        sim.oracle.backlog = sim.now;
    }
    let written = write.iter().filter_map(|entry| {
        if let Some(Record::Job(job)) = &entry.1 { Some(&**job) } else { None }
    });
    let all: std::collections::BTreeMap<_, _> =
        stored_jobs(sim).chain(written).map(|job| (job.id, job)).collect();
    let descends = |one: &Job, other: &Job| {
        std::iter::successors(one.options.parent, |id| all.get(id)?.options.parent)
            .any(|id| id == other.id)
    };
    let mut others = all
        .values()
        .filter(|other| other.id != job.id && !descends(other, job) && !descends(job, other));
    let rival = others.find(|other| {
        other.locks.iter().any(|theirs| job.locks.iter().any(|ours| clash(ours, theirs)))
    });
    let needs_lock = |step: &Step| match step {
        Step::Set { service, to: Setting::Started | Setting::Stopped | Setting::Unprovisioned }
        | Step::Restart { service, .. } => Some(service.clone()),
        Step::Assign { instance, .. } if job.operation != OperationKind::Rebalance => {
            Some(instance.service.clone()).filter(|service| job.subject == service.as_str())
        }
        _ => None,
    };
    let needed = job
        .step()
        .and_then(needs_lock)
        .map(|service| Claim { lock: LockLevel::Service.lock(service), exclusive: false });
    let was_early = |prerequisite: &Prerequisite| {
        all.get(&prerequisite.job)
            .is_some_and(|earlier| !prerequisite.ends.contains(&earlier.state))
    };
    let has_begun = !job.locks.is_empty() || job.stage == Stage::Working;
    let id = job.id;
    let (invariant, detail) = match old {
        _ if let Some(rival) = rival => {
            ("no two jobs hold conflicting locks", format!("jobs {} and {id} do", rival.id))
        }
        _ if let Some(needed) =
            needed.filter(|claim| !job.locks.iter().any(|held| clash(held, claim))) =>
        {
            ("a job holds what it changes", format!("job {id} lacks {}", needed.lock))
        }
        Some(old) if old.state.has_ended() => {
            ("a job ends once", format!("job {id} is written after it has ended"))
        }
        _ if job.state != JobState::Running
            && !(job.locks.is_empty() && job.reserved.is_empty()) =>
        {
            ("only a running job holds anything", format!("job {id} is {}", word(&job.state)))
        }
        _ if has_begun && job.options.after.iter().any(was_early) => {
            ("a job waits for those that it comes after", format!("job {id} has begun"))
        }
        _ if job.state.has_ended()
            && stored_jobs(sim)
                .any(|job| job.options.parent == Some(id) && !all[&job.id].state.has_ended()) =>
        {
            ("nothing is done for a job that has ended", format!("job {id} leaves a child"))
        }
        _ => {
            let states = [
                (job.state == JobState::Queued, "a job is queued"),
                (!job.reserved.is_empty(), "a job reserves room"),
                (
                    job.options.parent.is_some() && job.state == JobState::Done,
                    "a child job is done",
                ),
                (
                    job.operation == OperationKind::ServiceRollback && job.options.parent.is_some(),
                    "a rollout is rolled back by its policy",
                ),
                (
                    job.operation == OperationKind::HostReboot && job.state == JobState::Done,
                    "a job reboots a host",
                ),
                (job.who == "Drover", "a rollout catches up"),
                (
                    old.is_some_and(|job| !job.locks.is_empty())
                        && job.locks.is_empty()
                        && !job.state.has_ended(),
                    "a waiting job gives way",
                ),
            ];
            return states
                .into_iter()
                .filter(|entry| entry.0)
                .for_each(|(_, state)| sim.reach(state));
        }
    };
    sim.violate(invariant, detail);
}

pub fn audit_call(sim: &mut Simulation, serial: Serial, invocation: &Invocation) {
    let id = invocation.env.get("DROVER_JOB").and_then(|text| text.parse().ok()).map(JobId);
    let job = stored_jobs(sim).find(|job| Some(job.id) == id).cloned();
    let is_pre_hook = invocation.env.get("DROVER_PHASE").is_some_and(|text| text == "pre");
    match job {
        _ if !sim.oracle.invoked.insert(serial) => {
            sim.violate("a call runs once", format!("call {serial} runs again"))
        }
        Some(job) if job.state.has_ended() && !has_wrong_proof(sim) => sim.violate(
            "nothing is done for a job that has ended",
            format!("a program starts for job {}", job.id),
        ),
        Some(job) if job.dry_run && !is_pre_hook => {
            sim.violate("a dry run changes nothing", format!("a program starts for job {}", job.id))
        }
        _ => {}
    }
}

/// A host that is wrongly said to be off may go on with anything.
fn has_wrong_proof(sim: &Simulation) -> bool {
    sim.oracle.excuses.keys().any(|(.., excuse)| !matches!(excuse, super::Excuse::Lease(_)))
}

/// Checks that only a job that is working on the service has an instance restarted or reloaded.
pub fn audit_marking(sim: &mut Simulation, id: &InstanceId, new: &Instance, old: Option<&Record>) {
    let is_marked =
        |instance: &Instance| instance.grant.as_ref().is_some_and(|grant| grant.is_to_renew());
    let rolls = |job: &Job| match job.step() {
        Some(Step::Roll { services, .. }) => services.contains(&id.service),
        Some(Step::Restart { service, .. }) => *service == id.service,
        _ => false,
    };
    if is_marked(new)
        && !matches!(old, Some(Record::Instance(old)) if is_marked(old))
        && !stored_jobs(sim).any(rolls)
    {
        sim.violate("nothing is done for a job that has ended", format!("{id} is told to restart"));
    }
}

/// Checks that a rollback stores a revision that once existed. Drover may pick which.
pub fn audit_rollback(sim: &mut Simulation, write: &Write) {
    let end_in = |record: Option<&Record>| match record {
        Some(Record::Head(head)) => head.chunks.end,
        _ => 0,
    };
    let written = |key: &Key| write.iter().find(|(other, _)| other == key)?.1.as_ref();
    // Earlier writes may have staged some of the chunks that this one puts into effect.
    let numbers = end_in(sim.store.get(&Key::Head))..end_in(written(&Key::Head));
    let chunks: Vec<_> = numbers
        .map(Key::Chunk)
        .filter_map(|key| match written(&key).or(sim.store.get(&key)) {
            Some(Record::Chunk(chunk)) => Some(chunk.clone()),
            _ => None,
        })
        .collect();
    for spec in chunks.iter().flat_map(|chunk| &chunk.put).filter(|spec| {
        matches!(spec, Spec::Config(_) | Spec::Secret(_))
            || matches!(spec, Spec::Service(spec) if spec.machine.is_none())
    }) {
        let is_known = sim.oracle.history.iter().any(|specs| match (specs.get(&spec.id()), spec) {
            (Some(Spec::Service(old)), Spec::Service(new)) => {
                Service { replicas: new.replicas, ..old } == *new
            }
            (Some(Spec::Secret(old)), Spec::Secret(new)) => old.data == new.data,
            (old, new) => old.as_ref() == Some(new),
        });
        if !is_known {
            sim.violate("a rollback restores what there was", format!("{} is new", spec.id()));
        }
        sim.oracle.specs.insert(spec.clone());
    }
    sim.oracle.history.push(sim.oracle.specs.clone());
    super::overlap::observe_completed(sim);
}

/// Whether the service's rollout has halted rather than stop its last instance, while another
/// instance has an assigned host but no grant.
pub fn is_held_at_its_minimum(sim: &Simulation, service: &ServiceName) -> bool {
    let Some(Record::Service(service_state)) = sim.store.get(&Key::Service(service.clone())) else {
        return false;
    };
    let all = sim
        .store
        .records
        .range(Key::Instance(service.instance(0))..=Key::Instance(service.instance(u32::MAX)));
    let all = || {
        all.clone().filter_map(|(_, (record, _))| {
            if let Record::Instance(instance) = record { Some(instance) } else { None }
        })
    };
    service_state.halted.is_some()
        && all().filter(|instance| instance.grant.is_some()).count() == 1
        && all().any(|instance| instance.grant.is_none() && instance.assigned_host.is_some())
}

/// Describes an unfinished job or call, if one is left.
pub fn leftover(sim: &Simulation) -> Option<String> {
    let job = stored_jobs(sim).find(|job| !job.state.has_ended());
    let call = sim.store.records.keys().find(|key| matches!(key, Key::Call(_)));
    job.map(|job| format!("job {} ({}) has not ended", job.id, job.operation))
        .or(call.map(|key| format!("{key} is left")))
}

/// The command with which an operator would let held-up jobs and rollouts go on.
pub fn awaited_steering(sim: &Simulation) -> Option<Operation> {
    let paused = stored_jobs(sim)
        .find(|job| job.paused)
        .map(|job| Operation::Steer { job: job.id, steering: Steering::Resume });
    // A job's time is by the wall clock, so it is rightly days away if that was set back.
    let is_set_back = |fault: &Fault| matches!(fault, Fault::StepClock { days } if *days < 0);
    let deferred = stored_jobs(sim)
        .find(|job| job.state == JobState::Queued && job.options.at.is_some())
        .filter(|_| sim.scenario.script.iter().any(|step| is_set_back(&step.fault)))
        .map(|job| Operation::Steer { job: job.id, steering: Steering::Cancel });
    paused.or(deferred).or_else(|| {
        sim.store.records.iter().find_map(|(key, (record, _))| match (key, record) {
            (_, Record::Head(head)) if head.queue != QueueState::Open => {
                Some(Operation::Queue { state: QueueState::Open })
            }
            (Key::Service(service), Record::Service(service_state))
                if service_state.halted.is_some()
                    && !is_held_at_its_minimum(sim, service)
                    && sim.oracle.specs.services.contains_key(service) =>
            {
                Some(Operation::Clear { service: service.clone() })
            }
            _ => None,
        })
    })
}
