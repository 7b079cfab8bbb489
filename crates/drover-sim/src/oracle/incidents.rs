//! Checks that the record of incidents agrees with what really runs.

use drover_model::{Part, ReasonCode, ServiceStatus, State};

use super::health::{has_had_time, really_serves};
use super::liveness;
use crate::simulation::Simulation;

pub fn misrecorded(sim: &Simulation, shown: &ServiceStatus) -> Option<String> {
    let name = &shown.name;
    let spec = sim.oracle.specs.services.get(name).filter(|spec| has_had_time(sim, spec))?;
    let log = liveness::inspect(sim)?.incidents();
    let open = log.open().filter(|incident| incident.service == *name).count();
    let serves = really_serves(sim, spec, Part::Main);
    let has_given_up =
        matches!(shown.reason_code, Some(ReasonCode::FailedEverywhere | ReasonCode::OutOfRestarts));
    match open {
        0 if has_given_up && !serves => Some(format!("{name} has failed, and has no incident")),
        1 if shown.state == State::Up && serves => {
            Some(format!("{name} is whole, and has an incident"))
        }
        2.. => Some(format!("{name} has {open} incidents at once")),
        _ => None,
    }
}
