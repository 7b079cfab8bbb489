//! A resource's log. Trouble with it never fails an action.
//!
//! Its writers keep it open, and outlive the daemon. So a rotation copies its front to an older file
//! and takes that off in place. Invariant: the files, oldest first, are the end of what was written.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use drover_model::{LogLimits, Secrets, printable};
use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

use crate::os::output::{CAPTURED_BYTES, Capture, QUOTED_BYTES, blanked, open_for_append, tail};
use crate::os::spool;

/// The most that is held in memory during a copy.
const CHUNK: u64 = 1 << 20;
/// Counts the bytes by which rotations have shortened the file, so that followers keep their place.
const REMOVED: &str = "user.drover.removed";
/// How many blocks a rotation looks at, for one that ends with a line.
const BLOCKS_TRIED: usize = 1024;

#[derive(Clone)]
pub struct Log {
    path: PathBuf,
}

impl Log {
    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn open(&self) -> Option<File> {
        self.create().inspect_err(|error| self.warn(error)).ok()
    }

    fn create(&self) -> io::Result<File> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        open_for_append(&self.path)
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.create()?.write_all(bytes)
    }

    /// Adds a line of our own.
    pub fn note(&self, text: impl Display) {
        if let Err(error) =
            self.append(format!("drover: {}\n", printable(&text.to_string())).as_bytes())
        {
            self.warn(&error);
        }
    }

    /// Its last lines, for a failure to quote.
    pub fn tail(&self, secrets: &Secrets) -> String {
        File::open(&self.path).map(|file| tail(&file, QUOTED_BYTES, secrets)).unwrap_or_default()
    }

    /// Moves what a capture holds into the log, with secrets blanked.
    pub fn absorb(&self, capture: &Capture, secrets: &Secrets) {
        self.absorb_with(capture, secrets, <[u8]>::len);
    }

    /// The same, but a line that is still being written stays, as it may end in half a secret.
    pub fn absorb_lines(&self, capture: &Capture, secrets: &Secrets) {
        self.absorb_with(capture, secrets, |bytes| {
            let lines = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            if (bytes.len() - lines) as u64 > CHUNK { bytes.len() } else { lines }
        });
    }

    fn absorb_with(&self, capture: &Capture, secrets: &Secrets, wanted: fn(&[u8]) -> usize) {
        let take = |file: &File| {
            let content = spool::content(file);
            let start = content.start.max(content.end.saturating_sub(CAPTURED_BYTES));
            let mut bytes = spool::read(file, start..content.end)?;
            bytes.truncate(wanted(&bytes));
            if bytes.is_empty() {
                return Ok(());
            }
            let written = self.append(&blanked(&bytes, 0, secrets));
            spool::consume(file, start + bytes.len() as u64).and(written)
        };
        for file in capture.files() {
            // Whoever holds the lock is doing this very work.
            if file.try_lock().is_ok() {
                take(file).unwrap_or_else(|error| self.warn(&error));
                let _ = file.unlock();
            }
        }
    }

    /// Rotates it if it is too big, and says whether it was.
    pub fn limit(&self, limits: &LogLimits) -> io::Result<bool> {
        if !fs::metadata(&self.path).is_ok_and(|file| file.len() > limits.size.count()) {
            return Ok(false);
        }
        let folder = self.folder()?;
        folder.lock()?;
        let log = self.create()?;
        let block = spool::block_size(&log);
        let size = limits.size.count().max(block);
        // A writer that is far ahead has displaced all but its last few files.
        let content = spool::content(&log);
        let kept = size.saturating_mul(u64::from(limits.keep) + 1);
        let displaced = content.end.saturating_sub(kept) / block * block;
        let mut was_too_big = displaced > content.start;
        if was_too_big {
            self.shift_older(0)?;
            remove_front(&log, displaced)?;
        }
        for _ in 0..=limits.keep {
            let Some(front) = front(&log, size) else { break };
            let copied = self.copy_aside(&log, front.clone(), limits.keep);
            // Even without a copy: on a full disk, this is what makes room.
            remove_front(&log, front.end)?;
            copied?;
            was_too_big = true;
        }
        Ok(was_too_big)
    }

    /// Rotations and readers lock this. A lock on the log itself would be in its writers' reach.
    fn folder(&self) -> io::Result<File> {
        File::open(self.path.parent().unwrap_or(Path::new(".")))
    }

    fn older(&self, number: u32) -> PathBuf {
        self.path.with_added_extension(number.to_string())
    }

    /// Frees the name of the newest of the older files, and removes those beyond `keep`.
    fn shift_older(&self, keep: u32) -> io::Result<()> {
        let existing = (1..u32::MAX).take_while(|number| self.older(*number).exists()).last();
        for number in (1..=existing.unwrap_or(0)).rev() {
            if number < keep {
                fs::rename(self.older(number), self.older(number + 1))?;
            } else {
                fs::remove_file(self.older(number))?;
            }
        }
        Ok(())
    }

    fn copy_aside(&self, log: &File, front: Range<u64>, keep: u32) -> io::Result<()> {
        self.shift_older(keep)?;
        if keep == 0 {
            return Ok(());
        }
        let older = File::options().write(true).create_new(true).mode(0o600).open(self.older(1))?;
        copy(log, front, older)
    }

    /// Adds a part of another file.
    pub fn copy_from(&self, file: &File, part: Range<u64>) -> io::Result<()> {
        copy(file, part, self.create()?)
    }

    /// Up to `most` bytes from a place in all that was ever written, or else the last so many. Gives
    /// the place at which they begin, which is a later one if the log no longer has that.
    pub fn read(&self, place: Option<u64>, most: u64) -> io::Result<(u64, Vec<u8>)> {
        let folder = self.folder()?;
        folder.lock_shared()?;
        let log = File::open(&self.path)?;
        let content = spool::content(&log);
        let removed = removed(&log);
        let end = removed + content.end;
        let mut begins = removed + content.start;
        let wanted = match place {
            // Someone has emptied or replaced it.
            Some(place) if place > end => begins,
            Some(place) => place,
            None => end.saturating_sub(most),
        };
        let mut parts = vec![(log, content)];
        for number in 1.. {
            let Some(older) = File::open(self.older(number)).ok().filter(|_| begins > wanted)
            else {
                break;
            };
            let length = older.metadata()?.len();
            parts.push((older, length.saturating_sub(begins)..length));
            begins = begins.saturating_sub(length);
        }
        let mut bytes = Vec::new();
        let mut skip = wanted.saturating_sub(begins);
        for (file, part) in parts.into_iter().rev() {
            let start = part.end.min(part.start + skip);
            skip -= start - part.start;
            bytes.extend(spool::read(
                &file,
                start..part.end.min(start + most - bytes.len() as u64),
            )?);
        }
        Ok((wanted.max(begins), bytes))
    }

    /// The place at which all that was ever written ends, and when the log last changed.
    pub(super) fn end(&self) -> io::Result<(u64, SystemTime)> {
        let folder = self.folder()?;
        folder.lock_shared()?;
        let log = File::open(&self.path)?;
        let status = log.metadata()?;
        Ok((removed(&log) + status.len(), status.modified()?))
    }

    pub fn warn(&self, error: &io::Error) {
        tracing::warn!(log = %self.path.display(), %error, "cannot write a resource's log");
    }
}

/// What the next older file gets, if the log is above that size. Only whole blocks can be taken off,
/// so a line goes on in the next file unless one of the last blocks ends with a line.
fn front(log: &File, size: u64) -> Option<Range<u64>> {
    let content = spool::content(log);
    if content.end - content.start <= size {
        return None;
    }
    let block = spool::block_size(log);
    let last = (content.start + size) / block;
    let candidates = (last - size / block / 4..=last).rev().take(BLOCKS_TRIED);
    let ends_a_line = |end: &u64| spool::read(log, end - 1..*end).is_ok_and(|byte| byte == b"\n");
    let end = candidates.map(|number| number * block).find(ends_a_line);
    Some(content.start..end.unwrap_or(last * block))
}

fn remove_front(log: &File, end: u64) -> io::Result<()> {
    let total = removed(log) + spool::remove_blocks(log, end)?;
    let _ = fsetxattr(log, REMOVED, &total.to_le_bytes(), XattrFlags::empty());
    Ok(())
}

fn removed(log: &File) -> u64 {
    let mut bytes = [0; 8];
    let _ = fgetxattr(log, REMOVED, &mut bytes[..]);
    // A service can write this too, and must not make a sum overflow.
    u64::from_le_bytes(bytes).min(1 << 62)
}

fn copy(from: &File, part: Range<u64>, mut to: File) -> io::Result<()> {
    for start in part.clone().step_by(CHUNK as usize) {
        to.write_all(&spool::read(from, start..part.end.min(start + CHUNK))?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::thread;

    use drover_model::Amount;

    use super::*;

    const SIZE: u64 = 64 << 10;

    /// One on the disk, and one on tmpfs, which can only make holes.
    fn folders() -> [tempfile::TempDir; 2] {
        [tempfile::tempdir().unwrap(), tempfile::tempdir_in("/dev/shm").unwrap()]
    }

    fn lines(numbers: Range<u32>) -> impl Iterator<Item = String> {
        numbers.map(|number| format!("line {number}\n"))
    }

    #[test]
    fn rotations_beside_a_busy_writer_lose_nothing_and_a_follower_gets_it_all() {
        for folder in folders() {
            let log = Log::at(folder.path().join("web.log"));
            let limits = LogLimits { size: Amount::whole(SIZE), keep: 100 };
            let mut file = log.open().unwrap();
            let writer = thread::spawn(move || {
                lines(0..100_000).for_each(|line| file.write_all(line.as_bytes()).unwrap())
            });
            let mut followed: Vec<u8> = Vec::new();
            let mut follow = || {
                log.limit(&limits).unwrap();
                let (place, bytes) = log.read(Some(followed.len() as u64), 5000).unwrap();
                assert_eq!(place, followed.len() as u64);
                followed.extend(&bytes);
                !bytes.is_empty()
            };
            while !writer.is_finished() {
                follow();
            }
            while follow() {}
            assert!(followed == lines(0..100_000).collect::<String>().as_bytes());
            assert!(log.older(16).exists());
        }
    }

    #[test]
    fn a_flood_leaves_its_end_in_files_of_the_size() {
        for folder in folders() {
            let log = Log::at(folder.path().join("web.log"));
            let written: String = lines(0..100_000).collect();
            log.append(written.as_bytes()).unwrap();
            while log.limit(&LogLimits { size: Amount::whole(SIZE), keep: 2 }).unwrap() {}
            let files = [log.older(2), log.older(1), log.path.clone()]
                .map(|path| fs::read_to_string(path).unwrap().trim_start_matches('\0').to_owned());
            assert!(files.iter().all(|text| text.len() as u64 <= SIZE) && !log.older(3).exists());
            let kept = files.concat();
            assert!(written.ends_with(&kept) && kept.len() as u64 > SIZE);
            assert!(log.read(Some(0), SIZE * 9).unwrap().1 == kept.as_bytes());
        }
    }

    #[test]
    fn a_capture_is_absorbed_once_and_by_whole_lines() {
        for folder in folders() {
            let log = Log::at(folder.path().join("web.log"));
            let mut capture = Capture::in_folder(folder.path()).unwrap();
            let secrets =
                [("s/k".parse().unwrap(), drover_model::SecretText("hunter2".into()))].into();
            let many: String = lines(0..50_000).collect();
            for text in [&*many, "a\nhun", "ter2\n", ""] {
                capture.stdout.write_all(text.as_bytes()).unwrap();
                log.absorb_lines(&capture, &secrets);
            }
            assert!(fs::read_to_string(&log.path).unwrap() == many + "a\n***\n");
            assert_eq!(tail(&capture.stdout, 99, &secrets), "");
        }
    }
}
