//! Random histories: some faults come and go, and then comes one that a service must survive.
//!
//! They reach layouts and states that no single fault does. They are a sample, and prove nothing.

use std::time::Duration;

use drover_model::{FaultKind, Span};
use oorandom::Rand32;

use super::Prover;
use super::cases::{Case, Earlier, Listed};
use super::results::miss_of;
use super::trials::Budget;
use crate::Fault;
use crate::rehearsal::{OUTSIDE_CONTROLLER, Outcome, Supposition};
use crate::shrink::shorter;

const MOST_EARLIER: u32 = 5;

fn pick<'a, T>(random: &mut Rand32, items: &'a [T]) -> Option<&'a T> {
    items.get(random.rand_range(0..items.len().max(1) as u32) as usize)
}

fn draw(prover: &Prover<'_>, required: &[&Vec<Listed>], seed: u64) -> Option<Case> {
    let mut random = Rand32::new(seed);
    let base = prover.base;
    let fail_after = base.specs().cluster.fail_after();
    let hosts: Vec<_> =
        base.sim().ids.keys().filter(|host| host.as_str() != OUTSIDE_CONTROLLER).collect();
    let others = [
        Fault::KillDaemon,
        Fault::KillGuard,
        Fault::PauseDaemon,
        Fault::PauseHost,
        Fault::Mute,
        Fault::Deafen,
        Fault::Lose { percent: 30 },
        Fault::Delay(Span(fail_after / 2)),
        Fault::StoreSlow(Span::seconds(1)),
    ];
    // A host that is drained and a service that has failed on its host stay so by design.
    let passes = |list: &&Vec<Listed>| ![FaultKind::Drain, FaultKind::Stop].contains(&list[0].kind);
    let lists: Vec<_> = prover.catalog.all().iter().filter(passes).collect();
    let mut case = Case::default();
    for _ in 0..random.rand_range(1..MOST_EARLIER + 1) {
        let supposition = if random.rand_range(0..3) == 0 {
            Supposition::Other(
                pick(&mut random, &others)?.clone().into(),
                (*pick(&mut random, &hosts)?).clone(),
            )
        } else {
            let list = pick(&mut random, &lists)?;
            pick(&mut random, list)?.supposition.clone()
        };
        let [at, lasting] = [80, 50].map(|most| fail_after * random.rand_range(1..most) / 10);
        let loses_storage = supposition.lost_storage(base.specs()).next().is_some();
        case.earlier.extend((!loses_storage).then_some(Earlier {
            supposition,
            at,
            lasting: Some(lasting),
        }));
    }
    case.earlier.sort_by_key(|earlier| earlier.at);
    let list = pick(&mut random, required)?;
    case.faults.extend(pick(&mut random, list).cloned());
    Some(case)
}

/// Runs histories until the time is up, and returns how many.
pub fn run(prover: &mut Prover<'_>, first_seed: u64, budget: Budget<'_>) -> u64 {
    let catalog = prover.catalog.clone();
    let is_required = |list: &&Vec<Listed>| {
        prover.demands.has(&Case { earlier: Vec::new(), faults: vec![list[0].clone()] })
    };
    let required: Vec<_> = catalog.all().iter().filter(is_required).collect();
    let mut count = 0;
    while !budget.is_spent() {
        let seeds = (count..count + 4 * budget.threads as u64)
            .map(|number| first_seed.wrapping_add(number));
        let Some(cases) =
            seeds.map(|seed| draw(prover, &required, seed)).collect::<Option<Vec<_>>>()
        else {
            break;
        };
        let outcomes = budget.play(prover.base, &Vec::from_iter(&cases));
        for (case, outcome) in cases.into_iter().zip(outcomes) {
            let Some(outcome) = outcome else { return count };
            count += 1;
            if has_news(prover, &case, &outcome) {
                let (case, outcome) = shrunk(prover, case, outcome);
                prover.results.judge(&case, &outcome, &prover.demands);
            }
        }
    }
    count
}

/// Whether a service misses that had missed nothing yet.
fn has_news(prover: &Prover<'_>, case: &Case, outcome: &Outcome) -> bool {
    outcome.impacts.iter().any(|(service, impact)| {
        miss_of(service, impact, case, &prover.demands).is_some()
            && prover.results.misses.keys().all(|(known, _)| known != service)
    })
}

fn shrunk(prover: &Prover<'_>, mut case: Case, mut outcome: Outcome) -> (Case, Outcome) {
    loop {
        let sooner = case.earlier.first().map(|first| first.at).filter(|at| !at.is_zero()).map(
            |pause: Duration| {
                Vec::from_iter(
                    case.earlier
                        .iter()
                        .map(|earlier| Earlier { at: earlier.at - pause, ..earlier.clone() }),
                )
            },
        );
        let simpler = shorter(&case.earlier).chain(sooner).find_map(|earlier| {
            let candidate = Case { earlier, faults: case.faults.clone() };
            let outcome = candidate.play(prover.base).ok()?.outcome();
            has_news(prover, &candidate, &outcome).then_some((candidate, outcome))
        });
        let Some(simpler) = simpler else { return (case, outcome) };
        (case, outcome) = simpler;
    }
}
