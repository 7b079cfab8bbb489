//! Which instance has room on which host, and what else a placement must know of the moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{
    Amount, Amounts, Fault, HostName, HostState, InstanceId, Policy, ServiceName, Severity,
    Topology,
};

use super::feasibility::{Lifted, Refusal};
use super::pages::Pages;
use super::spec_index::{Fleet, Slot};
use crate::protocol::{Intent, Vitals};

/// Instances in question, each with the host where it may stay.
pub type Wants = BTreeMap<Slot, Option<u32>>;
/// Where instances are to be. One that is to be nowhere is evicted.
pub type Moves = BTreeMap<Slot, Option<u32>>;
/// The same by name, which outlasts a change of the specs.
pub type Bookings = BTreeMap<InstanceId, Option<HostName>>;

#[derive(Clone, Debug, Default)]
pub struct Books {
    pub(crate) fleet: Arc<Fleet>,
    /// For each service, its instances' numbers in order, with their hosts.
    booked: Pages<Vec<(u32, u32)>>,
    /// For each host, in order.
    tenants: Pages<Vec<Slot>>,
    /// What the tenants take of each capacity of each host.
    used: Vec<u128>,
    standing: BTreeMap<usize, Standing>,
    pub(super) vitals: BTreeMap<u32, Vitals>,
    /// The hosts that are not up. The controller's own books ask its hearing instead.
    pub(super) closed: BTreeMap<u32, HostState>,
    /// The hosts that take nothing new, by command.
    pub(super) barred: BTreeMap<u32, Vec<Refusal>>,
    /// A command has named the hosts, so those that need asking are open.
    pub(super) asked: bool,
    /// Whether a host that lacks a service's programs is ruled out, and not left to fail.
    pub(super) wary: bool,
    /// For the services whose specs state none.
    pub(super) policy: Option<Policy>,
}

/// What is known of a service beyond its spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub frozen: bool,
    pub stopped: bool,
    pub failed_on: BTreeMap<u32, Fault>,
    /// A command has ruled out the first, and perhaps all but the second.
    pub leaving: Option<(u32, Option<u32>)>,
    /// A job commands it, so it may start where it would not by itself.
    pub commanded: bool,
    /// For each instance that has data of its own, the hosts that hold it.
    pub homes: BTreeMap<u32, BTreeSet<u32>>,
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
    succession: None,
};

impl Standing {
    pub fn failure_on(&self, host: u32) -> Option<&Fault> {
        let fatal = |fault: &&Fault| fault.failure.severity == Severity::Fatal;
        self.failed_on.get(&host).or_else(|| self.failed_on.values().find(fatal))
    }
}

impl Books {
    /// With the bookings that the specs themselves hold: those of machines.
    pub(crate) fn new(fleet: Arc<Fleet>) -> Self {
        let (booked, tenants) = (Pages::new(fleet.profiles.len()), Pages::new(fleet.sites.len()));
        let used = vec![0; fleet.sites.iter().map(|site| site.total.len()).sum()];
        let mut books = Self { fleet: fleet.clone(), booked, tenants, used, ..Self::default() };
        for (service, spec) in fleet.specs.services.values().enumerate() {
            if let Some(host) = spec.machine.as_ref().and_then(|machine| machine.host.as_ref()) {
                books.book(Slot { service, number: 0 }, fleet.host(host));
            }
        }
        let down = fleet.specs.hosts.values().filter(|host| host.down);
        down.for_each(|host| books.close(&host.name, HostState::Lost));
        books
    }

    /// The same state of affairs under other specs.
    pub(super) fn under(&self, fleet: Fleet) -> Self {
        let mut books = Self {
            vitals: self.vitals.clone(),
            closed: self.closed.clone(),
            barred: self.barred.clone(),
            ..Self::new(fleet.into())
        };
        for (service, profile) in self.fleet.profiles.iter().enumerate() {
            let Some(index) = books.fleet.service(&profile.name) else { continue };
            self.instances(service).for_each(|(slot, host)| {
                _ = books.book(Slot { service: index, ..slot }, Some(host))
            });
            books.standing.extend(self.standing.get(&service).map(|it| (index, it.clone())));
        }
        books
    }

    /// Takes in a stored booking. One that the specs have no place for is void, even before it is removed.
    pub(crate) fn record(&mut self, id: &InstanceId, host: Option<&HostName>) {
        let Some(slot) = self.fleet.slot(id) else { return };
        let (spec, profile) = (self.fleet.spec(slot.service), &self.fleet.profiles[slot.service]);
        let host = host.and_then(|host| self.fleet.host(host)).filter(|host| {
            !spec.is_surplus(id.number)
                && (!profile.is_span || self.fleet.allows(slot.service, *host))
        });
        if !profile.is_machine {
            self.book(slot, host);
        }
    }

    pub(crate) fn note(
        &mut self,
        service: &ServiceName,
        intent: &Intent,
        frozen: bool,
        stopped: bool,
    ) {
        let Some(service) = self.fleet.service(service) else { return };
        let marks = intent.marks.iter().filter(|(_, mark)| !mark.primary);
        let failed_on =
            marks.filter_map(|(host, mark)| Some((self.fleet.host(host)?, mark.fault.clone())));
        match (Standing {
            frozen,
            homes: self.homes(service, intent),
            succession: self.succession(service, intent),
            stopped,
            failed_on: failed_on.collect(),
            commanded: false,
            leaving: None,
        }) {
            standing if standing == ORDINARY => self.standing.remove(&service),
            standing => self.standing.insert(service, standing),
        };
    }

    fn succession(&self, service: usize, intent: &Intent) -> Option<(u32, Vec<u32>)> {
        let spec = self.fleet.spec(service);
        let primary =
            intent.lineage.primary.as_ref().filter(|_| spec.topology == Topology::Promotable)?;
        let fit = intent.lineage.current.iter().filter(|host| {
            *host != primary
                && !intent.marks.contains_key(*host)
                && !spec.placement.dr_hosts.contains(host)
        });
        Some((self.fleet.host(primary)?, fit.filter_map(|host| self.fleet.host(host)).collect()))
    }

    /// A failover instance goes only where all that it keeps on a host has been provisioned.
    fn homes(&self, service: usize, intent: &Intent) -> BTreeMap<u32, BTreeSet<u32>> {
        let spec = self.fleet.spec(service);
        let is_its_own =
            |name: &&_| spec.resources.iter().any(|it| it.name == **name && !it.standby);
        let homes = intent
            .footprint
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
                    whole.filter_map(|(host, _)| self.fleet.host(host)).collect();
                (!needed.is_empty() && !homes.is_empty()).then_some((*number, homes))
            });
        homes.collect()
    }

    /// The one host that holds the data of an instance which has siblings. The solver tells siblings
    /// apart only by where they are, so such an instance is never called into question.
    pub(super) fn pin(&self, slot: Slot) -> Option<u32> {
        let homes =
            self.standing(slot.service).homes.get(&slot.number).filter(|homes| homes.len() == 1)?;
        homes
            .first()
            .copied()
            .filter(|_| slot.number > 0 || self.fleet.spec(slot.service).target() != 1)
    }

    pub(crate) fn home_of(&self, id: &InstanceId) -> Option<&HostName> {
        Some(self.fleet.host_name(self.pin(self.fleet.slot(id)?)?))
    }

    pub(crate) fn note_barrier(&mut self, host: &HostName, barrier: Option<Refusal>) {
        if let Some((host, barrier)) = self.fleet.host(host).zip(barrier) {
            self.barred.entry(host).or_default().push(barrier);
        }
    }

    pub(crate) fn asked(self) -> Self {
        Self { asked: true, ..self }
    }

    pub(crate) fn note_vitals(&mut self, host: &HostName, vitals: &Vitals) {
        match self.fleet.host(host) {
            Some(host) if *vitals == Vitals::default() => _ = self.vitals.remove(&host),
            Some(host) => _ = self.vitals.insert(host, vitals.clone()),
            None => {}
        }
    }

    pub(crate) fn close(&mut self, host: &HostName, state: HostState) {
        self.closed.extend(self.fleet.host(host).map(|host| (host, state)));
    }

    pub(super) fn standing(&self, service: usize) -> &Standing {
        self.standing.get(&service).unwrap_or(&ORDINARY)
    }

    /// A copy in which only the specs keep an instance off a host.
    pub(crate) fn without_barriers(&self) -> Self {
        let mut books = Self { vitals: BTreeMap::new(), barred: BTreeMap::new(), ..self.clone() };
        books.standing.values_mut().for_each(|standing| standing.failed_on.clear());
        books
    }

    pub(crate) fn forget_failures(&mut self, service: usize) {
        self.standing.entry(service).and_modify(|standing| standing.failed_on.clear());
    }

    pub(crate) fn standing_mut(&mut self, service: usize) -> &mut Standing {
        self.standing.entry(service).or_default()
    }

    /// Gives the host where it was before.
    pub(crate) fn book(&mut self, slot: Slot, host: Option<u32>) -> Option<u32> {
        let booked = &mut self.booked[slot.service];
        let at = booked.partition_point(|(number, _)| *number < slot.number);
        let before = booked.get(at).filter(|(number, _)| *number == slot.number).map(|it| it.1);
        if before != host {
            booked.splice(
                at..at + usize::from(before.is_some()),
                host.map(|host| (slot.number, host)),
            );
            before.inspect(|host| self.lodge(slot, *host, false));
            host.inspect(|host| self.lodge(slot, *host, true));
        }
        before
    }

    fn lodge(&mut self, slot: Slot, host: u32, arrives: bool) {
        let tenants = &mut self.tenants[host as usize];
        let at = tenants.partition_point(|other| *other < slot);
        if arrives {
            tenants.insert(at, slot)
        } else {
            _ = tenants.remove(at)
        }
        for (capacity, need) in &self.fleet.profiles[slot.service].needs {
            if let Some((at, _)) = self.fleet.sites[host as usize].find(*capacity) {
                let (used, need) = (&mut self.used[at], u128::from(*need));
                *used = if arrives { *used + need } else { *used - need };
            }
        }
    }

    /// Keeps this much of the host from whatever is placed in these books.
    pub(crate) fn withhold(&mut self, host: &HostName, amounts: &Amounts) {
        let Some(site) = self.fleet.host(host).map(|it| &self.fleet.sites[it as usize]) else {
            return;
        };
        for (name, amount) in amounts {
            let found = self.fleet.capacities.binary_search(name).ok().and_then(|it| site.find(it));
            found.inspect(|(at, _)| self.used[*at] += u128::from(amount.0));
        }
    }

    /// What these books give out beyond those.
    pub(crate) fn beyond(&self, before: &Self) -> BTreeMap<HostName, Amounts> {
        let used = |books: &Self, host: &HostName, name: &String| {
            let site = &books.fleet.sites[books.fleet.host(host)? as usize];
            Some(books.used[site.find(books.fleet.capacities.binary_search(name).ok()?)?.0])
        };
        let more = |host: &HostName| {
            let each = self.fleet.capacities.iter().filter_map(|name| {
                let more =
                    used(self, host, name)?.checked_sub(used(before, host, name).unwrap_or(0))?;
                (more > 0).then(|| (name.clone(), Amount(more.try_into().unwrap_or(u64::MAX))))
            });
            each.collect::<Amounts>()
        };
        let each = self.fleet.sites.iter().map(|site| (site.name.clone(), more(&site.name)));
        each.filter(|(_, more)| !more.is_empty()).collect()
    }

    /// The host's room in a capacity, if `lifted` of what is booked there were given back.
    pub(super) fn free(&self, host: u32, capacity: usize, lifted: u128) -> u64 {
        let Some((at, total)) = self.fleet.sites[host as usize].find(capacity) else { return 0 };
        u128::from(total).saturating_sub(self.used[at] - lifted) as u64
    }

    /// How many instances of the service the host holds.
    pub(super) fn count_on(&self, host: u32, service: usize) -> usize {
        let below = |service| self.tenants(host).partition_point(|slot| slot.service < service);
        below(service + 1) - below(service)
    }

    pub(crate) fn host_of(&self, slot: Slot) -> Option<u32> {
        let booked = &self.booked[slot.service];
        Some(booked[booked.binary_search_by_key(&slot.number, |it| it.0).ok()?].1)
    }

    pub(crate) fn instances(&self, service: usize) -> impl Iterator<Item = (Slot, u32)> {
        self.booked[service].iter().map(move |&(number, host)| (Slot { service, number }, host))
    }

    pub(super) fn all_instances(&self) -> impl Iterator<Item = (Slot, u32)> {
        (0..self.fleet.profiles.len()).flat_map(|service| self.instances(service))
    }

    pub(crate) fn tenants(&self, host: u32) -> &[Slot] {
        &self.tenants[host as usize]
    }

    /// Whether the specs still allow its booking, which is at this host.
    pub(super) fn is_in_place(&self, slot: Slot, host: u32) -> bool {
        let room = self.room(slot.service).without(Lifted::Instance(slot.number));
        self.host_of(slot) == Some(host) && room.objections(host).next().is_none()
    }

    /// Whether a search may move it for the sake of another service.
    pub(super) fn is_movable(&self, service: usize) -> bool {
        let profile = &self.fleet.profiles[service];
        !(profile.is_span
            || profile.is_machine
            || profile.stays_put
            || self.standing(service).frozen)
    }

    pub(super) fn is_gone(&self, host: u32) -> bool {
        let gone = [HostState::Lost, HostState::Fencing, HostState::Fenced];
        self.closed.get(&host).is_some_and(|state| gone.contains(state))
    }

    /// Every instance that the service should have. For a span service that is one on each host
    /// that holds one or is open to one.
    pub(crate) fn wants_of(&self, service: usize) -> Wants {
        let (fleet, slot) = (&self.fleet, |number| Slot { service, number });
        if !fleet.profiles[service].is_span {
            return (0..fleet.spec(service).target())
                .map(|it| (slot(it), self.host_of(slot(it))))
                .collect();
        }
        let held: BTreeMap<u32, Slot> =
            self.instances(service).map(|(slot, host)| (host, slot)).collect();
        let mut unused = (0..).map(slot).filter(|slot| self.host_of(*slot).is_none());
        let room = self.room(service);
        let hosts = fleet.pools[fleet.profiles[service].pool].best_first.iter();
        let hosts = hosts.filter(|host| held.contains_key(host) || room.is_open(**host));
        hosts
            .filter_map(|host| {
                Some((held.get(host).copied().or_else(|| unused.next())?, Some(*host)))
            })
            .collect()
    }

    /// Makes these moves and gives those that undo them. If one of them does not hold, it makes none.
    pub(crate) fn enter(&mut self, moves: &Moves) -> Result<Moves, (Slot, u32, Refusal)> {
        let undo = self.force(moves);
        let refused = moves.iter().zip(undo.values()).find_map(|((&slot, &host), before)| {
            let (host, room) =
                (host?, self.room(slot.service).without(Lifted::Instance(slot.number)));
            let closed = (*before != Some(host)).then(|| room.barriers(host).next()).flatten();
            Some((slot, host, closed.or_else(|| room.objections(host).next())?))
        });
        match refused {
            Some(refused) => Err(refused).inspect_err(|_| _ = self.force(&undo)),
            None => Ok(undo),
        }
    }

    pub(super) fn force(&mut self, moves: &Moves) -> Moves {
        moves.iter().map(|(slot, host)| (*slot, self.book(*slot, *host))).collect()
    }

    /// `enter`, by name. The error says why not.
    pub(crate) fn take(&mut self, bookings: &Bookings) -> Result<(), String> {
        let moves = bookings.iter().map(|(id, host)| {
            let slot =
                self.fleet.slot(id).filter(|it| !self.fleet.spec(it.service).is_surplus(it.number));
            let host = host
                .as_ref()
                .map(|host| self.fleet.host(host).ok_or(format!("there is no host {host}")));
            Ok((slot.ok_or_else(|| format!("{id} no longer exists"))?, host.transpose()?))
        });
        let moves = moves.collect::<Result<Moves, String>>()?;
        self.enter(&moves)
            .map(drop)
            .map_err(|(_, host, why)| format!("{}: {why}", self.fleet.host_name(host)))
    }

    pub(super) fn named(&self, moves: &Moves) -> Bookings {
        let name = |host| self.fleet.host_name(host).clone();
        moves.iter().map(|(slot, host)| (self.fleet.id(*slot), host.map(name))).collect()
    }
}
