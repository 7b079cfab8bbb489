//! What simulated drivers report beyond whether their resource is up.

use std::collections::BTreeMap;

use drover_model::{Action, Driver, Failure, Outcome, Part, Task, Value};

use crate::simulation::{Id, Simulation};
use crate::{Fault, databases, drivers, mirrors, network};

/// Amends the outcome of an action that has just ended.
pub fn with_findings(sim: &mut Simulation, host: Id, task: &Task, outcome: Outcome) -> Outcome {
    match (task.action, &task.resource.driver, outcome) {
        (Action::Check, ..) if strikes(sim, host, task, &Fault::ChecksCannotRun) => {
            sim.reach("a check cannot run");
            let failure = Failure::new("cannot run the check");
            Outcome::Failed(Failure { inconclusive: true, ..failure })
        }
        (
            Action::Check | Action::Promote | Action::Follow | Action::Leave | Action::Seed,
            _,
            Outcome::Up,
        ) if task.resource.reports_position() => databases::report(sim, host, task),
        (.., Outcome::Up) if let Some(mirror) = &task.around.mirror => {
            mirrors::finish(sim, host, task, mirror)
        }
        (Action::Check, Driver::Task(spec), Outcome::Up) if spec.is_scheduled() => {
            let fails = strikes(sim, host, task, &Fault::RunsFail);
            Outcome::Ran(if fails { Err(Failure::new("it exited with code 1")) } else { Ok(()) })
        }
        (Action::Stop, Driver::Sync(spec), Outcome::Down(_)) => {
            let mut missed = BTreeMap::new();
            for (name, _) in &spec.peers {
                if network::host_named(sim, name).is_none_or(|peer| {
                    !sim.machines[peer].powered
                        || network::is_cut(sim, host, peer)
                        || strikes(sim, peer, task, &Fault::CopiesFail)
                }) {
                    missed.insert(name.clone(), Failure::new(format!("the copy to {name} failed")));
                }
            }
            if missed.is_empty() { Outcome::Down(None) } else { Outcome::Uncopied(missed) }
        }
        // As `pgsql` does, an agent with `demote: stop` demotes by stopping the replica.
        (Action::Demote, Driver::Ocf(spec), Outcome::Down(why))
            if spec.params.get("demote") == Some(&Value::Text("stop".into())) =>
        {
            let replica = task.instance.with(Part::Main, task.instance.number);
            drivers::take_down(sim, host, (replica, task.resource.name.clone()));
            Outcome::Down(why)
        }
        (.., outcome) => outcome,
    }
}

fn strikes(sim: &Simulation, host: Id, task: &Task, fault: &Fault) -> bool {
    sim.active.iter().any(|active| {
        active.fault == *fault
            && active.covers(host)
            && active.service.iter().all(|service| *service == task.instance.service)
            && active.resource.iter().all(|resource| *resource == task.resource.name)
    })
}
