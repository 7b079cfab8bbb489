//! Brings one service's instances up to their specs, batch by batch, and watches how they take it.
//!
//! Invariant: an outdated instance that serves is restarted or reloaded only when a job has marked
//! its grant, and a job marks it only while the gates are open.

use std::time::Duration;

use drover_model::{Action, Epoch, HostState, InstanceId, Part, RollState, Service, State, listed};

use super::gates;
use super::rollout::Aim;
use super::runner::JobContext;
use super::waiting::{Progress, progress_up};
use crate::protocol::{Grant, Key, Phase, Reason};
use crate::reconcile::{Lag, ServiceContext, availability, decide, lag, pinning};
use crate::snapshot::Snapshot;

/// How long a stop that has failed gets to work under the new spec, before the job goes on.
const TIME_TO_UNSTICK: Duration = Duration::from_secs(10);

/// An outdated instance that is still waiting for its batch.
struct Due<'a> {
    id: &'a InstanceId,
    grant: &'a Grant,
    lag: Lag,
    serves: bool,
    is_primary: bool,
    domain: Option<String>,
}

pub fn advance_roll<'a>(
    work: &mut JobContext<'a, '_>,
    context: &ServiceContext<'a>,
    spec: &Service,
    aim: Aim<'_>,
    roll: &mut RollState,
) -> Progress {
    let snapshot = work.snapshot;
    let state = work.snapshot.state;
    let name = context.name;
    let is_restart = aim.through > Epoch(0);
    let is_stuck = |(_, grant): (_, &Grant)| {
        snapshot.seen(&grant.host, grant.epoch).is_some_and(|seen| seen.phase == Phase::Stuck)
    };
    if !is_restart
        && (roll.passed, roll.batch.len()) == (0, 0)
        && state.grants_of(name).any(is_stuck)
        && !work.has_lasted(&format!("stuck {name}"), 0, TIME_TO_UNSTICK)
    {
        return Progress::Waiting;
    }
    let mut due = Vec::new();
    let mut pending = Vec::new();
    let mut expected = None;
    for (id, grant) in
        state.grants_of(name).filter(|(id, _)| roll.batch.iter().all(|entry| entry.0 != **id))
    {
        if aim.only.is_some_and(|number| number != id.number) {
            continue;
        }
        let asked =
            (grant.epoch <= aim.through && lag::stays(context, id, grant)).then_some(Lag::Restart);
        let Some(lag) = asked.or_else(|| lag::lag(context, id, grant)) else { continue };
        if work.is_out_of_reach(&grant.host) || !state.may_act_on(id, Some(&grant.host)) {
            pending.push(&grant.host);
        } else if snapshot.host_state(&grant.host) != HostState::Up
            || is_returning(snapshot, grant, roll)
        {
            expected = Some(&grant.host);
        } else {
            let is_primary = state.primary_of(name).is_some_and(|other| other.host == grant.host);
            let domain = spec.rollout.by.as_ref().map(|level| snapshot.domain(&grant.host, level));
            due.push(Due { id, grant, lag, serves: snapshot.serves(grant), is_primary, domain });
        }
    }
    // Instances that are down go first, as that costs nothing. A domain is finished before the
    // next.
    due.sort_by_key(|due| {
        (
            due.serves,
            due.is_primary,
            due.grant.restarts == 0,
            due.domain != roll.domain,
            due.domain.clone(),
        )
    });
    let healthy_for = match spec.rollout.healthy_for {
        None if is_restart => Duration::ZERO,
        _ => spec.rollout.healthy_for(roll.passed == 0).0,
    };
    // With nothing left to protect, a failed start may fail over rather than halt the rollout.
    let is_careful = !due.is_empty() || aim.back.contains(name) || !healthy_for.is_zero();
    if let Some(trouble) = trouble(context, roll, is_careful) {
        return Progress::Failed(trouble);
    }
    if due.is_empty()
        && roll.batch.is_empty()
        && let Some(id) = straggler(context)
    {
        roll.batch.push((id, Epoch(0), 0));
        roll.closed = true;
    }
    if !roll.closed {
        match fill(work, context, spec, &due, roll) {
            Some(why) if roll.batch.is_empty() => {
                return work.block(name.as_str(), why, spec.rollout.deadline());
            }
            _ if !(roll.batch.is_empty() && due.is_empty() && expected.is_none()) => {
                // An open batch may be waiting for a stop that does not come.
                let members =
                    roll.batch.iter().filter_map(|entry| state.instances.get_key_value(&entry.0));
                let mut reasons =
                    members.map(|(id, instance)| decide::decide(context, id, instance).reason);
                roll.closed |= reasons.any(|reason| {
                    reason.state() == State::Blocked || matches!(reason, Reason::HostAway(_))
                });
                return Progress::Waiting;
            }
            _ if roll.passed == 0 && aim.through > Epoch(0) && !pending.is_empty() => {
                return Progress::Failed(format!(
                    "{name} has not restarted: {} cannot be reached",
                    listed(pending)
                ));
            }
            _ if !pending.is_empty() => {
                let later = if aim.through > Epoch(0) {
                    "was not restarted"
                } else {
                    "is pending, and catches up later"
                };
                work.note(
                    true,
                    format!("{name} on {} {later}: it is frozen or out of reach", listed(pending)),
                );
            }
            _ => {}
        }
        return Progress::Done;
    }
    let topic = format!("healthy {name}");
    // A straggler that has arrived with its old revision has shown nothing of the new one.
    let has_changed = || {
        let mut grants = roll
            .batch
            .iter()
            .filter_map(|(id, ..)| Some((id, state.instances.get(id)?.grant.as_ref()?)));
        grants.any(|(id, grant)| pinning::is_current(context, id, grant))
    };
    match await_batch(work, context, spec, roll, due.is_empty()) {
        Progress::Done if has_changed() && !work.has_lasted(&topic, 0, healthy_for) => {
            return Progress::Waiting;
        }
        Progress::Done => {
            let batch = std::mem::take(&mut roll.batch).into_iter().map(|entry| entry.0);
            // Go by the host's report, as the grant is marked as up only in this same write.
            let is_up = |grant: &Grant| {
                snapshot.seen(&grant.host, grant.epoch).is_some_and(|seen| seen.phase == Phase::Up)
            };
            let well: Vec<_> = batch
                .filter(|id| {
                    state
                        .instances
                        .get(id)
                        .and_then(|instance| instance.grant.as_ref())
                        .is_some_and(|grant| {
                            !grant.is_stopping()
                                && is_up(grant)
                                && !snapshot.is_outdated(spec, id, grant)
                        })
                })
                .collect();
            roll.closed = false;
            roll.passed += well.len() as u32;
            if !well.is_empty() {
                work.note(
                    false,
                    format!(
                        "{} passed; {} done, {} to go",
                        listed(well),
                        roll.passed,
                        due.len() + pending.len()
                    ),
                );
            }
        }
        Progress::Waiting => {}
        over => return over,
    }
    work.reset(&topic);
    Progress::Waiting
}

/// Marks instances until the batch is full or a gate is closed. Returns the gate's reason.
fn fill(
    work: &mut JobContext<'_, '_>,
    context: &ServiceContext<'_>,
    spec: &Service,
    due: &[Due<'_>],
    roll: &mut RollState,
) -> Option<String> {
    let state = work.snapshot.state;
    let name = context.name;
    let rollout = &spec.rollout;
    let usual = rollout.batch.unwrap_or(if rollout.by.is_some() { 1000 } else { 1 }).min(1000);
    let size =
        rollout.canary.or(Some(1)).filter(|size| *size > 0 && roll.passed == 0).unwrap_or(usual)
            as usize;
    let (mut spare, shortage) = availability::spare(context, spec);
    let mut obstacle = availability::unsettled(context).filter(|_| roll.batch.is_empty());
    let is_paused = work.is_paused();
    if is_paused || due.is_empty() {
        work.unblock(name.as_str());
    }
    for next in due.iter().filter(|_| !is_paused) {
        let fits = roll.batch.is_empty()
            || (roll.batch.len() < size && next.domain == roll.domain && !next.is_primary);
        if roll.batch.iter().any(|entry| entry.0 == *next.id) {
            continue;
        } else if work.txn.is_half_full() {
            return None;
        } else if next.serves && (!fits || obstacle.is_some()) {
            break;
        } else if next.serves && next.lag != Lag::Reload {
            let is_stopping = |entry: &(InstanceId, Epoch, u32)| {
                work.txn.has(&Key::Instance(entry.0.clone()))
                    || state
                        .instances
                        .get(&entry.0)
                        .and_then(|instance| instance.grant.as_ref())
                        .is_some_and(|grant| grant.epoch == entry.1 && grant.is_to_restart())
            };
            // `ok_to_stop` must see the effect of the previous stop before it judges the next.
            if spare > 0 && spec.ok_to_stop.is_some() && roll.batch.iter().any(is_stopping) {
                return None;
            }
            match if spare == 0 {
                Some(Err(shortage.clone()))
            } else {
                gates::ok_to_stop(work, spec, next.id, next.grant)
            } {
                None => {
                    return work
                        .job
                        .work
                        .blocked
                        .get(name.as_str())
                        .map(|blocker| blocker.why.clone());
                }
                Some(Ok(())) => spare -= 1,
                Some(Err(why)) => {
                    obstacle = Some(why);
                    break;
                }
            }
        }
        work.unblock(name.as_str());
        roll.domain = next.domain.clone();
        // Standby resources restart only once nothing on their host uses them.
        let together = due.iter().filter(|due| {
            due.id == next.id || (next.lag == Lag::Standby && due.grant.host == next.grant.host)
        });
        together.for_each(|due| mark(work, due, roll));
    }
    roll.closed = !roll.batch.is_empty();
    obstacle.filter(|_| !is_paused && !due.is_empty())
}

fn mark(
    work: &mut JobContext<'_, '_>,
    Due { id, grant, lag, is_primary, .. }: &Due<'_>,
    roll: &mut RollState,
) {
    let verb = if *lag == Lag::Reload { "reloading" } else { "restarting" };
    work.note(false, format!("{verb} {id} on {}", grant.host));
    roll.batch.push(((*id).clone(), grant.epoch, grant.restarts));
    let primary = is_primary.then(|| (id.with(Part::Primary, 0), *lag == Lag::Primary));
    for (id, restart) in
        [((*id).clone(), matches!(lag, Lag::Restart | Lag::Standby))].into_iter().chain(primary)
    {
        work.txn.amend(&id, |instance| {
            instance.grant.iter_mut().for_each(|grant| grant.renew(restart))
        });
    }
}

fn await_batch(
    work: &mut JobContext<'_, '_>,
    context: &ServiceContext<'_>,
    spec: &Service,
    roll: &RollState,
    is_last: bool,
) -> Progress {
    let snapshot = work.snapshot;
    let state = work.snapshot.state;
    let name = context.name;
    let primary = state.part_of(name, Part::Primary).filter(|_| is_last);
    for (id, record) in
        roll.batch.iter().filter_map(|entry| state.instances.get_key_value(&entry.0)).chain(primary)
    {
        let reason = decide::decide(context, id, record).reason;
        let is_busy = |grant: &Grant| {
            (grant.is_to_renew() || !grant.directives.requests.is_empty())
                && snapshot.host_state(&grant.host) == HostState::Up
                && state.may_act_on(id, Some(&grant.host))
        };
        match (&record.grant, progress_up(snapshot, name, reason.clone())) {
            (Some(grant), _) if is_busy(grant) && reason.state() != State::Blocked => {}
            (_, Progress::Done) => continue,
            // Only an instance without a grant needs the deadline. A grant has its own timeouts.
            (None, Progress::Waiting) => {
                return work.block(
                    name.as_str(),
                    format!("{id} is not up: {reason}"),
                    spec.rollout.deadline(),
                );
            }
            (_, progress) => {
                work.unblock(name.as_str());
                return progress;
            }
        }
        return Progress::Waiting;
    }
    work.unblock(name.as_str());
    Progress::Done
}

/// Whether an outdated instance has failed over during the rollout and is not yet up. It must not
/// be mistaken for one that is down anyway, which would be restarted first.
fn is_returning(snapshot: Snapshot<'_>, grant: &Grant, roll: &RollState) -> bool {
    let phase = snapshot.seen(&grant.host, grant.epoch).map(|seen| seen.phase);
    grant.epoch > roll.began
        && !snapshot.serves(grant)
        && matches!(phase, None | Some(Phase::Starting | Phase::Restarting | Phase::Up))
}

/// Finds an instance that is moving between hosts on an earlier revision. The rollout waits for it.
fn straggler(context: &ServiceContext<'_>) -> Option<InstanceId> {
    availability::in_motion(context).map(|(id, _)| id).find(|id| {
        let Some(instance) = context.snapshot.state.instances.get(id) else { return false };
        let is_behind = match &instance.grant {
            Some(grant) => {
                !lag::stays(context, id, grant) && !pinning::is_current(context, id, grant)
            }
            None => pinning::pinned(context, instance).is_some(),
        };
        is_behind && instance.assigned_host.is_some() && context.spec_for(id, instance).is_some()
    })
}

/// The first sign that what the rollout has started or reloaded is unhealthy.
fn trouble(context: &ServiceContext<'_>, roll: &RollState, is_careful: bool) -> Option<String> {
    let snapshot = context.snapshot;
    let name = context.name;
    let mut host_failures = context.service_state.host_failures.iter().filter(|_| is_careful);
    if let Some((host, mark)) = host_failures
        .find(|(_, failure)| failure.epoch > roll.began && failure.fault.action != Action::Check)
    {
        return Some(format!("{name} is unhealthy on {host}: {}", mark.fault));
    }
    snapshot.state.grants_of(name).find_map(|(id, grant)| {
        let reloaded = roll.batch.iter().find(|entry| {
            entry.1 == grant.epoch && !grant.is_to_renew() && grant.directives.requests.is_empty()
        });
        let restarts = reloaded.map(|entry| entry.2).or((grant.epoch > roll.began).then_some(0))?;
        let seen = snapshot.seen(&grant.host, grant.epoch).filter(|_| !grant.is_stopping())?;
        let has_crashed = is_careful && (seen.restarts > restarts || seen.exhausted);
        let fault = seen.fault.as_ref().filter(|fault| {
            has_crashed || (reloaded.is_some() && fault.action == Action::Reload)
        })?;
        pinning::is_current(context, id, grant)
            .then(|| format!("{id} is unhealthy on {}: {fault}", grant.host))
    })
}
