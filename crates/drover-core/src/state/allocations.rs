//! Builds the table of allocations from the stored records.

use std::sync::Arc;

use drover_model::{HostState, NO_SCHEDULE, Scope};

use super::cluster::ClusterState;
use crate::protocol::{Key, Record};
use crate::schedule::{Allocations, Refusal, SpecIndex};

impl ClusterState {
    /// Builds the stored allocations as they would be under the specs of `spec_index`.
    pub fn allocations_of(&self, spec_index: Arc<SpecIndex>) -> Allocations {
        let specs = spec_index.specs.clone();
        let mut allocations = Allocations::new(spec_index);
        self.instances
            .iter()
            .for_each(|(id, instance)| allocations.record(id, instance.assigned_host.as_ref()));
        self.hosts()
            .for_each(|(host, member)| allocations.note_conditions(host, &member.conditions));
        let unwanted = self.unwanted_under(&specs);
        let everything = specs.services.keys().filter(|_| self.has_freeze(|| Scope::Cluster));
        let frozen = self.freezes.keys().filter_map(Scope::service).chain(everything);
        for service in self.service_states.keys().chain(&unwanted).chain(frozen) {
            allocations.note(
                service,
                self.service_state(service),
                self.is_partly_frozen(service),
                unwanted.contains(service),
            );
        }
        for (host, member) in self.hosts() {
            let is_closed =
                specs.hosts.get(host).is_some_and(|host| host.labels.contains_key(NO_SCHEDULE));
            let barriers = [
                (member.cordon.map(Refusal::Cordon))
                    .or(member.leaving.as_ref().map(|_| Refusal::Leaving)),
                self.has_freeze(|| Scope::Host(host.clone())).then_some(Refusal::Frozen),
                is_closed.then_some(Refusal::Closed),
            ];
            barriers
                .into_iter()
                .flatten()
                .for_each(|refusal| allocations.note_barrier(host, Some(refusal)));
        }
        allocations
    }
}

/// The allocations in a copy of a cluster's records.
pub fn allocations_in(records: Vec<(Key, Record)>) -> Allocations {
    let mut state = ClusterState::default();
    let records = records.into_iter().map(|(key, record)| (key, Some(record), 0));
    // An export is complete. An incomplete one gives empty allocations, in which nothing is found.
    _ = state.apply(0, records.collect(), &mut Default::default());
    let lost = state.members.iter().filter(|(_, member)| member.lost).map(|(host, _)| host);
    lost.for_each(|host| state.allocations.close(host, HostState::Lost));
    state.fences.keys().for_each(|host| state.allocations.close(host, HostState::Fenced));
    state.allocations
}
