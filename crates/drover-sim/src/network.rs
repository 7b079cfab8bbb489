//! Messages between hosts. It is worse than the TCP that carries them for real: a message may be
//! repeated, overtaken, or delivered to a later daemon, even after a reboot.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use drover_core::{Down, Input, Orders, Up, Want, guard};
use drover_model::HostName;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::simulation::{Happening, Id, Simulation};
use crate::{Fault, machine};

pub type Garble = Arc<Mutex<dyn FnMut(&mut serde_json::Value) + Send>>;

/// Garbles a message if the run asks for that. If the result does not parse, the original is used.
fn garbled<T: Serialize + DeserializeOwned>(sim: &Simulation, message: T) -> T {
    let Some(Ok(mut garble)) = sim.garble.as_ref().map(|garble| garble.lock()) else {
        return message;
    };
    let mut json = serde_json::to_value(&message).unwrap_or_default();
    garble(&mut json);
    serde_json::from_value(json).unwrap_or(message)
}

/// The host that an order names. Only a garbled order may name one that does not exist.
pub fn host_named(sim: &Simulation, name: &HostName) -> Option<Id> {
    let host = sim.ids.get(name).copied();
    assert!(host.is_some() || sim.garble.is_some(), "an order names {name}, which does not exist");
    host
}

pub fn is_cut(sim: &Simulation, from: Id, to: Id) -> bool {
    from != to
        && sim.active.iter().any(|active| {
            let joins =
                |host, peer| active.covers(host) && active.peer.is_none_or(|only| only == peer);
            match active.fault {
                Fault::Cut | Fault::Sever => joins(from, to) || joins(to, from),
                Fault::Mute => joins(from, to),
                Fault::Deafen => joins(to, from),
                _ => false,
            }
        })
}

/// When each copy of a message arrives.
fn arrivals(sim: &mut Simulation, from: Id, to: Id) -> [Option<Duration>; 2] {
    let mut lose = 0;
    let mut duplicate = 0;
    let mut delay = Duration::ZERO;
    for active in sim.active.iter().filter(|active| active.covers(from) || active.covers(to)) {
        match active.fault {
            Fault::Lose { percent } => lose = lose.max(percent),
            Fault::Duplicate { percent } => duplicate = duplicate.max(percent),
            Fault::Delay(most) => delay = delay.max(most.0),
            _ => {}
        }
    }
    if !sim.machines[to].powered || is_cut(sim, from, to) || (lose > 0 && sim.chance(lose)) {
        return [None; 2];
    }
    let twice = duplicate > 0 && sim.chance(duplicate);
    // Most messages get through at once, so that the late ones are overtaken.
    let mut travel = |copy: bool| {
        let late = !delay.is_zero() && (copy || sim.chance(30));
        Duration::from_micros(300) + if late { sim.up_to(delay) } else { Duration::ZERO }
    };
    let arrivals = [Some(travel(false)), twice.then(|| travel(true))];
    sim.last_arrival = arrivals
        .iter()
        .flatten()
        .map(|travel| sim.now + *travel)
        .fold(sim.last_arrival, Duration::max);
    arrivals
}

pub fn send_up(sim: &mut Simulation, from: Id, message: Up, from_guard: bool) {
    let machine = &sim.machines[from];
    let name = machine.name().clone();
    let link = machine.member.peer.addresses.first().copied();
    if machine.member.role.votes() && !from_guard {
        machine::tell_daemon(
            sim,
            from,
            Duration::ZERO,
            Input::Up { from: name.clone(), link: None, message: message.clone() },
        );
    }
    let message = garbled(sim, message);
    for index in 0.. {
        let machine = &sim.machines[from];
        let roster = if from_guard { machine.proxy_roster.as_ref() } else { Some(&machine.roster) };
        let Some(to) = roster
            .and_then(|roster| roster.controls.get(index))
            .and_then(|control| sim.ids.get(&control.name).copied())
        else {
            return;
        };
        for delay in
            if to == from { [None; 2] } else { arrivals(sim, from, to) }.into_iter().flatten()
        {
            let input = Input::Up { from: name.clone(), link, message: message.clone() };
            sim.schedule(delay, Happening::Daemon(to, None, Box::new(input)));
        }
    }
}

pub fn send_down(sim: &mut Simulation, from: Id, agent: &HostName, message: Down) {
    let name = sim.machines[from].name().clone();
    // A garbled relay may name any host, and a daemon has no link to one that does not exist.
    let Some(&to) = sim.ids.get(agent) else { return };
    if to == from {
        return machine::tell_daemon(sim, to, Duration::ZERO, Input::Down { from: name, message });
    }
    let message = garbled(sim, message);
    for delay in arrivals(sim, from, to).into_iter().flatten() {
        if let (Down::Ack(ack), Some(_)) = (&message, &sim.machines[to].proxy_roster) {
            sim.schedule(
                delay,
                Happening::Guard(to, None, Box::new(guard::Input::Ack(name.clone(), ack.clone()))),
            );
        }
        let input = Input::Down { from: name.clone(), message: message.clone() };
        sim.schedule(delay, Happening::Daemon(to, None, Box::new(input)));
    }
}

pub fn watch_orders(sim: &mut Simulation, host: Id, orders: &Orders) {
    let boot = sim.machines[host].boot_id();
    let newest = sim.machines[host].newest_orders;
    sim.machines[host].newest_orders = newest.max(orders.revision);
    if orders.revision < newest {
        sim.reach("orders arrive after newer ones");
    }
    if orders.orders.iter().any(|order| matches!(&order.want, Want::Run(named) if *named != boot)) {
        sim.reach("an order names an earlier boot");
    }
}
