//! Simulated paths to storage, as SCSI reservations and switch ports give them.
//!
//! Each boot begins with its path closed. As with the real `fence_scsi`, an `off` needs the key
//! that an `on` left on the host that runs it, and registers that key again.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_core::Input;
use drover_core::protocol::{Key, NoAccess, Record};
use drover_model::{Answer, Epoch, Failure, FenceDevice, PowerTask, Serial};

use crate::oracle::{self, Excuse, overlap};
use crate::simulation::{Id, Life, Simulation};
use crate::{Conduct, devices, machine, network, store};

/// For each boot that has been unfenced, whether its path is still open.
#[derive(Clone, Default)]
pub struct Paths(BTreeMap<(Id, Life), bool>);

fn path_of(sim: &Simulation, host: Id) -> Option<bool> {
    sim.paths.0.get(&(host, sim.machines[host].boot)).copied()
}

pub fn is_open(sim: &Simulation, host: Id) -> bool {
    path_of(sim, host) == Some(true)
}

/// Whether the path of the host's present boot was open, and has been closed.
pub fn is_severed(sim: &Simulation, host: Id) -> bool {
    path_of(sim, host) == Some(false)
}

/// The product's own table is not used, as it is under test.
fn is_reservation(devices: &[FenceDevice]) -> bool {
    devices.iter().any(|device| ["fence_scsi", "fence_mpath"].contains(&device.name()))
}

fn open(sim: &mut Simulation, host: Id) {
    if is_severed(sim, host) {
        oracle::paths::audit_reopening(sim, host);
    }
    sim.paths.0.insert((host, sim.machines[host].boot), true);
}

/// Runs an `on`. One that fails in the run's initial records goes on failing.
pub fn unfence(sim: &mut Simulation, executor: Id, serial: Serial, task: PowerTask) {
    let Some(target) = network::host_named(sim, &task.host) else { return };
    let life = machine::daemon_life(sim, executor);
    let limit = task.devices.iter().map(FenceDevice::timeout).max().unwrap_or_default();
    let has_failed = matches!(sim.machines[target].member.no_access(), Some(NoAccess::Failed(_)));
    let conduct = has_failed.then_some(Conduct::Fail).or(devices::conduct_of(sim, target, &[]));
    let takes = match conduct {
        Some(Conduct::Hang) => limit,
        Some(Conduct::Late) => limit / 2 + sim.up_to(limit / 2),
        _ => sim.millis(200),
    };
    sim.on_host(executor, takes, move |world| {
        if machine::daemon_life(world, executor) != life {
            return;
        }
        let answer = match conduct {
            Some(Conduct::Hang) => Answer::Failed(Failure::new("the fence agent timed out")),
            Some(Conduct::Fail) => {
                Answer::Failed(Failure::new("the fence agent exited with code 1"))
            }
            _ => {
                open(world, if is_reservation(&task.devices) { executor } else { target });
                Answer::Passed(String::new())
            }
        };
        machine::tell_daemon(world, executor, Duration::ZERO, Input::Answered(serial, answer));
    });
}

/// Carries out an `off`. `launched` is the highest epoch at the attempt's launch.
pub fn cut(
    sim: &mut Simulation,
    executor: (Id, Life),
    target: Id,
    devices: &[FenceDevice],
    launched: Epoch,
) -> Result<(), Failure> {
    let no_key = || Failure::new("the fence agent has no key of its own");
    if sim.is_rehearsal() && is_reservation(devices) && !sim.paths.0.contains_key(&executor) {
        return Err(no_key());
    }
    // For a path that was never opened there may be no reservation, so its "off" excuses nothing.
    let Some(was_open) = path_of(sim, target) else { return Ok(()) };
    if was_open && is_reservation(devices) {
        if !sim.paths.0.contains_key(&executor) {
            return Err(no_key());
        } else if sim.machines[executor.0].boot == executor.1 {
            open(sim, executor.0);
        }
    }
    sim.paths.0.insert((target, sim.machines[target].boot), false);
    overlap::excuse(sim, target, Excuse::Path, launched);
    Ok(())
}

/// Whether an operator would reboot the host: it is shown as cut off, or a restore has hidden that.
pub fn needs_reboot(sim: &Simulation, host: Id) -> bool {
    let machine = &sim.machines[host];
    let paths = match sim.store.get(&Key::Member(machine.name().clone())) {
        Some(Record::Member(member)) => member.paths.as_ref(),
        _ => None,
    };
    paths.is_some_and(|paths| paths.is_cut() && paths.boot == machine.boot_id())
        || (is_severed(sim, host) && store::is_before_the_restore(sim, Epoch(0)))
}
