//! The command line's grammar, and its `--help`.

mod access;
mod attributes;
mod ceph;
mod disks;
mod fleet;
mod instances;
mod jobs;
mod life;
mod moving;
mod onboarding;
mod placing;
mod rehearsing;
mod specs;
mod times;
mod upgrade;

use std::net::IpAddr;
use std::path::PathBuf;

pub use access::*;
pub use attributes::*;
pub use ceph::*;
use clap::{Args, Parser, Subcommand};
pub use disks::*;
use drover_model::{Boot, HostName, Namespace, Role, ServiceName, Span, State};
pub use fleet::*;
pub use instances::*;
pub use jobs::*;
pub use life::*;
pub use moving::*;
pub use onboarding::*;
pub use placing::*;
pub use rehearsing::*;
pub use specs::*;
pub use times::At;
pub use upgrade::*;

pub const LOG_FORMAT: &str = "DROVER_LOG_FORMAT";
pub const DEFAULT_PORT: u16 = 7420;

/// Keeps stateful services running on a fleet of Linux hosts, and never runs one twice.
#[derive(Parser)]
#[command(
    name = "drover",
    version,
    max_term_width = 100,
    after_help = "\
Try it:  drover run examples/clock.yaml --hosts 3

Exit codes: 0 done, 1 failed, 2 bad input, 3 refused, 4 no daemon or no quorum."
)]
pub struct Cli {
    /// The state folder [default: /var/lib/drover for root, else ~/.local/state/drover]
    #[arg(long, global = true, env = "DROVER_DIR", help_heading = "Global options")]
    pub dir: Option<PathBuf>,
    /// Reach that cluster over the network; see `drover context`
    #[arg(
        long,
        global = true,
        env = "DROVER_CONTEXT",
        value_name = "NAME",
        help_heading = "Global options"
    )]
    pub context: Option<String>,
    /// Print JSON: one value, or one a line when following
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// Stands in for the kernel's boot id on the hosts that `run` makes
    #[arg(long, global = true, hide = true)]
    pub boot: Option<Boot>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run specs in the foreground, with no set-up and no root; Ctrl-C stops them
    ///
    /// Other commands reach this throwaway cluster through the same state folder.
    Run {
        /// Spec files or folders
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Run real daemons h1..hN on loopback addresses, under a witness; fencing one kills its processes
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=32))]
        hosts: Option<u8>,
        #[command(flatten)]
        vars: Vars,
    },
    /// Make this host the first of a new cluster
    Init {
        #[command(flatten)]
        host: NewHost,
        /// `embedded` (one control host), `etcd` (Drover runs it), or the URLs of an existing etcd, separated by commas
        #[arg(long, default_value = "embedded")]
        store: String,
        /// For an existing etcd at https:// URLs: its CA, in PEM
        #[arg(long, value_name = "FILE", requires_all = ["store_cert", "store_key"])]
        store_ca: Option<PathBuf>,
        /// Our client certificate for that etcd
        #[arg(long, value_name = "FILE", requires = "store_ca")]
        store_cert: Option<PathBuf>,
        /// The key of that certificate
        #[arg(long, value_name = "FILE", requires = "store_ca")]
        store_key: Option<PathBuf>,
        /// Silence after which a host is lost [default: 3s]
        #[arg(long, value_name = "TIME")]
        fail_after: Option<Span>,
        /// Run no services on this host
        #[arg(long)]
        witness: bool,
        #[arg(long, hide = true)]
        yes: bool,
    },
    /// Print a token with which one host can join
    Token {
        /// agent (runs services), control (also holds the store and may lead) or witness (only that)
        #[arg(long, default_value = "agent", value_parser = word::<Role>)]
        role: Role,
        /// How long the token is good for
        #[arg(long, value_name = "TIME", default_value = "1h")]
        valid_for: Span,
        #[arg(long, hide = true)]
        yes: bool,
    },
    /// Make this host a member of a cluster; it appears once its daemon runs
    #[command(mut_arg("addresses", |arg| arg.required(true)))]
    Join {
        /// What `drover token` printed, or `-` to read it from stdin
        token: String,
        #[command(flatten)]
        host: NewHost,
        #[arg(long, hide = true)]
        yes: bool,
    },
    /// Run this host's daemon in the foreground; stopping it leaves services running
    Daemon {
        /// With json, each line of the log is an object
        #[arg(long, env = LOG_FORMAT, default_value = "text", value_parser = ["text", "json"])]
        log_format: String,
    },
    /// Check spec files, without a cluster
    Validate(Files),
    /// Show what `apply` would do, field by field; a viewer's token is enough
    Plan {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        owning: Owning,
        /// Exit with 1 if anything would change
        #[arg(long)]
        exit_code: bool,
    },
    /// Store specs, all or none, and wait for their services
    Apply {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        owning: Owning,
        /// Of cephadm's specs, keep those that exist as they are
        #[arg(long)]
        no_overwrite: bool,
        /// Take each service over where it runs already, or refuse if one runs twice
        #[arg(long, conflicts_with_all = ["no_overwrite", "owner"])]
        adopt: bool,
        #[command(flatten)]
        how: How,
    },
    /// Print every spec but the secrets, with where each service runs
    Export {
        /// Only this one, such as service/db or host/h1, with its version
        spec: Option<String>,
    },
    /// Stop services and remove specs; data stays where it is
    Delete {
        /// A service's name, or service/NAME, host/NAME, secret/NAME, group/NAME, size/NAME, config/NAME, volume/NAME, pool/NAME or hook/NAME
        #[arg(required_unless_present = "files")]
        names: Vec<String>,
        /// Delete the specs that this file or folder names
        #[arg(short = 'f', long = "file", value_name = "PATH")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        vars: Vars,
        #[command(flatten)]
        how: How,
    },
    /// List the secrets' names
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Show the hosts and services, and what needs attention
    Status {
        /// Show it again whenever it changes
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        within: Within,
    },
    /// List instances
    Ps {
        /// Only this service's
        service: Option<ServiceName>,
        /// Only those on this host
        #[arg(long)]
        host: Option<HostName>,
        #[command(flatten)]
        within: Within,
    },
    /// List what has happened, oldest first
    Events {
        /// Only this service's
        service: Option<ServiceName>,
        /// How many of the latest to show
        #[arg(short = 'n', long, default_value_t = 100)]
        lines: usize,
        /// Keep printing new ones
        #[arg(short, long)]
        follow: bool,
    },
    /// List outages, oldest first, with their causes and how long they took
    Incidents(IncidentArgs),
    /// Print what a service's programs wrote
    Logs(LogArgs),
    /// Show the CPU and memory that each instance uses
    Top(TopArgs),
    /// Run a command in an instance: in its container, or as its user with its variables
    ///
    /// It gets a terminal if you have one, and Drover exits with its code. It ends when the instance stops.
    Exec(ExecArgs),
    /// Run a scheduled task now, or list its runs
    #[command(subcommand)]
    Task(TaskCommand),
    /// List the addresses at which a service runs, with each one's role and whether it is ready
    Endpoints {
        /// `name` or `namespace/name`
        service: ServiceName,
    },
    /// Explain a service: its state, each host's refusals and what would lift them, its failures and its recent story
    Why {
        /// `name` or `namespace/name`
        service: ServiceName,
        #[command(flatten)]
        asking: Asking,
    },
    /// Block until a service is in a state
    Wait {
        /// `name` or `namespace/name`
        service: ServiceName,
        /// up, stopped, degraded, starting, stopping, recovering, failed or blocked
        #[arg(long, default_value = "up", value_parser = word::<State>)]
        state: State,
        /// Give up, with exit code 1, after this long
        #[arg(long, value_name = "TIME")]
        timeout: Option<Span>,
    },
    #[command(flatten)]
    Life(Life),
    #[command(flatten)]
    Ask(Question),
    /// Plan machines for another system, on hosts that run no agent
    #[command(subcommand)]
    Reservation(ReservationCommand),
    /// Record what that other system reports; never refused for lack of capacity
    #[command(subcommand)]
    Observe(ObserveCommand),
    /// Rehearse a fault or a change in a simulator, and change nothing
    ///
    /// It runs Drover's own logic on a copy of the cluster, or of the files given. Starts, stops and
    /// fences take the times that the cluster has measured, or else a second or two.
    WhatIf(WhatIf),
    /// Find the faults that a service would not survive, and changes that would mend that
    ///
    /// It simulates every single fault and every pair, and then random histories. It exits 3 if a
    /// service misses what its `survive` and `max_downtime` ask, or if the time was too short to tell.
    Prove(Prove),
    /// Cut a host's power for real, and compare what happens with what was predicted
    ///
    /// The job waits for the cluster's next maintenance window. It goes ahead only if every service is
    /// then expected to survive, and fails if the prediction turns out wrong.
    Drill(Drill),
    #[command(hide = true)]
    DrillStep { step: String },
    /// Repeat the decisions that the control hosts have recorded, and show why each was made
    ///
    /// It needs no cluster. It exits 1 if a decision comes out otherwise than it did.
    Replay(Replay),
    /// Look at and change the values that resource agents keep on hosts
    #[command(subcommand)]
    Attribute(AttributeCommand),
    /// Suspend leases around planned downtime of the control hosts
    #[command(subcommand)]
    Lease(LeaseCommand),
    /// List volumes, and take snapshots of them
    #[command(subcommand)]
    Volume(VolumeCommand),
    /// List the hosts' disks, wipe one, or switch its lights
    #[command(subcommand)]
    Disk(DiskCommand),
    /// Run a Ceph cluster; `drover apply` takes its cephadm specs
    Ceph(Ceph),
    #[command(flatten)]
    Remoting(Remoting),
    #[command(flatten)]
    Describing(Describing),
    /// Print another tool's files as specs, and say what could not be honoured
    Import(Import),
    /// Answer a request of Ganeti's, in the place of `hail`
    Iallocator(Allocator),
    /// Find what would hurt in a real failure, each with its remedy; exit 3 if anything would
    Doctor,
    /// Bundle the evidence of the cluster and of every host, without secrets
    Report {
        /// The tar file to make; it must not exist
        file: PathBuf,
    },
    /// Act on the whole cluster
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Act on hosts
    #[command(subcommand)]
    Host(HostCommand),
    /// Look at jobs and steer them: every change is one
    #[command(subcommand)]
    Job(JobCommand),
    /// Take the containers of several services to a new image, in order
    #[command(subcommand)]
    Upgrade(UpgradeCommand),
    /// Run a command here while holding cluster-wide locks
    ///
    /// The command is killed if the locks are lost. Drover commands that it runs may use them.
    Lock(Locking),
    /// Suspend all that Drover does unasked, failovers too; the same as `cluster freeze`
    Pause {
        #[command(flatten)]
        freezing: Freezing,
        #[command(flatten)]
        how: How,
    },
    /// End a pause
    Resume(How),
    /// List a service's revisions
    History {
        /// `name` or `namespace/name`
        service: ServiceName,
    },
    /// Show how two revisions of a service, and of its configs, differ
    Diff {
        /// `name` or `namespace/name`
        service: ServiceName,
        /// The older revision [default: the one before the current]
        from: Option<u32>,
        /// The newer revision [default: the current]
        to: Option<u32>,
    },
    /// Roll a service back to an earlier revision, with the configs and secrets that it uses
    Rollback {
        #[command(flatten)]
        on: OnService,
        /// The revision [default: the latest that was sound]
        #[arg(long, value_name = "N")]
        to: Option<u32>,
    },
    /// Write the cluster's whole state to a file, encrypted under the secrets key
    Backup {
        /// The file to write
        file: PathBuf,
        #[arg(long, hide = true)]
        yes: bool,
    },
    /// Take the cluster back to a backup, with this host as its only control host
    ///
    /// Services that run are adopted. Nothing exclusive starts until each host is back, or
    /// `drover host fence` has dealt with it.
    Restore(Restoring),
    /// Prints the newest format that this program reads
    #[command(hide = true)]
    Format,
    /// Watches over leases, and stands in for the daemon. The daemon starts it
    #[command(hide = true)]
    Guard {
        #[arg(long)]
        supervised: bool,
    },
    /// Tells the cluster which copies of a mirrored volume are current. DRBD runs it
    #[command(hide = true)]
    ReportCopies { report: String },
    /// One of the hosts that `run` makes
    #[command(hide = true)]
    Machine,
}

#[derive(Subcommand)]
pub enum HostCommand {
    #[command(flatten)]
    Onboarding(OnboardingCommand),
    /// Switch a host off now, through its fence agents; its services move
    Fence {
        /// The host's name
        host: HostName,
        /// Switch nothing: record that you have made sure it is off. If it is not, data can be lost
        #[arg(long)]
        confirm: bool,
        /// Prove the wiring: switch a drained host off and on, and check that it has rebooted
        #[arg(long, conflicts_with = "confirm")]
        test: bool,
        #[command(flatten)]
        how: How,
    },
    /// Start, stop and restart nothing on a host unasked, and give it nothing new
    ///
    /// If it is lost, its services still fail over.
    Freeze {
        /// The host's name
        host: HostName,
        #[command(flatten)]
        freezing: Freezing,
        #[command(flatten)]
        how: How,
    },
    /// End a host's freeze or hand-over
    Thaw {
        /// The host's name
        host: HostName,
        #[command(flatten)]
        how: How,
    },
    /// Move or stop all that runs on a host that is about to shut down; it takes nothing until it reboots
    ///
    /// Without a quorum, this host stops its own services, dependents first.
    HandOver {
        /// The host's name [default: this host]
        host: Option<HostName>,
        #[command(flatten)]
        how: How,
    },
    /// Reboot hosts, as many at once as can be down together, each after handing its services over
    Reboot(Touring),
    /// Run a command on hosts, each after handing its services over
    #[command(mut_arg("command", |arg| arg.required(true)))]
    Run {
        #[command(flatten)]
        touring: Touring,
        /// Leave the services where they are
        #[arg(long)]
        in_place: bool,
    },
    /// Let fencing go ahead after most hosts vanished at once
    EndHold(How),
    #[command(flatten)]
    Life(HostLife),
}

#[derive(Subcommand)]
pub enum LeaseCommand {
    /// Let leased services outlast the control hosts; nothing fails over by lease or watchdog meanwhile
    Suspend(How),
    /// Put leases and watchdogs back in force, restarting nothing
    Resume(How),
}

#[derive(Args)]
pub struct NewHost {
    /// This host's name in the cluster
    #[arg(long)]
    pub name: HostName,
    /// Where other hosts reach this one; repeat it for each link
    #[arg(long = "address", value_name = "IP")]
    pub addresses: Vec<IpAddr>,
    /// The daemon's TCP port; etcd takes the next two
    #[arg(long, default_value_t = DEFAULT_PORT)]
    pub port: u16,
}

#[derive(Args)]
pub struct Within {
    /// Only the services of this namespace
    #[arg(short, long)]
    pub namespace: Option<Namespace>,
}

impl Within {
    pub fn holds(&self, service: &ServiceName) -> bool {
        self.namespace.iter().all(|namespace| namespace.as_str() == service.split().0)
    }
}

#[derive(Args)]
pub struct OnService {
    /// `name` or `namespace/name`
    pub service: ServiceName,
    #[command(flatten)]
    pub how: How,
}

/// Reads an enum's value as JSON spells it.
fn word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.into())
        .map_err(|error| error.to_string().replace("variant", "value"))
}
