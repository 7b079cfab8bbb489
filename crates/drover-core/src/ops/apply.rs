//! Plans a change of specs: `apply`, `delete` and `scale`.
//!
//! Invariant: the change is accepted only if the specs that result are sound as a whole and every
//! instance that it concerns has a host. Otherwise nothing is stored and nothing is reserved.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use drover_model::{
    Authorship, Change, ChangeKind, Epoch, Error, InstanceId, ServiceName, Spec, SpecId, Specs,
    listed,
};

use super::adopt::adoptions;
use super::edit::{Edit, describe};
use super::plan::{Plan, refused};
use super::revisions;
use super::safeguards::keep_last_copy;
use crate::commit::chunked;
use crate::protocol::{Chunk, Instance, Revision};
use crate::schedule::{Aim, Bookings, Books, Fleet, Found, Search, Wants};
use crate::snapshot::World;

pub struct Revised {
    pub specs: Arc<Specs>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) changes: BTreeMap<SpecId, Change>,
    pub bookings: Bookings,
    /// Where new services have been found running.
    pub(super) adopted: Bookings,
    pub(super) by: Authorship,
    pub(super) current: Vec<Epoch>,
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
        let past = revisions::superseded(world, &self.specs, edited, &self.by);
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
}
