//! Read-only access to the cluster state, for queries.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{
    Endpoint, Error, Event, HostName, HostState, InstanceRole, Owner, Peer, Role, ServiceName,
    ServiceRevision, SpecId, Specs,
};

use crate::jobs::Queue;
use crate::ops::revisions;
use crate::protocol::{Down, Revision};
use crate::reconcile::endpoints::endpoints;
use crate::schedule::Allocations;
use crate::snapshot::{OwnedSnapshot, Snapshot};
use crate::state::{ChangeLog, IncidentLog};

pub struct Inspector<'a> {
    pub(crate) snapshot: Snapshot<'a>,
    pub(crate) leader: Option<&'a HostName>,
    /// Absent unless this host leads.
    pub(crate) queue: Option<&'a Arc<Queue>>,
    pub(crate) changes: &'a ChangeLog,
    pub(crate) warning: Option<String>,
}

/// The cluster at one moment, for a query to read on another thread. It is cheap to take.
pub struct ClusterView {
    snapshot: OwnedSnapshot,
    leader: Option<HostName>,
    queue: Option<Arc<Queue>>,
    changes: ChangeLog,
    warning: Option<String>,
}

impl ClusterView {
    pub fn inspect(&self) -> Inspector<'_> {
        Inspector {
            snapshot: self.snapshot.get(),
            leader: self.leader.as_ref(),
            queue: self.queue.as_ref(),
            changes: &self.changes,
            warning: self.warning.clone(),
        }
    }
}

impl<'a> Inspector<'a> {
    pub fn to_view(&self) -> ClusterView {
        ClusterView {
            snapshot: OwnedSnapshot::of(self.snapshot),
            leader: self.leader.cloned(),
            queue: self.queue.cloned(),
            changes: self.changes.clone(),
            warning: self.warning.clone(),
        }
    }

    /// Lists what differs between the state's indexes and freshly built ones, which is slow.
    pub fn index_errors(&self) -> Vec<String> {
        self.snapshot.state.index_errors()
    }

    /// The control host whose view this is.
    pub fn me(&self) -> &'a HostName {
        &self.snapshot.detector.me
    }

    /// The agents of all the hosts' fence devices.
    pub fn fence_agents(&self) -> &'a BTreeSet<String> {
        &self.snapshot.state.allocations.spec_index.fence_agents
    }

    /// The host that leads, if one does and is heard doing so.
    pub fn leader(&self) -> Option<&'a Peer> {
        self.member(self.leader?).map(|(peer, _)| peer)
    }

    pub fn member(&self, host: &HostName) -> Option<(&'a Peer, Role)> {
        self.snapshot.state.members.get(host).map(|member| (&member.peer, member.role))
    }

    /// The role whose keys a member may have.
    pub fn entitlement(&self, host: &HostName) -> Option<Role> {
        self.snapshot.state.members.get(host).map(|member| member.nominated.unwrap_or(member.role))
    }

    pub fn dismissal(&self) -> Down {
        Down::Dismissed(self.snapshot.state.revision)
    }

    /// The members that this host does not hear, and the revision as of which it has the roster.
    pub fn unheard(&self) -> (Vec<Peer>, Revision) {
        let Snapshot { state, detector, now, .. } = self.snapshot;
        let silent = state.hosts().filter(|(host, _)| !detector.hears(host, now));
        (silent.map(|(_, member)| member.peer.clone()).collect(), state.revision)
    }

    pub fn specs(&self) -> &'a Specs {
        &self.snapshot.state.specs
    }

    pub fn allocations(&self) -> Allocations {
        self.snapshot.allocations()
    }

    /// A cache key for `allocations`: equal stamps mean equal allocations.
    pub fn stamp(&self) -> (Revision, Vec<(HostName, HostState)>) {
        (
            self.snapshot.state.revision,
            self.snapshot.absent_hosts().map(|(host, state)| (host.clone(), state)).collect(),
        )
    }

    /// Where the service runs. Without a leader, no copy is vouched for as the primary.
    pub fn endpoints(&self, service: &ServiceName) -> Vec<Endpoint> {
        let mut all = endpoints(self.snapshot, self.specs().current_name(service));
        for endpoint in &mut all {
            endpoint.ready &= !(self.is_stale() && endpoint.role == Some(InstanceRole::Primary));
        }
        all
    }

    pub fn revisions(&self, service: &ServiceName) -> Result<Vec<ServiceRevision>, Error> {
        revisions::list(self.snapshot, service)
    }

    /// The events after the one numbered `after`, oldest first.
    pub fn events(
        &self,
        after: u64,
        service: Option<&ServiceName>,
    ) -> impl DoubleEndedIterator<Item = &'a Event> {
        let events =
            self.snapshot.state.events.range(after.saturating_add(1)..).map(|(_, event)| event);
        events.filter(move |event| service.is_none_or(|service| event.services.contains(service)))
    }

    pub fn incidents(&self) -> &'a IncidentLog {
        &self.snapshot.state.incidents
    }

    pub fn owners(&self) -> impl Iterator<Item = (&'a SpecId, &'a Owner)> {
        self.snapshot.state.owners.iter()
    }

    /// The hosts that hold a grant, each with whether it is up.
    pub fn busy_hosts(&self) -> impl Iterator<Item = (&'a HostName, bool)> {
        let snapshot = self.snapshot;
        let hosts = snapshot.state.hosts().map(|(host, _)| host);
        let busy = hosts.filter(move |host| snapshot.state.grants_on(host).next().is_some());
        busy.map(move |host| (host, snapshot.host_state(host) == HostState::Up))
    }

    /// Whether fencing is on hold because most hosts vanished at once.
    pub fn holds_fencing(&self) -> bool {
        !self.snapshot.detector.held.is_empty()
    }

    pub fn is_stale(&self) -> bool {
        self.leader.is_none()
    }
}
