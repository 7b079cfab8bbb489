//! Lets a stalled job give way to a later one that would fix or end its service.
//!
//! A job that is making progress keeps its turn, so a series of changes is carried out in order.

use std::time::Duration;

use drover_model::{Operation, Service, ServiceName, Spec, Specs, Step, Value};

use super::new_job::services_of;
use super::queue::Queue;
use super::rollout;
use super::runner::JobContext;

/// How long a job may make no progress while such a later job waits.
const PATIENCE: Duration = Duration::from_secs(1);
/// The most waiting jobs whose requests are read in one turn.
const MOST_EXAMINED: usize = 10;

/// Returns why the job should end, if it should. Call in each turn that leaves the step waiting.
pub fn give_way(work: &mut JobContext<'_, '_>, step: &Step, queue: &Queue) -> Option<String> {
    let (services, is_rollout) = match step {
        Step::Roll { services, .. } => (&services[..], true),
        Step::Restart { service, .. } => (std::slice::from_ref(service), true),
        Step::AwaitStopped { services } => (&services[..], false),
        Step::AwaitArrival { instance, .. } => (std::slice::from_ref(&instance.service), false),
        _ => return None,
    };
    let jobs = &work.snapshot.state.jobs;
    let mut rivals = queue.pressing(&work.job.locks);
    rivals.retain(|id| !work.is_settled(&format!("job {id}")));
    let may_yield = if is_rollout {
        jobs.live_children(work.job.id).next().is_none()
    } else {
        only_waits(work)
    };
    if rivals.is_empty() || !may_yield {
        work.reset("rival");
        return None;
    }
    let progress = work.job.log.last().map_or(0, |note| note.number);
    if !work.has_lasted("rival", progress, PATIENCE) {
        return None;
    }
    for rival in rivals.into_iter().filter_map(|id| jobs.get(id)).take(MOST_EXAMINED) {
        let mut replaced = match jobs.request(rival) {
            Some(Operation::Apply { specs, .. }) => {
                changed_by(&work.snapshot.state.specs, &specs, services)
            }
            _ if is_rollout => services_of(rival),
            _ => Vec::new(),
        };
        replaced.retain(|name| services.contains(name) && !work.is_settled(name.as_str()));
        if replaced.is_empty() {
            work.settle(format!("job {}", rival.id));
        } else if is_rollout {
            let why = format!("{} takes over", rival.title());
            return replaced
                .iter()
                .all(|name| rollout::halt(work, name, &why, true))
                .then_some(why);
        } else {
            work.job.to_mut().locks.clear();
            break;
        }
    }
    None
}

/// Whether the job has nothing left to change, and so can do without its locks.
fn only_waits(work: &JobContext<'_, '_>) -> bool {
    work.job.steps[work.job.done..].iter().all(|step| {
        matches!(
            step,
            Step::AwaitUp { .. }
                | Step::AwaitStopped { .. }
                | Step::AwaitArrival { .. }
                | Step::Hook { .. }
        )
    })
}

/// The services, among those given, to which applying `put` would give a new revision.
fn changed_by(stored: &Specs, put: &[Spec], services: &[ServiceName]) -> Vec<ServiceName> {
    let given: Specs = put.iter().cloned().collect();
    let is_new_value = |value: &Value| match value {
        Value::Text(_) => false,
        Value::Config { config } => {
            given.config(config).is_some_and(|text| Some(text) != stored.config(config))
        }
        Value::Secret { secret } => {
            let text = given.reveal([secret]);
            !text.is_empty() && text != stored.reveal([secret])
        }
    };
    let is_changed = |old: &&Service| {
        let differs = |new: &Service| {
            Service { status: None, replicas: old.replicas, ..new.clone() } != **old
        };
        given.services.get(&old.name).is_some_and(differs)
            || old.every_resource().any(|(.., resource)| resource.values().any(is_new_value))
    };
    let specs = services.iter().filter_map(|name| stored.own_service(name));
    specs.filter(is_changed).map(|spec| spec.name.clone()).collect()
}
