//! The programs of other resources, which run `inside` a container.
//!
//! The engine starts them, so that they are as confined as the container is. Its client passes on
//! no signal, so they are found from the host: by their marker, or as newcomers to the container.

use std::fs;
use std::process::Command;

use drover_model::{Driver, Failure, Surroundings, Terminal};

use super::engine::{Handle, furnish};
use crate::clock::Deadline;
use crate::driver::process::{SETTLING_TIME, main_process, wait_for_main};
use crate::failure::{OrFail, fatal};
use crate::os::process::{Process, ProcessId};
use crate::resource::{Context, Launch, MARKER, PLAIN};

/// The container that the resource runs in, if it runs in one.
fn home(context: Context) -> Result<Option<Handle>, Failure> {
    let Some(name) = &context.task.resource.inside else { return Ok(None) };
    match context.task.around.container.as_ref().map(|resource| &resource.driver) {
        Some(Driver::Container(spec)) => Ok(Some(Handle::of(spec, name, context))),
        _ => Err(fatal(format!("there is no container resource {name}"))),
    }
}

/// The command that runs a program in the resource's container, if it has one.
pub fn exec(
    context: Context,
    words: &[String],
    given: Surroundings,
) -> Result<Option<Command>, Failure> {
    let Some(home) = home(context)? else { return Ok(None) };
    Ok(Some(launch_in(&home, context, &[], words, given)?.command))
}

/// The same for a person's command, which may also enter a container that is the resource.
pub fn enter(
    context: Context,
    words: &[String],
    terminal: Option<&Terminal>,
) -> Result<Option<Launch>, Failure> {
    let driver = &context.task.resource.driver;
    let (home, given) = match (driver, home(context)?) {
        (Driver::Container(spec), _) => (Handle::own(spec, context), None),
        (_, Some(home)) => (home, driver.surroundings()),
        (_, None) => return Ok(None),
    };
    let term = terminal.map(|terminal| format!("--env=TERM={}", terminal.kind));
    let flags = term.iter().flat_map(|term| ["--tty", term]).chain(["--interactive"]);
    launch_in(&home, context, &Vec::from_iter(flags), words, given.unwrap_or(PLAIN)).map(Some)
}

fn launch_in(
    home: &Handle,
    context: Context,
    flags: &[&str],
    words: &[String],
    given: Surroundings,
) -> Result<Launch, Failure> {
    let mut launch =
        home.launch(&["exec", &format!("--env={MARKER}={}", context.family.marker)])?;
    furnish(launch.command.args(flags), context, given)?;
    launch.command.arg("--").arg(&home.name).args(words);
    Ok(launch)
}

/// Whether it belongs in a container that is not running.
pub fn home_is_gone(context: Context) -> Result<bool, Failure> {
    home(context)?.map_or(Ok(false), |home| Ok(home.init()?.is_none()))
}

/// Waits for the program that the main process has asked the engine for, unless that ends first.
pub fn find_guest(context: Context) -> Result<Option<ProcessId>, Failure> {
    let (Some(home), Some(client)) = (home(context)?, main_process(context)?) else {
        return Ok(None);
    };
    let init = home.init()?.ok_or_else(|| Failure::new("its container is not running"))?;
    let mut seen = None;
    while client.is_running().or_cannot("look at the main process")? {
        let found = newcomer(context, init, client).or_cannot("look into the container")?;
        // The runtime's own processes pass through too, but do not stay.
        if found.is_some() && found == seen {
            return Ok(found);
        } else if context.is_cancelled() || context.deadline.has_passed() {
            return Err(Failure::new("the program did not appear in its container"));
        }
        seen = found;
        wait_for_main(context, Deadline::after(SETTLING_TIME))?;
    }
    Ok(None)
}

fn newcomer(context: Context, init: i32, client: ProcessId) -> std::io::Result<Option<ProcessId>> {
    let namespace = |pid: i32| fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
    let inside = namespace(init);
    let marker = format!("{MARKER}={}", context.family.marker);
    let newcomers = Process::all()?.into_iter().filter(|process| {
        let ProcessId { pid, started } = process.id;
        started >= client.started
            && pid != init
            && inside.is_some()
            && namespace(pid) == inside
            && namespace(process.parent) != inside
    });
    // A program that rewrites its environment loses the marker.
    Ok(newcomers
        .min_by_key(|process| (!process.carries(&marker), process.id.started))
        .map(|process| process.id))
}
