//! The grammar of `drover ceph`.

use clap::{Args, Subcommand};

use super::How;

#[derive(Args)]
#[command(mut_args(|arg| arg.global(true).help_heading("Job options")))]
pub struct Ceph {
    #[command(flatten)]
    pub how: How,
    #[command(subcommand)]
    pub command: CephCommand,
}

#[derive(Subcommand)]
pub enum CephCommand {
    #[command(flatten)]
    Request(drover_ceph::Request),
    #[command(flatten)]
    Internal(drover_ceph::Internal),
}
