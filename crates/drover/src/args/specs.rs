//! The grammar of the commands that read spec files.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use drover_model::Owner;

#[derive(Args)]
pub struct Files {
    /// A YAML or JSON file, a folder of them, or `-` for stdin; may be repeated
    #[arg(short = 'f', long = "file", value_name = "PATH", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub vars: Vars,
}

#[derive(Args, Default)]
pub struct Vars {
    /// Fill in ${var.NAME} in the files; may be repeated, and wins over --var-file
    #[arg(long = "var", value_name = "NAME=VALUE")]
    pub assignments: Vec<String>,
    /// A YAML mapping of variables; may be repeated, and a later one wins
    #[arg(long = "var-file", value_name = "PATH")]
    pub var_files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Owning {
    /// Record the specs as this owner's, such as a repository's name; another owner's are refused
    #[arg(long, value_name = "NAME")]
    pub owner: Option<Owner>,
    /// Also delete the specs that this owner applied before and no longer gives; data stays
    #[arg(long, requires = "owner")]
    pub prune: bool,
    /// Make another owner's specs this one's
    #[arg(long, requires = "owner")]
    pub take_over: bool,
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// List the secrets with their keys and the services that use them; never their values
    Ls(super::Within),
}
