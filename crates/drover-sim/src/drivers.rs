//! Made-up resources, which keep the promises of the real drivers: actions on a resource take
//! turns, go on when their daemon dies, and are ended by a stop.

use std::time::Duration;

use drover_core::{Input, guard};
use drover_model::{
    Action, Driver, Epoch, Failure, InstanceId, Outcome, ResourceName, ServiceName, Task,
};

use crate::machine::Machine;
use crate::oracle::Excuse;
use crate::simulation::{Id, Simulation};
use crate::{Conduct, Fault};

pub struct Running {
    pub epoch: Epoch,
    /// Its exit is noticed at once, as a process's is.
    pub watched: bool,
    /// It claims to be gone.
    pub hidden: bool,
}

/// An action under way.
pub struct Pending {
    serial: u64,
    key: (InstanceId, ResourceName),
    action: Action,
    ends: Duration,
}

impl Machine {
    pub fn is_starting_or_stopping(&self) -> bool {
        self.pending.iter().any(|pending| matches!(pending.action, Action::Start | Action::Stop))
    }
}

impl Simulation<'_> {
    pub fn drive(&mut self, host: Id, task: Task, by_guard: bool) {
        let (key, serial) =
            ((task.instance.clone(), task.resource.name.clone()), self.next_serial());
        let conduct = self.conduct(host, &task);
        let limit = task.timeout();
        let takes = match conduct {
            Some(Conduct::Hang) => limit,
            Some(Conduct::Late) => self.up_to(limit),
            _ => self.millis(if matches!(task.action, Action::Start | Action::Stop) {
                100
            } else {
                10
            }),
        };
        if task.action == Action::Stop {
            let overtaken = |other: &mut Pending| other.key == key && other.action != Action::Stop;
            if self.machines[host]
                .pending
                .extract_if(.., overtaken)
                .filter(|other| other.action == Action::Start)
                .count()
                > 0
            {
                self.reach("a stop overtakes a start");
            }
            self.excuse(host, Excuse::Lease(task.instance.service.clone()), task.epoch);
        }
        let machine = &mut self.machines[host];
        let turn = machine
            .pending
            .iter()
            .filter(|other| other.key == key)
            .map(|other| other.ends)
            .fold(self.now, Duration::max);
        machine.pending.push(Pending {
            serial,
            key: key.clone(),
            action: task.action,
            ends: turn + takes,
        });
        if !by_guard {
            machine.tasks.insert((task.epoch, key.1), serial);
        }
        // A start takes hold at its beginning or at its end: each is the worse in some race.
        let may_hold = conduct.is_none() || self.scenario.heal;
        if task.action == Action::Start && turn == self.now && may_hold && self.chance(50) {
            self.bring_up(host, &task);
        }
        let life = if by_guard {
            self.machines[host].guard.as_ref().map(|guard| guard.life)
        } else {
            self.daemon_life(host)
        };
        self.on_host(host, turn + takes - self.now, move |world| {
            let revoked = world.machines[host]
                .pending
                .extract_if(.., |pending| pending.serial == serial)
                .count()
                == 0;
            let outcome = if revoked {
                Outcome::Failed(Failure::new("a stop overtook it"))
            } else {
                world.finish(host, &task, conduct)
            };
            let (epoch, action, machine) = (task.epoch, task.action, &world.machines[host]);
            if by_guard && machine.guard.as_ref().map(|guard| guard.life) == life {
                world.tell_guard(host, guard::Input::Performed(epoch));
            } else if !by_guard && world.daemon_life(host) != life {
                world.reach("an action outlives its daemon");
            } else if machine.tasks.get(&(epoch, task.resource.name)) == Some(&serial) {
                world.tell_daemon(
                    host,
                    Duration::ZERO,
                    Input::Performed { epoch, action, outcome },
                );
            }
        });
    }

    fn conduct(&self, host: Id, task: &Task) -> Option<Conduct> {
        let here = self.active.iter().filter(|active| active.covers(host));
        here.filter(|active| {
            active.service.as_ref().is_none_or(|service| *service == task.instance.service)
        })
        .find_map(|active| match active.fault {
            Fault::Driver { action, conduct } if action == task.action => Some(conduct),
            _ => None,
        })
    }

    fn finish(&mut self, host: Id, task: &Task, conduct: Option<Conduct>) -> Outcome {
        let key = (task.instance.clone(), task.resource.name.clone());
        match (task.action, conduct) {
            (_, Some(Conduct::Hang)) => Outcome::Failed(Failure::new("it timed out")),
            (_, Some(Conduct::Fail)) => Outcome::Failed(Failure {
                exit_code: Some(1),
                ..Failure::new("it exited with code 1")
            }),
            (Action::Start, Some(Conduct::Lie)) => Outcome::Up,
            (Action::Start, _) => {
                self.bring_up(host, task);
                Outcome::Up
            }
            (Action::Stop, Some(Conduct::Lie)) => {
                if let Some(running) = self.machines[host].running.get_mut(&key) {
                    running.hidden = true;
                }
                Outcome::Down(None)
            }
            (Action::Stop, _) => {
                self.machines[host].running.remove(&key);
                self.observe(host, &task.instance);
                Outcome::Down(None)
            }
            _ => match self.machines[host].running.get(&key) {
                Some(running) if !running.hidden => Outcome::Up,
                _ => Outcome::Down(None),
            },
        }
    }

    fn bring_up(&mut self, host: Id, task: &Task) {
        let (key, watched) = (
            (task.instance.clone(), task.resource.name.clone()),
            matches!(task.resource.driver, Driver::Process(_)),
        );
        let fresh = self.machines[host]
            .running
            .insert(key, Running { epoch: task.epoch, watched, hidden: false })
            .is_none();
        if fresh {
            self.audit_start(host, task);
        }
        self.observe(host, &task.instance);
    }

    /// Ends the service's last resource here, or all of them.
    pub fn crash_service(&mut self, host: Id, service: Option<&ServiceName>, all: bool) {
        let keys = self.machines[host]
            .running
            .keys()
            .filter(|(id, _)| service.is_none_or(|service| id.service == *service));
        for key in keys.rev().take(if all { usize::MAX } else { 1 }).cloned().collect::<Vec<_>>() {
            if let Some(Running { epoch, watched: true, .. }) =
                self.machines[host].running.remove(&key)
            {
                self.tell_daemon(host, Duration::ZERO, Input::Exited(epoch));
            }
            self.observe(host, &key.0);
        }
    }

    /// Starts, under no grant, whatever of the service can exist outside Drover.
    pub fn start_by_hand(&mut self, host: Id, service: &ServiceName) {
        let (instance, resources) = (service.instance(0), self.oracle.resources_of(service));
        for resource in resources.iter().filter(|resource| resource.exists_outside()) {
            let running = Running { epoch: Epoch::default(), watched: false, hidden: false };
            self.machines[host]
                .running
                .entry((instance.clone(), resource.name.clone()))
                .or_insert(running);
        }
        self.observe(host, &instance);
    }
}
