//! `drover disk`.

use drover_api::{Call, DISKS, DiskQuery, Inventory};
use drover_model::{
    Disk, DiskFilter, DiskHealth, DiskIdentity, DiskTask, Error, ErrorKind, HostName, Operation,
    listed, printable, word,
};
use serde_json::json;

use crate::args::{DiskCommand, OnDisk};
use crate::out::{BAD, Failure, GOOD, cell, styled, table};
use crate::{Session, change, fan_out, render};

pub async fn disk(session: &Session, command: DiskCommand) -> Result<(), Failure> {
    let (task, on) = match command {
        DiskCommand::Ls { hosts, refresh, filter } => {
            return Ok(list_disks(session, hosts, refresh, filter.into()).await?);
        }
        DiskCommand::Zap(on) => {
            let disk = find_disk(session, &on).await?;
            disk.ensure_unused()?;
            (DiskTask::Zap(disk.identity()?), on)
        }
        DiskCommand::Release(on) => (DiskTask::Release { id: disk_id(session, &on).await? }, on),
        DiskCommand::Light { light, state, on } if state == "on" => (
            DiskTask::Light { id: find_disk(session, &on).await?.identity()?.id, light, on: true },
            on,
        ),
        DiskCommand::Light { light, on, .. } => {
            (DiskTask::Light { id: disk_id(session, &on).await?, light, on: false }, on)
        }
    };
    change::change(session, Operation::Disk { host: on.host, task }, on.how).await
}

async fn find_disk(
    session: &Session,
    OnDisk { host, disk: name, .. }: &OnDisk,
) -> Result<Disk, Error> {
    let host = fan_out::hosts_meant(session, vec![host.clone()]).await?.remove(0);
    let call = Call::get(DISKS, &DiskQuery { host: host.clone(), refresh: true });
    let Inventory { mut disks, .. } = session.client.call(&call).await?;
    disks.retain(|disk| disk.id.as_ref() == Some(name) || disk.has_path(name.as_ref()));
    let (why, help) = match disks.len() {
        1 => return Ok(disks.remove(0)),
        0 => (
            format!("{host} has no disk `{name}` that Drover may touch"),
            "`drover disk ls` lists them; a Host spec's `disks` may leave some out",
        ),
        _ => (format!("several disks of {host} have the id {name}"), "name one by its path"),
    };
    Err(ErrorKind::BadInput.because(why).help(help))
}

/// Resolves a path to a disk id. An id is not looked up, since its disk may have been pulled.
async fn disk_id(session: &Session, on: &OnDisk) -> Result<String, Error> {
    if on.disk.starts_with('/') {
        Ok(find_disk(session, on).await?.identity()?.id)
    } else {
        Ok(on.disk.clone())
    }
}

async fn list_disks(
    session: &Session,
    named: Vec<HostName>,
    refresh: bool,
    filter: DiskFilter,
) -> Result<(), Error> {
    let hosts = fan_out::hosts_meant(session, named).await?;
    let question = |host| Call::get(DISKS, &DiskQuery { host, refresh });
    let mut disks = Vec::new();
    let mut rows = Vec::new();
    let mut missing = serde_json::Map::new();
    for (host, answer) in fan_out::fan_out::<Inventory>(session, &hosts, question).await {
        match answer {
            Ok(Inventory { taken, disks: all }) => {
                for disk in all.into_iter().filter(|disk| filter.matches(disk)) {
                    let mut row = json!(disk);
                    (row["host"], row["taken"]) = (json!(host), json!(taken));
                    row["available"] = disk.is_available().into();
                    rows.push(row);
                    disks.push((host.clone(), disk));
                }
            }
            Err(error) if hosts.len() == 1 => return Err(error),
            Err(error) => {
                session
                    .out
                    .note(render::warning(&format!("the disks of {host} are missing: {error}")));
                missing.insert(host.to_string(), error.message.into());
            }
        }
    }
    session.out.show(&json!({"disks": rows, "missing": missing}), || text(&disks));
    Ok(())
}

pub fn zap_question(host: &HostName, disk: &DiskIdentity) -> String {
    let DiskIdentity { id, path, signatures, .. } = disk;
    let content = if signatures.is_empty() { "nothing known".into() } else { listed(signatures) };
    let path = path.display();
    let size = size(disk.size);
    printable(&format!("Wipe {path} on {host} ({id}, {size}) for good? It holds {content}."))
}

pub fn size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20)];
    let (unit, shift) =
        units.into_iter().find(|(_, shift)| bytes >> shift > 0).unwrap_or(("KiB", 10));
    format!("{:.1}{unit}", bytes as f64 / (1u64 << shift) as f64)
}

fn text(disks: &[(HostName, Disk)]) -> String {
    let row = |(host, disk): &(HostName, Disk)| {
        let reasons = if disk.in_use.is_empty() { &disk.withheld } else { &disk.in_use };
        [
            cell(host),
            cell(disk.path.display()),
            cell(disk.id.as_deref().unwrap_or_default()),
            cell(size(disk.size)),
            cell(if disk.rotational { "hdd" } else { "ssd" }),
            cell(&disk.vendor),
            cell(&disk.model),
            match disk.health {
                DiskHealth::Good => cell("good"),
                DiskHealth::Failing => styled("failing", BAD),
                DiskHealth::Unknown => cell(""),
            },
            cell(listed(disk.lights.iter().map(word))),
            if disk.is_available() {
                styled("yes", GOOD)
            } else {
                cell(format!("no: {}", reasons.join("; ")))
            },
        ]
    };
    let headings =
        ["HOST", "PATH", "ID", "SIZE", "TYPE", "VENDOR", "MODEL", "HEALTH", "LIGHTS", "AVAILABLE"];
    table(headings, disks.iter().map(row))
}
