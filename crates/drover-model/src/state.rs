//! Cluster state other than specs that clients see too: members, freezes and faults.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Action, Failure, HostId, HostName, InstanceId, ResourceName, ServiceName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Runs services.
    Agent,
    /// Runs services, holds the store and stands for controller.
    Control,
    /// A control host that runs no services.
    Witness,
}

impl Role {
    pub fn votes(self) -> bool {
        self != Self::Agent
    }
}

/// Who a host is and where to reach it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub name: HostName,
    pub id: HostId,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
}

impl Peer {
    /// The addresses on which the host's daemon listens.
    pub fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        let port = self.port;
        self.addresses.iter().map(move |&ip| SocketAddr::new(ip, port))
    }

    /// The host's address that most likely shares a link with `other`, by longest common prefix.
    pub fn address_facing(&self, other: IpAddr) -> Option<IpAddr> {
        let distance = |own: &IpAddr| match (own, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => Some((own.to_bits() ^ other.to_bits()).into()),
            (IpAddr::V6(own), IpAddr::V6(other)) => Some(own.to_bits() ^ other.to_bits()),
            _ => None,
        };
        self.addresses
            .iter()
            .filter_map(|own| Some((distance(own)?, *own)))
            .min()
            .map(|best| best.1)
    }
}

/// What a running instance can be asked for, short of a stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Start(ResourceName),
    Stop(ResourceName),
    Restart(ResourceName),
    Reload(ResourceName),
    /// Replaces a replica's data with a fresh copy of the primary's.
    Reseed(ResourceName),
    /// Begins a run of a scheduled task, unless one is under way.
    Run(ResourceName),
    /// Gives the resources that have failed their restarts back.
    Retry,
    /// That, and starts those that were stopped.
    Resume,
    Notify(crate::Notice),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Cluster,
    Host(HostName),
    Service(ServiceName),
    Instance(InstanceId),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Freeze {
    pub who: String,
    pub why: String,
    #[schemars(with = "Option<crate::Time>")]
    pub until: Option<Timestamp>,
}

impl Ask {
    pub fn resource(&self) -> Option<&ResourceName> {
        match self {
            Self::Start(name)
            | Self::Stop(name)
            | Self::Restart(name)
            | Self::Reload(name)
            | Self::Run(name)
            | Self::Reseed(name) => Some(name),
            Self::Retry | Self::Resume | Self::Notify(_) => None,
        }
    }
}

impl Scope {
    pub fn service(&self) -> Option<&ServiceName> {
        match self {
            Self::Service(service) | Self::Instance(InstanceId { service, .. }) => Some(service),
            Self::Cluster | Self::Host(_) => None,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => out.write_str("the cluster"),
            Self::Host(host) => write!(out, "host {host}"),
            Self::Service(service) => service.fmt(out),
            Self::Instance(instance) => instance.fmt(out),
        }
    }
}

impl fmt::Display for Freeze {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "frozen by {}", self.who)?;
        self.until.iter().try_for_each(|until| write!(out, " until {until:.0}"))?;
        if self.why.is_empty() { Ok(()) } else { write!(out, ": {}", self.why) }
    }
}

/// An action that went wrong on a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub resource: ResourceName,
    pub action: Action,
    #[serde(flatten)]
    pub failure: Failure,
}

impl Fault {
    /// Whether a reload rejected its new configuration, so that a restart would fail too.
    pub fn is_rejected_reload(&self) -> bool {
        self.action == Action::Reload && self.failure.severity == crate::Severity::Fatal
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {} failed: {}", self.action, self.resource, self.failure.summary)
    }
}

/// How a plain enum's value is spelt in JSON.
pub fn word(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}

/// Joins the items as "a, b, c", and cuts the list short after eight.
pub fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
