//! What the cluster keeps besides specs, where clients see it too: members, jobs and events.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Amounts, Epoch, Failure, HostId, HostName, InstanceId, MachineStatus, ReservationKey,
    ResourceName, ServiceName, SizeName, Spec, SpecId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub name: HostName,
    pub id: HostId,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
}

impl Peer {
    /// Which of its addresses shares a link with `other`: the one with the longest common prefix.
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

/// A request for a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// Sending the same key again gives the same job.
    pub key: String,
    /// Filled in by the daemon that takes the request.
    #[serde(default)]
    pub who: String,
    #[serde(default)]
    pub dry_run: bool,
    pub operation: Operation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    Apply {
        specs: Vec<Spec>,
    },
    Delete {
        specs: Vec<SpecId>,
    },
    Scale {
        service: ServiceName,
        replicas: u32,
    },
    Start {
        service: ServiceName,
    },
    Stop {
        service: ServiceName,
    },
    Restart {
        service: ServiceName,
    },
    Freeze {
        service: ServiceName,
    },
    Thaw {
        service: ServiceName,
    },
    Clear {
        service: ServiceName,
    },
    Move {
        service: ServiceName,
        from: Option<HostName>,
        to: Option<HostName>,
    },
    /// Sets one of a host's attributes, or with no value removes it. It leaves no job behind.
    Attribute {
        host: HostName,
        lifetime: crate::Lifetime,
        name: String,
        value: Option<String>,
    },
    /// An agent declares its own replica unfit: it stops, and counts as failed on that host.
    Disqualify {
        service: ServiceName,
        host: HostName,
        why: String,
    },
    /// Makes these moves, one step after another. The moves of a step go together.
    Rebalance {
        steps: Vec<Vec<Relocation>>,
    },
    /// Plans for another system, or takes its word on what it runs.
    Planner(Bookkeeping),
    Fence {
        host: HostName,
        confirm: bool,
    },
    /// Ends the hold that follows the loss of most hosts.
    EndHold,
    /// Lets leased services outlast planned downtime of the control hosts, or ends that.
    SuspendLeases {
        suspend: bool,
    },
    /// Stores the digest of a join token.
    Invite {
        digest: String,
        role: Role,
        expires: Timestamp,
    },
    Join {
        digest: String,
        peer: Peer,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relocation {
    #[serde(flatten)]
    pub instance: InstanceId,
    pub from: HostName,
    pub to: HostName,
}

/// A change to the books that Drover keeps for another system. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Bookkeeping {
    /// Holds room for these services, under these groups, on agentless hosts.
    Reserve {
        key: ReservationKey,
        specs: Vec<Spec>,
    },
    /// Finds a member a host that is none of these.
    Replan {
        key: ReservationKey,
        member: ServiceName,
        exclude: Vec<HostName>,
    },
    /// With no members named, all of them.
    Confirm {
        key: ReservationKey,
        #[serde(default)]
        members: Vec<ServiceName>,
    },
    Release {
        key: ReservationKey,
    },
    Host {
        name: HostName,
        #[serde(default)]
        capacity: Amounts,
        down: Option<bool>,
    },
    /// A machine runs on this host, whatever was planned.
    Machine {
        name: ServiceName,
        host: HostName,
        size: Option<SizeName>,
        #[serde(default)]
        needs: Amounts,
    },
    Deleted {
        name: ServiceName,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct JobId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub key: String,
    /// Such as `service.stop`.
    pub operation: String,
    pub subject: String,
    pub who: String,
    pub submitted: Timestamp,
    pub state: JobState,
    pub steps: Vec<Step>,
    /// How many of the steps are done.
    pub done: usize,
    pub error: Option<String>,
    /// The service that obeys this job even while it is frozen.
    pub commands: Option<ServiceName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Done,
    Failed,
    Cancelled,
}

/// One idempotent part of a job. It changes the desired state, or awaits the loop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "step")]
pub enum Step {
    Set {
        service: ServiceName,
        to: Setting,
    },
    AwaitUp {
        services: Vec<ServiceName>,
    },
    AwaitStopped {
        services: Vec<ServiceName>,
    },
    /// Restarts, one at a time, the instances granted up to that epoch.
    Restart {
        service: ServiceName,
        through: Epoch,
    },
    Book {
        instance: InstanceId,
        host: HostName,
        /// The instances that a rule takes along.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        with: Vec<(InstanceId, HostName)>,
    },
    AwaitArrival {
        instance: InstanceId,
        host: HostName,
    },
    /// Fails once the host's count of failed attempts reaches `give_up_at`.
    Fence {
        host: HostName,
        give_up_at: u32,
    },
    ConfirmOff {
        host: HostName,
    },
    EndHold,
    SuspendLeases {
        suspend: bool,
    },
    AwaitLeases,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Started,
    Stopped,
    Frozen,
    Thawed,
    Cleared,
}

/// What a submission does, or in a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Absent after a dry run, and when there was nothing to change.
    pub job: Option<JobId>,
    pub changes: Vec<Change>,
    pub steps: Vec<Step>,
    /// For a change to a reservation, its members as they then stand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub spec: SpecId,
    pub action: ChangeKind,
    /// The top-level keys that differ.
    pub keys: Vec<String>,
    /// What happens to running things, such as "start on h1".
    pub effects: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Create,
    Update,
    Delete,
    /// The spec is as before, but the service's instances are affected.
    Keep,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: u64,
    pub time: Timestamp,
    /// Such as `host.fenced`.
    pub kind: String,
    pub host: Option<HostName>,
    pub services: Vec<ServiceName>,
    pub text: String,
}

/// An action that went wrong on a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub resource: ResourceName,
    pub action: Action,
    #[serde(flatten)]
    pub failure: Failure,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {} failed: {}", self.action, self.resource, self.failure.summary)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set { service, to: Setting::Cleared } => {
                write!(out, "forget the failures of {service}")
            }
            Self::Set { service, to } => write!(out, "mark {service} as {}", word(to)),
            Self::AwaitUp { services } => write!(out, "wait for {} to be up", listed(services)),
            Self::AwaitStopped { services } => write!(out, "wait for {} to stop", listed(services)),
            Self::Restart { service, .. } => {
                write!(out, "restart {service}, one instance at a time")
            }
            Self::Book { instance, host, with } => {
                let all =
                    [(instance, host)].into_iter().chain(with.iter().map(|(id, host)| (id, host)));
                write!(
                    out,
                    "assign {}",
                    listed(all.map(|(id, host)| format!("{} to {host}", id.service)))
                )
            }
            Self::AwaitArrival { instance, host } => {
                write!(out, "stop {} and start it on {host}", instance.service)
            }
            Self::Fence { host, .. } => write!(out, "switch {host} off and verify it"),
            Self::ConfirmOff { host } => write!(out, "record that {host} is off"),
            Self::SuspendLeases { suspend: true } => out.write_str("mark leases as suspended"),
            Self::SuspendLeases { suspend: false } => out.write_str("mark leases as in force"),
            Self::AwaitLeases => out.write_str("wait for every host's guard to follow"),
            Self::EndHold => out.write_str("end the hold on fencing"),
        }
    }
}

/// How a plain enum's value is spelt in JSON.
pub fn word(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}

/// "a, b, c", cut short when there are many.
pub fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl TryFrom<String> for JobId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> String {
        id.to_string()
    }
}
