//! How much one transaction may hold.

use serde::{Deserialize, Serialize};

use crate::protocol::Record;

/// The bytes allowed for a record's key and its envelope.
const OVERHEAD: usize = 256;

/// The limits of a transaction, or the size of one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub writes: usize,
    pub bytes: usize,
}

impl Default for Budget {
    /// By default etcd takes 128 operations and 1.5 MiB, and the embedded store keeps the same.
    fn default() -> Self {
        Self { writes: 120, bytes: 1 << 20 }
    }
}

impl Budget {
    /// A store that takes less than this cannot hold the write that founds a cluster.
    pub const LEAST: Self = Self { writes: 5, bytes: 16 << 10 };

    /// The bytes that are left beside the head, which every transaction writes.
    pub fn largest_record(self) -> usize {
        self.bytes - 8 * OVERHEAD
    }
}

pub fn size_of(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// The most that the store takes for this write. Sealing a record adds a third.
pub fn stored_size(record: Option<&Record>) -> usize {
    OVERHEAD + record.map_or(0, size_of) * 4 / 3
}
