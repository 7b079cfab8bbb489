//! Passes messages between the leader and a host that only other control hosts reach.
//!
//! Invariant: votes and acknowledgements are never passed on, and a relayed heartbeat changes no
//! vote. So who is lost, and whose lease lasts, still rests on what a majority hear for themselves.

use drover_model::HostName;
use rustc_hash::FxHashMap;

use crate::effect::Effect;
use crate::protocol::{Down, Moment, Revision, Turn, Up};
use crate::snapshot::Snapshot;

/// On a control host that does not lead: relays a message from a host that the leader cannot hear.
pub fn pass_up(turn: &mut Turn<Effect>, snapshot: Snapshot<'_>, from: &HostName, message: &Up) {
    let Some(leader) = &snapshot.state.leader else { return };
    let votes = snapshot.detector.votes_of(leader, snapshot.now);
    let is_missed = votes.is_some_and(|votes| {
        votes.relays && votes.leads == Some(snapshot.state.term) && votes.missing.contains(from)
    });
    if is_missed && *leader != snapshot.detector.me && !matches!(message, Up::Votes(_)) {
        let relayed = Down::Relayed(from.clone(), Box::new(message.clone()));
        turn.emit(Effect::ToAgent(leader.clone(), relayed));
    }
}

/// On the leader: sends by way of another control host what does not arrive directly.
#[derive(Clone, Default)]
pub struct Router {
    /// The oldest orders that each host has not confirmed, and when they were sent.
    orders: FxHashMap<HostName, (Revision, Moment)>,
    /// The first and the last of an unbroken run of requests for a whole report.
    resyncs: FxHashMap<HostName, (Moment, Moment)>,
    /// Counts the detours, so that each control host gets its turn.
    detours: usize,
}

impl Router {
    /// Also sends through a relay those effects, from index `first` on, that may not arrive
    /// directly.
    pub fn route(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>, first: usize) {
        for index in first..turn.effects.len() {
            if let Effect::ToAgent(host, message) = &turn.effects[index]
                && let Some(relay) = self.detour(snapshot, host, message)
            {
                let forward = Down::Forward(host.clone(), Box::new(message.clone()));
                turn.emit(Effect::ToAgent(relay, forward));
            }
        }
    }

    fn detour(
        &mut self,
        snapshot: Snapshot<'_>,
        host: &HostName,
        message: &Down,
    ) -> Option<HostName> {
        let Snapshot { state, detector, now, .. } = snapshot;
        let session = detector.sessions.get(host)?;
        let fail_after = state.specs.cluster.fail_after();
        let unanswered_since = match message {
            _ if let Some(orders) = message.orders() => {
                let oldest = self.orders.entry(host.clone()).or_insert((orders.revision, now));
                if session.orders >= oldest.0 {
                    *oldest = (orders.revision, now);
                }
                oldest.1
            }
            Down::Resync => {
                let (first, last) = self.resyncs.entry(host.clone()).or_insert((now, now));
                if now.since(std::mem::replace(last, now)) > fail_after / 2 {
                    *first = now;
                }
                *first
            }
            _ => return None,
        };
        let is_relayed = session.heard > session.heard_directly;
        if !detector.hears(host, now) || !(is_relayed || now.since(unanswered_since) >= fail_after)
        {
            return None;
        }
        let reaches = |name: &&HostName| {
            let votes = detector.votes_of(name, now);
            ![host, &detector.me].contains(name)
                && votes.is_some_and(|votes| votes.relays && !votes.missing.contains(host))
        };
        let controls = state.roster.as_ref()?.controls.iter().map(|peer| &peer.name);
        let relays: Vec<_> = controls.filter(reaches).collect();
        self.detours = self.detours.wrapping_add(1);
        Some(relays[self.detours.checked_rem(relays.len())?].clone())
    }
}
