//! Plans a change of specs: `apply`, `delete` and `scale`.
//!
//! Invariant: the change is accepted only if the specs that result are sound as a whole and every
//! instance that it concerns has a host. Otherwise nothing is stored and nothing is reserved.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Change, ChangeKind, Error, ErrorKind, Flaw, HostName, HostState, InstanceId, Resource,
    ServiceName, Setting, Spec, SpecId, Specs, Step, Topology, listed, suggest,
};

use super::draft::{FULL_BYTES, size_of};
use super::plan::Plan;
use super::room::{Bookings, Question, Room, Wants};
use super::world::World;
use crate::record::Chunk;

/// A job that names more services than this ends once the specs are stored.
const MOST_AWAITED: usize = 1000;

pub struct Revised {
    specs: Specs,
    changes: BTreeMap<SpecId, Change>,
    /// Bookings that the change voids, whether or not the instance gets another.
    lifted: BTreeSet<InstanceId>,
    /// The room that span services take, which needs no solver.
    spans: Vec<(ServiceName, HostName)>,
    pub bookings: Bookings,
    pub chunks: Vec<Chunk>,
    /// The chunks hold every spec, and replace those before them.
    pub rewrites: bool,
}

impl Revised {
    pub fn plan(
        world: World<'_>,
        operation: &'static str,
        mut put: Vec<Spec>,
        remove: Vec<SpecId>,
        commands: Option<ServiceName>,
    ) -> Result<Plan, Error> {
        let (before, mut changes) = (&world.view.specs, BTreeMap::new());
        let mut specs = before.clone();
        let mut flaws: Vec<Flaw> = put.iter().flat_map(Spec::flaws).collect();
        let mut named = BTreeSet::new();
        for spec in &mut put {
            match spec {
                Spec::Service(service) => service.status = None,
                Spec::Cluster(cluster) => {
                    cluster.fail_after = cluster.fail_after.or(before.cluster.fail_after)
                }
                Spec::Group(group) => {
                    let why = format!(
                        "group/{} would not be kept: a cluster does not enforce groups",
                        group.name
                    );
                    return Err(ErrorKind::Refused
                        .because(why)
                        .help("`drover place -f` answers for files with groups"));
                }
                Spec::Host(_) | Spec::Secret(_) => {}
            }
            if !named.insert(spec.id()) {
                return Err(ErrorKind::BadInput.because(format!("{} is given twice", spec.id())));
            }
        }
        put.retain(|spec| before.get(&spec.id()).as_ref() != Some(spec));
        for spec in &put {
            changes.insert(spec.id(), describe(before.get(&spec.id()), spec));
            specs.insert(spec.clone());
        }
        for id in &remove {
            before.get(id).ok_or_else(|| missing(before, id))?;
            changes.insert(id.clone(), change(id.clone(), ChangeKind::Delete));
            specs.remove(id);
        }
        flaws.extend(specs.flaws());
        flaws.extend(unknown_hosts(world, &specs, &put));
        if !flaws.is_empty() && remove.is_empty() {
            return Err(Error {
                flaws,
                ..ErrorKind::BadInput.because("the specs have errors").help("nothing was changed")
            });
        } else if !flaws.is_empty() {
            let users: BTreeSet<_> = flaws.iter().map(|flaw| &flaw.spec).collect();
            let why = format!("{} is still needed by {}", listed(&remove), listed(users));
            return Err(ErrorKind::Refused
                .because(why)
                .help("nothing was changed; change or delete those first"));
        }
        for (id, change) in &mut changes {
            let SpecId::Host(host) = id else { continue };
            let fenced =
                |specs: &Specs| specs.hosts.get(host).is_some_and(|spec| !spec.fence.is_empty());
            let notes = [
                (fenced(before) && !fenced(&specs), "it loses its fencing"),
                (
                    change.action == ChangeKind::Delete && world.view.host(host).is_some(),
                    "it stays a member",
                ),
                (
                    change.action != ChangeKind::Delete && world.view.host(host).is_none(),
                    "no host of this name has joined",
                ),
            ];
            change.effects.extend(
                notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned()),
            );
        }
        keep_secrets_in_use(world, &specs, &changes)?;

        let live = specs.hosts.len() + specs.services.len() + specs.secrets.len();
        let rewrites = world.view.chunk_entries > 2 * live + 100;
        let chunks = if rewrites {
            chunked(specs.iter(), Vec::new())
        } else {
            chunked(put.into_iter(), remove)
        };
        let subject = listed(changes.keys());
        let mut revised = Self {
            specs,
            changes,
            lifted: BTreeSet::new(),
            spans: Vec::new(),
            bookings: Bookings::new(),
            chunks,
            rewrites,
        };
        let wants = revised.unsettle(world)?;
        let question = Some(revised.room(world).pose(wants, |_| true));
        Ok(Plan {
            operation,
            subject,
            commands,
            question,
            revised: Some(revised),
            ..Plan::default()
        })
    }

    fn room<'a>(&'a self, world: World<'a>) -> Room<'a> {
        let mut room = Room::under(world, &self.specs).without(self.lifted.iter().cloned());
        self.spans.iter().for_each(|(service, host)| room.book(service, host));
        room
    }

    /// Lifts the bookings that the change calls into question, and says which instances need one.
    fn unsettle(&mut self, world: World<'_>) -> Result<Wants, Error> {
        let (view, mut wants, mut spans) = (world.view, Wants::new(), BTreeSet::new());
        let booking =
            |id: &InstanceId| view.instances.get(id).and_then(|instance| instance.booking.clone());
        for id in self.changes.keys() {
            let ids: Vec<InstanceId> = match id {
                SpecId::Host(host) => view.instances_on(host).map(|(id, _)| id.clone()).collect(),
                SpecId::Service(name) => {
                    let count = self.specs.services.get(name).map_or(0, |spec| spec.target());
                    let due = (0..count).map(|number| InstanceId { service: name.clone(), number });
                    due.chain(view.instances_of(name).map(|(id, _)| id.clone())).collect()
                }
                SpecId::Cluster | SpecId::Secret(_) | SpecId::Group(_) => Vec::new(),
            };
            for id in ids {
                match self.specs.services.get(&id.service) {
                    Some(spec) if spec.topology == Topology::Span => drop(spans.insert(&spec.name)),
                    Some(spec) if id.number < spec.target() => {
                        drop(wants.insert(id.clone(), booking(&id)))
                    }
                    _ => {}
                }
                self.lifted.insert(id);
            }
        }
        self.lifted.extend(
            spans.iter().flat_map(|name| view.instances_of(name)).map(|(id, _)| id.clone()),
        );
        let mut room = Room::under(world, &self.specs).without(self.lifted.iter().cloned());
        for spec in spans.into_iter().map(|name| &self.specs.services[name]) {
            let held: BTreeMap<_, _> = view
                .instances_of(&spec.name)
                .filter_map(|(id, its)| Some((its.booking.as_ref()?, id)))
                .collect();
            let fresh = InstanceId { service: spec.name.clone(), number: u32::MAX };
            for (host, _) in view.hosts() {
                let reachable = held.contains_key(host) || room.obstacles(spec, host).is_empty();
                if !room.allows(spec, host) || !reachable {
                    continue;
                } else if !room.try_book(held.get(host).copied().unwrap_or(&fresh), host) {
                    return Err(unplaceable(&spec.name, room.explain(spec, |other| other == host)));
                }
                self.spans.push((spec.name.clone(), host.clone()));
            }
        }
        Ok(wants)
    }

    pub fn complete(
        &mut self,
        world: World<'_>,
        plan: &mut Plan,
        question: &Question,
        bookings: Bookings,
    ) -> Result<bool, Error> {
        let mut room = self.room(world);
        if !bookings.iter().all(|(id, host)| room.try_book(id, host)) {
            return Ok(false);
        }
        if let Some(id) = question.wants.keys().find(|id| !bookings.contains_key(*id)) {
            return Err(unplaceable(
                &id.service,
                room.explain(&self.specs.services[&id.service], |_| true),
            ));
        }
        self.bookings = bookings;
        self.describe_effects(world);

        let (view, unwanted) = (world.view, world.view.unwanted_under(&self.specs));
        let services = self
            .changes
            .keys()
            .filter_map(|id| if let SpecId::Service(name) = id { Some(name) } else { None });
        let (kept, deleted): (Vec<_>, Vec<_>) =
            services.cloned().partition(|name| self.specs.services.contains_key(name));
        let marked =
            kept.iter().filter(|name| !view.intent(name).marks.is_empty()).take(MOST_AWAITED);
        plan.steps
            .extend(marked.map(|name| Step::Set { service: name.clone(), to: Setting::Cleared }));
        // A namesake that is still being deleted leaves its stop or freeze to nobody.
        let reborn = |name: &&ServiceName| {
            !view.specs.services.contains_key(*name) && view.intents.contains_key(*name)
        };
        let reborn: Vec<_> = kept.iter().filter(reborn).take(MOST_AWAITED).cloned().collect();
        for to in [Setting::Thawed, Setting::Started] {
            plan.steps.extend(reborn.iter().map(|name| Step::Set { service: name.clone(), to }));
        }
        let starts = |name: &ServiceName| {
            !unwanted.contains(name) && (view.may_act(name) || plan.commands.is_some())
        };
        let starting: Vec<_> = kept.into_iter().filter(starts).collect();
        let awaited = |services: &Vec<_>| (1..=MOST_AWAITED).contains(&services.len());
        plan.steps
            .extend(Some(deleted).filter(awaited).map(|services| Step::AwaitStopped { services }));
        plan.steps
            .extend(Some(starting).filter(awaited).map(|services| Step::AwaitUp { services }));
        plan.changes = std::mem::take(&mut self.changes).into_values().collect();
        Ok(true)
    }

    fn describe_effects(&mut self, world: World<'_>) {
        let (view, unwanted) = (world.view, world.view.unwanted_under(&self.specs));
        let mut fresh_spans: BTreeSet<_> = self.spans.iter().collect();
        let mut effects = Vec::new();
        for id in &self.lifted {
            let (stored, spec) = (view.instances.get(id), self.specs.services.get(&id.service));
            let spanned = stored
                .and_then(|its| fresh_spans.take(&(id.service.clone(), its.booking.clone()?)));
            let next = self.bookings.get(id).or(spanned.map(|(_, host)| host));
            let effect = match (stored.and_then(|its| its.grant.as_ref()), spec.zip(next)) {
                // Only its host's spec has changed, and it keeps its room there.
                (None, Some((_, host)))
                    if stored.is_some_and(|its| its.booking.as_ref() == Some(host))
                        && !self.changes.contains_key(&SpecId::Service(id.service.clone())) =>
                {
                    continue;
                }
                (None, Some((_, host))) if !unwanted.contains(&id.service) => {
                    format!("start on {host}")
                }
                (None, _) => continue,
                (Some(grant), Some((_, host))) if grant.host != *host => {
                    format!("move from {} to {host}", grant.host)
                }
                (Some(grant), Some((spec, host)))
                    if grant.terms.restarts_for(&world.terms(&self.specs, spec, host)) =>
                {
                    format!("restart on {host}")
                }
                (Some(_), Some(_)) if !unwanted.contains(&id.service) => continue,
                (Some(grant), _) => format!("stop on {}", grant.host),
            };
            effects.push((&id.service, effect));
        }
        let fresh_spans =
            fresh_spans.into_iter().filter(|(_, host)| world.state(host) == HostState::Up);
        effects.extend(fresh_spans.map(|(service, host)| (service, format!("start on {host}"))));
        for (service, effect) in effects {
            let id = SpecId::Service(service.clone());
            let deferred = !view.may_act(service) && self.specs.services.contains_key(service);
            let effect = if deferred { format!("{effect}, once thawed") } else { effect };
            self.changes
                .entry(id.clone())
                .or_insert_with(|| change(id, ChangeKind::Keep))
                .effects
                .push(effect);
        }
    }
}

fn unplaceable(service: &ServiceName, why: String) -> Error {
    ErrorKind::Refused
        .because(format!("{service} cannot be placed: {why}"))
        .help("nothing was changed")
}

fn missing(specs: &Specs, id: &SpecId) -> Error {
    let known: Vec<String> = specs.iter().map(|spec| spec.id().to_string()).collect();
    Error::unknown("spec", &id.to_string(), known.iter().map(String::as_str))
}

fn change(spec: SpecId, action: ChangeKind) -> Change {
    Change { spec, action, keys: Vec::new(), effects: Vec::new() }
}

/// Names the keys that differ, never their values, which may be secret.
fn describe(before: Option<Spec>, after: &Spec) -> Change {
    let Some(before) = before else { return change(after.id(), ChangeKind::Create) };
    let [old, new] = [&before, after].map(|spec| serde_json::to_value(spec).unwrap_or_default());
    let keys =
        [&old, &new].into_iter().filter_map(|spec| spec.as_object()).flat_map(|spec| spec.keys());
    let keys: BTreeSet<_> = keys.filter(|key| old.get(key) != new.get(key)).cloned().collect();
    Change { keys: keys.into_iter().collect(), ..change(after.id(), ChangeKind::Update) }
}

fn unknown_hosts(world: World<'_>, specs: &Specs, put: &[Spec]) -> Vec<Flaw> {
    let known = || world.view.members.keys().chain(specs.hosts.keys());
    let mut flaws = Vec::new();
    for spec in put {
        let Spec::Service(service) = spec else { continue };
        for (index, host) in service.placement.hosts.iter().enumerate() {
            if !world.view.members.contains_key(host)
                && !specs.hosts.contains_key(host)
                && flaws.len() < 100
            {
                let help = match suggest(host.as_str(), known().map(HostName::as_str)) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!(
                        "join it, or give it a Host spec; the hosts are {}",
                        listed(world.view.members.keys())
                    ),
                };
                let path = vec!["placement".into(), "hosts".into(), index.to_string()];
                flaws.push(Flaw {
                    spec: spec.id(),
                    path,
                    message: format!("there is no host `{host}`"),
                    help,
                });
            }
        }
    }
    flaws
}

/// A running instance may need a secret in order to stop, even after its spec has dropped it.
fn keep_secrets_in_use(
    world: World<'_>,
    specs: &Specs,
    changes: &BTreeMap<SpecId, Change>,
) -> Result<(), Error> {
    if !changes.keys().any(|id| matches!(id, SpecId::Secret(_))) {
        return Ok(());
    }
    for (id, grant) in
        world.view.instances.iter().filter_map(|(id, its)| Some((id, its.grant.as_ref()?)))
    {
        let mut used = grant.terms.resources.iter().flat_map(Resource::secrets);
        if let Some(gone) = used.find(|secret| specs.reveal([*secret]).is_empty()) {
            let why = format!(
                "{} still runs with the secret {gone}, and may need it to stop",
                id.service
            );
            return Err(ErrorKind::Refused
                .because(why)
                .help("change or delete the service first, and the secret afterwards"));
        }
    }
    Ok(())
}

fn chunked(put: impl Iterator<Item = Spec>, remove: Vec<SpecId>) -> Vec<Chunk> {
    let mut chunks: Vec<_> =
        remove.chunks(1000).map(|ids| Chunk { put: Vec::new(), remove: ids.to_vec() }).collect();
    let mut bytes = usize::MAX;
    for spec in put {
        let size = size_of(&spec);
        match chunks.last_mut().filter(|_| bytes.saturating_add(size) <= FULL_BYTES) {
            Some(chunk) => {
                chunk.put.push(spec);
                bytes += size;
            }
            None => {
                chunks.push(Chunk { put: vec![spec], remove: Vec::new() });
                bytes = size;
            }
        }
    }
    chunks
}
