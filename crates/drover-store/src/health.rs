//! Mixes a store's health into its stream of snapshots and changes.
//!
//! A follower hears `Health(Ok)` only after its first snapshot. It may hear `Health(Err)` before,
//! since that explains why no snapshot has come.

use tokio::sync::{mpsc, watch};

use crate::{CommitError, Update};

/// `None` until the store has found out.
pub type Health = Option<Result<(), CommitError>>;

const QUEUED_UPDATES: usize = 16;

/// Publishes `verdict` if it is news.
pub fn publish(health: &watch::Sender<Health>, verdict: Result<(), CommitError>) {
    let verdict = Some(verdict);
    health.send_if_modified(|old| std::mem::replace(old, verdict.clone()) != verdict);
}

/// Runs `feed` until it ends or the returned receiver is dropped.
pub fn follow_with<Feed: Future<Output: Send> + Send + 'static>(
    health: watch::Receiver<Health>,
    feed: impl FnOnce(mpsc::Sender<Update>) -> Feed,
) -> mpsc::Receiver<Update> {
    let (fed, data) = mpsc::channel(1);
    let (follower, updates) = mpsc::channel(QUEUED_UPDATES);
    let feed = feed(fed);
    tokio::spawn(async move {
        tokio::select! {
            _ = feed => {}
            _ = mix(data, health, &follower) => {}
            () = follower.closed() => {}
        }
    });
    updates
}

async fn mix(
    mut data: mpsc::Receiver<Update>,
    mut health: watch::Receiver<Health>,
    follower: &mpsc::Sender<Update>,
) -> Option<()> {
    let mut told = None;
    let mut has_snapshot = false;
    loop {
        let verdict = health.borrow_and_update().clone();
        if let Some(verdict) = verdict
            && told.as_ref() != Some(&verdict)
            && (has_snapshot || verdict.is_err())
        {
            told = Some(verdict.clone());
            follower.send(Update::Health(verdict)).await.ok()?;
        }
        tokio::select! {
            update = data.recv() => {
                follower.send(update?).await.ok()?;
                has_snapshot = true;
            }
            changed = health.changed() => changed.ok()?,
        }
    }
}
