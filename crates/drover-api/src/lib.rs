//! The HTTP API's routes and request types, and a client for the local socket or the network.
//!
//! Every body is JSON, and every failure is a `drover_model::Error`.

mod access;
mod adoption;
mod call;
mod checkups;
mod client;
mod comma_list;
mod endpoints;
mod instances;
mod overview;
mod pool;
mod questions;
mod socket;
mod survey;
pub mod tls;
mod upgrade;

use std::collections::BTreeSet;

use drover_model::{
    Engine, HostName, JobId, ReservationKey, ResourceName, Role, ServiceName, Span, Time,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use access::*;
pub use adoption::*;
pub use call::{Call, decode};
pub use checkups::*;
pub use client::{Client, Remote};
pub use comma_list::{comma_list, parse_comma_list};
pub use endpoints::*;
pub use instances::*;
pub use overview::*;
pub use pool::Pool;
pub use questions::*;
pub use socket::SocketPath;
pub use survey::*;
pub use upgrade::*;

/// The socket's name in the state folder.
pub const SOCKET: &str = "drover.sock";

pub const ALIVE: &str = "/healthz";
pub const STATUS: &str = "/v1/status";
pub const SERVICE: &str = "/v1/service";
pub const WHY: &str = "/v1/why";
pub const SPECS: &str = "/v1/specs";
pub const SNAPSHOT: &str = "/v1/snapshot";
pub const MACHINES: &str = "/v1/machines";
pub const ATTRIBUTES: &str = "/v1/attributes";
pub const EVENTS: &str = "/v1/events";
pub const JOBS: &str = "/v1/jobs";
pub const LOCKS: &str = "/v1/locks";
pub const HISTORY: &str = "/v1/history";
pub const LOGS: &str = "/v1/logs";
pub const IMAGE_PULL: &str = "/v1/images/pull";
pub const IMAGE_RUNNING: &str = "/v1/images/running";
pub const IMAGE_TAGS: &str = "/v1/images/tags";
pub const TOKENS: &str = "/v1/tokens";
pub const BACKUP: &str = "/v1/backup";
pub const LOCAL_RESTART: &str = "/v1/local/restart";
pub const LOCAL_HAND_OVER: &str = "/v1/local/hand-over";
pub const LOCAL_STOP: &str = "/v1/local/stop";
pub const LOCAL_STATUS: &str = "/v1/local/status";

/// An instance that a host has yet to stop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leftover {
    pub instance: drover_model::InstanceId,
    /// The instance has survived a stop.
    pub stuck: bool,
}

/// An answer, and whether it is only what one host last knew.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Seen")]
pub struct MaybeStale<T> {
    pub stale: bool,
    pub value: T,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceQuery {
    pub service: ServiceName,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LocalStop {
    pub service: ServiceName,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct EventQuery {
    pub service: Option<ServiceName>,
    /// Only events with a higher id.
    pub after: Option<u64>,
    /// Only the latest so many.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Earliest {
    /// Only the earliest so many. With `after`, this pages forward.
    pub first: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct MachineQuery {
    pub reservation: Option<ReservationKey>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct JobQuery {
    pub id: Option<JobId>,
    /// That job's children follow it, and theirs.
    #[serde(default)]
    pub family: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogQuery {
    pub host: HostName,
    pub service: ServiceName,
    pub number: u32,
    /// How far back to start in a log for which the cursor has no place.
    pub lines: usize,
    /// The `cursor` of an earlier answer, to go on from there.
    #[serde(default)]
    pub cursor: String,
    /// Starts at this time, and not `lines` from the end.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    pub lines: Vec<(ResourceName, String)>,
    /// When each of the lines was written, to about a quarter of a second.
    #[serde(default)]
    #[schemars(with = "Vec<Time>")]
    pub times: Vec<Timestamp>,
    pub cursor: String,
    /// The cursor has not reached the end.
    #[serde(default)]
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageQuery {
    pub host: HostName,
    pub engine: Option<Engine>,
    /// When asking for tags, a repository.
    pub image: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    pub id: String,
    /// The digest by which its repository knows it.
    pub digest: Option<String>,
    /// No registry has it.
    pub local: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContainerQuery {
    pub host: HostName,
    pub engine: Option<Engine>,
    pub service: ServiceName,
    pub number: u32,
    pub resource: ResourceName,
    pub image: String,
}

/// Image ids. Both are absent unless the container runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContainerImage {
    pub running: Option<String>,
    /// What the query's `image` stands for on that host, without a pull.
    pub named: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tags {
    pub local: BTreeSet<String>,
    pub registry: BTreeSet<String>,
    /// Why the registry's are missing.
    pub unlisted: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub role: Role,
    pub valid_for: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub token: String,
}
