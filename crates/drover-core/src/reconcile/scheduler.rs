//! Asks for placement searches, and stores the assignments that they find.
//!
//! Invariant: an answer is rechecked whole against the current allocations, and nothing else is
//! assigned until all of it is stored. So two answers never take the same capacity.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Bound, Range};

use drover_model::{Error, HostName, InstanceId, ServiceName};
use serde::{Deserialize, Serialize};

use crate::commit::TxnBuilder;
use crate::effect::{Effect, Ticket};
use crate::protocol::{Instance, Key, Record, Turn};
use crate::schedule::{Aim, Found, Search, Wants};
use crate::snapshot::Snapshot;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scheduler {
    /// The instances that want another host, or a first one.
    pub unplaced: BTreeSet<InstanceId>,
    asked: Option<(Ticket, BTreeSet<InstanceId>)>,
    /// The answers that are yet to be stored.
    proposed: VecDeque<Found>,
    /// Whether the first proposal has passed its recheck.
    checked: bool,
    /// The promise that is being kept, and the last of its assignments that is known to be stored.
    promise: Option<(Range<u64>, InstanceId)>,
}

impl Scheduler {
    pub fn is_idle(&self) -> bool {
        self.asked.is_none() && !self.is_storing()
    }

    /// Whether the answer of a search is yet to be stored.
    pub fn is_storing(&self) -> bool {
        !self.proposed.is_empty()
    }

    /// Whether the instances' records hold every assignment that has been made.
    pub fn is_settled(&self, snapshot: Snapshot<'_>) -> bool {
        !self.is_storing() && snapshot.state.head.promised.is_empty()
    }

    /// Copies the assignments that an accepted change of specs has promised to the instances'
    /// records. One is kept even if its host has become unusable, which recovery then handles.
    pub fn keep_promise(&mut self, snapshot: Snapshot<'_>, txn: &mut TxnBuilder<'_>) {
        let state = snapshot.state;
        self.promise.take_if(|(chunks, _)| *chunks != state.head.promised);
        let from =
            self.promise.as_ref().map_or(Bound::Unbounded, |(_, id)| Bound::Excluded(id.clone()));
        let mut is_all_stored = true;
        for (id, host) in state.promised.range((from, Bound::Unbounded)) {
            let stored =
                state.instances.get(id).and_then(|instance| instance.assigned_host.as_ref());
            if stored == host.as_ref() {
                if is_all_stored {
                    self.promise = Some((state.head.promised.clone(), id.clone()));
                }
                continue;
            } else if txn.is_full() {
                return;
            }
            is_all_stored = false;
            txn.amend(id, |instance| *instance = assigned(instance.clone(), host.clone()));
        }
        self.unplaced.retain(|id| !state.promised.contains_key(id));
        txn.head.promised = 0..0;
        txn.put(Key::Head, Record::Head(txn.head.clone()));
    }

    fn propose(&mut self, found: Found) {
        self.unplaced.retain(|id| !found.assignments.contains_key(id));
        if !(found.assignments.is_empty() && found.refused.is_empty()) {
            self.proposed.push_back(found);
        }
    }

    pub fn is_waiting_for(&self, ticket: Ticket) -> bool {
        self.asked.as_ref().is_some_and(|(asked, _)| *asked == ticket)
    }

    pub fn placed(&mut self, answer: Result<Found, Error>) {
        let asked = self.asked.take().map(|(_, instances)| instances).unwrap_or_default();
        self.propose(answer.unwrap_or_else(|error| {
            let refused = asked.into_iter().map(|id| (id, error.to_string())).collect();
            Found { refused, ..Found::default() }
        }));
    }

    pub fn ask(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>, tickets: &mut Ticket) {
        if self.asked.is_some() || self.is_storing() || self.unplaced.is_empty() {
            return;
        }
        let mut unplaced = std::mem::take(&mut self.unplaced);
        unplaced.retain(|id| !snapshot.state.promised.contains_key(id));
        let allocations = snapshot.allocations();
        let want = |id: &InstanceId| {
            let spec = snapshot
                .state
                .specs
                .own_service(&id.service)
                .filter(|service| !service.is_surplus(id.number))?;
            let stay = snapshot.state.instances.get(id).and_then(|instance| {
                let host = instance.assigned_host.as_ref()?;
                let grant = instance.grant.as_ref();
                let may_stay = if grant.is_some_and(|grant| grant.host == *host) {
                    !snapshot.detector.lost.contains(host)
                        && !snapshot.state.is_leaving(host)
                        && grant.is_some_and(|grant| snapshot.exhaustion(id, grant).is_none())
                } else {
                    snapshot.may_start_on(spec, host)
                };
                let is_supported = snapshot.feasibility(spec).failed_requirement(host).is_none();
                allocations.spec_index.host(host).filter(|_| may_stay && is_supported)
            });
            Some((allocations.spec_index.slot(id)?, stay))
        };
        let wants: Wants = unplaced.iter().filter_map(want).collect();
        *tickets += 1;
        self.asked = Some((*tickets, unplaced));
        turn.emit(Effect::Place {
            ticket: *tickets,
            search: Search { allocations, wants, aim: Aim::Recover }.into(),
        });
    }

    /// Stores the proposals that still hold, and marks their services dirty whether they hold or
    /// not.
    pub fn store(
        &mut self,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        dirty: &mut BTreeSet<ServiceName>,
    ) {
        let stored = |id: &InstanceId| snapshot.state.instances.get(id);
        while let Some(Found { assignments, refused }) = self.proposed.front_mut() {
            // A promised host stands. The recheck says whether the rest of the answer holds without it.
            let is_free = |id: &InstanceId| !snapshot.state.promised.contains_key(id);
            assignments.retain(|id, _| is_free(id));
            refused.retain(|id, _| is_free(id));
            if !std::mem::replace(&mut self.checked, true) {
                dirty.extend(assignments.keys().map(|id| id.service.clone()));
                if snapshot.allocations().take(assignments).is_err() {
                    dirty.extend(std::mem::take(refused).into_keys().map(|id| id.service));
                    assignments.clear();
                }
            }
            let is_assigned = |(id, host): &(&InstanceId, &Option<_>)| {
                stored(id).and_then(|instance| instance.assigned_host.as_ref()) == host.as_ref()
            };
            // Assignments are stored in order, so dropping the stored ones avoids rescanning them.
            while assignments.first_key_value().as_ref().is_some_and(is_assigned) {
                assignments.pop_first();
            }
            refused.retain(|id, why| {
                stored(id).is_none_or(|instance| instance.refused.as_ref() != Some(why))
            });
            let before = |id| stored(id).cloned().unwrap_or_default();
            let unstored = assignments.iter().filter(|entry| !is_assigned(entry));
            let unstored = unstored.map(|(id, host)| (id, assigned(before(id), host.clone())));
            let told = refused
                .iter()
                .map(|(id, why)| (id, Instance { refused: Some(why.clone()), ..before(id) }));
            for (id, instance) in unstored.chain(told) {
                if txn.is_full() {
                    return;
                }
                txn.put(Key::Instance(id.clone()), Record::Instance(instance));
            }
            if !(assignments.is_empty() && refused.is_empty()) {
                return;
            }
            self.proposed.pop_front();
            self.checked = false;
        }
    }
}

fn assigned(instance: Instance, host: Option<HostName>) -> Instance {
    Instance { assigned_host: host, told: None, refused: None, ..instance }
}
