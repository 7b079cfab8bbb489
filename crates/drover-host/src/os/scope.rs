//! The cgroup that systemd delegates to Drover, for all that outlives the daemon.
//!
//! It is a scope and no service, since tools such as needrestart restart services unasked.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use drover_model::{Failure, Secrets};

use super::cgroup::{Cgroup, SCOPE};
use super::child::Run;
use super::launch::{Setup, clean_command};
use super::output::Capture;
use crate::clock::Deadline;
use crate::failure::OrFail;

/// Units stop in reverse, so the scope outlasts the hand-over and the daemon, and ends before the
/// network and the storage do.
const PROPERTIES: [&str; 5] = [
    "Description=Drover's services, guard and store",
    "Delegate=yes",
    "TasksMax=infinity",
    "Before=drover.service drover-hand-over.service",
    "After=network.target network-online.target local-fs.target remote-fs.target blk-availability.service",
];
/// Container engines keep each container in a scope of their own, whose name begins like this.
const CONTAINER_SCOPES: [&str; 2] = ["libpod-", "docker-"];
const UNITS_OF_THIS_BOOT: &str = "/run/systemd/system";
/// Units stop in reverse, so at a shutdown a unit with this stays up until the hand-over has ended.
pub const ORDERING: &str = "[Unit]\nBefore=drover-hand-over.service\n";

/// Makes the scope unless it exists. Call this before any service, the guard or etcd is started.
pub fn ensure_scope() -> Result<(), Failure> {
    let Some(scope) = Cgroup::at(SCOPE) else { return Ok(()) };
    for prefix in CONTAINER_SCOPES {
        order_after_hand_over(&format!("{prefix}.scope"))
            .or_cannot("order containers after the hand-over")?;
    }
    if scope.pids().or_cannot("read the scope")?.is_empty() {
        start()?;
    }
    // A cgroup that hands controllers down may hold no process itself.
    scope.move_members_to("keeper").or_cannot("clear the top of the scope")
}

/// Has a shutdown leave the units of this name to the hand-over, for the rest of this boot.
fn order_after_hand_over(unit: &str) -> io::Result<()> {
    let folder = Path::new(UNITS_OF_THIS_BOOT).join(format!("{unit}.d"));
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("50-drover.conf"), ORDERING)
}

fn start() -> Result<(), Failure> {
    let (slice, unit) = SCOPE.split_once('/').unwrap_or_default();
    let mut command = clean_command("systemd-run");
    command.args(["--scope", "--quiet", "--collect", "--slice", slice, "--unit", unit]);
    command.args(PROPERTIES.iter().flat_map(|property| ["--property", property]));
    // systemd removes a scope once it is empty.
    command.args(["setsid", "--fork", "sleep", "infinity"]);
    let run = Run {
        name: "systemd-run".into(),
        command,
        setup: Setup::default(),
        capture: Capture::in_memory()?,
    };
    run.until(Deadline::after(Duration::from_secs(30)), || false).success(&Secrets::new()).map(drop)
}
