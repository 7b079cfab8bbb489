//! Plans an edit that may delete specs.

use std::collections::BTreeSet;

use drover_model::{
    Authorship, Change, ChangeKind, Error, Operation, Resource, Spec, SpecId, Step, Value,
};

use super::apply::Revised;
use super::edit::Edit;
use super::plan::Plan;
use crate::snapshot::Snapshot;

/// A service may need its secrets and configs to stop, so those are deleted last.
pub fn plan(snapshot: Snapshot<'_>, mut edit: Edit, by: Authorship) -> Result<Plan, Error> {
    let needed = needed_to_stop(snapshot, &edit);
    if edit.remove.iter().any(|id| needed.contains(id)) && leaves_specs_sound(snapshot, &edit) {
        let later = edit.remove.extract_if(.., |id| needed.contains(id)).collect();
        edit.then.push(Step::Submit { operation: Operation::Delete { specs: later }.into() });
    }
    Revised::plan(snapshot, edit, by)
}

/// The deletions that `plan` has put off until the services have stopped.
pub(super) fn deferred(steps: &[Step]) -> impl Iterator<Item = Change> {
    let specs = steps.iter().flat_map(|step| match step {
        Step::Submit { operation } if let Operation::Delete { specs } = &**operation => &specs[..],
        _ => &[],
    });
    specs.map(|id| Change::new(id.clone(), ChangeKind::Delete))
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

/// Checks the whole deletion up front, so that its second half is not refused after the first ran.
fn leaves_specs_sound(snapshot: Snapshot<'_>, edit: &Edit) -> bool {
    let mut specs = (*snapshot.state.specs).clone();
    edit.put.iter().for_each(|spec| specs.insert(spec.clone()));
    edit.remove.iter().for_each(|id| specs.remove(id));
    specs.validation_errors().is_empty()
}
