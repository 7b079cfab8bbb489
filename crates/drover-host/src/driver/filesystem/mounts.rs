//! The mount table of our mount namespace. Reading it touches no mounted file system.
//!
//! It is read as bytes, because a path need not be UTF-8 and the `procfs` crate takes only text.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{fmt, fs};

use drover_model::Failure;

use crate::failure::OrFail;

#[derive(Clone, Debug)]
pub struct Mount {
    /// Unique among the mounts of all namespaces.
    pub id: u64,
    pub parent: u64,
    pub device: u64,
    /// The folder of its file system that it shows.
    pub root: PathBuf,
    pub point: PathBuf,
    pub source: PathBuf,
    /// Those of the mount and those of the file system behind it.
    options: String,
}

impl Mount {
    pub fn all() -> Result<Vec<Self>, Failure> {
        let table = fs::read("/proc/self/mountinfo").or_cannot("read the mount table")?;
        Ok(Self::listed_in(&table))
    }

    /// Those of the namespace of a process, or none if it is gone.
    pub fn seen_by(pid: i32) -> Vec<Self> {
        Self::listed_in(&fs::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default())
    }

    fn listed_in(table: &[u8]) -> Vec<Self> {
        table.split(|byte| *byte == b'\n').filter_map(Self::parse).collect()
    }

    pub fn has_option(&self, option: &str) -> bool {
        self.options.split(',').any(|set| set == option)
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let [id, parent, device, root, point, options, rest @ ..] = &fields[..] else {
            return None;
        };
        let separator = rest.iter().position(|field| field == b"-")?;
        let [_, _kind, source, shared_options, ..] = &rest[separator..] else { return None };
        let text = String::from_utf8_lossy;
        let device = text(device);
        let (major, minor) = device.split_once(':')?;
        Some(Self {
            id: text(id).parse().ok()?,
            parent: text(parent).parse().ok()?,
            device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
            root: unescape(root),
            point: unescape(point),
            source: unescape(source),
            options: format!("{},{}", text(options), text(shared_options)),
        })
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the mount of {} on {}", self.source.display(), self.point.display())
    }
}

/// The kernel writes awkward bytes as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *first == b'\\');
        let escaped =
            digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_mountinfo_is_read() {
        let line = br"36 35 7:2 / /srv/my\040db rw,noatime shared:1 - ext4 /dev/loop2 ro,errors=remount-ro";
        let mount = Mount::parse(line).unwrap();
        assert_eq!((mount.id, mount.parent, mount.device), (36, 35, rustix::fs::makedev(7, 2)));
        assert_eq!(mount.to_string(), "the mount of /dev/loop2 on /srv/my db");
        assert!(mount.has_option("ro") && !mount.has_option("remount-ro"));
        assert!(Mount::parse(b"36 35 7:2 / /srv rw -").is_none());
    }
}
