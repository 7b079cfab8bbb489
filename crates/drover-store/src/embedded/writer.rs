//! The thread that owns the file: it commits, tells followers, and recovers from disk errors.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{broadcast, oneshot, watch};

use super::file::{Outcome, StoreFile};
use crate::health::{self, Health};
use crate::{CommitError, Revision, Transaction, Update};

const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// A follower that falls further behind than this many commits gets a new snapshot.
const BACKLOG: usize = 1024;

/// A snapshot, and the changes that come after it.
type Subscription = (Update, broadcast::Receiver<Update>);

pub enum Request {
    Commit(Transaction, oneshot::Sender<Result<Revision, CommitError>>),
    /// Goes unanswered while the file cannot be read.
    Follow(oneshot::Sender<Subscription>),
    ReportHealth,
    Close,
}

pub struct Writer {
    path: PathBuf,
    file: Result<StoreFile, Failure>,
    /// The last revision that followers were told of.
    announced: Revision,
    changes: broadcast::Sender<Update>,
    health: watch::Sender<Health>,
}

struct Failure {
    reason: String,
    /// The size of the write that failed. The disk is not well until as much fits.
    bytes: usize,
    retry_at: Instant,
}

impl Failure {
    fn error(&self) -> CommitError {
        CommitError::Unwritable(self.reason.clone())
    }
}

impl Writer {
    pub fn new(path: &Path, file: StoreFile, health: watch::Sender<Health>) -> Self {
        let announced = file.revision();
        let changes = broadcast::Sender::new(BACKLOG);
        Self { path: path.into(), file: Ok(file), announced, changes, health }
    }

    pub fn run(mut self, requests: Receiver<Request>) {
        loop {
            match requests.recv_timeout(RECOVERY_INTERVAL) {
                Ok(Request::Commit(transaction, reply)) => {
                    let _ = reply.send(self.commit(transaction));
                }
                Ok(Request::Follow(reply)) => {
                    if let Some(subscription) = self.subscribe() {
                        let _ = reply.send(subscription);
                    }
                }
                Ok(Request::ReportHealth) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Request::Close) | Err(RecvTimeoutError::Disconnected) => return,
            }
            self.recover();
            let verdict = self.file.as_ref().map(|_| ()).map_err(Failure::error);
            health::publish(&self.health, verdict);
        }
    }

    fn commit(&mut self, transaction: Transaction) -> Result<Revision, CommitError> {
        let file = self.file.as_mut().map_err(|failure| failure.error())?;
        let bytes = transaction.bytes();
        match file.commit(transaction) {
            Ok(Outcome::Conflict) => Err(CommitError::Conflict),
            Ok(Outcome::Unchanged) => Ok(file.revision()),
            Ok(Outcome::Written(entries)) => {
                self.announced = file.revision();
                let _ = self.changes.send(Update::Changes { revision: self.announced, entries });
                Ok(self.announced)
            }
            // This commit may have reached the disk. Only the next ones are known not to.
            Err(error) => Err(CommitError::Unknown(self.fail(error, bytes))),
        }
    }

    fn subscribe(&mut self) -> Option<Subscription> {
        let entries = self.file.as_ref().ok()?.entries();
        let entries = entries.map_err(|error| self.fail(error, 0)).ok()?;
        Some((Update::Snapshot { revision: self.announced, entries }, self.changes.subscribe()))
    }

    /// Closes the file until the next attempt at recovery, and returns the reason.
    fn fail(&mut self, error: impl std::fmt::Display, bytes: usize) -> String {
        let reason = format!("cannot write the store {}: {error}", self.path.display());
        let retry_at = Instant::now() + RECOVERY_INTERVAL;
        self.file = Err(Failure { reason: reason.clone(), bytes, retry_at });
        reason
    }

    fn recover(&mut self) {
        let bytes = match &self.file {
            Err(failure) if failure.retry_at <= Instant::now() => failure.bytes,
            _ => return,
        };
        match StoreFile::open(&self.path).and_then(|file| file.try_writing(bytes).map(|()| file)) {
            Ok(file) if file.revision() < self.announced => {
                self.fail("it has lost commits", bytes);
            }
            Ok(file) => {
                if file.revision() > self.announced {
                    // The failed commit landed after all. Hanging up makes followers read again.
                    self.changes = broadcast::Sender::new(BACKLOG);
                    self.announced = file.revision();
                }
                self.file = Ok(file);
            }
            Err(error) => {
                self.fail(error, bytes);
            }
        }
    }
}
