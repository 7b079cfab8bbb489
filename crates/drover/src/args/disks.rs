//! The grammar of `drover disk`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use drover_model::{Amount, DiskFilter, DiskHealth, HostName, Light};

use super::{How, word};

#[derive(Subcommand)]
pub enum DiskCommand {
    /// List disks, and why each is unavailable
    Ls {
        /// Only this host's; may be repeated
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<HostName>,
        /// Look now; a host otherwise keeps its inventory for half an hour
        #[arg(long)]
        refresh: bool,
        #[command(flatten)]
        filter: DiskChoice,
    },
    /// Wipe a disk that nothing uses, and retire it until it is released
    ///
    /// Just before it writes, the host makes sure that it is the disk you were shown, and unused.
    Zap(OnDisk),
    /// Make a retired disk available again
    Release(OnDisk),
    /// Switch the light of a disk's slot, through ledctl
    Light {
        /// ident or fault
        #[arg(value_parser = word::<Light>)]
        light: Light,
        /// What it is to be
        #[arg(value_parser = ["on", "off"])]
        state: String,
        #[command(flatten)]
        on: OnDisk,
    },
}

#[derive(Args)]
pub struct OnDisk {
    /// The host that has it
    pub host: HostName,
    /// Its id, or its path there
    pub disk: String,
    #[command(flatten)]
    pub how: How,
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct DiskChoice {
    /// Only the disk at this path; may be repeated
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only the disk with this id; may be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// At least this large, such as 500GB
    #[arg(long, value_name = "SIZE")]
    min_size: Option<Amount>,
    /// At most this large
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Amount>,
    /// A part of the model's name, in any case
    #[arg(long, value_name = "TEXT")]
    model: Option<String>,
    /// A part of the vendor's name, in any case
    #[arg(long, value_name = "TEXT")]
    vendor: Option<String>,
    /// Only spinning disks, or with `false` only the others
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    rotational: Option<bool>,
    /// good, failing or unknown
    #[arg(long, value_parser = word::<DiskHealth>)]
    health: Option<DiskHealth>,
    /// Only those that are free for the taking, or with `false` only the others
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    available: Option<bool>,
}

impl From<DiskChoice> for DiskFilter {
    fn from(choice: DiskChoice) -> Self {
        let DiskChoice {
            paths,
            ids,
            min_size,
            max_size,
            model,
            vendor,
            rotational,
            health,
            available,
        } = choice;
        Self { paths, ids, min_size, max_size, model, vendor, rotational, health, available }
    }
}
