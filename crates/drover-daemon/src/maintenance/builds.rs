//! Passes a build of Drover from host to host, and installs it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use drover_api::Call;
use drover_api::tls::digest;
use drover_core::protocol::FORMAT;
use drover_model::{Error, ErrorKind, Peer};
use rustix::process::{Pid, Signal, kill_process};

use crate::errors::OrCannot;
use crate::local::LocalHost;
use crate::state_dir::{Files, StateDir, replace};

pub const BUILD: &str = "/v1/build";
/// The build that this host offers to the others.
pub const OFFERED: &str = "build";
const FETCHING: Duration = Duration::from_secs(100);

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).or_cannot(format_args!("read {}", path.display()))
}

/// Refuses a program that does not run here, or could not read what this one may have stored.
pub async fn vet(program: &Path) -> Result<(), String> {
    let mut command = tokio::process::Command::new(program);
    command.arg("format").stdin(std::process::Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(Duration::from_secs(10), command.output()).await;
    let output = output
        .map_err(|_| "it does not answer")?
        .map_err(|error| format!("it does not run: {error}"))?;
    match String::from_utf8_lossy(&output.stdout)
        .trim()
        .strip_prefix("drover format ")
        .map(str::parse)
    {
        Some(Ok(FORMAT..)) => Ok(()),
        _ => Err("it is not a Drover that reads this cluster's records".into()),
    }
}

/// Offers a build to the other hosts and returns its digest. With `dry_run` it only checks.
pub async fn offer_build(
    state_dir: &StateDir,
    program: &Path,
    dry_run: bool,
) -> Result<String, Error> {
    let bad = |why: String| {
        ErrorKind::BadInput
            .because(format!("cannot use {}: {why}", program.display()))
            .help("nothing was changed")
    };
    vet(&fs::canonicalize(program).map_err(|error| bad(error.to_string()))?).await.map_err(bad)?;
    let bytes = read(program)?;
    if !dry_run {
        replace(&state_dir.path(OFFERED), &bytes, true).or_cannot("keep the build")?;
    }
    Ok(digest(&bytes))
}

/// Installs the wanted build. Returns a file to stage if the daemon must restart, and none once the
/// daemon and its guard run that build.
pub async fn install(local: &LocalHost, wanted: &str, from: &Peer) -> Result<Files, Error> {
    let own = Path::new("/proc/self/exe");
    if digest(&read(own)?) == wanted {
        return renew_guard(local, own).map(|()| Files::new());
    }
    // Another daemon of this machine, or a try that was cut short, may have installed it.
    if digest(&read(&local.program)?) != wanted {
        let bytes = fetch_build(local, from).await?;
        if digest(&bytes) != wanted {
            return Err(
                ErrorKind::Failed.because(format!("{} offers another build now", from.name))
            );
        }
        let [next, old] = ["next", "old"].map(|text| local.program.with_added_extension(text));
        let written = replace(&next, &bytes, true)
            .and_then(|()| fs::set_permissions(&next, fs::Permissions::from_mode(0o755)));
        written.or_cannot(format_args!("write {}", next.display()))?;
        vet(&next)
            .await
            .inspect_err(|_| drop(fs::remove_file(&next)))
            .or_cannot("use the build")?;
        let _ = fs::remove_file(&old);
        let swapped =
            fs::hard_link(&local.program, old).and_then(|()| fs::rename(next, &local.program));
        swapped.or_cannot(format_args!("replace {}", local.program.display()))?;
    }
    Ok([("installed".into(), wanted.into())].into())
}

async fn fetch_build(local: &LocalHost, from: &Peer) -> Result<Vec<u8>, Error> {
    if from.id == local.host.peer.id {
        return read(&local.state_dir.path(OFFERED));
    }
    Ok(local.ask_peer(from, &Call::get(BUILD, &()), FETCHING).await?.into())
}

/// Kills a guard that runs another build, so that the daemon starts a new one.
fn renew_guard(local: &LocalHost, own: &Path) -> Result<(), Error> {
    let waiting = || ErrorKind::Unavailable.because("its guard has not restarted");
    let pid = local
        .state_dir
        .read("guard.pid")?
        .trim()
        .parse()
        .ok()
        .and_then(Pid::from_raw)
        .ok_or_else(waiting)?;
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let file =
        |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    if line.split(|byte| *byte == 0).nth(1) != Some(b"guard") {
        return Err(waiting());
    } else if file(format!("/proc/{pid}/exe").as_ref()) == file(own) {
        return Ok(());
    }
    kill_process(pid, Signal::KILL).or_cannot("end the guard")?;
    Err(waiting())
}
