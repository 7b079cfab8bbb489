//! Services that come and go must leave nothing behind, in the store or in a daemon's memory.

use serde_json::json;

use crate::simulation::Simulation;
use crate::{Scenario, genesis};

/// Half an hour of service lives, which is enough to fill the histories of events and jobs.
const LIVES: u64 = 900;

/// Each life is a start, a crash, a move, a rollout and a deletion, under a new name.
fn churn(lives: u64) -> Scenario {
    let life = |number: u64| {
        let name = format!("s{number:04}");
        let apply = |version| {
            let resource = json!({"name": "main", "process": {"command": ["serve", version]}});
            let spec = json!({"kind": "Service", "name": name, "resources": [resource]});
            json!({"command": {"apply": {"specs": [spec]}}})
        };
        let delete = json!({"specs": [{"kind": "service", "name": name}]});
        let steps = [
            apply("v1"),
            json!("crash_service"),
            json!({"command": {"move": {"service": name}}}),
            apply("v2"),
            json!({"command": {"delete": delete}}),
        ];
        (0..).zip(steps).map(move |(index, step)| {
            let at = format!("{}s", 5 + 2 * (number + index));
            json!({"at": at, "do": step, "service": name})
        })
    };
    let scenario = json!({
        "hosts": {"h1": "control", "h2": "control", "h3": "agent"},
        "specs": [],
        "script": Vec::from_iter((0..lives).flat_map(life)),
        "until": format!("{}s", 30 + 2 * lives),
    });
    serde_json::from_value(scenario).unwrap()
}

/// The records in the store, and the bytes that each daemon holds.
fn residue(lives: u64) -> Vec<i64> {
    let scenario = churn(lives);
    let mut simulation = Simulation::new(&scenario, genesis::records(&scenario));
    simulation.play();
    assert_eq!(simulation.report.violations, []);
    let told =
        |text| simulation.report.timeline.iter().filter(|entry| entry.text.contains(text)).count();
    assert_eq!((told("refused"), told("its service was deleted") as u64), (0, lives));

    let records = simulation.store.records.len() as i64;
    let daemons: Vec<_> =
        simulation.machines.iter_mut().map(|machine| machine.daemon.take()).collect();
    // What a daemon shares with the simulator is freed only by its last owner.
    drop(simulation);
    let bytes = daemons
        .into_iter()
        .map(|daemon| -allocation_counter::measure(|| drop(daemon)).bytes_current);
    [records].into_iter().chain(bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "it needs the sim profile, in which .ci/long runs it"]
    fn twice_the_churn_leaves_no_more_behind() {
        let once = residue(LIVES);
        let twice = residue(2 * LIVES);
        println!("records, then bytes of each daemon: {once:?}, and later {twice:?}");
        assert_eq!(once[0], twice[0]);
        // The numbers in the histories gain a digit now and then.
        for (before, after) in once.iter().zip(&twice) {
            assert!(*before > 0 && *after <= before + before / 200, "{once:?} grew to {twice:?}");
        }
    }
}
