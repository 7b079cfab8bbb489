//! Checks a procedure, and turns it into steps.

use drover_model::{Error, ErrorKind, Procedure, ProcedureStep, Step};

use super::plan::find_host;
use crate::commit::size_of;
use crate::snapshot::Snapshot;

const LARGEST: usize = 128 << 10;

pub fn plan_procedure(snapshot: Snapshot<'_>, procedure: &Procedure) -> Result<Vec<Step>, Error> {
    let Procedure { lock, steps, .. } = procedure;
    steps.iter().flat_map(|step| &step.hosts).try_for_each(|host| find_host(snapshot, host))?;
    let is_whole = |step: &ProcedureStep| !step.hosts.is_empty() && !step.command.is_empty();
    let why = match () {
        _ if size_of(procedure) > LARGEST => {
            format!("a procedure has at most {} KiB", LARGEST >> 10)
        }
        _ if lock.is_empty() => "a procedure names a lock".into(),
        _ if !steps.iter().all(is_whole) => "each duty needs a host and a command".into(),
        _ => return Ok(steps.iter().cloned().map(Step::ProcedureStep).collect()),
    };
    Err(ErrorKind::BadInput.because(why))
}
