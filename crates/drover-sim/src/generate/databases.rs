//! Draws a replicated database, with a balancer that follows it and a service that drains.

use std::collections::BTreeMap;

use drover_model::{Action, Operation, Role, Span, Spec};
use serde_json::{Value as Json, json};

use super::{Dice, FAULT_KINDS, FAULTS_END, parse};
use crate::{Conduct, Fault, Scenario, Step};

/// The kinds of fault up to this one tell no lies.
pub(super) const HONEST_FAULTS: u32 = 31;
/// The commands up to this one change no spec but by scaling.
const PLAIN_COMMANDS: u32 = 10;

impl Dice {
    fn database_spec(&mut self, copies: u32, has_address: bool) -> Json {
        let (limits, check) = (
            json!({"start": "6s", "stop": "6s", "provision": "6s"}),
            json!({"interval": "4s", "timeout": "3s"}),
        );
        let settings = json!({"work_mem": self.pick(&["4MB", "8MB"]), "shared_buffers": self.pick(&["1GB", "1GB", "2GB"])});
        let synchronous = self.chance(25).then(|| self.below(copies));
        let data = json!({"name": "data", "role": "promotable", "timeout": limits, "check": check, "restarts": 3,
            "postgres": {"data": "/srv/db", "settings": settings, "synchronous": synchronous}});
        let address = json!({"name": "server", "role": "primary", "process": {"command": ["hold"]}, "timeout": limits, "check": check});
        let resources =
            Vec::from_iter([Some(data), has_address.then_some(address)].into_iter().flatten());
        json!({"kind": "Service", "name": "s0", "topology": "promotable", "replicas": copies, "resources": resources,
            "rollout": {"healthy_for": "0s", "deadline": "20s"}, "endpoint": self.chance(20).then_some(json!({"drain": "1s"}))})
    }

    pub(super) fn database(&mut self, seed: u64) -> Scenario {
        let (controls, count, copies) = self.pick(&[
            (3, 3, 3),
            (3, 3, 3),
            (3, 3, 2),
            (3, 4, 3),
            (1, 4, 3),
            (3, 5, 3),
            (5, 5, 4),
            (5, 5, 5),
            (3, 6, 5),
        ]);
        self.hosts = (1..=count).map(|number| parse(json!(format!("h{number}")))).collect();
        let role = |index| if index < controls { Role::Control } else { Role::Agent };
        let hosts: BTreeMap<_, _> = self
            .hosts
            .iter()
            .enumerate()
            .map(|(index, name)| (name.clone(), role(index)))
            .collect();
        let has_address = self.chance(15);
        let mut database = self.database_spec(copies, has_address);
        if copies > 2 && seed.is_multiple_of(3) {
            database["placement"] = json!({"never_primary": ["h3"]});
        }
        let Spec::Service(service) = parse(database.clone()) else {
            unreachable!("it is a service")
        };
        self.services.push(service);
        let limits = json!({"start": "6s", "stop": "6s"});
        let web = json!({"kind": "Service", "name": "web", "topology": "flex", "replicas": 2, "endpoint": {"port": 80, "drain": "2s"},
            "resources": [{"name": "web", "process": {"command": ["serve"]}, "timeout": limits}]});
        let balancer = json!({"kind": "Service", "name": "balancer", "topology": "flex", "resources": [{"name": "proxy", "timeout": limits,
            "process": {"command": ["proxy"], "reload_signal": "HUP"},
            "files": [{"path": "/etc/proxy", "content": {"config": "proxy/file"}, "endpoints": ["s0", "web"]}]}]});
        let template =
            json!({"kind": "Config", "name": "proxy", "data": {"file": "{{ endpoints }}"}});
        let cluster = json!({"kind": "Cluster", "retry_after": "20s", "hold_for": "15s", "restart_grace": "12s", "rejoin_grace": "10s"});
        let passwords = json!({"kind": "Secret", "name": "s0-postgres", "data": {"superuser": "a", "replication": "b"}});

        let mut kinds = vec![self.pick(&[0, 2, 3]), self.pick(&[0, 2, 5, 6, 30])];
        kinds.extend((0..1 + self.below(4)).map(|_| self.below(HONEST_FAULTS)));
        kinds.extend((0..self.below(3)).map(|_| FAULT_KINDS + self.below(PLAIN_COMMANDS)));
        let mut may_lose_data = self.chance(15);
        let mut script = Vec::new();
        let mut at = 1000;
        while at < FAULTS_END && script.len() < 30 {
            let most = self.pick(&[50, 1500, 4000, 6000]);
            at += u64::from(self.below(most));
            let kind = self.pick(&kinds);
            let mut step = self.step(Span::millis(at), kind);
            let command = |operation| Step::new(Span::millis(at), Fault::Command(operation));
            match self.below(30) {
                0 => {
                    step = command(Operation::Reseed {
                        service: parse(json!("s0")),
                        host: self.host(),
                    })
                }
                1 => {
                    step = command(Operation::apply(vec![parse(
                        self.database_spec(copies, has_address),
                    )]))
                }
                2 => step = command(Operation::Restart { service: parse(json!("web")) }),
                3 | 4 if kind < FAULT_KINDS => {
                    let action = self.pick(&[
                        Action::Promote,
                        Action::Demote,
                        Action::Follow,
                        Action::Leave,
                        Action::Seed,
                    ]);
                    step.fault = Fault::Driver {
                        action,
                        conduct: self.pick(&[Conduct::Fail, Conduct::Hang, Conduct::Late]),
                    };
                    step.peer = None;
                }
                5 if kind < FAULT_KINDS && std::mem::take(&mut may_lose_data) => {
                    let host = Some(crate::Target::Named(self.host()));
                    step = Step { host, ..Step::new(Span::millis(at), Fault::LoseData) };
                }
                _ => {}
            }
            script.push(step);
        }
        let fence = if self.chance(50) {
            json!([])
        } else {
            json!([{"agent": "fence_sim", "timeout": "10s"}])
        };
        parse(
            json!({"seed": seed, "hosts": hosts, "specs": [cluster, passwords, template, database, web, balancer],
            "script": script, "until": Span::millis(at.min(FAULTS_END) + 2000), "heal": true, "fence": fence}),
        )
    }
}
