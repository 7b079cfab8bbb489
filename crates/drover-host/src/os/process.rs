//! The process table, as `/proc` shows it.
//!
//! Invariant: a process is named by its pid and its start time together, so a signal never reaches
//! a stranger that was given the same pid. An error in looking is never taken for absence.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fmt, fs, io};

use procfs_core::FromRead;
use procfs_core::process::{SmapsRollup, Stat, StatM};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// The daemon for which this process performs actions, if it is not a daemon itself.
static PROTECTED_PARENT: OnceLock<i32> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId {
    pub pid: i32,
    /// Clock ticks from boot.
    pub started: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub id: ProcessId,
    pub parent: i32,
    pub session: i32,
    /// It has exited, and its parent has not yet collected it.
    pub has_ended: bool,
    /// It is in a wait that no signal interrupts.
    pub is_blocked: bool,
}

pub fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

/// Keeps actions from killing this process's parent, as they would if it had a file open on a mount.
pub fn protect_parent() {
    PROTECTED_PARENT.get_or_init(|| std::os::unix::process::parent_id().cast_signed());
}

impl Process {
    /// Reads the text of `/proc/PID/stat`. It does not allocate, so it is safe after a fork.
    pub fn parse(stat: &[u8]) -> Option<Self> {
        let pid = str::from_utf8(stat.split(|byte| *byte == b' ').next()?).ok()?.parse().ok()?;
        // The program's name comes before this, and may hold any bytes.
        let rest = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let field = |number: usize| rest.split_ascii_whitespace().nth(number - 3);
        let state = field(3)?;
        let threads = field(20)?;
        Some(Self {
            id: ProcessId { pid, started: field(22)?.parse().ok()? },
            parent: field(4)?.parse().ok()?,
            session: field(6)?.parse().ok()?,
            // The first thread shows as a zombie while others may still be writing.
            has_ended: matches!(state, "Z" | "X") && matches!(threads, "0" | "1"),
            is_blocked: state == "D",
        })
    }

    pub fn read(pid: i32) -> io::Result<Option<Self>> {
        match fs::read(format!("/proc/{pid}/stat")) {
            Ok(stat) => Ok(Self::parse(&stat)),
            Err(error) => match Errno::from_io_error(&error) {
                // `hidepid` denies us other users' processes, which cannot be ours.
                Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(None),
                _ => Err(error),
            },
        }
    }

    pub fn all() -> io::Result<Vec<Self>> {
        let mut table = Vec::new();
        for entry in fs::read_dir("/proc")? {
            if let Ok(pid) = entry?.file_name().to_string_lossy().parse() {
                table.extend(Self::read(pid)?);
            }
        }
        Ok(table)
    }

    /// Whether it is init, this very process or its daemon, which no search may turn up as a victim.
    pub fn is_protected(&self) -> bool {
        let pid = self.id.pid;
        pid == 1 || pid == own_pid() || PROTECTED_PARENT.get() == Some(&pid)
    }

    /// Whether it was started with this `NAME=value` in its environment.
    pub fn carries(&self, variable: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.id.pid)).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
    }
}

impl ProcessId {
    pub fn parse(text: &str) -> Option<Self> {
        let (pid, started) = text.split_once('.')?;
        Some(Self { pid: pid.parse().ok()?, started: started.parse().ok()? })
    }

    /// Reads a file that has one id on each line. A missing file lists none.
    pub fn listed_in(file: &Path) -> io::Result<Vec<Self>> {
        match fs::read_to_string(file) {
            Ok(text) => Ok(text.lines().filter_map(Self::parse).collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub fn look_up(self) -> io::Result<Option<Process>> {
        Ok(Process::read(self.pid)?.filter(|process| process.id == self))
    }

    /// Its bytes in memory, where a page that several processes share counts in part.
    pub fn proportional_bytes(self) -> Option<u64> {
        // Reading the memory map of a process that hangs on a page fault hangs too.
        if self.look_up().ok()??.is_blocked {
            let sizes = StatM::from_file(format!("/proc/{}/statm", self.pid)).ok()?;
            return Some(sizes.resident * rustix::param::page_size() as u64);
        }
        let totals = SmapsRollup::from_file(format!("/proc/{}/smaps_rollup", self.pid)).ok()?;
        totals.memory_map_rollup.iter().next()?.extension.map.get("Pss").copied()
    }

    /// Its own, and that of the children that it has waited for.
    pub fn cpu_time(self) -> Option<Duration> {
        let stat = Stat::from_file(format!("/proc/{}/stat", self.pid)).ok()?;
        let ticks = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
        Some(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
    }

    /// How long ago it began.
    pub fn age(self) -> Duration {
        let since_boot = self.started * 1000 / rustix::param::clock_ticks_per_second();
        crate::clock::uptime().saturating_sub(Duration::from_millis(since_boot))
    }

    pub fn is_running(self) -> io::Result<bool> {
        Ok(self.look_up()?.is_some_and(|process| !process.has_ended))
    }

    /// A descriptor that becomes readable when the process ends, unless it is gone already.
    pub fn pidfd(self) -> io::Result<Option<OwnedFd>> {
        let Some(pid) = Pid::from_raw(self.pid.max(0)) else { return Ok(None) };
        let pidfd = pidfd_open(pid, PidfdFlags::empty());
        // Looking after opening proves that the descriptor is for this process.
        if self.look_up()?.is_some() { Ok(Some(pidfd?)) } else { Ok(None) }
    }

    /// Whether it worked shows in whether the process ends, which callers look at anyway.
    pub fn signal(self, signal: Signal) {
        if let Ok(Some(pidfd)) = self.pidfd() {
            let _ = pidfd_send_signal(&pidfd, signal);
            // A suspended process would not act on it.
            let _ = pidfd_send_signal(&pidfd, Signal::CONT);
        }
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.pid, self.started)
    }
}

/// The running processes that `is_seed` picks, with their descendants and all that share their
/// sessions. Our own session is never taken whole.
pub fn kin(table: &[Process], is_seed: impl Fn(&Process) -> bool) -> Vec<ProcessId> {
    let own_session = table.iter().find(|process| process.id.pid == own_pid()).map(|us| us.session);
    let candidates = table.iter().filter(|process| !process.is_protected());
    let (mut found, mut others): (Vec<&Process>, Vec<_>) =
        candidates.partition(|process| is_seed(process));
    loop {
        let parents: BTreeSet<_> = found.iter().map(|process| process.id.pid).collect();
        let sessions = found.iter().map(|process| process.session);
        // Session 0 stands for any that began outside this pid namespace.
        let sessions: BTreeSet<_> =
            sessions.filter(|id| *id > 1 && Some(*id) != own_session).collect();
        found.extend(others.extract_if(.., |process| {
            parents.contains(&process.parent) || sessions.contains(&process.session)
        }));
        if found.len() == parents.len() {
            let running = found.iter().filter(|process| !process.has_ended);
            return running.map(|process| process.id).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(state: &str, threads: u32) -> Process {
        let rest = format!(") {state} 7 8 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 555 0");
        Process::parse(&[b"42 (a) Z \xff\n", rest.as_bytes()].concat()).unwrap()
    }

    #[test]
    fn a_name_cannot_forge_fields() {
        let process = stat("S", 1);
        assert_eq!(process.id, ProcessId { pid: 42, started: 555 });
        assert_eq!((process.parent, process.session, process.has_ended), (7, 9, false));
    }

    #[test]
    fn a_process_lasts_as_long_as_any_of_its_threads() {
        assert!(stat("Z", 1).has_ended);
        assert!(!stat("Z", 2).has_ended);
    }

    #[test]
    fn a_reused_pid_is_another_process() {
        let us = Process::read(own_pid()).unwrap().unwrap().id;
        let earlier = ProcessId { started: us.started + 1, ..us };
        assert!(us.is_running().unwrap());
        assert!(!earlier.is_running().unwrap());
        assert!(earlier.pidfd().unwrap().is_none());
    }

    #[test]
    fn kin_follows_children_and_sessions_but_spares_ours() {
        let base = own_pid() + 10;
        let process = |pid, parent, session| Process {
            id: ProcessId { pid, started: 0 },
            parent,
            session,
            ..stat("S", 1)
        };
        let table = [
            process(own_pid(), 1, base + 9),
            process(base, 1, base + 9),
            process(base + 1, base, base + 1),
            process(base + 2, 1, base + 1),
            process(base + 3, 1, base + 9),
        ];
        let found = kin(&table, |process| [base, own_pid()].contains(&process.id.pid));
        assert_eq!(found.iter().map(|id| id.pid - base).collect::<Vec<_>>(), [0, 1, 2]);
    }
}
