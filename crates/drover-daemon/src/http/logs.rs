//! Reads an instance's logs, on whichever host holds them.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use drover_api::{LogQuery, Logs, decode};
use drover_host::Log;
use drover_model::ResourceName;
use jiff::Timestamp;

use super::reply::{Reply, reply};
use super::request::RequestContext;
use crate::errors::OrCannot;
use crate::local::LOOKING;

/// The most that one answer takes from one log.
const WINDOW: u64 = 1 << 20;

pub async fn read(request: RequestContext) -> Reply {
    let (api, query): (_, LogQuery) = (&request.api, request.query()?);
    let mut logs: Logs = match request.elsewhere(&query.host, &request.as_call(), LOOKING).await {
        Some(answer) => decode(&answer?)?,
        None => {
            let folder = api
                .local
                .drivers
                .log_dir(&api.local.instance_on_host(&query.service, query.number).await?);
            let read = move || read_folder(&folder, &query.cursor, query.lines, query.since);
            let logs = tokio::task::spawn_blocking(read).await;
            logs.or_cannot("read the logs")?.or_cannot("read the logs")?
        }
    };
    // What another host's services print may hold secrets that were never given to this agent.
    if request.agent.is_some() {
        let mask = api.local.core.query(|node, now| node.mask(now)).await?;
        logs.lines.iter_mut().for_each(|(_, line)| *line = mask.apply(line));
    }
    reply(&logs)
}

/// The cursor lists where each log was left, as `resource:offset,...`.
fn read_folder(
    folder: &Path,
    cursor: &str,
    lines: usize,
    since: Option<Timestamp>,
) -> io::Result<Logs> {
    let places = cursor.split(',').filter_map(|place| place.split_once(':'));
    let places: BTreeMap<&str, u64> =
        places.filter_map(|(name, offset)| Some((name, offset.parse().ok()?))).collect();
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut resources: Vec<ResourceName> =
        names.filter_map(|name| name.to_str()?.strip_suffix(".log")?.parse().ok()).collect();
    resources.sort();
    let mut logs = Logs::default();
    for resource in resources {
        let log = Log::at(folder.join(format!("{resource}.log")));
        let left_at = places.get(resource.as_str()).copied();
        let place = match since.filter(|_| left_at.is_none()) {
            Some(since) => Some(log.times()?.place_of(since)),
            None => left_at,
        };
        let (mut end, mut bytes) = log.read(place, WINDOW)?;
        let is_full = place.is_some() && bytes.len() as u64 == WINDOW;
        // The rest of a line comes with the next answer, unless the line fills the window.
        match bytes.iter().rposition(|byte| *byte == b'\n') {
            Some(last) if left_at.is_some() || is_full => bytes.truncate(last + 1),
            None if left_at.is_some() && !is_full => bytes.clear(),
            _ => {}
        }
        let found: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
        let skipped = if place.is_some() { 0 } else { found.len().saturating_sub(lines) };
        let times = (!found.is_empty()).then(|| log.times()).transpose()?;
        for (index, line) in found.into_iter().enumerate() {
            end += line.len() as u64;
            if index >= skipped {
                let text = String::from_utf8_lossy(line);
                logs.lines.push((resource.clone(), text.lines().collect()));
                logs.times.extend(times.iter().map(|times| times.time_of(end)));
            }
        }
        logs.cursor += &format!("{resource}:{end},");
        logs.more |= is_full;
    }
    Ok(logs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_gets_each_whole_line_once_across_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let mut cursor = String::new();
        let mut after_writing = |text: &str| {
            fs::write(folder.path().join("web.log"), text).unwrap();
            let logs = read_folder(folder.path(), &cursor, 2, None).unwrap();
            cursor = logs.cursor;
            logs.lines.into_iter().map(|(_, line)| line).collect::<Vec<_>>()
        };
        assert_eq!(after_writing("a\nb\nc\n"), ["b", "c"]);
        assert_eq!(after_writing("a\nb\nc\nd\nha"), ["d"]);
        assert_eq!(after_writing("a\nb\nc\nd\nhalf\n"), ["half"]);
        assert_eq!(after_writing("new\n"), ["new"]);
    }
}
