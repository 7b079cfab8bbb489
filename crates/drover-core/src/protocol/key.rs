//! The keys of the store, and their spelling.

use std::fmt;

use drover_model::{HookName, HostName, InstanceId, JobId, Scope, ServiceName};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Leader,
    Head,
    Chunk(u64),
    Member(HostName),
    Fence(HostName),
    Attributes(HostName),
    Freeze(Scope),
    Invitation(String),
    Service(ServiceName),
    Instance(InstanceId),
    Job(JobId),
    Request(u64),
    Call(String),
    #[serde(rename = "told")]
    HookCursor(HookName),
    Event(u64),
    Incident(u64),
    Journal(u64),
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leader => out.write_str("leader"),
            Self::Head => out.write_str("head"),
            Self::Chunk(number) => write!(out, "chunk/{number}"),
            Self::Member(host) => write!(out, "member/{host}"),
            Self::Fence(host) => write!(out, "fence/{host}"),
            Self::Attributes(host) => write!(out, "attributes/{host}"),
            Self::Freeze(Scope::Cluster) => out.write_str("freeze/cluster"),
            Self::Freeze(Scope::Host(host)) => write!(out, "freeze/host/{host}"),
            Self::Freeze(Scope::Service(service)) => write!(out, "freeze/service/{service}"),
            Self::Freeze(Scope::Instance(id)) => write!(out, "freeze/instance/{id}"),
            Self::Invitation(digest) => write!(out, "invitation/{digest}"),
            Self::Service(service) => write!(out, "service/{service}"),
            Self::Instance(instance) => write!(out, "instance/{instance}"),
            Self::Job(job) => write!(out, "job/{job}"),
            Self::Request(number) => write!(out, "request/{number}"),
            Self::Call(topic) => write!(out, "call/{topic}"),
            Self::HookCursor(hook) => write!(out, "told/{hook}"),
            Self::Event(number) => write!(out, "event/{number}"),
            Self::Incident(number) => write!(out, "incident/{number}"),
            Self::Journal(number) => write!(out, "journal/{number}"),
        }
    }
}

impl Key {
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('/').unwrap_or((text, ""));
        Some(match kind {
            "leader" => Self::Leader,
            "head" => Self::Head,
            "chunk" => Self::Chunk(rest.parse().ok()?),
            "member" => Self::Member(rest.parse().ok()?),
            "fence" => Self::Fence(rest.parse().ok()?),
            "attributes" => Self::Attributes(rest.parse().ok()?),
            "freeze" => Self::Freeze(match rest.split_once('/').unwrap_or((rest, "")) {
                ("cluster", _) => Scope::Cluster,
                ("host", host) => Scope::Host(host.parse().ok()?),
                ("service", service) => Scope::Service(service.parse().ok()?),
                ("instance", id) => Scope::Instance(id.parse().ok()?),
                _ => return None,
            }),
            "invitation" => Self::Invitation(rest.to_owned()),
            "service" => Self::Service(rest.parse().ok()?),
            "instance" => Self::Instance(rest.parse().ok()?),
            "job" => Self::Job(JobId(rest.parse().ok()?)),
            "request" => Self::Request(rest.parse().ok()?),
            "call" => Self::Call(rest.to_owned()),
            "told" => Self::HookCursor(rest.parse().ok()?),
            "event" => Self::Event(rest.parse().ok()?),
            "incident" => Self::Incident(rest.parse().ok()?),
            "journal" => Self::Journal(rest.parse().ok()?),
            _ => return None,
        })
    }
}
