//! What the core asks of a host, and what it hears back.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CopyReport, EndpointsByService, Epoch, FenceDevice, HostName, InstanceId, Mirror, Position,
    ReplicationOrder, Resource, Secrets, ServiceName, Span,
};

/// One action on one resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub action: Action,
    pub instance: InstanceId,
    pub epoch: Epoch,
    pub resource: Resource,
    pub secrets: Secrets,
    pub around: Around,
}

/// What some actions must know beyond their own resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Around {
    /// The container that the resource's `inside` names.
    pub container: Option<Resource>,
    /// For a resource of a promotable service.
    pub peers: Option<Peers>,
    /// For a resource that runs on several hosts at once.
    pub clones: Option<Clones>,
    /// For `Notify` and `Follow`.
    pub notice: Option<Notice>,
    /// The other host of a migration.
    pub partner: Option<HostName>,
    /// This stop ends the one under way instead of waiting for it, as its spec has been corrected.
    pub replaces_stop: bool,
    /// What the resource's templates are rendered from.
    #[serde(default)]
    pub endpoints: EndpointsByService,
    /// For a mirrored volume, and for the copy beneath it.
    #[serde(default)]
    pub mirror: Option<Mirror>,
    /// The service's name, if it was renamed. The task's instance has its original one.
    #[serde(default)]
    pub renamed_to: Option<ServiceName>,
}

/// How many copies of a resource there should be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Clones {
    pub count: u32,
    pub per_host: u32,
}

/// Where a promotable service runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peers {
    /// How many replicas there should be.
    pub count: u32,
    pub primary: Option<HostName>,
    /// The epoch of that primary, once it has been up. Each replica is to follow it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
    /// The other hosts on which a replica is up.
    pub replicas: Vec<HostName>,
    /// This host has no promotion score. An agent sets one again when it is probed.
    pub unscored: bool,
    /// This host's copy was found promoted, and is to stay so.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub adopted: bool,
    /// Other replicas may still replicate from this host's copy, so it must not come back yet.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub followed: bool,
    /// The address of the primary's host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// For a resource that reports its position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication: Option<Box<ReplicationOrder>>,
}

/// Tells the replicas of a start, stop, promotion or demotion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notice {
    /// False before it, and true after.
    pub done: bool,
    pub action: Action,
    pub host: HostName,
}

impl Notice {
    pub fn is_of_a_new_primary(&self) -> bool {
        self.done && self.action == Action::Promote
    }

    pub fn is_of_a_former_primary(&self, host: &HostName) -> bool {
        self.done && self.action == Action::Demote && self.host == *host
    }
}

impl Task {
    /// The name by which the cluster knows the service.
    pub fn service(&self) -> &ServiceName {
        self.around.renamed_to.as_ref().unwrap_or(&self.instance.service)
    }

    pub fn agent_name(&self) -> String {
        self.resource.agent_name(&self.instance.service, self.instance.number)
    }

    pub fn replication(&self) -> Option<&ReplicationOrder> {
        self.around.peers.as_ref()?.replication.as_deref()
    }

    /// Whether the action may have to copy, restore or make a whole database.
    fn may_seed(&self) -> bool {
        self.replication().is_some_and(|order| match self.action {
            Action::Follow | Action::Seed => self.resource.reports_position(),
            Action::Promote => order.elected_at.is_none(),
            _ => false,
        })
    }

    /// An agent may give no score until the last of its hosts is back.
    fn awaits_score(&self) -> bool {
        self.action == Action::Start && self.resource.promotes_each_copy()
    }

    pub fn timeout(&self) -> Duration {
        let Resource { check, timeout, .. } = &self.resource;
        let long = Span::seconds(600);
        match self.action {
            _ if self.may_seed() || self.awaits_score() => {
                timeout.provision.unwrap_or(Span::seconds(24 * 3600))
            }
            Action::Start
            | Action::Leave
            | Action::Seed
            | Action::Promote
            | Action::Follow
            | Action::Reload
            | Action::MigrateFrom => timeout.start,
            Action::Stop | Action::Demote => timeout.stop,
            Action::Check | Action::Probe | Action::Notify | Action::Run => check.timeout,
            Action::Provision | Action::Unprovision => timeout.provision.unwrap_or(long),
            Action::MigrateTo => timeout.migrate.unwrap_or(long),
        }
        .0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Ends `Up` once the resource runs and has passed its check.
    Start,
    /// Ends `Down` only when nothing of the resource is left on this host.
    Stop,
    /// Is it running and healthy? For the primary part of a promotable resource: is it promoted?
    Check,
    /// Is it here at all? Asked where it is not known to run.
    Probe,
    /// Ends `Up` once it is promoted.
    Promote,
    /// Ends `Down` only when it is no longer promoted. It may go on running as a replica.
    Demote,
    /// Ends `Up`, as do all those below when they work.
    Notify,
    /// Brings a running replica to the primary that its peers name.
    Follow,
    /// Makes a replica take nothing more from any primary, and reports its final position. It ends
    /// a `Follow` or a `Seed` that is under way.
    Leave,
    /// Replaces a replica's data with a copy of the primary's.
    Seed,
    Reload,
    /// Begins a run of a scheduled task now.
    Run,
    Provision,
    Unprovision,
    /// Hands it to the partner. A stop follows, whatever came of it.
    MigrateTo,
    /// Takes the place of a start, after the partner's `MigrateTo` worked.
    MigrateFrom,
}

impl Action {
    /// Whether this action ends the actions that are under way on its resource.
    pub fn is_stop(self) -> bool {
        matches!(self, Self::Stop | Self::Demote)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Up,
    /// Not running. The text says why, if that is known: "exited with code 3".
    Down(Option<Failure>),
    /// The action failed or timed out, and the resource may be in any state.
    Failed(Failure),
    /// A check passed, and the resource's last scheduled run ended like this.
    Ran(Result<(), Failure>),
    /// A stop worked, but the last copy of a `sync` did not reach these hosts.
    Uncopied(BTreeMap<HostName, Failure>),
    /// The action worked, and the copy stands so. `run` is what `Ran` would carry.
    Reported {
        report: Box<CopyReport>,
        run: Option<Result<(), Failure>>,
    },
    /// A demotion worked, and the primary acknowledged no write beyond this position.
    DemotedAt(Position),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// One line, such as "timed out after 20s".
    pub summary: String,
    pub exit_code: Option<i32>,
    /// The end of what the program printed, at most 2 KiB, without secrets.
    pub stderr: String,
    pub severity: Severity,
    /// Drover could not carry the action out, so the failure says nothing about the resource.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub inconclusive: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Another try here may work.
    #[default]
    Soft,
    /// It cannot work on this host.
    Hard,
    /// It cannot work on any host.
    Fatal,
}

impl Failure {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    /// The summary and the last line of stderr, which has the verdict. Earlier lines tell of
    /// retries.
    pub fn with_last_line(&self) -> String {
        match self.stderr.trim().lines().last() {
            Some(said) => format!("{}: {said}", self.summary),
            None => self.summary.clone(),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&crate::word(self))
    }
}

/// Switches all of a host's listed outlets at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PowerTask {
    pub host: HostName,
    pub power: Power,
    pub devices: Vec<FenceDevice>,
    pub secrets: Secrets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    Off,
    On,
}
