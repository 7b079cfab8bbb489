//! The cluster that a rehearsal is about, as the records from which the simulator begins.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::Inspector;
use drover_core::protocol::{HostFailure, Key, Member, Record, ServiceState};
use drover_model::{
    Action, Epoch, Error, ErrorKind, Failure, HostName, HostNames, Orchestrate, Resource, Role,
    Service, Spec, Specs, Topology,
};
use serde::{Deserialize, Serialize};

use crate::genesis::{self, Records};
use crate::machine::boot_id;
use crate::{Scenario, Times};

/// The witness that is added to files in which no host votes. No fault befalls it.
pub const OUTSIDE_CONTROLLER: &str = "the-controller";

#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    pub(crate) records: Records,
    pub(crate) times: Times,
    /// The services that only hold room, as they were before `embody`.
    pub(crate) bare: Vec<Spec>,
    /// Whether `drover provision` is taken to have run for each service, which no file can say.
    pub(crate) is_provisioned: bool,
    pub(crate) is_of_files: bool,
}

impl Subject {
    pub fn of_cluster(cluster: &Inspector<'_>) -> Self {
        Self::new(cluster.snapshot(), Times::measured(cluster.events(0, None)))
    }

    pub fn of_files(mut specs: Vec<Spec>) -> Result<Self, Error> {
        HostNames::from_iter([]).respell_specs(&mut specs)?;
        crate::secrets::add_missing(&mut specs);
        let all: Specs = specs.iter().cloned().collect();
        let validation_errors = all.validation_errors();
        if !validation_errors.is_empty() {
            return Err(Error::invalid(validation_errors));
        }
        let hosts = hosts_in(&all)?;
        for spec in &mut specs {
            let Spec::Service(Service { status: Some(status), placement, .. }) = spec else {
                continue;
            };
            status.hosts.retain(|host| hosts.get(host).is_some_and(|role| *role != Role::Witness));
            // The simulated agent finds every copy fit, so the real one's verdict becomes a rule.
            if let Some(scores) = &status.scores {
                let unfit = all
                    .hosts
                    .keys()
                    .filter(|host| scores.get(*host).is_none_or(|score| *score < 0));
                let never: BTreeSet<_> = unfit.chain(&placement.never_primary).cloned().collect();
                placement.never_primary = never.into_iter().collect();
            }
        }
        let mut records = genesis::records(&Scenario::of(hosts, specs));
        // What runs by a file's `status` was started, even if that took a command.
        for (key, record) in &mut records {
            if let (Key::Instance(id), Record::Instance(instance)) = (key, record) {
                instance.resume = all.services[&id.service].orchestrate != Orchestrate::Ha;
            }
        }
        records.extend(all.services.values().filter_map(failures_of));
        Ok(Self { is_provisioned: true, is_of_files: true, ..Self::new(records, Times::default()) })
    }

    /// Has the records speak of the simulated hosts' first boot.
    fn new(mut records: Records, times: Times) -> Self {
        let mut bare = Vec::new();
        for (_, record) in &mut records {
            match record {
                Record::Chunk(chunk) => {
                    bare.extend(chunk.put.iter().filter(|spec| only_holds_room(spec)).cloned());
                    chunk.put.iter_mut().for_each(embody)
                }
                Record::Instance(instance) => {
                    instance.grant.iter_mut().for_each(|grant| grant.boot = boot_id(0))
                }
                Record::Attributes(attributes) => attributes.boot = Some(boot_id(0)),
                Record::Member(member) => {
                    member.paths.take_if(|paths| member.boot.as_ref() != Some(&paths.boot));
                    // The copy's paths begin closed, so each `on` that had worked runs again.
                    member.paths.take_if(|paths| paths.no_access.is_none());
                    member.paths.iter_mut().for_each(|paths| paths.boot = boot_id(0));
                    member.boot = Some(boot_id(0));
                    member.leaving = member.leaving.as_ref().map(|_| boot_id(0));
                    member.conditions.booted_frozen = false;
                    member.survived_fence = None;
                }
                _ => {}
            }
        }
        Self { records, times, bare, is_provisioned: false, is_of_files: false }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        self.records.iter().filter_map(|(_, record)| {
            if let Record::Member(member) = record { Some(member) } else { None }
        })
    }

    /// Replaces a spec without an apply, and so without its checks.
    pub(crate) fn put(&mut self, spec: &Spec) {
        for (_, record) in &mut self.records {
            if let Record::Chunk(chunk) = record {
                chunk.put.push(spec.clone());
            }
        }
    }
}

/// The hosts that are up, each with its role.
fn hosts_in(specs: &Specs) -> Result<BTreeMap<HostName, Role>, Error> {
    let mentioned = specs.services.values().flat_map(|service| {
        service.placement.hosts.iter().chain(service.status.iter().flat_map(|status| &status.hosts))
    });
    let role = |name: &HostName| match specs.hosts.get(name) {
        Some(host) if host.agentless || host.status.lost => None,
        spec => Some((name.clone(), spec.and_then(|host| host.status.role).unwrap_or(Role::Agent))),
    };
    let mut hosts: BTreeMap<_, _> = specs.hosts.keys().chain(mentioned).filter_map(role).collect();
    if !hosts.values().any(|role| role.votes()) {
        let name = OUTSIDE_CONTROLLER.parse().map_err(|why| ErrorKind::Failed.because(why))?;
        hosts.insert(name, Role::Witness);
    }
    Ok(hosts)
}

/// Whether it fails over only to a host that has been provisioned for it.
pub fn needs_provisioning(service: &Service) -> bool {
    service.topology == Topology::Failover
        && service.resources.iter().any(|resource| resource.provisions().is_some())
}

fn only_holds_room(spec: &Spec) -> bool {
    matches!(spec, Spec::Service(service) if service.machine.is_none() && service.resources.is_empty())
}

/// Gives a service that only reserves capacity a process to run, so that it can fail and be down.
/// The service becomes flex, so that it still needs no proof to move.
pub fn embody(spec: &mut Spec) {
    if only_holds_room(spec)
        && let Spec::Service(service) = spec
    {
        service.resources.extend(body());
        if service.topology == Topology::Failover {
            service.topology = Topology::Flex;
            (service.takeover, service.stop_failure) = Default::default();
        }
    }
}

fn body() -> Option<Resource> {
    serde_json::from_value(serde_json::json!({"name": "room", "process": {"command": ["hold"]}}))
        .ok()
}

pub fn is_embodied(service: &Service) -> bool {
    service.resources.first() == body().as_ref()
}

/// The record of the failures that a service's `status` lists.
fn failures_of(service: &Service) -> Option<(Key, Record)> {
    let hosts = Some(&service.status.as_ref()?.failed_on).filter(|hosts| !hosts.is_empty())?;
    let resource = service.resources.first()?.name.clone();
    let failure = Failure::new("its `status` says so");
    let fault = drover_model::Fault { resource, action: Action::Start, failure };
    let mark = HostFailure::new(Epoch::default(), fault, false);
    let host_failures = hosts.iter().map(|host| (host.clone(), mark.clone())).collect();
    let state = ServiceState { host_failures, ..ServiceState::default() };
    Some((Key::Service(service.name.clone()), Record::Service(state)))
}
