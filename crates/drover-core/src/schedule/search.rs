//! What the controller hands out, and the search for a whole request.
//!
//! It asks about few instances first, and calls more into question only when that fails.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Error, ErrorKind, Impasse, InstanceId, Policy, listed};
use drover_place::{Limit, RuleKind, Verdict};

use super::allocations::{Bookings, Books, Moves, Wants};
use super::feasibility::Lifted;
use super::infeasible;
use super::problem;
use super::recovery;
use super::recovery::Evict;
use super::spec_index::Slot;
use super::survival;

/// Limits on a cluster count work, so that one state always gets one answer.
const FOR_A_REQUEST: u64 = 300_000_000;
pub(super) const FOR_RECOVERY: u64 = 20_000_000;

/// A question that the controller hands out, with all that is needed to answer it.
#[derive(Debug)]
pub struct Search {
    pub(crate) books: Books,
    pub(crate) wants: Wants,
    pub(crate) aim: Aim,
}

#[derive(Debug)]
pub enum Aim {
    /// What fits, by priority.
    Recover,
    /// All of it, and nothing else moves but what a rule takes along.
    Move,
    /// All of it, even if others must make way. `unsettles` says that the change from the earlier
    /// books may have displaced instances of other services too.
    Change { before: Box<Books>, unsettles: bool },
}

#[derive(Debug, Default)]
pub struct Found {
    pub(crate) bookings: Bookings,
    /// Why each of the others found no host.
    pub(crate) refused: BTreeMap<InstanceId, String>,
}

pub(super) fn solver_fault(fault: impl std::fmt::Display) -> Error {
    ErrorKind::Failed.because(format!("the solver broke a rule: {fault}"))
}

impl Search {
    pub fn run(self, threads: usize) -> Result<Found, Error> {
        let (Self { mut books, mut wants, aim }, limit) =
            (self, |work| Limit { work, stop: None, threads });
        let moves = match aim {
            Aim::Recover => recovery::recover(&mut books, &wants, limit(FOR_RECOVERY))?,
            Aim::Move => {
                match recovery::place_what_fits(&mut books, &wants, Evict::No, limit(FOR_RECOVERY))?
                {
                    moves if wants.keys().all(|slot| moves.contains_key(slot)) => moves,
                    _ => place_whole(&mut books, &wants, false, limit(FOR_A_REQUEST))?,
                }
            }
            Aim::Change { before, unsettles } => {
                if unsettles {
                    wants = displaced_since(&books, &before)?.into_iter().chain(wants).collect();
                }
                place_with_spare(&mut books, &wants, &before, limit(FOR_A_REQUEST))?
            }
        };
        books.force(&moves);
        let mut reasons = BTreeMap::new();
        let left_out = wants.keys().filter(|slot| !moves.contains_key(slot));
        let refused = left_out.map(|slot| {
            let why = reasons
                .entry(slot.service)
                .or_insert_with(|| recovery::why_left_out(&books, *slot));
            (books.fleet.id(*slot), why.clone())
        });
        Ok(Found { refused: refused.collect(), bookings: books.named(&moves) })
    }
}

/// The instances that were in their place in the earlier books, and are not in these.
fn displaced_since(books: &Books, before: &Books) -> Result<Wants, Error> {
    let was_in_place = |slot: Slot| {
        let slot = before.fleet.slot(&books.fleet.id(slot))?;
        before.is_in_place(slot, before.host_of(slot)?).then_some(())
    };
    let displaced = recovery::astray(books, 0..books.fleet.profiles.len())
        .filter(|(slot, _)| was_in_place(*slot).is_some());
    let want = |(slot, host): (Slot, u32)| {
        let profile = &books.fleet.profiles[slot.service];
        if !profile.is_machine {
            return Ok((slot, Some(host)));
        }
        let why = listed(
            books.room(slot.service).without(Lifted::Instance(slot.number)).objections(host),
        );
        Err(ErrorKind::Refused
                .because(format!("{} could not stay on {}: {why}", profile.name, books.fleet.host_name(host)))
                .help("nothing was changed; `apply` moves no machine, and `drover observe` records what has happened"))
    };
    displaced.map(want).collect()
}

/// Adds the booked instances of these services, each free to stay unless it must go along with
/// others and its host is gone.
pub(super) fn widened(
    books: &Books,
    wants: &Wants,
    services: impl Iterator<Item = usize>,
) -> Wants {
    let movable = services.filter(|service| books.is_movable(*service));
    let others = movable.flat_map(|service| books.instances(service));
    let mut wider = wants.clone();
    for (slot, host) in others {
        let profile = &books.fleet.profiles[slot.service];
        let requires = |tie: &usize| {
            books.fleet.ties[*tie].is_hard()
                && books.fleet.ties[*tie].rule.kind == RuleKind::Requires
        };
        let goes_along = profile.family.is_some() || profile.ties.iter().any(requires);
        if goes_along || books.fleet.allows(slot.service, host) {
            wider
                .entry(slot)
                .or_insert(Some(host).filter(|host| !(goes_along && books.is_gone(*host))));
        }
    }
    wider
}

/// Those of a family that have room move as one, and those that lack it get it as one.
pub(super) fn with_families(books: &Books, wants: &Wants) -> Wants {
    let kin = |slots: &mut dyn Iterator<Item = &Slot>| {
        let families: BTreeSet<_> =
            slots.filter_map(|it| books.fleet.profiles[it.service].family).collect();
        families.into_iter().flat_map(|it| books.fleet.families[it].iter().copied())
    };
    let mut wider = widened(books, wants, kin(&mut wants.keys()));
    let newcomers = kin(&mut wants.keys().filter(|slot| books.host_of(**slot).is_none()));
    let newcomers = newcomers.filter(|it| books.is_movable(*it) && !books.standing(*it).stopped);
    for (slot, _) in newcomers.flat_map(|service| books.wants_of(service)) {
        wider.entry(slot).or_insert(None);
    }
    wider
}

pub(super) fn with_evictable(books: &Books, wants: &Wants) -> Wants {
    let profiles = &books.fleet.profiles;
    let highest = wants.keys().map(|slot| profiles[slot.service].priority).max();
    // A service is not evicted for one that avoids it, or it would return at once.
    let asked: BTreeSet<_> = wants.keys().map(|slot| slot.service).collect();
    let is_followed =
        |service| books.fleet.followers_of_family(service).any(|it| asked.contains(&it));
    let lesser = |it: &usize| {
        profiles[*it].evictable && Some(profiles[*it].priority) < highest && !is_followed(*it)
    };
    with_families(books, &widened(books, wants, (0..profiles.len()).filter(lesser)))
}

/// Moves that give a host to every instance in `wants`.
pub(super) fn place_whole(
    books: &mut Books,
    wants: &Wants,
    may_widen: bool,
    limit: Limit<'_>,
) -> Result<Moves, Error> {
    let near = with_families(books, wants);
    let may_widen =
        may_widen && wants.keys().any(|it| !books.fleet.profiles[it.service].is_machine);
    let (mut asked, mut first_try) = (near.clone(), None);
    let (question, verdict) = loop {
        // A service is never moved for the sake of one that follows it.
        let needy: BTreeSet<_> = asked
            .iter()
            .filter(|(slot, stay)| {
                let is_follower = || {
                    books.fleet.profiles[slot.service]
                        .ties
                        .iter()
                        .any(|it| books.fleet.ties[*it].group.is_none())
                };
                is_follower() && !stay.is_some_and(|host| books.is_in_place(**slot, host))
            })
            .map(|(slot, _)| slot.service)
            .collect();
        asked.retain(|slot, stay| {
            let profile = &books.fleet.profiles[slot.service];
            !profile.followers.iter().any(|it| needy.contains(it))
                || profile.family.is_some()
                || !stay.is_some_and(|host| books.is_in_place(*slot, host))
        });
        let question = problem::build(books, &asked);
        let solution = drover_place::solve(&question.problem, limit).map_err(solver_fault)?;
        let moves = question.read(&solution.hosts);
        if solution.verdict == Verdict::Whole {
            return checked(books, moves, wants);
        }
        let wider = (may_widen && first_try.is_none())
            .then(|| widened(books, &near, 0..books.fleet.profiles.len()));
        first_try.get_or_insert(moves);
        match wider.filter(|wider| wider.len() > near.len()) {
            Some(wider) => asked = wider,
            None => break (question, solution.verdict),
        }
    };
    // Running out of time is no reason to evict.
    if may_widen && verdict != Verdict::Unknown && with_evictable(books, &near).len() > near.len() {
        let moves = recovery::place_what_fits(books, wants, Evict::WhereAllowed, limit)?;
        if wants.keys().all(|slot| moves.get(slot).is_some_and(Option::is_some)) {
            return Ok(moves);
        }
    }
    Err(infeasible::refusal(books, &question, &verdict, &first_try.unwrap_or_default()))
}

/// Rechecks an answer against the books, and leaves out the bystanders that stay.
pub(super) fn checked(books: &mut Books, mut moves: Moves, wants: &Wants) -> Result<Moves, Error> {
    moves.retain(|slot, host| wants.contains_key(slot) || books.host_of(*slot) != *host);
    let undo = books.enter(&moves).map_err(|(slot, host, why)| {
        solver_fault(format!("{} on {}: {why}", books.fleet.id(slot), books.fleet.host_name(host)))
    })?;
    books.force(&undo);
    // Those that were not posed stay.
    for (slot, stay) in
        wants.iter().filter(|(slot, stay)| stay.is_some() && **stay == books.host_of(**slot))
    {
        moves.entry(*slot).or_insert(*stay);
    }
    Ok(moves)
}

/// A whole placement. If the cluster must survive the loss of a domain, that strands nothing more
/// than it did before.
pub(super) fn place_with_spare(
    books: &mut Books,
    wants: &Wants,
    before: &Books,
    limit: Limit<'_>,
) -> Result<Moves, Error> {
    let Some(level) = books.fleet.specs.cluster.placement.survive.clone() else {
        return place_whole(books, wants, true, limit);
    };
    let (mut first, mut excused) = (None, None);
    for policy in [None, Some(Policy::LeastLoaded), Some(Policy::Spread)] {
        books.policy = policy;
        let (moves, mut after) = (place_whole(books, wants, true, limit)?, books.clone());
        after.force(&moves);
        after.policy = None;
        let survival = survival::check(&after, &level, limit)?;
        if survival.unchecked > 0 {
            return Err(infeasible::out_of_time());
        }
        let mut stranded =
            survival.failures.iter().flat_map(|it| it.stranded.iter().map(move |name| (it, name)));
        let fresh = stranded.find(|(_, name)| {
            let excused = excused
                .get_or_insert_with(|| survival::check(before, &level, limit).unwrap_or_default());
            !excused.strands(name) && books.fleet.specs.services[*name].placement.hosts.len() != 1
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
