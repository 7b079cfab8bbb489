//! Which revision of its service an instance starts with.
//!
//! Invariant: an instance that a rollout has not reached starts with the revision that it ran,
//! wherever that revision can run. Its pin carries the revision from one grant to the next.

use std::collections::BTreeSet;

use drover_model::{HostName, InstanceId, Part, Placement, Resource, Service, Specs, Value};

use super::context::Situation;
use super::provision;
use super::trial;
use crate::protocol::{Grant, Instance, Pin, Terms};
use crate::state::Version;

pub(crate) fn revision(situation: &Situation<'_>) -> u32 {
    situation.world.view.history.current(situation.name)
}

pub(super) fn pin_to(situation: &Situation<'_>, revision: u32) -> Pin {
    Pin { revision, under: self::revision(situation) }
}

/// The earlier revision that the instance is to start with. A later change of the spec voids a pin.
pub(crate) fn pinned(situation: &Situation<'_>, instance: &Instance) -> Option<u32> {
    let pin = instance.pin.filter(|pin| pin.under == revision(situation))?;
    (pin.revision != pin.under).then_some(pin.revision)
}

/// Whether the grant has all that the current revision gives it.
pub(crate) fn is_current(situation: &Situation<'_>, id: &InstanceId, grant: &Grant) -> bool {
    let world = situation.world;
    situation.spec.is_none_or(|spec| {
        grant.terms.is_like(&world.terms(&world.view.specs, spec, &grant.actor(id), &grant.host))
    })
}

/// The earlier revision that an outdated grant runs: of several alike, the latest sound one.
pub(super) fn revision_of<'a>(
    situation: &Situation<'a>,
    id: &InstanceId,
    grant: &Grant,
) -> Option<Version<'a>> {
    let alike = situation.world.view.history.earlier(situation.name).filter(|version| {
        earlier_terms(situation, version.number, &grant.actor(id), &grant.host)
            .is_some_and(|terms| grant.terms.is_like(&terms))
    });
    alike.max_by_key(|version| (version.sound, version.number))
}

fn earlier<'a>(situation: &Situation<'a>, number: u32) -> Option<Version<'a>> {
    situation.world.view.history.earlier(situation.name).find(|version| version.number == number)
}

/// The terms with the resources of an earlier revision, if that can still run on the host.
pub(super) fn earlier_terms(
    situation: &Situation<'_>,
    number: u32,
    actor: &InstanceId,
    host: &HostName,
) -> Option<Terms> {
    let (world, specs) = (situation.world, &*situation.world.view.specs);
    let spec = situation.spec?;
    let version =
        earlier(situation, number).filter(|old| can_stand_in(specs, old.service, spec, host))?;
    let inputs = world.inputs_of(version)?;
    let resources = world.resources(specs, version.service, actor, host);
    let values = resources.iter().flat_map(Resource::values);
    let inputs = values.filter_map(|value| inputs.version(value)).collect();
    Some(Terms { resources, inputs, ..world.terms(specs, spec, actor, host) })
}

/// Gives a new grant an earlier revision, if that is its due. Says which.
pub(super) fn hold_back(
    situation: &Situation<'_>,
    id: &InstanceId,
    grant: &mut Grant,
) -> Option<u32> {
    let view = situation.world.view;
    let instance = view.instances.get(id);
    let has_run =
        instance.and_then(|its| its.pin).is_some_and(|pin| pin.under == revision(situation));
    let number = match id.part {
        Part::Standby | Part::Errand => None,
        _ if has_run => instance.and_then(|its| pinned(situation, its)),
        // A halted rollout reaches no further instance, not even a new one.
        _ => trial::fallback(situation).filter(|_| situation.intent.halted.is_some()),
    };
    let number = match view.grant_at(situation.name, Part::Main, &grant.host) {
        Some((replica, held)) if id.part == Part::Primary => {
            fitting(situation, number, replica, held)
        }
        _ => number,
    }?;
    let actor = grant.actor(id);
    grant.terms = earlier_terms(situation, number, &actor, &grant.host)?;
    let spec = earlier(situation, number).map(|version| version.service);
    let as_it_was = Situation { spec, ..Situation::of(situation.world, situation.name) };
    grant.brief.provision = provision::to_provision(&as_it_was, &actor, &grant.host);
    Some(number)
}

/// The earlier revision for a primary, which must agree with the replica that it promotes.
fn fitting(
    situation: &Situation<'_>,
    wanted: Option<u32>,
    id: &InstanceId,
    replica: &Grant,
) -> Option<u32> {
    let fits = |number: &u32| {
        earlier_terms(situation, *number, id, &replica.host)
            .is_some_and(|terms| !replica.terms.restarts_for(&terms))
    };
    let is_outdated =
        situation.spec.is_some_and(|spec| situation.world.is_outdated(spec, id, replica));
    let own = || revision_of(situation, id, replica).map(|version| version.number);
    wanted.filter(fits).or_else(|| is_outdated.then(own).flatten())
}

/// Whether the resources of `old` may run on the host while `new` says how the service is run.
fn can_stand_in(specs: &Specs, old: &Service, new: &Service, host: &HostName) -> bool {
    let standby = |service: &Service| -> BTreeSet<_> {
        let all = service.every_resource().map(|(.., resource)| resource);
        all.filter(|resource| resource.standby).map(|resource| resource.name.clone()).collect()
    };
    let Placement { hosts, dr_hosts, labels, .. } = &old.placement;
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
