//! Draws the life cycle: parts, policies and provisioning in specs, and the commands for them.

use drover_model::{
    Action, Ask, Operation, Orchestrate, ResourceName, Scope, ServiceName, Spec, Storage, Topology,
};
use serde_json::{Value as Json, json};

use super::{Dice, parse};
use crate::{Conduct, Fault};

const KINDS: u32 = 23;
const MOVE: u32 = 15;
const MIGRATION_FAILS: u32 = 22;

#[derive(Clone, Copy)]
pub struct Nature {
    storage: Option<Storage>,
    orchestrate: Orchestrate,
    is_scaled: bool,
    migrates: bool,
}

impl Dice {
    pub(super) fn config(&mut self) -> Spec {
        parse(
            json!({"kind": "Config", "name": "settings", "data": {"file": self.below(3).to_string()}}),
        )
    }

    fn nature(&mut self, number: u32, topology: Topology) -> Nature {
        if self.natures.len() <= number as usize {
            // The oracle cannot tell what groups and priorities owe a service that stays put.
            let stays_put = !self.has_rules;
            let is_failover = topology == Topology::Failover;
            let storage = self.pick(&[
                None,
                None,
                Some(Storage::Shared),
                stays_put.then_some(Storage::Local),
            ]);
            let orchestrate = if stays_put && self.chance(25) {
                self.pick(&[Orchestrate::Start, Orchestrate::No])
            } else {
                Orchestrate::Ha
            };
            let is_scaled = is_failover && self.chance(25);
            let migrates = is_failover && self.chance(40);
            self.natures.push(Nature { storage, orchestrate, is_scaled, migrates });
        }
        self.natures[number as usize]
    }

    pub(super) fn enliven(&mut self, number: u32, topology: Topology, spec: &mut Json) {
        let nature = self.nature(number, topology);
        let limits = json!({"start": "6s", "stop": "6s", "provision": "6s", "migrate": "6s"});
        let resource = |name: &str, driver: &str, how| json!({"name": name, driver: how, "timeout": limits, "check": {"interval": "4s", "timeout": "3s"}});
        let process = |name: &str, word: u32| {
            resource(name, "process", json!({"command": ["serve", "{host}", word.to_string()]}))
        };
        let mut data = resource(
            "data",
            "ocf",
            json!({"agent": "sim:disk", "params": {"of": "{service}"}, "migrate": nature.migrates}),
        );
        let mut server = process("server", self.below(2));
        if let Some(storage) = nature.storage {
            (data["commands"], data["shared"]) =
                (json!({"provision": ["make"]}), json!(storage == Storage::Shared));
        }
        server["restarts"] = json!(self.below(3));
        if self.chance(40) {
            server["files"] =
                json!([{"path": "/etc/settings", "content": {"config": "settings/file"}}]);
            server["process"]["reload_signal"] = json!(self.chance(70).then_some("HUP"));
        }
        if topology == Topology::Promotable {
            // An agent demotes in the same way under every version of the spec.
            data["ocf"]["params"]["demote"] =
                json!(if number.is_multiple_of(2) { "stop" } else { "keep" });
            data["role"] = json!("promotable");
            server["role"] = json!("primary");
            spec["replicas"] = json!(1 + self.below(3));
        } else if nature.is_scaled {
            (spec["replicas"], spec["start_batch"]) =
                (json!(1 + self.below(3)), json!(1 + self.below(2)));
        } else if topology == Topology::Flex && self.chance(30) {
            spec["replicas"] = json!({"min": 1, "target": 1 + self.below(3), "max": 3});
        }
        let mut link = process("link", self.below(2));
        let mut extra = process("extra", 0);
        if self.chance(30) {
            extra = resource("extra", "task", json!({"command": ["tidy"], "every": "4s"}));
        }
        (link["standby"], extra["optional"], extra["disabled"]) =
            (json!(true), json!(true), json!(self.chance(20)));
        if self.chance(15) {
            let mut other = server.clone();
            other["process"]["env"] = json!({"PLACE": "special"});
            spec["overrides"] = json!([{"hosts": [self.host()], "resources": [other]}]);
        }
        let resources = [
            self.chance(30).then_some(link),
            Some(data),
            self.chance(30).then_some(extra),
            Some(server),
        ];
        spec["resources"] = resources.into_iter().flatten().collect();
        (spec["orchestrate"], spec["disabled"], spec["clear_when_up"]) =
            (json!(nature.orchestrate), json!(self.chance(4)), json!(self.chance(20)));
        if topology != Topology::Span && self.chance(25) {
            spec["on_failure"] = json!(self.pick(&["freeze", "reboot", "crash"]));
        }
        if topology != Topology::Span && !self.has_rules && self.chance(20) {
            spec["placement"]["dr_hosts"] = json!([self.hosts[0]]);
        }
        if number > 0 && self.chance(10) {
            spec["children"] = json!(["s0"]);
        } else if number > 0 && self.chance(8) {
            spec["after"] = json!([format!("s0@{}", self.host())]);
        }
    }

    /// A migration needs a move, and goes wrong only if something strikes during one.
    pub(super) fn life_kinds(&mut self) -> Vec<u32> {
        let migrates = self.natures.iter().any(|nature| nature.migrates) && self.chance(50);
        let drawn: Vec<_> = (0..2 + self.below(5)).map(|_| self.below(KINDS)).collect();
        [MOVE, MOVE, MIGRATION_FAILS].into_iter().filter(|_| migrates).chain(drawn).collect()
    }

    pub(super) fn life_step(
        &mut self,
        kind: u32,
        service: ServiceName,
    ) -> (Fault, Option<ResourceName>) {
        let host = self.host();
        let either = self.chance(50);
        let number = self.below(2);
        let resource: ResourceName =
            parse(json!(self.pick(&["data", "server", "server", "extra", "link"])));
        let scope = self.pick(&[
            Scope::Cluster,
            Scope::Host(host.clone()),
            Scope::Service(service.clone()),
            Scope::Instance(service.instance(number)),
        ]);
        let services = if either {
            vec![service.clone()]
        } else {
            self.services.iter().map(|service| service.name.clone()).collect()
        };
        let conduct = self.pick(&[Conduct::Fail, Conduct::Hang, Conduct::Late]);
        let operation = match kind {
            0 | 1 => return (Fault::CrashService, Some(resource)),
            2 => {
                return (
                    Fault::Driver { action: self.pick(&[Action::Start, Action::Check]), conduct },
                    Some(resource),
                );
            }
            3 | 4 => {
                use Action::*;
                let action = self.pick(&[
                    Promote,
                    Demote,
                    Notify,
                    Follow,
                    Reload,
                    Provision,
                    Unprovision,
                    MigrateFrom,
                ]);
                return (Fault::Driver { action, conduct }, None);
            }
            5 => return (Fault::BootFrozen, None),
            MIGRATION_FAILS => return (Fault::Driver { action: Action::MigrateTo, conduct }, None),
            6 if either => Operation::Shutdown { service },
            6 => Operation::Start { service },
            7 | 8 => Operation::Provision { service },
            9 if self.chance(60) => Operation::Unprovision { services },
            9 => Operation::Provision { service },
            10 if self.chance(40) => Operation::Purge { services },
            10 => Operation::Scale { service, replicas: self.below(4), purge: true },
            11 => Operation::Abort { service },
            12 if either => Operation::ThawScope { scope },
            12 | 13 => Operation::FreezeScope {
                scope,
                why: String::new(),
                lasting: self.chance(70).then(|| self.span()),
            },
            14 => Operation::Place {
                service,
                hosts: if either { Vec::new() } else { vec![host, self.host()] },
            },
            MOVE | 16 => {
                Operation::Move { service, from: None, to: either.then_some(host), force: false }
            }
            17 => Operation::Move {
                service,
                from: (!either).then(|| self.host()),
                to: Some(host),
                force: either,
            },
            18 => {
                let ask = self
                    .pick(&[Ask::Start, Ask::Stop, Ask::Restart].map(|ask| ask(resource.clone())));
                Operation::Resource { service, instance: either.then_some(number), ask }
            }
            19 if either => Operation::HandOver { host },
            19 => Operation::ThawScope { scope: Scope::Host(host) },
            20 if self.chance(30) => {
                Operation::Disqualify { service, host, why: "its data is newer".into() }
            }
            _ => Operation::apply(vec![self.config()]),
        };
        (Fault::Command(operation), None)
    }
}
