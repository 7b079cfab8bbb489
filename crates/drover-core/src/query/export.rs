//! Copies the specs, or the whole state, without the values of secrets.

use drover_model::{Host, HostStanding, Service, Spec, Whereabouts};

use super::inspector::Inspector;
use crate::protocol::{Chunk, Head, Key, Record};

impl<'a> Inspector<'a> {
    /// Every spec but the secrets, each service with where it runs.
    pub fn export(&self) -> Vec<Spec> {
        // The roles of only some voters would describe another quorum.
        let mut voters = self.snapshot.state.hosts().filter(|(_, member)| member.role.votes());
        let has_every_voter = voters.all(|(name, _)| self.specs().hosts.contains_key(name));
        let shown = self.specs().iter().filter_map(|spec| match spec {
            Spec::Secret(_) => None,
            Spec::Service(service) if service.machine.is_none() => {
                let state = self.snapshot.state;
                let mut hosts: Vec<_> =
                    state.grants_of(&service.name).map(|(_, grant)| grant.host.clone()).collect();
                hosts.sort_by_key(|host| {
                    state.primary_of(&service.name).is_none_or(|grant| grant.host != *host)
                });
                Some(Spec::Service(Service {
                    status: Some(Whereabouts { hosts, ..Whereabouts::default() }.into()),
                    ..service
                }))
            }
            Spec::Host(host) if has_every_voter => {
                let role =
                    self.member(&host.name).map(|(_, role)| role).filter(|role| role.votes());
                Some(Spec::Host(Host { status: HostStanding { role, lost: false }, ..host }))
            }
            other => Some(other),
        });
        shown.collect()
    }

    /// The cluster as it stands, without its history, its jobs or the values of its secrets.
    pub fn snapshot(&self) -> Vec<(Key, Record)> {
        let state = self.snapshot.state;
        let mut put: Vec<_> = state.specs.iter().collect();
        for spec in &mut put {
            if let Spec::Secret(secret) = spec {
                secret.data.values_mut().for_each(|value| value.0 = Default::default());
            }
        }
        let head = Head { chunks: 0..1, promised: 0..0, journal: None, ..state.head.clone() };
        let mut records = vec![
            (Key::Head, Record::Head(head)),
            (Key::Chunk(0), Record::Chunk(Chunk { put, ..Chunk::default() })),
        ];
        records.extend(state.current_records());
        records
    }
}
