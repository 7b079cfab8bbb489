//! The commands that change the fleet itself.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use drover_model::{HostName, Keys};

use super::{DEFAULT_PORT, How};

#[derive(Subcommand)]
pub enum HostLife {
    /// Add or remove a host's labels; `_no_schedule` keeps new work off it
    #[command(subcommand)]
    Label(LabelCommand),
    /// Change the addresses at which a host listens; it must have them already
    SetAddr {
        /// The host's name
        host: HostName,
        /// One for each link
        #[arg(required = true, value_name = "IP")]
        addresses: Vec<IpAddr>,
        /// Act on this host without the cluster, as when its old address is gone
        #[arg(long)]
        local: bool,
        #[command(flatten)]
        how: How,
    },
    /// Say whether a host could go down now; exit code 3 means no
    OkToStop(OnHost),
    /// Keep all work off a host while it is repaired, across reboots
    #[command(subcommand)]
    Maintenance(MaintenanceCommand),
    /// Take everything off a host, and give it nothing until `undrain`; `job cancel` takes this back
    Drain(Sparing),
    /// Let a drained host take work again
    Undrain(OnHost),
    /// Remove a host that runs nothing; its certificate stops working
    Rm {
        #[command(flatten)]
        on: OnHost,
        /// The host does not answer, and you have made sure that it is off. If it is not, services run twice
        #[arg(long)]
        offline: bool,
        /// Stop what cannot move, and give up data that only this host has
        #[arg(long)]
        force: bool,
    },
    /// Make a host a control host; its etcd member votes once it has caught up
    Promote {
        #[command(flatten)]
        on: OnHost,
        /// It is to run no services
        #[arg(long)]
        witness: bool,
    },
    /// Make a control host an agent
    Demote(OnHost),
    /// Remove a control host, and promote an agent in its place
    Replace {
        #[command(flatten)]
        on: OnHost,
        /// The agent
        with: HostName,
        /// The old host does not answer, and you have made sure that it is off
        #[arg(long)]
        offline: bool,
    },
    /// On a host that was removed, missed a rotation or has an expired certificate: come back, stopping no service
    Rejoin {
        /// What `drover token` printed, or `-` to read it from stdin
        token: String,
    },
}

#[derive(Subcommand)]
pub enum LabelCommand {
    /// Set labels
    Add {
        #[command(flatten)]
        on: OnHost,
        /// KEY=VALUE, or KEY alone
        #[arg(required = true)]
        labels: Vec<String>,
    },
    /// Remove labels
    Rm {
        #[command(flatten)]
        on: OnHost,
        /// The labels' keys
        #[arg(required = true)]
        keys: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum MaintenanceCommand {
    /// Move what can move, and stop the rest in place
    Enter(Sparing),
    /// Start what was stopped in place, and let the host take work again
    Exit(OnHost),
}

#[derive(Subcommand)]
pub enum ClusterLife {
    /// Replace keys, host by host, with no downtime
    Rotate {
        /// certificates (each host's own), ca (the authorities, and every certificate) or secrets (the key that encrypts them)
        #[arg(value_parser = super::word::<Keys>)]
        keys: Keys,
        /// Go on without lost hosts, which may then need `drover host rejoin`. For certificates, they otherwise catch up
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        how: How,
    },
    /// Move the embedded store to etcd, so that there can be more control hosts
    MoveStore(How),
    /// Make this the only control host, when the others are lost for good
    ///
    /// Changes that this host had not yet received are lost. Nothing exclusive starts until each other
    /// host is back or `drover host fence` has dealt with it.
    GoAlone(Consent),
}

#[derive(Args)]
pub struct OnHost {
    /// The host's name
    pub host: HostName,
    #[command(flatten)]
    pub how: How,
}

#[derive(Args)]
pub struct Sparing {
    #[command(flatten)]
    pub on: OnHost,
    /// Go ahead although a service or the quorum would be lost
    #[arg(long)]
    pub force: bool,
}

/// For a change that is no job, as there may be no cluster to run one.
#[derive(Args)]
pub struct Consent {
    /// Check, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Restoring {
    /// What `drover backup` wrote
    pub file: PathBuf,
    /// A copy of a control host's tls/secrets.key [default: this host's own]
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// `embedded`, `etcd` or the URLs of an existing etcd [default: as in the backup]
    #[arg(long)]
    pub store: Option<String>,
    /// For a state folder that holds no host: this host's name
    #[arg(long)]
    pub name: Option<HostName>,
    /// With --name: where other hosts reach this one
    #[arg(long = "address", value_name = "IP", requires = "name")]
    pub addresses: Vec<IpAddr>,
    /// With --name: the daemon's TCP port
    #[arg(long, default_value_t = DEFAULT_PORT, requires = "name")]
    pub port: u16,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub struct SelfUpgrade {
    /// The new program [default: the one that runs this command]
    pub program: Option<PathBuf>,
    /// Go back to the program that the last upgrade replaced on this host
    #[arg(long, conflicts_with = "program")]
    pub back: bool,
    /// Leave lost hosts with their build for good, and go on even if the control hosts lack a spare
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub how: How,
}
