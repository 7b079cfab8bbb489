//! Sends each agent the changes to its orders, and all of them again if it misses one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{Epoch, HostName, ServiceName};
use rustc_hash::FxHashMap;

use super::orders::{has_indirect_supports, orders_for};
use crate::effect::Effect;
use crate::protocol::{Down, Moment, OrderChanges, Orders, Revision, Turn};
use crate::snapshot::Snapshot;
use crate::state::{Dirty, WorkQueue};

/// The most hosts whose whole orders are computed in one turn.
const SLICE: usize = 32;
/// A host with many orders gets longer to take them, or resending would only slow it further.
const TIME_FOR_AN_ORDER: Duration = Duration::from_micros(100);

#[derive(Clone, Default)]
pub struct Dispatcher {
    /// The hosts where any order may have changed.
    hosts: WorkQueue<HostName>,
    sent: FxHashMap<HostName, Sent>,
}

/// The orders that a host has been sent, as digests: copies would take as much memory as the grants.
#[derive(Clone, Default)]
struct Sent {
    orders: BTreeMap<(ServiceName, Epoch), u64>,
    /// The digest of all that the orders hold for the host as a whole.
    host_wide: u64,
    /// The services whose orders may change with any other service's grant on the host.
    indirect: BTreeSet<ServiceName>,
    revision: Revision,
    at: Moment,
    /// When the host was last sent all of its orders.
    whole_at: Moment,
}

impl Dispatcher {
    pub fn advance(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>, dirty: &Dirty) {
        if dirty.all_hosts {
            self.hosts.sweep = snapshot.state.members.keys().cloned().collect();
        }
        self.hosts.due.extend(dirty.hosts.iter().cloned());
        for (host, services) in &dirty.orders {
            // A part of the orders may be sent only if the rest are up to date.
            let is_stale = self.hosts.due.remove(host) | self.hosts.sweep.remove(host);
            self.update(turn, snapshot, host, Some(services).filter(|_| !is_stale));
        }
        self.hosts.top_up(SLICE);
        for _ in 0..SLICE {
            let Some(host) = self.hosts.due.pop_first() else { break };
            self.update(turn, snapshot, &host, None);
        }
        if !self.hosts.is_empty() {
            turn.wake = turn.now;
        }
    }

    /// Resends orders that the host has not acknowledged. Call at each heartbeat from its daemon.
    pub fn repeat(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>, host: &HostName) {
        let (Some(sent), Some(session), Some(roster)) =
            (self.sent.get(host), snapshot.detector.sessions.get(host), &snapshot.state.roster)
        else {
            return;
        };
        // A host that has missed a change takes no later one, however recently that was sent.
        let since = if session.missed_orders { sent.whole_at } else { sent.at };
        let patience = roster.beat() / 2 + TIME_FOR_AN_ORDER * sent.orders.len() as u32;
        if session.orders < sent.revision && snapshot.now.since(since) >= patience {
            self.sent.remove(host);
            self.update(turn, snapshot, host, None);
        }
    }

    fn update(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        host: &HostName,
        dirty: Option<&BTreeSet<ServiceName>>,
    ) {
        let session = snapshot.detector.sessions.get(host);
        let takes_changes = session.is_some_and(|session| session.format >= OrderChanges::FORMAT);
        let before = self.sent.get(host).filter(|_| takes_changes);
        let since = before.map(|sent| sent.revision);
        // Orders follow from the store alone, so those of this revision have been sent.
        if since == Some(snapshot.state.revision) {
            return;
        }
        let only = before.zip(dirty).map(|(sent, dirty)| sent.affected_by(snapshot, host, dirty));
        let Some(mut orders) = orders_for(snapshot, host, only.as_ref()) else {
            self.sent.remove(host);
            return;
        };

        let is_first = !self.sent.contains_key(host);
        let sent = self.sent.entry(host.clone()).or_default();
        let mut earlier = sent.take_digests(only.as_ref());
        let mut is_news = is_first | sent.note_host_wide(&orders);
        orders.orders.retain(|order| {
            let key = (order.instance.service.clone(), order.epoch);
            let digest = order.digest();
            let has_changed = earlier.remove(&key) != Some(digest);
            if has_indirect_supports(snapshot, host, order) {
                sent.indirect.insert(key.0.clone());
            }
            sent.orders.insert(key, digest);
            is_news |= has_changed;
            has_changed || since.is_none()
        });
        if !is_news && earlier.is_empty() {
            return;
        }
        sent.revision = orders.revision;
        sent.at = snapshot.now;
        if since.is_none() {
            sent.whole_at = snapshot.now;
        }
        let message = if takes_changes {
            let removed = earlier.into_keys().map(|(_, epoch)| epoch).collect();
            Down::OrderChanges(OrderChanges::new(since, orders, removed).into())
        } else {
            Down::Orders(orders.into())
        };
        turn.emit(Effect::ToAgent(host.clone(), message));
    }
}

impl Sent {
    /// The dirty services, and those whose orders on the host may name one of them as a support.
    fn affected_by(
        &self,
        snapshot: Snapshot<'_>,
        host: &HostName,
        dirty: &BTreeSet<ServiceName>,
    ) -> BTreeSet<ServiceName> {
        let dependents = dirty.iter().flat_map(|name| snapshot.state.running_dependents(name));
        let local = dependents.filter(|name| snapshot.state.grants_at(name, host).next().is_some());
        dirty.iter().chain(local).chain(&self.indirect).cloned().collect()
    }

    /// Removes and returns the digests of these services' orders, or of all.
    fn take_digests(
        &mut self,
        only: Option<&BTreeSet<ServiceName>>,
    ) -> BTreeMap<(ServiceName, Epoch), u64> {
        self.indirect.clear();
        let Some(services) = only else { return std::mem::take(&mut self.orders) };
        let mut taken = BTreeMap::new();
        for name in services {
            let keys = (name.clone(), Epoch(0))..=(name.clone(), Epoch(u64::MAX));
            taken.extend(self.orders.extract_if(keys, |_, _| true));
        }
        taken
    }

    /// Returns whether the roster, the calls or the checks have changed.
    fn note_host_wide(&mut self, orders: &Orders) -> bool {
        let content = serde_json::to_vec(&(&orders.roster, &orders.calls, &orders.checks))
            .unwrap_or_default();
        let digest = drover_model::digest(&content);
        std::mem::replace(&mut self.host_wide, digest) != digest
    }
}
