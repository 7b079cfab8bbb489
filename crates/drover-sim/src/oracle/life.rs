//! Checks the promises about freezes, commands, provisioning and promotion.

use std::collections::BTreeSet;

use drover_core::protocol::{Instance, Key, Record};
use drover_model::{
    Action, Ask, HostChange, HostState, HostStatus, InstanceId, InstanceRole, JobState, Operation,
    Orchestrate, Part, ReasonCode, ResourceName, Scope, Service, ServiceName, ServiceStatus, State,
    Status, Storage, Task, Topology, Value,
};

use super::{allows, liveness, overlap, replicas, resources};
use crate::Fault;
use crate::generate::BARRED;
use crate::simulation::{Id, Simulation};

fn place_of(host: Id, task: &Task) -> (InstanceId, ResourceName, Option<Id>) {
    let is_shared = task.resource.provisions() == Some(Storage::Shared);
    (
        task.instance.with(Part::Main, task.instance.number),
        task.resource.name.clone(),
        (!is_shared).then_some(host),
    )
}

fn was_sent(sim: &Simulation, which: impl Fn(&Operation) -> bool) -> bool {
    sim.operator.sent.values().any(which)
}

pub fn was_started_by_hand(sim: &Simulation) -> bool {
    sim.scenario.script.iter().any(|step| step.fault == Fault::StartByHand)
}

/// Whether `holds` is true of every spec that the service has had.
fn always(sim: &Simulation, service: &ServiceName, holds: impl Fn(&Service) -> bool) -> bool {
    sim.oracle.history.iter().filter_map(|specs| specs.services.get(service)).all(holds)
}

/// Call when a resource starts that did not run.
pub fn audit_life(sim: &mut Simulation, host: Id, task: &Task) {
    let service = &task.instance.service;
    let name = sim.machines[host].name().clone();
    let is_excused =
        was_started_by_hand(sim) || overlap::excuse_for(sim, host, service, task.epoch).is_some();
    let is_named = was_sent(sim, |operation| match operation {
        Operation::Move { to, .. } => to.as_ref() == Some(&name),
        Operation::Place { hosts, .. } => hosts.contains(&name),
        _ => false,
    });
    let is_forced = was_sent(
        sim,
        |operation| matches!(operation, Operation::Move { force: true, to: Some(to), .. } if *to == name),
    );
    let place = place_of(host, task);
    let is_common = |(id, resource, place): &(InstanceId, ResourceName, Option<Id>)| {
        id.service == *service
            && *resource == task.resource.name
            && place.is_none()
            && overlap::sole(sim, id).is_none()
    };
    // A copy that needs no proof to be replaced may go on after its service was unprovisioned.
    let is_current = sim.store.records.values().any(|(record, _)| matches!(record, Record::Instance(Instance { grant: Some(stored), .. }) if stored.epoch == task.epoch));
    let has_data = sim.oracle.data.contains(&place) || sim.oracle.data.iter().any(is_common);
    let broken = match task.instance.part {
        _ if is_excused => None,
        Part::Main
            if task.resource.provisions().is_some()
                && is_current
                && !has_data
                && sim.scenario.heal =>
        {
            Some("nothing starts unprovisioned")
        }
        Part::Main
            if !is_named
                && always(sim, service, |service| service.placement.dr_hosts.contains(&name)) =>
        {
            Some("a recovery host takes nothing unasked")
        }
        Part::Primary if !is_forced && sim.oracle.stale.contains(&(service.clone(), host)) => {
            Some("no stale replica is promoted unasked")
        }
        _ => None,
    };
    if let Some(invariant) = broken {
        sim.violate(invariant, format!("{} starts on {name}", task.instance));
    }
    // A replica catches up whenever it and a primary are there at once.
    let has_primary = task.instance.part == Part::Primary || stored_primary(sim, service).is_some();
    let runs = |host: Id| {
        sim.machines[host]
            .running
            .keys()
            .any(|(id, _)| id.service == *service && id.part == Part::Main)
    };
    let caught_up: Vec<_> = sim.hosts().filter(|host| has_primary && runs(*host)).collect();
    sim.oracle.stale.retain(|(name, host)| name != service || !caught_up.contains(host));
}

fn stored_primary<'a>(
    sim: &'a Simulation,
    service: &ServiceName,
) -> Option<&'a drover_core::protocol::Grant> {
    match sim.store.get(&Key::Instance(service.instance(0).with(Part::Primary, 0)))? {
        Record::Instance(primary) => primary.grant.as_ref(),
        _ => None,
    }
}

/// Records as stale the replicas on hosts that have long been off while all else was well.
pub fn notice_stale(sim: &mut Simulation) {
    let is_plain = sim.now - sim.oracle.calm_since > sim.oracle.specs.cluster.fail_after() * 2
        && sim.active.iter().all(|active| active.fault == Fault::PowerOff);
    let Some(status) = liveness::inspect(sim)
        .filter(|cluster| is_plain && !cluster.is_stale())
        .map(|cluster| cluster.status())
    else {
        return;
    };
    let has_primary = |service: &&ServiceStatus| {
        service.instances.iter().any(|instance| {
            instance.role == Some(InstanceRole::Primary) && instance.reason.is_empty()
        }) && overlap::part_on(sim, &service.name, Part::Primary).next().is_some()
    };
    let is_lost = |host: &Id| {
        status.hosts[..].iter().any(|other| {
            other.name == *sim.machines[*host].name() && other.state == HostState::Lost
        })
    };
    let off = || sim.hosts().filter(|host| !sim.machines[*host].powered).filter(is_lost);
    let stale: Vec<_> = status
        .services
        .iter()
        .filter(has_primary)
        .flat_map(|service| off().map(|host| (service.name.clone(), host)))
        .collect();
    if !stale.is_empty() {
        sim.reach("a replica is stale");
    }
    sim.oracle.stale.extend(stale);
}

pub fn provision(sim: &mut Simulation, host: Id, task: &Task) {
    let place = place_of(host, task);
    let service = &task.instance.service;
    let verb =
        format!("{} of {} is {}ed on {}", place.1, place.0, task.action, sim.machines[host].name());
    sim.note("truth", verb.clone());
    if task.action == Action::Provision {
        sim.oracle.data.insert(place);
        return;
    }
    sim.reach("something is unprovisioned");
    let uses_it = |other: Id| {
        let running = sim.machines[other].running.get(&(place.0.clone(), place.1.clone()));
        running.is_some_and(|running| {
            !running.hidden && overlap::excuse_for(sim, other, service, running.epoch).is_none()
        })
    };
    let is_exclusive = overlap::sole(sim, &place.0).is_some();
    let mut users = sim.hosts().filter(|other| place.2.map_or(is_exclusive, |only| only == *other));
    if users.any(uses_it)
        && !was_started_by_hand(sim)
        && overlap::excuse_for(sim, host, service, task.epoch).is_none()
    {
        sim.violate("nothing is unprovisioned while it runs", verb);
    }
    let is_common = place.2.is_none() && !is_exclusive;
    sim.oracle.data.retain(|entry| {
        *entry != place && !(is_common && (&entry.0.service, &entry.1) == (service, &place.1))
    });
}

/// Call before the instance's record lands. A start or stop needs a command where it is frozen.
pub fn audit_grant(
    sim: &mut Simulation,
    id: &InstanceId,
    new: &Instance,
    old: Option<&Record>,
    write: &[(Key, Option<Record>)],
) {
    let old = if let Some(Record::Instance(old)) = old { old.grant.as_ref() } else { None };
    let Some(grant) = new.grant.as_ref().filter(|_| id.part == Part::Main) else { return };
    let starts = old.is_none();
    let stops = old.is_some_and(|old| !old.is_stopping()) && grant.is_stopping();
    let is_frozen = [
        Scope::Cluster,
        Scope::Service(id.service.clone()),
        Scope::Instance(id.clone()),
        Scope::Host(grant.host.clone()),
    ]
    .into_iter()
    .any(|scope| sim.store.get(&Key::Freeze(scope)).is_some());
    let is_leaving = matches!(sim.store.get(&Key::Member(grant.host.clone())), Some(Record::Member(member)) if member.leaving.is_some() || member.cordon.is_some());
    let records = sim
        .store
        .records
        .values()
        .map(|(record, _)| record)
        .chain(write.iter().filter_map(|entry| entry.1.as_ref()));
    let is_commanded = records.into_iter().any(|record| matches!(record, Record::Job(job) if job.state == JobState::Running && job.commands.is_some()));
    let first_name = grant.directives.original_name.as_ref().unwrap_or(&id.service);
    let is_deleted = !sim.oracle.specs.services.contains_key(first_name);
    if (starts || (stops && !is_leaving && !is_deleted))
        && is_frozen
        && !is_commanded
        && !was_started_by_hand(sim)
    {
        sim.violate(
            "what is frozen is left alone",
            format!("{id} is started or stopped on {}", grant.host),
        );
    }
    let was_told = was_started_by_hand(sim) || sim.oracle.was_commanded;
    if starts
        && !was_told
        && always(sim, first_name, |service| service.orchestrate == Orchestrate::No)
    {
        sim.violate(
            "`orchestrate: no` starts nothing unasked",
            format!("{id} is granted to {}", grant.host),
        );
    }
}

/// Whether Drover may choose this host for the service by itself.
pub fn is_open(sim: &Simulation, spec: &Service, host: Id) -> bool {
    let name = sim.machines[host].name();
    let has_local_data = spec.topology == Topology::Failover
        && sim.oracle.data.iter().any(|(id, _, place)| id.service == spec.name && place.is_some());
    let is_preferred = spec.placement.hosts.is_empty()
        || spec.placement.hosts.iter().take(spec.target() as usize).any(|host| host == name);
    let is_assigned_here = sim.store.records.iter().any(|(key, (record, _))| {
            matches!((key, record), (Key::Instance(id), Record::Instance(instance))
                if id.service == spec.name && id.part == Part::Main && !spec.is_surplus(id.number) && instance.grant.is_none() && instance.assigned_host.as_ref() == Some(name))
        });
    is_assigned_here
        || (!spec.placement.dr_hosts.contains(name)
            && !has_local_data
            && (spec.orchestrate != Orchestrate::Start || is_preferred))
}

/// What is wrong with the service's primary, its standby resources or its files.
pub fn amiss_in_parts(sim: &Simulation, spec: &Service, wanted: bool) -> Option<String> {
    let name = &spec.name;
    let specs = &sim.oracle.specs;
    let service_state = match sim.store.get(&Key::Service(name.clone())) {
        Some(Record::Service(service_state)) => service_state.clone(),
        _ => Default::default(),
    };
    let primaries: Vec<_> = overlap::part_on(sim, name, Part::Primary).collect();
    let is_barred = |host: Id| {
        let kept = sim.store.get(&Key::Attributes(sim.machines[host].name().clone()));
        spec.placement.primary_rule.is_some()
            && matches!(kept, Some(Record::Attributes(kept)) if kept.attributes.forever.contains_key(BARRED))
    };
    let may_lead = |host: Id| {
        let own_name = sim.machines[host].name();
        !is_barred(host)
            && !spec.placement.dr_hosts.contains(own_name)
            && (service_state.replication.current.is_empty()
                || service_state.replication.current.contains(own_name))
    };
    let needs_primary = wanted
        && spec.topology == Topology::Promotable
        && overlap::really_on(sim, name).any(may_lead);
    let keeps_standby = !spec.disabled
        && service_state.wanted < drover_core::protocol::Wanted::Shutdown
        && !resources(specs, spec, Part::Standby).is_empty();
    let standby: Vec<_> = overlap::part_on(sim, name, Part::Standby).collect();
    let needs_standby = |host: Id| {
        keeps_standby
            && (allows(specs, spec, &sim.machines[host].member)
                || overlap::really_on(sim, name).any(|other| other == host))
    };
    let running = sim
        .machines
        .iter()
        .flat_map(|machine| &machine.running)
        .filter(|((id, _), _)| id.service == *name);
    let is_outdated = |((_, resource), running): (&(_, ResourceName), &crate::drivers::Running)| {
        let files = spec
            .resources
            .iter()
            .filter(|other| other.name == *resource)
            .flat_map(|resource| &resource.files);
        let texts = files.filter_map(|file| {
            if let Value::Config { config } = &file.content { specs.config(config) } else { None }
        });
        !texts.cloned().map(Value::Text).eq(running.files.iter().cloned())
    };
    let expected = [Part::Main, Part::Primary, Part::Standby]
        .map(|part| overlap::part_on(sim, name, part).count() * resources(specs, spec, part).len());
    if running.clone().count() != expected.iter().sum::<usize>() {
        Some(format!("{name} is partly up"))
    } else if primaries.len() < usize::from(needs_primary) || primaries.len() > usize::from(wanted)
    {
        Some(format!("{name} has {} primaries", primaries.len()))
    } else if spec.strict && primaries.iter().any(|host| is_barred(*host)) {
        Some(format!("{name} is strict, and its primary breaks its rule"))
    } else if spec.orchestrate == Orchestrate::Ha
        && primaries.iter().any(|host| is_barred(*host))
        && needs_primary
    {
        Some(format!("the primary of {name} breaks its rule, and a replica could take over"))
    } else if let Some(stray) =
        replicas::stray_replica(sim, spec).or_else(|| stale_template(sim, spec))
    {
        Some(stray)
    } else if let Some(host) =
        sim.hosts().find(|host| needs_standby(*host) != standby.contains(host))
    {
        Some(format!("the standby of {name} is wrong on {}", sim.machines[host].name()))
    } else {
        running.into_iter().any(is_outdated).then(|| format!("{name} runs with outdated files"))
    }
}

/// A running resource whose template does not list just the hosts on which a service really runs.
fn stale_template(sim: &Simulation, spec: &Service) -> Option<String> {
    let running = sim.machines.iter().flat_map(|machine| &machine.running);
    let own = running.filter(|((id, _), _)| id.service == spec.name);
    own.flat_map(|(_, running)| &running.endpoints).find_map(|(service, endpoints)| {
        let listed = BTreeSet::from_iter(endpoints.iter().map(|endpoint| sim.ids[&endpoint.host]));
        let mut primary =
            endpoints.iter().filter(|endpoint| endpoint.role == Some(InstanceRole::Primary));
        let is_right = listed == overlap::really_on(sim, service).collect()
            && primary.next().map(|endpoint| sim.ids[&endpoint.host])
                == overlap::part_on(sim, service, Part::Primary).next();
        (!is_right).then(|| format!("{} has outdated endpoints of {service}", spec.name))
    })
}

/// The command that an operator would give because Drover, rightly, waits for one.
pub fn awaited_command(sim: &Simulation, status: &Status) -> Option<Operation> {
    // A witness of an earlier incarnation is meant to stay drained.
    let is_witness = |host: &HostStatus| {
        sim.machines[sim.ids[&host.name]].member.role == drover_model::Role::Witness
            && !host.role.votes()
    };
    if let Some((host, cordon)) = status
        .hosts
        .iter()
        .filter(|host| !is_witness(host))
        .find_map(|host| Some((host.name.clone(), host.cordon?)))
    {
        return Some(Operation::Host { host, change: HostChange::Uncordon(cordon) });
    }
    // Copies that were wiped or scaled away may have been the only ones known to be complete.
    let may_lack_copies = sim.scenario.script.iter().any(|step| {
        matches!(
            step.fault,
            crate::Fault::LoseData | crate::Fault::Command(Operation::Scale { .. })
        )
    });
    let doubted = status.services.iter().find(|service| match service.reason_code {
        Some(ReasonCode::NoCompleteCopy | ReasonCode::NoData) => {
            may_lack_copies && service.instances.iter().all(|instance| instance.state == State::Up)
        }
        code => code == Some(ReasonCode::ReplicasMayBeStale),
    });
    if let Some((service, to)) = doubted.and_then(|service| {
        Some((
            service.name.clone(),
            service
                .instances
                .iter()
                .rev()
                .filter(|instance| instance.state == State::Up)
                .max_by_key(|instance| instance.position)?
                .host
                .clone(),
        ))
    }) {
        return Some(Operation::Move { service, from: None, to, force: true });
    }
    let is_leaving = |machine: &&crate::machine::Machine| matches!(sim.store.get(&Key::Member(machine.name().clone())), Some(Record::Member(member)) if member.leaving.is_some() && member.cordon.is_none());
    let leaving =
        sim.machines.iter().find(is_leaving).map(|machine| Scope::Host(machine.name().clone()));
    let exists = |scope: &Scope| {
        scope.service().is_none_or(|service| sim.oracle.specs.services.contains_key(service))
    };
    if let Some(scope) =
        status.freezes.iter().map(|frozen| frozen.scope.clone()).find(exists).or(leaving)
    {
        return Some(Operation::ThawScope { scope });
    }
    for service in &status.services {
        if service
            .summary
            .standby
            .iter()
            .any(|instance| instance.reason_code == Some(ReasonCode::ResourcesStopped))
        {
            let standby = sim
                .oracle
                .specs
                .services
                .get(&service.name)
                .and_then(|service| service.resources.first());
            let ask = Ask::Start(standby?.name.clone());
            return Some(Operation::Resource {
                service: service.name.clone(),
                instance: None,
                ask,
            });
        }
    }
    let untold = status.services.iter().find(|service| {
        let Some(spec) = sim.oracle.specs.services.get(&service.name) else { return false };
        let instances = service.instances.iter();
        let mut reasons =
            instances.map(|instance| instance.reason_code).chain([service.reason_code]);
        let is_idle = spec.orchestrate != Orchestrate::Ha
            && liveness::amiss(sim, spec).is_some()
            && service.summary.target.is_none();
        let needs_telling =
            spec.orchestrate == Orchestrate::No || spec.topology == Topology::Promotable;
        liveness::is_wanted(sim, spec)
            && reasons.any(|code| {
                matches!(code, Some(ReasonCode::ResourcesStopped | ReasonCode::KeptForInspection))
                    || (is_idle && (needs_telling || code == Some(ReasonCode::NotPreferred)))
            })
    });
    untold.map(|service| Operation::Start { service: service.name.clone() })
}
