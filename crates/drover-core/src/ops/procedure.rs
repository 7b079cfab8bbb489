//! Checks a procedure, and turns it into steps.

use drover_model::{Duty, Error, ErrorKind, Procedure, Step};

use super::plan::find_host;
use crate::commit::size_of;
use crate::snapshot::World;

const LARGEST: usize = 128 << 10;

pub fn plan_procedure(world: World<'_>, procedure: &Procedure) -> Result<Vec<Step>, Error> {
    let Procedure { lock, duties, .. } = procedure;
    duties.iter().flat_map(|it| &it.hosts).try_for_each(|host| find_host(world, host))?;
    let is_whole = |it: &Duty| !it.hosts.is_empty() && !it.command.is_empty();
    let why = match () {
        _ if size_of(procedure) > LARGEST => {
            format!("a procedure has at most {} KiB", LARGEST >> 10)
        }
        _ if lock.is_empty() => "a procedure names a lock".into(),
        _ if !duties.iter().all(is_whole) => "each duty needs a host and a command".into(),
        _ => return Ok(duties.iter().cloned().map(Step::Duty).collect()),
    };
    Err(ErrorKind::BadInput.because(why))
}
