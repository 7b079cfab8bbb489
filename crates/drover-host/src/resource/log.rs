//! A resource's log. Trouble with it never fails an action.
//!
//! It is rotated by copy and truncate, since its writers keep it open. Lines written between the
//! two are lost.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::thread;

use drover_model::{LogLimits, Secrets};

use crate::os::output::{Capture, QUOTED_BYTES, open_for_append, size, tail};

/// The most that one call copies from each stream of a capture.
const COPIED_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Log {
    path: PathBuf,
}

impl Log {
    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn open(&self) -> Option<File> {
        let folder = self.path.parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| open_for_append(&self.path)).inspect_err(|error| self.warn(error)).ok()
    }

    /// Adds a line of our own.
    pub fn note(&self, text: impl Display) {
        if let Some(Err(error)) = self.open().map(|mut log| writeln!(log, "drover: {text}")) {
            self.warn(&error);
        }
    }

    /// Its last lines, for a failure to quote.
    pub fn tail(&self, secrets: &Secrets) -> String {
        File::open(&self.path).map(|file| tail(&file, QUOTED_BYTES, secrets)).unwrap_or_default()
    }

    /// Moves what a capture holds into the log, with secrets blanked.
    pub fn absorb(&self, capture: &Capture, secrets: &Secrets) {
        for file in capture.files().into_iter().filter(|file| size(file) > 0) {
            let text = tail(file, COPIED_BYTES, secrets);
            let _ = file.set_len(0);
            if let Some(Err(error)) = self.open().map(|mut log| log.write_all(text.as_bytes())) {
                self.warn(&error);
            }
        }
    }

    /// Rotates it if it is too big. That happens in the background, as a slow disk must not make a
    /// check time out.
    pub fn limit(&self, limits: &LogLimits) {
        if fs::metadata(&self.path).is_ok_and(|file| file.len() > limits.size.count()) {
            let (log, limits) = (self.clone(), limits.clone());
            let rotate = move || log.rotate(&limits).unwrap_or_else(|error| log.warn(&error));
            let _ = thread::Builder::new().spawn(rotate);
        }
    }

    fn rotate(&self, limits: &LogLimits) -> io::Result<()> {
        let log = open_for_append(&self.path)?;
        if log.try_lock().is_err() || size(&log) <= limits.size.count() {
            return Ok(());
        }
        let copied = self.copy_aside(&log, limits.keep);
        // Even without a copy: on a full disk, this is what makes room.
        log.set_len(0)?;
        copied
    }

    fn copy_aside(&self, log: &File, keep: u32) -> io::Result<()> {
        let older = |number: u32| self.path.with_added_extension(number.to_string());
        let existing = (1..u32::MAX).take_while(|number| older(*number).exists()).last();
        for number in (1..=existing.unwrap_or(0)).rev() {
            if number < keep {
                fs::rename(older(number), older(number + 1))?;
            } else {
                fs::remove_file(older(number))?;
            }
        }
        if keep > 0 {
            let mut copy =
                File::options().write(true).create_new(true).mode(0o600).open(older(1))?;
            // A fast writer must not keep the copy going for ever.
            io::copy(&mut io::Read::take(log, size(log)), &mut copy)?;
        }
        Ok(())
    }

    fn warn(&self, error: &io::Error) {
        tracing::warn!(log = %self.path.display(), %error, "cannot write a resource's log");
    }
}

#[cfg(test)]
mod tests {
    use drover_model::Amount;

    use super::*;

    #[test]
    fn rotation_keeps_the_newest_files_and_the_writer() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::at(folder.path().join("web.log"));
        let mut writer = log.open().unwrap();
        for text in ["first", "second", "third", "end"] {
            writer.write_all(text.as_bytes()).unwrap();
            log.rotate(&LogLimits { size: Amount::whole(4), keep: 2 }).unwrap();
        }
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        let kept = ["web.log", "web.log.1", "web.log.2", "web.log.3"].map(read);
        assert_eq!(kept, ["end", "third", "second", ""]);
    }
}
