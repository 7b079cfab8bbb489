//! Who is alive, by the word of a majority of control hosts. Every control host runs this.
//!
//! Invariant: silence counts only while this host was itself running and in touch with a majority.
//! A host that is lost is not thereby off: proof of that is the business of `fencing`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use drover_model::{Boot, Epoch, HostName, HostState};
use rustc_hash::FxHashMap;

use super::contact::Contact;
use super::view::{Touched, View};
use crate::record::Member;
use crate::time::with_drift;
use crate::{Ack, Beat, Down, Effect, Moment, Phase, Revision, Roster, Turn, Up, Votes};

/// So many hosts that come back together show that the others may be on their way.
const WAVE: usize = 20;
/// In `fail_after`: links that never stop flapping must not put a takeover off for ever.
const LONGEST_WAVE: u32 = 10;

pub struct Hearing {
    pub me: HostName,
    pub contacts: FxHashMap<HostName, Contact>,
    /// The latest votes of each control host, and when they came.
    votes: BTreeMap<HostName, (Votes, Moment)>,
    fail_after: Duration,
    started: Moment,
    listening_since: Moment,
    last_turn: Moment,
    /// A majority of control hosts, this one included, are in touch.
    pub connected: bool,
    /// The current term, and when its leader was last heard leading.
    leader_heard: (Revision, Moment),
    /// A majority miss the leader.
    pub leaderless: bool,
    missing: BTreeSet<HostName>,
    /// When the last hosts that had been silent were heard again.
    returns: VecDeque<Moment>,
    next_scan: Moment,
    pub lost: BTreeSet<HostName>,
    /// Lost hosts that vanished along with most others, and are left alone for now.
    pub held: BTreeSet<HostName>,
    pub hold_ended: Moment,
    /// All hosts may have been off, and those that are not back yet get time to boot.
    pub rejoining: bool,
    /// Hosts where a resource survives its stop.
    pub stuck: BTreeSet<HostName>,
    /// For each revoked lease: when this host's last acknowledgement of it expires.
    ack_expiries: BTreeMap<HostName, (Epoch, Moment)>,
    /// For each revoked lease: when a majority were first known to have let it expire.
    pub leases_ended: BTreeMap<HostName, (Epoch, Moment)>,
    tally_due: Moment,
    next_vote: Moment,
}

/// What only the rest of the control host knows.
#[derive(Clone, Copy, PartialEq)]
pub struct Standing {
    pub leads: bool,
    pub store: bool,
}

impl Hearing {
    pub fn new(me: HostName, fail_after: Duration, now: Moment) -> Self {
        Self {
            me,
            contacts: FxHashMap::default(),
            votes: BTreeMap::new(),
            fail_after,
            started: now,
            listening_since: now,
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
            tally_due: now,
            next_vote: now,
        }
    }

    pub fn state(&self, view: &View, host: &HostName, now: Moment) -> HostState {
        match view.fences.get(host) {
            Some(fence) if fence.proof.is_some() => HostState::Fenced,
            Some(_) => HostState::Fencing,
            None if self.lost.contains(host) => HostState::Lost,
            None => match self.contacts.get(host).filter(|it| self.is_recent(it.heard, now)) {
                Some(contact) if contact.has_reported() && !contact.standing_in => HostState::Up,
                Some(_) => HostState::Restarting,
                None => HostState::Silent,
            },
        }
    }

    pub fn hears(&self, host: &HostName, now: Moment) -> bool {
        self.is_recent(self.heard(host), now)
    }

    fn is_recent(&self, heard: Option<Moment>, now: Moment) -> bool {
        heard.is_some_and(|heard| now.since(heard) < self.fail_after / 2)
    }

    pub fn heard(&self, host: &HostName) -> Option<Moment> {
        self.contacts.get(host)?.heard
    }

    pub fn boot(&self, host: &HostName) -> Option<&Boot> {
        self.contacts.get(host)?.boot.as_ref()
    }

    /// Whether that boot of the host is still heard.
    pub fn hears_boot(&self, host: &HostName, boot: Option<&Boot>, now: Moment) -> bool {
        self.hears(host, now) && self.boot(host) == boot
    }

    /// Whether that boot has sent a heartbeat since the moment. One that was on its way by then
    /// does not count.
    pub fn ran_after(&self, host: &HostName, boot: Option<&Boot>, moment: Moment) -> bool {
        self.contacts.get(host).is_some_and(|contact| {
            contact.boot.as_ref() == boot
                && contact.heard.is_some()
                && contact.last_sent > moment + self.fail_after / 20
        })
    }

    /// Whether the host is not yet back from a cold start, and still has time.
    pub fn awaits(&self, host: &HostName) -> bool {
        self.rejoining && self.heard(host).is_none()
    }

    /// When the silence that counts against the host began.
    pub fn silent_since(&self, host: &HostName) -> Moment {
        let contact = self
            .contacts
            .get(host)
            .map(|contact| contact.heard_directly.unwrap_or(contact.expected));
        contact.unwrap_or(self.last_turn).max(self.listening_since)
    }

    /// When a silence is too long. Thousands of hosts that lose their links at once take a while
    /// to dial again, so a host gets longer while many others are coming back.
    fn deadline(&self, since: Moment) -> Moment {
        let wave = self.returns.front().filter(|_| self.returns.len() == WAVE);
        wave.map_or(since, |began| since.max(*began).min(since + self.fail_after * LONGEST_WAVE))
            + self.fail_after
    }

    fn note_return(&mut self, host: &HostName, now: Moment) {
        if !self.hears(host, now) {
            self.returns.push_back(now);
            self.returns.drain(..self.returns.len().saturating_sub(WAVE));
        }
    }

    /// The votes of a host that are fresh enough to count.
    pub fn votes_of(&self, host: &HostName, now: Moment) -> Option<&Votes> {
        let (votes, came) = self.votes.get(host)?;
        (now.since(*came) < self.fail_after / 2).then_some(votes)
    }

    fn majority(&self, roster: &Roster, now: Moment, agrees: impl Fn(&Votes) -> bool) -> bool {
        let voters = roster.controls.iter().filter_map(|peer| self.votes_of(&peer.name, now));
        voters.filter(|votes| agrees(votes)).count() >= roster.majority()
    }

    /// Call before anything else in a turn.
    pub fn notice_pause(&mut self, now: Moment) {
        if now.since(std::mem::replace(&mut self.last_turn, now)) > self.fail_after / 3 {
            self.restart_timers(now);
        }
    }

    fn restart_timers(&mut self, now: Moment) {
        (self.listening_since, self.tally_due) = (now, now);
        self.missing.clear();
    }

    pub fn take(
        &mut self,
        turn: &mut Turn<Effect>,
        view: Option<&View>,
        heard: Heard,
        touched: &mut Touched,
    ) {
        let (now, Heard { from, link, relayed, message }) = (turn.now, heard);
        // A quick reboot may change nothing but the boot.
        let standing = |it: &Self, view: &View| {
            (it.state(view, &from, now), it.contacts.get(&from).and_then(|it| it.boot.clone()))
        };
        let before = view.map(|view| standing(self, view));
        if let Up::Beat(_) = message {
            self.note_return(&from, now);
        }
        let contact = self.contacts.entry(from.clone()).or_insert_with(|| Contact::new(now));
        match message {
            Up::Beat(beat) => {
                if contact.beat(now, link, &beat) {
                    turn.emit(Effect::ToAgent(from.clone(), Down::Resync));
                }
                let is_behind = |view: &&View| {
                    beat.daemon.as_ref().is_some_and(|it| {
                        it.roster.is_some_and(|known| known < view.roster_revision)
                            || it.orders < view.head.incarnation.0
                    })
                };
                if let Some(view) = view.filter(is_behind)
                    && let Some(roster) = view.roster.clone()
                {
                    turn.emit(Effect::ToAgent(
                        from.clone(),
                        Down::Roster(view.revision, roster.into()),
                    ));
                }
                if !relayed {
                    contact.heard_directly = Some(now);
                    if self.missing.remove(&from) {
                        self.tally_due = now;
                    }
                    self.acknowledge(turn, view, &from, beat);
                }
            }
            Up::Report(report) => {
                let is_news = (&report.vitals, &report.answers, &report.account)
                    != (&contact.vitals, &contact.answers, &contact.account)
                    || (report.facts.is_some()
                        && contact.has_reported()
                        && (report.format, &report.addresses)
                            != (contact.format, &contact.addresses));
                touched.hosts.extend(is_news.then(|| from.clone()));
                contact.report(report, touched);
                match contact.observations.values().any(|seen| seen.phase == Phase::Stuck) {
                    true => self.stuck.insert(from.clone()),
                    false => self.stuck.remove(&from),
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
        if let Some(view) = view.filter(|view| before != Some(standing(self, view))) {
            view.touch_host(&from, touched);
        }
    }

    /// Without a view the revocations are unknown, and nothing is acknowledged.
    fn acknowledge(
        &mut self,
        turn: &mut Turn<Effect>,
        view: Option<&View>,
        host: &HostName,
        beat: Beat,
    ) {
        let view = view.filter(|view| beat.lease && view.is_control(&self.me));
        let Some(member) = view.and_then(|view| view.members.get(host)) else {
            return;
        };
        let revoked = member.revocation.map(|revocation| revocation.through).unwrap_or_default();
        turn.emit(Effect::ToAgent(
            host.clone(),
            Down::Ack(Ack { boot: beat.boot, sent: beat.sent, revoked }),
        ));
        self.contacts.entry(host.clone()).and_modify(|contact| contact.last_ack = turn.now);
    }

    /// Call as soon as the view has changed for these hosts, before any further acknowledgement.
    pub fn read_members<'a>(
        &mut self,
        view: &View,
        hosts: impl Iterator<Item = &'a HostName>,
        now: Moment,
    ) {
        for host in hosts {
            if !view.members.contains_key(host) {
                self.forget(host);
            }
            let Some(member) = view.host(host) else { continue };
            let contact = self.contacts.entry(host.clone()).or_insert_with(|| Contact::new(now));
            let known = self.ack_expiries.get(host).map(|(through, _)| *through);
            if let Some(revocation) =
                member.revocation.filter(|revocation| Some(revocation.through) != known)
            {
                // An earlier daemon on this host may have acknowledged up to the moment it died.
                let expiry = contact.last_ack.max(self.started) + with_drift(revocation.length.0);
                self.ack_expiries.insert(host.clone(), (revocation.through, expiry));
            }
        }
        self.tally_due = now;
    }

    fn forget(&mut self, host: &HostName) {
        self.contacts.remove(host);
        self.votes.remove(host);
        self.ack_expiries.remove(host);
        self.leases_ended.remove(host);
        for set in [&mut self.missing, &mut self.lost, &mut self.held, &mut self.stuck] {
            set.remove(host);
        }
    }

    /// Casts this host's votes, and counts everyone's.
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        view: &View,
        standing: Standing,
        touched: &mut Touched,
    ) {
        let (now, Some(roster)) = (turn.now, &view.roster) else { return };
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
        if !connected || !self.connected || fail_after != self.fail_after {
            (self.fail_after, self.next_scan) = (fail_after, now);
            self.restart_timers(now);
        }
        self.connected = connected;

        let mut deadlines = Turn::<()>::new(now, turn.wall);
        let was_rejoining = self.rejoining;
        let votes = self.vote(&mut deadlines, view, standing);
        if was_rejoining != self.rejoining {
            touched.everything();
        }
        self.tally_due = deadlines.wake;
        turn.reached(self.tally_due);
        let before = self.votes.insert(self.me.clone(), (votes.clone(), now));
        if beat || before.is_none_or(|(before, _)| before != votes) {
            turn.emit(Effect::ToControls(Up::Votes(votes)));
        }
        self.tally(now, view, roster, beat, touched);
    }

    fn vote(&mut self, clock: &mut Turn<()>, view: &View, standing: Standing) -> Votes {
        let now = clock.now;
        if self.rejoining && !self.is_cold_start(clock, view) {
            (self.rejoining, self.next_scan) = (false, now);
        }
        if now >= self.next_scan {
            self.next_scan = now + self.fail_after;
            for (host, _) in view.hosts() {
                match self.deadline(self.silent_since(host)) {
                    deadline if deadline > now => self.next_scan = self.next_scan.min(deadline),
                    _ if self.awaits(host) => {}
                    _ => drop(self.missing.insert(host.clone())),
                }
            }
        }
        clock.reached(self.next_scan);

        if self.leader_heard.0 != view.term {
            self.leader_heard = (view.term, now);
        }
        let resigned = |leader: &HostName| {
            *leader == self.me
                || self
                    .votes_of(leader, now)
                    .is_some_and(|its| its.misses_leader == Some(view.term))
        };
        let silent =
            clock.reached(self.leader_heard.1.max(self.listening_since) + self.fail_after / 2);
        let misses_leader = !standing.leads
            && self.connected
            && (silent || view.leader.as_ref().is_none_or(resigned));

        let expired = self.ack_expiries.iter().filter(|(host, (through, expiry))| {
            view.grants_on(host).any(|(_, grant)| grant.epoch <= *through) && clock.reached(*expiry)
        });
        Votes {
            leads: standing.leads.then_some(view.term),
            misses_leader: misses_leader.then_some(view.term),
            expired: expired.map(|(host, (through, _))| (host.clone(), *through)).collect(),
            missing: self.missing.clone(),
            store: standing.store,
            relays: true,
        }
    }

    fn is_cold_start(&self, clock: &mut Turn<()>, view: &View) -> bool {
        let stayed_on = |(host, member): (&HostName, &Member)| {
            let boot = self.contacts.get(host).and_then(|contact| contact.boot.as_ref());
            boot.is_some() && member.boot.as_ref().is_none_or(|known| Some(known) == boot)
        };
        !view.hosts().any(stayed_on)
            && view.hosts().any(|(host, member)| !member.lost && self.heard(host).is_none())
            && !clock.reached(self.started + view.specs.cluster.rejoin_grace())
    }

    fn tally(
        &mut self,
        now: Moment,
        view: &View,
        roster: &Roster,
        beat: bool,
        touched: &mut Touched,
    ) {
        self.leaderless =
            self.majority(roster, now, |votes| votes.misses_leader == Some(view.term));
        let missed =
            |host: &&HostName| self.majority(roster, now, |votes| votes.missing.contains(*host));
        let lost: BTreeSet<_> = self.missing.iter().filter(missed).cloned().collect();
        // This looks at every host, which is too much for each write while one is lost.
        let is_due = beat || lost != self.lost || !self.held.is_empty();
        let held = if is_due && !lost.is_empty() {
            self.mass_loss(now, view, &lost)
        } else {
            BTreeSet::new()
        };
        for host in
            lost.symmetric_difference(&self.lost).chain(held.symmetric_difference(&self.held))
        {
            view.touch_host(host, touched);
        }
        (self.lost, self.held) = (lost, held);

        for (host, (through, _)) in &self.ack_expiries {
            let known = self.leases_ended.get(host).is_some_and(|(ended, _)| ended == through);
            if !known
                && self.majority(roster, now, |votes| votes.expired.get(host) >= Some(through))
            {
                self.leases_ended.insert(host.clone(), (*through, now));
                view.touch_host(host, touched);
            }
        }
    }

    /// The hosts that fell silent together, if they are so many that the fault is probably ours.
    fn mass_loss(&self, now: Moment, view: &View, lost: &BTreeSet<HostName>) -> BTreeSet<HostName> {
        let recent = self.fail_after / 2..self.fail_after + view.specs.cluster.hold_for();
        let silences = view.hosts().map(|(host, _)| {
            // A host that is heard by way of others has not vanished, unless a majority miss it.
            let relayed =
                self.heard(host).filter(|_| !lost.contains(host) || !self.hears(host, now));
            (self.silent_since(host).max(relayed.unwrap_or_default()), host)
        });
        let mut silent: Vec<_> = silences
            .filter(|(since, _)| *since > self.hold_ended && recent.contains(&now.since(*since)))
            .collect();
        silent.sort();
        let many = (view.hosts().count() / 2 + 1).max(3);
        let together =
            silent.windows(many).filter(|run| run[many - 1].0.since(run[0].0) <= self.fail_after);
        let Some((first, last)) =
            together.map(|run| (run[0].0, run[many - 1].0)).reduce(|a, b| (a.0, b.1))
        else {
            return BTreeSet::new();
        };
        let vanished = silent.iter().filter(|(since, _)| (first..=last).contains(since));
        let vanished: BTreeSet<HostName> = vanished.map(|(_, host)| (*host).clone()).collect();

        let location = |host: &HostName| view.specs.hosts.get(host).map(|spec| &spec.location);
        let is_all_of = |(level, domain): (&String, &String)| {
            let inside =
                |host: &HostName| location(host).and_then(|place| place.get(level)) == Some(domain);
            vanished.iter().all(inside)
                && view.hosts().all(|(host, _)| !inside(host) || !self.hears(host, now))
        };
        let one_domain = vanished.first().and_then(location).into_iter().flatten().any(is_all_of);
        if one_domain { BTreeSet::new() } else { vanished }
    }
}

pub struct Heard {
    pub from: HostName,
    pub link: Option<IpAddr>,
    /// Another control host has passed it on.
    pub relayed: bool,
    pub message: Up,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wave_of_returning_hosts_puts_a_deadline_off_but_not_for_ever() {
        let at = |seconds| Moment(Duration::from_secs(seconds));
        let mut hearing = Hearing::new("me".parse().unwrap(), Duration::from_secs(10), at(0));
        let mut deadline_after = |returns, now| {
            (0..returns).for_each(|_| hearing.note_return(&"other".parse().unwrap(), at(now)));
            hearing.deadline(at(100))
        };
        assert_eq!(deadline_after(WAVE - 1, 105), at(110));
        assert_eq!(deadline_after(1, 106), at(115));
        assert_eq!(deadline_after(WAVE, 999), at(210));
    }
}
