//! The stored incidents, indexed by service and by whether they are over.

use drover_model::{Incident, ServiceName, SharedMap};
use imbl::OrdSet;

#[derive(Clone, Default)]
pub struct IncidentLog {
    all: SharedMap<u64, Incident>,
    latest: SharedMap<ServiceName, u64>,
    open: OrdSet<u64>,
    ended: OrdSet<u64>,
}

impl IncidentLog {
    pub(super) fn set(&mut self, id: u64, incident: Option<Incident>) {
        self.open.remove(&id);
        self.ended.remove(&id);
        if let Some(Incident { service, over, .. }) = &incident {
            if *over { &mut self.ended } else { &mut self.open }.insert(id);
            if self.latest.get(service) < Some(&id) {
                self.latest.insert(service.clone(), id);
            }
        }
        let service = incident.as_ref().map(|incident| incident.service.clone());
        if let Some(old) = self.all.set(id, incident)
            && Some(&old.service) != service.as_ref()
            && self.latest.get(&old.service) == Some(&id)
        {
            self.latest.remove(&old.service);
        }
    }

    /// Oldest first, as are the next two.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Incident> {
        self.all.values()
    }

    pub fn open(&self) -> impl Iterator<Item = &Incident> {
        self.open.iter().filter_map(|id| self.all.get(id))
    }

    pub fn ended(&self) -> impl DoubleEndedIterator<Item = &Incident> {
        self.ended.iter().filter_map(|id| self.all.get(id))
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn ended_count(&self) -> usize {
        self.ended.len()
    }

    pub fn latest_of(&self, service: &ServiceName) -> Option<&Incident> {
        self.all.get(self.latest.get(service)?)
    }

    pub fn last_id(&self) -> u64 {
        self.all.keys().next_back().copied().unwrap_or(0)
    }
}
