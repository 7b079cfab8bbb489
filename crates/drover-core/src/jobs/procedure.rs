//! Runs the duties of a procedure.
//!
//! A duty's command runs again whenever its answer is lost, but never while an earlier run, or a
//! job that one submitted, may still be at work.

use std::time::Duration;

use drover_model::{Answer, Duty, HostName, HostState, JobId, NOT_YET, PASSED_OVER, listed};

use super::calls::{Collected, account};
use super::hooks::invocation;
use super::runner::Work;
use super::stall::THE_STEP;
use super::steps::outcome_of;
use super::waiting::Progress;

const BETWEEN_RUNS: Duration = Duration::from_secs(2);
const CALL: &str = "duty";
const PASSED: &str = "passed";

impl Work<'_, '_> {
    pub(super) fn duty(&mut self, duty: &Duty) -> Progress {
        match self.attempt(duty) {
            Progress::Failed(why) if duty.optional => {
                self.note(true, format!("{PASSED_OVER}{why}"));
                Progress::Done
            }
            Progress::Failed(why) => Progress::Failed(format!("cannot {}: {why}", duty.title)),
            other => other,
        }
    }

    fn attempt(&mut self, duty: &Duty) -> Progress {
        let (world, view) = (self.world, self.world.view);
        let held_up = match self.collect(CALL) {
            Collected::Pending => return Progress::Waiting,
            Collected::Over(_, Answer::Passed(said)) => {
                if !said.is_empty() {
                    self.note(false, said);
                }
                self.settle(PASSED);
                return Progress::Waiting;
            }
            Collected::Over(_, Answer::Failed(it)) if it.exit_code == Some(NOT_YET) => it.stderr,
            Collected::Over(call, answer @ Answer::Failed(_)) => {
                return Progress::Failed(format!("on {}, {}", call.host, account(&answer)));
            }
            Collected::Over(..) => return Progress::Waiting,
            Collected::Absent => {
                // Children with higher numbers than this are the duty's.
                let before = self.job.work.child.unwrap_or(JobId(u64::MAX));
                let mut children =
                    view.jobs.children(self.job.id).filter(|it| it.id > before).peekable();
                let is_pausing = self.job.work.child.is_some() && children.peek().is_none();
                if view.jobs.live_children(self.job.id).next().is_some() {
                    return Progress::Waiting;
                } else if let Some(failed) = children.find(|it| it.error.is_some()) {
                    return outcome_of(failed);
                } else if self.is_settled(PASSED) {
                    return Progress::Done;
                } else if self.is_paused() {
                    self.reset(&format!("blocked {THE_STEP}"));
                    return Progress::Waiting;
                }
                match duty.hosts.iter().find(|it| world.state(it) == HostState::Up) {
                    Some(_) if is_pausing && !self.has_lasted(CALL, 0, BETWEEN_RUNS) => {
                        return Progress::Waiting;
                    }
                    Some(host) => return self.run_duty(duty, host),
                    None => format!("{} cannot be reached", listed(&duty.hosts)),
                }
            }
        };
        if held_up.is_empty() {
            self.unblock(THE_STEP);
            return Progress::Waiting;
        }
        self.hold_up(THE_STEP, &held_up);
        duty.deadline.map_or(Progress::Waiting, |it| self.block(THE_STEP, held_up, it))
    }

    fn run_duty(&mut self, duty: &Duty, host: &HostName) -> Progress {
        let (world, facts) = (self.world, self.facts());
        let mut invocation = invocation(world, &duty.command, duty.timeout, host, facts);
        for (variable, secret) in &duty.secrets {
            let Some(text) = world.view.specs.reveal([secret]).into_values().next() else {
                return Progress::Failed(format!("there is no secret {secret}"));
            };
            invocation.env.insert(variable.clone(), text.0);
        }
        self.reset(CALL);
        self.job.to_mut().work.child = Some(JobId(world.view.head.job));
        self.call(CALL, host, invocation);
        Progress::Waiting
    }
}
