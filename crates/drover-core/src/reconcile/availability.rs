//! Says how many instances of a service may stop now for planned work.

use drover_model::{HostName, InstanceId, Part, Service};

use super::context::Situation;
use super::decide;
use super::primary;
use crate::protocol::Reason;

/// How many more instances may stop now, and why no more may.
pub(crate) fn spare(situation: &Situation<'_>, spec: &Service) -> (usize, String) {
    let (world, view) = (situation.world, situation.world.view);
    let instances = || {
        view.instances_of(situation.name).filter(|(id, its)| situation.spec_for(id, its).is_some())
    };
    let grants = || instances().filter_map(|(_, its)| its.grant.as_ref());
    let up =
        grants().filter(|it| world.serves(it) && !it.restart && !view.is_leaving(&it.host)).count();
    let count = instances().filter(|(_, its)| its.grant.is_some() || its.booking.is_some()).count();
    let (floor, down) = (spec.floor(count), instances().count() - up);
    match spec.rollout.max_unavailable.map(|most| (most as usize).saturating_sub(down)) {
        Some(spare) if spare < up.saturating_sub(floor) => (
            spare,
            format!("{} has {down} down, and its max_unavailable allows no more", situation.name),
        ),
        _ => (
            up.saturating_sub(floor),
            format!("{} has {up} up, and its minimum is {floor}", situation.name),
        ),
    }
}

/// An instance that is on its way up or down. A batch begins only when none is.
pub(crate) fn unsettled(situation: &Situation<'_>) -> Option<String> {
    let (id, reason) = in_motion(situation).next()?;
    Some(format!("{id} has not settled: {reason}"))
}

pub(crate) fn in_motion(situation: &Situation<'_>) -> impl Iterator<Item = (InstanceId, Reason)> {
    let instances = situation.instances().into_iter().filter(|(id, _)| id.part == Part::Main);
    instances.filter_map(|(id, its)| {
        let reason = decide::decide(situation, &id, its).reason;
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
pub(crate) fn has_other_host(situation: &Situation<'_>, id: &InstanceId, host: &HostName) -> bool {
    let books = &situation.world.view.books;
    let is_free = situation.spec.is_some_and(|spec| decide::can_move(situation, id, spec))
        && !primary::holds_current_copy(situation, id);
    let others = books
        .fleet
        .slot(id)
        .filter(|_| is_free)
        .into_iter()
        .flat_map(|slot| books.room_to_move(slot).live(situation.world).vacancies());
    others.map(|other| books.fleet.host_name(other)).any(|other| other != host)
}
