//! The routes on which one host reports its own disks, memory, health and logs.

use std::collections::BTreeMap;

pub use drover_model::Condition;
use drover_model::{Disk, HostName, Status};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const DISKS: &str = "/v1/disks";
pub const DISK_RULES: &str = "/v1/disks/rules";
/// By service, the resident memory of its processes on one host, in bytes.
pub const MEMORY: &str = "/v1/memory";
pub const CONDITION: &str = "/v1/condition";
pub const EVIDENCE: &str = "/v1/evidence";
pub const MASK: &str = "/v1/mask";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Masking {
    pub texts: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostQuery {
    pub host: HostName,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiskQuery {
    pub host: HostName,
    /// Look now, instead of giving the last scan.
    #[serde(default)]
    pub refresh: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    #[schemars(with = "drover_model::Time")]
    pub taken: Timestamp,
    pub disks: Vec<Disk>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub condition: Condition,
    /// As this host alone sees it.
    pub status: Status,
    /// By file name, the end of each.
    pub logs: BTreeMap<String, String>,
}
