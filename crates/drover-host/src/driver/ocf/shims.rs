//! Puts links to this program where agents look for Pacemaker's tools, and lets those end a call.
//!
//! Agents look on `PATH` and in `HA_SBIN_DIR`. They expect the system's other programs in the
//! second too, so that is a folder apart, which also has links to all of those.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fs, io, iter};

use drover_model::{Action, Failure};

use crate::failure::OrFail;
use crate::resource::Context;

/// The Pacemaker tools that get a shim. Unsupported ones are listed too, since an agent would take
/// "not found" for an answer.
pub const TOOLS: [&str; 24] = [
    "attrd_updater",
    "cibadmin",
    "cibsecret",
    "corosync-cfgtool",
    "corosync-cmapctl",
    "corosync-quorumtool",
    "crm",
    "crm_attribute",
    "crm_diff",
    "crm_failcount",
    "crm_master",
    "crm_mon",
    "crm_node",
    "crm_resource",
    "crm_rule",
    "crm_shadow",
    "crm_simulate",
    "crm_standby",
    "crm_ticket",
    "crm_verify",
    "crmadmin",
    "pacemakerd",
    "pcs",
    "stonith_admin",
];
const SYSTEM: &str = "/usr/sbin";
/// The variable with the path of a call's lifeline. It is empty if none could be made.
pub const LIFELINE: &str = "DROVER_LIFELINE";
/// This variable is set for a check, which does not wait long for the cluster.
pub const MAY_GIVE_UP: &str = "DROVER_GIVE_UP";
/// A shim creates this file, beside the lifeline, when an agent reports its own resource as failed.
pub const FAILED: &str = "reported-failed";

/// Why a Pacemaker shim has its agent killed.
#[derive(Clone, Copy, PartialEq)]
pub enum Interruption {
    Unanswered,
    NoCluster,
}

impl Interruption {
    /// The path that the shim renames the lifeline to.
    pub fn path(self, lifeline: &Path) -> PathBuf {
        lifeline.with_extension(match self {
            Self::Unanswered => "unanswered",
            Self::NoCluster => "no-cluster",
        })
    }
}

/// A file that lasts for one call of an agent. A shim that has no answer renames it, which works on
/// a full disk too, and does not return until the agent has been killed.
pub(super) struct Lifeline(PathBuf);

impl Lifeline {
    /// Creates the lifeline for a call, and makes the Pacemaker shims available to the agent.
    pub fn attach(context: Context, command: &mut Command) -> Result<Self, Failure> {
        // What an earlier call left running must not be able to end this one.
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let name = format!("call-{}-{}", std::process::id(), CALLS.fetch_add(1, Ordering::Relaxed));
        let lifeline = Self(context.state.folder().join(&name));
        let Some(state_dir) = &context.site.state_dir else { return Ok(lifeline) };
        let action = context.task.action;
        let folder = context.site.run_dir.join("stand-ins");
        match furnish(&folder) {
            // Most agents need none, and a full disk must not fail their checks or stops.
            Err(error) if action.is_stop() || matches!(action, Action::Check | Action::Probe) => {
                tracing::warn!(%error, "cannot make the stand-ins in {}", folder.display());
            }
            made => made.or_cannot(format_args!("make the stand-ins in {}", folder.display()))?,
        }
        let usual = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
        let path =
            iter::once(folder.join("bin")).chain(env::split_paths(usual.unwrap_or_default()));
        command
            .envs(env::join_paths(path).map(|path| ("PATH", path)))
            .env("HA_SBIN_DIR", folder.join("sbin"))
            .env("DROVER_DIR", state_dir)
            .env(LIFELINE, context.state.mark(&name).map_or(Path::new(""), |()| &lifeline.0))
            .envs((action == Action::Check).then_some((MAY_GIVE_UP, "1")))
            // The agents' library calls `crm_mon` through this, in bash's syntax.
            .env("SHELL", "/bin/bash");
        Ok(lifeline)
    }

    /// With the file that holds the question.
    pub fn interruption(&self) -> Option<(Interruption, PathBuf)> {
        let all = [Interruption::Unanswered, Interruption::NoCluster];
        all.into_iter().map(|why| (why, why.path(&self.0))).find(|(_, path)| path.exists())
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        if fs::remove_file(&self.0).is_err()
            && let Some((_, renamed)) = self.interruption()
        {
            let _ = fs::remove_file(renamed);
        }
    }
}

/// Does nothing unless this program or the system's programs have changed.
fn furnish(folder: &Path) -> io::Result<()> {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let program = this_program()?;
    let changed = fs::metadata(SYSTEM).and_then(|system| system.modified()).ok();
    let stamp = folder.join("stamp");
    let wanted = format!("{program:?} {changed:?} {TOOLS:?}");
    if fs::read_to_string(&stamp).is_ok_and(|found| found == wanted) {
        return Ok(());
    }
    let draft = folder.join(format!("draft-{}", std::process::id()));
    for place in ["bin", "sbin"].map(|name| folder.join(name)) {
        fs::create_dir_all(&place)?;
        for tool in TOOLS {
            // An agent that is running must never find one missing.
            let _ = fs::remove_file(&draft);
            symlink(&program, &draft)?;
            fs::rename(&draft, place.join(tool))?;
        }
    }
    for other in fs::read_dir(SYSTEM).into_iter().flatten().flatten() {
        match symlink(other.path(), folder.join("sbin").join(other.file_name())) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    let _ = fs::write(stamp, wanted);
    Ok(())
}

/// Its path, which holds the newer version once an upgrade has replaced the file.
fn this_program() -> io::Result<PathBuf> {
    let path = env::current_exe()?;
    let bytes = path.as_os_str().as_bytes();
    Ok(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into())
}
