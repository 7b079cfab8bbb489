//! The record of an instance: where it has capacity, and where it may run.

use std::collections::BTreeMap;

use drover_model::{
    Action, Boot, Epoch, Failure, HostName, InstanceId, JobId, Notice, Part, Resource,
    ResourceName, Serial, ServiceName, Shared, is_default,
};
use serde::{Deserialize, Serialize};

use super::message::Lease;
use super::order::Directives;
use super::resolved::ResolvedSpec;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    /// The host where the instance holds capacity and should run. A move or an eviction changes
    /// only this.
    #[serde(rename = "booking")]
    pub assigned_host: Option<HostName>,
    pub grant: Option<Grant>,
    /// The grant that was released when its host was declared off, kept in case that was wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released: Option<Box<Grant>>,
    /// The reason for waiting that the latest event reported, while that reason lasts.
    pub told: Option<String>,
    /// Why the last search found no host for the instance, while it still needs one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// Drover stopped the instance in order to start it again, so the start needs no command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resume: bool,
    /// The serial and the notice with which the replicas were last told of a coming action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announced: Option<(Serial, Notice)>,
    /// The host that the instance failed over from, until the instance is up again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "fled")]
    pub failed_from: Option<HostName>,
    /// The last grant ended in a failure, and the instance has not been up since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retrying: bool,
    /// The resources whose last scheduled run failed, each with the host and the failure. Only a
    /// successful run clears an entry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_runs: BTreeMap<ResourceName, (HostName, Failure)>,
    /// The revision to start with next. If there is also a grant, the instance is to go back to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    /// The last few hosts on which a grant has ended, the latest first. They may have its logs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_hosts: Vec<HostName>,
}

impl Instance {
    pub fn note_earlier_host(&mut self, host: &HostName) {
        const KEPT: usize = 3;
        self.earlier_hosts.retain(|other| other != host);
        self.earlier_hosts.insert(0, host.clone());
        self.earlier_hosts.truncate(KEPT);
    }

    /// Whether the instance has failed, and has not been up since.
    pub fn is_recovering(&self) -> bool {
        self.failed_from.is_some() || self.retrying
    }
}

/// The right to run. It holds all that is needed to stop the instance, so it outlives the spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub host: HostName,
    pub boot: Boot,
    pub epoch: Epoch,
    #[serde(rename = "terms")]
    pub resolved: ResolvedSpec,
    /// The lease was changed under a running instance, and its guard has not confirmed that yet.
    pub lease_unconfirmed: bool,
    #[serde(flatten)]
    pub goal: Goal,
    /// Whether the instance has been recorded as up. This and `restarts` track what events
    /// reported.
    pub up: bool,
    pub restarts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "brief")]
    pub directives: Shared<Directives>,
    /// For a primary, the number of the replica that it promotes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "errand")]
    pub provisioning: Option<Action>,
    /// The last job that made a request of this grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_by: Option<JobId>,
    /// For a strict service, the runs of the services that it needs, as it first saw them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needed_runs: BTreeMap<ServiceName, Run>,
}

/// A stretch of time in which a service has neither stopped nor restarted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Run {
    One {
        epoch: Epoch,
        restarts: u32,
    },
    /// Enough of its interchangeable instances run, whichever they are.
    Several,
}

/// What is to become of a granted instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "GoalFlags", into = "GoalFlags")]
pub enum Goal {
    Run,
    /// A job has asked the instance to take its changed specs while it runs.
    Reload,
    /// A job has asked for a restart, and the stop has yet to be decided.
    Restart,
    /// The instance never runs again under this epoch.
    Stop {
        why: String,
        is_restart: bool,
    },
}

impl Goal {
    pub fn stop(why: impl ToString) -> Self {
        Self::Stop { why: why.to_string(), is_restart: false }
    }
}

/// The stored form of `Goal`.
#[derive(Default, Serialize, Deserialize)]
struct GoalFlags {
    stop: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    restart: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    reload: bool,
}

impl From<GoalFlags> for Goal {
    fn from(flags: GoalFlags) -> Self {
        match flags {
            GoalFlags { stop: Some(why), restart, .. } => Self::Stop { why, is_restart: restart },
            GoalFlags { restart: true, .. } => Self::Restart,
            GoalFlags { reload: true, .. } => Self::Reload,
            GoalFlags { .. } => Self::Run,
        }
    }
}

impl From<Goal> for GoalFlags {
    fn from(goal: Goal) -> Self {
        match goal {
            Goal::Run => Self::default(),
            Goal::Reload => Self { reload: true, ..Self::default() },
            Goal::Restart => Self { restart: true, ..Self::default() },
            Goal::Stop { why, is_restart } => {
                Self { stop: Some(why), restart: is_restart, reload: false }
            }
        }
    }
}

impl Grant {
    pub fn stop_reason(&self) -> Option<&String> {
        if let Goal::Stop { why, .. } = &self.goal { Some(why) } else { None }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_reason().is_some()
    }

    pub fn is_to_restart(&self) -> bool {
        matches!(self.goal, Goal::Restart | Goal::Stop { is_restart: true, .. })
    }

    pub fn is_to_renew(&self) -> bool {
        self.goal == Goal::Reload || self.is_to_restart()
    }

    pub fn stop(&mut self, why: impl ToString) {
        self.goal = Goal::Stop { why: why.to_string(), is_restart: self.is_to_restart() };
    }

    pub fn stopped(mut self, why: impl ToString) -> Self {
        self.stop(why);
        self
    }

    /// Asks the instance to take its changed specs, by a restart or else by a reload.
    pub fn renew(&mut self, by_restart: bool) {
        match &mut self.goal {
            Goal::Stop { is_restart, .. } => *is_restart = by_restart,
            goal if by_restart => *goal = Goal::Restart,
            goal => *goal = Goal::Reload,
        }
    }

    pub fn new(host: HostName, boot: Boot, epoch: Epoch) -> Self {
        let (resolved, directives) = Default::default();
        Self {
            host,
            boot,
            epoch,
            resolved,
            lease_unconfirmed: false,
            goal: Goal::Run,
            up: false,
            restarts: 0,
            directives,
            replica: 0,
            provisioning: None,
            asked_by: None,
            needed_runs: BTreeMap::new(),
        }
    }

    /// The id that the resources run under. A primary or a standby uses the `replica` number.
    pub fn actor(&self, id: &InstanceId) -> InstanceId {
        match id.part {
            Part::Main | Part::Provisioning => id.clone(),
            Part::Primary | Part::Standby => id.with(id.part, self.replica),
        }
    }

    /// Whether the store has the instance as up and not told to stop.
    pub fn serves(&self) -> bool {
        self.up && !self.is_stopping()
    }

    pub fn ask(&mut self, serial: Serial, ask: drover_model::Ask) {
        // A host that stays silent must not make the record grow without end.
        const MOST_REQUESTS: usize = 64;
        let requests = &mut self.directives.requests;
        requests.push((serial, ask));
        requests.drain(..requests.len().saturating_sub(MOST_REQUESTS));
    }

    /// The lease, if the guard has confirmed it. Only the expiry of a confirmed lease is proof.
    pub fn lease(&self) -> Option<&Lease> {
        self.resolved.lease.as_ref().filter(|_| !self.lease_unconfirmed)
    }

    pub fn is_exclusive(&self) -> bool {
        self.resolved.takeover.is_some()
    }

    /// Whether it has a resource that a host cut off from shared storage could still serve.
    pub fn needs_power_off(&self) -> bool {
        self.resolved.resources.iter().any(Resource::needs_power_off)
    }
}

/// The revision with which an instance starts next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub revision: u32,
    /// The pin holds only while this revision is the current one.
    pub under: u32,
}
