//! What a change may affect, so that the work stays in proportion to the change.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{HostName, JobId, Lock, ServiceName};

use super::cluster::ClusterState;

/// The services, hosts, jobs and locks that the leader must look at again.
#[derive(Clone, Default)]
pub struct Dirty {
    pub services: BTreeSet<ServiceName>,
    /// Hosts whose records, or any of whose orders, may differ.
    pub hosts: BTreeSet<HostName>,
    /// By host, the services whose orders there may differ.
    pub orders: BTreeMap<HostName, BTreeSet<ServiceName>>,
    pub all_hosts: bool,
    pub all_services: bool,
    pub jobs: BTreeSet<JobId>,
    /// Locks that have been given back.
    pub locks: BTreeSet<Lock>,
    /// Something changed that a waiting service may be waiting for.
    pub waiting_services: bool,
}

impl Dirty {
    pub fn everything(&mut self) {
        self.all_hosts = true;
        self.all_services = true;
    }

    pub(super) fn order(&mut self, host: &HostName, service: &ServiceName) {
        self.orders.entry(host.clone()).or_default().insert(service.clone());
    }

    /// The hosts that are dirty in whole or in part, with repeats.
    pub fn touched_hosts(&self) -> impl Iterator<Item = &HostName> {
        self.hosts.iter().chain(self.orders.keys())
    }
}

impl ClusterState {
    pub fn mark_host_dirty(&self, host: &HostName, dirty: &mut Dirty) {
        dirty.services.extend(self.instances_on(host).map(|(id, _)| id.service.clone()));
        dirty.hosts.insert(host.clone());
        dirty.waiting_services = true;
    }

    pub(super) fn mark_service_dirty(&self, service: &ServiceName, dirty: &mut Dirty) {
        let grants =
            self.every_part_of(service).filter_map(|(_, instance)| instance.grant.as_ref());
        grants.for_each(|grant| dirty.order(&grant.host, service));
        dirty.services.insert(service.clone());
        dirty.waiting_services = true;
    }

    pub(super) fn mark_dirty_with_followers(&self, service: &ServiceName, dirty: &mut Dirty) {
        let spec_index = &self.allocations.spec_index;
        let followers = spec_index
            .service(service)
            .into_iter()
            .flat_map(|index| &spec_index.services[index].followers);
        dirty.services.extend(
            followers
                .map(|follower| &spec_index.services[*follower].name)
                .chain([service])
                .cloned(),
        );
    }
}
