//! What the daemon and its guard say to each other about leased instances.

use drover_model::{Epoch, Failure, HostName};
use serde::{Deserialize, Serialize};

use super::message::{Ack, Lease, Roster};
use super::order::Order;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToGuard {
    #[serde(rename = "duty")]
    LeaseSet(Box<LeaseSet>),
    Ack(HostName, Ack),
    Pulse,
    /// The daemon was told to stop, and is not to be restarted.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseSet {
    pub roster: Roster,
    #[serde(rename = "wards")]
    pub leased_instances: Vec<LeasedInstance>,
}

/// An instance that may run only while its lease is renewed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeasedInstance {
    pub order: Order,
    /// A guard has confirmed the lease, so the instance may be running.
    pub covered: bool,
}

pub type LeaseStatuses = Vec<(Epoch, LeaseStatus)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseStatus {
    Covered(Lease),
    Lapsed,
    Unarmed(Failure),
}
