//! Brings the index up to a change of specs, at a cost in proportion to that change.
//!
//! A service keeps its number while others come and go, except that the last one takes the number
//! of one that is removed. A change of hosts numbers the hosts anew, and leaves the services alone.
//! Only a changed Size or a new kind of capacity builds the whole index again.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{HostName, Service, ServiceName, SpecId, Specs};

use super::spec_index::{Joined, ServiceInfo, SpecIndex};

/// The index after a change of specs or of members.
#[derive(Clone)]
pub struct Reindexed {
    pub index: Arc<SpecIndex>,
    base: Arc<SpecIndex>,
    /// Absent if the index was built anew.
    touched: Option<Touched>,
}

#[derive(Clone, Default)]
pub struct Touched {
    /// The services whose spec or number has changed.
    pub services: BTreeSet<ServiceName>,
    /// If the hosts were numbered anew, those whose spec or membership has changed.
    pub hosts: Option<BTreeSet<HostName>>,
}

impl Reindexed {
    /// `changed` must list every spec that differs between `base` and `specs`.
    pub fn new<'a>(
        base: &Arc<SpecIndex>,
        specs: Arc<Specs>,
        changed: impl Iterator<Item = &'a SpecId>,
    ) -> Self {
        Self::with_members(base, specs, changed, None)
    }

    /// Like `new`. If members have changed too, `members` has them all, and names the changed ones.
    pub fn with_members<'a>(
        base: &Arc<SpecIndex>,
        specs: Arc<Specs>,
        changed: impl Iterator<Item = &'a SpecId>,
        members: Option<(Arc<Joined>, BTreeSet<HostName>)>,
    ) -> Self {
        let (joined, hosts) = members.unzip();
        let joined = joined.or_else(|| base.joined.clone());
        let mut index = SpecIndex::clone(base);
        index.specs = specs.clone();
        index.joined = joined.clone();
        let touched = index.update(&base.specs, changed, hosts);
        if touched.is_none() {
            index = SpecIndex::new(specs, joined);
        }
        Self { index: index.into(), base: base.clone(), touched }
    }

    /// All whose allocations may differ from those under `current`, if that is known.
    pub fn touched_since(&self, current: &Arc<SpecIndex>) -> Option<&Touched> {
        self.touched.as_ref().filter(|_| Arc::ptr_eq(&self.base, current))
    }
}

impl SpecIndex {
    /// Catches up with `self.specs`. After `None` the index is of no use, and must be built anew.
    fn update<'a>(
        &mut self,
        before: &Specs,
        changed: impl Iterator<Item = &'a SpecId>,
        mut hosts: Option<BTreeSet<HostName>>,
    ) -> Option<Touched> {
        let specs = self.specs.clone();
        let mut services = BTreeSet::new();
        let mut rules_differ = false;
        for id in changed {
            match id {
                SpecId::Service(name) => _ = services.insert(name),
                SpecId::Group(_) => rules_differ = true,
                SpecId::Cluster => _ = hosts.get_or_insert_default(),
                SpecId::Host(name) => _ = hosts.get_or_insert_default().insert(name.clone()),
                SpecId::Size(_) => return None,
                SpecId::Secret(_)
                | SpecId::Config(_)
                | SpecId::Pool(_)
                | SpecId::Volume(_)
                | SpecId::Hook(_) => {}
            }
        }
        for name in &services {
            let old = before.services.get(name);
            let new = specs.services.get(name);
            old.inspect(|old| self.references.remove(old));
            new.inspect(|new| self.references.add(new));
            // A removal renumbers another service, which a constraint may name.
            rules_differ |= !old.into_iter().flat_map(rules).eq(new.into_iter().flat_map(rules))
                || (new.is_none() && !self.constraints.is_empty());
        }
        if self.needed_capacities() != self.capacities {
            return None;
        }
        if hosts.is_some() {
            self.index_hosts();
            // A group names its level by number.
            rules_differ |= !specs.groups.is_empty();
        }
        if rules_differ {
            self.clear_constraints();
        }
        let mut touched = BTreeSet::new();
        for name in services {
            match specs.services.get(name) {
                Some(spec) => self.put_service(spec),
                None => touched.extend(self.remove_service(name)),
            }
            touched.insert(name.clone());
        }
        if rules_differ {
            self.add_constraints(&specs);
        }
        Some(Touched { services: touched, hosts })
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
