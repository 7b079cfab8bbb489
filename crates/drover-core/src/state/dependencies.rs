//! Follows the `after` and `requires` of services.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{ServiceName, Specs};

use super::cluster::ClusterState;

impl ClusterState {
    pub fn unwanted_under(&self, specs: &Specs) -> BTreeSet<ServiceName> {
        let stopped = self
            .service_states
            .iter()
            .filter(|(_, service_state)| service_state.stopped)
            .map(|(name, _)| name);
        let disabled =
            specs.services.values().filter(|service| service.disabled).map(|service| &service.name);
        Self::with_dependents(specs, stopped.chain(disabled).collect())
    }

    /// These services, and all that come after them, directly or not.
    pub fn with_dependents<'a>(
        specs: &'a Specs,
        mut open: Vec<&'a ServiceName>,
    ) -> BTreeSet<ServiceName> {
        let mut dependents = BTreeMap::<&ServiceName, Vec<&ServiceName>>::new();
        for service in specs.services.values() {
            service
                .supports()
                .for_each(|after| dependents.entry(after).or_default().push(&service.name));
        }
        let mut unwanted = BTreeSet::new();
        while let Some(service) = open.pop() {
            if unwanted.insert(service.clone()) {
                open.extend(dependents.remove(service).unwrap_or_default());
            }
        }
        unwanted
    }
}
