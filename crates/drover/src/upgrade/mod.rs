//! The `upgrade` commands. They ask the hosts' container engines for what the upgrade job needs.

mod choose;
mod progress;
mod survey;
mod versions;

use drover_api::{Call, SPECS};
use drover_model::{
    Error, ErrorKind, Job, JobState, Operation, Span, Spec, Specs, Status, Steering, listed, word,
};
use serde_json::json;

use self::survey::{Standing, Survey};
use crate::args::{Goal, How, UpgradeCommand};
use crate::look::within;
use crate::out::{BAD, BUSY, FAINT, Failure, GOOD, cell, styled, table};
use crate::{Session, change, fleet, jobs};

pub async fn upgrade(session: &Session, command: UpgradeCommand) -> Result<(), Failure> {
    let (steering, how) = match command {
        UpgradeCommand::Check(goal) => return Ok(check_images(session, &goal).await?),
        UpgradeCommand::Ls { services, image } => {
            return Ok(versions::versions(session, &services, image).await?);
        }
        UpgradeCommand::Start { goal, how } => return start_upgrade(session, &goal, how).await,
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
    let upgrades = jobs.filter(|job| job.operation == "upgrade" && !job.dry_run);
    Ok(upgrades.max_by_key(|job| (job.state == JobState::Running, job.id)))
}

async fn cluster(session: &Session) -> Result<(Specs, Status), Error> {
    let specs: Vec<Spec> = session.current(&Call::get(SPECS, &())).await?;
    Ok((specs.into_iter().collect(), session.current_status().await?))
}

async fn check_images(session: &Session, goal: &Goal) -> Result<(), Error> {
    let (specs, status) = cluster(session).await?;
    let mut survey = Survey::new(session, &specs, &status);
    let mut rows = Vec::new();
    for choice in choose::choose(&specs, goal)? {
        rows.extend(survey.compare(&choice).await?);
    }
    rows.retain(|row| row.is_concerned);
    let short = |id: &Option<String>| {
        cell(id.iter().flat_map(|text| text.chars().take(12)).collect::<String>())
    };
    let lines = rows.iter().map(|row| {
        let style = match row.state {
            Standing::Current => GOOD,
            Standing::Outdated => BUSY,
            Standing::Stopped => FAINT,
            Standing::Unknown => BAD,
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

async fn start_upgrade(session: &Session, goal: &Goal, mut how: How) -> Result<(), Failure> {
    // A second upgrade would name images that the first is about to replace, and so do nothing.
    let is_other = |job: &Job| !job.state.has_ended() && how.key.as_ref() != Some(&job.key);
    if let Some(job) = latest_upgrade(session).await?.filter(is_other) {
        return Err(ErrorKind::Refused
            .because(format!("{} has not ended", job.title()))
            .help("wait for it, or end it with `drover upgrade stop`")
            .into());
    }
    let began = std::time::Instant::now();
    let pinned = within(how.timeout, async {
        let (specs, status) = cluster(session).await?;
        let mut survey = Survey::new(session, &specs, &status);
        let mut services = Vec::new();
        for choice in choose::choose(&specs, goal)? {
            services.push(survey.pin(&choice).await?);
        }
        Ok::<_, Error>(services)
    });
    let late = ErrorKind::Failed
        .because("the images were not pinned in time")
        .help("nothing was changed; give a longer --timeout");
    let services = pinned.await.ok_or(late)??;
    how.timeout = how.timeout.map(|span| Span(span.0.saturating_sub(began.elapsed())));
    let answer = json!({"services": services});
    change::change_with(session, Operation::Upgrade { services }, how, answer).await
}
