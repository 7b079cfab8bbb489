//! A made-up host: its power, its clock, its daemon and its guard. It does for them what the real
//! daemon's wiring does, and no more.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_core::guard::{self, Guard};
use drover_core::protocol::Member;
use drover_core::protocol::ToGuard;
use drover_core::{
    Down, Effect, Identity, Input, Memory, Moment, Node, Revision, Roster, Turn, Up,
};
use drover_model::{Boot, Epoch, HostName, InstanceId, ResourceName};
use jiff::{SignedDuration, Timestamp};
use oorandom::Rand32;

use crate::Fault;
use crate::drivers::{Pending, Running};
use crate::simulation::{Happening, Id, Life, Simulation};

/// Clocks run up to this many millionths fast or slow: hundreds of times what quartz does.
const DRIFT: u32 = 9000;
/// From the power coming on to the daemon starting.
const BOOT_TIME: u64 = 3000;

pub struct Process<M> {
    pub mind: M,
    pub life: Life,
    wake: Duration,
}

pub struct Machine {
    pub member: Member,
    pub powered: bool,
    booted_frozen: bool,
    pub boot: Life,
    booted: Duration,
    /// Its clock's ticks in a million true ones.
    rate: u64,
    pub clock_step: SignedDuration,
    pub daemon: Option<Process<Node>>,
    pub guard: Option<Process<Guard>>,
    /// Whom the guard beats to while it stands in.
    pub stand_in: Option<Roster>,
    pub roster: Roster,
    /// That of its store.
    pub incarnation: (Epoch, String),
    memory: Option<Memory>,
    /// Which daemon wrote the memory, and its ticket: one daemon's writes land in order.
    remembered: (Option<Life>, u64),
    pub running: BTreeMap<(InstanceId, ResourceName), Running>,
    pub pending: Vec<Pending>,
    /// The calls that it is running.
    pub programs: BTreeSet<Epoch>,
    /// The armed watchdog's timeout, and the serial of its last feeding.
    pub watchdog: Option<(Duration, u64)>,
    /// What waits for a pause to end.
    pub backlog: Vec<Happening>,
    pub newest_orders: Revision,
    /// The daemon's latest task for each epoch and resource. It never hears of an earlier one again.
    pub tasks: BTreeMap<(Epoch, ResourceName), u64>,
}

impl Machine {
    pub fn new(member: &Member, roster: Roster, random: &mut Rand32) -> Self {
        Self {
            member: member.clone(),
            powered: false,
            booted_frozen: false,
            boot: 0,
            booted: Duration::ZERO,
            rate: u64::from(1_000_000 - DRIFT + random.rand_range(0..2 * DRIFT)),
            clock_step: SignedDuration::ZERO,
            daemon: None,
            guard: None,
            stand_in: None,
            roster,
            incarnation: Default::default(),
            memory: None,
            remembered: (None, 0),
            running: BTreeMap::new(),
            pending: Vec::new(),
            programs: BTreeSet::new(),
            watchdog: None,
            backlog: Vec::new(),
            newest_orders: 0,
            tasks: BTreeMap::new(),
        }
    }

    pub fn name(&self) -> &HostName {
        &self.member.peer.name
    }

    pub fn boot_id(&self) -> Boot {
        boot_id(self.boot)
    }

    pub fn clock(&self, now: Duration) -> Moment {
        let micros = (now - self.booted).as_micros() as u64;
        Moment(Duration::from_micros(micros * self.rate / 1_000_000) + Duration::from_secs(1))
    }

    fn turn<E>(&self, now: Duration) -> Turn<E> {
        let wall = Timestamp::from_second(
            1_800_000_000 + now.as_secs() as i64 + self.clock_step.as_secs(),
        );
        Turn::new(self.clock(now), wall.unwrap_or_default())
    }

    /// The true time until its clock shows `moment`. As in the daemon, nothing sleeps over a minute.
    fn until(&self, now: Duration, moment: Moment) -> Duration {
        let micros = moment.since(self.clock(now)).min(Duration::from_secs(60)).as_micros() as u64;
        Duration::from_micros(micros * 1_000_000 / self.rate + 100)
    }
}

pub fn boot_id(boot: Life) -> Boot {
    format!("boot{boot}").parse().expect("it is letters and digits")
}

impl Simulation<'_> {
    pub fn power_on(&mut self, host: Id) {
        if !self.machines[host].powered && !self.has(host, &Fault::Destroy) {
            self.switch_on(host);
            let delay = self.millis(BOOT_TIME);
            self.on_host(host, delay, move |world| world.start_daemon(host));
        }
    }

    /// The hosts that are on from the start, all with the first boot id.
    pub fn boot(&mut self, host: Id) {
        self.switch_on(host);
        self.machines[host].boot = 0;
        let delay = self.millis(20);
        self.on_host(host, delay, move |world| world.start_daemon(host));
    }

    fn switch_on(&mut self, host: Id) {
        self.machines[host].booted_frozen = self.has(host, &Fault::BootFrozen);
        let (boot, machine) = (self.next_serial(), &mut self.machines[host]);
        (machine.powered, machine.boot, machine.booted, machine.newest_orders) =
            (true, boot, self.now, 0);
    }

    pub fn power_off(&mut self, host: Id) {
        let (never, machine) = (self.next_serial(), &mut self.machines[host]);
        (machine.powered, machine.boot) = (false, never);
        (machine.daemon, machine.guard, machine.stand_in, machine.watchdog) =
            (None, None, None, None);
        machine.pending.clear();
        machine.programs.clear();
        machine.backlog.clear();
        let ran: Vec<_> = std::mem::take(&mut machine.running)
            .into_keys()
            .map(|(instance, _)| instance)
            .collect();
        self.active.retain(|active| !(active.fault.is_pause() && active.host == Some(host)));
        ran.iter().for_each(|instance| self.observe(host, instance));
        self.surroundings_changed();
    }

    pub fn start_daemon(&mut self, host: Id) {
        let (life, machine) = (self.next_serial(), &self.machines[host]);
        if !machine.powered || machine.daemon.is_some() {
            return;
        }
        let Member { peer, role, facts, .. } = machine.member.clone();
        let me = Identity {
            peer,
            role,
            boot: machine.boot_id(),
            facts,
            founder: false,
            frozen: machine.booted_frozen,
            shared_store: true,
            incarnation: machine.incarnation.clone(),
        };
        let mind =
            Node::new(me, machine.roster.clone(), machine.memory.clone(), machine.clock(self.now));
        self.machines[host].daemon = Some(Process { mind, life, wake: Duration::MAX });
        if self.is_strained(host) {
            self.examine(host);
        }
        self.store.forget(host);
        self.schedule(Duration::ZERO, Happening::WakeDaemon(host, life));
        self.connect_guard(host);
        self.surroundings_changed();
    }

    /// A host that is short in the records from which the run began stays so.
    fn is_strained(&self, host: Id) -> bool {
        self.has(host, &Fault::MemoryShort)
            || !self.machines[host].member.vitals.short_of.is_empty()
    }

    pub fn examine(&mut self, host: Id) {
        let free = [("memory".to_owned(), if self.is_strained(host) { 0.0 } else { 50.0 })].into();
        self.tell_daemon(
            host,
            Duration::ZERO,
            Input::Examined(drover_core::Readings { free, ..Default::default() }),
        );
    }

    pub fn end_daemon(&mut self, host: Id, on_purpose: bool) {
        if on_purpose {
            self.tell_guard(host, guard::Input::Daemon(ToGuard::Leaving));
        }
        self.tell_guard(host, guard::Input::DaemonGone);
        self.machines[host].daemon = None;
        self.machines[host].programs.clear();
        self.active
            .retain(|active| !(active.fault == Fault::PauseDaemon && active.host == Some(host)));
        self.surroundings_changed();
    }

    pub fn end_guard(&mut self, host: Id) {
        (self.machines[host].guard, self.machines[host].stand_in) = (None, None);
        self.active
            .retain(|active| !(active.fault == Fault::PauseGuard && active.host == Some(host)));
        let delay = self.millis(50);
        self.on_host(host, delay, move |world| world.connect_guard(host));
        self.surroundings_changed();
    }

    /// The daemon connects to its guard, and starts one if there is none.
    pub fn connect_guard(&mut self, host: Id) {
        let (life, machine) = (self.next_serial(), &self.machines[host]);
        if machine.daemon.is_none() || self.is_paused(host, Fault::PauseDaemon) {
            return;
        }
        if machine.guard.is_none() {
            let mind =
                Guard::new(machine.boot_id(), machine.roster.clone(), machine.clock(self.now));
            self.machines[host].guard = Some(Process { mind, life, wake: Duration::MAX });
            self.surroundings_changed();
        }
        self.tell_guard(host, guard::Input::DaemonConnected);
        self.tell_daemon(host, Duration::ZERO, Input::GuardConnected);
    }

    /// It reaches the daemon that runs now, or nobody.
    pub fn tell_daemon(&mut self, host: Id, delay: Duration, input: Input) {
        if let Some(life) = self.machines[host].daemon.as_ref().map(|daemon| daemon.life) {
            self.schedule(delay, Happening::Daemon(host, Some(life), Box::new(input)));
        }
    }

    pub fn tell_guard(&mut self, host: Id, input: guard::Input) {
        let machine = &self.machines[host];
        let over_the_socket = matches!(input, guard::Input::Daemon(_) | guard::Input::DaemonGone);
        if let Some(life) = machine
            .guard
            .as_ref()
            .map(|guard| guard.life)
            .filter(|_| machine.daemon.is_some() || !over_the_socket)
        {
            self.schedule(Duration::ZERO, Happening::Guard(host, Some(life), Box::new(input)));
        }
    }

    pub fn happen(&mut self, happening: Happening) {
        let (host, pause) = match &happening {
            Happening::Daemon(host, ..)
            | Happening::WakeDaemon(host, _)
            | Happening::Effects(host, ..) => (*host, Fault::PauseDaemon),
            Happening::Guard(host, ..) | Happening::WakeGuard(host, _) => {
                (*host, Fault::PauseGuard)
            }
            Happening::OnHost(host, ..) => (*host, Fault::PauseHost),
            Happening::Outside(_) => (Id::MAX, Fault::PauseHost),
        };
        if self.is_paused(host, pause) {
            return self.machines[host].backlog.push(happening);
        }
        match happening {
            Happening::Daemon(host, life, input) => self.run_daemon(host, life, Some(*input)),
            Happening::WakeDaemon(host, life) => self.run_daemon(host, Some(life), None),
            Happening::Guard(host, life, input) => self.run_guard(host, life, Some(*input)),
            Happening::WakeGuard(host, life) => self.run_guard(host, Some(life), None),
            Happening::Effects(host, life, effects) => self.perform_all(host, life, effects),
            Happening::OnHost(host, boot, action) if self.machines[host].boot == boot => {
                action(self)
            }
            Happening::OnHost(..) => {}
            Happening::Outside(action) => action(self),
        }
    }

    /// Schedules the process's next turn, unless one that is no later is scheduled already.
    fn wake_by(&mut self, host: Id, moment: Moment, of_guard: bool) {
        let (delay, machine) =
            (self.machines[host].until(self.now, moment), &mut self.machines[host]);
        let process = match of_guard {
            true => {
                machine.guard.as_mut().map(|it| (&mut it.wake, Happening::WakeGuard(host, it.life)))
            }
            false => machine
                .daemon
                .as_mut()
                .map(|it| (&mut it.wake, Happening::WakeDaemon(host, it.life))),
        };
        // Rounding must not make a second wake out of one deadline.
        let sooner = |wake: &Duration| {
            *wake <= self.now || self.now + delay + Duration::from_micros(50) < *wake
        };
        if let Some((wake, happening)) = process.filter(|(wake, _)| sooner(wake)) {
            *wake = self.now + delay;
            self.schedule(delay, happening);
        }
    }

    fn run_daemon(&mut self, host: Id, life: Option<Life>, input: Option<Input>) {
        if let Some(Input::Down { message: Down::Orders(orders), .. }) = &input {
            self.watch_orders(host, orders);
        }
        let (mut turn, machine) = (self.machines[host].turn(self.now), &mut self.machines[host]);
        let Some(daemon) =
            machine.daemon.as_mut().filter(|daemon| life.is_none_or(|life| life == daemon.life))
        else {
            return;
        };
        match input {
            Some(input) => daemon.mind.take(&mut turn, input),
            None if daemon.wake > self.now && daemon.wake != Duration::MAX => return,
            None => {}
        }
        daemon.mind.advance(&mut turn);
        let life = daemon.life;
        self.wake_by(host, turn.wake, false);
        self.perform_all(host, life, turn.effects);
    }

    fn perform_all(&mut self, host: Id, life: Life, effects: Vec<Effect>) {
        let mut effects = effects.into_iter();
        while let Some(effect) = effects.as_slice().first() {
            let cued = self.take_cued(host, effect);
            // A fault strikes just before its cue, or just after.
            let (before, after) =
                if cued.is_some() && self.chance(50) { (cued, None) } else { (None, cued) };
            before.inspect(|(step, cast)| self.strike(step, Some(*cast)));
            if self.machines[host].daemon.as_ref().is_none_or(|daemon| daemon.life != life) {
                return;
            } else if self.is_paused(host, Fault::PauseDaemon) {
                // A turn ends before the next begins, whatever an earlier daemon left waiting.
                let rest = Happening::Effects(host, life, effects.collect());
                return self.machines[host].backlog.insert(0, rest);
            }
            effects.next().into_iter().for_each(|effect| self.perform(host, effect));
            after.inspect(|(step, cast)| self.strike(step, Some(*cast)));
        }
    }

    fn perform(&mut self, host: Id, effect: Effect) {
        match effect {
            Effect::ToControls(message) => self.send_up(host, message, false),
            Effect::ToAgent(agent, message) => self.send_down(host, &agent, message),
            Effect::ToGuard(message) => self.tell_guard(host, guard::Input::Daemon(message)),
            Effect::Roster(roster) => self.machines[host].roster = roster,
            Effect::Commit(transaction) => self.commit(host, transaction),
            Effect::Perform(task) => self.drive(host, *task, false),
            Effect::Switch { attempt, launch_by, task } => {
                self.switch(host, attempt, launch_by, task)
            }
            Effect::Probe { ticket, task } => self.probe_device(host, ticket, task),
            // A made-up device takes any number of sessions.
            Effect::EndProbes => {}
            Effect::Place { ticket, search } => {
                let delay = self.millis(3);
                self.tell_daemon(host, delay, Input::Placed { ticket, answer: search.run(1) });
            }
            Effect::Remember { ticket, memory } => {
                let slow = self.find(host, |fault| {
                    if let Fault::DiskSlow(delay) = fault { Some(delay.0) } else { None }
                });
                let (delay, life) =
                    (slow.unwrap_or(Duration::from_micros(200)), self.daemon_life(host));
                self.on_host(host, delay, move |world| world.remember(host, life, ticket, memory));
            }
            Effect::Invoke { serial, launch_by, invocation } => {
                self.invoke(host, serial, launch_by, *invocation)
            }
            Effect::Revoke(serial) => self.revoke(host, serial),
            Effect::Reset(_) => {
                self.note("truth", format!("{} resets", self.machines[host].name()));
                self.reach("a host resets itself");
                self.power_off(host);
                self.power_on(host);
            }
            Effect::Reply { ticket, result } => self.answered(ticket, result),
        }
    }

    pub fn daemon_life(&self, host: Id) -> Option<Life> {
        self.machines[host].daemon.as_ref().map(|daemon| daemon.life)
    }

    fn remember(&mut self, host: Id, life: Option<Life>, ticket: u64, memory: Memory) {
        if self.daemon_life(host) != life || self.machines[host].remembered > (life, ticket) {
            return;
        }
        let full = self.has(host, &Fault::DiskFull);
        if !full {
            (self.machines[host].memory, self.machines[host].remembered) =
                (Some(memory), (life, ticket));
        }
        let result = if full { Err("no space left on the device".to_owned()) } else { Ok(ticket) };
        self.tell_daemon(host, Duration::ZERO, Input::Remembered(result));
    }

    fn run_guard(&mut self, host: Id, life: Option<Life>, input: Option<guard::Input>) {
        let (mut turn, machine) = (self.machines[host].turn(self.now), &mut self.machines[host]);
        let Some(guard) =
            machine.guard.as_mut().filter(|guard| life.is_none_or(|life| life == guard.life))
        else {
            return;
        };
        match input {
            Some(input) => guard.mind.take(&mut turn, input),
            None if guard.wake > self.now => return,
            None => {}
        }
        guard.mind.advance(&mut turn);
        self.wake_by(host, turn.wake, true);
        for effect in turn.effects {
            match effect {
                guard::Effect::Tell(cover) => {
                    self.tell_daemon(host, Duration::ZERO, Input::Guard(cover))
                }
                guard::Effect::StandIn(roster) => self.machines[host].stand_in = roster,
                guard::Effect::Beat(beat) => {
                    self.reach("a guard beats for its daemon");
                    self.send_up(host, Up::Beat(beat), true);
                }
                guard::Effect::Arm(watchdog) => {
                    self.feed_watchdog(host, Some(watchdog.timeout.0));
                    self.tell_guard(host, guard::Input::Armed(watchdog, Ok(())));
                }
                guard::Effect::Feed => self.feed_watchdog(host, None),
                guard::Effect::Disarm => self.machines[host].watchdog = None,
                guard::Effect::Perform(task) => {
                    self.reach("a guard stops a service");
                    self.drive(host, *task, true);
                }
                guard::Effect::Kill => self.end_daemon(host, false),
                guard::Effect::Revive => {
                    self.reach("a guard restarts its daemon");
                    let delay = self.millis(100);
                    self.on_host(host, delay, move |world| world.start_daemon(host));
                }
                guard::Effect::Exit => self.end_guard(host),
            }
        }
    }
}
