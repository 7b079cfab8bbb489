//! The changes that can be asked for, and the answer to such a request.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::*;

/// A request for a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Submission {
    /// Sending the same key again gives the same job.
    pub key: String,
    /// Filled in by the daemon that takes the request.
    #[serde(default)]
    pub who: String,
    #[serde(default)]
    pub dry_run: bool,
    pub operation: Operation,
    #[serde(flatten)]
    pub filing: Filing,
}

impl Submission {
    pub fn new(key: String, who: String, operation: Operation) -> Self {
        Self { key, who, dry_run: false, operation, filing: Filing::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
        #[schemars(with = "Time")]
        expires: Timestamp,
    },
    Join {
        digest: String,
        peer: Peer,
    },
    /// Brings outdated instances up to their specs, and waits until the services are up.
    Roll {
        services: Vec<ServiceName>,
    },
    /// With no revision named, to the last that was sound.
    Rollback {
        service: ServiceName,
        #[serde(default)]
        to: Option<u32>,
    },
    /// Gives these services other images, one service after another.
    Upgrade {
        services: Vec<Reimaging>,
    },
    Reimage(Reimaging),
    /// Visits these hosts, or with none named all.
    Tour {
        #[serde(default)]
        hosts: Vec<HostName>,
        visit: Visit,
    },
    /// Visits whichever one of these hosts is free.
    Visit {
        hosts: Vec<HostName>,
        visit: Visit,
    },
    Disk {
        host: HostName,
        task: DiskTask,
    },
    /// Holds locks until they are released, or are not renewed for `ttl`.
    Lock {
        claims: Vec<Claim>,
        #[serde(default)]
        least: Option<usize>,
        ttl: Span,
    },
    Queue {
        state: QueueState,
    },
    /// Acts on a job. It leaves no job behind.
    Steer {
        job: JobId,
        steering: Steering,
    },
    /// Asks again for what a job that failed or was cancelled was asked.
    Retry {
        job: JobId,
    },
    Host {
        host: HostName,
        change: HostChange,
    },
    /// With `force`, it goes on without the hosts that are lost.
    Rotate {
        keys: Keys,
        #[serde(default)]
        force: bool,
    },
    /// Has every host run the build of Drover that `from` has been given.
    Install {
        digest: String,
        from: HostName,
        #[serde(default)]
        force: bool,
    },
    /// Moves the embedded store to etcd.
    MoveStore,
    Procedure(Procedure),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Steering {
    Cancel,
    Priority(i32),
    /// It and its children begin nothing new.
    Pause,
    Resume,
    /// Keeps the locks of a script. Each renewal has a higher number.
    Renew(u64),
    Release,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueState {
    #[default]
    Open,
    /// It takes jobs, and starts none.
    Paused,
    /// It takes none, and finishes those that it has.
    Draining,
}

/// One service's share of an upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reimaging {
    pub service: ServiceName,
    /// What each image in its spec is to become.
    pub images: BTreeMap<String, String>,
    /// The epochs of the instances that run those already, and need no restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub current: Vec<Epoch>,
}

/// What is done on each host in turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Visit {
    /// For a reboot the default is the cluster's `reboot_command`.
    pub command: Vec<String>,
    pub reboot: bool,
    /// Its services stay where they are.
    pub in_place: bool,
    /// The most hosts at once.
    pub batch: u32,
    /// Only hosts of one domain of this level at once.
    pub by: Option<String>,
    /// Services may fall below their minimum.
    pub force: bool,
    /// For the command, for a host's return, and for a closed gate.
    pub deadline: Span,
}

impl Default for Visit {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            reboot: false,
            in_place: false,
            batch: 1,
            by: None,
            force: false,
            deadline: Span::seconds(1800),
        }
    }
}

/// The operations that hooks can be attached to.
pub const HOOKED_OPERATIONS: &str = "cluster.freeze cluster.thaw host.end-hold host.fence host.freeze \
    host.demote host.drain host.fence-test host.label host.maintenance.enter host.maintenance.exit \
    host.promote host.remove host.replace host.set-addr host.undrain keys.rotate store.move upgrade.self \
    host.hand-over host.reboot host.run host.thaw lease.resume lease.suspend lock observe.deleted \
    observe.host observe.machine rebalance reservation.confirm reservation.create reservation.release \
    reservation.replan rolling.reboot rolling.run service.abort service.clear service.freeze \
    service.giveback service.move service.provision service.purge service.resource service.restart \
    service.rollback service.rollout service.scale service.shutdown service.start service.stop \
    service.thaw service.unprovision service.upgrade spec.apply spec.delete upgrade \
    disk.light disk.release disk.zap procedure";

impl Operation {
    /// What jobs and hooks call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Apply { .. } => "spec.apply",
            Self::Delete { .. } => "spec.delete",
            Self::Scale { .. } => "service.scale",
            Self::Start { .. } => "service.start",
            Self::Stop { .. } => "service.stop",
            Self::Shutdown { .. } => "service.shutdown",
            Self::Restart { .. } => "service.restart",
            Self::Resource { .. } => "service.resource",
            Self::Provision { .. } => "service.provision",
            Self::Unprovision { .. } => "service.unprovision",
            Self::Purge { .. } => "service.purge",
            Self::Abort { .. } => "service.abort",
            Self::FreezeScope { scope: Scope::Cluster, .. } => "cluster.freeze",
            Self::FreezeScope { scope: Scope::Host(_), .. } => "host.freeze",
            Self::Freeze { .. } | Self::FreezeScope { .. } => "service.freeze",
            Self::ThawScope { scope: Scope::Cluster } => "cluster.thaw",
            Self::ThawScope { scope: Scope::Host(_) } => "host.thaw",
            Self::Thaw { .. } | Self::ThawScope { .. } => "service.thaw",
            Self::Clear { .. } => "service.clear",
            Self::Place { hosts, .. } if hosts.is_empty() => "service.giveback",
            Self::Move { .. } | Self::Place { .. } => "service.move",
            Self::HandOver { .. } => "host.hand-over",
            Self::Attribute { .. } => "host.attribute",
            Self::Disqualify { .. } => "service.disqualify",
            Self::Rebalance { .. } => "rebalance",
            Self::Planner(Bookkeeping::Reserve { .. }) => "reservation.create",
            Self::Planner(Bookkeeping::Replan { .. }) => "reservation.replan",
            Self::Planner(Bookkeeping::Confirm { .. }) => "reservation.confirm",
            Self::Planner(Bookkeeping::Release { .. }) => "reservation.release",
            Self::Planner(Bookkeeping::Host { .. }) => "observe.host",
            Self::Planner(Bookkeeping::Machine { .. }) => "observe.machine",
            Self::Planner(Bookkeeping::Deleted { .. }) => "observe.deleted",
            Self::Fence { .. } => "host.fence",
            Self::EndHold => "host.end-hold",
            Self::SuspendLeases { suspend: true } => "lease.suspend",
            Self::SuspendLeases { suspend: false } => "lease.resume",
            Self::Invite { .. } => "host.token",
            Self::Join { .. } => "host.join",
            Self::Roll { .. } => "service.rollout",
            Self::Rollback { .. } => "service.rollback",
            Self::Upgrade { .. } => "upgrade",
            Self::Reimage(_) => "service.upgrade",
            Self::Tour { visit: Visit { reboot: true, .. }, .. } => "rolling.reboot",
            Self::Tour { .. } => "rolling.run",
            Self::Visit { visit: Visit { reboot: true, .. }, .. } => "host.reboot",
            Self::Visit { .. } => "host.run",
            Self::Disk { task, .. } => task.name(),
            Self::Lock { .. } => "lock",
            Self::Queue { state: QueueState::Open } => "queue.resume",
            Self::Queue { state: QueueState::Paused } => "queue.pause",
            Self::Queue { state: QueueState::Draining } => "queue.drain",
            Self::Steer { .. } => "job.steer",
            Self::Retry { .. } => "job.retry",
            Self::Host { change, .. } => change.name(),
            Self::Rotate { .. } => "keys.rotate",
            Self::Install { .. } => "upgrade.self",
            Self::MoveStore => "store.move",
            Self::Procedure(_) => "procedure",
        }
    }

    /// The specs that it names.
    pub fn objects(&self) -> Vec<SpecId> {
        use Operation::*;
        let service = |name: &ServiceName| SpecId::Service(name.clone());
        let host = |name: &HostName| SpecId::Host(name.clone());
        match self {
            Apply { specs } | Planner(Bookkeeping::Reserve { specs, .. }) => {
                specs.iter().map(Spec::id).collect()
            }
            Delete { specs } => specs.clone(),
            Scale { service: name, .. }
            | Start { service: name }
            | Stop { service: name }
            | Shutdown { service: name }
            | Restart { service: name }
            | Resource { service: name, .. }
            | Provision { service: name }
            | Abort { service: name }
            | Freeze { service: name }
            | Thaw { service: name }
            | Clear { service: name }
            | Move { service: name, .. }
            | Place { service: name, .. }
            | Disqualify { service: name, .. }
            | Rollback { service: name, .. }
            | Reimage(Reimaging { service: name, .. })
            | Planner(
                Bookkeeping::Replan { member: name, .. }
                | Bookkeeping::Machine { name, .. }
                | Bookkeeping::Deleted { name },
            ) => vec![service(name)],
            Unprovision { services } | Purge { services } | Roll { services } => {
                services.iter().map(service).collect()
            }
            Upgrade { services } => services.iter().map(|it| service(&it.service)).collect(),
            Rebalance { steps } => {
                steps.iter().flatten().map(|it| service(&it.instance.service)).collect()
            }
            FreezeScope { scope, .. } | ThawScope { scope } => match scope {
                Scope::Host(name) => vec![host(name)],
                scope => scope.service().map(service).into_iter().collect(),
            },
            Host { host: name, change: HostChange::Replace { with, .. } } => {
                vec![host(name), host(with)]
            }
            HandOver { host: name }
            | Host { host: name, .. }
            | Fence { host: name, .. }
            | Planner(Bookkeeping::Host { name, .. }) => vec![host(name)],
            Disk { host: name, .. } => vec![host(name)],
            Tour { hosts, .. } | Visit { hosts, .. } => hosts.iter().map(host).collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Relocation {
    #[serde(flatten)]
    pub instance: InstanceId,
    pub from: HostName,
    pub to: HostName,
}

/// A change to the books that Drover keeps for another system. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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

/// What a submission does, or in a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// Absent when there was nothing to change, and after a dry run that has no pre-hook to run.
    pub job: Option<JobId>,
    pub changes: Vec<Change>,
    pub steps: Vec<Step>,
    /// For a change to a reservation, its members as they then stand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineStatus>,
    /// What the job waits for, or after a dry run would wait for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub spec: SpecId,
    pub action: ChangeKind,
    /// The top-level keys that differ.
    pub keys: Vec<String>,
    /// What happens to running things, such as "start on h1".
    pub effects: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Create,
    Update,
    Delete,
    /// The spec is as before, but the service's instances are affected.
    Keep,
}
