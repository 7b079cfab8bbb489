//! The fields of `drover status --json` that the tests rely on.

use serde::Deserialize;

use crate::Host;

#[derive(Debug, Deserialize)]
pub struct Status {
    pub cluster: ClusterStatus,
    #[serde(default)]
    pub stale: bool,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub hosts: Vec<HostStatus>,
    pub services: Vec<ServiceStatus>,
}

#[derive(Debug, Deserialize)]
pub struct ClusterStatus {
    pub leader: Option<String>,
    pub quorum: bool,
}

#[derive(Debug, Deserialize)]
pub struct HostStatus {
    pub name: String,
    pub state: String,
}

#[derive(Debug, Deserialize)]
pub struct ServiceStatus {
    pub name: String,
    pub state: String,
    pub reason: Option<String>,
    pub instances: Vec<InstanceStatus>,
}

#[derive(Debug, Deserialize)]
pub struct InstanceStatus {
    pub host: Option<String>,
    pub state: String,
    pub role: Option<String>,
}

impl Status {
    /// What that host says, if its daemon answers.
    pub fn on(host: &Host) -> Option<Self> {
        let outcome = host.try_run("drover status --json");
        outcome.succeeded().then(|| {
            serde_json::from_str(&outcome.stdout)
                .unwrap_or_else(|error| panic!("{error}: {outcome}"))
        })
    }

    pub fn is_current(&self) -> bool {
        self.cluster.quorum && self.cluster.leader.is_some() && !self.stale
    }

    pub fn host_is(&self, host: &Host, state: &str) -> bool {
        self.hosts.iter().any(|listed| listed.name == host.name && listed.state == state)
    }

    pub fn service_in(&self, name: &str, state: &str) -> Option<&ServiceStatus> {
        self.services.iter().find(|service| service.name == name && service.state == state)
    }

    /// The host of a promotable service's primary, if that is up.
    pub fn primary_of(&self, service: &str) -> Option<&str> {
        let instances = &self.services.iter().find(|other| other.name == service)?.instances;
        let is_primary = |instance: &&InstanceStatus| instance.role.as_deref() == Some("primary");
        instances.iter().find(is_primary).filter(|instance| instance.state == "up")?.host.as_deref()
    }

    /// The host of a service that is up with exactly one instance.
    pub fn host_of(&self, service: &str) -> Option<&str> {
        match &self.service_in(service, "up")?.instances[..] {
            [only] if only.state == "up" => only.host.as_deref(),
            _ => None,
        }
    }
}
