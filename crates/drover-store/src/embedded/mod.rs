//! The store of a cluster with one control host: a single file.
//!
//! A commit is on disk before anyone hears of it. One thread owns the file, so a slow disk never
//! holds up an async task.

mod file;
mod writer;

use std::path::Path;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::health::{self, Health};
use crate::{CommitError, OpenError, Pending, Revision, Store, Transaction, Update};
use file::StoreFile;
use writer::{Request, Writer};

const COMMIT_DEADLINE: Duration = Duration::from_secs(10);
/// Callers retry at once, and must not spin while the disk is full.
const FAILURE_PAUSE: Duration = Duration::from_millis(100);

/// Dropping it closes the file and ends its followers' streams.
pub struct Embedded {
    requests: Sender<Request>,
    health: watch::Sender<Health>,
    writer: Option<JoinHandle<()>>,
}

impl Embedded {
    /// Opens the file at `path`, or creates it. It blocks while it verifies every page.
    pub fn open(path: &Path) -> Result<Embedded, OpenError> {
        let file = StoreFile::open_or_create(path)?;
        let health = watch::Sender::new(Some(Ok(())));
        let (requests, inbox) = std::sync::mpsc::channel();
        let writer = Writer::new(path, file, health.clone());
        let writer = std::thread::Builder::new()
            .name("store".into())
            .spawn(move || writer.run(inbox))
            .map_err(|error| OpenError::File { path: path.into(), reason: error.to_string() })?;
        Ok(Embedded { requests, health, writer: Some(writer) })
    }

    async fn write(&self, transaction: Transaction) -> Result<Revision, CommitError> {
        let (reply, outcome) = oneshot::channel();
        // A failed send drops `reply`, which shows below.
        let _ = self.requests.send(Request::Commit(transaction, reply));
        let reason = match timeout(COMMIT_DEADLINE, outcome).await {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(_)) => "the store's thread has ended".to_owned(),
            Err(_) => format!("the store's disk has not answered for {COMMIT_DEADLINE:?}"),
        };
        health::publish(&self.health, Err(CommitError::Unknown(reason.clone())));
        // Once the disk answers, someone must say so, even if no other commit follows.
        let _ = self.requests.send(Request::ReportHealth);
        Err(CommitError::Unknown(reason))
    }
}

impl Store for Embedded {
    fn commit(&self, transaction: Transaction) -> Pending<'_, Result<Revision, CommitError>> {
        Box::pin(async move {
            let outcome = self.write(transaction.checked()?).await;
            if let Err(CommitError::Unknown(_) | CommitError::Unwritable(_)) = outcome {
                sleep(FAILURE_PAUSE).await;
            }
            outcome
        })
    }

    fn follow(&self) -> mpsc::Receiver<Update> {
        health::follow_with(self.health.subscribe(), |updates| feed(self.requests.clone(), updates))
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        let _ = self.requests.send(Request::Close);
        if let Some(writer) = self.writer.take() {
            let _ = writer.join();
        }
    }
}

/// Starts again from a snapshot whenever the follower has missed a change.
async fn feed(requests: Sender<Request>, updates: mpsc::Sender<Update>) -> Option<()> {
    loop {
        let (reply, subscription) = oneshot::channel();
        requests.send(Request::Follow(reply)).ok()?;
        let Ok((snapshot, mut changes)) = subscription.await else {
            sleep(FAILURE_PAUSE).await;
            continue;
        };
        updates.send(snapshot).await.ok()?;
        while let Ok(change) = changes.recv().await {
            updates.send(change).await.ok()?;
        }
    }
}
