//! The `drover-spawner` process, which performs driver actions for the daemon.
//!
//! It is the parent of the main processes that it starts, so it reaps them and records their exits.
//!
//! Invariant: it ends when the daemon dies or executes itself anew. What it has started runs on.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;

use drover_host::Drivers;
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::protocol::{Greeting, Reply, Request};
use crate::links::frame;

/// How many replies may wait for the socket. The tasks of any others wait for room.
const REPLIES: usize = 256;

/// The body of the `drover-spawner` process. It does nothing if the daemon is already gone.
pub fn serve_spawner() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Otherwise `ps` would call it `exe`.
    rustix::thread::set_name(c"drover-spawner")?;
    drover_host::share_one_heap();
    // The daemon makes an entry in its own log of each line.
    let log = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    log.without_time().with_level(false).with_target(false).init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve())
}

async fn serve() -> io::Result<()> {
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let mut socket = UnixStream::from_std(socket)?;
    let greeting: Greeting = frame::read(&mut socket).await?;
    if greeting.daemon != parent_id() {
        return Ok(());
    }
    drover_host::protect_parent();
    let drivers = Drivers::new(greeting.into_site());
    let (replies, mut outgoing) = mpsc::channel(REPLIES);
    let perform = |Request { serial, asked, task }| {
        let drivers = drivers.clone();
        let replies = replies.clone();
        tokio::spawn(async move {
            let outcome = drivers.perform_delegated(task, asked).await;
            let _ = replies.send(frame::encode(&Reply { serial, outcome })).await;
        });
    };
    frame::pump(socket, &mut outgoing, perform).await
}
