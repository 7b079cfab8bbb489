//! Plans a change of specs: `apply`, `delete` and `scale`.
//!
//! Invariant: the change is accepted only if the specs that result are sound as a whole and every
//! instance that it concerns has a host. Otherwise nothing is stored and nothing is reserved.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use drover_model::*;

use super::chunks::chunked;
use super::jobs::ensure_rollable;
use super::plan::{Plan, refused};
use super::safeguards::{
    keep_inputs_in_use, keep_last_copy, keep_volumes_in_place, note_idle_hooks,
};
use super::targets::in_start_order;
use super::world::World;
use crate::placement::{Aim, Bookings, Books, Fleet, Found, Search, Wants, unknown_hosts};
use crate::record::{Chunk, Disruption, Instance, Intent, Key, Lineage, Record, Revision};

/// The services of one step are all looked at in each turn, and its progress is in one record.
const MOST_IN_A_STEP: usize = 1000;

pub struct Edit {
    pub put: Vec<Spec>,
    pub remove: Vec<SpecId>,
    pub commands: Option<ServiceName>,
    /// Machines that may move to make way.
    pub loose: Vec<ServiceName>,
    /// It records what has happened, so it needs no room and moves nothing.
    pub is_fact: bool,
    /// Steps that follow those of the change itself.
    pub then: Vec<Step>,
    /// The grants that run their new images already.
    pub current: Vec<Epoch>,
}

impl Edit {
    /// The books on a machine are not for a file to change, however old an export it is.
    pub fn apply(stored: &Specs, mut put: Vec<Spec>) -> Self {
        for spec in &mut put {
            if let Spec::Service(Service { name, machine: Some(machine), .. }) = spec
                && let Some(kept) = stored.services.get(name).and_then(|it| it.machine.as_ref())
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
            commands: None,
            loose: Vec::new(),
            is_fact: false,
            then: Vec::new(),
            current: Vec::new(),
        }
    }
}

pub struct Revised {
    pub specs: Arc<Specs>,
    fleet: Arc<Fleet>,
    changes: BTreeMap<SpecId, Change>,
    pub bookings: Bookings,
    /// Where new services have been found running.
    adopted: Bookings,
    by: Authorship,
    current: Vec<Epoch>,
    /// The revision of the books on which the search ran, if one did.
    searched: Option<Revision>,
    /// It may displace instances that it does not itself call into question.
    unsettles: bool,
    pub chunks: Vec<Chunk>,
    /// The chunks hold every spec, and replace those before them.
    pub rewrites: bool,
    /// The chunks that it builds on.
    base: Range<u64>,
}

impl Revised {
    pub fn plan(world: World<'_>, edit: Edit, by: Authorship) -> Result<Plan, Error> {
        let Edit { put, remove, commands, loose, is_fact, then, current } = edit;
        let (adopted, writes) = adoptions(world, &put);
        let (specs, changes) = Self::edited(world, put, remove)?;
        let fleet = Arc::new(world.view.books.fleet.respecified(specs));
        let (specs, subject) = (fleet.specs.clone(), listed(changes.keys()));
        let unsettles = changes.keys().any(|id| match id {
            SpecId::Service(name) => specs
                .services
                .get(name)
                .is_some_and(|it| it.machine.as_ref().is_some_and(|it| it.host.is_some())),
            SpecId::Secret(_)
            | SpecId::Config(_)
            | SpecId::Pool(_)
            | SpecId::Volume(_)
            | SpecId::Hook(_) => false,
            SpecId::Cluster | SpecId::Host(_) | SpecId::Group(_) | SpecId::Size(_) => true,
        });
        let revised = Self {
            specs,
            fleet,
            changes,
            bookings: Bookings::new(),
            adopted,
            by,
            current,
            searched: None,
            unsettles,
            chunks: Vec::new(),
            rewrites: false,
            base: world.view.head.chunks.clone(),
        };
        let mut plan = Plan { subject, commands, steps: then, writes, ..Plan::default() };
        if is_fact || revised.changes.is_empty() {
            revised.complete(world, &mut plan, Found::default(), false)?;
        } else {
            plan.question = Some(revised.search(world, &loose)?);
            plan.revised = Some(Self { searched: Some(world.view.revision), ..revised });
        }
        Ok(plan)
    }

    /// Whether the edit would leave the specs sound.
    pub fn check(world: World<'_>, edit: Edit) -> Result<(), Error> {
        Self::edited(world, edit.put, edit.remove).map(drop)
    }

    fn edited(
        world: World<'_>,
        mut put: Vec<Spec>,
        remove: Vec<SpecId>,
    ) -> Result<(Specs, BTreeMap<SpecId, Change>), Error> {
        let (before, mut changes) = (&*world.view.specs, BTreeMap::new());
        let mut specs = before.clone();
        let mut flaws: Vec<Flaw> = put.iter().flat_map(Spec::flaws).collect();
        let mut named = BTreeSet::new();
        for spec in &mut put {
            if let Spec::Host(host) = spec {
                host.status = HostStanding::default();
            }
            match spec {
                Spec::Service(service) => {
                    service.status = None;
                    let stored = before.services.get(&service.name);
                    if stored.is_some_and(|it| it.machine.is_some() != service.machine.is_some()) {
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
                    if host.agentless && world.view.members.contains_key(&host.name) =>
                {
                    return Err(refused(format!(
                        "{} has joined, so it is not agentless",
                        host.name
                    ))
                    .help("nothing was changed"));
                }
                Spec::Secret(secret) => {
                    let mut earlier = world.view.history.secrets(&secret.name);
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
        let services = put
            .iter()
            .filter_map(|spec| if let Spec::Service(it) = spec { Some(it) } else { None });
        flaws.extend(unknown_hosts(
            services,
            &world.view.members.keys().chain(specs.hosts.keys()).collect(),
        ));
        if !flaws.is_empty() && remove.is_empty() {
            return Err(Error::flawed(flaws).help("nothing was changed"));
        } else if !flaws.is_empty() {
            let users: BTreeSet<_> = flaws.iter().map(|flaw| &flaw.spec).collect();
            let why = format!("{} is still needed by {}", listed(&remove), listed(users));
            return Err(refused(why).help("nothing was changed; change or delete those first"));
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
                    specs.hosts.get(host).is_some_and(|it| !it.agentless)
                        && world.view.host(host).is_none(),
                    "no host of this name has joined",
                ),
            ];
            change.effects.extend(
                notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned()),
            );
        }
        note_idle_hooks(&specs, &mut changes);
        keep_inputs_in_use(world, &specs, &changes)?;
        keep_volumes_in_place(world, &specs)?;

        Ok((specs, changes))
    }

    fn changed_services(&self) -> impl Iterator<Item = &ServiceName> {
        let changed = self.changes.values().filter(|change| change.action != ChangeKind::Keep);
        changed.filter_map(
            |change| if let SpecId::Service(name) = &change.spec { Some(name) } else { None },
        )
    }

    pub fn books(&self, world: World<'_>) -> Books {
        let mut books = world.books_under(self.fleet.clone());
        // Failures count against the spec that failed, not against one that is to replace it.
        for service in self.changed_services().filter_map(|name| self.fleet.service(name)) {
            books.forget_failures(service);
        }
        books
    }

    /// Calls into question the instances of the services that change.
    fn search(&self, world: World<'_>, loose: &[ServiceName]) -> Result<Search, Error> {
        let mut books = self.books(world);
        books.take(&self.adopted).map_err(|why| {
            refused(format!("the specs do not allow a service where it runs; {why}"))
                .help("nothing was changed")
        })?;
        let wants_of =
            |name| self.fleet.service(name).into_iter().flat_map(|service| books.wants_of(service));
        let changed = self.changed_services().flat_map(wants_of);
        let mut wants: Wants = changed
            .filter(|(it, stay)| !self.fleet.profiles[it.service].is_machine || stay.is_none())
            .filter(|(it, _)| {
                self.adopted.is_empty() || !self.adopted.contains_key(&self.fleet.id(*it))
            })
            .collect();
        if !wants.is_empty() {
            wants.extend(loose.iter().flat_map(wants_of));
        }
        let aim = Aim::Change { before: world.books().into(), unsettles: self.unsettles };
        Ok(Search { wants, aim, books })
    }

    /// Whether the answer still holds, although recovery may have given out room since the search.
    pub fn holds(&self, world: World<'_>) -> bool {
        let has_room = || {
            self.searched.is_none_or(|revision| world.view.rebooked <= revision)
                || (!self.unsettles && self.books(world).take(&self.bookings).is_ok())
        };
        self.base == world.view.head.chunks && has_room()
    }

    /// Puts itself into the plan, unless the answer no longer holds.
    pub fn complete(
        mut self,
        world: World<'_>,
        plan: &mut Plan,
        mut found: Found,
        is_retry: bool,
    ) -> Result<bool, Error> {
        found.bookings.extend(self.adopted.clone());
        let mut books = self.books(world);
        if let Err(why) = books.take(&found.bookings) {
            // The search leaves out instances that their data holds in place, and would do so again.
            return match is_retry && self.searched.is_some_and(|it| world.view.rebooked <= it) {
                true => Err(refused(format!("the instances cannot be placed so: {why}"))
                    .help("nothing was changed")),
                false => Ok(false),
            };
        }
        self.changed_services()
            .chain(found.bookings.keys().map(|id| &id.service))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .try_for_each(|name| keep_last_copy(world, &books, name))?;
        self.bookings = found.bookings;
        self.book_machines(world);
        let edited =
            self.changes.values().filter(|it| it.action != ChangeKind::Keep).map(|it| &it.spec);
        let past = world.superseded(&self.specs, edited, &self.by);
        let revised: BTreeSet<_> =
            past.iter().filter_map(|old| old.spec.id().service().cloned()).collect();
        let rolled = self.describe_effects(world, &books, plan.commands.as_ref(), &revised)?;
        let then = std::mem::take(&mut plan.steps);
        self.add_steps(world, plan, rolled, &revised);
        plan.steps.extend(then);

        self.rewrites = world.view.chunk_entries > 2 * self.specs.count() + 100;
        let edits =
            self.changes.values().filter(|it| it.action != ChangeKind::Keep).map(|it| &it.spec);
        let removed = edits.clone().filter(|id| self.changes[*id].action == ChangeKind::Delete);
        let put = edits.filter(|id| self.changes[*id].action != ChangeKind::Delete);
        let stored =
            |id| world.view.instances.get(id).and_then(|its: &Instance| its.booking.as_ref());
        let book = self.bookings.iter().filter(|(id, host)| stored(*id) != host.as_ref());
        let book = book.map(|(id, host)| (id.clone(), host.clone()));
        self.chunks = match self.rewrites {
            true => {
                let kept =
                    world.view.history.all().filter(|it| self.specs.get(&it.spec.id()).is_some());
                chunked(self.specs.iter(), std::iter::empty(), book, kept.cloned().chain(past))
            }
            false => chunked(
                put.filter_map(|id| self.specs.get(id)),
                removed.cloned(),
                book,
                past.into_iter(),
            ),
        };
        plan.changes = self.changes.values().cloned().collect();
        plan.revised = Some(self);
        Ok(true)
    }

    /// A machine's booking is part of its spec, and so lands with it.
    fn book_machines(&mut self, world: World<'_>) {
        let is_machine =
            |id: &InstanceId, _: &mut _| self.fleet.specs.own_service(&id.service).is_none();
        for (InstanceId { service, .. }, host) in self.bookings.extract_if(.., is_machine) {
            let Some(spec) = Arc::make_mut(&mut self.specs).services.get_mut(&service) else {
                continue;
            };
            let (id, machine) = (SpecId::Service(service), spec.machine.get_or_insert_default());
            if std::mem::replace(&mut machine.host, host.clone()) != host {
                let mut change = describe(world.view.specs.get(&id), &Spec::Service(spec.clone()));
                change.effects.extend(host.map(|host| format!("hold room on {host}")));
                self.changes.insert(id, change);
            }
        }
    }

    fn add_steps(
        &self,
        world: World<'_>,
        plan: &mut Plan,
        rolled: Vec<ServiceName>,
        revised: &BTreeSet<ServiceName>,
    ) {
        let (view, unwanted) = (world.view, world.view.unwanted_under(&self.specs));
        let is_own = |name: &&ServiceName| {
            self.specs.own_service(name).or(view.specs.own_service(name)).is_some()
        };
        let concerned = self
            .changes
            .keys()
            .filter_map(|id| if let SpecId::Service(name) = id { Some(name) } else { None });
        // What has failed may run nowhere, and so show no effect of a config or secret that mends it.
        let is_changed = |value: &Value| match value {
            Value::Config { config } => {
                self.changes.contains_key(&SpecId::Config(config.split().0))
            }
            Value::Secret { secret } => {
                self.changes.contains_key(&SpecId::Secret(secret.split().0))
            }
            Value::Text(_) => false,
        };
        let failed =
            view.intents.iter().filter(|(_, it)| !it.marks.is_empty() || it.halted.is_some());
        let mended = failed
            .filter_map(|(name, _)| self.specs.own_service(name))
            .filter(|spec| spec.every_resource().any(|(.., it)| it.values().any(is_changed)));
        let services: BTreeSet<_> =
            concerned.filter(is_own).chain(mended.map(|it| &it.name)).collect();
        let (kept, deleted): (Vec<_>, Vec<_>) =
            services.into_iter().cloned().partition(|name| self.specs.services.contains_key(name));
        // A change of `replicas` alone does not take a halted rollout any further.
        let is_tried_again = |name: &&ServiceName| match view.intent(name) {
            Intent { halted: Some(_), .. } => revised.contains(*name) || rolled.contains(name),
            intent => !intent.marks.is_empty(),
        };
        for name in kept.iter().filter(is_tried_again) {
            let retry = Step::Ask {
                service: name.clone(),
                instance: None,
                ask: Ask::Retry,
                through: view.head.epoch,
            };
            let has_failed = !view.intent(name).marks.is_empty();
            plan.steps.extend(view.grants_of(name).next().filter(|_| has_failed).map(|_| retry));
            plan.steps.push(Step::Set { service: name.clone(), to: Setting::Cleared });
        }
        // A namesake that is still being deleted leaves its stop or freeze to nobody.
        let reborn = |name: &&ServiceName| {
            !view.specs.services.contains_key(*name)
                && (view.intents.contains_key(*name)
                    || view.has_freeze(|| Scope::Service((*name).clone())))
        };
        let reborn: Vec<_> = kept.iter().filter(reborn).cloned().collect();
        for to in [Setting::Thawed, Setting::Provisioned] {
            plan.steps.extend(reborn.iter().map(|name| Step::Set { service: name.clone(), to }));
        }
        let evicted: BTreeSet<_> = self
            .bookings
            .iter()
            .filter(|(_, host)| host.is_none())
            .map(|(id, _)| &id.service)
            .collect();
        let starts = |name: &ServiceName| {
            let is_idle = view.is_partly_frozen(name)
                || (self.specs.services[name].orchestrate == Orchestrate::No
                    && view.grants_of(name).next().is_none());
            !unwanted.contains(name)
                && !evicted.contains(name)
                && (!is_idle || plan.commands.is_some())
        };
        let starting: Vec<_> = kept.into_iter().filter(starts).collect();
        let stops = deleted.chunks(MOST_IN_A_STEP);
        plan.steps.extend(stops.map(|services| Step::AwaitStopped { services: services.to_vec() }));
        if !rolled.is_empty() {
            let goes_back = |name: &&ServiceName| {
                let rollout = &self.specs.services[*name].rollout;
                rollout.on_failure == RolloutFailure::Rollback
                    && !rollout.irreversible
                    && self.by.operation != "service.rollback"
                    && revised.contains(*name)
            };
            for services in in_steps(&self.specs, rolled).chunks(MOST_IN_A_STEP) {
                let back = services.iter().filter(goes_back).cloned().collect();
                let current = self.current.clone();
                plan.steps.push(Step::Roll { services: services.to_vec(), back, current });
            }
        }
        let starts = starting.chunks(MOST_IN_A_STEP);
        plan.steps.extend(starts.map(|services| Step::AwaitUp { services: services.to_vec() }));
    }

    /// `books` holds the new bookings. Gives the services that have a rollout to come.
    fn describe_effects(
        &mut self,
        world: World<'_>,
        books: &Books,
        commanded: Option<&ServiceName>,
        revised: &BTreeSet<ServiceName>,
    ) -> Result<Vec<ServiceName>, Error> {
        let (view, unwanted) = (world.view, world.view.unwanted_under(&self.specs));
        let mut concerned: BTreeSet<_> = self.bookings.keys().collect();
        // A service stops and starts with one that it comes after.
        let switched: BTreeSet<_> = unwanted.symmetric_difference(&view.unwanted).collect();
        concerned
            .extend(switched.iter().flat_map(|name| view.instances_of(name)).map(|(id, _)| id));
        let mut is_everything = false;
        for id in self.changes.keys() {
            match id {
                SpecId::Host(host) => concerned.extend(view.instances_on(host).map(|(id, _)| id)),
                SpecId::Service(name) => {
                    concerned.extend(view.every_part_of(name).map(|(id, _)| id))
                }
                SpecId::Secret(_) | SpecId::Config(_) | SpecId::Pool(_) | SpecId::Volume(_)
                    if !is_everything =>
                {
                    is_everything = true;
                    concerned.extend(
                        view.instances
                            .iter()
                            .filter(|(_, its)| its.grant.is_some())
                            .map(|(id, _)| id),
                    )
                }
                _ => {}
            }
        }
        let (mut effects, mut rolled) = (Vec::new(), BTreeSet::new());
        for id in concerned {
            let (stored, spec) = (view.instances.get(id), self.specs.services.get(&id.service));
            let next = self
                .fleet
                .slot(id)
                .and_then(|slot| books.host_of(slot))
                .map(|it| self.fleet.host_name(it));
            let grant = stored.and_then(|its| its.grant.as_ref());
            // A job commands its service only while it waits for it to come up.
            let is_commanded = commanded == Some(&id.service) && !unwanted.contains(&id.service);
            let when = |host: &HostName| self.delay(world, id, host, is_commanded);
            let next = match (id.part, grant) {
                (Part::Main, _) => next,
                (Part::Primary, Some(grant))
                    if !self
                        .fleet
                        .service(&id.service)
                        .into_iter()
                        .flat_map(|it| books.instances(it))
                        .any(|(_, host)| *self.fleet.host_name(host) == grant.host) =>
                {
                    effects.push((
                        &id.service,
                        format!("demote on {}{}", grant.host, when(&grant.host)),
                    ));
                    continue;
                }
                (Part::Primary | Part::Standby, Some(grant))
                    if spec.is_some() && !unwanted.contains(&id.service) =>
                {
                    Some(&grant.host)
                }
                _ => continue,
            };
            let is_named = self.changes.contains_key(&SpecId::Service(id.service.clone()));
            let effect = match (grant, spec.zip(next)) {
                // Its own spec has not changed, and it keeps its room.
                (None, Some((_, host)))
                    if stored.is_some_and(|its| its.booking.as_ref() == Some(host))
                        && !is_named
                        && !switched.contains(&id.service) =>
                {
                    continue;
                }
                (None, Some((_, host))) if self.adopted.contains_key(id) => {
                    format!("adopt on {host}")
                }
                (None, Some((spec, host))) if !is_commanded && awaits_command(spec, host) => {
                    format!("hold room on {host}")
                }
                (None, Some((_, host))) if !unwanted.contains(&id.service) => {
                    format!("start on {host}{}", when(host))
                }
                (None, _) => continue,
                (Some(grant), Some((spec, host)))
                    if grant.host != *host && !unwanted.contains(&id.service) =>
                {
                    let due = world.terms(&self.specs, spec, id, &grant.host);
                    let changes = revised.contains(&id.service) && !grant.terms.is_like(&due);
                    if changes && view.may_act(&id.service) {
                        rolled.insert(&id.service);
                    }
                    let later = if self.is_frozen(world, id, &grant.host) {
                        when(&grant.host)
                    } else {
                        String::new()
                    };
                    let also = if changes { " and take the new revision" } else { "" };
                    format!("move from {} to {host}{also}{later}", grant.host)
                }
                (Some(grant), Some((spec, host))) if !unwanted.contains(&id.service) => {
                    let due = world.terms(&self.specs, spec, &grant.actor(id), host);
                    let part = if id.part == Part::Main {
                        String::new()
                    } else {
                        format!(" the {}", word(&id.part))
                    };
                    let is_revised = revised.contains(&id.service);
                    let was_due = || {
                        view.specs.services.get(&id.service).is_some_and(|old| {
                            world.terms(&view.specs, old, &grant.actor(id), host).is_like(&due)
                        })
                    };
                    let is_held_up =
                        view.intent(&id.service).halted.is_some() || view.is_frozen(&id.service);
                    let disruption = match grant.terms.disruption(&due) {
                        none if none == Disruption::Reload(Vec::new()) => none,
                        // It lags for an earlier change, whose rollout is none of this job's business.
                        _ if !is_revised && (is_held_up || !is_named) && was_due() => {
                            Disruption::Reload(Vec::new())
                        }
                        disruption => disruption,
                    };
                    let mends_stop = is_revised && grant.stop.is_some();
                    if (mends_stop || disruption != Disruption::Reload(Vec::new()))
                        && view.may_act(&id.service)
                    {
                        rolled.insert(&id.service);
                    }
                    match disruption {
                        Disruption::Restart if self.current.contains(&grant.epoch) => {
                            format!("none on {host}")
                        }
                        Disruption::Restart if spec.resources.is_empty() => {
                            format!("stop{part} on {host}{}", when(host))
                        }
                        Disruption::Restart => {
                            ensure_rollable(spec)?;
                            format!("restart{part} on {host}{}", when(host))
                        }
                        Disruption::Reload(some) if !some.is_empty() => {
                            format!("reload {} on {host}{}", listed(some), when(host))
                        }
                        Disruption::Reload(_) if is_named && id.part == Part::Main => {
                            format!("none on {host}")
                        }
                        Disruption::Reload(_) => continue,
                    }
                }
                (Some(grant), _) if self.bookings.get(id) == Some(&None) => {
                    format!("evict from {}{}", grant.host, when(&grant.host))
                }
                (Some(grant), _) => format!("stop on {}{}", grant.host, when(&grant.host)),
            };
            effects.push((&id.service, effect));
        }
        for (service, effect) in effects {
            let id = SpecId::Service(service.clone());
            self.changes
                .entry(id.clone())
                .or_insert_with(|| change(id, ChangeKind::Keep))
                .effects
                .push(effect);
        }
        Ok(rolled.into_iter().cloned().collect())
    }

    /// Whether a freeze holds the instance on the host once these specs are stored.
    fn is_frozen(&self, world: World<'_>, id: &InstanceId, host: &HostName) -> bool {
        let view = world.view;
        // A new service does not inherit the freeze of a namesake, and a deletion overrides any.
        let is_own = view.specs.services.contains_key(&id.service)
            && (view.is_frozen(&id.service) || view.has_freeze(|| Scope::Instance(id.clone())));
        let is_around =
            view.has_freeze(|| Scope::Cluster) || view.has_freeze(|| Scope::Host(host.clone()));
        (is_own || is_around)
            && self.specs.services.contains_key(&id.service)
            && !view.is_leaving(host)
    }

    /// What an effect on the host has to wait for, as words to follow it.
    fn delay(
        &self,
        world: World<'_>,
        id: &InstanceId,
        host: &HostName,
        is_commanded: bool,
    ) -> String {
        if !is_commanded && self.is_frozen(world, id, host) {
            ", once thawed".into()
        } else if world.hearing.lost.contains(host) || world.view.aside(host).is_some() {
            format!(", once {host} is back")
        } else {
            String::new()
        }
    }
}

/// Whether an instance that has room on the host starts there only when it is told to.
fn awaits_command(spec: &Service, host: &HostName) -> bool {
    match spec.orchestrate {
        Orchestrate::Ha => false,
        Orchestrate::Start => !spec.prefers(host),
        Orchestrate::No => true,
    }
}

/// Orders services that take several steps to roll, so that none goes before one that it comes after.
fn in_steps(specs: &Specs, services: Vec<ServiceName>) -> Vec<ServiceName> {
    if services.len() <= MOST_IN_A_STEP {
        return services;
    }
    let rolled: BTreeSet<_> = services.iter().collect();
    let ordered = in_start_order(specs, &services, |_| true);
    let names = ordered.into_iter().map(|spec| &spec.name);
    names.filter(|name| rolled.contains(name)).cloned().collect()
}

/// The bookings of the new services that were found running, and the intents that record the find.
fn adoptions(world: World<'_>, put: &[Spec]) -> (Bookings, Vec<(Key, Option<Record>)>) {
    let (mut bookings, mut writes) = (Bookings::new(), Vec::new());
    for spec in put {
        let Spec::Service(Service { name, topology, status: Some(status), .. }) = spec else {
            continue;
        };
        if status.found.is_none()
            || *topology == Topology::Span
            || world.view.specs.services.contains_key(name)
        {
            continue;
        }
        bookings.extend(
            (0..)
                .zip(&status.hosts)
                .map(|(number, host)| (name.instance(number), Some(host.clone()))),
        );
        let mut intent = world.view.intent(name).clone();
        if *topology == Topology::Failover {
            intent.adopted = status.hosts.iter().cloned().collect();
        }
        if let (Some(Finding::Promoted), Some(host)) = (status.found, status.hosts.first()) {
            intent.lineage = Lineage {
                forced: Some(host.clone()),
                primary: Some(host.clone()),
                current: [host.clone()].into(),
                incarnation: world.view.head.incarnation,
                ..Lineage::default()
            };
        }
        if intent != *world.view.intent(name) {
            writes.push((Key::Service(name.clone()), Some(Record::Service(intent))));
        }
    }
    (bookings, writes)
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
    let mut change =
        Change { keys: keys.into_iter().collect(), ..change(after.id(), ChangeKind::Update) };
    if let (Spec::Service(old), Spec::Service(new)) = (&before, after)
        && new.empties(old)
    {
        let names = listed(old.resources.iter().map(|resource| &resource.name));
        change.effects.push(format!("drop every resource ({names})"));
    }
    change
}
