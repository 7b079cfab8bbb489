//! Follows a job and its children, through elections and restarts of the daemon.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use drover_api::{Call, JOBS, JobQuery, MaybeStale};
use drover_model::{
    Error, ErrorKind, Job, JobId, OperationKind, Span, SpecId, Stage, Step, printable,
};

use crate::look::{POLL, within};
use crate::out::Failure;
use crate::{Session, render};

const PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_POLL: Duration = Duration::from_millis(250);

/// What has been printed of each job so far.
#[derive(Default)]
pub struct Trail(BTreeMap<JobId, Shown>);

#[derive(Default)]
struct Shown {
    steps: usize,
    notes: u64,
    waits: Option<String>,
}

impl Trail {
    /// The lines not yet printed. Lines of child jobs name their job.
    pub fn news(&mut self, family: &[Job]) -> Vec<String> {
        let mut all = Vec::new();
        for (index, job) in family.iter().enumerate() {
            let shown = self.0.entry(job.id).or_default();
            let mut lines = Vec::new();
            if std::mem::replace(&mut shown.waits, job.waits.clone()) != job.waits {
                let who = if index == 0 { format!("job {} is ", job.id) } else { String::new() };
                lines
                    .extend(job.waits.iter().map(|why| format!("{who}queued: {}", printable(why))));
            }
            let is_at_work = job.stage == Stage::Working || job.step().is_some();
            let reached = job.steps.len().min(job.done + usize::from(is_at_work));
            let mut notes = job.log.iter().filter(|note| note.number > shown.notes).peekable();
            for step in shown.steps..=reached.max(shown.steps) {
                lines.extend(
                    std::iter::from_fn(|| {
                        notes.next_if(|note| note.step < step || step >= reached)
                    })
                    .map(render::note),
                );
                lines.extend(
                    (step < reached && !job.dry_run).then(|| render::step(&job.steps, step)),
                );
            }
            shown.steps = reached.max(shown.steps);
            shown.notes = job.log.last().map_or(0, |note| note.number);
            all.extend(lines.into_iter().map(|line| {
                if index == 0 { line } else { format!("  job {}: {}", job.id, line.trim_start()) }
            }));
        }
        all
    }
}

/// A line on a terminal that shows that long work is going on.
struct Ticker {
    began: Option<Instant>,
    shown: String,
}

impl Ticker {
    fn new() -> Self {
        Self { began: std::io::stderr().is_terminal().then(Instant::now), shown: String::new() }
    }

    fn tick(&mut self, family: &[Job]) {
        let Some(seconds) =
            self.began.map(|instant| instant.elapsed().as_secs()).filter(|seconds| *seconds >= 2)
        else {
            return;
        };
        let [done, all] = [|job: &Job| job.done, |job: &Job| job.steps.len()]
            .map(|count| family.iter().map(count).sum::<usize>());
        self.show(format!("{done} of {all} steps done after {}", Span::seconds(seconds)));
    }

    fn clear(&mut self) {
        self.show(String::new());
    }

    fn show(&mut self, line: String) {
        if line != self.shown {
            let _ = write!(std::io::stderr(), "\r{:1$}\r{line}", "", self.shown.len());
            self.shown = line;
        }
    }
}

/// Looks at the job and its descendants until `look` finds what it wants.
pub async fn until<T>(
    session: &Session,
    id: JobId,
    timeout: Option<Span>,
    mut look: impl FnMut(&[Job]) -> Option<T>,
) -> Result<T, Error> {
    let call = Call::get(JOBS, &JobQuery { id: Some(id), family: true });
    let began = Instant::now();
    let mut answered = Instant::now();
    let goes_on = format!("the job goes on; `drover job wait {id}` follows it");
    let found = within(timeout, async {
        loop {
            match session.client.call::<MaybeStale<Vec<Job>>>(&call).await {
                Ok(MaybeStale { stale: false, value }) if value.is_empty() => {
                    return Err(no_such_job(id));
                }
                Ok(MaybeStale { stale: false, value }) => match look(&value) {
                    Some(found) => return Ok(found),
                    None => answered = Instant::now(),
                },
                Err(error) if error.kind != ErrorKind::Unavailable => return Err(error),
                _ if answered.elapsed() < PATIENCE => {}
                Err(error) => return Err(error.help(&goes_on)),
                Ok(_) => {
                    return Err(ErrorKind::Unavailable
                        .because("the cluster has lost its quorum")
                        .help(&goes_on));
                }
            }
            tokio::time::sleep((began.elapsed() / 50).clamp(POLL, SLOWEST_POLL)).await;
        }
    });
    found.await.ok_or(
        ErrorKind::Failed.because(format!("job {id} has not ended in time")).help(&goes_on),
    )?
}

/// Shows the job's steps and notes as they come, until it ends.
pub async fn follow(session: &Session, id: JobId, timeout: Option<Span>) -> Result<Job, Failure> {
    let mut trail = Trail::default();
    let mut ticker = Ticker::new();
    let ended = |family: &[Job]| {
        trail.news(family).into_iter().for_each(|line| {
            ticker.clear();
            session.out.note(line)
        });
        ticker.tick(family);
        family.first().filter(|job| job.state.has_ended()).cloned()
    };
    let job = until(session, id, timeout, ended).await;
    ticker.clear();
    verdict(job?)
}

pub fn no_such_job(id: JobId) -> Error {
    ErrorKind::BadInput.because(format!("there is no job {id}")).or_see("drover job ls")
}

/// An error for a job that has failed or was cancelled.
pub fn verdict(job: Job) -> Result<Job, Failure> {
    let Some(why) = job.error.as_ref().filter(|_| job.state.has_ended()) else { return Ok(job) };
    let help = match (&job.commands, &job.operation) {
        _ if job.stage != Stage::Working => "nothing was changed".to_owned(),
        (Some(service), _) => format!("`drover why {service}` has more"),
        (None, OperationKind::SpecApply) if job.request.is_some() => {
            let services: Vec<_> = job.objects.iter().filter_map(SpecId::service).collect();
            let service = if let [only] = services[..] { only.as_str() } else { "SERVICE" };
            format!("the specs are stored all the same; `drover why {service}` has more")
        }
        (None, _) => format!(
            "`drover job show {}` has more, and `drover status` shows how things stand",
            job.id
        ),
    };
    let is_refused =
        matches!(job.steps.get(job.done), Some(Step::ConfirmOff { .. } | Step::Assign { .. }));
    let kind = if is_refused && job.stage == Stage::Working {
        ErrorKind::Refused
    } else {
        ErrorKind::Failed
    };
    let error = job.refusal.as_deref().cloned().unwrap_or_else(|| kind.because(why).help(help));
    Err(Failure { job: Some(job.into()), ..error.into() })
}
