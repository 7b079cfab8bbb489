//! The grammar of the placement questions, and of the records kept for other systems.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use drover_model::{Amount, HostName, ReservationKey, ServiceName, SizeName, Span};

use super::{Files, How};

#[derive(Subcommand)]
pub enum Question {
    /// Work out where the services would go, or which specs are in conflict; change nothing
    ///
    /// Exits 3 unless every instance has a host.
    Place {
        #[command(flatten)]
        asking: Asking,
        /// Place what fits, by priority, as recovery does
        #[arg(long)]
        partial: bool,
    },
    /// Check that there is room to lose any one host, rack or zone
    ///
    /// Exits 3 if some loss would strand a service. On a cluster it also warns of what else
    /// `drover status` has against a failover, such as fencing and quorum.
    Check {
        #[command(flatten)]
        asking: Asking,
        /// `host`, or a key of the hosts' `location`
        #[arg(long, value_name = "LEVEL", default_value = "host")]
        lose: String,
    },
    /// Say how many more instances of a size would fit
    Capacity {
        #[command(flatten)]
        asking: Asking,
        /// Size specs, by name [default: all of them]
        sizes: Vec<SizeName>,
        /// A size of your own, such as cpu=2,memory=4GiB
        #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = amount)]
        needs: Vec<(String, Amount)>,
        /// Also count with room left to lose one host, rack or zone [default: the cluster's `survive`]
        #[arg(long, value_name = "LEVEL")]
        survive: Option<String>,
    },
    /// Move instances to mend broken rules and even out the load
    ///
    /// It shows the moves and asks first. Each one stops an instance and starts it elsewhere. With
    /// -f it only shows them.
    Rebalance {
        #[command(flatten)]
        asking: Asking,
        /// Move at most this many instances
        #[arg(long, value_name = "N")]
        max_moves: Option<usize>,
        #[command(flatten)]
        how: How,
    },
    /// Look at groups: their members, their hosts, and whether their rules hold
    #[command(subcommand)]
    Group(GroupCommand),
}

#[derive(Subcommand)]
pub enum GroupCommand {
    /// List groups
    Ls(Asking),
    /// Show where each service of a group is, and what breaks its rule
    Show {
        /// The group's name
        name: String,
        #[command(flatten)]
        asking: Asking,
    },
}

#[derive(Args)]
pub struct Asking {
    /// Answer for these specs, not for the cluster; `status.hosts` says where services run
    #[arg(short = 'f', long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Stop searching after this long
    #[arg(long, value_name = "TIME", default_value = "10s")]
    pub time_limit: Span,
    #[command(flatten)]
    pub vars: super::Vars,
}

#[derive(Subcommand)]
pub enum ReservationCommand {
    /// Hold room for the services in some files, all or none; the same key gives the same answer
    Create {
        /// A name of your choice, such as the id of a stack
        key: ReservationKey,
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        how: How,
    },
    /// Find a member another host; members that are not yet confirmed may move to make way
    Replan {
        /// The reservation
        key: ReservationKey,
        /// The machine that needs another host
        member: ServiceName,
        /// The hosts that failed it; they stay excluded
        #[arg(long, value_name = "HOST", value_delimiter = ',', required = true)]
        exclude: Vec<HostName>,
        #[command(flatten)]
        how: How,
    },
    /// Record that members exist where they were planned, so that no replan moves them
    Confirm {
        /// The reservation
        key: ReservationKey,
        /// The machines that exist [default: all of them]
        members: Vec<ServiceName>,
        #[command(flatten)]
        how: How,
    },
    /// Free the room of every member, and remove the groups that came with them
    Release {
        /// The reservation
        key: ReservationKey,
        #[command(flatten)]
        how: How,
    },
    /// List every machine, planned here or not
    Ls,
    /// List the members of one reservation
    Show {
        /// The reservation
        key: ReservationKey,
    },
}

#[derive(Subcommand)]
pub enum ObserveCommand {
    /// An agentless host's capacity or state has changed
    #[command(group = clap::ArgGroup::new("news").required(true).multiple(true))]
    Host {
        /// The host's name
        name: HostName,
        /// The capacities that changed, such as cpu=48,memory=256GiB
        #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = amount, group = "news")]
        capacity: Vec<(String, Amount)>,
        /// A host that is down takes nothing new
        #[arg(long, value_parser = ["up", "down"], group = "news")]
        state: Option<String>,
        #[command(flatten)]
        how: How,
    },
    /// A machine runs on a host, whether or not it was planned there or at all
    Machine {
        /// The machine's name
        name: ServiceName,
        /// Where it runs
        #[arg(long, value_name = "HOST")]
        on: HostName,
        /// Its Size spec [default: as it was]
        #[arg(long)]
        size: Option<SizeName>,
        /// What it takes, such as cpu=2,memory=4GiB [default: as it was]
        #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = amount)]
        needs: Vec<(String, Amount)>,
        #[command(flatten)]
        how: How,
    },
    /// A machine is gone: free its room, and take it out of its groups
    Deleted {
        /// The machine's name
        name: ServiceName,
        #[command(flatten)]
        how: How,
    },
    /// Read an OpenStack cloud's hypervisors, aggregates, flavours and servers, and record them
    ///
    /// It logs in as `openstack` does, with OS_PASSWORD or OS_APPLICATION_CREDENTIAL_SECRET from the
    /// environment. It changes nothing in the cloud.
    Openstack {
        /// The owner of the cloud's specs, and the namespace of its servers
        #[arg(long, default_value = "openstack")]
        name: drover_model::Owner,
        #[command(flatten)]
        how: How,
        #[command(flatten)]
        login: Box<OpenStackLogin>,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "OpenStack options")]
pub struct OpenStackLogin {
    /// Keystone's address
    #[arg(long, env = "OS_AUTH_URL", value_name = "URL")]
    pub auth_url: String,
    /// A user with the role `admin`
    #[arg(long, env = "OS_USERNAME")]
    pub username: Option<String>,
    /// That user's domain
    #[arg(long, env = "OS_USER_DOMAIN_NAME", default_value = "Default", value_name = "NAME")]
    pub user_domain_name: String,
    /// A project in which the user has that role
    #[arg(long, env = "OS_PROJECT_NAME", value_name = "NAME")]
    pub project_name: Option<String>,
    /// That project's domain
    #[arg(long, env = "OS_PROJECT_DOMAIN_NAME", default_value = "Default", value_name = "NAME")]
    pub project_domain_name: String,
    /// That project, by its id
    #[arg(long, env = "OS_PROJECT_ID", value_name = "ID")]
    pub project_id: Option<String>,
    /// An application credential, in place of a user and a project
    #[arg(long, env = "OS_APPLICATION_CREDENTIAL_ID", value_name = "ID")]
    pub application_credential_id: Option<String>,
    /// The region, if the cloud has several
    #[arg(long, env = "OS_REGION_NAME", value_name = "NAME")]
    pub region_name: Option<String>,
    /// Which endpoints to use: public, internal or admin
    #[arg(long, env = "OS_INTERFACE", default_value = "public")]
    pub interface: String,
    /// The CAs to trust, in place of the system's
    #[arg(long, env = "OS_CACERT", value_name = "FILE")]
    pub cacert: Option<std::path::PathBuf>,
}

fn amount(text: &str) -> Result<(String, Amount), String> {
    let (name, amount) = text.split_once('=').ok_or("write NAME=AMOUNT, such as memory=4GiB")?;
    Ok((name.trim().to_owned(), amount.parse()?))
}
