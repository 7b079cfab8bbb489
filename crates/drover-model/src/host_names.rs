//! Matches a host's short name to its fully qualified one, and the other way round.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use crate::{
    Bookkeeping, Error, ErrorKind, HostChange, HostName, LockLevel, Operation, Placement, Scope,
    Service, Spec, SpecId, listed,
};

pub struct HostNames<'a>(BTreeMap<&'a str, &'a HostName>);

impl<'a> FromIterator<&'a HostName> for HostNames<'a> {
    fn from_iter<I: IntoIterator<Item = &'a HostName>>(known: I) -> Self {
        Self(known.into_iter().map(|host| (host.as_str(), host)).collect())
    }
}

impl<'a> HostNames<'a> {
    /// The host with exactly this name, or else the hosts whose names differ only by a domain
    /// suffix.
    pub fn candidates(&self, name: &str) -> Vec<&'a HostName> {
        if let Some(host) = self.0.get(name) {
            return vec![host];
        }
        let shorter = name.match_indices('.').filter_map(|(at, _)| self.0.get(&name[..at]));
        let start = format!("{name}.");
        let longer = self
            .0
            .range::<str, _>((Included(&*start), Unbounded))
            .take_while(|entry| entry.0.starts_with(&start));
        shorter.chain(longer.map(|entry| entry.1)).copied().collect()
    }

    fn meant(&self, name: &str) -> Result<Option<&'a HostName>, Error> {
        match &self.candidates(name)[..] {
            all @ [_, _, ..] => Err(ErrorKind::BadInput
                .because(format!("`{name}` could be any of {}", listed(all)))
                .help("write one of those")),
            one => Ok(one.first().copied()),
        }
    }

    pub fn find(&self, name: &str) -> Result<&'a HostName, Error> {
        self.meant(name)?.ok_or_else(|| Error::unknown("host", name, self.0.keys().copied()))
    }

    /// Rewrites each name to its host's spelling. An unknown name is left for later checks to
    /// refuse.
    pub fn respell<'n>(
        &self,
        names: impl IntoIterator<Item = &'n mut HostName>,
    ) -> Result<(), Error> {
        for name in names {
            self.meant(name.as_str())?.into_iter().for_each(|host| name.clone_from(host));
        }
        Ok(())
    }

    /// Respells the names in Host specs first, and then in services, which may name those hosts.
    pub fn respell_specs(&self, specs: &mut [Spec]) -> Result<(), Error> {
        let mut new = Vec::new();
        for spec in &mut *specs {
            if let Spec::Host(host) = spec {
                self.respell([&mut host.name])?;
                new.push(host.name.clone());
            }
        }
        let all: HostNames<'_> = self.0.values().copied().chain(&new).collect();
        specs.iter_mut().try_for_each(|spec| match spec {
            Spec::Service(service) => all.respell(service.hosts_mut()),
            _ => Ok(()),
        })
    }
}

impl HostName {
    /// Whether `name` is this host's name, allowing for a longer or shorter domain suffix.
    pub fn answers_to(&self, name: &str) -> bool {
        !HostNames::from_iter([self]).candidates(name).is_empty()
    }
}

impl Operation {
    /// Rewrites each host name in the operation to that host's own spelling. The name of a host
    /// that is joining is left as given.
    pub fn respell_hosts<'a>(
        &mut self,
        known: impl FnOnce() -> HostNames<'a>,
    ) -> Result<(), Error> {
        use Operation::*;
        let known = LazyCell::new(known);
        match self {
            Apply { specs, .. } | Planner(Bookkeeping::Reserve { specs, .. }) => {
                let names_a_host = specs.iter_mut().any(|spec| match spec {
                    Spec::Service(service) => service.hosts_mut().next().is_some(),
                    other => matches!(other, Spec::Host(_)),
                });
                if names_a_host { known.respell_specs(specs) } else { Ok(()) }
            }
            Delete { specs } => known.respell(specs.iter_mut().filter_map(|id| match id {
                SpecId::Host(host) => Some(host),
                _ => None,
            })),
            Host { host, change: HostChange::Replace { with, .. } } => known.respell([host, with]),
            Host { host, .. }
            | HandOver { host }
            | Fence { host, .. }
            | Disk { host, .. }
            | Disqualify { host, .. }
            | Evacuate { host, .. }
            | FreezeScope { scope: Scope::Host(host), .. }
            | ThawScope { scope: Scope::Host(host) }
            | Planner(Bookkeeping::Host { name: host, .. } | Bookkeeping::Machine { host, .. }) => {
                known.respell([host])
            }
            Place { hosts, .. }
            | RollingHostOp { hosts, .. }
            | HostOp { hosts, .. }
            | Planner(Bookkeeping::Replan { exclude: hosts, .. }) => known.respell(hosts),
            Move { from, to, .. } => known.respell(from.iter_mut().chain(to)),
            Procedure(procedure) => {
                known.respell(procedure.steps.iter_mut().flat_map(|step| &mut step.hosts))
            }
            Lock { claims, .. } => {
                let mut locks = claims
                    .iter_mut()
                    .map(|claim| &mut claim.lock)
                    .filter(|lock| lock.level == LockLevel::Host);
                locks.try_for_each(|lock| {
                    known
                        .meant(&lock.name)?
                        .into_iter()
                        .for_each(|host| lock.name = host.to_string());
                    Ok(())
                })
            }
            _ => Ok(()),
        }
    }
}

impl Service {
    /// The host names in the service's spec.
    pub fn hosts_mut(&mut self) -> impl Iterator<Item = &mut HostName> {
        let placed = self.placement.given_mut().into_iter().flat_map(|placement| {
            let Placement { hosts, dr_hosts, never_primary, .. } = placement;
            [hosts, dr_hosts, never_primary]
        });
        let after = self.after.iter_mut().flat_map(|dependency| &mut dependency.host);
        let lists = placed
            .chain(self.overrides.iter_mut().map(|entry| &mut entry.hosts))
            .chain(self.status.iter_mut().map(|whereabouts| &mut whereabouts.hosts));
        lists.flatten().chain(after.filter(|host| host.as_str() != "localhost"))
    }
}
