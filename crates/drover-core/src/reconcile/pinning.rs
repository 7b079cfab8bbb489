//! Which revision of its service an instance starts with.
//!
//! Invariant: an instance that a rollout has not reached starts with the revision that it ran,
//! wherever that revision can run. Its pin carries the revision from one grant to the next.

use std::collections::BTreeSet;

use drover_model::{HostName, InstanceId, Part, Placement, Resource, Service, Specs, Value};

use super::context::ServiceContext;
use super::{provision, trial};
use crate::protocol::{Grant, Instance, Pin, ResolvedSpec};
use crate::state::Version;

pub fn revision(context: &ServiceContext<'_>) -> u32 {
    context.snapshot.state.history.current(context.name)
}

pub fn pin_to(context: &ServiceContext<'_>, revision: u32) -> Pin {
    Pin { revision, under: self::revision(context) }
}

/// The earlier revision that the instance is to start with. A later change of the spec voids a pin.
pub fn pinned(context: &ServiceContext<'_>, instance: &Instance) -> Option<u32> {
    let pin = instance.pin.filter(|pin| pin.under == revision(context))?;
    (pin.revision != pin.under).then_some(pin.revision)
}

/// Whether the grant has all that the current revision gives it.
pub fn is_current(context: &ServiceContext<'_>, id: &InstanceId, grant: &Grant) -> bool {
    let snapshot = context.snapshot;
    context.spec.is_none_or(|spec| {
        grant.resolved.is_like(&snapshot.resolved(
            &snapshot.state.specs,
            spec,
            &grant.actor(id),
            &grant.host,
        ))
    })
}

/// The earlier revision that an outdated grant runs. If several match, the latest sound one wins.
pub fn revision_of<'a>(
    context: &ServiceContext<'a>,
    id: &InstanceId,
    grant: &Grant,
) -> Option<Version<'a>> {
    let alike = context.snapshot.state.history.earlier(context.name).filter(|version| {
        resolved_earlier(context, version.number, &grant.actor(id), &grant.host)
            .is_some_and(|resolved| grant.resolved.is_like(&resolved))
    });
    alike.max_by_key(|version| (version.sound, version.number))
}

fn earlier<'a>(context: &ServiceContext<'a>, number: u32) -> Option<Version<'a>> {
    context.snapshot.state.history.earlier(context.name).find(|version| version.number == number)
}

/// Resolves the spec with the resources of an earlier revision, if that can still run on the host.
pub fn resolved_earlier(
    context: &ServiceContext<'_>,
    number: u32,
    actor: &InstanceId,
    host: &HostName,
) -> Option<ResolvedSpec> {
    let snapshot = context.snapshot;
    let specs = &*context.snapshot.state.specs;
    let spec = context.spec?;
    let version =
        earlier(context, number).filter(|old| can_stand_in(specs, old.service, spec, host))?;
    let inputs = snapshot.inputs_of(version)?;
    let resources = snapshot.resources(specs, version.service, actor, host);
    let values = resources.iter().flat_map(Resource::values);
    let inputs = values.filter_map(|value| inputs.version(value)).collect();
    Some(ResolvedSpec {
        resources: resources.into(),
        inputs,
        ..snapshot.resolved(specs, spec, actor, host)
    })
}

/// Gives a new grant an earlier revision if a pin or a halted rollout calls for it, and returns the
/// revision's number.
pub fn hold_back(context: &ServiceContext<'_>, id: &InstanceId, grant: &mut Grant) -> Option<u32> {
    let state = context.snapshot.state;
    let instance = state.instances.get(id);
    let has_run = instance
        .and_then(|instance| instance.pin)
        .is_some_and(|pin| pin.under == revision(context));
    let number = match id.part {
        Part::Standby | Part::Provisioning => None,
        _ if has_run => instance.and_then(|instance| pinned(context, instance)),
        // A halted rollout reaches no further instance, not even a new one.
        _ => trial::fallback(context).filter(|_| context.service_state.halted.is_some()),
    };
    let number = match state.grant_at(context.name, Part::Main, &grant.host) {
        Some((replica, held)) if id.part == Part::Primary => {
            fitting(context, number, replica, held)
        }
        _ => number,
    }?;
    let actor = grant.actor(id);
    grant.resolved = resolved_earlier(context, number, &actor, &grant.host)?;
    let spec = earlier(context, number).map(|version| version.service);
    let as_it_was = ServiceContext { spec, ..ServiceContext::of(context.snapshot, context.name) };
    grant.directives.provision = provision::to_provision(&as_it_was, &actor, &grant.host);
    Some(number)
}

/// The earlier revision for a primary, which must agree with the replica that it promotes.
fn fitting(
    context: &ServiceContext<'_>,
    wanted: Option<u32>,
    id: &InstanceId,
    replica: &Grant,
) -> Option<u32> {
    let fits = |number: &u32| {
        resolved_earlier(context, *number, id, &replica.host)
            .is_some_and(|resolved| !replica.resolved.restarts_for(&resolved))
    };
    let is_outdated =
        context.spec.is_some_and(|spec| context.snapshot.is_outdated(spec, id, replica));
    let own = || revision_of(context, id, replica).map(|version| version.number);
    wanted.filter(fits).or_else(|| is_outdated.then(own).flatten())
}

/// Whether the resources of `old` may run on the host while `new` says how the service is run.
fn can_stand_in(specs: &Specs, old: &Service, new: &Service, host: &HostName) -> bool {
    let standby = |service: &Service| -> BTreeSet<_> {
        let all = service.every_resource().map(|(.., resource)| resource);
        all.filter(|resource| resource.standby).map(|resource| resource.name.clone()).collect()
    };
    let Placement { hosts, dr_hosts, labels, .. } = &*old.placement;
    let has_label = |(key, value)| {
        specs.hosts.get(host).is_some_and(|spec| spec.labels.get::<String>(key) == Some(value))
    };
    let was_allowed = dr_hosts.contains(host)
        || ((hosts.is_empty() || hosts.contains(host)) && labels.iter().all(has_label));
    let exists = |value: &Value| match value {
        Value::Text(_) => true,
        Value::Secret { secret } => !specs.reveal([secret]).is_empty(),
        Value::Config { config } => specs.config(config).is_some(),
    };
    (old.topology, old.is_exclusive()) == (new.topology, new.is_exclusive())
        && standby(old) == standby(new)
        && was_allowed
        && old.every_resource().all(|(.., resource)| resource.values().all(exists))
        && old.inputs().all(|id| specs.get(&id).is_some())
}
