//! The clock and the queue of things that are going to happen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use drover_core::protocol::{Key, Record};
use drover_core::{Effect, Input, Roster, guard};
use drover_model::{HostName, ServiceName, Span};
use dyn_clone::DynClone;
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
use crate::times::Times;
use crate::{Entry, Report, Scenario, Step};

/// An index into the machines.
pub type Id = usize;
/// Numbers one run of a process, or one boot, so that input meant for it reaches no successor.
pub type Life = u64;

/// Work that is yet to be done. It can be copied, so that a whole simulation can.
pub trait Action: FnOnce(&mut Simulation) + DynClone + Send {}
impl<F: FnOnce(&mut Simulation) + Clone + Send> Action for F {}
dyn_clone::clone_trait_object!(Action);

#[derive(Clone)]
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
    OnHost(Id, Life, Box<dyn Action>),
    Outside(Box<dyn Action>),
}

#[derive(Clone)]
pub struct Simulation {
    pub scenario: Arc<Scenario>,
    /// Set for a copy of somebody's cluster, in which actions take these times and not random ones.
    pub times: Option<Arc<Times>>,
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
    pub garble: Option<crate::network::Garble>,
    /// Whether the control hosts record their inputs.
    pub is_recording: bool,
    pub finished: bool,
}

impl Simulation {
    pub fn new(scenario: &Scenario, records: Records) -> Self {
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
            scenario: scenario.clone().into(),
            times: None,
            is_recording: false,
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
        let scenario = self.scenario.clone();
        self.begin(scenario.script.iter().filter(|step| step.at < scenario.until).cloned());
        self.after(scenario.until.0, |world| {
            if world.scenario.heal { liveness::heal(world) } else { world.finished = true }
        });
        self.run_for(Duration::MAX);
    }

    /// Schedules steps, whose times count from now.
    pub fn begin(&mut self, steps: impl IntoIterator<Item = Step>) {
        for step in steps {
            self.after(step.at.0, |world| match step.when {
                Some(_) => world.armed.push(step),
                None => faults::strike(world, &step, None),
            });
        }
    }

    /// Lets this much time pass, unless the run is over sooner.
    pub fn run_for(&mut self, span: Duration) {
        let end = self.now.saturating_add(span);
        while let Some(&Reverse((time, _, slot))) = self.queue.peek().filter(|_| !self.finished) {
            if time > end {
                self.now = end;
                return;
            }
            self.queue.pop();
            self.now = time;
            self.free_slots.push(slot);
            if let Some(happening) = self.slots[slot].take() {
                machine::happen(self, happening);
            }
        }
    }

    /// Whether the specs are a user's, to which the conventions and most checks of tests do not apply.
    pub fn is_rehearsal(&self) -> bool {
        self.times.is_some()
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

    pub fn after(
        &mut self,
        delay: Duration,
        action: impl FnOnce(&mut Simulation) + Clone + Send + 'static,
    ) {
        self.schedule(delay, Happening::Outside(Box::new(action)));
    }

    pub fn on_host(
        &mut self,
        host: Id,
        delay: Duration,
        action: impl FnOnce(&mut Simulation) + Clone + Send + 'static,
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
        self.note_of(Vec::new(), source, text);
    }

    pub fn note_of(&mut self, services: Vec<ServiceName>, source: &'static str, text: String) {
        self.report.timeline.push(Entry {
            seconds: self.now.as_millis() as f64 / 1000.0,
            source: source.to_owned(),
            text,
            services,
        });
    }

    pub fn reach(&mut self, state: &str) {
        match self.report.reached.get_mut(state) {
            Some(count) => *count += 1,
            None => _ = self.report.reached.insert(state.to_owned(), 1),
        }
    }
}
