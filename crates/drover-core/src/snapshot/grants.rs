//! What a snapshot says of grants: their resolved specs, their health and their leases.

use drover_model::{
    CopyReport, Epoch, Host, HostName, HostState, InstanceId, Part, Resource, Scope, Serial,
    Service, ServiceName, Span, Specs, Takeover,
};

use super::Snapshot;
use crate::protocol::{Grant, Lease, Moment, Observation, Phase, ResolvedSpec, with_drift};

impl<'a> Snapshot<'a> {
    /// The resolved spec for a grant of the instance on this host. The lease's serial is left
    /// unset.
    pub fn resolved(
        &self,
        specs: &Specs,
        service: &Service,
        actor: &InstanceId,
        host: &HostName,
    ) -> ResolvedSpec {
        let is_exclusive =
            actor.part == Part::Primary || (actor.part == Part::Main && service.is_exclusive());
        let takeover = is_exclusive.then_some(service.takeover);
        let lease = |watchdog| Lease {
            serial: Serial::default(),
            length: Span(specs.cluster.lease()),
            watchdog,
        };
        let lease = match takeover.filter(|_| !self.state.head.leases_suspended) {
            Some(Takeover::Lease) => Some(lease(None)),
            Some(Takeover::Fence) => specs
                .hosts
                .get(host)
                .and_then(Host::watchdog)
                .cloned()
                .map(Box::new)
                .map(Some)
                .map(lease),
            None => None,
        };
        // A frozen instance does not fail over, so the end of a lease would only stop it.
        let is_frozen = self.state.is_frozen(&actor.service)
            || self.state.has_freeze(|| Scope::Instance(actor.clone()));
        let lease = lease.filter(|_| !is_frozen);
        let resources = self.resources(specs, service, actor, host);
        let inputs = resources
            .iter()
            .flat_map(Resource::values)
            .filter_map(|value| specs.version(value))
            .collect();
        let after = service.supports().filter(|_| actor.part == Part::Main).cloned().collect();
        ResolvedSpec { resources: resources.into(), after, takeover, lease, inputs }
    }

    pub fn resources(
        &self,
        specs: &Specs,
        service: &Service,
        actor: &InstanceId,
        host: &HostName,
    ) -> Vec<Resource> {
        specs.render(service, actor, host, self.address(host))
    }

    /// Whether the stored specs have changed so that the grant cannot go on.
    pub fn is_outdated(&self, spec: &Service, id: &InstanceId, grant: &Grant) -> bool {
        grant.resolved.restarts_for(&self.resolved(
            &self.state.specs,
            spec,
            &grant.actor(id),
            &grant.host,
        ))
    }

    /// Whether the grant's resources are up, as reported by a host that is still heard.
    pub fn serves(&self, grant: &Grant) -> bool {
        grant.serves()
            && self.detector.hears(&grant.host, self.now)
            && self.seen(&grant.host, grant.epoch).is_some_and(|seen| seen.phase == Phase::Up)
            && self.unreached_primary(grant).is_none()
    }

    pub fn seen(&self, host: &HostName, epoch: Epoch) -> Option<&'a Observation> {
        self.detector.sessions.get(host)?.observations.get(&epoch)
    }

    /// What the grant's copy last said of itself, if it reports its position.
    pub fn copy_report(&self, grant: &Grant) -> Option<&'a CopyReport> {
        self.seen(&grant.host, grant.epoch)?.copy.as_ref()?.latest.as_ref()
    }

    /// When the end of the grant's lease becomes proof, once a majority have let it expire.
    pub fn lease_proof_at(&self, grant: &Grant) -> Option<Moment> {
        let (through, ended) = self.detector.leases_ended.get(&grant.host)?;
        let lease = grant.lease().filter(|_| grant.epoch <= *through)?;
        match (grant.resolved.takeover?, &lease.watchdog) {
            (Takeover::Lease, _) => Some(*ended),
            // Some devices fire only on their second expiry.
            (Takeover::Fence, Some(watchdog)) => Some(*ended + with_drift(watchdog.timeout.0 * 3)),
            (Takeover::Fence, None) => None,
        }
    }

    /// Whether the primary is reported up, and the store has yet to say so. Its replicas are asked
    /// to follow it only then, so until then they look as if they had nothing left to do.
    pub(crate) fn is_primary_about_to_serve(&self, service: &ServiceName) -> bool {
        self.state.primary_of(service).is_some_and(|primary| {
            !primary.up
                && !primary.is_stopping()
                && self.host_state(&primary.host) == HostState::Up
                && self
                    .seen(&primary.host, primary.epoch)
                    .is_some_and(|seen| seen.phase == Phase::Up)
        })
    }

    /// The host of the primary, if the grant is that of a replica which does not follow it yet.
    pub(crate) fn unreached_primary(&self, grant: &Grant) -> Option<&'a HostName> {
        let seen = self.seen(&grant.host, grant.epoch)?;
        let follows = seen.follows?;
        // A primary that has just come up counts too, as it is about to be established.
        let has_come_up = |primary: &&Grant| {
            let is_seen_up =
                self.seen(&primary.host, primary.epoch).is_some_and(|seen| seen.phase == Phase::Up);
            !primary.is_stopping() && (primary.up || is_seen_up)
        };
        let serving = self.state.primary_of(&seen.service).filter(has_come_up);
        let primary = serving.or_else(|| self.state.established_primary(&seen.service))?;
        (primary.epoch != follows && primary.host != grant.host).then_some(&primary.host)
    }
}
