//! Brings the planner's records in line with all that another system says it has.
//!
//! Invariant: only specs that an earlier inventory of the same source gave are removed, and a
//! machine's own claim can never make or replace any spec but a planned machine.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Error, ErrorKind, Host, MachineInventory, ObservedMachine, Owner, Service, ServiceName, Spec,
    SpecId, Specs,
};

use super::edit::Edit;
use super::machines::{machine_named, removal};
use super::plan::refused_whole;
use crate::state::ClusterState;

pub fn edit(state: &ClusterState, inventory: &MachineInventory) -> Result<Edit, Error> {
    let MachineInventory { source, hosts, sizes, .. } = inventory;
    let mut put = machines(&state.specs, inventory)?;
    for host in hosts {
        put.push(Spec::Host(merged_host(&state.specs, source, host)?));
    }
    put.extend(sizes.iter().cloned().map(Spec::Size));
    let given: BTreeSet<_> = put.iter().map(Spec::id).collect();
    if given.len() < put.len() {
        return Err(
            ErrorKind::BadInput.because("the inventory has a host, a size or a machine twice")
        );
    }

    let mut after = (*state.specs).clone();
    put.iter().for_each(|spec| after.insert(spec.clone()));
    let owned = state.owners.iter().filter(|(_, owner)| *owner == source).map(|(id, _)| id);
    let mut gone: BTreeSet<_> =
        owned.filter(|id| !given.contains(id) && is_inventory(&after, id)).cloned().collect();
    for id in still_named(&after, &gone) {
        gone.remove(&id);
        if let Some(Spec::Host(host)) = after.get(&id) {
            put.push(Spec::Host(Host { down: true, ..host }));
        }
    }

    let mut edit = removal(&after, gone);
    let rewritten: BTreeSet<_> = edit.put.iter().map(Spec::id).collect();
    edit.put.extend(put.into_iter().filter(|spec| !rewritten.contains(&spec.id())));
    let unowned = given.into_iter().filter(|id| state.owners.get(id).is_none());
    edit.owners = unowned.map(|id| (id, source.clone())).collect();
    Ok(edit)
}

/// Whether an inventory could have given the spec. A person may use the source's name as an owner too.
fn is_inventory(specs: &Specs, id: &SpecId) -> bool {
    match specs.get(id) {
        Some(Spec::Host(host)) => host.agentless,
        Some(Spec::Service(service)) => service.machine.is_some_and(|machine| machine.id.is_some()),
        Some(Spec::Size(_)) => true,
        _ => false,
    }
}

/// The hosts and sizes among those that are gone which a service that stays still names.
fn still_named(specs: &Specs, gone: &BTreeSet<SpecId>) -> BTreeSet<SpecId> {
    let staying = specs
        .services
        .values()
        .filter(|service| !gone.contains(&SpecId::Service(service.name.clone())));
    let named = staying.flat_map(|service| {
        let own = service.machine.iter().filter_map(|machine| machine.host.as_ref());
        let hosts = own.chain(&service.placement.hosts).cloned().map(SpecId::Host);
        hosts.chain(service.size.clone().map(SpecId::Size))
    });
    named.filter(|id| gone.contains(id)).collect()
}

/// Keeps the levels and the labels that a person has added.
fn merged_host(specs: &Specs, source: &Owner, given: &Host) -> Result<Host, Error> {
    let mut host = Host { agentless: true, ..given.clone() };
    let Some(stored) = specs.hosts.get(&host.name) else { return Ok(host) };
    if !stored.agentless {
        let why = format!("{} is a host that runs Drover's own services", host.name);
        return Err(refused_whole(why, "a hypervisor needs a name of its own"));
    }
    let prefix = format!("{source}.");
    host.labels = stored.labels.clone();
    host.labels.retain(|key, _| !key.starts_with(&prefix));
    host.labels.extend(given.labels.clone());
    host.location = stored.location.clone();
    host.location.extend(given.location.clone());
    Ok(host)
}

fn machines(specs: &Specs, inventory: &MachineInventory) -> Result<Vec<Spec>, Error> {
    let by_id: BTreeMap<_, _> = specs
        .services
        .values()
        .filter_map(|service| Some((service.machine.as_ref()?.id.as_ref()?, service)))
        .collect();
    let mut claimed = BTreeSet::new();
    let mut all = Vec::new();
    for observed in &inventory.machines {
        let planned = observed.planned_as.as_ref().and_then(|name| specs.services.get(name));
        let is_free = |service: &&Service| {
            service.machine.as_ref().is_some_and(|machine| machine.id.is_none())
                && claimed.insert(service.name.clone())
        };
        // A machine that has found its reservation stays with it.
        let known = by_id.get(&observed.id).copied();
        let name: ServiceName = format!("{}/{}", inventory.source, observed.id)
            .parse()
            .map_err(|why| ErrorKind::BadInput.because(why))?;
        let stored = match known.filter(|service| service.name != name) {
            Some(service) => Some(service),
            None => planned.filter(is_free).or(machine_named(specs, &name)?),
        };
        all.push(Spec::Service(as_observed(
            stored.cloned().unwrap_or_else(|| Service::named(name)),
            observed,
        )));
    }
    Ok(all)
}

fn as_observed(mut service: Service, observed: &ObservedMachine) -> Service {
    service.size = None;
    service.needs = observed.needs.clone().into();
    service.description = observed.description.clone().or(service.description);
    let machine = service.machine.get_or_insert_default();
    machine.id = Some(observed.id.clone());
    machine.host = Some(observed.host.clone());
    machine.confirmed = true;
    service
}
