//! Acknowledges the heartbeats that renew leases, and notes when a revoked lease ends.

use std::sync::Arc;

use drover_model::HostName;

use super::detector::FailureDetector;
use super::session::HostSession;
use crate::effect::Effect;
use crate::protocol::{Ack, Beat, Down, Moment, Turn, with_drift};
use crate::state::ClusterState;

impl FailureDetector {
    /// Acknowledges a heartbeat, but not without the cluster state, which holds the revocations.
    pub(super) fn acknowledge(
        &mut self,
        turn: &mut Turn<Effect>,
        state: Option<&ClusterState>,
        host: &HostName,
        beat: Beat,
    ) {
        let state = state.filter(|state| beat.lease && state.is_control(&self.me));
        let Some(member) = state.and_then(|state| state.members.get(host)) else {
            return;
        };
        let revoked = member.revocation.map(|revocation| revocation.through).unwrap_or_default();
        turn.emit(Effect::ToAgent(
            host.clone(),
            Down::Ack(Ack { boot: beat.boot, sent: beat.sent, revoked }),
        ));
        self.sessions
            .entry(host.clone())
            .and_modify(|session| Arc::make_mut(session).last_ack = turn.now);
    }

    /// Reads these hosts' member records. Call this when they change, before any acknowledgement.
    pub fn read_members<'a>(
        &mut self,
        state: &ClusterState,
        hosts: impl Iterator<Item = &'a HostName>,
        now: Moment,
    ) {
        for host in hosts {
            if !state.members.contains_key(host) {
                self.forget(host);
            }
            let Some(member) = state.host(host) else { continue };
            self.watchlist.add(host);
            let session =
                self.sessions.entry(host.clone()).or_insert_with(|| HostSession::new(now).into());
            let known = self.ack_expiries.get(host).map(|(through, _)| *through);
            if let Some(revocation) =
                member.revocation.filter(|revocation| Some(revocation.through) != known)
            {
                // An earlier daemon on this host may have acknowledged up to the moment it died.
                let expiry = session.last_ack.max(self.started) + with_drift(revocation.length.0);
                self.ack_expiries.insert(host.clone(), (revocation.through, expiry));
            }
        }
        self.tally_due = now;
    }
}
