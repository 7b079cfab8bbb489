//! What the store holds when a run begins.

use std::net::Ipv4Addr;

use drover_core::protocol::{Chunk, Head, Instance, Key, Member, Presence, Record};
use drover_model::{Amount, Host, HostName, Peer, Role, Spec, SpecId};

use crate::Scenario;

pub type Records = Vec<(Key, Record)>;

/// A simulated host's member record. Its CPU and memory are unlimited unless its spec limits them.
pub fn member(index: usize, name: &HostName, role: Role) -> Member {
    let addresses = vec![Ipv4Addr::from_bits(0x0a00_0001 + index as u32).into()];
    let id = name.as_str().parse().expect("a host's name is a valid id");
    let facts = ["cpu", "memory"].map(|capacity| (capacity.to_owned(), Amount(u64::MAX))).into();
    Member {
        presence: Presence::Up,
        boot: Some(crate::machine::boot_id(0)),
        facts,
        ..Member::new(Peer { name: name.clone(), id, addresses, port: 1 }, role)
    }
}

pub fn records(scenario: &Scenario) -> Records {
    let mut records = Records::new();
    let mut specs = scenario.specs.clone();
    for (index, (name, role)) in scenario.hosts.iter().enumerate() {
        let presence =
            if scenario.joining.contains(name) { Presence::Joining } else { Presence::Up };
        let member = Member { presence, ..member(index, name, *role) };
        records.push((Key::Member(name.clone()), Record::Member(member)));
        if !scenario.specs.iter().any(|spec| spec.id() == SpecId::Host(name.clone())) {
            specs.push(Spec::Host(Host {
                fence: scenario.fence.clone(),
                ..Host::named(name.clone())
            }));
        }
    }
    for spec in &mut specs {
        let Spec::Service(service) = spec else { continue };
        for (number, host) in (0..).zip(service.status.take().unwrap_or_default().hosts) {
            let id = service.name.instance(number);
            records.push((
                Key::Instance(id),
                Record::Instance(Instance { assigned_host: Some(host), ..Instance::default() }),
            ));
        }
    }
    records.push((Key::Chunk(0), Record::Chunk(Chunk { put: specs, ..Chunk::default() })));
    records.push((Key::Head, Record::Head(Head { chunks: 0..1, ..Head::default() })));
    records
}
