//! Why a store could not be opened.

use std::path::PathBuf;

/// Nothing is running when one of these is returned. Each message says what to do next.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the store {}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error("the store {} is in use; stop the other daemon first", path.display())]
    InUse { path: PathBuf },
    #[error("the store {} is damaged ({reason}); restore it from a backup", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("no etcd endpoint was given; name at least one, such as https://10.0.0.1:2379")]
    NoEndpoints,
    #[error("cannot use the etcd endpoint `{url}`: {reason}")]
    Endpoint { url: String, reason: &'static str },
    #[error("cannot use {} for TLS: {reason}", path.display())]
    Tls { path: PathBuf, reason: String },
    #[error("{0}; install etcd 3.4 or later (on Debian or Ubuntu: `apt install etcd-server`)")]
    EtcdProgram(String),
}
