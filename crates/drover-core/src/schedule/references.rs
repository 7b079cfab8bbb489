//! What the services' specs refer to, kept up to date one service at a time.

use std::collections::BTreeSet;

use drover_model::{Program, Service, ServiceName, Topology};
use imbl::{OrdMap, OrdSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct References {
    /// For each service, those that stop with it.
    dependents: OrdMap<ServiceName, OrdSet<ServiceName>>,
    pub disabled: OrdSet<ServiceName>,
    /// How often each program is needed by a service that Drover runs.
    programs: OrdMap<Program, usize>,
    /// How many services need each capacity.
    capacities: OrdMap<String, usize>,
    /// How many services are machines that another system runs.
    pub machines: usize,
    /// The instances that the specs give a number for, as replicas or as a span's listed hosts.
    counted_instances: u64,
    spans: u64,
}

impl References {
    pub fn add(&mut self, service: &Service) {
        for support in service.supports() {
            self.dependents.entry(support.clone()).or_default().insert(service.name.clone());
        }
        if service.disabled {
            self.disabled.insert(service.name.clone());
        }
        for program in programs_of(service) {
            *self.programs.entry(program).or_default() += 1;
        }
        for capacity in service.needs.keys() {
            *self.capacities.entry(capacity.clone()).or_default() += 1;
        }
        self.machines += usize::from(service.machine.is_some());
        self.counted_instances += counted_instances(service);
        self.spans += u64::from(service.topology == Topology::Span);
    }

    /// Undoes `add` of this same spec.
    pub fn remove(&mut self, service: &Service) {
        for support in service.supports() {
            let Some(dependents) = self.dependents.get_mut(support) else { continue };
            dependents.remove(&service.name);
            if dependents.is_empty() {
                self.dependents.remove(support);
            }
        }
        self.disabled.remove(&service.name);
        programs_of(service).for_each(|program| count_down(&mut self.programs, &program));
        service.needs.keys().for_each(|capacity| count_down(&mut self.capacities, capacity));
        self.machines -= usize::from(service.machine.is_some());
        self.counted_instances -= counted_instances(service);
        self.spans -= u64::from(service.topology == Topology::Span);
    }

    /// The most instances that the services can have on so many hosts.
    pub fn most_instances(&self, hosts: usize) -> u64 {
        self.counted_instances + self.spans * hosts as u64
    }

    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.programs.keys()
    }

    pub fn capacities(&self) -> impl Iterator<Item = &String> {
        self.capacities.keys()
    }

    /// These services, and all that come after them, directly or not.
    pub fn with_dependents<'a>(&'a self, mut open: Vec<&'a ServiceName>) -> BTreeSet<ServiceName> {
        let mut found = BTreeSet::new();
        while let Some(service) = open.pop() {
            if found.insert(service.clone()) {
                open.extend(self.dependents.get(service).into_iter().flatten());
            }
        }
        found
    }
}

fn counted_instances(service: &Service) -> u64 {
    match service.topology {
        Topology::Span => service.placement.hosts.len() as u64,
        _ => service.target().into(),
    }
}

fn programs_of(service: &Service) -> impl Iterator<Item = Program> {
    Program::needed_by(&service.resources).filter(|_| service.machine.is_none())
}

fn count_down<K: Ord + Clone>(counts: &mut OrdMap<K, usize>, key: &K) {
    match counts.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => _ = counts.remove(key),
    }
}
