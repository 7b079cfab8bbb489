//! Draws a service on a mirrored volume, whose two hosts lose each other again and again.

use std::collections::BTreeMap;

use drover_model::{Operation, Role, Span, Spec};
use serde_json::{Value as Json, json};

use super::databases::HONEST_FAULTS;
use super::{Dice, FAULT_KINDS, FAULTS_END, parse};
use crate::{Fault, Scenario, Step, Target};

/// The commands up to this one neither scale the service nor confirm a fence.
const PLAIN_COMMANDS: u32 = 7;

fn volume(mebibytes: u32) -> Json {
    json!({"kind": "Volume", "name": "data", "pool": "pair", "size": format!("{mebibytes}MiB"), "port": 7789})
}

impl Dice {
    pub(super) fn mirrored(&mut self, seed: u64) -> Scenario {
        let count = self.pick(&[3, 3, 5]);
        self.hosts = (1..=count).map(|number| parse(json!(format!("h{number}")))).collect();
        let role = |index| if index < 3 { Role::Control } else { Role::Agent };
        let hosts = self.hosts.iter().enumerate().map(|(index, name)| (name.clone(), role(index)));
        let hosts: BTreeMap<_, _> = hosts.collect();
        let pair = [self.hosts[count - 2].clone(), self.hosts[count - 1].clone()];
        let limits = json!({"start": "6s", "stop": "6s", "provision": "6s"});
        let check = json!({"interval": self.pick(&["1s", "4s"]), "timeout": "3s"});
        let service = json!({"kind": "Service", "name": "s0", "placement": {"hosts": pair},
            "rollout": {"healthy_for": "0s", "deadline": "20s"}, "resources": [
            {"name": "data", "volume": {"name": "data", "mount": "/srv"}, "timeout": limits, "check": check},
            {"name": "server", "process": {"command": ["serve"]}, "timeout": limits, "check": check}]});
        let Spec::Service(parsed) = parse(service.clone()) else { unreachable!("it is a service") };
        self.services.push(parsed);
        let cluster = json!({"kind": "Cluster", "retry_after": "20s", "hold_for": "15s", "restart_grace": "12s", "rejoin_grace": "10s"});
        let pool = json!({"kind": "Pool", "name": "pair", "drbd": "vg0"});
        let secret = json!({"kind": "Secret", "name": "pair-drbd", "data": {"secret": "a"}});

        let mut kinds = vec![0, self.pick(&[0, 2, 3])];
        kinds.extend((0..1 + self.below(4)).map(|_| self.below(HONEST_FAULTS)));
        kinds.extend((0..self.below(3)).map(|_| FAULT_KINDS + self.below(PLAIN_COMMANDS)));
        let mut script = Vec::new();
        let mut at = 2000;
        while at < FAULTS_END && script.len() < 30 {
            let most = self.pick(&[50, 1500, 4000, 6000]);
            at += u64::from(self.below(most));
            let kind = self.pick(&kinds);
            let when = Span::millis(at);
            script.push(match self.below(12) {
                0 => {
                    let specs = vec![parse(volume(64 + self.below(64)))];
                    Step::new(when, Fault::Command(Operation::apply(specs)))
                }
                1..5 => {
                    let [host, peer] = pair.clone().map(Target::Named).map(Some);
                    let lasting = Some(Span::millis(200 + u64::from(self.below(2000))));
                    Step { host, peer, lasting, ..Step::new(when, Fault::Cut) }
                }
                _ => self.step(when, kind),
            });
        }
        parse(
            json!({"seed": seed, "hosts": hosts, "specs": [cluster, pool, secret, volume(64), service],
            "script": script, "until": Span::millis(at.min(FAULTS_END) + 2000), "heal": true,
            "fence": [{"agent": "fence_sim", "timeout": "10s"}]}),
        )
    }
}
