//! What the core asks of a host, and what it hears back.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Epoch, FenceDevice, HostName, InstanceId, Resource, Secrets};

/// One action on one resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub action: Action,
    pub instance: InstanceId,
    pub epoch: Epoch,
    pub resource: Resource,
    pub secrets: Secrets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Ends `Up` once the resource runs and has passed its check.
    Start,
    /// Ends `Down` only when nothing of the resource is left on this host.
    Stop,
    /// Is it running and healthy?
    Check,
    /// Is it here at all? Asked where it is not known to run.
    Probe,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Up,
    /// Not running. The text says why, if that is known: "exited with code 3".
    Down(Option<Failure>),
    /// The action failed or timed out, and the resource may be in any state.
    Failed(Failure),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// One line, such as "timed out after 20s".
    pub summary: String,
    pub exit_code: Option<i32>,
    /// The end of what the program printed, at most 2 KiB, without secrets.
    pub stderr: String,
    pub severity: Severity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Another try here may work.
    #[default]
    Soft,
    /// It cannot work on this host.
    Hard,
    /// It cannot work on any host.
    Fatal,
}

impl Failure {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Check => "check",
            Self::Probe => "probe",
        })
    }
}

/// Switches all of a host's listed outlets at once.
#[derive(Clone, Debug, PartialEq)]
pub struct PowerTask {
    pub host: HostName,
    pub power: Power,
    pub devices: Vec<FenceDevice>,
    pub secrets: Secrets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    Off,
    On,
}
