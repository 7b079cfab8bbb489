//! Made-up hooks, gates and commands. Each does as its name says: `fail`, `hang`, `flaky`, `slow`
//! or `reboot`. Any other passes.

use drover_core::{Input, Moment};
use drover_model::{Answer, Epoch, Failure, Invocation, Step};

use crate::Fault;
use crate::simulation::{Id, Simulation};

impl Simulation<'_> {
    pub fn invoke(&mut self, host: Id, serial: Epoch, launch_by: Moment, invocation: Invocation) {
        let answer = move |world: &mut Simulation<'_>, answer| {
            world.tell_daemon(host, Default::default(), Input::Answered(serial, answer))
        };
        if self.machines[host].clock(self.now) >= launch_by {
            self.reach("a call comes too late to run");
            return answer(self, Answer::Missed);
        }
        self.audit_call(serial, &invocation);
        let (name, life) =
            (invocation.command.first().cloned().unwrap_or_default(), self.daemon_life(host));
        let about = ["PHASE", "OPERATION", "EVENT", "OBJECT"]
            .iter()
            .filter_map(|it| invocation.env.get(&format!("DROVER_{it}")));
        let about = about.map(String::as_str).collect::<Vec<_>>().join(" ");
        let preview = if invocation.env.get("DROVER_DRY_RUN").is_some_and(|it| it == "true") {
            ", told of a dry run"
        } else {
            ""
        };
        let (on, command) = (self.machines[host].name().clone(), invocation.command.join(" "));
        let text = match invocation.upkeep {
            Some(task) => format!("upkeep: {}", Step::Upkeep { host: on, task }),
            None => format!("{on} runs `{command}` for {}{preview}", about.trim()),
        };
        self.note("truth", text);
        let takes = match name.as_str() {
            "hang" => invocation.timeout.0,
            "slow" => invocation.timeout.0 / 2,
            _ => self.millis(100),
        };
        self.machines[host].programs.insert(serial);
        self.on_host(host, takes, move |world| {
            if !world.machines[host].programs.remove(&serial) || world.daemon_life(host) != life {
                return;
            }
            let is_flaky =
                name == "flaky" && world.now < world.scenario.until.0 && world.chance(40);
            match name.as_str() {
                "reboot" => {
                    world.power_off(host);
                    world.power_on(host);
                }
                "hang" => answer(world, Answer::Failed(Failure::new("it timed out"))),
                _ if name == "fail" || is_flaky || world.has(host, &Fault::ProgramsFail) => {
                    answer(world, Answer::Failed(Failure::new("it exited with code 1")))
                }
                _ => answer(world, Answer::Passed(String::new())),
            }
        });
    }

    pub fn revoke(&mut self, host: Id, serial: Epoch) {
        if self.machines[host].programs.remove(&serial) {
            self.reach("a cancellation kills a program");
            let killed = Answer::Failed(Failure::new("it was cancelled"));
            self.tell_daemon(host, Default::default(), Input::Answered(serial, killed));
        }
    }
}
