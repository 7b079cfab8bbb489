//! Ends whole trees of processes.

use std::time::Duration;
use std::{io, thread};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, wait, waitpid};

use super::process::{Process, ProcessId, kin, own_pid};
use crate::clock::Deadline;

/// Kills what `find` lists until it lists nothing. Returns those that outlast the deadline.
pub fn kill_all(
    deadline: Deadline,
    mut find: impl FnMut() -> io::Result<Vec<ProcessId>>,
) -> io::Result<Vec<ProcessId>> {
    let mut pace = deadline.pace();
    loop {
        let victims = find()?;
        victims.iter().for_each(|victim| victim.signal(Signal::KILL));
        if victims.is_empty() || !pace.again() {
            return Ok(victims);
        }
    }
}

/// Kills a session's leader and its kin. Returns those that outlast the deadline.
pub fn kill_session(leader: ProcessId, deadline: Deadline) -> io::Result<Vec<ProcessId>> {
    let mut known = vec![leader];
    kill_all(deadline, || {
        known = kin(&Process::all()?, |process| known.contains(&process.id));
        Ok(known.clone())
    })
}

/// Kills and collects every descendant of this process, and returns when none is left.
///
/// The caller must be a subreaper, so that orphans become its children. Whoever else in this
/// process was waiting for a child will find it gone.
pub fn kill_descendants() {
    loop {
        // Each generation becomes ours as the one above it dies.
        for process in Process::all().unwrap_or_default() {
            if process.parent == own_pid() {
                process.id.signal(Signal::KILL);
            }
        }
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Reaps, whenever they end, the children that an earlier program in this process has left.
pub fn reap_inherited() {
    let table = Process::all().unwrap_or_default();
    let ours = table.iter().filter(|process| process.parent == own_pid());
    let mut children: Vec<_> = ours.filter_map(|process| Pid::from_raw(process.id.pid)).collect();
    thread::spawn(move || {
        while !children.is_empty() {
            children.retain(|pid| matches!(waitpid(Some(*pid), WaitOptions::NOHANG), Ok(None)));
            thread::sleep(Duration::from_secs(1));
        }
    });
}
