//! Translates between our keys and transactions and etcd's.
//!
//! Every commit that writes also touches one extra key, the *head*. etcd's own revision rises with
//! other users' writes too, but the head's is exactly the last revision that our watch must reach.
//! Its version counts our commits, which shows whether a watch has skipped any.

use super::wire::{
    COMPARE_MOD_REVISION, Compare, DeleteRequest, Event, KeyValue, PutRequest, RangeRequest,
    RangeResponse, RequestOp, TxnRequest, TxnResponse, WatchCreateRequest,
};
use crate::{Entry, Revision, Transaction};

/// No UTF-8 text holds this byte, so the head sorts after every key and collides with none.
const HEAD: u8 = 0xff;

pub struct Keyspace {
    prefix: Vec<u8>,
}

impl Keyspace {
    pub fn new(prefix: String) -> Self {
        // etcd has no empty key, and our own empty key is the bare prefix.
        Self { prefix: if prefix.is_empty() { b"/".into() } else { prefix.into() } }
    }

    fn key(&self, name: impl AsRef<[u8]>) -> Vec<u8> {
        [&self.prefix, name.as_ref()].concat()
    }

    pub fn read_head(&self) -> RangeRequest {
        RangeRequest { key: self.key([HEAD]), ..Default::default() }
    }

    pub fn read_all(&self) -> RangeRequest {
        RangeRequest { key: self.key([]), range_end: self.key([HEAD, 0]), ..Default::default() }
    }

    pub fn watch_from(&self, start_revision: Revision) -> WatchCreateRequest {
        let RangeRequest { key, range_end, .. } = self.read_all();
        WatchCreateRequest { key, range_end, start_revision }
    }

    /// Either branch ends by reading the head, for [`head_after`].
    pub fn request(&self, transaction: Transaction) -> TxnRequest {
        let compare = transaction.expect.into_iter().map(|(name, revision)| Compare {
            target: COMPARE_MOD_REVISION,
            key: self.key(name),
            mod_revision: Some(revision),
        });
        let writes = transaction.write.into_iter();
        let mut success: Vec<_> =
            writes.map(|(name, value)| write(self.key(name), value)).collect();
        if !success.is_empty() {
            success.push(write(self.key([HEAD]), Some(Vec::new())));
        }
        let read_head = RequestOp { range: Some(self.read_head()), ..Default::default() };
        success.push(read_head.clone());
        TxnRequest { compare: compare.collect(), success, failure: vec![read_head] }
    }

    /// How many commits there have been, if `kv` is the head.
    pub fn commits(&self, kv: &KeyValue) -> Option<u64> {
        (kv.key.strip_prefix(self.prefix.as_slice())? == [HEAD]).then_some(kv.version)
    }

    /// The count of commits after `events`, or `None` if they do not go on from `before` in full.
    pub fn commits_after(&self, before: u64, events: &[Event]) -> Option<u64> {
        let mut counts = events.iter().filter_map(|event| self.commits(&event.kv));
        counts.try_fold(before, |last, next| (next == last + 1).then_some(next))
    }

    /// `None` for the head.
    pub fn entry(&self, Event { deleted, kv }: Event) -> Option<Entry> {
        let key = str::from_utf8(kv.key.strip_prefix(self.prefix.as_slice())?).ok()?.to_owned();
        Some(Entry { key, value: (!deleted).then_some(kv.value), revision: kv.mod_revision })
    }
}

fn write(key: Vec<u8>, value: Option<Vec<u8>>) -> RequestOp {
    match value {
        Some(value) => RequestOp { put: Some(PutRequest { key, value }), ..Default::default() },
        None => RequestOp { delete: Some(DeleteRequest { key }), ..Default::default() },
    }
}

/// The answer to [`Keyspace::read_head`].
pub fn head(response: &RangeResponse) -> Revision {
    response.kvs.first().map_or(0, |kv| kv.mod_revision)
}

pub fn head_after(response: &TxnResponse) -> Revision {
    response.responses.last().and_then(|last| last.range.as_ref()).map_or(0, head)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_commit_shows_in_the_version_of_the_head() {
        let keyspace = Keyspace::new("p/".into());
        let event = |name: u8, version: u64| Event {
            deleted: false,
            kv: KeyValue { key: keyspace.key([name]), version, ..Default::default() },
        };
        let events = [event(b'a', 1), event(HEAD, 4), event(b'b', 9), event(HEAD, 5)];
        assert_eq!(keyspace.commits_after(3, &events), Some(5));
        assert_eq!(keyspace.commits_after(2, &events), None);
        assert_eq!(keyspace.commits_after(3, &[event(HEAD, 4), event(HEAD, 6)]), None);
    }
}
