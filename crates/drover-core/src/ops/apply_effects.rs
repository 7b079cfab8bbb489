//! Says what a change of specs will do to each instance.

use std::collections::BTreeSet;

use drover_model::{
    Change, ChangeKind, Error, HostName, InstanceId, Orchestrate, Part, Scope, Service,
    ServiceName, SpecId, listed, word,
};

use super::apply::Revised;
use super::disruption::ensure_rollable;
use crate::protocol::Disruption;
use crate::schedule::Allocations;
use crate::snapshot::Snapshot;

impl Revised {
    /// Adds the effect on each instance to the changes, and returns the services that need a
    /// rollout. `allocations` must hold the new assignments.
    pub(super) fn describe_effects(
        &mut self,
        snapshot: Snapshot<'_>,
        allocations: &Allocations,
        commanded: Option<&ServiceName>,
        revised: &BTreeSet<ServiceName>,
    ) -> Result<Vec<ServiceName>, Error> {
        let state = snapshot.state;
        let unwanted = snapshot.state.unwanted_under(&self.reindexed.index);
        let mut concerned: BTreeSet<_> = self.assignments.keys().collect();
        // A service stops and starts with one that it comes after.
        let switched: BTreeSet<_> = unwanted.symmetric_difference(&state.unwanted).collect();
        concerned
            .extend(switched.iter().flat_map(|name| state.instances_of(name)).map(|(id, _)| id));
        let mut is_everything = false;
        for id in self.changes.keys() {
            match id {
                SpecId::Host(host) => concerned.extend(state.instances_on(host).map(|(id, _)| id)),
                SpecId::Service(name) => {
                    concerned.extend(state.every_part_of(name).map(|(id, _)| id))
                }
                SpecId::Secret(_) | SpecId::Config(_) | SpecId::Pool(_) | SpecId::Volume(_)
                    if !is_everything =>
                {
                    is_everything = true;
                    concerned.extend(
                        state
                            .instances
                            .iter()
                            .filter(|(_, instance)| instance.grant.is_some())
                            .map(|(id, _)| id),
                    )
                }
                _ => {}
            }
        }
        let mut effects = Vec::new();
        let mut rolled = BTreeSet::new();
        for id in concerned {
            let stored = state.instances.get(id);
            let spec = self.specs.services.get(&id.service);
            let next = self
                .reindexed
                .index
                .slot(id)
                .and_then(|slot| allocations.host_of(slot))
                .map(|host| self.reindexed.index.host_name(host));
            let grant = stored.and_then(|instance| instance.grant.as_ref());
            // A job commands its service only while it waits for it to come up.
            let is_commanded = commanded == Some(&id.service) && !unwanted.contains(&id.service);
            let when = |host: &HostName| self.delay(snapshot, id, host, is_commanded);
            let next = match (id.part, grant) {
                (Part::Main, _) => next,
                (Part::Primary, Some(grant))
                    if !self
                        .reindexed
                        .index
                        .service(&id.service)
                        .into_iter()
                        .flat_map(|service| allocations.instances(service))
                        .any(|(_, host)| *self.reindexed.index.host_name(host) == grant.host) =>
                {
                    effects.push((
                        &id.service,
                        format!("demote on {}{}", grant.host, when(&grant.host)),
                    ));
                    continue;
                }
                (Part::Primary | Part::Standby, Some(grant))
                    if spec.is_some() && !unwanted.contains(&id.service) =>
                {
                    Some(&grant.host)
                }
                _ => continue,
            };
            let is_named = self.changes.contains_key(&SpecId::Service(id.service.clone()));
            // A new revision may mend a stop that is under way, so the rollout must reach it.
            let mends_stop = revised.contains(&id.service)
                && grant.is_some_and(|grant| grant.is_stopping())
                && spec.zip(next).is_some()
                && !unwanted.contains(&id.service);
            if mends_stop && state.may_act(&id.service) {
                rolled.insert(&id.service);
            }
            let effect = match (grant, spec.zip(next)) {
                // The instance's spec and assigned host are both unchanged.
                (None, Some((_, host)))
                    if stored
                        .is_some_and(|instance| instance.assigned_host.as_ref() == Some(host))
                        && !is_named
                        && !switched.contains(&id.service) =>
                {
                    continue;
                }
                (None, Some((_, host))) if self.adopted.contains_key(id) => {
                    format!("adopt on {host}")
                }
                (None, Some((spec, host))) if !is_commanded && awaits_command(spec, host) => {
                    format!("reserve capacity on {host}")
                }
                (None, Some((_, host))) if !unwanted.contains(&id.service) => {
                    format!("start on {host}{}", when(host))
                }
                (None, _) => continue,
                // It is stopping already, for a reason that this change has no part in.
                (Some(grant), _)
                    if grant.is_stopping()
                        && !is_named
                        && !revised.contains(&id.service)
                        && !switched.contains(&id.service)
                        && !self.assignments.contains_key(id) =>
                {
                    continue;
                }
                (Some(grant), Some((spec, host)))
                    if grant.host != *host && !unwanted.contains(&id.service) =>
                {
                    let due = snapshot.resolved(&self.specs, spec, id, &grant.host);
                    let changes = revised.contains(&id.service) && !grant.resolved.is_like(&due);
                    if changes && state.may_act(&id.service) {
                        rolled.insert(&id.service);
                    }
                    let later = if self.is_frozen(snapshot, id, &grant.host) {
                        when(&grant.host)
                    } else {
                        String::new()
                    };
                    let also = if changes { " and take the new revision" } else { "" };
                    format!("move from {} to {host}{also}{later}", grant.host)
                }
                (Some(grant), Some((spec, host))) if !unwanted.contains(&id.service) => {
                    let due = snapshot.resolved(&self.specs, spec, &grant.actor(id), host);
                    let part = if id.part == Part::Main {
                        String::new()
                    } else {
                        format!(" the {}", word(&id.part))
                    };
                    let is_revised = revised.contains(&id.service);
                    let was_due = || {
                        state.specs.services.get(&id.service).is_some_and(|old| {
                            snapshot
                                .resolved(&state.specs, old, &grant.actor(id), host)
                                .is_like(&due)
                        })
                    };
                    let is_held_up = state.service_state(&id.service).halted.is_some()
                        || state.is_frozen(&id.service);
                    let disruption = match grant.resolved.disruption(&due) {
                        none if none == Disruption::Reload(Vec::new()) => none,
                        // The lag comes from an earlier change, which this job does not roll out.
                        _ if !is_revised && (is_held_up || !is_named) && was_due() => {
                            Disruption::Reload(Vec::new())
                        }
                        disruption => disruption,
                    };
                    if disruption != Disruption::Reload(Vec::new()) && state.may_act(&id.service) {
                        rolled.insert(&id.service);
                    }
                    match disruption {
                        Disruption::Restart if self.current.contains(&grant.epoch) => {
                            format!("unchanged on {host}")
                        }
                        Disruption::Restart if spec.resources.is_empty() => {
                            format!("stop{part} on {host}{}", when(host))
                        }
                        Disruption::Restart => {
                            ensure_rollable(spec)?;
                            format!("restart{part} on {host}{}", when(host))
                        }
                        Disruption::Reload(some) if !some.is_empty() => {
                            format!("reload {} on {host}{}", listed(some), when(host))
                        }
                        Disruption::Reload(_) if is_named && id.part == Part::Main => {
                            format!("unchanged on {host}")
                        }
                        Disruption::Reload(_) => continue,
                    }
                }
                (Some(grant), _) if self.assignments.get(id) == Some(&None) => {
                    format!("evict from {}{}", grant.host, when(&grant.host))
                }
                (Some(grant), _) => format!("stop on {}{}", grant.host, when(&grant.host)),
            };
            effects.push((&id.service, effect));
        }
        for (service, effect) in effects {
            let id = SpecId::Service(service.clone());
            self.changes
                .entry(id.clone())
                .or_insert_with(|| Change::new(id, ChangeKind::Keep))
                .effects
                .push(effect);
        }
        Ok(rolled.into_iter().cloned().collect())
    }

    /// Whether a freeze holds the instance on the host once these specs are stored.
    fn is_frozen(&self, snapshot: Snapshot<'_>, id: &InstanceId, host: &HostName) -> bool {
        let state = snapshot.state;
        // A new service inherits no freeze from a deleted one of its name. Deletion overrides
        // freezes.
        let is_own = state.specs.services.contains_key(&id.service)
            && (state.is_frozen(&id.service) || state.has_freeze(|| Scope::Instance(id.clone())));
        let is_around =
            state.has_freeze(|| Scope::Cluster) || state.has_freeze(|| Scope::Host(host.clone()));
        (is_own || is_around)
            && self.specs.services.contains_key(&id.service)
            && !state.is_leaving(host)
    }

    /// A suffix such as ", once thawed" that says what an effect on the host waits for.
    fn delay(
        &self,
        snapshot: Snapshot<'_>,
        id: &InstanceId,
        host: &HostName,
        is_commanded: bool,
    ) -> String {
        if !is_commanded && self.is_frozen(snapshot, id, host) {
            ", once thawed".into()
        } else if snapshot.detector.lost.contains(host) || snapshot.state.cordon(host).is_some() {
            format!(", once {host} is back")
        } else {
            String::new()
        }
    }
}

/// Whether an instance assigned to the host starts there only on a command.
fn awaits_command(spec: &Service, host: &HostName) -> bool {
    match spec.orchestrate {
        Orchestrate::Ha => false,
        Orchestrate::Start => !spec.prefers(host),
        Orchestrate::No => true,
    }
}
