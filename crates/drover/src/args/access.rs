//! The grammar of tokens, contexts and the commands that describe Drover itself.

use std::path::PathBuf;

use clap::Subcommand;
use drover_model::{Access, HostName, Namespace, Span};

use super::word;

fn role(text: &str) -> Result<(Access, Option<Namespace>), String> {
    let (role, namespace) =
        text.split_once(':').map_or((text, None), |(role, text)| (role, Some(text)));
    Ok((word(role)?, namespace.map(str::parse).transpose()?))
}

#[derive(Subcommand)]
pub enum Remoting {
    /// Print a link that signs in to the dashboard once, and open it if there is a desktop
    Ui {
        /// The most that the session may do: viewer, operator or admin
        #[arg(long, default_value = "admin", value_parser = word::<Access>)]
        role: Access,
    },
    /// Make, list and revoke the tokens of the HTTP API
    #[command(subcommand)]
    Access(AccessCommand),
    /// List who asked for each change, and who was refused
    Audit {
        /// Only what this host was asked; may be repeated
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<HostName>,
        /// Only the latest so many
        #[arg(short = 'n', long, default_value = "100")]
        lines: usize,
    },
    /// Name the clusters that this machine reaches over the network
    #[command(subcommand)]
    Context(ContextCommand),
    /// Sign in to a cluster through its identity provider, in a browser
    ///
    /// The first time, give --servers and --pin, which `drover access pin` prints on a control host.
    Login {
        /// The context to store the token in [default: the one in use]
        name: Option<String>,
        /// The cluster's control hosts, as HOST:PORT, separated by commas
        #[arg(long, value_delimiter = ',', requires_all = ["pin", "name"])]
        servers: Vec<String>,
        /// The digest of its CA
        #[arg(long, requires = "servers")]
        pin: Option<String>,
        /// The provider must allow the redirect to http://127.0.0.1:PORT/
        #[arg(long, default_value_t = 7429)]
        port: u16,
    },
}

#[derive(Subcommand)]
pub enum AccessCommand {
    /// Print a new token; it is stored only as a digest
    Grant {
        /// What jobs and the audit trail call its holder
        name: String,
        /// viewer, operator or admin: alone for the whole cluster, or like operator:shop for a namespace
        #[arg(required = true, value_parser = role, value_name = "ROLE[:NAMESPACE]")]
        roles: Vec<(Access, Option<Namespace>)>,
        /// When it expires
        #[arg(long, value_name = "TIME", default_value = "30d")]
        valid_for: Span,
        /// The account as which a namespace's admin may run processes
        #[arg(long, value_name = "ACCOUNT")]
        user: Option<String>,
        /// Let a namespace's admin write any service, and so become root on the hosts
        #[arg(long)]
        root: bool,
        #[arg(long, hide = true)]
        yes: bool,
    },
    /// List the tokens
    Ls,
    /// End a token, and the dashboard sessions that came from it
    Revoke {
        /// The token's name
        name: String,
        #[arg(long, hide = true)]
        yes: bool,
    },
    /// Print the command with which people sign in: the control hosts, and the digest of the CA
    Pin,
    /// Show as whom commands run
    Whoami,
}

#[derive(Subcommand)]
pub enum ContextCommand {
    /// Store a cluster's addresses, with a token from stdin; the first becomes the default
    Add {
        /// What to call it
        name: String,
        /// Its control hosts, as HOST:PORT, separated by commas
        #[arg(long, required = true, value_delimiter = ',')]
        servers: Vec<String>,
        /// The digest of its CA, as `access grant` prints it
        #[arg(long)]
        pin: String,
    },
    /// Make a context the default, on a machine that is no host itself
    Use {
        /// The context
        name: String,
    },
    /// List the contexts
    Ls,
    /// Forget a context
    Rm {
        /// The context
        name: String,
    },
}

#[derive(Subcommand)]
pub enum Describing {
    /// Describe a kind of spec, or one of its keys
    Explain {
        /// Such as service, or service.placement.hosts [default: list the kinds]
        key: Option<String>,
    },
    /// Print a description of Drover for another program
    Schema {
        /// specs: a JSON Schema, for editors; api: OpenAPI; manual: the reference, in Markdown
        #[arg(default_value = "specs", value_parser = ["specs", "api", "manual"])]
        of: String,
    },
    /// Print the script that completes commands and names in a shell
    Completions {
        /// The shell
        #[arg(value_parser = ["bash", "zsh", "fish"])]
        shell: String,
    },
    /// Write a man page for each command
    Man {
        /// Where to put them
        folder: PathBuf,
    },
}
