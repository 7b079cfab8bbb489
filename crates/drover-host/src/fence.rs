//! Switches a host's power through standard fence agents.
//!
//! Invariant: no agent outlives the attempt, whether that times out, is dropped, or dies with the
//! daemon. A late "off" could hit a host that has since taken new work.
//!
//! Options go to an agent's standard input, since anyone can read a command line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread;

use drover_model::{Failure, FenceDevice, Power, PowerTask};

use crate::clock::Deadline;
use crate::failure::{OrFail, hard, reveal};
use crate::os::child::{Finished, Run};
use crate::os::launch::{Setup, clean_command};
use crate::os::output::{Capture, memory_file};
use crate::os::worker;

/// The exit code by which `status` says "off".
const STATUS_OFF: i32 = 2;
/// Parameters that say which outlet is meant, in order of preference.
const OUTLET_PARAMETERS: [&str; 2] = ["plug", "port"];
/// These misread `nodename`: one prefers it to `plug`, and one takes it for the hypervisor.
const WITHOUT_NODENAME: [&str; 2] = ["fence_scsi", "fence_pve"];

/// Switches all the devices at once. Success at `Off` means that all were off together.
pub async fn switch_power(task: &PowerTask) -> Result<(), Failure> {
    attempt(task, switch_all).await
}

/// Asks the devices of a host that is up how they stand. It switches none, whatever `task.power` is.
pub async fn probe_power(task: &PowerTask) -> Result<(), Failure> {
    attempt(task, |task, caller| {
        task.devices.iter().try_for_each(|device| Outlet::new(task, device, caller)?.probe())
    })
    .await
}

async fn attempt(
    task: &PowerTask,
    work: fn(&PowerTask, &Weak<()>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let longest = task.devices.iter().map(FenceDevice::timeout).max();
    let longest = longest.ok_or_else(|| hard("no fence device is listed"))?;
    let waiting = Arc::new(());
    let (task, caller) = (task.clone(), Arc::downgrade(&waiting));
    worker::run(Deadline::after(longest), move || work(&task, &caller)).await
}

fn switch_all(task: &PowerTask, caller: &Weak<()>) -> Result<(), Failure> {
    let outlets = task.devices.iter().map(|device| Outlet::new(task, device, caller));
    let mut outlets = outlets.collect::<Result<Vec<_>, _>>()?;
    at_once(&mut outlets, Outlet::switch)?;
    match task.power {
        // Only now, or one outlet could have come back on before the last went off.
        Power::Off => at_once(&mut outlets, |outlet| outlet.verify_off()),
        Power::On => Ok(()),
    }
}

/// Waits for every outlet, and returns the first failure.
fn at_once<'a>(
    outlets: &mut [Outlet<'a>],
    step: fn(&mut Outlet<'a>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    thread::scope(|scope| {
        let spawn = |outlet| thread::Builder::new().spawn_scoped(scope, move || step(outlet));
        let threads: Vec<_> = outlets.iter_mut().map(spawn).collect();
        threads.into_iter().try_for_each(|thread| {
            let ended = thread.or_cannot("start a thread")?.join();
            ended.unwrap_or_else(|_| Err(Failure::new("the fencing thread crashed")))
        })
    })
}

struct Outlet<'a> {
    task: &'a PowerTask,
    device: &'a FenceDevice,
    options: BTreeMap<&'a str, &'a str>,
    deadline: Deadline,
    /// Dangles once nobody awaits the result.
    caller: &'a Weak<()>,
}

impl<'a> Outlet<'a> {
    fn new(
        task: &'a PowerTask,
        device: &'a FenceDevice,
        caller: &'a Weak<()>,
    ) -> Result<Self, Failure> {
        let agent = &device.agent;
        if agent.contains('/') && !agent.starts_with('/') {
            return Err(hard(format!("{agent:?} is neither a name nor an absolute path")));
        }
        let mut options = BTreeMap::from([("nodename", task.host.as_str())]);
        if WITHOUT_NODENAME.iter().any(|name| Path::new(agent).ends_with(name)) {
            options.clear();
        }
        for (key, value) in &device.params {
            let value = reveal(value, &task.secrets)?;
            if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            {
                return Err(hard(format!("{agent}: {key:?} is not a parameter name")));
            } else if value.contains(['\n', '\r', '\0']) {
                return Err(hard(format!("{agent}: the value of {key} must be a single line")));
            } else if !key.eq_ignore_ascii_case("action") {
                options.insert(key, value);
            }
        }
        Ok(Self { task, device, options, deadline: Deadline::after(device.timeout()), caller })
    }

    fn switch(&mut self) -> Result<(), Failure> {
        self.name_outlet()?;
        let action = match self.task.power {
            Power::Off => "off",
            Power::On if self.cuts_a_path()? => {
                let agent = &self.device.agent;
                return Err(hard(format!(
                    "{agent} only cut the host off, so its services may still run; \
                     reboot the host, then run the agent's `on` yourself"
                )));
            }
            Power::On => "on",
        };
        self.call(action)?.success(&self.task.secrets).map(drop)
    }

    /// `status` also shows that the outlet exists, so `monitor` is only for agents without it.
    fn probe(&mut self) -> Result<(), Failure> {
        self.name_outlet()?;
        let has_status = self.device.verify != Some(false);
        let answer = self.call(if has_status { "status" } else { "monitor" })?;
        answer.success(&self.task.secrets).map(drop).map_err(|mut failure| {
            if has_status && failure.exit_code == Some(STATUS_OFF) {
                failure.summary = format!(
                    "{} says that the power is off, though the host is up",
                    self.device.agent
                );
            }
            failure
        })
    }

    fn verify_off(&self) -> Result<(), Failure> {
        if self.device.verify == Some(false) {
            return Ok(());
        }
        let status = self.call("status")?;
        let mut failure = status.failure(&self.task.secrets);
        match status.code() {
            Some(STATUS_OFF) => return Ok(()),
            Some(0) => {
                failure.summary = format!("{} says the power is still on", self.device.agent)
            }
            _ => {}
        }
        Err(failure)
    }

    /// As in Pacemaker, an unnamed outlet has the host's name, if the agent takes an outlet at all.
    fn name_outlet(&mut self) -> Result<(), Failure> {
        if OUTLET_PARAMETERS.iter().any(|name| self.options.contains_key(name)) {
            return Ok(());
        }
        let metadata = self.call("metadata")?.stdout();
        let takes = |name: &&str| declares(&metadata, "<parameter", &format!("name=\"{name}\""));
        if let Some(name) = OUTLET_PARAMETERS.into_iter().find(takes) {
            self.options.insert(name, self.task.host.as_str());
        }
        Ok(())
    }

    /// An agent for a switch port or a disk reservation marks its `on` as due when a host starts.
    fn cuts_a_path(&self) -> Result<bool, Failure> {
        Ok(declares(&self.call("metadata")?.stdout(), "<action", "automatic=\"1\""))
    }

    fn call(&self, action: &str) -> Result<Finished, Failure> {
        let mut command = clean_command(&self.device.agent);
        command.stdin(self.input(action).or_cannot("pass options to the fence agent")?);
        let run = Run {
            name: format!("{} {action}", self.device.agent),
            command,
            setup: Setup { dies_with_us: true, ..Setup::default() },
            capture: Capture::in_memory()?,
        };
        Ok(run.until(self.deadline, || self.caller.strong_count() == 0))
    }

    fn input(&self, action: &str) -> std::io::Result<File> {
        let options = self.options.iter().chain([(&"action", &action)]);
        let text: String = options.map(|(key, value)| format!("{key}={value}\n")).collect();
        let mut file = memory_file()?;
        file.write_all_at(text.as_bytes(), 0)?;
        file.rewind()?;
        Ok(file)
    }
}

/// Whether a tag that begins with `opening` has the attribute.
fn declares(metadata: &str, opening: &str, attribute: &str) -> bool {
    let tags = metadata.split(opening).skip(1);
    let mut words = tags.flat_map(|tag| tag.split('>').take(1)).flat_map(str::split_whitespace);
    words.any(|word| word.trim_end_matches('/').replace('\'', "\"") == attribute)
}
