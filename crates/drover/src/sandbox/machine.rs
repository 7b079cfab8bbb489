//! A host made of processes: it has a power switch, and a fence agent that works the switch.
//!
//! The machine adopts every orphan below it, so "off" ends the daemon, its guard and all services.

use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use drover_api::SocketPath;
use drover_daemon::{OrCannot, StateDir, random_id};
use drover_model::Error;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

/// Called by this name, the program is the fence agent.
pub const FENCE_AGENT: &str = "fence_sandbox";
const SWITCH: &str = "power.sock";

/// Runs the machine until its stdin closes, which happens however `drover run` ends.
///
/// Given a boot id, the first daemon carries on from that boot instead of beginning a new one.
pub async fn machine(state_dir: StateDir) -> Result<(), Error> {
    set_child_subreaper(Some(getpid())).or_cannot("adopt orphans")?;
    let switch = SocketPath::new(&state_dir.dir, SWITCH)
        .and_then(|path| path.listen())
        .or_cannot("make the power switch")?;
    let program = std::env::current_exe().or_cannot("find this program")?;
    let mut orphans = signal(SignalKind::child()).or_cannot("handle signals")?;
    let mut terminated = signal(SignalKind::terminate()).or_cannot("handle signals")?;
    let mut first_boot = state_dir.boot.clone();
    let mut boot = || {
        let boot = first_boot.take().or_else(|| random_id().parse().ok());
        let mut daemon = StateDir { boot, ..state_dir.clone() }.detached(&program, "daemon");
        daemon.env("HA_RSCTMP", state_dir.path("resource-agents")).spawn().is_ok()
    };
    let mut on = boot();
    let mut unplugged =
        tokio::task::spawn_blocking(|| std::io::stdin().read_to_end(&mut Vec::new()));
    loop {
        tokio::select! {
            _ = &mut unplugged => break,
            _ = terminated.recv() => break,
            _ = orphans.recv() => while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {},
            Ok((mut caller, _)) = switch.accept() => {
                let mut action = String::new();
                let _ = timeout(Duration::from_secs(1), caller.read_to_string(&mut action)).await;
                match action.as_str() {
                    "on" if !on => on = boot(),
                    "off" => {
                        power_off(&state_dir);
                        on = false;
                    }
                    _ => {}
                }
                let _ = caller.write_u8(on.into()).await;
            }
        }
    }
    power_off(&state_dir);
    Ok(())
}

fn power_off(state_dir: &StateDir) {
    drover_host::kill_descendants();
    state_dir
        .host()
        .and_then(|host| state_dir.drivers(&host.peer))
        .iter()
        .for_each(drover_host::Drivers::forget_cgroups);
}

/// Speaks the standard fence agent API. Its one option, `plug`, is the machine's state folder.
pub fn fence_agent() -> ExitCode {
    let options = std::io::read_to_string(std::io::stdin()).unwrap_or_default();
    let option = |name: &str| {
        options
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
            .unwrap_or_default()
    };
    let ask = async {
        let mut switch = SocketPath::new(Path::new(option("plug")), SWITCH)?.connect().await?;
        switch.write_all(option("action").as_bytes()).await?;
        switch.shutdown().await?;
        switch.read_u8().await.map(|power| power != 0)
    };
    let answer = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .and_then(|runtime| runtime.block_on(ask));
    ExitCode::from(match (option("action"), answer) {
        ("on" | "status", Ok(true)) | ("off", Ok(false)) | ("monitor", Ok(_)) => 0,
        ("status", Ok(false)) => 2,
        _ => 1,
    })
}
