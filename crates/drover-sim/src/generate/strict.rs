//! Makes every service of a scenario that has rules `strict`, in all of its revisions.

use drover_model::{Operation, Spec};

use crate::{Fault, Scenario};

pub(super) fn tighten(scenario: &mut Scenario) {
    let applied = scenario.script.iter_mut().flat_map(|step| match &mut step.fault {
        Fault::Command(Operation::Apply { specs, .. })
        | Fault::Submit { operation: Operation::Apply { specs, .. }, .. } => &mut specs[..],
        _ => &mut [],
    });
    for spec in scenario.specs.iter_mut().chain(applied) {
        if let Spec::Service(service) = spec {
            let rules = &service.placement;
            service.strict =
                !(service.after.is_empty() && rules.requires.is_empty() && rules.avoids.is_empty());
        }
    }
}
