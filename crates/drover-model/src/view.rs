//! The cluster's answers: how things stand, why, and why not.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Epoch, Event, Fault, Flaw, HostName, Role, ServiceName, Topology};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub cluster: ClusterStatus,
    /// True when this is only what one host last knew.
    pub stale: bool,
    pub hosts: Vec<HostStatus>,
    pub services: Vec<ServiceStatus>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub leader: Option<HostName>,
    pub quorum: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostStatus {
    pub name: HostName,
    pub state: HostState,
    pub role: Role,
    pub addresses: Vec<IpAddr>,
    /// Its fence methods, in order.
    pub fence: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Up,
    /// Its daemon is away, and its guard beats for it.
    Restarting,
    Silent,
    /// A majority of control hosts have missed it for `fail_after`.
    Lost,
    Fencing,
    Fenced,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub name: ServiceName,
    pub state: State,
    /// Empty when all is well.
    pub reason: String,
    /// Absent when the spec is gone or out of reach.
    pub topology: Option<Topology>,
    pub frozen: bool,
    pub instances: Vec<InstanceStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceStatus {
    pub number: u32,
    /// Where it runs, or else where it would start.
    pub host: Option<HostName>,
    pub state: State,
    pub reason: String,
    pub epoch: Option<Epoch>,
    pub restarts: u32,
}

/// How an instance or a service stands, from the least to the most in need of a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Up,
    Stopped,
    /// Partly up.
    Degraded,
    Starting,
    Stopping,
    /// Drover is dealing with a fault.
    Recovering,
    /// It failed on every host that could run it.
    Failed,
    /// It waits for something that Drover cannot bring about.
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Why {
    pub service: ServiceStatus,
    pub stale: bool,
    pub hosts: Vec<HostFit>,
    pub failures: Vec<HostFault>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostFit {
    pub host: HostName,
    /// Every rule that keeps the service off this host.
    pub refusals: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostFault {
    pub host: HostName,
    #[serde(flatten)]
    pub fault: Fault,
}

/// The one shape of every error that the API or the command line gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// What to do next.
    pub help: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flaws: Vec<Flaw>,
}

/// The values are the command line's exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Failed = 1,
    BadInput = 2,
    Refused = 3,
    Unavailable = 4,
}

impl ErrorKind {
    pub fn because(self, message: impl ToString) -> Error {
        Error { kind: self, message: message.to_string(), help: String::new(), flaws: Vec::new() }
    }
}

impl Error {
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let near = crate::suggest(name, known).map(|near| format!("did you mean `{near}`?"));
        let help = near.unwrap_or("`drover status` lists what there is".into());
        ErrorKind::BadInput.because(format!("there is no {what} `{name}`")).help(help)
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: help.into(), ..self }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
