//! The searches that lead to bookings: for a whole request, and for what fits after a failure.
//!
//! Each asks about few instances first, and calls more into question only when that fails.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Error, ErrorKind, InstanceId, Policy, listed};
use drover_place::{Limit, Verdict};

use super::books::Moves;
use super::{Bookings, Books, Lifted, Slot, Wants};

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
            Aim::Recover => books.recover(&wants, limit(FOR_RECOVERY))?,
            Aim::Move => books.place_whole(&wants, false, limit(FOR_A_REQUEST))?,
            Aim::Change { before, unsettles } => {
                if unsettles {
                    wants = books.displaced_since(&before).chain(wants).collect();
                }
                books.place_with_spare(&wants, &before, limit(FOR_A_REQUEST))?
            }
        };
        books.force(&moves);
        let mut reasons = BTreeMap::new();
        let left_out = wants.keys().filter(|slot| !moves.contains_key(slot));
        let refused = left_out.map(|slot| {
            let why = reasons.entry(slot.service).or_insert_with(|| books.why_left_out(*slot));
            (books.fleet.id(*slot), why.clone())
        });
        Ok(Found { refused: refused.collect(), bookings: books.named(&moves) })
    }
}

impl Books {
    /// The instances that were in their place in the earlier books, and are not in these.
    fn displaced_since(&self, before: &Self) -> impl Iterator<Item = (Slot, Option<u32>)> {
        let was_in_place = |slot: Slot| {
            let slot = before.fleet.slot(&self.fleet.id(slot))?;
            before.is_in_place(slot, before.host_of(slot)?).then_some(())
        };
        let own =
            self.all_instances().filter(|(slot, _)| !self.fleet.profiles[slot.service].is_machine);
        let displaced = own.filter(move |(slot, host)| {
            !self.is_in_place(*slot, *host) && was_in_place(*slot).is_some()
        });
        displaced.map(|(slot, host)| (slot, Some(host)))
    }

    /// Adds the booked instances of these services, each free to stay unless its host is gone.
    fn widened(&self, wants: &Wants, services: impl Iterator<Item = usize>) -> Wants {
        let movable = services.filter(|service| self.is_movable(*service));
        let others = movable.flat_map(|service| self.instances(service));
        let mut wider = wants.clone();
        for (slot, host) in others {
            let family = self.fleet.profiles[slot.service].family;
            if family.is_some() || self.fleet.allows(slot.service, host) {
                wider
                    .entry(slot)
                    .or_insert(Some(host).filter(|host| family.is_none() || !self.is_gone(*host)));
            }
        }
        wider
    }

    fn with_families(&self, wants: &Wants) -> Wants {
        let families: BTreeSet<_> =
            wants.keys().filter_map(|it| self.fleet.profiles[it.service].family).collect();
        self.widened(
            wants,
            families.into_iter().flat_map(|it| self.fleet.families[it].iter().copied()),
        )
    }

    fn with_evictable(&self, wants: &Wants) -> Wants {
        let profiles = &self.fleet.profiles;
        let highest = wants.keys().map(|slot| profiles[slot.service].priority).max();
        let lesser = |it: &usize| profiles[*it].evictable && Some(profiles[*it].priority) < highest;
        self.with_families(&self.widened(wants, (0..profiles.len()).filter(lesser)))
    }

    /// Moves that give a host to every instance in `wants`.
    pub(super) fn place_whole(
        &mut self,
        wants: &Wants,
        may_widen: bool,
        limit: Limit<'_>,
    ) -> Result<Moves, Error> {
        let near = self.with_families(wants);
        let may_widen =
            may_widen && wants.keys().any(|it| !self.fleet.profiles[it.service].is_machine);
        let (mut asked, mut first_try) = (near.clone(), None);
        let (question, verdict) = loop {
            // A service is never moved for the sake of one that follows it.
            asked.retain(|slot, stay| {
                let profile = &self.fleet.profiles[slot.service];
                profile.followers.is_empty()
                    || profile.family.is_some()
                    || !stay.is_some_and(|host| self.is_in_place(*slot, host))
            });
            let question = self.pose(&asked);
            let solution = drover_place::solve(&question.problem, limit).map_err(solver_fault)?;
            let moves = question.read(&solution.hosts);
            if solution.verdict == Verdict::Whole {
                return self.checked(moves, wants);
            }
            let wider = (may_widen && first_try.is_none())
                .then(|| self.widened(&near, 0..self.fleet.profiles.len()));
            first_try.get_or_insert(moves);
            match wider.filter(|wider| wider.len() > near.len()) {
                Some(wider) => asked = wider,
                None => break (question, solution.verdict),
            }
        };
        // Running out of time is no reason to evict.
        if may_widen && verdict != Verdict::Unknown && self.with_evictable(&near).len() > near.len()
        {
            let moves = self.place_what_fits(wants, limit)?;
            if wants.keys().all(|slot| moves.get(slot).is_some_and(Option::is_some)) {
                return Ok(moves);
            }
        }
        Err(self.refusal(&question, &verdict, &first_try.unwrap_or_default()))
    }

    /// Rechecks an answer against the books, and leaves out the bystanders that stay.
    fn checked(&mut self, mut moves: Moves, wants: &Wants) -> Result<Moves, Error> {
        moves.retain(|slot, host| wants.contains_key(slot) || self.host_of(*slot) != *host);
        let undo = self.enter(&moves).map_err(|(slot, host, why)| {
            solver_fault(format!(
                "{} on {}: {why}",
                self.fleet.id(slot),
                self.fleet.host_name(host)
            ))
        })?;
        self.force(&undo);
        // Those that were not posed stay.
        for (slot, stay) in
            wants.iter().filter(|(slot, stay)| stay.is_some() && **stay == self.host_of(**slot))
        {
            moves.entry(*slot).or_insert(*stay);
        }
        Ok(moves)
    }

    /// Moves for as many of `wants` as fit. The others keep what bookings they have.
    pub(super) fn place_what_fits(
        &mut self,
        wants: &Wants,
        limit: Limit<'_>,
    ) -> Result<Moves, Error> {
        let (mut wants, mut pinned) = (wants.clone(), BTreeSet::new());
        loop {
            let attempt = |mut asked: Wants| {
                asked.retain(|slot, _| !pinned.contains(slot));
                let question = self.pose(&asked);
                let answer =
                    drover_place::solve_partly(&question.problem, limit).map_err(solver_fault)?;
                Ok::<_, Error>(question.read(&answer))
            };
            let near = self.with_families(&wants);
            let placed = |moves: &Moves| {
                wants.keys().filter(|it| moves.get(it).is_some_and(Option::is_some)).count()
            };
            let mut moves = attempt(near.clone())?;
            if placed(&moves) < wants.len()
                && let wider = self.with_evictable(&near)
                && wider.len() > near.len()
                && let evicting = attempt(wider)?
                && placed(&evicting) > placed(&moves)
            {
                moves = evicting;
            }
            // One that could neither stay by right nor leave has been left where it is.
            let before = self.force(&moves);
            let is_stuck = |slot: &Slot, host: &mut Option<u32>| {
                let stays = before[slot] == *host || wants.get(slot) == Some(host);
                stays && host.is_some_and(|host| !self.is_in_place(*slot, host))
            };
            let mut left_out: Vec<_> = moves.extract_if(.., is_stuck).collect();
            self.force(&before);

            let profiles = &self.fleet.profiles;
            let highest =
                moves.iter().filter(|(it, host)| host.is_some() && **host != self.host_of(**it));
            let highest = highest.map(|(slot, _)| profiles[slot.service].priority).max();
            let is_evicted = |slot: &Slot| {
                let profile = &profiles[slot.service];
                profile.evictable
                    && Some(profile.priority) < highest
                    && !wants.contains_key(slot)
                    && self.host_of(*slot).is_some_and(|host| !self.is_gone(host))
            };
            left_out.extend(moves.extract_if(.., |slot, host| host.is_none() && !is_evicted(slot)));
            left_out.iter().for_each(|(slot, _)| _ = wants.remove(slot));
            match self.checked(moves, &wants) {
                // The answer counted on room that one of those which were left out still holds.
                Err(_) if !left_out.is_empty() => {
                    pinned.extend(left_out.into_iter().map(|(slot, _)| slot))
                }
                outcome => return outcome,
            }
        }
    }

    /// Keeps room for the instances of a higher priority whose lost hosts are yet to be fenced.
    fn recover(&mut self, wants: &Wants, limit: Limit<'_>) -> Result<Moves, Error> {
        let profiles = &self.fleet.profiles;
        let highest = wants.keys().map(|slot| profiles[slot.service].priority).max();
        let gone = self.closed.keys().filter(|host| self.is_gone(**host));
        let waiting = gone.flat_map(|host| self.tenants(*host)).filter(|slot| {
            let profile = &profiles[slot.service];
            Some(profile.priority) > highest
                && self.is_movable(slot.service)
                && !self.standing(slot.service).stopped
                && profile.family.is_none()
                && profile.followers.is_empty()
        });
        let waiting: Wants = waiting.map(|slot| (*slot, None)).collect();
        if waiting.is_empty() {
            return self.place_what_fits(wants, limit);
        }
        let mut spoken_for = self.clone();
        for (slot, host) in self
            .place_what_fits(&waiting, limit)?
            .into_iter()
            .filter(|(it, _)| waiting.contains_key(it))
        {
            spoken_for.book(Slot { number: u32::MAX - slot.number, ..slot }, host);
        }
        spoken_for.place_what_fits(wants, limit)
    }

    /// A whole placement. If the cluster must survive the loss of a domain, that strands nothing more
    /// than it did before.
    fn place_with_spare(
        &mut self,
        wants: &Wants,
        before: &Self,
        limit: Limit<'_>,
    ) -> Result<Moves, Error> {
        let Some(level) = self.fleet.specs.cluster.placement.survive.clone() else {
            return self.place_whole(wants, true, limit);
        };
        let (mut first, mut excused) = (None, None);
        for policy in [None, Some(Policy::LeastLoaded), Some(Policy::Spread)] {
            self.policy = policy;
            let (moves, mut after) = (self.place_whole(wants, true, limit)?, self.clone());
            after.force(&moves);
            after.policy = None;
            let survival = after.survival(&level, limit)?;
            let mut stranded = survival
                .failures
                .iter()
                .flat_map(|it| it.stranded.iter().map(move |name| (it, name)));
            let fresh = stranded.find(|(_, name)| {
                let excused = excused
                    .get_or_insert_with(|| before.survival(&level, limit).unwrap_or_default());
                !excused.strands(name)
                    && self.fleet.specs.services[*name].placement.hosts.len() != 1
            });
            let Some((failure, _)) = fresh else { return Ok(moves) };
            first.get_or_insert(format!(
                "losing {level} {} would then strand {}",
                failure.lose,
                listed(&failure.stranded)
            ));
        }
        Err(ErrorKind::Refused
            .because(format!("the cluster must survive the loss of any {level}, but {}", first.unwrap_or_default()))
            .help("nothing was changed; add room, or remove `placement.survive` from the Cluster spec"))
    }

    pub(super) fn why_left_out(&self, slot: Slot) -> String {
        let room = self.room(slot.service).without(Lifted::Instance(slot.number));
        let Some(family) = self.fleet.profiles[slot.service].family else {
            return match room.vacancies().next() {
                Some(_) => {
                    "the room that is left is kept for services of a higher priority".to_owned()
                }
                None => room.explain(),
            };
        };
        let names = self.fleet.families[family].iter().map(|it| &self.fleet.profiles[*it].name);
        format!("groups keep {} together, and no place takes them all", listed(names))
    }
}
