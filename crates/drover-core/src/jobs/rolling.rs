//! Reboots hosts or runs a command on them, as many at once as can be down together.
//!
//! A rolling host operation submits one child job, a host operation, per host. Each child takes
//! whichever of the eligible hosts it can lock.

use drover_model::{
    Answer, Boot, Failure, HostName, HostOp, HostState, Job, JobState, Operation, Request,
    Severity, Stage, Step,
};

use super::calls::{Collected, account};
use super::catch_up;
use super::gates;
use super::hand_over::mark_leaving;
use super::hooks::{self, invocation};
use super::runner::JobContext;
use super::steps::outcome_of;
use super::waiting::Progress;
use crate::ops::obstacle;
use crate::state::OWN;

const CHOICES: usize = 20;

fn host_ops(work: &JobContext<'_, '_>) -> Vec<Job> {
    let children = work.snapshot.state.jobs.children(work.job.id);
    let without_log = |job: &Job| Job { log: Vec::new(), ..job.clone() };
    children
        .filter(|job| {
            job.key.starts_with(OWN)
                && !(job.put_off && job.state == JobState::Cancelled)
                && !(job.state == JobState::Done && work.is_settled(&job.subject))
        })
        .map(without_log)
        .collect()
}

pub fn roll_hosts(work: &mut JobContext<'_, '_>, hosts: &[HostName], host_op: &HostOp) -> Progress {
    let snapshot = work.snapshot;
    let mut active = Vec::new();
    for child in host_ops(work) {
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
    // Choose the next host only after the previous one has handed over its services.
    let is_leaving = |job: &Job| {
        job.stage != Stage::Working
            || matches!(job.step(), Some(Step::Gate { .. } | Step::HandOver { .. }))
    };
    if active.len() >= host_op.batch as usize || active.iter().any(is_leaving) || work.is_paused() {
        work.unblock("the next host");
        return Progress::Waiting;
    }
    let domain = |host: &HostName| host_op.by.as_ref().map(|level| snapshot.domain(host, level));
    let busy: Vec<HostName> = active.iter().filter_map(|job| job.subject.parse().ok()).collect();
    let mut left: Vec<_> = hosts
        .iter()
        .filter(|host| !work.is_settled(host.as_str()) && !busy.contains(host))
        .collect();
    // The leader goes last, so that the cluster needs only one election.
    left.sort_by_key(|host| **host == snapshot.detector.me);
    let mut fit = left.iter().filter(|host| {
        busy.iter().all(|other| domain(other) == domain(host))
            && obstacle(snapshot, host, host_op, false).is_none()
    });
    match (fit.next(), left.first()) {
        (Some(first), _) => {
            let others = fit
                .take(CHOICES)
                .filter(|host| ***host != snapshot.detector.me && domain(host) == domain(first));
            let hosts = [first].into_iter().chain(others).map(|host| (*host).clone()).collect();
            work.submit(Operation::HostOp { hosts, host_op: host_op.clone() });
        }
        _ if !active.is_empty() => {}
        (None, None) => return Progress::Done,
        (None, Some(_)) => {
            let each = left.iter().take(3).filter_map(|host| {
                Some(format!(
                    "{host} cannot go down: {}",
                    obstacle(snapshot, host, host_op, false)?
                ))
            });
            return work.block(
                "the next host",
                each.collect::<Vec<_>>().join("; "),
                host_op.deadline,
            );
        }
    }
    work.unblock("the next host");
    Progress::Waiting
}

/// Narrows the job's request to the hosts not yet done, so that a retry skips the others. Returns
/// whether all children have ended, which makes that list final.
pub fn keep_remaining_hosts(
    work: &mut JobContext<'_, '_>,
    hosts: &[HostName],
    host_op: &HostOp,
) -> bool {
    let host_ops = host_ops(work);
    let is_done = |host: &HostName| {
        work.is_settled(host.as_str())
            || host_ops
                .iter()
                .any(|job| job.state == JobState::Done && job.subject == host.as_str())
    };
    let hosts: Vec<_> = hosts.iter().filter(|host| !is_done(host)).cloned().collect();
    let rest = (!hosts.is_empty()).then(|| {
        Request::Plain(Operation::RollingHostOp { hosts, host_op: host_op.clone() }.into())
    });
    work.job.to_mut().request = rest;
    host_ops.iter().all(|job| job.state.has_ended())
}

pub fn gate(work: &mut JobContext<'_, '_>, host: &HostName, host_op: &HostOp) -> Progress {
    let snapshot = work.snapshot;
    if let Some(over) = catch_up::put_off_host_op(work, host) {
        return over;
    } else if let Some(why) = obstacle(snapshot, host, host_op, false) {
        work.job.to_mut().work.settled.clear();
        return work.block(host.as_str(), why, host_op.deadline);
    }
    if !host_op.force
        && let Some((service, _)) = gates::consult_services(work, host)
    {
        return match work.job.work.blocked.get(service.as_str()).cloned() {
            Some(blocker) => work.block(service.as_str(), blocker.why, host_op.deadline),
            None => Progress::Waiting,
        };
    }
    mark_leaving(snapshot, host, work.txn);
    Progress::Done
}

/// Runs the command on the host at most once, even if the leader changes.
pub fn run(
    work: &mut JobContext<'_, '_>,
    host: &HostName,
    host_op: &HostOp,
    boot: Option<&Boot>,
) -> Progress {
    let snapshot = work.snapshot;
    let member = &work.snapshot.state.members[host];
    let has_rebooted = boot.is_some()
        && member.boot.as_ref() != boot
        && snapshot.host_state(host) == HostState::Up;
    match work.collect("run") {
        Collected::Over(_, Answer::Missed) | Collected::Pending => {}
        // A reboot may end the very program that asked for it.
        Collected::Over(
            _,
            Answer::Unknown
            | Answer::Failed(Failure { exit_code: None, severity: Severity::Soft, .. }),
        ) if host_op.reboot => work.settle("run"),
        Collected::Over(_, answer @ Answer::Passed(_)) => {
            work.note(false, format!("on {host}, {}", account(&answer)));
            work.settle("run");
        }
        Collected::Over(_, answer) if host_op.in_place => {
            return Progress::Failed(format!("on {host}, {}", account(&answer)));
        }
        Collected::Over(_, answer) => {
            return Progress::Failed(format!(
                "on {host}, {}\n{host} takes no work until `drover host thaw {host}`",
                account(&answer)
            ));
        }
        Collected::Absent if has_rebooted || (work.is_settled("run") && !host_op.reboot) => {
            return Progress::Done;
        }
        Collected::Absent
            if work.is_settled("run") && !work.has_lasted("return", 0, host_op.deadline.0) => {}
        Collected::Absent if work.is_settled("run") => {
            return Progress::Failed(format!(
                "{host} has not come back from a reboot in {}",
                host_op.deadline
            ));
        }
        Collected::Absent if !host_op.in_place && member.leaving.is_none() => {
            return Progress::Overtaken(format!("{host} takes work again"));
        }
        Collected::Absent if let Some(over) = catch_up::put_off_host_op(work, host) => return over,
        Collected::Absent if snapshot.host_state(host) != HostState::Up => {
            return work.block(host.as_str(), "it cannot be reached".into(), host_op.deadline);
        }
        Collected::Absent => work.call(
            "run",
            host,
            invocation(snapshot, &host_op.command, host_op.deadline, host, hooks::facts(work)),
        ),
    }
    Progress::Waiting
}
