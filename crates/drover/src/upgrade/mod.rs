//! The `upgrade` commands. They learn from the hosts' engines what the job needs to be told.

mod choose;
mod progress;
mod survey;
mod versions;

use drover_api::{Call, SPECS};
use drover_model::*;
use serde_json::json;

use self::survey::{Standing, Survey};
use crate::Session;
use crate::args::{Goal, How, UpgradeCommand};
use crate::look::within;
use crate::out::{BAD, BUSY, FAINT, Failure, GOOD, cell, styled, table};

impl Session {
    pub async fn upgrade(&self, command: UpgradeCommand) -> Result<(), Failure> {
        let (steering, how) = match command {
            UpgradeCommand::Check(goal) => return Ok(self.check_images(&goal).await?),
            UpgradeCommand::Ls { services, image } => {
                return Ok(self.versions(&services, image).await?);
            }
            UpgradeCommand::Start { goal, how } => return self.start_upgrade(&goal, how).await,
            UpgradeCommand::Itself(upgrade) => return self.upgrade_self(upgrade).await,
            UpgradeCommand::Status => return Ok(self.upgrade_status().await?),
            UpgradeCommand::Pause(how) => (Steering::Pause, how),
            UpgradeCommand::Resume(how) => (Steering::Resume, how),
            UpgradeCommand::Stop(how) => (Steering::Cancel, how),
        };
        let idle = ErrorKind::Refused
            .because("no upgrade is under way")
            .help("`drover upgrade start` begins one, and skips the instances that are done");
        let job = self.latest_upgrade().await?.filter(|it| !it.state.has_ended()).ok_or(idle)?;
        Ok(self.steer(job.id, steering, &how).await?)
    }

    async fn latest_upgrade(&self) -> Result<Option<Job>, Error> {
        let jobs = self.jobs().await?.into_iter();
        let upgrades = jobs.filter(|it| it.operation == "upgrade" && !it.dry_run);
        Ok(upgrades.max_by_key(|it| (it.state == JobState::Running, it.id)))
    }

    async fn cluster(&self) -> Result<(Specs, Status), Error> {
        let specs: Vec<Spec> = self.current(&Call::get(SPECS, &())).await?;
        Ok((specs.into_iter().collect(), self.current_status().await?))
    }

    async fn check_images(&self, goal: &Goal) -> Result<(), Error> {
        let (specs, status) = self.cluster().await?;
        let (mut survey, mut rows) = (Survey::new(self, &specs, &status), Vec::new());
        for choice in choose::choose(&specs, goal)? {
            rows.extend(survey.compare(&choice).await?);
        }
        rows.retain(|it| it.is_concerned);
        let short = |id: &Option<String>| {
            cell(id.iter().flat_map(|it| it.chars().take(12)).collect::<String>())
        };
        let lines = rows.iter().map(|it| {
            let style = match it.state {
                Standing::Current => GOOD,
                Standing::Outdated => BUSY,
                Standing::Stopped => FAINT,
                Standing::Unknown => BAD,
            };
            [
                cell(&it.service),
                cell(it.instance),
                cell(listed(&it.host)),
                cell(&it.resource),
                styled(word(&it.state), style),
                short(&it.running),
                short(&it.wanted),
                cell(&it.image),
                cell(&it.reason),
            ]
        });
        let headings =
            ["SERVICE", "#", "HOST", "RESOURCE", "STATE", "RUNS", "WANTED", "IMAGE", "REASON"];
        self.out.show(&rows, || table(headings, lines));
        Ok(())
    }

    async fn start_upgrade(&self, goal: &Goal, mut how: How) -> Result<(), Failure> {
        // A second one would name images that the first is about to replace, and so do nothing.
        let is_other = |job: &Job| !job.state.has_ended() && how.key.as_ref() != Some(&job.key);
        if let Some(job) = self.latest_upgrade().await?.filter(is_other) {
            return Err(ErrorKind::Refused
                .because(format!("{} has not ended", job.title()))
                .help("wait for it, or end it with `drover upgrade stop`")
                .into());
        }
        let began = std::time::Instant::now();
        let pinned = within(how.timeout, async {
            let (specs, status) = self.cluster().await?;
            let (mut survey, mut services) = (Survey::new(self, &specs, &status), Vec::new());
            for choice in choose::choose(&specs, goal)? {
                services.push(survey.pin(&choice).await?);
            }
            Ok::<_, Error>(services)
        });
        let late = ErrorKind::Failed
            .because("the images were not pinned in time")
            .help("nothing was changed; give a longer --timeout");
        let services = pinned.await.ok_or(late)??;
        how.timeout = how.timeout.map(|it| Span(it.0.saturating_sub(began.elapsed())));
        let answer = json!({"services": services});
        self.change_with(Operation::Upgrade { services }, how, answer).await
    }
}
