//! Plans `rename`, and makes its one write.
//!
//! Invariant: no two services are known to the hosts by one name, as they would share their
//! processes and their data. A grant keeps its host and its epoch, so its agent stops nothing.

use std::collections::BTreeSet;

use drover_model::{
    Change, ChangeKind, Error, Incident, InstanceId, Scope, Service, ServiceName, Spec, SpecId,
    Step, listed,
};

use super::edit::{describe, errors_after};
use super::plan::{Plan, find_service, refused_whole};
use crate::commit::{TxnBuilder, chunked};
use crate::protocol::{Instance, Key, Past, Record};
use crate::snapshot::Snapshot;
use crate::state::ClusterState;

/// The specs that a rename stores.
struct Renamed {
    service: Service,
    /// The other specs that name the service.
    others: Vec<Spec>,
}

impl Renamed {
    fn new(snapshot: Snapshot<'_>, from: &ServiceName, to: &ServiceName) -> Result<Self, Error> {
        let stored = &snapshot.state.specs;
        let service = find_service(snapshot, from)?.renamed(to);
        check_new_name(snapshot.state, from, to)?;
        check_old_name(snapshot.state, from)?;
        let renamed = Self { service, others: stored.following_rename(from, to) };
        match errors_after(stored, &renamed.specs(), &[from.into()]) {
            errors if errors.is_empty() => Ok(renamed),
            errors => Err(Error::invalid(errors).help("nothing was changed")),
        }
    }

    fn specs(&self) -> Vec<Spec> {
        [Spec::Service(self.service.clone())].into_iter().chain(self.others.clone()).collect()
    }
}

fn is_in_use(state: &ClusterState, name: &ServiceName) -> bool {
    state.specs.services.contains_key(name) || state.every_part_of(name).next().is_some()
}

fn check_new_name(state: &ClusterState, from: &ServiceName, to: &ServiceName) -> Result<(), Error> {
    if from.split().0 != to.split().0 {
        Err(refused_whole(format!("{to} is in another namespace"), "a service keeps its namespace"))
    } else if is_in_use(state, to) {
        Err(refused_whole(format!("there is a service {to}"), "choose another name"))
    } else if let Some(holder) = holder_of(state, to).filter(|holder| *holder != from) {
        Err(refused_whole(
            format!("{to} is the `original_name` of {holder}"),
            "choose another name",
        ))
    } else {
        Ok(())
    }
}

/// Refuses while a template or a halted rollout holds on to the name.
fn check_old_name(state: &ClusterState, from: &ServiceName) -> Result<(), Error> {
    let uses_it = |other: &&Service| {
        other
            .every_resource()
            .any(|(.., resource)| resource.endpoints_used().any(|name| name == from))
    };
    let readers = listed(state.specs.services.values().filter(uses_it).map(|other| &other.name));
    if !readers.is_empty() {
        let why = format!("a template of {readers} names {from}");
        Err(refused_whole(why, "a rename would change its text"))
    } else if state.service_state(from).halted.is_some() {
        Err(refused_whole(
            format!("the rollout of {from} is halted"),
            "roll it back or clear it first",
        ))
    } else {
        Ok(())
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
        keep_original_name(state, service)?;
        keep_clear_of_stored(state, service)?;
        let on_hosts = service.name_on_hosts();
        if !BTreeSet::from([&service.name, on_hosts]).into_iter().all(|name| taken.insert(name)) {
            let why = format!("two services would have the name or `original_name` {on_hosts}");
            return Err(refused_whole(why, "rename one"));
        }
    }
    Ok(())
}

/// Refuses a spec whose instances run under another `original_name`.
fn keep_original_name(state: &ClusterState, service: &Service) -> Result<(), Error> {
    let name = &service.name;
    let mut grants = state.every_part_of(name).filter_map(|(_, instance)| instance.grant.as_ref());
    match state.specs.services.get(name) {
        Some(stored) if stored.name_on_hosts() != service.name_on_hosts() => Err(refused_whole(
            format!("the `original_name` of {name} cannot change"),
            "leave the key out",
        )),
        None if grants.any(|grant| grant.directives.original_name != service.original_name) => Err(
            refused_whole(format!("an earlier {name} has yet to stop"), "try again when it has"),
        ),
        _ => Ok(()),
    }
}

/// Refuses a spec that would share its name or its `original_name` with another service.
fn keep_clear_of_stored(state: &ClusterState, service: &Service) -> Result<(), Error> {
    let name = &service.name;
    let on_hosts = service.name_on_hosts();
    for own in [name, on_hosts] {
        if let Some(holder) = holder_of(state, own).filter(|holder| *holder != name) {
            return Err(refused_whole(
                format!("{own} was renamed to {holder}, which keeps its files under the old name"),
                "change its name in the files too",
            ));
        }
    }
    if on_hosts != name && is_in_use(state, on_hosts) {
        let remedy = format!("run `drover rename {on_hosts} {name}` first");
        return Err(refused_whole(format!("there is a service {on_hosts}"), &remedy));
    }
    Ok(())
}

pub fn plan(snapshot: Snapshot<'_>, from: &ServiceName, to: &ServiceName) -> Result<Plan, Error> {
    let Renamed { service, others } = Renamed::new(snapshot, from, to)?;
    let mut jobs = snapshot.state.jobs.all();
    if let Some(job) =
        jobs.find(|job| job.waits_for_its_time() && job.objects.contains(&from.into()))
    {
        return Err(refused_whole(
            format!("{} waits for its time, and would not find {from}", job.title()),
            &format!("run `drover job cancel {}`, and ask for it again afterwards", job.id),
        ));
    }
    let hint = service.original_name.map(|name| format!("its file needs `original_name: {name}`"));
    let own = Change {
        keys: vec!["name".into()],
        effects: [format!("becomes {to}"), "runs on".into()].into_iter().chain(hint).collect(),
        ..Change::new(from.into(), ChangeKind::Update)
    };
    let others = others.iter().map(|spec| describe(snapshot.state.specs.get(&spec.id()), spec));
    Ok(Plan {
        subject: from.to_string(),
        changes: [own].into_iter().chain(others).collect(),
        steps: vec![Step::Rename { from: from.clone(), to: to.clone() }],
        ..Plan::default()
    })
}

/// Moves the specs, the history, the incidents and every record of the service. The transaction
/// must be empty.
pub fn write(
    snapshot: Snapshot<'_>,
    from: &ServiceName,
    to: &ServiceName,
    txn: &mut TxnBuilder<'_>,
) -> Result<Vec<SpecId>, Error> {
    let state = snapshot.state;
    let renamed = Renamed::new(snapshot, from, to)?;
    let put = renamed.specs();
    let changed = put.iter().map(Spec::id).collect();
    let original_name = renamed.service.original_name;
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
