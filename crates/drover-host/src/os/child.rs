//! The one way to run a program to its end under a deadline.
//!
//! Invariant: it returns soon after the deadline even if the child cannot be killed, and the child
//! is collected whenever it does end.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{io, thread};

use drover_model::{Failure, Secrets, Severity, printable};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::kill::kill_session;
use super::launch::{Setup, clean_command};
use super::output::{Capture, QUOTED_BYTES, tail};
use super::process::Process;
use crate::clock::Deadline;

/// How often a wait looks up from the child, which itself wakes us at once.
const GLANCE: Duration = Duration::from_millis(50);
const TIME_TO_DIE: Duration = Duration::from_millis(500);

pub struct Run {
    /// What failures call it, such as "fence_ipmilan off".
    pub name: String,
    pub command: Command,
    pub setup: Setup,
    pub capture: Capture,
}

pub struct Finished {
    name: String,
    pub ending: Ending,
    pub capture: Capture,
}

pub enum Ending {
    Exited(ExitStatus),
    CouldNotRun(io::Error),
    TimedOut(Deadline),
    Cancelled,
}

impl Run {
    /// At the deadline, or once `is_cancelled`, the child is killed with all its kin.
    pub fn until(self, deadline: Deadline, is_cancelled: impl Fn() -> bool) -> Finished {
        let Self { name, command, setup, capture } = self;
        let reason_to_end = || {
            capture.limit_size();
            let timed_out = || deadline.has_passed().then_some(Ending::TimedOut(deadline));
            is_cancelled().then_some(Ending::Cancelled).or_else(timed_out)
        };
        let ending = reason_to_end().unwrap_or_else(|| {
            supervise(command, setup, &capture, reason_to_end).unwrap_or_else(Ending::CouldNotRun)
        });
        Finished { name, ending, capture }
    }
}

fn supervise(
    mut command: Command,
    mut setup: Setup,
    capture: &Capture,
    reason_to_end: impl Fn() -> Option<Ending>,
) -> io::Result<Ending> {
    let _tether = setup.dies_with_us.then(|| Tether::to(&mut setup)).transpose()?;
    let leaves_nothing = setup.leaves_nothing;
    setup.apply(command.stdout(capture.stdout.try_clone()?).stderr(capture.stderr.try_clone()?));
    // `command` holds the tether's pipe open, and is dropped only after the tether.
    let mut child = Running(Some(command.spawn()?));
    let pid = child.pid()?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
    loop {
        if is_readable_within(&pidfd, GLANCE) {
            if leaves_nothing {
                // Until the child is collected, no other group can get its number.
                let _ = kill_process_group(pid, Signal::KILL);
            }
            return child.collect().map(Ending::Exited);
        } else if let Some(ending) = reason_to_end() {
            return Ok(ending);
        }
    }
}

/// A pidfd becomes readable when its process ends. A signal may cut the wait short.
pub fn is_readable_within(file: &impl AsFd, time: Duration) -> bool {
    let mut watched = [PollFd::new(file, PollFlags::IN)];
    poll(&mut watched, time.try_into().ok().as_ref()) == Ok(1)
}

/// A child that is killed on drop, unless it was collected.
struct Running(Option<Child>);

impl Running {
    fn pid(&self) -> io::Result<Pid> {
        Ok(self.0.as_ref().map(Pid::from_child).ok_or(Errno::CHILD)?)
    }

    fn collect(&mut self) -> io::Result<ExitStatus> {
        self.0.take().ok_or(Errno::CHILD)?.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(mut child) = self.0.take() else { return };
        let pid = Pid::from_child(&child);
        if let Ok(Some(leader)) = Process::read(pid.as_raw_pid()) {
            let _ = kill_session(leader.id, Deadline::after(TIME_TO_DIE));
        }
        // This needs no descriptor, so it works when the search above could not.
        let _ = kill_process_group(pid, Signal::KILL);
        if let Ok(None) = child.try_wait() {
            let _ = thread::Builder::new().spawn(move || child.wait());
        }
    }
}

/// Kills a process group when we die. The kernel's death signal reaches only the child itself,
/// and not the programs that it has started.
struct Tether(Child);

impl Tether {
    /// Starts ahead of the child, which names itself before it runs, so no moment is uncovered.
    fn to(child: &mut Setup) -> io::Result<Self> {
        let script = r#"IFS=. read group started || exit; read line; kill -s KILL -- "-$group""#;
        let (input, ledger) = io::pipe()?;
        child.ledgers.push(OwnedFd::from(ledger).into());
        let mut command = clean_command("/bin/sh");
        Setup::default().apply(command.args(["-c", script]));
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Ending {
    /// Describes it, for a program called `name`.
    pub fn failure(&self, name: &str) -> Failure {
        let mut failure = Failure::new(match self {
            Self::Exited(status) => match (status.code(), status.signal()) {
                (Some(code), _) => format!("{name} exited with code {code}"),
                (_, signal) => format!("{name} was killed by signal {}", signal.unwrap_or(0)),
            },
            Self::CouldNotRun(error) => {
                format!(
                    "cannot run {name}: {}",
                    bad_interpreter(name, error).unwrap_or(error.to_string())
                )
            }
            Self::TimedOut(deadline) => format!("{name} {}", deadline.timed_out()),
            Self::Cancelled => format!("{name} was cancelled"),
        });
        failure.inconclusive = matches!(self, Self::CouldNotRun(_) | Self::Cancelled);
        match self {
            Self::Exited(status) => failure.exit_code = status.code(),
            Self::CouldNotRun(error) if is_lasting(error) => failure.severity = Severity::Hard,
            _ => {}
        }
        failure
    }
}

/// The kernel says "no such file" of a script that is there, if its interpreter is not.
fn bad_interpreter(path: &str, error: &io::Error) -> Option<String> {
    let is_missing = error.kind() == io::ErrorKind::NotFound && path.starts_with('/');
    let script = File::open(Some(path).filter(|_| is_missing)?).ok()?;
    let mut line = String::new();
    BufReader::new(script.take(256)).read_line(&mut line).ok()?;
    let interpreter = line.strip_prefix("#!")?.split_whitespace().next()?;
    if line.contains(&format!("{interpreter}\r")) {
        Some("it has Windows line ends; save it with Unix ones".into())
    } else {
        let is_absent = !Path::new(interpreter).exists();
        is_absent.then(|| format!("its interpreter {} is missing", printable(interpreter)))
    }
}

/// Whether trying to run the program again would meet the same error.
fn is_lasting(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied | InvalidInput)
        || Errno::from_io_error(error) == Some(Errno::NOEXEC)
}

impl Finished {
    pub fn code(&self) -> Option<i32> {
        match self.ending {
            Ending::Exited(status) => status.code(),
            _ => None,
        }
    }

    pub fn stdout(&self) -> String {
        tail(&self.capture.stdout, usize::MAX, &Secrets::new())
    }

    pub fn failure(&self, secrets: &Secrets) -> Failure {
        // Some programs, such as fsck and pg_isready, explain themselves on standard output.
        let mut said = [&self.capture.stderr, &self.capture.stdout]
            .into_iter()
            .map(|file| tail(file, QUOTED_BYTES, secrets));
        let stderr = said.find(|text| !text.is_empty()).unwrap_or_default();
        Failure { stderr, ..self.ending.failure(&self.name) }
    }

    pub fn success(self, secrets: &Secrets) -> Result<Self, Failure> {
        if self.code() == Some(0) { Ok(self) } else { Err(self.failure(secrets)) }
    }
}
