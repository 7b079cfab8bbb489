//! A container of podman or docker.
//!
//! The engine's client stays attached to it, as the resource's main process. So its output goes to
//! the log, its end is noticed at once, and a check costs no call to the engine.
//!
//! Invariant: a container can outlive its client, so it is stopped only when the engine says that
//! it no longer exists.

pub(crate) mod engine;
mod guest;
pub mod images;
mod mounts;
pub mod reference;

use drover_model::{Action, Container, Failure, Limits, Surroundings};

use self::engine::Handle;
pub use self::guest::{enter, exec, find_guest, home_is_gone};
use super::process::{self, main_process};
use super::{Driver, Presence, unsupported};
use crate::failure::hard;
use crate::resource::{Context, Launch};

impl Driver for Container {
    fn start(&self, context: Context) -> Result<(), Failure> {
        let handle = Handle::own(self, context);
        if let Presence::Absent(_) = client(context)? {
            // A boot or a killed client may have left one of this name.
            handle.remove()?;
            process::start_main(context, run(self, &handle)?)?;
        }
        // The engine may have to fetch the image first.
        let mut pace = context.deadline.pace();
        while handle.init()?.is_none() {
            client(context)?.required()?;
            if context.is_cancelled() || !pace.again() {
                let stderr = context.log().tail(&context.task.secrets);
                let summary = format!("start {}", context.deadline.timed_out());
                return Err(Failure { stderr, ..Failure::new(summary) });
            }
        }
        ensure_limited(&handle)
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        let Some(client) = main_process(context)? else { return Ok(()) };
        let handle = Handle::own(self, context);
        let seconds = context.deadline.left().as_secs();
        if handle.init()?.is_none() {
            // It may still be fetching the image, and must not go on to run it.
            client.signal(rustix::process::Signal::TERM);
        }
        handle.call(&["stop", "-t", &seconds.to_string()])?;
        process::wait_for_main(context, context.deadline)
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        // An engine that was never asked to run it need not even work.
        main_process(context)?.map_or(Ok(()), |_| Handle::own(self, context).remove())
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        match client(context)? {
            Presence::Absent(Some(_)) if Handle::own(self, context).exists()? => {
                Err(Failure::new("the container has outlasted the engine's client"))
            }
            presence => Ok(presence),
        }
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        client(context)
    }

    fn foreign_main(&self, context: Context) -> Option<i32> {
        Handle::own(self, context).init().ok()?
    }

    fn act(&self, context: Context) -> Result<(), Failure> {
        let (Action::Reload, Some(signal)) = (context.task.action, self.reload_signal) else {
            return unsupported(context);
        };
        let signal = format!("--signal={}", process::signal(signal).as_raw());
        Handle::own(self, context).call(&["kill", &signal]).map(drop)
    }
}

fn client(context: Context) -> Result<Presence, Failure> {
    process::presence(context, "the container")
}

fn run(spec: &Container, handle: &Handle) -> Result<Launch, Failure> {
    let context = handle.context;
    let Limits { cpu, memory } = context.task.resource.limits;
    let neighbour =
        spec.network_of.as_ref().map(|name| format!("container:{}", engine::name(context, name)));
    let single = [
        ("name", Some(handle.name.clone())),
        ("label", Some(handle.label())),
        ("network", neighbour.or(spec.network.clone())),
        (
            "stop-signal",
            spec.stop_signal.map(|stop_signal| process::signal(stop_signal).as_raw().to_string()),
        ),
        ("cpus", cpu.map(|cpu| (cpu.0 as f64 / 1000.0).to_string())),
        ("memory", memory.map(|memory| memory.count().to_string())),
    ];
    let single =
        single.into_iter().filter_map(|(option, value)| Some(format!("--{option}={}", value?)));
    let ports = spec.ports.iter().map(|ports| format!("--publish={ports}"));
    let files = Vec::from_iter(context.task.resource.files.iter().map(|file| file.path.as_path()));
    let mounts = spec.mounts.iter().map(|mount| mounts::option(spec, mount, &files));

    let mut launch = handle.launch(&["run"])?;
    launch.command.args(single.chain(ports).chain(mounts));
    let surroundings =
        Surroundings { env: &spec.env, user: spec.user.as_deref(), dir: spec.dir.as_deref() };
    engine::furnish(&mut launch.command, context, surroundings)?;
    launch.command.args(&spec.args).arg("--").arg(&spec.image).args(&spec.command);
    Ok(Launch { setup: context.leading(launch.setup)?, ..launch })
}

/// An engine that cannot enforce a limit may only warn, and drop it.
fn ensure_limited(handle: &Handle) -> Result<(), Failure> {
    let Limits { cpu, memory } = handle.context.task.resource.limits;
    for (what, limit, field) in [("cpu", cpu, "NanoCpus"), ("memory", memory, "Memory")] {
        if limit.is_some() && handle.inspect(&format!("HostConfig.{field}"))? == "0" {
            return Err(hard(format!("cannot limit its {what}: the engine dropped the limit")));
        }
    }
    Ok(())
}
