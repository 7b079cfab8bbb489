//! Casts this host's votes on missing hosts and on the leader, and counts those of all control
//! hosts.

use std::collections::BTreeSet;

use drover_model::HostName;

use super::detector::FailureDetector;
use crate::effect::Effect;
use crate::protocol::{Member, Moment, Roster, Turn, Up, Votes};
use crate::state::{ClusterState, Dirty};

/// What the controller tells the failure detector: whether this host leads, and its store works.
#[derive(Clone, Copy, PartialEq)]
pub struct Standing {
    pub leads: bool,
    pub store: bool,
}

impl FailureDetector {
    /// The votes of a host that are fresh enough to count.
    pub fn votes_of(&self, host: &HostName, now: Moment) -> Option<&Votes> {
        let (votes, came) = self.votes.get(host)?;
        (now.since(*came) < self.fail_after / 2).then_some(votes)
    }

    fn majority(&self, roster: &Roster, now: Moment, agrees: impl Fn(&Votes) -> bool) -> bool {
        let voters = roster.controls.iter().filter_map(|peer| self.votes_of(&peer.name, now));
        voters.filter(|votes| agrees(votes)).count() >= roster.majority()
    }

    /// Casts this host's votes, and counts everyone's.
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        state: &ClusterState,
        standing: Standing,
        dirty: &mut Dirty,
    ) {
        let (now, Some(roster)) = (turn.now, &state.roster) else { return };
        let beat = turn.every(self.fail_after / 10, &mut self.next_vote);
        let cast = self
            .votes
            .get(&self.me)
            .map(|(votes, _)| Standing { leads: votes.leads.is_some(), store: votes.store });
        if !(turn.reached(self.tally_due) || beat || cast != Some(standing)) {
            return;
        }
        let in_touch = |name: &HostName| {
            *name == self.me
                || self.votes.get(name).is_some_and(|(_, came)| now.since(*came) < self.fail_after)
        };
        let connected =
            roster.controls.iter().filter(|peer| in_touch(&peer.name)).count() >= roster.majority();
        let fail_after = roster.settings.fail_after();
        let is_retimed = fail_after != self.fail_after;
        if is_retimed {
            self.set_fail_after(fail_after, now);
        }
        if !connected || !self.connected || is_retimed {
            self.next_scan = now;
            self.restart_timers(now);
        }
        self.connected = connected;
        if beat || is_retimed {
            self.renew_watchlist(state, now);
        }

        let mut deadlines = Turn::<()>::new(now, turn.wall);
        let was_rejoining = self.rejoining;
        let votes = self.vote(&mut deadlines, state, standing);
        if was_rejoining != self.rejoining {
            dirty.everything();
        }
        self.tally_due = deadlines.wake;
        turn.reached(self.tally_due);
        let before = self.votes.insert(self.me.clone(), (votes.clone(), now));
        if beat || before.is_none_or(|(before, _)| before != votes) {
            turn.emit(Effect::ToControls(Up::Votes(votes)));
        }
        self.tally(now, state, roster, beat, dirty);
    }

    fn vote(&mut self, clock: &mut Turn<()>, state: &ClusterState, standing: Standing) -> Votes {
        let now = clock.now;
        if self.rejoining && !self.is_cold_start(clock, state) {
            self.rejoining = false;
            self.next_scan = now;
        }
        if now >= self.next_scan {
            self.next_scan = now + self.fail_after;
            for (host, _) in state.hosts() {
                match self.deadline(self.silent_since(host)) {
                    deadline if deadline > now => self.next_scan = self.next_scan.min(deadline),
                    _ if self.awaits(host) => {}
                    _ => drop(self.missing.insert(host.clone())),
                }
            }
        }
        clock.reached(self.next_scan);

        if self.leader_heard.0 != state.term {
            self.leader_heard = (state.term, now);
        }
        let resigned = |leader: &HostName| {
            *leader == self.me
                || self
                    .votes_of(leader, now)
                    .is_some_and(|votes| votes.misses_leader == Some(state.term))
        };
        let silent =
            clock.reached(self.leader_heard.1.max(self.listening_since) + self.fail_after / 2);
        let misses_leader = !standing.leads
            && self.connected
            && (silent || state.leader.as_ref().is_none_or(resigned));

        let expired = self.ack_expiries.iter().filter(|(host, (through, expiry))| {
            state.grants_on(host).any(|(_, grant)| grant.epoch <= *through)
                && clock.reached(*expiry)
        });
        Votes {
            leads: standing.leads.then_some(state.term),
            misses_leader: misses_leader.then_some(state.term),
            expired: expired.map(|(host, (through, _))| (host.clone(), *through)).collect(),
            missing: self.missing.clone(),
            store: standing.store,
            relays: true,
        }
    }

    fn is_cold_start(&self, clock: &mut Turn<()>, state: &ClusterState) -> bool {
        let stayed_on = |(host, member): (&HostName, &Member)| {
            let boot = self.sessions.get(host).and_then(|session| session.boot.as_ref());
            boot.is_some() && member.boot.as_ref().is_none_or(|known| Some(known) == boot)
        };
        !state.hosts().any(stayed_on)
            && state.hosts().any(|(host, member)| !member.is_lost() && self.heard(host).is_none())
            && !clock.reached(self.started + state.specs.cluster.rejoin_grace())
    }

    fn tally(
        &mut self,
        now: Moment,
        state: &ClusterState,
        roster: &Roster,
        beat: bool,
        dirty: &mut Dirty,
    ) {
        self.leaderless =
            self.majority(roster, now, |votes| votes.misses_leader == Some(state.term));
        let missed =
            |host: &&HostName| self.majority(roster, now, |votes| votes.missing.contains(*host));
        let lost: BTreeSet<_> = self.missing.iter().filter(missed).cloned().collect();
        // `mass_loss` sorts the silent hosts, which is too slow to do on each write.
        let is_due = beat || lost != self.lost || !self.held.is_empty();
        let held = if is_due && !lost.is_empty() {
            self.mass_loss(now, state, &lost)
        } else {
            BTreeSet::new()
        };
        for host in
            lost.symmetric_difference(&self.lost).chain(held.symmetric_difference(&self.held))
        {
            state.mark_host_dirty(host, dirty);
        }
        self.lost = lost;
        self.held = held;

        for (host, (through, _)) in &self.ack_expiries {
            let known = self.leases_ended.get(host).is_some_and(|(ended, _)| ended == through);
            if !known
                && self.majority(roster, now, |votes| votes.expired.get(host) >= Some(through))
            {
                self.leases_ended.insert(host.clone(), (*through, now));
                state.mark_host_dirty(host, dirty);
            }
        }
    }
}
