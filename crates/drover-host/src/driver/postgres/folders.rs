//! The data folder, and beside it the folder of Drover's own files for it.
//!
//! Both belong to the database's account, so their contents are read and written with its rights.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};

use drover_model::{Failure, Postgres};
use jiff::Timestamp;

use crate::failure::{OrFail, hard};
use crate::os::account::Account;
use crate::os::process::{Process, ProcessId};
use crate::resource::{Context, cancelled};

pub const PASSWORDS: &str = "pgpass";
pub const PGBACKREST: &str = "pgbackrest.conf";
pub const STANDBY: &str = "standby.signal";
/// Marks that the data is no sound copy until a rewind has ended.
pub const REWINDING: &str = "rewinding";
const PID_FILE: &str = "postmaster.pid";

#[derive(Clone)]
pub struct Folders<'a> {
    context: Context<'a>,
    /// The account, unless it is the daemon's own.
    user: Option<&'a str>,
    pub data: PathBuf,
    pub own: PathBuf,
}

/// A server that runs in the data folder, as its pid file describes it.
pub struct Postmaster {
    pub process: ProcessId,
    pub port: String,
    pub socket_folder: String,
    pub is_ready: bool,
}

impl<'a> Folders<'a> {
    pub fn of(spec: &'a Postgres, context: Context<'a>) -> Self {
        let is_root = rustix::process::geteuid().is_root();
        let user = spec.user.as_deref().or(is_root.then_some("postgres"));
        let data: PathBuf = spec.data.components().collect();
        Self { context, user, own: data.with_added_extension("drover"), data }
    }

    /// The folders for a database that is built aside, to take the data's place once it is whole.
    pub fn draft(&self) -> Self {
        Self { data: self.own.join("new"), ..self.clone() }
    }

    pub fn account(&self) -> Result<Option<Account>, Failure> {
        Account::other(self.user)
    }

    pub fn user_name(&self) -> Result<String, Failure> {
        let own = rustix::process::geteuid().as_raw().to_string();
        Ok(Account::find(self.user.unwrap_or(&own))?.name)
    }

    /// Does file work as the account. Once a later action has ended this one, it does nothing.
    pub fn access<T: Send>(
        &self,
        what: impl std::fmt::Display,
        work: impl FnOnce() -> io::Result<T> + Send,
    ) -> Result<T, Failure> {
        let _lock = self.lock()?;
        let done = match self.account()? {
            Some(account) => account.act(work),
            None => work(),
        };
        done.map_err(|error| hard(format!("cannot {what}: {error}")))
    }

    fn lock(&self) -> Result<File, Failure> {
        let lock = File::open(self.context.state.folder());
        let lock = lock.and_then(|file| file.lock().map(|()| file)).or_cannot("take a lock")?;
        if self.context.is_cancelled() { Err(cancelled()) } else { Ok(lock) }
    }

    /// The file's text, or none if there is no such file.
    pub fn read(&self, path: &Path) -> Result<Option<String>, Failure> {
        self.access(format_args!("read {}", path.display()), || match fs::read(path) {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        })
    }

    /// Replaces the file durably, and returns whether that has changed it.
    pub fn write(&self, path: &Path, text: &str) -> Result<bool, Failure> {
        if self.read(path)?.as_deref() == Some(text) {
            return Ok(false);
        }
        self.access(format_args!("write {}", path.display()), || {
            let path = path.canonicalize().unwrap_or(path.into());
            let draft = path.with_added_extension("drover-new");
            let mut options = File::options();
            let mut file =
                options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(draft, &path)?;
            sync_parent(&path).map(|()| true)
        })
    }

    pub fn remove(&self, path: &Path) -> Result<(), Failure> {
        self.access(format_args!("remove {}", path.display()), || {
            let removed =
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            match removed {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed.and_then(|()| sync_parent(path)),
            }
        })
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &Path) -> Result<Vec<String>, Failure> {
        self.access(format_args!("read {}", folder.display()), || {
            let entries = match fs::read_dir(folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
                entries => entries?,
            };
            let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            Ok(names)
        })
    }

    pub fn remove_secrets(&self) {
        for name in [PASSWORDS, PGBACKREST] {
            let _ = self.remove(&self.own.join(name));
        }
    }

    pub fn is_standby(&self) -> Result<bool, Failure> {
        Ok(self.read(&self.data.join(STANDBY))?.is_some())
    }

    /// The major version of the data, or none if there is no data.
    pub fn version(&self) -> Result<Option<u32>, Failure> {
        let data = self.data.display();
        match self.read(&self.data.join("PG_VERSION"))? {
            Some(text) => text.trim().parse().map(Some).map_err(|_| {
                hard(format!("{data} holds data of PostgreSQL {}, which is too old", text.trim()))
            }),
            None if self.list(&self.data)?.is_empty() => Ok(None),
            None => Err(hard(format!(
                "{data} holds files, but no database; nothing was touched, so name another folder"
            ))),
        }
    }

    /// The server that runs in the data folder, whoever has started it.
    pub fn postmaster(&self) -> Result<Option<Postmaster>, Failure> {
        let Some(text) = self.read(&self.data.join(PID_FILE))? else { return Ok(None) };
        let line =
            |number: usize| text.lines().nth(number - 1).unwrap_or_default().trim().to_owned();
        let Ok(pid) = line(1).parse() else { return Ok(None) };
        let process = Process::read(pid).or_cannot("look at the server")?;
        // After a reboot, the pid may be another program's.
        let identity =
            |path: &Path| path.metadata().ok().map(|folder| (folder.dev(), folder.ino()));
        let is_here = identity(format!("/proc/{pid}/cwd").as_ref()) == identity(&self.data);
        Ok(process.filter(|process| is_here && !process.has_ended).map(|process| Postmaster {
            process: process.id,
            port: line(4),
            socket_folder: line(5),
            is_ready: line(8) == "ready",
        }))
    }

    /// PostgreSQL refuses to start if its old pid is now that of another of the account's processes.
    pub fn remove_stale_pid_file(&self) -> Result<(), Failure> {
        let path = self.data.join(PID_FILE);
        let pid = self.read(&path)?.and_then(|text| text.lines().next()?.parse().ok());
        let is_reused = pid.is_some_and(|pid| matches!(Process::read(pid), Ok(Some(_))));
        if is_reused && self.postmaster()?.is_none() { self.remove(&path) } else { Ok(()) }
    }

    /// Makes Drover's own folder, and refuses a data folder that could not be set aside.
    pub fn prepare(&self) -> Result<(), Failure> {
        let account = self.account()?;
        let owner = account.as_ref().map_or(rustix::process::geteuid(), |account| account.uid);
        if owner.is_root() {
            return Err(hard("PostgreSQL does not run as root; give the resource another `user`"));
        }
        let cannot = |error| hard(format!("cannot make {}: {error}", self.own.display()));
        let parent = self.data.parent().unwrap_or(&self.data);
        DirBuilder::new().recursive(true).mode(0o755).create(parent).map_err(cannot)?;
        let device = parent.metadata().map_err(cannot)?.dev();
        if self.data.symlink_metadata().is_ok_and(|data| !data.is_dir() || data.dev() != device) {
            return Err(hard(format!(
                "{} is a mount point, a link or a file, so it could not be replaced by a fresh copy; name a plain folder",
                self.data.display()
            )));
        }
        match DirBuilder::new().mode(0o700).create(&self.own) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made.map_err(cannot)?,
        }
        let own = self.own.symlink_metadata().map_err(cannot)?;
        match account {
            _ if own.is_dir() && own.uid() == owner.as_raw() => Ok(()),
            Some(Account { uid, gid, .. }) if own.is_dir() && own.uid() == 0 => {
                lchown(&self.own, Some(uid.as_raw()), Some(gid.as_raw())).map_err(cannot)
            }
            _ => Err(hard(format!("{} belongs to another account", self.own.display()))),
        }
    }

    /// A new name under which to keep what must make way.
    pub fn aside(&self) -> PathBuf {
        self.own.join(Timestamp::now().strftime("aside-%Y%m%dT%H%M%S%.3fZ").to_string())
    }

    /// Moves the data out of the way, if there is any. No server may run in it.
    pub fn set_aside(&self) -> Result<(), Failure> {
        if self.postmaster()?.is_some() {
            return Err(hard(format!("another server runs in {}", self.data.display())));
        } else if !self.list(&self.data)?.is_empty() {
            let aside = self.aside();
            self.rename(&self.data, &aside)?;
            self.context.log().note(format_args!("the old data is kept in {}", aside.display()));
        }
        self.remove(&self.own.join(REWINDING))
    }

    pub fn replace_with_draft(&self) -> Result<(), Failure> {
        self.set_aside()?;
        self.rename(&self.draft().data, &self.data)
    }

    /// The folder above the data need not be the account's, so this uses the daemon's rights.
    fn rename(&self, from: &Path, to: &Path) -> Result<(), Failure> {
        let _lock = self.lock()?;
        fs::rename(from, to)
            .and_then(|()| sync_parent(from))
            .and_then(|()| sync_parent(to))
            .map_err(|error| {
                hard(format!("cannot move {} to {}: {error}", from.display(), to.display()))
            })
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
