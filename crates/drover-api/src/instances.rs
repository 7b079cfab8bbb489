//! The routes that reach into running instances: their use, their runs, and commands in them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use drover_model::{HostName, ResourceName, Rights, ServiceName, Terminal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const USAGE: &str = "/v1/usage";
pub const RUNS: &str = "/v1/runs";
pub const EXEC: &str = "/v1/exec";
pub const EXEC_INPUT: &str = "/v1/exec/input";
pub const EXEC_OUTPUT: &str = "/v1/exec/output";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct UsageQuery {
    /// Only this service's instances.
    pub service: Option<ServiceName>,
    /// Only those on this host.
    pub host: Option<HostName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunQuery {
    pub service: ServiceName,
    /// Only this host's runs. The default is those of the hosts where it runs or last ran.
    pub host: Option<HostName>,
    /// With `host`, the instance's number. The default is 0.
    pub number: Option<u32>,
}

/// What several hosts have answered.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Gathered<T> {
    pub value: Vec<T>,
    /// The hosts whose share is missing.
    pub unreached: Vec<HostName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecRequest {
    pub host: HostName,
    pub service: ServiceName,
    pub number: u32,
    /// The default is the last resource that has a program or a container, or else the last.
    pub resource: Option<ResourceName>,
    /// A program and its arguments.
    pub command: Vec<String>,
    pub terminal: Option<Terminal>,
    /// Filled in by the daemon that checks the token.
    pub rights: Option<Rights>,
}

/// A command that runs. It is killed if nobody asks for its output for half a minute.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecHandle {
    pub host: HostName,
    pub id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecInput {
    pub handle: ExecHandle,
    pub input: Input,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ExecInputKind")]
pub enum Input {
    Bytes(Base64),
    End,
    Resize(Terminal),
    Kill,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExecOutput {
    Stdout(Base64),
    Stderr(Base64),
    Exit(i32),
}

/// Any bytes, in base64.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Base64(pub Vec<u8>);

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).map(Self)
    }
}

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        STANDARD.encode(bytes.0)
    }
}
