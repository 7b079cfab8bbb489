//! Catches what children print, and quotes it without secrets.
//!
//! It goes to files, never pipes: a daemon that a child leaves behind would hold a pipe open, and
//! would be killed by it when we restart.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use drover_model::{Failure, Secrets};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};

use super::spool;
use crate::failure::OrFail;

/// How much of a program's output a failure keeps.
pub const QUOTED_BYTES: usize = 2048;
/// Beyond this, a capture is emptied so that a runaway child cannot fill the memory.
pub const CAPTURED_BYTES: u64 = 16 << 20;
const BLANK: &[u8] = b"***";

pub struct Capture {
    pub stdout: File,
    pub stderr: File,
}

impl Capture {
    /// Needs no disk, so it works when the disk is full.
    pub fn in_memory() -> Result<Self, Failure> {
        let open = || {
            let file = memory_file()?;
            fcntl_setfl(&file, OFlags::APPEND)?;
            io::Result::Ok(file)
        };
        open().and_then(|stdout| Ok(Self { stdout, stderr: open()? })).or_cannot("capture output")
    }

    /// Whether one in this folder has ever been written to. It is cheap to ask.
    pub fn is_in(folder: &Path) -> bool {
        let is_used = |name| folder.join(name).metadata().is_ok_and(|file| file.len() > 0);
        is_used("stdout") || is_used("stderr")
    }

    /// Can be opened again, to collect what a child's daemons print later.
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        let open = |name| open_for_append(&folder.join(name));
        Ok(Self { stdout: open("stdout")?, stderr: open("stderr")? })
    }

    pub fn files(&self) -> [&File; 2] {
        [&self.stdout, &self.stderr]
    }

    pub fn limit_size(&self) {
        for file in self.files().into_iter().filter(|file| size(file) > CAPTURED_BYTES) {
            let _ = file.set_len(0);
        }
    }
}

pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create("drover", MemfdFlags::CLOEXEC)?.into())
}

/// Opens or makes a private file. With `O_APPEND` it can be shortened under its writers.
pub fn open_for_append(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).mode(0o600).open(path)
}

pub fn size(file: &File) -> u64 {
    let content = spool::content(file);
    content.end - content.start
}

/// The last `limit` bytes of a file, at most, with secrets blanked.
pub fn tail(file: &File, limit: usize, secrets: &Secrets) -> String {
    // Read further back, to recognise a secret that the limit cuts in two.
    let margin = secrets.values().map(|secret| secret.0.len()).max().unwrap_or(0);
    let content = spool::content(file);
    let start = content.end.saturating_sub(limit.saturating_add(margin) as u64).max(content.start);
    let bytes = spool::read(file, start..content.end).unwrap_or_default();
    let shown = blanked(&bytes, bytes.len().saturating_sub(limit), secrets);
    let text = String::from_utf8_lossy(&shown);
    text[text.ceil_char_boundary(text.len().saturating_sub(limit))..].to_owned()
}

/// The bytes from `first_shown` on, with secrets blanked.
pub fn blanked(bytes: &[u8], first_shown: usize, secrets: &Secrets) -> Vec<u8> {
    let secrets = secrets.values().map(|secret| secret.0.trim().as_bytes());
    let secrets: Vec<_> = secrets.filter(|secret| !secret.is_empty()).collect();
    if secrets.is_empty() {
        return bytes[first_shown..].to_vec();
    }
    let mut shown = Vec::new();
    let mut secret_ends = 0;
    let mut is_blanking = false;
    for (at, byte) in bytes.iter().enumerate() {
        let matching = secrets.iter().filter(|secret| bytes[at..].starts_with(secret));
        secret_ends = matching.map(|secret| at + secret.len()).fold(secret_ends, usize::max);
        if at >= first_shown {
            match (at < secret_ends, is_blanking) {
                (false, _) => shown.push(*byte),
                (true, false) => shown.extend(BLANK),
                (true, true) => {}
            }
            is_blanking = at < secret_ends;
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use drover_model::SecretText;

    use super::*;

    fn quote(bytes: &[u8], limit: usize, secrets: &[&str]) -> String {
        let file = memory_file().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        let entry = |(number, text): (usize, &&str)| {
            (format!("s/{number}").parse().unwrap(), SecretText(text.to_string().into()))
        };
        tail(&file, limit, &secrets.iter().enumerate().map(entry).collect())
    }

    #[test]
    fn secrets_are_blanked_even_when_cut_or_overlapping() {
        assert_eq!(quote(b"a hunter2 b", 99, &["hunter2\n", ""]), "a *** b");
        assert_eq!(quote(b"a hunter2 b", 6, &["hunter2"]), "*** b");
        assert_eq!(quote(b"<abcdef>", 99, &["abcd", "cdef"]), "<***>");
    }

    #[test]
    fn the_limit_holds_for_bytes_that_are_not_text() {
        assert_eq!(quote(&[0xff; 100], 10, &[]), "\u{fffd}".repeat(3));
    }
}
