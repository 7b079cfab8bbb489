//! Says where a freeze keeps Drover from acting.

use drover_model::{HostName, InstanceId, Operation, Scope, ServiceName};

use super::cluster::ClusterState;

impl ClusterState {
    /// Whether the cluster is frozen, or the whole service.
    pub fn is_frozen(&self, service: &ServiceName) -> bool {
        self.has_freeze(|| Scope::Cluster) || self.has_freeze(|| Scope::Service(service.clone()))
    }

    pub fn has_freeze(&self, scope: impl FnOnce() -> Scope) -> bool {
        !self.freezes.is_empty() && self.freezes.contains_key(&scope())
    }

    /// Whether any instance of the service is frozen.
    pub fn is_partly_frozen(&self, service: &ServiceName) -> bool {
        let [first, last] = [0, u32::MAX].map(|number| Scope::Instance(service.instance(number)));
        self.is_frozen(service) || self.freezes.range(first..=last).next().is_some()
    }

    pub fn is_commanded(&self, service: &ServiceName) -> bool {
        self.jobs.running().any(|job| job.commanded().any(|other| other == service))
    }

    /// Whether a job starts the service, and wants a start that fails to be left as it is.
    pub fn is_being_inspected(&self, service: &ServiceName) -> bool {
        let mut own = self.jobs.running().filter(|job| job.commands.as_ref() == Some(service));
        own.any(|job| matches!(self.jobs.request(job), Some(Operation::StartToInspect { .. })))
    }

    /// False for a frozen service, except while a job commands it.
    pub fn may_act(&self, service: &ServiceName) -> bool {
        !self.is_frozen(service) || self.overrides_freezes(service)
    }

    fn overrides_freezes(&self, service: &ServiceName) -> bool {
        !self.specs.services.contains_key(service) || self.is_commanded(service)
    }

    /// Like `may_act`, but for one instance, and on a host if one is given.
    pub fn may_act_on(&self, id: &InstanceId, host: Option<&HostName>) -> bool {
        let frozen = self.is_frozen(&id.service)
            || self.has_freeze(|| Scope::Instance(id.clone()))
            || host.is_some_and(|host| self.has_freeze(|| Scope::Host(host.clone())));
        !frozen
            || self.overrides_freezes(&id.service)
            || host.is_some_and(|host| self.is_leaving(host))
    }
}
