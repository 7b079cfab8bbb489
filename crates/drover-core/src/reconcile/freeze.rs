//! Freezes and thaws, by command or when a freeze expires.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{EventKind, Freeze, HostState, InstanceId, Scope};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::commit::TxnBuilder;
use crate::effect::Effect;
use crate::protocol::{Grant, Key, Moment, Probe, Record, ServiceState, Turn};
use crate::snapshot::Snapshot;

pub fn freeze(scope: &Scope, freeze: Freeze, txn: &mut TxnBuilder<'_>) {
    txn.put(Key::Freeze(scope.clone()), Record::Freeze(freeze));
}

/// Whether a lease could still stop something that the freeze covers, on a host that is up.
pub fn is_still_leased(snapshot: Snapshot<'_>, scope: &Scope) -> bool {
    let specs = &snapshot.state.specs;
    let is_covered = |id: &InstanceId| match scope {
        Scope::Cluster => true,
        Scope::Service(service) => id.service == *service,
        Scope::Instance(instance) => id == instance,
        Scope::Host(_) => false,
    };
    let is_leased = |id: &InstanceId, grant: &Grant| {
        let seen = snapshot.seen(&grant.host, grant.epoch).filter(|seen| seen.ending.is_none());
        seen.is_some_and(|seen| seen.guarded.is_some() || grant.resolved.lease.is_some())
            && !grant.is_stopping()
            && snapshot.host_state(&grant.host) == HostState::Up
            // A grant that no longer matches its spec keeps its lease until it stops.
            && specs.services.get(&id.service).is_some_and(|spec| {
                snapshot.resolved(specs, spec, &grant.actor(id), &grant.host).takeover.is_some()
            })
    };
    let mut covered = snapshot.state.instances.iter().filter(|(id, _)| is_covered(id));
    covered.any(|(id, instance)| instance.grant.as_ref().is_some_and(|grant| is_leased(id, grant)))
}

/// Ends a freeze and makes probes due again, as anything may have been started by hand meanwhile.
pub fn thaw(snapshot: Snapshot<'_>, scope: &Scope, txn: &mut TxnBuilder<'_>) {
    if !snapshot.state.freezes.contains_key(scope) {
        return;
    }
    txn.write(Key::Freeze(scope.clone()), None);
    let Some(service) = scope.service() else { return txn.head.thawed = txn.next_epoch() };
    let service_state = snapshot.state.service_state(service).clone();
    let service_state = ServiceState { probe: Probe::Due, ..service_state };
    txn.put(Key::Service(service.clone()), Record::Service(service_state));
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Thawer {
    /// Each expiry is read off the wall clock once, so a later step of that clock ends no freeze.
    #[serde(with = "crate::protocol::pairs")]
    deadlines: BTreeMap<(Scope, Timestamp), Moment>,
}

impl Thawer {
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
    ) {
        let freezes = &snapshot.state.freezes;
        self.deadlines.retain(|(scope, until), _| {
            freezes.get(scope).is_some_and(|freeze| freeze.until == Some(*until))
        });
        for (scope, until) in
            freezes.iter().filter_map(|(scope, freeze)| Some((scope, freeze.until?)))
        {
            let left = Duration::try_from(until.duration_since(turn.wall)).unwrap_or_default();
            let deadline = *self.deadlines.entry((scope.clone(), until)).or_insert(turn.now + left);
            if turn.reached(deadline) && txn.is_empty() {
                thaw(snapshot, scope, txn);
                let services = scope.service().into_iter().cloned().collect();
                txn.event(
                    EventKind::FreezeExpired,
                    None,
                    services,
                    format!("the freeze of {scope} has run out"),
                );
            }
        }
    }
}
