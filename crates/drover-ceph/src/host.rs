//! Reaches the files, the variables, the disk labels and the admin sockets of the host that this runs on.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::errors::{Result, cannot};

/// Holds a folder for each daemon that runs here.
pub const RUN: &str = "/run/drover-ceph";

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    fs::read_to_string(&path).map_err(cannot(format!("read {}", path.as_ref().display())))
}

pub fn make_folder(path: impl AsRef<Path>) -> Result {
    fs::create_dir_all(&path).map_err(cannot(format!("make {}", path.as_ref().display())))
}

/// Replaces a file atomically with one that only its owner may read.
pub fn write_private(path: impl AsRef<Path>, text: &str) -> Result {
    let (path, failure) =
        (path.as_ref(), || cannot::<io::Error>(format!("write {}", path.as_ref().display())));
    let folder = path.parent().unwrap_or(path);
    make_folder(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder).map_err(failure())?;
    temporary.write_all(text.as_bytes()).map_err(failure())?;
    temporary.persist(path).map(drop).map_err(|error| failure()(error.error))
}

/// `ceph-volume` keeps an OSD's folder in memory, and can make it again from the OSD's labels.
pub fn unmount_tmpfs(folder: &Path) -> Result {
    const TMPFS: rustix::fs::FsWord = 0x0102_1994;
    if !rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == TMPFS) {
        return Ok(());
    }
    match rustix::mount::unmount(folder, rustix::mount::UnmountFlags::empty()) {
        // It is only a folder in a larger tmpfs.
        Ok(()) | Err(rustix::io::Errno::INVAL) => Ok(()),
        Err(error) => Err(cannot(format!("unmount {}", folder.display()))(error)),
    }
}

/// The uuid of the OSD that a device belongs to.
pub fn label(device: &Path) -> Option<String> {
    let mut head = [0; 59];
    File::open(device).ok()?.read_exact(&mut head).ok()?;
    Some(str::from_utf8(head.strip_prefix(b"bluestore block device\n")?).ok()?.into())
}

pub fn partition(disk: &Path, number: Option<u32>) -> PathBuf {
    let disk = disk.display().to_string();
    let between =
        if disk.ends_with(|character: char| character.is_ascii_digit()) { "p" } else { "" };
    number.map_or(disk.clone(), |number| format!("{disk}{between}{number}")).into()
}

/// Asks a daemon through its admin socket.
pub fn ask_socket(path: impl AsRef<Path>, command: &str) -> io::Result<Json> {
    let mut stream = UnixStream::connect(path)?;
    let mut length = [0; 4];
    stream.set_read_timeout(Some(Duration::from_secs(8)))?;
    write!(stream, "{}\0", json!({"prefix": command, "format": "json"}))?;
    stream.read_exact(&mut length)?;
    Ok(serde_json::from_reader(stream.take(u32::from_be_bytes(length).into()))?)
}
