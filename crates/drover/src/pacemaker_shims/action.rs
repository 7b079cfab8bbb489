//! How a Pacemaker shim signals the driver that runs the calling resource agent.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use drover_host::shims::{FAILED, Interruption, LIFELINE};

use super::{Code, Refusal, variable};

const GLANCE: Duration = Duration::from_millis(100);

/// Has the resource agent killed before it can act on a missing answer. This returns only once no
/// action is under way. That is at once for a call by hand, or from a daemon that an agent left
/// running.
pub fn interrupt(why: Interruption) {
    let Some(lifeline) = env::var_os(LIFELINE).map(PathBuf::from) else { return };
    // The question goes into a file, because agents often discard what a tool prints.
    let file = fs::File::options().write(true).truncate(true).open(&lifeline);
    let _ = file.and_then(|mut file| write!(file, "`{}`", question()));
    let renamed = why.path(&lifeline);
    let is_watched = !lifeline.as_os_str().is_empty();
    let _ = fs::rename(&lifeline, &renamed);
    // Where the driver cannot be told, the action's deadline ends the agent.
    while !is_watched || [&lifeline, &renamed].iter().any(|path| path.try_exists().unwrap_or(true))
    {
        thread::sleep(GLANCE);
    }
}

fn question() -> String {
    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    let program = words.next().unwrap_or_default();
    let tool = program.rsplit('/').next().unwrap_or_default().to_owned();
    [tool].into_iter().chain(words).collect::<Vec<_>>().join(" ")
}

/// Makes the checks of the agent's own resource fail until it has been stopped.
pub fn report_failure() -> Result<(), Refusal> {
    let lifeline = PathBuf::from(variable(LIFELINE)?);
    let folder = lifeline.parent().ok_or(io::Error::from(io::ErrorKind::NotFound));
    let marked = folder.and_then(|folder| fs::File::create(folder.join(FAILED)));
    marked.map(drop).map_err(|error| Code::Error.because(format!("cannot record that: {error}")))
}
