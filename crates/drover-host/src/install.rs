//! Puts this program and its systemd units on this host.
//!
//! Invariant: dropping an installation undoes it, last step first, unless it was kept.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_model::{Error, ErrorKind, Secrets};

use crate::checkup::explained;
use crate::clock::Deadline;
use crate::os::child::Run;
use crate::os::launch::{Setup, clean_command};
use crate::os::output::Capture;

pub const INSTALLED_PROGRAM: &str = "/usr/local/bin/drover";
const PACKAGED_PROGRAM: &str = "/usr/bin/drover";
const PROGRAM_FOLDER: &str = "/usr/local/bin";
const UNIT_FOLDER: &str = "/etc/systemd/system";
const DAEMON: &str = "drover.service";
const HAND_OVER: &str = "drover-hand-over.service";
const UNITS: [(&str, &str); 2] = [
    (DAEMON, include_str!("../../../examples/drover.service")),
    (HAND_OVER, include_str!("../../../examples/drover-hand-over.service")),
];

/// The program of Drover's own package, unless another shadows it already.
pub fn packaged_program() -> Option<&'static Path> {
    Some(Path::new(PACKAGED_PROGRAM))
        .filter(|path| path.exists() && !Path::new(INSTALLED_PROGRAM).exists())
}

pub struct Installation {
    undoing: Vec<Box<dyn FnOnce()>>,
    /// The program that was there before.
    displaced: Option<PathBuf>,
    _lock: File,
}

impl Installation {
    pub fn begin() -> Result<Self, Error> {
        let lock = File::open(PROGRAM_FOLDER).map_err(cannot_write(Path::new(PROGRAM_FOLDER)))?;
        lock.try_lock().map_err(|_| {
            ErrorKind::Refused
                .because("another `drover host add` is at work on it")
                .help("name each host once, or run this again when the other has ended")
        })?;
        Ok(Self { undoing: Vec::new(), displaced: None, _lock: lock })
    }

    pub fn on_failure(&mut self, undo: impl FnOnce() + 'static) {
        self.undoing.push(Box::new(undo));
    }

    /// This program must be running from the same file system.
    pub fn put_program(&mut self) -> Result<(), Error> {
        let path = Path::new(INSTALLED_PROGRAM);
        let own = std::env::current_exe().map_err(cannot_write(path))?;
        if path.symlink_metadata().is_ok() {
            let displaced = own.with_added_extension("old");
            fs::rename(path, &displaced).map_err(cannot_write(path))?;
            self.displaced = Some(displaced.clone());
            self.on_failure(move || drop(fs::rename(displaced, path)));
        }
        fs::hard_link(own, path).map_err(cannot_write(path))?;
        self.on_failure(move || drop(fs::remove_file(path)));
        File::open(path).and_then(|file| file.sync_all()).map_err(cannot_write(path))
    }

    /// Enables the systemd units, and installs them unless the package has. An existing unit may
    /// have been customised, so it is left as it is.
    pub fn put_units(&mut self) -> Result<(), Error> {
        self.on_failure(|| drop(systemctl(&["daemon-reload"])));
        for (name, text) in UNITS {
            let path = Path::new(UNIT_FOLDER).join(name);
            if path.symlink_metadata().is_err() && packaged_program().is_none() {
                let written = path.clone();
                self.on_failure(move || drop(fs::remove_file(written)));
                write_unit(&path, text).map_err(cannot_write(&path))?;
            }
        }
        systemctl(&["daemon-reload"])?;
        for (name, _) in
            UNITS.into_iter().filter(|entry| systemctl(&["is-enabled", entry.0]).is_err())
        {
            self.on_failure(move || drop(systemctl(&["disable", name])));
            systemctl(&["enable", name])?;
        }
        Ok(())
    }

    pub fn start_units(&mut self) -> Result<(), Error> {
        // The daemon first, or stopping the other unit would hand this host's services over.
        self.on_failure(|| {
            for words in [["stop", DAEMON], ["stop", HAND_OVER], ["reset-failed", HAND_OVER]] {
                let _ = systemctl(&words);
            }
        });
        systemctl(&["start", HAND_OVER])?;
        systemctl(&["start", DAEMON])
    }

    pub fn keep(mut self) {
        self.undoing.clear();
        self.displaced.take().map(fs::remove_file);
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        self.undoing.drain(..).rev().for_each(|undo| undo());
    }
}

fn write_unit(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| ErrorKind::Failed.because(format!("cannot write {}: {error}", path.display()))
}

fn systemctl(words: &[&str]) -> Result<(), Error> {
    let name = format!("systemctl {}", words.join(" "));
    let mut command = clean_command("systemctl");
    command.args(words);
    let capture = Capture::in_memory().map_err(explained)?;
    let run = Run { name, command, setup: Setup::default(), capture };
    let finished = run.until(Deadline::after(Duration::from_secs(120)), || false);
    finished.success(&Secrets::new()).map(drop).map_err(explained)
}
