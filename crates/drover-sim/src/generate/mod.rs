//! Draws a scenario from a seed. Each one enables only some kinds of fault, since a few kinds
//! struck often reach deeper states than all kinds struck seldom.

use drover_model::{
    Action, Bookkeeping, HostName, Operation, Placement, Role, Service, ServiceName, Span, Spec,
    SpecId, Topology,
};
use oorandom::Rand32;
use serde_json::json;

use crate::{Conduct, Cue, Fault, Scenario, Step, StoreLimits, Target};

mod databases;
mod fencing;
mod fleet;
mod jobs;
mod life;
mod mirrors;
mod primary_rules;
mod rollouts;
mod sickness;
mod strict;

pub(crate) use primary_rules::BARRED;

const FAULTS_END: u64 = 40_000;
const FAULT_KINDS: u32 = 36;
const COMMAND_KINDS: u32 = 17;

struct Dice {
    random: Rand32,
    hosts: Vec<HostName>,
    services: Vec<Service>,
    /// This run has groups, one-way rules and priorities, and little spare capacity.
    has_rules: bool,
    /// This run has the whole life cycle.
    has_life: bool,
    /// This run has hooks, gates and bursts of jobs.
    has_jobs: bool,
    /// What each service keeps through every change of its spec.
    natures: Vec<life::Nature>,
}

pub fn generate(seed: u64) -> Scenario {
    let mut dice = Dice {
        random: Rand32::new_inc(seed, 7),
        hosts: Vec::new(),
        services: Vec::new(),
        has_rules: false,
        has_life: false,
        has_jobs: false,
        natures: Vec::new(),
    };
    if seed % 16 == 11 {
        return dice.bad_rollout(seed);
    } else if seed % 8 == 1 {
        return dice.database(seed);
    } else if seed % 32 == 5 {
        return dice.mirrored(seed);
    }
    dice.has_rules = dice.chance(35);
    dice.has_life = dice.chance(60);
    dice.has_jobs = dice.chance(30);
    let (controls, count) =
        dice.pick(&[(3, 3), (3, 3), (3, 4), (3, 5), (3, 5), (1, 3), (1, 5), (5, 5)]);
    dice.hosts = (1..=count).map(|number| parse(json!(format!("h{number}")))).collect();
    let witness = dice.chance(25);
    let role = |index| match index {
        0 if witness => Role::Witness,
        index if index < controls => Role::Control,
        _ => Role::Agent,
    };
    let hosts =
        dice.hosts.iter().enumerate().map(|(index, name)| (name.clone(), role(index))).collect();

    let cluster = json!({"kind": "Cluster", "retry_after": "20s", "hold_for": "15s", "restart_grace": "12s", "rejoin_grace": "10s",
        "max_parallel": dice.chance(20).then_some(1), "reboot_command": ["reboot"], "crash_command": ["crash"],
        "lease": dice.pick(&["3s", "6s", "9s"]), "after_fence": dice.pick(&["power_on", "power_on", "stay_off"]),
        "placement": {"policy": dice.pick(&["pack", "pack", "spread", "least_loaded"]), "survive": dice.chance(10).then_some("host")}});
    let mut specs: Vec<Spec> = vec![parse(cluster)];
    specs.push(dice.config());
    let fencing = dice.below(6);
    specs.extend((0..count).map(|index| dice.host_spec(index, fencing)));
    for number in 0..1 + dice.below(3) + u32::from(dice.has_rules) {
        let service = dice.service(number);
        dice.services.push(service);
    }
    specs.extend(dice.services.iter().cloned().map(Spec::Service));

    if dice.has_rules {
        (0..dice.below(3)).for_each(|number| specs.push(dice.group(number)));
    }
    if dice.has_jobs {
        (0..dice.below(3)).for_each(|number| specs.push(dice.hook(number)));
    }
    let agentless = |name| {
        parse(json!({"kind": "Host", "name": name, "agentless": true, "capacity": {"slots": "3"}}))
    };
    specs.extend(["v1", "v2"].map(agentless));

    let mut kinds = vec![dice.pick(&[0, 1, 2, 3])];
    kinds.extend((0..2 + dice.below(6)).map(|_| dice.below(FAULT_KINDS + COMMAND_KINDS)));
    kinds.extend(
        dice.has_rules.then(|| {
            dice.pick(&[FAULT_KINDS - 1, FAULT_KINDS, FAULT_KINDS + 13, FAULT_KINDS + 14])
        }),
    );
    if dice.has_life {
        kinds.extend(dice.life_kinds().into_iter().map(|kind| FAULT_KINDS + COMMAND_KINDS + kind));
    }
    let mut script = Vec::new();
    let mut at = 0;
    // A copy that runs before Drover does, for it to adopt.
    if dice.chance(10) {
        let host = Some(Target::Named(dice.hosts[count - 1].clone()));
        let service = Some(dice.services[0].name.clone());
        at = 2000;
        let findable = *dice.services[0].placement == Placement::default()
            && dice.services[0].needs.is_empty()
            && dice.services[0].topology == Topology::Failover
            && dice.services[0].replicas.is_none();
        script.extend(findable.then(|| Step {
            host,
            service,
            ..Step::new(Span::millis(0), Fault::StartByHand)
        }));
    }
    while at < FAULTS_END && script.len() < 30 {
        // Faults come in bursts, so that each meets what the last one stirred up.
        at += u64::from(match dice.below(4) {
            0 => dice.below(50),
            1 => dice.below(1500),
            _ => dice.below(6000),
        });
        let kind = dice.pick(&kinds);
        script.push(dice.step(Span::millis(at), kind));
        if dice.has_jobs && dice.chance(25) {
            script.extend(dice.burst(at));
        }
    }
    let mut joining: Vec<_> = dice.chance(8).then(|| dice.hosts[1].clone()).into_iter().collect();
    let until = Span::millis(at.min(FAULTS_END) + 2000);
    let external_store = dice.chance(40);
    match dice.below(12) {
        0 => {
            joining.clear();
            specs.retain(|spec| !matches!(spec, Spec::Hook(_)));
            dice.restore_store(&mut script, controls, until);
        }
        1 => script.extend((0..4).map(|_| dice.set_aside(until))),
        _ => {}
    }
    let tiny = StoreLimits { writes: dice.pick(&[5, 5, 6, 8]), kib: dice.pick(&[48, 1024]) };
    let mut scenario = Scenario {
        about: String::new(),
        seed,
        hosts,
        joining,
        external_store,
        store_limits: dice.chance(20).then_some(tiny),
        fence: Vec::new(),
        specs,
        script,
        until,
        heal: true,
    };
    dice.trouble_fencing(&mut scenario);
    // A restore forgets jobs on purpose, and an evacuation is one.
    if scenario.script.iter().all(|step| step.fault != Fault::Restore) {
        match seed % 8 {
            6 => dice.add_sickness(&mut scenario),
            5 | 7 => dice.add_primary_rules(&mut scenario),
            _ => {}
        }
    }
    if seed % 4 == 3 {
        strict::tighten(&mut scenario);
    }
    scenario
}

/// The services of a scenario, in all of their revisions.
fn every_service(scenario: &mut Scenario) -> impl Iterator<Item = &mut Service> {
    let applied = scenario.script.iter_mut().flat_map(|step| match &mut step.fault {
        Fault::Command(Operation::Apply { specs, .. })
        | Fault::Submit { operation: Operation::Apply { specs, .. }, .. } => &mut specs[..],
        _ => &mut [],
    });
    scenario.specs.iter_mut().chain(applied).filter_map(|spec| match spec {
        Spec::Service(service) => Some(service),
        _ => None,
    })
}

fn parse<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> T {
    serde_json::from_value(value).expect("the generator writes valid specs")
}

impl Dice {
    fn below(&mut self, limit: u32) -> u32 {
        self.random.rand_range(0..limit)
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.below(100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize].clone()
    }

    fn host(&mut self) -> HostName {
        self.pick(&self.hosts.clone())
    }

    /// Mostly near the cluster's own time limits.
    fn span(&mut self) -> Span {
        let most = self.pick(&[500, 2000, 4000, 4000, 8000, 15_000, 30_000]);
        Span::millis(u64::from(most / 4 + self.below(most * 3 / 4)))
    }

    fn host_spec(&mut self, index: usize, fencing: u32) -> Spec {
        let agent = json!({"agent": "fence_sim", "timeout": "10s"});
        let watchdog = json!({"watchdog": {"device": "/dev/sim", "timeout": "2s"}});
        let fence = match if fencing == 5 { self.below(5) } else { fencing } {
            0 | 1 => json!([agent]),
            2 => json!([watchdog]),
            3 => json!([agent, watchdog]),
            _ => self.pick(&[json!([]), json!([agent, {"all": [agent, agent]}])]),
        };
        let labels = if self.chance(80) { json!({"tier": "db"}) } else { json!({}) };
        let slots = self.pick(if self.has_rules { &["1", "2", "3"] } else { &["2", "3", "9"] });
        let location =
            if self.has_rules { json!({"rack": format!("r{}", self.below(3))}) } else { json!({}) };
        parse(
            json!({"kind": "Host", "name": self.hosts[index], "fence": fence, "labels": labels, "location": location, "capacity": {"slots": slots}}),
        )
    }

    /// A later group may hold an earlier one.
    fn group(&mut self, number: u32) -> Spec {
        let services = self.services.iter().map(|service| service.name.to_string());
        let all: Vec<_> =
            services.chain((0..number).map(|inner| format!("group/g{inner}"))).collect();
        let members: std::collections::BTreeSet<_> = (0..2).map(|_| self.pick(&all)).collect();
        parse(json!({"kind": "Group", "name": format!("g{number}"), "members": members,
            "rule": self.pick(&["together", "together", "apart", "apart", "exclusive"]),
            "level": self.pick(&["host", "host", if self.has_rules { "rack" } else { "host" }]),
            "weight": self.chance(15).then_some(1)}))
    }

    fn bookkeeping(&mut self) -> Bookkeeping {
        let key = format!("k{}", self.below(3));
        let machine = |slots: &str| json!({"kind": "Service", "name": format!("{key}-{slots}"), "needs": {"slots": slots}});
        parse(match self.below(7) {
            6 => {
                // It takes no room, since a report may overfill a host and no plan may.
                let found = json!({"id": "found", "host": self.pick(&["v1", "v2"]), "needs": {}});
                let machines = Vec::from_iter(self.chance(70).then_some(found));
                json!({"inventory": {"source": "cloud", "hosts": [], "sizes": [], "machines": machines}})
            }
            0 => json!({"release": {"key": key}}),
            1 => json!({"confirm": {"key": key}}),
            2 => {
                json!({"replan": {"key": key, "member": format!("{key}-1"), "exclude": [self.pick(&["v1", "v2"])]}})
            }
            _ => json!({"reserve": {"key": key, "specs": [machine("1"), machine("2")]}}),
        })
    }

    fn service(&mut self, number: u32) -> Service {
        let limits = json!({"start": "6s", "stop": "6s"});
        let resource = |name: &str, driver: &str, how| json!({"name": name, driver: how, "timeout": limits, "check": {"interval": "4s", "timeout": "3s"}});
        let process =
            resource("server", "process", json!({"command": ["serve", self.below(3).to_string()]}));
        let agent =
            resource("data", "ocf", json!({"agent": "sim:disk", "params": {"of": "{service}"}}));
        let mut spec = json!({"name": format!("s{number}"), "resources": self.pick(&[json!([agent]), json!([process]), json!([agent, process])])});
        let known = self.services.get(number as usize).map(|service| service.topology);
        let topology = known.unwrap_or_else(|| {
            if self.has_life && self.chance(30) {
                Topology::Promotable
            } else if number == 0 {
                Topology::Failover
            } else {
                self.pick(&[Topology::Failover, Topology::Flex, Topology::Span])
            }
        });
        spec["topology"] = json!(topology);
        match (topology, self.below(8)) {
            (Topology::Failover | Topology::Promotable, 0 | 1) => spec["takeover"] = json!("lease"),
            (Topology::Failover | Topology::Promotable, 2) => spec["stop_failure"] = json!("fence"),
            (Topology::Flex, _) => spec["replicas"] = json!(1 + self.below(2)),
            _ => {}
        }
        match self.below(8) {
            0 => {
                spec["placement"] =
                    json!({"hosts": self.hosts.iter().rev().take(2).collect::<Vec<_>>()})
            }
            1 => spec["placement"] = json!({"labels": {"tier": "db"}}),
            2 | 3 if topology != Topology::Span => {
                spec["needs"] = json!({"slots": self.pick(&["1", "2"])})
            }
            _ => {}
        }
        if self.has_rules && topology != Topology::Span {
            spec["needs"] = json!({"slots": self.pick(&["1", "1", "2"])});
            (spec["priority"], spec["evictable"]) = (json!(self.below(3)), json!(self.chance(40)));
            if number > 0 && self.chance(30) {
                let key =
                    self.pick(&["requires", "requires", "avoids", "avoids", "prefers", "dislikes"]);
                spec["placement"][key] = json!([format!("s{}", self.below(number))]);
            }
        }
        if number > 0 && self.chance(30) {
            spec["after"] = json!([format!("s{}", self.below(number))]);
        }
        if self.has_life {
            self.enliven(number, topology, &mut spec);
        }
        self.give_rollout(&mut spec);
        parse(spec)
    }

    fn step(&mut self, at: Span, kind: u32) -> Step {
        let service = self
            .pick(&self.services.iter().map(|service| service.name.clone()).collect::<Vec<_>>());
        let cues = [
            Cue::Beat,
            Cue::Report,
            Cue::Votes,
            Cue::Ack,
            Cue::Orders,
            Cue::Guard,
            Cue::Commit,
            Cue::Start,
            Cue::Stop,
            Cue::Check,
            Cue::Switch,
            Cue::Place,
            Cue::Remember,
            Cue::Reply,
        ];
        let when = self.chance(35).then(|| {
            if self.chance(50) {
                self.pick(&cues)
            } else {
                self.pick(&[Cue::Commit, Cue::Orders, Cue::Start, Cue::Stop, Cue::Switch])
            }
        });
        let lasting = Some(self.span());
        let named = Target::Named(self.host());
        let host = match when {
            Some(_) => {
                self.pick(&[Target::Actor, Target::Actor, Target::Addressee, Target::Leader])
            }
            None => self.pick(&[
                Target::Holder,
                Target::Holder,
                Target::Leader,
                named.clone(),
                named.clone(),
            ]),
        };
        let (fault, resource) = match (self.fault(kind), kind.saturating_sub(FAULT_KINDS)) {
            (Some(fault), _) => (fault, None),
            (None, kind @ ..COMMAND_KINDS) => {
                (Fault::Command(self.command(kind, service.clone())), None)
            }
            (None, kind) => self.life_step(kind - COMMAND_KINDS, service.clone()),
        };
        if let Fault::Command(_) = fault {
            return Step { when, ..Step::new(at, fault) };
        }
        let anywhere = matches!(
            fault,
            Fault::Lose { .. }
                | Fault::Duplicate { .. }
                | Fault::Delay(_)
                | Fault::Fence(_)
                | Fault::Driver { .. }
                | Fault::ChecksCannotRun
                | Fault::RunsFail
                | Fault::StoreDown
                | Fault::StoreFull
                | Fault::StoreSlow(_)
                | Fault::StoreTimesOut
        );
        let host = match self.below(16) {
            0..8 if anywhere => None,
            8 => None,
            9 => Some(Target::Controls),
            _ => Some(host),
        };
        let peer = (matches!(fault, Fault::Cut | Fault::Mute | Fault::Deafen) && self.chance(40))
            .then(|| Target::Named(self.host()));
        let service =
            matches!(fault, Fault::Driver { .. } | Fault::CrashService | Fault::StopLocal)
                .then_some(service);
        Step { at, when, skip: 0, fault, host, peer, service, resource, lasting }
    }

    fn fault(&mut self, kind: u32) -> Option<Fault> {
        let trouble = self.pick(&[Conduct::Fail, Conduct::Hang, Conduct::Late]);
        Some(match kind {
            0 | 1 => Fault::PowerOff,
            2 => Fault::Cut,
            3 => Fault::PauseHost,
            4 => Fault::Cut,
            5 => Fault::Mute,
            6 => Fault::Deafen,
            7 => Fault::KillDaemon,
            8 => Fault::StopDaemon,
            9 => Fault::KillGuard,
            10 => Fault::PauseMachine,
            11 => Fault::PauseDaemon,
            12 => Fault::PauseGuard,
            13 => Fault::StepClock { days: self.pick(&[-1, 1, 400]) },
            14 => self.pick(&[Fault::DiskFull, Fault::DiskSlow(Span::seconds(4))]),
            15 => Fault::Lose { percent: self.pick(&[5, 30, 70]) },
            16 => Fault::Duplicate { percent: 50 },
            17 | 18 => Fault::Delay(self.span()),
            19 => self.pick(&[Fault::StoreDown, Fault::StoreFull]),
            20 => Fault::StoreSlow(self.span()),
            21 => Fault::StoreTimesOut,
            22 => Fault::WatchLags(self.span()),
            23 => Fault::CompactWatch,
            24 => Fault::Fence(trouble),
            25 | 26 => Fault::Fence(Conduct::Late),
            27 => Fault::Driver { action: Action::Start, conduct: trouble },
            28 => Fault::Driver { action: Action::Stop, conduct: trouble },
            29 if self.chance(40) => self.pick(&[Fault::ChecksCannotRun, Fault::RunsFail]),
            29 => Fault::Driver {
                action: self.pick(&[Action::Check, Action::Probe]),
                conduct: trouble,
            },
            30 => Fault::CrashService,
            31 => Fault::StopLocal,
            32 => self.pick(&[
                Fault::Fence(Conduct::Lie),
                Fault::Driver { action: Action::Stop, conduct: Conduct::Lie },
            ]),
            33 => self.pick(&[Fault::PowerOn, Fault::HandOverAlone]),
            34 => Fault::MemoryShort,
            35 => Fault::Rebalance,
            _ => return None,
        })
    }

    fn command(&mut self, kind: u32, service: ServiceName) -> Operation {
        let host = self.host();
        let either = self.chance(50);
        match kind {
            0 | 1 => {
                Operation::Move { service, from: None, to: either.then_some(host), force: false }
            }
            2 if either => Operation::Stop { service },
            3 if self.chance(20) => Operation::StartToInspect { service },
            2 | 3 => Operation::Start { service },
            4 if self.chance(25) => Operation::RestartInstance { service, instance: self.below(2) },
            4 => Operation::Restart { service },
            5 if either => Operation::Freeze { service },
            5 => Operation::Thaw { service },
            6 if self.chance(40) => {
                Operation::Rename { to: parse(json!(format!("{service}-renamed"))), service }
            }
            6 => Operation::Clear { service },
            7 => Operation::Scale { service, replicas: self.below(4), purge: false },
            8 => Operation::Fence { host, confirm: false },
            9 if either => Operation::Fence { host, confirm: true },
            9 => Operation::EndHold,
            10 => Operation::SuspendLeases { suspend: either },
            11 => {
                let index = self.below(self.hosts.len() as u32);
                let fencing = self.below(5);
                Operation::apply(vec![self.host_spec(index as usize, fencing)])
            }
            14 => {
                let number = self.below(2);
                Operation::apply(vec![self.group(number)])
            }
            15 if either => {
                Operation::Delete { specs: vec![parse(json!({"kind": "group", "name": "g0"}))] }
            }
            15 | 16 => Operation::Planner(self.bookkeeping()),
            12 if either => Operation::Delete { specs: vec![SpecId::Service(service)] },
            _ => {
                let number = self.below(self.services.len() as u32);
                Operation::apply(vec![Spec::Service(self.service(number))])
            }
        }
    }
}
