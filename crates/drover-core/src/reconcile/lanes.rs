//! Keeps the services that are yet to be decided, with those that are recovering ahead of the rest.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{HostName, ServiceName};
use serde::{Deserialize, Serialize};

use crate::protocol::Grant;
use crate::snapshot::Snapshot;
use crate::state::{Dirty, WorkQueue};

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// Services that have lost a host or an instance.
    Recovery,
    Routine,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lanes {
    recovery: WorkQueue<ServiceName>,
    routine: WorkQueue<ServiceName>,
    /// For each service, those that wait for it to start or to stop.
    waiters: BTreeMap<ServiceName, BTreeSet<ServiceName>>,
}

impl Lanes {
    pub fn is_empty(&self) -> bool {
        self.recovery.is_empty() && self.routine.is_empty()
    }

    pub fn queue(&mut self, lane: Lane) -> &mut WorkQueue<ServiceName> {
        match lane {
            Lane::Recovery => &mut self.recovery,
            Lane::Routine => &mut self.routine,
        }
    }

    /// Queues what a change has made dirty. Returns whether that wakes any waiting service.
    pub fn notice(&mut self, snapshot: Snapshot<'_>, dirty: &Dirty) -> bool {
        let state = snapshot.state;
        if dirty.all_services {
            let with_incident = state.incidents.open().map(|incident| &incident.service);
            self.routine.sweep = state.services().chain(with_incident).cloned().collect();
            let gone = snapshot.detector.lost.iter().chain(state.fences.keys());
            let stranded = gone.flat_map(|host| state.instances_on(host));
            self.recovery.due.extend(stranded.map(|(id, _)| id.service.clone()));
        }
        for service in &dirty.services {
            let waiters = self.waiters.remove(service).unwrap_or_default();
            self.add(snapshot, waiters.into_iter().chain([service.clone()]));
        }
        dirty.waiting_services && (self.recovery.requeue_waiting() | self.routine.requeue_waiting())
    }

    pub fn add(&mut self, snapshot: Snapshot<'_>, services: impl IntoIterator<Item = ServiceName>) {
        for service in services {
            self.queue(lane_of(snapshot, &service)).due.insert(service);
        }
    }

    /// Says whether the service is to be decided again after any change at all.
    pub fn set_waiting(&mut self, snapshot: Snapshot<'_>, service: &ServiceName, is_waiting: bool) {
        self.recovery.waiting.remove(service);
        self.routine.waiting.remove(service);
        if is_waiting {
            self.queue(lane_of(snapshot, service)).waiting.insert(service.clone());
        }
    }

    /// Has `waiter` decided again when one of `others` is next dirty.
    pub fn wait_for<'a>(
        &mut self,
        waiter: &ServiceName,
        others: impl Iterator<Item = &'a ServiceName>,
    ) {
        for other in others {
            self.waiters.entry(other.clone()).or_default().insert(waiter.clone());
        }
    }
}

fn lane_of(snapshot: Snapshot<'_>, service: &ServiceName) -> Lane {
    let Snapshot { state, detector, .. } = snapshot;
    let is_gone = |host: &HostName| detector.lost.contains(host) || state.fences.contains_key(host);
    let has_failed = |grant: &Grant| {
        let Some(session) = detector.sessions.get(&grant.host) else { return false };
        session.boot.as_ref() != Some(&grant.boot)
            || session.conditions.shutting_down.is_some()
            || session.observations.get(&grant.epoch).is_some_and(|seen| seen.fault.is_some())
    };
    let is_recovering = state.every_part_of(service).any(|(_, instance)| {
        let grant = instance.grant.as_ref();
        instance.is_recovering()
            || grant.is_some_and(|grant| is_gone(&grant.host) || has_failed(grant))
    });
    if is_recovering { Lane::Recovery } else { Lane::Routine }
}
