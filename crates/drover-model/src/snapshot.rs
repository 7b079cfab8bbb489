//! Snapshots of volumes. A host keeps an attribute for each one that it holds.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, Attributes, Medium, SnapshotName, VolumeName};

const PREFIX: &str = "snapshot-";

/// Names one snapshot of one instance's volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotId {
    pub volume: VolumeName,
    #[serde(default)]
    pub instance: u32,
    pub name: SnapshotName,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum SnapshotAction {
    /// Under LVM, `size` is how much may change before the snapshot is void. The default is all.
    Take {
        size: Option<Amount>,
    },
    Remove,
}

/// What a host is asked to do about a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotTask {
    pub id: SnapshotId,
    pub origin: Origin,
    pub action: SnapshotAction,
}

/// What a snapshot is taken of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "SnapshotOrigin")]
pub enum Origin {
    Logical { group: String, name: String },
    Image(PathBuf),
}

impl Origin {
    pub fn of(medium: &Medium) -> Option<Self> {
        match medium {
            Medium::Logical { group, name, .. } | Medium::Mirrored { group, name, .. } => {
                Some(Self::Logical { group: group.clone(), name: name.clone() })
            }
            Medium::Image { path, .. } => Some(Self::Image(path.clone())),
            Medium::Folder(_) | Medium::Device(_) => None,
        }
    }
}

impl SnapshotId {
    /// What a snapshot's name adds to that of its origin, before its own name.
    pub const INFIX: &str = ".snap-";

    pub fn attribute(&self) -> String {
        format!("{PREFIX}{}+{}@{}", self.volume, self.instance, self.name)
    }

    pub fn parse(attribute: &str) -> Option<Self> {
        let (volume, rest) = attribute.strip_prefix(PREFIX)?.split_once('+')?;
        let (instance, name) = rest.split_once('@')?;
        Some(Self {
            volume: volume.parse().ok()?,
            instance: instance.parse().ok()?,
            name: name.parse().ok()?,
        })
    }

    /// The snapshots that a host holds, each with the time at which it was taken.
    pub fn all_in(attributes: &Attributes) -> impl Iterator<Item = (Self, &str)> {
        let all = attributes.forever.iter();
        all.filter_map(|(name, time)| Some((Self::parse(name)?, time.as_str())))
    }
}

impl fmt::Display for SnapshotId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the snapshot {} of {}", self.name, self.volume)?;
        if self.instance == 0 { Ok(()) } else { write!(out, " (instance {})", self.instance) }
    }
}

impl fmt::Display for SnapshotTask {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.action {
            SnapshotAction::Take { .. } => write!(out, "take {}", self.id),
            SnapshotAction::Remove => write!(out, "remove {}", self.id),
        }
    }
}
