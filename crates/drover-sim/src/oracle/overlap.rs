//! Checks at every start that no exclusive instance runs twice, and tracks what runs where.

use std::collections::BTreeSet;

use drover_core::protocol::{Instance, Key, Record};
use drover_model::{Driver, Epoch, InstanceId, Part, Resource, ServiceName, Takeover, Task};

use super::{allows, life};
use crate::simulation::{Id, Simulation};
use crate::{Fault, faults, network};

/// The ways in which a proof can be wrong. Each is a stated assumption of the product.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    Device,
    /// The host's path to storage was cut. This excuses only a grant without an address.
    Path,
    Operator,
    /// This excuses only a grant that relies on the watchdog.
    Watchdog,
    /// The guard could not run. This excuses only `takeover: lease`.
    Guard,
    /// The host has begun to stop this service. This too excuses only `takeover: lease`.
    Lease(ServiceName),
}

/// What a grant has promised, by the last record of it that the store was given.
#[derive(Clone, Copy, Default)]
pub struct Promise {
    by_lease: bool,
    by_watchdog: bool,
    has_address: bool,
    /// The grant holds nothing but a database, which acknowledges no write without its replicas.
    is_only_a_database: bool,
    /// The index in the spec history of the earliest specs by which the host may have been chosen.
    placed_under: usize,
}

/// Call before an instance's record lands.
pub fn note_grant(sim: &mut Simulation, id: &InstanceId, new: &Instance) {
    let Some(grant) = &new.grant else { return };
    let stored = || {
        let instances = id.service.every_instance();
        let keys =
            Key::Instance(instances.start().clone())..=Key::Instance(instances.end().clone());
        sim.store.records.range(keys).filter_map(|(_, (record, _))| match record {
            Record::Instance(instance) => instance.grant.as_ref(),
            _ => None,
        })
    };
    // A promotion or a standby follows what runs on its host, and a migration its source.
    let followed = stored().filter(|other| {
        let is_beside = id.part != Part::Main && other.host == grant.host;
        is_beside || other.directives.migrate_to.as_ref() == Some(&grant.host)
    });
    let epochs = followed.map(|other| other.epoch).chain([grant.epoch]);
    let earlier = epochs.filter_map(|epoch| sim.oracle.promises.get(&epoch));
    let latest = sim.oracle.history.len() - 1;
    let placed_under = earlier.map(|promise| promise.placed_under).fold(latest, usize::min);
    let is_adopted = !sim.oracle.promises.contains_key(&grant.epoch)
        && sim.machines[sim.ids[&grant.host]].running.keys().any(|(running, _)| running == id);
    let lease = grant.resolved.lease.as_ref();
    let resources = &grant.resolved.resources;
    let promise = Promise {
        by_lease: lease.is_some() && grant.resolved.takeover == Some(Takeover::Lease),
        by_watchdog: lease.is_some_and(|lease| lease.watchdog.is_some()),
        has_address: resources.iter().any(|resource| matches!(resource.driver, Driver::Ip(_))),
        is_only_a_database: resources.iter().all(Resource::reports_position),
        placed_under: if is_adopted { 0 } else { placed_under },
    };
    sim.oracle.promises.insert(grant.epoch, promise);
}

fn promise(sim: &Simulation, epoch: Epoch) -> Promise {
    sim.oracle.promises.get(&epoch).copied().unwrap_or_default()
}

pub fn excuse(sim: &mut Simulation, host: Id, excuse: Excuse, through: Epoch) {
    let covered = sim.oracle.excuses.entry((host, sim.machines[host].boot, excuse)).or_default();
    *covered = through.max(*covered);
}

/// Call when the host's path to storage is open again.
pub fn withdraw_path_excuse(sim: &mut Simulation, host: Id) {
    sim.oracle.excuses.remove(&(host, sim.machines[host].boot, Excuse::Path));
}

/// Why a copy under this epoch may still be on the host after its grant has moved on.
pub fn excuse_for(
    sim: &Simulation,
    host: Id,
    service: &ServiceName,
    epoch: Epoch,
) -> Option<&'static str> {
    let covers = |excuse| {
        sim.oracle
            .excuses
            .get(&(host, sim.machines[host].boot, excuse))
            .is_some_and(|through| epoch <= *through)
    };
    let promise = promise(sim, epoch);
    let impeded = || {
        covers(Excuse::Guard)
            || sim.active.iter().any(|active| active.host == Some(host) && active.fault.is_pause())
    };
    let excuses = [
        (sim.oracle.strays.contains(&epoch), "excused: it migrated from a host that was excused"),
        (
            promise.is_only_a_database && sim.oracle.replication.deposed.contains(&epoch),
            "excused: it was deposed",
        ),
        (covers(Excuse::Device), "excused: a fence device lied"),
        (!promise.has_address && covers(Excuse::Path), "excused: its path to storage is cut"),
        (covers(Excuse::Operator), "excused: the operator was wrong"),
        (promise.by_watchdog && covers(Excuse::Watchdog), "excused: the watchdog was paused"),
        (
            promise.by_lease && (covers(Excuse::Lease(service.clone())) || impeded()),
            "excused: a lease allows a short overlap",
        ),
    ];
    excuses.into_iter().find_map(|(holds, text)| holds.then_some(text))
}

pub fn audit_start(sim: &mut Simulation, host: Id, task: &Task) {
    let service = &task.instance.service;
    let name = sim.machines[host].name().clone();
    let member = &sim.machines[host].member;
    let since = promise(sim, task.epoch).placed_under;
    if sim.oracle.settled.is_some() {
        return sim
            .violate("nothing moves once all is well", format!("{service} starts on {name}"));
    } else if !sim.is_rehearsal()
        && !sim.oracle.history[since..].iter().any(|specs| {
            specs.services.get(service).is_some_and(|spec| allows(specs, spec, member))
        })
    {
        return sim.violate(
            "hard placement rules hold",
            format!("{service} starts on {name}, which no spec since its grant allowed"),
        );
    }
    if !sim.is_rehearsal() {
        life::audit_life(sim, host, task);
    }
    let Some(sole) = sole(sim, &task.instance) else { return };
    let own_excuse = excuse_for(sim, host, service, task.epoch);
    let highest = sim.oracle.started.entry(sole).or_default();
    if std::mem::replace(highest, task.epoch.max(*highest)) > task.epoch && own_excuse.is_none() {
        return sim.violate(
            "epochs only grow",
            format!("{service} starts on {name} under the old epoch {}", task.epoch),
        );
    }
    audit_copies(sim, host, task, own_excuse, None);
}

/// The source of a migration may still hold the instance's other resources.
pub fn audit_arrival(sim: &mut Simulation, source: Id, target: Id, task: &Task) {
    let excuse = excuse_for(sim, source, &task.instance.service, task.epoch);
    if excuse.is_some() {
        sim.oracle.strays.insert(task.epoch);
    }
    audit_copies(sim, target, task, excuse, Some(source));
}

/// The id of which only one copy may run, if the instance is exclusive.
pub fn sole(sim: &Simulation, id: &InstanceId) -> Option<InstanceId> {
    match id.part {
        Part::Primary => Some(id.with(Part::Primary, 0)),
        Part::Main => {
            sim.oracle.spec(&id.service).filter(|spec| spec.is_exclusive()).map(|_| id.clone())
        }
        Part::Standby | Part::Provisioning => None,
    }
}

fn audit_copies(
    sim: &mut Simulation,
    host: Id,
    task: &Task,
    own_excuse: Option<&'static str>,
    except: Option<Id>,
) {
    let service = &task.instance.service;
    let name = sim.machines[host].name().clone();
    let sole = sole(sim, &task.instance);
    for other in sim.hosts().filter(|other| *other != host && Some(*other) != except) {
        let mut copy = sim.machines[other]
            .running
            .iter()
            .filter(|((id, _), _)| id.service == *service && self::sole(sim, id) == sole)
            .map(|(_, running)| running);
        let excuse = match copy.clone().find(|running| !running.hidden) {
            Some(running) if running.epoch > task.epoch => own_excuse,
            Some(running) => excuse_for(sim, other, service, running.epoch),
            None if copy.next().is_some() => Some("excused: a resource lied"),
            None => continue,
        };
        match excuse {
            Some(excuse) => sim.reach(excuse),
            None => sim.violate(
                "never twice",
                format!(
                    "{service} starts on {name} while it runs on {}",
                    sim.machines[other].name()
                ),
            ),
        }
    }
}

/// Call whenever a resource of the instance has started or ended on the host.
pub fn observe(sim: &mut Simulation, host: Id, instance: &InstanceId) {
    sim.oracle.changed.insert(instance.service.clone(), sim.now);
    let service = &instance.service;
    let whole = is_whole(sim, host, instance);
    let machine = &sim.machines[host];
    let key = (instance.clone(), host);
    let name = machine.name().clone();
    if !(if whole { sim.oracle.whole.insert(key) } else { sim.oracle.whole.remove(&key) }) {
        return;
    }
    sim.note_of(
        vec![service.clone()],
        "truth",
        match (instance.part, if whole { "runs" } else { "is down" }) {
            (Part::Main, state) => format!("{service} {state} on {name}"),
            (part, state) => {
                format!("the {} of {service} {state} on {name}", drover_model::word(&part))
            }
        },
    );
    if sim.oracle.settled.is_some() {
        sim.violate("nothing moves once all is well", format!("{service} changes on {name}"));
    }
    account(sim, service);
}

/// Call whenever a fault begins or ends.
pub fn review_service(sim: &mut Simulation) {
    let running: BTreeSet<_> = sim.oracle.whole.iter().map(|(id, _)| id.service.clone()).collect();
    running.iter().for_each(|service| account(sim, service));
}

/// Updates the service's downtime.
fn account(sim: &mut Simulation, service: &ServiceName) {
    if serving(sim, service).next().is_some() {
        if let Some(since) = sim.oracle.down_since.remove(service) {
            *sim.report.downtime.entry(service.clone()).or_default() += sim.now - since;
        }
    } else if sim.oracle.began.is_some() {
        sim.oracle.down_since.entry(service.clone()).or_insert(sim.now);
    }
}

/// The hosts on which the service serves. A promotable service serves only on its primary, and no
/// copy does on a host that is paused or isolated.
pub fn serving(sim: &Simulation, service: &ServiceName) -> impl Iterator<Item = Id> {
    let is_promotable = sim
        .oracle
        .spec(service)
        .is_some_and(|service| service.topology == drover_model::Topology::Promotable);
    let is_alone = |host| {
        sim.machines.len() > 1
            && sim.hosts().all(|other| other == host || network::is_cut(sim, host, other))
    };
    part_on(sim, service, if is_promotable { Part::Primary } else { Part::Main })
        .filter(move |&host| !is_alone(host) && !faults::is_paused(sim, host, Fault::PauseHost))
}

/// The host of each instance of the service whose every resource runs.
pub fn really_on(sim: &Simulation, service: &ServiceName) -> impl Iterator<Item = Id> {
    part_on(sim, service, Part::Main)
}

pub fn part_on(sim: &Simulation, service: &ServiceName, part: Part) -> impl Iterator<Item = Id> {
    let [first, last] = [0, u32::MAX].map(|number| service.instance(0).with(part, number));
    sim.oracle.whole.range((first, 0)..=(last, Id::MAX)).map(|(_, host)| *host)
}

/// Whether every vital resource of the instance runs on the host.
fn is_whole(sim: &Simulation, host: Id, instance: &InstanceId) -> bool {
    let machine = &sim.machines[host];
    let runs = |name: &drover_model::ResourceName| {
        machine
            .running
            .get(&(instance.clone(), name.clone()))
            .is_some_and(|running| !running.hidden)
    };
    sim.oracle.spec(&instance.service).is_some_and(|spec| {
        let mut vital = super::resources(&sim.oracle.specs, spec, instance.part)
            .into_iter()
            .filter(|(_, optional)| !optional)
            .peekable();
        vital.peek().is_some() && vital.all(|(name, _)| runs(&name))
    })
}

/// An instance that started with an earlier revision becomes whole when the spec returns to that.
pub fn observe_completed(sim: &mut Simulation) {
    for host in sim.hosts() {
        let running: BTreeSet<_> =
            sim.machines[host].running.keys().map(|(id, _)| id.clone()).collect();
        for id in running {
            if is_whole(sim, host, &id) && !sim.oracle.whole.contains(&(id.clone(), host)) {
                observe(sim, host, &id);
            }
        }
    }
}
