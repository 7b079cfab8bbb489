//! Checks of a host's own health: its network, its storage, or whatever a command tests.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CheckName, HostName, Span, Specs, is_default};

/// A test that a host runs on itself. Services leave a host that fails more of these than another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostCheck {
    /// A Host's check replaces the Cluster's check of the same name.
    pub name: CheckName,
    #[serde(flatten)]
    pub test: HostTest,
    /// The time between runs. The default is 5s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
    /// Time for one run. The default is `interval`, which is also the limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// How many runs in a row change the verdict, either way. The default is 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<u32>,
    /// A failure is only a finding of `doctor`, and moves no service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advisory: bool,
    /// What `doctor` says to do about a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remedy: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostTest {
    /// Addresses, such as a gateway's. It passes if one of them answers a ping.
    Ping(#[schemars(with = "Vec<crate::schema::BareAddress>")] Vec<IpAddr>),
    /// A block device, file or folder. It passes if that can be read.
    Path(PathBuf),
    /// A program and its arguments, run as the daemon's user. It passes on exit code 0.
    Command(Vec<String>),
}

impl HostCheck {
    pub fn interval(&self) -> Duration {
        self.interval.unwrap_or(Span::seconds(5)).0
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(self.interval(), |timeout| timeout.0)
    }

    pub fn threshold(&self) -> u32 {
        self.threshold.unwrap_or(3)
    }
}

/// A check that a host fails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedCheck {
    /// How the run that decided it failed.
    pub why: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub advisory: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remedy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct FailedChecks(pub BTreeMap<CheckName, FailedCheck>);

impl FailedChecks {
    /// The checks that make the host sick, which are all but the advisory ones.
    pub fn serious(&self) -> impl Iterator<Item = &CheckName> {
        self.0.iter().filter(|(_, failed)| !failed.advisory).map(|(name, _)| name)
    }

    /// The number by which hosts are compared. It is 0 for a healthy one.
    pub fn sickness(&self) -> usize {
        self.serious().count()
    }
}

impl Specs {
    /// The host's own checks, and those of the Cluster that it does not replace.
    pub fn checks_of(&self, host: &HostName) -> impl Iterator<Item = &HostCheck> {
        let own = self.hosts.get(host).map_or(&[][..], |host| &host.checks);
        let is_inherited = |check: &&HostCheck| own.iter().all(|other| other.name != check.name);
        own.iter().chain(self.cluster.checks.iter().filter(is_inherited))
    }
}
