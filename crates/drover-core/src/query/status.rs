//! The status of the cluster, its hosts and its services.

use std::collections::BTreeSet;

use drover_model::{
    ClusterStatus, Error, Frozen, HostName, HostStatus, ServiceName, ServiceStatus, Status,
};

use super::inspector::Inspector;
use crate::ops::find_service;
use crate::protocol::Member;
use crate::reconcile::service_status;
use crate::snapshot::describe;

impl<'a> Inspector<'a> {
    pub fn status(&self) -> Status {
        let services =
            self.service_names().into_iter().map(|service| service_status(self.snapshot, &service));
        Status { services: services.collect(), ..self.outline() }
    }

    /// The services that Drover runs, or has yet to stop.
    pub fn service_names(&self) -> BTreeSet<ServiceName> {
        let state = self.snapshot.state;
        let own = self.specs().own_services().map(|service| &service.name);
        own.chain(state.instances.keys().map(|id| &id.service)).cloned().collect()
    }

    /// The status without the services.
    pub(super) fn outline(&self) -> Status {
        let snapshot = self.snapshot;
        let state = self.snapshot.state;
        let host = |(name, member): (&HostName, &Member)| HostStatus {
            name: name.clone(),
            state: snapshot.host_state(name),
            role: member.role,
            addresses: member.peer.addresses.clone(),
            fence: snapshot.fence_methods(name).iter().map(describe).collect(),
            cordon: member.cordon,
        };
        Status {
            cluster: ClusterStatus {
                leader: self.leader.cloned(),
                quorum: !self.is_stale(),
                removed: false,
            },
            stale: self.is_stale(),
            hosts: state.hosts().map(host).collect(),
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

    pub fn service(&self, name: &ServiceName) -> Result<ServiceStatus, Error> {
        if self.snapshot.state.every_part_of(name).next().is_none() {
            find_service(self.snapshot, name)?;
        }
        Ok(service_status(self.snapshot, name))
    }
}
