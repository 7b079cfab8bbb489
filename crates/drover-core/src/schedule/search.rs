//! The searches that the controller runs on another thread, and placement of a whole request.
//!
//! A search starts with few instances, and lets more of them move only when that fails.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Error, ErrorCode, ErrorKind, Impasse, InstanceId, Policy, listed};
use drover_place::{Limit, RuleKind, Verdict};
use serde::{Deserialize, Serialize};

use super::allocations::{Allocations, Assignments, Moves, Wants};
use super::feasibility::Excluding;
use super::recovery::{self, Evict};
use super::spec_index::Slot;
use super::{infeasible, problem, survival};

/// Limits on a cluster count work instead of time, so that one state always gets one answer.
const FOR_A_REQUEST: u64 = 300_000_000;
pub(super) const FOR_RECOVERY: u64 = 20_000_000;

/// A placement request from the controller, with all that is needed to answer it.
#[derive(Clone, Debug)]
pub struct Search {
    pub(crate) allocations: Allocations,
    pub(crate) wants: Wants,
    pub(crate) aim: Aim,
}

#[derive(Clone, Debug)]
pub enum Aim {
    /// Place what fits, by priority.
    Recover,
    /// Place every instance, and move no others except those that a rule takes along.
    Move,
    /// Place every instance, even if others must make way. `unsettles` says that the change from
    /// `before` may have displaced instances of other services too.
    Change { before: Box<Allocations>, unsettles: bool },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Found {
    #[serde(with = "crate::protocol::pairs")]
    pub(crate) assignments: Assignments,
    /// Why each unplaced instance found no host.
    #[serde(with = "crate::protocol::pairs")]
    pub(crate) refused: BTreeMap<InstanceId, String>,
}

pub(super) fn solver_fault(fault: impl std::fmt::Display) -> Error {
    ErrorKind::Failed
        .because(format!("the solver broke a rule: {fault}"))
        .code(ErrorCode::SolverFault)
}

impl Search {
    /// Keeps off the sickest hosts, as far as that leaves out and disturbs no more instances.
    pub fn run(self, threads: usize) -> Result<Found, Error> {
        let stricter = self.allocations.stricter_tolerances();
        if stricter.is_empty() {
            return self.solve(threads);
        }
        let lenient = self.clone().solve(threads)?;
        let is_as_good = |strict: &Found| {
            strict.refused.len() <= lenient.refused.len()
                && strict.assignments.len() <= lenient.assignments.len()
        };
        let strict = stricter.into_iter().find_map(|tolerance| {
            let mut search = self.clone();
            search.allocations.tolerate(tolerance);
            search.solve(threads).ok().filter(is_as_good)
        });
        Ok(strict.unwrap_or(lenient))
    }

    fn solve(self, threads: usize) -> Result<Found, Error> {
        let Self { mut allocations, mut wants, aim } = self;
        let limit = |work| Limit { work, stop: None, threads };
        let moves = match aim {
            Aim::Recover => recovery::recover(&mut allocations, &wants, limit(FOR_RECOVERY))?,
            Aim::Move => {
                match recovery::place_what_fits(
                    &mut allocations,
                    &wants,
                    Evict::No,
                    limit(FOR_RECOVERY),
                )? {
                    moves if wants.keys().all(|slot| moves.contains_key(slot)) => moves,
                    _ => place_whole(&mut allocations, &wants, false, limit(FOR_A_REQUEST))?,
                }
            }
            Aim::Change { before, unsettles } => {
                if unsettles {
                    wants =
                        displaced_since(&allocations, &before)?.into_iter().chain(wants).collect();
                }
                place_with_spare(&mut allocations, &wants, &before, limit(FOR_A_REQUEST))?
            }
        };
        allocations.force(&moves);
        let mut reasons = BTreeMap::new();
        let left_out = wants.keys().filter(|slot| !moves.contains_key(slot));
        let refused = left_out.map(|slot| {
            let why = reasons
                .entry(slot.service)
                .or_insert_with(|| recovery::why_left_out(&allocations, *slot));
            (allocations.spec_index.id(*slot), why.clone())
        });
        Ok(Found { refused: refused.collect(), assignments: allocations.named(&moves) })
    }
}

/// The instances that were validly placed in `before`, and no longer are.
fn displaced_since(allocations: &Allocations, before: &Allocations) -> Result<Wants, Error> {
    let was_in_place = |slot: Slot| {
        let slot = before.spec_index.slot(&allocations.spec_index.id(slot))?;
        before.is_in_place(slot, before.host_of(slot)?).then_some(())
    };
    let displaced = recovery::misplaced(allocations, 0..allocations.spec_index.services.len())
        .filter(|(slot, _)| was_in_place(*slot).is_some());
    let want = |(slot, host): (Slot, u32)| {
        let service_info = &allocations.spec_index.services[slot.service];
        if !service_info.is_machine {
            return Ok((slot, Some(host)));
        }
        let why = listed(
            allocations
                .feasibility(slot.service)
                .without(Excluding::Instance(slot.number))
                .objections(host),
        );
        Err(ErrorKind::Refused
                .because(format!("{} could not stay on {}: {why}", service_info.name, allocations.spec_index.host_name(host)))
                .help("nothing was changed; `apply` moves no machine, and `drover observe` records what has happened"))
    };
    displaced.map(want).collect()
}

/// Adds the assigned instances of these services to `wants`. Each may stay, unless it must go along
/// with others and its host is gone.
pub(super) fn widened(
    allocations: &Allocations,
    wants: &Wants,
    services: impl Iterator<Item = usize>,
) -> Wants {
    let movable = services.filter(|service| allocations.is_movable(*service));
    let others = movable.flat_map(|service| allocations.instances(service));
    let mut wider = wants.clone();
    for (slot, host) in others {
        let service_info = &allocations.spec_index.services[slot.service];
        let requires = |constraint: &usize| {
            allocations.spec_index.constraints[*constraint].is_hard()
                && allocations.spec_index.constraints[*constraint].rule.kind == RuleKind::Requires
        };
        let goes_along = service_info.colocation_group.is_some()
            || service_info.constraints.iter().any(requires);
        if goes_along || allocations.spec_index.allows(slot.service, host) {
            wider
                .entry(slot)
                .or_insert(Some(host).filter(|host| !(goes_along && allocations.is_gone(*host))));
        }
    }
    wider
}

/// Adds the rest of each colocation group, so that its members move or are first placed together.
pub(super) fn with_colocated(allocations: &Allocations, wants: &Wants) -> Wants {
    let colocated = |slots: &mut dyn Iterator<Item = &Slot>| {
        let colocation_groups: BTreeSet<_> = slots
            .filter_map(|slot| allocations.spec_index.services[slot.service].colocation_group)
            .collect();
        colocation_groups.into_iter().flat_map(|colocation_group| {
            allocations.spec_index.colocation_groups[colocation_group].iter().copied()
        })
    };
    let mut wider = widened(allocations, wants, colocated(&mut wants.keys()));
    let newcomers =
        colocated(&mut wants.keys().filter(|slot| allocations.host_of(**slot).is_none()));
    let newcomers = newcomers.filter(|service| {
        allocations.is_movable(*service) && !allocations.standing(*service).stopped
    });
    for (slot, _) in newcomers.flat_map(|service| allocations.wants_of(service)) {
        wider.entry(slot).or_insert(None);
    }
    wider
}

pub(super) fn with_evictable(allocations: &Allocations, wants: &Wants) -> Wants {
    let service_infos = &allocations.spec_index.services;
    let highest = wants.keys().map(|slot| service_infos[slot.service].priority).max();
    // A service is not evicted for one that avoids it, or it would return at once.
    let asked: BTreeSet<_> = wants.keys().map(|slot| slot.service).collect();
    let is_followed = |service| {
        allocations
            .spec_index
            .followers_of_colocated(service)
            .any(|follower| asked.contains(&follower))
    };
    let lesser = |service: &usize| {
        service_infos[*service].evictable
            && Some(service_infos[*service].priority) < highest
            && !is_followed(*service)
    };
    with_colocated(
        allocations,
        &widened(allocations, wants, (0..service_infos.len()).filter(lesser)),
    )
}

/// Finds moves that give a host to every instance in `wants`.
pub(super) fn place_whole(
    allocations: &mut Allocations,
    wants: &Wants,
    may_widen: bool,
    limit: Limit<'_>,
) -> Result<Moves, Error> {
    let near = with_colocated(allocations, wants);
    let may_widen = may_widen
        && wants.keys().any(|slot| !allocations.spec_index.services[slot.service].is_machine);
    let mut asked = near.clone();
    let mut first_try = None;
    let (question, verdict) = loop {
        // A service is never moved for the sake of one that follows it.
        let needy: BTreeSet<_> = asked
            .iter()
            .filter(|(slot, stay)| {
                let is_follower = || {
                    allocations.spec_index.services[slot.service].constraints.iter().any(
                        |constraint| {
                            allocations.spec_index.constraints[*constraint].group.is_none()
                        },
                    )
                };
                is_follower() && !stay.is_some_and(|host| allocations.is_in_place(**slot, host))
            })
            .map(|(slot, _)| slot.service)
            .collect();
        asked.retain(|slot, stay| {
            let service_info = &allocations.spec_index.services[slot.service];
            !service_info.followers.iter().any(|follower| needy.contains(follower))
                || service_info.colocation_group.is_some()
                || !stay.is_some_and(|host| allocations.is_in_place(*slot, host))
        });
        let question = problem::build(allocations, &asked);
        let solution = drover_place::solve(&question.problem, limit).map_err(solver_fault)?;
        let moves = question.read(&solution.hosts);
        if solution.verdict == Verdict::Whole {
            return checked(allocations, moves, wants);
        }
        let wider = (may_widen && first_try.is_none())
            .then(|| widened(allocations, &near, 0..allocations.spec_index.services.len()));
        first_try.get_or_insert(moves);
        match wider.filter(|wider| wider.len() > near.len()) {
            Some(wider) => asked = wider,
            None => break (question, solution.verdict),
        }
    };
    // Running out of time is no reason to evict.
    if may_widen
        && verdict != Verdict::Unknown
        && with_evictable(allocations, &near).len() > near.len()
    {
        let moves = recovery::place_what_fits(allocations, wants, Evict::WhereAllowed, limit)?;
        if wants.keys().all(|slot| moves.get(slot).is_some_and(Option::is_some)) {
            return Ok(moves);
        }
    }
    Err(infeasible::refusal(allocations, &question, &verdict, &first_try.unwrap_or_default()))
}

/// Rechecks an answer against the allocations, and drops unrequested instances that do not move.
pub(super) fn checked(
    allocations: &mut Allocations,
    mut moves: Moves,
    wants: &Wants,
) -> Result<Moves, Error> {
    moves.retain(|slot, host| wants.contains_key(slot) || allocations.host_of(*slot) != *host);
    let undo = allocations.enter(&moves).map_err(|(slot, host, why)| {
        solver_fault(format!(
            "{} on {}: {why}",
            allocations.spec_index.id(slot),
            allocations.spec_index.host_name(host)
        ))
    })?;
    allocations.force(&undo);
    // Wanted instances that were not given to the solver stay where they are.
    for (slot, stay) in
        wants.iter().filter(|(slot, stay)| stay.is_some() && **stay == allocations.host_of(**slot))
    {
        moves.entry(*slot).or_insert(*stay);
    }
    Ok(moves)
}

/// Places every instance. If the cluster must survive the loss of a domain, such a loss must strand
/// no service that it did not strand in `before`.
pub(super) fn place_with_spare(
    allocations: &mut Allocations,
    wants: &Wants,
    before: &Allocations,
    limit: Limit<'_>,
) -> Result<Moves, Error> {
    let Some(level) = allocations.spec_index.specs.cluster.placement.survive.clone() else {
        return place_whole(allocations, wants, true, limit);
    };
    let mut first = None;
    let mut excused = None;
    for policy in [None, Some(Policy::LeastLoaded), Some(Policy::Spread)] {
        allocations.policy = policy;
        let moves = place_whole(allocations, wants, true, limit)?;
        let mut after = allocations.clone();
        after.force(&moves);
        after.policy = None;
        let survival = survival::check(&after, &level, limit)?;
        if survival.unchecked > 0 {
            return Err(infeasible::out_of_time());
        }
        let mut stranded = survival
            .failures
            .iter()
            .flat_map(|loss| loss.stranded.iter().map(move |name| (loss, name)));
        let fresh = stranded.find(|(_, name)| {
            let excused = excused
                .get_or_insert_with(|| survival::check(before, &level, limit).unwrap_or_default());
            !excused.strands(name)
                && allocations.spec_index.specs.services[*name].placement.hosts.len() != 1
        });
        let Some((failure, _)) = fresh else { return Ok(moves) };
        first.get_or_insert(format!(
            "losing {level} {} would then strand {}",
            failure.lose,
            listed(&failure.stranded)
        ));
    }
    let reason = format!(
        "the cluster must survive the loss of any {level}, but {}",
        first.unwrap_or_default()
    );
    let remedies =
        vec!["add room".into(), "remove `placement.survive` from the Cluster spec".into()];
    let error = ErrorKind::Refused
        .because(&reason)
        .help(format!("nothing was changed; {}", remedies.join(", or ")));
    Err(Error {
        placement: Some(Impasse { reason, remedies, ..Impasse::default() }.into()),
        ..error
    })
}
