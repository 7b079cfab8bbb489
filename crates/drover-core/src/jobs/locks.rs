//! Which locks an operation takes, and which of them exclude each other.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Claim, Cluster, Driver, Labels, Lock, LockLevel, LockSet, Locks, OperationInfo, Service, Spec,
    SpecId, Specs,
};

use crate::ops::parents_first;
use crate::state::ClusterState;

/// With more locks of one level, a job takes the whole level.
const MOST_IN_A_LEVEL: usize = 100;

/// A set of locks in level order. Each appears once, and is exclusive if any claim on it is.
#[derive(Default)]
struct Gathering(BTreeMap<Lock, bool>);

impl Gathering {
    fn add<T: ToString>(
        &mut self,
        level: LockLevel,
        names: impl IntoIterator<Item = T>,
        exclusive: bool,
    ) {
        names
            .into_iter()
            .for_each(|name| *self.0.entry(level.lock(name)).or_default() |= exclusive);
    }

    fn take(&mut self, claims: &[Claim]) {
        claims
            .iter()
            .for_each(|claim| self.add(claim.lock.level, [&claim.lock.name], claim.exclusive));
    }

    /// Adds the service's volumes and IP addresses, which another service could claim.
    fn add_belongings(&mut self, spec: &Service, exclusive: bool) {
        for (.., resource) in spec.every_resource() {
            match &resource.driver {
                Driver::Volume(volume) => self.add(LockLevel::Volume, [&volume.name], exclusive),
                Driver::Ip(ip) => self.add(LockLevel::Network, [ip.address.addr()], exclusive),
                _ => {}
            }
        }
    }

    fn add_edit(&mut self, state: &ClusterState, put: &[Spec], named: &[SpecId]) {
        let before = &*state.specs;
        self.add(LockLevel::Spec, named, true);
        self.add(LockLevel::Service, named.iter().filter_map(SpecId::service), true);
        let mut inputs = BTreeSet::new();
        for spec in put {
            match spec {
                Spec::Service(spec) => {
                    self.add_belongings(spec, true);
                    self.add(
                        LockLevel::Network,
                        spec.host_ports().map(|host_port| format!("port:{host_port}")),
                        true,
                    );
                }
                Spec::Cluster(new)
                    if *new
                        != (Cluster {
                            fail_after: new.fail_after.and(before.cluster.fail_after),
                            ..before.cluster.clone()
                        }) =>
                {
                    self.add(LockLevel::Cluster, [""], true)
                }
                // Only a change of labels locks the host's services, as overrides and references
                // follow labels. A change to its fencing must not wait for any service's job.
                Spec::Host(host)
                    if before.hosts.get(&host.name).map_or(&Labels::new(), |host| &host.labels)
                        != &host.labels =>
                {
                    self.add(
                        LockLevel::Service,
                        state.grants_on(&host.name).map(|(id, _)| &id.service),
                        true,
                    )
                }
                Spec::Secret(new)
                    if before.secrets.get(&new.name).is_some_and(|old| old.data == new.data) => {}
                Spec::Secret(_) | Spec::Config(_) | Spec::Volume(_)
                    if before.get(&spec.id()).as_ref() != Some(spec) =>
                {
                    _ = inputs.insert(spec.id())
                }
                _ => {}
            }
        }
        self.add_users(before, &inputs);
    }

    fn add_users(&mut self, specs: &Specs, inputs: &BTreeSet<SpecId>) {
        if !inputs.is_empty() {
            let users = specs
                .own_services()
                .filter(|service| service.inputs().any(|id| inputs.contains(&id)));
            self.add(LockLevel::Service, users.map(|service| &service.name), true);
        }
    }

    fn finish(self) -> Vec<Claim> {
        let all: Vec<_> =
            self.0.into_iter().map(|(lock, exclusive)| Claim { lock, exclusive }).collect();
        let narrowed = |level: &[Claim]| match level.len() {
            ..=MOST_IN_A_LEVEL => level.to_vec(),
            _ => vec![Claim {
                lock: level[0].lock.level.lock(""),
                exclusive: level.iter().any(|claim| claim.exclusive),
            }],
        };
        all.chunk_by(|a, b| a.lock.level == b.lock.level).flat_map(narrowed).collect()
    }
}

/// The locks that an operation names. An urgent operation has none, and waits for nothing.
pub fn wanted_by(
    state: &ClusterState,
    OperationInfo { kind, objects, locks, .. }: &OperationInfo<'_>,
) -> LockSet {
    use LockLevel::{Host, Name, Service};
    let mut set = Gathering::default();
    let specs = &*state.specs;
    let mut choice = None;
    let services = || objects.iter().filter_map(SpecId::service);
    let hosts = || objects.iter().filter_map(SpecId::host);
    match *locks {
        Locks::Urgent => return LockSet::default(),
        Locks::Objects => {
            set.add(Service, services(), true);
            set.add(Host, hosts(), true);
        }
        Locks::WithDependents => {
            set.add(Service, state.with_dependents(services().collect()), false);
            set.add(Service, services(), true);
        }
        Locks::WithParents => {
            let all = parents_first(specs, services(), |_| true).unwrap_or_default();
            set.add(Service, all.iter().map(|service| &service.name).chain(services()), true);
        }
        Locks::WithColocated => set.add(
            Service,
            services().flat_map(|service| state.allocations.spec_index.colocated_with(service)),
            true,
        ),
        Locks::Edit(put) => set.add_edit(state, put, objects),
        Locks::EditWithConfigs => {
            set.add_edit(state, &[], objects);
            let stored = services().filter_map(|service| specs.services.get(service));
            let earlier = services().flat_map(|name| state.history.earlier(name));
            let inputs =
                stored.chain(earlier.map(|old| old.service)).flat_map(|spec| spec.inputs());
            set.add_users(specs, &inputs.filter(|id| !matches!(id, SpecId::Volume(_))).collect());
        }
        Locks::SpecsOnly => set.add(LockLevel::Spec, objects, true),
        Locks::Fleet => {
            set.add(Name, ["fleet"], true);
            set.add(Host, hosts(), true);
        }
        Locks::OneHost => {
            set.add(Host, hosts().take(MOST_IN_A_LEVEL), true);
            choice = Some((1, 1));
        }
        Locks::OnDisk(id) => {
            set.add(Name, [format!("disk:{id}")], true);
            set.add(Host, hosts(), false);
        }
        Locks::Alone => set.add(Name, [kind], true),
        Locks::Shared => set.add(Name, [kind], false),
        Locks::Named(lock) => set.add(Name, [lock], true),
        Locks::Claims(claims, least) => {
            set.take(claims);
            choice = least.map(|least| (least, claims.len()));
        }
    }
    if set.0.is_empty() || set.0.keys().any(|lock| lock.level != LockLevel::Name) {
        set.add(LockLevel::Cluster, [""], false);
    }
    LockSet { claims: set.finish(), hosts: choice }
}

/// Adds the locks that follow from the named services: their current hosts, volumes and addresses.
pub fn worked_out(state: &ClusterState, named: &[Claim]) -> Vec<Claim> {
    let mut set = Gathering::default();
    set.take(named);
    for claim in named.iter().filter(|claim| claim.lock.level == LockLevel::Service) {
        let Some(spec) =
            claim.lock.name.parse().ok().and_then(|service| state.specs.own_service(&service))
        else {
            continue;
        };
        set.add(LockLevel::Host, state.hosts_of(&spec.name).take(2 * MOST_IN_A_LEVEL + 2), false);
        set.add_belongings(spec, claim.exclusive);
    }
    set.finish()
}
