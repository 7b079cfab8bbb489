//! The books, as the controller reads them: with the hosts' states as they are heard now.

use std::sync::Arc;

use drover_model::{Fault, HostName, HostState, InstanceId, Part, Scope, Service, ServiceName};

use super::World;
use crate::protocol::Grant;
use crate::schedule::{Books, Fleet, Lifted, Live, Room};

impl Live for World<'_> {
    fn host_state(self, host: &HostName) -> Option<HostState> {
        Some(self.state(host))
    }

    fn is_commanded(self, service: &ServiceName) -> bool {
        self.view.is_commanded(service)
    }
}

impl<'a> World<'a> {
    /// The spec must be the stored one.
    pub fn room(self, spec: &Service) -> Room<'a, Self> {
        self.room_in(&self.view.books, spec)
    }

    pub fn room_in<'b>(self, books: &'b Books, spec: &Service) -> Room<'b, Self>
    where
        'a: 'b,
    {
        let service = books.fleet.service(&spec.name).expect("the books follow the specs");
        books.room(service).live(self)
    }

    /// Whether the specs let the instance keep its booking here.
    pub fn keeps(self, id: &InstanceId, spec: &Service, host: &HostName) -> bool {
        self.room(spec).without(Lifted::Instance(id.number)).keeps(host)
    }

    /// Whether an instance that has its room here may start now.
    pub fn may_start_on(self, spec: &Service, host: &HostName) -> bool {
        let view = self.view;
        self.room(spec).can_start(host)
            && !view.is_leaving(host)
            && (!view.has_freeze(|| Scope::Host(host.clone())) || view.is_commanded(&spec.name))
    }

    /// The fault that has used up the restarts of a resource that the grant cannot do without.
    pub fn exhaustion(self, id: &InstanceId, grant: &'a Grant) -> Option<&'a Fault> {
        let standby = self
            .view
            .grant_at(&id.service, Part::Standby, &grant.host)
            .filter(|_| id.part == Part::Main);
        [grant].into_iter().chain(standby.map(|(_, it)| it)).find_map(|grant| {
            let seen = self.seen(&grant.host, grant.epoch)?;
            // A request that it has yet to serve may give it another try.
            let is_final = seen.exhausted
                && grant.brief.requests.iter().all(|(serial, _)| *serial <= seen.served);
            seen.fault.as_ref().filter(|_| is_final)
        })
    }

    /// A copy to search on, or to try bookings in.
    pub fn books(self) -> Books {
        self.with_states(self.view.books.clone())
    }

    pub fn books_under(self, fleet: Arc<Fleet>) -> Books {
        self.with_states(self.view.books_of(fleet))
    }

    fn with_states(self, mut books: Books) -> Books {
        self.absent_hosts().for_each(|(host, state)| books.close(host, state));
        // Recovery takes what it needs, whatever a job has reserved.
        let others =
            self.view.jobs.running().filter(|job| self.planning.is_some_and(|own| own != job.id));
        others
            .flat_map(|job| &job.reserved)
            .for_each(|(host, amounts)| books.withhold(host, amounts));
        let commanded = self.view.jobs.running().flat_map(|job| job.commanded());
        for service in commanded.filter_map(|name| books.fleet.service(name)).collect::<Vec<_>>() {
            books.standing_mut(service).commanded = true;
        }
        books
    }

    pub fn absent_hosts(self) -> impl Iterator<Item = (&'a HostName, HostState)> {
        let states = self.view.hosts().map(move |(host, _)| (host, self.state(host)));
        states.filter(|(_, state)| *state != HostState::Up)
    }

    /// An instance that has lost its booking but still runs, where it leaves the service no room on
    /// this host, or where a hard rule keeps the two apart.
    pub fn leaver_in_the_way(
        self,
        id: &InstanceId,
        spec: &Service,
        host: &'a HostName,
    ) -> Option<&'a ServiceName> {
        let (view, fleet) = (self.view, &self.view.books.fleet);
        let is_ruled = !fleet.exclusive.is_empty()
            || !fleet.profiles[fleet.service(&spec.name)?].ties.is_empty();
        let elsewhere = view.moving.iter().filter(|_| is_ruled);
        let leavers = view.grants_on(host).map(|(id, _)| id).chain(elsewhere).filter_map(|id| {
            let (slot, grant) = (fleet.slot(id)?, view.instances[id].grant.as_ref()?);
            let place =
                fleet.host(&grant.host).filter(|_| !self.hearing.lost.contains(&grant.host))?;
            (view.books.host_of(slot) != Some(place)).then_some((id, slot, place))
        });
        let mut leavers = leavers.peekable();
        leavers.peek()?;
        let mut running = view.books.clone();
        let idle = view
            .instances_on(host)
            .filter(|(_, its)| its.grant.as_ref().is_none_or(|it| it.host != *host));
        idle.filter_map(|(id, _)| fleet.slot(id)).for_each(|slot| _ = running.book(slot, None));
        let in_the_way = leavers.find(|(_, slot, place)| {
            running.book(*slot, Some(*place));
            let room = self.room_in(&running, spec).without(Lifted::Instance(id.number));
            room.is_crowded(host) || room.is_repelled(host)
        });
        in_the_way.map(|(id, ..)| &id.service)
    }
}
