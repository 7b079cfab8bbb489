//! What the cluster keeps besides specs, where clients see it too: members, jobs and events.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Amounts, Epoch, Failure, HostId, HostName, InstanceId, Lifetime, MachineStatus,
    ReservationKey, ResourceName, ServiceName, SizeName, Span, Spec, SpecId, is_default,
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
        /// Unprovisions the instances that go.
        #[serde(default, skip_serializing_if = "is_default")]
        purge: bool,
    },
    Start {
        service: ServiceName,
    },
    Stop {
        service: ServiceName,
    },
    /// Stops its standby resources too.
    Shutdown {
        service: ServiceName,
    },
    Restart {
        service: ServiceName,
    },
    /// Acts on one resource, in every instance unless one is named.
    Resource {
        service: ServiceName,
        #[serde(default)]
        instance: Option<u32>,
        ask: Ask,
    },
    Provision {
        service: ServiceName,
    },
    Unprovision {
        services: Vec<ServiceName>,
    },
    Purge {
        services: Vec<ServiceName>,
    },
    /// Drops the targets that the service has yet to reach.
    Abort {
        service: ServiceName,
    },
    Freeze {
        service: ServiceName,
    },
    Thaw {
        service: ServiceName,
    },
    FreezeScope {
        scope: Scope,
        #[serde(default)]
        why: String,
        #[serde(default)]
        lasting: Option<Span>,
    },
    ThawScope {
        scope: Scope,
    },
    Clear {
        service: ServiceName,
    },
    Move {
        service: ServiceName,
        from: Option<HostName>,
        to: Option<HostName>,
        /// Makes that replica the primary although it may be stale.
        #[serde(default, skip_serializing_if = "is_default")]
        force: bool,
    },
    /// Moves instances to these hosts, or with none named to their preferred ones.
    Place {
        service: ServiceName,
        #[serde(default)]
        hosts: Vec<HostName>,
    },
    /// Takes everything off a host that is about to shut down.
    HandOver {
        host: HostName,
    },
    /// Sets one of a host's attributes, or with no value removes it. It leaves no job behind.
    Attribute {
        host: HostName,
        lifetime: Lifetime,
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

/// What a running instance can be asked for, short of a stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Start(ResourceName),
    Stop(ResourceName),
    Restart(ResourceName),
    Reload(ResourceName),
    /// Gives the resources that have failed their restarts back.
    Retry,
    /// That, and starts those that were stopped.
    Resume,
    Notify(crate::Notice),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Cluster,
    Host(HostName),
    Service(ServiceName),
    Instance(InstanceId),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    pub who: String,
    pub why: String,
    pub until: Option<Timestamp>,
}

impl Ask {
    pub fn resource(&self) -> Option<&ResourceName> {
        match self {
            Self::Start(name) | Self::Stop(name) | Self::Restart(name) | Self::Reload(name) => {
                Some(name)
            }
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

impl Job {
    /// The services that obey it now: its own, and a dependency or dependent whose turn it is.
    pub fn commanded(&self) -> impl Iterator<Item = &ServiceName> {
        let current = match self.commands.as_ref().and(self.steps.get(self.done)) {
            Some(Step::AwaitUp { services } | Step::AwaitStopped { services })
                if services.len() == 1 =>
            {
                services.first()
            }
            Some(Step::Errands { service, .. }) => Some(service),
            _ => None,
        };
        self.commands.iter().chain(current)
    }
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
    /// Makes that host's replica the next primary.
    Choose {
        service: ServiceName,
        host: HostName,
        force: bool,
    },
    /// Asks the instances granted up to that epoch, and waits until they have done it.
    Ask {
        service: ServiceName,
        instance: Option<u32>,
        ask: Ask,
        through: Epoch,
    },
    /// Provisions or unprovisions, host by host, the instances from that number up.
    Errands {
        service: ServiceName,
        action: Action,
        from: u32,
    },
    Remove {
        services: Vec<ServiceName>,
    },
    /// Stops that grant, and counts the fault against its host.
    Fail {
        instance: InstanceId,
        epoch: Epoch,
        fault: Fault,
    },
    Abort {
        service: ServiceName,
    },
    /// With no freeze, it thaws.
    Freeze {
        scope: Scope,
        freeze: Option<Freeze>,
    },
    HandOver {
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
    Shutdown,
    Provisioned,
    Unprovisioned,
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
            Self::Set { service, to: Setting::Provisioned } => {
                write!(out, "let {service} be provisioned as it starts")
            }
            Self::Set { service, to: Setting::Shutdown } => {
                write!(out, "mark {service} as shut down")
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
            Self::Choose { service, host, .. } => {
                write!(out, "choose {host} as the primary of {service}")
            }
            Self::Ask { service, ask, .. } => match ask {
                Ask::Start(resource) => write!(out, "start {resource} of {service}"),
                Ask::Stop(resource) => write!(out, "stop {resource} of {service}"),
                Ask::Restart(resource) => write!(out, "restart {resource} of {service}"),
                Ask::Reload(resource) => write!(out, "reload {resource} of {service}"),
                Ask::Retry => write!(out, "try the failed resources of {service} again"),
                Ask::Resume => write!(out, "start the resources of {service} that are down"),
                Ask::Notify(_) => write!(out, "notify {service}"),
            },
            Self::Errands { service, action, from: 0 } => {
                write!(out, "{action} {service} on each of its hosts")
            }
            Self::Errands { service, action, from } => {
                write!(out, "{action} the instances of {service} from number {from} up")
            }
            Self::Remove { services } => write!(out, "delete {}", listed(services)),
            Self::Fail { instance, fault, .. } => write!(out, "stop {instance}, as {fault}"),
            Self::Abort { service } => write!(out, "drop what {service} has yet to reach"),
            Self::Freeze { scope, freeze: Some(_) } => write!(out, "mark {scope} as frozen"),
            Self::Freeze { scope, freeze: None } => write!(out, "mark {scope} as thawed"),
            Self::HandOver { host } => write!(out, "move or stop all that runs on {host}"),
            Self::AwaitArrival { instance, host } if instance.part == crate::Part::Primary => {
                write!(out, "demote {} and promote it on {host}", instance.service)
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
