//! The state folder of a host, and the keys and certificates in it.

mod crypto;
pub mod expiry;
pub mod files;
pub mod integrity;
pub mod pki;
pub mod tls;

pub use crypto::{Sealer, from_text, random, random_id, to_text};
pub use expiry::not_after;
pub use files::{
    DEFAULT_DIR, Files, GUARD_SOCKET, HOST, HostFile, ROSTER, StateDir, StoreKind, from_json,
    replace, spawn_and_reap, to_json,
};
pub use pki::{CLUSTER_CA, SECRETS_KEY, STORE_CA};
pub use tls::Tls;
