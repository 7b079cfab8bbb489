//! Changes to a host's membership, role, addresses and cordon.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostName, Role};

/// A host with this label keeps its instances, but is assigned no new ones.
pub const NO_SCHEDULE: &str = "_no_schedule";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum HostChange {
    /// A label without a value is removed.
    Label(BTreeMap<String, Option<String>>),
    Addresses(Vec<IpAddr>),
    /// Only asks whether it could go down now.
    OkToStop,
    #[serde(rename = "set_aside")]
    Cordon {
        #[serde(rename = "aside")]
        cordon: Cordon,
        force: bool,
    },
    #[serde(rename = "recall")]
    Uncordon(Cordon),
    Remove {
        offline: bool,
        force: bool,
    },
    Role(Role),
    /// Removes this control host, and gives its role to another.
    Replace {
        with: HostName,
        offline: bool,
    },
    TestFence,
}

/// Why a host runs nothing, across reboots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Aside")]
pub enum Cordon {
    /// It may go down, and keeps its claim on what could not move.
    Maintenance,
    Drained,
}
