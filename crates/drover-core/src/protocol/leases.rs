//! What the daemon and its guard say to each other about leased instances.

use drover_model::{Epoch, Failure, HostName};
use serde::{Deserialize, Serialize};

use super::message::{Ack, Lease, Order, Roster};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "each is encoded as soon as it is made")]
pub enum ToGuard {
    Duty(Duty),
    Ack(HostName, Ack),
    Pulse,
    /// The daemon was told to stop, and is not to be restarted.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Duty {
    pub roster: Roster,
    pub wards: Vec<Ward>,
}

/// A leased instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ward {
    pub order: Order,
    /// A guard has covered it, so it may be running.
    pub covered: bool,
}

pub type Cover = Vec<(Epoch, Covering)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Covering {
    Covered(Lease),
    Lapsed,
    Unarmed(Failure),
}
