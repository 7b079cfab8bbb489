//! What is taken back when a job is cancelled, and which jobs `abort` cancels.

use drover_model::{Job, JobState, Part, ServiceName, Stage, Step};

use super::filing::services_of;
use super::hand_over::readmit;
use super::host_steps;
use super::rolling;
use super::rollout;
use super::runner::Work;
use super::steering::cancelled;
use super::steps;
use super::steps::book;
use super::waiting::Progress;
use crate::commit::Draft;
use crate::ops::is_aborted_with;
use crate::protocol::{Key, Record};
use crate::snapshot::World;
use crate::state::holds;

/// Takes back what the job has asked for and has not begun. Gives whether that is complete.
pub(super) fn undo(work: &mut Work<'_, '_>, ending: JobState) -> bool {
    let (world, job) = (work.world, work.job.clone().into_owned());
    let why = job.error.clone().unwrap_or_default();
    if job.stage != Stage::Working {
        // Drover would otherwise ask for the same rollout again at once.
        let is_rollout = job.operation == "service.rollout" && !job.dry_run;
        return !is_rollout
            || services_of(&job).iter().all(|name| rollout::halt(work, name, &why, false));
    } else if let Some(Step::Tour { hosts, visit }) = job.steps.get(job.done) {
        return rolling::keep_rest_of_tour(work, hosts, visit);
    } else if ending != JobState::Cancelled {
        return true;
    }
    for step in &job.steps[job.done..] {
        let services = match step {
            Step::Roll { services, .. } => services,
            Step::Restart { service, .. } => std::slice::from_ref(service),
            _ => continue,
        };
        if !services.iter().all(|name| {
            job.work.settled.contains(name.as_str()) || rollout::halt(work, name, &why, false)
        }) {
            return false;
        }
    }
    match (job.steps.get(job.done), &job.commands) {
        // The script runs until it learns of this.
        (Some(Step::Hold { ttl }), _) => {
            job.work.renewals == 0 || !matches!(steps::hold(work, *ttl), Progress::Waiting)
        }
        (Some(Step::HandOver { .. }), _) | (_, Some(_)) if !work.draft.is_empty() => false,
        (Some(Step::HandOver { host, .. }), _)
            if job.steps.iter().any(|it| matches!(it, Step::SetAside { .. })) =>
        {
            host_steps::recall(work, host);
            true
        }
        (Some(Step::HandOver { host, .. }), _) => {
            matches!(readmit(world, host, work.draft), Progress::Done)
        }
        (Some(step), Some(service)) if holds(&job.locks, service) => {
            take_back(world, step, service, work.draft);
            true
        }
        _ => true,
    }
}

fn take_back(world: World<'_>, step: &Step, service: &ServiceName, draft: &mut Draft<'_>) {
    let (view, mut intent) = (world.view, world.view.intent(service).clone());
    let mut grants = view.grants_of(service).map(|(_, grant)| grant).peekable();
    match step {
        Step::AwaitUp { .. } if grants.peek().is_none() => intent.stopped = true,
        Step::AwaitStopped { .. }
            if grants.peek().is_some() && grants.all(|it| it.stop.is_none()) =>
        {
            (intent.stopped, intent.shutdown, intent.unprovisioned) = (false, false, false)
        }
        Step::AwaitArrival { instance, .. } => {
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
    if intent != *view.intent(service) {
        draft.put(Key::Service(service.clone()), Record::Service(intent));
    }
}

/// The latest go first, so that none starts when the one before it ends.
pub fn abort(
    world: World<'_>,
    own: &Job,
    service: &ServiceName,
    draft: &mut Draft<'_>,
) -> Progress {
    let mut progress = Progress::Done;
    for job in
        world.view.jobs.all().rev().filter(|job| job.id < own.id && is_aborted_with(job, service))
    {
        progress = Progress::Waiting;
        if job.ending != Some(JobState::Cancelled) && !draft.is_half_full() {
            draft.put(
                Key::Job(job.id),
                Record::Job(cancelled(job, format!("{} aborted it", own.who))),
            );
        }
    }
    progress
}
