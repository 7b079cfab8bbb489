//! Tells whether what a probe has found belongs to another service.
//!
//! Invariant: a copy has one owner. With two, either could stop it without the other knowing.

use drover_model::{HostName, InstanceId, Likeness, Resource, Service};

use super::probe;
use crate::protocol::Reason;
use crate::snapshot::Snapshot;

/// Why the instance may not adopt the copy on the host, or `None` if it may.
pub fn objection(
    snapshot: Snapshot<'_>,
    spec: &Service,
    id: &InstanceId,
    host: &HostName,
) -> Option<Reason> {
    let state = snapshot.state;
    if state.service_state(&spec.name).adopted.contains(host) {
        return None;
    }
    let own = snapshot.resources(&state.specs, spec, id, host);
    let overlaps = |others: &[Resource]| {
        others.iter().any(|other| own.iter().any(|own| own.likeness(other) != Likeness::Distinct))
    };
    let holder = state
        .grants_on(host)
        .find(|(other, grant)| other.service != spec.name && overlaps(&grant.resolved.resources));
    if let Some((other, grant)) = holder {
        return Some(match grant.stop_reason() {
            Some(_) => Reason::AwaitsLeaver(other.service.clone()),
            None => Reason::OwnedBy(other.service.clone(), host.clone()),
        });
    }
    // Of several services that find one copy at once, the first by name takes it.
    let earlier = state.probing.range(..spec.name.clone());
    earlier
        .filter_map(|name| state.specs.services.get(name))
        .filter(|rival| {
            overlaps(&snapshot.resources(&state.specs, rival, &rival.name.instance(0), host))
        })
        .find(|rival| probe::may_find(snapshot, rival, host))
        .map(|rival| Reason::OwnedBy(rival.name.clone(), host.clone()))
}
