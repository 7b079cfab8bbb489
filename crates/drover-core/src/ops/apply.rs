//! Plans a change of specs: `apply`, `delete` and `scale`.
//!
//! Invariant: the change is accepted only if the specs that result are sound as a whole and every
//! instance that it concerns has a host. Otherwise nothing is stored and nothing is reserved.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use drover_model::{
    Authorship, Change, ChangeKind, Epoch, Error, InstanceId, Owner, ServiceName, Spec, SpecId,
    Specs, listed,
};

use super::adopt::{adoptions, awaiting_start};
use super::edit::{Edit, describe};
use super::plan::{Plan, refused};
use super::safeguards::keep_last_copy;
use super::{owners, revisions};
use crate::commit::chunked;
use crate::protocol::{Chunk, Instance, Revision};
use crate::schedule::{Aim, Allocations, Assignments, Found, Reindexed, Search, Wants};
use crate::snapshot::Snapshot;

#[derive(Clone)]
pub struct Revised {
    pub specs: Arc<Specs>,
    pub(super) reindexed: Reindexed,
    pub(super) changes: BTreeMap<SpecId, Change>,
    owners: Vec<(SpecId, Owner)>,
    remove_later: Vec<SpecId>,
    pub assignments: Assignments,
    /// Where new services have been found running.
    pub(super) adopted: Assignments,
    /// The adopted services that the job must start.
    pub(super) awaiting_start: BTreeSet<ServiceName>,
    pub(super) by: Authorship,
    pub(super) current: Vec<Epoch>,
    /// The store revision that the search ran on, if there was a search.
    searched: Option<Revision>,
    /// Whether the change may displace instances other than those that it places anew.
    unsettles: bool,
    pub chunks: Vec<Chunk>,
    /// How many of the chunks have been seen in the store.
    pub staged: Arc<AtomicUsize>,
    /// The chunks hold every spec, and replace those before them.
    pub rewrites: bool,
    /// The stored chunks that the change was planned against.
    base: Range<u64>,
}

impl Revised {
    pub fn plan(snapshot: Snapshot<'_>, edit: Edit, by: Authorship) -> Result<Plan, Error> {
        let Edit { put, remove, owners, commands, loose, is_fact, then, remove_later, current } =
            edit;
        let (adopted, writes) = adoptions(snapshot, &put);
        let awaiting_start = awaiting_start(snapshot, &put);
        let (specs, changes) = Self::edited(snapshot, put, remove)?;
        let specs = Arc::new(specs);
        let base = &snapshot.state.allocations.spec_index;
        let reindexed = Reindexed::new(base, specs.clone(), changes.keys());
        let subject = listed(changes.keys());
        let unsettles = changes.keys().any(|id| match id {
            SpecId::Service(name) => specs.services.get(name).is_some_and(|service| {
                service.machine.as_ref().is_some_and(|machine| machine.host.is_some())
            }),
            SpecId::Secret(_)
            | SpecId::Config(_)
            | SpecId::Pool(_)
            | SpecId::Volume(_)
            | SpecId::Hook(_) => false,
            SpecId::Cluster | SpecId::Host(_) | SpecId::Group(_) | SpecId::Size(_) => true,
        });
        let revised = Self {
            specs,
            reindexed,
            changes,
            owners,
            remove_later,
            assignments: Assignments::new(),
            adopted,
            awaiting_start,
            by,
            current,
            searched: None,
            unsettles,
            chunks: Vec::new(),
            staged: Arc::default(),
            rewrites: false,
            base: snapshot.state.head.chunks.clone(),
        };
        let mut plan = Plan { subject, commands, steps: then, writes, ..Plan::default() };
        if is_fact || revised.changes.is_empty() {
            revised.complete(snapshot, &mut plan, Found::default(), false)?;
        } else {
            plan.question = Some(revised.search(snapshot, &loose)?);
            plan.revised = Some(Self { searched: Some(snapshot.state.revision), ..revised });
        }
        Ok(plan)
    }

    /// How many specs the change concerns.
    pub fn size(&self) -> usize {
        self.changes.len()
    }

    fn changed_services(&self) -> impl Iterator<Item = &ServiceName> {
        let changed = self.changes.values().filter(|change| change.action != ChangeKind::Keep);
        changed.filter_map(
            |change| if let SpecId::Service(name) = &change.spec { Some(name) } else { None },
        )
    }

    pub fn allocations(&self, snapshot: Snapshot<'_>) -> Allocations {
        let mut allocations = snapshot.allocations_after(&self.reindexed);
        // Failures count against the spec that failed, not against one that is to replace it.
        for service in self.changed_services().filter_map(|name| self.reindexed.index.service(name))
        {
            allocations.forget_failures(service);
        }
        allocations
    }

    /// Builds the search that places the instances of the changed services anew.
    fn search(&self, snapshot: Snapshot<'_>, loose: &[ServiceName]) -> Result<Search, Error> {
        let mut allocations = self.allocations(snapshot);
        allocations.take(&self.adopted).map_err(|why| {
            refused(format!("the specs do not allow a service where it runs; {why}"))
                .help("nothing was changed")
        })?;
        let wants_of = |name| {
            self.reindexed
                .index
                .service(name)
                .into_iter()
                .flat_map(|service| allocations.wants_of(service))
        };
        let changed = self.changed_services().flat_map(wants_of);
        let mut wants: Wants = changed
            .filter(|(slot, stay)| {
                !self.reindexed.index.services[slot.service].is_machine || stay.is_none()
            })
            .filter(|(slot, _)| {
                self.adopted.is_empty()
                    || !self.adopted.contains_key(&self.reindexed.index.id(*slot))
            })
            .collect();
        if !wants.is_empty() {
            wants.extend(loose.iter().flat_map(wants_of));
        }
        let aim = Aim::Change { before: snapshot.allocations().into(), unsettles: self.unsettles };
        Ok(Search { wants, aim, allocations })
    }

    /// Whether the plan still holds, given that specs or assignments may have changed since.
    pub fn holds(&self, snapshot: Snapshot<'_>) -> bool {
        let has_capacity = || {
            self.searched.is_none_or(|revision| snapshot.state.reassigned <= revision)
                || (!self.unsettles && self.allocations(snapshot).take(&self.assignments).is_ok())
        };
        self.base == snapshot.state.head.chunks && has_capacity()
    }

    /// Completes the plan with the search's answer. Returns `Ok(false)` if that no longer holds.
    pub fn complete(
        mut self,
        snapshot: Snapshot<'_>,
        plan: &mut Plan,
        mut found: Found,
        is_retry: bool,
    ) -> Result<bool, Error> {
        found.assignments.extend(self.adopted.clone());
        let mut allocations = self.allocations(snapshot);
        if let Err(why) = allocations.take(&found.assignments) {
            // Refuse rather than search again: the search would still skip instances tied to their
            // data.
            return if is_retry
                && self.searched.is_some_and(|searched| snapshot.state.reassigned <= searched)
            {
                Err(refused(format!("the instances cannot be placed so: {why}"))
                    .help("nothing was changed"))
            } else {
                Ok(false)
            };
        }
        self.changed_services()
            .chain(found.assignments.keys().map(|id| &id.service))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .try_for_each(|name| keep_last_copy(snapshot, &allocations, name))?;
        self.assignments = found.assignments;
        self.assign_machines(snapshot);
        let edited = self
            .changes
            .values()
            .filter(|change| change.action != ChangeKind::Keep)
            .map(|change| &change.spec);
        let past = revisions::superseded(snapshot, &self.specs, edited, &self.by);
        let revised: BTreeSet<_> =
            past.iter().filter_map(|old| old.spec.id().service().cloned()).collect();
        let rolled =
            self.describe_effects(snapshot, &allocations, plan.commands.as_ref(), &revised)?;
        let then = std::mem::take(&mut plan.steps);
        self.add_steps(snapshot, plan, rolled, &revised);
        plan.steps.extend(then);

        self.rewrites = snapshot.state.chunk_entries
            > 2 * (self.specs.count() + snapshot.state.owners.len()) + 100;
        let edits = self
            .changes
            .values()
            .filter(|change| change.action != ChangeKind::Keep)
            .map(|change| &change.spec);
        let removed = edits.clone().filter(|id| self.changes[*id].action == ChangeKind::Delete);
        let put = edits.filter(|id| self.changes[*id].action != ChangeKind::Delete);
        let stored = |id| {
            snapshot
                .state
                .instances
                .get(id)
                .and_then(|instance: &Instance| instance.assigned_host.as_ref())
        };
        let assign = self.assignments.iter().filter(|(id, host)| stored(*id) != host.as_ref());
        let assign = assign.map(|(id, host)| (id.clone(), host.clone()));
        self.chunks = if self.rewrites {
            let kept = snapshot
                .state
                .history
                .all()
                .filter(|past| self.specs.get(&past.spec.id()).is_some());
            let is_removed =
                |id| self.changes.get(id).is_some_and(|change| change.action == ChangeKind::Delete);
            let owned = snapshot.state.owners.iter().filter(|(id, _)| !is_removed(*id));
            let owned = owned.map(|(id, owner)| (id.clone(), owner.clone()));
            chunked(
                self.specs.iter(),
                std::iter::empty(),
                assign,
                kept.cloned().chain(past),
                owned.chain(self.owners.iter().cloned()),
            )
        } else {
            chunked(
                put.filter_map(|id| self.specs.get(id)),
                removed.cloned(),
                assign,
                past.into_iter(),
                self.owners.iter().cloned(),
            )
        };
        plan.changes = self.changes.values().cloned().collect();
        owners::describe(snapshot.state, &self.owners, &mut plan.changes);
        let later = self.remove_later.iter();
        plan.changes.extend(later.map(|id| Change::new(id.clone(), ChangeKind::Delete)));
        // Only the plan's copy of the effects and fields is read from here on.
        self.changes
            .values_mut()
            .for_each(|change| (change.effects, change.fields) = Default::default());
        plan.revised = Some(self);
        Ok(true)
    }

    /// Moves each machine's assigned host into its spec, so that both are stored together.
    fn assign_machines(&mut self, snapshot: Snapshot<'_>) {
        let is_machine = |id: &InstanceId, _: &mut _| {
            self.reindexed.index.specs.own_service(&id.service).is_none()
        };
        for (InstanceId { service, .. }, host) in self.assignments.extract_if(.., is_machine) {
            let Some(spec) = Arc::make_mut(&mut self.specs).services.get_mut(&service) else {
                continue;
            };
            let id = SpecId::Service(service);
            let machine = spec.machine.get_or_insert_default();
            if std::mem::replace(&mut machine.host, host.clone()) != host {
                let mut change =
                    describe(snapshot.state.specs.get(&id), &Spec::Service(spec.clone()));
                change.effects.extend(host.map(|host| format!("reserve capacity on {host}")));
                self.changes.insert(id, change);
            }
        }
    }
}
