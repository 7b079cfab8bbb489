//! The grammar of `import` and `iallocator`.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
pub enum Peer {
    Pacemaker,
    Patroni,
    Opensvc,
    Cephadm,
    Ganeti,
    Valet,
}

fn parameter(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write it like NAME=VALUE".into())
}

#[derive(Args)]
pub struct Import {
    /// The tool whose files they are
    pub from: Peer,
    /// A CIB, Patroni's files, OpenSVC's service files, cephadm's specs, an htools dump, or Heat templates; `-` is stdin
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    /// Exit 3 if anything could not be honoured
    #[arg(long)]
    pub strict: bool,
    /// List every note, and not only the serious ones and the first of the others
    #[arg(long)]
    pub all_notes: bool,
    /// A Heat parameter, or the value of an OpenSVC reference; may be repeated
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parameter)]
    pub parameters: Vec<(String, String)>,
}

#[derive(Parser)]
pub struct Allocator {
    /// The request, as Ganeti writes it; `-` is stdin
    pub file: PathBuf,
    /// Take the cluster from this htools dump instead
    #[arg(short = 't', long, value_name = "FILE")]
    pub text_data: Option<PathBuf>,
    /// Allocate even where the loss of a node could then not be survived
    #[arg(long)]
    pub no_capacity_checks: bool,
    /// Heed only memory and disk space
    #[arg(long)]
    pub ignore_soft_errors: bool,
    /// Accepted for hail's sake. Drover never goes by measured load
    #[arg(long)]
    pub ignore_dynu: bool,
}
