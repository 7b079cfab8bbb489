//! What an agent keeps on disk for a daemon that restarts within the same boot.

use std::collections::BTreeSet;

use drover_model::{Boot, Epoch, Fault, ResourceName};
use serde::{Deserialize, Serialize};

use super::findings::Findings;
use super::message::{Ending, Lease, Order};
use super::record::Revision;

/// What a restarted daemon needs to adopt its services and to keep closed epochs closed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub(crate) boot: Boot,
    pub(crate) revision: Revision,
    pub(crate) runners: Vec<Persisted>,
}

/// The part of a runner that must survive a restart of the daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Persisted {
    pub order: Order,
    pub ending: Option<Ending>,
    pub guarded: Option<Lease>,
    /// Every vital resource has been up at once.
    pub was_up: bool,
    pub restarts: u32,
    pub fault: Option<Fault>,
    /// The latest orders do not list this epoch.
    pub orphan: bool,
    #[serde(default)]
    pub served: Epoch,
    /// The resources that a command stopped.
    #[serde(default)]
    pub held: BTreeSet<ResourceName>,
    #[serde(default)]
    pub migrated: bool,
    /// The epoch of the primary that this replica follows.
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    pub follows: Epoch,
    #[serde(default)]
    pub findings: Findings,
    /// The resources that were demoted by order since their last check. Some agents do that by
    /// stopping them, which is no failure.
    #[serde(default)]
    pub demoted: BTreeSet<ResourceName>,
}

impl Persisted {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            ending: None,
            guarded: None,
            was_up: false,
            restarts: 0,
            fault: None,
            orphan: false,
            served: Epoch::default(),
            held: BTreeSet::new(),
            migrated: false,
            follows: Epoch::default(),
            findings: Findings::default(),
            demoted: BTreeSet::new(),
        }
    }
}
