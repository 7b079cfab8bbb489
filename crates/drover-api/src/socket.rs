//! Names a Unix socket in a folder whose path may be longer than a socket address can be.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub struct SocketPath {
    path: PathBuf,
    _folder: File,
}

impl SocketPath {
    pub fn new(folder: &Path, name: &str) -> io::Result<Self> {
        let folder = File::open(folder)?;
        Ok(Self {
            path: format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into(),
            _folder: folder,
        })
    }

    /// The caller must hold the lock that makes any socket already there a leftover.
    pub fn listen(&self) -> io::Result<tokio::net::UnixListener> {
        let _ = std::fs::remove_file(&self.path);
        tokio::net::UnixListener::bind(&self.path)
    }

    pub async fn connect(&self) -> io::Result<tokio::net::UnixStream> {
        tokio::net::UnixStream::connect(&self.path).await
    }
}
