//! The next transaction, as the leader puts it together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{Epoch, Event, HostName, InstanceId, Scope, ServiceName};
use jiff::Timestamp;

use super::view::View;
use crate::record::{Head, Instance, Key, Record, Transaction};

/// etcd takes 128 operations and 1.5 MiB. These leave room for the step that crosses them.
const FULL_WRITES: usize = 80;
const MOST_WRITES: usize = 118;
pub const FULL_BYTES: usize = 300 << 10;

const KEPT_EVENTS: usize = 5000;
const KEPT_JOBS: usize = 500;
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);
/// A wall clock that leaps ahead must not erase the keys that make retries harmless.
const KEPT_AT_ANY_AGE: usize = 100;

pub struct Draft<'a> {
    view: &'a View,
    pub head: Head,
    pub wall: Timestamp,
    writes: BTreeMap<Key, Option<Record>>,
    bytes: usize,
    /// The services that it changes. Nothing else is decided about them until it has landed.
    pub services: BTreeSet<ServiceName>,
}

pub fn size_of(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

impl<'a> Draft<'a> {
    pub fn new(view: &'a View, wall: Timestamp) -> Self {
        Self {
            view,
            head: view.head.clone(),
            wall,
            writes: BTreeMap::new(),
            bytes: 0,
            services: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.writes.len() >= FULL_WRITES || self.bytes >= FULL_BYTES
    }

    pub fn is_half_full(&self) -> bool {
        self.writes.len() >= FULL_WRITES / 2 || self.bytes >= FULL_BYTES / 2
    }

    pub fn has(&self, key: &Key) -> bool {
        self.writes.contains_key(key)
    }

    pub fn places_call(&self, prefix: &str) -> bool {
        self.writes
            .iter()
            .any(|it| matches!(it, (Key::Call(key), Some(_)) if key.starts_with(prefix)))
    }

    pub fn concerns_hosts(&self) -> bool {
        self.writes.keys().any(|key| {
            matches!(
                key,
                Key::Member(_) | Key::Fence(_) | Key::Freeze(Scope::Cluster | Scope::Host(_))
            )
        })
    }

    /// Whether it gives some instance room.
    pub fn rebooks(&self) -> bool {
        self.writes.iter().any(|write| match write {
            (Key::Instance(id), Some(Record::Instance(instance))) => {
                self.view.rebooks(id, Some(instance))
            }
            _ => false,
        })
    }

    pub fn put(&mut self, key: Key, record: Record) {
        self.bytes += size_of(&record);
        self.write(key, Some(record));
    }

    pub fn write(&mut self, key: Key, record: Option<Record>) {
        match &key {
            Key::Service(service) => drop(self.services.insert(service.clone())),
            Key::Instance(id) => drop(self.services.insert(id.service.clone())),
            Key::Freeze(scope) => self.services.extend(scope.service().cloned()),
            _ => {}
        }
        self.writes.insert(key, record);
    }

    /// Changes an instance, on top of what this draft already does to it.
    pub fn amend(&mut self, id: &InstanceId, change: impl FnOnce(&mut Instance)) {
        let key = Key::Instance(id.clone());
        let mut instance = match self.writes.get(&key) {
            Some(Some(Record::Instance(instance))) => instance.clone(),
            Some(_) => return,
            None => self.view.instances.get(id).cloned().unwrap_or_default(),
        };
        change(&mut instance);
        self.put(key, Record::Instance(instance));
    }

    pub fn next_epoch(&mut self) -> Epoch {
        self.head.epoch.0 += 1;
        self.head.epoch
    }

    pub fn event(
        &mut self,
        kind: &str,
        host: Option<&HostName>,
        services: Vec<ServiceName>,
        text: String,
    ) {
        debug_assert!(
            kind == "hook.failed" || drover_model::HOOKED_EVENTS.split(' ').any(|it| it == kind)
        );
        self.head.event += 1;
        let (id, time, kind, host) = (self.head.event, self.wall, kind.to_owned(), host.cloned());
        self.put(Key::Event(id), Record::Event(Event { id, time, kind, host, services, text }));
    }

    /// An event about a host, which is part of the story of each service that it holds.
    pub fn host_event(&mut self, kind: &str, host: &HostName, text: String) {
        let services: BTreeSet<_> =
            self.view.grants_on(host).map(|(id, _)| id.service.clone()).collect();
        self.event(kind, Some(host), services.into_iter().take(200).collect(), text);
    }

    /// Fills spare operations with the deletion of what is too old or too much.
    pub fn tidy(&mut self) {
        let (view, horizon) = (self.view, self.wall.saturating_sub(KEPT_FOR).unwrap_or(self.wall));
        let excess = view.events.len().saturating_sub(KEPT_EVENTS);
        // An idle cluster writes nothing, so tidying alone is worth a write only when far behind.
        if self.is_empty() && excess < KEPT_EVENTS / 10 {
            return;
        }
        let old = |time, from_the_end| time < horizon && from_the_end > KEPT_AT_ANY_AGE;
        let events = view.events.values().enumerate().take_while(|(rank, event)| {
            *rank < excess || old(event.time, view.events.len() - rank)
        });
        let ended = view.jobs.ended().len();
        let jobs = view.jobs.ended().enumerate().take_while(|(rank, job)| {
            *rank < ended.saturating_sub(KEPT_JOBS) || old(job.submitted, ended - rank)
        });
        let pieces = view.jobs.spent.range(..view.head.pieces).map(|number| Key::Request(*number));
        let invitations =
            view.invitations.iter().filter(|(_, invitation)| invitation.expires < self.wall);
        let stale: Vec<Key> =
            (view.chunks.range(..view.head.chunks.start).map(|(number, _)| Key::Chunk(*number)))
                .chain(invitations.map(|(digest, _)| Key::Invitation(digest.clone())))
                .chain(pieces)
                .chain(jobs.map(|(_, job)| Key::Job(job.id)))
                .chain(events.map(|(_, event)| Key::Event(event.id)))
                .take(MOST_WRITES.saturating_sub(self.writes.len()))
                .collect();
        stale.into_iter().for_each(|key| self.write(key, None));
    }

    /// It lands only if this host still leads and nothing else has been written meanwhile.
    pub fn finish(mut self) -> Transaction {
        self.writes.insert(Key::Head, Some(Record::Head(self.head)));
        let expect = vec![(Key::Leader, self.view.term), (Key::Head, self.view.head_revision)];
        Transaction { expect, write: self.writes.into_iter().collect() }
    }
}
