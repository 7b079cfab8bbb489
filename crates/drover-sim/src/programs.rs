//! Simulated hooks, gates and commands. Each does as its name says: `fail`, `hang`, `flaky`, `slow`
//! or `reboot`. Any other passes. A host's checks pass unless it is sick.

use drover_core::{Input, Moment};
use drover_model::{Answer, Failure, HostCheck, Invocation, Serial, Step};

use crate::oracle::jobs;
use crate::simulation::{Id, Simulation};
use crate::{Fault, faults, machine, paths};

pub fn invoke(
    sim: &mut Simulation,
    host: Id,
    serial: Serial,
    launch_by: Moment,
    invocation: Invocation,
) {
    let answer = move |world: &mut Simulation, answer| {
        machine::tell_daemon(world, host, Default::default(), Input::Answered(serial, answer))
    };
    if sim.machines[host].clock(sim.now) >= launch_by {
        sim.reach("a call comes too late to run");
        return answer(sim, Answer::Missed);
    }
    jobs::audit_call(sim, serial, &invocation);
    if let Some(task) = invocation.unfence {
        return paths::unfence(sim, host, serial, *task);
    }
    let name =
        invocation.command.first().filter(|_| !sim.is_rehearsal()).cloned().unwrap_or_default();
    let life = machine::daemon_life(sim, host);
    let about = ["PHASE", "OPERATION", "EVENT", "OBJECT"]
        .iter()
        .filter_map(|text| invocation.env.get(&format!("DROVER_{text}")));
    let about = about.map(String::as_str).collect::<Vec<_>>().join(" ");
    let preview = if invocation.env.get("DROVER_DRY_RUN").is_some_and(|text| text == "true") {
        ", told of a dry run"
    } else {
        ""
    };
    let on = sim.machines[host].name().clone();
    let command = invocation.command.join(" ");
    let text = match invocation.host_task {
        Some(task) => format!("upkeep: {}", Step::HostTask { host: on, task }),
        None => format!("{on} runs `{command}` for {}{preview}", about.trim()),
    };
    sim.note("truth", text);
    let takes = match name.as_str() {
        "hang" => invocation.timeout.0,
        "slow" => invocation.timeout.0 / 2,
        _ => sim.millis(100),
    };
    sim.machines[host].programs.insert(serial);
    sim.on_host(host, takes, move |world| {
        if !world.machines[host].programs.remove(&serial)
            || machine::daemon_life(world, host) != life
        {
            return;
        }
        let is_flaky = name == "flaky" && world.now < world.scenario.until.0 && world.chance(40);
        match name.as_str() {
            "reboot" => {
                machine::power_off(world, host);
                machine::power_on(world, host);
            }
            "hang" => answer(world, Answer::Failed(Failure::new("it timed out"))),
            _ if name == "fail" || is_flaky || faults::has(world, host, &Fault::ProgramsFail) => {
                answer(world, Answer::Failed(Failure::new("it exited with code 1")))
            }
            _ => answer(world, Answer::Passed(String::new())),
        }
    });
}

pub fn revoke(sim: &mut Simulation, host: Id, serial: Serial) {
    if sim.machines[host].programs.remove(&serial) {
        sim.reach("a cancellation kills a program");
        let killed = Answer::Failed(Failure::new("it was cancelled"));
        machine::tell_daemon(sim, host, Default::default(), Input::Answered(serial, killed));
    }
}

/// A check that fails in the initial records goes on failing.
pub fn check_host(sim: &mut Simulation, host: Id, check: Box<HostCheck>) {
    let failed = &sim.machines[host].member.conditions.failed_checks;
    let (takes, result) =
        if failed.0.contains_key(&check.name) || faults::has(sim, host, &Fault::Sick) {
            (check.timeout(), Err(Failure::new("it timed out")))
        } else {
            (sim.millis(20), Ok(()))
        };
    machine::tell_daemon(sim, host, takes, Input::HostChecked(check, result));
}
