//! A resource agent that follows the OCF API, version 1.1.
//!
//! An agent's word alone is weak proof. Some, `pgsql` among them, answer `stop` with success and
//! `monitor` with "not running" whenever their validation fails. So a copy that we started counts
//! as down only when its processes are gone, and one that we found running, whose processes we do
//! not know, only when `validate-all` passes too.

mod call;
mod environment;
mod primaries;
mod promotion;
pub mod shims;

use std::time::Duration;

use call::{
    Answer, BAD_ARGUMENTS, DEGRADED, FAILED_PROMOTED, NO_PERMISSION, NOT_CONFIGURED, NOT_INSTALLED,
    NOT_RUNNING, PROMOTED, SUCCESS, UNIMPLEMENTED, call,
};
use drover_model::{Action, Failure, Ocf, ResourceRole, Severity};
use environment::command;
pub use environment::path;

use super::{Driver, Presence};
use crate::failure::OrFail;
use crate::resource::Context;

/// Marks that the resource has run here since the last stop.
const HAS_RUN: &str = "has-run";
/// Marks that it ran before we tried to start it.
const FOUND_RUNNING: &str = "found-running";

impl Driver for Ocf {
    fn start(&self, context: Context) -> Result<(), Failure> {
        if self.promote { primaries::start(self, context) } else { begin(self, context, "start") }
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        if self.promote {
            primaries::demote(self, context);
        }
        let mut answer = call(self, context, "stop", Duration::ZERO)?;
        if matches!(answer.code, Some(PROMOTED | FAILED_PROMOTED)) && is_promotable(context) {
            // Some agents stop only a replica.
            call(self, context, "demote", Duration::ZERO)?;
            answer = call(self, context, "stop", Duration::ZERO)?;
        }
        answer.success()
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        let has_run = context.state.has(HAS_RUN);
        // A resource that the agent has refused from the first must not block its own removal.
        let is_down = |answer: &Answer| match answer.code {
            Some(NOT_RUNNING) => true,
            Some(BAD_ARGUMENTS | NOT_INSTALLED | NOT_CONFIGURED) => !has_run,
            Some(UNIMPLEMENTED | NO_PERMISSION) => !has_run && context.start_was_tried(),
            None => answer.was_unanswered && !has_run,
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
        let has_run = context.state.has(HAS_RUN);
        let about_promotion = promotion::is_in_question(context);
        // At a probe, `pgsql` resets the very score for which this replica was chosen.
        let interval = if about_promotion && has_run { routine(context) } else { Duration::ZERO };
        let answer = monitor(self, context, interval)?;
        match answer.code {
            Some(NOT_INSTALLED) if !has_run => Ok(Presence::Absent(None)),
            Some(SUCCESS | DEGRADED) if about_promotion => Ok(Presence::Absent(None)),
            Some(NOT_RUNNING) if about_promotion => {
                promotion::ensure_gone(self, context).and(answer.presence())
            }
            Some(NOT_RUNNING) => ensure_credible(self, context).and(answer.presence()),
            _ => answer.presence(),
        }
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        if context.state.has(shims::FAILED) {
            return Err(Failure::new(format!("{} has reported it as failed", self.agent)));
        }
        let task = context.task;
        let unscored = task.around.peers.as_ref().is_some_and(|peers| peers.unscored);
        let wants_score = unscored && is_promotable(context) && task.action == Action::Check;
        let interval = if wants_score { Duration::ZERO } else { routine(context) };
        let answer = monitor(self, context, interval)?;
        if answer.lacked_the_cluster {
            // An outage of the control hosts must not stop a service that may well be healthy.
            if task.action == Action::Check {
                let why = format!("{} got no answer from the cluster", self.agent);
                return Err(crate::failure::inconclusive(why));
            }
            Ok(Presence::Running)
        } else if is_promotable(context) {
            promotion::judge(self, context, answer)
        } else if self.promote {
            primaries::judge(self, answer)
        } else {
            answer.presence()
        }
    }

    fn act(&self, context: Context) -> Result<(), Failure> {
        let ask = |action| call(self, context, action, Duration::ZERO);
        match context.task.action {
            Action::Promote if is_promotable(context) => promotion::promote(self, context),
            Action::Demote if is_promotable(context) => promotion::demote(self, context),
            Action::Notify => match ask("notify")? {
                answer if answer.is_unknown_action() => Ok(()),
                answer => answer.success(),
            },
            Action::Follow => promotion::follow(self, context),
            Action::Reload if !self.reloadable.is_empty() => match ask("reload-agent")? {
                answer if answer.is_unknown_action() => ask("reload")?.success(),
                answer => answer.success(),
            },
            Action::MigrateTo => ask("migrate_to")?.success(),
            Action::MigrateFrom => {
                begin(self, context, "migrate_from")?;
                let answer = monitor(self, context, routine(context))?;
                if answer.is_running() { Ok(()) } else { Err(answer.failure) }
            }
            _ => Ok(()),
        }
    }

    fn knows_when_absent(&self) -> bool {
        false
    }
}

fn is_promotable(context: Context) -> bool {
    context.task.resource.role == ResourceRole::Promotable
}

/// The interval of a monitor that is no probe: zero would tell the agent that it is one.
fn routine(context: Context) -> Duration {
    context.task.resource.check.interval.0.max(Duration::from_millis(1))
}

fn begin(spec: &Ocf, context: Context, action: &str) -> Result<(), Failure> {
    let answer = call(spec, context, action, Duration::ZERO)?;
    match answer.code {
        Some(SUCCESS | DEGRADED) => context.state.mark(HAS_RUN).or_cannot("record the start"),
        _ => Err(answer.failure),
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
    let Answer { code, failure, .. } = call(spec, context, "validate-all", Duration::ZERO)?;
    if matches!(code, Some(SUCCESS | UNIMPLEMENTED)) {
        return Ok(());
    }
    Err(Failure { summary: format!("it may still be running, as {}", failure.summary), ..failure })
}
