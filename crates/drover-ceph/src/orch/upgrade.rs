//! Starts and steers an upgrade.

use std::collections::BTreeSet;

use drover_api::{IMAGE_TAGS, ImageQuery, Tags};
use drover_model::{HostName, Job, Operation, SpecId, Steering, listed};
use serde_json::json;

use super::request::{Destination, Stagger, UpgradeRequest};
use super::{Answer, Orchestrator, storing};
use crate::errors::{Result, bad, refused};
use crate::install::Install;
use crate::state::{Daemon, Upgrade, own};
use crate::task::{Comparison, Task, procedure};
use crate::version::{CEPH_TYPES, releases};

const LOCK: &str = "ceph.upgrade";
/// A job keeps only its last notes, and has only so long to answer.
const HOSTS_A_CHECK: usize = 20;

impl Orchestrator<'_> {
    fn repository(&self) -> String {
        let image = self.state.settings.install.image().unwrap_or("quay.io/ceph/ceph");
        drover_host::Reference::of(image).repository.into()
    }

    fn target(&self, to: Destination) -> Result<Install> {
        match (to.image, to.ceph_version) {
            (Some(image), _) => Ok(image),
            (_, Some(version)) if self.state.settings.install.image().is_some() => {
                format!("{}:v{}", self.repository(), version.trim_start_matches('v'))
                    .parse()
                    .map_err(bad)
            }
            _ => Err(bad("this cluster runs from packages")
                .help("install the new ones, and name their prefix with --image")),
        }
    }

    /// One such task for each host that has a daemon to upgrade.
    fn on_each_host(&self, task: fn(HostName, Install) -> Task, target: &Install) -> Vec<Task> {
        let gated = self
            .state
            .daemons
            .values()
            .filter(|daemon| daemon.is_ceph() && self.state.is_reachable(daemon));
        let hosts: BTreeSet<_> = gated.map(|daemon| &daemon.host).collect();
        hosts.into_iter().map(|host| task(host.clone(), target.clone())).collect()
    }

    fn running(&self, target: &Install) -> Result<Operation> {
        let tasks =
            [self.on_each_host(Task::Verify, target), vec![Task::Begin, Task::Advance]].concat();
        Ok(procedure(&format!("upgrade to {target}"), LOCK, self.state.steps(&tasks)?))
    }

    pub(super) fn upgrade(&self, request: UpgradeRequest) -> Result<Answer> {
        let job = self.drover.job_with(LOCK)?;
        let steer =
            |steering| job.iter().map(move |job| Operation::Steer { job: job.id, steering });
        let upgrade =
            || self.state.upgrade.as_ref().ok_or_else(|| refused("no upgrade is under way"));
        Ok(match request {
            UpgradeRequest::Check(to) => self.check(&self.target(to)?)?,
            UpgradeRequest::Ls { image: None } if self.state.settings.install.image().is_none() => {
                let used = self
                    .state
                    .daemons
                    .values()
                    .filter(|daemon| daemon.is_ceph())
                    .map(|daemon| &daemon.install.0);
                let used: BTreeSet<_> = used.collect();
                Answer {
                    data: json!({"prefixes": used, "versions": []}),
                    ..Answer::saying(format!("It runs from packages in {}.", listed(&used)))
                }
            }
            UpgradeRequest::Ls { image } => {
                let image = image.unwrap_or(self.repository());
                let host = self.state.admin_hosts().into_iter().next();
                let query = ImageQuery {
                    host: host.ok_or_else(|| refused("there is no mon"))?,
                    engine: None,
                    image: image.clone(),
                };
                let Tags { local, registry, unlisted } = self.drover.get(IMAGE_TAGS, &query)?;
                let tags = &local | &registry;
                let versions = releases(tags.iter().map(String::as_str));
                let text =
                    tags.iter().cloned().chain(unlisted.clone()).collect::<Vec<_>>().join("\n");
                Answer {
                    data: json!({"image": image, "versions": versions, "tags": tags, "unlisted": unlisted}),
                    ..Answer::saying(text)
                }
            }
            UpgradeRequest::Start { .. } if job.is_some() => {
                return Err(
                    refused("an upgrade is under way").help("`drover ceph upgrade stop` ends it")
                );
            }
            UpgradeRequest::Start { to, only } => self.start(self.target(to)?, only)?,
            UpgradeRequest::Pause => {
                Answer::saying(format!("Paused the upgrade to {}.", upgrade()?.target))
                    .after(steer(Steering::Pause))
            }
            UpgradeRequest::Resume => {
                let target = &upgrade()?.target;
                let anew = job.is_none().then_some(self.running(target)?);
                Answer::saying(format!("Resumed the upgrade to {target}."))
                    .after(steer(Steering::Resume))
                    .with(anew)
            }
            UpgradeRequest::Stop => {
                let widen = procedure("upgrade stop", LOCK, self.state.steps(&[Task::Widen])?);
                let forget = Operation::Delete { specs: vec![SpecId::Config(own("upgrade")?)] };
                Answer::saying(format!("Stopped the upgrade to {}.", upgrade()?.target))
                    .after(steer(Steering::Cancel))
                    .after([widen, forget])
            }
            UpgradeRequest::Status => self.progress(job.as_ref()),
        })
    }

    /// Goes by image ids and versions, since a name can stand for another build than it did.
    fn check(&self, target: &Install) -> Result<Answer> {
        let mut outputs = Vec::new();
        for tasks in self.on_each_host(Task::Compare, target).chunks(HOSTS_A_CHECK) {
            let job = procedure(
                &format!("upgrade check {target}"),
                "ceph.check",
                self.state.steps(tasks)?,
            );
            outputs.extend(self.drover.outputs_of(job)?);
        }
        let found: Vec<Comparison> =
            outputs.iter().filter_map(|output| serde_json::from_str(output).ok()).collect();
        let builds: BTreeSet<_> =
            found.iter().map(|each| (&each.version, &each.image_id)).collect();
        let Some((version, image_id)) = builds.first().filter(|_| builds.len() == 1) else {
            let each = found.iter().map(|each| {
                format!(
                    "{} {:.12} on {}",
                    each.version,
                    each.image_id.as_deref().unwrap_or("packages"),
                    each.host
                )
            });
            let why = format!("{target} is not one build on all hosts: {}", listed(each));
            return Err(refused(why).help("pull or install the same one everywhere"));
        };
        let mut current = BTreeSet::new();
        for each in &found {
            let marked = self.state.ceph_daemons_on(&each.host).zip(each.current.chars());
            current
                .extend(marked.filter(|(_, mark)| *mark == '1').map(|(daemon, _)| daemon.name()));
        }
        let all = self.state.daemons.values().filter(|daemon| daemon.is_ceph());
        let due: Vec<_> = all.map(Daemon::name).filter(|name| !current.contains(name)).collect();
        let text = format!("{} daemons would go to {target}, which has Ceph {version}.", due.len());
        let data = json!({
            "target_name": target, "target_id": image_id, "target_version": version,
            "up_to_date": current, "needs_update": due,
        });
        Ok(Answer { data, ..Answer::saying(text) })
    }

    fn start(&self, target: Install, only: Stagger) -> Result<Answer> {
        let mut due: Vec<_> =
            self.state.daemons.values().filter(|daemon| daemon.is_ceph()).collect();
        // If all daemons already run from the target, its packages were upgraded in place.
        let is_in_place = due.iter().all(|daemon| daemon.install == target);
        due.retain(|daemon| is_in_place || daemon.install != target);
        due.sort_by_key(|daemon| daemon.turn());
        fn among<T: PartialEq>(wanted: &[T], t: &T) -> bool {
            wanted.is_empty() || wanted.contains(t)
        }
        let fits = |daemon: &&Daemon| {
            among(&only.daemon_types, &daemon.kind)
                && among(&only.hosts, &daemon.host)
                && among(&only.services, &daemon.service)
        };
        let chosen: Vec<_> =
            due.iter().copied().filter(fits).take(only.limit.unwrap_or(usize::MAX)).collect();
        let last =
            chosen.last().ok_or_else(|| bad("no daemon that needs it fits those filters"))?;
        if let Some(skipped) = due
            .iter()
            .find(|daemon| !is_in_place && daemon.turn() < last.turn() && !chosen.contains(daemon))
        {
            return Err(refused(format!(
                "{} must be upgraded before {}",
                skipped.name(),
                last.name()
            ))
            .help("widen the filters"));
        }
        let narrowed = self.state.upgrade.clone().unwrap_or_default().narrowed;
        let daemons = chosen.iter().map(|daemon| daemon.name()).collect();
        let upgrade = Upgrade {
            target: target.clone(),
            daemons,
            total: chosen.len(),
            narrowed,
            ..Upgrade::default()
        };
        let answer = Answer::saying(format!(
            "Upgrading to {target}: {}.",
            listed(chosen.iter().map(|daemon| daemon.name()))
        ));
        Ok(answer.after([storing("upgrade", &upgrade)?]).with([self.running(&target)?]))
    }

    fn progress(&self, job: Option<&Job>) -> Answer {
        let Some(upgrade) = &self.state.upgrade else {
            return Answer {
                data: json!({"in_progress": false}),
                ..Answer::saying("No upgrade is under way.")
            };
        };
        let message = match job {
            None => "it has failed, as `drover job ls` shows; resume or stop it".into(),
            Some(running) if running.paused => {
                upgrade.alarm.clone().unwrap_or("it is paused".into())
            }
            Some(running) => listed(running.work.blocked.values().map(|blocker| &blocker.why)),
        };
        let is_complete = |kind: &&str| {
            let mut all = self.state.of_kind(kind).peekable();
            all.peek().is_some()
                && all.all(|daemon| {
                    daemon.install == upgrade.target && !upgrade.daemons.contains(&daemon.name())
                })
        };
        let progress = format!(
            "{}/{} daemons upgraded",
            upgrade.total.saturating_sub(upgrade.daemons.len()),
            upgrade.total
        );
        let data = json!({
            "in_progress": true, "target_image": upgrade.target, "progress": progress, "message": message,
            "services_complete": CEPH_TYPES.into_iter().filter(is_complete).collect::<Vec<_>>(),
            "is_paused": job.is_none_or(|job| job.paused), "job": job.map(|job| job.id),
        });
        Answer {
            data,
            ..Answer::saying(format!("To {}: {progress}. {message}", upgrade.target).trim_end())
        }
    }
}
