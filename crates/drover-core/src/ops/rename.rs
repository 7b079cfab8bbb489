//! Plans `rename`, and makes its one write.
//!
//! Invariant: no two services are known to the hosts by one name, as they would share their
//! processes and their data. A grant keeps its host and its epoch, so its agent stops nothing.

use std::collections::BTreeSet;

use drover_model::{
    Change, ChangeKind, Error, Incident, InstanceId, JobState, Scope, Service, ServiceName, Spec,
    SpecId, Specs, Step, listed,
};

use super::edit::describe;
use super::plan::{Plan, find_service, refused};
use crate::commit::{TxnBuilder, chunked};
use crate::protocol::{Grant, Instance, Key, Past, Record};
use crate::snapshot::Snapshot;
use crate::state::ClusterState;

/// The specs that a rename stores, of which the first is the service's own.
fn rewritten(
    snapshot: Snapshot<'_>,
    from: &ServiceName,
    to: &ServiceName,
) -> Result<Vec<Spec>, Error> {
    let state = snapshot.state;
    let spec = find_service(snapshot, from)?;
    let refuse =
        |why: String, help: &str| Err(refused(why).help(format!("nothing was changed; {help}")));
    let uses_it = |other: &&Service| {
        other
            .every_resource()
            .any(|(.., resource)| resource.endpoints_used().any(|name| name == from))
    };
    let readers = listed(state.specs.services.values().filter(uses_it).map(|other| &other.name));
    let service_state = state.service_state(from);
    if from.split().0 != to.split().0 {
        return refuse(format!("{to} is in another namespace"), "a service keeps its namespace");
    } else if state.specs.services.contains_key(to) || state.every_part_of(to).next().is_some() {
        return refuse(format!("there is a service {to}"), "choose another name");
    } else if let Some(holder) = holder_of(state, to).filter(|holder| *holder != from) {
        return refuse(format!("the hosts know {holder} as {to}"), "choose another name");
    } else if !readers.is_empty() {
        return refuse(
            format!("a template of {readers} names {from}"),
            "a rename would change its text",
        );
    } else if service_state.halted.is_some() {
        return refuse(
            format!("the rollout of {from} is halted"),
            "roll it back or clear it first",
        );
    }
    let mut put = vec![Spec::Service(spec.renamed(to))];
    put.extend(state.specs.following_rename(from, to));
    let mut after = Specs::clone(&state.specs);
    after.remove(&from.into());
    put.iter().for_each(|spec| after.insert(spec.clone()));
    match after.validation_errors() {
        errors if errors.is_empty() => Ok(put),
        errors => Err(Error::invalid(errors).help("nothing was changed")),
    }
}

/// The renamed service, stored or still stopping, that the hosts know by this name.
fn holder_of<'a>(state: &'a ClusterState, on_hosts: &ServiceName) -> Option<&'a ServiceName> {
    let is_known_so = |service: &&ServiceName| {
        let mut grants =
            state.every_part_of(service).filter_map(|(_, instance)| instance.grant.as_ref());
        grants.any(|grant| grant.directives.original_name.as_ref() == Some(on_hosts))
    };
    state.specs.renamed.get(on_hosts).or_else(|| state.leftovers.iter().find(is_known_so))
}

/// Refuses the services of an apply that would share a name on the hosts, or get another there.
pub(super) fn keep_names_on_hosts_apart(state: &ClusterState, put: &[Spec]) -> Result<(), Error> {
    let mut taken = BTreeSet::new();
    for spec in put {
        let Spec::Service(service) = spec else { continue };
        let name = &service.name;
        let on_hosts = service.name_on_hosts();
        let stored = state.specs.services.get(name).map(Service::name_on_hosts);
        let mut grants =
            state.every_part_of(name).filter_map(|(_, instance)| instance.grant.as_ref());
        let is_other = |grant: &Grant| grant.directives.original_name != service.original_name;
        let holder = [name, on_hosts]
            .into_iter()
            .find_map(|own| Some((holder_of(state, own).filter(|holder| *holder != name)?, own)));
        let is_in_use = state.specs.services.contains_key(on_hosts)
            || state.every_part_of(on_hosts).next().is_some();
        let (why, help) = if stored.is_some_and(|stored| stored != on_hosts) {
            (format!("the `original_name` of {name} cannot change"), "leave the key out".into())
        } else if stored.is_none() && grants.any(is_other) {
            (format!("an earlier {name} has yet to stop"), "try again when it has".into())
        } else if let Some((holder, own)) = holder {
            (
                format!("{own} was renamed to {holder}, which keeps its files under the old name"),
                "change its name in the files too".into(),
            )
        } else if on_hosts != name && is_in_use {
            (
                format!("there is a service {on_hosts}"),
                format!("run `drover rename {on_hosts} {name}` first"),
            )
        } else if !taken.insert(name) || (on_hosts != name && !taken.insert(on_hosts)) {
            (format!("two services would be known to the hosts as {on_hosts}"), "rename one".into())
        } else {
            continue;
        };
        return Err(refused(why).help(format!("nothing was changed; {help}")));
    }
    Ok(())
}

pub fn plan(snapshot: Snapshot<'_>, from: &ServiceName, to: &ServiceName) -> Result<Plan, Error> {
    let put = rewritten(snapshot, from, to)?;
    let waiting = snapshot.state.jobs.all().find(|job| {
        job.state == JobState::Queued
            && job.options.is_deferred()
            && job.objects.contains(&from.into())
    });
    if let Some(job) = waiting {
        return Err(refused(format!(
            "{} waits for its time, and would not find {from}",
            job.title()
        ))
        .help(format!(
            "nothing was changed; run `drover job cancel {}`, and ask for it again afterwards",
            job.id
        )));
    }
    let original = find_service(snapshot, from)?.renamed(to).original_name;
    let hint = original.map(|name| format!("its file needs `original_name: {name}`"));
    let own = Change {
        keys: vec!["name".into()],
        effects: [format!("becomes {to}"), "runs on".into()].into_iter().chain(hint).collect(),
        ..Change::new(from.into(), ChangeKind::Update)
    };
    let others = put[1..].iter().map(|spec| describe(snapshot.state.specs.get(&spec.id()), spec));
    Ok(Plan {
        subject: from.to_string(),
        changes: [own].into_iter().chain(others).collect(),
        steps: vec![Step::Rename { from: from.clone(), to: to.clone() }],
        ..Plan::default()
    })
}

/// Moves the specs, the history, the incidents and every record of the service. The transaction must be empty.
pub fn write(
    snapshot: Snapshot<'_>,
    from: &ServiceName,
    to: &ServiceName,
    txn: &mut TxnBuilder<'_>,
) -> Result<Vec<SpecId>, Error> {
    let state = snapshot.state;
    let put = rewritten(snapshot, from, to)?;
    let changed = put.iter().map(Spec::id).collect();
    let original_name = find_service(snapshot, from)?.renamed(to).original_name;
    let id = SpecId::from(from);
    let past = state.history.of(&id).iter().filter_map(|past| match &past.spec {
        Spec::Service(old) => Some(Past { spec: Spec::Service(old.renamed(to)), ..past.clone() }),
        _ => None,
    });
    let owner = state.owners.get(&id).map(|owner| (to.into(), owner.clone()));
    for chunk in chunked(
        put.into_iter(),
        [id.clone()].into_iter(),
        std::iter::empty(),
        past,
        owner.into_iter(),
    ) {
        txn.put(Key::Chunk(txn.head.chunks.end), Record::Chunk(chunk));
        txn.head.chunks.end += 1;
    }
    for incident in state.incidents.all().filter(|incident| incident.service == *from) {
        txn.put_incident(Some(incident.id), Incident { service: to.clone(), ..incident.clone() });
    }
    let renamed = |id: &InstanceId| InstanceId { service: to.clone(), ..id.clone() };
    let mut shift = |old: Key, new: Key, record: Record| {
        txn.write(old, None);
        txn.put(new, record);
    };
    for (id, instance) in state.every_part_of(from) {
        let mut instance = Instance::clone(instance);
        for grant in instance.grant.iter_mut().chain(instance.released.as_deref_mut()) {
            grant.directives.original_name = original_name.clone();
        }
        shift(Key::Instance(id.clone()), Key::Instance(renamed(id)), Record::Instance(instance));
    }
    let mut service_state = state.service_state(from).clone();
    for failure in service_state.host_failures.values_mut() {
        failure.missed_copy_of = failure.missed_copy_of.as_ref().map(renamed);
    }
    shift(Key::Service(from.clone()), Key::Service(to.clone()), Record::Service(service_state));
    for (scope, freeze) in state.freezes.iter().filter(|(scope, _)| scope.service() == Some(from)) {
        let moved = if let Scope::Instance(id) = scope {
            Scope::Instance(renamed(id))
        } else {
            Scope::Service(to.clone())
        };
        shift(Key::Freeze(scope.clone()), Key::Freeze(moved), Record::Freeze(freeze.clone()));
    }
    Ok(changed)
}
