//! The routes that take services to other images.

use std::collections::BTreeSet;

use drover_model::{HostName, JobOptions, Receipt, Reimaging, ResourceName, ServiceName, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const UPGRADE: &str = "/v1/upgrade";
pub const UPGRADE_CHECK: &str = "/v1/upgrade/check";
pub const UPGRADE_VERSIONS: &str = "/v1/upgrade/versions";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpgradeGoal {
    /// In order. The default is all with a container of that repository, dependencies first.
    #[serde(default)]
    pub services: Vec<ServiceName>,
    /// The new image, for containers of the same repository, or a named service's only container.
    pub image: Option<String>,
    /// Instead, the new tag in the repository that the containers have now.
    pub version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpgradeRequest {
    #[serde(flatten)]
    pub goal: UpgradeGoal,
    /// If the images are not pinned within this time, nothing is changed.
    pub time_limit: Option<Span>,
    /// Sending the same key again gives the same job.
    pub key: String,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(flatten)]
    pub options: JobOptions,
}

/// The services of an upgrade, in order, with their images pinned to digests.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PinnedImages {
    pub services: Vec<Reimaging>,
    /// The instances that count as outdated only because their hosts could not say.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeReceipt {
    #[serde(flatten)]
    pub pinned: PinnedImages,
    #[serde(flatten)]
    pub receipt: Receipt,
}

/// How one container of one instance compares with an image.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageComparison {
    pub service: ServiceName,
    pub instance: u32,
    pub host: Option<HostName>,
    pub resource: ResourceName,
    pub state: ImageState,
    /// The image name that the container is compared with.
    pub image: String,
    /// The id of the image that it runs.
    pub running: Option<String>,
    /// The id of the image that the name stands for.
    pub wanted: Option<String>,
    /// Why the state is unknown, if it is.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImageState {
    Current,
    Outdated,
    Stopped,
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VersionQuery {
    /// Those of these services' images, separated by commas. The default is all.
    pub services: Option<String>,
    /// Those of this repository instead.
    pub image: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ImageVersions {
    /// By repository, newest first.
    pub versions: Vec<ImageVersion>,
    /// The registries whose tags are missing.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageVersion {
    pub repository: String,
    pub tag: String,
    pub registry: bool,
    pub local: bool,
    /// The services whose specs name this tag.
    pub services: BTreeSet<ServiceName>,
}
