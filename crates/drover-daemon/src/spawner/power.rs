//! Runs fence agents from a small process of their own.
//!
//! Each agent is started by a fork, which costs in proportion to the parent's memory. For the
//! leader of a large fleet that would take longer than all the rest of a takeover.
//!
//! Invariant: the process dies with the daemon, and its agents die with it.

use std::process::Stdio;
use std::time::Duration;

use drover_core::Moment;
use drover_model::{Failure, FenceDevice, PowerTask};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

/// The `argv[0]` under which this program acts as the fence agents' parent process.
pub const POWER_PROGRAM: &str = "drover-power";
/// Extra time for the process to kill its agents at their deadline and report the result.
const SLACK: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Switch { launch_by: Moment },
    Probe,
}

/// Runs a power task in that process. `T` is `FenceKind` for a switch and `ProbeAnswer` for a
/// probe. Dropping the future kills the agents.
pub async fn run<T: DeserializeOwned>(purpose: Purpose, task: &PowerTask) -> Result<T, Failure> {
    let ask = async {
        // With nothing to do before the exec, this needs no fork. The path outlasts an upgrade.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0(POWER_PROGRAM).process_group(0).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(&serde_json::to_vec(&(std::process::id(), purpose, task))?).await?;
        }
        std::io::Result::Ok(serde_json::from_slice(&child.wait_with_output().await?.stdout)?)
    };
    let longest = task.devices.iter().map(FenceDevice::timeout).max().unwrap_or_default();
    let answer =
        tokio::time::timeout(longest + SLACK, ask).await.unwrap_or_else(|error| Err(error.into()));
    answer.unwrap_or_else(|error| Err(Failure::new(format!("{POWER_PROGRAM} failed: {error}"))))
}

/// The body of the `drover-power` process. It does nothing if the daemon is already gone.
pub fn serve_power() -> Option<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).ok()?;
    let (daemon, purpose, task): (u32, _, _) =
        serde_json::from_reader(std::io::stdin().lock()).ok()?;
    (daemon == std::os::unix::process::parent_id()).then_some(())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().ok()?;
    let answer = match purpose {
        Purpose::Switch { launch_by } if drover_host::uptime() >= launch_by.0 => {
            let failure = Failure::new("the daemon stalled before it could run the agent");
            serde_json::to_string(&Err::<(), _>(failure))
        }
        Purpose::Switch { .. } => {
            serde_json::to_string(&runtime.block_on(drover_host::switch_power(&task)))
        }
        Purpose::Probe => serde_json::to_string(&Ok::<_, Failure>(
            runtime.block_on(drover_host::probe_power(&task)),
        )),
    };
    println!("{}", answer.ok()?);
    Some(())
}
