//! Tests that storage answers, by reading a little from it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use drover_model::Failure;

/// The paths that are being read. A read of dead storage may never return, and each holds a thread.
static READING: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Direct I/O needs a buffer that is aligned to the device's blocks.
#[repr(align(4096))]
struct Block([u8; 4096]);

pub fn read(path: &Path) -> Result<(), Failure> {
    let reading = || READING.lock().unwrap_or_else(PoisonError::into_inner);
    if !reading().insert(path.to_owned()) {
        return Err(Failure::new(format!("an earlier read of {} still hangs", path.display())));
    }
    let result = read_some(path);
    reading().remove(path);
    result.map_err(|error| Failure::new(format!("cannot read {}: {error}", path.display())))
}

fn read_some(path: &Path) -> io::Result<()> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_dir() {
        // A network file system asks its server for this, and may answer a listing from its cache.
        rustix::fs::statvfs(path)?;
        return fs::read_dir(path)?.next().transpose().map(drop);
    } else if !kind.is_file() && !kind.is_block_device() {
        // Opening anything else can have effects, such as arming a watchdog.
        return Err(io::Error::other("it is no block device, file or folder"));
    }
    let flags = if kind.is_block_device() { libc::O_DIRECT } else { 0 };
    let mut file = File::options().read(true).custom_flags(flags).open(path)?;
    if kind.is_file() {
        // Otherwise the page cache would answer for the storage.
        rustix::fs::fadvise(
            &file,
            0,
            std::num::NonZeroU64::new(size_of::<Block>() as u64),
            rustix::fs::Advice::DontNeed,
        )?;
    }
    file.read(&mut Block([0; _]).0).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_and_folders_are_read_and_nothing_else_is_opened() {
        let folder = tempfile::tempdir().unwrap();
        let [file, pipe, absent] = ["file", "pipe", "absent"].map(|name| folder.path().join(name));
        fs::write(&file, "").unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
        assert_eq!((read(folder.path()), read(&file)), (Ok(()), Ok(())));
        assert!(read(&pipe).unwrap_err().summary.ends_with("no block device, file or folder"));
        assert!(read(&absent).unwrap_err().summary.contains("No such file"));
    }
}
