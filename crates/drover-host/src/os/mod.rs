//! Starting, finding and ending Linux processes.

pub mod account;
pub mod background;
pub mod cgroup;
pub mod child;
pub mod interactive;
pub mod kill;
pub mod launch;
pub mod limits;
pub mod memory;
pub mod output;
pub mod place;
pub mod process;
pub mod scope;
pub mod spool;
pub mod worker;
