//! Serves this host's inventory of disks.

use std::time::{Duration, Instant};

use drover_api::{DiskQuery, HostQuery, Inventory};
use drover_host::{SCANNING_DISKS, scan_disks};
use jiff::Timestamp;

use super::reply::{Reply, reply, seen};
use super::request::RequestContext;
use crate::local::LOOKING;
use crate::maintenance::disks;

const KEPT_FOR: Duration = Duration::from_secs(1800);

pub async fn rules(request: RequestContext) -> Reply {
    let HostQuery { host } = request.query()?;
    request.inspect(move |cluster| seen(cluster, cluster.disk_rules(&host))).await
}

pub async fn list(request: RequestContext) -> Reply {
    let DiskQuery { host, refresh } = request.query()?;
    if let Some(answer) =
        request.elsewhere(&host, &request.as_call(), SCANNING_DISKS + LOOKING * 2).await
    {
        return Ok(answer?.into());
    }
    let rules = disks::rules(&request.api.local).await?.value;
    let mut last = request.api.disks.lock().await;
    last.take_if(|(followed, at, _)| refresh || *followed != rules || at.elapsed() > KEPT_FOR);
    if let Some((.., inventory)) = &*last {
        return reply(inventory);
    }
    let inventory = Inventory { taken: Timestamp::now(), disks: scan_disks(rules.clone()).await? };
    reply(&last.insert((rules, Instant::now(), inventory)).2)
}
