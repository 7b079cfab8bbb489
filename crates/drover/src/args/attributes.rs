//! The grammar of `drover attribute`.

use clap::{Args, Subcommand};
use drover_model::{HostName, Lifetime};

#[derive(Subcommand)]
pub enum AttributeCommand {
    /// List attributes
    Ls {
        /// Only this host's
        host: Option<HostName>,
    },
    /// Give an attribute a value
    Set {
        #[command(flatten)]
        attribute: Attribute,
        /// Any text, such as 100 or -INFINITY
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Remove an attribute
    Unset(Attribute),
}

#[derive(Args)]
pub struct Attribute {
    /// The host that it belongs to
    pub host: HostName,
    /// Its name, as `drover attribute ls` shows it
    pub name: String,
    /// forever, or reboot: until the host reboots or is lost [default: the one that it has, else forever]
    #[arg(long, value_parser = super::word::<Lifetime>)]
    pub lifetime: Option<Lifetime>,
    #[arg(long, hide = true)]
    pub yes: bool,
}
