//! Places as many instances as fit, as after a failure.
//!
//! Invariant: recovery moves no healthy instance but those that a rule takes along or a priority
//! evicts, and it fixes a rule only if fewer are broken afterwards. So recovery comes to an end.

use std::collections::BTreeSet;

use drover_model::{Error, Policy, listed};
use drover_place::{Limit, RuleKind, Verdict};

use super::allocations::{Allocations, Moves, Wants};
use super::problem;
use super::search::{self, solver_fault};
use super::spec_index::Slot;

/// How far a chain of one-way rules is followed at once. The rest is left to the next search.
const ROUNDS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Evict {
    No,
    WhereAllowed,
}

/// Places what fits, but keeps capacity for higher-priority instances whose lost hosts are yet to
/// be fenced.
pub(super) fn recover(
    base: &mut Allocations,
    wants: &Wants,
    limit: Limit<'_>,
) -> Result<Moves, Error> {
    let service_infos = &base.spec_index.services;
    let highest = wants.keys().map(|slot| service_infos[slot.service].priority).max();
    let gone = base.closed.keys().filter(|host| base.is_gone(**host));
    let waiting = gone.flat_map(|host| base.tenants(*host)).filter(|slot| {
        let service_info = &service_infos[slot.service];
        Some(service_info.priority) > highest
            && base.is_movable(slot.service)
            && !base.standing(slot.service).stopped
            && service_info.colocation_group.is_none()
            && service_info.followers.is_empty()
    });
    let waiting: Wants = waiting.map(|slot| (*slot, None)).collect();
    let mut placeholders = Moves::new();
    if !waiting.is_empty() {
        let kept = place_what_fits(base, &waiting, Evict::WhereAllowed, limit)?.into_iter();
        let kept = kept.filter(|(slot, _)| waiting.contains_key(slot));
        placeholders.extend(
            kept.map(|(slot, host)| (Slot { number: u32::MAX - slot.number, ..slot }, host)),
        );
    }
    // Placeholders hold that capacity. The real assignments stay, in case their hosts return.
    let undo = base.force(&placeholders);
    let pinned = placeholders.keys().chain(waiting.keys()).copied().collect();
    let moves = in_rounds(base, wants, pinned, Evict::WhereAllowed, limit)?;
    base.force(&undo);

    let places_one = wants.iter().any(|(slot, stay)| stay.is_none() && moves.contains_key(slot));
    let concerned: BTreeSet<_> =
        moves.keys().flat_map(|slot| with_followers(base, slot.service)).collect();
    let misplaced =
        |allocations: &Allocations| misplaced(allocations, concerned.iter().copied()).count();
    let before = misplaced(base);
    let undo = base.force(&moves);
    let mends = misplaced(base) < before || undo == moves;
    base.force(&undo);
    Ok(if places_one || mends { moves } else { Moves::new() })
}

fn with_followers(allocations: &Allocations, service: usize) -> impl Iterator<Item = usize> {
    allocations.spec_index.services[service].followers.iter().copied().chain([service])
}

/// The instances of these services that are assigned where the specs no longer allow.
pub(super) fn misplaced(
    allocations: &Allocations,
    services: impl Iterator<Item = usize>,
) -> impl Iterator<Item = (Slot, u32)> {
    services
        .flat_map(|service| allocations.instances(service))
        .filter(|(slot, host)| !allocations.is_in_place(*slot, *host))
}

/// Finds moves for as many of `wants` as fit. The others keep their assignments.
pub(super) fn place_what_fits(
    allocations: &mut Allocations,
    wants: &Wants,
    evict: Evict,
    limit: Limit<'_>,
) -> Result<Moves, Error> {
    in_rounds(allocations, wants, BTreeSet::new(), evict, limit)
}

/// Each round places the instances that waited for the previous round, or that it left misplaced.
fn in_rounds(
    allocations: &mut Allocations,
    wants: &Wants,
    mut pinned: BTreeSet<Slot>,
    evict: Evict,
    limit: Limit<'_>,
) -> Result<Moves, Error> {
    let mut all = Moves::new();
    let mut undo = Vec::new();
    let mut open = wants.clone();
    let reserved = pinned.clone();
    for _ in 0..ROUNDS {
        // A service with a stated order of hosts chooses before those that follow it.
        let leaders = open
            .keys()
            .map(|slot| slot.service)
            .filter(|service| has_own_order(allocations, *service));
        let later: BTreeSet<_> =
            leaders.flat_map(|leader| &allocations.spec_index.services[leader].followers).collect();
        // A colocation group that is moving does not wait for members that have no assigned host.
        let colocation_group =
            |slot: &Slot| allocations.spec_index.services[slot.service].colocation_group;
        let moving: BTreeSet<_> = open
            .keys()
            .filter(|slot| allocations.host_of(**slot).is_some())
            .filter_map(colocation_group)
            .collect();
        let waits = |slot: &Slot| {
            later.contains(&slot.service)
                || (colocation_group(slot).is_some_and(|group| moving.contains(&group))
                    && allocations.host_of(*slot).is_none())
        };
        let first: Wants = open.clone().into_iter().filter(|(slot, _)| !waits(slot)).collect();
        let first = if first.is_empty() { open.clone() } else { first };

        let moves = one_round(allocations, &first, &pinned, evict, limit)?;
        let before = allocations.force(&moves);
        if all
            .iter()
            .any(|(slot, host)| host.is_some_and(|host| !allocations.is_in_place(*slot, host)))
        {
            allocations.force(&before);
            break;
        }
        let moved = moves.iter().zip(before.values()).filter(|((_, to), from)| to != from);
        let followers: BTreeSet<_> = moved
            .flat_map(|((slot, _), _)| &allocations.spec_index.services[slot.service].followers)
            .copied()
            .collect();
        let left_behind = misplaced(
            allocations,
            followers.iter().copied().filter(|follower| allocations.is_movable(*follower)),
        );
        let left_behind: Wants = left_behind
            .map(|(slot, host)| (slot, Some(host).filter(|slot| !allocations.is_gone(*slot))))
            .collect();
        let is_over = moves.is_empty() && first.len() == open.len();
        pinned.extend(if moves.is_empty() { first.keys() } else { moves.keys() });
        open = left_behind
            .into_iter()
            .chain(open)
            .filter(|(slot, _)| !pinned.contains(slot))
            .collect();
        all.extend(moves);
        undo.push(before);
        if is_over || open.is_empty() {
            break;
        }
    }
    for slot in wants.keys().filter(|_| evict == Evict::WhereAllowed) {
        if !all.contains_key(slot)
            && let Some(moves) = with_requirements(allocations, *slot, &reserved, limit)
        {
            undo.push(allocations.force(&moves));
            all.extend(moves);
        }
    }
    undo.iter().rev().for_each(|before| _ = allocations.force(before));
    Ok(all)
}

/// Places a strict instance by moving what it requires, if all that follows those finds a host too.
fn with_requirements(
    allocations: &mut Allocations,
    slot: Slot,
    reserved: &BTreeSet<Slot>,
    limit: Limit<'_>,
) -> Option<Moves> {
    let reach = |from: Vec<usize>, next: &dyn Fn(usize) -> Vec<usize>| {
        let mut reached = BTreeSet::from_iter(from.iter().copied());
        let mut open = from;
        while let Some(service) = open.pop() {
            open.extend(next(service).into_iter().filter(|other| reached.insert(*other)));
        }
        reached
    };
    let required = reach(vec![slot.service], &|service| {
        let requirements = allocations.feasibility(service).requirements();
        requirements.filter(|required| allocations.takes_along(service, *required)).collect()
    });
    if required.len() == 1 || allocations.standing(slot.service).stopped {
        return None;
    }
    let family = reach(Vec::from_iter(required), &|service| {
        allocations.spec_index.services[service].followers.to_vec()
    });
    let wants = Wants::from([(slot, None)]);
    let asked = search::widened(allocations, &wants, family.iter().copied());
    let mut asked = search::with_colocated(allocations, &asked);
    asked.retain(|other, _| !reserved.contains(other));
    let question = problem::build(allocations, &asked);
    let solution = drover_place::solve(&question.problem, limit).ok()?;
    (solution.verdict == Verdict::Whole).then_some(())?;
    let moves = search::checked(allocations, question.read(&solution.hosts), &wants).ok()?;

    // A follower that cannot move was no part of the question.
    let strays = |allocations: &Allocations| misplaced(allocations, family.iter().copied()).count();
    let before = strays(allocations);
    let undo = allocations.force(&moves);
    let is_harmless = strays(allocations) <= before;
    allocations.force(&undo);
    (is_harmless && moves.contains_key(&slot)).then_some(moves)
}

fn has_own_order(allocations: &Allocations, service: usize) -> bool {
    !allocations.spec_index.services[service].followers.is_empty()
        && allocations.spec_index.policy(service) == Some(Policy::Order)
}

fn one_round(
    allocations: &mut Allocations,
    wants: &Wants,
    pinned: &BTreeSet<Slot>,
    evict: Evict,
    limit: Limit<'_>,
) -> Result<Moves, Error> {
    let mut wants = wants.clone();
    let mut pinned = pinned.clone();
    // A member that has found no host is tried again, or the rest of its group would go without it.
    pinned.retain(|slot| {
        allocations.spec_index.services[slot.service].colocation_group.is_none()
            || allocations.host_of(*slot).is_some()
    });
    loop {
        let attempt = |mut asked: Wants| {
            asked.retain(|slot, _| !pinned.contains(slot));
            let question = problem::build(allocations, &asked);
            let answer =
                drover_place::solve_partly(&question.problem, limit).map_err(solver_fault)?;
            Ok::<_, Error>(question.read(&answer))
        };
        // A service with no order of hosts goes where its followers can go too, if possible.
        let near = search::with_colocated(allocations, &wants);
        let leaders = near
            .keys()
            .map(|slot| slot.service)
            .filter(|service| !has_own_order(allocations, *service));
        let followers: BTreeSet<_> = leaders
            .flat_map(|leader| &allocations.spec_index.services[leader].followers)
            .copied()
            .collect();
        let near = search::with_colocated(
            allocations,
            &search::widened(allocations, &near, followers.into_iter()),
        );

        let placed = |moves: &Moves| {
            wants.keys().filter(|slot| moves.get(slot).is_some_and(Option::is_some)).count()
        };
        let mut moves = attempt(near.clone())?;
        if evict == Evict::WhereAllowed
            && placed(&moves) < wants.len()
            && let wider = search::with_evictable(allocations, &near)
            && wider.len() > near.len()
            && let evicting = attempt(wider)?
            && placed(&evicting) > placed(&moves)
        {
            moves = evicting;
        }
        let left_out = take_left_out(allocations, &mut moves, &wants, &near);
        left_out.iter().for_each(|slot| _ = wants.remove(slot));
        match search::checked(allocations, moves, &wants) {
            // The answer relied on capacity that an instance which was left out still holds.
            Err(_) if !left_out.is_empty() => pinned.extend(left_out),
            outcome => return outcome,
        }
    }
}

/// Removes from `moves`, and returns, the instances that found no valid host. Evictions stay.
fn take_left_out(
    allocations: &mut Allocations,
    moves: &mut Moves,
    wants: &Wants,
    near: &Wants,
) -> Vec<Slot> {
    let before = allocations.force(moves);
    let is_stuck = |slot: &Slot, host: &mut Option<u32>| {
        let stays = before[slot] == *host || wants.get(slot) == Some(host);
        stays && host.is_some_and(|host| !allocations.is_in_place(*slot, host))
    };
    let stuck: Vec<_> = moves.extract_if(.., is_stuck).collect();
    allocations.force(&before);

    let service_infos = &allocations.spec_index.services;
    let movers = moves.iter().filter(|(slot, host)| host.is_some() && **host != before[slot]);
    let highest = movers.map(|(slot, _)| service_infos[slot.service].priority).max();
    let is_evicted = |slot: &Slot| {
        let service_info = &service_infos[slot.service];
        service_info.evictable
            && Some(service_info.priority) < highest
            && !wants.contains_key(slot)
            && near.get(slot) != Some(&None)
    };
    let unplaced = moves.extract_if(.., |slot, host| host.is_none() && !is_evicted(slot));
    stuck.into_iter().chain(unplaced).map(|(slot, _)| slot).collect()
}

pub(super) fn why_left_out(allocations: &Allocations, slot: Slot) -> String {
    let spec_index = &allocations.spec_index;
    let service_info = &allocations.spec_index.services[slot.service];
    let feasibility = allocations.feasibility_of_move(slot);
    match (feasibility.vacancies().next(), service_info.colocation_group) {
        (None, _) => feasibility.explain(),
        (Some(_), None) => {
            "the room that is left is needed by a higher priority, or by a rule of another service"
                .to_owned()
        }
        (Some(_), Some(colocation_group)) => {
            let constraints = service_info
                .constraints
                .iter()
                .map(|constraint| &spec_index.constraints[*constraint]);
            let groups = constraints
                .filter(|constraint| {
                    constraint.is_hard() && constraint.rule.kind == RuleKind::Together
                })
                .map(|constraint| &constraint.title);
            let names = spec_index.colocation_groups[colocation_group]
                .iter()
                .map(|service| &spec_index.services[*service].name);
            format!("no place takes {} all at once, as {} demands", listed(names), listed(groups))
        }
    }
}
