//! The changes that can be asked for, and for each its name, its locks and who may ask.

mod details;
mod info;
mod kind;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Ask, Claim, CopiesReport, DiskTask, HostChange, HostName, JobId, Keys, Lifetime, Peer,
    Procedure, Role, Scope, ServiceName, SnapshotAction, SnapshotId, Span, Spec, SpecId, Time,
    is_default,
};
pub use details::*;
pub use info::{Locks, OperationInfo, Right};
use info::{NOTHING, operations};
pub use kind::{OperationKind, hooked_operations};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    Apply {
        specs: Vec<Spec>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ownership: Option<Ownership>,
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
    /// A start that fails is left as it is, until the service is stopped or cleared.
    StartToInspect {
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
    RestartInstance {
        service: ServiceName,
        instance: u32,
    },
    /// Acts on one resource, in every instance unless one is named.
    Resource {
        service: ServiceName,
        #[serde(default)]
        instance: Option<u32>,
        ask: Ask,
    },
    /// Gives a service another name in its namespace, and stops nothing.
    Rename {
        service: ServiceName,
        to: ServiceName,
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
        /// Promotes that replica, or that copy of a mirrored volume, although it may be stale.
        #[serde(default, skip_serializing_if = "is_default")]
        force: bool,
    },
    /// Moves one instance, or the primary, off a host that is sick or no longer meets its `where`.
    Evacuate {
        service: ServiceName,
        host: HostName,
    },
    /// Gives the replica on this host a fresh copy of the primary's data.
    Reseed {
        service: ServiceName,
        host: HostName,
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
    /// A host says which copies of a mirrored volume are current. It leaves no job behind.
    Copies(CopiesReport),
    Snapshot {
        id: SnapshotId,
        action: SnapshotAction,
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
    #[serde(rename = "tour")]
    RollingHostOp {
        #[serde(default)]
        hosts: Vec<HostName>,
        #[serde(rename = "visit")]
        host_op: HostOp,
    },
    /// Visits whichever one of these hosts is free.
    #[serde(rename = "visit")]
    HostOp {
        hosts: Vec<HostName>,
        #[serde(rename = "visit")]
        host_op: HostOp,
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

operations! {
    // operation => its kind, the specs that it concerns, its locks, who may ask;
    Apply { specs, ownership }
        => SpecApply, specs.iter().map(Spec::id).chain(ownership.iter().flat_map(|owned| owned.prune.clone())), Edit(specs), ItsAdmin;
    Delete { specs } => SpecDelete, specs, Edit(&[]), ItsAdmin;

    Scale { service, purge: true, .. } => ServiceScale, [service], Edit(&[]), ItsAdmin;
    Scale { service, .. } => ServiceScale, [service], Edit(&[]), ItsOperator;
    Start { service } | StartToInspect { service } => ServiceStart, [service], Objects, ItsOperator;
    Stop { service } => ServiceStop, [service], WithDependents, ItsOperator;
    Shutdown { service } => ServiceShutdown, [service], WithDependents, ItsOperator;
    Restart { service } | RestartInstance { service, .. }
        => ServiceRestart, [service], Objects, ItsOperator;
    Resource { service, ask: Ask::Notify(_) | Ask::Reseed(_), .. } => ServiceResource, [service], Objects, Admin;
    Resource { service, .. } => ServiceResource, [service], Objects, ItsOperator;
    Rename { service, to } => ServiceRename, [service, to], Edit(&[]), ItsAdmin;
    Reseed { service, .. } => ServiceReseed, [service], Objects, ItsAdmin;
    Provision { service } => ServiceProvision, [service], WithParents, ItsOperator;
    Unprovision { services } => ServiceUnprovision, services, Objects, ItsAdmin;
    Purge { services } => ServicePurge, services, Objects, ItsAdmin;
    Abort { service } => ServiceAbort, [service], Urgent, ItsOperator;
    Clear { service } => ServiceClear, [service], Urgent, ItsOperator;
    Disqualify { service, .. } => ServiceDisqualify, [service], Urgent, Admin;
    Move { service, force: true, .. } => ServiceMove, [service], WithColocated, ItsAdmin;
    Place { service, hosts } if hosts.is_empty()
        => ServiceGiveback, [service], WithColocated, ItsOperator;
    Move { service, .. } | Place { service, .. } | Evacuate { service, .. }
        => ServiceMove, [service], WithColocated, ItsOperator;
    Rebalance { steps }
        => Rebalance, steps.iter().flatten().map(|relocation| &relocation.instance.service), WithColocated, Operator;
    Roll { services } => ServiceRollout, services, Objects, ItsOperator;
    Rollback { service, .. } => ServiceRollback, [service], EditWithConfigs, ItsOperator;
    Reimage(image) => ServiceUpgrade, [&image.service], Edit(&[]), Admin;
    Upgrade { services } => Upgrade, services.iter().map(|reimaging| &reimaging.service), Alone, Admin;

    FreezeScope { scope: Scope::Cluster, .. } => ClusterFreeze, NOTHING, Urgent, Operator;
    FreezeScope { scope: Scope::Host(host), .. } => HostFreeze, [host], Urgent, Operator;
    FreezeScope { scope, .. } => ServiceFreeze, scope.service(), Urgent, ItsOperator;
    Freeze { service } => ServiceFreeze, [service], Urgent, ItsOperator;
    ThawScope { scope: Scope::Cluster } => ClusterThaw, NOTHING, Urgent, Operator;
    ThawScope { scope: Scope::Host(host) } => HostThaw, [host], Urgent, Operator;
    ThawScope { scope } => ServiceThaw, scope.service(), Urgent, ItsOperator;
    Thaw { service } => ServiceThaw, [service], Urgent, ItsOperator;

    HandOver { host } => HostHandOver, [host], Urgent, Operator;
    Fence { host, .. } => HostFence, [host], Urgent, Operator;
    EndHold => HostEndHold, NOTHING, Urgent, Operator;
    Attribute { .. } => HostAttribute, NOTHING, Urgent, Admin;
    Invite { .. } => HostToken, NOTHING, Urgent, Admin;
    Join { .. } => HostJoin, NOTHING, Urgent, Admin;
    Host { host, change: Label(_) } => HostLabel, [host], Edit(&[]), Admin;
    Host { host, change: TestFence } => HostFenceTest, [host], Objects, Admin;
    Host { host, change: Cordon { cordon: Drained, .. } }
        => HostDrain, [host], Objects, Operator;
    Host { host, change: Cordon { .. } } => HostMaintenanceEnter, [host], Objects, Operator;
    // These three must work while a job holds the host.
    Host { host, change: OkToStop } => HostOkToStop, [host], Urgent, Operator;
    Host { host, change: Uncordon(Drained) } => HostUndrain, [host], Urgent, Operator;
    Host { host, change: Uncordon(_) } => HostMaintenanceExit, [host], Urgent, Operator;
    Host { host, change: Addresses(_) } => HostSetAddr, [host], Fleet, Admin;
    Host { host, change: Remove { .. } } => HostRemove, [host], Fleet, Admin;
    Host { host, change: Role(crate::Role::Agent) } => HostDemote, [host], Fleet, Admin;
    Host { host, change: Role(_) } => HostPromote, [host], Fleet, Admin;
    Host { host, change: Replace { with, .. } } => HostReplace, [host, with], Fleet, Admin;
    Rotate { .. } => KeysRotate, NOTHING, Fleet, Admin;
    Install { .. } => UpgradeSelf, NOTHING, Fleet, Admin;
    MoveStore => StoreMove, NOTHING, Fleet, Admin;
    SuspendLeases { suspend: true } => LeaseSuspend, NOTHING, SpecsOnly, Operator;
    SuspendLeases { suspend: false } => LeaseResume, NOTHING, SpecsOnly, Operator;

    RollingHostOp { hosts, host_op } if host_op.reboot => RollingReboot, hosts, Shared, host_op.right();
    RollingHostOp { hosts, host_op } => RollingRun, hosts, Shared, host_op.right();
    HostOp { hosts, host_op } if host_op.reboot => HostReboot, hosts, OneHost, host_op.right();
    HostOp { hosts, host_op } => HostRun, hosts, OneHost, host_op.right();
    Disk { host, task: task @ Zap(_) } => DiskZap, [host], OnDisk(task.id()), Admin;
    Disk { host, task: DiskTask::Release { id } } => DiskRelease, [host], OnDisk(id), Admin;
    Disk { host, task: Light { id, .. } } => DiskLight, [host], OnDisk(id), Operator;

    Copies(_) => VolumeCopies, NOTHING, Urgent, Admin;
    Snapshot { id, .. } => VolumeSnapshot, [SpecId::Volume(id.volume.clone())], SpecsOnly, Admin;

    Planner(Reserve { specs, .. }) => ReservationCreate, specs, SpecsOnly, Admin;
    Planner(Replan { member, .. }) => ReservationReplan, [member], SpecsOnly, Admin;
    Planner(Confirm { .. }) => ReservationConfirm, NOTHING, SpecsOnly, Admin;
    Planner(Bookkeeping::Release { .. }) => ReservationRelease, NOTHING, SpecsOnly, Admin;
    Planner(Bookkeeping::Host { name, .. }) => ObserveHost, [name], SpecsOnly, Admin;
    Planner(Machine { name, .. }) => ObserveMachine, [name], SpecsOnly, Admin;
    Planner(Bookkeeping::Inventory(_)) => ObserveInventory, NOTHING, SpecsOnly, Admin;
    Planner(Deleted { name }) => ObserveDeleted, [name], SpecsOnly, Admin;

    Procedure(procedure) => Procedure, NOTHING, Named(&procedure.lock), Admin;
    Lock { claims, least, .. } => Lock, NOTHING, Claims(claims, *least), Operator;
    Queue { state: QueueState::Open } => QueueResume, NOTHING, Urgent, Operator;
    Queue { state: QueueState::Paused } => QueuePause, NOTHING, Urgent, Operator;
    Queue { state: QueueState::Draining } => QueueDrain, NOTHING, Urgent, Operator;
    // `Rights::permit` judges these two by the job that they refer to.
    Steer { .. } => JobSteer, NOTHING, Urgent, Operator;
    Retry { .. } => JobRetry, NOTHING, Urgent, Admin;
}
