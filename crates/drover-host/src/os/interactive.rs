//! A child whose input and output are passed on while it runs, through pipes or a terminal.
//!
//! Invariant: it outlives neither its handle nor this process.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use drover_model::{Failure, Terminal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::sync::mpsc;

use super::child::{Ending, is_readable_within};
use super::kill::kill_session;
use super::launch::Setup;
use super::process::{Process, ProcessId};
use crate::clock::Deadline;

const CHUNK: usize = 32 << 10;
/// A child that is this many chunks ahead of its reader waits.
const CHUNKS_AHEAD: usize = 32;
const GLANCE: Duration = Duration::from_millis(50);

pub enum Printed {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The last of all. A signal counts as 128 and its number, as in a shell.
    Exit(i32),
}

pub struct Interactive {
    leader: Option<ProcessId>,
    input: Mutex<Option<File>>,
    terminal: Option<File>,
    output: tokio::sync::Mutex<mpsc::Receiver<Printed>>,
}

/// Our ends of the child's input and outputs.
struct Ends {
    input: File,
    stdout: File,
    stderr: Option<File>,
}

impl Interactive {
    pub(crate) fn start(
        name: &str,
        mut command: Command,
        setup: Setup,
        terminal: Option<&Terminal>,
    ) -> Result<Self, Failure> {
        let start = || {
            Setup { dies_with_us: true, ..setup }.apply(&mut command);
            let Ends { input, stdout, stderr } = match terminal {
                Some(terminal) => open_terminal(&mut command, terminal)?,
                None => open_pipes(&mut command)?,
            };
            let terminal = terminal.map(|_| input.try_clone()).transpose()?;
            let (sender, output) = mpsc::channel(CHUNKS_AHEAD);
            let (started, leader) = std::sync::mpsc::channel();
            // The child is killed when the thread that started it ends, so this one stays with it.
            thread::Builder::new().spawn(move || {
                let child = command.spawn();
                drop(command);
                match child {
                    Err(error) => _ = started.send(Err(error)),
                    Ok(child) => {
                        let _ = started.send(Process::read(child.id().cast_signed()));
                        attend(child, stdout, stderr, &sender);
                    }
                }
            })?;
            let leader = leader.recv().map_err(io::Error::other)??.map(|process| process.id);
            Ok(Self { leader, input: Some(input).into(), terminal, output: output.into() })
        };
        start().map_err(|error| Ending::CouldNotRun(error).failure(name))
    }

    /// Blocks until the child has room. What it no longer reads is dropped.
    pub fn write(&self, bytes: &[u8], is_last: bool) {
        let mut input = self.input.lock().unwrap_or_else(PoisonError::into_inner);
        input.take_if(|file| file.write_all(bytes).is_err() || is_last);
    }

    pub fn resize(&self, size: &Terminal) {
        self.terminal.iter().for_each(|terminal| _ = set_size(terminal, size));
    }

    /// Waits for output, and gives all that there is. It is cancel-safe.
    pub async fn read(&self) -> Vec<Printed> {
        let mut printed = Vec::new();
        self.output.lock().await.recv_many(&mut printed, CHUNKS_AHEAD).await;
        printed
    }

    /// Kills the child with all its kin, and does not wait for that.
    pub fn end(&self) {
        if let Some(leader) = self.leader {
            let _ = thread::Builder::new()
                .spawn(move || kill_session(leader, Deadline::after(Duration::from_secs(5))));
        }
    }
}

impl Drop for Interactive {
    fn drop(&mut self) {
        self.end();
    }
}

fn open_pipes(command: &mut Command) -> io::Result<Ends> {
    let [stdin, stdout, stderr] = [io::pipe()?, io::pipe()?, io::pipe()?];
    command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
    let [input, stdout, stderr] =
        [OwnedFd::from(stdin.1), stdout.0.into(), stderr.0.into()].map(File::from);
    Ok(Ends { input, stdout, stderr: Some(stderr) })
}

#[allow(unsafe_code)]
fn open_terminal(command: &mut Command, terminal: &Terminal) -> io::Result<Ends> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = File::from(pty::openpt(flags)?);
    pty::unlockpt(&ours)?;
    set_size(&ours, terminal)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    command.env("TERM", &terminal.kind);
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs.try_clone()?);
    // SAFETY: this only makes one system call.
    unsafe { command.pre_exec(move || Ok(rustix::process::ioctl_tiocsctty(&theirs)?)) };
    Ok(Ends { input: ours.try_clone()?, stdout: ours, stderr: None })
}

fn set_size(terminal: &File, size: &Terminal) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(tcsetwinsize(terminal, size)?)
}

/// Passes the child's output on, and then its exit code.
fn attend(mut child: Child, stdout: File, stderr: Option<File>, sender: &mpsc::Sender<Printed>) {
    let has_exited = &AtomicBool::new(false);
    let status = thread::scope(|scope| {
        let outputs = [(Some(stdout), Printed::Stdout as fn(_) -> _), (stderr, Printed::Stderr)];
        for (file, wrap) in outputs.into_iter().filter_map(|(file, wrap)| Some((file?, wrap))) {
            let _ = thread::Builder::new()
                .spawn_scoped(scope, move || pass_on(file, wrap, has_exited, sender));
        }
        let status = child.wait();
        has_exited.store(true, Ordering::Relaxed);
        status
    });
    let code =
        status.ok().and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    let _ = sender.blocking_send(Printed::Exit(code.unwrap_or(1)));
}

/// A daemon that the child leaves may keep the output open, so a pause after the exit ends it too.
fn pass_on(
    mut file: File,
    wrap: fn(Vec<u8>) -> Printed,
    has_exited: &AtomicBool,
    sender: &mpsc::Sender<Printed>,
) {
    let mut buffer = vec![0; CHUNK];
    loop {
        let had_exited = has_exited.load(Ordering::Relaxed);
        if is_readable_within(&file, GLANCE) {
            match file.read(&mut buffer) {
                Ok(length @ 1..)
                    if sender.blocking_send(wrap(buffer[..length].to_vec())).is_ok() => {}
                _ => return,
            }
        } else if had_exited {
            return;
        }
    }
}
