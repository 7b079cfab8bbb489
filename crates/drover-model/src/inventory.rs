//! All that another system, such as OpenStack, says it has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amounts, Host, HostName, MachineId, Owner, ServiceName, Size};

/// What the last inventory of the same source had, and this one lacks, is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineInventory {
    /// It owns the specs, and is the namespace of the machines that nobody planned.
    pub source: Owner,
    pub hosts: Vec<Host>,
    pub sizes: Vec<Size>,
    pub machines: Vec<ObservedMachine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObservedMachine {
    pub id: MachineId,
    pub host: HostName,
    pub needs: Amounts,
    /// Such as its name in the other system.
    pub description: Option<String>,
    /// The machine of a reservation that it says it is.
    pub planned_as: Option<ServiceName>,
}
