//! A follower that checks the stream's promises as it reads, and shorthands for writing.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_store::{CommitError, Entry, Revision, Store, Transaction, Update};
use tokio::sync::mpsc;

/// Turns a hang into a failure.
pub async fn eventually<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(120), future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub fn put(key: &str, value: impl AsRef<[u8]>) -> Transaction {
    Transaction { expect: vec![], write: vec![(key.into(), Some(value.as_ref().into()))] }
}

pub fn swap(key: &str, expected: Revision, value: impl AsRef<[u8]>) -> Transaction {
    Transaction { expect: vec![(key.into(), expected)], ..put(key, value) }
}

/// Retries until the outcome is known. `None` is a conflict, perhaps with an earlier attempt.
pub async fn settle(store: &dyn Store, transaction: Transaction) -> Option<Revision> {
    eventually("a commit", async {
        loop {
            match store.commit(transaction.clone()).await {
                Ok(revision) => return Some(revision),
                Err(CommitError::Conflict) => return None,
                Err(CommitError::Unknown(_)) => {}
                Err(refusal) => panic!("the store refused a write: {refusal}"),
            }
        }
    })
    .await
}

/// Makes the write land exactly once, however busy the machine, and returns its revision.
pub async fn commit(store: &dyn Store, mut transaction: Transaction) -> Revision {
    let first = transaction.write[0].0.clone();
    let before = View::of(store).await.revision_of(&first);
    transaction.expect.push((first.clone(), before));
    if let Some(revision) = settle(store, transaction).await {
        return revision;
    }
    let after = View::of(store).await.revision_of(&first);
    assert_ne!(before, after, "the commit met a real conflict");
    after
}

pub struct View {
    updates: mpsc::Receiver<Update>,
    pub revision: Revision,
    pub keys: BTreeMap<String, (Vec<u8>, Revision)>,
    pub changes: Vec<Entry>,
    pub snapshots: usize,
    pub health: Option<Result<(), CommitError>>,
}

impl View {
    pub fn follow(store: &dyn Store) -> Self {
        let updates = store.follow();
        let keys = BTreeMap::new();
        Self { updates, revision: 0, keys, changes: vec![], snapshots: 0, health: None }
    }

    pub async fn of(store: &dyn Store) -> Self {
        let mut view = Self::follow(store);
        view.until("a snapshot", |view| view.snapshots > 0).await;
        view
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.keys.get(key).map(|(value, _)| str::from_utf8(value).unwrap())
    }

    pub fn revision_of(&self, key: &str) -> Revision {
        self.keys.get(key).map_or(0, |(_, revision)| *revision)
    }

    pub async fn reach(&mut self, revision: Revision) {
        self.until("a revision", |view| view.revision >= revision).await;
    }

    pub async fn healthy(&mut self) {
        self.until("good health", |view| view.health == Some(Ok(()))).await;
    }

    pub async fn unhealthy(&mut self, reason: &str) {
        self.until(
            reason,
            |view| matches!(&view.health, Some(Err(why)) if why.to_string().contains(reason)),
        )
        .await;
    }

    pub async fn until(&mut self, what: &str, done: impl Fn(&Self) -> bool) {
        eventually(what, async {
            while !done(self) {
                let update = self.updates.recv().await.expect("the stream should go on");
                self.apply(update);
            }
        })
        .await;
    }

    fn apply(&mut self, update: Update) {
        let (revision, entries) = match update {
            Update::Health(health) => {
                assert_ne!(self.health.replace(health), self.health, "health is sent on change");
                return;
            }
            Update::Snapshot { revision, entries } => {
                assert!(revision >= self.revision);
                self.snapshots += 1;
                self.keys.clear();
                (revision, entries)
            }
            Update::Changes { revision, entries } => {
                assert!(self.snapshots > 0 && revision > self.revision);
                assert!(entries.is_sorted_by_key(|entry| entry.revision));
                assert!(entries.iter().all(|entry| entry.revision > self.revision));
                self.changes.extend(entries.clone());
                (revision, entries)
            }
        };
        self.revision = revision;
        for entry in entries {
            assert!(entry.revision <= revision);
            match entry.value {
                Some(value) => self.keys.insert(entry.key, (value, entry.revision)),
                None => self.keys.remove(&entry.key),
            };
        }
    }
}
