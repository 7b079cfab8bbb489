//! Serves this host's inventory of disks.

use std::time::{Duration, Instant};

use drover_api::{DiskQuery, HostQuery, Inventory};
use drover_host::{SCANNING_DISKS, scan_disks};
use jiff::Timestamp;

use super::reply::{Reply, reply, seen};
use super::request::Asked;
use crate::local::LOOKING;
use crate::maintenance::disks;

const KEPT_FOR: Duration = Duration::from_secs(1800);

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
    let (rules, mut last) =
        (disks::rules(&asked.app.local).await?.value, asked.app.disks.lock().await);
    last.take_if(|(followed, at, _)| refresh || *followed != rules || at.elapsed() > KEPT_FOR);
    if let Some((.., inventory)) = &*last {
        return reply(inventory);
    }
    let inventory = Inventory { taken: Timestamp::now(), disks: scan_disks(rules.clone()).await? };
    reply(&last.insert((rules, Instant::now(), inventory)).2)
}
