//! An agent of which every copy is a primary, such as `galera`.
//!
//! Invariant: a copy is promoted only while the agent gives it a score. The agent alone knows which
//! copy may found the cluster, and whether there is one to join.

use std::time::Duration;

use drover_model::{Failure, Ocf, parse_score};

use super::call::{Answer, FAILED_PROMOTED, call};
use super::shims::Lifeline;
use super::{begin, monitor, routine};
use crate::driver::Presence;
use crate::os::child::Run;
use crate::os::output::Capture;
use crate::resource::{Context, cancelled};

/// Each look runs the agent and asks the cluster.
const PAUSE: Duration = Duration::from_secs(1);

pub fn start(spec: &Ocf, context: Context) -> Result<(), Failure> {
    // The wait may be long, but no call of the agent may.
    let one_call =
        || context.until(context.deadline.at_most(context.task.resource.timeout.start.0));
    // `galera` refuses to start a copy that is only being adopted.
    if !monitor(spec, one_call(), Duration::ZERO)?.is_running() {
        begin(spec, one_call(), "start")?;
    }
    loop {
        let answer = monitor(spec, one_call(), routine(context))?;
        if answer.is_promoted() {
            return Ok(());
        } else if !answer.is_running() && !answer.lacked_the_cluster {
            return Err(answer.failure);
        } else if has_score(one_call())? {
            // An agent may change its mind here, and take its score back.
            call(spec, one_call(), "promote", Duration::ZERO)?.success()?;
        }
        std::thread::sleep(PAUSE.min(context.deadline.left()));
        if context.is_cancelled() {
            return Err(cancelled());
        } else if context.deadline.has_passed() {
            let waited = context.deadline.timed_out();
            return Err(Failure::new(format!("start {waited}: {} gave no score", spec.agent)));
        }
    }
}

fn has_score(context: Context) -> Result<bool, Failure> {
    let mut command = context.command("crm_master");
    command.args(["--query", "--quiet", "--resource", &context.task.agent_name()]);
    let _lifeline = Lifeline::attach(context, &mut command)?;
    let (setup, capture) = (context.setup()?, Capture::in_memory()?);
    let asked = context.finish(Run { name: "crm_master".into(), command, setup, capture })?;
    Ok(asked.code() == Some(0) && parse_score(asked.stdout().trim()) >= Some(0))
}

/// Comes before a stop, which then proves that nothing is left.
pub fn demote(spec: &Ocf, context: Context) {
    let is_promoted = |answer: Answer| answer.is_promoted() || answer.code == Some(FAILED_PROMOTED);
    if monitor(spec, context, routine(context)).is_ok_and(is_promoted) {
        let _ = call(spec, context, "demote", Duration::ZERO);
    }
}

pub fn judge(spec: &Ocf, answer: Answer) -> Result<Presence, Failure> {
    if answer.is_running() && !answer.is_promoted() {
        return Err(Failure::new(format!("{} says it is no longer promoted", spec.agent)));
    }
    answer.presence()
}
