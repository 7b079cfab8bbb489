//! Simulated databases, for the resources that report their positions.
//!
//! Each copy keeps a log that outlasts its host's power. A primary adds writes without end, replicas
//! copy them at their own pace, and a write is acknowledged once the primary's quorum holds it.
//! The oracle checks the promise about those writes.

use std::collections::BTreeMap;

use drover_core::protocol::{Key, Record};
use drover_model::{
    Action, CopyReport, Failure, HostName, Operation, Outcome, Part, Position, Quorum, ServiceName,
    Task,
};

use crate::drivers::{self, Running};
use crate::genesis::Records;
use crate::oracle::replicas;
use crate::simulation::{Id, Simulation};
use crate::{Fault, faults, network};

/// The most milliseconds between two writes.
const PACE: u64 = 200;

#[derive(Clone, Default)]
struct Copy {
    /// The term and the unique number of each write. A promotion is one too.
    log: Vec<(u64, u64)>,
    /// The quorum in force, and how long the log was when it came to be.
    quorum: Option<(Quorum, usize)>,
}

#[derive(Clone, Default)]
pub struct Database {
    copies: BTreeMap<HostName, Copy>,
    /// The offset and the id that a live cluster's database had when the run began.
    origin: (u64, Option<String>),
    /// The log up to the last write that a quorum has acknowledged.
    acknowledged: Vec<(u64, u64)>,
    highest_term: u64,
    is_at_work: bool,
}

pub type Databases = BTreeMap<ServiceName, Database>;

/// The databases that these records speak of, each with all of its copies in step.
pub fn of_records(records: &Records) -> Databases {
    let database = |(key, record): &(Key, Record)| {
        let (Key::Service(name), Record::Service(state)) = (key, record) else { return None };
        let elections = &state.elections;
        let start = elections.elected_at.max(elections.demoted_at)?;
        let copy = Copy { log: vec![(elections.term, 0)], ..Copy::default() };
        let hosts = state.replication.current.iter();
        let copies = hosts.map(|host| (host.clone(), copy.clone())).collect();
        let origin = (start.offset, elections.data_id.clone());
        Some((name.clone(), Database { copies, origin, ..Database::default() }))
    };
    records.iter().filter_map(database).collect()
}

fn running<'a>(
    sim: &'a Simulation,
    host: Id,
    service: &ServiceName,
    part: Part,
) -> Option<&'a Running> {
    let mut all = sim.machines[host].running.iter();
    all.find(|((id, _), copy)| id.service == *service && id.part == part && copy.is_database)
        .map(|(_, copy)| copy)
}

pub fn is_awake(sim: &Simulation, host: Id) -> bool {
    ![Fault::PauseHost, Fault::PauseMachine]
        .into_iter()
        .any(|pause| faults::is_paused(sim, host, pause))
}

pub fn can_talk(sim: &Simulation, one: Id, other: Id) -> bool {
    is_awake(sim, one)
        && is_awake(sim, other)
        && !network::is_cut(sim, one, other)
        && !network::is_cut(sim, other, one)
}

fn copy<'a>(sim: &'a Simulation, host: Id, service: &ServiceName) -> Option<&'a Copy> {
    sim.databases.get(service)?.copies.get(sim.machines[host].name())
}

fn copy_mut<'a>(sim: &'a mut Simulation, host: Id, service: &ServiceName) -> &'a mut Copy {
    let name = sim.machines[host].name().clone();
    sim.databases.entry(service.clone()).or_default().copies.entry(name).or_default()
}

/// The host that this copy takes writes from right now.
fn source(sim: &Simulation, host: Id, service: &ServiceName) -> Option<Id> {
    let upstream =
        network::host_named(sim, running(sim, host, service, Part::Main)?.upstream.as_ref()?)?;
    running(sim, upstream, service, Part::Main)?;
    let descends = copy(sim, upstream, service)?.log.starts_with(&copy(sim, host, service)?.log);
    (upstream != host && descends && can_talk(sim, host, upstream)).then_some(upstream)
}

/// How much of a primary's log enough of its voters hold.
fn held_by_quorum(sim: &Simulation, primary: Id, service: &ServiceName) -> Option<usize> {
    let own = copy(sim, primary, service)?;
    let (quorum, _) = own.quorum.as_ref()?;
    let voters = quorum.voters.iter().filter_map(|voter| network::host_named(sim, voter));
    let attached = voters.filter(|voter| source(sim, *voter, service) == Some(primary));
    let mut lengths: Vec<_> =
        attached.filter_map(|voter| Some(copy(sim, voter, service)?.log.len())).collect();
    lengths.sort();
    match quorum.acks as usize {
        0 => Some(own.log.len()),
        acks => lengths.iter().rev().nth(acks - 1).copied(),
    }
}

/// Whether the primary on this host is a database that lacks the replicas to acknowledge a write.
pub fn cannot_commit(sim: &Simulation, host: Id, service: &ServiceName) -> bool {
    copy(sim, host, service).is_some_and(|own| own.quorum.is_some())
        && held_by_quorum(sim, host, service).is_none()
}

fn work(sim: &mut Simulation, service: ServiceName) {
    let is_primary =
        |host: &Id| running(sim, *host, &service, Part::Primary).is_some() && is_awake(sim, *host);
    let primaries: Vec<_> = sim.hosts().filter(is_primary).collect();
    for &host in &primaries {
        let number = sim.next_serial();
        let log = &mut copy_mut(sim, host, &service).log;
        log.extend(log.last().map(|(term, _)| (*term, number)));
    }
    for host in sim.hosts() {
        if sim.chance(60) {
            catch_up(sim, host, &service);
        }
    }
    primaries.into_iter().for_each(|host| acknowledge(sim, host, &service));
    let pause = sim.millis(PACE);
    sim.after(pause, move |world| work(world, service));
}

fn catch_up(sim: &mut Simulation, host: Id, service: &ServiceName) {
    let Some((source, own)) = source(sim, host, service).zip(copy(sim, host, service)) else {
        return;
    };
    let missing = copy(sim, source, service).map(|theirs| theirs.log[own.log.len()..].to_vec());
    copy_mut(sim, host, service).log.extend(missing.unwrap_or_default());
}

fn acknowledge(sim: &mut Simulation, host: Id, service: &ServiceName) {
    let (Some(length), Some(own)) = (held_by_quorum(sim, host, service), copy(sim, host, service))
    else {
        return;
    };
    let database = &sim.databases[service];
    let held = &own.log[..length];
    let term = own.log.last().map_or(0, |(term, _)| *term);
    if own.quorum.as_ref().is_some_and(|(quorum, _)| quorum.acks == 0) {
        // Committing alone gives the promise up.
        if term == database.highest_term {
            sim.databases.entry(service.clone()).or_default().acknowledged.clear();
        }
    } else if held.last().is_some_and(|(of, _)| *of == term)
        && !database.acknowledged.starts_with(held)
    {
        if term < database.highest_term && !was_forced(sim) {
            let detail = format!("{service} acknowledges a write on {}", sim.machines[host].name());
            return sim.violate("a replaced primary acknowledges nothing", detail);
        }
        let held = held.to_vec();
        sim.databases.entry(service.clone()).or_default().acknowledged = held;
    }
}

fn was_forced(sim: &Simulation) -> bool {
    sim.operator
        .sent
        .values()
        .any(|operation| matches!(operation, Operation::Move { force: true, .. }))
}

/// Call when a promotion has taken effect.
pub fn promote(sim: &mut Simulation, host: Id, task: &Task) {
    let service = &task.instance.service;
    let term = task.replication().map_or(0, |order| order.term);
    let number = sim.next_serial();
    let own = copy_mut(sim, host, service);
    own.log.push((term, number));
    own.quorum = None;
    let log = own.log.clone();
    put_in_force(sim, host, task);
    let database = sim.databases.entry(service.clone()).or_default();
    database.highest_term = database.highest_term.max(term);
    if term == database.highest_term && !log.starts_with(&database.acknowledged) {
        database.acknowledged.clear();
        if !was_forced(sim) {
            let detail =
                format!("{service} is promoted on {}, which lacks one", sim.machines[host].name());
            sim.violate("no acknowledged write is lost", detail);
        }
    }
    if !std::mem::replace(&mut sim.databases.entry(service.clone()).or_default().is_at_work, true) {
        work(sim, service.clone());
    }
}

fn put_in_force(sim: &mut Simulation, host: Id, task: &Task) {
    let Some(quorum) = task.replication().and_then(|order| order.quorum.clone()) else { return };
    let own = copy_mut(sim, host, &task.instance.service);
    if own.quorum.as_ref().is_none_or(|(held, _)| held.serial != quorum.serial) {
        own.quorum = Some((quorum, own.log.len()));
    }
}

fn position(sim: &Simulation, host: Id, service: &ServiceName) -> Option<Position> {
    let log = &copy(sim, host, service)?.log;
    Some(Position {
        term: log.last()?.0,
        offset: sim.databases[service].origin.0 + log.len() as u64,
    })
}

pub fn report(sim: &mut Simulation, host: Id, task: &Task) -> Outcome {
    let service = &task.instance.service;
    let is_primary = running(sim, host, service, Part::Primary).is_some();
    if is_primary && task.instance.part == Part::Primary {
        put_in_force(sim, host, task);
    }
    let is_following = source(sim, host, service).is_some();
    let quorum =
        copy(sim, host, service).and_then(|own| own.quorum.as_ref()).filter(|_| is_primary);
    let settled = quorum.filter(|(_, since)| held_by_quorum(sim, host, service) >= Some(*since));
    let position = position(sim, host, service);
    let report = CopyReport {
        position,
        data_id: position.and_then(|_| sim.databases[service].origin.1.clone()),
        is_primary,
        is_following,
        lag: None,
        settled: settled.map(|(quorum, _)| quorum.serial),
    };
    Outcome::Reported { report: report.into(), run: None }
}

/// Carries out a `Leave`, a `Follow` or a `Seed`.
pub fn act(sim: &mut Simulation, host: Id, task: &Task) -> Outcome {
    let service = &task.instance.service;
    let primary = task.around.peers.as_ref().and_then(|peers| peers.primary.clone());
    let primary = primary
        .filter(|_| task.action != Action::Leave)
        .and_then(|name| network::host_named(sim, &name));
    drivers::point_at(sim, host, task, None);
    match primary {
        None => {}
        Some(primary) if primary == host => {}
        Some(primary) => {
            let theirs =
                running(sim, primary, service, Part::Primary).zip(copy(sim, primary, service));
            let Some((running, theirs)) = theirs.filter(|_| can_talk(sim, host, primary)) else {
                return Outcome::Failed(Failure {
                    inconclusive: true,
                    ..Failure::new("the primary does not answer")
                });
            };
            let (epoch, log) = (running.epoch, theirs.log.clone());
            if copy(sim, host, service).is_some_and(|own| !log.starts_with(&own.log)) {
                sim.reach("a diverged copy rejoins");
            }
            copy_mut(sim, host, service).log = log;
            drivers::point_at(sim, host, task, Some((primary, epoch)));
            replicas::note_following(sim, host, epoch);
        }
    }
    Outcome::Up
}

/// Call before a demotion takes effect. The primary first sends its replicas all that it has.
pub fn last_position(sim: &mut Simulation, host: Id, service: &ServiceName) -> Option<Position> {
    running(sim, host, service, Part::Primary)?;
    sim.hosts().for_each(|other| catch_up(sim, other, service));
    position(sim, host, service)
}

/// The host's disk is replaced by an empty one.
pub fn lose_data(sim: &mut Simulation, host: Id) {
    let name = sim.machines[host].name().clone();
    for service in Vec::from_iter(sim.databases.keys().cloned()) {
        drivers::crash_service(sim, host, Some(&service), None, true);
        sim.databases.entry(service).or_default().copies.remove(&name);
    }
}
