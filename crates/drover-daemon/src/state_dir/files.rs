//! The state folder: what is in it, and how it is written so that a crash leaves no half file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::ErrorKind::{InvalidData, NotFound};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use drover_host::{Drivers, Site};
use drover_model::{Boot, Error, ErrorKind, Incarnation, Peer, Role, is_default};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::integrity::remedy;
use crate::errors::OrCannot;

pub const DEFAULT_DIR: &str = "/var/lib/drover";

/// Written last by `init` and `join`: a folder without it holds no host.
pub const HOST: &str = "host.json";
pub const ROSTER: &str = "roster.json";
pub const GUARD_SOCKET: &str = "guard.sock";

/// The folder of staged files, which replace those of the same names together. An empty staged file
/// deletes the file of its name.
const PENDING: &str = "pending";

const DAMAGED: &str = "it is damaged";
const NEWEST_FORMAT: u32 = 3;
const RESERVE: usize = 32 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostFile {
    pub peer: Peer,
    pub role: Role,
    /// Null on a host that is only an agent. A file without the key is damaged.
    #[serde(deserialize_with = "Option::deserialize")]
    pub store: Option<StoreKind>,
    /// The incarnation of this host's store, and why it began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: (Incarnation, String),
    /// Added to the store's revisions, so that they lie above those of every store before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revisions: u64,
}

/// The contents of files, by their names in the state folder.
pub type Files = BTreeMap<String, String>;

impl HostFile {
    pub fn new(peer: Peer, role: Role, store: Option<StoreKind>) -> Self {
        Self { peer, role, store, incarnation: Default::default(), revisions: 0 }
    }

    /// Uses the newest format if `revisions` is set, so that a daemon that would ignore it refuses
    /// the file.
    pub fn to_json(&self) -> String {
        versioned(if self.revisions > 0 { 2 } else { 1 }, self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoreKind {
    Embedded,
    /// An etcd member on each control host, which Drover runs.
    Managed,
    External {
        urls: Vec<String>,
        prefix: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Clone, Debug)]
pub struct StateDir {
    pub dir: PathBuf,
    /// Stands in for the kernel's boot id, for hosts that are only simulated by `run`.
    pub boot: Option<Boot>,
}

impl StateDir {
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn create(&self) -> Result<(), Error> {
        make_private_dir(&self.dir).or_cannot(format_args!("make {}", self.dir.display()))
    }

    pub fn holds_a_host(&self) -> bool {
        self.path(HOST).exists()
    }

    pub fn host(&self) -> Result<HostFile, Error> {
        if let Ok(false) = self.path(HOST).try_exists() {
            let error =
                ErrorKind::BadInput.because(format!("{} holds no host", self.dir.display()));
            return Err(error
                .help("run `drover init` or `drover join` first, or name the folder with --dir"));
        }
        self.load(HOST)
    }

    pub fn read(&self, name: &str) -> Result<String, Error> {
        let text = fs::read_to_string(self.path(name));
        let is_lost =
            text.as_ref().is_err_and(|error| matches!(error.kind(), NotFound | InvalidData));
        text.map_err(|error| self.unreadable(name, error, is_lost))
    }

    fn unreadable(&self, name: &str, why: impl Display, is_lost: bool) -> Error {
        let message = format!("cannot read {}: {why}", self.path(name).display());
        ErrorKind::Failed.because(message).help(if is_lost { remedy(name) } else { "" })
    }

    pub fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        replace(&self.path(name), text.as_bytes(), true)
            .or_cannot(format_args!("write {}", self.path(name).display()))
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        from_json(&self.read(name)?)
            .map_err(|why| self.unreadable(name, &why, why.starts_with(DAMAGED)))
    }

    pub fn save(&self, name: &str, content: &impl Serialize) -> Result<(), Error> {
        self.write(name, &to_json(content))
    }

    /// Makes an empty draft folder. `stage` also stages whatever is written into it.
    pub fn draft(&self) -> Result<StateDir, Error> {
        let draft = StateDir { dir: self.path(PENDING).with_added_extension("new"), boot: None };
        let _ = fs::remove_dir_all(&draft.dir);
        draft.create().map(|()| draft)
    }

    /// Stages files, all or none, for the next `settle`.
    pub fn stage(&self, draft: StateDir, files: &Files) -> Result<(), Error> {
        files.iter().try_for_each(|(name, text)| draft.write(name, text))?;
        let staged = fs::rename(&draft.dir, self.path(PENDING))
            .and_then(|()| File::open(&self.dir)?.sync_all());
        staged.or_cannot("change the state folder before its daemon has taken up the last change")
    }

    pub fn has_staged(&self) -> bool {
        self.path(PENDING).exists()
    }

    /// Puts staged files in place. Call it under the daemon's lock.
    pub fn settle(&self) -> Result<(), Error> {
        fn merge(from: &Path, to: &Path) -> io::Result<()> {
            make_private_dir(to)?;
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                let kind = entry.metadata()?;
                let target = to.join(entry.file_name());
                if kind.is_dir() {
                    merge(&entry.path(), &target)?;
                    continue;
                }
                fs::rename(entry.path(), &target)?;
                if kind.len() == 0 {
                    fs::remove_file(target)?;
                }
            }
            File::open(to)?.sync_all().and_then(|()| fs::remove_dir(from))
        }
        if self.path(PENDING).exists() {
            merge(&self.path(PENDING), &self.dir).or_cannot("change the state folder")
        } else {
            Ok(())
        }
    }

    /// Makes this process the only one of its kind, for as long as the file stays open.
    pub fn lock(&self, kind: &str) -> Result<File, Error> {
        let name = format!("{kind}.pid");
        let mut options = OpenOptions::new();
        let opened = options.create(true).write(true).truncate(false).open(self.path(&name));
        let mut file = opened.or_cannot(format_args!("open {}", self.path(&name).display()))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let pid = self.read(&name).unwrap_or_default();
            return Err(ErrorKind::Refused.because(format!(
                "`drover {kind}` already runs in {}, with pid {}",
                self.dir.display(),
                pid.trim()
            )));
        }
        // The pid is for people; a full disk must not keep the process from running.
        let _ = file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()));
        Ok(file)
    }

    pub fn boot(&self) -> Result<Boot, Error> {
        self.boot.clone().map_or_else(|| drover_host::boot_id().or_cannot("read the boot id"), Ok)
    }

    /// The folder for what matters during one boot only. For the default state folder it is in
    /// memory, safe from slow or full disks.
    pub fn run_root(&self) -> PathBuf {
        if self.dir == Path::new(DEFAULT_DIR) { "/run/drover".into() } else { self.path("run") }
    }

    pub fn run_dir(&self) -> Result<PathBuf, Error> {
        let dir = self.run_root().join(self.boot()?.as_str());
        make_private_dir(&dir).or_cannot(format_args!("make {}", dir.display())).map(|()| dir)
    }

    pub fn drivers(&self, peer: &Peer) -> Result<Drivers, Error> {
        let host = peer.name.clone();
        let address = peer.addresses.first().copied();
        let group = peer.id.to_string();
        Ok(Drivers::new(Site {
            host,
            address,
            run_dir: self.run_dir()?,
            log_dir: self.path("log"),
            state_dir: Some(self.dir.clone()),
            group,
        }))
    }

    /// A command that runs `drover KIND` for this folder, apart from the caller, with a log file.
    pub fn detached(&self, program: &Path, kind: &str) -> Command {
        let mut command = Command::new(program);
        let log = self.path(&format!("{kind}.log"));
        command.arg(kind).arg("--dir").arg(&self.dir).stdin(Stdio::null()).stdout(Stdio::null());
        command.args(self.boot.iter().flat_map(|boot| ["--boot", boot.as_str()]));
        command.stderr(
            OpenOptions::new()
                .create(true)
                .append(true)
                .open(log)
                .map_or(Stdio::null(), Stdio::from),
        );
        drover_host::detach(&mut command);
        command
    }
}

/// Starts the command, and reaps it whenever it ends.
pub fn spawn_and_reap(mut command: Command) {
    std::thread::spawn(move || {
        if let Err(error) = command.status() {
            tracing::error!("cannot start {}: {error}", command.get_program().display());
        }
    });
}

pub fn to_json(content: &impl Serialize) -> String {
    versioned(1, content)
}

/// An older daemon would take the marks of shared texts for the texts, so it must refuse this file.
pub fn memory_to_json(memory: &drover_core::Memory) -> String {
    versioned(if memory.has_shared_texts() { 3 } else { 1 }, memory)
}

fn versioned(format: u32, content: &impl Serialize) -> String {
    serde_json::to_string(&Versioned { format, content }).unwrap_or_default() + "\n"
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |error: serde_json::Error| format!("{DAMAGED} ({error})");
    match serde_json::from_str(text).map_err(damaged)? {
        Header { format: 1..=NEWEST_FORMAT } => serde_json::from_str(text).map_err(damaged),
        Header { format } => Err(format!("it has format {format}, which needs a newer Drover")),
    }
}

/// Reads what `keep_in_reserve` wrote. A damaged file only gets a warning, as the daemon can do
/// without it.
pub fn recall<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let warn = |why: &String| {
        tracing::warn!("cannot read {}: {why}; it will be written anew", path.display())
    };
    from_json(&String::from_utf8_lossy(&fs::read(path).ok()?)).inspect_err(warn).ok()
}

fn make_private_dir(dir: &Path) -> io::Result<()> {
    dir.parent().map(fs::create_dir_all).transpose()?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Writes JSON that need not survive a power cut, but must be writable on a full disk. The file is
/// padded, so that it can then be overwritten in place.
pub fn keep_in_reserve(path: &Path, json: &str) -> io::Result<()> {
    let padded = |length: usize| json.to_owned() + &" ".repeat(length.saturating_sub(json.len()));
    replace(path, padded(json.len() + RESERVE).as_bytes(), false).or_else(|error| {
        let mut file = OpenOptions::new().write(true).open(path)?;
        match file.metadata()?.len() as usize {
            length if length >= json.len() => file.write_all(padded(length).as_bytes()),
            _ => Err(error),
        }
    })
}

/// Replaces the file whole. Only a `durable` one is sure to survive a power cut.
pub fn replace(path: &Path, bytes: &[u8], durable: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let draft = path.with_added_extension("new");
    make_private_dir(folder)?;
    let mut file =
        OpenOptions::new().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    if durable {
        file.sync_all()?;
    }
    fs::rename(draft, path)?;
    if durable { File::open(folder)?.sync_all() } else { Ok(()) }
}
