//! The `container` driver.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LogLimits, ResourceName, StopSignal, Value, is_default};

/// A container, made anew at each start and removed at each stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Container {
    /// Such as `nginx:1.27`.
    pub image: String,
    /// The default is podman where it is installed, and otherwise docker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<Engine>,
    /// It replaces the image's command, and goes to the image's entry point if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    /// Variables, as text or from a Secret or a Config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Value>,
    /// Folders and files of the host that it sees.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mounts: Vec<ContainerMount>,
    /// Each is `[ADDRESS:]HOST_PORT:CONTAINER_PORT[/udp]`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<String>,
    /// `USER[:GROUP]`, as the image knows them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Its working folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<PathBuf>,
    /// `host`, `none`, or a network of the engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// An earlier `container` resource, whose network namespace it joins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_of: Option<ResourceName>,
    /// More options for the engine's `run`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// The default is the image's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_signal: Option<StopSignal>,
    /// Makes it read its `files` again. Without it, a change to them restarts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload_signal: Option<StopSignal>,
    /// How much of its output is kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: LogLimits,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Podman,
    Docker,
}

impl Engine {
    pub fn program(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }
}

/// A file or folder of the host, shown in the container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContainerMount {
    /// The path on the host.
    pub source: PathBuf,
    /// The path in the container.
    pub target: PathBuf,
    /// It cannot write there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}
