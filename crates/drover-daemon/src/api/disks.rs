//! Keeps this host's inventory of disks, and does what jobs ask of one.

use std::time::{Duration, Instant};

use drover_api::*;
use drover_host::{SCANNING_DISKS, light_disk, scan_disks, zap_disk};
use drover_model::*;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::relay::LOOKING;
use super::{App, Asked, Reply, no_store, reply, seen};

const KEPT_FOR: Duration = Duration::from_secs(1800);

/// The last scan, with the rules that it followed. Whoever holds the lock has the disks to itself.
pub type LastScan = Mutex<Option<(DiskRules, Instant, Inventory)>>;

pub async fn rules(asked: Asked) -> Reply {
    let HostQuery { host } = asked.query()?;
    asked.inspect(move |cluster| seen(cluster, cluster.disk_rules(&host))).await
}

pub async fn list(asked: Asked) -> Reply {
    let DiskQuery { host, refresh } = asked.query()?;
    if let Some(answer) =
        asked.elsewhere(&host, &asked.as_call(), SCANNING_DISKS + LOOKING * 2).await
    {
        return Ok(answer?.into());
    }
    let (rules, mut last) = (asked.app.disk_rules().await?.value, asked.app.disks.lock().await);
    last.take_if(|(followed, at, _)| refresh || *followed != rules || at.elapsed() > KEPT_FOR);
    if let Some((.., inventory)) = &*last {
        return reply(inventory);
    }
    let inventory = Inventory { taken: Timestamp::now(), disks: scan_disks(rules.clone()).await? };
    reply(&last.insert((rules, Instant::now(), inventory)).2)
}

impl App {
    async fn disk_rules(&self) -> Result<Seen<DiskRules>, Error> {
        let host = self.host.peer.name.clone();
        let call = Call::get(DISK_RULES, &HostQuery { host: host.clone() });
        match self.ask_leader(&call, 0, LOOKING).await {
            Some(answer) => decode(&answer?),
            None => {
                let own = self.inspected(move |cluster| seen(cluster, cluster.disk_rules(&host)));
                own.await?.ok_or_else(no_store)?
            }
        }
    }

    /// Rides out an election.
    async fn current_disk_rules(&self) -> Result<DiskRules, Error> {
        let began = Instant::now();
        loop {
            match self.disk_rules().await {
                Ok(Seen { stale: false, value }) => return Ok(value),
                _ if began.elapsed() < LOOKING * 4 => tokio::time::sleep(LOOKING / 20).await,
                stale => return stale.and(Err(no_store())),
            }
        }
    }

    pub(super) async fn tend_disk(&self, task: DiskTask) -> Result<String, Error> {
        let by = Instant::now() + Upkeep::Disk(task.clone()).timeout().0;
        let mut last = self.disks.lock().await;
        *last = None;
        let (rules, mut said) = (self.current_disk_rules().await?, String::new());
        match task {
            DiskTask::Release { id } => self.mark(DiskMark::Retired, &id, false).await?,
            DiskTask::Zap(seen) => {
                let disk = seen.find_in(&scan_disks(rules.clone()).await?)?.clone();
                // First, so that it is at no moment both blank and there for the taking.
                self.mark(DiskMark::Retired, &seen.id, true).await?;
                let is_new = rules.retired.get(&seen.id) != Some(&self.host.peer.name);
                let (id, left) = (seen.id.clone(), by.saturating_duration_since(Instant::now()));
                let zapped = zap_disk(disk, seen, rules, left).await;
                if is_new && zapped.as_ref().is_err_and(|it| it.kind == ErrorKind::Refused) {
                    self.mark(DiskMark::Retired, &id, false).await?;
                }
                zapped?
            }
            DiskTask::Light { id, light, on } => {
                match scan_disks(rules).await?.into_iter().find(|it| it.id.as_ref() == Some(&id)) {
                    Some(disk) => {
                        let others = disk.lights.iter().copied().filter(|it| *it != light);
                        let lights = others.chain(on.then_some(light)).collect();
                        light_disk(disk, lights).await?;
                    }
                    // It may have been pulled, which is what its light was for.
                    None if !on => {
                        said = format!("there is no disk {id}, so its light is only forgotten")
                    }
                    None => return Err(Error::unknown("disk", &id, []).or_see("drover disk ls")),
                }
                self.mark(DiskMark::Lit(light), &id, on).await?
            }
        }
        Ok(said)
    }

    /// The attribute's value tells since when.
    async fn mark(&self, mark: DiskMark, id: &str, is_set: bool) -> Result<(), Error> {
        let host = self.host.peer.name.clone();
        let (who, value) = (host.to_string(), is_set.then(|| format!("{:.0}", Timestamp::now())));
        let write = Operation::Attribute {
            host,
            lifetime: Lifetime::Forever,
            name: mark.attribute(id),
            value,
        };
        self.submit(Submission::new(crate::random_id(), who, write), 0).await.map(drop)
    }
}
