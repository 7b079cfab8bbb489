//! Checks whether there is capacity to fail over, and how much more would fit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use drover_model::{
    Amount, Amounts, Error, ErrorKind, HostName, HostState, Machine, Policy, Replicas, Service,
    ServiceName, Size, Spec, Topology,
};
use drover_place::Limit;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::allocations::{Allocations, Moves, Wants};
use super::feasibility::Refusal;
use super::recovery::{self, Evict};
use super::search::FOR_RECOVERY;
use super::spec_index::Slot;

/// The most instances that one service may have.
const MOST_TRIED: u64 = 100_000;
const BUNDLES_PER_HOST: u64 = 100;
const LARGE_FLEET: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Survival {
    pub survivable: bool,
    pub failures: Vec<Loss>,
    /// How many domains were tried.
    pub checked: usize,
    /// How many the time limit left untried.
    pub unchecked: usize,
    /// Services that lack a host even now.
    pub unplaced: Vec<ServiceName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    pub lose: String,
    pub stranded: Vec<ServiceName>,
    /// For each of those, why.
    pub reasons: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub size: String,
    pub needs: Amounts,
    /// Whether this counts the hosts without an agent, or the others.
    pub agentless: bool,
    pub fits: u64,
    pub hosts: BTreeMap<HostName, u64>,
    /// How many hosts each capacity or rule stops.
    pub limited_by: BTreeMap<String, usize>,
    /// How many were shown to fit with room left to lose a domain, if that was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits_surviving: Option<u64>,
    /// False if the time ran out, so that more may fit than that.
    pub finished: bool,
}

impl Survival {
    pub fn strands(&self, service: &ServiceName) -> bool {
        self.failures.iter().any(|loss| loss.stranded.contains(service))
    }
}

/// Loses each domain of the level in turn, and recovers from that as the controller would.
pub fn check(base: &Allocations, level: &str, limit: Limit<'_>) -> Result<Survival, Error> {
    let level = &base.spec_index.levels[base.spec_index.level(level)?];
    let mut domains = BTreeMap::<_, Vec<u32>>::new();
    // Nothing takes machines off a host that is down, so their loss is still to be survived.
    let counts = |host: u32, is_agentless| {
        !base.is_gone(host) || (is_agentless && !base.tenants(host).is_empty())
    };
    for host in base
        .spec_index
        .hosts()
        .zip(base.spec_index.hosts.iter())
        .filter(|(host, other)| {
            (other.runs_services || other.agentless) && counts(*host, other.agentless)
        })
        .map(|entry| entry.0)
    {
        let domain = level.domains[host as usize];
        domains.entry((&level.names[domain as usize], domain)).or_default().push(host);
    }
    let domains: Vec<_> = domains.iter().collect();
    let share = domains.len().div_ceil(limit.threads.max(1)).max(16);
    let each = Limit { work: FOR_RECOVERY, threads: 1, ..limit };
    let try_all = |domains: &[(&(&String, u32), &Vec<u32>)]| {
        let mut allocations = base.clone();
        allocations.strict = true;
        let in_time = || !limit.stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        let losses =
            domains.iter().map(|((name, _), hosts)| lose(&mut allocations, name, hosts, each));
        losses.take_while(|_| in_time()).collect::<Vec<_>>()
    };
    let mut shares = domains.chunks(share);
    let losses = std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| scope.spawn(|| try_all(share))).collect();
        let own = try_all(own).into_iter();
        own.chain(others.into_iter().flat_map(|handle| handle.join().unwrap_or_default()))
            .collect::<Result<Vec<_>, _>>()
    })?;
    let checked = losses.len();
    let unchecked = domains.len() - losses.len();
    let failures: Vec<_> = losses.into_iter().filter(|loss| !loss.stranded.is_empty()).collect();
    Ok(Survival {
        survivable: failures.is_empty() && unchecked == 0,
        failures,
        checked,
        unchecked,
        unplaced: Vec::new(),
    })
}

pub fn lose_host(
    allocations: &mut Allocations,
    name: &HostName,
    limit: Limit<'_>,
) -> Result<Loss, Error> {
    lose(allocations, name.as_str(), allocations.spec_index.host(name).as_slice(), limit)
}

/// In a large fleet, gives each instance the first host that takes it. That shows that there is
/// capacity without a search, which would weigh every host for each one that is lost.
fn first_fit(allocations: &mut Allocations, wants: &Wants) -> Option<Moves> {
    let index = allocations.spec_index.clone();
    let is_plain = |slot: &Slot| {
        let service_info = &index.services[slot.service];
        service_info.constraints.is_empty()
            && service_info.followers.is_empty()
            && allocations.pin(*slot).is_none()
    };
    if index.hosts.len() < LARGE_FLEET || !index.exclusive.is_empty() || !wants.keys().all(is_plain)
    {
        return None;
    }
    let mut moves = Moves::new();
    let mut undo = Moves::new();
    for slot in wants.keys() {
        // Packing fills the hosts from the first on, so vacancies are soonest found from the last.
        let pool = &index.pools[index.services[slot.service].pool];
        let feasibility = allocations.feasibility(slot.service);
        let vacancy = pool.best_first.iter().rfind(|host| feasibility.takes(**host));
        let Some(host) = vacancy.copied() else { break };
        undo.insert(*slot, allocations.assign(*slot, Some(host)));
        moves.insert(*slot, Some(host));
    }
    allocations.force(&undo);
    (moves.len() == wants.len()).then_some(moves)
}

fn lose(
    allocations: &mut Allocations,
    name: &str,
    hosts: &[u32],
    limit: Limit<'_>,
) -> Result<Loss, Error> {
    let closed = allocations.closed.clone();
    allocations.closed.extend(hosts.iter().map(|host| (*host, HostState::Lost)));
    let tenants = hosts.iter().flat_map(|host| allocations.tenants(*host));
    let displaced = tenants.filter(|slot| {
        !allocations.spec_index.services[slot.service].is_span
            && !allocations.standing(slot.service).stopped
    });
    let wants: Wants = displaced.map(|slot| (*slot, None)).collect();
    let moves = if wants.is_empty() {
        Wants::new()
    } else if let Some(moves) = first_fit(allocations, &wants) {
        moves
    } else {
        recovery::place_what_fits(allocations, &wants, Evict::WhereAllowed, limit)?
    };
    let undo = allocations.force(&moves);
    let left_out: BTreeMap<_, _> = wants
        .keys()
        .filter(|slot| !moves.contains_key(slot))
        .map(|slot| (slot.service, *slot))
        .collect();
    let mut stranded: BTreeMap<_, _> = left_out
        .into_values()
        .filter(|slot| is_stranded(allocations, *slot))
        .map(|slot| (slot.service, recovery::why_left_out(allocations, slot)))
        .collect();
    for slot in wants.keys().filter(|slot| loses_primary(allocations, slot.service, hosts)) {
        stranded.insert(slot.service, "no other replica is fit for promotion".to_owned());
    }
    let name_of = |service: usize| allocations.spec_index.services[service].name.clone();
    let by_name: BTreeMap<_, _> =
        stranded.into_iter().map(|(service, why)| (name_of(service), why)).collect();
    let (stranded, reasons) = by_name.into_iter().unzip();
    allocations.force(&undo);
    allocations.closed = closed;
    Ok(Loss { lose: name.to_owned(), stranded, reasons })
}

/// Whether the service fails to survive if this instance finds no host.
fn is_stranded(allocations: &Allocations, slot: Slot) -> bool {
    let spec = allocations.spec_index.spec(slot.service);
    let copies = allocations
        .instances(slot.service)
        .filter(|(_, host)| may_serve(allocations, slot.service, *host));
    let left = copies.count();
    match (spec.replicas, spec.topology) {
        (Some(Replicas::Range { min, .. }), _) => left < min as usize,
        (_, Topology::Promotable) => left == 0,
        // If every eligible host already has a copy, no spare capacity would add another.
        (_, Topology::Flex) => left == 0 || lacks_only_capacity(allocations, slot),
        _ => true,
    }
}

fn may_serve(allocations: &Allocations, service: usize, host: u32) -> bool {
    let mut barriers = allocations.barred.get(&host).into_iter().flatten();
    !allocations.is_gone(host)
        && !allocations.standing(service).failed_on.contains_key(&host)
        && !barriers.any(|barrier| matches!(barrier, Refusal::Cordon(_) | Refusal::Leaving))
}

fn lacks_only_capacity(allocations: &Allocations, slot: Slot) -> bool {
    let feasibility = allocations.feasibility_of_move(slot);
    let allowed = &allocations.spec_index.pools[allocations.spec_index.services[slot.service].pool]
        .best_first;
    allowed.iter().any(|host| {
        feasibility.refusals(*host).iter().all(|refusal| matches!(refusal, Refusal::Short { .. }))
    })
}

/// Whether its primary is on one of the lost hosts, and no replica is left to succeed it.
fn loses_primary(allocations: &Allocations, service: usize, lost: &[u32]) -> bool {
    allocations.standing(service).succession.as_ref().is_some_and(|(primary, successors)| {
        lost.contains(primary)
            && !successors.iter().any(|host| may_serve(allocations, service, *host))
    })
}

/// How many more instances of the size would fit with nothing moved. Agentless hosts and the others
/// are counted apart.
pub fn capacity(
    allocations: &Allocations,
    size: &Size,
    survive: Option<&str>,
    limit: Limit<'_>,
) -> Result<Vec<Capacity>, Error> {
    if size.needs.values().all(|need| need.0 == 0) {
        return Err(
            ErrorKind::BadInput.because("any number would fit of a size that needs nothing")
        );
    }
    let host_infos = allocations
        .spec_index
        .hosts
        .iter()
        .filter(|host_info| host_info.runs_services || host_info.agentless);
    let kinds: BTreeSet<bool> = host_infos.map(|host_info| host_info.agentless).collect();
    let kinds = if kinds.is_empty() { [false].into() } else { kinds };
    kinds
        .into_iter()
        .map(|agentless| capacity_on(allocations, agentless, size, survive, limit))
        .collect()
}

fn capacity_on(
    base: &Allocations,
    agentless: bool,
    size: &Size,
    survive: Option<&str>,
    limit: Limit<'_>,
) -> Result<Capacity, Error> {
    let (allocations, service) = with_probe(base, size, agentless)?;
    let spec_index = allocations.spec_index.clone();
    let feasibility = allocations.feasibility(service);
    let mut hosts = BTreeMap::new();
    let mut limited_by = BTreeMap::new();
    for host in spec_index.hosts() {
        let needs = spec_index.services[service].needs.iter().filter(|(_, need)| *need > 0);
        let Some((count, scarcest)) = needs
            .map(|(capacity, need)| (feasibility.free(host, *capacity) / need, *capacity))
            .min()
        else {
            continue;
        };
        let limit = match feasibility.refusals(host).first() {
            Some(Refusal::Witness | Refusal::NoAgent | Refusal::HasAgent) => continue,
            Some(Refusal::Short { .. }) => spec_index.capacities[scarcest].clone(),
            Some(Refusal::Breaks { rule, .. }) => rule.clone(),
            Some(other) => other.to_string(),
            None => {
                hosts.insert(spec_index.host_name(host).clone(), count);
                spec_index.capacities[scarcest].clone()
            }
        };
        *limited_by.entry(limit).or_default() += 1;
    }
    let fits = hosts.values().copied().fold(0, u64::saturating_add);
    let fits_surviving = survive
        .map(|level| most_surviving(base, agentless, size, (fits, hosts.len()), level, limit));
    let (fits_surviving, finished) =
        fits_surviving.transpose()?.map_or((None, true), |(most, finished)| (Some(most), finished));
    Ok(Capacity {
        size: size.name.to_string(),
        needs: size.needs.clone(),
        agentless,
        fits,
        hosts,
        limited_by,
        fits_surviving,
        finished,
    })
}

/// Copies the allocations and adds a service of that size with no instances. Returns its index.
fn with_probe(
    base: &Allocations,
    size: &Size,
    agentless: bool,
) -> Result<(Allocations, usize), Error> {
    let mut specs = (*base.spec_index.specs).clone();
    let names = (0..).filter_map(|number| format!("one-more-{number}").parse().ok());
    let name = names.into_iter().find(|name| !specs.services.contains_key(name));
    let mut probe = Service::named(name.ok_or(ErrorKind::Failed.because("no name is free"))?);
    probe.topology = Topology::Flex;
    probe.size = Some(size.name.clone());
    probe.placement.per_host = Some(MOST_TRIED as u32);
    probe.placement.policy = Some(Policy::LeastLoaded);
    probe.machine = agentless.then(Box::<Machine>::default);
    let name = probe.name.clone();
    specs.insert(Spec::Size(size.clone()));
    specs.insert(Spec::Service(probe));
    let allocations = base.under(base.spec_index.respecified(specs));
    let service = allocations.spec_index.service(&name);
    Ok((allocations, service.ok_or(ErrorKind::Failed.because("the trial service is missing"))?))
}

/// Finds by bisection the most instances that fit without stranding more services, and whether the
/// search ended in time. Very small instances are placed in bundles.
fn most_surviving(
    base: &Allocations,
    agentless: bool,
    size: &Size,
    (fits, hosts): (u64, usize),
    level: &str,
    limit: Limit<'_>,
) -> Result<(u64, bool), Error> {
    let bundle = fits.div_ceil((BUNDLES_PER_HOST * hosts as u64).clamp(1, MOST_TRIED)).max(1);
    let needs =
        size.needs.iter().map(|(name, need)| (name.clone(), Amount(need.0.saturating_mul(bundle))));
    let (mut allocations, service) =
        with_probe(base, &Size { needs: needs.collect(), ..size.clone() }, agentless)?;
    let stranded = |survival: Survival| {
        survival.failures.into_iter().flat_map(|loss| loss.stranded).collect::<BTreeSet<_>>()
    };
    let excused = stranded(check(&allocations, level, limit)?);
    let mut good = 0;
    let mut bad = fits / bundle + 1;
    while good + 1 < bad {
        let count = good.midpoint(bad);
        let wants: Wants =
            (0..count as u32).map(|number| (Slot { service, number }, None)).collect();
        let moves = recovery::place_what_fits(
            &mut allocations,
            &wants,
            Evict::No,
            Limit { work: FOR_RECOVERY, ..limit },
        )?;
        let undo = allocations.force(&moves);
        let survival = check(&allocations, level, limit)?;
        allocations.force(&undo);
        if survival.unchecked > 0 {
            return Ok((good * bundle, false));
        }
        let holds = moves.len() == wants.len() && stranded(survival).is_subset(&excused);
        *(if holds { &mut good } else { &mut bad }) = count;
    }
    Ok((good * bundle, true))
}
