//! Opens the store that the host was set up with, and carries records between it and the core.

mod codec;
pub mod etcd;
pub mod records;

pub use codec::Codec;
pub use etcd::{END_ETCD, member_config};
pub use records::{EMBEDDED, Records, fill};
