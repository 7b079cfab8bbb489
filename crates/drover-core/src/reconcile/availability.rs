//! Says how many instances of a service may stop now for planned work.

use drover_model::{HostName, InstanceId, Part, Service};

use super::context::ServiceContext;
use super::{decide, primary};
use crate::protocol::Reason;

/// Returns how many more instances may stop now, and a message that names the limit.
pub fn spare(context: &ServiceContext<'_>, spec: &Service) -> (usize, String) {
    let snapshot = context.snapshot;
    let state = context.snapshot.state;
    let instances = || {
        state
            .instances_of(context.name)
            .filter(|(id, instance)| context.spec_for(id, instance).is_some())
    };
    let grants = || instances().filter_map(|(_, instance)| instance.grant.as_ref());
    let up = grants()
        .filter(|grant| {
            snapshot.serves(grant) && !grant.is_to_restart() && !state.is_leaving(&grant.host)
        })
        .count();
    let count = instances()
        .filter(|(_, instance)| instance.grant.is_some() || instance.assigned_host.is_some())
        .count();
    let floor = spec.floor(count);
    let down = instances().count() - up;
    match spec.rollout.max_unavailable.map(|most| (most as usize).saturating_sub(down)) {
        Some(spare) if spare < up.saturating_sub(floor) => (
            spare,
            format!("{} has {down} down, and its max_unavailable allows no more", context.name),
        ),
        _ => (
            up.saturating_sub(floor),
            format!("{} has {up} up, and its minimum is {floor}", context.name),
        ),
    }
}

/// Describes an instance that is still starting or stopping. A batch begins only when none is.
pub fn unsettled(context: &ServiceContext<'_>) -> Option<String> {
    let (id, reason) = in_motion(context).next()?;
    Some(format!("{id} has not settled: {reason}"))
}

pub fn in_motion(context: &ServiceContext<'_>) -> impl Iterator<Item = (InstanceId, Reason)> {
    let instances = context.instances().into_iter().filter(|(id, _)| id.part == Part::Main);
    instances.filter_map(|(id, instance)| {
        let reason = decide::decide(context, &id, instance).reason;
        let is_moving = matches!(
            reason,
            Reason::Placing
                | Reason::Probing(_)
                | Reason::AwaitsTurn
                | Reason::Starting(_)
                | Reason::Stopping(..)
                | Reason::Released(..)
                | Reason::Notifying(_)
        );
        is_moving.then_some((id, reason))
    })
}

/// Whether the instance would find another host if this one handed it over.
pub fn has_other_host(context: &ServiceContext<'_>, id: &InstanceId, host: &HostName) -> bool {
    let allocations = &context.snapshot.state.allocations;
    let is_free = context.spec.is_some_and(|spec| decide::can_move(context, id, spec))
        && !primary::holds_current_copy(context, id);
    let others =
        allocations.spec_index.slot(id).filter(|_| is_free).into_iter().flat_map(|slot| {
            allocations.feasibility_of_move(slot).live(context.snapshot).vacancies()
        });
    others.map(|other| allocations.spec_index.host_name(other)).any(|other| other != host)
}
