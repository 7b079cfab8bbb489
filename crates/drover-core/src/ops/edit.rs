//! Checks an edit of the specs, and says what it changes.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Change, ChangeKind, Epoch, Error, ErrorKind, HostStanding, Owner, Service, ServiceName, Spec,
    SpecId, Specs, Step, ValidationError, listed,
};

use super::apply::Revised;
use super::plan::refused;
use super::rename::keep_names_on_hosts_apart;
use super::safeguards::{
    keep_inputs_in_use, keep_replication_ports, keep_volumes_in_place, note_idle_hooks,
};
use crate::schedule::unknown_hosts;
use crate::snapshot::Snapshot;

pub struct Edit {
    pub put: Vec<Spec>,
    pub remove: Vec<SpecId>,
    pub owners: Vec<(SpecId, Owner)>,
    pub commands: Option<ServiceName>,
    /// Machines that may move to make way.
    pub loose: Vec<ServiceName>,
    /// The edit records what has already happened, so it needs no capacity and moves nothing.
    pub is_fact: bool,
    /// Steps that follow those of the change itself.
    pub then: Vec<Step>,
    /// The specs that a later step deletes, once their users have stopped.
    pub remove_later: Vec<SpecId>,
    /// The grants that run their new images already.
    pub current: Vec<Epoch>,
}

impl Edit {
    /// Builds the edit for `apply`. A stored `machine` section is kept, as the file may be an old
    /// export.
    pub fn apply(stored: &Specs, mut put: Vec<Spec>) -> Self {
        // A renamed service keeps the Secret that was generated under its original name.
        let renamed = stored.renamed.values().filter_map(|name| stored.services.get(name));
        let unused = renamed
            .filter_map(|spec| Service { original_name: None, ..spec.clone() }.generated_secret());
        let unused: BTreeSet<_> = unused.map(|(name, _)| name).collect();
        put.retain_mut(|spec| match spec {
            Spec::Secret(secret) => {
                !(std::mem::take(&mut secret.is_fallback)
                    && (stored.secrets.contains_key(&secret.name) || unused.contains(&secret.name)))
            }
            _ => true,
        });
        for spec in &mut put {
            if let Spec::Service(Service { name, machine: Some(machine), .. }) = spec
                && let Some(kept) =
                    stored.services.get(name).and_then(|service| service.machine.as_ref())
            {
                *machine = kept.clone();
            }
        }
        Self::new(put, Vec::new())
    }

    pub fn new(put: Vec<Spec>, remove: Vec<SpecId>) -> Self {
        Self {
            put,
            remove,
            owners: Vec::new(),
            commands: None,
            loose: Vec::new(),
            is_fact: false,
            then: Vec::new(),
            remove_later: Vec::new(),
            current: Vec::new(),
        }
    }
}

/// The errors of the specs as an edit would leave them.
pub(super) fn errors_after(
    stored: &Specs,
    put: &[Spec],
    remove: &[SpecId],
) -> Vec<ValidationError> {
    let mut specs = stored.clone();
    remove.iter().for_each(|id| specs.remove(id));
    put.iter().for_each(|spec| specs.insert(spec.clone()));
    specs.validation_errors()
}

impl Revised {
    /// Whether the edit would leave the specs sound.
    pub fn check(snapshot: Snapshot<'_>, edit: Edit) -> Result<(), Error> {
        Self::edited(snapshot, edit.put, edit.remove).map(drop)
    }

    pub(super) fn edited(
        snapshot: Snapshot<'_>,
        mut put: Vec<Spec>,
        remove: Vec<SpecId>,
    ) -> Result<(Specs, BTreeMap<SpecId, Change>), Error> {
        let before = &*snapshot.state.specs;
        let mut changes = BTreeMap::new();
        let mut specs = before.clone();
        let mut validation_errors: Vec<ValidationError> =
            put.iter().flat_map(Spec::validation_errors).collect();
        let mut named = BTreeSet::new();
        for spec in &mut put {
            if let Spec::Host(host) = spec {
                host.status = HostStanding::default();
            }
            match spec {
                Spec::Service(service) => {
                    service.status = None;
                    let stored = before.services.get(&service.name);
                    if service.original_name.is_none() {
                        service.original_name = stored.and_then(|spec| spec.original_name.clone());
                    }
                    if stored
                        .is_some_and(|spec| spec.machine.is_some() != service.machine.is_some())
                    {
                        return Err(refused(format!(
                            "{} cannot be both a machine and a service that Drover runs",
                            service.name
                        ))
                        .help("nothing was changed; choose another name"));
                    }
                }
                Spec::Cluster(cluster) => {
                    cluster.fail_after = cluster.fail_after.or(before.cluster.fail_after)
                }
                Spec::Host(host)
                    if host.agentless && snapshot.state.members.contains_key(&host.name) =>
                {
                    return Err(refused(format!(
                        "{} has joined, so it is not agentless",
                        host.name
                    ))
                    .help("nothing was changed"));
                }
                Spec::Secret(secret) => {
                    let mut earlier = snapshot.state.history.secrets(&secret.name);
                    earlier.extend(before.secrets.get(&secret.name));
                    secret.succeed(&earlier)
                }
                _ => {}
            }
            if !named.insert(spec.id()) {
                return Err(ErrorKind::BadInput.because(format!("{} is given twice", spec.id())));
            }
        }
        put.retain(|spec| before.get(&spec.id()).as_ref() != Some(spec));
        keep_names_on_hosts_apart(snapshot.state, &put)?;
        for spec in &put {
            changes.insert(spec.id(), describe(before.get(&spec.id()), spec));
            specs.insert(spec.clone());
        }
        for id in &remove {
            before.get(id).ok_or_else(|| missing(before, id))?;
            changes.insert(id.clone(), Change::new(id.clone(), ChangeKind::Delete));
            specs.remove(id);
        }
        let references = &snapshot.state.allocations.spec_index.references;
        let most_instances = references.most_instances(before.hosts.len());
        validation_errors.extend(specs.validation_errors_since(most_instances, changes.keys()));
        let services = put.iter().filter_map(|spec| {
            if let Spec::Service(service) = spec { Some(service) } else { None }
        });
        let known = || snapshot.state.members.keys().chain(specs.hosts.keys()).collect();
        validation_errors.extend(unknown_hosts(services, known));
        let is_given = |error: &ValidationError| named.contains(&error.spec);
        if validation_errors.iter().any(|error| remove.is_empty() || is_given(error)) {
            return Err(Error::invalid(validation_errors).help("nothing was changed"));
        } else if !validation_errors.is_empty() {
            let users: BTreeSet<_> =
                validation_errors.iter().map(|validation_error| &validation_error.spec).collect();
            let why = format!("{} is still needed by {}", listed(&remove), listed(users));
            return Err(refused(why).help("nothing was changed; change or delete those first"));
        }
        super::volumes::check_sizes(snapshot, &specs, &mut changes)?;
        for (id, change) in &mut changes {
            let SpecId::Host(host) = id else { continue };
            let fenced =
                |specs: &Specs| specs.hosts.get(host).is_some_and(|spec| !spec.fence.is_empty());
            let notes = [
                (fenced(before) && !fenced(&specs), "it loses its fencing"),
                (
                    change.action == ChangeKind::Delete && snapshot.state.host(host).is_some(),
                    "it stays a member",
                ),
                (
                    specs.hosts.get(host).is_some_and(|host| !host.agentless)
                        && snapshot.state.host(host).is_none(),
                    "no host of this name has joined",
                ),
            ];
            change.effects.extend(
                notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned()),
            );
        }
        note_idle_hooks(&specs, &mut changes);
        keep_inputs_in_use(snapshot, &specs, &changes)?;
        keep_volumes_in_place(snapshot, &specs, &changes)?;
        keep_replication_ports(snapshot, &specs, &changes)?;

        Ok((specs, changes))
    }
}

fn missing(specs: &Specs, id: &SpecId) -> Error {
    let known: Vec<String> = specs.iter().map(|spec| spec.id().to_string()).collect();
    Error::unknown("spec", &id.to_string(), known.iter().map(String::as_str))
}

pub fn describe(before: Option<Spec>, after: &Spec) -> Change {
    let Some(before) = before else { return Change::new(after.id(), ChangeKind::Create) };
    let [old, new] = [&before, after].map(|spec| serde_json::to_value(spec).unwrap_or_default());
    let keys =
        [&old, &new].into_iter().filter_map(|spec| spec.as_object()).flat_map(|spec| spec.keys());
    let keys: BTreeSet<_> = keys.filter(|key| old.get(key) != new.get(key)).cloned().collect();
    let mut change = Change {
        keys: keys.into_iter().collect(),
        fields: before.diff(after),
        ..Change::new(after.id(), ChangeKind::Update)
    };
    if let (Spec::Service(old), Spec::Service(new)) = (&before, after)
        && new.empties(old)
    {
        let names = listed(old.resources.iter().map(|resource| &resource.name));
        change.effects.push(format!("drop every resource ({names})"));
    }
    change
}
