//! The one list of where a service is ready, which feeds the API, DNS and templates.

use drover_model::{
    Driver, Endpoint, EndpointsByService, HostState, InstanceId, InstanceRole, Part, Resource,
    ServiceName, Span, Topology,
};

use super::context::ServiceContext;
use super::pinning;
use crate::protocol::{Grant, Phase};
use crate::snapshot::Snapshot;

pub fn endpoints(snapshot: Snapshot<'_>, service: &ServiceName) -> Vec<Endpoint> {
    let state = snapshot.state;
    let spec = state.specs.services.get(service);
    let is_promotable = spec.is_some_and(|spec| spec.topology == Topology::Promotable);
    let endpoint = |(id, grant): (&InstanceId, &Grant)| {
        let primary = state.primary_of(service).filter(|primary| primary.host == grant.host);
        let role = if primary.is_some() { InstanceRole::Primary } else { InstanceRole::Replica };
        let mut resources =
            primary.into_iter().chain([grant]).flat_map(|part| &part.resolved.resources);
        let floating = resources.find_map(|resource| match &resource.driver {
            Driver::Ip(ip) => Some(ip.address.addr()),
            _ => None,
        });
        // A host that was given no address is a cluster of its own.
        let own = snapshot.address(&grant.host).unwrap_or([127, 0, 0, 1].into());
        Endpoint {
            host: grant.host.clone(),
            address: floating.unwrap_or(own),
            port: port_of(snapshot, id, grant),
            role: is_promotable.then_some(role),
            ready: is_ready(snapshot, primary.unwrap_or(grant)),
        }
    };
    state.grants_of(service).map(endpoint).collect()
}

/// An instance that a rollout has yet to reach serves on the port of its own revision.
fn port_of(snapshot: Snapshot<'_>, id: &InstanceId, grant: &Grant) -> Option<u16> {
    let port = snapshot.state.specs.services.get(&id.service)?.port();
    let mut earlier = snapshot.state.history.earlier(&id.service);
    if earlier.all(|version| version.service.port() == port) {
        return port;
    }
    let context = ServiceContext::of(snapshot, &id.service);
    if pinning::is_current(&context, id, grant) {
        return port;
    }
    pinning::revision_of(&context, id, grant).and_then(|version| version.service.port()).or(port)
}

/// A host that is only silent stays ready, so that a late heartbeat reloads no balancer.
fn is_ready(snapshot: Snapshot<'_>, grant: &Grant) -> bool {
    let is_gone = matches!(
        snapshot.host_state(&grant.host),
        HostState::Lost | HostState::Fencing | HostState::Fenced
    );
    let seen = snapshot.seen(&grant.host, grant.epoch);
    grant.serves()
        && !is_gone
        && seen.is_none_or(|seen| seen.phase == Phase::Up)
        && snapshot.unreached_primary(grant).is_none()
        && snapshot.copy_report(grant).is_none_or(|report| report.position.is_some())
}

/// The ready endpoints that the templates of these resources are rendered from.
pub fn for_templates(snapshot: Snapshot<'_>, resources: &[Resource]) -> EndpointsByService {
    let ready = |service: &ServiceName| {
        let mut all = endpoints(snapshot, service);
        all.retain(|endpoint| endpoint.ready);
        (service.clone(), all)
    };
    resources.iter().flat_map(Resource::endpoints_used).map(ready).collect()
}

/// How long an instance that is being stopped should go on serving. That helps only clients that
/// have another instance to turn to.
pub fn drain(context: &ServiceContext<'_>, id: &InstanceId, grant: &Grant) -> Option<Span> {
    let snapshot = context.snapshot;
    let drain = context.spec?.drain().filter(|_| context.wanted && id.part == Part::Main)?;
    let mut others = snapshot.state.grants_of(context.name).filter(|(other, _)| *other != id);
    (is_ready(snapshot, grant) && others.any(|(_, other)| is_ready(snapshot, other)))
        .then_some(drain)
}
