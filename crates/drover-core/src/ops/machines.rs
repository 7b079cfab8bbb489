//! Tracks allocations for another system, on hosts that run no agent.
//!
//! A machine is a service without resources whose spec holds its host. So each entry here is an
//! edit of the specs: stored whole or not at all, and placed by the same search as an `apply`.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Bookkeeping, Error, ErrorKind, HostName, Machine, ReservationKey, Service, ServiceName, Spec,
    SpecId, Specs,
};

use super::edit::Edit;
use super::inventory;
use super::plan::refused;
use crate::state::ClusterState;

pub fn edit(state: &ClusterState, entry: &Bookkeeping) -> Result<Edit, Error> {
    let specs = &*state.specs;
    let fact = |put| Edit { is_fact: true, ..Edit::new(put, Vec::new()) };
    Ok(match entry {
        Bookkeeping::Reserve { key, specs: request } => {
            Edit::new(reserve(specs, key, request)?, Vec::new())
        }
        Bookkeeping::Replan { key, member, exclude } => {
            exclude.iter().try_for_each(|host| agentless(specs, host).map(drop))?;
            let replanned = amended(member_of(specs, key, member)?, |machine| {
                let excluded: BTreeSet<_> =
                    machine.excluded.iter().chain(exclude).cloned().collect();
                if machine.host.take_if(|host| excluded.contains(host)).is_some() {
                    machine.confirmed = false;
                }
                machine.excluded = excluded.into_iter().collect();
            });
            let unconfirmed = members(specs, key).filter(|service| {
                service.machine.as_ref().is_some_and(|machine| !machine.confirmed)
            });
            let loose = unconfirmed.map(|service| service.name.clone()).collect();
            Edit { loose, ..Edit::new(vec![replanned], Vec::new()) }
        }
        Bookkeeping::Confirm { key, members: named } => {
            let chosen = match &named[..] {
                [] => known(specs, key)?,
                named => named
                    .iter()
                    .map(|name| member_of(specs, key, name))
                    .collect::<Result<_, _>>()?,
            };
            let chosen: BTreeMap<_, _> = chosen
                .into_iter()
                .map(|service| {
                    (&service.name, amended(service, |machine| machine.confirmed = true))
                })
                .collect();
            fact(chosen.into_values().collect())
        }
        Bookkeeping::Release { key } => release(specs, key),
        Bookkeeping::Host { name, capacity, down } => {
            let mut host = agentless(specs, name)?.clone();
            host.capacity.extend(capacity.clone());
            host.down = down.unwrap_or(host.down);
            // A report is never refused, so what was reserved shrinks with the capacity.
            for (name, reserved) in &mut host.reserved {
                *reserved =
                    capacity.get(name).map_or(*reserved, |capacity| *capacity.min(reserved));
            }
            fact(vec![Spec::Host(host)])
        }
        Bookkeeping::Machine { name, host, size, needs } => {
            agentless(specs, host)?;
            let mut service = machine_named(specs, name)?
                .cloned()
                .unwrap_or_else(|| Service::named(name.clone()));
            if size.is_some() {
                service.size = size.clone();
                service.needs = Default::default();
            }
            service.needs.extend(needs.clone());
            fact(vec![amended(&service, |machine| {
                (machine.host, machine.confirmed) = (Some(host.clone()), true)
            })])
        }
        Bookkeeping::Inventory(given) => inventory::edit(state, given)?,
        Bookkeeping::Deleted { name } => {
            let gone = machine_named(specs, name)?.map(|_| SpecId::Service(name.clone()));
            removal(specs, gone.into_iter().collect())
        }
    })
}

fn members<'a>(specs: &'a Specs, key: &'a ReservationKey) -> impl Iterator<Item = &'a Service> {
    specs.services.values().filter(move |service| {
        service.machine.as_ref().is_some_and(|machine| machine.reservation.as_ref() == Some(key))
    })
}

fn known<'a>(specs: &'a Specs, key: &'a ReservationKey) -> Result<Vec<&'a Service>, Error> {
    Some(members(specs, key).collect::<Vec<_>>()).filter(|all| !all.is_empty()).ok_or_else(|| {
        let keys = specs
            .services
            .values()
            .filter_map(|service| service.machine.as_ref()?.reservation.as_ref());
        Error::not_found("reservation", key.as_str(), keys.map(AsRef::as_ref))
            .or_see("drover reservation ls")
    })
}

fn member_of<'a>(
    specs: &'a Specs,
    key: &'a ReservationKey,
    name: &ServiceName,
) -> Result<&'a Service, Error> {
    let all = known(specs, key)?;
    all.iter().copied().find(|member| member.name == *name).ok_or_else(|| {
        Error::not_found("member", name.as_str(), all.iter().map(|service| service.name.as_str()))
            .or_see(&format!("drover reservation show {key}"))
    })
}

pub(super) fn machine_named<'a>(
    specs: &'a Specs,
    name: &ServiceName,
) -> Result<Option<&'a Service>, Error> {
    match specs.own_service(name) {
        Some(_) => Err(refused(format!("{name} is a service that Drover runs itself"))
            .help("only machines are reported; a machine needs a name of its own")),
        None => Ok(specs.services.get(name)),
    }
}

fn agentless<'a>(specs: &'a Specs, name: &HostName) -> Result<&'a drover_model::Host, Error> {
    specs.hosts.get(name).filter(|host| host.agentless).ok_or_else(|| {
        let known =
            specs.hosts.values().filter(|host| host.agentless).map(|host| host.name.as_str());
        Error::not_found("agentless host", name.as_str(), known).or_see("drover export")
    })
}

fn amended(service: &Service, change: impl FnOnce(&mut Machine)) -> Spec {
    let mut service = service.clone();
    change(service.machine.get_or_insert_default());
    Spec::Service(service)
}

/// Returns the specs to store for a reservation. A retry stores none.
fn reserve(specs: &Specs, key: &ReservationKey, request: &[Spec]) -> Result<Vec<Spec>, Error> {
    let digest = digest(request);
    if let Some(stored) = members(specs, key).find_map(|member| member.machine.as_ref()) {
        return if stored.request == digest {
            Ok(Vec::new())
        } else {
            Err(refused(format!("the key {key} was used for another request"))
                .help("nothing was changed; release that reservation, or use a new key"))
        };
    } else if !request.iter().any(|spec| matches!(spec, Spec::Service(_))) {
        return Err(ErrorKind::BadInput.because("a reservation needs at least one Service spec"));
    }
    let claim = |spec: &Spec| match (spec, specs.get(&spec.id())) {
        (Spec::Service(service), None) => {
            let reservation = Some(key.clone());
            let request = digest.clone();
            Ok(amended(service, |machine| {
                *machine = Machine { reservation, request, ..Machine::default() }
            }))
        }
        (Spec::Group(group), stored)
            if stored.as_ref().is_none_or(
                |spec| matches!(spec, Spec::Group(spec) if spec.reservation.as_ref() == Some(key)),
            ) =>
        {
            Ok(Spec::Group(drover_model::Group { reservation: Some(key.clone()), ..group.clone() }))
        }
        (Spec::Service(_) | Spec::Group(_), _) => {
            Err(refused(format!("{} exists already", spec.id())).help(
                "nothing was changed; choose another name, or join a group with `groups: [NAME]`",
            ))
        }
        _ => Err(ErrorKind::BadInput
            .because(format!("{} cannot be part of a reservation", spec.id()))
            .help("it takes Service and Group specs; store the others with `drover apply`")),
    };
    request.iter().map(claim).collect()
}

/// Hashes a request, to tell a retry from a key reused by mistake. It need not resist forgery.
fn digest(request: &[Spec]) -> String {
    let sorted: BTreeMap<_, _> = request.iter().map(|spec| (spec.id(), spec)).collect();
    let bytes = serde_json::to_vec(&sorted.into_values().collect::<Vec<_>>()).unwrap_or_default();
    format!("{:016x}", drover_model::digest(&bytes))
}

/// Removes a reservation's services and groups, except groups that something else now uses.
fn release(specs: &Specs, key: &ReservationKey) -> Edit {
    let mut gone: BTreeSet<_> =
        members(specs, key).map(|service| SpecId::Service(service.name.clone())).collect();
    let others = specs
        .services
        .values()
        .filter(|service| !gone.contains(&SpecId::Service(service.name.clone())));
    let mut needed: BTreeSet<_> =
        others.flat_map(|service| &service.groups).cloned().map(SpecId::Group).collect();
    for (group, members) in specs.groups_inside_out().into_iter().rev() {
        let id = SpecId::Group(group.name.clone());
        if group.reservation.as_ref() == Some(key) && !needed.contains(&id) {
            gone.insert(id);
        } else {
            needed.extend(members);
        }
    }
    removal(specs, gone)
}

/// Removes these specs, and every mention of them.
pub(super) fn removal(specs: &Specs, gone: BTreeSet<SpecId>) -> Edit {
    let groups = specs
        .groups
        .values()
        .filter(|group| group.members.iter().any(|member| gone.contains(&member.id())));
    let groups = groups.cloned().map(|mut group| {
        group.members.retain(|member| !gone.contains(&member.id()));
        Spec::Group(group)
    });
    let services = specs.services.values().filter_map(|before| {
        let mut service = before.clone();
        service.groups.retain(|group| !gone.contains(&SpecId::Group(group.clone())));
        service.placement.forget(|other| gone.contains(&SpecId::Service(other.clone())));
        (service != *before).then_some(Spec::Service(service))
    });
    let put = groups.chain(services).filter(|spec| !gone.contains(&spec.id())).collect();
    Edit { is_fact: true, ..Edit::new(put, gone.into_iter().collect()) }
}
