//! A linearizable store, and each control host's unreliable way to it.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_core::protocol::{Key, Record, Revision, Transaction, Write};
use drover_core::{CommitFailure, Input, StoreTrouble};

use drover_model::{Epoch, HostName};

use crate::Fault;
use crate::genesis::Records;
use crate::simulation::{Id, Simulation};

/// A write that takes longer is reported as timed out.
const DEADLINE: Duration = Duration::from_millis(250);

/// What the real store takes in one transaction.
const MOST_WRITES: usize = 120;

#[derive(Default, Clone)]
struct Watch {
    /// The revision that the daemon has been sent. It gets a snapshot when there is none.
    sent: Option<Revision>,
    scheduled: bool,
    healthy: Option<bool>,
}

type Contents = BTreeMap<Key, (Record, Revision)>;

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
        // The real one waits for a journal to be copied, and leaves it out.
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

    pub fn forget(&mut self, host: Id) {
        self.watches.remove(&host);
    }
}

impl Simulation<'_> {
    pub fn restore(&mut self, host: Id) {
        let first = self.store.reborn.0 + (1 << 32);
        let mut records = self.store.backup.clone().unwrap_or_else(|| self.store.records.clone());
        records.values_mut().for_each(|(_, written)| *written = first + 1);
        let mut behind = std::mem::take(&mut self.store.behind);
        behind.retain(|_, _| self.store.backup.is_none());
        behind.values_mut().flatten().for_each(|(_, written)| *written = first + 1);
        self.store = Store {
            records,
            behind,
            reborn: (first, Some(host)),
            backup: self.store.backup.take(),
            ..Store::new(Vec::new())
        };
        self.end_daemon(host, false);
        let machine = &mut self.machines[host];
        machine.incarnation = (Epoch(first), "the operator went back in time".into());
        (machine.roster.controls, machine.roster.incarnation) =
            (vec![machine.member.peer.clone()], Epoch(first));
        self.on_host(host, Duration::ZERO, move |world| world.start_daemon(host));
    }

    pub fn is_before_the_restore(&self, epoch: Epoch) -> bool {
        epoch.0 < self.store.reborn.0
    }

    /// Whether the store has yet to learn what the host runs.
    pub fn is_unaccounted(&self, host: &HostName) -> bool {
        matches!(self.store.get(&Key::Member(host.clone())), Some(Record::Member(it)) if self.is_before_the_restore(it.accounted))
    }

    /// Whether the host reaches a member of the store that a majority of its members reach.
    fn reaches_store(&self, host: Id) -> bool {
        let runs = |id: Id| self.machines[id].powered && !self.is_paused(id, Fault::PauseHost);
        let linked = |a: Id, b: Id| runs(b) && !self.is_cut(a, b) && !self.is_cut(b, a);
        let quorate = |member: Id| {
            self.voters().filter(|&other| linked(member, other)).count() > self.voters().count() / 2
        };
        let is_shared = || {
            self.scenario.external_store
                || self.voters().any(|member| linked(host, member) && quorate(member))
        };
        !self.has(host, &Fault::StoreDown)
            && self.store.reborn.1.map_or_else(is_shared, |only| only == host)
    }

    /// The control hosts that have joined.
    pub fn voters(&self) -> impl Iterator<Item = Id> {
        self.hosts().filter(|&host| {
            let stored = self.store.get(&Key::Member(self.machines[host].name().clone()));
            matches!(stored, Some(Record::Member(member)) if member.present && member.role.votes())
        })
    }

    pub fn commit(&mut self, host: Id, transaction: Transaction) {
        let slow =
            self.find(
                host,
                |fault| if let Fault::StoreSlow(most) = fault { Some(most.0) } else { None },
            );
        let travel = self.up_to(slow.unwrap_or(Duration::from_millis(8)));
        if slow.is_some() {
            self.last_arrival = self.last_arrival.max(self.now + travel);
        }
        let reachable = self.reaches_store(host);
        if let Some(refusal) = self.refusal(host, &transaction.write).filter(|_| reachable) {
            return self.tell_daemon(host, travel.min(DEADLINE), Input::Committed(Err(refusal)));
        }
        let timed_out = !reachable || travel > DEADLINE || self.has(host, &Fault::StoreTimesOut);
        if timed_out {
            self.tell_daemon(host, DEADLINE, Input::Committed(Err(CommitFailure::Unknown)));
        }
        let life = self.daemon_life(host);
        if reachable {
            self.after(travel, move |world| {
                let result = world.land(transaction);
                if timed_out && result.is_ok() {
                    world.reach("a write lands after it timed out");
                } else if !timed_out && world.daemon_life(host) == life {
                    let delay = world.millis(2);
                    world.tell_daemon(host, delay, Input::Committed(result));
                }
            });
        }
    }

    fn refusal(&mut self, host: Id, write: &[Write]) -> Option<CommitFailure> {
        if write.len() > MOST_WRITES {
            self.violate("a write fits the store", format!("it has {} operations", write.len()));
        }
        let bytes = || serde_json::to_vec(write).map_or(0, |json| json.len());
        match self.scenario.store_limits {
            _ if self.has(host, &Fault::StoreFull) => {
                Some(CommitFailure::Unwritable("it is full".into()))
            }
            Some(limits) if write.len() > limits.writes => Some(CommitFailure::TooManyWrites),
            Some(limits) if bytes() > limits.kib << 10 => Some(CommitFailure::TooManyBytes),
            _ => None,
        }
    }

    /// What the transaction changes: the whole of a journal that it names, and none of its copies.
    fn effect_of(&mut self, write: &[Write]) -> Vec<Write> {
        let mut effect = self.store.journal_named_by(write);
        for (key, _) in &effect {
            self.store.behind.insert(key.clone(), self.store.records.get(key).cloned());
            self.reach("a change is wider than a transaction");
        }
        for (key, record) in write {
            if self.store.behind.remove(key).is_none() {
                effect.push((key.clone(), record.clone()));
            } else if self.store.get(key) != record.as_ref() {
                self.violate("a change lands whole", format!("{key} differs from its journal"));
            }
        }
        effect.sort_by(|(one, _), (other, _)| one.cmp(other));
        effect
    }

    fn land(
        &mut self,
        Transaction { expect, write }: Transaction,
    ) -> Result<Revision, CommitFailure> {
        let written = |key: &Key| self.store.records.get(key).map_or(0, |(_, revision)| *revision);
        if let Some((key, _)) = expect.iter().find(|(key, revision)| written(key) != *revision) {
            if *key == Key::Leader && write.iter().all(|(key, _)| *key != Key::Leader) {
                self.reach("a deposed leader's write is refused");
            }
            return Err(CommitFailure::Conflict);
        }
        let effect = self.effect_of(&write);
        self.audit_write(&effect);
        let revision = self.store.revision() + 1;
        for (key, record) in &effect {
            match record {
                Some(record) => self.store.records.insert(key.clone(), (record.clone(), revision)),
                None => self.store.records.remove(key),
            };
        }
        if let Some(key) = self.store.behind.keys().next().filter(|_| !self.store.has_journal()) {
            self.violate(
                "a change lands whole",
                format!("{key} was never copied from its journal"),
            );
        }
        if effect.iter().any(|(key, _)| matches!(key, Key::Member(_))) {
            self.review_health();
        }
        self.store.log.push(write);
        self.refresh_watches();
        Ok(revision)
    }

    pub fn compact_watch(&mut self, host: Id) {
        if self.store.watches.get_mut(&host).and_then(|watch| watch.sent.take()).is_some() {
            self.reach("a watch restarts from a snapshot");
        }
        self.refresh_watches();
    }

    pub fn refresh_watches(&mut self) {
        for host in
            self.hosts().filter(|&id| self.machines[id].member.role.votes()).collect::<Vec<_>>()
        {
            let Some(life) = self.daemon_life(host) else { continue };
            if !std::mem::replace(&mut self.store.watches.entry(host).or_default().scheduled, true)
            {
                let lag = self.find(host, |fault| {
                    if let Fault::WatchLags(most) = fault { Some(most.0) } else { None }
                });
                let delay = self.up_to(lag.unwrap_or(Duration::from_millis(3)));
                self.last_arrival =
                    self.last_arrival.max(self.now + lag.unwrap_or_default().min(delay));
                self.after(delay, move |world| {
                    if world.daemon_life(host) == Some(life) {
                        world.deliver(host);
                    }
                });
            }
        }
    }

    fn deliver(&mut self, host: Id) {
        let (healthy, revision) = (self.reaches_store(host), self.store.revision());
        let Watch { sent, healthy: told, .. } =
            self.store.watches.get(&host).cloned().unwrap_or_default();
        self.store.watches.insert(
            host,
            Watch {
                sent: if healthy { Some(revision) } else { sent },
                scheduled: false,
                healthy: Some(healthy),
            },
        );
        if healthy && sent != Some(revision) {
            let records = match sent {
                None => self.store.snapshot(),
                Some(sent) => {
                    let commits = self
                        .store
                        .log
                        .iter()
                        .zip(self.store.reborn.0 + 2..)
                        .skip((sent - self.store.reborn.0) as usize - 1);
                    commits
                        .flat_map(|(write, at)| {
                            write.iter().map(move |(key, record)| (key.clone(), record.clone(), at))
                        })
                        .collect()
                }
            };
            self.tell_daemon(
                host,
                Duration::ZERO,
                Input::Stored { revision, whole: sent.is_none(), records },
            );
        }
        if told != Some(healthy) {
            self.tell_daemon(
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
}
