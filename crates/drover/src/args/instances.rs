//! The grammar of the commands that look into running instances.

use clap::{Args, Subcommand};
use drover_model::{HostName, ResourceName, ServiceName};
use jiff::Timestamp;

use super::{OnService, Within, times};

#[derive(Args)]
pub struct LogArgs {
    /// `name` or `namespace/name`
    pub service: ServiceName,
    /// Read this host's logs, also if the service has left it
    #[arg(long)]
    pub host: Option<HostName>,
    /// Also read the last three hosts on which each instance ran before
    #[arg(short, long, alias = "previous", conflicts_with = "host")]
    pub earlier: bool,
    /// How many of each log's last lines to show
    #[arg(short = 'n', long, default_value_t = 100)]
    pub lines: usize,
    /// Show all from this time on: 10m, 14:30, or "2027-03-01 14:30"
    #[arg(long, value_name = "TIME", value_parser = times::since, conflicts_with = "lines")]
    pub since: Option<Timestamp>,
    /// Begin each line with when it was written, to about a quarter of a second
    #[arg(short, long)]
    pub timestamps: bool,
    /// Keep printing, and follow the service when it moves
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(Args)]
pub struct ExecArgs {
    /// `name` or `namespace/name`
    pub service: ServiceName,
    /// In the instance of this number [default: the primary, or else the first that runs]
    #[arg(long, value_name = "N")]
    pub instance: Option<u32>,
    /// In the instance on this host
    #[arg(long)]
    pub host: Option<HostName>,
    /// As this resource [default: the last process, script or container, or else the last task]
    #[arg(long, value_name = "NAME")]
    pub resource: Option<ResourceName>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct TopArgs {
    /// Only this service's
    pub service: Option<ServiceName>,
    /// Only those on this host
    #[arg(long)]
    pub host: Option<HostName>,
    /// Measure again and again
    #[arg(short, long)]
    pub watch: bool,
    #[command(flatten)]
    pub within: Within,
}

#[derive(Args)]
pub struct IncidentArgs {
    /// Only this service's, each with where its time went
    pub service: Option<ServiceName>,
    /// Only those that were not over by this time: 7d, 14:30, or 2027-03-01
    #[arg(long, value_name = "TIME", value_parser = times::since)]
    pub since: Option<Timestamp>,
    /// Only those that are not over
    #[arg(long)]
    pub open: bool,
}

#[derive(Subcommand)]
pub enum TaskCommand {
    /// Run a scheduled task now, wait for its end, and fail if it does
    ///
    /// If a run is under way, it waits for that one.
    Run {
        #[command(flatten)]
        on: OnService,
        /// The task, if the service has several
        #[arg(long, value_name = "NAME")]
        resource: Option<ResourceName>,
        /// Only in the instance of this number
        #[arg(long, value_name = "N")]
        instance: Option<u32>,
    },
    /// List a service's last scheduled runs, oldest first; each host keeps 50 of each task
    History {
        /// `name` or `namespace/name`
        service: ServiceName,
    },
}
