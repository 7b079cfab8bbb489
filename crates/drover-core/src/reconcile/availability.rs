//! Says how many instances of a service may stop now for planned work.

use drover_model::{HostName, InstanceId, Part, Service};

use super::context::Situation;
use crate::protocol::Reason;

impl Situation<'_> {
    /// How many more instances may stop now, and why no more may.
    pub(crate) fn spare(&self, spec: &Service) -> (usize, String) {
        let (world, view) = (self.world, self.world.view);
        let instances =
            || view.instances_of(self.name).filter(|(id, its)| self.spec_for(id, its).is_some());
        let grants = || instances().filter_map(|(_, its)| its.grant.as_ref());
        let up = grants()
            .filter(|it| world.serves(it) && !it.restart && !view.is_leaving(&it.host))
            .count();
        let count =
            instances().filter(|(_, its)| its.grant.is_some() || its.booking.is_some()).count();
        let (floor, down) = (spec.floor(count), instances().count() - up);
        match spec.rollout.max_unavailable.map(|most| (most as usize).saturating_sub(down)) {
            Some(spare) if spare < up.saturating_sub(floor) => (
                spare,
                format!("{} has {down} down, and its max_unavailable allows no more", self.name),
            ),
            _ => (
                up.saturating_sub(floor),
                format!("{} has {up} up, and its minimum is {floor}", self.name),
            ),
        }
    }

    /// An instance that is on its way up or down. A batch begins only when none is.
    pub(crate) fn unsettled(&self) -> Option<String> {
        let (id, reason) = self.in_motion().next()?;
        Some(format!("{id} has not settled: {reason}"))
    }

    pub(crate) fn in_motion(&self) -> impl Iterator<Item = (InstanceId, Reason)> {
        let instances = self.instances().into_iter().filter(|(id, _)| id.part == Part::Main);
        instances.filter_map(|(id, its)| {
            let reason = self.decide(&id, its).reason;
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
    pub(crate) fn has_other_host(&self, id: &InstanceId, host: &HostName) -> bool {
        let books = &self.world.view.books;
        let is_free =
            self.spec.is_some_and(|spec| self.can_move(id, spec)) && !self.holds_current_copy(id);
        let others = books
            .fleet
            .slot(id)
            .filter(|_| is_free)
            .into_iter()
            .flat_map(|slot| books.room_to_move(slot).live(self.world).vacancies());
        others.map(|other| books.fleet.host_name(other)).any(|other| other != host)
    }
}
