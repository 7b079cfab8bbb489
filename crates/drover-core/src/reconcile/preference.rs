//! Says whether a service runs on the hosts that it prefers.

use std::collections::BTreeSet;

use drover_model::{HostName, InstanceId, Service, Topology};

use super::context::Situation;
use super::primary;
use crate::protocol::Grant;

pub(crate) fn is_astray(situation: &Situation<'_>, spec: &Service) -> bool {
    let view = situation.world.view;
    match view.primary_of(situation.name) {
        Some(primary) => spec.placement.hosts.first() != Some(&primary.host),
        None => view.grants_of(situation.name).any(|(_, it)| !spec.prefers(&it.host)),
    }
}

/// Every host to which `giveback` might now take an instance, or the primary.
pub(crate) fn better_hosts(situation: &Situation<'_>, spec: &Service) -> BTreeSet<HostName> {
    let (world, books) = (situation.world, &situation.world.view.books);
    if situation.is_promotable() {
        return primary::better_primary(situation).into_iter().cloned().collect();
    }
    let each = world.view.grants_of(situation.name).filter_map(|(id, grant)| {
        let room = books.room_to_move(books.fleet.slot(id)?).live(world);
        let better = spec.placement.hosts.iter().take_while(|it| **it != grant.host);
        Some(better.filter(move |it| books.fleet.host(it).is_some_and(|it| room.takes(it))))
    });
    each.flatten().cloned().collect()
}

pub(crate) fn is_optimal(situation: &Situation<'_>) -> Option<bool> {
    let (world, spec, books) = (situation.world, situation.spec?, &situation.world.view.books);
    world.view.grants_of(situation.name).next()?;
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
    Some(
        world.view.grants_of(situation.name).all(is_well_placed)
            && primary::better_primary(situation).is_none(),
    )
}
