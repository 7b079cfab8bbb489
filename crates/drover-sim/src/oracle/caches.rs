//! Checks that what the controller keeps up to date piece by piece equals what it would build anew.

use drover_core::{Census, Outlook, Totals};
use drover_model::{HostState, Status};

use crate::machine;
use crate::oracle::liveness;
use crate::simulation::{Id, Life, Simulation};

#[derive(Clone, Default)]
pub struct Caches {
    /// The host and the life of a daemon, with the census that has followed that daemon.
    census: Option<((Id, Option<Life>), Census)>,
    /// The indexes change only with the store.
    checked_revision: u64,
}

/// `status` must be that of `liveness::inspect`, as of now.
pub fn audit(sim: &mut Simulation, status: &Status) {
    let mut caches = std::mem::take(&mut sim.oracle.caches);
    let Some(cluster) = liveness::inspect(sim) else { return };

    let host = sim.ids[cluster.me()];
    let owner = (host, machine::daemon_life(sim, host));
    caches.census.take_if(|(known, _)| *known != owner);
    let (_, census) = caches.census.get_or_insert_with(|| (owner, Census::default()));
    census.refresh(&cluster, &Outlook::default());
    let expected = Totals::of(&status.services);
    let mut errors = Vec::new();
    if census.totals != expected || cluster.service_count() != status.services.len() {
        errors.push(format!("the census has {:?}, and the status {expected:?}", census.totals));
    }
    let (revision, absent) = cluster.stamp();
    let states = status.hosts.iter().map(|host| (host.name.clone(), host.state));
    let expected: Vec<_> = states.filter(|(_, state)| *state != HostState::Up).collect();
    if absent != expected || cluster.host_count() != status.hosts.len() {
        errors.push(format!("the absent hosts are given as {absent:?}, and are {expected:?}"));
    }
    if std::mem::replace(&mut caches.checked_revision, revision) != revision {
        errors.extend(cluster.index_errors());
    }
    sim.oracle.caches = caches;
    errors.into_iter().for_each(|detail| sim.violate("nothing that is kept goes stale", detail));
}
