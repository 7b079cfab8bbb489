//! Plans an apply for someone who may look but not write. It runs no hook and leaves no job.
//!
//! Invariant: the answer does not depend on the values of secrets, so it cannot confirm a guess.

use drover_model::{Change, ChangeKind, Error, Operation, Receipt, Spec, SpecId, Specs};
use jiff::Timestamp;

use super::inspector::Inspector;
use crate::ops::{PlanContext, plan};
use crate::protocol::Fingerprinted;

impl Inspector<'_> {
    pub fn preview(&self, request: Fingerprinted, wall: Timestamp) -> Result<Receipt, Error> {
        let snapshot = self.snapshot;
        let mut submission = request.submission;
        submission.operation.respell_hosts(|| snapshot.state.host_names())?;
        let uncompared = match &mut submission.operation {
            Operation::Apply { specs, .. } => take_stored_values(self.specs(), specs),
            _ => Vec::new(),
        };
        // Only a join asks about the store.
        let mut plan = plan(snapshot, PlanContext { wall, shared_store: true }, &submission, &[])?;
        if let Some(search) = plan.question.take() {
            plan.complete(snapshot, search.run(1)?, true)?;
        }
        let mut changes = plan.changes;
        changes.extend(uncompared.into_iter().map(|id| Change {
            effects: vec!["its values were not compared, as this token may not write them".into()],
            ..Change::new(id, ChangeKind::Keep)
        }));
        Ok(Receipt { changes, steps: plan.steps, ..Receipt::default() })
    }
}

/// Gives each key of a given Secret its stored value, and lists the Secrets that are stored.
fn take_stored_values(stored: &Specs, given: &mut [Spec]) -> Vec<SpecId> {
    let mut uncompared = Vec::new();
    for spec in given {
        if let Spec::Secret(secret) = spec
            && let Some(old) = stored.secrets.get(&secret.name).filter(|_| !secret.is_fallback)
        {
            for (key, value) in &mut secret.data {
                *value = old.data.get(key).unwrap_or(value).clone();
            }
            uncompared.push(spec.id());
        }
    }
    uncompared
}
