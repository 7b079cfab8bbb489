//! The grammar of the commands that rest on the simulator.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use drover_model::{HostName, ServiceName, Span};

use super::{How, Vars};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("suppose").required(true).multiple(true))]
pub struct WhatIf {
    /// Rehearse on these specs, not on the cluster; `status.hosts` says where services run
    #[arg(short = 'f', long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// A host or a whole domain dies for good, and its BMCs still answer: host=h1, rack=r1, zone=east
    #[arg(long, value_name = "LEVEL=NAME", group = "suppose")]
    pub lose: Vec<String>,
    /// A host is cut off from all others, or only from a second host
    #[arg(long, value_name = "HOST[,HOST]", group = "suppose")]
    pub cut: Vec<String>,
    /// A service dies where it runs, and cannot start there again
    #[arg(long, value_name = "SERVICE", group = "suppose")]
    pub fail: Vec<ServiceName>,
    /// A fault as `prove` tries it: host=h1 or rack=r1 (with the BMCs), crash=h1, link=h1[,h2], leader, store, fence=ADDRESS, stop=db, drain=h1, rollout=db
    #[arg(long = "fault", value_name = "FAULT", group = "suppose")]
    pub faults: Vec<String>,
    /// These specs are applied
    #[arg(long, value_name = "PATH", group = "suppose")]
    pub apply: Vec<PathBuf>,
    #[command(flatten)]
    pub vars: Vars,
}

#[derive(Args)]
pub struct Prove {
    /// Judge these specs, and not the cluster; `status` says where services run and which hosts vote
    #[arg(short = 'f', long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Try fewer faults, and no random histories
    #[arg(long, value_name = "FAULTS")]
    pub only: Option<Only>,
    /// Stop trying faults and mends after this long
    #[arg(long, value_name = "TIME", default_value = "1m")]
    pub time_limit: Span,
    /// Then run random histories for this long [default: 2s, or none with --only]
    #[arg(long, value_name = "TIME")]
    pub random: Option<Span>,
    /// The seed of the first history
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Write the specs that the mends change to this new file
    #[arg(long, value_name = "FILE")]
    pub mends: Option<PathBuf>,
    /// Also show what was covered kind by kind, and the longest downtimes
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub vars: Vars,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Only {
    /// Those that some service must survive
    Required,
    /// Those, and every single fault
    Singles,
}

#[derive(Args)]
pub struct Drill {
    /// The host, whose own fence device cuts its power
    pub host: HostName,
    #[command(flatten)]
    pub how: How,
}

#[derive(Args)]
pub struct Replay {
    /// The file that `drover report` has made, or one recording out of it
    pub file: PathBuf,
    /// Show only the decisions about hosts and about this service
    #[arg(long)]
    pub service: Option<ServiceName>,
    /// Write a stretch to this new file, as a scenario for the simulator
    #[arg(long, value_name = "FILE")]
    pub scenario: Option<PathBuf>,
    /// Only the stretch of this number [default: all, or for --scenario the last with a fault]
    #[arg(long, value_name = "N")]
    pub stretch: Option<usize>,
}
