//! How a running instance differs from what its spec now asks.

use drover_model::{InstanceId, Part};

use super::context::ServiceContext;
use crate::protocol::{Disruption, Grant};

/// What an instance must do to catch up with its spec.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lag {
    Reload,
    /// The primary's resources restart, while the replica keeps running.
    Primary,
    Restart,
    /// The instance restarts so that the standby resources beneath it can restart.
    Standby,
}

/// Whether the instance stays on its host: it is not stopping, moving or surplus.
pub fn stays(context: &ServiceContext<'_>, id: &InstanceId, grant: &Grant) -> bool {
    let state = context.snapshot.state;
    !grant.is_stopping()
        && !state.moving.contains(id)
        && !state.is_leaving(&grant.host)
        && context.spec_for(id, &state.instances[id]).is_some()
}

/// How a `Part::Main` instance lags, counting the primary and standby parts on its host.
pub fn lag(context: &ServiceContext<'_>, id: &InstanceId, grant: &Grant) -> Option<Lag> {
    let snapshot = context.snapshot;
    let spec = context.spec.filter(|_| stays(context, id, grant))?;
    let of = |(id, grant): (&InstanceId, &Grant)| {
        let due = snapshot.resolved(&snapshot.state.specs, spec, &grant.actor(id), &grant.host);
        Some(grant.resolved.disruption(&due)).filter(|disruption| {
            !grant.is_stopping() && *disruption != Disruption::Reload(Vec::new())
        })
    };
    let beside = |part| snapshot.state.grant_at(context.name, part, &grant.host).and_then(of);
    match (beside(Part::Standby), of((id, grant)), beside(Part::Primary)) {
        (Some(Disruption::Restart), ..) => Some(Lag::Standby),
        (_, Some(Disruption::Restart), _) => Some(Lag::Restart),
        (.., Some(Disruption::Restart)) => Some(Lag::Primary),
        (_, own, primary) => own.or(primary).map(|_| Lag::Reload),
    }
}
