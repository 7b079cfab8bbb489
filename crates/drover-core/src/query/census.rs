//! Counts the services by health, and judges again only those that may have changed.
//!
//! Invariant: after `refresh` the counts are those of the whole status. A result is kept only for a
//! healthy or stopped service that nothing can change without making it dirty.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{InstanceStatus, ReasonCode, ServiceName, ServiceStatus, State, Trouble};

use super::inspector::Inspector;
use super::readiness::Outlook;
use crate::schedule::Survival;

/// Statuses are built for this many services at a time, which bounds their memory.
const BATCH: usize = 1000;

#[derive(Clone, Default)]
pub struct Census {
    pub totals: Totals,
    entries: BTreeMap<ServiceName, Entry>,
    /// The services that are judged at every refresh.
    unsettled: BTreeSet<ServiceName>,
    /// The end of the change log, and the premises, as of the last refresh.
    known: Option<(u64, Premises)>,
    survival: Option<Arc<Survival>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub services: BTreeMap<State, usize>,
    pub instances: BTreeMap<State, usize>,
    pub troubled: BTreeMap<ServiceName, Trouble>,
    /// The services that are well now, and would not fail over.
    pub exposed: BTreeSet<ServiceName>,
    /// How many would.
    pub protected: usize,
    /// The instances of the services whose copies report their positions.
    pub copies: BTreeMap<ServiceName, Vec<InstanceStatus>>,
}

/// What one service adds to the totals.
#[derive(Clone)]
struct Entry {
    state: State,
    instances: Box<[State]>,
    is_protected: bool,
}

/// What the judgement of every service rests on.
#[derive(Clone, PartialEq)]
struct Premises {
    has_survival: bool,
    missing_agents: BTreeSet<String>,
    /// For each control host, whether there would be a quorum without it.
    can_spare: Vec<bool>,
}

impl Census {
    pub fn refresh(&mut self, cluster: &Inspector<'_>, outlook: &Outlook) {
        let snapshot = cluster.snapshot;
        let survival = outlook.survival.as_ref().map(|(survival, _)| survival.clone());
        let controls = snapshot.state.roster.iter().flat_map(|roster| &roster.controls);
        let premises = Premises {
            has_survival: survival.is_some(),
            missing_agents: outlook.missing_agents.clone(),
            can_spare: controls.map(|peer| snapshot.can_spare(&peer.name)).collect(),
        };
        let known = self.known.take().filter(|(_, known)| *known == premises);
        let mut due = std::mem::take(&mut self.unsettled);
        match known.and_then(|(position, _)| cluster.changes.since(position)) {
            Some(dirty) => due.extend(dirty.cloned()),
            None => {
                *self = Self::default();
                due.extend(cluster.service_names().cloned());
            }
        }
        // A host falls silent by the passing of time, which makes nothing dirty.
        let away = snapshot.absent_hosts().flat_map(|(host, _)| snapshot.state.instances_on(host));
        due.extend(away.map(|(id, _)| id.service.clone()));
        if survival.as_ref().map(Arc::as_ptr) != self.survival.as_ref().map(Arc::as_ptr) {
            let losses = survival.iter().chain(&self.survival).flat_map(|check| &check.failures);
            due.extend(losses.flat_map(|loss| &loss.stranded).cloned());
        }

        due.iter().for_each(|name| self.remove(name));
        for names in Vec::from_iter(due).chunks(BATCH) {
            for status in cluster.services_with(names, outlook) {
                if !is_settled(cluster, &status) {
                    self.unsettled.insert(status.name.clone());
                }
                self.add(&status);
            }
        }
        self.known = Some((cluster.changes.end(), premises));
        self.survival = survival;
    }

    fn add(&mut self, status: &ServiceStatus) {
        self.totals.add(status);
        let entry = Entry {
            state: status.state,
            instances: status.instances.iter().map(|instance| instance.state).collect(),
            is_protected: status.is_protected() == Some(true),
        };
        self.entries.insert(status.name.clone(), entry);
    }

    fn remove(&mut self, name: &ServiceName) {
        let Some(entry) = self.entries.remove(name) else { return };
        let totals = &mut self.totals;
        count_down(&mut totals.services, entry.state);
        entry.instances.iter().for_each(|state| count_down(&mut totals.instances, *state));
        totals.troubled.remove(name);
        totals.exposed.remove(name);
        totals.copies.remove(name);
        totals.protected -= usize::from(entry.is_protected);
    }
}

impl Totals {
    pub fn of(services: &[ServiceStatus]) -> Self {
        let mut totals = Self::default();
        services.iter().for_each(|status| totals.add(status));
        totals
    }

    fn add(&mut self, status: &ServiceStatus) {
        *self.services.entry(status.state).or_default() += 1;
        for instance in &status.instances {
            *self.instances.entry(instance.state).or_default() += 1;
        }
        self.troubled.extend(status.summary.trouble.map(|trouble| (status.name.clone(), trouble)));
        if status.instances.iter().any(|instance| instance.position.is_some()) {
            self.copies.insert(status.name.clone(), status.instances.clone());
        }
        match status.is_protected() {
            Some(true) => self.protected += 1,
            Some(false) => _ = self.exposed.insert(status.name.clone()),
            None => {}
        }
    }
}

fn count_down(counts: &mut BTreeMap<State, usize>, state: State) {
    match counts.get_mut(&state) {
        Some(count) if *count > 1 => *count -= 1,
        _ => _ = counts.remove(&state),
    }
}

/// Whether the service's health can change only along with its own records, reports and hosts.
fn is_settled(cluster: &Inspector<'_>, status: &ServiceStatus) -> bool {
    let state = cluster.snapshot.state;
    let index = &state.allocations.spec_index;
    let Some(service) = index.service(&status.name) else { return false };
    let is_quiet = |state, code| {
        matches!((state, code), (State::Up, None) | (State::Stopped, Some(ReasonCode::Stopped)))
    };
    is_quiet(status.state, status.reason_code)
        && status.instances.iter().all(|instance| is_quiet(instance.state, instance.reason_code))
        && status.summary.trouble.is_none()
        && status.summary.standby.is_empty()
        && index.spec(service).children.is_empty()
        && index.services[service].constraints.is_empty()
        && !index.services[service].is_span
        && index.exclusive.is_empty()
        && !state.probing.contains(&status.name)
}
