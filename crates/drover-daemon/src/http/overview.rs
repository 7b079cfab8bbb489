//! Summaries of the status that stay small in a large cluster.

use std::collections::BTreeMap;

use drover_api::{HostOverview, Overview, Page, Within};
use drover_core::Inspector;
use drover_model::{HostName, ServiceStatus, Status, word};

use super::reply::{Reply, reply};
use super::request::RequestContext;
use super::status;
use crate::errors::{OrCannot, no_store};
use crate::local::relay;
use drover_core::schedule::rebalance;

const SHOWN: Page = Page { search: None, offset: None, limit: Some(50) };

pub fn is_troubled(service: &ServiceStatus) -> bool {
    service.summary.trouble.is_some()
}

pub fn is_exposed(service: &ServiceStatus) -> bool {
    service.is_protected() == Some(false)
}

pub async fn services(request: RequestContext) -> Reply {
    let (within, page): (Within, Page) = (request.query()?, request.query()?);
    if let Some(answer) =
        request.api.local.ask_leader(&request.as_call(), request.hops, relay::LOOKING).await
    {
        return Ok(answer?.into());
    }
    let status = status::own_status(&request.api, &within).await?.ok_or_else(no_store)?;
    let words = |service: &ServiceStatus| {
        let hosts: String = service
            .instances
            .iter()
            .flat_map(|instance| &instance.host)
            .map(|host| format!("@{host} "))
            .collect();
        format!("{} {} {hosts}", service.name, word(&service.state))
    };
    reply(&page.of(status.stale, status.services, words))
}

pub async fn overview(request: RequestContext) -> Reply {
    let within: Within = request.query()?;
    if let Some(answer) =
        request.api.local.ask_leader(&request.as_call(), request.hops, relay::LOOKING).await
    {
        return Ok(answer?.into());
    }
    let Status { cluster, stale, hosts, services, warnings, freezes } =
        status::own_status(&request.api, &within).await?.ok_or_else(no_store)?;
    let allocations = request
        .api
        .local
        .inspected(|cluster: &Inspector<'_>| cluster.allocations())
        .await?
        .ok_or_else(no_store)?;
    let summarise = move || {
        let mut members: BTreeMap<_, _> =
            hosts.into_iter().map(|host| (host.name.clone(), host)).collect();
        let host = |(name, instances, load): (&HostName, _, _)| {
            let spec = allocations.specs().hosts.get(name);
            let (location, labels) =
                spec.map(|host| (host.location.clone(), host.labels.clone())).unwrap_or_default();
            HostOverview {
                name: name.clone(),
                status: members.remove(name),
                location,
                labels,
                instances,
                load,
            }
        };
        let mut counts = BTreeMap::new();
        services.iter().for_each(|service| *counts.entry(service.state).or_default() += 1);
        let first = |fits: fn(&ServiceStatus) -> bool| {
            SHOWN.of(
                stale,
                services.iter().filter(|service| fits(service)).cloned().collect(),
                |_| String::new(),
            )
        };
        reply(&Overview {
            name: allocations.specs().cluster.name.clone(),
            hosts: rebalance::usage(&allocations).map(host).collect(),
            troubled: first(is_troubled),
            exposed: first(is_exposed),
            protected: services
                .iter()
                .filter(|service| service.is_protected() == Some(true))
                .count(),
            services: counts,
            leader: cluster.leader,
            stale,
            warnings,
            freezes,
        })
    };
    tokio::task::spawn_blocking(summarise).await.or_cannot("sum up the status")?
}
