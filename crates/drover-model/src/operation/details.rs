//! The argument types of some operations.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amounts, Epoch, HostName, InstanceId, Owner, ReservationKey, ServiceName, SizeName, Span, Spec,
    SpecId, is_default,
};

/// Whose the specs of an apply are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ownership {
    pub owner: Owner,
    /// The specs to delete in the same change. Each must be this owner's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune: Vec<SpecId>,
    /// The specs of other owners become this one's. Otherwise they are refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub take_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Steering {
    Cancel,
    Priority(i32),
    /// It and its children begin nothing new.
    Pause,
    Resume,
    /// Keeps the locks of a script. Each renewal has a higher number.
    Renew(u64),
    Release,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueState {
    #[default]
    Open,
    /// It takes jobs, and starts none.
    Paused,
    /// It takes none, and finishes those that it has.
    Draining,
}

/// One service's share of an upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reimaging {
    pub service: ServiceName,
    /// What each image in its spec is to become.
    pub images: BTreeMap<String, String>,
    /// The epochs of the instances that run those already, and need no restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub current: Vec<Epoch>,
}

/// What is done on each host in turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Visit")]
pub struct HostOp {
    /// For a reboot the default is the cluster's `reboot_command`.
    pub command: Vec<String>,
    pub reboot: bool,
    /// Its services stay where they are.
    pub in_place: bool,
    /// The most hosts at once.
    pub batch: u32,
    /// Only hosts of one domain of this level at once.
    pub by: Option<String>,
    /// Services may fall below their minimum.
    pub force: bool,
    /// For the command, for a host's return, and for a closed gate.
    pub deadline: Span,
}

impl Default for HostOp {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            reboot: false,
            in_place: false,
            batch: 1,
            by: None,
            force: false,
            deadline: Span::seconds(1800),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Relocation {
    #[serde(flatten)]
    pub instance: InstanceId,
    pub from: HostName,
    pub to: HostName,
}

/// A change to the records that Drover keeps for another system. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Bookkeeping {
    /// Holds room for these services, under these groups, on agentless hosts.
    Reserve {
        key: ReservationKey,
        specs: Vec<Spec>,
    },
    /// Finds a member a host that is none of these.
    Replan {
        key: ReservationKey,
        member: ServiceName,
        exclude: Vec<HostName>,
    },
    /// With no members named, all of them.
    Confirm {
        key: ReservationKey,
        #[serde(default)]
        members: Vec<ServiceName>,
    },
    Release {
        key: ReservationKey,
    },
    Host {
        name: HostName,
        #[serde(default)]
        capacity: Amounts,
        down: Option<bool>,
    },
    /// A machine runs on this host, whatever was planned.
    Machine {
        name: ServiceName,
        host: HostName,
        size: Option<SizeName>,
        #[serde(default)]
        needs: Amounts,
    },
    Deleted {
        name: ServiceName,
    },
    Inventory(crate::MachineInventory),
}
