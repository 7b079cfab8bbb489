//! Simulated DRBD: two copies of a volume, of which the primary writes without end.
//!
//! As under `fencing resource-and-stonith`, a primary that has lost its peer writes only once its
//! report is stored. The oracle checks that the stored record never names a copy that lacks a write.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::protocol::{Key, Record};
use drover_model::{
    Action, CopiesReport, CopiesSeen, CopyState, CurrentCopies, Driver, Epoch, Failure, HostName,
    Mirror, Operation, Outcome, ResourceName, Serial, ServiceName, Task, VolumeName,
};

use crate::databases::{can_talk, is_awake};
use crate::simulation::{Id, Simulation};
use crate::{faults, operator};

/// The most milliseconds between two writes.
const PACE: u64 = 200;
/// The most milliseconds that a check's report is under way.
const LATEST_REPORT: u64 = 3000;

pub type Mirrors = BTreeMap<VolumeName, Pair>;

#[derive(Clone)]
pub struct Pair {
    service: ServiceName,
    /// The name of the resource that keeps each copy up.
    resource: ResourceName,
    /// The number of the last write that each copy holds.
    last_writes: BTreeMap<Id, u64>,
    acknowledged: u64,
    primary: Option<Primary>,
    /// A copy that DRBD will fill once the two meet, although it may lack no acknowledged write.
    resync_target: Option<Id>,
}

#[derive(Clone)]
struct Primary {
    host: Id,
    epoch: Epoch,
    mount: ResourceName,
    may_write_alone: bool,
    /// The keys of the reports that it has sent since it lost its peer.
    asked: Vec<String>,
}

impl Pair {
    fn is_whole(&self, host: Id) -> bool {
        self.last_writes.get(&host) == Some(&self.acknowledged)
    }

    fn is_linked(&self, sim: &Simulation) -> bool {
        let is_up = |host: &Id| {
            let mut running = sim.machines[*host].running.keys();
            running.any(|(id, name)| id.service == self.service && *name == self.resource)
        };
        let hosts: Vec<_> = self.last_writes.keys().copied().filter(is_up).collect();
        matches!(hosts[..], [one, other] if can_talk(sim, one, other))
    }

    /// The primary, while its file system is mounted.
    fn mounted(&self, sim: &Simulation) -> Option<&Primary> {
        self.primary.as_ref().filter(|primary| {
            let key = (self.service.instance(0), primary.mount.clone());
            let running = sim.machines[primary.host].running.get(&key);
            running.is_some_and(|running| running.epoch == primary.epoch)
        })
    }
}

/// Amends the outcome of an action that has worked on a mirrored volume or on its copy.
pub fn finish(sim: &mut Simulation, host: Id, task: &Task, mirror: &Mirror) -> Outcome {
    let Some(volume) = task.resource.driver.volume() else { return Outcome::Up };
    if let Driver::Drbd(_) = task.resource.driver {
        attach(sim, host, task, volume, mirror);
    }
    match (task.action, &task.resource.driver) {
        (Action::Start, Driver::Volume(_)) => return promote(sim, host, task, volume, mirror),
        (Action::Check, Driver::Drbd(_)) => report_status(sim, host, volume, mirror),
        _ => {}
    }
    Outcome::Up
}

fn attach(sim: &mut Simulation, host: Id, task: &Task, volume: &VolumeName, mirror: &Mirror) {
    let Some(&peer) = sim.ids.get(&mirror.peer).filter(|_| !sim.mirrors.contains_key(volume))
    else {
        return;
    };
    // A run that begins from a live cluster's records takes their word for who lags.
    let lags = |host: Id| mirror.current.is_some() && !mirror.is_current(sim.machines[host].name());
    let last_writes = [host, peer].map(|host| (host, if lags(host) { u64::MAX } else { 0 })).into();
    let service = task.instance.service.clone();
    let resource = task.resource.name.clone();
    let pair = Pair {
        service,
        resource,
        last_writes,
        acknowledged: 0,
        primary: None,
        resync_target: None,
    };
    sim.mirrors.insert(volume.clone(), pair);
    work(sim, volume.clone());
}

fn promote(
    sim: &mut Simulation,
    host: Id,
    task: &Task,
    volume: &VolumeName,
    mirror: &Mirror,
) -> Outcome {
    let Some(mut pair) = sim.mirrors.get(volume).cloned() else { return Outcome::Up };
    let name = sim.machines[host].name().clone();
    let is_alone = !pair.is_linked(sim) && pair.acknowledged > 0;
    if is_alone && !mirror.is_current(&name) {
        return Outcome::Failed(Failure::new("its copy may be outdated"));
    } else if mirror.is_current(&name)
        && mirror.current.as_ref().is_some_and(|current| current.forced)
    {
        pair.acknowledged = pair.last_writes.get(&host).copied().unwrap_or_default();
    } else if is_alone && !pair.is_whole(host) {
        sim.violate("no outdated copy is promoted unasked", format!("{volume} on {name}"));
    } else if is_alone {
        sim.reach("a mirrored volume is promoted without its peer");
    }
    let mount = task.resource.name.clone();
    let epoch = task.epoch;
    pair.primary = Some(Primary { host, epoch, mount, may_write_alone: false, asked: Vec::new() });
    sim.mirrors.insert(volume.clone(), pair);
    report_status(sim, host, volume, mirror);
    Outcome::Up
}

/// Reports what the host sees of the copies, if the record differs or its writes are held.
fn report_status(sim: &mut Simulation, host: Id, volume: &VolumeName, mirror: &Mirror) {
    let Some(pair) = sim.mirrors.get(volume) else { return };
    let is_linked = pair.is_linked(sim);
    let primary = pair.mounted(sim).filter(|primary| primary.host == host);
    let is_held = !is_linked && primary.is_some_and(|primary| !primary.may_write_alone);
    let state_of = |copy: Id| match pair.is_whole(copy) {
        _ if !is_linked && copy != host => CopyState::Unknown,
        true if pair.resync_target != Some(copy) => CopyState::UpToDate,
        _ if is_linked => CopyState::Behind,
        _ => CopyState::Unknown,
    };
    let (own, peer) = (state_of(host), sim.ids.get(&mirror.peer).map(|peer| state_of(*peer)));
    let peer = peer.unwrap_or(CopyState::Unknown);
    let seen = CopiesSeen { own, peer, is_primary: primary.is_some(), is_held };
    let Some(current) = mirror.correction(sim.machines[host].name(), seen) else { return };
    let report = report(sim, host, volume, current, Some(mirror.version()));
    if own == CopyState::Behind && !seen.is_primary {
        sim.reach("a copy that is behind takes itself off the record");
    }
    if is_held {
        return ask(sim, host, report);
    }
    let delay = if sim.chance(30) { sim.millis(LATEST_REPORT) } else { sim.millis(20) };
    sim.after(delay, move |world| _ = send(world, host, report));
}

fn report(
    sim: &Simulation,
    host: Id,
    volume: &VolumeName,
    current: BTreeSet<HostName>,
    seen: Option<Serial>,
) -> CopiesReport {
    let service = sim.mirrors[volume].service.clone();
    CopiesReport {
        service,
        volume: volume.clone(),
        host: sim.machines[host].name().clone(),
        current,
        seen,
    }
}

/// Returns the submission's key, unless the host cannot reach the leader.
fn send(sim: &mut Simulation, host: Id, report: CopiesReport) -> Option<String> {
    faults::stored_leader(sim).filter(|leader| *leader == host || can_talk(sim, host, *leader))?;
    Some(operator::file(sim, Operation::Copies(report), false, Default::default()))
}

/// Sends a report that the primary's writes wait for.
fn ask(sim: &mut Simulation, host: Id, report: CopiesReport) {
    let volume = report.volume.clone();
    let key = send(sim, host, report);
    let primary = sim.mirrors.get_mut(&volume).and_then(|pair| pair.primary.as_mut());
    primary.into_iter().for_each(|primary| primary.asked.extend(key.clone()));
}

/// Call when a submission is acknowledged.
pub fn stored(sim: &mut Simulation, key: &str) {
    for primary in sim.mirrors.values_mut().filter_map(|pair| pair.primary.as_mut()) {
        primary.may_write_alone |= primary.asked.iter().any(|asked| asked == key);
    }
}

/// Resynchronises and writes, now and from then on.
fn work(sim: &mut Simulation, volume: VolumeName) {
    let mut pair = sim.mirrors[&volume].clone();
    let is_linked = pair.is_linked(sim);
    if is_linked && sim.chance(20) {
        pair.last_writes.values_mut().for_each(|last| *last = pair.acknowledged);
        pair.resync_target = None;
    }
    let mut asker = None;
    if let Some(mut primary) =
        pair.mounted(sim).filter(|primary| is_awake(sim, primary.host)).cloned()
    {
        let host = primary.host;
        if !is_linked {
            pair.resync_target = pair.last_writes.keys().copied().find(|other| *other != host);
        }
        if is_linked && pair.last_writes.keys().all(|host| pair.is_whole(*host)) {
            primary.may_write_alone = false;
            primary.asked.clear();
        }
        if is_linked || (primary.may_write_alone && pair.is_whole(host)) {
            let write = sim.next_serial();
            let reached =
                pair.last_writes.iter_mut().filter(|(other, _)| is_linked || **other == host);
            reached
                .filter(|(_, last)| **last == pair.acknowledged)
                .for_each(|(_, last)| *last = write);
            pair.acknowledged = write;
        } else if primary.asked.is_empty() && pair.is_whole(host) {
            asker = Some(host);
        }
        pair.primary = Some(primary);
    }
    audit(sim, &volume, &pair);
    sim.mirrors.insert(volume.clone(), pair);
    if let Some(host) = asker {
        let alone = report(sim, host, &volume, [sim.machines[host].name().clone()].into(), None);
        ask(sim, host, alone);
    }
    let pause = sim.millis(PACE);
    sim.after(pause, move |world| work(world, volume));
}

fn audit(sim: &mut Simulation, volume: &VolumeName, pair: &Pair) {
    let Some(current) = recorded(sim, volume, pair).filter(|current| !current.forced) else {
        return;
    };
    let lacking = current.hosts.iter().find(|host| !pair.is_whole(sim.ids[*host]));
    if let Some(host) = lacking.cloned() {
        let what =
            format!("the copy of {volume} on {host} is recorded as current, and lacks a write");
        sim.violate("no outdated copy is promoted unasked", what);
    }
}

fn recorded<'a>(
    sim: &'a Simulation,
    volume: &VolumeName,
    pair: &Pair,
) -> Option<&'a CurrentCopies> {
    let (Record::Head(head), Record::Service(state)) =
        sim.store.get(&Key::Head).zip(sim.store.get(&Key::Service(pair.service.clone())))?
    else {
        return None;
    };
    let record =
        state.mirrors.get(volume).filter(|record| record.incarnation == head.incarnation)?;
    Some(&record.current)
}

/// Names a volume whose copies are linked, and are not both recorded as current.
pub fn unsettled(sim: &Simulation) -> Option<String> {
    let (volume, _) = sim.mirrors.iter().find(|(volume, pair)| {
        pair.is_linked(sim)
            && recorded(sim, volume, pair).is_none_or(|current| current.hosts.len() < 2)
    })?;
    Some(format!("a copy of {volume} is not recorded as current"))
}
