//! Reboots hosts or runs a command on them, as many at once as can be down together.
//!
//! A *tour* submits one *visit* for each host. A visit takes whichever of the fit hosts is free.

use drover_model::{
    Answer, Boot, Failure, HostName, HostState, Job, JobState, Operation, Request, Severity, Stage,
    Step, Visit,
};

use super::calls::{Collected, account};
use super::catch_up;
use super::catch_up::was_put_off;
use super::gates;
use super::hand_over::mark_leaving;
use super::hooks;
use super::hooks::invocation;
use super::runner::Work;
use super::steps::outcome_of;
use super::waiting::Progress;
use crate::ops::obstacle;
use crate::state::OWN;

const CHOICES: usize = 20;

fn visits(work: &Work<'_, '_>) -> Vec<Job> {
    let children = work.world.view.jobs.children(work.job.id);
    let brief = |it: &Job| Job { log: Vec::new(), ..it.clone() };
    children
        .filter(|it| {
            it.key.starts_with(OWN)
                && !was_put_off(it)
                && !(it.state == JobState::Done && work.is_settled(&it.subject))
        })
        .map(brief)
        .collect()
}

pub(super) fn tour(work: &mut Work<'_, '_>, hosts: &[HostName], visit: &Visit) -> Progress {
    let (world, mut active) = (work.world, Vec::new());
    for child in visits(work) {
        match outcome_of(&child) {
            _ if !child.state.has_ended() => active.push(child),
            Progress::Done => {
                work.settle(&child.subject);
                let done = work.job.work.settled.len();
                work.note(
                    false,
                    format!(
                        "{} is done, by job {}; {} to go",
                        child.subject,
                        child.id,
                        hosts.len().saturating_sub(done)
                    ),
                );
            }
            failed => return failed,
        }
    }
    // The next host is judged by how things stand once the last has handed over.
    let is_leaving = |it: &Job| {
        it.stage != Stage::Working
            || matches!(it.step(), Some(Step::Gate { .. } | Step::HandOver { .. }))
    };
    if active.len() >= visit.batch as usize || active.iter().any(is_leaving) || work.is_paused() {
        work.unblock("the next host");
        return Progress::Waiting;
    }
    let domain = |host: &HostName| visit.by.as_ref().map(|level| world.domain(host, level));
    let busy: Vec<HostName> = active.iter().filter_map(|it| it.subject.parse().ok()).collect();
    let mut left: Vec<_> =
        hosts.iter().filter(|it| !work.is_settled(it.as_str()) && !busy.contains(it)).collect();
    // So that the cluster has one election.
    left.sort_by_key(|it| **it == world.hearing.me);
    let mut fit = left.iter().filter(|it| {
        busy.iter().all(|other| domain(other) == domain(it))
            && obstacle(world, it, visit, false).is_none()
    });
    match (fit.next(), left.first()) {
        (Some(first), _) => {
            let others = fit
                .take(CHOICES)
                .filter(|it| ***it != world.hearing.me && domain(it) == domain(first));
            let hosts = [first].into_iter().chain(others).map(|it| (*it).clone()).collect();
            work.submit(Operation::Visit { hosts, visit: visit.clone() });
        }
        _ if !active.is_empty() => {}
        (None, None) => return Progress::Done,
        (None, Some(_)) => {
            let each = left.iter().take(3).filter_map(|it| {
                Some(format!("{it} cannot go down: {}", obstacle(world, it, visit, false)?))
            });
            return work.block(
                "the next host",
                each.collect::<Vec<_>>().join("; "),
                visit.deadline,
            );
        }
    }
    work.unblock("the next host");
    Progress::Waiting
}

/// So that a retry leaves out the hosts that are done. Gives whether those are known yet.
pub(super) fn keep_rest_of_tour(
    work: &mut Work<'_, '_>,
    hosts: &[HostName],
    visit: &Visit,
) -> bool {
    let visits = visits(work);
    let is_done = |host: &HostName| {
        work.is_settled(host.as_str())
            || visits.iter().any(|it| it.state == JobState::Done && it.subject == host.as_str())
    };
    let hosts: Vec<_> = hosts.iter().filter(|it| !is_done(it)).cloned().collect();
    let rest = (!hosts.is_empty())
        .then(|| Request::Plain(Operation::Tour { hosts, visit: visit.clone() }.into()));
    work.job.to_mut().request = rest;
    visits.iter().all(|it| it.state.has_ended())
}

pub(super) fn gate(work: &mut Work<'_, '_>, host: &HostName, visit: &Visit) -> Progress {
    let world = work.world;
    if let Some(over) = catch_up::put_off_visit(work, host) {
        return over;
    } else if let Some(why) = obstacle(world, host, visit, false) {
        work.job.to_mut().work.settled.clear();
        return work.block(host.as_str(), why, visit.deadline);
    }
    if !visit.force
        && let Some((service, _)) = gates::consult_services(work, host)
    {
        return match work.job.work.blocked.get(service.as_str()).cloned() {
            Some(blocker) => work.block(service.as_str(), blocker.why, visit.deadline),
            None => Progress::Waiting,
        };
    }
    mark_leaving(world, host, work.draft);
    Progress::Done
}

/// The command runs once at most, whatever becomes of the leader.
pub(super) fn run(
    work: &mut Work<'_, '_>,
    host: &HostName,
    visit: &Visit,
    boot: Option<&Boot>,
) -> Progress {
    let (world, member) = (work.world, &work.world.view.members[host]);
    let has_rebooted =
        boot.is_some() && member.boot.as_ref() != boot && world.state(host) == HostState::Up;
    match work.collect("run") {
        Collected::Over(_, Answer::Missed) | Collected::Pending => {}
        // A reboot may end the very program that asked for it.
        Collected::Over(
            _,
            Answer::Unknown
            | Answer::Failed(Failure { exit_code: None, severity: Severity::Soft, .. }),
        ) if visit.reboot => work.settle("run"),
        Collected::Over(_, answer @ Answer::Passed(_)) => {
            work.note(false, format!("on {host}, {}", account(&answer)));
            work.settle("run");
        }
        Collected::Over(_, answer) if visit.in_place => {
            return Progress::Failed(format!("on {host}, {}", account(&answer)));
        }
        Collected::Over(_, answer) => {
            return Progress::Failed(format!(
                "on {host}, {}\n{host} takes no work until `drover host thaw {host}`",
                account(&answer)
            ));
        }
        Collected::Absent if has_rebooted || (work.is_settled("run") && !visit.reboot) => {
            return Progress::Done;
        }
        Collected::Absent
            if work.is_settled("run") && !work.has_lasted("return", 0, visit.deadline.0) => {}
        Collected::Absent if work.is_settled("run") => {
            return Progress::Failed(format!(
                "{host} has not come back from a reboot in {}",
                visit.deadline
            ));
        }
        Collected::Absent if !visit.in_place && member.leaving.is_none() => {
            return Progress::Overtaken(format!("{host} takes work again"));
        }
        Collected::Absent if let Some(over) = catch_up::put_off_visit(work, host) => return over,
        Collected::Absent if world.state(host) != HostState::Up => {
            return work.block(host.as_str(), "it cannot be reached".into(), visit.deadline);
        }
        Collected::Absent => work.call(
            "run",
            host,
            invocation(world, &visit.command, visit.deadline, host, hooks::facts(work)),
        ),
    }
    Progress::Waiting
}
