//! The record of what has happened to a service, beside its spec.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use drover_model::{Epoch, Fault, HostName, InstanceId, ResourceName, is_default};
use serde::{Deserialize, Serialize};

/// What is wanted of a service beyond its spec, and what counts against it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceState {
    pub stopped: bool,
    pub probe: Probe,
    /// The hosts that it avoids for now.
    #[serde(rename = "marks")]
    pub host_failures: BTreeMap<HostName, HostFailure>,
    /// Its standby resources are stopped too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shutdown: bool,
    /// Nothing of it starts until it is provisioned again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unprovisioned: bool,
    /// The epochs of the last probe, one for each instance.
    #[serde(default, skip_serializing_if = "Range::is_empty")]
    pub probed: Range<u64>,
    /// By instance and host, wherever provisioning has been begun.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "footprint")]
    pub provisioned_on: BTreeMap<u32, BTreeMap<HostName, Provisioned>>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "lineage")]
    pub replication: Replication,
    /// Why its outdated instances are left as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halted: Option<String>,
    /// When its failures were last forgotten. A start from before then leaves no mark.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: Epoch,
    /// The hosts where `apply --adopt` has found a copy of its own, until that has a grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: BTreeSet<HostName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

/// A revision that replaces one that worked, and has yet to prove itself or to reach every instance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub revision: u32,
    /// The revision to which an instance goes back if this one fails it.
    pub fallback: u32,
    /// Marks after this epoch may be the revision's fault.
    pub began: Epoch,
    /// The first grant that it failed, for which the host was blamed.
    pub failed: Option<Epoch>,
    pub proven: bool,
}

/// The resources that have been provisioned on a host, and whether each is shared.
pub type Provisioned = BTreeMap<ResourceName, bool>;

/// Whose data a promotable service can trust.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replication {
    /// The host that last was the primary.
    pub primary: Option<HostName>,
    /// The epoch of its grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub epoch: Epoch,
    /// That host, and the replicas that followed it and were fit for promotion.
    pub current: BTreeSet<HostName>,
    /// A replica that a command wants promoted, whatever it holds.
    pub forced: Option<HostName>,
    /// In a later incarnation it may be out of date, and proves nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: Epoch,
}

/// The search for copies that run outside Drover's control.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    #[default]
    Due,
    Running(Epoch),
    Done,
    /// It waits for a command, so someone may start it by hand.
    Watching(Epoch),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostFailure {
    pub epoch: Epoch,
    pub fault: Fault,
    /// It failed only as the primary, and may still be a replica there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub primary: bool,
    /// The host lacks the last copy that this instance made. That lasts until the instance is up again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed_copy_of: Option<InstanceId>,
}

impl HostFailure {
    pub fn new(epoch: Epoch, fault: Fault, primary: bool) -> Self {
        Self { epoch, fault, primary, missed_copy_of: None }
    }
}
