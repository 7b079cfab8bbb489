//! Promoting, demoting and following, each believed only when the agent's monitor agrees.

use std::time::Duration;

use drover_model::{Epoch, Failure, Ocf, Part};

use super::call::{Answer, DEGRADED, NOT_RUNNING, SUCCESS, call};
use super::{ensure_credible, is_promotable, monitor, routine};
use crate::driver::Presence;
use crate::failure::OrFail;
use crate::resource::Context;

/// Marks that it has our leave to be promoted: from before a promotion until a confirmed demotion.
const MAY_BE_PROMOTED: &str = "may-be-promoted";

/// Whether a check or a probe asks "is it promoted?" rather than "does it run?".
pub fn is_in_question(context: Context) -> bool {
    is_promotable(context) && context.task.instance.part == Part::Primary
}

/// Whether a check should find it promoted. The replica's own checks go on while it is.
pub fn is_expected(context: Context) -> bool {
    is_in_question(context) || context.state.has(MAY_BE_PROMOTED)
}

pub fn promote(spec: &Ocf, context: Context) -> Result<(), Failure> {
    context.state.mark(MAY_BE_PROMOTED).or_cannot("record the promotion")?;
    call(spec, context, "promote", Duration::ZERO)?.success()?;
    match monitor(spec, context, routine(context))? {
        answer if answer.is_promoted() => Ok(()),
        answer if answer.is_running() => Err(says(spec, "it is still a replica")),
        answer => Err(answer.failure),
    }
}

pub fn demote(spec: &Ocf, context: Context) -> Result<(), Failure> {
    let asked = call(spec, context, "demote", Duration::ZERO)?;
    if asked.code != Some(NOT_RUNNING) {
        asked.success()?;
    }
    let answer = monitor(spec, context, routine(context))?;
    match answer.code {
        Some(SUCCESS | DEGRADED) => {}
        // Some agents demote by stopping.
        Some(NOT_RUNNING) => ensure_gone(spec, context)?,
        _ if answer.is_promoted() => return Err(says(spec, "it is still promoted")),
        _ => return Err(answer.failure),
    }
    context.state.forget(MAY_BE_PROMOTED);
    Ok(())
}

/// An agent knows of no other way than the notice that follows a promotion.
pub fn follow(spec: &Ocf, context: Context) -> Result<(), Failure> {
    let asked = call(spec, context, "notify", Duration::ZERO)?;
    if !asked.is_unknown_action() {
        asked.success()?;
    }
    // `redis` answers every notice with success, even where it has found nothing running.
    let answer = monitor(spec, context, routine(context))?;
    if answer.is_running() { Ok(()) } else { Err(answer.failure) }
}

/// What a monitor's answer means for the part that checks a promotable resource.
pub fn judge(spec: &Ocf, context: Context, answer: Answer) -> Result<Presence, Failure> {
    match (is_in_question(context), answer.is_promoted()) {
        (true, false) if answer.is_running() => {
            Ok(Presence::Absent(Some(says(spec, "it is no longer promoted"))))
        }
        (true, false) if answer.code == Some(NOT_RUNNING) => {
            ensure_gone(spec, context).and(answer.presence())
        }
        // A look from outside any grant gives no leave.
        (true, true) if context.task.epoch == Epoch::default() => Ok(Presence::Running),
        (asked, true)
            if asked || context.task.around.peers.as_ref().is_some_and(|peers| peers.adopted) =>
        {
            // It may have been adopted as it was.
            let _ = context.state.mark(MAY_BE_PROMOTED);
            Ok(Presence::Running)
        }
        (false, true) if !context.state.has(MAY_BE_PROMOTED) => {
            Err(says(spec, "it is promoted, but Drover has not promoted it here"))
        }
        _ => answer.presence(),
    }
}

/// "Not running" proves that it is not promoted only if none of its processes is left.
pub fn ensure_gone(spec: &Ocf, context: Context) -> Result<(), Failure> {
    if context.family.members()?.is_empty() {
        ensure_credible(spec, context)
    } else {
        Err(says(spec, "it is not running, but its processes remain"))
    }
}

fn says(spec: &Ocf, what: &str) -> Failure {
    Failure::new(format!("{} says {what}", spec.agent))
}
