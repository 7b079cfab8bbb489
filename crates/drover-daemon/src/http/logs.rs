//! Reads an instance's logs, on whichever host holds them.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use drover_api::{LogQuery, Logs, decode};
use drover_host::Log;
use drover_model::ResourceName;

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
            let folder = api.local.drivers.log_dir(&query.service.instance(query.number));
            let read = move || read_folder(&folder, &query.cursor, query.lines);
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
fn read_folder(folder: &Path, cursor: &str, lines: usize) -> io::Result<Logs> {
    let places = cursor.split(',').filter_map(|place| place.split_once(':'));
    let places: BTreeMap<&str, u64> =
        places.filter_map(|(name, offset)| Some((name, offset.parse().ok()?))).collect();
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut resources: Vec<ResourceName> =
        names.filter_map(|name| name.to_str()?.strip_suffix(".log")?.parse().ok()).collect();
    resources.sort();
    let mut logs = Logs::default();
    for resource in resources {
        let (text, end) = read_file(
            &folder.join(format!("{resource}.log")),
            places.get(resource.as_str()).copied(),
        )?;
        let skipped = if places.contains_key(resource.as_str()) {
            0
        } else {
            text.lines().count().saturating_sub(lines)
        };
        logs.lines
            .extend(text.lines().skip(skipped).map(|line| (resource.clone(), line.to_owned())));
        logs.cursor += &format!("{resource}:{end},");
    }
    Ok(logs)
}

fn read_file(path: &Path, place: Option<u64>) -> io::Result<(String, u64)> {
    let (start, mut bytes) = Log::at(path.into()).read(place, WINDOW)?;
    // A follower waits for the rest of a line, unless the line fills the window.
    let whole_lines = bytes.iter().rposition(|byte| *byte == b'\n').map(|last| last + 1);
    if place.is_some() && (whole_lines.is_some() || (bytes.len() as u64) < WINDOW) {
        bytes.truncate(whole_lines.unwrap_or(0));
    }
    Ok((String::from_utf8_lossy(&bytes).into_owned(), start + bytes.len() as u64))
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
            let logs = read_folder(folder.path(), &cursor, 2).unwrap();
            cursor = logs.cursor;
            logs.lines.into_iter().map(|(_, line)| line).collect::<Vec<_>>()
        };
        assert_eq!(after_writing("a\nb\nc\n"), ["b", "c"]);
        assert_eq!(after_writing("a\nb\nc\nd\nha"), ["d"]);
        assert_eq!(after_writing("a\nb\nc\nd\nhalf\n"), ["half"]);
        assert_eq!(after_writing("new\n"), ["new"]);
    }
}
