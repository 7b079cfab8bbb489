//! A host's facts, what its cluster needs of it, and the result of comparing the two.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Host, HostName, Peer, Program, Role, Specs};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostFacts {
    pub hostname: String,
    pub os: String,
    pub kernel: String,
    pub arch: String,
    pub vendor: String,
    pub model: String,
    pub cpu_model: String,
    pub cpus: u64,
    pub memory_bytes: u64,
    pub uptime_seconds: u64,
    /// Whether systemd is its service manager.
    pub systemd: bool,
    /// Drover's version.
    pub version: String,
    pub interfaces: BTreeMap<String, Vec<IpAddr>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostNeeds {
    pub name: HostName,
    pub role: Role,
    /// The member that has this name, if one has.
    pub member: Option<Peer>,
    /// Where it will have to listen. Empty for a host that has joined.
    pub listen: Vec<SocketAddr>,
    /// The control hosts other than itself.
    pub controls: Vec<Peer>,
    /// It runs a member of the managed etcd.
    pub etcd: bool,
    pub programs: BTreeSet<Program>,
    pub fence_agents: BTreeSet<String>,
    pub watchdog: Option<PathBuf>,
    /// Its spec has some way to fence it.
    pub fenced: bool,
}

impl HostNeeds {
    /// The needs that every cluster has of a host in this role.
    pub fn new(name: HostName, role: Role) -> Self {
        Self {
            name,
            role,
            member: None,
            listen: Vec::new(),
            controls: Vec::new(),
            etcd: role.votes(),
            programs: BTreeSet::new(),
            fence_agents: BTreeSet::new(),
            watchdog: None,
            fenced: false,
        }
    }

    pub fn under(mut self, specs: &Specs) -> Self {
        let own = specs.hosts.get(&self.name);
        self.watchdog = own.and_then(Host::watchdog).map(|watchdog| watchdog.device.clone());
        self.fenced = own.is_some_and(|host| !host.fence.is_empty());
        if self.role != Role::Witness {
            let needed =
                specs.own_services().flat_map(|service| Program::needed_by(&service.resources));
            self.programs = needed.collect();
        }
        if self.role.votes() {
            self.fence_agents = specs.fence_devices().map(|device| device.agent.clone()).collect();
        }
        self
    }
}

/// A request to check a host, and first to install what it lacks under some topics.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkup {
    pub needs: HostNeeds,
    /// The asker's clock.
    #[schemars(with = "crate::Time")]
    pub sent: Timestamp,
    #[serde(default)]
    pub prepare: Vec<CheckTopic>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CheckupResult {
    pub findings: Vec<HostFinding>,
    /// Those that were installed, or in a dry run would be.
    pub packages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckTopic {
    Clock,
    Name,
    Ports,
    Etcd,
    Engine,
    ResourceAgents,
    FenceAgents,
    Programs,
    Watchdog,
}

impl CheckTopic {
    /// The topics that installing a package can fix.
    pub const PREPARED: [Self; 5] =
        [Self::Clock, Self::Etcd, Self::Engine, Self::ResourceAgents, Self::FenceAgents];
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckGrade {
    Ok,
    /// The host can serve, but not in every way.
    Warn,
    /// The host cannot serve in its role.
    Fail,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostFinding {
    pub topic: CheckTopic,
    pub grade: CheckGrade,
    pub text: String,
    /// Empty when all is well.
    pub remedy: String,
    /// `host prepare` has a package for it.
    pub preparable: bool,
}
