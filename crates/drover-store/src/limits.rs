//! The size of a transaction. The limits are etcd's, less some room for our own use.
//!
//! The embedded store keeps them too, so that what works on one host works on a cluster.

use std::collections::BTreeMap;

use crate::{CommitError, Transaction};

/// The most entries in [`Transaction::write`].
pub const MAX_WRITES: usize = 120;
/// The most entries in [`Transaction::expect`].
pub const MAX_EXPECTS: usize = 128;
/// The most bytes in the keys and values of [`Transaction::write`] together.
pub const MAX_BYTES: usize = 1 << 20;

impl Transaction {
    /// The size that counts against [`MAX_BYTES`].
    pub fn bytes(&self) -> usize {
        self.write.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum()
    }

    /// Checks the limits, and keeps only the last write to each key, as etcd refuses two.
    pub(crate) fn checked(self) -> Result<Self, CommitError> {
        let too_many: fn(String) -> CommitError = CommitError::TooManyWrites;
        for (count, limit, what, refusal) in [
            (self.write.len(), MAX_WRITES, "writes", too_many),
            (self.expect.len(), MAX_EXPECTS, "expectations", too_many),
            (self.bytes(), MAX_BYTES, "bytes", CommitError::TooManyBytes),
        ] {
            if count > limit {
                return Err(refusal(format!(
                    "a transaction holds at most {limit} {what}, not {count}"
                )));
            }
        }
        let mut last_writes = BTreeMap::new();
        last_writes.extend(self.write);
        Ok(Self { expect: self.expect, write: last_writes.into_iter().collect() })
    }
}
