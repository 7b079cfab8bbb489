//! The audit trail: each host records who asked it for a change, and who was refused.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use drover_api::{AuditEntry, AuditQuery};

use super::Api;
use super::reply::{Reply, reply};
use super::request::RequestContext;
use crate::errors::OrCannot;
use crate::local::LOOKING;

const FILES: [&str; 2] = ["audit.log.1", "audit.log"];
const LARGEST: u64 = 16 << 20;

pub async fn audit(api: &Api, who: String, from: String, mut what: String, status: u16) {
    what.truncate(what.floor_char_boundary(1000));
    let line = format!(
        "{}\n",
        serde_json::json!(AuditEntry { time: jiff::Timestamp::now(), who, from, what, status })
    );
    let [older, path] = FILES.map(|text| api.local.state_dir.path(text));
    let append = move || {
        if fs::metadata(&path).is_ok_and(|metadata| metadata.len() > LARGEST) {
            fs::rename(&path, older)?;
        }
        fs::OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path)?
            .write_all(line.as_bytes())
    };
    if let Ok(Err(error)) = tokio::task::spawn_blocking(append).await {
        tracing::warn!("cannot add to the audit trail: {error}");
    }
}

pub async fn read(request: RequestContext) -> Reply {
    let AuditQuery { host, limit } = request.query()?;
    request.tell(String::new());
    if let Some(answer) = request.elsewhere(&host, &request.as_call(), LOOKING).await {
        return Ok(answer?.into());
    }
    let paths = FILES.map(|text| request.api.local.state_dir.path(text));
    let read = move || {
        let text: String = paths.iter().filter_map(|path| fs::read_to_string(path).ok()).collect();
        let mut latest: Vec<AuditEntry> = text
            .lines()
            .rev()
            .filter_map(|line| serde_json::from_str(line).ok())
            .take(limit.unwrap_or(1000))
            .collect();
        latest.reverse();
        latest
    };
    reply(&tokio::task::spawn_blocking(read).await.or_cannot("read the audit trail")?)
}
