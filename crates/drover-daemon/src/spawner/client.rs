//! Hands driver actions to the spawner, and replaces a spawner that dies or hangs.
//!
//! Only a control host has one, since only its daemon grows with the fleet. An agent's daemon is
//! small, and performs its own actions.
//!
//! Invariant: each action is sent once, in the order in which it was asked for. One that gets no
//! reply ends as inconclusive.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use drover_host::{Drivers, uptime};
use drover_model::{Failure, Outcome, Task};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr, Command};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::MissedTickBehavior;

use super::protocol::{Greeting, Reply, Request, SPAWNER_PROGRAM};
use crate::links::frame;

const TICK: Duration = Duration::from_secs(1);
/// A spawner has hung once it owes a reply and sends none for this many ticks. Counting ticks keeps
/// a pause of the daemon or of the whole host from passing for that.
const SILENT_TICKS: u32 = 3;

#[derive(Clone)]
pub struct Spawner {
    drivers: Drivers,
    /// Absent on an agent.
    queue: Option<mpsc::UnboundedSender<Queued>>,
}

struct Queued {
    task: Box<Task>,
    asked: Duration,
    caller: Caller,
}

struct Caller {
    /// The uptime by which a working spawner has replied.
    due: Duration,
    outcome: oneshot::Sender<Outcome>,
    /// Tells the keeper of the logs that the action is under way, even if nobody awaits it.
    _under_way: Box<dyn Send>,
}

impl Spawner {
    /// The process starts with the first action.
    pub fn new(work: &Handle, drivers: Drivers, is_control: bool) -> Self {
        let queue = is_control.then(|| {
            let (queue, actions) = mpsc::unbounded_channel();
            work.spawn(supervise(drivers.clone(), actions));
            queue
        });
        Self { drivers, queue }
    }

    /// Dropping the future does not end the action. A stop of the same resource does.
    pub async fn perform(&self, task: &Task) -> Outcome {
        let Some(queue) = &self.queue else { return self.drivers.perform(task).await };
        let asked = uptime();
        let (outcome, replied) = oneshot::channel();
        let caller = Caller {
            due: asked.saturating_add(Drivers::longest_time(task)),
            outcome,
            _under_way: Box::new(self.drivers.note_action(task)),
        };
        let _ = queue.send(Queued { task: Box::new(task.clone()), asked, caller });
        replied.await.unwrap_or_else(|_| inconclusive("the daemon is stopping".to_owned()))
    }
}

fn inconclusive(summary: String) -> Outcome {
    Outcome::Failed(Failure { inconclusive: true, ..Failure::new(summary) })
}

/// Runs one spawner after another, each from the first action that needs it.
async fn supervise(drivers: Drivers, mut actions: mpsc::UnboundedReceiver<Queued>) {
    while let Some(first) = actions.recv().await {
        let mut callers = BTreeMap::new();
        let greeting = Greeting::new(drivers.site().clone());
        let Err(error) = converse(greeting, first, &mut actions, &mut callers).await else {
            return;
        };
        let summary = format!("{SPAWNER_PROGRAM} failed: {error}");
        tracing::warn!("{summary}");
        for caller in callers.into_values() {
            let _ = caller.outcome.send(inconclusive(summary.clone()));
        }
    }
}

/// Runs one spawner until it fails or the queue closes, and kills it. Those who still await a reply
/// are left in `callers`.
async fn converse(
    greeting: Greeting,
    first: Queued,
    actions: &mut mpsc::UnboundedReceiver<Queued>,
    callers: &mut BTreeMap<u64, Caller>,
) -> io::Result<()> {
    // No request may be dropped. The agent bounds how many there are.
    let (requests, mut outgoing) = mpsc::channel(Semaphore::MAX_PERMITS);
    let _ = requests.try_send(frame::encode(&greeting));
    let mut serial = 0;
    let mut send = |Queued { task, asked, caller }, callers: &mut BTreeMap<u64, Caller>| {
        serial += 1;
        callers.insert(serial, caller);
        let _ = requests.try_send(frame::encode(&Request { serial, asked, task: *task }));
    };
    send(first, callers);

    let (mut process, socket) = start()?;
    let (received, mut replies) = mpsc::unbounded_channel::<Reply>();
    let deliver = move |reply| drop(received.send(reply));
    let mut link = pin!(frame::pump(socket, &mut outgoing, deliver));
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut silent_ticks = 0;
    while silent_ticks < SILENT_TICKS {
        tokio::select! {
            biased;
            Some(Reply { serial, outcome }) = replies.recv() => {
                silent_ticks = 0;
                if let Some(caller) = callers.remove(&serial) {
                    let _ = caller.outcome.send(outcome);
                }
            }
            status = process.wait() => {
                return Err(io::Error::other(format!("it ended with {}", status?)));
            }
            ended = &mut link => return ended,
            action = actions.recv() => {
                let Some(action) = action else { return Ok(()) };
                send(action, callers);
            }
            _ = ticks.tick(), if !callers.is_empty() => {
                let now = uptime();
                silent_ticks += u32::from(callers.values().any(|caller| caller.due < now));
            }
        }
    }
    Err(io::Error::other("it stopped answering"))
}

/// The kernel kills the process when this thread ends, so call it on one that lasts.
fn start() -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    // With nothing to do before the exec, this needs no fork. The path outlasts an upgrade.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(SPAWNER_PROGRAM).process_group(0).kill_on_drop(true);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut process = command.spawn()?;
    if let Some(warnings) = process.stderr.take() {
        tokio::spawn(log_lines(warnings));
    }
    Ok((process, UnixStream::from_std(ours)?))
}

async fn log_lines(warnings: ChildStderr) {
    let mut lines = BufReader::new(warnings).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        tracing::warn!("{}", String::from_utf8_lossy(&line).trim());
    }
}
