//! What a trial has done to each service, by what the simulated hosts really run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{
    Driver, HostName, ReasonCode, Service, ServiceName, Specs, State, Takeover, Topology, listed,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rehearsal;
use crate::databases;
use crate::oracle::{liveness, overlap};

pub const CANNOT_COMMIT: &str =
    "its primary runs, but too few replicas are left to acknowledge a commit";

/// Why a service does not survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Fewer instances serve than its `min`.
    BelowMinimum,
    /// Its primary lacks the replicas to acknowledge a write.
    CannotCommit,
    /// It runs on, but a service that it needs stays down.
    DependencyDown,
    /// It starts on another host, whose own storage lacks its data.
    LocalData,
    /// It stays up, because the drain or the rollout is refused for its sake.
    Refused,
    StorageLost,
    /// It comes back, but later than its `max_downtime`.
    TooSlow,
    /// It runs twice, or loses a write.
    Unsafe,
    /// The reason that `drover status` would give.
    #[serde(untagged)]
    Status(ReasonCode),
}

#[derive(Clone, Debug, Default)]
pub struct Impact {
    pub downtime: Duration,
    /// Why it does not come back, if it does not.
    pub failure: Option<(Cause, String)>,
    /// Why planned work was refused for its sake, if it was.
    pub refusal: Option<String>,
}

#[derive(Clone, Default)]
pub struct Outcome {
    /// Only the services that were down at some time.
    pub impacts: BTreeMap<ServiceName, Impact>,
    /// The hosts on which a service that moves only on proof now serves, and none of its kind did before.
    pub successors: BTreeSet<(HostName, ProofNeeded)>,
}

/// Whether a service is promotable, and whether a lease frees it. Those decide what lets it leave a host.
pub type ProofNeeded = (bool, bool);

fn proof_needed(spec: &Service) -> ProofNeeded {
    (spec.topology == Topology::Promotable, spec.takeover == Takeover::Lease)
}

/// Whether an instance keeps its data on its own host alone.
pub fn has_local_data(specs: &Specs, spec: &Service) -> bool {
    let pools = spec.volumes().filter_map(|name| specs.pools.get(&specs.volumes.get(name)?.pool));
    spec.is_exclusive()
        && pools.into_iter().any(|pool| !pool.shared && pool.drbd.is_none())
        && !spec.resources.iter().any(|resource| matches!(resource.driver, Driver::Sync(_)))
}

impl Rehearsal {
    /// Call once things have settled.
    pub fn outcome(&mut self) -> Outcome {
        let sim = &mut self.sim;
        let downtimes = sim.oracle.take_downtime(&mut sim.report.downtime, sim.now);
        let mut outcome = Outcome::default();
        for (name, home) in self.homes.iter() {
            let Some(spec) = self.specs().services.get(name) else { continue };
            let is_untried = |host: &&HostName| {
                matches!(spec.topology, Topology::Failover | Topology::Promotable)
                    && !self.had_the_like(host, spec)
            };
            outcome.successors.extend(
                self.serving(name)
                    .filter(is_untried)
                    .map(|host| (host.clone(), proof_needed(spec))),
            );
            let impact = Impact {
                downtime: downtimes.get(name).copied().unwrap_or_default(),
                failure: self.failure(spec, home),
                refusal: self.refusal_for(name),
            };
            if impact.failure.is_some() || impact.refusal.is_some() || !impact.downtime.is_zero() {
                outcome.impacts.insert(name.clone(), impact);
            }
        }
        self.add_dependents(&mut outcome.impacts);
        if let Some(violation) = self.sim.report.violations.first() {
            let failure =
                (Cause::Unsafe, format!("{}, which is a fault in Drover", violation.detail));
            outcome.impacts.values_mut().for_each(|impact| impact.failure = Some(failure.clone()));
        }
        outcome
    }

    fn refusal_for(&self, service: &ServiceName) -> Option<String> {
        let names_it = |why: &&String| {
            why.split([' ', ',', ';', ':', '#', '`']).any(|word| word == service.as_str())
        };
        self.refusals()[self.earlier_refusals..].iter().find(names_it).cloned()
    }

    /// Whether a service that needs the same proof to leave its host has served there from the start.
    fn had_the_like(&self, host: &HostName, spec: &Service) -> bool {
        let tenants = self.homes.iter().filter(|(_, home)| home.contains(host));
        let mut specs = tenants.filter_map(|(name, _)| self.specs().services.get(name));
        specs.any(|other| proof_needed(other) == proof_needed(spec))
    }

    fn failure(&self, spec: &Service, home: &BTreeSet<HostName>) -> Option<(Cause, String)> {
        let name = &spec.name;
        let count = self.serving(name).count();
        let least = if spec.topology == Topology::Promotable {
            1
        } else {
            (spec.minimum() as usize).min(home.len())
        };
        if self.without_storage.contains(name) {
            Some((Cause::StorageLost, "the pool that has its data is lost".into()))
        } else if count == 0 {
            Some(self.why_down(name))
        } else if count < least {
            let (_, why) = self.why_down(name);
            Some((
                Cause::BelowMinimum,
                format!("{count} of its instances serve, and its `min` is {least}: {why}"),
            ))
        } else if self.cannot_commit(name) {
            Some((Cause::CannotCommit, CANNOT_COMMIT.into()))
        } else if has_local_data(self.specs(), spec)
            && self.serving(name).filter(|host| home.contains(*host)).count() < least
        {
            let why = format!(
                "it starts on {} with an empty volume, as its pool is not shared",
                listed(self.serving(name))
            );
            Some((Cause::LocalData, why))
        } else {
            None
        }
    }

    /// Whether the service has a primary, which lacks the replicas to acknowledge a write.
    pub(super) fn cannot_commit(&self, name: &ServiceName) -> bool {
        let mut primaries = overlap::serving(&self.sim, name).peekable();
        primaries.peek().is_some()
            && primaries.all(|host| databases::cannot_commit(&self.sim, host, name))
    }

    /// What the controller would say of a service that does not serve.
    fn why_down(&self, name: &ServiceName) -> (Cause, String) {
        let cluster = liveness::inspect(&self.sim).filter(|cluster| !cluster.is_stale());
        match cluster.and_then(|cluster| cluster.service(name).ok()) {
            None => (Cause::Status(ReasonCode::NoQuorum), "the cluster has no quorum".into()),
            Some(status) if status.reason.is_empty() => (
                Cause::Status(ReasonCode::Other),
                "it does not serve, though it is shown as up".into(),
            ),
            Some(status) => {
                (Cause::Status(status.reason_code.unwrap_or(ReasonCode::Other)), status.reason)
            }
        }
    }

    /// The services that are meant to run and do not, before anything is supposed.
    pub fn down_already(&self) -> BTreeMap<ServiceName, Impact> {
        let cluster = liveness::inspect(&self.sim);
        let is_meant = |name| {
            cluster
                .as_ref()
                .and_then(|cluster| cluster.service(name).ok())
                .is_some_and(|status| status.state != State::Stopped)
        };
        let down = self
            .specs()
            .own_services()
            .map(|spec| &spec.name)
            .filter(|name| !self.homes.contains_key(*name) && is_meant(*name));
        down.map(|name| {
            (name.clone(), Impact { failure: Some(self.why_down(name)), ..Impact::default() })
        })
        .collect()
    }

    /// Counts a service as down if one that it needs stays down.
    fn add_dependents(&self, impacts: &mut BTreeMap<ServiceName, Impact>) {
        loop {
            let has_failed = |name: &ServiceName| {
                impacts.get(name).is_some_and(|impact| impact.failure.is_some())
            };
            if !impacts.keys().any(has_failed) {
                return;
            }
            let running = self
                .running()
                .filter(|name| !has_failed(name))
                .filter_map(|name| self.specs().services.get(name));
            let dependents = running.filter_map(|spec| {
                let needed = spec
                    .supports()
                    .chain(&spec.placement.requires)
                    .find(|name| has_failed(name))?;
                Some((
                    spec.name.clone(),
                    format!("it runs, but needs {needed}, which does not come back"),
                ))
            });
            let dependents: Vec<_> = dependents.collect();
            if dependents.is_empty() {
                return;
            }
            for (name, why) in dependents {
                impacts.entry(name).or_default().failure = Some((Cause::DependencyDown, why));
            }
        }
    }
}
