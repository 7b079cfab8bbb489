//! Works out whose the specs of an apply become, and checks what it prunes.
//!
//! Invariant: an owner prunes only specs that it has applied itself. The Cluster and generated
//! Secrets have no owner, so no prune resets the settings or loses a database's passwords.

use std::collections::BTreeSet;

use drover_model::{
    Change, ChangeKind, Error, FieldChange, Owner, Ownership, Spec, SpecId, listed,
};

use super::plan::refused;
use crate::state::ClusterState;

/// The given specs that are not the owner's yet.
pub fn claimed(
    state: &ClusterState,
    given: &[Spec],
    ownership: &Ownership,
) -> Result<Vec<(SpecId, Owner)>, Error> {
    let Ownership { owner, prune, take_over } = ownership;
    let can_be_owned = |spec: &&Spec| match spec {
        Spec::Cluster(_) => false,
        Spec::Secret(secret) => !secret.is_fallback,
        _ => true,
    };
    let given: BTreeSet<_> = given.iter().filter(can_be_owned).map(Spec::id).collect();
    let kept = prune.iter().find(|id| state.owners.get(id) != Some(owner) || given.contains(id));
    if let Some(id) = kept {
        return Err(refused(format!("{id} is not among the specs that {owner} no longer gives"))
            .help("nothing was changed; plan again"));
    }
    let foreign = given.iter().filter_map(|id| {
        state.owners.get(id).filter(|other| *other != owner).map(|other| format!("{id} ({other})"))
    });
    match listed(foreign) {
        foreign if foreign.is_empty() || *take_over => {}
        foreign => {
            return Err(refused(format!("these specs have another owner: {foreign}")).help(
                "nothing was changed; take them out of one set of files, or add --take-over",
            ));
        }
    }
    let new = given.into_iter().filter(|id| state.owners.get(id) != Some(owner));
    Ok(new.map(|id| (id, owner.clone())).collect())
}

/// Adds the new owners of stored specs to the changes, which are in the order of their specs.
pub fn describe(state: &ClusterState, claimed: &[(SpecId, Owner)], changes: &mut Vec<Change>) {
    let mut more = Vec::new();
    for (id, owner) in claimed {
        let change = match changes.binary_search_by(|change| change.spec.cmp(id)) {
            Ok(index) => &mut changes[index],
            Err(_) => more.push_mut(Change::new(id.clone(), ChangeKind::Keep)),
        };
        if change.action != ChangeKind::Create {
            let before = state.owners.get(id).map(Owner::to_string);
            let after = Some(owner.to_string());
            change.keys.push("owner".into());
            change.fields.push(FieldChange {
                path: "owner".into(),
                before,
                after,
                lines: Vec::new(),
            });
        }
    }
    changes.append(&mut more);
    changes.sort_by(|one, other| one.spec.cmp(&other.spec));
}
