//! The log of a daemon or a guard, with one line for each entry. A log file is bounded in size.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use drover_host::Log;
use drover_model::{LogLimits, printable};

const BETWEEN_ROTATIONS: Duration = Duration::from_secs(5);

/// `file` is where a daemon or a guard sends the other's standard error when it starts it.
pub fn start(format: &str, file: PathBuf) {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let is_ours =
        identity(&file).is_some() && identity(&file) == identity("/proc/self/fd/2".as_ref());
    let writer = Writer { log: is_ours.then(|| Log::at(file)), is_json: format == "json" };
    if let Some(log) = writer.log.clone() {
        // Whoever logs must not wait for a rotation, as that may be the thread of the heartbeats.
        let _ = thread::Builder::new().spawn(move || {
            loop {
                let _ = log.limit(&LogLimits { keep: 1, ..LogLimits::default() });
                thread::sleep(BETWEEN_ROTATIONS);
            }
        });
    }
    let log = tracing_subscriber::fmt()
        .with_writer(move || writer.clone())
        .with_target(false)
        .log_internal_errors(false);
    if format == "json" { log.json().flatten_event(true).init() } else { log.init() }
}

#[derive(Clone)]
struct Writer {
    /// The log file. Without one, entries go to standard error.
    log: Option<Log>,
    is_json: bool,
}

impl Write for Writer {
    /// Each call is given one whole entry.
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(entry);
        let text = text.strip_suffix('\n').unwrap_or(&text);
        // What a user or a program has written must not pass for an entry of its own.
        let line = if self.is_json { text.to_owned() } else { printable(text) } + "\n";
        // A deleted log file is created again, but a deleted state folder must not be.
        let log = self.log.as_ref().filter(|log| log.path().parent().is_some_and(Path::exists));
        // Standard error is open already, and so works when descriptors have run out.
        if log.is_none_or(|log| log.append(line.as_bytes()).is_err()) {
            io::stderr().write_all(line.as_bytes())?;
        }
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
