//! Runs the steps of a procedure.
//!
//! A step's command runs again whenever its answer is lost, but never while an earlier run, or a
//! job that such a run submitted, may still be at work.

use std::time::Duration;

use drover_model::{
    Answer, HostName, HostState, JobId, NOT_YET, PASSED_OVER, ProcedureStep, listed,
};

use super::calls::{Collected, account};
use super::hooks::{self, invocation};
use super::runner::JobContext;
use super::stall::THE_STEP;
use super::steps::outcome_of;
use super::waiting::Progress;

const BETWEEN_RUNS: Duration = Duration::from_secs(2);
const CALL: &str = "duty";
const PASSED: &str = "passed";

pub fn procedure_step(work: &mut JobContext<'_, '_>, procedure_step: &ProcedureStep) -> Progress {
    match attempt(work, procedure_step) {
        Progress::Failed(why) if procedure_step.optional => {
            work.note(true, format!("{PASSED_OVER}{why}"));
            Progress::Done
        }
        Progress::Failed(why) => {
            Progress::Failed(format!("cannot {}: {why}", procedure_step.title))
        }
        other => other,
    }
}

fn attempt(work: &mut JobContext<'_, '_>, procedure_step: &ProcedureStep) -> Progress {
    let snapshot = work.snapshot;
    let state = work.snapshot.state;
    let held_up = match work.collect(CALL) {
        Collected::Pending => return Progress::Waiting,
        Collected::Over(_, Answer::Passed(said)) => {
            if !said.is_empty() {
                work.note(false, said);
            }
            work.settle(PASSED);
            return Progress::Waiting;
        }
        Collected::Over(_, Answer::Failed(failure)) if failure.exit_code == Some(NOT_YET) => {
            failure.stderr
        }
        Collected::Over(call, answer @ Answer::Failed(_)) => {
            return Progress::Failed(format!("on {}, {}", call.host, account(&answer)));
        }
        Collected::Over(..) => return Progress::Waiting,
        Collected::Absent => {
            // Children with higher ids than this were submitted by the step's latest run.
            let before = work.job.work.child.unwrap_or(JobId(u64::MAX));
            let mut children =
                state.jobs.children(work.job.id).filter(|job| job.id > before).peekable();
            let is_pausing = work.job.work.child.is_some() && children.peek().is_none();
            if state.jobs.live_children(work.job.id).next().is_some() {
                return Progress::Waiting;
            } else if let Some(failed) = children.find(|job| job.error.is_some()) {
                return outcome_of(failed);
            } else if work.is_settled(PASSED) {
                return Progress::Done;
            } else if work.is_paused() {
                work.reset(&format!("blocked {THE_STEP}"));
                return Progress::Waiting;
            }
            match procedure_step
                .hosts
                .iter()
                .find(|host| snapshot.host_state(host) == HostState::Up)
            {
                Some(_) if is_pausing && !work.has_lasted(CALL, 0, BETWEEN_RUNS) => {
                    return Progress::Waiting;
                }
                Some(host) => return run_step(work, procedure_step, host),
                None => format!("{} cannot be reached", listed(&procedure_step.hosts)),
            }
        }
    };
    if held_up.is_empty() {
        work.unblock(THE_STEP);
        return Progress::Waiting;
    }
    work.hold_up(THE_STEP, &held_up);
    procedure_step.deadline.map_or(Progress::Waiting, |span| work.block(THE_STEP, held_up, span))
}

fn run_step(
    work: &mut JobContext<'_, '_>,
    procedure_step: &ProcedureStep,
    host: &HostName,
) -> Progress {
    let snapshot = work.snapshot;
    let facts = hooks::facts(work);
    let mut invocation =
        invocation(snapshot, &procedure_step.command, procedure_step.timeout, host, facts);
    for (variable, secret) in &procedure_step.secrets {
        let Some(text) = snapshot.state.specs.reveal([secret]).into_values().next() else {
            return Progress::Failed(format!("there is no secret {secret}"));
        };
        invocation.env.insert(variable.clone(), text.0.to_string());
    }
    work.reset(CALL);
    work.job.to_mut().work.child = Some(JobId(snapshot.state.head.job));
    work.call(CALL, host, invocation);
    Progress::Waiting
}
