//! Adds host checks to a scenario, and faults that make some or all hosts fail them.

use drover_model::{Span, Spec};
use serde_json::json;

use super::{Dice, parse};
use crate::{Fault, Scenario, Step, Target};

impl Dice {
    pub(super) fn add_sickness(&mut self, scenario: &mut Scenario) {
        let gateway = json!({"name": "gateway", "ping": ["192.0.2.254"], "interval": "1s", "threshold": 1 + self.below(3)});
        let disk = json!({"name": "disk", "path": "/dev/sim", "interval": "500ms"});
        for spec in &mut scenario.specs {
            match spec {
                Spec::Cluster(cluster) => cluster.checks.push(parse(gateway.clone())),
                Spec::Host(host) if !host.agentless && self.chance(25) => {
                    host.checks.push(parse(disk.clone()))
                }
                _ => {}
            }
        }
        for _ in 0..1 + self.below(4) {
            let at = Span::millis(self.below(scenario.until.0.as_millis() as u32).into());
            let named = Target::Named(self.host());
            let host = self.pick(&[None, Some(named), Some(Target::Holder), Some(Target::Holder)]);
            let lasting = self.chance(50).then(|| self.span());
            scenario.script.push(Step { host, lasting, ..Step::new(at, Fault::Sick) });
        }
    }
}
