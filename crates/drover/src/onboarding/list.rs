//! `host ls`.

use std::collections::BTreeMap;

use drover_api::{Call, MaybeStale, SPECS, STATUS};
use drover_model::{Error, Host, HostState, HostStatus, Labels, Spec, Specs, Status, listed, word};
use serde_json::json;

use crate::args::HostFilter;
use crate::out::{BUSY, GOOD, cell, styled, table};
use crate::{Session, render};

impl HostFilter {
    fn admits(&self, host: &HostStatus, labels: &Labels) -> bool {
        let has = |label: &String| match label.split_once('=') {
            Some((key, value)) => labels.get(key).is_some_and(|text| text == value),
            None => labels.contains_key(label),
        };
        self.pattern.iter().all(|pattern| pattern.matches(host.name.as_str()))
            && self.labels.iter().all(has)
            && (self.states.is_empty() || self.states.contains(&host.state))
            && (self.roles.is_empty() || self.roles.contains(&host.role))
    }
}

pub async fn list_hosts(session: &Session, filter: HostFilter) -> Result<(), Error> {
    let status: Status = session.client.call(&Call::get(STATUS, &())).await?;
    if status.stale {
        session.out.note(render::warning("there is no quorum, so this may be stale"));
    }
    let specs = match session.client.call::<MaybeStale<Vec<Spec>>>(&Call::get(SPECS, &())).await {
        // An agent that is cut off has no specs, but may know of hosts.
        Err(_) if status.stale && filter.labels.is_empty() => Specs::default(),
        answer => answer?.value.into_iter().collect(),
    };
    let mut instances = BTreeMap::<_, usize>::new();
    let granted = status.services.iter().flat_map(|service| &service.instances);
    for host in
        granted.filter(|instance| instance.epoch.is_some()).flat_map(|instance| &instance.host)
    {
        *instances.entry(host).or_default() += 1;
    }
    let described = status.hosts.iter().map(|host| {
        let spec = specs.hosts.get(&host.name).cloned();
        let count = instances.get(&host.name).copied().unwrap_or(0);
        (host, spec.unwrap_or_else(|| Host::named(host.name.clone())), count)
    });
    let hosts: Vec<_> = described.filter(|entry| filter.admits(entry.0, &entry.1.labels)).collect();

    let values = hosts.iter().map(|(host, spec, count)| {
        let mut value = json!(host);
        (value["labels"], value["location"]) = (json!(spec.labels), json!(spec.location));
        value["instances"] = json!(count);
        value
    });
    let rows = hosts.iter().map(|(host, spec, count)| {
        [
            cell(&host.name),
            styled(
                crate::render::host_state(host),
                if host.state == HostState::Up { GOOD } else { BUSY },
            ),
            cell(word(&host.role)),
            cell(listed(&host.addresses)),
            cell(count),
            cell(pairs(&spec.location)),
            cell(pairs(&spec.labels)),
        ]
    });
    let headings = ["HOST", "STATE", "ROLE", "ADDRESS", "INSTANCES", "LOCATION", "LABELS"];
    session.out.show(&values.collect::<Vec<_>>(), || table(headings, rows));
    Ok(())
}

fn pairs(labels: &Labels) -> String {
    let pair = |(key, value): (&String, &String)| {
        if value.is_empty() { key.clone() } else { format!("{key}={value}") }
    };
    labels.iter().map(pair).collect::<Vec<_>>().join(", ")
}
