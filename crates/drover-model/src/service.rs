//! The Service spec.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::unit::as_text;
use crate::{
    Amounts, EndpointSpec, FaultKinds, GroupName, HostName, Labels, Machine, Placement, Resource,
    Rollout, SecretName, ServiceName, Shared, SizeName, Span, Window, is_default,
};

/// Resources that run together on a host, as one or more instances.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = crate::schema::add_namespace)]
pub struct Service {
    /// `NAME`, or `NAMESPACE/NAME`.
    pub name: ServiceName,
    /// `drover rename` writes this, and `apply` keeps it. Hosts go on using it, as in `{service}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_name: Option<ServiceName>,
    /// Text for people. An import says here why it has disabled something.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// One instance that never runs twice, replicas, one on every host, or replicas with a primary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub topology: Topology,
    /// How many instances there are, unless it is `span`. The default is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
    /// A Size spec, which gives the needs that `needs` does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<SizeName>,
    /// The room that each instance takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Shared<Amounts>,
    /// Which hosts may run it, and which it prefers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Shared<Placement>,
    /// The groups that it joins, as if they listed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: Vec<GroupName>,
    /// When room runs out, the higher wins. The default is 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: u32,
    /// It may be stopped to make room for a service of a higher priority.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evictable: bool,
    /// It starts after these services and stops before them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Vec<Dependency>,
    /// Those in `after` that only its start waits for. It runs on when they stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outlives: Vec<ServiceName>,
    /// Its rules also hold while it runs. It stops when `avoids` or `where` is broken, and whenever a service in `after` or `requires` stops or restarts. If it fails over, what it `requires` may move with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strict: bool,
    /// Its status includes that of these services.
    #[serde(default, skip_serializing_if = "is_default")]
    pub children: Vec<ServiceName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub orchestrate: Orchestrate,
    /// Nothing of it runs, and no command starts it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
    /// The most instances that start at once. The default is 3 for `failover`, 1 with `heartbeat:rabbitmq-cluster`, and otherwise all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_batch: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// A failed start is forgotten once the service is up elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clear_when_up: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub takeover: Takeover,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_failure: StopFailure,
    /// How clients reach its instances. With this, an instance is drained before a planned stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<EndpointSpec>,
    /// How a change reaches its instances.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Shared<Rollout>,
    /// When Drover may move it by itself while it is healthy. The default is the Cluster's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub maintenance_windows: Vec<Window>,
    /// A command that must exit 0, on an instance's host, before a rollout or a reboot stops it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ok_to_stop: Option<Vec<String>>,
    /// Other services do its work while it is down, so its host may go although it cannot move.
    #[serde(default, skip_serializing_if = "is_default")]
    pub redundant: bool,
    /// The faults that `drover prove` holds it to, such as `rack` or `host+fence`. The default is the Cluster's `placement.survive`, or else `host`, and none if it is `redundant`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub survive: Option<Box<[FaultKinds]>>,
    /// The longest that one of those faults may keep it down. The default is any time, if it comes back by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_downtime: Option<Span>,
    /// They start in order and stop in reverse. With none, the service only holds room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Shared<Vec<Resource>>,
    /// Other resources for some hosts or instances. The last that applies wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Vec<Override>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub references: References,
    /// Another system runs it. The `reservation` and `observe` commands write this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Box<Machine>>,
    /// Where it runs now. `export` writes it and `apply` ignores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Box<Whereabouts>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    /// An instance never runs on two hosts at once.
    #[default]
    Failover,
    /// Several interchangeable instances.
    Flex,
    /// One instance on every eligible host.
    Span,
    /// Several replicas, of which never more than one is the primary.
    Promotable,
}

/// What Drover does for a service without being told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Orchestrate {
    /// It starts it and fails it over.
    #[default]
    Ha,
    /// It starts it on its preferred hosts.
    Start,
    /// It only restarts resources that fail.
    No,
}

/// What becomes of the host that a service leaves because a vital resource is out of restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// Nothing.
    #[default]
    Failover,
    Freeze,
    Reboot,
    Crash,
}

/// Where references such as `{host}` are filled in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum References {
    /// In text without spaces or quotes, so that scripts stay as they were written.
    #[default]
    Words,
    All,
    None,
}

/// It applies where all the conditions that it gives hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// Only on these hosts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<HostName>,
    /// Only on hosts with these labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Only in the instance of this number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<u32>,
    /// Each takes the place of the resource of its name.
    pub resources: Vec<Resource>,
}

/// `SERVICE`, or `SERVICE@HOST` for its instance there. `localhost` is the dependent's own host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Dependency {
    pub service: ServiceName,
    pub host: Option<HostName>,
}

impl Dependency {
    pub fn host_for<'a>(&'a self, own: &'a HostName) -> Option<&'a HostName> {
        self.host.as_ref().map(|host| if host.as_str() == "localhost" { own } else { host })
    }
}

impl FromStr for Dependency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.split_once('@') {
            Some((service, host)) => Self { service: service.parse()?, host: Some(host.parse()?) },
            None => Self { service: text.parse()?, host: None },
        })
    }
}

as_text!(Dependency);

impl fmt::Display for Dependency {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.service)?;
        self.host.iter().try_for_each(|host| write!(out, "@{host}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Replicas {
    Exactly(u32),
    Range {
        /// Planned work never leaves fewer up.
        min: u32,
        /// How many there are to be.
        target: u32,
        /// The most that `scale` may ask for.
        max: u32,
    },
}

/// What is enough to start a failover service elsewhere when its host is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Takeover {
    /// The host is proved to be off.
    #[default]
    Fence,
    /// Its lease ran out. Choose this only where a short overlap is harmless.
    Lease,
}

/// What to do when a resource survives both its stop and the killing of its processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopFailure {
    /// Keep trying, and start nothing elsewhere.
    #[default]
    Block,
    /// Fence the host, with all else that runs on it.
    Fence,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Whereabouts {
    /// One for each instance. The primary's comes first.
    pub hosts: Vec<HostName>,
    /// For a promotable service, by host, the scores that its agent has given. A host without one is not promoted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scores: Option<std::collections::BTreeMap<HostName, i64>>,
    /// The hosts on which it has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_on: Vec<HostName>,
    /// What `apply --adopt` has seen there. With this, a new service is booked on those hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found: Option<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Running,
    /// The first host's copy is promoted.
    Promoted,
}

impl Service {
    /// A spec that needs nothing and runs nothing.
    pub fn named(name: ServiceName) -> Self {
        Self {
            name,
            original_name: None,
            description: None,
            topology: Topology::Failover,
            replicas: None,
            size: None,
            needs: Shared::default(),
            placement: Shared::default(),
            groups: Vec::new(),
            priority: 0,
            evictable: false,
            after: Vec::new(),
            outlives: Vec::new(),
            strict: false,
            children: Vec::new(),
            orchestrate: Orchestrate::default(),
            disabled: false,
            start_batch: None,
            on_failure: OnFailure::default(),
            clear_when_up: false,
            overrides: Vec::new(),
            references: References::default(),
            takeover: Takeover::default(),
            stop_failure: StopFailure::default(),
            endpoint: None,
            rollout: Shared::default(),
            maintenance_windows: Vec::new(),
            ok_to_stop: None,
            redundant: false,
            survive: None,
            max_downtime: None,
            resources: Shared::default(),
            machine: None,
            status: None,
        }
    }

    /// Whether this instance number is beyond the target. Never true of a span service, whose
    /// instances follow its hosts.
    pub fn is_surplus(&self, number: u32) -> bool {
        self.topology != Topology::Span && number >= self.target()
    }

    pub fn per_host(&self) -> usize {
        self.placement.per_host.unwrap_or(1) as usize
    }

    /// The number of instances wanted. A span service ignores this and has one on each of its
    /// hosts.
    pub fn target(&self) -> u32 {
        match self.replicas {
            Some(Replicas::Exactly(target) | Replicas::Range { target, .. }) => target,
            None => 1,
        }
    }

    /// How many instances must be up before its dependents start.
    pub fn minimum(&self) -> u32 {
        match self.replicas {
            Some(Replicas::Range { min, .. }) => min.max(1),
            _ => 1,
        }
    }

    /// The services that this one starts after.
    pub fn parents(&self) -> impl Iterator<Item = &ServiceName> + Clone {
        self.after.iter().map(|after| &after.service)
    }

    /// The parents that this service stops with, which are those that it does not outlive.
    pub fn supports(&self) -> impl Iterator<Item = &ServiceName> + Clone {
        self.parents().filter(|service| !self.outlives.contains(service))
    }

    /// Whether the host is among the first in `placement.hosts` that the instances would fill.
    pub fn prefers(&self, host: &HostName) -> bool {
        let hosts = &self.placement.hosts;
        let count = (self.target() as usize).div_ceil(self.per_host().max(1));
        hosts.is_empty()
            || self.topology == Topology::Span
            || hosts.iter().take(count).any(|other| other == host)
    }

    pub fn start_batch(&self) -> usize {
        let starts_in_turn = |resource: &Resource| matches!(&resource.driver, crate::Driver::Ocf(ocf) if ocf.joins_its_copies());
        let usual = match self.topology {
            _ if self.resources.iter().any(starts_in_turn) => 1,
            Topology::Failover => 3,
            _ => u32::MAX,
        };
        self.start_batch.unwrap_or(usual) as usize
    }

    /// The resources of the service and its overrides, each with its override's index and its own.
    pub fn every_resource(&self) -> impl Iterator<Item = (Option<usize>, usize, &Resource)> {
        let overrides =
            self.overrides.iter().enumerate().map(|(at, entry)| (Some(at), &entry.resources));
        let lists = [(None, &*self.resources)].into_iter().chain(overrides);
        lists.flat_map(|(at, list)| {
            list.iter().enumerate().map(move |(index, resource)| (at, index, resource))
        })
    }

    /// The Secret that Drover generates for the service unless it is given, and its keys.
    pub fn generated_secret(&self) -> Option<(SecretName, &'static [&'static str])> {
        let mut resources = self.every_resource();
        resources.find_map(|(.., resource)| {
            resource.driver.kind().generated_secret(self.name_on_hosts())
        })
    }

    /// Whether each of its instances must be on one host at most.
    pub fn is_exclusive(&self) -> bool {
        self.topology == Topology::Failover && !self.resources.is_empty()
    }
}
