//! Runs blocking work for an async caller, who stops waiting if it hangs.

use std::thread;
use std::time::Duration;

use drover_model::Failure;
use tokio::sync::oneshot;

use crate::clock::Deadline;
use crate::failure::OrFail;

/// Time for work that has met its deadline to kill its child and give its own account.
pub const SLACK: Duration = Duration::from_secs(1);

/// The work gets a thread of its own: stuck in tokio's pool, it would starve other work and keep
/// the runtime from shutting down.
pub async fn run<T: Send + 'static>(
    deadline: Deadline,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let (sender, result) = oneshot::channel();
    let thread = thread::Builder::new().name("drover-work".into());
    thread.spawn(move || drop(sender.send(work()))).or_cannot("start a thread")?;
    match tokio::time::timeout(deadline.extended(SLACK).left(), result).await {
        Ok(result) => result.or_cannot("finish the action")?,
        Err(_) => Err(Failure::new(deadline.timed_out())),
    }
}
