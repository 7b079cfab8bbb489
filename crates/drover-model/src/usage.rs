//! What a host can tell of the instances that it runs: what they use, and how their runs went.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostName, ResourceName, ServiceName, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub service: ServiceName,
    pub instance: u32,
    pub host: HostName,
    /// When it was measured, by the host's clock.
    #[schemars(with = "Time")]
    pub time: Timestamp,
    /// Of the processes that run now, and the children that they have waited for.
    pub cpu_seconds: f64,
    /// In memory. A page that processes share is divided among them.
    pub memory_bytes: u64,
    pub processes: usize,
    /// Since the instance started on this host.
    pub restarts: u32,
    /// By resource, when a scheduled run last worked on this host.
    #[schemars(with = "BTreeMap<ResourceName, Time>")]
    pub last_success: BTreeMap<ResourceName, Timestamp>,
    /// The resources that have a process now.
    pub running: BTreeMap<ResourceName, Running>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Running {
    /// When its oldest process began.
    #[schemars(with = "Time")]
    pub started: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerIds>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerIds {
    pub id: String,
    pub image_id: String,
}

/// One scheduled run that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduledRun {
    pub host: HostName,
    pub instance: u32,
    pub resource: ResourceName,
    #[schemars(with = "Time")]
    pub began: Timestamp,
    pub seconds: f64,
    /// Absent if it worked.
    pub failure: Option<String>,
}

impl ScheduledRun {
    pub fn ended(&self) -> Timestamp {
        let millisecond =
            self.began.as_millisecond().saturating_add((self.seconds * 1000.0) as i64);
        Timestamp::from_millisecond(millisecond).unwrap_or(self.began)
    }
}

/// The terminal of a person who runs a command in an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    /// The value of `TERM`.
    pub kind: String,
    pub rows: u16,
    pub columns: u16,
}
