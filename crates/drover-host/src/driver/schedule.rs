//! Programs that run in the background on a schedule, for tasks and copies.
//!
//! Each check of the resource moves them on, and all that is known of them lies in its state folder.
//! A shell stays with each run to record its exit code, so that a restart of the daemon loses none.

use std::fs::File;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use drover_model::{Cron, Failure, ScheduledRun, Span, time_zone};
use jiff::Timestamp;

use crate::clock::{Deadline, uptime};
use crate::failure::{OrFail, fatal};
use crate::os::kill::kill_session;
use crate::os::launch::Setup;
use crate::os::process::ProcessId;
use crate::resource::{Context, Launch};

/// Its standard input is the file for the code. The program comes as arguments, never as script.
const RECORDER: &str = r#"(exec "$@") </dev/null; echo $? >&0"#;
/// The most minutes that one check looks back for a time that `cron` named.
const MOST_MISSED: i64 = 32 * 24 * 60;
const USUAL_TIMEOUT: Span = Span::seconds(3600);

/// Holds the time of the start, and so marks that there was one.
const STARTED: &str = "started";

pub struct Schedule<'a> {
    pub every: Span,
    /// It takes the place of `every`.
    pub cron: Option<&'a str>,
    pub time_zone: Option<&'a str>,
    pub timeout: Option<Span>,
}

/// Uptime in milliseconds for `every` and timeouts, and the minute of the wall clock for `cron`.
#[derive(Clone, Copy)]
struct Moment {
    millis: u64,
    minute: i64,
}

impl Moment {
    fn now() -> Self {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { millis: uptime().as_millis() as u64, minute: (wall.as_secs() / 60) as i64 }
    }

    fn read(context: Context, name: &str) -> Option<Self> {
        let text = context.state.read(name)?;
        let (millis, minute) = text.split_once(' ')?;
        Some(Self { millis: millis.parse().ok()?, minute: minute.parse().ok()? })
    }

    fn write(self, context: Context, name: &str) -> Result<(), Failure> {
        context
            .state
            .write(name, &format!("{} {}", self.millis, self.minute))
            .or_cannot("record the time")
    }

    fn age(self) -> Duration {
        uptime().saturating_sub(Duration::from_millis(self.millis))
    }
}

pub fn start(context: Context) -> Result<(), Failure> {
    if is_started(context) { Ok(()) } else { Moment::now().write(context, STARTED) }
}

pub fn is_started(context: Context) -> bool {
    context.state.has(STARTED)
}

pub fn stop(context: Context) {
    context.state.forget(STARTED);
}

/// A series of runs, of which no two overlap.
pub struct Lane<'a> {
    pub context: Context<'a>,
    /// Unique within the resource, and fit for a file name.
    pub key: String,
    /// What failures call a run.
    pub name: String,
    /// The exit codes of a run that worked.
    pub good_codes: &'a [i32],
}

impl Lane<'_> {
    /// Settles a run that is over or overdue, and begins one that is due.
    pub fn advance(
        &self,
        schedule: &Schedule,
        prepare: impl FnOnce(Setup) -> Result<Launch, Failure>,
    ) -> Result<(), Failure> {
        let timeout = schedule.timeout.unwrap_or(USUAL_TIMEOUT);
        let began = Moment::read(self.context, &self.file("began"));
        if self.is_running()? && began.is_some_and(|began| began.age() >= timeout.0) {
            self.abort(&format!("timed out after {timeout}"))?;
        }
        if !self.is_running()? {
            self.settle();
            if self.is_due(schedule, began)? {
                self.begin(prepare);
            }
        }
        Ok(())
    }

    /// Begins a run now, unless one is under way.
    pub fn hasten(
        &self,
        prepare: impl FnOnce(Setup) -> Result<Launch, Failure>,
    ) -> Result<(), Failure> {
        if !self.is_running()? {
            self.settle();
            self.begin(prepare);
        }
        Ok(())
    }

    /// A run that cannot begin is one that failed.
    pub fn begin(&self, prepare: impl FnOnce(Setup) -> Result<Launch, Failure>) {
        if let Err(failure) = self.launch(prepare) {
            self.record(Some(failure));
        }
    }

    /// Waits for the run under way, and ends it at the deadline.
    pub fn finish(&self, deadline: Deadline) -> Result<(), Failure> {
        let mut pace = deadline.pace();
        while self.is_running()? {
            if !pace.again() {
                return self.abort("was cut short by a stop");
            }
        }
        self.settle();
        Ok(())
    }

    /// Ends the run under way, without a verdict on it.
    pub fn kill(&self) -> Result<(), Failure> {
        if let Some(recorder) = self.recorder()? {
            let left = kill_session(recorder, self.context.deadline).or_cannot("end the run")?;
            if !left.is_empty() {
                return Err(Failure::new(format!("{} survived SIGKILL", self.name)));
            }
        }
        // What runs in a container is no kin of the recorder.
        let resource = &self.context.task.resource;
        if resource.inside.is_some() && resource.driver.surroundings().is_some() {
            self.context.family.kill(self.context.deadline)?;
        }
        self.context.state.forget(&self.file("code"));
        Ok(())
    }

    fn abort(&self, why: &str) -> Result<(), Failure> {
        self.kill().map(|()| self.record(Some(Failure::new(format!("{} {why}", self.name)))))
    }

    fn file(&self, what: &str) -> String {
        format!("run-{}-{what}", self.key)
    }

    fn recorder(&self) -> Result<Option<ProcessId>, Failure> {
        let listed = ProcessId::listed_in(&self.context.state.folder().join(self.file("pid")));
        Ok(listed.or_cannot("read the pid file")?.pop())
    }

    fn is_running(&self) -> Result<bool, Failure> {
        self.recorder()?.map_or(Ok(false), ProcessId::is_running).or_cannot("look at the run")
    }

    fn is_due(&self, schedule: &Schedule, began: Option<Moment>) -> Result<bool, Failure> {
        let Some(last) = began.or_else(|| Moment::read(self.context, STARTED)) else {
            return Ok(false);
        };
        let Some(cron) = schedule.cron else { return Ok(last.age() >= schedule.every.0) };
        let cron = cron.parse::<Cron>().map_err(fatal)?;
        let zone = time_zone(schedule.time_zone).map_err(fatal)?;
        let now = Moment::now().minute;
        Ok((last.minute.max(now - MOST_MISSED) + 1..=now)
            .any(|minute| cron.matches_in(minute, &zone)))
    }

    fn launch(
        &self,
        prepare: impl FnOnce(Setup) -> Result<Launch, Failure>,
    ) -> Result<(), Failure> {
        let context = self.context;
        Moment::now().write(context, &self.file("began"))?;
        let Launch { name, command: program, setup } = prepare(context.limited_setup()?)?;
        let create = |what| {
            File::create(context.state.folder().join(self.file(what))).or_cannot("record the run")
        };
        let setup = Setup { ledgers: vec![create("pid")?], must_be_recorded: true, ..setup };
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", RECORDER, "drover"])
            .arg(program.get_program())
            .args(program.get_args());
        command
            .env_clear()
            .envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
            .current_dir(program.get_current_dir().unwrap_or("/".as_ref()))
            .stdin(create("code")?);
        Launch { name, command, setup }.spawn(context, |_, _| ())
    }

    /// Turns the exit code of a run that has ended into a verdict.
    fn settle(&self) {
        let Some(code) = self.context.state.read(&self.file("code")) else { return };
        let exit_code = code.trim().parse().ok();
        let summary = match exit_code {
            Some(code) => format!("{} exited with code {code}", self.name),
            None => format!("{} was killed", self.name),
        };
        let has_failed = !exit_code.is_some_and(|code| self.good_codes.contains(&code));
        self.record(has_failed.then(|| {
            let stderr = self.context.log().tail(&self.context.task.secrets);
            Failure { exit_code, stderr, ..Failure::new(summary) }
        }));
    }

    fn record(&self, failure: Option<Failure>) {
        let state = self.context.state;
        if let Err(error) = self.context.add_run(self.ended_run(failure.as_ref())) {
            self.context.log().warn(&error);
        }
        match failure {
            Some(failure) => {
                state.forget(&self.file("worked"));
                self.context.log().note(&failure.summary);
                let text = serde_json::to_string(&failure).unwrap_or_default();
                // A full disk takes no text, but still an empty file.
                let name = self.file("failure");
                let _ = state.write(&name, &text).or_else(|_| state.mark(&name));
            }
            None => {
                let _ = state.mark(&self.file("worked"));
                state.forget(&self.file("failure"));
            }
        }
        state.forget(&self.file("code"));
    }

    fn ended_run(&self, failure: Option<&Failure>) -> ScheduledRun {
        let Context { site, task, state, .. } = self.context;
        let now = SystemTime::now();
        let began = now
            - Moment::read(self.context, &self.file("began")).map(Moment::age).unwrap_or_default();
        // The check that finds a run over may come well after its end.
        let code =
            state.folder().join(self.file("code")).metadata().ok().filter(|file| file.len() > 0);
        let ended = code.and_then(|file| file.modified().ok()).unwrap_or(now);
        ScheduledRun {
            host: site.host.clone(),
            instance: task.instance.number,
            resource: task.resource.name.clone(),
            began: Timestamp::try_from(began).unwrap_or_default(),
            seconds: ended.duration_since(began).unwrap_or_default().as_millis() as f64 / 1000.0,
            failure: failure.map(|failure| failure.summary.clone()),
        }
    }

    /// How the last run to end did so.
    pub fn verdict(&self) -> Option<Result<(), Failure>> {
        let state = self.context.state;
        let Some(text) = state.read(&self.file("failure")) else {
            return state.has(&self.file("worked")).then_some(Ok(()));
        };
        let unexplained = |_| Failure::new(format!("{} failed", self.name));
        Some(Err(serde_json::from_str(&text).unwrap_or_else(unexplained)))
    }

    /// Keeps an earlier run that worked from passing for the next one.
    pub fn forget_verdict(&self) {
        self.context.state.forget(&self.file("worked"));
        self.context.state.forget(&self.file("failure"));
    }
}
