//! Draws the rollout of a bad version, during which hosts and leaders fail.

use std::collections::BTreeMap;

use drover_model::{Operation, Role, Span};
use serde_json::json;

use super::{Dice, parse};
use crate::{Cue, Fault, Scenario, Step, Target};

const APPLIED_AT: u64 = 5000;

impl Dice {
    pub(super) fn bad_rollout(&mut self, seed: u64) -> Scenario {
        self.hosts =
            (1..=3 + self.below(3)).map(|number| parse(json!(format!("h{number}")))).collect();
        let role = |index| if index < 3 { Role::Control } else { Role::Agent };
        let hosts: BTreeMap<_, _> = self
            .hosts
            .iter()
            .enumerate()
            .map(|(index, name)| (name.clone(), role(index)))
            .collect();

        let server = json!({"name": "server", "restarts": self.below(3),
            "process": {"command": ["serve", "good"], "env": {"KEY": {"secret": "key/value"}}, "reload_signal": self.chance(60).then_some("HUP")},
            "files": [{"path": "/etc/settings", "content": {"config": "settings/file"}, "validate": self.chance(50).then_some(["check", "{file}"])}]});
        let mut service = json!({"kind": "Service", "name": "s0", "resources": [server],
            "rollout": {"healthy_for": self.pick(&[None, None, Some("0s"), Some("1s")]), "batch": 1 + self.below(2),
                "deadline": "20s", "on_failure": self.pick(&["halt", "halt", "rollback"])}});
        let (topology, replicas) = self.pick(&[
            ("failover", json!(null)),
            ("failover", json!(2)),
            ("flex", json!(2)),
            ("flex", json!({"min": 2, "target": 3, "max": 3})),
            ("span", json!(null)),
            ("promotable", json!(2)),
        ]);
        (service["topology"], service["replicas"]) = (json!(topology), replicas);
        if topology == "promotable" {
            let data = json!({"name": "data", "role": "promotable", "ocf": {"agent": "sim:disk"}});
            service["resources"] = json!([server, data]);
        }
        let secret = |text: &str| json!({"kind": "Secret", "name": "key", "data": {"value": text}});
        let config =
            |text: &str| json!({"kind": "Config", "name": "settings", "data": {"file": text}});
        let cluster = json!({"kind": "Cluster", "retry_after": self.pick(&["20s", "10m"]), "hold_for": "15s", "rejoin_grace": "10s"});
        let specs = json!([cluster, secret("good"), config("good"), service]);

        let defect = self.pick(&["broken", "broken", "dies:1s", "dies:3s", "dies:6s"]);
        service["resources"][0]["process"]["command"][1] = json!(defect);
        let bad = parse(self.pick(&[service, secret(defect), config(defect)]));
        let apply = Fault::Command(Operation::apply(vec![bad]));
        let mut script = vec![Step::new(Span::millis(APPLIED_AT), apply)];
        let mut at = APPLIED_AT - 3000;
        for _ in 0..1 + self.below(4) {
            at += u64::from(self.below(8000));
            let fault =
                self.pick(&[Fault::PowerOff, Fault::PowerOff, Fault::Cut, Fault::KillDaemon]);
            let named = Target::Named(self.host());
            script.push(Step {
                host: Some(self.pick(&[Target::Holder, Target::Leader, named.clone(), named])),
                when: self.chance(25).then(|| self.pick(&[Cue::Commit, Cue::Start, Cue::Stop])),
                lasting: Some(self.span()),
                ..Step::new(Span::millis(at), fault)
            });
        }
        script.sort_by_key(|step| step.at.0);
        parse(
            json!({"seed": seed, "hosts": hosts, "specs": specs, "script": script, "until": "45s", "heal": true,
            "fence": [{"agent": "fence_sim", "timeout": "10s"}]}),
        )
    }
}
