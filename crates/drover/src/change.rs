//! Commands that change something: each submits a job and follows it.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use drover_api::{Call, JOBS, JobQuery, LOCAL_STATUS, LOCAL_STOP, STATUS, Seen, ServiceQuery};
use drover_daemon::random_id;
use drover_model::*;
use serde_json::json;

use crate::args::How;
use crate::look::{POLL, within};
use crate::out::Failure;
use crate::{Session, files, planner, render};

/// How long a wait for a job outlasts an election, or a restart of the daemon.
const PATIENCE: Duration = Duration::from_secs(30);

fn question(operation: &Operation) -> Option<String> {
    match operation {
        Operation::Delete { specs } => {
            Some(format!("Delete {}? Services stop; their data stays.", listed(specs)))
        }
        Operation::Fence { host, confirm: false } => {
            Some(format!("Cut the power of {host}, with all that runs on it?"))
        }
        Operation::Fence { host, confirm: true } => Some(format!(
            "Is {host} really off? If it is not, its services will run twice and can destroy their data."
        )),
        Operation::Unprovision { services } | Operation::Purge { services } => {
            Some(format!("Stop {} and destroy the data for good?", listed(services)))
        }
        Operation::Scale { service, replicas, purge: true } => Some(format!(
            "Destroy the data of the instances of {service} from number {replicas} up?"
        )),
        Operation::Move { service, to: Some(host), force: true, .. } => {
            Some(format!("Promote {service} on {host}? Whatever that replica lacks is lost."))
        }
        Operation::Rebalance { .. } => {
            Some("Make these moves? Each stops an instance for a moment.".to_owned())
        }
        Operation::Planner(Bookkeeping::Release { key }) => {
            Some(format!("Free all the room that {key} holds?"))
        }
        _ => None,
    }
}

fn ask(question: &str) -> Result<(), Error> {
    let _ = write!(std::io::stderr(), "{question} [y/N] ");
    match std::io::stdin().lines().next() {
        Some(Ok(answer)) if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) => Ok(()),
        Some(Ok(_)) => Err(ErrorKind::Refused.because("you said no; nothing was changed")),
        _ => {
            let _ = writeln!(std::io::stderr());
            Err(ErrorKind::BadInput
                .because("there was no answer; nothing was changed")
                .help("add --yes to go ahead without being asked"))
        }
    }
}

impl Session {
    pub async fn submit(&self, operation: Operation, dry_run: bool) -> Result<Receipt, Error> {
        self.client
            .call(&Call::post(
                JOBS,
                &Submission { key: random_id(), who: String::new(), dry_run, operation },
            ))
            .await
    }

    pub async fn apply(&self, paths: &[PathBuf], how: How) -> Result<(), Failure> {
        let mut loaded = files::load(paths)?;
        let operation = Operation::Apply { specs: std::mem::take(&mut loaded.specs) };
        let changes = !how.dry_run;
        self.change(operation, how).await.map_err(|failure| files::locate(&loaded, failure))?;
        // Now is when a mistake in the fencing is cheapest to hear of.
        if changes
            && !self.out.json
            && let Ok(status) = self.client.call::<Status>(&Call::get(STATUS, &())).await
        {
            status.warnings.iter().for_each(|warning| self.out.note(render::warning(warning)));
        }
        Ok(())
    }

    pub async fn change(&self, operation: Operation, how: How) -> Result<(), Failure> {
        self.change_with(operation, how, json!({})).await
    }

    /// `answer` holds the JSON fields that the command has beyond those of every change.
    pub async fn change_with(
        &self,
        operation: Operation,
        how: How,
        mut answer: serde_json::Value,
    ) -> Result<(), Failure> {
        if let Some(question) = question(&operation).filter(|_| !how.yes && !how.dry_run) {
            // Nobody should be asked about something that would then be refused.
            self.submit(operation.clone(), true).await?;
            ask(&question)?;
        }
        let began = Instant::now();
        let unanswered = || {
            ErrorKind::Unavailable
                .because("the cluster did not answer in time")
                .help("the change may yet be stored; see `drover job ls`")
        };
        let Receipt { job, changes, steps, machines } =
            within(how.timeout, self.submit(operation, how.dry_run))
                .await
                .ok_or_else(unanswered)??;
        (answer["job"], answer["changes"], answer["steps"]) =
            (json!(null), json!(changes), json!(steps));
        let mut members = String::new();
        if !machines.is_empty() {
            (answer["machines"], members) = (json!(machines), planner::text(&machines));
        }
        let Some(id) = job else {
            let planned = (0..steps.len()).map(|index| render::step(&steps, index) + "\n");
            let text = render::changes(&changes) + &planned.collect::<String>();
            let text = || {
                let ending = if text.is_empty() {
                    "Nothing to change.\n"
                } else {
                    "This is a plan; nothing was changed.\n"
                };
                text + &members + ending
            };
            self.out.show(&answer, text);
            return Ok(());
        };
        if !self.out.json {
            self.out.show(&(), || render::changes(&changes));
        }
        let job = self
            .follow(
                id,
                how.timeout.map(|timeout| Span(timeout.0.saturating_sub(began.elapsed()))),
                how.detach,
            )
            .await?;
        answer["job"] = json!(job);
        self.out.show(&answer, || format!("{members}Job {id} is {}.\n", word(&job.state)));
        Ok(())
    }

    pub async fn wait_for_job(&self, id: JobId, timeout: Option<Span>) -> Result<(), Failure> {
        // `follow` would take a daemon that was never there for one that is restarting.
        self.client.call::<Status>(&Call::get(LOCAL_STATUS, &())).await?;
        let job = self.follow(id, timeout, false).await?;
        self.out.show(&job, || format!("Job {id} is done.\n"));
        Ok(())
    }

    /// Shows the job's steps as they come, until it ends or, when detached, has been seen once.
    pub async fn follow(
        &self,
        id: JobId,
        timeout: Option<Span>,
        detach: bool,
    ) -> Result<Job, Failure> {
        let (call, mut shown, mut answered) =
            (Call::get(JOBS, &JobQuery { id: Some(id) }), 0, Instant::now());
        let goes_on = format!("the job goes on; `drover job wait {id}` follows it");
        let ended = within(timeout, async {
            loop {
                match self.client.call::<Seen<Vec<Job>>>(&call).await {
                    Ok(Seen { stale: false, mut value }) => {
                        let job = value
                            .pop()
                            .ok_or(ErrorKind::BadInput.because(format!("there is no job {id}")))?;
                        let reached = if detach { 0 } else { job.steps.len().min(job.done + 1) };
                        (shown..reached)
                            .for_each(|index| self.out.note(render::step(&job.steps, index)));
                        (shown, answered) = (reached, Instant::now());
                        if detach || job.state != JobState::Running {
                            return Ok(job);
                        }
                    }
                    Err(error) if error.kind != ErrorKind::Unavailable => return Err(error),
                    _ if answered.elapsed() < PATIENCE => {}
                    Err(error) => return Err(error.help(&goes_on)),
                    Ok(_) => {
                        return Err(ErrorKind::Unavailable
                            .because("the cluster has lost its quorum")
                            .help(&goes_on));
                    }
                }
                tokio::time::sleep(POLL).await;
            }
        });
        let job = ended.await.ok_or(
            ErrorKind::Failed.because(format!("job {id} has not ended in time")).help(&goes_on),
        )??;
        let Some(why) = &job.error else { return Ok(job) };
        let help = match (&job.commands, job.operation.as_str()) {
            (Some(service), _) => format!("`drover why {service}` has more"),
            (None, "spec.apply") => {
                "the specs are stored all the same; `drover why SERVICE` has more".to_owned()
            }
            (None, _) => "`drover status` shows how things stand".to_owned(),
        };
        let refused =
            matches!(job.steps.get(job.done), Some(Step::ConfirmOff { .. } | Step::Book { .. }));
        let kind = if refused { ErrorKind::Refused } else { ErrorKind::Failed };
        Err(Failure { job: Some(job.clone().into()), ..kind.because(why).help(help).into() })
    }

    pub async fn stop_locally(&self, service: ServiceName, how: How) -> Result<(), Error> {
        let look = Call::get(LOCAL_STATUS, &());
        let mut call = if how.dry_run {
            look.clone()
        } else {
            Call::post(LOCAL_STOP, &ServiceQuery { service: service.clone() })
        };
        let stopped = within(how.timeout, async {
            loop {
                let status: Status =
                    self.client.call(&std::mem::replace(&mut call, look.clone())).await?;
                match status.services.into_iter().find(|here| here.name == service) {
                    None if how.dry_run => {
                        return Err(ErrorKind::Refused
                            .because(format!("{service} does not run on this host")));
                    }
                    Some(here) if how.dry_run || how.detach => return Ok(here.state),
                    Some(here) if here.state == State::Blocked => {
                        return Err(ErrorKind::Failed
                            .because(format!("{service} has not stopped: {}", here.reason)));
                    }
                    Some(here) if here.state != State::Stopped => tokio::time::sleep(POLL).await,
                    _ => return Ok(State::Stopped),
                }
            }
        });
        let state = stopped
            .await
            .ok_or(ErrorKind::Failed.because(format!("{service} is still stopping")))??;
        self.out.show(&json!({"service": service, "state": state}), || match how.dry_run {
            true => format!("{service} would be stopped on this host.\n"),
            false => format!("{service} is {} on this host. Once the cluster learns of it, it stays stopped until started.\n", word(&state)),
        });
        Ok(())
    }
}
