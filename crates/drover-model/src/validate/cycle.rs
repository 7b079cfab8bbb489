//! Finds services that wait for each other, and groups that hold each other. The search keeps its
//! own stack, since a chain may be as long as the cluster has specs.

use std::collections::HashMap;

use super::ValidationError;
use crate::{Group, Service, SpecId};

#[derive(Clone, Copy)]
enum Visit {
    Pending,
    /// On the current chain, at this depth.
    Open(usize),
    Done,
}

/// Where an entry is: the keys of its list, and its index there.
type Place = (&'static str, usize);
/// A spec, and its entries that name others.
type Node = (SpecId, Vec<(Place, SpecId)>);

/// Gives one error for each entry that closes a cycle. Removing those entries leaves no cycle.
pub(crate) fn cycles<'a>(
    services: impl Iterator<Item = &'a Service>,
    groups: impl Iterator<Item = &'a Group>,
) -> Vec<ValidationError> {
    let services = services.map(|service| {
        let after: Vec<_> = service.parents().collect();
        let lists =
            [("after", after), ("placement.requires", service.placement.requires.iter().collect())];
        let entries = lists.into_iter().flat_map(|(key, names)| {
            (0..).zip(names).map(move |(index, name)| ((key, index), SpecId::Service(name.clone())))
        });
        (SpecId::Service(service.name.clone()), entries.collect())
    });
    let groups = groups.map(|group| {
        (
            SpecId::Group(group.name.clone()),
            group
                .subgroups()
                .map(|(index, name)| (("members", index), SpecId::Group(name)))
                .collect(),
        )
    });
    let nodes: Vec<Node> =
        services.chain(groups).filter(|(_, entries): &Node| !entries.is_empty()).collect();
    let numbers: HashMap<&SpecId, usize> =
        nodes.iter().enumerate().map(|(number, (id, _))| (id, number)).collect();
    let mut visits = vec![Visit::Pending; nodes.len()];
    let mut validation_errors = Vec::new();
    // Each link is a spec, and how many of its entries were followed.
    let mut chain: Vec<(usize, usize)> = Vec::new();
    for root in 0..nodes.len() {
        if let Visit::Pending = visits[root] {
            visits[root] = Visit::Open(0);
            chain.push((root, 0));
        }
        while let Some((current, followed)) = chain.last_mut() {
            let (id, entries) = &nodes[*current];
            let entry = *followed;
            *followed += 1;
            let Some((index, named)) = entries.get(entry) else {
                visits[*current] = Visit::Done;
                chain.pop();
                continue;
            };
            match numbers.get(named).map(|&next| (next, visits[next])) {
                Some((next, Visit::Pending)) => {
                    visits[next] = Visit::Open(chain.len());
                    chain.push((next, 0));
                }
                Some((_, Visit::Open(depth))) => {
                    validation_errors.push(validation_error(
                        id,
                        *index,
                        chain[depth..].iter().map(|(number, _)| &nodes[*number].0),
                    ));
                }
                Some((_, Visit::Done)) | None => {}
            }
        }
    }
    validation_errors
}

/// `members` starts with the spec that `entry` names, and ends with `spec`.
fn validation_error<'a>(
    spec: &SpecId,
    (key, entry): Place,
    members: impl ExactSizeIterator<Item = &'a SpecId>,
) -> ValidationError {
    const SHOWN: usize = 8;
    let (kinds, why) = match spec {
        SpecId::Group(_) => ("groups", "a group cannot hold itself"),
        _ => ("services", "none of them could ever start"),
    };
    let name = |id: &SpecId| {
        id.to_string().split_once('/').map(|(_, name)| name.to_owned()).unwrap_or_default()
    };
    let count = members.len();
    let mut route = name(spec);
    route.extend(members.take(SHOWN).map(|id| format!(" -> {}", name(id))));
    if count > SHOWN {
        route += &format!(" -> ... -> {} ({count} {kinds})", name(spec));
    }
    ValidationError {
        spec: spec.clone(),
        path: key.split('.').map(str::to_owned).chain([entry.to_string()]).collect(),
        message: format!("`{key}` forms a cycle: {route}"),
        help: format!("{why}, so remove one of these entries"),
    }
}
