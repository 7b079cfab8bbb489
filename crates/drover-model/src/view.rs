//! The replies that describe the cluster: its status, the reasons for it, and which hosts fit.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Epoch, Event, Fault, Freeze, HostName, Position, ReasonCode, ReservationKey, Role, Scope,
    ServiceName, Specs, Topology,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Status")]
pub struct Status<Services = Vec<ServiceStatus>> {
    pub cluster: ClusterStatus,
    /// True when this is only what one host last knew.
    pub stale: bool,
    pub hosts: Vec<HostStatus>,
    pub services: Services,
    pub warnings: Vec<String>,
    #[serde(default)]
    pub freezes: Vec<Frozen>,
}

impl Status {
    pub fn with_services<Services>(self, services: Services) -> Status<Services> {
        let Self { cluster, stale, hosts, warnings, freezes, .. } = self;
        Status { cluster, stale, hosts, services, warnings, freezes }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Frozen {
    pub scope: Scope,
    #[serde(flatten)]
    pub freeze: Freeze,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    pub leader: Option<HostName>,
    pub quorum: bool,
    /// The host that answers was removed from its cluster.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub removed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostStatus {
    pub name: HostName,
    pub state: HostState,
    pub role: Role,
    pub addresses: Vec<IpAddr>,
    /// Its fence methods, in order.
    pub fence: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "aside")]
    pub cordon: Option<crate::Cordon>,
    /// The host itself is frozen, and not only the cluster.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub frozen: bool,
    /// The checks that it fails, by name.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub failed_checks: crate::FailedChecks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceStatus {
    pub name: ServiceName,
    pub state: State,
    /// Empty when all is well.
    pub reason: String,
    /// Names the reason. It is absent when all is well, and in what an agent says by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<ReasonCode>,
    /// Absent when the spec is gone or out of reach.
    pub topology: Option<Topology>,
    pub frozen: bool,
    pub instances: Vec<InstanceStatus>,
    /// Given by `status`, for a service that runs and could have to fail over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Readiness>,
    #[serde(flatten)]
    pub summary: Summary,
}

/// A service as a whole. A host that answers alone leaves it empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    /// Whether it serves, with its children.
    pub availability: Option<Level>,
    /// The same, counting optional and standby resources and failures too.
    pub health: Option<Level>,
    /// What a person should look into. Absent when all is well, or as commands have asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Trouble>,
    /// Why its rollout is halted, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halted: Option<String>,
    /// `mixed` when only some of its instances, or of the hosts that run them, are frozen.
    pub freeze: Option<Extent>,
    /// Absent when it has nothing to provision.
    pub provisioned: Option<Extent>,
    /// False when `giveback` would move something. Absent when nothing runs.
    pub optimal: Option<bool>,
    /// The operation of the latest job that commands it.
    pub target: Option<String>,
    pub failures: Vec<HostFault>,
    pub standby: Vec<InstanceStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Up,
    Warn,
    Down,
    /// No instance is known to serve, but one may.
    Unknown,
}

/// What is wrong with a service, from the least to the most urgent.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    /// A check could not run, or a host is silent.
    Unknown,
    /// It serves, but part of it has failed.
    Degraded,
    /// No instance serves, or none is the primary.
    Down,
}

impl ServiceStatus {
    /// Whether a failover would work. Absent for a service that is in trouble or has none.
    pub fn is_protected(&self) -> Option<bool> {
        self.failover.as_ref().filter(|_| self.summary.trouble.is_none()).map(|check| check.ready)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Yes,
    Mixed,
    No,
}

impl Extent {
    pub fn of(mut each: impl Iterator<Item = bool>) -> Option<Self> {
        let first = each.next()?;
        Some(match each.all(|next| next == first) {
            true if first => Self::Yes,
            true => Self::No,
            false => Self::Mixed,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InstanceRole {
    Primary,
    Replica,
}

/// Whether a failover would work now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Readiness {
    pub ready: bool,
    pub obstacles: Vec<String>,
    /// The kind of each obstacle, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Obstacle>,
    /// False while the room is still being checked against the latest changes.
    pub current: bool,
}

/// What would keep a service from failing over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Frozen,
    Orchestrate,
    /// No other replica is fit for promotion.
    Successor,
    Standby,
    Room,
    Fencing,
    Quorum,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineStatus {
    pub name: ServiceName,
    pub reservation: Option<ReservationKey>,
    /// Its id in the system that runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<crate::MachineId>,
    pub host: Option<HostName>,
    pub confirmed: bool,
    pub excluded: Vec<HostName>,
}

impl Specs {
    pub fn machines(&self) -> impl Iterator<Item = MachineStatus> {
        self.services.values().filter_map(|service| {
            let crate::Machine { reservation, id, host, confirmed, excluded, .. } =
                *service.machine.clone()?;
            Some(MachineStatus {
                name: service.name.clone(),
                reservation,
                id,
                host,
                confirmed,
                excluded,
            })
        })
    }
}

/// Why a request was not placed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Impasse {
    /// False when the limit ended the search instead.
    pub proved: bool,
    /// The specs that cannot all hold.
    pub conflict: Vec<String>,
    pub reason: String,
    /// What would lift it.
    pub remedies: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceStatus {
    pub number: u32,
    /// Where it runs, or else where it would start.
    pub host: Option<HostName>,
    pub state: State,
    pub reason: String,
    /// Names the reason. It is absent when all is well, and in what an agent says by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<ReasonCode>,
    pub epoch: Option<Epoch>,
    pub restarts: u32,
    /// For a promotable service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<InstanceRole>,
    /// For a copy that reports its position, as of its last check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// How far a replica is behind its primary, in the unit of the position's offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    /// The last few other hosts on which it has run, the latest first. They may have its logs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_hosts: Vec<HostName>,
}

/// How an instance or a service stands, from the least to the most in need of a person.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Up,
    Stopped,
    /// It was up, but its check cannot run or its host is silent.
    Unknown,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    pub service: ServiceStatus,
    pub stale: bool,
    pub hosts: Vec<HostFit>,
    pub failures: Vec<HostFault>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostFit {
    pub host: HostName,
    /// Every rule that keeps the service off this host.
    pub refusals: Vec<String>,
    /// What would lift each of those, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<String>,
    /// The soft rules that it would break here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub costs: Vec<String>,
    /// Why the replica here could not be promoted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostFault {
    pub host: HostName,
    #[serde(flatten)]
    pub fault: Fault,
}
