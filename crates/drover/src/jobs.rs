//! The `job` commands.

use std::collections::BTreeMap;

use drover_api::{ALIVE, Call, JOBS, JobQuery, LOCKS, MaybeStale};
use drover_model::{
    Contention, Error, ErrorKind, Job, JobId, Operation, QueueState, Steering, printable, word,
};
use serde_json::json;

use crate::args::{How, JobCommand, JobOrQueue};
use crate::follow::{self, Trail, no_such_job, verdict};
use crate::look::{WATCH, within};
use crate::out::Failure;
use crate::{Session, change, render};

pub async fn job(session: &Session, command: JobCommand) -> Result<(), Failure> {
    // Check first, or following would mistake a daemon that is absent for one that is restarting.
    session.client.call::<bool>(&Call::get(ALIVE, &())).await?;
    let queue = |state| Operation::Queue { state };
    match command {
        JobCommand::Ls { state } => {
            let mut jobs = jobs(session).await?;
            jobs.retain(|job| state.is_empty() || state.contains(&job.state));
            session.out.show(&jobs, || render::jobs(&jobs));
        }
        JobCommand::Show(on) => show_job(session, on.id).await?,
        JobCommand::Watch { id: Some(id) } => watch_job(session, id).await?,
        JobCommand::Watch { id: None } => watch_jobs(session).await?,
        JobCommand::Wait { on, timeout } => {
            let job = follow::follow(session, on.id, timeout).await?;
            session.out.show(&job, || format!("Job {} is done.\n", job.id));
        }
        JobCommand::Cancel { on, how } => steer(session, on.id, Steering::Cancel, &how).await?,
        JobCommand::Retry { on, how } => {
            change::change(session, Operation::Retry { job: on.id }, how).await?
        }
        JobCommand::Priority { on, to, .. } => {
            steer(session, on.id, Steering::Priority(to), &How::default()).await?
        }
        JobCommand::Pause(JobOrQueue { id: Some(id), how }) => {
            steer(session, id, Steering::Pause, &how).await?
        }
        JobCommand::Resume(JobOrQueue { id: Some(id), how }) => {
            steer(session, id, Steering::Resume, &how).await?
        }
        JobCommand::Pause(on) => change::change(session, queue(QueueState::Paused), on.how).await?,
        JobCommand::Resume(on) => change::change(session, queue(QueueState::Open), on.how).await?,
        JobCommand::Drain(how) if how.detach || how.dry_run => {
            change::change(session, queue(QueueState::Draining), how).await?
        }
        JobCommand::Drain(how) => drain(session, how).await?,
        JobCommand::Locks => {
            let (contention, jobs): (Contention, _) =
                (session.fetch(&Call::get(LOCKS, &())).await?, jobs(session).await?);
            session.out.show(&contention, || render::locks(&contention, &jobs));
        }
    }
    Ok(())
}

pub async fn jobs(session: &Session) -> Result<Vec<Job>, Error> {
    session.fetch(&Call::get(JOBS, &JobQuery::default())).await
}

/// The job, and then its descendants.
pub async fn family(session: &Session, id: JobId) -> Result<Vec<Job>, Error> {
    session.fetch(&Call::get(JOBS, &JobQuery { id: Some(id), family: true })).await
}

pub async fn show_job(session: &Session, id: JobId) -> Result<(), Error> {
    let family = family(session, id).await?;
    let (job, children) = family.split_first().ok_or_else(|| no_such_job(id))?;
    let mut value = json!(job);
    value["children"] = json!(children);
    session.out.show(&value, || render::job(job, children));
    Ok(())
}

/// Steers a job. A cancellation is waited for, as the job keeps working until it has ended.
pub async fn steer(
    session: &Session,
    id: JobId,
    steering: Steering,
    how: &How,
) -> Result<(), Error> {
    change::submit(session, Operation::Steer { job: id, steering }, how).await?;
    let is_awaited = steering == Steering::Cancel && !how.detach && !how.dry_run;
    let job = follow::until(session, id, how.timeout, |family| {
        family.first().filter(|job| !is_awaited || job.state.has_ended()).cloned()
    })
    .await?;
    session.out.show(&job, || match steering {
        _ if how.dry_run => {
            format!("Job {id} is {}. This is a plan; nothing was changed.\n", word(&job.state))
        }
        Steering::Priority(priority) => format!("Job {id} has priority {priority}.\n"),
        _ => format!("Job {id} is {}.\n", render::job_state(&job)),
    });
    Ok(())
}

async fn watch_job(session: &Session, id: JobId) -> Result<(), Failure> {
    let mut trail = Trail::default();
    let mut last = None;
    let ended = |family: &[Job]| {
        let job = family.first()?;
        let lines = trail.news(family);
        if last.replace(job.clone()).as_ref() != Some(job)
            || !(lines.is_empty() || session.out.json)
        {
            session.out.show(job, || lines.iter().map(|line| format!("{line}\n")).collect());
        }
        job.state.has_ended().then(|| job.clone())
    };
    let job = verdict(follow::until(session, id, None, ended).await?)?;
    if !session.out.json {
        session.out.show(&job, || format!("Job {id} is done.\n"));
    }
    Ok(())
}

async fn watch_jobs(session: &Session) -> Result<(), Error> {
    let rows = |jobs: Vec<Job>| jobs.into_iter().map(|job| (job.id, (render::job_line(&job), job)));
    let mut shown: BTreeMap<_, _> =
        rows(jobs(session).await?).filter(|(_, entry)| entry.1.state.has_ended()).collect();
    loop {
        if let Ok(MaybeStale { value, .. }) =
            session.client.call(&Call::get(JOBS, &JobQuery::default())).await
        {
            let before = std::mem::replace(&mut shown, rows(value).collect());
            let changed = shown
                .iter()
                .filter(|(id, entry)| before.get(id).is_none_or(|old| old.0 != entry.0));
            changed.for_each(|(_, (line, job))| session.out.show(job, || line.clone()));
        }
        tokio::time::sleep(WATCH).await;
    }
}

async fn drain(session: &Session, how: How) -> Result<(), Failure> {
    let own =
        change::submit(session, Operation::Queue { state: QueueState::Draining }, &how).await?.job;
    let emptied = within(how.timeout, async {
        while let Some(job) = jobs(session).await?.iter().find(|job| !job.state.has_ended()) {
            if Some(job.id) != own {
                session.out.note(format_args!("waiting for {}", printable(&job.title())));
            }
            follow::until(session, job.id, None, |family| {
                family.first().filter(|job| job.state.has_ended()).map(drop)
            })
            .await?;
        }
        Ok::<_, Error>(())
    });
    emptied.await.ok_or(
        ErrorKind::Failed
            .because("the queue is still draining")
            .help("`drover job ls` shows what is left"),
    )??;
    session.out.show(&json!({"queue": QueueState::Draining}), || {
        "The queue is empty, and takes no jobs until `drover job resume`.\n".into()
    });
    Ok(())
}
