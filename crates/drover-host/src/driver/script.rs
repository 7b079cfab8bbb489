//! Something that a user's commands start, stop and check, or an LSB init script.
//!
//! As with an OCF agent, a script's word alone is weak proof: it is down only when the processes
//! that its start left are gone too.

use drover_model::{Failure, Script, Severity};

use super::{Driver, Presence, container};
use crate::failure::{OrFail, means_not_run};
use crate::os::child::Ending;
use crate::resource::{Context, Launch};

/// Marks that it has been started, or seen running, since the last stop.
const HAS_RUN: &str = "has-run";
/// From here on, codes are those of a shell that could not run its command, or saw it killed.
const SHELL_CODES: i32 = 126;

impl Driver for Script {
    fn start(&self, context: Context) -> Result<(), Failure> {
        if let Ok(Presence::Running) = self.probe(context) {
            return Ok(());
        }
        let words = words(self, &self.start, "start").unwrap_or_default();
        let started =
            Launch::program(context, &words, context.leader_setup()?)?.run_logged(context);
        started.map_err(|failure| match failure.exit_code {
            // Bad arguments, not implemented, no privilege, not installed, not configured.
            Some(2..=6) if self.lsb.is_some() => Failure { severity: Severity::Hard, ..failure },
            _ => failure,
        })?;
        context.state.mark(HAS_RUN).or_cannot("record the start")
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        let Some(words) = words(self, &self.stop, "stop") else { return Ok(()) };
        Launch::program(context, &words, context.setup()?)?.run_logged(context)?;
        context.state.forget(HAS_RUN);
        Ok(())
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        context.collect_output();
        if self.check.is_none() && self.lsb.is_none() {
            // Only its stop command can say that what its start did has been undone.
            let is_owed = self.stop.is_some() && context.state.has(HAS_RUN);
            let is_owed = is_owed && !container::home_is_gone(context)?;
            return if is_owed {
                Err(Failure::new("it has no `check` to show that it stopped"))
            } else {
                Ok(())
            };
        }
        match self.probe(context)? {
            Presence::Running => Err(Failure::new("its check says that it is still running")),
            Presence::Absent(_) => Ok(()),
        }
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        match status(self, context) {
            // What cannot even be asked on this host must not block its own removal.
            Err(why) if why.severity != Severity::Soft && !context.state.has(HAS_RUN) => {
                Ok(Presence::Absent(None))
            }
            presence => presence,
        }
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        context.collect_output();
        status(self, context)
    }

    fn knows_when_absent(&self) -> bool {
        false
    }
}

fn words(spec: &Script, own: &Option<Vec<String>>, action: &str) -> Option<Vec<String>> {
    spec.lsb.as_ref().map(|script| vec![script.clone(), action.to_owned()]).or(own.clone())
}

fn status(spec: &Script, context: Context) -> Result<Presence, Failure> {
    let Some(words) = words(spec, &spec.check, "status") else {
        return Ok(Presence::of(context.state.has(HAS_RUN)));
    };
    let launch = Launch::program(context, &words, context.setup()?);
    let finished = launch.map_err(|why| Failure { inconclusive: true, ..why })?.run(context)?;
    let failure = finished.failure(&context.task.secrets);
    match finished.code() {
        Some(0) => {
            let _ = context.state.mark(HAS_RUN);
            Ok(Presence::Running)
        }
        _ if matches!(finished.ending, Ending::Cancelled | Ending::TimedOut(_)) => Err(failure),
        _ if container::home_is_gone(context)? => Ok(Presence::Absent(Some(failure))),
        // Dead with a pid file, dead with a lock file, not running.
        Some(1..=3) => Ok(Presence::Absent(Some(failure))),
        Some(..SHELL_CODES) if spec.lsb.is_none() => Ok(Presence::Absent(Some(failure))),
        code if means_not_run(code) => {
            Err(Failure { severity: Severity::Hard, inconclusive: true, ..failure })
        }
        _ => Err(failure),
    }
}
