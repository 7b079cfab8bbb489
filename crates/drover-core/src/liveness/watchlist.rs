//! Keeps a short list of the hosts that may not be up, so that no question has to look at them all.
//!
//! Invariant: until the list expires, a host that is not on it is up on every link, unless it is
//! lost or being fenced. Silence comes with time alone, so each scan looks a little way ahead.

use std::collections::BTreeSet;

use drover_model::HostName;
use imbl::OrdSet;
use serde::{Deserialize, Serialize};

use super::detector::FailureDetector;
use crate::protocol::{Member, Moment};
use crate::state::ClusterState;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Watchlist {
    hosts: OrdSet<HostName>,
    expires: Moment,
}

impl Watchlist {
    pub fn add(&mut self, host: &HostName) {
        if !self.hosts.contains(host) {
            self.hosts.insert(host.clone());
        }
    }
}

impl FailureDetector {
    /// Lists the hosts that will be silent in a fifth of `fail_after`, unless they are heard again.
    pub(super) fn renew_watchlist(&mut self, state: &ClusterState, now: Moment) {
        let expires = now + self.fail_after / 5;
        let stays_up = |host: &HostName, member: &Member| {
            self.sessions.get(host).is_some_and(|session| {
                let is_live = |address| {
                    let heard = session.links.get(address);
                    heard.is_some_and(|heard| expires.since(*heard) <= self.fail_after)
                };
                session.is_reporting()
                    && self.is_recent(session.heard, expires)
                    && member.peer.addresses.iter().all(is_live)
            })
        };
        let others = state.hosts().filter(|(host, member)| !stays_up(host, member));
        let hosts = others.map(|(host, _)| host.clone()).collect();
        self.watchlist = Watchlist { hosts, expires };
    }

    /// Some of the hosts that have joined, among them all that are not up or have a dead link.
    pub fn doubtful_hosts<'a>(
        &'a self,
        state: &'a ClusterState,
        now: Moment,
    ) -> BTreeSet<&'a HostName> {
        if now >= self.watchlist.expires {
            return state.hosts().map(|(host, _)| host).collect();
        }
        let listed = self.watchlist.hosts.iter().chain(&self.lost).chain(state.fences.keys());
        listed.filter(|host| state.host(host).is_some()).collect()
    }
}
