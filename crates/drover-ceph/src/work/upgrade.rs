//! Upgrades one daemon after another, in Ceph's order.

use std::collections::BTreeSet;

use drover_import::{items, text};
use drover_model::{HostName, Operation, State, Steering, listed};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Worker, again};
use crate::admin::Ceph;
use crate::drover::own_job;
use crate::errors::{Result, failed, not_yet};
use crate::host::ask_socket;
use crate::install::Install;
use crate::state::{Daemon, Settings, Upgrade, container_of, record};
use crate::task::{Act, Comparison, Task};
use crate::version::{Version, laggard, may_reach, osd_release, running};

/// The health checks that an upgrade raises itself.
const EXPECTED: &str = "OSD_FLAGS PG_DEGRADED OBJECT_MISPLACED DAEMON_OLD_VERSION OSD_UPGRADE_FINISHED \
                        MDS_UP_LESS_THAN_MAX MDS_INSUFFICIENT_STANDBY";
/// How long worse health may last before the upgrade pauses.
const GRACE: SignedDuration = SignedDuration::from_secs(60);

fn ailments(ceph: &Ceph) -> Result<BTreeSet<String>> {
    let health = ceph.ask("health", &[])?;
    let checks =
        health["checks"].as_object().into_iter().flatten().filter(|entry| entry.1["muted"] != true);
    Ok(checks
        .map(|entry| entry.0.clone())
        // A new release warns of the cluster's old keys, which are no worse than they were.
        .filter(|text| !text.starts_with("AUTH_INSECURE_"))
        .filter(|text| EXPECTED.split(' ').all(|known| known != text))
        .collect())
}

impl Worker<'_> {
    fn upgrade(&self) -> Result<Upgrade> {
        self.state.upgrade.clone().ok_or_else(|| failed("the upgrade was stopped"))
    }

    fn keep(&self, upgrade: &Upgrade) -> Result {
        self.drover.store(vec![record("upgrade", upgrade)?])
    }

    fn reachable_version(&self, install: &Install) -> Result<(Version, String)> {
        let ceph = self.ceph()?;
        let (target, release) = install.version()?;
        may_reach(target, &ceph.ask("versions", &[])?, &ceph.ask("osd dump", &[])?)?;
        Ok((target, release))
    }

    pub(super) fn verify(&self, install: &Install) -> Result<String> {
        let (target, release) = self.reachable_version(install)?;
        Ok(format!("{install} has Ceph {target} ({release}), which this cluster can reach"))
    }

    pub(super) fn compare(&self, host: HostName, install: &Install) -> Result<String> {
        let version = self.reachable_version(install)?.0.to_string();
        let image_id = install.image_id()?;
        let usage = self.drover.usage([host.clone()]);
        // A daemon without an admin socket cannot tell its version.
        let runs_it = |daemon: &Daemon| match &image_id {
            Some(id) => {
                let running = usage.get(&daemon.name()).and_then(container_of);
                Some(running.is_some_and(|container| container.image_id == *id))
            }
            None if daemon.install != *install => Some(false),
            None => Some(text(&ask_socket(daemon.socket(), "version").ok()?["version"]) == version),
        };
        let verdicts: Vec<_> = self.state.ceph_daemons_on(&host).map(runs_it).collect();
        let are_all = verdicts.contains(&Some(true)) && !verdicts.contains(&Some(false));
        let marks =
            verdicts.iter().map(|verdict| if verdict.unwrap_or(are_all) { '1' } else { '0' });
        Ok(json!(Comparison { current: marks.collect(), host, version, image_id }).to_string())
    }

    pub(super) fn begin(&self) -> Result {
        self.keep(&Upgrade { tolerated: ailments(&self.ceph()?)?, alarm: None, ..self.upgrade()? })
    }

    pub(super) fn tick(&self, name: &str) -> Result {
        let mut upgrade = self.upgrade()?;
        upgrade.daemons.remove(name);
        self.keep(&upgrade)
    }

    pub(super) fn advance(&mut self) -> Result {
        let ceph = self.ceph()?;
        let upgrade = self.upgrade()?;
        let (target, release) = upgrade.target.version()?;
        let versions = ceph.ask("versions", &[])?;
        let left = upgrade.daemons.iter().filter_map(|daemon| self.state.daemons.get(daemon));
        let next = left.min_by_key(|daemon| daemon.turn());
        if next.is_none_or(|daemon| daemon.kind != "mds") && !upgrade.narrowed.is_empty() {
            self.widen()?;
            return again();
        }
        // New daemons come from the target once the mons do.
        let mut core = self.state.of_kind("mon").chain(self.state.of_kind("mgr"));
        if core.all(|daemon| daemon.install == upgrade.target)
            && self.state.settings.install != upgrade.target
        {
            let settings =
                Settings { install: upgrade.target.clone(), ..self.state.settings.clone() };
            self.drover.store(vec![record("cluster", &settings)?])?;
            return again();
        }
        let osds_are_done =
            self.state.of_kind("osd").all(|daemon| daemon.install == upgrade.target)
                && running(&versions)?.iter().all(|(kind, now)| *kind != "osd" || *now == target);
        if osds_are_done && osd_release(&ceph.ask("osd dump", &[])?) < target.0 {
            ceph.order("osd require-osd-release", &[&release])?;
        }
        let Some(daemon) = next else { return self.delete_record("upgrade") };
        self.watch_health(&ceph, &upgrade)?;
        if let Some((kind, now)) = laggard(&daemon.kind, target, &versions)? {
            return Err(not_yet(format!(
                "{kind} still runs {now}, and comes before {}",
                daemon.kind
            )));
        } else if !self.state.is_reachable(daemon) {
            return Err(not_yet(format!("{} takes no work now", daemon.host)));
        } else if daemon.kind == "mds" {
            self.narrow(&ceph, upgrade.clone())?;
        }
        let name = daemon.name();
        // Packages that were upgraded in place need only a restart.
        let mut tasks = vec![if daemon.install == upgrade.target
            && self.state.state(daemon) != Some(State::Stopped)
        {
            Task::Act { daemon: name.clone(), act: Act::Restart, force: false }
        } else {
            Task::Deploy(Daemon { install: upgrade.target.clone(), ..daemon.clone() })
        }];
        tasks.extend(Task::joining(daemon).into_iter().chain([Task::Tick(name.clone())]));
        self.drover.submit(self.state.job(&format!("upgrade {name}"), &tasks)?)?;
        again()
    }

    fn watch_health(&self, ceph: &Ceph, upgrade: &Upgrade) -> Result {
        let new: BTreeSet<_> = ailments(ceph)?.difference(&upgrade.tolerated).cloned().collect();
        let why = format!("health has worsened: {}", listed(&new));
        match upgrade.worse_since {
            None if new.is_empty() => return Ok(()),
            None => {
                self.keep(&Upgrade { worse_since: Some(Timestamp::now()), ..upgrade.clone() })?
            }
            Some(_) if new.is_empty() => {
                self.keep(&Upgrade { worse_since: None, ..upgrade.clone() })?
            }
            Some(since) if Timestamp::now().duration_since(since) < GRACE => {
                return Err(not_yet(why));
            }
            Some(_) => {
                // An operator who resumes the upgrade has seen these checks, so they will not pause
                // it again.
                let tolerated = &upgrade.tolerated | &new;
                let kept = Upgrade {
                    tolerated,
                    worse_since: None,
                    alarm: Some(why.clone()),
                    ..upgrade.clone()
                };
                self.drover.wait_for(Operation::apply(vec![record("upgrade", &kept)?]))?;
                own_job().map_or(Ok(()), |job| {
                    self.drover.submit(Operation::Steer { job, steering: Steering::Pause })
                })?;
                return Err(not_yet(format!("{why}; `drover ceph upgrade resume` goes on")));
            }
        }
        again()
    }

    /// Reduces each file system to one rank, because its ranks must not run different versions.
    fn narrow(&self, ceph: &Ceph, mut upgrade: Upgrade) -> Result {
        let map = ceph.ask("fs dump", &[])?;
        for mdsmap in items(&map["filesystems"]).map(|value| &value["mdsmap"]) {
            const STANDBY_REPLAY: u64 = 1 << 5;
            let name = text(&mdsmap["fs_name"]);
            let now = (
                mdsmap["max_mds"].as_u64().unwrap_or(1),
                mdsmap["flags"].as_u64().unwrap_or(0) & STANDBY_REPLAY != 0,
            );
            if now != (1, false) && !upgrade.narrowed.contains_key(name) {
                upgrade.narrowed.insert(name.into(), now);
                self.keep(&upgrade)?;
                return again();
            } else if now != (1, false) {
                set_ranks(ceph, name, (1, false))?;
            }
            if items(&mdsmap["in"]).count() > 1 {
                return Err(not_yet(format!("{name} still has several ranks")));
            }
        }
        Ok(())
    }

    pub(super) fn widen(&self) -> Result {
        let Some(mut upgrade) = self.state.upgrade.clone() else { return Ok(()) };
        let ceph = self.ceph()?;
        std::mem::take(&mut upgrade.narrowed)
            .iter()
            .try_for_each(|(name, entry)| set_ranks(&ceph, name, *entry))?;
        self.keep(&upgrade)
    }
}

fn set_ranks(ceph: &Ceph, name: &str, (ranks, replay): (u64, bool)) -> Result {
    ceph.order("fs set", &[name, "allow_standby_replay", &replay.to_string()])?;
    // Late releases refuse this while a file system has a health warning, as it may in an upgrade.
    ceph.order_surely("fs set", &[name, "max_mds", &ranks.to_string()])
}
