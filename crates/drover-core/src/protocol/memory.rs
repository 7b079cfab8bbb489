//! What an agent keeps on disk for a daemon that restarts within the same boot.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{Boot, Epoch, FailedChecks, Fault, HostCheck, ResourceName, Serial, SharedMap};
use serde::{Deserialize, Serialize};

use super::findings::Findings;
use super::message::{Ending, Lease};
use super::order::Order;
use super::record::Revision;
use super::shared_texts::{SharedTexts, is_shared};

/// What a restarted daemon needs to adopt its services and to keep closed epochs closed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredMemory", into = "StoredMemory")]
pub struct Memory {
    pub(crate) boot: Boot,
    pub(crate) revision: Revision,
    pub(crate) runners: SharedMap<Epoch, Persisted>,
    pub(crate) health: HostHealth,
}

/// A host's checks, and those of them that it fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostHealth {
    pub checks: Vec<HostCheck>,
    pub failed: FailedChecks,
}

impl Memory {
    pub fn has_shared_texts(&self) -> bool {
        self.runners.values().any(|runner| runner.order.texts().any(is_shared))
    }
}

#[derive(Serialize, Deserialize)]
struct StoredMemory {
    boot: Boot,
    revision: Revision,
    runners: Vec<Persisted>,
    #[serde(default, skip_serializing_if = "SharedTexts::is_empty")]
    texts: SharedTexts,
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    health: HostHealth,
}

impl From<Memory> for StoredMemory {
    fn from(Memory { boot, revision, runners, health }: Memory) -> Self {
        let mut runners: Vec<_> = runners.values().cloned().collect();
        let orders = runners.iter_mut().map(|runner| &mut runner.order);
        let with_long_texts = orders.filter(|order| order.texts().any(is_shared));
        let texts = SharedTexts::take_from(with_long_texts.map(Arc::make_mut));
        Self { boot, revision, runners, texts, health }
    }
}

impl From<StoredMemory> for Memory {
    fn from(StoredMemory { boot, revision, mut runners, texts, health }: StoredMemory) -> Self {
        runners.iter_mut().for_each(|runner| texts.put_back(Arc::make_mut(&mut runner.order)));
        let runners = runners.into_iter().map(|runner| (runner.order.epoch, runner)).collect();
        Self { boot, revision, runners, health }
    }
}

/// The part of a runner that must survive a restart of the daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Persisted {
    pub order: Arc<Order>,
    pub ending: Option<Ending>,
    pub guarded: Option<Lease>,
    /// Every vital resource has been up at once.
    pub was_up: bool,
    pub restarts: u32,
    pub fault: Option<Fault>,
    /// The latest orders do not list this epoch.
    pub orphan: bool,
    #[serde(default)]
    pub served: Serial,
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
    /// Its start has failed, and is left as it is.
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    pub is_kept: bool,
}

impl Persisted {
    pub fn new(order: Order) -> Self {
        Self {
            order: order.into(),
            ending: None,
            guarded: None,
            was_up: false,
            restarts: 0,
            fault: None,
            orphan: false,
            served: Serial::default(),
            held: BTreeSet::new(),
            migrated: false,
            follows: Epoch::default(),
            findings: Findings::default(),
            demoted: BTreeSet::new(),
            is_kept: false,
        }
    }
}
