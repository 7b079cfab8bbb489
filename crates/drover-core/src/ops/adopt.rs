//! Plans the adoption of services that already run.

use drover_model::{Finding, Service, Spec, Topology};

use crate::protocol::{Key, Lineage, Record};
use crate::schedule::Bookings;
use crate::snapshot::World;

/// The bookings of the new services that were found running, and the intents that record the find.
pub fn adoptions(world: World<'_>, put: &[Spec]) -> (Bookings, Vec<(Key, Option<Record>)>) {
    let (mut bookings, mut writes) = (Bookings::new(), Vec::new());
    for spec in put {
        let Spec::Service(Service { name, topology, status: Some(status), .. }) = spec else {
            continue;
        };
        if status.found.is_none()
            || *topology == Topology::Span
            || world.view.specs.services.contains_key(name)
        {
            continue;
        }
        bookings.extend(
            (0..)
                .zip(&status.hosts)
                .map(|(number, host)| (name.instance(number), Some(host.clone()))),
        );
        let mut intent = world.view.intent(name).clone();
        if *topology == Topology::Failover {
            intent.adopted = status.hosts.iter().cloned().collect();
        }
        if let (Some(Finding::Promoted), Some(host)) = (status.found, status.hosts.first()) {
            intent.lineage = Lineage {
                forced: Some(host.clone()),
                primary: Some(host.clone()),
                current: [host.clone()].into(),
                incarnation: world.view.head.incarnation,
                ..Lineage::default()
            };
        }
        if intent != *world.view.intent(name) {
            writes.push((Key::Service(name.clone()), Some(Record::Service(intent))));
        }
    }
    (bookings, writes)
}
