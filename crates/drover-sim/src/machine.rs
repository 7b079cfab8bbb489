//! A simulated host: its power, its clock, its daemon and its guard. This module does for them what
//! the real daemon's wiring does, and no more.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_core::guard::{self, Guard};
use drover_core::protocol::Member;
use drover_core::protocol::ToGuard;
use drover_core::{Effect, Identity, Input, Memory, Moment, Node, Revision, Roster, Turn, Up};
use drover_model::{
    Boot, Epoch, ErrorCode, HostName, Incarnation, InstanceId, ResourceName, Serial,
};
use jiff::{SignedDuration, Timestamp};
use oorandom::Rand32;

use crate::drivers::{self, Pending, Running};
use crate::oracle::overlap;
use crate::simulation::{Happening, Id, Life, Simulation};
use crate::{Fault, devices, faults, network, operator, programs, store};

/// The wall time at which every run begins.
pub const FIRST_SECOND: i64 = 1_800_000_000;

/// Clocks run up to this many millionths fast or slow: hundreds of times what quartz does.
const DRIFT: u32 = 9000;
/// From the power coming on to the daemon starting.
pub const BOOT_TIME: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Process<M> {
    pub mind: M,
    pub life: Life,
    wake: Duration,
}

#[derive(Clone)]
pub struct Machine {
    pub member: Member,
    pub powered: bool,
    booted_frozen: bool,
    pub boot: Life,
    booted: Duration,
    /// How many times the host's clock ticks in a million true ticks.
    rate: u64,
    pub clock_step: SignedDuration,
    pub daemon: Option<Process<Node>>,
    pub guard: Option<Process<Guard>>,
    /// The roster that the guard sends proxy heartbeats to, while it sends any.
    pub proxy_roster: Option<Roster>,
    pub roster: Roster,
    /// The incarnation of the host's store.
    pub incarnation: (Incarnation, String),
    memory: Option<Memory>,
    /// Which daemon wrote the memory, and its ticket: one daemon's writes land in order.
    remembered: (Option<Life>, u64),
    pub running: BTreeMap<(InstanceId, ResourceName), Running>,
    pub pending: Vec<Pending>,
    /// The calls that the host is running.
    pub programs: BTreeSet<Serial>,
    /// The armed watchdog's timeout, and the serial of its last feeding.
    pub watchdog: Option<(Duration, u64)>,
    /// Whether its guard was last told of a leased instance.
    pub has_lease: bool,
    /// The happenings that wait for a pause to end.
    pub backlog: Vec<Happening>,
    pub newest_orders: Revision,
    /// The daemon's latest task for each epoch and resource. Results of earlier tasks are dropped.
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
            proxy_roster: None,
            roster,
            incarnation: Default::default(),
            memory: None,
            remembered: (None, 0),
            running: BTreeMap::new(),
            pending: Vec::new(),
            programs: BTreeSet::new(),
            watchdog: None,
            has_lease: false,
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
        let wall =
            Timestamp::from_second(FIRST_SECOND + now.as_secs() as i64 + self.clock_step.as_secs());
        Turn::new(self.clock(now), wall.unwrap_or_default())
    }

    /// The true time until its clock shows `moment`. As in the daemon, nothing sleeps over a
    /// minute.
    fn until(&self, now: Duration, moment: Moment) -> Duration {
        let micros = moment.since(self.clock(now)).min(Duration::from_secs(60)).as_micros() as u64;
        Duration::from_micros(micros * 1_000_000 / self.rate + 100)
    }
}

pub fn boot_id(boot: Life) -> Boot {
    format!("boot{boot}").parse().expect("it is letters and digits")
}

pub fn power_on(sim: &mut Simulation, host: Id) {
    if !sim.machines[host].powered && !faults::has(sim, host, &Fault::Destroy) {
        switch_on(sim, host);
        let delay = sim.up_to(BOOT_TIME);
        sim.on_host(host, delay, move |world| start_daemon(world, host));
    }
}

/// Boots a host that is on from the start. All such hosts have the first boot id.
pub fn boot(sim: &mut Simulation, host: Id) {
    switch_on(sim, host);
    sim.machines[host].boot = 0;
    let delay = sim.millis(20);
    sim.on_host(host, delay, move |world| start_daemon(world, host));
}

fn switch_on(sim: &mut Simulation, host: Id) {
    sim.machines[host].booted_frozen = faults::has(sim, host, &Fault::BootFrozen);
    let boot = sim.next_serial();
    let machine = &mut sim.machines[host];
    machine.powered = true;
    machine.boot = boot;
    machine.booted = sim.now;
    machine.newest_orders = 0;
}

pub fn power_off(sim: &mut Simulation, host: Id) {
    let never = sim.next_serial();
    operator::daemon_ended(sim, host);
    let machine = &mut sim.machines[host];
    machine.powered = false;
    machine.boot = never;
    machine.daemon = None;
    machine.guard = None;
    machine.proxy_roster = None;
    machine.watchdog = None;
    machine.pending.clear();
    machine.programs.clear();
    machine.backlog.clear();
    let ran: Vec<_> =
        std::mem::take(&mut machine.running).into_keys().map(|(instance, _)| instance).collect();
    sim.active.retain(|active| !(active.fault.is_pause() && active.host == Some(host)));
    ran.iter().for_each(|instance| overlap::observe(sim, host, instance));
    faults::surroundings_changed(sim);
}

pub fn start_daemon(sim: &mut Simulation, host: Id) {
    let life = sim.next_serial();
    let machine = &sim.machines[host];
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
        Node::new(me, machine.roster.clone(), machine.memory.clone(), machine.clock(sim.now));
    let mind = if sim.is_recording { mind.recording() } else { mind };
    sim.machines[host].daemon = Some(Process { mind, life, wake: Duration::MAX });
    if is_strained(sim, host) {
        examine(sim, host);
    }
    sim.store.forget(host);
    sim.schedule(Duration::ZERO, Happening::WakeDaemon(host, life));
    connect_guard(sim, host);
    faults::surroundings_changed(sim);
}

/// Whether the host is short of resources. One that is short in the initial records stays so.
fn is_strained(sim: &Simulation, host: Id) -> bool {
    faults::has(sim, host, &Fault::MemoryShort)
        || !sim.machines[host].member.conditions.short_of.is_empty()
}

pub fn examine(sim: &mut Simulation, host: Id) {
    let free = [("memory".to_owned(), if is_strained(sim, host) { 0.0 } else { 50.0 })].into();
    tell_daemon(
        sim,
        host,
        Duration::ZERO,
        Input::Examined(drover_core::Readings { free, ..Default::default() }),
    );
}

pub fn end_daemon(sim: &mut Simulation, host: Id, on_purpose: bool) {
    if on_purpose {
        tell_guard(sim, host, guard::Input::Daemon(ToGuard::Leaving));
    }
    tell_guard(sim, host, guard::Input::DaemonGone);
    sim.machines[host].daemon = None;
    operator::daemon_ended(sim, host);
    sim.machines[host].programs.clear();
    sim.active.retain(|active| !(active.fault == Fault::PauseDaemon && active.host == Some(host)));
    faults::surroundings_changed(sim);
}

pub fn end_guard(sim: &mut Simulation, host: Id) {
    (sim.machines[host].guard, sim.machines[host].proxy_roster) = (None, None);
    sim.active.retain(|active| !(active.fault == Fault::PauseGuard && active.host == Some(host)));
    let delay = sim.millis(50);
    sim.on_host(host, delay, move |world| connect_guard(world, host));
    faults::surroundings_changed(sim);
}

/// The daemon connects to its guard, and starts one if there is none.
pub fn connect_guard(sim: &mut Simulation, host: Id) {
    let life = sim.next_serial();
    let machine = &sim.machines[host];
    if machine.daemon.is_none() || faults::is_paused(sim, host, Fault::PauseDaemon) {
        return;
    }
    if machine.guard.is_none() {
        let mind = Guard::new(machine.boot_id(), machine.roster.clone(), machine.clock(sim.now));
        sim.machines[host].guard = Some(Process { mind, life, wake: Duration::MAX });
        faults::surroundings_changed(sim);
    }
    tell_guard(sim, host, guard::Input::DaemonConnected);
    tell_daemon(sim, host, Duration::ZERO, Input::GuardConnected);
}

/// Sends the input to the daemon that runs now. No later daemon receives it.
pub fn tell_daemon(sim: &mut Simulation, host: Id, delay: Duration, input: Input) {
    if let Some(life) = sim.machines[host].daemon.as_ref().map(|daemon| daemon.life) {
        sim.schedule(delay, Happening::Daemon(host, Some(life), Box::new(input)));
    }
}

pub fn tell_guard(sim: &mut Simulation, host: Id, input: guard::Input) {
    let machine = &sim.machines[host];
    let over_the_socket = matches!(input, guard::Input::Daemon(_) | guard::Input::DaemonGone);
    if let Some(life) = machine
        .guard
        .as_ref()
        .map(|guard| guard.life)
        .filter(|_| machine.daemon.is_some() || !over_the_socket)
    {
        sim.schedule(Duration::ZERO, Happening::Guard(host, Some(life), Box::new(input)));
    }
}

pub fn happen(sim: &mut Simulation, happening: Happening) {
    let (host, pause) = match &happening {
        Happening::Daemon(host, ..)
        | Happening::WakeDaemon(host, _)
        | Happening::Effects(host, ..) => (*host, Fault::PauseDaemon),
        Happening::Guard(host, ..) | Happening::WakeGuard(host, _) => (*host, Fault::PauseGuard),
        Happening::OnHost(host, ..) => (*host, Fault::PauseHost),
        Happening::Outside(_) => (Id::MAX, Fault::PauseHost),
    };
    if faults::is_paused(sim, host, pause) {
        return sim.machines[host].backlog.push(happening);
    }
    match happening {
        Happening::Daemon(host, life, input) => run_daemon(sim, host, life, Some(*input)),
        Happening::WakeDaemon(host, life) => run_daemon(sim, host, Some(life), None),
        Happening::Guard(host, life, input) => run_guard(sim, host, life, Some(*input)),
        Happening::WakeGuard(host, life) => run_guard(sim, host, Some(life), None),
        Happening::Effects(host, life, effects) => perform_all(sim, host, life, effects),
        Happening::OnHost(host, boot, action) if sim.machines[host].boot == boot => action(sim),
        Happening::OnHost(..) => {}
        Happening::Outside(action) => action(sim),
    }
}

/// Schedules the process's next turn, unless one that is no later is scheduled already.
fn wake_by(sim: &mut Simulation, host: Id, moment: Moment, of_guard: bool) {
    let delay = sim.machines[host].until(sim.now, moment);
    let machine = &mut sim.machines[host];
    let process = if of_guard {
        machine
            .guard
            .as_mut()
            .map(|process| (&mut process.wake, Happening::WakeGuard(host, process.life)))
    } else {
        machine
            .daemon
            .as_mut()
            .map(|process| (&mut process.wake, Happening::WakeDaemon(host, process.life)))
    };
    // Rounding must not make a second wake out of one deadline.
    let sooner =
        |wake: &Duration| *wake <= sim.now || sim.now + delay + Duration::from_micros(50) < *wake;
    if let Some((wake, happening)) = process.filter(|(wake, _)| sooner(wake)) {
        *wake = sim.now + delay;
        sim.schedule(delay, happening);
    }
}

fn run_daemon(sim: &mut Simulation, host: Id, life: Option<Life>, input: Option<Input>) {
    if let Some(Input::Down { message, .. }) = &input
        && let Some(orders) = message.orders()
    {
        network::watch_orders(sim, host, orders);
    }
    let mut turn = sim.machines[host].turn(sim.now);
    let machine = &mut sim.machines[host];
    let Some(daemon) =
        machine.daemon.as_mut().filter(|daemon| life.is_none_or(|life| life == daemon.life))
    else {
        return;
    };
    match input {
        Some(input) => daemon.mind.take(&mut turn, input),
        None if daemon.wake > sim.now && daemon.wake != Duration::MAX => return,
        None => {}
    }
    daemon.mind.advance(&mut turn);
    let life = daemon.life;
    wake_by(sim, host, turn.wake, false);
    perform_all(sim, host, life, turn.effects);
}

fn perform_all(sim: &mut Simulation, host: Id, life: Life, effects: Vec<Effect>) {
    let mut effects = effects.into_iter();
    while let Some(effect) = effects.as_slice().first() {
        let cued = faults::take_cued(sim, host, effect);
        // A fault strikes just before its cue, or just after.
        let (before, after) =
            if cued.is_some() && sim.chance(50) { (cued, None) } else { (None, cued) };
        before.inspect(|(step, cast)| faults::strike(sim, step, Some(*cast)));
        if sim.machines[host].daemon.as_ref().is_none_or(|daemon| daemon.life != life) {
            return;
        } else if faults::is_paused(sim, host, Fault::PauseDaemon) {
            // A turn ends before the next begins, whatever an earlier daemon left waiting.
            let rest = Happening::Effects(host, life, effects.collect());
            return sim.machines[host].backlog.insert(0, rest);
        }
        effects.next().into_iter().for_each(|effect| perform(sim, host, effect));
        after.inspect(|(step, cast)| faults::strike(sim, step, Some(*cast)));
    }
}

fn perform(sim: &mut Simulation, host: Id, effect: Effect) {
    match effect {
        Effect::ToControls(message) => network::send_up(sim, host, message, false),
        Effect::ToAgent(agent, message) => network::send_down(sim, host, &agent, message),
        Effect::ToGuard(message) => {
            if let ToGuard::LeaseSet(set) = &message {
                sim.machines[host].has_lease = !set.leased_instances.is_empty();
            }
            tell_guard(sim, host, guard::Input::Daemon(message))
        }
        Effect::Roster(roster) => sim.machines[host].roster = roster,
        Effect::Commit(transaction) => store::commit(sim, host, transaction),
        Effect::Perform(task) => drivers::drive(sim, host, *task, false),
        Effect::Switch { attempt, launch_by, task } => {
            devices::switch(sim, host, attempt, launch_by, task)
        }
        Effect::Probe { ticket, task } => devices::probe_device(sim, host, ticket, task),
        // A simulated device accepts any number of sessions, so probes need not be ended.
        Effect::EndProbes => {}
        Effect::Place { ticket, search } => {
            let delay = sim.millis(3);
            let answer = search.run(1);
            if let Err(error) = &answer
                && error.code == Some(ErrorCode::SolverFault)
            {
                sim.violate("hard placement rules hold", error.to_string());
            }
            tell_daemon(sim, host, delay, Input::Placed { ticket, answer });
        }
        Effect::Remember { ticket, memory } => {
            let slow = faults::find(sim, host, |fault| {
                if let Fault::DiskSlow(delay) = fault { Some(delay.0) } else { None }
            });
            let delay = slow.unwrap_or(Duration::from_micros(200));
            let life = daemon_life(sim, host);
            sim.on_host(host, delay, move |world| remember(world, host, life, ticket, memory));
        }
        Effect::Invoke { serial, launch_by, invocation } => {
            programs::invoke(sim, host, serial, launch_by, *invocation)
        }
        Effect::Revoke(serial) => programs::revoke(sim, host, serial),
        Effect::CheckHost(check) => programs::check_host(sim, host, check),
        Effect::Reset(_) => {
            sim.note("truth", format!("{} resets", sim.machines[host].name()));
            sim.reach("a host resets itself");
            power_off(sim, host);
            power_on(sim, host);
        }
        Effect::Reply { ticket, result } => operator::answered(sim, ticket, result),
    }
}

pub fn daemon_life(sim: &Simulation, host: Id) -> Option<Life> {
    sim.machines[host].daemon.as_ref().map(|daemon| daemon.life)
}

fn remember(sim: &mut Simulation, host: Id, life: Option<Life>, ticket: u64, memory: Memory) {
    if daemon_life(sim, host) != life || sim.machines[host].remembered > (life, ticket) {
        return;
    }
    let full = faults::has(sim, host, &Fault::DiskFull);
    if !full {
        (sim.machines[host].memory, sim.machines[host].remembered) = (Some(memory), (life, ticket));
    }
    let result = if full { Err("no space left on the device".to_owned()) } else { Ok(ticket) };
    tell_daemon(sim, host, Duration::ZERO, Input::Remembered(result));
}

fn run_guard(sim: &mut Simulation, host: Id, life: Option<Life>, input: Option<guard::Input>) {
    let mut turn = sim.machines[host].turn(sim.now);
    let machine = &mut sim.machines[host];
    let Some(guard) =
        machine.guard.as_mut().filter(|guard| life.is_none_or(|life| life == guard.life))
    else {
        return;
    };
    match input {
        Some(input) => guard.mind.take(&mut turn, input),
        None if guard.wake > sim.now => return,
        None => {}
    }
    guard.mind.advance(&mut turn);
    wake_by(sim, host, turn.wake, true);
    for effect in turn.effects {
        match effect {
            guard::Effect::Tell(cover) => {
                tell_daemon(sim, host, Duration::ZERO, Input::Guard(cover))
            }
            guard::Effect::ProxyHeartbeats(roster) => {
                sim.machines[host].proxy_roster = roster.map(|roster| *roster)
            }
            guard::Effect::Beat(beat) => {
                sim.reach("a guard beats for its daemon");
                network::send_up(sim, host, Up::Beat(beat), true);
            }
            guard::Effect::Arm(watchdog) => {
                devices::feed_watchdog(sim, host, Some(watchdog.timeout.0));
                tell_guard(sim, host, guard::Input::Armed(watchdog, Ok(())));
            }
            guard::Effect::Feed => devices::feed_watchdog(sim, host, None),
            guard::Effect::Disarm => sim.machines[host].watchdog = None,
            guard::Effect::Perform(task) => {
                sim.reach("a guard stops a service");
                drivers::drive(sim, host, *task, true);
            }
            guard::Effect::Kill => end_daemon(sim, host, false),
            guard::Effect::Revive => {
                sim.reach("a guard restarts its daemon");
                let delay = sim.millis(100);
                sim.on_host(host, delay, move |world| start_daemon(world, host));
            }
            guard::Effect::Exit => end_guard(sim, host),
        }
    }
}
