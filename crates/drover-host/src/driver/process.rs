//! A program that stays in the foreground.
//!
//! It runs as long as its main process does. Only the parent of a process learns its exit code, so
//! one that was adopted after a restart ends without one.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use drover_model::{Action, Failure, Process, StopSignal};
use rustix::process::Signal;

use super::{Driver, Presence, container, unsupported};
use crate::clock::Deadline;
use crate::failure::OrFail;
use crate::os::background;
use crate::os::child::{Ending, is_readable_within};
use crate::os::process::{ProcessId, own_pid};
use crate::resource::{Context, Launch, State};

/// A program that ends within this time has failed to start.
pub const SETTLING_TIME: Duration = Duration::from_millis(100);
/// Holds the main process's pid and its wait status.
const EXIT: &str = "exit";
/// Names the program in a container, for which the main process only stands in.
const INNER: &str = "inner";

impl Driver for Process {
    fn start(&self, context: Context) -> Result<(), Failure> {
        if let Presence::Running = self.probe(context)? {
            return Ok(());
        }
        // Children of an earlier main process must not run beside a new one.
        if !context.family.is_known_to_be_empty() {
            context.family.kill(context.deadline)?;
        }
        start_main(context, Launch::program(context, &self.command, context.leader_setup()?)?)?;
        if let Some(inner) = container::find_guest(context)? {
            let recorded = context.state.write(INNER, &inner.to_string());
            recorded.and_then(|()| context.family.adopt(inner)).or_cannot("record the process")?;
        }
        Ok(())
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        signal_program(context, self.stop_signal)?;
        wait_for_main(context, context.deadline)
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        match self.probe(context)? {
            Presence::Running => Err(Failure::new("the main process is still running")),
            Presence::Absent(_) => Ok(()),
        }
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        let name = self.command.first().map_or("the program", String::as_str);
        let mut presence = presence(context, name)?;
        if let Presence::Absent(Some(failure)) = &mut presence
            && failure.exit_code == Some(0)
        {
            failure.summary += " (a program that goes into the background needs a `script`)";
        }
        Ok(presence)
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        self.probe(context)
    }

    fn act(&self, context: Context) -> Result<(), Failure> {
        let (Action::Reload, Some(signal)) = (context.task.action, self.reload_signal) else {
            return unsupported(context);
        };
        signal_program(context, signal)?;
        // A program that does not handle the signal dies of it.
        wait_for_main(context, Deadline::after(SETTLING_TIME))?;
        self.probe(context)?.required()
    }
}

/// Starts a main process, whose `Setup` must be a leader's.
pub fn start_main(context: Context, launch: Launch) -> Result<(), Failure> {
    spawn_main(context, launch)?;
    wait_for_main(context, Deadline::after(SETTLING_TIME))
}

/// The same, for a program that has a way of its own to say that it is ready.
pub fn spawn_main(context: Context, launch: Launch) -> Result<(), Failure> {
    context.state.forget(EXIT);
    let state = context.state.clone();
    launch.spawn(context, move |pid, status| record_exit(&state, pid, status))
}

/// Whether the main process runs. Failures call it `name`.
pub fn presence(context: Context, name: &str) -> Result<Presence, Failure> {
    let Some(main) = main_process(context)? else { return Ok(Presence::Absent(None)) };
    let mut pace = context.deadline.at_most(Duration::from_secs(1)).pace();
    while let Some(process) = main.look_up().or_cannot("look at the main process")? {
        if !process.has_ended {
            return Ok(Presence::Running);
        }
        background::collect(main.pid);
        // If it is our child, another thread may be recording its exit code right now.
        if process.parent != own_pid() || !pace.again() {
            break;
        }
    }
    let failure = match recorded_exit(context.state, main) {
        Some(status) => Ending::Exited(status).failure(name),
        None => Failure::new(format!("{name} has ended")),
    };
    let stderr = context.log().tail(&context.task.secrets);
    Ok(Presence::Absent(Some(Failure { stderr, ..failure })))
}

fn signal_program(context: Context, spec: StopSignal) -> Result<(), Failure> {
    let inner = context.state.read(INNER).and_then(|text| ProcessId::parse(&text));
    inner.or(main_process(context)?).inspect(|program| program.signal(signal(spec)));
    Ok(())
}

pub fn main_process(context: Context) -> Result<Option<ProcessId>, Failure> {
    context.state.leader().or_cannot("read the pid file")
}

/// Returns when the main process has ended or the deadline has passed.
pub fn wait_for_main(context: Context, deadline: Deadline) -> Result<(), Failure> {
    let pidfd = main_process(context)?.map_or(Ok(None), ProcessId::pidfd);
    if let Some(pidfd) = pidfd.or_cannot("watch the main process")? {
        while !deadline.has_passed() && !is_readable_within(&pidfd, deadline.left()) {}
    }
    Ok(())
}

fn record_exit(state: &State, pid: i32, status: ExitStatus) {
    let _ = state.write(EXIT, &format!("{pid} {}", status.into_raw()));
}

fn recorded_exit(state: &State, main: ProcessId) -> Option<ExitStatus> {
    let raw = state.read(EXIT)?.strip_prefix(&format!("{} ", main.pid))?.parse().ok()?;
    Some(ExitStatus::from_raw(raw))
}

pub fn signal(spec: StopSignal) -> Signal {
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
