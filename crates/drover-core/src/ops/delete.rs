//! Plans `delete`.

use std::collections::BTreeSet;

use drover_model::{Authorship, Error, Operation, Resource, SpecId, Step, Value};

use super::apply::Revised;
use super::edit::Edit;
use super::plan::Plan;
use crate::snapshot::Snapshot;

/// Plans a deletion. A service may need its secrets and configs to stop, so those are deleted last.
pub fn plan(snapshot: Snapshot<'_>, specs: &[SpecId], by: Authorship) -> Result<Plan, Error> {
    let needed = needed_to_stop(snapshot, specs);
    let (later, first): (Vec<_>, Vec<_>) =
        specs.iter().cloned().partition(|id| needed.contains(id));
    if later.is_empty() || !leaves_specs_sound(snapshot, specs) {
        return Revised::plan(snapshot, Edit::new(Vec::new(), specs.to_vec()), by);
    }
    let then = vec![Step::Submit { operation: Operation::Delete { specs: later }.into() }];
    Revised::plan(snapshot, Edit { then, ..Edit::new(Vec::new(), first) }, by)
}

/// The secrets and configs that only the running instances of the deleted services use.
fn needed_to_stop(snapshot: Snapshot<'_>, deleted: &[SpecId]) -> BTreeSet<SpecId> {
    let mut needed = BTreeSet::new();
    if !deleted.iter().any(|id| matches!(id, SpecId::Secret(_) | SpecId::Config(_))) {
        return needed;
    }
    let services: BTreeSet<_> = deleted.iter().filter_map(SpecId::service).collect();
    let mut kept = BTreeSet::new();
    for (id, instance) in &snapshot.state.instances {
        let resources = instance.grant.iter().flat_map(|grant| &grant.resolved.resources);
        let inputs = resources.flat_map(Resource::values).filter_map(|value| match value {
            Value::Text(_) => None,
            Value::Secret { secret } => Some(SpecId::Secret(secret.split().0)),
            Value::Config { config } => Some(SpecId::Config(config.split().0)),
        });
        if services.contains(&id.service) { &mut needed } else { &mut kept }.extend(inputs);
    }
    &needed - &kept
}

/// Checks the whole deletion up front, so that its second half is not refused after the first ran.
fn leaves_specs_sound(snapshot: Snapshot<'_>, deleted: &[SpecId]) -> bool {
    let mut specs = (*snapshot.state.specs).clone();
    deleted.iter().for_each(|id| specs.remove(id));
    specs.validation_errors().is_empty()
}
