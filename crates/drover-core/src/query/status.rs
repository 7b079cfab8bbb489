//! The status of the cluster, its hosts and its services.

use std::collections::BTreeSet;

use drover_model::{
    ClusterStatus, Error, Freeze, Frozen, HostName, HostStatus, Scope, ServiceName, ServiceStatus,
    Status,
};

use super::inspector::Inspector;
use crate::ops::find_service;
use crate::protocol::Member;
use crate::reconcile::service_status;
use crate::snapshot::describe;

impl<'a> Inspector<'a> {
    pub fn status(&self) -> Status {
        let services = self.service_names().into_iter().map(|it| service_status(self.world, &it));
        Status { services: services.collect(), ..self.outline() }
    }

    /// The services that Drover runs, or has yet to stop.
    pub fn service_names(&self) -> BTreeSet<ServiceName> {
        let (view, own) = (self.world.view, self.specs().own_services().map(|it| &it.name));
        own.chain(view.instances.keys().map(|id| &id.service)).cloned().collect()
    }

    /// The status without the services.
    pub(super) fn outline(&self) -> Status {
        let (world, view) = (self.world, self.world.view);
        let host = |(name, member): (&HostName, &Member)| HostStatus {
            name: name.clone(),
            state: world.state(name),
            role: member.role,
            addresses: member.peer.addresses.clone(),
            fence: world.fence_methods(name).iter().map(describe).collect(),
            aside: member.aside,
        };
        Status {
            cluster: ClusterStatus { leader: self.leader.cloned(), quorum: !self.is_stale() },
            stale: self.is_stale(),
            hosts: view.hosts().map(host).collect(),
            services: Vec::new(),
            warnings: self.warnings(),
            freezes: self.freezes(),
        }
    }

    fn freezes(&self) -> Vec<Frozen> {
        let view = self.world.view;
        let older = view.intents.iter().filter_map(|(name, intent)| {
            Some((
                Scope::Service(name.clone()),
                Freeze { who: intent.frozen.clone()?, ..Freeze::default() },
            ))
        });
        view.freezes
            .clone()
            .into_iter()
            .chain(older)
            .map(|(scope, freeze)| Frozen { scope, freeze })
            .collect()
    }

    pub fn service(&self, name: &ServiceName) -> Result<ServiceStatus, Error> {
        if self.world.view.every_part_of(name).next().is_none() {
            find_service(self.world, name)?;
        }
        Ok(service_status(self.world, name))
    }
}
