//! Runs cases on several threads, and of those that are alike only one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover_model::ServiceName;

use super::cases::Case;
use super::symmetry::{Signature, Symmetry};
use crate::rehearsal::{Outcome, Rehearsal};

/// The cases that are listed at once, of the millions that a large fleet has.
const BATCH: usize = 512;

#[derive(Clone, Copy)]
pub struct Budget<'a> {
    pub threads: usize,
    pub elapsed: &'a (dyn Fn() -> Duration + Sync),
    pub until: Duration,
}

impl Budget<'_> {
    pub fn is_spent(self) -> bool {
        (self.elapsed)() >= self.until
    }

    pub fn for_another(self, time: Duration) -> Self {
        Self { until: (self.elapsed)().saturating_add(time), ..self }
    }

    /// The outcome of each case, unless the time ran out before it.
    pub fn play(self, base: &Rehearsal, cases: &[&Case]) -> Vec<Option<Outcome>> {
        let next = AtomicUsize::new(0);
        let work = |base: &Rehearsal| {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let taken = taken.take_while(|index| *index < cases.len() && !self.is_spent());
            Vec::from_iter(
                taken.filter_map(|index| Some((index, cases[index].play(base).ok()?.outcome()))),
            )
        };
        let copies: Vec<_> = (1..self.threads.min(cases.len())).map(|_| base.clone()).collect();
        let mut played: BTreeMap<_, _> = std::thread::scope(|scope| {
            let others: Vec<_> =
                copies.into_iter().map(|copy| scope.spawn(move || work(&copy))).collect();
            let own = work(base);
            others
                .into_iter()
                .flat_map(|thread| thread.join().unwrap_or_default())
                .chain(own)
                .collect()
        });
        (0..cases.len()).map(|index| played.remove(&index)).collect()
    }
}

pub struct Trials<'a> {
    base: &'a Rehearsal,
    symmetry: Symmetry,
    budget: Budget<'a>,
}

/// The outcome of a case that was simulated, and the services in the order of its signature.
type Model = (Outcome, Vec<ServiceName>);

/// The model's outcome for another case, unless it harms a service that has no counterpart there.
fn transferred((outcome, theirs): &Model, ours: &[ServiceName]) -> Option<Outcome> {
    let impacts = outcome.impacts.iter().map(|(service, impact)| {
        Some((ours.get(theirs.iter().position(|name| name == service)?)?.clone(), impact.clone()))
    });
    Some(Outcome { impacts: impacts.collect::<Option<_>>()?, successors: Default::default() })
}

impl<'a> Trials<'a> {
    pub fn new(base: &'a Rehearsal, budget: Budget<'a>) -> Self {
        Self { base, symmetry: Symmetry::of(base), budget }
    }

    /// Passes on each case that is covered in time, with its outcome and whether it was simulated itself.
    pub fn run(
        &self,
        mut cases: impl Iterator<Item = Case>,
        mut take: impl FnMut(&Case, &Outcome, bool),
    ) {
        let mut models = BTreeMap::<Signature, Option<Model>>::new();
        while !self.budget.is_spent() {
            let batch = cases.by_ref().take(BATCH).map(|case| (self.symmetry.of_case(&case), case));
            let is_first = |((signature, _), _): &((Signature, _), _)| {
                !models.contains_key(signature) && models.insert(signature.clone(), None).is_none()
            };
            let (firsts, others): (Vec<_>, Vec<_>) = batch.partition(is_first);
            if firsts.is_empty() && others.is_empty() {
                return;
            }
            let outcomes =
                self.budget.play(self.base, &Vec::from_iter(firsts.iter().map(|(_, case)| case)));
            for (((signature, services), case), outcome) in firsts.into_iter().zip(outcomes) {
                outcome.iter().for_each(|outcome| take(&case, outcome, true));
                models.insert(signature, outcome.map(|outcome| (outcome, services)));
            }
            let mut unlike = Vec::new();
            for ((signature, services), case) in &others {
                match models[signature].as_ref().and_then(|model| transferred(model, services)) {
                    Some(outcome) => take(case, &outcome, false),
                    None => unlike.push(case),
                }
            }
            for (case, outcome) in unlike.iter().zip(self.budget.play(self.base, &unlike)) {
                outcome.iter().for_each(|outcome| take(case, outcome, true));
            }
        }
    }
}
