//! The routes of image upgrades. The leader chooses the services and asks their hosts' container
//! engines, and the host that was asked then submits the job in the caller's name.

mod choose;
mod goal;
mod survey;
mod versions;

use std::time::Duration;

use drover_api::{
    Call, ImageComparison, ImageVersions, PinnedImages, UPGRADE_CHECK, UpgradeGoal, UpgradeReceipt,
    UpgradeRequest, VersionQuery, parse_comma_list,
};
use drover_core::{Inspector, ensure_no_upgrade};
use drover_model::{
    Error, ErrorKind, Job, Operation, Reimaging, Request, ServiceName, Span, Specs, Status, Step,
    Submission,
};
use serde::{Deserialize, Serialize};

use self::choose::choose;
use self::survey::Survey;
use super::changes::{parse_with_hints, titled};
use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;

/// The route on which a control host has the leader pin the images of an upgrade.
pub const PIN: &str = "/v1/upgrade/pin";

#[derive(Serialize, Deserialize)]
struct Pinning {
    goal: UpgradeGoal,
    /// The key under which the job would be stored.
    key: String,
    time_limit: Option<Span>,
}

pub async fn start(mut request: RequestContext, body: Body) -> Reply {
    let UpgradeRequest { goal, time_limit, key, dry_run, options } = parse_with_hints(body)?;
    let pinning = Pinning { goal, key: request.scoped_key(&key), time_limit };
    let pinned = pin_on_leader(&mut request, pinning).await?;
    let operation = Operation::Upgrade { services: pinned.services.clone() };
    let submission = Submission::new(key, String::new(), operation);
    let receipt = request.file(Submission { dry_run, options, ..submission }).await?;
    titled(receipt, |receipt| UpgradeReceipt { pinned, receipt })
}

pub async fn pin(mut request: RequestContext, body: Body) -> Reply {
    reply(&pin_on_leader(&mut request, parse(body)?).await?)
}

pub async fn check(mut request: RequestContext, body: Body) -> Reply {
    let goal: UpgradeGoal = parse_with_hints(body)?;
    goal::validate(&goal)?;
    let call = Call::post(UPGRADE_CHECK, &goal);
    if let Some(answer) = request.pass_to_leader::<Vec<ImageComparison>>(&call).await {
        return reply(&answer?);
    }
    let (specs, status) = request.read_as_leader(specs_and_status).await?;
    let mut survey = Survey::new(&request, &specs, &status);
    let mut rows = Vec::new();
    for choice in choose(&specs, &goal)? {
        rows.extend(survey.compare(&choice).await?);
    }
    let concerned = rows.into_iter().filter(|row| row.is_concerned);
    reply(&concerned.map(|row| row.comparison).collect::<Vec<_>>())
}

pub async fn list_versions(mut request: RequestContext) -> Reply {
    let VersionQuery { services, image } = request.query()?;
    request.ensure_no_plain_agent().await?;
    let services: Vec<ServiceName> = parse_comma_list(services.as_deref())?;
    image.as_deref().map(goal::validate_image).transpose()?;
    let call = request.as_call();
    if let Some(answer) = request.pass_to_leader::<ImageVersions>(&call).await {
        return reply(&answer?);
    }
    let (specs, status) = request.read_as_leader(specs_and_status).await?;
    reply(&versions::list(&request, &specs, &status, &services, image.as_deref()).await?)
}

fn specs_and_status(cluster: &Inspector<'_>) -> (Specs, Status) {
    (cluster.specs().clone(), cluster.status())
}

async fn pin_on_leader(
    request: &mut RequestContext,
    pinning: Pinning,
) -> Result<PinnedImages, Error> {
    goal::validate(&pinning.goal)?;
    if pinning.goal.image.is_none() && pinning.goal.version.is_none() {
        return Err(ErrorKind::BadInput.because("an upgrade needs an image or a version"));
    }
    if let Some(answer) = request.pass_to_leader(&Call::post(PIN, &pinning)).await {
        return answer;
    }
    let Pinning { goal, key, time_limit } = pinning;
    let look = move |cluster: &Inspector<'_>| {
        let earlier = cluster.jobs().rfind(|job| job.key == key);
        (earlier.map(pinned_by), ensure_no_upgrade(cluster.jobs()))
    };
    let (earlier, is_alone) = request.read_as_leader(look).await?;
    // A request that is sent again must name the same images, although its job has replaced them.
    if let Some(services) = earlier.filter(|services| goal::could_give(&goal, services)) {
        return Ok(PinnedImages { services, ..PinnedImages::default() });
    }
    // Admission refuses a second upgrade in any case. This only spares the pulls.
    is_alone?;
    let limit = time_limit.map_or(Duration::MAX, |span| span.0);
    tokio::time::timeout(limit, pin_images(request, &goal)).await.map_err(|_| {
        ErrorKind::Failed
            .because("the images were not pinned in time")
            .help("nothing was changed; give a longer --timeout")
    })?
}

async fn pin_images(request: &RequestContext, goal: &UpgradeGoal) -> Result<PinnedImages, Error> {
    let (specs, status) = request.read_as_leader(specs_and_status).await?;
    let mut survey = Survey::new(request, &specs, &status);
    let mut services = Vec::new();
    for choice in choose(&specs, goal)? {
        services.push(survey.pin(&choice).await?);
    }
    Ok(PinnedImages { services, warnings: survey.warnings })
}

/// What an upgrade was asked for. A job that is done keeps that only in its steps.
fn pinned_by(job: &Job) -> Vec<Reimaging> {
    if let Some(Request::Plain(operation)) = &job.request
        && let Operation::Upgrade { services } = &**operation
    {
        return services.clone();
    }
    let share = |step: &Step| match step {
        Step::Submit { operation } if let Operation::Reimage(share) = &**operation => {
            Some(share.clone())
        }
        _ => None,
    };
    job.steps.iter().filter_map(share).collect()
}
