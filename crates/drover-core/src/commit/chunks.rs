//! Cuts a change of any size into chunks that each fit one transaction.

use drover_model::{HostName, InstanceId, Spec, SpecId};

use super::budget::size_of;
use super::txn::FULL_BYTES;
use crate::protocol::{Chunk, Past};

pub fn chunked(
    put: impl Iterator<Item = Spec>,
    remove: impl Iterator<Item = SpecId>,
    book: impl Iterator<Item = (InstanceId, Option<HostName>)>,
    past: impl Iterator<Item = Past>,
) -> Vec<Chunk> {
    let mut chunks = Chunks::default();
    remove.for_each(|id| chunks.with_room_for(&id).remove.push(id));
    put.for_each(|spec| chunks.with_room_for(&spec).put.push(spec));
    book.for_each(|booking| chunks.with_room_for(&booking).book.push(booking));
    past.for_each(|past| chunks.with_room_for(&past).past.push(past));
    chunks.all
}

#[derive(Default)]
struct Chunks {
    all: Vec<Chunk>,
    /// The size of the last.
    bytes: usize,
}

impl Chunks {
    fn with_room_for(&mut self, entry: &impl serde::Serialize) -> &mut Chunk {
        let size = size_of(entry);
        if self.all.is_empty() || self.bytes + size > FULL_BYTES {
            self.all.push(Chunk::default());
            self.bytes = 0;
        }
        self.bytes += size;
        let last = self.all.len() - 1;
        &mut self.all[last]
    }
}
