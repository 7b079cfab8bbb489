//! `upgrade status`: the latest upgrade, service by service.

use std::collections::BTreeSet;

use drover_model::{
    Error, Job, JobId, JobState, Operation, OperationKind, Reimaging, Request, ServiceName, SpecId,
    Step, listed, printable, word,
};
use serde::Serialize;
use serde_json::json;

use crate::out::{cell, table};
use crate::{Session, jobs, render, upgrade};

#[derive(Serialize)]
struct Share<'a> {
    service: &'a ServiceName,
    state: Turn,
    images: BTreeSet<&'a String>,
    job: Option<JobId>,
    blockers: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Turn {
    Done,
    Rolling,
    Halted,
    ToCome,
    NotBegun,
}

fn shares<'a>(job: &'a Job, family: &[Job]) -> Vec<Share<'a>> {
    let planned = job.steps.iter().enumerate().filter_map(|(index, step)| match step {
        Step::Submit { operation } => match &**operation {
            Operation::Reimage(asked) => Some((index < job.done, asked)),
            _ => None,
        },
        _ => None,
    });
    let mut all: Vec<_> = planned.collect();
    // A queued job may have no plan yet.
    if let (true, Some(Request::Plain(operation))) = (all.is_empty(), &job.request)
        && let Operation::Upgrade { services } = &**operation
    {
        all.extend(services.iter().map(|reimaging| (false, reimaging)));
    }
    let share = |(is_done, asked): (bool, &'a Reimaging)| {
        let id = SpecId::Service(asked.service.clone());
        let child = family.iter().rfind(|job| {
            job.operation == OperationKind::ServiceUpgrade && job.objects.contains(&id)
        });
        let state = match child.map(|job| job.state) {
            _ if is_done => Turn::Done,
            Some(JobState::Done) => Turn::Done,
            Some(JobState::Queued | JobState::Running) => Turn::Rolling,
            Some(JobState::Failed | JobState::Cancelled) => Turn::Halted,
            None if job.state.has_ended() => Turn::NotBegun,
            None => Turn::ToCome,
        };
        let blockers = child.into_iter().flat_map(|job| {
            render::blockers(job).chain(job.waits.clone()).chain(job.error.clone())
        });
        Share {
            service: &asked.service,
            state,
            images: asked.images.values().collect(),
            job: child.map(|job| job.id),
            blockers: blockers.collect(),
        }
    };
    all.into_iter().map(share).collect()
}

pub async fn upgrade_status(session: &Session) -> Result<(), Error> {
    let family: Vec<Job> = match upgrade::latest_upgrade(session).await? {
        Some(job) => jobs::family(session, job.id).await?,
        None => Vec::new(),
    };
    let job = family.first();
    let shares = job.map_or(Vec::new(), |job| shares(job, &family));
    let row = |share: &Share| {
        [
            cell(share.service),
            cell(word(&share.state).replace('_', " ")),
            cell(listed(share.job)),
            cell(listed(&share.images)),
            cell(share.blockers.join("; ").replace('\n', "; ")),
        ]
    };
    session.out.show(&json!({"job": job, "services": shares}), || {
        let Some(job) = job else { return "No upgrade is on record.\n".into() };
        let why = job.error.iter().chain(&job.waits).map(|text| format!(": {}", printable(text)));
        let services =
            table(["SERVICE", "STATE", "JOB", "IMAGE", "DETAIL"], shares.iter().map(row));
        let state = render::job_state(job);
        let why = why.collect::<String>();
        format!("The upgrade, job {}, is {state}{why}.\n{services}", job.id)
    });
    Ok(())
}
