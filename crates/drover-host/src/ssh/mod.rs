//! Reaches hosts through the system's `ssh`, so that the operator's config, agent and jump hosts work.
//!
//! Invariants: a host's key is always verified, whatever the config says. Remote command lines are
//! constants, and all that varies goes through stdin.

mod key;
mod trouble;
mod visit;

use std::fmt;
use std::path::PathBuf;
use std::process::Stdio;
use std::str::FromStr;

use drover_model::{Error, ErrorKind, printable};
use tokio::process::{Child, Command};

pub use self::key::{KeyEdit, KeyFile, KeyPair};
pub use self::visit::{MARK, Parcel, Visit};

const OPTIONS: [&str; 8] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=10",
    // Enough to tell the failures apart.
    "LogLevel=ERROR",
    // A shared connection may have been made without verifying the host.
    "ControlPath=none",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
];

/// `USER@ADDRESS`, an `ssh://` URL, or a name from the SSH config. It cannot pass for an option.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination(String);

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:%[]".contains(c);
        let is_sound =
            |part: &str| !part.is_empty() && !part.starts_with('-') && part.chars().all(is_plain);
        if text.trim_start_matches("ssh://").split('@').all(is_sound) {
            Ok(Self(text.to_owned()))
        } else {
            Err(format!(
                "`{}` is no SSH destination: write USER@ADDRESS or ssh://USER@ADDRESS:PORT",
                printable(text)
            ))
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// How to log in.
#[derive(Clone, Default)]
pub struct Ssh {
    pub config: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Trusts the key of a host that is not yet known. A changed key is refused all the same.
    pub accept_new: bool,
}

impl Ssh {
    /// Runs a script under `sh`, with pipes for all three of its streams.
    fn spawn(&self, to: &Destination, script: &str) -> Result<Child, Error> {
        let mut command = Command::new("ssh");
        let checking = if self.accept_new { "accept-new" } else { "yes" };
        command.arg("-T").args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["-o", &format!("StrictHostKeyChecking={checking}")]);
        if let Some(config) = &self.config {
            command.arg("-F").arg(config);
        }
        if let Some(key) = &self.key {
            command.args(["-o", "IdentitiesOnly=yes", "-i"]).arg(key);
        }
        command.args(["--", &to.0, &format!("sh -c {}", quoted(script))]).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().map_err(|error| cannot_run("ssh", &error))
    }
}

fn cannot_run(program: &str, error: &std::io::Error) -> Error {
    ErrorKind::Failed
        .because(format!("cannot run {program}: {error}"))
        .help("install OpenSSH's client on this host")
}

/// One word for any login shell. It is a single line, since csh ends a quote at a line's end.
fn quoted(script: &str) -> String {
    format!("'{}'", script.replace('\n', " ").replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_neither_an_option_nor_shell_text() {
        for good in ["h2", "root@192.0.2.2", "a.b@2001:db8::2", "ssh://me@[2001:db8::2]:2222"] {
            assert_eq!(good.parse::<Destination>().unwrap().to_string(), good);
        }
        for bad in ["", "-v", "root@-v", "ssh://-v", "root@", "a b", "a;b", "$(a)@b", "a\nb"] {
            assert!(bad.parse::<Destination>().is_err(), "{bad}");
        }
    }
}
