//! Lists the revisions of a service, and works out which ones a change of specs replaces.

use std::collections::BTreeSet;

use drover_model::{
    Authorship, Error, InstanceId, OperationKind, Service, ServiceName, ServiceRevision, Spec,
    SpecId, Specs, Value,
};

use super::plan::find_service;
use crate::protocol::{Grant, Past};
use crate::reconcile::{ServiceContext, lag, trial};
use crate::snapshot::Snapshot;
use crate::state::{Version, values_of};

fn is_sound(snapshot: Snapshot<'_>, name: &ServiceName) -> bool {
    let context = ServiceContext::of(snapshot, name);
    let grants = || snapshot.state.grants_of(name);
    let has_failed =
        !context.service_state.host_failures.is_empty() && !grants().any(|(_, grant)| grant.up);
    // A revision can be sound even though some hosts have yet to get it.
    let has_run = |(id, grant): (&InstanceId, &Grant)| {
        lag::lag(&context, id, grant).is_none() && (grant.up || trial::trial(&context).is_none())
    };
    let is_untried = grants().next().is_some() && !grants().any(has_run);
    context.service_state.halted.is_none() && !has_failed && !is_untried
}

/// The revisions that a change to the specs `after` replaces. The number of replicas is not part of
/// a revision, nor is a config or secret key that the service does not use.
pub fn superseded<'a>(
    snapshot: Snapshot<'_>,
    after: &Specs,
    changed: impl Iterator<Item = &'a SpecId> + Clone,
    by: &Authorship,
) -> Vec<Past> {
    let before = &*snapshot.state.specs;
    let is_replaced_input = |id: &&SpecId| match id {
        SpecId::Config(name) => {
            before.configs.contains_key(name) && after.configs.contains_key(name)
        }
        SpecId::Secret(name) => {
            before.secrets.contains_key(name) && after.secrets.contains_key(name)
        }
        _ => false,
    };
    let inputs: BTreeSet<_> = changed.clone().filter(is_replaced_input).collect();
    let mut candidates: Vec<_> = if inputs.is_empty() {
        changed.filter_map(|id| before.own_service(id.service()?)).collect()
    } else {
        before.own_services().collect()
    };
    let is_changed = |value: &Value| {
        value.origin().is_some_and(|id| inputs.contains(&id))
            && before.version(value) != after.version(value)
    };
    candidates.retain(|old| {
        after.services.get(&old.name).is_some_and(|new| {
            values_of(old).any(is_changed)
                || (*old != new && Service { replicas: new.replicas, ..(*old).clone() } != *new)
        })
    });

    let past = |spec: Spec, sound| Past {
        number: snapshot.state.history.next_number(&spec.id()),
        spec,
        change: snapshot.state.head.chunks.end,
        sound,
        replaced: by.clone(),
    };
    let mut pasts = Vec::new();
    let mut doubted = BTreeSet::new();
    for old in candidates {
        let sound = is_sound(snapshot, &old.name) && by.operation != OperationKind::ServiceRollback;
        if !sound {
            doubted.extend(old.inputs());
        }
        pasts.push(past(Spec::Service(old.clone()), sound));
    }
    // The old value of a secret that no service has used, such as a BMC's password, is dropped.
    let kept = inputs.iter().filter(|id| matches!(id, SpecId::Config(_)) || is_used(snapshot, id));
    pasts.extend(kept.filter_map(|id| Some(past(before.get(id)?, !doubted.contains(*id)))));
    pasts
}

fn is_used(snapshot: Snapshot<'_>, input: &SpecId) -> bool {
    snapshot.state.specs.own_services().any(|current| {
        let earlier = snapshot.state.history.earlier(&current.name).map(|old| old.service);
        earlier.chain([current]).any(|service| service.inputs().any(|id| id == *input))
    })
}

/// Each revision that is still known whole, with its configs and secrets. Oldest first.
pub fn versions(
    snapshot: Snapshot<'_>,
    name: &ServiceName,
) -> Result<Vec<(ServiceRevision, Specs)>, Error> {
    let history = &snapshot.state.history;
    let current = Version {
        number: history.current(name),
        service: find_service(snapshot, name)?,
        sound: is_sound(snapshot, name),
        change: u64::MAX,
    };
    let versions = history.earlier(name).chain([current]).filter_map(|version| {
        let Version { number, service, sound, .. } = version;
        let inputs = snapshot.inputs_of(version)?;
        let replaced = history.of(&name.into()).iter().find(|past| past.number + 1 == number);
        let secrets = values_of(service).filter_map(Value::secret).map(|reference| {
            let (name, key) = reference.split();
            (reference.to_string(), inputs.secrets[&name].version_of(key))
        });
        let revision = ServiceRevision {
            number,
            made: replaced.map(|past| past.replaced.clone()),
            sound,
            service: service.clone(),
            configs: inputs.configs.values().cloned().collect(),
            secrets: secrets.collect(),
        };
        Some((revision, inputs))
    });
    Ok(versions.collect())
}

/// Lists the service's revisions, oldest first. The last is the current one.
pub fn list(snapshot: Snapshot<'_>, name: &ServiceName) -> Result<Vec<ServiceRevision>, Error> {
    Ok(versions(snapshot, name)?.into_iter().map(|(revision, _)| revision).collect())
}
