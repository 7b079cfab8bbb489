//! Drive groups: which disks become OSDs, and how.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use drover_model::{Disk, DiskFilter, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DriveGroup {
    pub data_devices: Selection,
    #[serde(default, skip_serializing_if = "is_default")]
    pub db_devices: Option<Selection>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wal_devices: Option<Selection>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub db_slots: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wal_slots: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub block_db_size: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub block_wal_size: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub osds_per_device: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub data_allocate_fraction: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub encrypted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub crush_device_class: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub filter_logic: Option<Logic>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub method: Option<Method>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub objectstore: Option<ObjectStore>,
    /// It has no effect: a new OSD takes any id that its host has kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub osd_id_claims: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Logic {
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Lvm,
    Raw,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ObjectStore {
    Bluestore,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<DevicePath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub vendor: Option<String>,
    /// `10G`, `10G:40G`, `:10G` or `40G:`
    #[serde(default, skip_serializing_if = "is_default")]
    pub size: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotational: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub all: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum DevicePath {
    Plain(PathBuf),
    Classed { path: PathBuf, crush_device_class: Option<String> },
}

impl DevicePath {
    pub fn path(&self) -> &PathBuf {
        let (Self::Plain(path) | Self::Classed { path, .. }) = self;
        path
    }

    pub fn class(&self) -> Option<&String> {
        match self {
            Self::Plain(_) => None,
            Self::Classed { crush_device_class, .. } => crush_device_class.as_ref(),
        }
    }
}

/// A number and its unit in bytes. As in Ceph's own listings, `G` and `GB` mean GiB.
fn measure(text: &str) -> Option<(f64, f64)> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim_end_matches('B').trim_end_matches('I');
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|text| *text == unit)?;
    let number = number.trim().parse().ok().filter(|amount: &f64| *amount > 0.0)?;
    Some((number, 1024f64.powi(power as i32)))
}

pub fn bytes(text: &str) -> Option<u64> {
    measure(text).map(|(number, unit)| (number * unit) as u64)
}

/// Sizes match as they are listed, to two places.
pub fn size_range(text: &str) -> Option<RangeInclusive<u64>> {
    let (low, high) = text.split_once(':').unwrap_or((text, text));
    let end = |text: &str, slack: f64, open: u64| match text.trim() {
        "" => Some(open),
        text => measure(text).map(|(number, unit)| ((number + slack) * unit) as u64),
    };
    Some(end(low, -0.005, 0)?..=end(high, 0.005, u64::MAX)?)
        .filter(|inclusive| !inclusive.is_empty())
}

impl Selection {
    pub fn matches(&self, disk: &Disk, logic: Option<&Logic>) -> bool {
        let any = DiskFilter::default;
        let sizes = self.size.as_deref().and_then(size_range);
        let paths = self.paths.iter().map(|device_path| device_path.path().clone()).collect();
        let filters = [
            DiskFilter { paths, ..any() },
            DiskFilter { model: self.model.clone(), ..any() },
            DiskFilter { vendor: self.vendor.clone(), ..any() },
            DiskFilter { rotational: self.rotational, ..any() },
        ];
        let given = filters
            .iter()
            .filter(|disk_filter| **disk_filter != any())
            .map(|disk_filter| disk_filter.matches(disk));
        let verdicts: Vec<_> =
            given.chain(sizes.map(|inclusive| inclusive.contains(&disk.size))).collect();
        match logic {
            Some(Logic::Or) if !verdicts.is_empty() => verdicts.contains(&true),
            _ => !verdicts.contains(&false),
        }
    }
}

impl DriveGroup {
    pub fn fraction(&self) -> Option<f64> {
        let fraction = self.data_allocate_fraction.as_deref().unwrap_or("1").parse().ok();
        fraction.filter(|fraction| *fraction > 0.0 && *fraction <= 1.0)
    }
}
