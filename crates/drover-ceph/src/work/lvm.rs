//! The logical volumes of OSDs, as `ceph-volume` and LVM know them.
//!
//! Invariant: `ceph-volume` zaps only volumes of Ceph's, by their own names. Given a disk, it would
//! unmount and wipe whatever is on it.

use std::collections::BTreeMap;
use std::path::Path;

use drover_import::text;
use serde_json::Value as Json;

use super::Worker;
use super::slots::{claim, local, shown};
use crate::drover::random_hex;
use crate::errors::{Result, failed};
use crate::host::{make_folder, variable, write_private};
use crate::task::KEYRING;

/// One logical volume of an OSD.
#[derive(Debug, PartialEq)]
pub struct Volume {
    /// The OSD's uuid.
    pub osd: String,
    pub path: String,
    pub is_encrypted: bool,
}

/// The volumes in what `ceph-volume lvm list --format=json` has printed.
pub fn volumes_listed(listing: &str) -> Result<Vec<Volume>> {
    let by_id: BTreeMap<String, Vec<Json>> = serde_json::from_str(listing).map_err(failed)?;
    // It also lists the plain partitions that those OSDs have on other disks.
    let volume = |entry: &Json| {
        Some(Volume {
            osd: text(&entry["tags"]["ceph.osd_fsid"]).into(),
            path: entry["lv_path"].as_str()?.into(),
            is_encrypted: entry["tags"]["ceph.encrypted"] == "1",
        })
    };
    Ok(by_id.values().flatten().filter_map(volume).collect())
}

fn is_physical_volume(device: &Path) -> Result<bool> {
    let probe = ["wipefs", "--no-act", "--noheadings", "--output=TYPE", &shown(device)];
    Ok(device.exists() && local(&probe)?.lines().any(|kind| kind.trim() == "LVM2_member"))
}

/// Fills a slot with one volume, and returns its `VG/LV`. Given the slot itself for a db, Ceph 20
/// makes an OSD that cannot find it again.
pub fn fill_slot(slot: &Path, role: &str) -> Result<String> {
    let group = format!("ceph-{}", random_hex()?);
    let name = format!("osd-{}", role.trim_start_matches("block."));
    local(&["vgcreate", &group, &shown(slot)])?;
    local(&["lvcreate", "--yes", "--extents=100%FREE", "--name", &name, &group])?;
    Ok(format!("{group}/{name}"))
}

impl Worker<'_> {
    /// Runs `ceph-volume`, after writing its keyring to the only path where it looks for one.
    pub(super) fn volume_tool(&self, words: &[&str]) -> Result<String> {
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

    pub(super) fn volumes_on(&self, device: &Path) -> Result<Vec<Volume>> {
        if !is_physical_volume(device)? {
            return Ok(Vec::new());
        }
        let list = ["ceph-volume", "lvm", "list", "--format=json", &shown(device)];
        volumes_listed(&self.volume_tool(&list)?)
    }

    pub(super) fn zap_volume(&self, volume: &Volume) -> Result {
        // An encrypted one has to be closed first, which fails while an OSD uses it.
        if !volume.is_encrypted && Path::new(&volume.path).exists() {
            claim(Path::new(&volume.path))?;
        }
        self.volume_tool(&["ceph-volume", "lvm", "zap", "--destroy", &volume.path]).map(drop)
    }

    /// Removes what LVM has in one of our slots, also a volume that no OSD has had yet.
    pub(super) fn empty_slot(&self, slot: &Path) -> Result {
        self.volumes_on(slot)?.iter().try_for_each(|volume| self.zap_volume(volume))?;
        if is_physical_volume(slot)? {
            let groups = local(&["pvs", "--noheadings", "--options=vg_name", &shown(slot)])?;
            for group in groups.split_whitespace() {
                local(&["vgremove", "--force", group])?;
            }
        }
        Ok(())
    }
}
