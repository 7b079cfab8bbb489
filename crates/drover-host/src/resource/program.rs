//! Runs a user's programs: with their variables, as their user, and in their container.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::fchown;
use std::process::{Command, ExitStatus, Stdio};

use drover_model::{Failure, Surroundings};

use super::Context;
use super::log_keeper::record_output;
use crate::driver::container;
use crate::failure::{OrFail, fatal, hard, reveal};
use crate::os::account::Account;
use crate::os::background;
use crate::os::child::{Ending, Finished, Run};
use crate::os::launch::Setup;
use crate::os::output::Capture;

pub const PLAIN: Surroundings = Surroundings { env: &BTreeMap::new(), user: None, dir: None };

/// A child that is ready to be started.
pub struct Launch {
    /// What failures call it.
    pub name: String,
    pub command: Command,
    pub setup: Setup,
}

impl Launch {
    /// A program of a `process`, a `script` or a `task`.
    pub fn program(context: Context, words: &[String], setup: Setup) -> Result<Self, Failure> {
        Self::at_home(
            context,
            words,
            context.task.resource.driver.surroundings().unwrap_or(PLAIN),
            setup,
        )
    }

    /// An `exec` check.
    pub fn test(context: Context, words: &[String]) -> Result<Self, Failure> {
        Self::at_home(context, words, PLAIN, Setup { leaves_nothing: true, ..context.setup()? })
    }

    /// One of the resource's `commands`.
    pub fn command(context: Context, words: &[String]) -> Result<Self, Failure> {
        let env = context.task.resource.driver.surroundings().unwrap_or(PLAIN).env;
        Self::on_host(context, words, Surroundings { env, ..PLAIN }, context.setup()?)
    }

    fn at_home(
        context: Context,
        words: &[String],
        surroundings: Surroundings,
        setup: Setup,
    ) -> Result<Self, Failure> {
        match container::exec(context, words, surroundings)? {
            Some(command) => {
                Ok(Self { name: words.first().cloned().unwrap_or_default(), command, setup })
            }
            None => Self::on_host(context, words, surroundings, setup),
        }
    }

    fn on_host(
        context: Context,
        words: &[String],
        Surroundings { env, user, dir }: Surroundings,
        setup: Setup,
    ) -> Result<Self, Failure> {
        let mut command = context.command_line(words)?;
        let account = user.map(Account::find).transpose()?;
        if let Some(account) = &account {
            command.env("USER", &account.name).env("HOME", &account.home);
        }
        for (name, value) in env {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(fatal(format!("{name:?} cannot name an environment variable")));
            }
            command.env(name, reveal(value, &context.task.secrets)?);
        }
        if let Some(dir) = dir {
            if !dir.is_dir() {
                return Err(hard(format!("there is no folder {}", dir.display())));
            }
            command.current_dir(dir);
        }
        let name = command.get_program().display().to_string();
        let account = account.filter(|account| !account.is_ours());
        Ok(Self { name, command, setup: Setup { account, ..setup } })
    }

    /// Runs it to its end, with its output captured in memory.
    pub fn run(self, context: Context) -> Result<Finished, Failure> {
        self.finish(context, Capture::in_memory()?)
    }

    /// Runs one that must exit 0. Its output goes to the log, as will that of any daemon it leaves.
    pub fn run_logged(self, context: Context) -> Result<(), Failure> {
        let log = context.log();
        let secrets = &context.task.secrets;
        context.collect_output();
        let capture =
            Capture::in_folder(context.state.folder()).or_else(|_| Capture::in_memory())?;
        let finished = self.finish(context, capture)?;
        let failure = (finished.code() != Some(0)).then(|| finished.failure(secrets));
        log.absorb(&finished.capture, secrets);
        failure.map_or(Ok(()), Err)
    }

    fn finish(self, context: Context, capture: Capture) -> Result<Finished, Failure> {
        capture.files().into_iter().for_each(|file| self.hand_over(file));
        let Self { name, command, setup } = self;
        context.finish(Run { name, command, setup, capture })
    }

    /// Starts it with its output in the log. `on_exit` gets its pid and its status.
    pub fn spawn(
        mut self,
        context: Context,
        on_exit: impl FnOnce(i32, ExitStatus) + Send + 'static,
    ) -> Result<(), Failure> {
        match context.log().open() {
            Some(log) => {
                self.hand_over(&log);
                record_output(context.state, &log);
                self.command.stdout(log.try_clone().or_cannot("open the log")?).stderr(log)
            }
            None => self.command.stdout(Stdio::null()).stderr(Stdio::null()),
        };
        let Self { name, mut command, setup } = self;
        setup.apply(&mut command);
        background::spawn(command, on_exit)
            .map_err(|error| Ending::CouldNotRun(error).failure(&name))
    }

    /// Only a file's owner can open it again, as programs that log to /dev/stdout do.
    fn hand_over(&self, file: &File) {
        let _ = fchown(file, self.setup.account.as_ref().map(|account| account.uid.as_raw()), None);
    }
}

impl Context<'_> {
    /// Moves into the log what the daemons of earlier programs have printed.
    pub fn collect_output(&self) {
        if let Ok(capture) = Capture::in_folder(self.state.folder()) {
            self.log().absorb(&capture, &self.task.secrets);
        }
    }
}
