//! Puts links to this program where agents look for Pacemaker's tools.
//!
//! Agents look on `PATH` and in `HA_SBIN_DIR`. They expect the system's other programs in the
//! second too, so that is a folder apart, which also has links to all of those.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, io, iter};

use drover_model::Action;

use crate::resource::Context;

const TOOLS: [&str; 6] =
    ["attrd_updater", "crm_attribute", "crm_master", "crm_mon", "crm_node", "crm_resource"];
const SYSTEM: &str = "/usr/sbin";
/// A stand-in makes this mark, and ends the agent, when a check has waited long for the cluster.
pub const GAVE_UP: &str = "gave-up";

pub fn offer(context: Context, command: &mut Command) {
    let Some(state_dir) = &context.site.state_dir else { return };
    let folder = context.site.run_dir.join("stand-ins");
    // Most agents need none, and a full disk must not fail their checks.
    if let Err(error) = furnish(&folder) {
        tracing::warn!(%error, "cannot make the stand-ins in {}", folder.display());
        return;
    }
    let usual = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
    let path = iter::once(folder.join("bin")).chain(env::split_paths(usual.unwrap_or_default()));
    command
        .envs(env::join_paths(path).map(|path| ("PATH", path)))
        .env("HA_SBIN_DIR", folder.join("sbin"))
        .env("DROVER_DIR", state_dir)
        // The agents' library calls `crm_mon` through this, in bash's syntax.
        .env("SHELL", "/bin/bash");
    if context.task.action == Action::Check {
        command.env("DROVER_GIVE_UP", context.state.folder().join(GAVE_UP));
    }
}

/// Does nothing unless this program has moved, or the system's programs have changed.
fn furnish(folder: &Path) -> io::Result<()> {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let program = this_program()?;
    let changed = fs::metadata(SYSTEM).and_then(|system| system.modified()).ok();
    let (stamp, wanted) = (folder.join("stamp"), format!("{program:?} {changed:?}"));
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
