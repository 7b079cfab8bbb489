//! What can be asked, on the command line or by a mgr's module.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use drover_model::HostName;
use ipnet::IpNet;
use serde::Deserialize;

use crate::install::Install;
use crate::state::Ssh;

#[derive(Subcommand, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// Found a cluster: its first mon and mgr, its keys, and /etc/ceph on this host
    #[serde(skip)]
    Bootstrap(Founding),
    /// Take over the mons, mgrs, OSDs and MDSs of a running cluster, one after another
    #[serde(skip)]
    Adopt(Adoption),
    /// Make Drover the backend of `ceph orch`; bootstrap and adopt do this too
    Backend,
    /// Say whether there is a cluster, and whether its specs are being followed
    Status,
    /// Add and remove no daemons until `resume`; those that fail are still restarted
    Pause,
    /// Follow the specs again
    Resume,
    /// Cancel the jobs that add, remove or restart daemons
    Cancel,
    /// List services
    Ls {
        /// Only those of this type
        service_type: Option<String>,
        /// Only this one
        #[arg(long)]
        service_name: Option<String>,
        /// Print their specs, for `drover apply`
        #[arg(long)]
        #[serde(default)]
        export: bool,
    },
    /// List daemons
    Ps {
        /// Only those on this host
        host: Option<String>,
        /// Only those of this service
        #[arg(long)]
        service_name: Option<String>,
        /// Only those of this type
        #[arg(long)]
        daemon_type: Option<String>,
        /// Only those with this id
        #[arg(long)]
        daemon_id: Option<String>,
    },
    /// Remove a service and its daemons; OSDs stay
    Rm(Target),
    /// Add and remove no daemons of a service, whatever its spec says
    SetUnmanaged {
        /// Such as osd.default
        name: String,
    },
    /// Have a service follow its spec again
    SetManaged {
        /// Such as osd.default
        name: String,
    },
    /// Start the daemons of a service
    Start(Target),
    /// Stop the daemons of a service
    Stop(Target),
    /// Restart the daemons of a service, one after another
    Restart(Target),
    /// Write the services of its daemons anew, and restart them
    Redeploy(Target),
    /// Write the config files of its daemons anew
    Reconfig(Target),
    /// Act on single daemons
    #[command(subcommand)]
    Daemon(DaemonRequest),
    /// Remove or replace OSDs
    #[command(subcommand)]
    Osd(OsdRequest),
    /// Take Ceph off a host, or set how new ones are reached; `drover host` has the rest
    #[command(subcommand)]
    Host(HostRequest),
    /// Free a disk that Ceph has used; `drover disk` has the rest
    #[command(subcommand)]
    Device(DeviceRequest),
    /// Move the daemons to another image or install prefix
    #[command(subcommand)]
    Upgrade(UpgradeRequest),
    #[command(skip)]
    Apply { text: String, no_overwrite: bool, dry_run: bool },
}

#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// Such as rgw.site for a service, or osd.3 for a daemon
    pub name: String,
    /// Go ahead although Ceph, or Drover, finds it unsafe
    #[arg(long)]
    #[serde(default)]
    pub force: bool,
}

#[derive(Args)]
pub struct Founding {
    /// Where the first mon and mgr run [default: this host]
    #[arg(long)]
    pub host: Option<HostName>,
    /// The first mon's address [default: the host's]
    #[arg(long, value_name = "ADDRESS")]
    pub mon_ip: Option<std::net::IpAddr>,
    /// The cluster's UUID [default: a new one]
    #[arg(long)]
    pub fsid: Option<String>,
    /// A container image, or the prefix of installed packages
    #[arg(long, default_value = "/usr")]
    pub image: Install,
    /// The subnet of the mons and the clients
    #[arg(long, value_name = "SUBNET")]
    pub public_network: Option<IpNet>,
    /// The subnet on which OSDs replicate
    #[arg(long, value_name = "SUBNET")]
    pub cluster_network: Option<IpNet>,
    /// A ceph.conf with the cluster's first options
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub ssh: Ssh,
}

#[derive(Args)]
pub struct Adoption {
    /// The cluster's config; its options move into the mons' database
    #[arg(long, value_name = "FILE", default_value = "/etc/ceph/ceph.conf")]
    pub config: PathBuf,
    /// The keyring of client.admin
    #[arg(long, value_name = "FILE", default_value = "/etc/ceph/ceph.client.admin.keyring")]
    pub keyring: PathBuf,
    /// The container image, or the prefix of the packages, that the daemons run [default: the image
    /// of cephadm's daemons on this host, or else /usr]
    #[arg(long)]
    pub image: Option<Install>,
    /// Restart each daemon without asking Ceph whether it may stop
    #[arg(long)]
    pub force: bool,
}

#[derive(Subcommand, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum DaemonRequest {
    /// Add daemons to a service that is unmanaged, or OSDs on named disks
    Add {
        /// Such as mon, mds.home or osd
        service: String,
        /// HOST[:ADDRESS][=NAME], or for OSDs one HOST:PATH,PATH
        #[arg(required = true)]
        places: Vec<String>,
    },
    /// Remove daemons; their folders are moved aside
    Rm {
        /// Such as mds.home.h1
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Start a daemon
    Start(Target),
    /// Stop a daemon, if Ceph can do without it
    Stop(Target),
    /// Restart a daemon, once Ceph can do without it
    Restart(Target),
    /// Write a daemon's service anew, and restart it
    Redeploy {
        /// Such as mgr.h1
        name: String,
        /// From now on, run it from this image or prefix
        #[arg(long)]
        image: Option<Install>,
    },
    /// Write a daemon's config files anew
    Reconfig(Target),
    #[command(skip)]
    AddSpec { text: String },
}

#[derive(Subcommand, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum OsdRequest {
    /// Move the data off OSDs, and destroy them once that is safe
    Rm {
        /// Their numbers
        #[arg(required = true)]
        ids: Vec<u32>,
        /// Keep each id and CRUSH place for the next OSD on that host
        #[arg(long)]
        replace: bool,
        /// Do not wait for the data to move, as long as all of it stays available
        #[arg(long)]
        force: bool,
        /// Wipe their disks, and retire them until `drover disk release`
        #[arg(long)]
        zap: bool,
    },
    /// List the removals that are under way
    Status,
    /// End removals, and let the OSDs hold data again
    Stop {
        /// Their numbers
        #[arg(required = true)]
        ids: Vec<u32>,
    },
}

#[derive(Subcommand, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum HostRequest {
    /// Label a host _no_schedule, move its daemons and remove its OSDs
    Drain {
        /// The host
        host: HostName,
    },
    /// Set how `ceph orch host add` and host specs log in; an option that is left out is reset
    #[serde(skip)]
    Login(Ssh),
    #[command(skip)]
    Ls,
    #[command(skip)]
    Facts { host: Option<HostName> },
    #[command(skip)]
    Rm { host: HostName, offline: bool, force: bool },
    #[command(skip)]
    Label { host: HostName, label: String, add: bool, force: bool },
    #[command(skip)]
    SetAddr { host: HostName, address: std::net::IpAddr },
    #[command(skip)]
    OkToStop { host: HostName },
    #[command(skip)]
    Maintenance { host: HostName, enter: bool, force: bool },
}

#[derive(Subcommand, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum DeviceRequest {
    /// Wipe a disk that holds no OSD any more, and make it available
    Zap {
        /// The host that has it
        host: HostName,
        /// Its path there
        path: PathBuf,
    },
    #[command(skip)]
    Ls {
        hosts: Vec<HostName>,
        /// Only the hosts that have all of these.
        #[serde(default)]
        labels: Vec<String>,
        refresh: bool,
    },
    #[command(skip)]
    Light { host: HostName, path: PathBuf, light: drover_model::Light, on: bool },
}

#[derive(Subcommand, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum UpgradeRequest {
    /// Check on every host that the target is there, and that Ceph can go to its version
    Check(Destination),
    /// List the versions that a registry has
    Ls {
        /// The repository [default: that of the cluster's image]
        #[arg(long)]
        image: Option<String>,
    },
    /// Upgrade the daemons: mgr, mon, crash, osd, mds, rgw, then the rest
    Start {
        #[command(flatten)]
        to: Destination,
        #[command(flatten)]
        only: Stagger,
    },
    /// Begin on no further daemon
    Pause,
    /// Go on after a pause or a failure
    Resume,
    /// End the upgrade; each daemon stays as it is
    Stop,
    /// Show how far it has come
    Status,
}

#[derive(Args, Deserialize)]
#[group(required = true, multiple = false)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    /// A container image, or the prefix of installed packages
    #[arg(long)]
    pub image: Option<Install>,
    /// Such as 18.2.4, in the repository of the cluster's image
    #[arg(long, value_name = "VERSION")]
    pub ceph_version: Option<String>,
}

#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stagger {
    /// Only daemons of these types
    #[arg(long, value_delimiter = ',', value_name = "TYPES")]
    pub daemon_types: Vec<String>,
    /// Only daemons on these hosts
    #[arg(long, value_delimiter = ',')]
    pub hosts: Vec<HostName>,
    /// Only daemons of these services
    #[arg(long, value_delimiter = ',')]
    pub services: Vec<String>,
    /// At most so many daemons
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}
