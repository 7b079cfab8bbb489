//! The probes of an adoption, and what they find.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Finding, HostName, Resource, ResourceName, Secrets, ServiceName, Whereabouts};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probing {
    pub host: HostName,
    pub services: Vec<Sought>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sought {
    pub service: ServiceName,
    /// As they are on that host, with overrides and references filled in.
    pub resources: Vec<Resource>,
    #[serde(default)]
    pub secrets: Secrets,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Probed {
    pub service: ServiceName,
    pub running: Vec<ResourceName>,
    pub promoted: bool,
    /// A probe that failed, and how.
    pub doubt: Option<String>,
}

/// Where a new service was found running.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FoundService {
    pub service: ServiceName,
    /// Empty if it runs nowhere.
    pub hosts: Vec<HostName>,
    /// Whether the first host's copy is promoted.
    pub promoted: bool,
}

impl FoundService {
    /// The `status` with which an apply adopts the service.
    pub fn whereabouts(&self) -> Option<Whereabouts> {
        let found = Some(if self.promoted { Finding::Promoted } else { Finding::Running });
        let hosts = self.hosts.clone();
        (!hosts.is_empty()).then(|| Whereabouts { hosts, found, ..Whereabouts::default() })
    }
}
