//! What a change may affect, so that the work stays in proportion to the change.

use std::collections::BTreeSet;

use drover_model::{HostName, JobId, Lock, ServiceName};

use super::cluster::View;

/// What a change may affect, so that work stays in proportion to it.
#[derive(Default)]
pub struct Touched {
    pub services: BTreeSet<ServiceName>,
    /// Hosts whose orders may differ.
    pub hosts: BTreeSet<HostName>,
    pub all_hosts: bool,
    pub all_services: bool,
    pub jobs: BTreeSet<JobId>,
    /// Locks that have been given back.
    pub locks: BTreeSet<Lock>,
    /// Something changed that a waiting service may be waiting for.
    pub surroundings: bool,
}

impl Touched {
    pub fn everything(&mut self) {
        (self.all_hosts, self.all_services) = (true, true);
    }
}

impl View {
    pub fn touch_host(&self, host: &HostName, touched: &mut Touched) {
        touched.services.extend(self.instances_on(host).map(|(id, _)| id.service.clone()));
        touched.hosts.insert(host.clone());
        touched.surroundings = true;
    }

    pub(super) fn touch_service(&self, service: &ServiceName, touched: &mut Touched) {
        let grants = self.every_part_of(service).filter_map(|(_, its)| its.grant.as_ref());
        touched.hosts.extend(grants.map(|grant| grant.host.clone()));
        touched.services.insert(service.clone());
        touched.surroundings = true;
    }

    pub(super) fn touch_with_followers(&self, service: &ServiceName, touched: &mut Touched) {
        let fleet = &self.books.fleet;
        let followers =
            fleet.service(service).into_iter().flat_map(|it| &fleet.profiles[it].followers);
        touched
            .services
            .extend(followers.map(|it| &fleet.profiles[*it].name).chain([service]).cloned());
    }
}
