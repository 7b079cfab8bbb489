//! All that a decision may look at: the stored state, what has been heard, and the time.

use std::net::IpAddr;

use drover_model::{
    Epoch, FenceMethod, Host, HostName, HostState, InstanceId, JobId, Part, Resource, Scope,
    Service, Span, Specs, Takeover,
};

use super::hearing::Hearing;
use super::view::View;
use crate::record::{Grant, Terms};
use crate::time::with_drift;
use crate::{Lease, Moment, Observation, Phase};

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub view: &'a View,
    pub hearing: &'a Hearing,
    pub now: Moment,
    /// The job that is being planned or run, which must leave other jobs their room.
    pub planning: Option<JobId>,
}

impl<'a> World<'a> {
    pub fn new(view: &'a View, hearing: &'a Hearing, now: Moment) -> Self {
        Self { view, hearing, now, planning: None }
    }

    /// A host that does not say where it is is a domain of its own.
    pub fn domain(&self, host: &HostName, level: &str) -> String {
        let location = self.view.specs.hosts.get(host).and_then(|it| it.location.get(level));
        location.map_or_else(|| host.to_string(), String::clone)
    }

    pub fn state(&self, host: &HostName) -> HostState {
        self.hearing.state(self.view, host, self.now)
    }

    /// It is silent but not yet for `fail_after`, or its daemon is heard and about to report.
    pub fn is_expected(&self, host: &HostName) -> bool {
        let silence = self.now.since(self.hearing.silent_since(host));
        match self.state(host) {
            HostState::Silent => {
                silence < self.view.specs.cluster.fail_after() || self.hearing.awaits(host)
            }
            HostState::Restarting => {
                self.hearing.contacts.get(host).is_some_and(|it| !it.standing_in)
            }
            _ => false,
        }
    }

    pub fn seen(&self, host: &HostName, epoch: Epoch) -> Option<&'a Observation> {
        self.hearing.contacts.get(host)?.observations.get(&epoch)
    }

    pub fn fence_methods(&self, host: &HostName) -> &'a [FenceMethod] {
        self.view.specs.hosts.get(host).map_or(&[], |spec| &spec.fence)
    }

    /// Whether the store keeps its quorum if this host is switched off.
    pub fn can_spare(&self, host: &HostName) -> bool {
        let Some(roster) = &self.view.roster else { return false };
        let doomed = |name: &HostName| name == host || self.state(name) == HostState::Fencing;

        let left = roster
            .controls
            .iter()
            .filter(|peer| !doomed(&peer.name) && self.holds_store(&peer.name))
            .count();
        left >= roster.majority() || roster.controls.iter().all(|peer| peer.name != *host)
    }

    /// A sound control host other than this one, if those would have a quorum among themselves.
    pub fn successors(&self, host: &HostName) -> Option<&'a HostName> {
        let others = self
            .view
            .roster
            .iter()
            .flat_map(|it| &it.controls)
            .map(|it| &it.name)
            .filter(|it| *it != host);
        let sound: Vec<_> = others.clone().filter(|it| self.holds_store(it)).collect();
        sound.first().copied().filter(|_| sound.len() > others.count() / 2)
    }

    /// Whether the host says that its share of the store works.
    pub fn holds_store(&self, host: &HostName) -> bool {
        self.hearing.votes_of(host, self.now).is_some_and(|votes| votes.store)
    }

    /// The terms on which these specs would grant the instance to the host, apart from the lease's serial.
    pub fn terms(
        &self,
        specs: &Specs,
        service: &Service,
        actor: &InstanceId,
        host: &HostName,
    ) -> Terms {
        let is_exclusive =
            actor.part == Part::Primary || (actor.part == Part::Main && service.is_exclusive());
        let takeover = is_exclusive.then_some(service.takeover);
        let lease = |watchdog| Lease {
            serial: Epoch::default(),
            length: Span(specs.cluster.lease()),
            watchdog,
        };
        let lease = match takeover.filter(|_| !self.view.head.leases_suspended) {
            Some(Takeover::Lease) => Some(lease(None)),
            Some(Takeover::Fence) => {
                specs.hosts.get(host).and_then(Host::watchdog).cloned().map(Some).map(lease)
            }
            None => None,
        };
        // What is frozen does not fail over, so the end of a lease would only stop it.
        let is_frozen = self.view.is_frozen(&actor.service)
            || self.view.has_freeze(|| Scope::Instance(actor.clone()));
        let lease = lease.filter(|_| !is_frozen);
        let resources = self.resources(specs, service, actor, host);
        let inputs = resources
            .iter()
            .flat_map(Resource::values)
            .filter_map(|it| specs.version(it))
            .collect();
        let after = service.supports().filter(|_| actor.part == Part::Main).cloned().collect();
        Terms { resources, after, takeover, lease, inputs }
    }

    pub fn resources(
        &self,
        specs: &Specs,
        service: &Service,
        actor: &InstanceId,
        host: &HostName,
    ) -> Vec<Resource> {
        specs.tailor(service, actor, host, self.address(host))
    }

    pub fn address(&self, host: &HostName) -> Option<IpAddr> {
        self.view.members.get(host)?.peer.addresses.first().copied()
    }

    /// Whether the stored specs have changed so that the grant cannot go on.
    pub fn is_outdated(&self, spec: &Service, id: &InstanceId, grant: &Grant) -> bool {
        grant.terms.restarts_for(&self.terms(&self.view.specs, spec, &grant.actor(id), &grant.host))
    }

    /// Whether the grant's resources are up, by the word of a host that is heard.
    pub fn serves(&self, grant: &Grant) -> bool {
        grant.serves()
            && self.hearing.hears(&grant.host, self.now)
            && self.seen(&grant.host, grant.epoch).is_some_and(|seen| seen.phase == Phase::Up)
            && self.unreached_primary(grant).is_none()
    }

    /// When the end of the grant's lease becomes proof, once a majority have let it expire.
    pub fn lease_proof_at(&self, grant: &Grant) -> Option<Moment> {
        let (through, ended) = self.hearing.leases_ended.get(&grant.host)?;
        let lease = grant.lease().filter(|_| grant.epoch <= *through)?;
        match (grant.terms.takeover?, &lease.watchdog) {
            (Takeover::Lease, _) => Some(*ended),
            // Some devices fire only on their second expiry.
            (Takeover::Fence, Some(watchdog)) => Some(*ended + with_drift(watchdog.timeout.0 * 3)),
            (Takeover::Fence, None) => None,
        }
    }
}

pub fn describe(method: &FenceMethod) -> String {
    let agents: Vec<_> =
        method.devices().iter().filter_map(|device| device.agent.rsplit('/').next()).collect();
    if agents.is_empty() { "watchdog".to_owned() } else { agents.join("+") }
}
