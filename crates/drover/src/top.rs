//! `top`: what each instance uses, from two measurements a second apart.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use drover_api::{Call, Gathered, USAGE, UsageQuery};
use drover_model::{Error, Usage, listed};
use serde::Serialize;

use crate::args::TopArgs;
use crate::out::{cell, table};
use crate::{Session, fan_out, render};

const BETWEEN_MEASUREMENTS: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    usage: &'a Usage,
    /// Of one core. It is absent for an instance that has just started.
    cpu_percent: Option<f64>,
}

fn rows<'a>(earlier: &[Usage], later: &'a [Usage]) -> Vec<Row<'a>> {
    let key = |usage: &Usage| (usage.service.clone(), usage.instance, usage.host.clone());
    let earlier: BTreeMap<_, _> = earlier.iter().map(|usage| (key(usage), usage)).collect();
    let row = |usage: &'a Usage| {
        let before = earlier.get(&key(usage)).filter(|before| before.time < usage.time);
        let cpu_percent = before.map(|before| {
            let cores = (usage.cpu_seconds - before.cpu_seconds).max(0.0)
                / usage.time.duration_since(before.time).as_secs_f64();
            (cores * 1000.0).round() / 10.0
        });
        Row { usage, cpu_percent }
    };
    let mut rows: Vec<_> = later.iter().map(row).collect();
    let weight = |row: &Row| (row.cpu_percent.unwrap_or(0.0), row.usage.memory_bytes);
    rows.sort_by(|one, other| {
        weight(other).partial_cmp(&weight(one)).unwrap_or(std::cmp::Ordering::Equal)
    });
    rows
}

fn text(rows: &[Row]) -> String {
    let cells = |Row { usage, cpu_percent }: &Row| {
        [
            cell(&usage.service),
            cell(usage.instance),
            cell(&usage.host),
            cell(cpu_percent.map_or("-".into(), |percent| format!("{percent:.1}%"))),
            cell(format!("{:.1} MiB", usage.memory_bytes as f64 / f64::from(1 << 20))),
            cell(usage.processes),
            cell(usage.restarts),
        ]
    };
    table(
        ["SERVICE", "#", "HOST", "CPU", "MEMORY", "PROCESSES", "RESTARTS"],
        rows.iter().map(cells),
    )
}

pub async fn top(
    session: &Session,
    TopArgs { service, host, watch, within }: TopArgs,
) -> Result<(), Error> {
    let host = fan_out::host_meant(session, host.as_ref()).await?;
    let call = Call::get(USAGE, &UsageQuery { service, host });
    let mut earlier: Gathered<Usage> = session.client.call(&call).await?;
    loop {
        tokio::time::sleep(BETWEEN_MEASUREMENTS).await;
        let mut later: Gathered<Usage> = session.client.call(&call).await?;
        later.value.retain(|usage| within.holds(&usage.service));
        if watch && !session.out.json && std::io::stdout().is_terminal() {
            print!("\x1b[H\x1b[2J");
        }
        let rows = rows(&earlier.value, &later.value);
        session.out.show(&rows, || text(&rows));
        if !later.unreached.is_empty() {
            session.out.note(render::warning(&format!(
                "these hosts did not answer: {}",
                listed(&later.unreached)
            )));
        }
        if !watch {
            return Ok(());
        }
        earlier = later;
    }
}
