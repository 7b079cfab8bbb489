//! Adopts services that already run. The leader finds them, and the host that was asked then
//! submits one job in the caller's name.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::{Adopted, Adoption, Call};
use drover_core::{AdoptionSurvey, allocations_in};
use drover_model::{
    Error, FoundService, HostName, HostStatus, Operation, Probed, Spec, Submission,
};

use super::changes::{parse_with_hints, titled};
use super::fan_out::fan_out;
use super::probes;
use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::errors::OrCannot;

/// The route on which a control host asks the leader where the new services of some specs run.
pub const FIND: &str = "/v1/adopt/find";

pub async fn adopt(mut request: RequestContext, body: Body) -> Reply {
    let Adoption { mut specs, key, dry_run, options } = aside(|| parse_with_hints(body)).await?;
    let found = find_services(&mut request, specs.clone()).await?;
    let by_name: BTreeMap<_, _> = found.iter().map(|found| (&found.service, found)).collect();
    for spec in &mut specs {
        if let Spec::Service(service) = spec {
            service.status =
                by_name.get(&service.name).and_then(|found| found.whereabouts()).map(Box::new);
        }
    }
    let submission = Submission::new(key, String::new(), Operation::apply(specs));
    let receipt = request.file(Submission { dry_run, options, ..submission }).await?;
    titled(receipt, |receipt| Adopted { found, receipt })
}

pub async fn find(mut request: RequestContext, body: Body) -> Reply {
    let specs = aside(|| parse(body)).await?;
    reply(&find_services(&mut request, specs).await?)
}

async fn find_services(
    request: &mut RequestContext,
    specs: Vec<Spec>,
) -> Result<Vec<FoundService>, Error> {
    if let Some(answer) = request.pass_to_leader(&Call::post(FIND, &specs)).await {
        return answer;
    }
    let request = &*request;
    // The snapshot has no values of secrets, so probes get only those that came with the specs.
    let (records, status) =
        request.read_as_leader(|cluster| (cluster.snapshot(), cluster.status())).await?;
    let survey =
        aside(move || AdoptionSurvey::new(&allocations_in(records), status, specs)).await?;
    let survey = Arc::new(survey);
    let calls =
        survey.hosts().into_iter().map(|host| visit(request, survey.clone(), host)).collect();
    let answers: BTreeMap<_, _> = fan_out(calls).await.into_iter().collect();
    aside(move || {
        let copies = answers.into_iter().map(|(host, copies)| copies.map(|copies| (host, copies)));
        survey.conclude(&copies.collect::<Result<_, _>>()?)
    })
    .await
}

async fn visit(
    request: &RequestContext,
    survey: Arc<AdoptionSurvey>,
    host: HostStatus,
) -> (HostName, Result<Vec<Probed>, Error>) {
    (host.name.clone(), copies_on(request, survey, host).await)
}

async fn copies_on(
    request: &RequestContext,
    survey: Arc<AdoptionSurvey>,
    host: HostStatus,
) -> Result<Vec<Probed>, Error> {
    let planner = survey.clone();
    let Some(probing) = aside(move || Ok(planner.probing(&host))).await? else {
        return Ok(Vec::new());
    };
    let answer = probes::search(request, &probing).await;
    let verdict = aside(move || survey.judge(probing, answer)).await?;
    for contest in verdict.contests {
        let answers = probes::search(request, &contest.probing).await?;
        if answers.iter().any(|found| !found.running.is_empty()) {
            return Err(contest.refusal);
        }
    }
    Ok(verdict.copies)
}

/// Does work that grows with the specs on a thread of its own.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.or_cannot("work out the adoption")?
}
