//! Simulated fence devices and watchdogs.

use std::collections::BTreeSet;
use std::time::Duration;

use drover_core::protocol::DeviceFault;
use drover_core::{Input, Moment, Ticket};
use drover_model::{
    DeviceId, Failure, FenceDevice, FenceKind, Power, PowerTask, ProbeAnswer, Serial,
};

use crate::oracle::{Excuse, fencing, overlap};
use crate::simulation::{Id, Life, Simulation};
use crate::{Conduct, Fault, faults, machine, network, paths};

const PROBE_TIME: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub struct Devices {
    /// The devices that say "off" for as long as that boot of their host runs.
    latched: BTreeSet<(Id, Life, DeviceId)>,
}

/// What the real agent of this name does. The product's own table is not used, as it is under test.
pub fn true_kind(device: &FenceDevice) -> FenceKind {
    match device.name() {
        "fence_sbd" => FenceKind::PoisonPill,
        "fence_scsi" | "fence_mpath" | "fence_brocade" => FenceKind::Path,
        "fence_heuristics_ping" | "fence_dummy" => FenceKind::Inert,
        _ => FenceKind::Power,
    }
}

/// How the devices misbehave. One that is faulty in the run's initial records stays faulty.
pub fn conduct_of(sim: &Simulation, host: Id, devices: &[FenceDevice]) -> Option<Conduct> {
    let faults = &sim.machines[host].member.device_faults;
    let known = devices.iter().find_map(|device| faults.get(&device.id()));
    let known = known.map(|fault| match fault {
        DeviceFault::Lied { .. } => Conduct::Lie,
        DeviceFault::Failing(_) | DeviceFault::NotInstalled => Conduct::Fail,
    });
    let scripted = |fault: &Fault| match fault {
        Fault::Fence(conduct) => Some(*conduct),
        Fault::DeviceDies(id) if devices.iter().any(|device| device.id() == *id) => {
            Some(Conduct::Hang)
        }
        _ => None,
    };
    faults::find(sim, host, scripted).or(known)
}

fn is_latched(sim: &Simulation, host: Id, device: &FenceDevice) -> bool {
    sim.devices.latched.contains(&(host, sim.machines[host].boot, device.id()))
}

pub fn probe_device(sim: &mut Simulation, executor: Id, ticket: Ticket, task: PowerTask) {
    let Some(target) = network::host_named(sim, &task.host) else { return };
    let life = machine::daemon_life(sim, executor);
    let conduct = conduct_of(sim, target, &task.devices);
    let Some(device) = task.devices.into_iter().next() else { return };
    let takes = if conduct == Some(Conduct::Hang) { device.timeout() } else { PROBE_TIME };
    let asked = sim.now;
    sim.after(takes, move |world| {
        let answer = match conduct {
            Some(Conduct::Hang) => ProbeAnswer::Failed(Failure::new("the fence agent timed out")),
            Some(Conduct::Fail) => {
                ProbeAnswer::Failed(Failure::new("the fence agent exited with code 1"))
            }
            _ if device.verify == Some(false) => ProbeAnswer::Reachable,
            Some(Conduct::Lie) => ProbeAnswer::Off,
            _ if is_latched(world, target, &device) => ProbeAnswer::Off,
            _ if true_kind(&device) == FenceKind::Path && !paths::is_open(world, target) => {
                ProbeAnswer::Off
            }
            _ if world.machines[target].powered => ProbeAnswer::On,
            _ => ProbeAnswer::Off,
        };
        if machine::daemon_life(world, executor) == life {
            fencing::audit_probe(world, executor, target, device.id(), asked, &answer);
            machine::tell_daemon(world, executor, Duration::ZERO, Input::Probed { ticket, answer });
        }
    });
}

/// The other hosts that the task's devices switch.
fn on_same_outlet(sim: &Simulation, task: &PowerTask) -> BTreeSet<Id> {
    let shared = sim.oracle.specs.shared_outlets();
    let hosts = task.devices.iter().filter_map(|device| shared.get(&device.id())).flatten();
    hosts
        .filter(|host| ***host != task.host)
        .filter_map(|host| sim.ids.get(*host).copied())
        .collect()
}

pub fn switch(
    sim: &mut Simulation,
    executor: Id,
    attempt: Option<Serial>,
    launch_by: Moment,
    task: PowerTask,
) {
    let Some(target) = network::host_named(sim, &task.host) else { return };
    let life = machine::daemon_life(sim, executor);
    let host = task.host.clone();
    let answer = move |result| Input::Switched { host, attempt, result };
    if sim.machines[executor].clock(sim.now) >= launch_by {
        sim.reach("a fence is not launched after a stall");
        return machine::tell_daemon(
            sim,
            executor,
            Duration::ZERO,
            answer(Err(Failure::new("the daemon stalled"))),
        );
    }
    let limit = task.devices.iter().map(FenceDevice::timeout).max().unwrap_or_default();
    let usual = sim.times.as_ref().map(|times| times.of_fence(&task.host, &task.devices).0);
    let too_slow = usual.filter(|usual| *usual > limit).map(|_| Conduct::Hang);
    let conduct = conduct_of(sim, target, &task.devices).or(too_slow);
    let is_half_done = task.power == Power::Off && faults::has(sim, target, &Fault::FenceHalfDone);
    let takes = match conduct {
        Some(Conduct::Hang) => {
            task.devices.iter().map(FenceDevice::time_to_fail).max().unwrap_or_default()
        }
        Some(Conduct::Late) => limit / 2 + sim.up_to(limit / 2),
        _ => usual.unwrap_or_else(|| sim.millis(200)),
    };
    let boot = sim.machines[target].boot;
    let executor_boot = sim.machines[executor].boot;
    let launched = sim.oracle.epoch;
    let began = sim.now;
    if task.power == Power::Off && !sim.is_rehearsal() {
        fencing::audit_fence(sim, target);
    }
    // The device has the command now, and carries it out whatever becomes of the executor.
    sim.after(takes, move |world| {
        let kind = task.devices.iter().map(true_kind).max().unwrap_or(FenceKind::Inert);
        let mut result = Ok(kind);
        // Like a real agent, it does nothing for an `off` if its status is "off" already.
        let is_off_already = |device: &FenceDevice| {
            is_latched(world, target, device) && device.kind().fencing_action() == "off"
        };
        match (conduct, task.power) {
            (Some(Conduct::Hang), _) => result = Err(Failure::new("the fence agent timed out")),
            (Some(Conduct::Fail), _) => {
                result = Err(Failure::new("the fence agent exited with code 1"))
            }
            (Some(Conduct::Lie), Power::Off) => {
                fencing::audit_lie(world, target, &task.devices, kind, began, launched)
            }
            (Some(Conduct::Lie), Power::On) => {}
            (_, Power::On) if faults::has(world, target, &Fault::Destroy) => {
                result = Err(Failure::new("it is broken"))
            }
            (_, Power::On) => {
                machine::power_on(world, target);
                on_same_outlet(world, &task)
                    .into_iter()
                    .for_each(|id| machine::power_on(world, id));
            }
            (_, Power::Off) if kind == FenceKind::Inert => {}
            (_, Power::Off) if kind == FenceKind::Path => {
                let executor = (executor, executor_boot);
                result =
                    paths::cut(world, executor, target, &task.devices, launched).map(|()| kind);
                if is_half_done {
                    result = Err(Failure::new("the fence agent was cut short"));
                }
            }
            (_, Power::Off)
                if kind == FenceKind::PoisonPill && task.devices.iter().all(is_off_already) => {}
            (_, Power::Off) if is_half_done => {
                world.reach("a fence is left half done");
                result = Err(Failure::new("the fence agent was cut short"));
                // A message is written and not yet obeyed, or one outlet of several goes off.
                if kind == FenceKind::PoisonPill || task.devices.len() > 1 {
                    let boot = world.machines[target].boot;
                    world.devices.latched.insert((target, boot, task.devices[0].id()));
                } else {
                    fencing::audit_off(world, target, launched);
                    machine::power_off(world, target);
                }
            }
            (_, Power::Off) => {
                if machine::daemon_life(world, executor) != life {
                    world.reach("an off lands after its executor is gone");
                }
                if world.machines[target].powered && world.machines[target].boot != boot {
                    world.reach("an off lands on a host that has rebooted");
                }
                if task.devices.iter().any(|device| is_latched(world, target, device)) {
                    world.reach("a half-done fence is completed");
                }
                if conduct == Some(Conduct::Late) {
                    world.note(
                        "truth",
                        format!("a late off reaches {}", world.machines[target].name()),
                    );
                }
                fencing::audit_off(world, target, launched);
                let was_on = world.machines[target].powered;
                machine::power_off(world, target);
                for other in on_same_outlet(world, &task) {
                    let (name, host) = (world.machines[other].name(), &task.host);
                    let text =
                        format!("{name} loses power, as its `fence` names the outlet of {host}");
                    world.note("truth", text);
                    machine::power_off(world, other);
                }
                if kind == FenceKind::PoisonPill && was_on {
                    machine::power_on(world, target);
                }
            }
        }
        if machine::daemon_life(world, executor) == life {
            machine::tell_daemon(world, executor, Duration::ZERO, answer(result));
        }
    });
}

/// Feeds the host's watchdog. Passing a timeout also arms it.
pub fn feed_watchdog(sim: &mut Simulation, host: Id, timeout: Option<Duration>) {
    let Some(timeout) = timeout.or(sim.machines[host].watchdog.map(|(timeout, _)| timeout)) else {
        return;
    };
    let fed = sim.next_serial();
    sim.machines[host].watchdog = Some((timeout, fed));
    // Every other host has a device that fires only on its second expiry.
    sim.after(timeout * (1 + host as u32 % 2), move |world| expire_watchdog(world, host, fed));
}

fn expire_watchdog(sim: &mut Simulation, host: Id, fed: u64) {
    if sim.machines[host].watchdog.is_none_or(|(_, last)| last != fed) {
        return;
    } else if faults::has(sim, host, &Fault::PauseMachine) {
        overlap::excuse(sim, host, Excuse::Watchdog, sim.oracle.epoch);
        return feed_watchdog(sim, host, None);
    }
    sim.reach("a watchdog resets its host");
    sim.note("truth", format!("the watchdog resets {}", sim.machines[host].name()));
    machine::power_off(sim, host);
    machine::power_on(sim, host);
}
