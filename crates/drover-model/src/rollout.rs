//! How a change reaches a service's instances, and the revisions that it leaves behind.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Config, Driver, Epoch, InstanceId, OperationKind, Service, Span, SpecId, Time, Topology, Value,
    is_default,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollout {
    /// The size of the first batch. The default is 1, and 0 makes it like the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<u32>,
    /// The most instances that change together. The default is 1, or with `by` a whole domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<u32>,
    /// The most instances that may be down, for any reason, after a stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<u32>,
    /// A key of the hosts' `location`, such as `rack`. A batch stays within one such domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// How long each batch must stay healthy. For a change, the default is 12s for the first and 3s for the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy_for: Option<Span>,
    /// How long a gate may stay closed before the rollout halts. The default is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Span>,
    /// What follows when a batch fails.
    #[serde(skip_serializing_if = "is_default")]
    pub on_failure: RolloutFailure,
    /// Neither a rollback nor an instance that fails goes back past this revision, as when it converts the data.
    #[serde(skip_serializing_if = "is_default")]
    pub irreversible: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RolloutFailure {
    #[default]
    Halt,
    Rollback,
}

impl Rollout {
    /// How long a batch must stay healthy. By default the first batch waits long enough for two
    /// checks to fail at their default interval.
    pub fn healthy_for(&self, is_first: bool) -> Span {
        self.healthy_for.unwrap_or(Span::seconds(if is_first { 12 } else { 3 }))
    }

    pub fn deadline(&self) -> Span {
        self.deadline.unwrap_or(Span::seconds(600))
    }
}

impl Service {
    /// How many instances must stay up during a stop, given that `count` of them can run.
    pub fn floor(&self, count: usize) -> usize {
        let minimum = self.minimum() as usize;
        let target = self.target() as usize;
        match self.rollout.max_unavailable {
            Some(most) if minimum >= target && minimum > 1 => target.saturating_sub(most as usize),
            _ if minimum > 1 => minimum,
            // A primary commits only while enough replicas are up.
            _ if self.acks() > 0 => (self.acks() as usize + 1).min(count.saturating_sub(1)),
            // Each failover instance has an identity of its own, so none can replace another.
            _ if self.topology == Topology::Failover => 0,
            _ => usize::from(count > 1),
        }
    }

    /// Whether this spec has no resources, where `old` had some.
    pub fn empties(&self, old: &Self) -> bool {
        self.resources.is_empty() && !old.resources.is_empty()
    }

    /// The host ports that the service's containers publish.
    pub fn host_ports(&self) -> impl Iterator<Item = &str> {
        let ports = self.every_resource().flat_map(|(.., resource)| match &resource.driver {
            Driver::Container(container) => &container.ports[..],
            _ => &[],
        });
        ports.filter_map(|port| port.rsplit(':').nth(1))
    }

    /// The Configs, Secrets and Volumes that the service's resources use.
    pub fn inputs(&self) -> impl Iterator<Item = SpecId> {
        let values = self.every_resource().flat_map(|(.., resource)| resource.values());
        values.filter_map(Value::origin).chain(self.volumes().cloned().map(SpecId::Volume))
    }
}

/// How far one service's rollout has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RollState {
    /// Later epochs are those of instances that it has started.
    pub began: Epoch,
    /// The instances that are changing, with the epoch and the restarts that they had.
    pub batch: Vec<(InstanceId, Epoch, u32)>,
    /// The batch takes no more.
    pub closed: bool,
    pub domain: Option<String>,
    pub passed: u32,
    /// The revision that it rolls out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Authorship {
    #[schemars(with = "String")]
    pub operation: OperationKind,
    pub who: String,
    pub why: String,
    #[schemars(with = "Time")]
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceRevision {
    pub number: u32,
    /// Absent for the oldest that is kept.
    pub made: Option<Authorship>,
    /// Its rollout did not halt, and it had not failed or been rolled back when it was last in force.
    pub sound: bool,
    pub service: Service,
    pub configs: Vec<Config>,
    /// For each key of a secret that it uses, a number that stands for the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, u64>,
}
