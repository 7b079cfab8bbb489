//! A `task`: a program that runs to its end, as the resource's start or else on a schedule.

use drover_model::{Action, Failure, Span, TaskDriver};

use super::schedule::{self, Lane, Schedule};
use super::{Driver, Presence, unsupported};
use crate::os::launch::Setup;
use crate::resource::{Context, Launch};

impl Driver for TaskDriver {
    fn start(&self, context: Context) -> Result<(), Failure> {
        if schedule::is_started(context) {
            return Ok(());
        }
        // A schedule's first run may be days away, so find a missing user or folder now.
        let launch = Launch::program(context, &self.command, context.leader_setup()?)?;
        if !self.is_scheduled() {
            launch.run_logged(context)?;
        }
        schedule::start(context)
    }

    /// A run that is under way is ended like any process that is left.
    fn stop(&self, context: Context) -> Result<(), Failure> {
        schedule::stop(context);
        Ok(())
    }

    fn confirm_stopped(&self, _: Context) -> Result<(), Failure> {
        Ok(())
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        Ok(Presence::of(schedule::is_started(context)))
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        if !self.is_scheduled() {
            context.collect_output();
        } else if context.task.action == Action::Check {
            let every = self.every.unwrap_or(Span::seconds(0));
            let schedule = Schedule {
                every,
                cron: self.cron.as_deref(),
                time_zone: self.time_zone.as_deref(),
                timeout: self.run_timeout,
            };
            lane(self, context).advance(&schedule, |setup| prepare(self, context, setup))?;
        }
        self.probe(context)
    }

    fn last_run(&self, context: Context) -> Option<Result<(), Failure>> {
        lane(self, context).verdict()
    }

    fn act(&self, context: Context) -> Result<(), Failure> {
        match context.task.action {
            Action::Reload if self.is_scheduled() => Ok(()),
            Action::Run => lane(self, context).hasten(|setup| prepare(self, context, setup)),
            _ => unsupported(context),
        }
    }
}

fn prepare(spec: &TaskDriver, context: Context, setup: Setup) -> Result<Launch, Failure> {
    // What the last run left behind must not run beside this one.
    context.family.kill(context.deadline)?;
    Launch::program(context, &spec.command, setup)
}

fn lane<'a>(spec: &TaskDriver, context: Context<'a>) -> Lane<'a> {
    let name = spec.command.first().cloned().unwrap_or_default();
    Lane { context, key: "task".to_owned(), name, good_codes: &[0] }
}
