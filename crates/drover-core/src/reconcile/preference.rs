//! Says whether a service runs on the hosts that it prefers.

use std::collections::BTreeSet;

use drover_model::{HostName, InstanceId, Service, Topology};

use super::context::ServiceContext;
use super::primary;
use crate::protocol::Grant;

pub fn is_misplaced(context: &ServiceContext<'_>, spec: &Service) -> bool {
    let state = context.snapshot.state;
    match state.primary_of(context.name) {
        Some(primary) => spec.placement.hosts.first() != Some(&primary.host),
        None => state.grants_of(context.name).any(|(_, grant)| !spec.prefers(&grant.host)),
    }
}

/// Every host to which `giveback` might now move an instance, or the primary.
pub fn better_hosts(context: &ServiceContext<'_>, spec: &Service) -> BTreeSet<HostName> {
    let snapshot = context.snapshot;
    let allocations = &context.snapshot.state.allocations;
    if context.is_promotable() {
        return primary::better_primary(context).into_iter().cloned().collect();
    }
    let each = snapshot.state.grants_of(context.name).filter_map(|(id, grant)| {
        let feasibility =
            allocations.feasibility_of_move(allocations.spec_index.slot(id)?).live(snapshot);
        let better = spec.placement.hosts.iter().take_while(|host| **host != grant.host);
        Some(better.filter(move |host| {
            allocations.spec_index.host(host).is_some_and(|host| feasibility.takes(host))
        }))
    });
    each.flatten().cloned().collect()
}

pub fn is_optimal(context: &ServiceContext<'_>) -> Option<bool> {
    let snapshot = context.snapshot;
    let spec = context.spec?;
    let allocations = &context.snapshot.state.allocations;
    snapshot.state.grants_of(context.name).next()?;
    let is_well_placed = |(id, grant): (&InstanceId, &Grant)| {
        let place = allocations
            .spec_index
            .slot(id)
            .zip(allocations.spec_index.host(&grant.host))
            .filter(|_| matches!(spec.topology, Topology::Failover | Topology::Flex));
        place.is_none_or(|(slot, host)| {
            allocations.feasibility_of_move(slot).live(snapshot).better_than(host).is_none()
        })
    };
    Some(
        snapshot.state.grants_of(context.name).all(is_well_placed)
            && primary::better_primary(context).is_none(),
    )
}
