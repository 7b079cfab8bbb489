//! A program that stays in the foreground.
//!
//! It runs as long as its main process does. Only the parent of a process learns its exit code, so
//! one that was adopted after a restart ends without one.

use std::os::unix::fs::fchown;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use drover_model::{Failure, Process, StopSignal};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use super::{Driver, Presence};
use crate::clock::Deadline;
use crate::failure::{OrFail, fatal, hard, reveal};
use crate::os::account::Account;
use crate::os::child::{Ending, ends_within};
use crate::os::launch::Setup;
use crate::os::process::{ProcessId, own_pid};
use crate::resource::{Context, State};

/// A program that ends within this time has failed to start.
const SETTLING_TIME: Duration = Duration::from_millis(100);
/// Holds the main process's pid and its wait status.
const EXIT: &str = "exit";

impl Driver for Process {
    fn start(&self, context: Context) -> Result<(), Failure> {
        if let Presence::Running = self.probe(context)? {
            return Ok(());
        }
        // Children of an earlier main process must not run beside a new one.
        context.family.kill(context.deadline)?;
        context.state.forget(EXIT);
        let command = prepare(self, context)?;
        spawn(command, context.state.clone())
            .map_err(|error| Ending::CouldNotRun(error).failure(name(self)))?;
        wait_for_main(context, Deadline::after(SETTLING_TIME))
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        if let Some(main) = main_process(context)? {
            main.signal(signal(self.stop_signal));
        }
        wait_for_main(context, context.deadline)
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        match self.probe(context)? {
            Presence::Running => Err(Failure::new("the main process is still running")),
            Presence::Absent(_) => Ok(()),
        }
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        let Some(main) = main_process(context)? else { return Ok(Presence::Absent(None)) };
        let mut pace = context.deadline.at_most(Duration::from_secs(1)).pace();
        while let Some(process) = main.look_up().or_cannot("look at the main process")? {
            if !process.has_ended {
                return Ok(Presence::Running);
            }
            // If it is our child, its exit code is being recorded right now.
            if process.parent != own_pid() || !pace.again() {
                break;
            }
        }
        let failure = match recorded_exit(context.state, main) {
            Some(status) => Ending::Exited(status).failure(name(self)),
            None => Failure::new(format!("{} has ended", name(self))),
        };
        let stderr = context.log().tail(&context.task.secrets);
        Ok(Presence::Absent(Some(Failure { stderr, ..failure })))
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        let presence = self.probe(context);
        context.log().limit(&self.log);
        presence
    }
}

fn name(spec: &Process) -> &str {
    spec.command.first().map_or("the program", String::as_str)
}

fn main_process(context: Context) -> Result<Option<ProcessId>, Failure> {
    context.state.leader().or_cannot("read the pid file")
}

/// Returns when the main process has ended or the deadline has passed.
fn wait_for_main(context: Context, deadline: Deadline) -> Result<(), Failure> {
    let pidfd = main_process(context)?.map_or(Ok(None), ProcessId::pidfd);
    if let Some(pidfd) = pidfd.or_cannot("watch the main process")? {
        while !deadline.has_passed() && !ends_within(&pidfd, deadline.left()) {}
    }
    Ok(())
}

fn prepare(spec: &Process, context: Context) -> Result<Command, Failure> {
    let mut command = context.command_line(&spec.command)?;
    let account = spec.user.as_deref().map(Account::find).transpose()?;
    if let Some(account) = &account {
        command.env("USER", &account.name).env("HOME", &account.home);
    }
    for (name, value) in &spec.env {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(fatal(format!("{name:?} cannot name an environment variable")));
        }
        command.env(name, reveal(value, &context.task.secrets)?);
    }
    if let Some(dir) = &spec.dir {
        if !dir.is_dir() {
            return Err(hard(format!("there is no folder {}", dir.display())));
        }
        command.current_dir(dir);
    }

    let account = account.filter(|account| !account.is_ours());
    match context.log().open() {
        Some(log) => {
            // Its owner alone can open it again, as programs that log to /dev/stdout do.
            let _ = fchown(&log, account.as_ref().map(|account| account.uid.as_raw()), None);
            command.stdout(log.try_clone().or_cannot("open the log")?).stderr(log)
        }
        None => command.stdout(Stdio::null()).stderr(Stdio::null()),
    };
    Setup { account, ..context.leader_setup()? }.apply(&mut command);
    Ok(command)
}

/// Starts the program from a thread that stays to collect it.
fn spawn(mut command: Command, state: State) -> io::Result<()> {
    let (sender, spawned) = mpsc::channel();
    thread::Builder::new().name("drover-parent".into()).spawn(move || {
        let child = command.spawn();
        drop(command);
        match child {
            Ok(child) => {
                let _ = sender.send(Ok(()));
                collect(child, &state);
            }
            Err(error) => drop(sender.send(Err(error))),
        }
    })?;
    spawned.recv().map_err(io::Error::other)?
}

/// Records the exit before collecting the child, so that whoever finds it gone finds the record.
fn collect(mut child: Child, state: &State) {
    let (pid, peek) = (Pid::from_child(&child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    if let Ok(Some(status)) = retry_on_intr(|| waitid(WaitId::Pid(pid), peek)) {
        let raw = status.exit_status().map(|code| code << 8).or(status.terminating_signal());
        let _ = state.write(EXIT, &format!("{} {}", child.id(), raw.unwrap_or(0)));
    }
    let _ = child.wait();
}

fn recorded_exit(state: &State, main: ProcessId) -> Option<ExitStatus> {
    let raw = state.read(EXIT)?.strip_prefix(&format!("{} ", main.pid))?.parse().ok()?;
    Some(ExitStatus::from_raw(raw))
}

fn signal(spec: StopSignal) -> Signal {
    match spec {
        StopSignal::Term => Signal::TERM,
        StopSignal::Int => Signal::INT,
        StopSignal::Quit => Signal::QUIT,
        StopSignal::Hup => Signal::HUP,
        StopSignal::Usr1 => Signal::USR1,
        StopSignal::Usr2 => Signal::USR2,
        StopSignal::Winch => Signal::WINCH,
        StopSignal::Kill => Signal::KILL,
    }
}
