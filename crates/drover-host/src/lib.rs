//! What touches a machine: resource drivers, fencing, the watchdog, disks, facts and SSH.
//!
//! Nothing here decides anything. Each call does one thing under a deadline and says what came of
//! it. What has to be remembered is kept in files, so that another process can carry on.
//!
//! - `driver` has one module for each kind of resource.
//! - `resource` is what every driver shares: taking turns, commands, files, health tests, and the
//!   proof of a stop.
//! - `os` starts, finds and ends processes, and knows nothing of resources.
//!
//! All of that is plain blocking code, since any system call can hang on dead storage. The async
//! functions run it on a thread that they are prepared to abandon.

mod checkup;
mod clock;
mod disk;
mod driver;
mod facts;
mod failure;
mod fence;
mod health;
mod install;
mod invoke;
mod os;
mod replica;
mod resource;
mod snapshot;
pub mod ssh;
mod watchdog;
mod web;

pub use checkup::{CHECKING, PREPARING, check_up, has_systemd, summary};
pub use clock::uptime;
pub use disk::{SCANNING_DISKS, confirm_disk, light_disk, scan_disks, zap_disk};
pub use driver::container::images::{Images, Pulled};
pub use driver::container::reference::Reference;
pub use driver::ocf::shims;
pub use facts::{boot_id, facts, free_memory, has_program};
pub use fence::{open_paths, probe_power, switch_power};
pub use health::check_host;
pub use install::{INSTALLED_PROGRAM, Installation, packaged_program};
pub use invoke::invoke;
pub use os::interactive::{Interactive, Printed};
pub use os::kill::{kill_descendants, reap_inherited};
pub use os::launch::{clean_command, detach, find_program, is_installed, tie};
pub use os::memory::{
    lock_memory, resident_bytes, share_one_heap, shield_from_oom_killer, trim_heap,
};
pub use os::process::protect_parent;
pub use os::scope::ensure_scope;
pub use resource::{Drivers, Log, LogTimes, Site};
pub use snapshot::perform_snapshot;
pub use watchdog::WatchdogDevice;
pub use web::trusting;

/// What the fuzzer needs to reach the readers of the system's texts.
pub mod readers {
    pub use crate::driver::filesystem::mounts::Mount;
    pub use crate::os::process::{Process, ProcessId};
    pub use crate::resource::health::Target as CheckUrl;
}
