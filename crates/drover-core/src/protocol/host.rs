//! The records about a host: its membership, its attributes and its fencing.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;
use drover_model::{
    Amounts, Attributes, Boot, Cordon, DeviceId, Epoch, Failure, FenceDevice, FenceKind, HostName,
    Incarnation, Peer, Resource, ResourceRole, Role, Serial, Service, Span, is_default,
    parse_score, score_attribute,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::instance::Grant;
use super::message::HostConditions;
use super::record::{FORMAT, Revision};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub peer: Peer,
    pub role: Role,
    #[serde(flatten)]
    pub presence: Presence,
    pub facts: Amounts,
    pub revocation: Option<Revocation>,
    /// A boot that was said to be off, and was then heard again.
    #[serde(rename = "undead")]
    pub survived_fence: Option<Boot>,
    /// The known faults of the host's fence devices.
    #[serde(default, skip_serializing_if = "is_default")]
    pub device_faults: BTreeMap<DeviceId, DeviceFault>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paths: Option<Paths>,
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    #[serde(rename = "vitals")]
    pub conditions: HostConditions,
    /// The host's last known boot, which is used to detect a cold start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    /// The last boot for which `drover.freeze` was acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen_boot: Option<Boot>,
    /// A boot that is shutting down, and is handing its services over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaving: Option<Boot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "aside")]
    pub cordon: Option<Cordon>,
    /// The role that the host is being set up for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nominated: Option<Role>,
    /// The last incarnation in which the host reported what it runs, or was proved off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accounted: Incarnation,
    /// The newest format that its daemon reads.
    #[serde(default)]
    pub format: u32,
}

/// What the latest event about a host said of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "PresenceFlags", into = "PresenceFlags")]
pub enum Presence {
    /// From `join` until its daemon is first heard. Until then it has no vote.
    Joining,
    Up,
    Lost,
}

/// The stored form of `Presence`.
#[derive(Serialize, Deserialize)]
struct PresenceFlags {
    present: bool,
    lost: bool,
}

impl From<PresenceFlags> for Presence {
    fn from(flags: PresenceFlags) -> Self {
        match flags {
            PresenceFlags { present: false, .. } => Self::Joining,
            PresenceFlags { lost: true, .. } => Self::Lost,
            PresenceFlags { .. } => Self::Up,
        }
    }
}

impl From<Presence> for PresenceFlags {
    fn from(presence: Presence) -> Self {
        Self { present: presence != Presence::Joining, lost: presence == Presence::Lost }
    }
}

impl Member {
    pub fn has_joined(&self) -> bool {
        self.presence != Presence::Joining
    }

    pub fn is_lost(&self) -> bool {
        self.presence == Presence::Lost
    }

    /// What keeps new work off the host until an `on` succeeds. It may be of an earlier boot.
    pub fn no_access(&self) -> Option<&NoAccess> {
        self.paths.as_ref()?.no_access.as_ref()
    }

    /// Whether the record holds anything that `status` may warn of.
    pub fn is_unusual(&self) -> bool {
        !self.conditions.short_of.is_empty()
            || !self.conditions.failed_checks.0.is_empty()
            || !self.device_faults.is_empty()
            || self.no_access().is_some()
            || self.leaving.is_some()
            || self.survived_fence.is_some()
            || self.format < FORMAT
    }

    pub fn new(peer: Peer, role: Role) -> Self {
        Self {
            peer,
            role,
            presence: Presence::Joining,
            facts: Amounts::new(),
            revocation: None,
            survived_fence: None,
            device_faults: BTreeMap::new(),
            paths: None,
            conditions: HostConditions::default(),
            boot: None,
            frozen_boot: None,
            leaving: None,
            cordon: None,
            nominated: None,
            accounted: Incarnation::default(),
            format: FORMAT,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceFault {
    /// The device's last probe failed with this message. Fencing still tries the device.
    Failing(String),
    /// The device's fence agent is not installed on the leader.
    NotInstalled,
    /// The device said "off" while this boot kept running. It proves nothing until a probe passes.
    Lied { boot: Option<Boot> },
}

/// What fence agents have done to the paths between one boot and its storage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Paths {
    pub boot: Boot,
    /// The devices whose `on` has succeeded.
    pub opened: BTreeSet<DeviceId>,
    pub no_access: Option<NoAccess>,
}

/// Why a host's paths to storage keep it from taking work. The words follow the host's name.
#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoAccess {
    /// This is never stored, as it follows from the host's spec and its boot.
    #[display("waits for {_0} to unfence it")]
    Pending(String),
    #[display("could not be unfenced ({_0}); Drover keeps trying")]
    Failed(String),
    #[display("is cut off from its storage until it reboots")]
    Cut,
}

impl Paths {
    pub fn new(boot: Boot) -> Self {
        Self { boot, opened: BTreeSet::new(), no_access: None }
    }

    pub fn has(&self, device: &FenceDevice) -> bool {
        self.opened.contains(&device.id())
    }

    pub fn is_cut(&self) -> bool {
        self.no_access == Some(NoAccess::Cut)
    }
}

/// A host's attributes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostAttributes {
    pub attributes: Attributes,
    /// The boot to which the `reboot` attributes belong.
    pub boot: Option<Boot>,
    /// The key of the submission that last wrote this record.
    pub written_by: String,
    /// Whether the Host spec's `initial_attributes` have been taken in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_initial: bool,
}

/// Ends, for ever, the leases of a host's epochs up to `through`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    pub through: Epoch,
    /// The longest of those leases.
    pub length: Span,
}

/// While this exists, the host gets no grant and does not lead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fence {
    pub boot: Option<Boot>,
    /// The proof covers the host's grants up to this epoch.
    pub through: Epoch,
    /// The attempts that may still switch the host off.
    pub attempts: Vec<Attempt>,
    pub failures: u32,
    pub last_failure: Option<Failure>,
    pub proof: Option<OffProof>,
    /// Whether Drover is yet to switch the host on again.
    pub switch_on: bool,
    /// The fence agents that have cut the host off from storage. That does not prove it is off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub serial: Serial,
    pub executor: HostName,
    pub term: Revision,
    /// An index into the host's fence methods.
    pub method: usize,
    /// The attempt is over, whatever its result, this long after it was stored.
    pub within: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OffProof {
    /// Fence agents have cut the power, or have left a poison pill and waited for it to work.
    #[serde(rename = "power")]
    Device {
        method: usize,
        agents: String,
        #[serde(default = "power")]
        kind: FenceKind,
    },
    Operator {
        who: String,
    },
}

fn power() -> FenceKind {
    FenceKind::Power
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub role: Role,
    pub expires: Timestamp,
}

impl Fence {
    /// Whether cutting the host off from storage is enough proof to release this grant.
    pub fn has_cut_off(&self, grant: &Grant) -> bool {
        !self.cut_by.is_empty() && grant.epoch <= self.through && !grant.needs_power_off()
    }
}

impl HostAttributes {
    /// The lowest score among the service's promotable resources, if each has one. As in Pacemaker,
    /// a `reboot` score hides a `forever` one for as long as it lasts.
    pub(crate) fn score(&self, spec: &Service, is_same_boot: bool) -> Option<i64> {
        let promotable = spec
            .resources
            .iter()
            .filter(|resource| resource.role == ResourceRole::Promotable && !resource.disabled);
        let score = |resource: &Resource| {
            let name = score_attribute(spec.name_on_hosts(), resource);
            let transient = self.attributes.reboot.get(&name).filter(|_| is_same_boot);
            parse_score(transient.or(self.attributes.forever.get(&name))?)
        };
        promotable.map(score).min().flatten()
    }
}
