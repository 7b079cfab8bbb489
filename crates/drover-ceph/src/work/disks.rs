//! Makes OSDs on this host's disks, and frees what former ones had.
//!
//! Invariant: a device is never wiped while it bears the label of an OSD that is recorded and not
//! being removed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use drover_import::cephadm::Method;
use drover_import::{items, text};
use drover_model::{Disk, DiskMark, DiskTask, HostName, Lifetime, Operation};
use serde_json::{Value as Json, json};

use super::Worker;
use super::daemons::set_aside;
use super::slots::{add_slot, drop_slot, shown, slots, wipe};
use crate::errors::{Result, failed, refused};
use crate::host::{RUN, label, make_folder, partition, read, variable, write_private};
use crate::state::{Daemon, Osd, Part, short};
use crate::task::{KEYRING, LOCK, Layout, Task, procedure};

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

/// The uuids of the OSDs in what `ceph-volume lvm list --format=json` has printed.
pub fn osds_listed(listing: &str) -> Result<Vec<String>> {
    let by_id: BTreeMap<String, Vec<Json>> = serde_json::from_str(listing).map_err(failed)?;
    let uuid = |volume: &Json| text(&volume["tags"]["ceph.osd_fsid"]).to_owned();
    Ok(by_id.values().flatten().map(uuid).collect())
}

impl Worker<'_> {
    /// The uuids of the OSDs that have a logical volume on the device.
    fn lvm_osds(&self, device: &str) -> Result<Vec<String>> {
        osds_listed(&self.volume_tool(&["ceph-volume", "lvm", "list", "--format=json", device])?)
    }

    fn find_disk(&self, host: &HostName, id: &str) -> Result<Option<Disk>> {
        Ok(self.drover.disks(host)?.into_iter().find(|disk| disk.id.as_deref() == Some(id)))
    }

    fn users<'a>(&'a self, disk: &'a str) -> impl Iterator<Item = (&'a Daemon, &'a Part)> {
        self.state.of_kind("osd").flat_map(move |osd| {
            osd.parts().filter(move |part| part.disk == disk).map(move |part| (osd, part))
        })
    }

    /// Drops the slots that no recorded OSD has.
    fn drop_stray_slots(&self, disk: &Path, id: &str) -> Result {
        let mut strays = slots(disk)
            .into_iter()
            .filter(|slot| self.users(id).all(|(_, part)| part.partition != Some(*slot)));
        strays.try_for_each(|stray| drop_slot(disk, stray))
    }

    /// Runs `ceph-volume`, after writing its keyring to the only path where it looks for one.
    fn volume_tool(&self, words: &[&str]) -> Result<String> {
        write_private("/var/lib/ceph/bootstrap-osd/ceph.keyring", &variable(KEYRING))?;
        ["/var/lib/ceph/osd", "/var/log/ceph"].iter().try_for_each(make_folder)?;
        let ceph = self.ceph()?;
        let env =
            [("CEPH_CONF", &*ceph.file("config")), ("CEPH_VOLUME_ALLOW_LOOP_DEVICES", "true")];
        self.state
            .settings
            .install
            .run(280, &env, words)
            .map_err(|error| failed(error).help("/var/log/ceph/ceph-volume.log has more"))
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
        let disks = self.drover.disks(&layout.host)?;
        let mut parts = layout.parts.clone();
        for part in &mut parts {
            let disk = disks.iter().find(|disk| disk.id.as_ref() == Some(&part.disk));
            let is_shared = part.size.is_some() && self.users(&part.disk).next().is_some();
            let disk = disk.filter(|disk| is_shared || disk.is_available());
            part.path = disk
                .ok_or_else(|| refused(format!("{} is no longer available", part.path.display())))?
                .path
                .clone();
        }
        let made = self.format(layout, lvm, &mut parts);
        if made.is_err() {
            // Free the new slots, so that the disks can be tried again.
            for part in parts.iter().filter(|part| part.partition.is_some()) {
                let _ = self.drop_stray_slots(&part.path, &part.disk);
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
        for part in parts.iter_mut() {
            if let Some(size) = part.size {
                self.drop_stray_slots(&part.path, &part.disk)?;
                part.partition = Some(add_slot(&part.path, size)?);
            }
        }
        let devices: Vec<_> =
            parts.iter().map(|part| shown(&partition(&part.path, part.partition))).collect();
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
        self.volume_tool(&command.iter().map(String::as_str).collect::<Vec<_>>())?;
        let uuid = if lvm {
            self.lvm_osds(&devices[0])?.into_iter().next()
        } else {
            label(&PathBuf::from(&devices[0]))
        };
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
            let Some(disk) = self.find_disk(&daemon.host, &part.disk)? else { continue };
            let device = partition(&disk.path, part.partition);
            // Another OSD may have been made there since.
            let in_lvm = if osd.lvm { self.lvm_osds(&shown(&device))? } else { Vec::new() };
            if in_lvm.iter().chain(&label(&device)).any(|uuid| *uuid != osd.uuid) {
                continue;
            } else if !in_lvm.is_empty() {
                self.volume_tool(&["ceph-volume", "lvm", "zap", "--destroy", &shown(&device)])?;
            }
            match part.partition {
                Some(number) if slots(&disk.path).contains(&number) => {
                    drop_slot(&disk.path, number)?
                }
                _ if label(&device).is_some() => wipe(&device)?,
                _ => {}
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
        let disk = self
            .find_disk(host, id)?
            .ok_or_else(|| failed(format!("{host} no longer has the disk {id}")))?;
        let map = self.ceph()?.ask("osd dump", &[])?;
        let devices = slots(&disk.path)
            .into_iter()
            .map(Some)
            .chain([None])
            .map(|number| partition(&disk.path, number));
        let has_lvm = disk.signatures.iter().any(|signature| signature.kind == "LVM2_member");
        let mut labels = Vec::new();
        for device in devices {
            labels.extend(label(&device));
            if has_lvm {
                labels.extend(self.lvm_osds(&shown(&device))?);
            }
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
        if has_lvm {
            self.volume_tool(&["ceph-volume", "lvm", "zap", "--destroy", &shown(&disk.path)])?;
        }
        self.drop_stray_slots(&disk.path, id)?;
        if label(&disk.path).is_some() {
            wipe(&disk.path)?;
        }
        // The zap retires the disk, so the release must come after it.
        let tasks = [DiskTask::Zap(disk.identity()?), DiskTask::Release { id: id.into() }];
        tasks
            .into_iter()
            .try_for_each(|task| self.drover.wait_for(Operation::Disk { host: host.clone(), task }))
    }
}
