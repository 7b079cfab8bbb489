//! The kinds of resource, and what the rest of Drover must know about each.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, HostName, Resource, Value, is_default, rewrite_path};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    Process(Process),
    Ocf(Ocf),
    Ip(Ip),
    Filesystem(Filesystem),
}

impl Driver {
    /// Its keys in a spec, and the values under them that may name a Secret or a Config.
    pub fn values(&self) -> Option<([&'static str; 2], &BTreeMap<String, Value>)> {
        match self {
            Self::Process(process) => Some((["process", "env"], &process.env)),
            Self::Ocf(ocf) => Some((["ocf", "params"], &ocf.params)),
            Self::Ip(_) | Self::Filesystem(_) => None,
        }
    }

    pub fn values_mut(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        match self {
            Self::Process(process) => Some(&mut process.env),
            Self::Ocf(ocf) => Some(&mut ocf.params),
            Self::Ip(_) | Self::Filesystem(_) => None,
        }
    }

    /// Visits each text, other than its `values`, that may hold a reference such as `{host}`.
    pub(crate) fn rewrite(&mut self, change: &impl Fn(&mut String)) {
        match self {
            Self::Process(process) => {
                process.command.iter_mut().chain(&mut process.user).for_each(change);
                process.dir.iter_mut().for_each(|dir| rewrite_path(dir, change));
            }
            Self::Filesystem(filesystem) => {
                change(&mut filesystem.device);
                rewrite_path(&mut filesystem.mount, change);
            }
            Self::Ocf(_) | Self::Ip(_) => {}
        }
    }

    /// Whether it can be running on a host without Drover having started it there.
    pub fn exists_outside(&self) -> bool {
        !matches!(self, Self::Process(_))
    }

    /// Whether it can take in changed files without a restart.
    pub fn reloads(&self) -> bool {
        match self {
            Self::Process(process) => process.reload_signal.is_some(),
            Self::Ocf(ocf) => !ocf.reloadable.is_empty(),
            Self::Ip(_) | Self::Filesystem(_) => false,
        }
    }

    /// Where the data lies that it creates when it is provisioned, if it creates any.
    pub fn storage(&self) -> Option<Storage> {
        None
    }

    /// Whether it copies data to the service's other hosts.
    pub fn replicates(&self) -> bool {
        false
    }

    /// Tells one that replicates where those hosts are, just before it goes into an order.
    pub fn address_peers(&mut self, _peers: impl Fn() -> Vec<(HostName, IpAddr)>) {}
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Local,
    Shared,
}

/// Something that must be installed on a host for a resource to start there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Ocf(String),
    Command(String),
}

impl Program {
    /// What these resources need. A command may lie on a file system that they mount first.
    pub fn needed_by(resources: &[Resource]) -> impl Iterator<Item = Self> {
        let mut mounted = false;
        resources.iter().filter_map(move |resource| {
            let program = match &resource.driver {
                Driver::Ocf(ocf) => Some(Self::Ocf(ocf.agent.clone())),
                Driver::Process(Process { command, env, .. }) => command
                    .first()
                    .filter(|it| {
                        it.starts_with('/') || !(it.contains('/') || env.contains_key("PATH"))
                    })
                    .filter(|it| !(mounted && it.starts_with('/')))
                    .cloned()
                    .map(Self::Command),
                Driver::Ip(_) | Driver::Filesystem(_) => None,
            };
            mounted |= matches!(resource.driver, Driver::Filesystem(_) | Driver::Ocf(_));
            program
        })
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ocf(agent) => write!(out, "the agent {agent}"),
            Self::Command(program) => write!(out, "the program {program}"),
        }
    }
}

/// A program that stays in the foreground.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Process {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Value>,
    /// The default is the daemon's own user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The working folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_signal: StopSignal,
    /// Makes it read its `files` again. Without it, a change to them restarts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload_signal: Option<StopSignal>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: LogLimits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum StopSignal {
    #[default]
    Term,
    Int,
    Quit,
    Hup,
    Usr1,
    Usr2,
    Winch,
    Kill,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogLimits {
    /// The size at which the log is rotated.
    pub size: Amount,
    /// How many rotated files stay.
    pub keep: u32,
}

impl Default for LogLimits {
    fn default() -> Self {
        Self { size: Amount::whole(10 << 20), keep: 3 }
    }
}

/// An OCF resource agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ocf {
    /// `provider:type`, such as `heartbeat:pgsql`.
    #[serde(deserialize_with = "without_class")]
    pub agent: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, Value>,
    /// The `params` whose change needs only the agent's reload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reloadable: Vec<String>,
    /// A move uses the agent's `migrate_to` and `migrate_from`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub migrate: bool,
}

/// Pacemaker writes `ocf:provider:type`. Both spellings must compare equal.
fn without_class<'de, D: serde::Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let agent = String::deserialize(input)?;
    Ok(match agent.strip_prefix("ocf:") {
        Some(rest) if rest.matches(':').count() == 1 => rest.to_owned(),
        _ => agent,
    })
}

/// A floating IPv4 or IPv6 address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ip {
    /// The address and its prefix length, such as `192.0.2.50/24`.
    #[schemars(schema_with = "crate::schema::address")]
    pub address: ipnet::IpNet,
    /// The default is the interface that is already on that network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
}

/// A mounted file system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filesystem {
    /// A block device, `UUID=...` or `LABEL=...`.
    pub device: String,
    pub mount: PathBuf,
    #[serde(rename = "type")]
    pub kind: String,
    /// Mount options, such as `noatime`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Vec<String>,
    /// Whether to check the file system before mounting it. The default is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fsck: Option<bool>,
}
