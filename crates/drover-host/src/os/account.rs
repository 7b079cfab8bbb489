//! Users, as the system's name service knows them.

use std::ffi::CString;
use std::path::PathBuf;
use std::{io, thread};

use drover_model::Failure;
use nix::unistd::{self, User};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::failure::{OrFail, hard};

pub struct Account {
    pub name: String,
    pub home: PathBuf,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

impl Account {
    /// Looks up a user by name, or else by number.
    pub fn find(user: &str) -> Result<Self, Failure> {
        let looking = format!("look up the user {user:?}");
        let found = match (User::from_name(user).or_cannot(&looking)?, user.parse()) {
            (None, Ok(uid)) => User::from_uid(unistd::Uid::from_raw(uid)).or_cannot(&looking)?,
            (found, _) => found,
        };
        let found = found.ok_or_else(|| hard(format!("there is no user {user:?}")))?;
        let name = CString::new(found.name.as_str()).or_cannot(&looking)?;
        let groups = unistd::getgrouplist(&name, found.gid).or_cannot(&looking)?;
        Ok(Self {
            name: found.name,
            home: found.dir,
            uid: Uid::from_raw(found.uid.as_raw()),
            gid: Gid::from_raw(found.gid.as_raw()),
            groups: groups.iter().map(|gid| Gid::from_raw(gid.as_raw())).collect(),
        })
    }

    /// The account of a user, unless none is named or it is our own.
    pub fn other(user: Option<&str>) -> Result<Option<Self>, Failure> {
        Ok(user.map(Self::find).transpose()?.filter(|account| !account.is_ours()))
    }

    /// Does file work with the account's rights, so that no link of its making leads elsewhere.
    pub fn act<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let as_account = || {
            // These calls change only this thread. Its real user stays, so the account cannot signal it.
            set_thread_groups(&self.groups)?;
            set_thread_res_gid(Gid::ROOT, self.gid, Gid::ROOT)?;
            set_thread_res_uid(Uid::ROOT, self.uid, Uid::ROOT)?;
            work()
        };
        thread::scope(|scope| {
            let worker = thread::Builder::new().spawn_scoped(scope, as_account)?;
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub fn is_ours(&self) -> bool {
        self.uid == geteuid()
    }
}
