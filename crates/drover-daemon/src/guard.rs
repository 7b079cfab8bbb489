//! The guard process: runs the core's guard against the daemon's socket, the links, the drivers
//! and the watchdog device.

use std::sync::Arc;

use drover_api::SocketPath;
use drover_core::guard::{Effect, Guard, Input};
use drover_core::{Down, Up};
use drover_host::WatchdogDevice;
use drover_model::Error;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, watch};

use crate::clock::{receive_until, turn_now};
use crate::errors::OrCannot;
use crate::links::{Frame, Uplinks, accept, frame};
use crate::state_dir::{GUARD_SOCKET, ROSTER, StateDir, Tls, spawn_and_reap};

/// The daemon that is connected now.
type Daemon = Option<(Option<Pid>, mpsc::Sender<Frame>)>;

/// With `supervised`, a service manager restarts the daemon, and the guard does not.
pub async fn run(state_dir: StateDir, supervised: bool) -> Result<(), Error> {
    let _lock = state_dir.lock("guard")?;
    withstand_memory_pressure();
    let me = state_dir.host()?.peer;
    let program = std::env::current_exe().or_cannot("find this program")?;
    let drivers = state_dir.drivers(&me)?;
    let tls = Tls::load(&state_dir)?;
    let mut guard = Guard::new(state_dir.boot()?, state_dir.load(ROSTER)?, turn_now::<()>().now);

    let (sender, mut inbox) = mpsc::unbounded_channel();
    let tell = Arc::new(move |input| drop(sender.send(input)));
    let (connected, daemon) = watch::channel(Daemon::None);
    let listener = SocketPath::new(&state_dir.dir, GUARD_SOCKET)
        .and_then(|path| path.listen())
        .or_cannot("listen for the daemon")?;
    tokio::spawn(attend(listener, connected, tell.clone()));
    let acked = tell.clone();
    let mut links = Uplinks::new(me, tls.clone(), move |from, message| {
        if let Down::Ack(ack) = message {
            acked(Input::Ack(from, ack));
        }
    });

    let mut device = None::<WatchdogDevice>;
    let mut armed = None;
    let mut input = None;
    loop {
        let mut turn = turn_now();
        input
            .into_iter()
            .chain(std::iter::from_fn(|| inbox.try_recv().ok()))
            .for_each(|input| guard.take(&mut turn, input));
        guard.advance(&mut turn);
        for effect in turn.effects {
            match effect {
                Effect::Tell(cover) => daemon
                    .borrow()
                    .iter()
                    .for_each(|(_, queue)| drop(queue.try_send(frame::encode(&cover)))),
                Effect::ProxyHeartbeats(roster) => {
                    // The daemon may have renewed the certificate. If it cannot be read, the old
                    // one serves.
                    let tls = tls.clone();
                    let state_dir = state_dir.clone();
                    std::thread::spawn(move || tls.reload(&state_dir));
                    links.follow(roster.as_deref());
                }
                Effect::Beat(beat) => links.send(&Up::Beat(beat)),
                Effect::Arm(watchdog) => {
                    // A watchdog device can be open only once at a time.
                    device.take().map(WatchdogDevice::disarm);
                    let result = WatchdogDevice::arm(&watchdog)
                        .map(|fresh| (device, armed) = (Some(fresh), Some(watchdog.clone())));
                    // If arming failed, rearm the previous watchdog, as services may still rely on
                    // it.
                    device = device.or_else(|| WatchdogDevice::arm(armed.as_ref()?).ok());
                    tell(Input::Armed(watchdog, result));
                }
                Effect::Feed => {
                    if let Some(Err(error)) = device.as_mut().map(WatchdogDevice::feed) {
                        tracing::error!("cannot feed the watchdog, which will reset us: {error}");
                    }
                }
                Effect::Disarm => {
                    device.take().map(WatchdogDevice::disarm);
                    armed = None;
                }
                Effect::Perform(task) => {
                    let drivers = drivers.clone();
                    let tell = tell.clone();
                    tokio::spawn(async move {
                        let outcome = drivers.perform(&task).await;
                        tell(Input::Performed(task.epoch));
                        tracing::warn!(
                            "the lease of {} ran out; stopping {}: {outcome:?}",
                            task.instance,
                            task.resource.name
                        );
                    });
                }
                Effect::Kill => daemon
                    .borrow()
                    .iter()
                    .flat_map(|(pid, _)| *pid)
                    .for_each(|pid| _ = kill_process(pid, Signal::KILL)),
                // The state folder was removed, so neither the daemon nor the guard should go on.
                Effect::Revive if !state_dir.holds_a_host() && device.is_none() => return Ok(()),
                Effect::Revive if supervised => {}
                Effect::Revive => spawn_and_reap(state_dir.detached(&program, "daemon")),
                Effect::Exit => return Ok(()),
            }
        }
        input = receive_until(&mut inbox, turn.wake).await;
    }
}

/// Locks the guard's memory and shields it from the OOM killer. A guard that is killed, or that
/// waits for a page, misses the watchdog or the end of a lease.
fn withstand_memory_pressure() {
    drover_host::share_one_heap();
    if let Err(error) = drover_host::lock_memory() {
        tracing::warn!("the guard cannot lock its memory, which takes CAP_IPC_LOCK: {error}");
    }
    if let Err(error) = drover_host::shield_from_oom_killer() {
        tracing::warn!("the OOM killer may end the guard, which lacks CAP_SYS_RESOURCE: {error}");
    }
}

/// Serves one daemon after another. The daemon's lock keeps there from being two.
async fn attend(
    listener: UnixListener,
    connected: watch::Sender<Daemon>,
    tell: Arc<impl Fn(Input)>,
) {
    let own = rustix::process::geteuid().as_raw();
    loop {
        let stream = accept(&listener).await;
        let Some(caller) = stream.peer_cred().ok().filter(|caller| caller.uid() == own) else {
            continue;
        };
        let (queue, mut outgoing) = frame::queue();
        connected.send_replace(Some((caller.pid().and_then(Pid::from_raw), queue)));
        tell(Input::DaemonConnected);
        let _ = frame::pump(stream, &mut outgoing, |message| tell(Input::Daemon(message))).await;
        connected.send_replace(None);
        tell(Input::DaemonGone);
    }
}
