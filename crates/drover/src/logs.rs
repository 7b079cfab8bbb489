//! `logs`: merges the logs of a service's instances by time.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::{Call, LOGS, LogQuery, Logs};
use drover_model::{Error, HostName, ResourceName, ServiceStatus, listed, printable};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::sleep;

use crate::args::LogArgs;
use crate::look::{WATCH, bearable, service_status};
use crate::out::FAINT;
use crate::{Session, fan_out, render};

/// A host and the number of an instance.
type Place = (HostName, u32);

#[derive(Serialize)]
struct Line {
    time: Option<Timestamp>,
    host: HostName,
    instance: u32,
    resource: ResourceName,
    line: String,
}

impl Line {
    fn text(&self, with_time: bool) -> String {
        let Self { time, host, resource, line, .. } = self;
        let time =
            time.filter(|_| with_time).map(|time| render::time(time) + " ").unwrap_or_default();
        format!(
            "{FAINT}{time}{host} {resource} |{FAINT:#} {}\n",
            printable(&line.replace('\t', "    "))
        )
    }
}

/// Where the instances run, or with `only` that host for each of them.
fn current_places(status: &ServiceStatus, only: Option<&HostName>) -> BTreeSet<Place> {
    let own = status.instances.iter().map(|instance| (instance, instance.number));
    // Standby resources log as instance 0 of their host.
    let standby = status.summary.standby.iter().map(|instance| (instance, 0));
    own.chain(standby)
        .filter_map(|(instance, number)| Some((only.or(instance.host.as_ref())?.clone(), number)))
        .collect()
}

fn earlier_places(status: &ServiceStatus) -> impl Iterator<Item = Place> {
    status.instances.iter().flat_map(|instance| {
        instance.earlier_hosts.iter().map(|host| (host.clone(), instance.number))
    })
}

/// Reads on from the cursor to the end of the logs.
async fn read(
    session: &Session,
    args: &LogArgs,
    (host, number): &Place,
    cursor: &mut String,
    lines: &mut Vec<Line>,
) -> Result<(), Error> {
    loop {
        let query = LogQuery {
            host: host.clone(),
            service: args.service.clone(),
            number: *number,
            lines: args.lines,
            cursor: cursor.clone(),
            since: args.since,
        };
        let logs: Logs = session.client.call(&Call::get(LOGS, &query)).await?;
        let mut times = logs.times.into_iter();
        lines.extend(logs.lines.into_iter().map(|(resource, line)| Line {
            time: times.next(),
            host: host.clone(),
            instance: *number,
            resource,
            line,
        }));
        *cursor = logs.cursor;
        // A follower prints first, or it might never catch up with a flood.
        if !logs.more || args.follow {
            return Ok(());
        }
    }
}

pub async fn logs(session: &Session, args: LogArgs) -> Result<(), Error> {
    let only = fan_out::host_meant(session, args.host.as_ref()).await?;
    let mut cursors = BTreeMap::<Place, String>::new();
    let mut is_first = true;
    loop {
        let status = bearable(service_status(session, &args.service).await, !is_first)?
            .map(|seen| seen.value);
        let mut places: BTreeSet<_> =
            status.iter().flat_map(|status| current_places(status, only.as_ref())).collect();
        let earlier = status.iter().filter(|_| is_first && only.is_none()).flat_map(earlier_places);
        let unread: BTreeSet<_> = if args.earlier {
            places.extend(earlier);
            BTreeSet::new()
        } else {
            earlier.map(|(host, _)| host).collect()
        };
        let mut lines = Vec::new();
        let mut failures = Vec::new();
        for place in &places {
            let cursor = cursors.entry(place.clone()).or_default();
            failures.extend(read(session, &args, place, cursor, &mut lines).await.err());
        }
        if !args.follow
            && failures.len() == places.len()
            && let Some(error) = failures.pop()
        {
            return Err(error);
        }
        lines.sort_by_key(|line| line.time);
        if args.follow {
            lines.iter().for_each(|line| session.out.show(line, || line.text(args.timestamps)));
        } else {
            session
                .out
                .show(&lines, || lines.iter().map(|line| line.text(args.timestamps)).collect());
            failures.iter().for_each(|error| {
                session
                    .out
                    .note(render::warning(&format!("some logs are missing: {}", error.message)))
            });
            if !unread.is_empty() && !session.out.json {
                session.out.note(format!(
                    "{FAINT}It ran on {} before; --earlier adds those logs.{FAINT:#}",
                    listed(unread)
                ));
            }
            return Ok(());
        }
        is_first = false;
        sleep(WATCH).await;
    }
}
