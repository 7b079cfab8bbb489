//! A resource agent that follows the OCF API, version 1.1.
//!
//! An agent's word alone is weak proof. Some, `pgsql` among them, answer `stop` with success and
//! `monitor` with "not running" whenever their validation fails. So a copy that we started counts
//! as down only when its processes are gone, and one that we found running, whose processes we do
//! not know, only when `validate-all` passes too.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use drover_model::{Failure, LogLimits, Ocf, ResourceName, Severity};
use rustix::process::geteuid;

use super::{Driver, Presence};
use crate::failure::{OrFail, fatal, reveal};
use crate::os::child::{Ending, Run};
use crate::os::output::Capture;
use crate::resource::Context;

const SUCCESS: i32 = 0;
const BAD_ARGUMENTS: i32 = 2;
const UNIMPLEMENTED: i32 = 3;
const NO_PERMISSION: i32 = 4;
const NOT_INSTALLED: i32 = 5;
const NOT_CONFIGURED: i32 = 6;
const NOT_RUNNING: i32 = 7;
const PROMOTED: i32 = 8;
const FAILED_PROMOTED: i32 = 9;
const DEGRADED: i32 = 190;
const DEGRADED_PROMOTED: i32 = 191;

const REASON_PREFIX: &str = "ocf-exit-reason:";
/// Marks that the resource has run here since the last stop.
const HAS_RUN: &str = "has-run";
/// Marks that it ran before we tried to start it.
const FOUND_RUNNING: &str = "found-running";

impl Driver for Ocf {
    fn start(&self, context: Context) -> Result<(), Failure> {
        let answer = call(self, context, "start", Duration::ZERO)?;
        match answer.code {
            Some(SUCCESS | DEGRADED) => context.state.mark(HAS_RUN).or_cannot("record the start"),
            _ => Err(answer.failure),
        }
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        let answer = call(self, context, "stop", Duration::ZERO)?;
        if answer.code == Some(SUCCESS) { Ok(()) } else { Err(answer.failure) }
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        let has_run = context.state.has(HAS_RUN);
        // A resource that the agent has refused from the first must not block its own removal.
        let is_down = |answer: &Answer| match answer.code {
            Some(NOT_RUNNING) => true,
            Some(BAD_ARGUMENTS | NOT_INSTALLED | NOT_CONFIGURED) => !has_run,
            Some(UNIMPLEMENTED | NO_PERMISSION) => !has_run && context.start_was_tried(),
            _ => false,
        };
        if !has_run
            && command(self, context, Duration::ZERO)
                .is_err_and(|why| why.severity == Severity::Fatal)
        {
            return Ok(());
        }
        if !is_down(&monitor(self, context, Duration::ZERO)?) {
            // With its processes dead, the agent may now get as far as clearing up.
            let _ = self.stop(context);
            let answer = monitor(self, context, Duration::ZERO)?;
            if answer.is_running() {
                return Err(Failure::new(format!("{} says it is still running", self.agent)));
            } else if !is_down(&answer) {
                return Err(answer.failure);
            }
        }
        ensure_credible(self, context)
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        let answer = monitor(self, context, Duration::ZERO)?;
        match answer.code {
            Some(NOT_INSTALLED) if !context.state.has(HAS_RUN) => Ok(Presence::Absent(None)),
            Some(NOT_RUNNING) => ensure_credible(self, context).and(answer.presence()),
            _ => answer.presence(),
        }
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        // An interval of zero would tell the agent that this is a probe.
        let interval = context.task.resource.check.interval.0.max(Duration::from_millis(1));
        monitor(self, context, interval)?.presence()
    }

    fn knows_when_absent(&self) -> bool {
        false
    }
}

struct Answer {
    /// The exit code. An agent that is missing gives `NOT_INSTALLED`.
    code: Option<i32>,
    /// What to report if that is not the code that was wanted.
    failure: Failure,
}

impl Answer {
    fn is_running(&self) -> bool {
        matches!(self.code, Some(SUCCESS | PROMOTED | DEGRADED | DEGRADED_PROMOTED))
    }

    fn presence(self) -> Result<Presence, Failure> {
        match self.code {
            _ if self.is_running() => Ok(Presence::Running),
            Some(NOT_RUNNING) => {
                let gave_reason = self.failure.stderr.contains(REASON_PREFIX);
                Ok(Presence::Absent(gave_reason.then_some(self.failure)))
            }
            _ => Err(self.failure),
        }
    }
}

fn monitor(spec: &Ocf, context: Context, interval: Duration) -> Result<Answer, Failure> {
    let answer = call(spec, context, "monitor", interval)?;
    if answer.is_running() {
        let _ = context.state.mark(HAS_RUN);
        if !context.start_was_tried() {
            let _ = context.state.mark(FOUND_RUNNING);
        }
    }
    Ok(answer)
}

/// Fails if "not running" may only mean that the agent has lost sight of a copy that we found.
fn ensure_credible(spec: &Ocf, context: Context) -> Result<(), Failure> {
    if !context.state.has(FOUND_RUNNING) {
        return Ok(());
    }
    let Answer { code, failure } = call(spec, context, "validate-all", Duration::ZERO)?;
    if matches!(code, Some(SUCCESS | UNIMPLEMENTED)) {
        return Ok(());
    }
    Err(Failure { summary: format!("it may still be running, as {}", failure.summary), ..failure })
}

fn call(spec: &Ocf, context: Context, action: &str, interval: Duration) -> Result<Answer, Failure> {
    let (log, secrets) = (context.log(), &context.task.secrets);
    let mut command = command(spec, context, interval)?;
    command.arg(action).env("OCF_RESKEY_CRM_meta_name", action);
    let setup = if action == "start" { context.leader_setup() } else { context.setup() }?;
    let capture = Capture::in_folder(context.state.folder()).or_else(|_| Capture::in_memory())?;
    // The agent's daemons may have printed something since the last call.
    log.absorb(&capture, secrets);

    let name = format!("{} {action}", spec.agent);
    let finished = context.finish(Run { name, command, setup, capture })?;
    let mut failure = finished.failure(secrets);
    log.absorb(&finished.capture, secrets);
    log.limit(&LogLimits::default());

    if let Some(code) = finished.code() {
        let (meaning, severity) = meaning(code);
        let mut lines = failure.stderr.lines().rev();
        let reason = lines.find_map(|line| line.strip_prefix(REASON_PREFIX)).unwrap_or(meaning);
        failure.summary = format!("{}: {reason}", failure.summary);
        failure.severity = severity;
    }
    let code = match &finished.ending {
        Ending::CouldNotRun(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Some(NOT_INSTALLED)
        }
        Ending::CouldNotRun(_) if failure.severity == Severity::Hard => Some(NO_PERMISSION),
        _ => finished.code(),
    };
    Ok(Answer { code, failure })
}

fn meaning(code: i32) -> (&'static str, Severity) {
    match code {
        BAD_ARGUMENTS => ("its parameters do not suit this host", Severity::Hard),
        UNIMPLEMENTED => ("the agent lacks this action", Severity::Hard),
        NO_PERMISSION => ("insufficient privilege", Severity::Hard),
        NOT_INSTALLED => ("something that it needs is not installed", Severity::Hard),
        NOT_CONFIGURED => ("its parameters are invalid", Severity::Fatal),
        NOT_RUNNING => ("not running", Severity::Soft),
        PROMOTED => ("running as promoted", Severity::Soft),
        FAILED_PROMOTED => ("failed while promoted", Severity::Soft),
        DEGRADED | DEGRADED_PROMOTED => ("running, but degraded", Severity::Soft),
        _ => ("unspecified error", Severity::Soft),
    }
}

fn root() -> PathBuf {
    env::var_os("OCF_ROOT").unwrap_or("/usr/lib/ocf".into()).into()
}

pub fn path(provider: &str, kind: &str) -> PathBuf {
    root().join("resource.d").join(provider).join(kind)
}

fn command(spec: &Ocf, context: Context, interval: Duration) -> Result<Command, Failure> {
    // A well-formed name cannot lead out of the agents' folder.
    let is_name = |part: &str| part.parse::<ResourceName>().is_ok();
    let parts =
        spec.agent.split_once(':').filter(|(provider, kind)| is_name(provider) && is_name(kind));
    let (provider, kind) =
        parts.ok_or_else(|| fatal(format!("{:?} is not provider:type", spec.agent)))?;
    let mut command = context.command(path(provider, kind));
    for (name, value) in &spec.params {
        let value = reveal(value, &context.task.secrets)?;
        if name.contains(['=', '\0']) || value.contains('\0') {
            return Err(fatal(format!("the parameter {name:?} cannot be put in the environment")));
        }
        command.env(format!("OCF_RESKEY_{name}"), value);
    }
    command
        .env("OCF_ROOT", root())
        .env("OCF_RA_VERSION_MAJOR", "1")
        .env("OCF_RA_VERSION_MINOR", "1")
        .env("OCF_RESOURCE_PROVIDER", provider)
        .env("OCF_RESOURCE_TYPE", kind)
        .env("OCF_RESOURCE_INSTANCE", context.task.agent_name())
        .env("OCF_EXIT_REASON_PREFIX", REASON_PREFIX)
        .env("OCF_RESKEY_CRM_meta_timeout", context.deadline.left().as_millis().to_string())
        .env("OCF_RESKEY_CRM_meta_interval", interval.as_millis().to_string())
        .env("OCF_RESKEY_CRM_meta_on_node", context.site.host.as_str())
        .env("HA_RSCTMP", scratch_folder(context));
    Ok(command)
}

/// Where agents keep their state: the usual place if we may use it, so that an agent run by hand
/// agrees with us.
fn scratch_folder(context: Context) -> PathBuf {
    let usual = Path::new("/run/resource-agents");
    let make_usual = || DirBuilder::new().recursive(true).mode(0o1755).create(usual).is_ok();
    let folder = match env::var_os("HA_RSCTMP") {
        Some(chosen) => chosen.into(),
        None if geteuid().is_root() && make_usual() => usual.to_owned(),
        None => context.site.run_dir.join("resource-agents"),
    };
    // An agent that needs it will say so.
    let _ = fs::create_dir_all(&folder);
    folder
}
