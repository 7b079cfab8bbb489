//! The status of the cluster, its hosts and its services.

use drover_model::{
    ClusterStatus, Error, Frozen, HostName, HostState, HostStatus, Scope, ServiceName,
    ServiceStatus, Status,
};

use super::inspector::Inspector;
use crate::ops::find_service;
use crate::protocol::Member;
use crate::reconcile::service_status;
use crate::snapshot::describe;

impl<'a> Inspector<'a> {
    pub fn status(&self) -> Status {
        let services = self.service_names().map(|service| service_status(self.snapshot, service));
        Status { hosts: self.host_statuses(), services: services.collect(), ..self.brief() }
    }

    /// The services that Drover runs, or has yet to stop, in order.
    pub fn service_names(&self) -> impl Iterator<Item = &'a ServiceName> + use<'a> {
        let state = self.snapshot.state;
        let mut own = self.specs().own_services().map(|service| &service.name).peekable();
        let mut leftovers = state.leftovers.iter().peekable();
        std::iter::from_fn(move || {
            let is_first = |leftover: &&ServiceName| own.peek().is_none_or(|own| leftover < own);
            leftovers.next_if(is_first).or_else(|| own.next())
        })
    }

    /// How many names `service_names` gives.
    pub fn service_count(&self) -> usize {
        let state = self.snapshot.state;
        let machines = state.allocations.spec_index.references.machines;
        state.specs.services.len() - machines + state.leftovers.len()
    }

    /// How many hosts have joined.
    pub fn instance_count(&self) -> usize {
        self.snapshot.state.instances.len()
    }

    pub fn host_count(&self) -> usize {
        self.snapshot.state.host_count()
    }

    /// The hosts that are not up, each with its state and whether it is cordoned.
    pub fn absent_hosts(&self) -> impl Iterator<Item = (&'a HostName, HostState, bool)> + use<'a> {
        let snapshot = self.snapshot;
        let hosts = snapshot.absent_hosts();
        hosts.map(move |(host, state)| (host, state, snapshot.state.cordon(host).is_some()))
    }

    pub(super) fn host_statuses(&self) -> Vec<HostStatus> {
        let snapshot = self.snapshot;
        let state = self.snapshot.state;
        let host = |(name, member): (&HostName, &Member)| HostStatus {
            name: name.clone(),
            state: snapshot.host_state(name),
            role: member.role,
            addresses: member.peer.addresses.clone(),
            fence: snapshot.fence_methods(name).iter().map(describe).collect(),
            cordon: member.cordon,
            frozen: state.has_freeze(|| Scope::Host(name.clone())),
            failed_checks: member.conditions.failed_checks.clone(),
        };
        state.hosts().map(host).collect()
    }

    /// The status without the hosts and the services.
    pub(super) fn brief(&self) -> Status {
        Status {
            cluster: ClusterStatus {
                leader: self.leader.cloned(),
                quorum: !self.is_stale(),
                removed: false,
            },
            stale: self.is_stale(),
            hosts: Vec::new(),
            services: Vec::new(),
            warnings: self.warnings(),
            freezes: self.freezes(),
        }
    }

    fn freezes(&self) -> Vec<Frozen> {
        self.snapshot
            .state
            .freezes
            .clone()
            .into_iter()
            .map(|(scope, freeze)| Frozen { scope, freeze })
            .collect()
    }

    /// Fails unless the service has a spec, or has yet to stop.
    pub fn ensure_service(&self, name: &ServiceName) -> Result<(), Error> {
        if self.snapshot.state.every_part_of(name).next().is_none() {
            find_service(self.snapshot, name)?;
        }
        Ok(())
    }

    pub fn service(&self, name: &ServiceName) -> Result<ServiceStatus, Error> {
        self.ensure_service(name).map(|()| service_status(self.snapshot, name))
    }
}
