//! The steps that take all work off a host, and that let it take work again.

use drover_model::*;

use super::runner::Work;
use super::steering::cancelled;
use super::waiting::{Progress, await_hand_over};
use crate::control::draft::Draft;
use crate::control::world::World;
use crate::record::{Key, Member, Record};

pub fn readmit(world: World<'_>, host: &HostName, draft: &mut Draft<'_>) -> Progress {
    if world.view.members.get(host).is_some_and(|it| it.leaving.is_some()) {
        let member = Member { leaving: None, ..world.view.members[host].clone() };
        draft.put(Key::Member(host.clone()), Record::Member(member));
    }
    Progress::Done
}

pub fn mark_leaving(world: World<'_>, host: &HostName, draft: &mut Draft<'_>) {
    let leaving = world.hearing.contacts.get(host).and_then(|contact| contact.boot.clone());
    draft.put(
        Key::Member(host.clone()),
        Record::Member(Member { leaving, ..world.view.members[host].clone() }),
    );
    draft.host_event("host.leaving", host, format!("{host} hands its services over"));
}

/// One that is still at work would only begin again.
pub fn end_hand_overs(world: World<'_>, host: &HostName, how: &str, draft: &mut Draft<'_>) {
    let hands_over = |job: &&Job| {
        job.ending.is_none()
            && matches!(job.step(), Some(Step::HandOver { host: its }) if its == host)
    };
    for job in world.view.jobs.running().filter(hands_over) {
        draft.put(Key::Job(job.id), Record::Job(cancelled(job, format!("{host} was {how}"))));
    }
}

impl Work<'_, '_> {
    pub(super) fn hand_over(&mut self, host: &HostName) -> Progress {
        let (world, view) = (self.world, self.world.view);
        let boot = world.hearing.contacts.get(host).and_then(|contact| contact.boot.as_ref());
        self.tell_what_is_left(host);
        if view.host(host).is_some()
            && !view.is_leaving(host)
            && view.grants_on(host).any(|(_, it)| Some(&it.boot) == boot)
        {
            mark_leaving(world, host, self.draft);
            return Progress::Waiting;
        }
        self.put_off_visit(host).unwrap_or_else(|| await_hand_over(world, host))
    }

    /// Notes what is left on a host that was set aside, whenever that has halved.
    fn tell_what_is_left(&mut self, host: &HostName) {
        let left: Vec<_> = self.world.view.grants_on(host).map(|(id, _)| id).collect();
        let topic = format!("left {:?}", left.len().checked_ilog2());
        if self.world.view.aside(host).is_some() && !left.is_empty() && !self.is_settled(&topic) {
            self.settle(topic);
            self.note(false, format!("{} left on {host}: {}", left.len(), listed(&left)));
        }
    }
}
