//! `drover disk`.

use drover_api::{Call, DISKS, DiskQuery, Inventory};
use drover_model::*;
use serde_json::json;

use crate::args::{DiskCommand, OnDisk};
use crate::out::{BAD, Failure, GOOD, cell, styled, table};
use crate::{Session, render};

impl Session {
    pub async fn disk(&self, command: DiskCommand) -> Result<(), Failure> {
        let (task, on) = match command {
            DiskCommand::Ls { hosts, refresh, filter } => {
                return Ok(self.list_disks(hosts, refresh, filter.into()).await?);
            }
            DiskCommand::Zap(on) => {
                let disk = self.find_disk(&on).await?;
                disk.ensure_unused()?;
                (DiskTask::Zap(disk.identity()?), on)
            }
            DiskCommand::Release(on) => (DiskTask::Release { id: self.disk_id(&on).await? }, on),
            DiskCommand::Light { light, state, on } if state == "on" => (
                DiskTask::Light { id: self.find_disk(&on).await?.identity()?.id, light, on: true },
                on,
            ),
            DiskCommand::Light { light, on, .. } => {
                (DiskTask::Light { id: self.disk_id(&on).await?, light, on: false }, on)
            }
        };
        self.change(Operation::Disk { host: on.host, task }, on.how).await
    }

    async fn find_disk(&self, OnDisk { host, disk: name, .. }: &OnDisk) -> Result<Disk, Error> {
        let host = self.hosts_meant(vec![host.clone()]).await?.remove(0);
        let call = Call::get(DISKS, &DiskQuery { host: host.clone(), refresh: true });
        let Inventory { mut disks, .. } = self.client.call(&call).await?;
        disks.retain(|it| it.id.as_ref() == Some(name) || it.has_path(name.as_ref()));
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

    /// An id is taken as it is, since its disk may have been pulled.
    async fn disk_id(&self, on: &OnDisk) -> Result<String, Error> {
        match on.disk.starts_with('/') {
            true => Ok(self.find_disk(on).await?.identity()?.id),
            false => Ok(on.disk.clone()),
        }
    }

    async fn list_disks(
        &self,
        named: Vec<HostName>,
        refresh: bool,
        filter: DiskFilter,
    ) -> Result<(), Error> {
        let hosts = self.hosts_meant(named).await?;
        let question = |host| Call::get(DISKS, &DiskQuery { host, refresh });
        let (mut disks, mut rows, mut missing) = (Vec::new(), Vec::new(), serde_json::Map::new());
        for (host, heard) in self.canvass::<Inventory>(&hosts, question).await {
            match heard.answer {
                Ok(Inventory { taken, disks: all }) => {
                    for disk in all.into_iter().filter(|it| filter.matches(it)) {
                        let mut row = json!(disk);
                        (row["host"], row["taken"]) = (json!(host), json!(taken));
                        row["available"] = disk.is_available().into();
                        rows.push(row);
                        disks.push((host.clone(), disk));
                    }
                }
                Err(error) if hosts.len() == 1 => return Err(error),
                Err(error) => {
                    self.out.note(render::warning(&format!(
                        "the disks of {host} are missing: {error}"
                    )));
                    missing.insert(host.to_string(), error.message.into());
                }
            }
        }
        self.out.show(&json!({"disks": rows, "missing": missing}), || text(&disks));
        Ok(())
    }
}

pub fn zap_question(host: &HostName, disk: &DiskIdentity) -> String {
    let DiskIdentity { id, path, signatures, .. } = disk;
    let content = if signatures.is_empty() { "nothing known".into() } else { listed(signatures) };
    let (path, size) = (path.display(), size(disk.size));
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
            match disk.is_available() {
                true => styled("yes", GOOD),
                false => cell(format!("no: {}", reasons.join("; "))),
            },
        ]
    };
    let headings =
        ["HOST", "PATH", "ID", "SIZE", "TYPE", "VENDOR", "MODEL", "HEALTH", "LIGHTS", "AVAILABLE"];
    table(headings, disks.iter().map(row))
}
