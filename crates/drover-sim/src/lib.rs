//! Runs Drover's own state machines, unchanged, on simulated hosts under a simulated clock.
//!
//! Invariant: a run is a function of its scenario alone. Nothing here reads a clock, a file or
//! ambient randomness, and nothing here decides what Drover would do.

#[cfg(test)]
mod churn;
mod databases;
mod devices;
mod drivers;
mod faults;
mod findings;
mod generate;
mod genesis;
mod incident;
mod machine;
mod mirrors;
mod network;
mod operator;
mod oracle;
mod paths;
mod programs;
mod prove;
mod rehearsal;
mod report;
mod scenario;
mod secrets;
mod shrink;
mod simulation;
mod store;
mod times;

use std::sync::{Arc, Mutex};

use drover_core::recording::Recorded;
use drover_model::HostName;
pub use generate::generate;
pub use incident::scenario_of;
pub use prove::{Cell, Covered, Finding, Inquiry, Mend, Row, Scope, Verdict, prove};
pub use rehearsal::{Cause, Forecast, Outlook, Subject, Supposition, what_if};
pub use report::{Entry, RARE_STATES, Report, Violation};
pub use scenario::*;
pub use shrink::shrink;
pub use times::Times;

use crate::oracle::health;

pub fn run(scenario: &Scenario) -> Report {
    let mut simulation = simulation::Simulation::new(scenario, genesis::records(scenario));
    health::watch_status(&mut simulation);
    simulation.run()
}

/// Passes each message between hosts through `garble`, as JSON. The guarantees do not hold then.
pub fn run_garbled(
    scenario: &Scenario,
    garble: impl FnMut(&mut serde_json::Value) + Send + 'static,
) -> Report {
    let mut simulation = simulation::Simulation::new(scenario, genesis::records(scenario));
    simulation.garble = Some(Arc::new(Mutex::new(garble)));
    simulation.run()
}

/// Runs the scenario, and gives what the control hosts that run at its end have recorded.
pub fn run_recorded(scenario: &Scenario) -> Vec<(HostName, Recorded)> {
    let mut simulation = simulation::Simulation::new(scenario, genesis::records(scenario));
    simulation.is_recording = true;
    simulation.play();
    let recorded = |machine: &machine::Machine| {
        Some((machine.name().clone(), machine.daemon.as_ref()?.mind.recorded()?))
    };
    simulation.machines.iter().filter_map(recorded).collect()
}
