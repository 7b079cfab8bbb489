//! Which instance holds capacity on which host, and the other runtime state that placement needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{
    Amount, Amounts, Attributes, Fault, HostName, HostState, InstanceId, Policy, ServiceName,
    Severity, Topology, VolumeName,
};
use smallvec::SmallVec;

use super::feasibility::{Excluding, Refusal};
use super::pages::Pages;
use super::reindex::Touched;
use super::spec_index::{Slot, SpecIndex};
use crate::protocol::{HostConditions, ServiceState};

/// The instances to place, each with the host where it may stay.
pub type Wants = BTreeMap<Slot, Option<u32>>;
/// The new host of each instance. `None` evicts the instance.
pub type Moves = BTreeMap<Slot, Option<u32>>;
/// `Moves` by name instead of index, so that they stay valid when the specs change.
pub type Assignments = BTreeMap<InstanceId, Option<HostName>>;

#[derive(Clone, Debug, Default)]
pub struct Allocations {
    pub(crate) spec_index: Arc<SpecIndex>,
    /// For each service, its instances' numbers in order, with their hosts.
    assigned: Pages<SmallVec<[(u32, u32); 2]>>,
    /// For each host, the instances assigned to it, sorted.
    tenants: Pages<Vec<Slot>>,
    /// What the tenants take of each capacity of each host.
    used: Vec<u128>,
    standing: BTreeMap<usize, Standing>,
    pub(super) conditions: BTreeMap<u32, HostConditions>,
    pub(super) attributes: BTreeMap<u32, Arc<Attributes>>,
    /// The most checks that a host may fail and still take an instance. The default is any number.
    pub(super) tolerance: Option<usize>,
    /// The hosts that are not up. The controller's own table asks the failure detector instead.
    pub(super) closed: BTreeMap<u32, HostState>,
    /// The hosts that take nothing new, by command.
    pub(super) barred: BTreeMap<u32, Vec<Refusal>>,
    /// A command has named the hosts, so hosts that take a service only on command are allowed.
    pub(super) asked: bool,
    /// Whether a host that lacks a service's programs is ruled out, and not left to fail.
    pub(super) strict: bool,
    /// The placement policy for services whose specs state none.
    pub(super) policy: Option<Policy>,
}

/// What is known of a service beyond its spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub frozen: bool,
    pub stopped: bool,
    pub failed_on: BTreeMap<u32, Fault>,
    /// A move command: the host to leave, and the only allowed target if one was named.
    pub leaving: Option<(u32, Option<u32>)>,
    /// A job commands the service, so it may start where it would not by itself.
    pub commanded: bool,
    /// For each instance that has data of its own, the hosts that hold it.
    pub homes: BTreeMap<u32, BTreeSet<u32>>,
    /// The hosts whose copy of a mirrored volume lacks writes, each with that volume.
    pub outdated: BTreeMap<u32, VolumeName>,
    /// The host of its primary, and the other hosts whose replicas could be promoted.
    pub succession: Option<(u32, Vec<u32>)>,
}

static ORDINARY: Standing = Standing {
    frozen: false,
    stopped: false,
    failed_on: BTreeMap::new(),
    leaving: None,
    commanded: false,
    homes: BTreeMap::new(),
    outdated: BTreeMap::new(),
    succession: None,
};

impl Standing {
    pub fn failure_on(&self, host: u32) -> Option<&Fault> {
        let fatal = |fault: &&Fault| fault.failure.severity == Severity::Fatal;
        self.failed_on.get(&host).or_else(|| self.failed_on.values().find(fatal))
    }
}

impl Allocations {
    /// Creates a table that has only the assignments in the specs, which are those of machines.
    pub(crate) fn new(spec_index: Arc<SpecIndex>) -> Self {
        let used = vec![0; spec_index.hosts.iter().map(|host_info| host_info.total.len()).sum()];
        let mut allocations = Self { spec_index: spec_index.clone(), used, ..Self::default() };
        allocations.assigned.resize(spec_index.services.len());
        allocations.tenants.resize(spec_index.hosts.len());
        (0..spec_index.services.len()).for_each(|service| allocations.assign_machine(service));
        let down = spec_index.specs.hosts.values().filter(|host| host.down);
        down.for_each(|host| allocations.close(&host.name, HostState::Lost));
        allocations
    }

    fn assign_machine(&mut self, service: usize) {
        if self.spec_index.services[service].is_machine {
            let machine = self.spec_index.spec(service).machine.as_ref();
            let host = machine.and_then(|machine| self.spec_index.host(machine.host.as_ref()?));
            self.assign(Slot { service, number: 0 }, host);
        }
    }

    /// Switches to an index that differs only in what is touched. The stored assignments and the
    /// standing of those services must then be recorded again. If hosts are touched, so must the
    /// assignments to them, and the standing of all services and hosts.
    pub(crate) fn reindex(&mut self, spec_index: Arc<SpecIndex>, touched: &Touched) {
        for name in &touched.services {
            let Some(service) = self.spec_index.service(name) else { continue };
            for (number, host) in std::mem::take(&mut self.assigned[service]) {
                self.update_tenants(Slot { service, number }, host, false);
            }
            self.standing.remove(&service);
        }
        if touched.hosts.is_some() {
            *self = self.with_hosts_of(spec_index);
            return;
        }
        self.assigned.resize(spec_index.services.len());
        self.spec_index = spec_index.clone();
        let services = touched.services.iter().filter_map(|name| spec_index.service(name));
        services.for_each(|service| self.assign_machine(service));
    }

    /// Copies the assignments into a table that numbers their services alike, and its hosts anew.
    fn with_hosts_of(&self, spec_index: Arc<SpecIndex>) -> Self {
        let mut allocations = Self::new(spec_index.clone());
        let hosts = self.spec_index.hosts.iter();
        let renumbered: Vec<_> = hosts.map(|host_info| spec_index.host(&host_info.name)).collect();
        for (slot, host) in self.all_instances() {
            if !spec_index.services[slot.service].is_machine {
                allocations.assign(slot, renumbered[host as usize]);
            }
        }
        allocations
    }

    /// Copies the assignments and the runtime state into a table for other specs.
    pub(super) fn under(&self, spec_index: SpecIndex) -> Self {
        let mut allocations = Self {
            conditions: self.conditions.clone(),
            attributes: self.attributes.clone(),
            closed: self.closed.clone(),
            barred: self.barred.clone(),
            ..Self::new(spec_index.into())
        };
        for (service, service_info) in self.spec_index.services.iter().enumerate() {
            let Some(index) = allocations.spec_index.service(&service_info.name) else { continue };
            self.instances(service).for_each(|(slot, host)| {
                _ = allocations.assign(Slot { service: index, ..slot }, Some(host))
            });
            allocations
                .standing
                .extend(self.standing.get(&service).map(|standing| (index, standing.clone())));
        }
        allocations
    }

    /// Records a stored assignment. One that the specs have no place for counts as unassigned, even
    /// before it is removed from the store.
    pub(crate) fn record(&mut self, id: &InstanceId, host: Option<&HostName>) {
        let Some(slot) = self.spec_index.slot(id) else { return };
        let spec = self.spec_index.spec(slot.service);
        let service_info = &self.spec_index.services[slot.service];
        let host = host.and_then(|host| self.spec_index.host(host)).filter(|host| {
            !spec.is_surplus(id.number)
                && (!service_info.is_span || self.spec_index.allows(slot.service, *host))
        });
        if !service_info.is_machine {
            self.assign(slot, host);
        }
    }

    pub(crate) fn note(
        &mut self,
        service: &ServiceName,
        service_state: &ServiceState,
        frozen: bool,
        stopped: bool,
    ) {
        let Some(service) = self.spec_index.service(service) else { return };
        let host_failures = service_state.host_failures.iter().filter(|(_, mark)| !mark.primary);
        let failed_on = host_failures
            .filter_map(|(host, mark)| Some((self.spec_index.host(host)?, mark.fault.clone())));
        match (Standing {
            frozen,
            homes: self.homes(service, service_state),
            outdated: self.outdated(service, service_state),
            succession: self.succession(service, service_state),
            stopped,
            failed_on: failed_on.collect(),
            commanded: false,
            leaving: None,
        }) {
            standing if standing == ORDINARY => self.standing.remove(&service),
            standing => self.standing.insert(service, standing),
        };
    }

    fn succession(&self, service: usize, service_state: &ServiceState) -> Option<(u32, Vec<u32>)> {
        let spec = self.spec_index.spec(service);
        let primary = service_state
            .replication
            .primary
            .as_ref()
            .filter(|_| spec.topology == Topology::Promotable)?;
        let fit = service_state.replication.current.iter().filter(|host| {
            *host != primary
                && !service_state.host_failures.contains_key(*host)
                && !spec.placement.dr_hosts.contains(host)
        });
        Some((
            self.spec_index.host(primary)?,
            fit.filter_map(|host| self.spec_index.host(host)).collect(),
        ))
    }

    fn outdated(&self, service: usize, service_state: &ServiceState) -> BTreeMap<u32, VolumeName> {
        let spec = self.spec_index.spec(service);
        let hosts = spec.mirror_hosts().take_while(|_| !service_state.mirrors.is_empty());
        let outdated = hosts.filter_map(|host| {
            Some((self.spec_index.host(host)?, service_state.outdated_on(spec, host)?.clone()))
        });
        outdated.collect()
    }

    /// A failover instance may run only on hosts where all its unshared resources are provisioned.
    fn homes(&self, service: usize, service_state: &ServiceState) -> BTreeMap<u32, BTreeSet<u32>> {
        let spec = self.spec_index.spec(service);
        let is_its_own = |name: &&_| {
            spec.resources.iter().any(|resource| resource.name == **name && !resource.standby)
        };
        let homes = service_state
            .provisioned_on
            .iter()
            .filter(|_| spec.topology == Topology::Failover)
            .filter_map(|(number, hosts)| {
                let local =
                    hosts.values().flatten().filter(|(_, shared)| !**shared).map(|(name, _)| name);
                let needed: BTreeSet<_> = local.filter(is_its_own).collect();
                let whole = hosts
                    .iter()
                    .filter(|(_, done)| needed.iter().all(|name| done.contains_key(*name)));
                let homes: BTreeSet<_> =
                    whole.filter_map(|(host, _)| self.spec_index.host(host)).collect();
                (!needed.is_empty() && !homes.is_empty()).then_some((*number, homes))
            });
        homes.collect()
    }

    /// The one host that holds the data of an instance which has siblings. The solver tells
    /// siblings apart only by their hosts, so such an instance is never given to the solver to
    /// move.
    pub(super) fn pin(&self, slot: Slot) -> Option<u32> {
        let homes =
            self.standing(slot.service).homes.get(&slot.number).filter(|homes| homes.len() == 1)?;
        homes
            .first()
            .copied()
            .filter(|_| slot.number > 0 || self.spec_index.spec(slot.service).target() != 1)
    }

    pub(crate) fn home_of(&self, id: &InstanceId) -> Option<&HostName> {
        Some(self.spec_index.host_name(self.pin(self.spec_index.slot(id)?)?))
    }

    pub(crate) fn set_barriers(&mut self, host: &HostName, barriers: Vec<Refusal>) {
        match self.spec_index.host(host) {
            Some(host) if barriers.is_empty() => _ = self.barred.remove(&host),
            Some(host) => _ = self.barred.insert(host, barriers),
            None => {}
        }
    }

    pub(crate) fn asked(self) -> Self {
        Self { asked: true, ..self }
    }

    pub(crate) fn note_conditions(&mut self, host: &HostName, conditions: &HostConditions) {
        match self.spec_index.host(host) {
            Some(host) if *conditions == HostConditions::default() => {
                _ = self.conditions.remove(&host)
            }
            Some(host) => _ = self.conditions.insert(host, conditions.clone()),
            None => {}
        }
    }

    pub(crate) fn close(&mut self, host: &HostName, state: HostState) {
        self.closed.extend(self.spec_index.host(host).map(|host| (host, state)));
    }

    pub(super) fn standing(&self, service: usize) -> &Standing {
        self.standing.get(&service).unwrap_or(&ORDINARY)
    }

    pub(crate) fn forget_failures(&mut self, service: usize) {
        self.standing.entry(service).and_modify(|standing| standing.failed_on.clear());
    }

    pub(crate) fn standing_mut(&mut self, service: usize) -> &mut Standing {
        self.standing.entry(service).or_default()
    }

    /// Assigns the instance to the host, and returns its previous host.
    pub(crate) fn assign(&mut self, slot: Slot, host: Option<u32>) -> Option<u32> {
        let assigned = &mut self.assigned[slot.service];
        let at = assigned.partition_point(|(number, _)| *number < slot.number);
        let before =
            assigned.get(at).filter(|(number, _)| *number == slot.number).map(|entry| entry.1);
        if before != host {
            assigned.drain(at..at + usize::from(before.is_some()));
            assigned.insert_many(at, host.map(|host| (slot.number, host)));
            before.inspect(|host| self.update_tenants(slot, *host, false));
            host.inspect(|host| self.update_tenants(slot, *host, true));
        }
        before
    }

    fn update_tenants(&mut self, slot: Slot, host: u32, arrives: bool) {
        let tenants = &mut self.tenants[host as usize];
        let at = tenants.partition_point(|other| *other < slot);
        if arrives {
            tenants.insert(at, slot)
        } else {
            _ = tenants.remove(at)
        }
        for (capacity, need) in &self.spec_index.services[slot.service].needs {
            if let Some((at, _)) = self.spec_index.hosts[host as usize].find(*capacity) {
                let used = &mut self.used[at];
                let need = u128::from(*need);
                *used = if arrives { *used + need } else { *used - need };
            }
        }
    }

    /// Reserves these amounts on the host, so that no placement in this table can use them.
    pub(crate) fn withhold(&mut self, host: &HostName, amounts: &Amounts) {
        let Some(host_info) =
            self.spec_index.host(host).map(|index| &self.spec_index.hosts[index as usize])
        else {
            return;
        };
        for (name, amount) in amounts {
            let found = self
                .spec_index
                .capacities
                .binary_search(name)
                .ok()
                .and_then(|capacity| host_info.find(capacity));
            found.inspect(|(at, _)| self.used[*at] += u128::from(amount.0));
        }
    }

    /// For each host, how much more capacity this table uses than `before` does.
    pub(crate) fn beyond(&self, before: &Self) -> BTreeMap<HostName, Amounts> {
        let used = |allocations: &Self, host: &HostName, name: &String| {
            let host_info =
                &allocations.spec_index.hosts[allocations.spec_index.host(host)? as usize];
            Some(
                allocations.used[host_info
                    .find(allocations.spec_index.capacities.binary_search(name).ok()?)?
                    .0],
            )
        };
        let more = |host: &HostName| {
            let each = self.spec_index.capacities.iter().filter_map(|name| {
                let more =
                    used(self, host, name)?.checked_sub(used(before, host, name).unwrap_or(0))?;
                (more > 0).then(|| (name.clone(), Amount(more.try_into().unwrap_or(u64::MAX))))
            });
            each.collect::<Amounts>()
        };
        let each = self
            .spec_index
            .hosts
            .iter()
            .map(|host_info| (host_info.name.clone(), more(&host_info.name)));
        each.filter(|(_, more)| !more.is_empty()).collect()
    }

    /// The host's free amount of a capacity, if `excluded` of what is in use were given back.
    pub(super) fn free(&self, host: u32, capacity: usize, excluded: u128) -> u64 {
        let Some((at, total)) = self.spec_index.hosts[host as usize].find(capacity) else {
            return 0;
        };
        u128::from(total).saturating_sub(self.used[at] - excluded) as u64
    }

    /// How many instances of the service the host holds.
    pub(super) fn count_on(&self, host: u32, service: usize) -> usize {
        let below = |service| self.tenants(host).partition_point(|slot| slot.service < service);
        below(service + 1) - below(service)
    }

    pub(crate) fn host_of(&self, slot: Slot) -> Option<u32> {
        let assigned = &self.assigned[slot.service];
        Some(assigned[assigned.binary_search_by_key(&slot.number, |entry| entry.0).ok()?].1)
    }

    pub(crate) fn instances(&self, service: usize) -> impl Iterator<Item = (Slot, u32)> {
        self.assigned[service].iter().map(move |&(number, host)| (Slot { service, number }, host))
    }

    pub(super) fn all_instances(&self) -> impl Iterator<Item = (Slot, u32)> {
        (0..self.spec_index.services.len()).flat_map(|service| self.instances(service))
    }

    pub(crate) fn tenants(&self, host: u32) -> &[Slot] {
        &self.tenants[host as usize]
    }

    /// Whether the instance is assigned to this host, and the specs still allow that.
    pub(super) fn is_in_place(&self, slot: Slot, host: u32) -> bool {
        let feasibility = self.feasibility(slot.service).without(Excluding::Instance(slot.number));
        self.host_of(slot) == Some(host)
            && feasibility.objections(host).next().is_none()
            && !self.must_leave(slot.service, host)
    }

    /// Whether a search may move this service for the sake of another.
    pub(super) fn is_movable(&self, service: usize) -> bool {
        let service_info = &self.spec_index.services[service];
        !(service_info.is_span
            || service_info.is_machine
            || service_info.stays_put
            || self.standing(service).frozen)
    }

    /// Whether recovery may move the required service for the sake of the one that requires it.
    pub(super) fn takes_along(&self, service: usize, required: usize) -> bool {
        let standing = self.standing(required);
        // A host that is silent for a moment, or closed on purpose, is no reason to move anything.
        let is_set_apart =
            |host| self.closed.contains_key(&host) || self.barred.contains_key(&host);
        self.spec_index.spec(service).strict
            && self.spec_index.spec(required).topology == Topology::Failover
            && self.is_movable(required)
            && !standing.stopped
            && self.instances(required).next().is_some_and(|(_, host)| !is_set_apart(host))
    }

    pub(super) fn is_gone(&self, host: u32) -> bool {
        let gone = [HostState::Lost, HostState::Fencing, HostState::Fenced];
        self.closed.get(&host).is_some_and(|state| gone.contains(state))
    }

    /// Every instance that the service should have. For a span service that is one on each host
    /// that holds one or is open to one.
    pub(crate) fn wants_of(&self, service: usize) -> Wants {
        let spec_index = &self.spec_index;
        let slot = |number| Slot { service, number };
        if !spec_index.services[service].is_span {
            return (0..spec_index.spec(service).target())
                .map(|number| (slot(number), self.host_of(slot(number))))
                .collect();
        }
        let held: BTreeMap<u32, Slot> =
            self.instances(service).map(|(slot, host)| (host, slot)).collect();
        let mut unused = (0..).map(slot).filter(|slot| self.host_of(*slot).is_none());
        let feasibility = self.feasibility(service);
        let hosts = spec_index.pools[spec_index.services[service].pool].best_first.iter();
        let hosts = hosts.filter(|host| held.contains_key(host) || feasibility.is_open(**host));
        hosts
            .filter_map(|host| {
                Some((held.get(host).copied().or_else(|| unused.next())?, Some(*host)))
            })
            .collect()
    }

    /// Makes these moves and returns the moves that undo them. If one is refused, none is made.
    pub(crate) fn enter(&mut self, moves: &Moves) -> Result<Moves, (Slot, u32, Refusal)> {
        let undo = self.force(moves);
        let refused = moves.iter().zip(undo.values()).find_map(|((&slot, &host), before)| {
            let host = host?;
            let feasibility =
                self.feasibility(slot.service).without(Excluding::Instance(slot.number));
            let closed =
                (*before != Some(host)).then(|| feasibility.barriers(host).next()).flatten();
            Some((slot, host, closed.or_else(|| feasibility.objections(host).next())?))
        });
        match refused {
            Some(refused) => Err(refused).inspect_err(|_| _ = self.force(&undo)),
            None => Ok(undo),
        }
    }

    pub(super) fn force(&mut self, moves: &Moves) -> Moves {
        moves.iter().map(|(slot, host)| (*slot, self.assign(*slot, *host))).collect()
    }

    /// Like `enter`, but by name. The error says why the assignments were refused.
    pub(crate) fn take(&mut self, assignments: &Assignments) -> Result<(), String> {
        let moves = assignments.iter().map(|(id, host)| {
            let slot = self
                .spec_index
                .slot(id)
                .filter(|slot| !self.spec_index.spec(slot.service).is_surplus(slot.number));
            let host = host
                .as_ref()
                .map(|host| self.spec_index.host(host).ok_or(format!("there is no host {host}")));
            Ok((slot.ok_or_else(|| format!("{id} no longer exists"))?, host.transpose()?))
        });
        let moves = moves.collect::<Result<Moves, String>>()?;
        self.enter(&moves)
            .map(drop)
            .map_err(|(_, host, why)| format!("{}: {why}", self.spec_index.host_name(host)))
    }

    /// All that the table holds, by name, so that tables with other numbering can be compared.
    pub(crate) fn contents(&self) -> BTreeSet<String> {
        let index = &*self.spec_index;
        let names = |services: &[usize]| -> BTreeSet<_> {
            services.iter().map(|service| &index.services[*service].name).collect()
        };
        let services = index.services.iter().enumerate().map(|(service, service_info)| {
            let rules = service_info.constraints.iter().map(|constraint| {
                let constraint = &index.constraints[*constraint];
                (
                    &constraint.title,
                    constraint.rule.level,
                    names(&Vec::from_iter(constraint.services())),
                )
            });
            let facts = (
                index.service(&service_info.name) == Some(service),
                (&service_info.needs, service_info.per_host, service_info.priority),
                &index.pools[service_info.pool].best_first,
                Vec::from_iter(rules),
                names(&service_info.followers),
                BTreeSet::from_iter(index.colocated_with(&service_info.name)),
                &self.assigned[service],
                self.standing(service),
            );
            format!("{}: {facts:?}", service_info.name)
        });
        let hosts = index.hosts().map(|host| {
            let tenants: BTreeSet<_> =
                self.tenants(host).iter().map(|slot| index.id(*slot)).collect();
            let facts = (
                tenants,
                self.barred.get(&host),
                self.conditions.get(&host),
                self.attributes.get(&host),
            );
            format!("{}: {facts:?}", index.host_name(host))
        });
        let totals = format!("{:?}", (&index.capacities, &self.used, &index.references));
        let levels = format!("{:?}", (&index.hosts, &index.levels, &self.closed));
        let fencing = format!("{:?}", (&index.unjoined, &index.unfenced, &index.fence_agents));
        services.chain(hosts).chain([totals, levels, fencing]).collect()
    }

    pub(super) fn named(&self, moves: &Moves) -> Assignments {
        let name = |host| self.spec_index.host_name(host).clone();
        moves.iter().map(|(slot, host)| (self.spec_index.id(*slot), host.map(name))).collect()
    }
}
