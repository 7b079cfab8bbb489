//! Keeps the table of allocations in step with the stored records.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{HostName, HostState, InstanceId, NO_SCHEDULE, Scope, ServiceName};

use super::cluster::ClusterState;
use crate::protocol::{Key, Record};
use crate::schedule::{Allocations, Joined, Refusal, Reindexed, SpecIndex, Touched};

impl ClusterState {
    /// The services that would be stopped or disabled under these specs, with all after them.
    pub fn unwanted_under(&self, spec_index: &SpecIndex) -> BTreeSet<ServiceName> {
        let references = &spec_index.references;
        references.with_dependents(self.stopped.iter().chain(&references.disabled).collect())
    }

    /// These services, and all that come after them, directly or not.
    pub fn with_dependents<'a>(&'a self, services: Vec<&'a ServiceName>) -> BTreeSet<ServiceName> {
        self.allocations.spec_index.references.with_dependents(services)
    }

    /// The stored allocations as they would be after a change of specs.
    pub fn allocations_after(&self, reindexed: &Reindexed) -> Allocations {
        let Some(touched) = reindexed.touched_since(&self.allocations.spec_index) else {
            return self.allocations_of(reindexed.index.clone());
        };
        let mut allocations = self.allocations.clone();
        allocations.reindex(reindexed.index.clone(), touched);
        for id in self.instances_touched_by(touched) {
            allocations.record(id, self.counted_host(id));
        }
        let unwanted = self.unwanted_under(&reindexed.index);
        if touched.hosts.is_some() {
            self.note_all(&mut allocations, &unwanted);
        }
        let switched = unwanted.symmetric_difference(&self.unwanted);
        for service in touched.services.iter().chain(switched) {
            self.note_standing(&mut allocations, service, unwanted.contains(service));
        }
        allocations
    }

    /// The stored or promised instances of the touched services and on the touched hosts, with repeats.
    pub(super) fn instances_touched_by<'a>(
        &'a self,
        touched: &'a Touched,
    ) -> impl Iterator<Item = &'a InstanceId> {
        let of_services = touched.services.iter().flat_map(|service| {
            let promised = self.promised.range(service.every_instance()).map(|(id, _)| id);
            self.instances_of(service).map(|(id, _)| id).chain(promised)
        });
        let on_hosts = touched.hosts.iter().flat_map(|hosts| {
            let is_touched =
                |host: &Option<_>| host.as_ref().is_some_and(|host| hosts.contains(host));
            let promised = self.promised.iter().filter(move |(_, host)| is_touched(host));
            let stored = hosts.iter().flat_map(|host| self.instances_on(host));
            stored.map(|(id, _)| id).chain(promised.map(|(id, _)| id))
        });
        of_services.chain(on_hosts)
    }

    pub(super) fn joined(&self) -> Arc<Joined> {
        let joined =
            self.hosts().map(|(host, member)| (host.clone(), (member.role, member.facts.clone())));
        Arc::new(joined.collect())
    }

    /// Builds the index and the allocations from nothing.
    pub(super) fn fresh_allocations(&self) -> Allocations {
        self.allocations_of(SpecIndex::new(self.specs.clone(), Some(self.joined())).into())
    }

    fn allocations_of(&self, spec_index: Arc<SpecIndex>) -> Allocations {
        let mut allocations = Allocations::new(spec_index.clone());
        for (id, instance) in &self.instances {
            allocations.record(id, instance.assigned_host.as_ref());
        }
        self.promised.iter().for_each(|(id, host)| allocations.record(id, host.as_ref()));
        self.note_all(&mut allocations, &self.unwanted_under(&spec_index));
        allocations
    }

    /// Records the standing of every service and host in a table that has none yet.
    fn note_all(&self, allocations: &mut Allocations, unwanted: &BTreeSet<ServiceName>) {
        let specs = allocations.spec_index.specs.clone();
        let everything = self.has_freeze(|| Scope::Cluster).then(|| specs.services.keys());
        let frozen = self.freezes.keys().filter_map(Scope::service);
        let frozen = frozen.chain(everything.into_iter().flatten());
        for service in self.service_states.keys().chain(unwanted).chain(frozen) {
            self.note_standing(allocations, service, unwanted.contains(service));
        }
        self.hosts().for_each(|(host, _)| self.note_host(allocations, host));
    }

    /// The host on which the instance takes capacity. A promised host counts before it is stored.
    pub(super) fn counted_host(&self, id: &InstanceId) -> Option<&HostName> {
        match self.promised.get(id) {
            Some(promised) => promised.as_ref(),
            None => self.instances.get(id)?.assigned_host.as_ref(),
        }
    }

    pub(super) fn note_standing(
        &self,
        allocations: &mut Allocations,
        service: &ServiceName,
        is_stopped: bool,
    ) {
        let is_frozen = self.is_partly_frozen(service);
        allocations.note(service, self.service_state(service), is_frozen, is_stopped);
    }

    /// Records what makes a host a poor place, or no place, for new instances.
    pub(super) fn note_host(&self, allocations: &mut Allocations, host: &HostName) {
        let Some(member) = self.host(host) else { return };
        allocations.note_conditions(host, &member.conditions);
        let kept = self.attributes_under(allocations.specs(), host);
        allocations.note_attributes(host, kept.as_ref().map(|kept| &kept.attributes));
        let spec = allocations.specs().hosts.get(host);
        let is_closed = spec.is_some_and(|spec| spec.labels.contains_key(NO_SCHEDULE));
        let leaving = member.leaving.as_ref().map(|_| Refusal::Leaving);
        let barriers = [
            member.cordon.map(Refusal::Cordon).or(leaving),
            self.has_freeze(|| Scope::Host(host.clone())).then_some(Refusal::Frozen),
            is_closed.then_some(Refusal::Closed),
            member.no_access().cloned().map(Refusal::NoStorage),
        ];
        allocations.set_barriers(host, barriers.into_iter().flatten().collect());
    }

    /// Lists what differs between the indexes that were kept up to date and freshly built ones.
    pub fn index_errors(&self) -> Vec<String> {
        let fresh = self.fresh_allocations();
        let (kept, built) = (self.allocations.contents(), fresh.contents());
        let mut errors: Vec<_> = kept.symmetric_difference(&built).cloned().collect();
        let uncounted = self.instances.keys().filter(|id| self.is_uncounted(id));
        let leftovers = self.instances.keys().map(|id| &id.service);
        let leftovers: BTreeSet<_> = leftovers.filter(|name| self.is_leftover(name)).collect();
        let unusual = self.hosts().filter(|(_, member)| member.is_unusual());
        let halted = self.service_states.iter().filter(|(_, state)| state.halted.is_some());
        let checks = [
            (unusual.map(|(host, _)| host).eq(&self.unusual), "the unusual hosts"),
            (halted.map(|(name, _)| name).eq(&self.halted), "the halted rollouts"),
            (self.unwanted == self.unwanted_under(&fresh.spec_index), "the unwanted services"),
            (uncounted.eq(&self.uncounted), "the uncounted instances"),
            (leftovers.into_iter().eq(&self.leftovers), "the deleted services that still run"),
        ];
        errors.extend(checks.iter().filter(|(holds, _)| !holds).map(|(_, what)| what.to_string()));
        errors
    }
}

/// The allocations in a copy of a cluster's records.
pub fn allocations_in(records: Vec<(Key, Record)>) -> Allocations {
    let mut state = ClusterState::default();
    let records = records.into_iter().map(|(key, record)| (key, Some(record), 0));
    // An export is complete. An incomplete one gives empty allocations, in which nothing is found.
    _ = state.apply(0, records.collect(), &mut Default::default());
    let lost = state.members.iter().filter(|(_, member)| member.is_lost()).map(|(host, _)| host);
    lost.for_each(|host| state.allocations.close(host, HostState::Lost));
    state.fences.keys().for_each(|host| state.allocations.close(host, HostState::Fenced));
    state.allocations
}
