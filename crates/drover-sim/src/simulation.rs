//! The clock and the queue of things that are going to happen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use drover_core::protocol::{Key, Record};
use drover_core::{Effect, Input, Roster, guard};
use drover_model::{HostName, Span};
use oorandom::Rand32;

use crate::databases::{self, Databases};
use crate::devices::Devices;
use crate::faults::{self, Active};
use crate::genesis::Records;
use crate::machine::{self, Machine};
use crate::mirrors::Mirrors;
use crate::operator::Operator;
use crate::oracle::{Oracle, liveness};
use crate::store::Store;
use crate::{Entry, Report, Scenario, Step};

/// An index into the machines.
pub type Id = usize;
/// Numbers one run of a process, or one boot, so that input meant for it reaches no successor.
pub type Life = u64;
type Action = Box<dyn FnOnce(&mut Simulation<'_>)>;

pub enum Happening {
    /// Input for a daemon. Without a life it reaches whichever daemon runs by then, as a packet
    /// would.
    Daemon(Id, Option<Life>, Box<Input>),
    Guard(Id, Option<Life>, Box<guard::Input>),
    WakeDaemon(Id, Life),
    WakeGuard(Id, Life),
    /// What a daemon had yet to do when it was paused.
    Effects(Id, Life, Vec<Effect>),
    /// Work on a host, which waits while the host is paused and is lost with its boot.
    OnHost(Id, Life, Action),
    Outside(Action),
}

pub struct Simulation<'a> {
    pub scenario: &'a Scenario,
    pub now: Duration,
    queue: BinaryHeap<Reverse<(Duration, u64, usize)>>,
    slots: Vec<Option<Happening>>,
    free_slots: Vec<usize>,
    serial: u64,
    random: Rand32,
    pub machines: Vec<Machine>,
    pub ids: BTreeMap<HostName, Id>,
    pub store: Store,
    pub devices: Devices,
    pub paths: crate::paths::Paths,
    pub databases: Databases,
    pub mirrors: Mirrors,
    pub active: Vec<Active>,
    /// Steps that wait for their cue.
    pub armed: Vec<Step>,
    pub operator: Operator,
    pub oracle: Oracle,
    pub report: Report,
    /// When the last message that is under way arrives.
    pub last_arrival: Duration,
    pub garble: Option<crate::Garble>,
    pub finished: bool,
}

impl<'a> Simulation<'a> {
    pub fn new(scenario: &'a Scenario, records: Records) -> Self {
        let mut random = Rand32::new(scenario.seed);
        let oracle = Oracle::new(&records);
        let members = || {
            records.iter().filter_map(|(_, record)| {
                if let Record::Member(member) = record { Some(member) } else { None }
            })
        };
        let controls = members()
            .filter(|member| member.has_joined() && member.role.votes())
            .map(|member| member.peer.clone());
        let roster = Roster {
            original_names: Default::default(),
            controls: controls.collect(),
            settings: oracle.specs.cluster.clone(),
            programs: Default::default(),
            incarnation: Default::default(),
        };
        let machines: Vec<_> =
            members().map(|member| Machine::new(member, roster.clone(), &mut random)).collect();
        let fenced = |name: &HostName| {
            records.iter().any(|(key, _)| matches!(key, Key::Fence(host) if host == name))
        };
        let running: Vec<bool> = members()
            .map(|member| member.has_joined() && !member.is_lost() && !fenced(&member.peer.name))
            .collect();
        let mut simulation = Self {
            scenario,
            now: Duration::ZERO,
            queue: BinaryHeap::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            serial: 0,
            random,
            ids: machines
                .iter()
                .enumerate()
                .map(|(id, machine)| (machine.name().clone(), id))
                .collect(),
            machines,
            databases: databases::of_records(&records),
            mirrors: Mirrors::new(),
            store: Store::new(records),
            devices: Devices::default(),
            paths: Default::default(),
            active: Vec::new(),
            armed: Vec::new(),
            operator: Operator::default(),
            oracle,
            report: Report::default(),
            last_arrival: Duration::ZERO,
            garble: None,
            finished: false,
        };
        simulation
            .hosts()
            .filter(|&host| running[host])
            .for_each(|host| machine::boot(&mut simulation, host));
        simulation
    }

    pub fn run(mut self) -> Report {
        self.play();
        liveness::conclude(self)
    }

    pub fn play(&mut self) {
        for step in
            self.scenario.script.iter().filter(|step| step.at < self.scenario.until).cloned()
        {
            self.after(step.at.0, |world| match step.when {
                Some(_) => world.armed.push(step),
                None => faults::strike(world, &step, None),
            });
        }
        self.after(self.scenario.until.0, |world| {
            if world.scenario.heal { liveness::heal(world) } else { world.finished = true }
        });
        while let Some(Reverse((time, _, slot))) = self.queue.pop().filter(|_| !self.finished) {
            self.now = time;
            self.free_slots.push(slot);
            self.slots[slot]
                .take()
                .into_iter()
                .for_each(|happening| machine::happen(self, happening));
        }
    }

    pub fn hosts(&self) -> std::ops::Range<Id> {
        0..self.machines.len()
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn schedule(&mut self, delay: Duration, happening: Happening) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(happening);
        let serial = self.next_serial();
        self.queue.push(Reverse((self.now.saturating_add(delay), serial, slot)));
    }

    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Simulation<'_>) + 'static) {
        self.schedule(delay, Happening::Outside(Box::new(action)));
    }

    pub fn on_host(
        &mut self,
        host: Id,
        delay: Duration,
        action: impl FnOnce(&mut Simulation<'_>) + 'static,
    ) {
        self.schedule(delay, Happening::OnHost(host, self.machines[host].boot, Box::new(action)));
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.random.rand_range(0..100) < percent
    }

    /// A random time between a tenth of `most` and all of it.
    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_nanos(
            most.as_nanos() as u64 / 1000 * u64::from(self.random.rand_range(100..1001)),
        )
    }

    pub fn millis(&mut self, most: u64) -> Duration {
        self.up_to(Span::millis(most).0)
    }

    pub fn note(&mut self, source: &'static str, text: String) {
        self.report.timeline.push(Entry {
            seconds: self.now.as_millis() as f64 / 1000.0,
            source: source.to_owned(),
            text,
        });
    }

    pub fn reach(&mut self, state: &str) {
        match self.report.reached.get_mut(state) {
            Some(count) => *count += 1,
            None => _ = self.report.reached.insert(state.to_owned(), 1),
        }
    }
}
