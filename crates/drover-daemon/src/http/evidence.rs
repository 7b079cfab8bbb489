//! What one host tells `doctor` and `report` of itself.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use drover_api::{Condition, Evidence, HostQuery, Masking};
use drover_host::Log;
use drover_model::{Error, ErrorKind};
use jiff::Timestamp;

use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use super::{Api, status};
use crate::errors::OrCannot;
use crate::local::LOOKING;
use crate::state_dir::{expiry, integrity};

/// The only logs that are served, because the output of services may hold their secrets.
const LOGS: [(&str, &str); 3] =
    [("daemon.log", "daemon.log"), ("guard.log", "guard.log"), ("etcd.log", "etcd/etcd.log")];
const LONGEST_LOG: u64 = 1 << 20;
const WRITING_A_RECORDING: Duration = Duration::from_secs(120);
const READING_THE_JOURNAL: Duration = Duration::from_secs(5);

pub async fn condition(request: RequestContext) -> Reply {
    let HostQuery { host } = request.query()?;
    if let Some(answer) = request.elsewhere(&host, &request.as_call(), LOOKING).await {
        return Ok(answer?.into());
    }
    reply(&own_condition(&request.api).await?)
}

pub async fn evidence(request: RequestContext) -> Reply {
    let api = &request.api;
    let HostQuery { host } = request.query()?;
    if let Some(answer) =
        request.elsewhere(&host, &request.as_call(), READING_THE_JOURNAL + LOOKING * 2).await
    {
        return Ok(answer?.into());
    }
    let state_dir = api.local.state_dir.clone();
    let tail = move |(name, path): (&str, &str)| {
        let (_, bytes) = Log::at(state_dir.path(path)).read(None, LONGEST_LOG).ok()?;
        Some((name.to_owned(), String::from_utf8_lossy(&bytes).into_owned()))
    };
    let logs = tokio::task::spawn_blocking(|| LOGS.into_iter().filter_map(tail).collect());
    let mut logs: BTreeMap<_, _> = logs.await.or_cannot("read the logs")?;
    logs.extend(journal().await.map(|text| ("journal.log".to_owned(), text)));
    let status = api.local.core.query(|node, _| node.local_status()).await?;
    reply(&Evidence { condition: own_condition(api).await?, status, logs })
}

pub async fn recording(request: RequestContext) -> Reply {
    let HostQuery { host } = request.query()?;
    if let Some(answer) = request.elsewhere(&host, &request.as_call(), WRITING_A_RECORDING).await {
        return Ok(answer?.into());
    }
    let _turn = request.api.slow_query.lock().await;
    let recorded = request.api.local.core.query(|node, _| node.recorded()).await?;
    let recorded = recorded.ok_or_else(|| {
        ErrorKind::BadInput.because(format!("{host} is no control host, and records nothing"))
    })?;
    reply(
        &tokio::task::spawn_blocking(move || recorded.to_text(&host))
            .await
            .or_cannot("write the recording")??,
    )
}

pub async fn mask(request: RequestContext, body: Body) -> Reply {
    let Masking { texts } = parse(body)?;
    request.tell(String::new());
    let mask = request.api.local.core.query(|node, now| node.mask(now)).await?;
    let apply = move || texts.iter().map(|text| mask.apply(text)).collect::<Vec<_>>();
    reply(&tokio::task::spawn_blocking(apply).await.or_cannot("mask the secrets")?)
}

/// Reads the systemd journal, where a daemon under systemd has its log.
async fn journal() -> Option<String> {
    let mut command = tokio::process::Command::new("journalctl");
    command.args(["--unit=drover", "--lines=5000", "--output=short-iso-precise", "--quiet"]);
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let printed = tokio::time::timeout(READING_THE_JOURNAL, output).await.ok()?.ok()?.stdout;
    (!printed.is_empty()).then(|| String::from_utf8_lossy(&printed).into_owned())
}

pub async fn own_condition(api: &Api) -> Result<Condition, Error> {
    let state_dir = api.local.state_dir.clone();
    let host = api.local.host.clone();
    let read = move || (expiry::of_all(&state_dir), integrity::survey(&state_dir, &host));
    let (certificates, damage) =
        tokio::task::spawn_blocking(read).await.or_cannot("read the certificates")?;
    // Every control host knows the failed probes. Only the leader reports them, to avoid repeats.
    let me = api.local.host.peer.id.clone();
    let failed = api.local.inspected(move |cluster| {
        cluster.leader().filter(|leader| leader.id == me).map(|_| cluster.failed_probes())
    });
    Ok(Condition {
        certificates,
        damage,
        missing_agents: status::missing_agents(api).await?,
        failed_probes: failed.await?.flatten().unwrap_or_default(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        time: Timestamp::now(),
    })
}
