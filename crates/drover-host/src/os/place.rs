//! Writes and removes files in folders that another user may control.
//!
//! Invariant: a symbolic link is followed only if it and the folder that holds it are root's or
//! ours. Each step works on an open folder, so swapping a part of the path gains nothing.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::account::Account;

/// As many as the kernel follows.
const MOST_LINKS: u32 = 40;
const FOLDER_MODE: Mode = Mode::from_raw_mode(0o755);

/// A name in an open folder.
pub struct Place {
    folder: OwnedFd,
    name: OsString,
}

impl Place {
    pub fn find(path: &Path) -> io::Result<Self> {
        Self::open(path, false)
    }

    /// Makes the folders above it too.
    pub fn make(path: &Path) -> io::Result<Self> {
        Self::open(path, true)
    }

    fn open(path: &Path, makes: bool) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let root = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { folder: descend(root, parent, makes, &mut 0)?, name: name.to_owned() })
    }

    /// Writes the new file beside the old, under a hidden name with the same extension.
    pub fn stage(self, content: &[u8], mode: u32, owner: Option<&Account>) -> io::Result<Staged> {
        let name = self.draft_name();
        self.remove_draft();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&self.folder, &name, flags, Mode::RUSR)?);
        let staged = Staged { place: self, name };
        file.write_all(content)?;
        fs::fchown(&file, owner.map(|account| account.uid), owner.map(|account| account.gid))?;
        fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        Ok(staged)
    }

    fn draft_name(&self) -> String {
        let extension = Path::new(&self.name).extension().and_then(OsStr::to_str);
        let extension =
            extension.filter(|text| text.len() < 20 && text.chars().all(char::is_alphanumeric));
        let extension = extension.map(|text| format!(".{text}")).unwrap_or_default();
        format!(".drover-{:x}{extension}", drover_model::digest(self.name.as_bytes()))
    }

    /// Also removes what a daemon that died has left staged.
    pub fn remove(&self) -> io::Result<()> {
        self.remove_draft();
        Ok(fs::unlinkat(&self.folder, &self.name, AtFlags::empty())?)
    }

    pub fn remove_draft(&self) {
        let _ = fs::unlinkat(&self.folder, self.draft_name(), AtFlags::empty());
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        self.stamp_of(&self.name)
    }

    fn stamp_of(&self, name: impl AsRef<Path>) -> io::Result<Stamp> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.folder, name.as_ref(), flags, Mode::empty())?);
        let status = file.metadata()?;
        Ok(Stamp { inode: status.ino(), modified: (status.mtime(), status.mtime_nsec()) })
    }
}

/// Tells a file from another that has taken its name, even after a reboot.
#[derive(PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Stamp {
    inode: u64,
    modified: (i64, i64),
}

/// A file that has yet to take its place. It is removed if it is dropped.
pub struct Staged {
    place: Place,
    pub name: String,
}

impl Staged {
    /// The file keeps this stamp when it takes its place.
    pub fn stamp(&self) -> io::Result<Stamp> {
        self.place.stamp_of(&self.name)
    }

    /// Readers see the old file or the new, never a part, and never with a wider mode.
    pub fn commit(self) -> io::Result<()> {
        let Place { folder, name } = &self.place;
        Ok(fs::renameat(folder, &self.name, folder, name)?)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.place.remove_draft();
    }
}

fn descend(mut folder: OwnedFd, path: &Path, makes: bool, links: &mut u32) -> io::Result<OwnedFd> {
    let is_trusted = |uid: u32| uid == 0 || uid == geteuid().as_raw();
    for name in path {
        let next = enter(&folder, name, makes)?;
        let found = fs::fstat(&next)?;
        if FileType::from_raw_mode(found.st_mode) != FileType::Symlink {
            folder = next;
            continue;
        }
        *links += 1;
        if *links > MOST_LINKS {
            return Err(Errno::LOOP.into());
        } else if !is_trusted(found.st_uid) || !is_trusted(fs::fstat(&folder)?.st_uid) {
            let name = name.display();
            return Err(io::Error::other(format!("{name} is a link that another user controls")));
        }
        let target = fs::readlinkat(&next, "", Vec::new())?;
        folder = descend(folder, OsStr::from_bytes(target.as_bytes()).as_ref(), false, links)?;
    }
    Ok(folder)
}

fn enter(folder: &OwnedFd, name: &OsStr, makes: bool) -> Result<OwnedFd, Errno> {
    let open =
        |how| fs::openat(folder, name, how | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    match open(OFlags::PATH) {
        Err(Errno::NOENT) if makes => match fs::mkdirat(folder, name, FOLDER_MODE) {
            Err(Errno::EXIST) => open(OFlags::PATH),
            made => {
                let made = made.and_then(|()| open(OFlags::DIRECTORY))?;
                // Our umask must not keep the file's owner out.
                fs::fchmod(&made, FOLDER_MODE).map(|()| made)
            }
        },
        opened => opened,
    }
}
