//! Plans the adoption of services that already run.

use drover_model::{Finding, Service, Spec, Topology};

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
