//! Applies the store's writes to the cluster state and its indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use drover_model::{
    HostName, InstanceId, Job, JobId, Scope, ServiceName, SpecId, Topology, share_needs,
};
use imbl::OrdSet;

use super::cluster::ClusterState;
use super::dirty::Dirty;
use super::jobs::toggle;
use crate::protocol::{Instance, Key, Member, Probe, Record, Revision, Roster, ServiceState};
use crate::schedule::{Assignments, Reindexed, SharedHashMap};

/// The most programs that hosts are asked to look for.
const MOST_PROGRAMS: usize = 1000;

/// What a batch of writes has made stale in the indexes.
#[derive(Default)]
struct Stale {
    /// All the specs have changed, so the allocations are built anew.
    everything: bool,
    /// A host has joined, left or changed its capacity, or the cluster's freeze has changed.
    members: bool,
    roster: bool,
    unwanted: bool,
    specs: BTreeSet<SpecId>,
    services: Vec<ServiceName>,
    hosts: Vec<HostName>,
    /// The instances that have gained or lost a promised host.
    promised: Vec<InstanceId>,
    /// The instances whose records were written.
    instances: Vec<InstanceId>,
}

impl ClusterState {
    /// Applies what the store has written. After an error the state must be discarded.
    pub fn apply(
        &mut self,
        revision: Revision,
        mut records: Vec<(Key, Option<Record>, Revision)>,
        dirty: &mut Dirty,
    ) -> Result<(), String> {
        Arc::make_mut(&mut self.journal).overlay(&self.head, revision, &mut records)?;
        // Pieces go first, because a job's steps are read from them.
        let pieces = records.extract_if(.., |(key, ..)| matches!(key, Key::Request(_)));
        let pieces: Vec<_> = pieces.collect();
        let mut stale = Stale::default();
        for (key, record, written) in pieces.into_iter().chain(records) {
            // `None` both for a deletion and for a record that does not belong under its key.
            macro_rules! record {
                ($variant:ident) => {
                    record.and_then(|record| {
                        if let Record::$variant(inner) = record { Some(inner) } else { None }
                    })
                };
            }
            match key {
                Key::Leader => {
                    self.leader = record!(Leader);
                    self.term = written;
                }
                Key::Head => {
                    let before =
                        std::mem::replace(&mut self.head, record!(Head).unwrap_or_default());
                    self.head_revision = written;
                    if before.promised != self.head.promised {
                        let kept = std::mem::take(&mut self.promised);
                        stale.promised.extend(kept.keys().cloned());
                        dirty.waiting_services = true;
                    }
                    dirty.waiting_services |= before.queue != self.head.queue;
                    stale.roster |= before.incarnation != self.head.incarnation;
                    if (before.leases_suspended, before.thawed)
                        != (self.head.leases_suspended, self.head.thawed)
                    {
                        dirty.everything();
                    }
                }
                Key::Chunk(number) => {
                    let mut chunk = record!(Chunk);
                    chunk.iter_mut().for_each(|chunk| share_needs(&mut chunk.put));
                    self.chunks.set(number, chunk.map(Some));
                }
                Key::Invitation(digest) => {
                    _ = set(&mut self.invitations, digest, record!(Invitation))
                }
                Key::Event(number) => _ = self.events.set(number, record!(Event)),
                Key::Incident(number) => {
                    self.incidents.set(number, record!(Incident).map(|incident| *incident))
                }
                Key::Instance(id) => {
                    let instance = record!(Instance);
                    if self.reassigns(&id, instance.as_ref()) {
                        self.reassigned = self.reassigned.max(written);
                    }
                    stale.instances.push(id.clone());
                    self.set_instance(id, instance, dirty)
                }
                Key::Member(host) => {
                    self.mark_host_dirty(&host, dirty);
                    let member = record!(Member);
                    let both =
                        [member.as_ref().filter(|member| member.has_joined()), self.host(&host)];
                    stale.members |= differs(both, |member| (member.role, &member.facts));
                    stale.roster |=
                        differs(both, |member| (member.role, &member.peer, member.accounted));
                    // Orders name the addresses of the hosts that a service copies to.
                    dirty.all_hosts |=
                        matches!(both, [Some(new), Some(old)] if new.peer != old.peer);
                    stale.hosts.push(host.clone());
                    let is_unusual = both[0].is_some_and(Member::is_unusual);
                    toggle_shared(&mut self.unusual, &host, is_unusual);
                    self.members.set(host, member);
                }
                Key::Attributes(host) => {
                    self.mark_host_dirty(&host, dirty);
                    stale.hosts.push(host.clone());
                    self.attributes.set(host, record!(Attributes));
                }
                Key::Freeze(scope) => {
                    match scope.service() {
                        Some(service) => self.mark_service_dirty(service, dirty),
                        None => dirty.everything(),
                    }
                    stale.services.extend(scope.service().cloned());
                    stale.members |= scope == Scope::Cluster;
                    if let Scope::Host(host) = &scope {
                        stale.hosts.push(host.clone());
                    }
                    set(&mut self.freezes, scope, record!(Freeze));
                }
                Key::Fence(host) => {
                    self.mark_host_dirty(&host, dirty);
                    set(&mut self.fences, host, record!(Fence));
                }
                Key::Service(service) => {
                    self.set_service_state(service, record!(Service), &mut stale, dirty)
                }
                Key::Job(id) => self.set_job(id, record!(Job).map(|job| *job), written, dirty),
                Key::Request(number) => {
                    Arc::make_mut(&mut self.jobs).set_piece(number, record!(Request))
                }
                Key::Journal(_) => {}
                Key::HookCursor(hook) => _ = set(&mut self.told, hook, record!(HookCursor)),
                Key::Call(key) => {
                    let call = record!(Call);
                    dirty.hosts.extend(
                        call.iter().chain(self.calls.get(&key)).map(|call| call.host.clone()),
                    );
                    set(&mut self.calls, key, call);
                }
            }
        }
        self.revision = revision;
        self.fold_chunks(&mut stale, dirty)?;
        stale.instances.iter().for_each(|id| self.share_resources(id));
        self.update_allocations(&stale, dirty);
        self.update_roster(&stale, dirty);
        Ok(())
    }

    /// Has a grant use its spec's or a sibling's copy of its resources, if one of those is equal.
    fn share_resources(&mut self, id: &InstanceId) {
        let grant = self.instances.get(id).and_then(|instance| instance.grant.as_ref());
        let Some(own) = grant.map(|grant| &grant.resolved.resources) else { return };
        let of_spec = self.specs.services.get(&id.service).map(|spec| &spec.resources);
        let of_sibling = || Some(&self.grants_of(&id.service).next()?.1.resolved.resources);
        let is_equal = |other: &&_| *other == own;
        let equal = of_spec.filter(is_equal).or_else(|| of_sibling().filter(is_equal)).cloned();
        let grant = self.instances.get_mut(id).and_then(|instance| instance.grant.as_mut());
        if let Some((grant, equal)) = grant.zip(equal) {
            grant.resolved.resources = equal;
        }
    }

    fn update_allocations(&mut self, stale: &Stale, dirty: &mut Dirty) {
        let mut recounted: Option<Vec<InstanceId>> = Some(stale.promised.clone());
        if stale.everything {
            self.allocations = self.fresh_allocations();
            recounted = None;
        } else if stale.members || !stale.specs.is_empty() {
            let base = &self.allocations.spec_index;
            let members =
                stale.members.then(|| (self.joined(), stale.hosts.iter().cloned().collect()));
            let reindexed =
                Reindexed::with_members(base, self.specs.clone(), stale.specs.iter(), members);
            recounted = recounted.zip(reindexed.touched_since(base)).map(|(mut ids, touched)| {
                ids.extend(self.instances_touched_by(touched).cloned());
                ids
            });
            self.allocations = self.allocations_after(&reindexed);
        }

        let mut switched = Vec::new();
        if stale.everything || stale.unwanted || !stale.specs.is_empty() {
            let unwanted = self.unwanted_under(&self.allocations.spec_index);
            switched.extend(unwanted.symmetric_difference(&self.unwanted).cloned());
            switched.iter().for_each(|service| self.mark_dirty_with_followers(service, dirty));
            self.unwanted = unwanted;
        }
        let mut allocations = std::mem::take(&mut self.allocations);
        for service in stale.services.iter().chain(&switched) {
            self.note_standing(&mut allocations, service, self.unwanted.contains(service));
        }
        stale.hosts.iter().for_each(|host| self.note_host(&mut allocations, host));
        stale.promised.iter().for_each(|id| allocations.record(id, self.counted_host(id)));
        self.allocations = allocations;

        for id in recounted.unwrap_or_else(|| self.instances.keys().cloned().collect()) {
            let is_uncounted = self.is_uncounted(&id);
            toggle(&mut self.uncounted, id, is_uncounted);
        }
    }

    fn update_roster(&mut self, stale: &Stale, dirty: &mut Dirty) {
        if stale.roster {
            let behind =
                self.hosts().filter(|(_, member)| member.accounted < self.head.incarnation);
            let behind: BTreeSet<_> = behind.map(|(host, _)| host.clone()).collect();
            if behind != self.unaccounted {
                self.unaccounted = behind;
                dirty.everything();
            }
        }
        if stale.roster || stale.everything || !stale.specs.is_empty() {
            let controls = match self.roster.as_ref().filter(|_| !stale.roster) {
                Some(roster) => roster.controls.clone(),
                None => {
                    let voters = self.hosts().filter(|(_, member)| member.role.votes());
                    voters.map(|(_, member)| member.peer.clone()).collect()
                }
            };
            let programs = self.allocations.spec_index.references.programs();
            let programs = Arc::new(programs.take(MOST_PROGRAMS).cloned().collect());
            let roster = (!controls.is_empty()).then(|| Roster {
                controls,
                settings: self.specs.cluster.clone(),
                programs,
                incarnation: self.head.incarnation,
                original_names: Arc::new(
                    self.specs
                        .renamed
                        .iter()
                        .map(|(original, name)| (name.clone(), original.clone()))
                        .collect(),
                ),
            });
            dirty.all_hosts |= roster != self.roster;
            if roster != self.roster {
                self.roster = roster;
                self.roster_revision = self.revision;
            }
        }
    }

    fn set_service_state(
        &mut self,
        service: ServiceName,
        record: Option<ServiceState>,
        stale: &mut Stale,
        dirty: &mut Dirty,
    ) {
        let before = self.service_states.set(service.clone(), record).unwrap_or_default();
        let after = self.service_state(&service);
        let is_stopped = after.is_stopped();
        let is_halted = after.halted.is_some();
        let is_probing = matches!(after.probe, Probe::Running(_) | Probe::Watching(_));
        stale.unwanted |= before.is_stopped() != is_stopped;
        stale.services.push(service.clone());
        dirty.all_hosts |= before.probe != after.probe;
        if before.host_failures != after.host_failures {
            self.mark_dirty_with_followers(&service, dirty);
        }
        self.mark_service_dirty(&service, dirty);
        toggle_shared(&mut self.stopped, &service, is_stopped);
        toggle_shared(&mut self.halted, &service, is_halted);
        toggle(&mut self.probing, service, is_probing);
    }

    fn set_job(&mut self, id: JobId, job: Option<Job>, written: Revision, dirty: &mut Dirty) {
        let before = Arc::make_mut(&mut self.jobs).set(id, job, written);
        let job = self.jobs.get(id);
        for service in job.into_iter().chain(&before).flat_map(Job::commanded) {
            self.mark_service_dirty(service, dirty);
        }
        if let Some(before) = before.filter(|other| {
            job.is_none_or(|job| job.locks != other.locks || job.state != other.state)
        }) {
            dirty.waiting_services |= !before.state.has_ended();
            dirty.locks.extend(before.locks.into_iter().map(|claim| claim.lock));
        }
        dirty.jobs.insert(id);
    }

    fn set_instance(&mut self, id: InstanceId, instance: Option<Instance>, dirty: &mut Dirty) {
        // A clone drops the spare capacity that parsing leaves in each list.
        let before = self.instances.set(id.clone(), instance.clone());
        let counted_host = self.counted_host(&id).cloned();
        self.allocations.record(&id, counted_host.as_ref());
        let is_moving = instance.as_ref().is_some_and(|instance| {
            let granted = instance.grant.as_ref().map(|grant| &grant.host);
            granted.is_some() && granted != instance.assigned_host.as_ref()
        });
        toggle(&mut self.moving, id.clone(), is_moving);
        for (instance, listed) in [(before.as_deref(), false), (instance.as_ref(), true)] {
            let Some(Instance { assigned_host, grant, .. }) = instance else { continue };
            if let Some(grant) = grant {
                for after in &grant.resolved.after {
                    list(&mut self.by_dependency, after, &id, listed);
                }
                list(&mut self.by_host, &grant.host, &id, listed);
                dirty.order(&grant.host, &id.service);
            }
            assigned_host.iter().for_each(|host| list(&mut self.by_host, host, &id, listed));
        }
        let is_uncounted = self.is_uncounted(&id);
        toggle(&mut self.uncounted, id.clone(), is_uncounted);
        self.note_leftover(&id.service);
        self.mark_dirty_with_followers(&id.service, dirty);
        // The orders of a promotable service tell each replica of the others.
        let spec = self.specs.services.get(&id.service);
        if spec.is_some_and(|service| service.topology == Topology::Promotable) {
            self.mark_service_dirty(&id.service, dirty);
        }
        dirty.waiting_services = true;
    }

    fn note_leftover(&mut self, service: &ServiceName) {
        let is_leftover = self.is_leftover(service);
        toggle_shared(&mut self.leftovers, service, is_leftover);
    }

    /// Brings `specs` up to the head's pointer.
    fn fold_chunks(&mut self, stale: &mut Stale, dirty: &mut Dirty) -> Result<(), String> {
        let wanted = self.head.chunks.clone();
        if wanted == self.folded {
            return Ok(());
        }
        let is_rewritten = wanted.start != self.folded.start;
        let mut everything = is_rewritten;
        stale.everything |= is_rewritten || self.folded.is_empty();
        if is_rewritten {
            (self.specs, self.chunk_entries, self.history, self.owners) = Default::default();
        }
        for number in wanted.start.max(self.folded.end)..wanted.end {
            let chunk = self.chunks.get_mut(&number).and_then(Option::take);
            let chunk =
                chunk.ok_or_else(|| format!("the record {} is missing", Key::Chunk(number)))?;
            for id in chunk.put.iter().map(|spec| spec.id()).chain(chunk.remove.iter().cloned()) {
                self.chunk_entries += 1;
                stale.specs.insert(id.clone());
                match id {
                    SpecId::Cluster
                    | SpecId::Group(_)
                    | SpecId::Size(_)
                    | SpecId::Pool(_)
                    | SpecId::Volume(_)
                    | SpecId::Secret(_)
                    | SpecId::Config(_) => everything = true,
                    SpecId::Hook(_) => {}
                    // A host's labels decide whether others copy to it, and which probes it gets.
                    SpecId::Host(host) => {
                        dirty.all_hosts = true;
                        self.mark_host_dirty(&host, dirty)
                    }
                    SpecId::Service(service) => {
                        dirty.all_hosts |= self.probing.contains(&service);
                        self.mark_service_dirty(&service, dirty)
                    }
                }
            }
            if self.head.promised.contains(&number) {
                stale.promised.extend(chunk.assign.iter().map(|(id, _)| id.clone()));
                Arc::<Assignments>::make_mut(&mut self.promised).extend(chunk.assign);
            }
            let specs = Arc::make_mut(&mut self.specs);
            chunk.remove.iter().for_each(|id| specs.remove(id));
            chunk.remove.iter().for_each(|id| self.history.forget(id));
            chunk.remove.iter().for_each(|id| _ = self.owners.remove(id));
            self.chunk_entries += chunk.owners.len();
            chunk.owners.into_iter().for_each(|(id, owner)| _ = self.owners.insert(id, owner));
            chunk.past.into_iter().for_each(|past| self.history.add(past));
            // A clone drops the spare capacity that parsing leaves in each list.
            chunk.put.iter().for_each(|spec| specs.insert(spec.clone()));
        }
        self.folded = wanted;
        if is_rewritten {
            let services = self.instances.keys().map(|id| &id.service);
            self.leftovers = services.filter(|name| self.is_leftover(name)).cloned().collect();
        } else {
            stale
                .specs
                .iter()
                .filter_map(SpecId::service)
                .for_each(|name| self.note_leftover(name));
        }
        if everything {
            dirty.everything();
        }
        Ok(())
    }
}

fn differs<'a, T, P: PartialEq>([one, other]: [Option<&'a T>; 2], part: fn(&'a T) -> P) -> bool {
    one.map(part) != other.map(part)
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

fn toggle_shared<T: Ord + Clone>(set: &mut OrdSet<T>, item: &T, present: bool) {
    if present != set.contains(item) {
        _ = if present { set.insert(item.clone()) } else { set.remove(item) }
    }
}

fn list<K: Eq + Hash + Clone>(
    index: &mut SharedHashMap<K, OrdSet<InstanceId>>,
    key: &K,
    id: &InstanceId,
    listed: bool,
) {
    let ids = index.entry(key.clone()).or_default();
    toggle_shared(ids, id, listed);
    if ids.is_empty() {
        index.remove(key);
    }
}
