//! The record of an instance: where it has capacity, and where it may run.

use std::collections::BTreeMap;

use drover_model::{
    Action, Boot, Epoch, Failure, HostName, InstanceId, JobId, Notice, Part, Resource,
    ResourceName, is_default,
};
use serde::{Deserialize, Serialize};

use super::message::{Directives, Lease};
use super::resolved::ResolvedSpec;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    /// The host where it has room and should run. A move or an eviction changes only this.
    #[serde(rename = "booking")]
    pub assigned_host: Option<HostName>,
    pub grant: Option<Grant>,
    /// The grant that it lost as its host was said to be off, in case that turns out wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released: Option<Box<Grant>>,
    /// The hold-up that its latest event told of, while that lasts.
    pub told: Option<String>,
    /// Why the last search found it no host, while it still wants one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// Drover stopped it in order to start it again, which needs no command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resume: bool,
    /// What the replicas were last told that it is about to do, and the serial of that request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announced: Option<(Epoch, Notice)>,
    /// The host that a failure took it from, until it is up again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "fled")]
    pub failed_from: Option<HostName>,
    /// Its last grant ended in a failure, and it has not been up since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retrying: bool,
    /// The resources whose last scheduled run failed, with where and how. Only a run that works ends that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_runs: BTreeMap<ResourceName, (HostName, Failure)>,
    /// Beside a grant, it says that the instance is to go back to that revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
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
    /// Why it was told to stop. It never runs again under this epoch.
    pub stop: Option<String>,
    /// What the events have told of it so far.
    pub up: bool,
    pub restarts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "brief")]
    pub directives: Directives,
    /// For a primary, the number of the replica that it promotes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "errand")]
    pub provisioning: Option<Action>,
    /// A job wants it restarted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: bool,
    /// A job lets it reload for its changed specs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reload: bool,
    /// The last job that has asked something of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_by: Option<JobId>,
}

impl Grant {
    pub fn new(host: HostName, boot: Boot, epoch: Epoch) -> Self {
        let (resolved, directives) = Default::default();
        Self {
            host,
            boot,
            epoch,
            resolved,
            lease_unconfirmed: false,
            stop: None,
            up: false,
            restarts: 0,
            directives,
            replica: 0,
            provisioning: None,
            restart: false,
            reload: false,
            asked_by: None,
        }
    }

    /// The instance as its resources know it.
    pub fn actor(&self, id: &InstanceId) -> InstanceId {
        match id.part {
            Part::Main | Part::Provisioning => id.clone(),
            Part::Primary | Part::Standby => id.with(id.part, self.replica),
        }
    }

    /// It runs and is meant to, as far as the store knows.
    pub fn serves(&self) -> bool {
        self.up && self.stop.is_none()
    }

    pub fn ask(&mut self, serial: Epoch, ask: drover_model::Ask) {
        // A host that stays silent must not make the record grow without end.
        const MOST_REQUESTS: usize = 64;
        self.directives.requests.push((serial, ask));
        self.directives
            .requests
            .drain(..self.directives.requests.len().saturating_sub(MOST_REQUESTS));
    }

    /// The lease whose end proves something.
    pub fn lease(&self) -> Option<&Lease> {
        self.resolved.lease.as_ref().filter(|_| !self.lease_unconfirmed)
    }

    pub fn is_exclusive(&self) -> bool {
        self.resolved.takeover.is_some()
    }

    /// A host whose path to storage is cut goes on answering for such a grant.
    pub fn holds_address(&self) -> bool {
        self.resolved.resources.iter().any(Resource::holds_address)
    }
}

/// The revision with which an instance starts next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub revision: u32,
    /// The pin holds only while this revision is the current one.
    pub under: u32,
}
