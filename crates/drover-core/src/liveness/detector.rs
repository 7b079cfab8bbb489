//! Tracks which hosts are alive, by a majority of control hosts. Every control host runs this.
//!
//! Invariant: silence counts only while this host was itself running and in touch with a majority.
//! A lost host is not necessarily off: `reconcile::fence` gets the proof of that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use drover_model::{Boot, Epoch, HostName, HostState};
use serde::{Deserialize, Serialize};

use super::session::HostSession;
use super::watchlist::Watchlist;
use crate::effect::Effect;
use crate::protocol::{Down, Moment, Phase, Revision, Turn, Up, Votes};
use crate::schedule::SharedHashMap;
use crate::state::{ClusterState, Dirty};

/// When this many hosts come back together, the others may be on their way too.
const WAVE: usize = 20;
/// The longest extension, in multiples of `fail_after`. Flapping links must not put a takeover off
/// for ever.
const LONGEST_WAVE: u32 = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct FailureDetector {
    pub me: HostName,
    pub sessions: SharedHashMap<HostName, Arc<HostSession>>,
    /// The latest votes of each control host, and when they came.
    pub(super) votes: BTreeMap<HostName, (Votes, Moment)>,
    pub(super) fail_after: Duration,
    pub(super) started: Moment,
    pub(super) listening_since: Moment,
    /// Until then, hosts may still send heartbeats at the pace of an earlier `fail_after`.
    old_pace_until: Moment,
    last_turn: Moment,
    /// A majority of control hosts, this one included, are in touch.
    pub connected: bool,
    /// The current term, and when its leader was last heard leading.
    pub(super) leader_heard: (Revision, Moment),
    /// A majority miss the leader.
    pub leaderless: bool,
    pub(super) missing: BTreeSet<HostName>,
    /// When the last hosts that had been silent were heard again.
    returns: VecDeque<Moment>,
    pub(super) next_scan: Moment,
    pub lost: BTreeSet<HostName>,
    /// Lost hosts that vanished along with most others, and are left alone for now.
    pub held: BTreeSet<HostName>,
    pub hold_ended: Moment,
    /// All hosts may have been off, and those that are not back yet get time to boot.
    pub rejoining: bool,
    /// Hosts where a resource has failed to stop.
    pub stuck: BTreeSet<HostName>,
    /// For each revoked lease: when this host's last acknowledgement of it expires.
    pub(super) ack_expiries: BTreeMap<HostName, (Epoch, Moment)>,
    /// For each revoked lease: when a majority were first known to have let it expire.
    pub leases_ended: BTreeMap<HostName, (Epoch, Moment)>,
    pub(super) watchlist: Watchlist,
    pub(super) tally_due: Moment,
    pub(super) next_vote: Moment,
}

impl FailureDetector {
    pub fn new(me: HostName, fail_after: Duration, now: Moment) -> Self {
        Self {
            me,
            sessions: SharedHashMap::default(),
            votes: BTreeMap::new(),
            fail_after,
            started: now,
            listening_since: now,
            old_pace_until: now,
            last_turn: now,
            connected: false,
            leader_heard: (0, now),
            leaderless: false,
            missing: BTreeSet::new(),
            returns: VecDeque::new(),
            next_scan: now,
            lost: BTreeSet::new(),
            held: BTreeSet::new(),
            hold_ended: Moment::default(),
            rejoining: true,
            stuck: BTreeSet::new(),
            ack_expiries: BTreeMap::new(),
            leases_ended: BTreeMap::new(),
            watchlist: Watchlist::default(),
            tally_due: now,
            next_vote: now,
        }
    }

    pub fn host_state(&self, state: &ClusterState, host: &HostName, now: Moment) -> HostState {
        match state.fences.get(host) {
            Some(fence) if fence.proof.is_some() => HostState::Fenced,
            Some(_) => HostState::Fencing,
            None if self.lost.contains(host) => HostState::Lost,
            None => {
                match self.sessions.get(host).filter(|session| self.is_recent(session.heard, now)) {
                    Some(session) if session.is_reporting() => HostState::Up,
                    Some(_) => HostState::Restarting,
                    None => HostState::Silent,
                }
            }
        }
    }

    pub fn hears(&self, host: &HostName, now: Moment) -> bool {
        self.is_recent(self.heard(host), now)
    }

    pub(super) fn is_recent(&self, heard: Option<Moment>, now: Moment) -> bool {
        heard.is_some_and(|heard| now.since(heard) < self.fail_after / 2)
    }

    pub fn heard(&self, host: &HostName) -> Option<Moment> {
        self.sessions.get(host)?.heard
    }

    pub fn boot(&self, host: &HostName) -> Option<&Boot> {
        self.sessions.get(host)?.boot.as_ref()
    }

    /// Whether that boot of the host is still heard.
    pub fn hears_boot(&self, host: &HostName, boot: Option<&Boot>, now: Moment) -> bool {
        self.hears(host, now) && self.boot(host) == boot
    }

    /// Whether that boot has sent a heartbeat since `moment`. One already in flight does not count.
    pub fn ran_after(&self, host: &HostName, boot: Option<&Boot>, moment: Moment) -> bool {
        self.sessions.get(host).is_some_and(|session| {
            session.boot.as_ref() == boot
                && session.heard.is_some()
                && session.last_sent > moment + self.fail_after / 20
        })
    }

    /// Whether the host is not yet back from a cold start, and still has time.
    pub fn awaits(&self, host: &HostName) -> bool {
        self.rejoining && self.heard(host).is_none()
    }

    /// When the silence that counts against the host began.
    pub fn silent_since(&self, host: &HostName) -> Moment {
        let session = self
            .sessions
            .get(host)
            .map(|session| session.heard_directly.unwrap_or(session.expected));
        session.unwrap_or(self.last_turn).max(self.listening_since)
    }

    /// When a silence that began at `since` becomes too long. Thousands of hosts that lose their
    /// links at once take a while to reconnect, so a host gets longer while many others are coming
    /// back.
    pub(super) fn deadline(&self, since: Moment) -> Moment {
        let wave = self.returns.front().filter(|_| self.returns.len() == WAVE);
        let longest = since + self.fail_after * LONGEST_WAVE;
        let since = wave.map_or(since, |began| since.max(*began).min(longest));
        self.old_pace_until.max(since + self.fail_after)
    }

    /// A host may learn of a shorter `fail_after` only from the answer to its next heartbeat, so it
    /// gets the time of two at the old pace.
    pub(super) fn set_fail_after(&mut self, fail_after: Duration, now: Moment) {
        let old = std::mem::replace(&mut self.fail_after, fail_after);
        self.old_pace_until = self.old_pace_until.max(now + old * 2 / 5);
    }

    fn note_return(&mut self, host: &HostName, now: Moment) {
        if !self.hears(host, now) {
            self.returns.push_back(now);
            self.returns.drain(..self.returns.len().saturating_sub(WAVE));
        }
    }

    /// Restarts the timers if this host was itself paused. Call this before anything else in a
    /// turn.
    pub fn notice_pause(&mut self, now: Moment) {
        if now.since(std::mem::replace(&mut self.last_turn, now)) > self.fail_after / 3 {
            self.restart_timers(now);
        }
    }

    pub(super) fn restart_timers(&mut self, now: Moment) {
        self.listening_since = now;
        self.tally_due = now;
        self.missing.clear();
    }

    pub fn take(
        &mut self,
        turn: &mut Turn<Effect>,
        state: Option<&ClusterState>,
        heard: Heard,
        dirty: &mut Dirty,
    ) {
        let now = turn.now;
        let Heard { from, link, relayed, message } = heard;
        // A quick reboot may change nothing but the boot.
        let standing = |detector: &Self, state: &ClusterState| {
            (
                detector.host_state(state, &from, now),
                detector.sessions.get(&from).and_then(|session| session.boot.clone()),
            )
        };
        let before = state.map(|state| standing(self, state));
        if let Up::Beat(_) = message {
            self.note_return(&from, now);
        }
        let session = self.sessions.entry(from.clone());
        let session = Arc::make_mut(session.or_insert_with(|| HostSession::new(now).into()));
        match message {
            Up::Beat(beat) => {
                if session.beat(now, link, &beat) {
                    turn.emit(Effect::ToAgent(from.clone(), Down::Resync));
                }
                let is_behind = |state: &&ClusterState| {
                    beat.daemon.as_ref().is_some_and(|progress| {
                        progress.roster.is_some_and(|known| known < state.roster_revision)
                            || progress.orders < state.head.incarnation.0
                    })
                };
                if let Some(state) = state.filter(is_behind)
                    && let Some(roster) = state.roster.clone()
                {
                    turn.emit(Effect::ToAgent(
                        from.clone(),
                        Down::Roster(state.revision, roster.into()),
                    ));
                }
                if !relayed {
                    session.heard_directly = Some(now);
                    if self.missing.remove(&from) {
                        self.tally_due = now;
                    }
                    self.acknowledge(turn, state, &from, beat);
                }
            }
            Up::Report(report) => {
                let is_news = (&report.conditions, &report.answers, &report.account)
                    != (&session.conditions, &session.answers, &session.account)
                    || (report.facts.is_some()
                        && session.has_reported()
                        && (report.format, &report.addresses)
                            != (session.format, &session.addresses));
                dirty.hosts.extend(is_news.then(|| from.clone()));
                session.report(report, dirty);
                if session.observations.values().any(|seen| seen.phase == Phase::Stuck) {
                    self.stuck.insert(from.clone())
                } else {
                    self.stuck.remove(&from)
                };
            }
            Up::Votes(_) if from == self.me || relayed => {}
            Up::Votes(votes) => {
                if votes.leads == Some(self.leader_heard.0) {
                    self.leader_heard.1 = now;
                }
                self.votes.insert(from.clone(), (votes, now));
                self.tally_due = now;
            }
        }
        if self.sessions.get(&from).is_some_and(|session| !session.is_reporting()) {
            self.watchlist.add(&from);
        }
        if let Some(state) = state.filter(|state| before != Some(standing(self, state))) {
            state.mark_host_dirty(&from, dirty);
        }
    }

    pub(super) fn forget(&mut self, host: &HostName) {
        self.sessions.remove(host);
        self.votes.remove(host);
        self.ack_expiries.remove(host);
        self.leases_ended.remove(host);
        for set in [&mut self.missing, &mut self.lost, &mut self.held, &mut self.stuck] {
            set.remove(host);
        }
    }
}

pub struct Heard {
    pub from: HostName,
    pub link: Option<IpAddr>,
    /// Another control host has passed the message on.
    pub relayed: bool,
    pub message: Up,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wave_of_returning_hosts_puts_a_deadline_off_but_not_for_ever() {
        let at = |seconds| Moment(Duration::from_secs(seconds));
        let mut detector =
            FailureDetector::new("me".parse().unwrap(), Duration::from_secs(10), at(0));
        let mut deadline_after = |returns, now| {
            (0..returns).for_each(|_| detector.note_return(&"other".parse().unwrap(), at(now)));
            detector.deadline(at(100))
        };
        assert_eq!(deadline_after(WAVE - 1, 105), at(110));
        assert_eq!(deadline_after(1, 106), at(115));
        assert_eq!(deadline_after(WAVE, 999), at(210));
    }

    #[test]
    fn a_host_is_not_missed_between_two_heartbeats_of_an_earlier_pace() {
        let at = |seconds| Moment(Duration::from_secs(seconds));
        let mut detector =
            FailureDetector::new("me".parse().unwrap(), Duration::from_secs(60), at(0));
        detector.set_fail_after(Duration::from_secs(3), at(100));
        assert_eq!([100, 130].map(|since| detector.deadline(at(since))), [at(124), at(133)]);
    }
}
