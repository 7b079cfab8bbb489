//! The daemon's side of the guard: keeps one running, and keeps a connection to it.

use std::path::PathBuf;
use std::time::Duration;

use drover_api::SocketPath;
use drover_core::Input;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::inbox::Core;
use crate::links::{Frame, frame};
use crate::state_dir::{StateDir, spawn_and_reap};

const POLL: Duration = Duration::from_millis(10);
/// A guard that does not come up is tried again after this many polls.
const POLLS_PER_START: u32 = 200;

/// Keeps the guard running and connected. Returns once the queue has been closed and emptied, or
/// closed while there is no guard.
pub async fn keep(
    state_dir: StateDir,
    socket: SocketPath,
    program: PathBuf,
    mut outgoing: mpsc::Receiver<Frame>,
    core: Core,
    work: Handle,
) {
    // Under systemd, a second daemon started by the guard would lock out systemd's own.
    let supervised = super::systemd::is_supervised();
    let mut polls = 0;
    while !outgoing.is_closed() || !outgoing.is_empty() {
        if let Ok(stream) = socket.connect().await {
            polls = 0;
            core.input(Input::GuardConnected);
            let _ =
                frame::pump(stream, &mut outgoing, |cover| core.input(Input::Guard(cover))).await;
        } else {
            if polls % POLLS_PER_START == 0 {
                let state_dir = state_dir.clone();
                let program = program.clone();
                work.spawn_blocking(move || {
                    let mut command = state_dir.detached(&program, "guard");
                    command.args(supervised.then_some("--supervised"));
                    spawn_and_reap(command);
                });
            }
            polls += 1;
        }
        while outgoing.try_recv().is_ok() {}
        tokio::time::sleep(POLL).await;
    }
}
