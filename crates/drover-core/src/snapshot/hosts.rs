//! What a snapshot says of hosts: their state, their addresses and their share of the quorum.

use std::net::IpAddr;

use drover_model::{HostName, HostState};

use super::Snapshot;

impl<'a> Snapshot<'a> {
    /// The host's failure domain at this level. A host with no such location is a domain of its
    /// own.
    pub fn domain(&self, host: &HostName, level: &str) -> String {
        let location = self.state.specs.hosts.get(host).and_then(|host| host.location.get(level));
        location.map_or_else(|| host.to_string(), String::clone)
    }

    pub fn host_state(&self, host: &HostName) -> HostState {
        self.detector.host_state(self.state, host, self.now)
    }

    /// Some of the hosts, in order, among them all that are not up or have a dead link.
    pub fn doubtful_hosts(self) -> impl Iterator<Item = &'a HostName> {
        self.detector.doubtful_hosts(self.state, self.now).into_iter()
    }

    /// Whether the host should report soon: it is silent but still has time, or its daemon is
    /// heard.
    pub fn is_expected(&self, host: &HostName) -> bool {
        let silence = self.now.since(self.detector.silent_since(host));
        match self.host_state(host) {
            HostState::Silent => {
                silence < self.state.specs.cluster.fail_after() || self.detector.awaits(host)
            }
            HostState::Restarting => {
                self.detector.sessions.get(host).is_some_and(|session| !session.is_proxied)
            }
            _ => false,
        }
    }

    /// Whether the host's guard has stood in for its daemon for longer than a restart takes, so that
    /// nothing has checked what runs there.
    pub fn is_unwatched(&self, host: &HostName) -> bool {
        let session = self.detector.sessions.get(host).filter(|session| session.is_proxied);
        session.is_some_and(|session| {
            let away = self.now.since(session.daemon_heard.unwrap_or(session.expected));
            away > self.state.specs.cluster.fail_after()
        })
    }

    /// Whether the store keeps its quorum if this host is switched off.
    pub fn can_spare(&self, host: &HostName) -> bool {
        let Some(roster) = &self.state.roster else { return false };
        let doomed = |name: &HostName| name == host || self.host_state(name) == HostState::Fencing;

        let left = roster
            .controls
            .iter()
            .filter(|peer| !doomed(&peer.name) && self.holds_store(&peer.name))
            .count();
        left >= roster.majority() || roster.controls.iter().all(|peer| peer.name != *host)
    }

    /// Another healthy control host, if the others would have a quorum among themselves.
    pub fn successors(&self, host: &HostName) -> Option<&'a HostName> {
        let others = self
            .state
            .roster
            .iter()
            .flat_map(|roster| &roster.controls)
            .map(|peer| &peer.name)
            .filter(|other| *other != host);
        let sound: Vec<_> = others.clone().filter(|host| self.holds_store(host)).collect();
        sound.first().copied().filter(|_| sound.len() > others.count() / 2)
    }

    /// Whether the host reports that its member of the store is healthy.
    pub fn holds_store(&self, host: &HostName) -> bool {
        self.detector.votes_of(host, self.now).is_some_and(|votes| votes.store)
    }

    pub fn address(&self, host: &HostName) -> Option<IpAddr> {
        self.state.members.get(host)?.peer.addresses.first().copied()
    }
}
