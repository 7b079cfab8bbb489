//! Acknowledges the heartbeats that renew leases, and notes when a revoked lease ends.

use drover_model::HostName;

use super::detector::Hearing;
use super::session::Contact;
use crate::effect::Effect;
use crate::protocol::{Ack, Beat, Down, Moment, Turn, with_drift};
use crate::state::View;

impl Hearing {
    /// Without a view the revocations are unknown, and nothing is acknowledged.
    pub(super) fn acknowledge(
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
}
