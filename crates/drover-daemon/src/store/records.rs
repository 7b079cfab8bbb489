//! Reads, follows and writes the records in the store.

use std::sync::Arc;
use std::time::Duration;

use drover_core::{CommitFailure, Input, Key, Record, Roster, StoreTrouble};
use drover_model::{Error, ErrorKind, Peer};
use drover_store::{
    CommitError, Embedded, Entry, Etcd, EtcdConfig, MAX_BYTES, MAX_WRITES, Store, Transaction,
    Update, read_all,
};
use tokio::sync::watch;

use super::codec::{Codec, is_sealed};
use super::etcd::{client_urls, member_config, move_in, others, supervise, tls_files};
use crate::errors::OrCannot;
use crate::inbox::Core;
use crate::state_dir::{HostFile, StateDir, StoreKind, integrity};

pub struct Records {
    store: Arc<dyn Store>,
    managed: Option<Arc<Etcd>>,
    codec: Codec,
    offset: u64,
    /// Whether this host's member votes, and whether a write could succeed.
    ready: watch::Sender<(bool, bool)>,
    last_failure: watch::Sender<Option<CommitError>>,
}

/// The embedded store. Beside another kind of store, it holds what is yet to be moved there.
pub const EMBEDDED: &str = "store.redb";
pub const PREFIX: &str = "/drover/";
pub const PATIENCE: Duration = Duration::from_secs(30);

pub type Entries = Vec<(String, Vec<u8>)>;

/// Makes an embedded store with these entries.
pub async fn fill(draft: &StateDir, entries: Entries) -> Result<(), Error> {
    let file = Embedded::open(&draft.path(EMBEDDED)).or_cannot("make a store")?;
    pour(&file, entries).await.or_cannot("fill the store")
}

/// Fills a store that has no head yet. The head goes last, so this can be repeated.
pub async fn pour(store: &dyn Store, mut entries: Entries) -> Result<(), CommitError> {
    let head = Key::Head.to_string();
    entries.sort_by_key(|(key, _)| *key == head);
    let mut rest = &entries[..];
    let mut most = MAX_WRITES;
    while !rest.is_empty() {
        let mut batch = Transaction { expect: vec![(head.clone(), 0)], write: Vec::new() };
        for (key, value) in rest.iter().take(most) {
            if !batch.write.is_empty() && batch.bytes() + key.len() + value.len() > MAX_BYTES {
                break;
            }
            batch.write.push((key.clone(), Some(value.clone())));
        }
        let count = batch.write.len();
        match store.commit(batch).await {
            Ok(_) => rest = &rest[count..],
            // An etcd that someone else runs may have lower limits.
            Err(CommitError::TooManyWrites(_) | CommitError::TooManyBytes(_)) if count > 1 => {
                most = count / 2
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Records {
    /// Opens the store. Call this within a runtime that may block, as the store's tasks and its
    /// supervisor run there.
    pub fn open(
        state_dir: &StateDir,
        kind: &StoreKind,
        host: &HostFile,
        roster: &Roster,
        core: &Core,
    ) -> Result<Arc<Self>, Error> {
        let sealer = integrity::sealer(state_dir)?;
        let me = &host.peer;
        let tls = tls_files(state_dir);
        let path = state_dir.path(EMBEDDED);
        let ready = watch::Sender::new((*kind != StoreKind::Managed, false));
        let etcd = |endpoints, prefix: &str, tls| {
            Etcd::new(EtcdConfig { endpoints, prefix: prefix.to_owned(), tls })
                .map(Arc::new)
                .or_cannot("use etcd")
        };
        let (store, managed): (Arc<dyn Store>, _) = match kind {
            StoreKind::Embedded => {
                if !roster.controls.is_empty() && !path.exists() {
                    return Err(ErrorKind::Failed
                        .because(format!("the store {} is missing", path.display()))
                        .help("restore it from a backup"));
                }
                (
                    Arc::new(
                        Embedded::open(&path).map_err(|error| ErrorKind::Failed.because(error))?,
                    ),
                    None,
                )
            }
            StoreKind::External { urls, prefix } => {
                (etcd(urls.clone(), prefix, tls.ca.exists().then_some(tls))?, None)
            }
            StoreKind::Managed => {
                supervise(member_config(state_dir, me, roster), core.clone(), ready.clone());
                let etcd = etcd(
                    client_urls([me].into_iter().chain(others(me, roster))),
                    PREFIX,
                    Some(tls),
                )?;
                (etcd.clone(), Some(etcd))
            }
        };
        let records = Arc::new(Self {
            store,
            managed,
            codec: Codec(sealer),
            offset: host.revisions,
            ready,
            last_failure: watch::Sender::new(None),
        });
        let own = records.clone();
        let core = core.clone();
        let moves = *kind != StoreKind::Embedded && path.exists();
        tokio::spawn(async move {
            match if moves { move_in(&path, &*own.store).await } else { Ok(()) } {
                Ok(()) => own.follow(core).await,
                Err(why) => core.input(Input::StoreHealth(Err(StoreTrouble::Unreachable(
                    format!("cannot move {}: {why}", path.display()),
                )))),
            }
        });
        Ok(records)
    }

    pub fn use_roster(&self, me: &Peer, roster: &Roster) {
        if let Some(etcd) = &self.managed {
            etcd.set_endpoints(client_urls([me].into_iter().chain(others(me, roster))));
        }
    }

    pub async fn commit(
        &self,
        transaction: drover_core::Transaction,
    ) -> Result<u64, CommitFailure> {
        let expect = transaction
            .expect
            .iter()
            .map(|(key, revision)| (key.to_string(), revision.saturating_sub(self.offset)))
            .collect();
        let encode = |(key, record): &(Key, Option<Record>)| {
            Ok((
                key.to_string(),
                record.as_ref().map(|record| self.codec.encode(key, record)).transpose()?,
            ))
        };
        let write = transaction
            .write
            .iter()
            .map(encode)
            .collect::<serde_json::Result<_>>()
            .map_err(|_| CommitFailure::Unknown)?;
        let outcome = self.store.commit(Transaction { expect, write }).await;
        self.log_failure(outcome.as_ref().err());
        outcome.map(|revision| revision + self.offset).map_err(|error| match error {
            CommitError::Conflict => CommitFailure::Conflict,
            CommitError::Unknown(_) => CommitFailure::Unknown,
            CommitError::TooManyWrites(_) => CommitFailure::TooManyWrites,
            CommitError::TooManyBytes(_) => CommitFailure::TooManyBytes,
            CommitError::Unwritable(why) => CommitFailure::Unwritable(why),
        })
    }

    /// A write is tried many times a second, so only a failure that differs from the last is
    /// logged.
    fn log_failure(&self, failure: Option<&CommitError>) {
        let failure = failure.filter(|failure| **failure != CommitError::Conflict);
        let last = self.last_failure.send_replace(failure.cloned());
        match failure.filter(|failure| last.as_ref() != Some(failure)) {
            Some(CommitError::Unknown(why)) => tracing::warn!("a write was not confirmed: {why}"),
            Some(refusal) => tracing::warn!("the store refused a write: {refusal}"),
            None => {}
        }
    }

    pub async fn until_ready(&self) {
        let _ = self.ready.subscribe().wait_for(|entry| *entry == (true, true)).await;
    }

    /// Everything in the store, as it is kept there.
    pub async fn read_all(&self) -> Result<Vec<(String, Vec<u8>, u64)>, Error> {
        let all = tokio::time::timeout(PATIENCE, read_all(&*self.store)).await;
        all.ok().flatten().ok_or(ErrorKind::Unavailable.because("the store has no quorum"))
    }

    pub fn sealer(&self) -> &crate::state_dir::Sealer {
        &self.codec.0
    }

    /// Like `read_all`, but waits until no journalled change is still being copied to its keys.
    pub async fn read_settled(&self) -> Result<Vec<(String, Vec<u8>, u64)>, Error> {
        let is_unsettled = |(name, bytes, _): &(String, Vec<u8>, u64)| {
            Key::parse(name) == Some(Key::Head)
                && matches!(self.codec.decode(&Key::Head, bytes), Ok(Record::Head(head)) if head.journal.is_some())
        };
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while tokio::time::Instant::now() < deadline {
            let entries = self.read_all().await?;
            if !entries.iter().any(is_unsettled) {
                return Ok(entries);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Err(ErrorKind::Unavailable.because("a wide change is still being stored").help("try again"))
    }

    /// Encrypts each sealed record under the newest key. A record that changes meanwhile gets that
    /// key anyway, so conflicts are ignored.
    pub async fn reseal(&self) -> Result<(), Error> {
        for (name, bytes, revision) in self.read_all().await? {
            let Some(key) = Key::parse(&name).filter(is_sealed) else { continue };
            let record = self.codec.decode(&key, &bytes).or_cannot("read the store")?;
            let value = self.codec.encode(&key, &record).or_cannot("encrypt a record")?;
            let expect = vec![(name.clone(), revision)];
            let write = vec![(name, Some(value))];
            match self.store.commit(Transaction { expect, write }).await {
                Ok(_) | Err(CommitError::Conflict) => {}
                Err(CommitError::Unknown(why)) => return Err(ErrorKind::Unavailable.because(why)),
                Err(refusal) => return Err(ErrorKind::Refused.because(refusal)),
            }
        }
        Ok(())
    }

    async fn follow(self: Arc<Self>, core: Core) {
        let mut updates = self.store.follow();
        while let Some(update) = updates.recv().await {
            let (revision, whole, entries) = match update {
                Update::Snapshot { revision, entries } => (revision, true, entries),
                Update::Changes { revision, entries } => (revision, false, entries),
                Update::Health(health) => {
                    self.ready.send_modify(|entry| entry.1 = health.is_ok());
                    core.input(Input::StoreHealth(health.map_err(logged)));
                    continue;
                }
            };
            match entries
                .into_iter()
                .filter_map(|entry| self.decode(entry).transpose())
                .collect::<Result<Vec<_>, _>>()
            {
                Ok(records) => {
                    let news = records.iter().filter(|_| !whole);
                    let told: Vec<_> = news
                        .filter_map(|(_, record, _)| {
                            if let Some(Record::Event(event)) = record {
                                Some(event.text.clone())
                            } else {
                                None
                            }
                        })
                        .collect();
                    core.input(Input::Stored { revision: revision + self.offset, whole, records });
                    told.iter().for_each(|text| tracing::info!("{text}"));
                }
                // Acting on a part of the state could grant an instance twice.
                Err(why) => {
                    tracing::error!("{why}; this host stops following the store");
                    core.input(Input::StoreMember(Err(why.clone())));
                    return core.input(Input::StoreHealth(Err(StoreTrouble::Unreachable(why))));
                }
            }
        }
    }

    /// Keys of kinds that a later version adds are passed over.
    fn decode(&self, entry: Entry) -> Result<Option<(Key, Option<Record>, u64)>, String> {
        let Some(key) = Key::parse(&entry.key) else { return Ok(None) };
        let record = entry.value.map(|bytes| self.codec.decode(&key, &bytes)).transpose()?;
        Ok(Some((key, record, entry.revision + self.offset)))
    }
}

fn logged(trouble: CommitError) -> StoreTrouble {
    if let CommitError::Unwritable(why) = trouble {
        tracing::warn!("the store takes no write: {why}");
        return StoreTrouble::Unwritable(why);
    }
    tracing::warn!("the store is out of reach: {trouble}");
    StoreTrouble::Unreachable(trouble.to_string())
}
