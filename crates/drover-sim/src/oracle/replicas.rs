//! Checks the promises about replicas, by the primary that each simulated replica really follows.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::protocol::{Grant, Key, Record};
use drover_model::{
    Epoch, HostName, InstanceId, Operation, Part, Resource, ResourceName, ResourceRole, Service,
    ServiceName, Task,
};

use super::overlap;
use crate::Fault;
use crate::simulation::{Id, Simulation};

#[derive(Clone, Default)]
pub struct Replication {
    /// Each host whose replica has at some time followed the primary of that epoch.
    followed: BTreeSet<(HostName, Epoch)>,
    /// Each resource that has started under the grant of that epoch.
    started: BTreeSet<(Epoch, ResourceName)>,
    /// The last primary that the store has held to be up.
    last_primary: BTreeMap<ServiceName, (HostName, Epoch)>,
    /// The primaries that may run on beside their successors. `databases` checks what they acknowledge.
    pub deposed: BTreeSet<Epoch>,
}

pub fn note_following(sim: &mut Simulation, host: Id, primary: Epoch) {
    sim.oracle.replication.followed.insert((sim.machines[host].name().clone(), primary));
}

fn has_followed(sim: &Simulation, replica: &HostName, primary: &HostName, epoch: Epoch) -> bool {
    replica == primary || sim.oracle.replication.followed.contains(&(replica.clone(), epoch))
}

/// Call just before the write lands.
pub fn audit_replicas(sim: &mut Simulation, write: &[(Key, Option<Record>)]) {
    // The grants of a new incarnation only record what the hosts had done.
    if sim.scenario.script.iter().any(|step| step.fault == Fault::Restore) {
        return;
    }
    for (key, record) in write {
        match (key, record) {
            (Key::Service(service), None) => {
                _ = sim.oracle.replication.last_primary.remove(service)
            }
            (Key::Service(service), Some(Record::Service(service_state))) => {
                if service_state.elections.deposed {
                    sim.reach("a primary is deposed");
                    sim.oracle.replication.deposed.insert(service_state.elections.latest);
                }
                let replication = &service_state.replication;
                let Some(primary) = &replication.primary else { continue };
                let mut current = replication.current.iter();
                if let Some(host) =
                    current.find(|host| !has_followed(sim, host, primary, replication.epoch))
                {
                    sim.violate(
                        "only a replica that follows the primary is promotable",
                        format!("{service} is current on {host}, which never followed {primary}"),
                    );
                }
            }
            (Key::Instance(id), Some(Record::Instance(instance))) => {
                instance.grant.iter().for_each(|grant| audit_replica_grant(sim, id, grant));
            }
            _ => {}
        }
    }
}

pub fn stored_grant<'a>(sim: &'a Simulation, id: &InstanceId) -> Option<&'a Grant> {
    match sim.store.get(&Key::Instance(id.clone()))? {
        Record::Instance(instance) => instance.grant.as_ref(),
        _ => None,
    }
}

fn audit_replica_grant(sim: &mut Simulation, id: &InstanceId, grant: &Grant) {
    let service = &id.service;
    let host = &grant.host;
    let before = stored_grant(sim, id).filter(|old| old.epoch == grant.epoch);
    let last = sim.oracle.replication.last_primary.get(service).cloned();
    let missed = last.filter(|(primary, epoch)| !has_followed(sim, host, primary, *epoch));
    let is_forced = || {
        sim.operator.sent.values().any(|operation| {
                matches!(operation, Operation::Move { force: true, to: Some(to), .. } if to == host)
            })
    };
    let comes_up = grant.up && before.is_none_or(|old| !old.up);
    let is_replica =
        grant.resolved.resources.iter().any(|resource| resource.role == ResourceRole::Promotable);
    let is_elected = grant.resolved.resources.iter().any(Resource::reports_position);
    // The replicas are told to leave a deposed primary, and then have none to follow.
    let is_deposed = matches!(
        sim.store.get(&Key::Service(service.clone())),
        Some(Record::Service(state)) if state.elections.deposed
    );
    let live = stored_grant(sim, &id.with(Part::Primary, 0)).filter(|_| !is_deposed);
    let live = live.map(|primary| primary.epoch);
    match (id.part, missed) {
        (Part::Primary, _) if grant.up => {
            sim.oracle
                .replication
                .last_primary
                .insert(service.clone(), (host.clone(), grant.epoch));
        }
        (Part::Primary, Some((primary, _))) if before.is_none() && !is_forced() && !is_elected => {
            sim.violate(
                "only a replica that follows the primary is promotable",
                format!("{service} is promoted on {host}, which never followed {primary}"),
            )
        }
        (Part::Main, Some((primary, epoch))) if is_replica && comes_up && live == Some(epoch) => {
            sim.violate(
                "a replica is up only once it follows the primary",
                format!("{id} is up on {host}, but does not follow {primary}"),
            )
        }
        _ => {}
    }
}

/// Call when a resource has started. A former primary's copy may come back empty, so no replica
/// that could be promoted may still be copying from it.
pub fn audit_restart(sim: &mut Simulation, host: Id, task: &Task) {
    let is_first = sim.oracle.replication.started.insert((task.epoch, task.resource.name.clone()));
    let current = match sim.store.get(&Key::Service(task.instance.service.clone())) {
        Some(Record::Service(service_state)) => &service_state.replication.current,
        _ => return,
    };
    let is_current = |id: &InstanceId, epoch: Epoch| {
        stored_grant(sim, id).is_some_and(|grant| {
            grant.epoch == epoch && !grant.is_stopping() && current.contains(&grant.host)
        })
    };
    if task.instance.part != Part::Main || is_first || task.resource.reports_position() {
        return;
    }
    let name = sim.machines[host].name();
    let follower = sim.machines.iter().find(|machine| {
        machine.running.iter().any(|((id, resource), copy)| {
            id.service == task.instance.service
                && *resource == task.resource.name
                && copy.upstream.as_ref() == Some(name)
                && is_current(id, copy.epoch)
        })
    });
    if let Some(follower) = follower.filter(|machine| machine.name() != name) {
        let (id, follower) = (&task.instance, follower.name());
        sim.violate(
            "a former primary restarts only once no replica copies from it",
            format!("{id} has restarted on {name}, which {follower} still follows"),
        );
    }
}

/// A replica that runs beside a primary and does not follow it.
pub fn stray_replica(sim: &Simulation, spec: &Service) -> Option<String> {
    let resource =
        spec.resources.iter().find(|resource| resource.role == ResourceRole::Promotable)?;
    let copy = |host: Id, part: Part| {
        let mut running = sim.machines[host].running.iter();
        running
            .find(|((id, name), _)| {
                id.service == spec.name && id.part == part && *name == resource.name
            })
            .map(|(_, copy)| copy)
    };
    let leader = overlap::part_on(sim, &spec.name, Part::Primary).next()?;
    let epoch = copy(leader, Part::Primary)?.epoch;
    let stray = sim.hosts().find(|host| {
        *host != leader
            && copy(*host, Part::Main).is_some_and(|replica| replica.follows != Some(epoch))
    })?;
    Some(format!("{} does not follow its primary on {}", spec.name, sim.machines[stray].name()))
}
