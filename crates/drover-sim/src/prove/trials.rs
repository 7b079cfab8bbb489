//! Runs cases on several threads, and of those that are alike only one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover_model::ServiceName;

use super::batches::{self, Batch};
use super::cases::Case;
use super::symmetry::{Signature, Symmetry};
use crate::rehearsal::{Outcome, Rehearsal};

/// The cases that are listed at once, of the millions that a large fleet has.
const AT_ONCE: usize = 512;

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

    /// Passes on each case that is covered in time, with its outcome and whether it took a simulation.
    pub fn run(
        &self,
        cases: impl Iterator<Item = Case>,
        mut take: impl FnMut(&Case, &Outcome, bool),
    ) {
        let mut cases = cases.peekable();
        // The pairs of a large fleet are too many to list.
        if cases.peek().is_none_or(|case| case.faults.len() > 1) {
            return self.run_alone(cases, take);
        }
        let (batches, mut alone) = batches::of(self.base, cases);
        let joined: Vec<_> = batches.iter().map(Batch::as_one).collect();
        let outcomes = self.budget.play(self.base, &Vec::from_iter(&joined));
        for (batch, outcome) in batches.into_iter().zip(&outcomes) {
            let shares = outcome.as_ref().map(|outcome| batch.split(outcome));
            for (index, (case, share)) in shares.into_iter().flatten().enumerate() {
                match share {
                    Some(share) => take(&case, &share, index == 0),
                    None => alone.push(case),
                }
            }
        }
        self.run_alone(alone.into_iter(), take);
    }

    fn run_alone(
        &self,
        mut cases: impl Iterator<Item = Case>,
        mut take: impl FnMut(&Case, &Outcome, bool),
    ) {
        let mut models = BTreeMap::<Signature, Option<Model>>::new();
        while !self.budget.is_spent() {
            let listed =
                cases.by_ref().take(AT_ONCE).map(|case| (self.symmetry.of_case(&case), case));
            let is_first = |((signature, _), _): &((Signature, _), _)| {
                !models.contains_key(signature) && models.insert(signature.clone(), None).is_none()
            };
            let (firsts, others): (Vec<_>, Vec<_>) = listed.partition(is_first);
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

#[cfg(test)]
mod tests {
    use drover_model::{Source, load};

    use super::super::cases::{Catalog, Demands};
    use super::*;
    use crate::Subject;

    /// Hosts and services that differ in one way each, so that a difference that is overlooked shows.
    #[test]
    fn a_case_that_is_left_out_ends_like_the_one_that_stands_for_it() {
        let host = |number: usize| {
            let fence = if number == 3 {
                String::new()
            } else {
                format!(
                    "{{agent: fence_ipmilan, params: {{ip: bmc{number}}}}}, {{agent: fence_apc, params: {{ip: pdu}}}}"
                )
            };
            format!("- {{kind: Host, name: h{number}, capacity: {{slots: 4}}, fence: [{fence}]}}\n")
        };
        let service = |number: usize| {
            let keys = match number {
                1 => "orchestrate: start, ",
                2 => "needs: {slots: 4}, ",
                6 => "stop_failure: fence, ",
                _ => "",
            };
            format!(
                "- {{kind: Service, name: s{number}, status: {{hosts: [h{number}]}}, {keys}
   resources: [{{name: main, process: {{command: [serve]}}}}]}}\n"
            )
        };
        let text: String = (0..8).map(host).chain((0..7).map(service)).collect();
        let specs = load(&[Source { name: "specs".into(), bytes: text.into() }]).unwrap().specs;
        let base = Rehearsal::new(&Subject::of_files(specs).unwrap(), &[]);
        let catalog = Catalog::of(&base, &Demands::of(&base).unwrap());
        let budget = Budget { threads: 1, elapsed: &|| Duration::ZERO, until: Duration::MAX };
        let families = catalog.singles();
        let mut left_out = 0;
        let cases = families.iter().flat_map(|family| catalog.cases(family));
        Trials::new(&base, budget).run(cases, |case, told, was_simulated| {
            if was_simulated {
                return;
            }
            left_out += 1;
            let real = case.play(&base).unwrap().outcome();
            assert!(told.impacts.keys().eq(real.impacts.keys()), "{case:?}");
            for (told, real) in told.impacts.values().zip(real.impacts.values()) {
                let cause = |impact: &crate::rehearsal::Impact| Some(impact.failure.as_ref()?.0);
                assert_eq!(cause(told), cause(real), "{case:?}");
                // Hosts send their heartbeats at different moments.
                let is_close = told.downtime.abs_diff(real.downtime) < Duration::from_secs(1);
                assert!(is_close || real.failure.is_some(), "{case:?}: {told:?} {real:?}");
            }
        });
        assert!(left_out > 10, "only {left_out} were left out");
    }
}
