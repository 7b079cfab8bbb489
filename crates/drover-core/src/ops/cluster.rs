//! Plans the changes to the whole cluster: its keys, its program and its store.

use drover_model::{Error, ErrorKind, HostName, HostTask, Keys, Rekeying, Step, listed, word};

use super::catch_up::may_be_passed;
use super::hosts::Subject;
use super::plan::{Plan, PlanContext, refused};
use crate::protocol::Member;
use crate::snapshot::Snapshot;

/// Refuses up front if a sweep would stop at a host that is away.
fn ensure_whole(snapshot: Snapshot<'_>, steps: &[Step], fate: &str) -> Result<(), Error> {
    let stops_at = |(host, member): &(&HostName, &Member)| {
        steps.iter().any(|step| {
            matches!(step, Step::Sweep { controls, task, force: false }
                if *controls == member.role.votes() && !may_be_passed(snapshot, host, task))
        })
    };
    let members = snapshot.state.members.iter();
    let away = members
        .filter(|(host, member)| !member.has_joined() || snapshot.detector.lost.contains(*host));
    match listed(away.filter(stops_at).map(|(host, _)| host)) {
        away if away.is_empty() => Ok(()),
        away => Err(refused(format!("these hosts are away: {away}"))
            .help(format!("bring them back or remove them; with --force {fate}"))),
    }
}

pub fn rotate(snapshot: Snapshot<'_>, keys: Keys, force: bool) -> Result<Plan, Error> {
    let round = snapshot.state.head.epoch;
    let maker = &snapshot.state.members[&snapshot.detector.me].peer;
    let task = |stage| HostTask::Rekey { keys, stage, round, maker: maker.clone() };
    let once = |stage| vec![Step::HostTask { host: maker.name.clone(), task: task(stage) }];
    let sweep = |stage, controls| Step::Sweep { controls, task: task(stage), force };
    let all = |stage| vec![sweep(stage, true), sweep(stage, false)];
    let steps = match keys {
        Keys::Certificates => all(Rekeying::Use),
        Keys::Ca => {
            [once(Rekeying::Make), all(Rekeying::Trust), all(Rekeying::Use), all(Rekeying::Retire)]
                .concat()
        }
        Keys::Secrets => {
            let switch = vec![sweep(Rekeying::Trust, true), sweep(Rekeying::Use, true)];
            [once(Rekeying::Make), switch, once(Rekeying::Retire)].concat()
        }
    };
    ensure_whole(snapshot, &steps, "they may need `drover host rejoin`")?;
    Ok(Plan { subject: word(&keys), steps, ..Plan::default() })
}

pub fn install(
    snapshot: Snapshot<'_>,
    digest: &str,
    from: &HostName,
    force: bool,
) -> Result<Plan, Error> {
    let from = Subject::of(snapshot, from)?.member.peer.clone();
    if !snapshot.state.is_control(&from.name) {
        return Err(refused(format!(
            "{} is no control host, and cannot hand a build out",
            from.name
        ))
        .help("run this on a control host"));
    }
    if digest.len() != 32 || !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(ErrorKind::BadInput.because("a build is named by 32 hexadecimal digits"));
    }
    let task = HostTask::Install { digest: digest.to_owned(), from };
    let steps = [false, true].map(|controls| Step::Sweep { controls, task: task.clone(), force });
    ensure_whole(snapshot, &steps, "they keep their build")?;
    Ok(Plan { subject: digest.to_owned(), steps: steps.into(), ..Plan::default() })
}

pub fn move_store(snapshot: Snapshot<'_>, plan_context: PlanContext) -> Result<Plan, Error> {
    let step = Step::HostTask { host: snapshot.detector.me.clone(), task: HostTask::MoveStore };
    Ok(Plan {
        steps: (!plan_context.shared_store).then_some(step).into_iter().collect(),
        ..Plan::default()
    })
}
