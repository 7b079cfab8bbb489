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

/// Each candidate is strictly simpler, so the search ends.
fn smaller(scenario: &Scenario) -> Vec<Scenario> {
    let mut candidates = Vec::new();
    let mut attempt = |change: &dyn Fn(&mut Scenario)| {
        let mut candidate = scenario.clone();
        change(&mut candidate);
        candidates.extend((candidate != *scenario && is_sound(&candidate)).then_some(candidate));
    };
    let steps = scenario.script.len();
    attempt(&|it| it.script.truncate(steps / 2));
    attempt(&|it| drop(it.script.drain(..steps / 2)));
    (0..steps).rev().for_each(|index| attempt(&|it| drop(it.script.remove(index))));
    // The oracle counts on the short timings of the Cluster spec.
    let is_spare = |index: &usize| !matches!(scenario.specs[*index], Spec::Cluster(_));
    (0..scenario.specs.len())
        .filter(is_spare)
        .for_each(|index| attempt(&|it| drop(it.specs.remove(index))));
    scenario.hosts.keys().for_each(|host| attempt(&|it| _ = it.hosts.remove(host)));
    attempt(&|it| it.joining.clear());
    attempt(&|it| it.external_store = false);
    for index in 0..scenario.specs.len() {
        attempt(&|it| {
            if let Spec::Service(service) = &mut it.specs[index] {
                service.resources.truncate(1);
            }
        });
    }
    for index in 0..steps {
        attempt(&|it| it.script[index].lasting = None);
        attempt(&|it| it.script[index].at = Span::seconds(it.script[index].at.0.as_secs()));
    }
    candidates
}

fn is_sound(scenario: &Scenario) -> bool {
    let specs: drover_model::Specs = scenario.specs.iter().cloned().collect();
    let votes =
        scenario.hosts.iter().any(|(name, role)| role.votes() && !scenario.joining.contains(name));
    votes
        && specs.validation_errors().is_empty()
        && specs.own_services().all(|it| {
            it.resources.iter().any(|it| it.belongs_to(drover_model::Part::Main) && !it.optional)
        })
        && specs.services.values().all(|it| {
            drover_model::Spec::Service(it.clone())
                .validation_errors()
                .iter()
                .all(|validation_error| validation_error.path != ["topology"])
        })
        && specs
            .hosts
            .values()
            .all(|host| host.agentless || scenario.hosts.contains_key(&host.name))
}
