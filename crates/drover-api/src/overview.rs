//! The routes that a dashboard needs, and how lists are filtered and paged.

use std::collections::BTreeMap;

use drover_model::{
    Event, Frozen, HostName, HostStatus, Job, JobOptions, Labels, Owner, SecretName, ServiceName,
    ServiceStatus, Spec, SpecId, State, Time,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const OVERVIEW: &str = "/v1/overview";
pub const SERVICES: &str = "/v1/services";
pub const SPEC: &str = "/v1/spec";
pub const APPLY: &str = "/v1/apply";
pub const INCIDENTS: &str = "/v1/incidents";
pub const INCIDENT_GROUPS: &str = "/v1/incidents/groups";
pub const OWNERS: &str = "/v1/owners";
pub const SECRETS: &str = "/v1/secrets";
pub const STREAM: &str = "/v1/events/stream";
pub const DOCTOR: &str = "/v1/doctor";
pub const CEPH: &str = "/v1/ceph";
pub const OPENAPI: &str = "/v1/openapi.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Within {
    /// Only these namespaces, separated by commas. The default is all that the token may see.
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Brevity {
    /// Leave out the hosts and the services, which is quick in a cluster of any size.
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    pub brief: bool,
}

impl Within {
    /// Whether the spec passes the filter. A spec outside any namespace passes only if there is
    /// none.
    pub fn has(&self, id: &SpecId) -> bool {
        self.namespace.iter().all(|all| all.split(',').any(|part| Some(part) == id.namespace()))
    }

    pub fn has_service(&self, name: &ServiceName) -> bool {
        self.namespace.is_none() || self.has(&SpecId::Service(name.clone()))
    }

    pub fn has_event(&self, event: &Event) -> bool {
        self.namespace.is_none()
            || event.kind.is_about_a_host()
            || event.services.iter().any(|service| self.has_service(service))
    }

    pub fn has_job(&self, job: &Job) -> bool {
        self.namespace.is_none()
            || (!job.objects.is_empty() && job.objects.iter().all(|id| self.has(id)))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    /// Only those whose name, state or host has each of these words.
    pub search: Option<String>,
    /// Skip so many. With a negative number, give only the last so many.
    pub offset: Option<i64>,
    /// At most so many. The default is all.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listed<T> {
    pub stale: bool,
    /// How many there are on all pages.
    pub total: usize,
    pub value: Vec<T>,
}

impl Page {
    /// How many of `total` entries come before this page.
    pub fn skipped(&self, total: usize) -> usize {
        let offset = self.offset.unwrap_or(0);
        usize::try_from(offset).unwrap_or(total.saturating_sub(offset.unsigned_abs() as usize))
    }

    pub fn of<T>(&self, stale: bool, mut all: Vec<T>, words: impl Fn(&T) -> String) -> Listed<T> {
        if let Some(search) = self.search.as_ref().map(|search| search.to_lowercase()) {
            all.retain(|entry| {
                let text = words(entry).to_lowercase();
                search.split_inclusive(' ').all(|word| {
                    text.contains(if word.starts_with('@') { word } else { word.trim() })
                })
            });
        }
        let total = all.len();
        let skipped = self.skipped(total);
        Listed {
            stale,
            total,
            value: all.into_iter().skip(skipped).take(self.limit.unwrap_or(usize::MAX)).collect(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub name: Option<String>,
    pub stale: bool,
    pub leader: Option<HostName>,
    pub warnings: Vec<String>,
    pub freezes: Vec<Frozen>,
    pub hosts: Vec<HostOverview>,
    /// How many services are in each state.
    pub services: BTreeMap<State, usize>,
    /// Those that should be up and are not.
    pub troubled: Listed<ServiceStatus>,
    /// Those that are up, and would not fail over.
    pub exposed: Listed<ServiceStatus>,
    /// How many would.
    pub protected: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostOverview {
    pub name: HostName,
    /// Absent for a host without an agent.
    pub status: Option<HostStatus>,
    pub location: Labels,
    pub labels: Labels,
    pub instances: usize,
    /// The percent of each capacity that is given out.
    pub load: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SpecQuery {
    /// Such as `service/db`, `host/h1` or `cluster`.
    pub id: String,
    /// An earlier revision of a service.
    pub revision: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Versioned {
    pub spec: Spec,
    pub yaml: String,
    /// For a submission's `versions`.
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Application {
    /// Specs in YAML or JSON, as in a file.
    pub text: String,
    /// Sending the same key again gives the same job.
    pub key: String,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(flatten)]
    #[serde(rename = "filing")]
    pub options: JobOptions,
}

/// With each of its steps in words.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Titled<T> {
    #[serde(flatten)]
    pub value: T,
    pub titles: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cursor {
    /// The id of the last event that was seen. `Last-Event-ID` does the same. The default is now.
    pub after: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct IncidentQuery {
    pub service: Option<ServiceName>,
    /// Only those that were not over by this time.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    /// Only those that are not over.
    #[serde(default)]
    pub open: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OwnerQuery {
    /// Only this owner's specs.
    pub owner: Option<Owner>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Owned {
    pub spec: SpecId,
    pub owner: Owner,
}

/// A Secret without its values.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretOutline {
    pub name: SecretName,
    pub keys: Vec<String>,
    pub used_by: Vec<ServiceName>,
}
