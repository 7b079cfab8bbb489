//! Says whether a service runs on the hosts that it prefers.

use std::collections::BTreeSet;

use drover_model::{HostName, InstanceId, Service, Topology};

use super::context::Situation;
use crate::protocol::Grant;

impl Situation<'_> {
    pub(crate) fn is_astray(&self, spec: &Service) -> bool {
        let view = self.world.view;
        match view.primary_of(self.name) {
            Some(primary) => spec.placement.hosts.first() != Some(&primary.host),
            None => view.grants_of(self.name).any(|(_, it)| !spec.prefers(&it.host)),
        }
    }

    /// Every host to which `giveback` might now take an instance, or the primary.
    pub(crate) fn better_hosts(&self, spec: &Service) -> BTreeSet<HostName> {
        let (world, books) = (self.world, &self.world.view.books);
        if self.is_promotable() {
            return self.better_primary().into_iter().cloned().collect();
        }
        let each = world.view.grants_of(self.name).filter_map(|(id, grant)| {
            let room = books.room_to_move(books.fleet.slot(id)?).live(world);
            let better = spec.placement.hosts.iter().take_while(|it| **it != grant.host);
            Some(better.filter(move |it| books.fleet.host(it).is_some_and(|it| room.takes(it))))
        });
        each.flatten().cloned().collect()
    }

    pub(crate) fn is_optimal(&self) -> Option<bool> {
        let (world, spec, books) = (self.world, self.spec?, &self.world.view.books);
        world.view.grants_of(self.name).next()?;
        let is_well_placed = |(id, grant): (&InstanceId, &Grant)| {
            let place = books
                .fleet
                .slot(id)
                .zip(books.fleet.host(&grant.host))
                .filter(|_| matches!(spec.topology, Topology::Failover | Topology::Flex));
            place.is_none_or(|(slot, host)| {
                books.room_to_move(slot).live(world).better_than(host).is_none()
            })
        };
        Some(world.view.grants_of(self.name).all(is_well_placed) && self.better_primary().is_none())
    }
}
