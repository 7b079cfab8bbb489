//! Decides which queued job starts next.
//!
//! Invariant: a job gets all its locks in one write, or none, so no waiter holds anything. Only a
//! child waits while its ancestors hold locks, and it fails rather than risk a deadlock.
//!
//! Each waiter is parked on one lock and woken when that changes, so a long queue costs nothing.
//! All of this is rebuilt from the store by a new leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{
    Claim, Contention, HostName, Job, JobId, JobState, Lock, LockLevel, LockUse, OperationKind,
    QueueState, SpecId, word,
};
use jiff::Timestamp;

use super::locks::worked_out;
use super::timing::{Alarms, NotDue, due_since};
use crate::commit::TxnBuilder;
use crate::ops::catches_up;
use crate::protocol::{Key, Record};
use crate::state::{ClusterState, Dirty, Table};

/// The most jobs that run at once. Urgent jobs and children may exceed it.
const MOST_RUNNING: usize = 200;
/// Once this many later jobs have overtaken a job, no more may.
const MOST_PASSES: u32 = 8;
/// Limits the jobs examined per turn, so that a turn stays short enough for heartbeats and
/// recovery.
const LOOKS_IN_A_TURN: usize = 200;

/// The lowest rank goes first: jobs that were overtaken too often, then by priority, then by age.
type Rank = (bool, i64, JobId);

pub enum BlockedBy {
    Time(NotDue),
    Prerequisite(JobId),
    /// The job has work on this host, which is lost.
    Host(HostName),
    /// The queue is paused, or too many jobs run.
    Slot,
    /// The given job holds the lock, or is next in line for it.
    Lock(Claim, JobId),
    /// The job can never start, for the reason given.
    Doomed(String),
}

#[derive(Clone, Default, PartialEq)]
struct Waiter {
    rank: Rank,
    spot: Option<Claim>,
    /// The locks that no job of a worse rank may take.
    claims: Vec<Claim>,
    /// Whether this job may stop or change a service, so that a holder that only waits gives way.
    presses: bool,
}

#[derive(Clone, Default)]
pub struct Queue {
    waiters: BTreeMap<JobId, Waiter>,
    passes: BTreeMap<JobId, u32>,
    parked: Table<Rank>,
    by_age: Table<JobId>,
    claimed: Table<Rank>,
    pressing: Table<JobId>,
    dependents: BTreeMap<JobId, BTreeSet<JobId>>,
    /// The jobs that wait for each lost host.
    absent: BTreeMap<HostName, BTreeSet<JobId>>,
    /// Jobs that any of several locks could unblock. They are examined in every turn.
    restless: BTreeSet<JobId>,
    ready: BTreeSet<Rank>,
    /// The locks given out in the last transaction, which may or may not have been committed.
    given: Table<JobId>,
    written: Vec<JobId>,
    alarms: Alarms,
    /// The time of the last turn.
    wall: Timestamp,
}

/// A pseudo-lock for a place among the running jobs. No real lock has this name.
fn slot() -> Claim {
    Claim { lock: LockLevel::Cluster.lock("slot"), exclusive: true }
}

/// A job keeps its locks until its children have ended, and they theirs.
fn has_queued_descendant(state: &ClusterState, id: JobId) -> bool {
    let mut children = state.jobs.live_children(id);
    children.any(|child| child.state == JobState::Queued || has_queued_descendant(state, child.id))
}

impl Queue {
    pub fn notice(&mut self, state: &ClusterState, dirty: &Dirty) {
        for id in &dirty.jobs {
            self.requeue_waiting(state, *id);
            if state.jobs.get(*id).is_none_or(|job| job.state.has_ended()) {
                self.dependents
                    .remove(id)
                    .into_iter()
                    .flatten()
                    .for_each(|id| self.requeue_waiting(state, id));
            }
        }
        for host in dirty.touched_hosts() {
            self.absent
                .remove(host)
                .into_iter()
                .flatten()
                .for_each(|id| self.requeue_waiting(state, id));
        }
        dirty.locks.iter().for_each(|lock| self.wake(lock));
    }

    /// How long the queue can be left alone, if a job waits for a time.
    pub fn until_next_alarm(&self) -> Option<Duration> {
        self.alarms.until_next(self.wall)
    }

    pub fn is_calm(&self) -> bool {
        self.ready.is_empty()
    }

    pub(super) fn is_pressed(&self, held: &[Claim]) -> bool {
        held.iter().any(|claim| self.pressing.against(claim).next().is_some())
    }

    /// The waiting jobs to which a holder of these locks may have to give way.
    pub(super) fn pressing(&self, held: &[Claim]) -> BTreeSet<JobId> {
        let waiters = held.iter().flat_map(|claim| self.pressing.against(claim));
        waiters.flat_map(|(_, ids)| ids).copied().collect()
    }

    /// Whether some job is about to change one of these specs.
    pub(super) fn is_editing(&self, state: &ClusterState, specs: &[SpecId]) -> bool {
        let mut claims =
            specs.iter().map(|id| Claim { lock: LockLevel::Spec.lock(id), exclusive: false });
        claims.any(|claim| {
            self.claimed.against(&claim).next().is_some()
                || state.jobs.holders.against(&claim).next().is_some()
        })
    }

    fn rank(&self, job: &Job) -> Rank {
        match self.passes.get(&job.id) {
            Some(MOST_PASSES..) => (false, 0, job.id),
            _ => (true, -i64::from(job.options.priority), job.id),
        }
    }

    fn requeue_waiting(&mut self, state: &ClusterState, id: JobId) {
        match state.jobs.get(id).filter(|job| job.state == JobState::Queued) {
            Some(job) => _ = self.ready.insert(self.rank(job)),
            None => {
                self.park(id, None);
                self.passes.remove(&id);
                self.restless.remove(&id);
            }
        }
    }

    /// Wakes the first waiter of each mode. Each wakes the next when it stops waiting for the lock.
    fn wake(&mut self, lock: &Lock) {
        self.ready.extend(self.parked.on(lock).filter_map(BTreeSet::first));
    }

    fn park(&mut self, id: JobId, waiter: Option<Waiter>) {
        if self.waiters.get(&id) == waiter.as_ref() {
            return;
        }
        let before = self.waiters.remove(&id);
        for (side, present) in [(&before, false), (&waiter, true)] {
            let Some(Waiter { rank, spot, claims, presses }) = side else { continue };
            self.parked.set(spot, *rank, present);
            self.by_age.set(spot, id, present && rank.0);
            self.pressing.set(spot, id, present && *presses);
            self.claimed.set(claims, *rank, present);
        }
        self.waiters.extend(waiter.map(|waiter| (id, waiter)));
        let left = before.iter().flat_map(|waiter| waiter.spot.iter().chain(&waiter.claims));
        left.for_each(|claim| self.wake(&claim.lock));
    }

    pub fn advance(&mut self, state: &ClusterState, txn: &mut TxnBuilder<'_>) {
        self.given = Table::default();
        self.wall = txn.wall;
        while let Some(id) = self.alarms.pop_due(self.wall) {
            self.requeue_waiting(state, id);
        }
        let restless: Vec<_> = self.restless.iter().copied().collect();
        let again = std::mem::take(&mut self.written).into_iter().chain(restless);
        again.for_each(|id| self.requeue_waiting(state, id));
        self.wake(&slot().lock);
        for _ in 0..LOOKS_IN_A_TURN + self.restless.len() {
            let Some((.., id)) = (!txn.is_half_full()).then(|| self.ready.pop_first()).flatten()
            else {
                return;
            };
            match state.jobs.get(id).filter(|job| job.state == JobState::Queued) {
                Some(_) if txn.has(&Key::Job(id)) => self.written.push(id),
                Some(job) => self.examine(state, job, txn),
                None => {}
            }
        }
    }

    fn examine(&mut self, state: &ClusterState, job: &Job, txn: &mut TxnBuilder<'_>) {
        let verdict =
            self.judge(state, job).map_err(|blocked_by| self.with_deadline(state, job, blocked_by));
        let spot = match verdict {
            Err(BlockedBy::Time(not_due)) => {
                self.alarms.set(not_due.next_look(self.wall), job.id);
                self.restless.remove(&job.id);
                return self.park(job.id, None);
            }
            Err(BlockedBy::Prerequisite(_)) => {
                for prerequisite in &job.options.after {
                    if state.jobs.get(prerequisite.job).is_some_and(|job| !job.state.has_ended()) {
                        self.dependents.entry(prerequisite.job).or_default().insert(job.id);
                    }
                }
                return;
            }
            Err(BlockedBy::Host(host)) => {
                self.absent.entry(host).or_default().insert(job.id);
                return self.park(job.id, None);
            }
            Err(BlockedBy::Slot) => slot(),
            Err(BlockedBy::Lock(spot, holder)) => {
                let before = self.waiters.get(&job.id).and_then(|waiter| waiter.spot.as_ref());
                if holder > job.id && before.is_some_and(|claim| *claim != spot) {
                    *self.passes.entry(job.id).or_default() += 1;
                }
                spot
            }
            verdict => {
                let mut job = Job { state: JobState::Running, ..job.clone() };
                match verdict {
                    Err(BlockedBy::Doomed(why)) => {
                        job.ending = Some(JobState::Failed);
                        job.error = Some(why);
                    }
                    locks => job.locks = locks.unwrap_or_default(),
                }
                self.park(job.id, None);
                self.note_start(state, &job);
                return txn.put(Key::Job(job.id), Record::Job(job.into()));
            }
        };
        if job.options.parent.is_some() || job.wants.hosts.is_some() {
            self.restless.insert(job.id);
        }
        let rank = self.rank(job);
        // Edits of one spec keep their order, or an older one would have the last word.
        let edits = || {
            job.wants
                .claims
                .iter()
                .filter(|claim| claim.lock.level == LockLevel::Spec)
                .cloned()
                .collect()
        };
        let claims = if rank.0 { edits() } else { worked_out(state, &job.wants.claims) };
        let presses = {
            use OperationKind::*;
            let stops = [ServiceStop, ServiceShutdown, ServiceUnprovision, ServicePurge];
            let edits = [SpecApply, SpecDelete, ServiceRollback];
            stops.contains(&job.operation) || edits.contains(&job.operation)
        };
        self.park(job.id, Some(Waiter { rank, spot: Some(spot), claims, presses }));
    }

    /// Dooms a job that has waited for its locks as long as it may, or sets an alarm for then.
    fn with_deadline(
        &mut self,
        state: &ClusterState,
        job: &Job,
        blocked_by: BlockedBy,
    ) -> BlockedBy {
        let timeout = job
            .options
            .lock_timeout
            .filter(|_| matches!(blocked_by, BlockedBy::Slot | BlockedBy::Lock(..)));
        let Some((timeout, due)) = timeout.zip(due_since(&state.specs, job, self.wall).ok()) else {
            return blocked_by;
        };
        let deadline = due.saturating_add(timeout.0).unwrap_or(Timestamp::MAX);
        if deadline > self.wall {
            self.alarms.set(deadline, job.id);
            return blocked_by;
        }
        BlockedBy::Doomed(format!(
            "it did not get its locks within {timeout}: {}",
            blocked_by.describe(state)
        ))
    }

    /// Records a job's locks, and whom it overtook. Call for each job that the transaction starts.
    pub(super) fn note_start(&mut self, state: &ClusterState, job: &Job) {
        self.given.set(&job.locks, job.id, true);
        self.written.push(job.id);
        let slot = slot();
        let locks = job.locks.iter().chain([&slot]).filter(|_| !job.locks.is_empty());
        let eldest =
            locks.filter_map(|claim| self.by_age.on(&claim.lock).filter_map(BTreeSet::first).min());
        for elder in eldest.copied().filter(|id| *id < job.id).collect::<BTreeSet<_>>() {
            *self.passes.entry(elder).or_default() += 1;
            self.requeue_waiting(state, elder);
        }
    }

    /// The locks with which the job could start now.
    pub fn judge(&self, state: &ClusterState, job: &Job) -> Result<Vec<Claim>, BlockedBy> {
        // A prerequisite that is no longer stored ended as required, or this job would have failed
        // then.
        let awaited = || {
            job.options.after.iter().filter_map(|prerequisite| {
                Some((state.jobs.get(prerequisite.job)?, &prerequisite.ends))
            })
        };
        if let Some((awaited_job, _)) =
            awaited().find(|(job, ends)| job.state.has_ended() && !ends.contains(&job.state))
        {
            return Err(BlockedBy::Doomed(format!(
                "it comes after job {}, which is {}",
                awaited_job.id,
                word(&awaited_job.state)
            )));
        } else if let Some((awaited_job, _)) = awaited().find(|(job, _)| !job.state.has_ended()) {
            return Err(BlockedBy::Prerequisite(awaited_job.id));
        }
        due_since(&state.specs, job, self.wall).map_err(BlockedBy::Time)?;
        if let Some(host) = catches_up(job) {
            match state.members.get(&host) {
                None => return Err(BlockedBy::Doomed(format!("{host} was removed"))),
                Some(member) if member.is_lost() => return Err(BlockedBy::Host(host)),
                Some(_) => {}
            }
        }
        let mut locks = Vec::new();
        let mut taken = 0;
        let mut busy = None;
        let (least, most) = job.wants.hosts.unwrap_or_default();
        for claim in worked_out(state, &job.wants.claims) {
            let is_optional = most > 0
                && claim.lock.level == LockLevel::Host
                && job.wants.claims.contains(&claim);
            match self.obstacle(state, job, &claim) {
                Some(blocked_by) if is_optional => busy = busy.or(Some(blocked_by)),
                Some(blocked_by) => return Err(blocked_by),
                None if is_optional && taken == most => {}
                None => {
                    taken += usize::from(is_optional);
                    locks.push(claim);
                }
            }
        }
        let is_crowded = state.head.queue == QueueState::Paused
            || state.jobs.running().len() + self.written.len() >= MOST_RUNNING;
        match busy.filter(|_| taken < least) {
            Some(blocked_by) => Err(blocked_by),
            None if is_crowded && !locks.is_empty() && job.options.parent.is_none() => {
                Err(BlockedBy::Slot)
            }
            None => Ok(locks),
        }
    }

    fn obstacle(&self, state: &ClusterState, job: &Job, claim: &Claim) -> Option<BlockedBy> {
        let ancestors = state.jobs.ancestors(job);
        let spot = |lock: &Lock| Claim { lock: lock.clone(), exclusive: claim.exclusive };
        let holders = state.jobs.holders.against(claim).chain(self.given.against(claim));
        let holders = holders.flat_map(|(lock, ids)| ids.iter().map(move |id| (lock, *id)));
        let mut holders =
            holders.filter(|(_, id)| ancestors.clone().all(|job| job.id != *id)).peekable();
        let Some(&(lock, holder)) = holders.peek() else {
            // A child skips the line, as the job next in line may be waiting for its parent.
            let mut ahead = self.claimed.against(claim).filter(|_| job.options.parent.is_none());
            return ahead.find_map(|(lock, ranks)| {
                let first = ranks.first().filter(|entry| **entry < self.rank(job))?;
                Some(BlockedBy::Lock(spot(lock), first.2))
            });
        };
        let is_out_of_order = ancestors
            .clone()
            .flat_map(|job| &job.locks)
            .any(|claim| claim.lock >= *lock || claim.lock.covers(lock));
        let waits_too = |(_, id): &(_, JobId)| has_queued_descendant(state, *id);
        Some(match is_out_of_order.then(|| holders.find(waits_too)).flatten() {
            Some((lock, other)) => BlockedBy::Doomed(format!(
                "job {other} holds {lock} and waits itself, so waiting for it under the locks of this job's parent could deadlock"
            )),
            None => BlockedBy::Lock(spot(lock), holder),
        })
    }

    pub fn contention(&self, state: &ClusterState) -> Contention {
        let held = state.jobs.holders.iter().map(|(lock, _)| lock);
        let locks: BTreeSet<_> = held.chain(self.parked.iter().map(|(lock, _)| lock)).collect();
        let slot = slot().lock;
        let each = locks.into_iter().filter(|lock| **lock != slot).map(|lock| {
            let waiters: BTreeSet<_> = self.parked.on(lock).flatten().collect();
            LockUse {
                lock: lock.clone(),
                exclusive: state.jobs.holders.on(lock).nth(1).is_some_and(|set| !set.is_empty()),
                holders: state.jobs.holders.on(lock).flatten().copied().collect(),
                waiters: waiters.into_iter().map(|rank| rank.2).collect(),
            }
        });
        Contention { queue: state.head.queue, locks: each.collect() }
    }
}

impl BlockedBy {
    pub fn is_by(&self, job: JobId) -> bool {
        matches!(self, Self::Lock(_, holder) if *holder == job)
    }

    pub fn describe(&self, state: &ClusterState) -> String {
        let title = |id: &JobId| state.jobs.get(*id).map_or(format!("job {id}"), Job::title);
        match self {
            Self::Time(NotDue::Before(at)) => format!("it starts at {at:.0}"),
            Self::Time(NotDue::OutsideWindow) => "it waits for a maintenance window".into(),
            Self::Prerequisite(id) => format!("it comes after {}", title(id)),
            Self::Host(host) => format!("{host} is lost"),
            Self::Slot if state.head.queue == QueueState::Paused => "the queue is paused".into(),
            Self::Slot => "it waits for its turn".into(),
            Self::Lock(claim, id)
                if state.jobs.get(*id).is_some_and(|job| job.state == JobState::Queued) =>
            {
                format!("{} is next in line for {}", title(id), claim.lock)
            }
            Self::Lock(claim, id) => format!("{} holds {}", title(id), claim.lock),
            Self::Doomed(why) => why.clone(),
        }
    }
}
