//! The `job` commands.

use std::collections::BTreeMap;

use drover_api::{ALIVE, Call, JOBS, JobQuery, LOCKS, Seen};
use drover_model::*;
use serde_json::json;

use crate::args::{How, JobCommand, JobOrQueue};
use crate::follow::{Trail, no_such_job, verdict};
use crate::look::{WATCH, within};
use crate::out::Failure;
use crate::{Session, render};

impl Session {
    pub async fn job(&self, command: JobCommand) -> Result<(), Failure> {
        // Following would take a daemon that was never there for one that is restarting.
        self.client.call::<bool>(&Call::get(ALIVE, &())).await?;
        let queue = |state| Operation::Queue { state };
        match command {
            JobCommand::Ls { state } => {
                let mut jobs = self.jobs().await?;
                jobs.retain(|job| state.is_empty() || state.contains(&job.state));
                self.out.show(&jobs, || render::jobs(&jobs));
            }
            JobCommand::Show(on) => self.show_job(on.id).await?,
            JobCommand::Watch { id: Some(id) } => self.watch_job(id).await?,
            JobCommand::Watch { id: None } => self.watch_jobs().await?,
            JobCommand::Wait { on, timeout } => {
                let job = self.follow(on.id, timeout).await?;
                self.out.show(&job, || format!("Job {} is done.\n", job.id));
            }
            JobCommand::Cancel { on, how } => self.steer(on.id, Steering::Cancel, &how).await?,
            JobCommand::Retry { on, how } => {
                self.change(Operation::Retry { job: on.id }, how).await?
            }
            JobCommand::Priority { on, to, .. } => {
                self.steer(on.id, Steering::Priority(to), &How::default()).await?
            }
            JobCommand::Pause(JobOrQueue { id: Some(id), how }) => {
                self.steer(id, Steering::Pause, &how).await?
            }
            JobCommand::Resume(JobOrQueue { id: Some(id), how }) => {
                self.steer(id, Steering::Resume, &how).await?
            }
            JobCommand::Pause(on) => self.change(queue(QueueState::Paused), on.how).await?,
            JobCommand::Resume(on) => self.change(queue(QueueState::Open), on.how).await?,
            JobCommand::Drain(how) if how.detach || how.dry_run => {
                self.change(queue(QueueState::Draining), how).await?
            }
            JobCommand::Drain(how) => self.drain(how).await?,
            JobCommand::Locks => {
                let (contention, jobs): (Contention, _) =
                    (self.fetch(&Call::get(LOCKS, &())).await?, self.jobs().await?);
                self.out.show(&contention, || render::locks(&contention, &jobs));
            }
        }
        Ok(())
    }

    pub async fn jobs(&self) -> Result<Vec<Job>, Error> {
        self.fetch(&Call::get(JOBS, &JobQuery::default())).await
    }

    /// The job, and then its descendants.
    pub async fn family(&self, id: JobId) -> Result<Vec<Job>, Error> {
        self.fetch(&Call::get(JOBS, &JobQuery { id: Some(id), family: true })).await
    }

    pub async fn show_job(&self, id: JobId) -> Result<(), Error> {
        let family = self.family(id).await?;
        let (job, children) = family.split_first().ok_or_else(|| no_such_job(id))?;
        let mut value = json!(job);
        value["children"] = json!(children);
        self.out.show(&value, || render::job(job, children));
        Ok(())
    }

    /// A cancellation is waited for, as the job is at work until it has ended.
    pub async fn steer(&self, id: JobId, steering: Steering, how: &How) -> Result<(), Error> {
        self.submit(Operation::Steer { job: id, steering }, how).await?;
        let is_awaited = steering == Steering::Cancel && !how.detach && !how.dry_run;
        let job = self
            .until(id, how.timeout, |family| {
                family.first().filter(|it| !is_awaited || it.state.has_ended()).cloned()
            })
            .await?;
        self.out.show(&job, || match steering {
            _ if how.dry_run => {
                format!("Job {id} is {}. This is a plan; nothing was changed.\n", word(&job.state))
            }
            Steering::Priority(priority) => format!("Job {id} has priority {priority}.\n"),
            _ => format!("Job {id} is {}.\n", render::job_state(&job)),
        });
        Ok(())
    }

    async fn watch_job(&self, id: JobId) -> Result<(), Failure> {
        let (mut trail, mut last) = (Trail::default(), None);
        let ended = |family: &[Job]| {
            let (job, lines) = (family.first()?, trail.news(family));
            if last.replace(job.clone()).as_ref() != Some(job)
                || !(lines.is_empty() || self.out.json)
            {
                self.out.show(job, || lines.iter().map(|line| format!("{line}\n")).collect());
            }
            job.state.has_ended().then(|| job.clone())
        };
        let job = verdict(self.until(id, None, ended).await?)?;
        if !self.out.json {
            self.out.show(&job, || format!("Job {id} is done.\n"));
        }
        Ok(())
    }

    async fn watch_jobs(&self) -> Result<(), Error> {
        let rows = |jobs: Vec<Job>| jobs.into_iter().map(|it| (it.id, (render::job_line(&it), it)));
        let mut shown: BTreeMap<_, _> =
            rows(self.jobs().await?).filter(|(_, it)| it.1.state.has_ended()).collect();
        loop {
            if let Ok(Seen { value, .. }) =
                self.client.call(&Call::get(JOBS, &JobQuery::default())).await
            {
                let before = std::mem::replace(&mut shown, rows(value).collect());
                let changed =
                    shown.iter().filter(|(id, it)| before.get(id).is_none_or(|old| old.0 != it.0));
                changed.for_each(|(_, (line, job))| self.out.show(job, || line.clone()));
            }
            tokio::time::sleep(WATCH).await;
        }
    }

    async fn drain(&self, how: How) -> Result<(), Failure> {
        let own = self.submit(Operation::Queue { state: QueueState::Draining }, &how).await?.job;
        let emptied = within(how.timeout, async {
            while let Some(job) = self.jobs().await?.iter().find(|it| !it.state.has_ended()) {
                if Some(job.id) != own {
                    self.out.note(format_args!("waiting for {}", printable(&job.title())));
                }
                self.until(job.id, None, |family| {
                    family.first().filter(|it| it.state.has_ended()).map(drop)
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
        self.out.show(&json!({"queue": QueueState::Draining}), || {
            "The queue is empty, and takes no jobs until `drover job resume`.\n".into()
        });
        Ok(())
    }
}
