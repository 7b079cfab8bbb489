//! How a long-lived process holds its memory.

use std::sync::OnceLock;
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const OOM_SCORE: &str = "/proc/self/oom_score_adj";

/// The score that this process had before it was shielded.
static USUAL_OOM_SCORE: OnceLock<Vec<u8>> = OnceLock::new();

/// glibc gives each thread a heap of its own, so what one frees after a large apply is of no use to
/// the others. Call before any thread starts.
#[allow(unsafe_code)]
pub fn share_one_heap() {
    // SAFETY: this only sets a number.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Gives the heap's free pages back to the kernel, which glibc does by itself only at the heap's top.
/// Every allocation waits meanwhile.
#[allow(unsafe_code)]
pub fn trim_heap() {
    // SAFETY: this touches no memory that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// How many bytes of this process are in memory.
pub fn resident_bytes() -> Option<usize> {
    let statm = fs::read_to_string("/proc/self/statm").ok()?;
    Some(statm.split(' ').nth(1)?.parse::<usize>().ok()? * rustix::param::page_size())
}

/// Keeps all of this process in memory, so that it never waits for a page. Children do not inherit it.
///
/// It fails where the amount of locked memory is limited, as an allocation would fail at the limit.
pub fn lock_memory() -> io::Result<()> {
    // Under a limit of nothing, the call works only for a process to which no limit applies.
    let limit = getrlimit(Resource::Memlock);
    setrlimit(Resource::Memlock, Rlimit { current: limit.current.map(|_| 0), ..limit })?;
    let locked = mlockall(libc::MCL_CURRENT);
    setrlimit(Resource::Memlock, limit)?;
    // The code is in by now. Later mappings are mostly stacks, of which little is ever touched.
    locked.and_then(|()| mlockall(libc::MCL_FUTURE | libc::MCL_ONFAULT))
}

#[allow(unsafe_code)]
fn mlockall(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: this changes where pages are kept, and not what they hold.
    if unsafe { libc::mlockall(flags) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Has the OOM killer pass this process over. Each child that has a `Setup` gets the old score back.
pub fn shield_from_oom_killer() -> io::Result<()> {
    let usual = fs::read(OOM_SCORE)?;
    let is_preferred = usual.first().is_some_and(|digit| (b'1'..=b'9').contains(digit));
    USUAL_OOM_SCORE.get_or_init(|| usual);
    fs::write(OOM_SCORE, "-1000").inspect_err(|_| {
        // Without the privilege, it may still be able to stop being a preferred victim.
        if is_preferred {
            let _ = fs::write(OOM_SCORE, "0");
        }
    })
}

/// Undoes the shield in a child. It does not allocate, so it is safe after a fork.
pub fn drop_oom_shield() {
    let Some(usual) = USUAL_OOM_SCORE.get() else { return };
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    if let Ok(file) = rustix::fs::open(c"/proc/self/oom_score_adj", flags, Mode::empty()) {
        let _ = rustix::io::write(file, usual);
    }
}
