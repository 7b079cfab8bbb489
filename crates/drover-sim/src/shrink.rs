//! Cuts a failing scenario down to a short one that breaks the same invariant.

use drover_model::{Span, Spec};

use crate::{Scenario, run};

pub fn shrink(mut scenario: Scenario) -> Scenario {
    let broken =
        |scenario: &Scenario| run(scenario).violations.first().map(|violation| violation.invariant);
    let Some(invariant) = broken(&scenario) else { return scenario };
    // A cut shifts every later draw, so a candidate gets a few seeds in which to fail again.
    let fails = |candidate: Scenario| {
        let seeds = [candidate.seed, 1, 2, 3].into_iter();
        seeds
            .map(|seed| Scenario { seed, ..candidate.clone() })
            .find(|reseeded| broken(reseeded) == Some(invariant))
    };
    while let Some(smaller) = smaller(&scenario).into_iter().find_map(fails) {
        scenario = smaller;
    }
    scenario.about = format!("It once broke \"{invariant}\".");
    scenario
}

/// The list without either half, and then without each item in turn.
pub fn shorter<T: Clone>(list: &[T]) -> impl Iterator<Item = Vec<T>> {
    let (first, second) = list.split_at(list.len() / 2);
    let halves = [first, second].into_iter().filter(|half| half.len() < list.len());
    let without = |index| [&list[..index], &list[index + 1..]].concat();
    halves.map(<[T]>::to_vec).chain((0..list.len()).rev().map(without))
}

/// Lists simpler variants of the scenario. Each is strictly simpler, so the search ends.
fn smaller(scenario: &Scenario) -> Vec<Scenario> {
    let mut candidates = Vec::new();
    let mut attempt = |change: &dyn Fn(&mut Scenario)| {
        let mut candidate = scenario.clone();
        change(&mut candidate);
        candidates.extend((candidate != *scenario && is_sound(&candidate)).then_some(candidate));
    };
    let steps = scenario.script.len();
    shorter(&scenario.script)
        .for_each(|script| attempt(&|scenario| scenario.script = script.clone()));
    // The oracle counts on the short timings of the Cluster spec.
    let is_spare = |index: &usize| !matches!(scenario.specs[*index], Spec::Cluster(_));
    (0..scenario.specs.len())
        .filter(is_spare)
        .for_each(|index| attempt(&|scenario| drop(scenario.specs.remove(index))));
    scenario.hosts.keys().for_each(|host| attempt(&|scenario| _ = scenario.hosts.remove(host)));
    attempt(&|scenario| scenario.joining.clear());
    attempt(&|scenario| scenario.external_store = false);
    for index in 0..scenario.specs.len() {
        attempt(&|scenario| {
            if let Spec::Service(service) = &mut scenario.specs[index] {
                service.resources.truncate(1);
            }
        });
    }
    for index in 0..steps {
        attempt(&|scenario| scenario.script[index].lasting = None);
        attempt(&|scenario| {
            scenario.script[index].at = Span::seconds(scenario.script[index].at.0.as_secs())
        });
    }
    candidates
}

fn is_sound(scenario: &Scenario) -> bool {
    let specs: drover_model::Specs = scenario.specs.iter().cloned().collect();
    let votes =
        scenario.hosts.iter().any(|(name, role)| role.votes() && !scenario.joining.contains(name));
    votes
        && specs.validation_errors().is_empty()
        && specs.own_services().all(|service| {
            service
                .resources
                .iter()
                .any(|resource| resource.belongs_to(drover_model::Part::Main) && !resource.optional)
        })
        && specs.services.values().all(|service| {
            drover_model::Spec::Service(service.clone())
                .validation_errors()
                .iter()
                .all(|validation_error| validation_error.path != ["topology"])
        })
        && specs
            .hosts
            .values()
            .all(|host| host.agentless || scenario.hosts.contains_key(&host.name))
}
