//! Plans the adoption of services that already run.

use std::collections::BTreeSet;

use drover_model::{
    Finding, Operation, Orchestrate, Service, ServiceName, Spec, Specs, Step, Topology,
};

use super::services::in_start_order;
use crate::protocol::{Key, Record, Replication};
use crate::schedule::Assignments;
use crate::snapshot::Snapshot;

/// Returns the assignments of new services found running, and the service states that record that.
pub fn adoptions(
    snapshot: Snapshot<'_>,
    put: &[Spec],
) -> (Assignments, Vec<(Key, Option<Record>)>) {
    let mut assignments = Assignments::new();
    let mut writes = Vec::new();
    for spec in put {
        let Spec::Service(Service { name, topology, status: Some(status), .. }) = spec else {
            continue;
        };
        if status.found.is_none()
            || *topology == Topology::Span
            || snapshot.state.specs.services.contains_key(name)
        {
            continue;
        }
        assignments.extend(
            (0..)
                .zip(&status.hosts)
                .map(|(number, host)| (name.instance(number), Some(host.clone()))),
        );
        let mut service_state = snapshot.state.service_state(name).clone();
        if *topology == Topology::Failover {
            service_state.adopted = status.hosts.iter().cloned().collect();
        }
        if let (Some(Finding::Promoted), Some(host)) = (status.found, status.hosts.first()) {
            service_state.replication = Replication {
                forced: Some(host.clone()),
                primary: Some(host.clone()),
                current: [host.clone()].into(),
                incarnation: snapshot.state.head.incarnation,
                ..Replication::default()
            };
        }
        if service_state != *snapshot.state.service_state(name) {
            writes.push((Key::Service(name.clone()), Some(Record::Service(service_state))));
        }
    }
    (assignments, writes)
}

/// The new services that were found running whole, and that nothing but a start would take up. An
/// `ha` service needs no command, and an exclusive one is taken up by its own probe.
pub fn awaiting_start(snapshot: Snapshot<'_>, put: &[Spec]) -> BTreeSet<ServiceName> {
    let awaits_start = |spec: &Spec| {
        let Spec::Service(service @ Service { status: Some(status), .. }) = spec else {
            return None;
        };
        let is_whole = status.found.is_some() && status.hosts.len() >= service.target() as usize;
        let is_new = !snapshot.state.specs.services.contains_key(&service.name);
        let needs_command = service.orchestrate != Orchestrate::Ha && !service.is_exclusive();
        (is_whole && is_new && needs_command).then(|| service.name.clone())
    };
    put.iter().filter_map(awaits_start).collect()
}

/// Starts each of these services in a child job, after those that it depends on.
pub fn start_steps(specs: &Specs, services: &BTreeSet<ServiceName>) -> Vec<Step> {
    let ordered = in_start_order(specs, services, |_| true).into_iter();
    let start = |spec: &Service| Step::Submit {
        operation: Operation::Start { service: spec.name.clone() }.into(),
    };
    ordered.filter(|spec| services.contains(&spec.name)).map(start).collect()
}
