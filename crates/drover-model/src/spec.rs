//! What an operator declares.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amount, Attributes, Config, ConfigName, Discovery, Group, GroupName, Hook, HookName, HostCheck,
    HostName, Oidc, OnFailure, PlacementSettings, Pool, PoolName, Role, Secret, SecretName,
    SecretRef, Secrets, Service, ServiceName, SharedMap, Size, SizeName, Span, Value, Volume,
    VolumeName, Window, is_default,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
pub enum Spec {
    Cluster(Cluster),
    Host(Host),
    Service(Service),
    Secret(Secret),
    Group(Group),
    Size(Size),
    Config(Config),
    Pool(Pool),
    Volume(Volume),
    Hook(Hook),
}

/// Which spec is meant, written as `service/db`.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case", tag = "kind", content = "name", deny_unknown_fields)]
pub enum SpecId {
    Cluster,
    Host(HostName),
    Service(ServiceName),
    Secret(SecretName),
    Group(GroupName),
    Size(SizeName),
    Config(ConfigName),
    Pool(PoolName),
    Volume(VolumeName),
    Hook(HookName),
}

pub type Labels = BTreeMap<String, String>;
pub type Amounts = BTreeMap<String, Amount>;

/// Settings for the whole cluster. A key left out keeps its default, or what `init` was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// Shown in the dashboard, and given to hooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Silence after which a host is lost. The default is 3s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_after: Option<Span>,
    /// How long a leased service outlives its host's last acknowledged heartbeat.
    /// The default is three times `fail_after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Span>,
    /// How long a host's daemon may be away before the host falls silent. The default is 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_grace: Option<Span>,
    /// How long to fence nobody when most hosts vanish at once. The default is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_for: Option<Span>,
    /// How long a service avoids a host on which it failed. The default is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Span>,
    /// How long to wait for the other hosts after all have been off. The default is 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejoin_grace: Option<Span>,
    /// The most resources that one host starts at once. The default is 32, not counting
    /// failovers, or starts that have taken over 2s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<u32>,
    /// What a host runs for `on_failure: reboot` and `drover host reboot`.
    #[serde(skip_serializing_if = "is_default")]
    pub reboot_command: Vec<String>,
    /// What a host runs for `on_failure: crash`.
    #[serde(skip_serializing_if = "is_default")]
    pub crash_command: Vec<String>,
    /// How often each fence device is probed, or `0s` for never. The default is 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence_probe: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub after_fence: AfterFence,
    #[serde(skip_serializing_if = "is_default")]
    pub placement: Box<PlacementSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<Box<BackupSchedule>>,
    #[serde(skip_serializing_if = "is_default")]
    pub discovery: Discovery,
    /// What every host but a witness tests on itself.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<HostCheck>,
    /// When Drover may move a healthy service by itself. The default is always. Failures never wait.
    #[serde(skip_serializing_if = "is_default")]
    pub maintenance_windows: Vec<Window>,
    /// How long the record of an incident is kept. The default is 90d.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_incidents: Option<Span>,
    /// Lets people sign in through an OpenID Connect provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Box<Oidc>>,
}

/// Each control host writes backups to a folder of its own machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BackupSchedule {
    /// Where they are written.
    pub folder: PathBuf,
    /// The time between backups.
    pub every: Span,
    /// How many of each host's backups are kept. The default is 7.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<u32>,
}

/// What becomes of a host that a fence agent switched off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AfterFence {
    #[default]
    PowerOn,
    StayOff,
}

impl Cluster {
    pub fn fail_after(&self) -> Duration {
        self.fail_after.unwrap_or(Span::seconds(3)).0
    }

    pub fn lease(&self) -> Duration {
        self.lease.map_or(self.fail_after() * 3, |lease| lease.0.max(self.fail_after()))
    }

    pub fn restart_grace(&self) -> Duration {
        self.restart_grace.unwrap_or(Span::seconds(60)).0
    }

    pub fn hold_for(&self) -> Duration {
        self.hold_for.unwrap_or(Span::seconds(600)).0
    }

    pub fn rejoin_grace(&self) -> Duration {
        self.rejoin_grace.unwrap_or(Span::seconds(60)).0
    }

    pub fn fence_probe(&self) -> Duration {
        self.fence_probe.unwrap_or(Span::seconds(3600)).0
    }

    pub fn keep_incidents(&self) -> Duration {
        self.keep_incidents.unwrap_or(Span::seconds(90 * 86_400)).0
    }

    pub fn command_for(&self, policy: OnFailure) -> Option<&Vec<String>> {
        match policy {
            OnFailure::Reboot => Some(&self.reboot_command),
            OnFailure::Crash => Some(&self.crash_command),
            OnFailure::Failover | OnFailure::Freeze => None,
        }
    }

    pub fn retry_after(&self) -> Duration {
        self.retry_after.unwrap_or(Span::seconds(600)).0
    }
}

/// A host's description. Its address and role are those that it joined with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Host {
    /// The name with which it joined.
    pub name: HostName,
    /// Matched by a service's `placement.labels`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// The attributes that it starts with. They count until the first write of any attribute there stores them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initial_attributes: Attributes,
    /// Its domains, such as `{zone: east, rack: r1}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Labels,
    /// Any names. `cpu` and `memory` default to what the host has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capacity: Amounts,
    /// What is kept back from services.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: Amounts,
    /// How many times over the rest of each capacity may be given out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overcommit: Amounts,
    /// It runs no agent. Drover only plans the machines that another system runs on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agentless: bool,
    /// For an agentless host: it takes nothing new.
    #[serde(default, skip_serializing_if = "is_default")]
    pub down: bool,
    /// Ways to prove that the host is off, tried in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fence: Vec<FenceMethod>,
    /// What it tests on itself, besides the Cluster's `checks`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<HostCheck>,
    /// The only disks that Drover may touch. The default is all but loop devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disks: Option<Vec<PathBuf>>,
    /// How it stands now, for the commands that read files alone. `apply` ignores it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: HostStanding,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum FenceMethod {
    Device(FenceDevice),
    /// Every outlet must be off at once.
    All {
        /// The outlets, which must all be off at once.
        all: Vec<FenceDevice>,
    },
    Watchdog {
        /// The host resets itself once its lease has ended.
        watchdog: Watchdog,
    },
}

/// One outlet, switched by a standard fence agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FenceDevice {
    /// A program's name, such as `fence_ipmilan`, or its absolute path.
    pub agent: String,
    /// The agent's options.
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, Value>,
    /// Time to switch and verify. The default is 2m, or 5m for `fence_sbd` and 15m for a cloud,
    /// and the waits that `params` ask for on top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// Whether `status` must confirm an `off`. Set it to false for an agent without `status`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<bool>,
    /// The domains that it fails with, such as `{rack: r1}`, `{switch: s1}` or `{host: h1}`. Only `prove` and `what-if` read this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Watchdog {
    /// Such as `/dev/watchdog`.
    pub device: PathBuf,
    /// Whole seconds without food after which the device resets the host.
    #[serde(default = "Watchdog::default_timeout")]
    pub timeout: Span,
}

impl Watchdog {
    fn default_timeout() -> Span {
        Span::seconds(5)
    }
}

impl FenceDevice {
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.params.values().filter_map(Value::secret)
    }
}

impl FenceMethod {
    pub fn devices(&self) -> &[FenceDevice] {
        match self {
            Self::Device(device) => std::slice::from_ref(device),
            Self::All { all } => all,
            Self::Watchdog { .. } => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostStanding {
    /// It is not up.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: bool,
    /// The role with which it has joined. If no host votes, the control hosts are taken to be elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
}

impl Host {
    /// A spec that says nothing about the host.
    pub fn named(name: HostName) -> Self {
        Self {
            name,
            status: HostStanding::default(),
            labels: Labels::new(),
            initial_attributes: Attributes::default(),
            location: Labels::new(),
            capacity: Amounts::new(),
            reserved: Amounts::new(),
            overcommit: Amounts::new(),
            agentless: false,
            down: false,
            fence: Vec::new(),
            checks: Vec::new(),
            disks: None,
        }
    }

    pub fn watchdog(&self) -> Option<&Watchdog> {
        self.fence.iter().find_map(|method| match method {
            FenceMethod::Watchdog { watchdog } => Some(watchdog),
            _ => None,
        })
    }
}

impl Spec {
    /// A version that changes with the spec. A Secret's version reveals nothing of its values.
    pub fn version(&self) -> String {
        let content = match self {
            Self::Secret(secret) => {
                serde_json::to_vec(&(secret.data.keys().collect::<Vec<_>>(), &secret.versions))
            }
            other => serde_json::to_vec(other),
        };
        format!("{:016x}", crate::digest(&content.unwrap_or_default()))
    }

    pub fn id(&self) -> SpecId {
        match self {
            Self::Cluster(_) => SpecId::Cluster,
            Self::Host(host) => SpecId::Host(host.name.clone()),
            Self::Service(service) => SpecId::Service(service.name.clone()),
            Self::Group(group) => SpecId::Group(group.name.clone()),
            Self::Size(size) => SpecId::Size(size.name.clone()),
            Self::Config(config) => SpecId::Config(config.name.clone()),
            Self::Pool(pool) => SpecId::Pool(pool.name.clone()),
            Self::Hook(hook) => SpecId::Hook(hook.name.clone()),
            Self::Volume(volume) => SpecId::Volume(volume.name.clone()),
            Self::Secret(secret) => SpecId::Secret(secret.name.clone()),
        }
    }
}

impl std::str::FromStr for SpecId {
    type Err = String;

    /// A name without a kind is a service's.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/') {
            Some(("group", name)) => name.parse().map(Self::Group),
            Some(("size", name)) => name.parse().map(Self::Size),
            Some(("config", name)) => name.parse().map(Self::Config),
            Some(("volume", name)) => name.parse().map(Self::Volume),
            Some(("pool", name)) => name.parse().map(Self::Pool),
            Some(("hook", name)) => name.parse().map(Self::Hook),
            Some(("host", name)) => name.parse().map(Self::Host),
            Some(("secret", name)) => name.parse().map(Self::Secret),
            Some(("service", name)) => name.parse().map(Self::Service),
            None if text == "cluster" => Ok(Self::Cluster),
            _ => text.parse().map(Self::Service),
        }
    }
}

impl SpecId {
    pub fn host(&self) -> Option<&HostName> {
        if let Self::Host(name) = self { Some(name) } else { None }
    }

    /// The spec's namespace, or `None` for the kinds that belong to the whole cluster.
    pub fn namespace(&self) -> Option<&str> {
        let name = match self {
            Self::Service(name) => name.as_str(),
            Self::Secret(name) => name.as_str(),
            Self::Config(name) => name.as_str(),
            Self::Volume(name) => name.as_str(),
            _ => return None,
        };
        Some(name.split_once('/').map_or("default", |entry| entry.0))
    }

    pub fn service(&self) -> Option<&ServiceName> {
        if let Self::Service(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for SpecId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => out.write_str("cluster"),
            Self::Host(name) => write!(out, "host/{name}"),
            Self::Service(name) => write!(out, "service/{name}"),
            Self::Group(name) => write!(out, "group/{name}"),
            Self::Size(name) => write!(out, "size/{name}"),
            Self::Config(name) => write!(out, "config/{name}"),
            Self::Pool(name) => write!(out, "pool/{name}"),
            Self::Hook(name) => write!(out, "hook/{name}"),
            Self::Volume(name) => write!(out, "volume/{name}"),
            Self::Secret(name) => write!(out, "secret/{name}"),
        }
    }
}

/// A set of specs, one of each name. Cloning takes constant time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Specs {
    pub cluster: Cluster,
    pub hosts: SharedMap<HostName, Host>,
    pub services: SharedMap<ServiceName, Service>,
    pub secrets: SharedMap<SecretName, Secret>,
    pub groups: SharedMap<GroupName, Group>,
    pub sizes: SharedMap<SizeName, Size>,
    pub configs: SharedMap<ConfigName, Config>,
    pub pools: SharedMap<PoolName, Pool>,
    pub volumes: SharedMap<VolumeName, Volume>,
    pub hooks: SharedMap<HookName, Hook>,
    /// The names of the renamed services, by their original ones.
    pub renamed: SharedMap<ServiceName, ServiceName>,
}

impl FromIterator<Spec> for Specs {
    fn from_iter<I: IntoIterator<Item = Spec>>(specs: I) -> Self {
        let mut all = Self::default();
        specs.into_iter().for_each(|spec| all.insert(spec));
        all
    }
}

impl Specs {
    pub fn get(&self, id: &SpecId) -> Option<Spec> {
        match id {
            SpecId::Cluster => Some(Spec::Cluster(self.cluster.clone())),
            SpecId::Host(name) => self.hosts.get(name).cloned().map(Spec::Host),
            SpecId::Service(name) => self.services.get(name).cloned().map(Spec::Service),
            SpecId::Group(name) => self.groups.get(name).cloned().map(Spec::Group),
            SpecId::Size(name) => self.sizes.get(name).cloned().map(Spec::Size),
            SpecId::Config(name) => self.configs.get(name).cloned().map(Spec::Config),
            SpecId::Pool(name) => self.pools.get(name).cloned().map(Spec::Pool),
            SpecId::Hook(name) => self.hooks.get(name).cloned().map(Spec::Hook),
            SpecId::Volume(name) => self.volumes.get(name).cloned().map(Spec::Volume),
            SpecId::Secret(name) => self.secrets.get(name).cloned().map(Spec::Secret),
        }
    }

    pub fn insert(&mut self, spec: Spec) {
        match spec {
            Spec::Cluster(cluster) => self.cluster = cluster,
            Spec::Host(host) => drop(self.hosts.insert(host.name.clone(), host)),
            Spec::Service(service) => {
                if let Some(original) = &service.original_name {
                    self.renamed.insert(original.clone(), service.name.clone());
                }
                self.services.insert(service.name.clone(), service);
            }
            Spec::Group(group) => drop(self.groups.insert(group.name.clone(), group)),
            Spec::Size(size) => drop(self.sizes.insert(size.name.clone(), size)),
            Spec::Config(config) => drop(self.configs.insert(config.name.clone(), config)),
            Spec::Pool(pool) => drop(self.pools.insert(pool.name.clone(), pool)),
            Spec::Hook(hook) => drop(self.hooks.insert(hook.name.clone(), hook)),
            Spec::Volume(volume) => drop(self.volumes.insert(volume.name.clone(), volume)),
            Spec::Secret(secret) => drop(self.secrets.insert(secret.name.clone(), secret)),
        }
    }

    pub fn remove(&mut self, id: &SpecId) {
        match id {
            SpecId::Cluster => self.cluster = Cluster::default(),
            SpecId::Host(name) => drop(self.hosts.remove(name)),
            SpecId::Service(name) => {
                let removed = self.services.remove(name);
                let original = removed.as_ref().and_then(|service| service.original_name.as_ref());
                original.inspect(|original| _ = self.renamed.remove(original));
            }
            SpecId::Group(name) => drop(self.groups.remove(name)),
            SpecId::Size(name) => drop(self.sizes.remove(name)),
            SpecId::Config(name) => drop(self.configs.remove(name)),
            SpecId::Pool(name) => drop(self.pools.remove(name)),
            SpecId::Hook(name) => drop(self.hooks.remove(name)),
            SpecId::Volume(name) => drop(self.volumes.remove(name)),
            SpecId::Secret(name) => drop(self.secrets.remove(name)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Spec> {
        std::iter::once(Spec::Cluster(self.cluster.clone()))
            .chain(self.hosts.values().cloned().map(Spec::Host))
            .chain(self.services.values().cloned().map(Spec::Service))
            .chain(self.secrets.values().cloned().map(Spec::Secret))
            .chain(self.groups.values().cloned().map(Spec::Group))
            .chain(self.sizes.values().cloned().map(Spec::Size))
            .chain(self.configs.values().cloned().map(Spec::Config))
            .chain(self.pools.values().cloned().map(Spec::Pool))
            .chain(self.volumes.values().cloned().map(Spec::Volume))
            .chain(self.hooks.values().cloned().map(Spec::Hook))
    }

    pub fn count(&self) -> usize {
        self.hosts.len()
            + self.services.len()
            + self.secrets.len()
            + self.groups.len()
            + self.sizes.len()
            + self.configs.len()
            + self.pools.len()
            + self.volumes.len()
            + self.hooks.len()
    }

    /// The services that Drover runs itself.
    pub fn own_services(&self) -> impl Iterator<Item = &Service> {
        self.services.values().filter(|service| service.machine.is_none())
    }

    pub fn own_service(&self, name: &ServiceName) -> Option<&Service> {
        self.services.get(name).filter(|service| service.machine.is_none())
    }

    pub fn fence_devices(&self) -> impl Iterator<Item = &FenceDevice> {
        self.hosts.values().flat_map(|host| &host.fence).flat_map(FenceMethod::devices)
    }

    /// Looks up the values of these references, and skips those that do not exist.
    pub fn reveal<'a>(&self, references: impl IntoIterator<Item = &'a SecretRef>) -> Secrets {
        let value = |reference: &SecretRef| {
            let (name, key) = reference.split();
            Some((reference.clone(), self.secrets.get(&name)?.data.get(key)?.clone()))
        };
        references.into_iter().filter_map(value).collect()
    }
}
