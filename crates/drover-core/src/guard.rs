//! The guard: a small process that outlives the daemon and owns this host's leases.
//!
//! Invariant: the watchdog is fed only while every instance that relies on it has a lease. An
//! instance stops counting only when the daemon, having verified its stop, drops it from the lease
//! set.
//!
//! While the daemon is away the guard sends heartbeats for it, for `restart_grace` at most.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{Action, Boot, Epoch, Failure, HostName, Task, Watchdog};

use crate::protocol::{
    Ack, Beat, LeaseSet, LeaseStatus, LeaseStatuses, LeasedInstance, Moment, Roster, ToGuard, Turn,
};

/// A service manager gets this long to restart a dead daemon first.
const REVIVE_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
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
    Tell(LeaseStatuses),
    /// Keep links to these control hosts, or to none.
    ProxyHeartbeats(Option<Box<Roster>>),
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

#[derive(Clone)]
struct LeaseState {
    leased_instance: LeasedInstance,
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

#[derive(Clone)]
pub struct Guard {
    boot: Boot,
    started: Moment,
    roster: Roster,
    lease_states: BTreeMap<Epoch, LeaseState>,
    acked: BTreeMap<HostName, Moment>,
    /// The last renewal under an earlier roster. It holds until the new control hosts answer.
    carried: Option<Moment>,
    revoked: Epoch,
    told: Option<LeaseStatuses>,
    armed: Option<Watchdog>,
    /// The last attempt to arm, with its failure once that is known.
    arming: Option<(Watchdog, Option<Failure>)>,
    daemon: Daemon,
    daemon_heard: Moment,
    last_turn: Moment,
    next_revival: Moment,
    is_proxied: bool,
    next_beat: Moment,
    next_feed: Moment,
}

impl Guard {
    pub fn new(boot: Boot, roster: Roster, now: Moment) -> Self {
        Self {
            boot,
            started: now,
            roster,
            lease_states: BTreeMap::new(),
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
            is_proxied: false,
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
            Input::Daemon(ToGuard::LeaseSet(lease_set)) => self.accept(*lease_set),
            Input::Daemon(ToGuard::Ack(from, ack)) | Input::Ack(from, ack) => {
                if ack.boot == self.boot {
                    self.revoked = self.revoked.max(ack.revoked);
                    let acked = self.acked.entry(from).or_default();
                    *acked = ack.sent.max(*acked);
                }
            }
            Input::Daemon(ToGuard::Pulse) => {}
            Input::Daemon(ToGuard::Leaving) => self.daemon = Daemon::Left,
            Input::DaemonConnected => {
                self.daemon = Daemon::Connected;
                self.told = None;
            }
            Input::DaemonGone if self.daemon == Daemon::Left => {}
            Input::DaemonGone => {
                self.daemon = Daemon::Gone;
                self.next_revival = turn.now + REVIVE_AFTER;
            }
            Input::Armed(watchdog, Ok(())) => {
                self.armed = Some(watchdog);
                self.arming = None;
            }
            Input::Armed(watchdog, Err(failure)) => self.arming = Some((watchdog, Some(failure))),
            Input::Performed(epoch) => {
                if let Some(lease_state) = self.lease_states.get_mut(&epoch) {
                    lease_state.stopping = false;
                    lease_state.to_stop = lease_state.to_stop.saturating_sub(1);
                }
            }
        }
    }

    fn accept(&mut self, lease_set: LeaseSet) {
        self.carried = self.renewed();
        self.roster = lease_set.roster;
        let mut before = std::mem::take(&mut self.lease_states);
        for mut leased_instance in lease_set.leased_instances {
            let epoch = leased_instance.order.epoch;
            let to_stop = leased_instance.order.resources.len();
            let lease_state = match before.remove(&epoch) {
                Some(lease_state) => {
                    leased_instance.covered |= lease_state.leased_instance.covered;
                    LeaseState { leased_instance, ..lease_state }
                }
                None => LeaseState { leased_instance, lapsed: false, to_stop, stopping: false },
            };
            self.lease_states.insert(epoch, lease_state);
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
        // A new guard counts from its own start until the first renewal, and feeds no watchdog for
        // a covered instance meanwhile.
        let renewed = self.renewed().unwrap_or(self.started);
        for (epoch, lease_state) in &mut self.lease_states {
            let Some(lease) = &lease_state.leased_instance.order.lease else { continue };
            lease_state.lapsed |= *epoch <= self.revoked
                || (lease_state.leased_instance.covered && turn.reached(renewed + lease.length.0));
        }
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>) {
        self.mark_lapses(turn);
        self.keep_watchdog(turn);
        self.cover(turn);
        let patience = self.roster.beat() * 2;
        if turn.now.since(std::mem::replace(&mut self.last_turn, turn.now)) > patience * 2 {
            // The whole host was paused, so the daemon's silence does not mean that it hangs.
            self.daemon_heard = turn.now;
        }
        let away = self.daemon != Daemon::Connected || turn.reached(self.daemon_heard + patience);
        let grace = self.roster.settings.restart_grace();
        let proxy = away && !turn.reached(self.daemon_heard + grace);
        if std::mem::replace(&mut self.is_proxied, proxy) != proxy {
            turn.emit(Effect::ProxyHeartbeats(proxy.then(|| self.roster.clone().into())));
        }
        if !away {
            return;
        }
        if turn.every(self.roster.beat() / 2, &mut self.next_beat) && proxy {
            let boot = self.boot.clone();
            let lease = !self.lease_states.is_empty();
            turn.emit(Effect::Beat(Beat { boot, sent: turn.now, lease, daemon: None }));
        }
        self.stop_lapsed(turn);
        let idle = self.armed.is_none()
            && self.lease_states.values().all(|c| !c.leased_instance.covered || c.to_stop == 0);
        match self.daemon {
            Daemon::Left if !proxy && idle => turn.emit(Effect::Exit),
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

    fn is_current(&self, now: Moment, lease_state: &LeaseState) -> bool {
        let end = self
            .renewed()
            .zip(lease_state.leased_instance.order.lease.as_ref())
            .map(|(at, lease)| at + lease.length.0);
        !lease_state.lapsed && end.is_some_and(|end| now < end)
    }

    fn keep_watchdog(&mut self, turn: &mut Turn<Effect>) {
        let relying = || {
            self.lease_states
                .values()
                .filter_map(|lease_state| Some((lease_state, watchdog_of(lease_state)?)))
        };
        if relying().any(|(lease_state, _)| {
            lease_state.leased_instance.covered && !self.is_current(turn.now, lease_state)
        }) {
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
        let lease_status = |lease_state: &LeaseState| {
            let armed = |wanted: &Watchdog| {
                self.armed.as_ref().is_some_and(|armed| armed.timeout <= wanted.timeout)
            };
            if lease_state.lapsed {
                Some(LeaseStatus::Lapsed)
            } else if !watchdog_of(lease_state).is_none_or(armed) {
                self.arming.as_ref()?.1.clone().map(LeaseStatus::Unarmed)
            } else {
                lease_state
                    .leased_instance
                    .order
                    .lease
                    .clone()
                    .filter(|_| self.is_current(turn.now, lease_state))
                    .map(LeaseStatus::Covered)
            }
        };
        let cover: LeaseStatuses = self
            .lease_states
            .iter()
            .filter_map(|(epoch, lease_state)| Some((*epoch, lease_status(lease_state)?)))
            .collect();
        for (epoch, lease_status) in &cover {
            if let (Some(lease_state), LeaseStatus::Covered(_)) =
                (self.lease_states.get_mut(epoch), lease_status)
            {
                lease_state.leased_instance.covered = true;
            }
        }
        if self.told.as_ref() != Some(&cover) {
            self.told = Some(cover.clone());
            turn.emit(Effect::Tell(cover));
        }
    }

    fn stop_lapsed(&mut self, turn: &mut Turn<Effect>) {
        for lease_state in self
            .lease_states
            .values_mut()
            .filter(|lease_state| lease_state.lapsed && !lease_state.stopping)
        {
            let order = &lease_state.leased_instance.order;
            if let Some(index) = lease_state.to_stop.min(order.resources.len()).checked_sub(1) {
                turn.emit(Effect::Perform(order.task(index, Action::Stop)));
                lease_state.stopping = true;
            }
        }
    }
}

fn watchdog_of(lease_state: &LeaseState) -> Option<&Watchdog> {
    lease_state.leased_instance.order.lease.as_ref()?.watchdog.as_deref()
}
