//! Finds services that wait for each other. The search keeps its own stack, since a chain may be
//! as long as the cluster has services.

use std::collections::HashMap;

use super::Flaw;
use crate::{Service, ServiceName, SpecId};

#[derive(Clone, Copy)]
enum Visit {
    Pending,
    /// On the current chain, at this depth.
    Open(usize),
    Done,
}

/// One flaw for each entry of `after` that closes a cycle. Without those entries there is none.
pub(crate) fn cycles<'a>(services: impl Iterator<Item = &'a Service>) -> Vec<Flaw> {
    let services: Vec<&Service> = services.filter(|service| !service.after.is_empty()).collect();
    let numbers: HashMap<&ServiceName, usize> =
        services.iter().enumerate().map(|(number, service)| (&service.name, number)).collect();
    let mut visits = vec![Visit::Pending; services.len()];
    let mut flaws = Vec::new();
    // Each link is a service, and how many entries of its `after` were followed.
    let mut chain: Vec<(usize, usize)> = Vec::new();
    for root in 0..services.len() {
        if let Visit::Pending = visits[root] {
            visits[root] = Visit::Open(0);
            chain.push((root, 0));
        }
        while let Some((current, followed)) = chain.last_mut() {
            let (service, entry) = (services[*current], *followed);
            *followed += 1;
            let Some(name) = service.after.get(entry) else {
                visits[*current] = Visit::Done;
                chain.pop();
                continue;
            };
            match numbers.get(name).map(|&next| (next, visits[next])) {
                Some((next, Visit::Pending)) => {
                    visits[next] = Visit::Open(chain.len());
                    chain.push((next, 0));
                }
                Some((_, Visit::Open(depth))) => {
                    let members = chain[depth..].iter().map(|(number, _)| &services[*number].name);
                    flaws.push(flaw(&service.name, entry, members));
                }
                Some((_, Visit::Done)) | None => {}
            }
        }
    }
    flaws
}

/// `members` starts with the service that `entry` names, and ends with `service`.
fn flaw<'a>(
    service: &ServiceName,
    entry: usize,
    members: impl ExactSizeIterator<Item = &'a ServiceName>,
) -> Flaw {
    const SHOWN: usize = 8;
    let count = members.len();
    let mut route = service.to_string();
    route.extend(members.take(SHOWN).map(|name| format!(" -> {name}")));
    if count > SHOWN {
        route += &format!(" -> ... -> {service} ({count} services)");
    }
    Flaw {
        spec: SpecId::Service(service.clone()),
        path: vec!["after".to_owned(), entry.to_string()],
        message: format!("`after` forms a cycle: {route}"),
        help: "none of them could ever start, so remove one of these entries".to_owned(),
    }
}
