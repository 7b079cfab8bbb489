//! One call of an agent, and what its exit code means.

use std::time::Duration;

use drover_model::{Failure, LogLimits, Ocf, Severity};

use super::environment::{REASON_PREFIX, command};
use super::stand_ins::GAVE_UP;
use crate::driver::Presence;
use crate::os::child::{Ending, Run};
use crate::os::output::Capture;
use crate::resource::Context;

pub const SUCCESS: i32 = 0;
pub const BAD_ARGUMENTS: i32 = 2;
pub const UNIMPLEMENTED: i32 = 3;
pub const NO_PERMISSION: i32 = 4;
pub const NOT_INSTALLED: i32 = 5;
pub const NOT_CONFIGURED: i32 = 6;
pub const NOT_RUNNING: i32 = 7;
pub const PROMOTED: i32 = 8;
pub const FAILED_PROMOTED: i32 = 9;
pub const DEGRADED: i32 = 190;
pub const DEGRADED_PROMOTED: i32 = 191;

pub struct Answer {
    /// The exit code. An agent that is missing gives `NOT_INSTALLED`.
    pub code: Option<i32>,
    /// What to report if that is not the code that was wanted.
    pub failure: Failure,
    /// A check was cut short, since the agent had a question that the cluster did not answer.
    pub lacked_the_cluster: bool,
}

impl Answer {
    pub fn is_running(&self) -> bool {
        matches!(self.code, Some(SUCCESS | PROMOTED | DEGRADED | DEGRADED_PROMOTED))
    }

    pub fn is_promoted(&self) -> bool {
        matches!(self.code, Some(PROMOTED | DEGRADED_PROMOTED))
    }

    /// The standard has one code for this, but some agents give the other.
    pub fn is_unknown_action(&self) -> bool {
        matches!(self.code, Some(UNIMPLEMENTED | BAD_ARGUMENTS))
    }

    pub fn success(self) -> Result<(), Failure> {
        if self.code == Some(SUCCESS) { Ok(()) } else { Err(self.failure) }
    }

    pub fn presence(self) -> Result<Presence, Failure> {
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

pub fn call(
    spec: &Ocf,
    context: Context,
    action: &str,
    interval: Duration,
) -> Result<Answer, Failure> {
    let (log, secrets) = (context.log(), &context.task.secrets);
    let mut command = command(spec, context, interval)?;
    command.arg(action).env("OCF_RESKEY_CRM_meta_name", action);
    if action == "validate-all" {
        // At the default level, an agent checks its parameters but not the host.
        command.env("OCF_CHECK_LEVEL", "10");
    }
    let setup = match action {
        "start" | "migrate_from" => context.leader_setup(),
        _ => context.setup(),
    }?;
    context.state.forget(GAVE_UP);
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
    Ok(Answer { code, failure, lacked_the_cluster: code.is_none() && context.state.has(GAVE_UP) })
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
