//! Freezes and thaws, by command or when a freeze has run its time.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{Freeze, HostState, InstanceId, Scope};
use jiff::Timestamp;

use crate::commit::Draft;
use crate::effect::Effect;
use crate::protocol::{Grant, Intent, Key, Moment, Probe, Record, Turn};
use crate::snapshot::World;

pub fn freeze(scope: &Scope, freeze: Freeze, draft: &mut Draft<'_>) {
    draft.put(Key::Freeze(scope.clone()), Record::Freeze(freeze));
}

/// Whether a lease could still stop something that the freeze covers, on a host that is up.
pub fn is_still_leased(world: World<'_>, scope: &Scope) -> bool {
    let specs = &world.view.specs;
    let is_covered = |id: &InstanceId| match scope {
        Scope::Cluster => true,
        Scope::Service(service) => id.service == *service,
        Scope::Instance(instance) => id == instance,
        Scope::Host(_) => false,
    };
    let is_leased = |id: &InstanceId, grant: &Grant| {
        let seen = world.seen(&grant.host, grant.epoch).filter(|seen| seen.ending.is_none());
        seen.is_some_and(|seen| seen.guarded.is_some() || grant.terms.lease.is_some())
            && grant.stop.is_none()
            && world.state(&grant.host) == HostState::Up
            // A grant that no longer matches its spec keeps its terms until it stops.
            && specs.services.get(&id.service).is_some_and(|spec| {
                world.terms(specs, spec, &grant.actor(id), &grant.host).takeover.is_some()
            })
    };
    let mut covered = world.view.instances.iter().filter(|(id, _)| is_covered(id));
    covered.any(|(id, instance)| instance.grant.as_ref().is_some_and(|grant| is_leased(id, grant)))
}

/// Anything may have been started by hand meanwhile, so probes are due again.
pub fn thaw(world: World<'_>, scope: &Scope, draft: &mut Draft<'_>) {
    let is_older =
        matches!(scope, Scope::Service(service) if world.view.intent(service).frozen.is_some());
    if !(is_older || world.view.freezes.contains_key(scope)) {
        return;
    }
    draft.write(Key::Freeze(scope.clone()), None);
    let Some(service) = scope.service() else { return draft.head.thawed = draft.next_epoch() };
    let intent = world.view.intent(service).clone();
    let intent =
        Intent { frozen: intent.frozen.filter(|_| !is_older), probe: Probe::Due, ..intent };
    draft.put(Key::Service(service.clone()), Record::Service(intent));
}

#[derive(Default)]
pub struct Thawer {
    /// Each expiry is read off the wall clock once, so a later step of that clock ends no freeze.
    deadlines: BTreeMap<(Scope, Timestamp), Moment>,
}

impl Thawer {
    pub fn advance(&mut self, turn: &mut Turn<Effect>, world: World<'_>, draft: &mut Draft<'_>) {
        let freezes = &world.view.freezes;
        self.deadlines.retain(|(scope, until), _| {
            freezes.get(scope).is_some_and(|it| it.until == Some(*until))
        });
        for (scope, until) in freezes.iter().filter_map(|(scope, it)| Some((scope, it.until?))) {
            let left = Duration::try_from(until.duration_since(turn.wall)).unwrap_or_default();
            let deadline = *self.deadlines.entry((scope.clone(), until)).or_insert(turn.now + left);
            if turn.reached(deadline) && draft.is_empty() {
                thaw(world, scope, draft);
                let services = scope.service().into_iter().cloned().collect();
                draft.event(
                    "freeze.expired",
                    None,
                    services,
                    format!("the freeze of {scope} has run out"),
                );
            }
        }
    }
}
