//! Takes bytes off the front of a file while other processes append to it, and loses none of theirs.
//!
//! Emptying the file would lose what was appended since it was last read. The kernel can instead
//! remove whole blocks from the front, on ext4 and XFS, or turn the front into a hole.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;

/// A shorter hole is not worth the flush that removing it costs.
const LONGEST_HOLE: u64 = 256 << 10;

pub fn block_size(file: &File) -> u64 {
    file.metadata().map_or(4096, |file| file.blksize().max(512))
}

/// The part of the file that has not been taken off.
pub fn content(file: &File) -> Range<u64> {
    let end = file.metadata().map_or(0, |file| file.len());
    if read(file, 0..end.min(1)).is_ok_and(|first| first != [0]) {
        return 0..end;
    }
    // A child may share this descriptor's position, but it appends, and so does not mind.
    let block = match seek(file, SeekFrom::Data(0)) {
        Err(Errno::NXIO) => end,
        found => found.unwrap_or(0).min(end),
    };
    // A hole that ends within a block leaves zeros there.
    let first = read(file, block..end.min(block + block_size(file))).unwrap_or_default();
    block + first.iter().take_while(|byte| **byte == 0).count() as u64..end
}

/// Gives less if the file has shrunk.
pub fn read(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
    let length = file.read_at(&mut bytes, range.start)?;
    bytes.truncate(length);
    Ok(bytes)
}

/// Takes off all before `end`, which must be a multiple of the block size and lie before the end of
/// the file. Gives how far the rest has moved forward.
pub fn remove_blocks(file: &File, end: u64) -> io::Result<u64> {
    match fallocate(file, FallocateFlags::COLLAPSE_RANGE, 0, end) {
        Ok(()) => Ok(end),
        Err(_) => make_hole(file, end),
    }
}

/// Takes off all before `end`. Gives how far the rest has moved forward.
pub fn consume(file: &File, end: u64) -> io::Result<u64> {
    let moved = make_hole(file, end)?;
    let blocks = end.saturating_sub(1) / block_size(file) * block_size(file);
    if moved == 0 && blocks > LONGEST_HOLE { remove_blocks(file, blocks) } else { Ok(moved) }
}

fn make_hole(file: &File, end: u64) -> io::Result<u64> {
    match fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, end) {
        Ok(()) => Ok(0),
        // The bound matters more than the lines, where the file system cannot give both.
        Err(_) => file.set_len(0).map(|()| end),
    }
}
