//! Watches every member at once, and passes on each commit from whichever tells of it first.
//!
//! Moving a single watch would cost the time to notice the failure, and then up to 100 ms for etcd
//! to catch the new watch up. This way the member that answered a commit is watched already.
//!
//! Invariant: each watch starts no later than just after what was delivered, and a gap brings a new
//! snapshot. So dropping what was delivered already leaves every change once, in order.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use super::router::Router;
use super::snapshot::{self, Snapshot};
use super::wire::WatchResponse;
use crate::{Revision, Update};

/// How long a watch may stay silent while it owes us a commit. It doubles with each stall, in case
/// the silence is one huge message on its way.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
const MOST_PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(100);

/// Runs until `updates` closes.
pub async fn feed(router: Arc<Router>, updates: mpsc::Sender<Update>) -> Option<()> {
    let delivered = watch::Sender::new(0);
    loop {
        let Snapshot { revision, commits, entries } = snapshot::read(&router).await;
        if revision < *delivered.borrow() {
            // etcd was restored from a backup. The router reports that as ill health.
            sleep(MOST_PATIENCE).await;
            continue;
        }
        delivered.send_replace(revision);
        updates.send(Update::Snapshot { revision, entries }).await.ok()?;
        relay_until_gap(&router, commits, &delivered, &updates).await?;
    }
}

async fn relay_until_gap(
    router: &Arc<Router>,
    mut commits: u64,
    delivered: &watch::Sender<Revision>,
    updates: &mpsc::Sender<Update>,
) -> Option<()> {
    let mut endpoints = router.endpoints();
    endpoints.mark_changed();
    let (responses, mut inbox) = mpsc::channel(1);
    let mut watchers = JoinSet::new();
    let mut resuming = false;
    loop {
        let response: WatchResponse = tokio::select! {
            response = inbox.recv() => response?,
            _ = endpoints.changed() => {
                watchers.shutdown().await;
                for endpoint in endpoints.borrow_and_update().iter() {
                    let watcher = Watcher {
                        router: router.clone(),
                        endpoint: endpoint.clone(),
                        delivered: delivered.subscribe(),
                        responses: responses.clone(),
                        patience: LEAST_PATIENCE,
                        resuming,
                    };
                    watchers.spawn(watcher.run());
                }
                resuming = true;
                continue;
            }
        };
        let reached = *delivered.borrow();
        if response.compact_revision > reached {
            return Some(());
        }
        if let Some(revision) = last_revision(&response).filter(|&last| last > reached) {
            let mut news = response.events;
            news.retain(|event| event.kv.mod_revision > reached);
            // Before 3.4.31 and 3.5.13, a slow watch may skip what was compacted without saying so.
            let Some(count) = router.keyspace.commits_after(commits, &news) else {
                tracing::warn!("etcd's watch skipped a commit; reading the store again");
                return Some(());
            };
            commits = count;
            let entries =
                news.into_iter().filter_map(|event| router.keyspace.entry(event)).collect();
            delivered.send_replace(revision);
            updates.send(Update::Changes { revision, entries }).await.ok()?;
        }
    }
}

fn last_revision(response: &WatchResponse) -> Option<Revision> {
    response.events.last().map(|event| event.kv.mod_revision)
}

/// Keeps a watch open on one member.
struct Watcher {
    router: Arc<Router>,
    endpoint: Endpoint,
    delivered: watch::Receiver<Revision>,
    responses: mpsc::Sender<WatchResponse>,
    patience: Duration,
    /// False only for the first watch after a snapshot.
    resuming: bool,
}

impl Watcher {
    async fn run(mut self) {
        loop {
            self.watch_until_broken().await;
            self.resuming = true;
            sleep(RETRY).await;
        }
    }

    async fn watch_until_broken(&mut self) -> Option<()> {
        let mut seen = *self.delivered.borrow();
        // In older etcd, a watch that starts exactly where etcd compacted misses that revision's
        // deletions. Overlapping by one revision turns that case into a plain "compacted".
        let start = if self.resuming { seen } else { seen + 1 };
        let mut stream = self.endpoint.watch(self.router.keyspace.watch_from(start)).await.ok()?;
        loop {
            let owed = self.router.newest_head();
            let response = match timeout(self.patience, stream.message()).await {
                Ok(message) => message.ok()??,
                Err(_) if owed <= seen => continue,
                Err(_) => {
                    tracing::debug!("the watch on {} has stalled", self.endpoint.url());
                    self.patience = (self.patience * 2).min(MOST_PATIENCE);
                    return None;
                }
            };
            if let Some(revision) = last_revision(&response) {
                seen = revision;
                self.patience = LEAST_PATIENCE;
            }
            let canceled = response.canceled;
            self.responses.send(response).await.ok()?;
            if canceled {
                return None;
            }
        }
    }
}
