//! A key-value store with revisions, compare-and-swap and watch: embedded, or etcd.
//!
//! Keys and values mean nothing here. Nothing retries a write: its caller decides again.

mod embedded;
mod error;
mod etcd;
mod health;
mod limits;
mod member;

use std::future::Future;
use std::pin::Pin;

use tokio::sync::mpsc;

pub use embedded::Embedded;
pub use error::OpenError;
pub use etcd::{Etcd, EtcdConfig, TlsFiles};
pub use limits::{MAX_BYTES, MAX_EXPECTS, MAX_WRITES};
pub use member::{
    MemberConfig, MemberState, end_member, expel, find_etcd, parse_version, supervise,
};

/// Rises with every commit that changes something. Zero is "never written".
pub type Revision = u64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transaction {
    /// Each key must last have been written at this revision, or be absent for zero.
    pub expect: Vec<(String, Revision)>,
    /// Values to write. `None` deletes the key.
    pub write: Vec<(String, Option<Vec<u8>>)>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CommitError {
    #[error("another write came first")]
    Conflict,
    /// The write may have landed, may land later, or may be lost.
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    TooManyWrites(String),
    #[error("{0}")]
    TooManyBytes(String),
    /// The store answers and takes no write, as when it is full.
    #[error("{0}")]
    Unwritable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    /// `None` when the key was deleted.
    pub value: Option<Vec<u8>>,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// Every key as of `revision`, read linearizably. It replaces all that came before.
    Snapshot { revision: Revision, entries: Vec<Entry> },
    /// One or more whole commits, in order, ending at `revision`.
    Changes { revision: Revision, entries: Vec<Entry> },
    /// Whether a write could succeed now, or why not. Sent when it changes.
    Health(Result<(), CommitError>),
}

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Every key and its value, at one revision.
pub async fn read_all(store: &dyn Store) -> Option<Vec<(String, Vec<u8>, Revision)>> {
    let mut updates = store.follow();
    loop {
        if let Update::Snapshot { entries, .. } = updates.recv().await? {
            return entries
                .into_iter()
                .map(|entry| Some((entry.key, entry.value?, entry.revision)))
                .collect();
        }
    }
}

pub trait Store: Send + Sync {
    /// Applies all of the transaction or none. It returns within a deadline.
    fn commit(&self, transaction: Transaction) -> Pending<'_, Result<Revision, CommitError>>;

    /// A snapshot, then every change in order, for as long as the receiver lives. It mends broken
    /// connections itself, and sends a new snapshot when it cannot resume. Revisions never go back.
    fn follow(&self) -> mpsc::Receiver<Update>;
}
