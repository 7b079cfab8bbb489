//! The commands that give a service a target, and the operations that they stand for.

use clap::builder::Resettable;
use clap::{Args, Subcommand};
use drover_model::{
    Amount, Ask, HostName, Operation, ResourceName, Scope, ServiceName, SnapshotName, Span,
    VolumeName,
};

use super::{How, OnService};

#[derive(Subcommand)]
pub enum Life {
    /// Start a stopped service, or try a failed one again
    Start {
        #[command(flatten)]
        on: OnResource,
        /// Leave a start that fails as it is, for `exec` and `logs`, until `clear` or `stop`
        #[arg(long, conflicts_with = "resource")]
        keep_failed: bool,
    },
    /// Stop a service, after those that depend on it; it stays stopped until started
    Stop {
        #[command(flatten)]
        on: OnResource,
        /// Stop it on this host without asking the cluster, as when there is no quorum
        #[arg(long, conflicts_with = "resource")]
        local: bool,
    },
    /// Stop a service, and its standby resources too
    Shutdown(OnService),
    /// Restart a service's instances in place, batch by batch, as its `rollout` allows
    #[command(mut_arg("instance", |arg| arg.requires(Resettable::Reset).help("Only the instance of this number")))]
    Restart(OnResource),
    /// Make a resource read its files again, or a volume grow to its size
    #[command(mut_arg("resource", |arg| arg.required(true)))]
    Reload(OnResource),
    /// Move a service, or its primary, to another host; if none can take it, it keeps running
    Move {
        #[command(flatten)]
        on: OnService,
        /// Where to; repeat it to place several instances [default: the best other host]
        #[arg(long, value_name = "HOST", value_delimiter = ',')]
        to: Vec<HostName>,
        /// Which instance, for a service on several hosts
        #[arg(long, value_name = "HOST")]
        from: Option<HostName>,
        /// Promote that replica, or that copy of a mirrored volume, even if it is stale. What it lacks is lost
        #[arg(long, requires = "to", conflicts_with = "from")]
        force: bool,
    },
    /// Give one replica a fresh copy of the primary's data
    ///
    /// A `postgres` replica's old data is kept, in a folder beside the new.
    Reseed {
        #[command(flatten)]
        on: OnService,
        /// The replica's host
        #[arg(long, value_name = "HOST")]
        host: HostName,
    },
    /// Move a service back to its preferred hosts
    ///
    /// With `placement.giveback_after` in its spec, Drover does this by itself.
    Giveback(OnService),
    /// Set a service's number of replicas; the highest numbers go first
    Scale {
        #[command(flatten)]
        on: OnService,
        /// The new number
        replicas: u32,
        /// Destroy the volumes of the instances that go, which are otherwise kept
        #[arg(long)]
        purge: bool,
    },
    /// Give a service another name, in the specs that name it too; nothing stops
    ///
    /// Hosts keep its original name in paths, `{service}` and DROVER_SERVICE, so no other service can have that.
    Rename {
        #[command(flatten)]
        on: OnService,
        /// The new name, in the same namespace
        to: ServiceName,
    },
    /// Create what a service needs on each of its hosts, dependencies first, and start it
    Provision(OnService),
    /// Stop services and destroy their data, dependents first; their specs stay
    Unprovision(OnServices),
    /// Stop services, destroy their data, and delete their specs
    Purge(OnServices),
    /// Drop the target that a service has yet to reach
    Abort(OnService),
    /// Keep checking a service, but start, stop and fence for it only on command
    Freeze {
        #[command(flatten)]
        on: OnInstance,
        #[command(flatten)]
        freezing: Freezing,
    },
    /// End a freeze, after looking for copies that were started by hand
    Thaw(OnInstance),
    /// Forget where a service has failed, so that it is tried there again and a halted rollout goes on
    Clear(OnService),
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    #[command(flatten)]
    Life(super::ClusterLife),
    /// Freeze every service, those yet to be applied too
    Freeze {
        #[command(flatten)]
        freezing: Freezing,
        #[command(flatten)]
        how: How,
    },
    /// End the cluster's freeze; those of hosts and services stay
    Thaw(How),
}

#[derive(Subcommand)]
pub enum VolumeCommand {
    /// List volumes, with the service that claims each and the hosts that use it
    Ls,
    /// Take a snapshot of a volume on the host that uses it, or remove one
    ///
    /// It holds what a power cut at that moment would leave, and stays on that host.
    Snapshot {
        /// The Volume
        volume: VolumeName,
        /// The snapshot's name
        name: SnapshotName,
        /// The number of the instance whose volume it is
        #[arg(long, value_name = "N", default_value_t = 0)]
        instance: u32,
        /// Under LVM, how much may change before the snapshot is void [default: all, as far as the group has room]
        #[arg(long, value_name = "SIZE", conflicts_with = "remove")]
        size: Option<Amount>,
        /// Destroy the snapshot
        #[arg(long)]
        remove: bool,
        #[command(flatten)]
        how: Box<How>,
    },
    /// List the snapshots, with the host that holds each
    Snapshots,
}

#[derive(Args)]
pub struct OnResource {
    #[command(flatten)]
    pub on: OnService,
    /// Only this resource, and those that start after it unless it is optional
    #[arg(long, value_name = "NAME")]
    resource: Option<ResourceName>,
    /// And only in the instance of this number
    #[arg(long, value_name = "N", requires = "resource")]
    instance: Option<u32>,
}

#[derive(Args)]
pub struct OnInstance {
    #[command(flatten)]
    on: OnService,
    /// Only the instance of this number
    #[arg(long, value_name = "N")]
    instance: Option<u32>,
}

#[derive(Args)]
pub struct OnServices {
    /// `name` or `namespace/name`, in any order
    #[arg(required = true)]
    services: Vec<ServiceName>,
    #[command(flatten)]
    how: How,
}

#[derive(Args)]
pub struct Freezing {
    /// Thaw by itself after this long
    #[arg(long = "for", value_name = "TIME")]
    lasting: Option<Span>,
}

impl Freezing {
    pub fn of(self, scope: Scope, how: How) -> (Operation, How) {
        let operation = match (scope, how.why.clone(), self.lasting) {
            (Scope::Service(service), None, None) => Operation::Freeze { service },
            (scope, why, lasting) => {
                Operation::FreezeScope { scope, why: why.unwrap_or_default(), lasting }
            }
        };
        (operation, how)
    }
}

impl OnService {
    fn of(self, operation: impl FnOnce(ServiceName) -> Operation) -> (Operation, How) {
        (operation(self.service), self.how)
    }
}

impl OnResource {
    fn of(
        self,
        ask: fn(ResourceName) -> Ask,
        whole: fn(ServiceName) -> Operation,
    ) -> (Operation, How) {
        self.on.of(|service| match self.resource {
            Some(resource) => {
                Operation::Resource { service, instance: self.instance, ask: ask(resource) }
            }
            None => whole(service),
        })
    }
}

impl OnInstance {
    fn scope(&self) -> Scope {
        let service = &self.on.service;
        self.instance.map_or_else(
            || Scope::Service(service.clone()),
            |number| Scope::Instance(service.instance(number)),
        )
    }
}

impl Life {
    pub fn operation(self) -> Result<(Operation, How), &'static str> {
        Ok(match self {
            Self::Start { on, keep_failed: true } => {
                on.on.of(|service| Operation::StartToInspect { service })
            }
            Self::Start { on, .. } => on.of(Ask::Start, |service| Operation::Start { service }),
            Self::Stop { on, .. } => on.of(Ask::Stop, |service| Operation::Stop { service }),
            Self::Restart(OnResource { on, resource: None, instance: Some(instance) }) => {
                on.of(|service| Operation::RestartInstance { service, instance })
            }
            Self::Restart(on) => on.of(Ask::Restart, |service| Operation::Restart { service }),
            Self::Reload(on) => on.of(Ask::Reload, |service| Operation::Restart { service }),
            Self::Shutdown(on) => on.of(|service| Operation::Shutdown { service }),
            Self::Move { on, mut to, from, force } if to.len() < 2 => {
                on.of(|service| Operation::Move { service, from, to: to.pop(), force })
            }
            Self::Move { on, to, from: None, force: false } => {
                on.of(|service| Operation::Place { service, hosts: to })
            }
            Self::Move { .. } => return Err("--from and --force take one host for --to"),
            Self::Reseed { on, host } => on.of(|service| Operation::Reseed { service, host }),
            Self::Giveback(on) => on.of(|service| Operation::Place { service, hosts: Vec::new() }),
            Self::Scale { on, replicas, purge } => {
                on.of(|service| Operation::Scale { service, replicas, purge })
            }
            Self::Rename { on, to } => on.of(|service| Operation::Rename { service, to }),
            Self::Provision(on) => on.of(|service| Operation::Provision { service }),
            Self::Unprovision(on) => (Operation::Unprovision { services: on.services }, on.how),
            Self::Purge(on) => (Operation::Purge { services: on.services }, on.how),
            Self::Abort(on) => on.of(|service| Operation::Abort { service }),
            Self::Freeze { on, freezing } => freezing.of(on.scope(), on.on.how),
            Self::Thaw(on) => match on.scope() {
                Scope::Service(service) => (Operation::Thaw { service }, on.on.how),
                scope => (Operation::ThawScope { scope }, on.on.how),
            },
            Self::Clear(on) => on.of(|service| Operation::Clear { service }),
        })
    }
}
