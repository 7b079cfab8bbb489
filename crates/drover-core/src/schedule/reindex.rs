//! Brings the index up to a change of specs, at a cost in proportion to that change.
//!
//! A service keeps its number while others come and go, except that the last one takes the number
//! of one that is removed. A change that concerns every host builds the index anew.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{Service, ServiceName, SpecId, Specs};

use super::spec_index::{ServiceInfo, SpecIndex};

/// The index after a change of specs.
pub struct Reindexed {
    pub index: Arc<SpecIndex>,
    base: Arc<SpecIndex>,
    /// The services whose spec or number has changed. Absent if the index was built anew.
    touched: Option<BTreeSet<ServiceName>>,
}

impl Reindexed {
    /// `changed` must list every spec that differs between `base` and `specs`.
    pub fn new<'a>(
        base: &Arc<SpecIndex>,
        specs: Arc<Specs>,
        changed: impl Iterator<Item = &'a SpecId>,
    ) -> Self {
        let (index, touched) = match base.updated(&specs, changed) {
            Some((index, touched)) => (index, Some(touched)),
            None => (base.respecified((*specs).clone()), None),
        };
        Self { index: index.into(), base: base.clone(), touched }
    }

    /// The only services whose allocations differ from those under `current`, if that is known.
    pub fn touched_since(&self, current: &Arc<SpecIndex>) -> Option<&BTreeSet<ServiceName>> {
        self.touched.as_ref().filter(|_| Arc::ptr_eq(&self.base, current))
    }
}

impl SpecIndex {
    fn updated<'a>(
        &self,
        specs: &Arc<Specs>,
        changed: impl Iterator<Item = &'a SpecId>,
    ) -> Option<(Self, BTreeSet<ServiceName>)> {
        let mut services = BTreeSet::new();
        let mut rules_differ = false;
        for id in changed {
            match id {
                SpecId::Service(name) => _ = services.insert(name),
                SpecId::Group(_) => rules_differ = true,
                SpecId::Cluster | SpecId::Host(_) | SpecId::Size(_) => return None,
                SpecId::Secret(_)
                | SpecId::Config(_)
                | SpecId::Pool(_)
                | SpecId::Volume(_)
                | SpecId::Hook(_) => {}
            }
        }
        let mut index = self.clone();
        index.specs = specs.clone();
        for name in &services {
            let old = self.specs.services.get(name);
            let new = specs.services.get(name);
            old.inspect(|old| index.references.remove(old));
            new.inspect(|new| index.references.add(new));
            // A removal renumbers another service, which a constraint may name.
            rules_differ |= !old.into_iter().flat_map(rules).eq(new.into_iter().flat_map(rules))
                || (new.is_none() && !self.constraints.is_empty());
        }
        if index.needed_capacities() != self.capacities {
            return None;
        }
        if rules_differ {
            index.clear_constraints();
        }
        let mut touched = BTreeSet::new();
        for name in services {
            match specs.services.get(name) {
                Some(spec) => index.put_service(spec),
                None => touched.extend(index.remove_service(name)),
            }
            touched.insert(name.clone());
        }
        if rules_differ {
            index.add_constraints(specs);
        }
        Some((index, touched))
    }

    /// Adds the service, or replaces all that is known of it but its constraints.
    pub(super) fn put_service(&mut self, spec: &Service) {
        let pool = self.pool_of(spec);
        let service_info = self.service_info(spec, pool);
        match self.service(&spec.name) {
            Some(service) => {
                let ServiceInfo { constraints, colocation_group, followers, .. } =
                    self.services[service].clone();
                self.services[service] =
                    ServiceInfo { constraints, colocation_group, followers, ..service_info };
            }
            None => {
                self.service_by_name.insert(spec.name.clone(), self.services.len());
                self.services.push(service_info);
            }
        }
    }

    /// Removes the service, and returns the one that takes its number.
    fn remove_service(&mut self, name: &ServiceName) -> Option<ServiceName> {
        let service = self.service_by_name.remove(name)?;
        let last = self.services.pop().filter(|last| last.name != *name)?;
        let renumbered = last.name.clone();
        self.service_by_name.insert(renumbered.clone(), service);
        self.services[service] = last;
        Some(renumbered)
    }
}

/// The groups and the services that a service's own rules name, each with its key.
fn rules(spec: &Service) -> impl Iterator<Item = (&'static str, &str)> {
    let one_way = spec.placement.one_way().into_iter();
    let one_way =
        one_way.flat_map(|(key, names)| names.iter().map(move |name| (key, name.as_str())));
    one_way.chain(spec.groups.iter().map(|group| ("groups", group.as_str())))
}
