//! The commands that list, check and add hosts.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use drover_host::ssh::Destination;
use drover_model::{CheckTopic, HostName, HostState, Role, Span};

use super::{DEFAULT_PORT, word};

#[derive(Subcommand)]
pub enum OnboardingCommand {
    /// List the cluster's hosts
    Ls(HostFilter),
    /// Make members of bare hosts over SSH: check them, install this program, join and start it
    ///
    /// Run it on a control host. A host that fails is left as it was, and holds up no other.
    /// On a host that is already a member it only starts the daemon, if that is not running.
    Add(Adding),
    /// Check that hosts are fit for their role: clock, name, ports, engine, agents and watchdog
    Check(Checking),
    /// Install the packages that `host check` finds missing
    Prepare {
        #[command(flatten)]
        checking: Checking,
        /// Only for these, separated by commas: clock, etcd, engine, resource-agents, fence-agents
        #[arg(long, value_name = "TOPIC", value_delimiter = ',', value_parser = preparable)]
        only: Vec<CheckTopic>,
        #[command(flatten)]
        going: Going,
    },
    /// Show hosts' hardware, system and addresses
    Facts(Subjects),
    /// Show or replace the cluster's own SSH key
    #[command(subcommand)]
    Key(SshKeyCommand),
    /// The far end of an SSH session
    #[command(hide = true, name = "envoy")]
    RemoteHelper,
}

#[derive(Subcommand)]
pub enum SshKeyCommand {
    /// Print the public key, as a line for authorized_keys; the first call makes the key
    Show,
    /// Make a new key, and put it in place of the old one for these users
    ///
    /// If any of them cannot be reached, the old key stays.
    Rotate {
        /// Every login whose ~/.ssh/authorized_keys has the old key
        #[arg(value_name = "USER@ADDRESS")]
        logins: Vec<Destination>,
        #[command(flatten)]
        access: Access,
        #[command(flatten)]
        going: Going,
    },
}

#[derive(Args)]
pub struct HostFilter {
    /// Only names that match this pattern, such as 'db*'
    pub pattern: Option<glob::Pattern>,
    /// Only hosts with this label; may be repeated
    #[arg(long = "label", value_name = "KEY[=VALUE]")]
    pub labels: Vec<String>,
    /// Only hosts that are up, restarting, silent, lost, fencing or fenced; may be repeated
    #[arg(long = "state", value_name = "STATE", value_parser = word::<HostState>)]
    pub states: Vec<HostState>,
    /// Only hosts with the role agent, control or witness; may be repeated
    #[arg(long = "role", value_name = "ROLE", value_parser = word::<Role>)]
    pub roles: Vec<Role>,
}

#[derive(Args)]
pub struct Adding {
    /// Root, or a user who may sudo without a password; or ssh://USER@ADDRESS:PORT, or a name from the SSH config
    #[arg(required = true, value_name = "USER@ADDRESS")]
    pub logins: Vec<Destination>,
    /// agent (runs services), control (also holds the store and may lead) or witness (only that) [default: agent]
    #[arg(long, value_parser = word::<Role>)]
    pub role: Option<Role>,
    /// Its name in the cluster; give one for each host, in order [default: its hostname]
    #[arg(long = "name", value_name = "NAME")]
    pub names: Vec<HostName>,
    /// For a single host: where the others reach it; repeat it for each link [default: where SSH reached it]
    #[arg(long = "address", value_name = "IP")]
    pub addresses: Vec<IpAddr>,
    /// The daemon's TCP port; etcd takes the next two
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..65534))]
    pub port: u16,
    #[command(flatten)]
    pub going: Going,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Args)]
pub struct Checking {
    /// The role to check for [default: the one it has, or else agent]
    #[arg(long, value_parser = word::<Role>)]
    pub role: Option<Role>,
    /// For a host that has not joined: the port that its daemon will take
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..65534))]
    pub port: u16,
    #[command(flatten)]
    pub subjects: Subjects,
}

#[derive(Args)]
pub struct Subjects {
    /// A member's name, or USER@ADDRESS to go over SSH [default: this host]
    #[arg(value_name = "HOST")]
    pub hosts: Vec<String>,
    /// Every member
    #[arg(long, conflicts_with_all = ["hosts", "ssh"])]
    pub all: bool,
    /// Go over SSH also to a HOST without a user, such as a name from the SSH config
    #[arg(long, requires = "hosts")]
    pub ssh: bool,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Args)]
pub struct Access {
    /// Give up on a host after this long
    #[arg(long, value_name = "TIME", default_value = "15m")]
    pub timeout: Span,
    /// An OpenSSH config to use in place of your own
    #[arg(long, value_name = "FILE", help_heading = "SSH options")]
    pub ssh_config: Option<PathBuf>,
    /// Log in with this private key
    #[arg(long, value_name = "FILE", help_heading = "SSH options")]
    pub ssh_key: Option<PathBuf>,
    /// Log in with the key of `drover host key show`
    #[arg(long, conflicts_with = "ssh_key", help_heading = "SSH options")]
    pub cluster_key: bool,
    /// Trust and record the keys of hosts that are not yet known; a changed key is still refused
    #[arg(long, help_heading = "SSH options")]
    pub accept_new_host_keys: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Going {
    /// Show what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Ask no question
    #[arg(short, long)]
    pub yes: bool,
}

fn preparable(text: &str) -> Result<CheckTopic, String> {
    let known = || drover_model::listed(CheckTopic::PREPARED.iter().map(drover_model::word));
    let topic = word(text).ok().filter(|check_topic| CheckTopic::PREPARED.contains(check_topic));
    topic.ok_or_else(|| format!("packages are installed only for {}", known()))
}
