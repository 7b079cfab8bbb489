//! Backups on demand, and on the cluster's schedule.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use drover_core::Roster;
use drover_model::{BackupSchedule, Error};
use jiff::Timestamp;
use tokio::sync::watch;

use crate::errors::{OrCannot, no_store};
use crate::local::LocalHost;
use crate::setup::backup;
use crate::state_dir::replace;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn back_up(local: &LocalHost) -> Result<String, Error> {
    let (kind, records) =
        local.host.store.clone().zip(local.records.as_ref()).ok_or_else(no_store)?;
    backup::make(&local.state_dir, kind, records).await
}

pub async fn keep_up(
    local: Arc<LocalHost>,
    backup_trouble: watch::Sender<Option<String>>,
    mut changes: watch::Receiver<Option<Roster>>,
) {
    while let Ok(schedule) = local.core.query(|node, _| node.roster().settings.backup.clone()).await
    {
        let outcome = match &schedule {
            Some(schedule) => back_up_if_due(&local, schedule).await,
            None => Ok(()),
        };
        let trouble = outcome.err().map(|error| {
            format!("the scheduled backup on {} failed: {error}", local.host.peer.name)
        });
        trouble.iter().for_each(|text| tracing::warn!("{text}"));
        backup_trouble.send_replace(trouble);
        let pause =
            schedule.map_or(Duration::MAX, |schedule| LONGEST_PAUSE.min(schedule.every.0 / 2));
        let _ = tokio::time::timeout(pause, changes.changed()).await;
    }
}

/// Makes a backup if one is due. File names tell when the last was made, so the schedule survives a
/// restart of the daemon.
async fn back_up_if_due(
    local: &LocalHost,
    BackupSchedule { folder, every, keep }: &BackupSchedule,
) -> Result<(), Error> {
    const STAMP: &str = "%Y%m%dT%H%M%S%z";
    let prefix = format!("drover-{}-", local.host.peer.name);
    let now = Timestamp::now();
    let made = |path: PathBuf| {
        let stamp = path.file_name()?.to_str()?.strip_prefix(&prefix)?.strip_suffix(".backup")?;
        Some((Timestamp::strptime(STAMP, stamp).ok()?, path.clone()))
    };
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut earlier: Vec<_> =
        entries.filter_map(|entry| made(entry.path())).filter(|entry| entry.0 <= now).collect();
    earlier.sort();
    if earlier.last().is_some_and(|(last, _)| now.duration_since(*last).unsigned_abs() < every.0) {
        return Ok(());
    }
    let path = folder.join(format!("{prefix}{}.backup", now.strftime(STAMP)));
    let text = back_up(local).await?;
    let surplus = (earlier.len() + 1).saturating_sub(keep.unwrap_or(7).max(1) as usize);
    let write = move || {
        replace(&path, text.as_bytes(), true)
            .or_cannot(format_args!("write {}", path.display()))?;
        earlier[..surplus]
            .iter()
            .try_for_each(|(_, path)| std::fs::remove_file(path))
            .or_cannot("remove an old backup")
    };
    tokio::task::spawn_blocking(write).await.or_cannot("write a backup")?
}
