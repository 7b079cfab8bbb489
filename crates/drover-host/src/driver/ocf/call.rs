//! One call of an agent, and what its exit code means.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use drover_model::{Failure, Ocf, Secrets, Severity, printable};

use super::environment::{REASON_PREFIX, command};
use super::shims::{Interruption, Lifeline};
use crate::driver::Presence;
use crate::os::child::{Ending, Run};
use crate::os::output::{Capture, QUOTED_BYTES, tail};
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
    /// The agent was killed, since it asked something that no Pacemaker shim can answer.
    pub was_unanswered: bool,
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
    let log = context.log();
    let secrets = &context.task.secrets;
    let mut command = command(spec, context, interval)?;
    command.arg(action).env("OCF_RESKEY_CRM_meta_name", action);
    if action == "validate-all" {
        // At the default level, an agent checks its parameters but not the host.
        command.env("OCF_CHECK_LEVEL", "10");
    }
    let setup = match action {
        "start" | "migrate_from" => context.leader_setup(),
        "promote" if spec.promote => context.limited_setup(),
        _ => context.setup(),
    }?;
    let lifeline = Lifeline::attach(context, &mut command)?;
    let capture = Capture::in_folder(context.state.folder()).or_else(|_| Capture::in_memory())?;
    // The agent's daemons may have printed something since the last call.
    log.absorb(&capture, secrets);

    let name = format!("{} {action}", spec.agent);
    let run = Run { name: name.clone(), command, setup, capture };
    let finished = context.finish_unless(run, || lifeline.interruption().is_some())?;
    let mut failure = finished.failure(secrets);
    log.absorb(&finished.capture, secrets);

    // An agent that has exited all the same did so without its answer.
    if let Some((interruption, question)) = lifeline.interruption() {
        let was_unanswered = interruption == Interruption::Unanswered;
        let failure = Failure {
            summary: format!(
                "{name} was ended, as it got no answer to {}",
                question_in(question, secrets)
            ),
            severity: if was_unanswered { Severity::Hard } else { Severity::Soft },
            exit_code: None,
            ..failure
        };
        return Ok(Answer {
            code: None,
            failure,
            lacked_the_cluster: !was_unanswered,
            was_unanswered,
        });
    }
    if let Some(code) = finished.code() {
        let (meaning, severity) = meaning(code);
        let mut lines = failure.stderr.lines().rev();
        let reason = lines.find_map(|line| line.strip_prefix(REASON_PREFIX)).unwrap_or(meaning);
        failure.summary = format!("{}: {}", failure.summary, with_safe_remedy(reason));
        failure.severity = severity;
    }
    let code = match &finished.ending {
        Ending::CouldNotRun(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Some(NOT_INSTALLED)
        }
        Ending::CouldNotRun(_) if failure.severity == Severity::Hard => Some(NO_PERMISSION),
        _ => finished.code(),
    };
    Ok(Answer { code, failure, lacked_the_cluster: false, was_unanswered: false })
}

/// The `pgsql` agent advises removing its lock, which would start a copy that may have diverged.
fn with_safe_remedy(reason: &str) -> &str {
    if reason.contains("PGSQL.lock file to force start") {
        "its data may have diverged, so copy it afresh from the primary"
    } else {
        reason
    }
}

/// Reads the question that a shim wrote down, with secrets masked. On a full disk there may be
/// none.
fn question_in(path: PathBuf, secrets: &Secrets) -> String {
    let written = File::open(path).map(|file| tail(&file, QUOTED_BYTES, secrets));
    let line = written.ok().filter(|text| !text.is_empty()).map(|text| printable(&text));
    line.unwrap_or_else(|| "a question about the cluster".into())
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
