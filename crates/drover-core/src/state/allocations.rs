//! Builds the table of allocations from the stored records.

use std::sync::Arc;

use drover_model::{HostState, NO_SCHEDULE, Scope};

use super::cluster::View;
use crate::protocol::{Key, Record};
use crate::schedule::{Books, Fleet, Refusal};

impl View {
    /// What is stored, as it would stand under the fleet's specs.
    pub fn books_of(&self, fleet: Arc<Fleet>) -> Books {
        let (specs, mut books) = (fleet.specs.clone(), Books::new(fleet));
        self.instances.iter().for_each(|(id, its)| books.record(id, its.booking.as_ref()));
        self.hosts().for_each(|(host, member)| books.note_vitals(host, &member.vitals));
        let unwanted = self.unwanted_under(&specs);
        let everything = specs.services.keys().filter(|_| self.has_freeze(|| Scope::Cluster));
        let frozen = self.freezes.keys().filter_map(Scope::service).chain(everything);
        for service in self.intents.keys().chain(&unwanted).chain(frozen) {
            books.note(
                service,
                self.intent(service),
                self.is_partly_frozen(service),
                unwanted.contains(service),
            );
        }
        for (host, member) in self.hosts() {
            let is_closed =
                specs.hosts.get(host).is_some_and(|it| it.labels.contains_key(NO_SCHEDULE));
            let barriers = [
                (member.aside.map(Refusal::Aside))
                    .or(member.leaving.as_ref().map(|_| Refusal::Leaving)),
                self.has_freeze(|| Scope::Host(host.clone())).then_some(Refusal::Frozen),
                is_closed.then_some(Refusal::Closed),
            ];
            barriers.into_iter().flatten().for_each(|it| books.note_barrier(host, Some(it)));
        }
        books
    }
}

/// The allocations in a copy of a cluster's records.
pub fn allocations_in(records: Vec<(Key, Record)>) -> Books {
    let mut view = View::default();
    let records = records.into_iter().map(|(key, record)| (key, Some(record), 0));
    // A snapshot is whole. One that is not gives empty books, in which nothing is found.
    _ = view.apply(0, records.collect(), &mut Default::default());
    let lost = view.members.iter().filter(|(_, member)| member.lost).map(|(host, _)| host);
    lost.for_each(|host| view.books.close(host, HostState::Lost));
    view.fences.keys().for_each(|host| view.books.close(host, HostState::Fenced));
    view.books
}
