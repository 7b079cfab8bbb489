//! How a running instance differs from what its spec now asks.

use drover_model::{InstanceId, Part};

use super::context::Situation;
use crate::protocol::{Disruption, Grant};

/// What it takes to catch up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lag {
    Reload,
    /// What follows its promotion restarts, and its replica goes on.
    Primary,
    Restart,
    /// It restarts so that the standby resources beneath it can.
    Standby,
}

/// Whether nothing else is about to take it off its host.
pub(crate) fn stays(situation: &Situation<'_>, id: &InstanceId, grant: &Grant) -> bool {
    let view = situation.world.view;
    grant.stop.is_none()
        && !view.moving.contains(id)
        && !view.is_leaving(&grant.host)
        && situation.spec_for(id, &view.instances[id]).is_some()
}

/// For an instance proper, with the other parts on its host.
pub(crate) fn lag(situation: &Situation<'_>, id: &InstanceId, grant: &Grant) -> Option<Lag> {
    let (world, spec) = (situation.world, situation.spec.filter(|_| stays(situation, id, grant))?);
    let of = |(id, it): (&InstanceId, &Grant)| {
        let due = world.terms(&world.view.specs, spec, &it.actor(id), &it.host);
        Some(it.terms.disruption(&due))
            .filter(|its| it.stop.is_none() && *its != Disruption::Reload(Vec::new()))
    };
    let beside = |part| world.view.grant_at(situation.name, part, &grant.host).and_then(of);
    match (beside(Part::Standby), of((id, grant)), beside(Part::Primary)) {
        (Some(Disruption::Restart), ..) => Some(Lag::Standby),
        (_, Some(Disruption::Restart), _) => Some(Lag::Restart),
        (.., Some(Disruption::Restart)) => Some(Lag::Primary),
        (_, own, primary) => own.or(primary).map(|_| Lag::Reload),
    }
}
