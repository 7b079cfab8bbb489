//! Gives the state machines the time, and waits until they are due.

use drover_core::{Moment, Turn};

pub fn turn_now<E>() -> Turn<E> {
    Turn::new(Moment(drover_host::uptime()), jiff::Timestamp::now())
}

/// The next message, or `None` when the time has come.
pub async fn receive_until<T>(
    inbox: &mut tokio::sync::mpsc::UnboundedReceiver<T>,
    wake: Moment,
) -> Option<T> {
    let wait = wake.since(Moment(drover_host::uptime())).min(std::time::Duration::from_secs(60));
    tokio::time::timeout(wait, inbox.recv()).await.ok().flatten()
}
