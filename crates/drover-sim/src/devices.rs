//! Made-up fence devices and watchdogs.

use std::time::Duration;

use drover_core::{Input, Moment};
use drover_model::{Epoch, Failure, FenceDevice, Power, PowerTask};

use crate::oracle::Excuse;
use crate::simulation::{Id, Simulation};
use crate::{Conduct, Fault};

impl Simulation<'_> {
    pub fn switch(
        &mut self,
        executor: Id,
        attempt: Option<Epoch>,
        launch_by: Moment,
        task: PowerTask,
    ) {
        let (target, life) = (self.ids[&task.host], self.daemon_life(executor));
        let answer = move |result| Input::Switched { host: task.host.clone(), attempt, result };
        if self.machines[executor].clock(self.now) >= launch_by {
            self.reach("a fence is not launched after a stall");
            return self.tell_daemon(
                executor,
                Duration::ZERO,
                answer(Err(Failure::new("the daemon stalled"))),
            );
        }
        let limit = task.devices.iter().map(FenceDevice::timeout).max().unwrap_or_default();
        let conduct = self.find(target, |fault| {
            if let Fault::Fence(conduct) = fault { Some(*conduct) } else { None }
        });
        let takes = match conduct {
            Some(Conduct::Hang) => limit,
            Some(Conduct::Late) => limit / 2 + self.up_to(limit / 2),
            _ => self.millis(200),
        };
        let (boot, launched) = (self.machines[target].boot, self.oracle.epoch);
        if task.power == Power::Off {
            self.audit_fence(target);
        }
        // The device has the command now, and carries it out whatever becomes of the executor.
        self.after(takes, move |world| {
            let mut result = Ok(());
            match (conduct, task.power) {
                (Some(Conduct::Hang), _) => result = Err(Failure::new("the fence agent timed out")),
                (Some(Conduct::Fail), _) => {
                    result = Err(Failure::new("the fence agent exited with code 1"))
                }
                (Some(Conduct::Lie), Power::Off) => world.excuse(target, Excuse::Device, launched),
                (Some(Conduct::Lie), Power::On) => {}
                (_, Power::On) if world.has(target, &Fault::Destroy) => {
                    result = Err(Failure::new("it is broken"))
                }
                (_, Power::On) => world.power_on(target),
                (_, Power::Off) => {
                    if world.daemon_life(executor) != life {
                        world.reach("an off lands after its executor is gone");
                    }
                    if world.machines[target].powered && world.machines[target].boot != boot {
                        world.reach("an off lands on a host that has rebooted");
                    }
                    if conduct == Some(Conduct::Late) {
                        world.note(
                            "truth",
                            format!("a late off reaches {}", world.machines[target].name()),
                        );
                    }
                    world.audit_off(target, launched);
                    world.power_off(target);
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
