//! The changes that can be asked for, and for each its name, its locks and who may ask.

mod details;
mod info;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Ask, Claim, DiskTask, HostChange, HostName, JobId, Keys, Lifetime, Peer, Procedure, Role,
    Scope, ServiceName, Span, Spec, SpecId, Time, is_default,
};
pub use details::*;
pub use info::{Locks, OperationInfo, Right, hooked_operations};
use info::{NOTHING, operations};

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
    // operation => name, the specs that it concerns, its locks, who may ask;
    Apply { specs } => "spec.apply", specs, Edit(specs), ItsAdmin;
    Delete { specs } => "spec.delete", specs, Edit(&[]), ItsAdmin;

    Scale { service, purge: true, .. } => "service.scale", [service], Edit(&[]), ItsAdmin;
    Scale { service, .. } => "service.scale", [service], Edit(&[]), ItsOperator;
    Start { service } => "service.start", [service], Objects, ItsOperator;
    Stop { service } => "service.stop", [service], WithDependents, ItsOperator;
    Shutdown { service } => "service.shutdown", [service], WithDependents, ItsOperator;
    Restart { service } => "service.restart", [service], Objects, ItsOperator;
    Resource { service, ask: Ask::Notify(_), .. } => "service.resource", [service], Objects, Admin;
    Resource { service, .. } => "service.resource", [service], Objects, ItsOperator;
    Provision { service } => "service.provision", [service], WithParents, ItsOperator;
    Unprovision { services } => "service.unprovision", services, Objects, ItsAdmin;
    Purge { services } => "service.purge", services, Objects, ItsAdmin;
    Abort { service } => "service.abort", [service], Urgent, ItsOperator;
    Clear { service } => "service.clear", [service], Urgent, ItsOperator;
    Disqualify { service, .. } => "service.disqualify", [service], Urgent, Admin;
    Move { service, force: true, .. } => "service.move", [service], WithColocated, ItsAdmin;
    Place { service, hosts } if hosts.is_empty()
        => "service.giveback", [service], WithColocated, ItsOperator;
    Move { service, .. } | Place { service, .. }
        => "service.move", [service], WithColocated, ItsOperator;
    Rebalance { steps }
        => "rebalance", steps.iter().flatten().map(|relocation| &relocation.instance.service), WithColocated, Operator;
    Roll { services } => "service.rollout", services, Objects, ItsOperator;
    Rollback { service, .. } => "service.rollback", [service], EditWithConfigs, ItsOperator;
    Reimage(it) => "service.upgrade", [&it.service], Edit(&[]), Admin;
    Upgrade { services } => "upgrade", services.iter().map(|reimaging| &reimaging.service), Alone, Admin;

    FreezeScope { scope: Scope::Cluster, .. } => "cluster.freeze", NOTHING, Urgent, Operator;
    FreezeScope { scope: Scope::Host(host), .. } => "host.freeze", [host], Urgent, Operator;
    FreezeScope { scope, .. } => "service.freeze", scope.service(), Urgent, ItsOperator;
    Freeze { service } => "service.freeze", [service], Urgent, ItsOperator;
    ThawScope { scope: Scope::Cluster } => "cluster.thaw", NOTHING, Urgent, Operator;
    ThawScope { scope: Scope::Host(host) } => "host.thaw", [host], Urgent, Operator;
    ThawScope { scope } => "service.thaw", scope.service(), Urgent, ItsOperator;
    Thaw { service } => "service.thaw", [service], Urgent, ItsOperator;

    HandOver { host } => "host.hand-over", [host], Urgent, Operator;
    Fence { host, .. } => "host.fence", [host], Urgent, Operator;
    EndHold => "host.end-hold", NOTHING, Urgent, Operator;
    Attribute { .. } => "host.attribute", NOTHING, Urgent, Admin;
    Invite { .. } => "host.token", NOTHING, Urgent, Admin;
    Join { .. } => "host.join", NOTHING, Urgent, Admin;
    Host { host, change: Label(_) } => "host.label", [host], Edit(&[]), Admin;
    Host { host, change: TestFence } => "host.fence-test", [host], Objects, Admin;
    Host { host, change: Cordon { cordon: Drained, .. } }
        => "host.drain", [host], Objects, Operator;
    Host { host, change: Cordon { .. } } => "host.maintenance.enter", [host], Objects, Operator;
    // These three must work while a job holds the host.
    Host { host, change: OkToStop } => "host.ok-to-stop", [host], Urgent, Operator;
    Host { host, change: Uncordon(Drained) } => "host.undrain", [host], Urgent, Operator;
    Host { host, change: Uncordon(_) } => "host.maintenance.exit", [host], Urgent, Operator;
    Host { host, change: Addresses(_) } => "host.set-addr", [host], Fleet, Admin;
    Host { host, change: Remove { .. } } => "host.remove", [host], Fleet, Admin;
    Host { host, change: Role(crate::Role::Agent) } => "host.demote", [host], Fleet, Admin;
    Host { host, change: Role(_) } => "host.promote", [host], Fleet, Admin;
    Host { host, change: Replace { with, .. } } => "host.replace", [host, with], Fleet, Admin;
    Rotate { .. } => "keys.rotate", NOTHING, Fleet, Admin;
    Install { .. } => "upgrade.self", NOTHING, Fleet, Admin;
    MoveStore => "store.move", NOTHING, Fleet, Admin;
    SuspendLeases { suspend: true } => "lease.suspend", NOTHING, SpecsOnly, Operator;
    SuspendLeases { suspend: false } => "lease.resume", NOTHING, SpecsOnly, Operator;

    RollingHostOp { hosts, host_op } if host_op.reboot => "rolling.reboot", hosts, Shared, host_op.right();
    RollingHostOp { hosts, host_op } => "rolling.run", hosts, Shared, host_op.right();
    HostOp { hosts, host_op } if host_op.reboot => "host.reboot", hosts, OneHost, host_op.right();
    HostOp { hosts, host_op } => "host.run", hosts, OneHost, host_op.right();
    Disk { host, task: task @ Zap(_) } => "disk.zap", [host], OnDisk(task.id()), Admin;
    Disk { host, task: DiskTask::Release { id } } => "disk.release", [host], OnDisk(id), Admin;
    Disk { host, task: Light { id, .. } } => "disk.light", [host], OnDisk(id), Operator;

    Planner(Reserve { specs, .. }) => "reservation.create", specs, SpecsOnly, Admin;
    Planner(Replan { member, .. }) => "reservation.replan", [member], SpecsOnly, Admin;
    Planner(Confirm { .. }) => "reservation.confirm", NOTHING, SpecsOnly, Admin;
    Planner(Bookkeeping::Release { .. }) => "reservation.release", NOTHING, SpecsOnly, Admin;
    Planner(Bookkeeping::Host { name, .. }) => "observe.host", [name], SpecsOnly, Admin;
    Planner(Machine { name, .. }) => "observe.machine", [name], SpecsOnly, Admin;
    Planner(Deleted { name }) => "observe.deleted", [name], SpecsOnly, Admin;

    Procedure(it) => "procedure", NOTHING, Named(&it.lock), Admin;
    Lock { claims, least, .. } => "lock", NOTHING, Claims(claims, *least), Operator;
    Queue { state: QueueState::Open } => "queue.resume", NOTHING, Urgent, Operator;
    Queue { state: QueueState::Paused } => "queue.pause", NOTHING, Urgent, Operator;
    Queue { state: QueueState::Draining } => "queue.drain", NOTHING, Urgent, Operator;
    // `Rights::permit` judges these two by the job that they refer to.
    Steer { .. } => "job.steer", NOTHING, Urgent, Operator;
    Retry { .. } => "job.retry", NOTHING, Urgent, Admin;
}
