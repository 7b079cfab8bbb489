//! Builds the leader's next transaction.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Epoch, Error, ErrorCode, ErrorKind, Event, EventKind, HostName, Incident, InstanceId, Job,
    ProbeRound, Scope, Serial, ServiceName, SpecId, listed,
};
use jiff::Timestamp;

use super::budget::{Budget, size_of, stored_size};
use super::{Changeset, invariants};
use crate::protocol::{Head, Instance, Key, Record};
use crate::state::ClusterState;

/// A record of this size leaves room for others in a transaction.
pub const FULL_BYTES: usize = 300 << 10;

/// A record, or none for a deletion, and the bytes that the store takes for it.
type Entry = (Option<Record>, usize);

pub struct TxnBuilder<'a> {
    pub(super) state: &'a ClusterState,
    pub(super) budget: Budget,
    pub head: Head,
    pub wall: Timestamp,
    pub(super) writes: BTreeMap<Key, Entry>,
    pub(super) bytes: usize,
    /// What each write has replaced, in order.
    replaced: Vec<(Key, Option<Entry>)>,
    /// The services that this transaction changes. Nothing else is decided about them until it
    /// lands.
    pub services: BTreeSet<ServiceName>,
}

/// A point to which a transaction can be rolled back.
pub struct Savepoint {
    head: Head,
    writes: usize,
}

impl<'a> TxnBuilder<'a> {
    pub fn new(state: &'a ClusterState, wall: Timestamp, budget: Budget) -> Self {
        Self {
            state,
            budget,
            head: state.head.clone(),
            wall,
            writes: BTreeMap::new(),
            bytes: 0,
            replaced: Vec::new(),
            services: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Whether further changes should wait, so that the last one added still fits the transaction.
    pub fn is_full(&self) -> bool {
        self.writes.len() >= self.budget.writes * 2 / 3 || self.bytes >= self.budget.bytes * 2 / 5
    }

    pub fn is_half_full(&self) -> bool {
        self.writes.len() >= self.budget.writes / 3 || self.bytes >= self.budget.bytes / 5
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { head: self.head.clone(), writes: self.replaced.len() }
    }

    /// Rolls back to the savepoint, and fails, if a record written since is too large for the
    /// store.
    pub fn keep_if_storable(&mut self, savepoint: Savepoint) -> Result<(), Error> {
        let limit = self.budget.largest_record();
        let sizes =
            self.replaced[savepoint.writes..].iter().map(|(key, _)| (key, self.writes[key].1));
        let Some((key, size)) = sizes.into_iter().find(|(_, size)| *size > limit) else {
            return Ok(());
        };
        let why = format!(
            "the record {key} would take {} KiB, and the store takes {} KiB",
            size.div_ceil(1024),
            limit >> 10
        );
        for (key, before) in self.replaced.split_off(savepoint.writes).into_iter().rev() {
            self.set(key, before);
        }
        self.head = savepoint.head;
        Err(ErrorKind::Refused
            .because(why)
            .code(ErrorCode::TooLarge)
            .help("make the change, or its specs, smaller"))
    }

    pub fn has(&self, key: &Key) -> bool {
        self.writes.contains_key(key)
    }

    pub fn places_call(&self, prefix: &str) -> bool {
        self.writes
            .iter()
            .any(|entry| matches!(entry, (Key::Call(key), (Some(_), _)) if key.starts_with(prefix)))
    }

    pub fn concerns_hosts(&self) -> bool {
        self.writes.keys().any(|key| {
            matches!(
                key,
                Key::Member(_) | Key::Fence(_) | Key::Freeze(Scope::Cluster | Scope::Host(_))
            )
        })
    }

    /// Whether this transaction assigns some instance to a new host.
    pub fn reassigns(&self) -> bool {
        self.writes.iter().any(|write| match write {
            (Key::Instance(id), (Some(Record::Instance(instance)), _)) => {
                self.state.reassigns(id, Some(instance))
            }
            _ => false,
        })
    }

    pub fn put(&mut self, key: Key, record: Record) {
        self.write(key, Some(record));
    }

    pub fn write(&mut self, key: Key, mut record: Option<Record>) {
        if let Some(Record::Job(job)) = &mut record {
            self.store_long_steps(job);
        }
        match &key {
            Key::Service(service) => drop(self.services.insert(service.clone())),
            Key::Instance(id) => drop(self.services.insert(id.service.clone())),
            Key::Freeze(scope) => self.services.extend(scope.service().cloned()),
            _ => {}
        }
        let size = stored_size(record.as_ref());
        let before = self.set(key.clone(), Some((record, size)));
        self.replaced.push((key, before));
    }

    /// Sets or removes an entry, and returns the previous one.
    fn set(&mut self, key: Key, entry: Option<Entry>) -> Option<Entry> {
        let before = self.writes.remove(&key);
        self.bytes -= before.as_ref().map_or(0, |(_, size)| *size);
        self.bytes += entry.as_ref().map_or(0, |(_, size)| *size);
        self.writes.extend(entry.map(|entry| (key, entry)));
        before
    }

    /// A long list of steps is stored once, in pieces, so that the job's own record stays small.
    fn store_long_steps(&mut self, job: &mut Job) {
        let stored = self.state.jobs.get(job.id).filter(|stored| stored.steps == job.steps);
        job.step_pieces = stored.map(|stored| stored.step_pieces.clone()).unwrap_or_default();
        let piece_bytes = self.budget.bytes / 8;
        if stored.is_none() && size_of(&job.steps) > piece_bytes {
            let first = self.head.pieces;
            for piece in pieces_of(&job.steps, piece_bytes) {
                self.put(Key::Request(self.head.pieces), Record::Request(piece));
                self.head.pieces += 1;
            }
            job.step_pieces = first..self.head.pieces;
        }
        if !job.step_pieces.is_empty() {
            job.steps = Vec::new();
        }
    }

    /// Cuts a request into pieces that each fit a transaction beside others.
    pub fn pieces_of_request(&self, request: &impl serde::Serialize) -> Vec<String> {
        pieces_of(request, self.budget.bytes / 5)
    }

    /// Changes an instance, on top of what this transaction already does to it.
    pub fn amend(&mut self, id: &InstanceId, change: impl FnOnce(&mut Instance)) {
        let key = Key::Instance(id.clone());
        let mut instance = match self.writes.get(&key) {
            Some((Some(Record::Instance(instance)), _)) => instance.clone(),
            Some(_) => return,
            None => self.state.instances.get(id).cloned().unwrap_or_default(),
        };
        change(&mut instance);
        self.put(key, Record::Instance(instance));
    }

    pub fn next_epoch(&mut self) -> Epoch {
        self.head.epoch.0 += 1;
        self.head.epoch
    }

    pub fn next_serial(&mut self) -> Serial {
        Serial(self.next_epoch().0)
    }

    /// Draws a round that has an epoch for each of so many instances.
    pub fn next_probe_round(&mut self, instances: usize) -> ProbeRound {
        let round = ProbeRound(self.next_epoch().0);
        self.head.epoch.0 += instances as u64 - 1;
        round
    }

    pub fn event(
        &mut self,
        kind: EventKind,
        host: Option<&HostName>,
        services: Vec<ServiceName>,
        text: String,
    ) {
        self.head.event += 1;
        let id = self.head.event;
        let time = self.wall;
        let host = host.cloned();
        self.put(Key::Event(id), Record::Event(Event { id, time, kind, host, services, text }));
    }

    /// Stores an incident under its id, or with none under the next.
    pub fn put_incident(&mut self, id: Option<u64>, incident: Incident) {
        let written = self.writes.range(Key::Incident(0)..=Key::Incident(u64::MAX)).next_back();
        let written = if let Some((Key::Incident(id), _)) = written { *id } else { 0 };
        let id = id.unwrap_or_else(|| written.max(self.state.incidents.last_id()) + 1);
        self.services.insert(incident.service.clone());
        self.put(Key::Incident(id), Record::Incident(Incident { id, ..incident }.into()));
    }

    /// Records an event about a host, which also appears in the events of the services granted to
    /// it.
    pub fn host_event(&mut self, kind: EventKind, host: &HostName, text: String) {
        let services: BTreeSet<_> =
            self.state.grants_on(host).map(|(id, _)| id.service.clone()).collect();
        self.event(kind, Some(host), services.into_iter().take(200).collect(), text);
    }

    pub fn finish(mut self) -> Changeset {
        // The head may have been put only to make the transaction non-empty.
        self.writes.remove(&Key::Head);
        let records = self.writes.iter().map(|(key, (record, _))| (key, record.as_ref()));
        let broken = invariants::broken_by(self.state, &self.head, records);
        assert_eq!(broken, None, "a write would break an invariant");
        let writes = self.writes.into_iter().map(|(key, (record, size))| ((key, record), size));
        Changeset { head: self.head, writes: writes.collect() }
    }
}

fn pieces_of(value: &impl serde::Serialize, bytes: usize) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut rest = &*serde_json::to_string(value).unwrap_or_default();
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(bytes));
        pieces.push(piece.to_owned());
        rest = after;
    }
    pieces
}

impl TxnBuilder<'_> {
    pub(crate) fn config_changed<'a>(
        &mut self,
        job: &Job,
        specs: impl Iterator<Item = &'a SpecId> + Clone,
    ) {
        let services = specs.clone().filter_map(SpecId::service).take(200).cloned().collect();
        if specs.clone().next().is_some() {
            self.event(
                EventKind::ConfigChanged,
                None,
                services,
                format!("{} changed {}", job.who, listed(specs)),
            );
        }
    }
}
