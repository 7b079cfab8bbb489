//! A linearizable store, and each control host's unreliable connection to it.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_core::protocol::{Fence, Key, Record, Revision, Transaction, Write};
use drover_core::{CommitFailure, Input, StoreTrouble};

use drover_model::{Epoch, HostName, Incarnation};

use crate::genesis::Records;
use crate::oracle::{fencing, writes};
use crate::simulation::{Id, Simulation};
use crate::{Fault, faults, machine, network};

/// A write that takes longer is reported as timed out.
const DEADLINE: Duration = Duration::from_millis(250);

/// The most writes that the real store accepts in one transaction.
const MOST_WRITES: usize = 120;

#[derive(Default, Clone)]
struct Watch {
    /// The revision that the daemon has been sent. It gets a snapshot when there is none.
    sent: Option<Revision>,
    scheduled: bool,
    healthy: Option<bool>,
}

type Contents = BTreeMap<Key, (Record, Revision)>;

#[derive(Clone)]
pub struct Store {
    /// What is in effect, which is what the oracles judge.
    pub records: Contents,
    /// The keys for which the store still holds something older, as a journal has yet to be copied.
    behind: BTreeMap<Key, Option<(Record, Revision)>>,
    /// The commits after the first revision.
    log: Vec<Vec<(Key, Option<Record>)>>,
    watches: BTreeMap<Id, Watch>,
    backup: Option<Contents>,
    /// Since a restore: the first revision less one, and the only host that has this store.
    reborn: (Revision, Option<Id>),
}

impl Store {
    pub fn new(records: Records) -> Self {
        let records = records.into_iter().map(|(key, record)| (key, (record, 1))).collect();
        Self {
            records,
            behind: BTreeMap::new(),
            log: Vec::new(),
            watches: BTreeMap::new(),
            backup: None,
            reborn: (0, None),
        }
    }

    fn revision(&self) -> Revision {
        self.reborn.0 + self.log.len() as Revision + 1
    }

    pub fn back_up(&mut self) {
        // The real backup waits for a journal to be copied, and leaves the journal out.
        let mut records = self.records.clone();
        if let Some((Record::Head(head), _)) = records.get_mut(&Key::Head) {
            head.journal = None;
        }
        self.backup = Some(records);
    }

    /// What a reader of the store finds.
    fn snapshot(&self) -> Vec<(Key, Option<Record>, Revision)> {
        let current = self.records.iter().filter(|(key, _)| !self.behind.contains_key(key));
        let older = self.behind.iter().filter_map(|(key, old)| Some((key, old.as_ref()?)));
        current
            .chain(older)
            .map(|(key, (record, at))| (key.clone(), Some(record.clone()), *at))
            .collect()
    }

    pub fn has_journal(&self) -> bool {
        matches!(self.get(&Key::Head), Some(Record::Head(head)) if head.journal.is_some())
    }

    /// The writes of the journal that this transaction puts into effect, if it does.
    fn journal_named_by(&self, write: &[Write]) -> Vec<Write> {
        let named = write.iter().find_map(|(_, record)| match record {
            Some(Record::Head(head)) if !self.has_journal() => head.journal,
            _ => None,
        });
        let pages = (0..named.map_or(0, |cursor| cursor.pages)).filter_map(|number| {
            if let Record::Journal(page) = self.get(&Key::Journal(number))? {
                Some(page)
            } else {
                None
            }
        });
        pages.flatten().cloned().collect()
    }

    pub fn get(&self, key: &Key) -> Option<&Record> {
        self.records.get(key).map(|(record, _)| record)
    }

    /// Drops the commits that every watch has been sent, so that a copy of the store is cheap.
    pub fn compact(&mut self) {
        let sent = self.watches.values().filter_map(|watch| watch.sent).min();
        let count = sent.map_or(0, |sent| sent.saturating_sub(self.reborn.0 + 1)) as usize;
        self.log.iter_mut().take(count).for_each(|commit| *commit = Vec::new());
    }

    pub fn fences(&self) -> impl Iterator<Item = (&HostName, &Fence)> {
        // Keys of one kind are neighbours, and only members and specs come before these.
        let records = self.records.iter().skip_while(|(key, _)| {
            matches!(key, Key::Leader | Key::Head | Key::Chunk(_) | Key::Member(_))
        });
        records.map_while(|(key, (record, _))| match (key, record) {
            (Key::Fence(host), Record::Fence(fence)) => Some((host, fence)),
            _ => None,
        })
    }

    pub fn forget(&mut self, host: Id) {
        self.watches.remove(&host);
    }
}

pub fn restore(sim: &mut Simulation, host: Id) {
    let first = sim.store.reborn.0 + (1 << 32);
    let mut records = sim.store.backup.clone().unwrap_or_else(|| sim.store.records.clone());
    records.values_mut().for_each(|(_, written)| *written = first + 1);
    let mut behind = std::mem::take(&mut sim.store.behind);
    behind.retain(|_, _| sim.store.backup.is_none());
    behind.values_mut().flatten().for_each(|(_, written)| *written = first + 1);
    sim.store = Store {
        records,
        behind,
        reborn: (first, Some(host)),
        backup: sim.store.backup.take(),
        ..Store::new(Vec::new())
    };
    machine::end_daemon(sim, host, false);
    let machine = &mut sim.machines[host];
    machine.incarnation = (Incarnation(first), "the operator restored a backup".into());
    machine.roster.controls = vec![machine.member.peer.clone()];
    machine.roster.incarnation = Incarnation(first);
    sim.on_host(host, Duration::ZERO, move |world| machine::start_daemon(world, host));
}

pub fn is_before_the_restore(sim: &Simulation, epoch: Epoch) -> bool {
    epoch.0 < sim.store.reborn.0
}

/// Whether the store has yet to learn what the host runs.
pub fn is_unaccounted(sim: &Simulation, host: &HostName) -> bool {
    matches!(sim.store.get(&Key::Member(host.clone())), Some(Record::Member(member)) if is_before_the_restore(sim, member.accounted.first_epoch()))
}

/// Whether the host reaches a member of the store that a majority of its members reach.
fn reaches_store(sim: &Simulation, host: Id) -> bool {
    let runs = |id: Id| sim.machines[id].powered && !faults::is_paused(sim, id, Fault::PauseHost);
    let linked =
        |a: Id, b: Id| runs(b) && !network::is_cut(sim, a, b) && !network::is_cut(sim, b, a);
    let quorate = |member: Id| {
        voters(sim).filter(|&other| linked(member, other)).count() > voters(sim).count() / 2
    };
    let is_shared = || {
        sim.scenario.external_store
            || voters(sim).any(|member| linked(host, member) && quorate(member))
    };
    !faults::has(sim, host, &Fault::StoreDown)
        && sim.store.reborn.1.map_or_else(is_shared, |only| only == host)
}

/// The control hosts that have joined.
pub fn voters(sim: &Simulation) -> impl Iterator<Item = Id> {
    sim.hosts().filter(|&host| {
        let stored = sim.store.get(&Key::Member(sim.machines[host].name().clone()));
        matches!(stored, Some(Record::Member(member)) if member.has_joined() && member.role.votes())
    })
}

pub fn commit(sim: &mut Simulation, host: Id, transaction: Transaction) {
    let slow = faults::find(sim, host, |fault| {
        if let Fault::StoreSlow(most) = fault { Some(most.0) } else { None }
    });
    let travel = sim.up_to(slow.unwrap_or(Duration::from_millis(8)));
    if slow.is_some() {
        sim.last_arrival = sim.last_arrival.max(sim.now + travel);
    }
    let reachable = reaches_store(sim, host);
    if let Some(refusal) = refusal(sim, host, &transaction.write).filter(|_| reachable) {
        return machine::tell_daemon(
            sim,
            host,
            travel.min(DEADLINE),
            Input::Committed(Err(refusal)),
        );
    }
    let timed_out =
        !reachable || travel > DEADLINE || faults::has(sim, host, &Fault::StoreTimesOut);
    if timed_out {
        machine::tell_daemon(sim, host, DEADLINE, Input::Committed(Err(CommitFailure::Unknown)));
    }
    let life = machine::daemon_life(sim, host);
    if reachable {
        sim.after(travel, move |world| {
            let result = land(world, transaction);
            if timed_out && result.is_ok() {
                world.reach("a write lands after it timed out");
            } else if !timed_out && machine::daemon_life(world, host) == life {
                let delay = world.millis(2);
                machine::tell_daemon(world, host, delay, Input::Committed(result));
            }
        });
    }
}

fn refusal(sim: &mut Simulation, host: Id, write: &[Write]) -> Option<CommitFailure> {
    if write.len() > MOST_WRITES {
        sim.violate("a write fits the store", format!("it has {} operations", write.len()));
    }
    let bytes = || serde_json::to_vec(write).map_or(0, |json| json.len());
    match sim.scenario.store_limits {
        _ if faults::has(sim, host, &Fault::StoreFull) => {
            Some(CommitFailure::Unwritable("it is full".into()))
        }
        Some(limits) if write.len() > limits.writes => Some(CommitFailure::TooManyWrites),
        Some(limits) if bytes() > limits.kib << 10 => Some(CommitFailure::TooManyBytes),
        _ => None,
    }
}

/// What the transaction changes: the whole of a journal that it names, and none of its copies.
fn effect_of(sim: &mut Simulation, write: &[Write]) -> Vec<Write> {
    let mut effect = sim.store.journal_named_by(write);
    for (key, _) in &effect {
        sim.store.behind.insert(key.clone(), sim.store.records.get(key).cloned());
        sim.reach("a change is wider than a transaction");
    }
    for (key, record) in write {
        if sim.store.behind.remove(key).is_none() {
            effect.push((key.clone(), record.clone()));
        } else if sim.store.get(key) != record.as_ref() {
            sim.violate("a change lands whole", format!("{key} differs from its journal"));
        }
    }
    effect.sort_by(|(one, _), (other, _)| one.cmp(other));
    effect
}

fn land(
    sim: &mut Simulation,
    Transaction { expect, write }: Transaction,
) -> Result<Revision, CommitFailure> {
    let written = |key: &Key| sim.store.records.get(key).map_or(0, |(_, revision)| *revision);
    if let Some((key, _)) = expect.iter().find(|(key, revision)| written(key) != *revision) {
        if *key == Key::Leader && write.iter().all(|(key, _)| *key != Key::Leader) {
            sim.reach("a deposed leader's write is refused");
        }
        return Err(CommitFailure::Conflict);
    }
    let effect = effect_of(sim, &write);
    writes::audit_write(sim, &effect);
    let revision = sim.store.revision() + 1;
    for (key, record) in &effect {
        match record {
            Some(record) => sim.store.records.insert(key.clone(), (record.clone(), revision)),
            None => sim.store.records.remove(key),
        };
    }
    if let Some(key) = sim.store.behind.keys().next().filter(|_| !sim.store.has_journal()) {
        sim.violate("a change lands whole", format!("{key} was never copied from its journal"));
    }
    if effect.iter().any(|(key, _)| matches!(key, Key::Member(_))) {
        fencing::review_health(sim);
    }
    sim.store.log.push(write);
    refresh_watches(sim);
    Ok(revision)
}

pub fn compact_watch(sim: &mut Simulation, host: Id) {
    if sim.store.watches.get_mut(&host).and_then(|watch| watch.sent.take()).is_some() {
        sim.reach("a watch restarts from a snapshot");
    }
    refresh_watches(sim);
}

pub fn refresh_watches(sim: &mut Simulation) {
    for host in sim.hosts().filter(|&id| sim.machines[id].member.role.votes()).collect::<Vec<_>>() {
        let Some(life) = machine::daemon_life(sim, host) else { continue };
        if !std::mem::replace(&mut sim.store.watches.entry(host).or_default().scheduled, true) {
            let lag = faults::find(sim, host, |fault| {
                if let Fault::WatchLags(most) = fault { Some(most.0) } else { None }
            });
            let delay = sim.up_to(lag.unwrap_or(Duration::from_millis(3)));
            sim.last_arrival = sim.last_arrival.max(sim.now + lag.unwrap_or_default().min(delay));
            sim.after(delay, move |world| {
                if machine::daemon_life(world, host) == Some(life) {
                    deliver(world, host);
                }
            });
        }
    }
}

fn deliver(sim: &mut Simulation, host: Id) {
    let healthy = reaches_store(sim, host);
    let revision = sim.store.revision();
    let Watch { sent, healthy: told, .. } =
        sim.store.watches.get(&host).cloned().unwrap_or_default();
    sim.store.watches.insert(
        host,
        Watch {
            sent: if healthy { Some(revision) } else { sent },
            scheduled: false,
            healthy: Some(healthy),
        },
    );
    if healthy && sent != Some(revision) {
        let records = match sent {
            None => sim.store.snapshot(),
            Some(sent) => {
                let commits = sim
                    .store
                    .log
                    .iter()
                    .zip(sim.store.reborn.0 + 2..)
                    .skip((sent - sim.store.reborn.0) as usize - 1);
                commits
                    .flat_map(|(write, at)| {
                        write.iter().map(move |(key, record)| (key.clone(), record.clone(), at))
                    })
                    .collect()
            }
        };
        machine::tell_daemon(
            sim,
            host,
            Duration::ZERO,
            Input::Stored { revision, whole: sent.is_none(), records },
        );
    }
    if told != Some(healthy) {
        machine::tell_daemon(
            sim,
            host,
            Duration::ZERO,
            Input::StoreHealth(if healthy {
                Ok(())
            } else {
                Err(StoreTrouble::Unreachable("it has no quorum".into()))
            }),
        );
    }
}
