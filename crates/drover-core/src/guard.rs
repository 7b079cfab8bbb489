//! The guard: a small process that outlives the daemon and owns this host's leases.
//!
//! Invariant: the watchdog is fed only while every instance that relies on it has a lease. An
//! instance stops counting only when the daemon, having verified its stop, drops it from the duty.
//!
//! While the daemon is away the guard beats for it, for `restart_grace` at most.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{Action, Boot, Epoch, Failure, HostName, Task, Watchdog};

use crate::protocol::{Ack, Beat, Cover, Covering, Duty, Moment, Roster, ToGuard, Turn, Ward};

/// A service manager gets this long to restart a dead daemon first.
const REVIVE_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Input {
    Daemon(ToGuard),
    DaemonConnected,
    DaemonGone,
    /// An answer to the guard's own heartbeat.
    Ack(HostName, Ack),
    Armed(Watchdog, Result<(), Failure>),
    /// A stop has ended, well or not: one stuck resource must not keep the others alive.
    Performed(Epoch),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Tell(Cover),
    /// Keep links to these control hosts, or to none.
    StandIn(Option<Roster>),
    Beat(Beat),
    Arm(Watchdog),
    Feed,
    Disarm,
    Perform(Box<Task>),
    /// End the daemon, which hangs.
    Kill,
    /// Start a daemon.
    Revive,
    Exit,
}

struct Charge {
    ward: Ward,
    lapsed: bool,
    /// Resources that the guard has yet to stop, should the daemon be away.
    to_stop: usize,
    stopping: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Daemon {
    Connected,
    Gone,
    Left,
}

pub struct Guard {
    boot: Boot,
    started: Moment,
    roster: Roster,
    charges: BTreeMap<Epoch, Charge>,
    acked: BTreeMap<HostName, Moment>,
    /// The last renewal by an earlier roster, which holds until the new one has answered.
    carried: Option<Moment>,
    revoked: Epoch,
    told: Option<Cover>,
    armed: Option<Watchdog>,
    /// The last attempt to arm, with its failure once that is known.
    arming: Option<(Watchdog, Option<Failure>)>,
    daemon: Daemon,
    daemon_heard: Moment,
    last_turn: Moment,
    next_revival: Moment,
    standing_in: bool,
    next_beat: Moment,
    next_feed: Moment,
}

impl Guard {
    pub fn new(boot: Boot, roster: Roster, now: Moment) -> Self {
        Self {
            boot,
            started: now,
            roster,
            charges: BTreeMap::new(),
            acked: BTreeMap::new(),
            carried: None,
            revoked: Epoch::default(),
            told: None,
            armed: None,
            arming: None,
            daemon: Daemon::Connected,
            daemon_heard: now,
            last_turn: now,
            next_revival: now,
            standing_in: false,
            next_beat: now,
            next_feed: now,
        }
    }

    pub fn take(&mut self, turn: &mut Turn<Effect>, input: Input) {
        // A late renewal must not hide that the lease had already ended.
        self.mark_lapses(turn);
        if matches!(input, Input::Daemon(_) | Input::DaemonConnected) {
            self.daemon_heard = turn.now;
        }
        match input {
            Input::Daemon(ToGuard::Duty(duty)) => self.accept(duty),
            Input::Daemon(ToGuard::Ack(from, ack)) | Input::Ack(from, ack) => {
                if ack.boot == self.boot {
                    self.revoked = self.revoked.max(ack.revoked);
                    let acked = self.acked.entry(from).or_default();
                    *acked = ack.sent.max(*acked);
                }
            }
            Input::Daemon(ToGuard::Pulse) => {}
            Input::Daemon(ToGuard::Leaving) => self.daemon = Daemon::Left,
            Input::DaemonConnected => (self.daemon, self.told) = (Daemon::Connected, None),
            Input::DaemonGone if self.daemon == Daemon::Left => {}
            Input::DaemonGone => {
                (self.daemon, self.next_revival) = (Daemon::Gone, turn.now + REVIVE_AFTER)
            }
            Input::Armed(watchdog, Ok(())) => (self.armed, self.arming) = (Some(watchdog), None),
            Input::Armed(watchdog, Err(failure)) => self.arming = Some((watchdog, Some(failure))),
            Input::Performed(epoch) => {
                if let Some(charge) = self.charges.get_mut(&epoch) {
                    (charge.stopping, charge.to_stop) = (false, charge.to_stop.saturating_sub(1));
                }
            }
        }
    }

    fn accept(&mut self, duty: Duty) {
        (self.carried, self.roster) = (self.renewed(), duty.roster);
        let mut before = std::mem::take(&mut self.charges);
        for mut ward in duty.wards {
            let (epoch, to_stop) = (ward.order.epoch, ward.order.resources.len());
            let charge = match before.remove(&epoch) {
                Some(charge) => {
                    ward.covered |= charge.ward.covered;
                    Charge { ward, ..charge }
                }
                None => Charge { ward, lapsed: false, to_stop, stopping: false },
            };
            self.charges.insert(epoch, charge);
        }
    }

    /// When the latest heartbeat that a majority acknowledged was sent.
    fn renewed(&self) -> Option<Moment> {
        let controls = self.roster.controls.iter();
        let mut sent: Vec<Moment> =
            controls.filter_map(|peer| self.acked.get(&peer.name).copied()).collect();
        sent.sort_unstable();
        sent.into_iter().nth_back(self.roster.majority() - 1).max(self.carried)
    }

    fn mark_lapses(&mut self, turn: &mut Turn<Effect>) {
        // A new guard that knows of no renewal yet gives one a chance, but feeds nothing meanwhile.
        let renewed = self.renewed().unwrap_or(self.started);
        for (epoch, charge) in &mut self.charges {
            let Some(lease) = &charge.ward.order.lease else { continue };
            charge.lapsed |= *epoch <= self.revoked
                || (charge.ward.covered && turn.reached(renewed + lease.length.0));
        }
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>) {
        self.mark_lapses(turn);
        self.keep_watchdog(turn);
        self.cover(turn);
        let patience = self.roster.beat() * 2;
        if turn.now.since(std::mem::replace(&mut self.last_turn, turn.now)) > patience * 2 {
            // The whole host was paused, which says nothing against the daemon.
            self.daemon_heard = turn.now;
        }
        let away = self.daemon != Daemon::Connected || turn.reached(self.daemon_heard + patience);
        let grace = self.roster.settings.restart_grace();
        let stand_in = away && !turn.reached(self.daemon_heard + grace);
        if std::mem::replace(&mut self.standing_in, stand_in) != stand_in {
            turn.emit(Effect::StandIn(stand_in.then(|| self.roster.clone())));
        }
        if !away {
            return;
        }
        if turn.every(self.roster.beat() / 2, &mut self.next_beat) && stand_in {
            let (boot, lease) = (self.boot.clone(), !self.charges.is_empty());
            turn.emit(Effect::Beat(Beat { boot, sent: turn.now, lease, daemon: None }));
        }
        self.stop_lapsed(turn);
        let idle = self.armed.is_none()
            && self.charges.values().all(|c| !c.ward.covered || c.to_stop == 0);
        match self.daemon {
            Daemon::Left if !stand_in && idle => turn.emit(Effect::Exit),
            Daemon::Left => {}
            Daemon::Connected if turn.now < self.daemon_heard + grace / 2 => {}
            Daemon::Connected | Daemon::Gone => {
                if turn.reached(self.next_revival) {
                    self.next_revival = turn.now + REVIVE_AFTER * 5;
                    turn.emit(if self.daemon == Daemon::Gone {
                        Effect::Revive
                    } else {
                        Effect::Kill
                    });
                }
            }
        }
    }

    fn is_current(&self, now: Moment, charge: &Charge) -> bool {
        let end = self
            .renewed()
            .zip(charge.ward.order.lease.as_ref())
            .map(|(at, lease)| at + lease.length.0);
        !charge.lapsed && end.is_some_and(|end| now < end)
    }

    fn keep_watchdog(&mut self, turn: &mut Turn<Effect>) {
        let relying =
            || self.charges.values().filter_map(|charge| Some((charge, watchdog_of(charge)?)));
        if relying().any(|(charge, _)| charge.ward.covered && !self.is_current(turn.now, charge)) {
            return;
        }
        let Some(wanted) =
            relying().map(|(_, watchdog)| watchdog).min_by_key(|w| w.timeout).cloned()
        else {
            self.arming = None;
            if self.armed.take().is_some() {
                turn.emit(Effect::Disarm);
            }
            return;
        };
        let due = turn.every(wanted.timeout.0 / 4, &mut self.next_feed);
        if due && self.armed.is_some() {
            turn.emit(Effect::Feed);
        }
        let tried = self
            .arming
            .as_ref()
            .is_some_and(|(tried, failure)| *tried == wanted && !(due && failure.is_some()));
        if self.armed.as_ref() != Some(&wanted) && !tried {
            self.arming = Some((wanted.clone(), None));
            turn.emit(Effect::Arm(wanted));
        }
    }

    fn cover(&mut self, turn: &mut Turn<Effect>) {
        let covering = |charge: &Charge| {
            let armed = |wanted: &Watchdog| {
                self.armed.as_ref().is_some_and(|armed| armed.timeout <= wanted.timeout)
            };
            if charge.lapsed {
                Some(Covering::Lapsed)
            } else if !watchdog_of(charge).is_none_or(armed) {
                self.arming.as_ref()?.1.clone().map(Covering::Unarmed)
            } else {
                charge
                    .ward
                    .order
                    .lease
                    .clone()
                    .filter(|_| self.is_current(turn.now, charge))
                    .map(Covering::Covered)
            }
        };
        let cover: Cover = self
            .charges
            .iter()
            .filter_map(|(epoch, charge)| Some((*epoch, covering(charge)?)))
            .collect();
        for (epoch, covering) in &cover {
            if let (Some(charge), Covering::Covered(_)) = (self.charges.get_mut(epoch), covering) {
                charge.ward.covered = true;
            }
        }
        if self.told.as_ref() != Some(&cover) {
            self.told = Some(cover.clone());
            turn.emit(Effect::Tell(cover));
        }
    }

    fn stop_lapsed(&mut self, turn: &mut Turn<Effect>) {
        for charge in self.charges.values_mut().filter(|charge| charge.lapsed && !charge.stopping) {
            let order = &charge.ward.order;
            if let Some(index) = charge.to_stop.min(order.resources.len()).checked_sub(1) {
                turn.emit(Effect::Perform(order.task(index, Action::Stop)));
                charge.stopping = true;
            }
        }
    }
}

fn watchdog_of(charge: &Charge) -> Option<&Watchdog> {
    charge.ward.order.lease.as_ref()?.watchdog.as_ref()
}
