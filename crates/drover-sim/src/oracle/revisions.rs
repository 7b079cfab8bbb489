//! Bad versions of a program, and the promises that hold while one is rolled out.
//!
//! A version is bad if a word of its command, a variable or a file says so: `broken` never starts,
//! and `dies:5s` exits that long after each start or reload.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_core::protocol::{Key, Record};
use drover_model::{
    Action, Driver, Epoch, InstanceId, Operation, Part, Resource, ServiceName, Span, Task,
    Topology, Value,
};

use super::{jobs, overlap, replicas};
use crate::simulation::{Id, Simulation};
use crate::{drivers, operator};

#[derive(Clone, Copy, PartialEq)]
enum Defect {
    Broken,
    DiesAfter(Duration),
}

#[derive(Clone, Default)]
pub struct Revisions {
    /// The latest start or reload of each service's process on a host, and whether it was bad.
    runs: BTreeMap<(ServiceName, Id), (u64, bool)>,
    /// The instances that have run a good version, and that no rollout has reached since.
    unreached: BTreeSet<InstanceId>,
    /// The grants that a rollout has marked.
    reached: BTreeSet<Epoch>,
}

fn defect<'a>(
    resource: &'a Resource,
    text_of: impl Fn(&'a Value) -> Option<String>,
) -> Option<Defect> {
    let Driver::Process(process) = &resource.driver else { return None };
    let mut words = process.command.iter().cloned().chain(resource.values().filter_map(text_of));
    words.find_map(|word| match word.strip_prefix("dies:") {
        Some(time) => Some(Defect::DiesAfter(time.parse::<Span>().ok()?.0)),
        None => (word == "broken").then_some(Defect::Broken),
    })
}

fn defect_of(task: &Task) -> Option<Defect> {
    let reads = matches!(task.action, Action::Start | Action::Reload);
    let text_of = |value: &Value| value.reveal(&task.secrets).ok().map(str::to_owned);
    reads.then(|| defect(&task.resource, text_of)).flatten()
}

pub fn is_broken(task: &Task) -> bool {
    defect_of(task) == Some(Defect::Broken)
}

/// Whether a `validate` command turns the task's files down.
pub fn is_rejected(task: &Task) -> bool {
    is_broken(task) && task.resource.files.iter().any(|file| file.validate.is_some())
}

/// Call with each task that a driver is given.
pub fn run_version(sim: &mut Simulation, host: Id, task: &Task) {
    let id = &task.instance;
    let defect = defect_of(task);
    if !matches!(task.action, Action::Start | Action::Reload)
        || !matches!(task.resource.driver, Driver::Process(_))
    {
        return;
    }
    let is_granted = replicas::stored_grant(sim, id).is_some_and(|grant| grant.epoch == task.epoch);
    let revisions = &mut sim.oracle.revisions;
    if is_granted && defect.is_some() && revisions.unreached.contains(id) {
        let detail = format!("{id} gets a bad version on {}", sim.machines[host].name());
        return sim.violate("an instance keeps its revision until a rollout reaches it", detail);
    } else if is_granted && defect.is_none() && !revisions.reached.contains(&task.epoch) {
        revisions.unreached.insert(id.clone());
    }
    if is_rejected(task) {
        return sim.reach("a file is rejected");
    }
    let run = (id.service.clone(), host);
    let runs = &mut sim.oracle.revisions.runs;
    let count = runs.get(&run).map_or(0, |(count, _)| count + 1);
    runs.insert(run.clone(), (count, defect.is_some()));
    if let Some(Defect::DiesAfter(time)) = defect {
        let resource = task.resource.name.clone();
        sim.on_host(host, time, move |world| {
            if world.oracle.revisions.runs[&run].0 == count {
                world.reach("a version dies late");
                drivers::crash_service(world, host, Some(&run.0), Some(&resource), false);
            }
        });
    }
}

/// Call before the write lands.
pub fn notice_reached(sim: &mut Simulation, write: &[(Key, Option<Record>)]) {
    for (key, record) in write {
        match (key, record, sim.store.get(key)) {
            (Key::Instance(id), Some(Record::Instance(new)), _) => {
                if let Some(grant) = new.grant.as_ref().filter(|new| new.is_to_renew()) {
                    sim.oracle.revisions.unreached.remove(id);
                    sim.oracle.revisions.reached.insert(grant.epoch);
                }
                match (new.pin.filter(|pin| pin.revision != pin.under), &new.grant) {
                    (Some(_), Some(_)) => sim.reach("an instance goes back a revision"),
                    (Some(_), None) => sim.reach("an instance keeps its revision"),
                    (None, _) => {}
                }
            }
            // A change reaches at once whatever does not run.
            (_, Some(Record::Head(new)), Some(Record::Head(old))) if new.chunks != old.chunks => {
                let mut unreached = std::mem::take(&mut sim.oracle.revisions.unreached);
                unreached.retain(|id| {
                    replicas::stored_grant(sim, id).is_some_and(|held| !held.is_stopping())
                });
                let is_released = |id: &InstanceId| {
                    write.iter().any(|(key, record)| {
                        *key == Key::Instance(id.clone())
                            && matches!(record, Some(Record::Instance(instance)) if instance.grant.is_none())
                    })
                };
                unreached.retain(|id| !is_released(id));
                sim.oracle.revisions.unreached = unreached;
            }
            _ => {}
        }
    }
}

/// While a service's spec is bad, Drover must have it serve with a good version, unaided. Only
/// then does the operator roll it back.
pub fn outlast_bad_version(sim: &mut Simulation) -> Option<String> {
    let specs = &sim.oracle.specs;
    let text_of = |value: &Value| match value {
        Value::Text(text) => Some(text.to_string()),
        Value::Config { config } => specs.config(config).map(ToString::to_string),
        Value::Secret { secret } => {
            specs.reveal([secret]).remove(secret).map(|text| text.0.to_string())
        }
    };
    let is_stopped = |name: &ServiceName| {
        let record = sim.store.get(&Key::Service(name.clone()));
        matches!(record, Some(Record::Service(service_state)) if service_state.is_stopped())
    };
    let spec = specs.own_services().find(|spec| {
        !is_stopped(&spec.name)
            && spec.resources.iter().any(|resource| defect(resource, text_of).is_some())
    })?;
    let service = spec.name.clone();
    let is_good = |host: &Id| {
        sim.oracle.revisions.runs.get(&(service.clone(), *host)).is_some_and(|(_, bad)| !bad)
    };
    let lacks_primary = spec.topology == Topology::Promotable
        && overlap::part_on(sim, &service, Part::Primary).next().is_none();
    if lacks_primary
        || overlap::really_on(sim, &service).filter(is_good).count() < spec.minimum() as usize
    {
        return Some(format!("a bad version keeps {service} down"));
    }
    if jobs::leftover(sim).is_none() && sim.operator.retrying == 0 {
        operator::command(sim, Operation::Rollback { service: service.clone(), to: None });
    }
    Some(format!("{service} is not rolled back"))
}
