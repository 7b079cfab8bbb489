//! The steps that take all work off a host, and that let it take work again.

use drover_model::{Boot, HostName, HostState, Job, Step, listed};

use super::catch_up;
use super::runner::Work;
use super::steering::cancelled;
use super::waiting::{Progress, await_hand_over};
use crate::commit::Draft;
use crate::protocol::{Key, Member, Record};
use crate::snapshot::World;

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
            && matches!(job.step(), Some(Step::HandOver { host: its, .. }) if its == host)
    };
    for job in world.view.jobs.running().filter(hands_over) {
        draft.put(Key::Job(job.id), Record::Job(cancelled(job, format!("{host} was {how}"))));
    }
}

/// `boot` is the one that is about to end, if the hand-over is for a shutdown.
pub(super) fn hand_over(work: &mut Work<'_, '_>, host: &HostName, boot: Option<&Boot>) -> Progress {
    let (world, view) = (work.world, work.world.view);
    let heard = world.hearing.boot(host);
    let is_later_boot = boot.is_some() && heard.is_some() && heard != boot;
    if is_later_boot && world.state(host) == HostState::Up {
        work.note(false, format!("{host} has rebooted, and has nothing left to hand over"));
        return Progress::Done;
    }
    tell_what_is_left(work, host);
    let has_work = || view.grants_on(host).any(|(_, grant)| Some(&grant.boot) == heard);
    let is_due = if boot.is_some() { heard == boot } else { has_work() };
    if view.host(host).is_some() && !view.is_leaving(host) && is_due {
        mark_leaving(world, host, work.draft);
        return Progress::Waiting;
    }
    catch_up::put_off_visit(work, host).unwrap_or_else(|| await_hand_over(world, host))
}

/// Notes what is left on a host that was set aside, whenever that has halved.
fn tell_what_is_left(work: &mut Work<'_, '_>, host: &HostName) {
    let left: Vec<_> = work.world.view.grants_on(host).map(|(id, _)| id).collect();
    let topic = format!("left {:?}", left.len().checked_ilog2());
    if work.world.view.aside(host).is_some() && !left.is_empty() && !work.is_settled(&topic) {
        work.settle(topic);
        work.note(false, format!("{} left on {host}: {}", left.len(), listed(&left)));
    }
}
