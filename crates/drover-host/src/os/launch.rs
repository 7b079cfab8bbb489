//! What a child inherits, and what it does for itself between fork and exec.
//!
//! A child records itself, so there is no moment at which our death leaves it running unknown.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use super::account::Account;
use super::cgroup::Cgroup;
use super::memory::drop_oom_shield;
use super::process::Process;

const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

static CLEAN_ENVIRONMENT: LazyLock<[(&str, OsString); 4]> = LazyLock::new(|| {
    let ours = env::var_os("PATH").unwrap_or_default();
    let mut path = Vec::new();
    for folder in env::split_paths(&ours).chain(SYSTEM_PATH.map(PathBuf::from)) {
        if folder.is_absolute() && !path.contains(&folder) {
            path.push(folder);
        }
    }
    let uid = process::geteuid().as_raw().to_string();
    let (user, home) = Account::find(&uid).map_or((uid, "/".into()), |us| (us.name, us.home));
    [
        ("PATH", env::join_paths(path).unwrap_or(ours)),
        ("HOME", env::var_os("HOME").unwrap_or(home.into())),
        ("USER", user.into()),
        ("LANG", env::var_os("LANG").unwrap_or("C.UTF-8".into())),
    ]
});

/// What `drover` means as a command, wherever this host has it installed.
static OWN_PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let path = env::current_exe().ok()?;
    Some(path.to_str()?.trim_end_matches(" (deleted)").into())
});

/// A command that inherits neither our environment, nor our input, nor our working folder.
pub fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let own = OWN_PROGRAM.as_ref().filter(|_| program.as_ref() == "drover");
    let mut command = Command::new(own.map_or(program.as_ref(), |path| path.as_os_str()));
    command.env_clear().envs(CLEAN_ENVIRONMENT.clone()).current_dir("/").stdin(Stdio::null());
    command
}

/// Whether a child could be started by this name or absolute path.
pub fn is_installed(program: &str) -> bool {
    find_program(program).is_some()
}

/// The file that a child of this name or absolute path would run.
pub fn find_program(program: &str) -> Option<PathBuf> {
    let is_runnable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&CLEAN_ENVIRONMENT[0].1).map(|folder| folder.join(program)).find(is_runnable)
}

/// Gives the child its own session and, where cgroups are writable, takes it out of ours, so that
/// stopping our systemd unit does not end it. Do not also set a process group on the command.
pub fn detach(command: &mut Command) {
    Setup { cgroup: detached_cgroup(), ..Setup::default() }.apply(command);
}

/// Has the child killed when this thread ends, and leaves it our terminal.
#[allow(unsafe_code)]
pub fn tie(command: &mut Command) {
    // SAFETY: this only makes one system call.
    unsafe {
        command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?))
    };
}

/// The entrance of a cgroup that belongs neither to us nor to any resource.
pub fn detached_cgroup() -> Option<File> {
    Cgroup::own("drover-detached")?.entrance()
}

/// Besides these, every child gets its own session, default handling of every signal, and no
/// shield from the OOM killer.
#[derive(Default)]
pub struct Setup {
    /// The entrance of a cgroup to join, if the kernel allows it.
    pub cgroup: Option<File>,
    /// The entrances of cgroups that it must join, as they hold its limits.
    pub limits: Vec<File>,
    /// Files to which the child appends its `ProcessId`.
    pub ledgers: Vec<File>,
    /// Whether the child gives up when it cannot write to a ledger.
    pub must_be_recorded: bool,
    /// The child gives up if this file is read-only once it has recorded itself. So whoever makes
    /// it read-only, and then reads the ledgers, knows of every child that will ever run.
    pub permit: Option<File>,
    pub account: Option<Account>,
    /// Whether the child is killed when the thread that started it ends.
    pub dies_with_us: bool,
    /// Whether what is left of its process group is killed when it exits.
    pub leaves_nothing: bool,
}

impl Setup {
    #[allow(unsafe_code)]
    pub fn apply(self, command: &mut Command) {
        let parent = process::getpid();
        // SAFETY: `enter` only makes system calls. It does not allocate, lock or panic.
        unsafe { command.pre_exec(move || self.enter(parent)) };
    }

    fn enter(&self, parent: Pid) -> io::Result<()> {
        reset_signals();
        drop_oom_shield();
        process::setsid()?;
        if let Some(cgroup) = &self.cgroup {
            let _ = rustix::io::write(cgroup, b"0");
        }
        for cgroup in &self.limits {
            rustix::io::write(cgroup, b"0")?;
        }
        for ledger in &self.ledgers {
            record_self(ledger)
                .or_else(|error| if self.must_be_recorded { Err(error) } else { Ok(()) })?;
        }
        if let Some(permit) = &self.permit
            && !Mode::from_raw_mode(rustix::fs::fstat(permit)?.st_mode).contains(Mode::WUSR)
        {
            return Err(Errno::CANCELED.into());
        }
        if let Some(account) = &self.account {
            // After a fork this is the only thread, so these change the whole process.
            set_thread_groups(&account.groups)?;
            set_thread_gid(account.gid)?;
            set_thread_uid(account.uid)?;
        }
        if self.dies_with_us {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(parent) {
                return Err(Errno::CANCELED.into());
            }
        }
        Ok(())
    }
}

fn record_self(mut ledger: &File) -> io::Result<()> {
    let file = rustix::fs::open(c"/proc/self/stat", OFlags::CLOEXEC, Mode::empty())?;
    let mut stat = [0; 1024];
    let length = rustix::io::read(file, &mut stat)?;
    let us = Process::parse(&stat[..length]).ok_or(Errno::INVAL)?;
    // One write, so that a reader never sees half an id.
    let mut line = Cursor::new([0; 40]);
    writeln!(line, "{}", us.id)?;
    ledger.write_all(&line.get_ref()[..line.position() as usize])
}

/// Signals that we ignore or block would stay so across exec, and defeat a child's stop signal.
#[allow(unsafe_code)]
fn reset_signals() {
    // SAFETY: these calls are async-signal-safe, install no handler, and get a valid signal set.
    unsafe {
        for signal in 1..32 {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
}
