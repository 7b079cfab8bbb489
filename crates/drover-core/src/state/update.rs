//! Applies the store's writes to the cluster state and its indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use drover_model::{InstanceId, Job, JobId, Program, SpecId, Specs};
use rustc_hash::FxHashMap;

use super::cluster::{ClusterState, NO_SERVICE_STATE};
use super::dirty::Dirty;
use super::jobs::toggle;
use crate::protocol::{Instance, Key, Probe, Record, Revision, Roster};
use crate::schedule::{Allocations, SpecIndex};

/// The most programs that hosts are asked to look for.
const MOST_PROGRAMS: usize = 1000;

impl ClusterState {
    /// Applies what the store has written. After an error the state must be discarded.
    pub fn apply(
        &mut self,
        revision: Revision,
        records: Vec<(Key, Option<Record>, Revision)>,
        dirty: &mut Dirty,
    ) -> Result<(), String> {
        let mut records = self.journal.overlay(&self.head, revision, records)?;
        // Pieces go first, because a job's steps are read from them.
        records.sort_by_key(|(key, ..)| !matches!(key, Key::Request(_)));
        let mut roster_due = false;
        let mut wanted_due = false;
        let mut index_due = false;
        let mut noted = Vec::new();
        for (key, record, written) in records {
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
                        self.promised.clear();
                    }
                    dirty.waiting_services |= before.queue != self.head.queue;
                    roster_due |= before.incarnation != self.head.incarnation;
                    if (before.leases_suspended, before.thawed)
                        != (self.head.leases_suspended, self.head.thawed)
                    {
                        dirty.everything();
                    }
                }
                Key::Chunk(number) => drop(set(&mut self.chunks, number, record!(Chunk).map(Some))),
                Key::Invitation(digest) => {
                    _ = set(&mut self.invitations, digest, record!(Invitation))
                }
                Key::Event(number) => drop(set(&mut self.events, number, record!(Event))),
                Key::Instance(id) => {
                    let instance = record!(Instance);
                    if self.reassigns(&id, instance.as_ref()) {
                        self.reassigned = self.reassigned.max(written);
                    }
                    self.set_instance(id, instance, dirty)
                }
                Key::Member(host) => {
                    self.mark_host_dirty(&host, dirty);
                    let member = record!(Member);
                    let both = [member.as_ref().filter(|member| member.present), self.host(&host)];
                    index_due |= differs(both, |member| {
                        (member.role, &member.facts, member.leaving.is_some(), member.cordon)
                    });
                    roster_due |=
                        differs(both, |member| (member.role, &member.peer, member.accounted));
                    member.iter().for_each(|member| {
                        self.allocations.note_conditions(&host, &member.conditions)
                    });
                    set(&mut self.members, host, member);
                }
                Key::Attributes(host) => {
                    self.mark_host_dirty(&host, dirty);
                    set(&mut self.attributes, host, record!(Attributes));
                }
                Key::Freeze(scope) => {
                    match scope.service() {
                        Some(service) => self.mark_service_dirty(service, dirty),
                        None => dirty.everything(),
                    }
                    noted.extend(scope.service().cloned());
                    index_due |= scope.service().is_none();
                    set(&mut self.freezes, scope, record!(Freeze));
                }
                Key::Fence(host) => {
                    self.mark_host_dirty(&host, dirty);
                    set(&mut self.fences, host, record!(Fence));
                }
                Key::Service(service) => {
                    let before = set(&mut self.service_states, service.clone(), record!(Service))
                        .unwrap_or_default();
                    wanted_due |= before.stopped != self.service_state(&service).stopped;
                    if before.host_failures != self.service_state(&service).host_failures {
                        self.mark_dirty_with_followers(&service, dirty);
                    }
                    dirty.all_hosts |= before.probe != self.service_state(&service).probe;
                    self.mark_service_dirty(&service, dirty);
                    noted.push(service.clone());
                    match self.service_state(&service).probe {
                        Probe::Running(_) | Probe::Watching(_) => self.probing.insert(service),
                        Probe::Due | Probe::Done => self.probing.remove(&service),
                    };
                }
                Key::Job(id) => self.set_job(id, record!(Job), written, dirty),
                Key::Request(number) => self.jobs.set_piece(number, record!(Request)),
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
        let specs_changed = self.fold_chunks(dirty)?;
        if specs_changed || wanted_due {
            let unwanted = self.unwanted_under(&self.specs);
            for service in unwanted.symmetric_difference(&self.unwanted) {
                self.mark_dirty_with_followers(service, dirty);
                noted.push(service.clone());
            }
            self.unwanted = unwanted;
        }
        if specs_changed || index_due {
            let joined = self
                .hosts()
                .map(|(host, member)| (host.clone(), (member.role, member.facts.clone())));
            self.allocations = self.allocations_of(
                SpecIndex::new(self.specs.clone(), Some(Arc::new(joined.collect()))).into(),
            );
            self.uncounted =
                self.instances.keys().filter(|id| self.is_uncounted(id)).cloned().collect();
        }
        for service in noted {
            let frozen = self.is_partly_frozen(&service);
            let stopped = self.unwanted.contains(&service);
            self.allocations.note(
                &service,
                self.service_states.get(&service).unwrap_or(&NO_SERVICE_STATE),
                frozen,
                stopped,
            );
        }
        if roster_due {
            let behind =
                self.hosts().filter(|(_, member)| member.accounted < self.head.incarnation);
            let behind: BTreeSet<_> = behind.map(|(host, _)| host.clone()).collect();
            if behind != self.unaccounted {
                self.unaccounted = behind;
                dirty.everything();
            }
        }
        if specs_changed || roster_due {
            let voters = self.hosts().filter(|(_, member)| member.role.votes());
            let controls: Vec<_> = voters.map(|(_, member)| member.peer.clone()).collect();
            let programs = match &self.roster {
                Some(roster) if !specs_changed => roster.programs.clone(),
                _ => Self::programs(&self.specs),
            };
            let roster = (!controls.is_empty()).then(|| Roster {
                controls,
                settings: self.specs.cluster.clone(),
                programs,
                incarnation: self.head.incarnation,
            });
            dirty.all_hosts |= roster != self.roster;
            if roster != self.roster {
                self.roster = roster;
                self.roster_revision = revision;
            }
        }
        Ok(())
    }

    fn programs(specs: &Specs) -> Arc<BTreeSet<Program>> {
        let all: BTreeSet<_> = specs
            .own_services()
            .flat_map(|service| Program::needed_by(&service.resources))
            .collect();
        Arc::new(all.into_iter().take(MOST_PROGRAMS).collect())
    }

    fn set_job(&mut self, id: JobId, job: Option<Job>, written: Revision, dirty: &mut Dirty) {
        let before = self.jobs.set(id, job, written);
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

    fn is_uncounted(&self, id: &InstanceId) -> bool {
        let index = &self.allocations.spec_index;
        let grant = self.instances.get(id).and_then(|instance| instance.grant.as_ref());
        index
            .slot(id)
            .zip(grant)
            .is_some_and(|(slot, grant)| self.allocations.host_of(slot) != index.host(&grant.host))
    }

    fn set_instance(&mut self, id: InstanceId, instance: Option<Instance>, dirty: &mut Dirty) {
        let before = set(&mut self.instances, id.clone(), instance.clone());
        let assigned_host = instance.as_ref().and_then(|instance| instance.assigned_host.as_ref());
        self.allocations.record(&id, assigned_host);
        let is_uncounted = self.is_uncounted(&id);
        match instance.as_ref().and_then(|instance| instance.grant.as_ref()) {
            Some(grant) if Some(&grant.host) != assigned_host => self.moving.insert(id.clone()),
            _ => self.moving.remove(&id),
        };
        for (instance, listed) in [(before, false), (instance, true)] {
            let Some(Instance { assigned_host, grant, .. }) = instance else { continue };
            if let Some(grant) = grant {
                grant
                    .resolved
                    .after
                    .into_iter()
                    .for_each(|after| list(&mut self.by_dependency, after, &id, listed));
                list(&mut self.by_host, grant.host.clone(), &id, listed);
                dirty.hosts.insert(grant.host);
            }
            assigned_host.into_iter().for_each(|host| list(&mut self.by_host, host, &id, listed));
        }
        toggle(&mut self.uncounted, id.clone(), is_uncounted);
        self.mark_dirty_with_followers(&id.service, dirty);
        // The orders of a promotable service tell each replica of the others.
        if self
            .specs
            .services
            .get(&id.service)
            .is_some_and(|service| service.topology == drover_model::Topology::Promotable)
        {
            self.mark_service_dirty(&id.service, dirty);
        }
        dirty.waiting_services = true;
    }

    /// Brings `specs` up to the head's pointer.
    fn fold_chunks(&mut self, dirty: &mut Dirty) -> Result<bool, String> {
        let wanted = self.head.chunks.clone();
        if wanted == self.folded {
            return Ok(false);
        }
        // The allocations are rebuilt after this. Dropping them lets the specs change in place.
        self.allocations = Allocations::default();
        let mut everything = wanted.start != self.folded.start;
        if everything {
            (self.specs, self.chunk_entries, self.history) = Default::default();
        }
        for number in wanted.start.max(self.folded.end)..wanted.end {
            let chunk = self.chunks.get_mut(&number).and_then(Option::take);
            let chunk =
                chunk.ok_or_else(|| format!("the record {} is missing", Key::Chunk(number)))?;
            for id in chunk.put.iter().map(|spec| spec.id()).chain(chunk.remove.iter().cloned()) {
                self.chunk_entries += 1;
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
            self.promised
                .extend(chunk.assign.into_iter().filter(|_| self.head.promised.contains(&number)));
            let specs = Arc::make_mut(&mut self.specs);
            chunk.remove.iter().for_each(|id| specs.remove(id));
            chunk.remove.iter().for_each(|id| self.history.forget(id));
            chunk.past.into_iter().for_each(|past| self.history.add(past));
            // A clone drops the spare capacity that parsing leaves in each list.
            chunk.put.iter().for_each(|spec| specs.insert(spec.clone()));
        }
        self.folded = wanted;
        if everything {
            dirty.everything();
        }
        Ok(true)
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

fn list<K: Eq + Hash>(
    index: &mut FxHashMap<K, BTreeSet<InstanceId>>,
    key: K,
    id: &InstanceId,
    listed: bool,
) {
    let mut ids = index.remove(&key).unwrap_or_default();
    if listed {
        ids.insert(id.clone())
    } else {
        ids.remove(id)
    };
    index.extend((!ids.is_empty()).then_some((key, ids)));
}
