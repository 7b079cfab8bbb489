//! Starts children that outlast an action, and collects them when they end.
//!
//! A child costs neither a thread nor a descriptor while it runs. A fork takes longer for each
//! thread, so a thread for each child would make many starts quadratic.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{io, thread};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

/// How long an ended child waits to be collected, if no action asks about it.
const BETWEEN_SWEEPS: Duration = Duration::from_secs(1);

type Launch = (Command, mpsc::Sender<io::Result<Child>>);

struct Running {
    child: Child,
    on_exit: Box<dyn FnOnce(i32, ExitStatus) + Send>,
}

static RUNNING: Mutex<BTreeMap<i32, Running>> = Mutex::new(BTreeMap::new());
static IDLE_PARENTS: Mutex<Vec<mpsc::Sender<Launch>>> = Mutex::new(Vec::new());
static IS_SWEEPING: Mutex<bool> = Mutex::new(false);

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `on_exit` gets the child's pid and status before it is collected, so whoever finds the child
/// gone finds what `on_exit` has recorded.
pub fn spawn(
    command: Command,
    on_exit: impl FnOnce(i32, ExitStatus) + Send + 'static,
) -> io::Result<()> {
    start_sweeping()?;
    let idle = locked(&IDLE_PARENTS).pop();
    let parent = idle.map_or_else(new_parent, Ok)?;
    let (sender, spawned) = mpsc::channel();
    let _ = parent.send((command, sender));
    let child = spawned.recv().map_err(io::Error::other)?;
    locked(&IDLE_PARENTS).push(parent);
    let child = child?;
    let pid = child.id().cast_signed();
    locked(&RUNNING).insert(pid, Running { child, on_exit: Box::new(on_exit) });
    Ok(())
}

/// A thread that starts children. It never ends, as a child may have asked to die with it.
fn new_parent() -> io::Result<mpsc::Sender<Launch>> {
    let (parent, launches) = mpsc::channel::<Launch>();
    thread::Builder::new().name("drover-parent".into()).spawn(move || {
        for (mut command, spawned) in launches {
            let child = command.spawn();
            drop(command);
            let _ = spawned.send(child);
        }
    })?;
    Ok(parent)
}

fn start_sweeping() -> io::Result<()> {
    let mut is_sweeping = locked(&IS_SWEEPING);
    if !*is_sweeping {
        thread::Builder::new().name("drover-reaper".into()).spawn(|| {
            loop {
                thread::sleep(BETWEEN_SWEEPS);
                let pids: Vec<_> = locked(&RUNNING).keys().copied().collect();
                pids.into_iter().for_each(collect);
            }
        })?;
        *is_sweeping = true;
    }
    Ok(())
}

/// Collects the process at once, if `spawn` started it and it has ended.
pub fn collect(pid: i32) {
    let mut running = locked(&RUNNING);
    let Some(Running { child, .. }) = running.get(&pid) else { return };
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
    let Some(ending) = waitid(WaitId::Pid(Pid::from_child(child)), peek).transpose() else {
        return;
    };
    let ended = running.remove(&pid);
    // Recording may wait for the disk.
    drop(running);
    if let (Some(Running { mut child, on_exit }), Ok(status)) = (ended, ending) {
        let raw = status.exit_status().map(|code| code << 8).or(status.terminating_signal());
        on_exit(pid, ExitStatus::from_raw(raw.unwrap_or(0)));
        let _ = child.wait();
    }
}
