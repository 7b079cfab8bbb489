//! Finds the processes that keep a mount busy.
//!
//! They are matched by mount id, not by path or device. Another mount namespace may have the same
//! path or the same device mounted, and its processes are none of our business.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::mounts::Mount;
use crate::os::process::{Process, ProcessId};

pub fn of(mount: &Mount) -> io::Result<Vec<ProcessId>> {
    let uses_it =
        |process: &Process| holdings(process).any(|link| mount_id(&link) == Some(mount.id));
    let candidates = Process::all()?.into_iter().filter(|process| !process.is_protected());
    Ok(candidates.filter(uses_it).map(|process| process.id).collect())
}

/// The links in `/proc` to everything that a process has open.
fn holdings(process: &Process) -> impl Iterator<Item = PathBuf> {
    let folder = PathBuf::from(format!("/proc/{}", process.id.pid));
    let single = ["cwd", "root", "exe"].map(|name| folder.join(name));
    let lists = ["fd", "map_files"].map(|name| folder.join(name));
    let listed = lists.into_iter().flat_map(fs::read_dir).flatten().flatten();
    single.into_iter().chain(listed.map(|entry| entry.path()))
}

fn mount_id(link: &Path) -> Option<u64> {
    // These keep a file on a dead server from being asked anything.
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT;
    let file = statx(CWD, link, flags, StatxFlags::MNT_ID).ok()?;
    (file.stx_mask & StatxFlags::MNT_ID.bits() != 0).then_some(file.stx_mnt_id)
}
