//! What a daemon does to its own host: backups, keys, certificates, disks and self-upgrade.
//! The leader also renews the verdict of `prove` here.

pub mod announce;
pub mod backups;
pub mod builds;
pub mod certificates;
pub mod disks;
pub mod heap;
mod marks;
pub mod proofs;
pub mod rekeying;
mod snapshots;
pub mod tasks;

pub use builds::{OFFERED, offer_build, read, vet};
pub use disks::LastScan;
pub use rekeying::{NEXT, Next};
