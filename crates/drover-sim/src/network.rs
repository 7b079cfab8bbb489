//! Messages between hosts. It is worse than the TCP that carries them for real: a message may be
//! repeated, overtaken, or delivered to a later daemon, even after a reboot.

use std::time::Duration;

use drover_core::{Down, Input, Orders, Up, Want, guard};
use drover_model::HostName;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Fault;
use crate::simulation::{Happening, Id, Simulation};

pub type Garble = Box<dyn FnMut(&mut serde_json::Value)>;

impl Simulation<'_> {
    /// A message that no longer parses is not garbled.
    fn garbled<T: Serialize + DeserializeOwned>(&mut self, message: T) -> T {
        let Some(garble) = &mut self.garble else { return message };
        let mut json = serde_json::to_value(&message).unwrap_or_default();
        garble(&mut json);
        serde_json::from_value(json).unwrap_or(message)
    }

    pub fn is_cut(&self, from: Id, to: Id) -> bool {
        from != to
            && self.active.iter().any(|active| {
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
    fn arrivals(&mut self, from: Id, to: Id) -> [Option<Duration>; 2] {
        let (mut lose, mut duplicate, mut delay) = (0, 0, Duration::ZERO);
        for active in self.active.iter().filter(|active| active.covers(from) || active.covers(to)) {
            match active.fault {
                Fault::Lose { percent } => lose = lose.max(percent),
                Fault::Duplicate { percent } => duplicate = duplicate.max(percent),
                Fault::Delay(most) => delay = delay.max(most.0),
                _ => {}
            }
        }
        if !self.machines[to].powered || self.is_cut(from, to) || (lose > 0 && self.chance(lose)) {
            return [None; 2];
        }
        let twice = duplicate > 0 && self.chance(duplicate);
        // Most messages get through at once, so that the late ones are overtaken.
        let mut travel = |copy: bool| {
            let late = !delay.is_zero() && (copy || self.chance(30));
            Duration::from_micros(300) + if late { self.up_to(delay) } else { Duration::ZERO }
        };
        let arrivals = [Some(travel(false)), twice.then(|| travel(true))];
        self.last_arrival = arrivals
            .iter()
            .flatten()
            .map(|travel| self.now + *travel)
            .fold(self.last_arrival, Duration::max);
        arrivals
    }

    pub fn send_up(&mut self, from: Id, message: Up, from_guard: bool) {
        let machine = &self.machines[from];
        let (name, link) = (machine.name().clone(), machine.member.peer.addresses.first().copied());
        if machine.member.role.votes() && !from_guard {
            self.tell_daemon(
                from,
                Duration::ZERO,
                Input::Up { from: name.clone(), link: None, message: message.clone() },
            );
        }
        let message = self.garbled(message);
        for index in 0.. {
            let machine = &self.machines[from];
            let roster = if from_guard { machine.stand_in.as_ref() } else { Some(&machine.roster) };
            let Some(to) = roster
                .and_then(|roster| roster.controls.get(index))
                .and_then(|control| self.ids.get(&control.name).copied())
            else {
                return;
            };
            for delay in
                if to == from { [None; 2] } else { self.arrivals(from, to) }.into_iter().flatten()
            {
                let input = Input::Up { from: name.clone(), link, message: message.clone() };
                self.schedule(delay, Happening::Daemon(to, None, Box::new(input)));
            }
        }
    }

    pub fn send_down(&mut self, from: Id, agent: &HostName, message: Down) {
        let (name, to) = (self.machines[from].name().clone(), self.ids[agent]);
        if to == from {
            return self.tell_daemon(to, Duration::ZERO, Input::Down { from: name, message });
        }
        let message = self.garbled(message);
        for delay in self.arrivals(from, to).into_iter().flatten() {
            if let (Down::Ack(ack), Some(_)) = (&message, &self.machines[to].stand_in) {
                self.schedule(
                    delay,
                    Happening::Guard(
                        to,
                        None,
                        Box::new(guard::Input::Ack(name.clone(), ack.clone())),
                    ),
                );
            }
            let input = Input::Down { from: name.clone(), message: message.clone() };
            self.schedule(delay, Happening::Daemon(to, None, Box::new(input)));
        }
    }

    pub fn watch_orders(&mut self, host: Id, orders: &Orders) {
        let (boot, newest) = (self.machines[host].boot_id(), self.machines[host].newest_orders);
        self.machines[host].newest_orders = newest.max(orders.revision);
        if orders.revision < newest {
            self.reach("orders arrive after newer ones");
        }
        if orders
            .orders
            .iter()
            .any(|order| matches!(&order.want, Want::Run(named) if *named != boot))
        {
            self.reach("an order names an earlier boot");
        }
    }
}
