//! What a host tells `doctor` of itself, and what `doctor` finds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::HostName;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    #[schemars(with = "crate::Time")]
    pub time: Timestamp,
    pub version: String,
    /// By file, when it expires.
    #[schemars(with = "BTreeMap<String, crate::Time>")]
    pub certificates: BTreeMap<String, Timestamp>,
    /// Its keys and certificates that are damaged.
    #[serde(default)]
    pub damage: Vec<crate::Error>,
    /// On a control host, the fence agents that it lacks.
    pub missing_agents: BTreeSet<String>,
    /// On the leader, by host, how probes of its fence devices have failed.
    pub failed_probes: BTreeMap<HostName, Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// Whether there is no finding.
    pub sound: bool,
    pub findings: Vec<DoctorFinding>,
}

/// Something that would hurt in a failure.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DoctorFinding {
    pub check: DoctorCheck,
    pub problem: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DoctorCheck {
    Services,
    Quorum,
    Hosts,
    HostChecks,
    Fencing,
    FenceDevices,
    Room,
    Freezes,
    Failover,
    Certificates,
    Clocks,
    Versions,
    /// A newer Drover has made a check that this one does not know.
    #[serde(other)]
    Other,
}
