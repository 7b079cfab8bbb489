//! The parts of a service, and what can be asked of each.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, ResourceName, SecretRef, Span, is_default};

/// One thing that a service needs running on its host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Resource {
    pub name: ResourceName,
    #[serde(flatten)]
    pub driver: Driver,
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Check,
    /// Tries on this host before the service fails over. The default is 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Timeouts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    Process(Process),
    Ocf(Ocf),
    Ip(Ip),
    Filesystem(Filesystem),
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

/// How a running resource is watched. Each test given must pass, as well as the driver's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    pub interval: Span,
    pub timeout: Span,
    /// Failures in a row that count as a fault. A resource that is gone counts at once.
    pub failures: u32,
    /// A command that exits 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exec: Option<Vec<String>>,
    /// `host:port` that accepts a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp: Option<String>,
    /// An `http://` URL that answers 2xx or 3xx.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
}

impl Default for Check {
    fn default() -> Self {
        let (interval, timeout) = (Span::seconds(5), Span::seconds(20));
        Self { interval, timeout, failures: 2, exec: None, tcp: None, http: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// Time to start and pass the first check.
    pub start: Span,
    /// Time to stop before its processes are killed.
    pub stop: Span,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { start: Span::seconds(60), stop: Span::seconds(60) }
    }
}

/// Text, or `{secret: NAME/KEY}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Value {
    Text(String),
    Secret { secret: SecretRef },
}

/// A secret's value. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretText(pub String);

impl fmt::Debug for SecretText {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<secret>")
    }
}

/// The values of the secrets that one piece of work refers to.
pub type Secrets = BTreeMap<SecretRef, SecretText>;

impl Value {
    pub fn secret(&self) -> Option<&SecretRef> {
        match self {
            Self::Text(_) => None,
            Self::Secret { secret } => Some(secret),
        }
    }

    /// The text, or else the reference that `secrets` lacks.
    pub fn reveal<'a>(&'a self, secrets: &'a Secrets) -> Result<&'a str, &'a SecretRef> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Secret { secret } => {
                secrets.get(secret).map(|text| text.0.as_str()).ok_or(secret)
            }
        }
    }
}

impl Resource {
    pub fn restarts(&self) -> u32 {
        self.restarts.unwrap_or(2)
    }

    /// Whether it can be running on a host without Drover having started it there.
    pub fn exists_outside(&self) -> bool {
        !matches!(self.driver, Driver::Process(_))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        let values = match &self.driver {
            Driver::Process(process) => Some(&process.env),
            Driver::Ocf(ocf) => Some(&ocf.params),
            Driver::Ip(_) | Driver::Filesystem(_) => None,
        };
        values.into_iter().flat_map(BTreeMap::values).filter_map(Value::secret)
    }
}
