//! The allocations as the controller reads them, combined with the hosts' current states.

use drover_model::{Fault, HostName, HostState, InstanceId, Part, Scope, Service, ServiceName};

use super::Snapshot;
use crate::protocol::Grant;
use crate::schedule::{Allocations, Drawback, Excluding, Feasibility, Live, Refusal, Reindexed};

impl Live for Snapshot<'_> {
    fn current_state(self, host: &HostName) -> Option<HostState> {
        Some(self.host_state(host))
    }

    fn is_commanded(self, service: &ServiceName) -> bool {
        self.state.is_commanded(service)
    }
}

impl<'a> Snapshot<'a> {
    /// Checks hosts for a service against the stored allocations. `spec` must be the stored spec.
    pub fn feasibility(self, spec: &Service) -> Feasibility<'a, Self> {
        self.feasibility_in(&self.state.allocations, spec)
    }

    pub fn feasibility_in<'b>(
        self,
        allocations: &'b Allocations,
        spec: &Service,
    ) -> Feasibility<'b, Self>
    where
        'a: 'b,
    {
        let service =
            allocations.spec_index.service(&spec.name).expect("the index follows the specs");
        allocations.feasibility(service).live(self)
    }

    pub fn drawback(self, service: &ServiceName, host: &HostName) -> Drawback {
        let allocations = &self.state.allocations;
        let place = allocations.spec_index.service(service).zip(allocations.spec_index.host(host));
        place.map(|(service, host)| allocations.drawback(service, host)).unwrap_or_default()
    }

    /// How the host fails the service's `primary_where`, if it does.
    pub fn refusal_as_primary(self, service: &ServiceName, host: &HostName) -> Option<Refusal> {
        let allocations = &self.state.allocations;
        let spec_index = &allocations.spec_index;
        allocations.refusal_as_primary(spec_index.service(service)?, spec_index.host(host)?)
    }

    /// Whether the specs let the instance stay assigned to this host.
    pub fn keeps(self, id: &InstanceId, spec: &Service, host: &HostName) -> bool {
        self.feasibility(spec).without(Excluding::Instance(id.number)).keeps(host)
    }

    /// Whether an instance that is assigned to this host may start now.
    pub fn may_start_on(self, spec: &Service, host: &HostName) -> bool {
        self.may_stand_by_on(spec, host)
            && self.state.service_state(&spec.name).outdated_on(spec, host).is_none()
    }

    /// The same for standby resources, by which an outdated copy catches up.
    pub fn may_stand_by_on(self, spec: &Service, host: &HostName) -> bool {
        let state = self.state;
        self.feasibility(spec).can_start(host)
            && !state.is_leaving(host)
            && state.host(host).is_none_or(|member| member.no_access().is_none())
            && (!state.has_freeze(|| Scope::Host(host.clone())) || state.is_commanded(&spec.name))
    }

    /// The fault that has used up the restarts of a resource that the grant cannot do without.
    pub fn exhaustion(self, id: &InstanceId, grant: &'a Grant) -> Option<&'a Fault> {
        let standby = self
            .state
            .grant_at(&id.service, Part::Standby, &grant.host)
            .filter(|_| id.part == Part::Main);
        [grant].into_iter().chain(standby.map(|(_, grant)| grant)).find_map(|grant| {
            let seen = self.seen(&grant.host, grant.epoch)?;
            // A request that the agent has yet to serve may give the resource another try.
            let is_final = seen.exhausted
                && grant.directives.requests.iter().all(|(serial, _)| *serial <= seen.served);
            seen.fault.as_deref().filter(|_| is_final)
        })
    }

    /// A copy of the allocations to search on, or to try assignments in.
    pub fn allocations(self) -> Allocations {
        self.with_states(self.state.allocations.clone())
    }

    pub fn allocations_after(self, reindexed: &Reindexed) -> Allocations {
        self.with_states(self.state.allocations_after(reindexed))
    }

    fn with_states(self, mut allocations: Allocations) -> Allocations {
        self.absent_hosts().for_each(|(host, state)| allocations.close(host, state));
        // Only a job must respect other jobs' reservations. Recovery takes what it needs.
        let others =
            self.state.jobs.running().filter(|job| self.planning.is_some_and(|own| own != job.id));
        others
            .flat_map(|job| &job.reserved)
            .for_each(|(host, amounts)| allocations.withhold(host, amounts));
        let commanded = self.state.jobs.running().flat_map(|job| job.commanded());
        for service in
            commanded.filter_map(|name| allocations.spec_index.service(name)).collect::<Vec<_>>()
        {
            allocations.standing_mut(service).commanded = true;
        }
        allocations
    }

    pub fn absent_hosts(self) -> impl Iterator<Item = (&'a HostName, HostState)> {
        let states = self.doubtful_hosts().map(move |host| (host, self.host_state(host)));
        states.filter(|(_, state)| *state != HostState::Up)
    }

    /// Finds a service that still runs on a host it is no longer assigned to, and so blocks this
    /// start: it uses the capacity needed here, or a hard rule keeps the two apart.
    pub fn leaver_in_the_way(
        self,
        id: &InstanceId,
        spec: &Service,
        host: &'a HostName,
    ) -> Option<&'a ServiceName> {
        let state = self.state;
        let spec_index = &self.state.allocations.spec_index;
        let is_ruled = !spec_index.exclusive.is_empty()
            || !spec_index.services[spec_index.service(&spec.name)?].constraints.is_empty();
        let elsewhere = state.moving.iter().filter(|_| is_ruled);
        let here = state.uncounted.iter().filter(|id| {
            state.instances[*id].grant.as_ref().is_some_and(|grant| grant.host == *host)
        });
        let leavers = here.chain(elsewhere).filter_map(|id| {
            let slot = spec_index.slot(id)?;
            let grant = state.instances[id].grant.as_ref()?;
            let place = spec_index
                .host(&grant.host)
                .filter(|_| !self.detector.lost.contains(&grant.host))?;
            (state.allocations.host_of(slot) != Some(place)).then_some((id, slot, place))
        });
        let mut leavers = leavers.peekable();
        leavers.peek()?;
        let mut running = state.allocations.clone();
        let idle = state.instances_on(host).filter(|(_, instance)| {
            instance.grant.as_ref().is_none_or(|grant| grant.host != *host)
        });
        idle.filter_map(|(id, _)| spec_index.slot(id))
            .for_each(|slot| _ = running.assign(slot, None));
        let in_the_way = leavers.find(|(_, slot, place)| {
            running.assign(*slot, Some(*place));
            let feasibility =
                self.feasibility_in(&running, spec).without(Excluding::Instance(id.number));
            feasibility.is_crowded(host) || feasibility.is_repelled(host)
        });
        in_the_way.map(|(id, ..)| &id.service)
    }
}
