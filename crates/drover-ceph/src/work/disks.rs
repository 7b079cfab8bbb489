//! Makes OSDs on this host's disks, and frees what former ones had.
//!
//! Invariant: a device is never wiped while it bears the label of an OSD that is recorded and not
//! being removed.

use std::fs;
use std::path::Path;

use drover_import::cephadm::Method;
use drover_import::items;
use drover_model::{Disk, DiskMark, DiskTask, HostName, Lifetime, Operation, listed};
use serde_json::{Value as Json, json};

use super::Worker;
use super::daemons::set_aside;
use super::lvm::fill_slot;
use super::slots::{Drive, shown};
use crate::errors::{Result, failed, refused};
use crate::host::{RUN, label, read, variable, write_private};
use crate::state::{Daemon, Osd, Part, short};
use crate::task::{LOCK, Layout, Task, procedure};

/// The `ceph-volume` command that prepares an OSD. `devices` has one path per part of the layout.
pub fn prepare_command(
    layout: &Layout,
    lvm: bool,
    devices: &[String],
    id: Option<u64>,
) -> Vec<String> {
    let mode = if lvm { "lvm" } else { "raw" };
    let mut words: Vec<String> =
        ["ceph-volume", mode, "prepare", "--bluestore"].map(Into::into).into();
    words.push(if lvm { "--no-systemd" } else { "--no-tmpfs" }.into());
    for (part, device) in layout.parts.iter().zip(devices) {
        words
            .push(format!("--{}={device}", if part.role == "block" { "data" } else { &part.role }));
    }
    words.extend(layout.encrypted.then(|| "--dmcrypt".into()));
    words.extend(layout.class.iter().map(|text| format!("--crush-device-class={text}")));
    words.extend(id.map(|number| format!("--osd-id={number}")));
    words
}

impl Worker<'_> {
    /// Fails if several disks have that id, as those of a cheap enclosure do.
    fn find_disk(&self, host: &HostName, id: &str) -> Result<Option<(Drive, Disk)>> {
        let mut disks = self.drover.disks(host)?;
        disks.retain(|disk| disk.id.as_deref() == Some(id));
        if disks.len() > 1 {
            let paths = listed(disks.iter().map(|disk| disk.path.display()));
            return Err(refused(format!("{paths} on {host} cannot be told apart"))
                .help("leave all but one out of the Host's `disks`"));
        }
        Ok(disks.pop().map(|disk| (Drive { id: id.into(), path: disk.path.clone() }, disk)))
    }

    fn users<'a>(&'a self, disk: &'a str) -> impl Iterator<Item = (&'a Daemon, &'a Part)> {
        self.state.of_kind("osd").flat_map(move |osd| {
            osd.parts().filter(move |part| part.disk == disk).map(move |part| (osd, part))
        })
    }

    fn drop_slot(&self, drive: &Drive, number: u32) -> Result {
        drive.confirm()?;
        self.empty_slot(&drive.device(Some(number)))?;
        drive.drop_slot(number)
    }

    /// Drops the slots that no recorded OSD has.
    fn drop_stray_slots(&self, drive: &Drive) -> Result {
        let is_stray =
            |slot: &u32| self.users(&drive.id).all(|(_, part)| part.partition != Some(*slot));
        drive.slots().into_iter().filter(is_stray).try_for_each(|slot| self.drop_slot(drive, slot))
    }

    /// The uuids of the OSDs that have data on the device.
    fn osds_on(&self, device: &Path) -> Result<Vec<String>> {
        Ok(self
            .volumes_on(device)?
            .into_iter()
            .map(|volume| volume.osd)
            .chain(label(device))
            .collect())
    }

    /// Removes Ceph's volumes and labels from a disk that has no slots.
    fn wipe_whole(&self, drive: &Drive) -> Result {
        for volume in self.volumes_on(&drive.path)? {
            drive.confirm()?;
            self.zap_volume(&volume)?;
        }
        if label(&drive.path).is_some() { drive.wipe(None) } else { Ok(()) }
    }

    pub(super) fn make_osd(&mut self, layout: Layout) -> Result {
        // A new OSD's disks are no longer available, so a marker tells a rerun about the first run.
        let marker = format!("{RUN}/made.json");
        let key = json!([variable("DROVER_JOB"), layout]);
        let made =
            read(&marker).ok().and_then(|text| serde_json::from_str::<(Json, Daemon)>(&text).ok());
        let daemon = match made.filter(|entry| entry.0 == key) {
            Some((_, daemon)) => daemon,
            None => self.prepare_osd(&layout)?,
        };
        write_private(marker, &json!([key, daemon]).to_string())?;
        let steps = self.state.steps(&Task::launch(&daemon, true))?;
        self.drover.submit(procedure(
            &format!("deploy {}", daemon.name()),
            &format!("{LOCK}.{}", daemon.host),
            steps,
        ))
    }

    fn prepare_osd(&self, layout: &Layout) -> Result<Daemon> {
        let has_mapper = Path::new("/sys/class/misc/device-mapper").exists()
            && Path::new("/dev/mapper/control").exists();
        let lvm = layout.method.map_or(has_mapper, |method| method == Method::Lvm);
        if (lvm && !has_mapper) || (layout.encrypted && !lvm) {
            return Err(refused(format!(
                "{} needs lvm mode, and so device-mapper",
                layout.service
            )));
        }
        let mut parts = layout.parts.clone();
        for part in &mut parts {
            let is_shared = part.size.is_some() && self.users(&part.disk).next().is_some();
            let found = self.find_disk(&layout.host, &part.disk)?;
            let gone = || refused(format!("{} is no longer available", part.path.display()));
            part.path =
                found.filter(|(_, disk)| is_shared || disk.is_available()).ok_or_else(gone)?.0.path;
        }
        let made = self.format(layout, lvm, &mut parts);
        if made.is_err() {
            // Free the new slots, so that the disks can be tried again.
            for part in parts.iter().filter(|part| part.partition.is_some()) {
                let _ = self.drop_stray_slots(&Drive::of(part));
            }
        }
        let (id, uuid) = made?;
        Ok(Daemon {
            data: format!("/var/lib/ceph/osd/ceph-{id}").into(),
            osd: Some(Osd { uuid, lvm, volumes: parts }),
            ..Daemon::new("osd", &id, &layout.service, &layout.host, &self.state.settings.install)
        })
    }

    /// Creates the OSD's slots and formats its devices. Returns the OSD's id and uuid.
    fn format(&self, layout: &Layout, lvm: bool, parts: &mut [Part]) -> Result<(String, String)> {
        let mut devices = Vec::new();
        for part in parts.iter_mut() {
            let drive = Drive::of(part);
            if let Some(size) = part.size {
                self.drop_stray_slots(&drive)?;
                part.partition = Some(drive.add_slot(size)?);
            }
            let device = drive.device(part.partition);
            let needs_volume = lvm && part.partition.is_some();
            devices.push(if needs_volume {
                fill_slot(&device, &part.role)?
            } else {
                shown(&device)
            });
        }
        let ceph = self.ceph()?;
        let tree = ceph.ask("osd tree", &[])?;
        let bucket = items(&tree["nodes"])
            .find(|value| value["type"] == "host" && value["name"] == short(layout.host.as_str()));
        let is_kept = |id: &u64| {
            items(&tree["nodes"]).any(|value| value["id"] == *id && value["status"] == "destroyed")
        };
        let kept = bucket
            .into_iter()
            .flat_map(|value| items(&value["children"]))
            .filter_map(Json::as_u64)
            .filter(is_kept)
            .min();
        // A folder that an earlier OSD has left would pass for the new one's.
        let map = ceph.ask("osd dump", &[])?;
        for folder in fs::read_dir("/var/lib/ceph/osd")
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            let uuid = read(folder.join("fsid")).unwrap_or_default();
            let is_ours = read(folder.join("ceph_fsid"))
                .is_ok_and(|text| text.trim() == self.state.settings.fsid);
            if is_ours
                && folder.extension().is_none()
                && items(&map["osds"]).all(|value| value["uuid"] != uuid.trim())
            {
                set_aside(&folder)?;
            }
        }
        let command = prepare_command(layout, lvm, &devices, kept);
        parts.iter().try_for_each(|part| Drive::of(part).confirm())?;
        self.volume_tool(&command.iter().map(String::as_str).collect::<Vec<_>>())?;
        let uuid = self.osds_on(&Drive::of(&parts[0]).device(parts[0].partition))?.pop();
        let map = ceph.ask("osd dump", &[])?;
        let found = items(&map["osds"])
            .find(|value| uuid.is_some() && value["uuid"].as_str() == uuid.as_deref());
        found
            .map(|value| value["osd"].to_string())
            .zip(uuid)
            .ok_or_else(|| failed("Ceph does not know the new OSD"))
    }

    /// Frees a removed OSD's slots on shared disks. Its data stays unless the removal says to zap.
    pub(super) fn free_osd(&self, daemon: &Daemon) -> Result {
        let (Some(osd), Some(removal)) = (&daemon.osd, self.state.removals.get(&daemon.name()))
        else {
            return Ok(());
        };
        if osd.lvm && osd.volumes.is_empty() && removal.zap {
            // This OSD was adopted, so only LVM knows its volumes.
            self.volume_tool(&["ceph-volume", "lvm", "zap", "--destroy", "--osd-fsid", &osd.uuid])?;
        }
        for part in osd.volumes.iter().filter(|part| removal.zap || part.role != "block") {
            let Some((drive, _)) = self.find_disk(&daemon.host, &part.disk)? else { continue };
            // Another OSD may have been made there since.
            if self.osds_on(&drive.device(part.partition))?.iter().any(|uuid| *uuid != osd.uuid) {
                continue;
            }
            match part.partition {
                Some(number) if drive.slots().contains(&number) => {
                    self.drop_slot(&drive, number)?
                }
                Some(_) if label(&drive.device(part.partition)).is_some() => {
                    drive.wipe(part.partition)?
                }
                Some(_) => {}
                None => self.wipe_whole(&drive)?,
            }
            // Retire the disk, or the spec would at once make an OSD on a disk that is to be
            // pulled.
            if part.role == "block" && self.users(&part.disk).count() == 1 {
                let host = daemon.host.clone();
                let name = DiskMark::Retired.attribute(&part.disk);
                self.drover.submit(Operation::Attribute {
                    host,
                    lifetime: Lifetime::Forever,
                    name,
                    value: Some("true".into()),
                })?;
            }
        }
        Ok(())
    }

    /// Undoes what Ceph has made on a disk, so that `disk zap` finds it unused.
    pub(super) fn zap(&self, host: &HostName, id: &str) -> Result {
        let (drive, disk) = self
            .find_disk(host, id)?
            .ok_or_else(|| failed(format!("{host} no longer has the disk {id}")))?;
        let map = self.ceph()?.ask("osd dump", &[])?;
        let mut labels = Vec::new();
        for number in drive.slots().into_iter().map(Some).chain([None]) {
            labels.extend(self.osds_on(&drive.device(number))?);
        }
        let known =
            items(&map["osds"]).find(|value| labels.iter().any(|uuid| value["uuid"] == **uuid));
        if let Some(id) = self
            .users(id)
            .map(|entry| entry.0.id.clone())
            .chain(known.map(|value| value["osd"].to_string()))
            .next()
        {
            let why = format!("osd.{id} is on {}", disk.path.display());
            return Err(refused(why)
                .help(format!("`drover ceph osd rm {id} --zap` moves its data away first")));
        }
        self.drop_stray_slots(&drive)?;
        self.wipe_whole(&drive)?;
        // The zap retires the disk, so the release must come after it.
        let tasks = [DiskTask::Zap(disk.identity()?), DiskTask::Release { id: id.into() }];
        tasks
            .into_iter()
            .try_for_each(|task| self.drover.wait_for(Operation::Disk { host: host.clone(), task }))
    }
}
