//! Plans an edit that may delete specs.

use std::collections::BTreeSet;

use drover_model::{Authorship, Error, Operation, Resource, Spec, SpecId, Step, Value};

use super::apply::Revised;
use super::edit::{Edit, errors_after};
use super::plan::Plan;
use crate::snapshot::Snapshot;

/// A service may need its secrets and configs to stop, so those are deleted last.
pub fn plan(snapshot: Snapshot<'_>, mut edit: Edit, by: Authorship) -> Result<Plan, Error> {
    let needed = needed_to_stop(snapshot, &edit);
    // The whole deletion is checked now, so that its second half is not refused after the first.
    if edit.remove.iter().any(|id| needed.contains(id))
        && errors_after(&snapshot.state.specs, &edit.put, &edit.remove).is_empty()
    {
        edit.remove_later = edit.remove.extract_if(.., |id| needed.contains(id)).collect();
        let operation = Operation::Delete { specs: edit.remove_later.clone() };
        edit.then.push(Step::Submit { operation: operation.into() });
    }
    Revised::plan(snapshot, edit, by)
}

/// The secrets and configs that only the running instances of the deleted or changed services use.
fn needed_to_stop(snapshot: Snapshot<'_>, edit: &Edit) -> BTreeSet<SpecId> {
    let deleted = &edit.remove;
    let mut needed = BTreeSet::new();
    if !deleted.iter().any(|id| matches!(id, SpecId::Secret(_) | SpecId::Config(_))) {
        return needed;
    }
    let edited: Vec<_> = edit.put.iter().map(Spec::id).collect();
    let services: BTreeSet<_> = deleted.iter().chain(&edited).filter_map(SpecId::service).collect();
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
