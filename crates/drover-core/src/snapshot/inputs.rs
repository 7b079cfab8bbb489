//! The configs and secrets of earlier revisions.
//!
//! Invariant: an earlier value of a secret is given out only for the orders of an instance that was
//! granted it, or for a rollback.

use std::collections::BTreeSet;

use drover_model::{Resource, Secrets, SpecId, Specs, Value};

use super::Snapshot;
use crate::protocol::Grant;
use crate::state::{Version, values_of};

impl Snapshot<'_> {
    /// The revision's configs and secrets as they then were, unless one is no longer kept.
    pub fn inputs_of(self, version: Version<'_>) -> Option<Specs> {
        let as_it_was = |id: SpecId| {
            let pasts = self.state.history.of(&id);
            let Some(at) = pasts.iter().position(|past| past.change >= version.change) else {
                return self.state.specs.get(&id);
            };
            let previous = pasts[..at].last().map_or(0, |past| past.number);
            let follows_gap = previous + 1 != pasts[at].number;
            (!follows_gap || pasts[at].change == version.change).then(|| pasts[at].spec.clone())
        };
        let ids: BTreeSet<_> = values_of(version.service).filter_map(Value::origin).collect();
        ids.into_iter().map(as_it_was).collect()
    }

    /// The values that the grant's secrets had when it got them, where they have changed since.
    pub fn earlier_secrets(self, grant: &Grant) -> Secrets {
        let values = grant.resolved.resources.iter().flat_map(Resource::values);
        let earlier = values.filter(|_| grant.provisioning.is_none()).filter_map(|value| {
            let reference = value.secret()?;
            let (name, key) = reference.split();
            let granted = grant.resolved.inputs.get(&value.source()?).copied().unwrap_or(0);
            if self.state.specs.secrets.get(&name)?.version_of(key) == granted {
                return None;
            }
            let mut olds = self.state.history.secrets(&name).into_iter();
            let old =
                olds.rfind(|old| old.data.contains_key(key) && old.version_of(key) == granted)?;
            Some((reference.clone(), old.data[key].clone()))
        });
        earlier.collect()
    }
}
