//! Refuses or warns of changes that would endanger running instances or their data.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Action, Backing, Change, Error, ErrorKind, HostName, Operation, Part, Resource, ServiceName,
    Spec, SpecId, Specs, State, Topology, Value, listed, suggest,
};

use super::plan::refused;
use crate::reconcile::service_status;
use crate::schedule::Allocations;
use crate::snapshot::Snapshot;

/// Refuses to remove a secret or config that a running instance uses. The instance may need it to
/// stop, even after its spec has dropped it.
pub fn keep_inputs_in_use(
    snapshot: Snapshot<'_>,
    specs: &Specs,
    changes: &BTreeMap<SpecId, Change>,
) -> Result<(), Error> {
    if !changes.keys().any(|id| matches!(id, SpecId::Secret(_) | SpecId::Config(_))) {
        return Ok(());
    }
    for (id, grant) in snapshot
        .state
        .instances
        .iter()
        .filter_map(|(id, instance)| Some((id, instance.grant.as_ref()?)))
    {
        let is_gone = |value: &&Value| match value {
            Value::Text(_) => false,
            Value::Secret { secret } => specs.reveal([secret]).is_empty(),
            Value::Config { config } => specs.config(config).is_none(),
        };
        if let Some(gone) = grant
            .resolved
            .resources
            .iter()
            .flat_map(Resource::values)
            .find(is_gone)
            .and_then(Value::source)
        {
            let why = format!("{} still runs with the {gone}, and may need it to stop", id.service);
            return Err(ErrorKind::Refused
                .because(why)
                .help("change or delete the service first, and this afterwards"));
        }
    }
    Ok(())
}

/// Describes the services that an apply leaves unchanged while they are halted or have failed to
/// start. The apply does not retry them, as each retry could take a bad version one batch further.
pub fn unmet(snapshot: Snapshot<'_>, operation: &Operation, changes: &[Change]) -> Vec<String> {
    let (Operation::Apply { specs, .. }, state) = (operation, snapshot.state) else {
        return Vec::new();
    };
    let given = LazyCell::new(|| specs.iter().map(Spec::id).collect::<BTreeSet<_>>());
    let changed =
        LazyCell::new(|| changes.iter().map(|change| &change.spec).collect::<BTreeSet<_>>());
    let troubled = state.service_states.iter().filter(|(_, service_state)| {
        service_state.halted.is_some()
            || service_state
                .host_failures
                .values()
                .any(|failure| failure.fault.action == Action::Start)
    });
    let each = troubled.filter_map(|(name, service_state)| {
        let own: Vec<_> = state.specs.own_service(name)?.inputs().chain([name.into()]).collect();
        if own.iter().any(|id| changed.contains(id)) || !own.iter().any(|id| given.contains(id)) {
            return None;
        }
        match (&service_state.halted, service_status(snapshot, name)) {
            (Some(why), _) => Some(format!("the rollout of {name} is halted: {why}")),
            (None, judged) => (judged.state == State::Failed)
                .then(|| format!("{name} has failed: {}", judged.reason)),
        }
    });
    each.take(20).collect()
}

/// Warns of hooks that name an unknown service. That is no error, as it may be created later.
pub fn note_idle_hooks(specs: &Specs, changes: &mut BTreeMap<SpecId, Change>) {
    for hook in specs.hooks.values() {
        let Some(change) = changes.get_mut(&SpecId::Hook(hook.name.clone())) else { continue };
        for name in
            hook.services.iter().filter(|service| !specs.services.contains_key(*service)).take(8)
        {
            let near = suggest(name.as_str(), specs.services.keys().map(ServiceName::as_str));
            let hint = near.map(|near| format!(" (did you mean `{near}`?)")).unwrap_or_default();
            change.effects.push(format!("there is no service `{name}`{hint}"));
        }
    }
}

/// Refuses to relocate a provisioned volume, as the service would start empty and leave its data.
pub fn keep_volumes_in_place(
    snapshot: Snapshot<'_>,
    specs: &Specs,
    changes: &BTreeMap<SpecId, Change>,
) -> Result<(), Error> {
    let state = snapshot.state;
    let before = &*state.specs;
    let is_same_storage = (&before.volumes, &before.pools) == (&specs.volumes, &specs.pools);
    let concerned: Vec<_> = if is_same_storage {
        changes.keys().filter_map(SpecId::service).collect()
    } else {
        state.service_states.keys().collect()
    };
    for name in concerned {
        let service_state = state.service_state(name);
        let both = before.services.get(name).zip(specs.services.get(name));
        let Some((old, new)) = both.filter(|(old, new)| old != new || !is_same_storage) else {
            continue;
        };
        for (number, (host, done)) in service_state
            .provisioned_on
            .iter()
            .flat_map(|(number, hosts)| hosts.iter().map(move |entry| (*number, entry)))
        {
            let actor = name.instance(0).with(Part::Provisioning, number);
            let [old, new] = [(before, old), (specs, new)]
                .map(|(specs, spec)| snapshot.resources(specs, spec, &actor, host));
            let mut pairs =
                old.iter().filter(|resource| done.contains_key(&resource.name)).filter_map(|old| {
                    Some((old, new.iter().find(|resource| resource.name == old.name)?))
                });
            if let Some((resource, _)) = pairs.find(|(old, new)| {
                old.driver.backing().map(Backing::place) != new.driver.backing().map(Backing::place)
            }) {
                return Err(refused(format!("{} of {name} is provisioned on {host}, and Drover does not move or convert data", resource.name))
                    .help(format!("nothing was changed; `drover unprovision {name}` destroys that data, and a resource of another name starts empty and leaves it")));
            }
        }
    }
    Ok(())
}

/// Refuses to change the port of copies that run, as those with the new one could reach no other.
pub fn keep_replication_ports(
    snapshot: Snapshot<'_>,
    specs: &Specs,
    changes: &BTreeMap<SpecId, Change>,
) -> Result<(), Error> {
    for name in changes.keys().filter_map(SpecId::service) {
        let resource = specs.services.get(name).and_then(|spec| spec.positioned_resource());
        let Some(port) = resource.and_then(Resource::replication_port) else { continue };
        let running =
            snapshot.state.grants_of(name).flat_map(|(_, grant)| &grant.resolved.resources);
        if let Some(old) = running.filter_map(Resource::replication_port).find(|old| *old != port) {
            return Err(refused(format!("the copies of {name} reach each other on port {old}"))
                .help(format!(
                    "nothing was changed; run `drover stop {name}` before you change it"
                )));
        }
    }
    Ok(())
}

/// Refuses assignments that take a promotable service off every host known to hold current data.
pub fn keep_last_copy(
    snapshot: Snapshot<'_>,
    after: &Allocations,
    name: &ServiceName,
) -> Result<(), Error> {
    let current = &snapshot.state.service_state(name).replication.current;
    // A replica that takes another's host starts anew there, so only one that stays counts.
    let copies = |allocations: &Allocations| {
        let service = allocations.spec_index.service(name).filter(|service| {
            allocations.spec_index.spec(*service).topology == Topology::Promotable
        })?;
        let mut assigned = allocations
            .instances(service)
            .map(|(slot, host)| (slot.number, allocations.spec_index.host_name(host).clone()))
            .peekable();
        assigned.peek()?;
        let holds_one = |(_, host): &(u32, HostName)| {
            current.contains(host) && !snapshot.detector.lost.contains(host)
        };
        Some(assigned.filter(holds_one).collect::<BTreeSet<_>>())
    };
    match (copies(&snapshot.state.allocations), copies(after)) {
        (Some(before), Some(after)) if !before.is_empty() && before.is_disjoint(&after) => Err(refused(format!(
            "{name} would lose its only current replicas, on {}",
            listed(current)
        ))
        .help(format!(
            "nothing was changed; first run `drover move {name} --to HOST` for a replica that stays"
        ))),
        _ => Ok(()),
    }
}
