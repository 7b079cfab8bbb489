//! The `upgrade` commands.

mod progress;

use std::time::{Duration, Instant};

use drover_api::{
    Call, ImageComparison, ImageState, ImageVersion, ImageVersions, PinnedImages, UPGRADE,
    UPGRADE_CHECK, UPGRADE_VERSIONS, UpgradeGoal, UpgradeReceipt, UpgradeRequest, VersionQuery,
    comma_list,
};
use drover_model::{
    Error, ErrorKind, Job, JobState, OperationKind, ServiceName, Span, Steering, listed, word,
};
use serde_json::json;

use crate::args::{Goal, How, UpgradeCommand};
use crate::out::{BAD, BUSY, FAINT, Failure, GOOD, cell, styled, table};
use crate::{Session, change, fleet, jobs, render};

/// How long the daemon's word that the time ran out may take to arrive.
const GRACE: Duration = Duration::from_secs(2);

impl From<Goal> for UpgradeGoal {
    fn from(Goal { services, image, tag }: Goal) -> Self {
        Self { services, image, version: tag }
    }
}

pub async fn upgrade(session: &Session, command: UpgradeCommand) -> Result<(), Failure> {
    let (steering, how) = match command {
        UpgradeCommand::Check(goal) => return Ok(check_images(session, goal.into()).await?),
        UpgradeCommand::Ls { services, image } => {
            return Ok(list_versions(session, &services, image).await?);
        }
        UpgradeCommand::Start { goal, how } => {
            return start_upgrade(session, goal.into(), &how).await;
        }
        UpgradeCommand::Itself(upgrade) => return fleet::upgrade_self(session, upgrade).await,
        UpgradeCommand::Status => return Ok(progress::upgrade_status(session).await?),
        UpgradeCommand::Pause(how) => (Steering::Pause, how),
        UpgradeCommand::Resume(how) => (Steering::Resume, how),
        UpgradeCommand::Stop(how) => (Steering::Cancel, how),
    };
    let idle = ErrorKind::Refused
        .because("no upgrade is under way")
        .help("`drover upgrade start` begins one, and skips the instances that are done");
    let job = latest_upgrade(session).await?.filter(|job| !job.state.has_ended()).ok_or(idle)?;
    Ok(jobs::steer(session, job.id, steering, &how).await?)
}

async fn latest_upgrade(session: &Session) -> Result<Option<Job>, Error> {
    let jobs = jobs::jobs(session).await?.into_iter();
    let upgrades = jobs.filter(|job| job.operation == OperationKind::Upgrade && !job.dry_run);
    Ok(upgrades.max_by_key(|job| (job.state == JobState::Running, job.id)))
}

async fn list_versions(
    session: &Session,
    services: &[ServiceName],
    image: Option<String>,
) -> Result<(), Error> {
    let call = Call::get(UPGRADE_VERSIONS, &VersionQuery { services: comma_list(services), image });
    let ImageVersions { versions, warnings } = session.client.call(&call).await?;
    warnings.iter().for_each(|warning| session.out.note(render::warning(warning)));
    let row = |version: &ImageVersion| {
        let places = [version.registry.then_some("registry"), version.local.then_some("local")];
        [
            cell(&version.repository),
            cell(&version.tag),
            cell(listed(places.iter().flatten())),
            cell(listed(&version.services)),
        ]
    };
    session.out.show(&versions, || {
        table(["REPOSITORY", "TAG", "WHERE", "USED BY"], versions.iter().map(row))
    });
    Ok(())
}

async fn check_images(session: &Session, goal: UpgradeGoal) -> Result<(), Error> {
    let rows: Vec<ImageComparison> = session.client.call(&Call::post(UPGRADE_CHECK, &goal)).await?;
    let short = |id: &Option<String>| {
        cell(id.iter().flat_map(|text| text.chars().take(12)).collect::<String>())
    };
    let lines = rows.iter().map(|row| {
        let style = match row.state {
            ImageState::Current => GOOD,
            ImageState::Outdated => BUSY,
            ImageState::Stopped => FAINT,
            ImageState::Unknown => BAD,
        };
        [
            cell(&row.service),
            cell(row.instance),
            cell(listed(&row.host)),
            cell(&row.resource),
            styled(word(&row.state), style),
            short(&row.running),
            short(&row.wanted),
            cell(&row.image),
            cell(&row.reason),
        ]
    });
    let headings =
        ["SERVICE", "#", "HOST", "RESOURCE", "STATE", "RUNS", "WANTED", "IMAGE", "REASON"];
    session.out.show(&rows, || table(headings, lines));
    Ok(())
}

async fn start_upgrade(session: &Session, goal: UpgradeGoal, how: &How) -> Result<(), Failure> {
    let began = Instant::now();
    let request = UpgradeRequest {
        goal,
        time_limit: how.timeout,
        key: how.job_key(),
        dry_run: how.dry_run,
        options: how.options(),
    };
    let patience = how.timeout.map(|timeout| Span(timeout.0 + GRACE));
    let call = Call::post(UPGRADE, &request);
    let UpgradeReceipt { pinned: PinnedImages { services, warnings }, receipt } =
        change::answered(patience, session.client.call(&call)).await?;
    warnings.iter().for_each(|warning| session.out.note(render::warning(warning)));
    change::see_through(session, receipt, how, began, json!({"services": services})).await
}
