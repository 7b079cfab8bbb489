//! A running etcd, whether we started it or an earlier daemon did.
//!
//! A pid alone may have been reused, so `etcd.pid` holds the pid, its start time and the boot's id.
//! A process is checked after its pidfd is opened, so the pidfd names the process that was checked.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, geteuid, pidfd_open, pidfd_send_signal, waitid,
};
use tokio::net::unix::pipe;

use super::{MemberConfig, command};

/// Dropping it leaves the process running.
pub struct Process(OwnedFd);

impl Process {
    pub fn spawn(config: &MemberConfig, mut command: Command) -> io::Result<Self> {
        let mut child = command.spawn()?;
        let pid = Pid::from_child(&child);
        let process = Self::open(pid).and_then(|process| record(config, pid).map(|()| process));
        if process.is_err() {
            child.kill()?;
            child.wait()?;
        }
        process
    }

    pub fn adopt(config: &MemberConfig) -> Option<Self> {
        Self::recorded(config).or_else(|| Self::unrecorded(config))
    }

    fn recorded(config: &MemberConfig) -> Option<Self> {
        let recorded = fs::read_to_string(pid_file(config)).ok()?;
        let pid = parse_pid(recorded.split(' ').next()?)?;
        let process = Self::open(pid).ok()?;
        (identity(pid).ok()? == recorded).then_some(process)
    }

    /// Finds the etcd of a daemon that died between starting it and recording it.
    fn unrecorded(config: &MemberConfig) -> Option<Self> {
        let flag = command::data_dir_flag(config);
        let is_ours = |pid: &Pid| {
            let arguments = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            arguments.split(|&byte| byte == 0).any(|argument| argument == flag.as_bytes())
                && fs::metadata(format!("/proc/{pid}")).is_ok_and(|p| p.uid() == geteuid().as_raw())
        };
        let entries = fs::read_dir("/proc").ok()?.flatten();
        let pid =
            entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?)).find(is_ours)?;
        let process = Self::open(pid).ok().filter(|_| is_ours(&pid))?;
        // Without the record, the next daemon merely searches again.
        let _ = record(config, pid);
        Some(process)
    }

    fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self(pidfd_open(pid, PidfdFlags::empty())?))
    }

    /// etcd loses nothing by this, and would wait on absent peers if it were asked nicely.
    pub fn kill(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.0, Signal::KILL)?)
    }

    /// Waits for the end, reaps the process if it is our child, and says how it ended.
    pub async fn ended(self) -> io::Result<String> {
        // We only await readiness, and this is tokio's safe way to register an owned descriptor.
        let pidfd = pipe::Receiver::from_owned_fd_unchecked(self.0)?;
        pidfd.readable().await?;
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
        let status = waitid(WaitId::PidFd(pidfd.as_fd()), options).ok().flatten();
        Ok(match status.map(|status| (status.exit_status(), status.terminating_signal())) {
            Some((Some(code), _)) => format!("exited with status {code}"),
            Some((_, Some(signal))) => format!("was killed by signal {signal}"),
            _ => "ended".into(),
        })
    }
}

fn pid_file(config: &MemberConfig) -> PathBuf {
    config.dir.join("etcd.pid")
}

fn record(config: &MemberConfig, pid: Pid) -> io::Result<()> {
    fs::write(pid_file(config), identity(pid)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&pid| pid > 0)?)
}

fn identity(pid: Pid) -> io::Result<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The start time is field 22. Count from the end of field 2, the name, which may hold spaces.
    let fields = stat.rsplit_once(") ").map_or("", |(_, fields)| fields);
    let started = fields.split(' ').nth(19).ok_or(io::ErrorKind::InvalidData)?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{pid} {started} {boot}"))
}
