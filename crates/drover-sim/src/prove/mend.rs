//! Looks for changes after which the services survive what they must.
//!
//! Invariant: a mend is offered for a service only if, with all the mends that are offered, every
//! required case was tried again, that service missed none, and no other began to miss any.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Operation, ServiceName, Spec, SpecId};

use super::cases::Case;
use super::change::Change;
use super::remedies;
use super::results::{CellKey, Miss};
use super::situation::Situation;
use super::trials::Budget;
use super::{Mend, Prover};
use crate::Subject;
use crate::rehearsal::Rehearsal;

/// Each round tries every remedy, since one may uncover the need for another.
const ROUNDS: usize = 5;

/// The cluster with some changes, and what it then misses.
struct Attempt {
    rehearsal: Rehearsal,
    misses: BTreeMap<CellKey, Miss>,
}

impl Attempt {
    fn failing(&self) -> BTreeSet<&ServiceName> {
        self.misses.keys().map(|(service, _)| service).collect()
    }

    fn harms_none_of(&self, other: &Self) -> bool {
        self.failing().is_subset(&other.failing())
    }

    /// Whether it misses less, or as much for another cause, and harms no service that was well.
    fn improves_on(&self, other: &Self) -> bool {
        let direct = |attempt: &Self| {
            attempt
                .misses
                .values()
                .filter(|miss| miss.case.earlier.is_empty())
                .map(|miss| miss.count)
                .sum::<usize>()
        };
        let total = |attempt: &Self| {
            (direct(attempt), attempt.misses.values().map(|miss| miss.count).sum::<usize>())
        };
        let has_moved_on = other.misses.iter().any(|(key, old)| {
            self.misses.get(key).is_none_or(|new| {
                new.cause != old.cause
                    || new.downtime.zip(old.downtime).is_some_and(|(new, old)| new < old * 9 / 10)
            })
        });
        self.harms_none_of(other)
            && (total(self) < total(other) || (direct(self) <= direct(other) && has_moved_on))
    }
}

struct Checker<'a> {
    subject: &'a Subject,
    /// The change that was asked about, which comes before any mend.
    asked: &'a [Operation],
    /// The random histories that have shown a miss.
    histories: Vec<Case>,
    budget: Budget<'a>,
}

impl Checker<'_> {
    /// `None` if the changes would be refused, or the time has run out.
    fn attempt(&self, changes: &[&Change]) -> Option<Attempt> {
        if self.budget.is_spent() {
            return None;
        }
        let mut subject = self.subject.clone();
        changes
            .iter()
            .flat_map(|change| &change.manual_steps)
            .for_each(|step| step.apply_to(&mut subject));
        let mut specs = Vec::from_iter(merged(changes, &[]).into_values());
        // Mended files start afresh. An apply refuses to change a pool in use, as its data must move.
        let is_of_files = subject.is_of_files;
        let direct = specs.extract_if(.., |spec| is_of_files || matches!(spec, Spec::Pool(_)));
        direct.for_each(|spec| subject.put(&spec));
        let operations =
            self.asked.iter().cloned().chain((!specs.is_empty()).then(|| Operation::apply(specs)));
        let rehearsal = Rehearsal::new(&subject, &Vec::from_iter(operations));
        let is_valid =
            rehearsal.refusals().is_empty() && rehearsal.specs().validation_errors().is_empty();
        let mut prover = Prover::of(&rehearsal, self.budget).ok().filter(|_| is_valid)?;
        prover.try_required();
        let is_complete = prover.results.has_covered_all();
        prover.try_cases(self.histories.iter().cloned());
        let misses = prover.results.misses;
        (is_complete && !self.budget.is_spent()).then_some(Attempt { rehearsal, misses })
    }
}

/// The changed specs. The edits are made to those in `originals`, where it has one.
fn merged(changes: &[&Change], originals: &[Spec]) -> BTreeMap<SpecId, Spec> {
    let originals: BTreeMap<_, _> = originals.iter().map(|spec| (spec.id(), spec)).collect();
    let mut specs = BTreeMap::new();
    for edit in changes.iter().flat_map(|change| &change.edits) {
        let id = edit.before.id();
        let spec = specs
            .remove(&id)
            .unwrap_or_else(|| originals.get(&id).copied().unwrap_or(&edit.original).clone());
        specs.insert(id, edit.apply_to(spec));
    }
    specs
}

/// The mends, each with the services that need it.
pub fn find(
    subject: &Subject,
    asked: &[Operation],
    prover: &Prover<'_>,
    budget: Budget<'_>,
) -> Vec<(Mend, BTreeSet<ServiceName>)> {
    let misses = prover.results.misses.clone();
    let histories = misses
        .values()
        .map(|miss| miss.case.clone())
        .filter(|case| case.earlier.iter().any(|earlier| earlier.lasting.is_some()));
    let checker = Checker { subject, asked, histories: histories.collect(), budget };
    let first = Attempt { rehearsal: prover.base.clone(), misses };
    let mut changes = Vec::<Change>::new();
    let mut best = None;
    // Some changes help only together. So a round that has found nothing is followed by one that
    // takes whatever does no harm, and what was needless is taken out again below.
    let mut is_lenient = false;
    for _ in 0..ROUNDS {
        let count = changes.len();
        for remedy in remedies::ALL {
            let current: &Attempt = best.as_ref().unwrap_or(&first);
            let situation = Situation {
                original: prover.base.specs(),
                rehearsal: &current.rehearsal,
                misses: &current.misses,
            };
            let better = remedy(&situation).into_iter().find_map(|change| {
                let attempt = checker.attempt(&Vec::from_iter(changes.iter().chain([&change])))?;
                let is_taken =
                    attempt.improves_on(current) || (is_lenient && attempt.harms_none_of(current));
                is_taken.then_some((change, attempt))
            });
            if let Some((change, attempt)) = better {
                changes.push(change);
                best = Some(attempt);
            }
        }
        if is_lenient {
            break;
        }
        is_lenient = changes.len() == count;
    }
    let Some(best) = best else { return Vec::new() };
    let mended: BTreeSet<_> =
        first.failing().difference(&best.failing()).copied().cloned().collect();
    if mended.is_empty() {
        return Vec::new();
    }

    // A change is needed by the services that miss something again without it.
    let mut kept: Vec<_> = changes.iter().map(|change| (change, mended.clone())).collect();
    for index in (0..kept.len()).rev() {
        let others: Vec<_> = kept
            .iter()
            .enumerate()
            .filter(|(at, _)| *at != index)
            .map(|(_, (change, _))| *change)
            .collect();
        let Some(without) = Some(&others)
            .filter(|others| !others.is_empty())
            .and_then(|others| checker.attempt(others))
        else {
            continue;
        };
        if without.harms_none_of(&best) {
            kept.remove(index);
        } else {
            kept[index].1.retain(|service| without.failing().contains(service));
        }
    }
    let specs = merged(&Vec::from_iter(kept.iter().map(|(change, _)| *change)), &subject.bare);
    let mend = |(change, services): (&Change, _)| {
        let own = change.edits.iter().filter_map(|edit| specs.get(&edit.before.id()).cloned());
        (Mend { summary: change.summary.clone(), specs: own.collect() }, services)
    };
    kept.into_iter().map(mend).collect()
}
