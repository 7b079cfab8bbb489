//! Says what an agent may ask of the cluster.
//!
//! Invariant: an operation that is not named here is refused. None that is named runs a program on
//! another host, or changes which services a host is eligible for, and so which secrets it gets.

use drover_model::{
    CLUSTER_WIDE, DiskMark, Driver, HostChange, HostName, JobId, LockLevel, Operation,
    ProcedureStep, Role, Scope, ServiceName, SnapshotId, Step,
};

use super::inspector::Inspector;
use crate::protocol::Probe;

impl<'a> Inspector<'a> {
    /// The name of the member with this id, and whether it votes or is nominated to.
    pub fn member_with_id(&self, id: &str) -> Option<(&'a HostName, bool)> {
        let mut members = self.snapshot.state.members.iter();
        let (name, member) = members.find(|(_, member)| member.peer.id.as_str() == id)?;
        Some((name, member.role.votes() || member.nominated.is_some_and(Role::votes)))
    }

    pub fn runs(&self, host: &HostName, service: &ServiceName) -> bool {
        self.snapshot.state.grants_on(host).any(|(id, _)| id.service == *service)
    }

    pub fn was_asked_on(&self, job: JobId, host: &HostName) -> bool {
        let who = self.snapshot.state.jobs.get(job).and_then(|job| job.who.split_once('@'));
        who.is_some_and(|(_, place)| place == host.as_str())
    }

    /// The jobs for which the host is running a program.
    pub fn jobs_at_work_on(&self, host: &HostName) -> impl Iterator<Item = JobId> {
        let calls = self.snapshot.state.calls.iter();
        let own = calls.filter(move |(_, call)| call.host == *host && !call.withdrawn);
        own.filter_map(|(key, _)| key.split('/').next()?.parse().ok().map(JobId))
    }

    /// The procedure steps that the host is running.
    pub fn procedure_steps_on(&self, host: &HostName) -> impl Iterator<Item = &'a ProcedureStep> {
        self.jobs_at_work_on(host).filter_map(|id| {
            let job = self.snapshot.state.jobs.get(id)?;
            if let Step::ProcedureStep(procedure_step) = job.steps.get(job.done)? {
                Some(procedure_step)
            } else {
                None
            }
        })
    }

    /// Whether the agent may ask for this operation. `sought` names the OCF resources that an
    /// adoption is looking for on that host.
    pub fn lets_agent(&self, agent: &HostName, operation: &Operation, sought: &[String]) -> bool {
        use HostChange::{Addresses, Cordon, OkToStop, Remove, TestFence, Uncordon};
        match operation {
            Operation::HandOver { host }
            | Operation::Fence { host, confirm: false }
            | Operation::FreezeScope { scope: Scope::Host(host), .. }
            | Operation::ThawScope { scope: Scope::Host(host) }
            | Operation::Disk { host, .. }
            | Operation::Host {
                host,
                change:
                    OkToStop
                    | Cordon { .. }
                    | Uncordon(_)
                    | Addresses(_)
                    | TestFence
                    | Remove { offline: false, .. },
            } => host == agent,
            Operation::RollingHostOp { hosts, .. } | Operation::HostOp { hosts, .. } => {
                hosts == std::slice::from_ref(agent)
            }
            Operation::Lock { claims, .. } => {
                claims.iter().all(|claim| claim.lock == LockLevel::Host.lock(agent))
            }
            Operation::Steer { job, .. } => self.was_asked_on(*job, agent),
            Operation::Disqualify { service, host, .. } => {
                host == agent && self.runs(agent, service)
            }
            Operation::Copies(report) => report.host == *agent,
            Operation::Attribute { host, name, .. } => {
                (host == agent && !name.starts_with(CLUSTER_WIDE))
                    || self.shares_attribute(agent, host, name, sought)
            }
            _ => false,
        }
    }

    /// An attribute belongs to the OCF resource whose name it contains, as that is how stock agents
    /// name theirs. One that names no resource is shared by the hosts of an OCF service.
    fn shares_attribute(
        &self,
        agent: &HostName,
        keeper: &HostName,
        attribute: &str,
        sought: &[String],
    ) -> bool {
        if DiskMark::parse(attribute).is_some() || SnapshotId::parse(attribute).is_some() {
            return false;
        }
        let resources = self.ocf_resources();
        let names = resources.iter().map(|(name, service)| (name, Some(*service)));
        let names = names.chain(sought.iter().map(|name| (name, None)));
        let mentioned: Vec<_> = names.filter(|(name, _)| mentions(attribute, name)).collect();
        if mentioned.is_empty() {
            let is_shared =
                |service| attribute.starts_with(CLUSTER_WIDE) || self.may_hold(keeper, service);
            let mut services = resources.iter().map(|(_, service)| *service);
            return !sought.is_empty()
                || services.any(|service| self.tends(agent, service) && is_shared(service));
        }
        // `db_pg` is only a part of what `master-shop_db_pg` names.
        let is_a_part = |name: &str| {
            mentioned.iter().any(|(other, _)| other.len() > name.len() && other.contains(name))
        };
        mentioned.iter().any(|(name, service)| {
            !is_a_part(name) && service.is_none_or(|service| self.tends(agent, service))
        })
    }

    /// Every OCF resource, by the name that its agent knows. Both specs and grants are read, as
    /// either can exist without the other.
    fn ocf_resources(&self) -> Vec<(String, &'a ServiceName)> {
        let state = self.snapshot.state;
        let specified = state.specs.services.values().flat_map(|service| {
            service.every_resource().map(move |(.., resource)| (resource, &service.name, 0))
        });
        let granted = state.instances.iter().flat_map(|(id, instance)| {
            instance.grant.iter().flat_map(move |grant| {
                let number = grant.actor(id).number;
                grant.resolved.resources.iter().map(move |resource| (resource, &id.service, number))
            })
        });
        let all = specified.chain(granted);
        all.filter(|(resource, ..)| matches!(resource.driver, Driver::Ocf(_)))
            .map(|(resource, service, number)| {
                (resource.agent_name(state.specs.name_on_hosts(service), number), service)
            })
            .collect()
    }

    /// Whether the host runs the service's agents: under a grant, or to probe for a copy.
    fn tends(&self, host: &HostName, service: &ServiceName) -> bool {
        let state = self.snapshot.state;
        let is_probed =
            matches!(state.service_state(service).probe, Probe::Running(_) | Probe::Watching(_));
        state
            .every_part_of(service)
            .any(|(_, instance)| instance.grant.as_ref().is_some_and(|grant| grant.host == *host))
            || (is_probed && self.may_hold(host, service))
    }

    /// Whether the service runs on the host, or its placement allows that.
    fn may_hold(&self, host: &HostName, service: &ServiceName) -> bool {
        let specs = self.specs();
        self.runs(host, service)
            || specs.services.get(service).is_some_and(|spec| {
                let labels = specs.hosts.get(host).map(|host| &host.labels);
                spec.placement.allows(host, labels)
            })
    }
}

/// Whether the name is in the text, and not as a part of a longer word.
fn mentions(text: &str, name: &str) -> bool {
    text.match_indices(name).any(|(start, _)| {
        !text[..start].ends_with(char::is_alphanumeric)
            && !text[start + name.len()..].starts_with(char::is_alphanumeric)
    })
}
