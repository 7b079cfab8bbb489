//! Made-up fence devices and watchdogs.

use std::collections::BTreeSet;
use std::time::Duration;

use drover_core::protocol::DeviceFault;
use drover_core::{Input, Moment, Ticket};
use drover_model::{
    DeviceId, Epoch, Failure, FenceDevice, FenceKind, Power, PowerTask, ProbeAnswer,
};

use crate::oracle::Excuse;
use crate::simulation::{Id, Life, Simulation};
use crate::{Conduct, Fault};

const PROBE_TIME: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Devices {
    /// The devices that say "off" for as long as that boot of their host runs.
    latched: BTreeSet<(Id, Life, DeviceId)>,
}

/// What the real agents of these names do. The product has a table of its own.
fn true_kind(device: &FenceDevice) -> FenceKind {
    match device.name() {
        "fence_sbd" => FenceKind::PoisonPill,
        "fence_scsi" | "fence_mpath" => FenceKind::Path,
        "fence_heuristics_ping" | "fence_dummy" => FenceKind::Inert,
        _ => FenceKind::Power,
    }
}

impl Simulation<'_> {
    /// A device that is faulty in the records from which the run began stays so.
    fn conduct_of(&self, host: Id, devices: &[FenceDevice]) -> Option<Conduct> {
        let faults = &self.machines[host].member.device_faults;
        let known = devices.iter().find_map(|device| faults.get(&device.id()));
        let known = known.map(|fault| match fault {
            DeviceFault::Lied { .. } => Conduct::Lie,
            DeviceFault::Failing(_) | DeviceFault::NotInstalled => Conduct::Fail,
        });
        self.find(
            host,
            |fault| if let Fault::Fence(conduct) = fault { Some(*conduct) } else { None },
        )
        .or(known)
    }

    fn is_latched(&self, host: Id, device: &FenceDevice) -> bool {
        self.devices.latched.contains(&(host, self.machines[host].boot, device.id()))
    }

    pub fn probe_device(&mut self, executor: Id, ticket: Ticket, task: PowerTask) {
        let (target, life) = (self.ids[&task.host], self.daemon_life(executor));
        let conduct = self.conduct_of(target, &task.devices);
        let Some(device) = task.devices.into_iter().next() else { return };
        let takes = if conduct == Some(Conduct::Hang) { device.timeout() } else { PROBE_TIME };
        let asked = self.now;
        self.after(takes, move |world| {
            let answer = match conduct {
                Some(Conduct::Hang) => {
                    ProbeAnswer::Failed(Failure::new("the fence agent timed out"))
                }
                Some(Conduct::Fail) => {
                    ProbeAnswer::Failed(Failure::new("the fence agent exited with code 1"))
                }
                _ if device.verify == Some(false) => ProbeAnswer::Reachable,
                Some(Conduct::Lie) => ProbeAnswer::Off,
                _ if world.is_latched(target, &device) => ProbeAnswer::Off,
                _ if world.machines[target].powered => ProbeAnswer::On,
                _ => ProbeAnswer::Off,
            };
            if world.daemon_life(executor) == life {
                world.audit_probe(executor, target, device.id(), asked, &answer);
                world.tell_daemon(executor, Duration::ZERO, Input::Probed { ticket, answer });
            }
        });
    }

    pub fn switch(
        &mut self,
        executor: Id,
        attempt: Option<Epoch>,
        launch_by: Moment,
        task: PowerTask,
    ) {
        let (target, life) = (self.ids[&task.host], self.daemon_life(executor));
        let host = task.host.clone();
        let answer = move |result| Input::Switched { host, attempt, result };
        if self.machines[executor].clock(self.now) >= launch_by {
            self.reach("a fence is not launched after a stall");
            return self.tell_daemon(
                executor,
                Duration::ZERO,
                answer(Err(Failure::new("the daemon stalled"))),
            );
        }
        let limit = task.devices.iter().map(FenceDevice::timeout).max().unwrap_or_default();
        let conduct = self.conduct_of(target, &task.devices);
        let is_half_done = task.power == Power::Off && self.has(target, &Fault::FenceHalfDone);
        let takes = match conduct {
            Some(Conduct::Hang) => limit,
            Some(Conduct::Late) => limit / 2 + self.up_to(limit / 2),
            _ => self.millis(200),
        };
        let (boot, launched) = (self.machines[target].boot, self.oracle.epoch);
        let began = self.now;
        if task.power == Power::Off {
            self.audit_fence(target);
        }
        // The device has the command now, and carries it out whatever becomes of the executor.
        self.after(takes, move |world| {
            let kind = task.devices.iter().map(true_kind).max().unwrap_or(FenceKind::Inert);
            let mut result = Ok(kind);
            // Like a real agent, it does nothing for an `off` if its status is "off" already.
            let is_off_already = |device: &FenceDevice| {
                world.is_latched(target, device) && device.kind().fencing_action() == "off"
            };
            match (conduct, task.power) {
                (Some(Conduct::Hang), _) => result = Err(Failure::new("the fence agent timed out")),
                (Some(Conduct::Fail), _) => {
                    result = Err(Failure::new("the fence agent exited with code 1"))
                }
                (Some(Conduct::Lie), Power::Off) => {
                    world.audit_lie(target, &task.devices, kind, began, launched)
                }
                (Some(Conduct::Lie), Power::On) => {}
                (_, Power::On) if world.has(target, &Fault::Destroy) => {
                    result = Err(Failure::new("it is broken"))
                }
                (_, Power::On) => world.power_on(target),
                (_, Power::Off) if kind == FenceKind::Inert => {}
                (_, Power::Off) if kind == FenceKind::Path => {
                    world.excuse(target, Excuse::Path, launched)
                }
                (_, Power::Off)
                    if kind == FenceKind::PoisonPill && task.devices.iter().all(is_off_already) => {
                }
                (_, Power::Off) if is_half_done => {
                    world.reach("a fence is left half done");
                    result = Err(Failure::new("the fence agent was cut short"));
                    // A message is written and not yet obeyed, or one outlet of several goes off.
                    if kind == FenceKind::PoisonPill || task.devices.len() > 1 {
                        let boot = world.machines[target].boot;
                        world.devices.latched.insert((target, boot, task.devices[0].id()));
                    } else {
                        world.audit_off(target, launched);
                        world.power_off(target);
                    }
                }
                (_, Power::Off) => {
                    if world.daemon_life(executor) != life {
                        world.reach("an off lands after its executor is gone");
                    }
                    if world.machines[target].powered && world.machines[target].boot != boot {
                        world.reach("an off lands on a host that has rebooted");
                    }
                    if task.devices.iter().any(|device| world.is_latched(target, device)) {
                        world.reach("a half-done fence is completed");
                    }
                    if conduct == Some(Conduct::Late) {
                        world.note(
                            "truth",
                            format!("a late off reaches {}", world.machines[target].name()),
                        );
                    }
                    world.audit_off(target, launched);
                    let was_on = world.machines[target].powered;
                    world.power_off(target);
                    if kind == FenceKind::PoisonPill && was_on {
                        world.power_on(target);
                    }
                }
            }
            if world.daemon_life(executor) == life {
                world.tell_daemon(executor, Duration::ZERO, answer(result));
            }
        });
    }

    /// With a timeout, this arms it too.
    pub fn feed_watchdog(&mut self, host: Id, timeout: Option<Duration>) {
        let Some(timeout) = timeout.or(self.machines[host].watchdog.map(|(timeout, _)| timeout))
        else {
            return;
        };
        let fed = self.next_serial();
        self.machines[host].watchdog = Some((timeout, fed));
        // Every other host has a device that fires only on its second expiry.
        self.after(timeout * (1 + host as u32 % 2), move |world| world.expire_watchdog(host, fed));
    }

    fn expire_watchdog(&mut self, host: Id, fed: u64) {
        if self.machines[host].watchdog.is_none_or(|(_, last)| last != fed) {
            return;
        } else if self.has(host, &Fault::PauseMachine) {
            self.excuse(host, Excuse::Watchdog, self.oracle.epoch);
            return self.feed_watchdog(host, None);
        }
        self.reach("a watchdog resets its host");
        self.note("truth", format!("the watchdog resets {}", self.machines[host].name()));
        self.power_off(host);
        self.power_on(host);
    }
}
