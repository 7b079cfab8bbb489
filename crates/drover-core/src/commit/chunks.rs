//! Cuts a change of any size into chunks that each fit one transaction.

use drover_model::{HostName, InstanceId, Owner, Spec, SpecId};

use super::budget::size_of;
use super::txn::FULL_BYTES;
use crate::protocol::{Chunk, Past};

pub fn chunked(
    put: impl Iterator<Item = Spec>,
    remove: impl Iterator<Item = SpecId>,
    assign: impl Iterator<Item = (InstanceId, Option<HostName>)>,
    past: impl Iterator<Item = Past>,
    owners: impl Iterator<Item = (SpecId, Owner)>,
) -> Vec<Chunk> {
    let mut chunks = Chunks::default();
    remove.for_each(|id| chunks.with_space_for(&id).remove.push(id));
    put.for_each(|spec| chunks.with_space_for(&spec).put.push(spec));
    assign
        .for_each(|assigned_host| chunks.with_space_for(&assigned_host).assign.push(assigned_host));
    past.for_each(|past| chunks.with_space_for(&past).past.push(past));
    owners.for_each(|owned| chunks.with_space_for(&owned).owners.push(owned));
    chunks.all.iter_mut().for_each(|chunk| chunk.put.shrink_to_fit());
    chunks.all
}

#[derive(Default)]
struct Chunks {
    all: Vec<Chunk>,
    /// The size of the last chunk.
    bytes: usize,
}

impl Chunks {
    fn with_space_for(&mut self, entry: &impl serde::Serialize) -> &mut Chunk {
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
