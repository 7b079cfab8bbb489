//! Summaries of the status that stay small, and quick, in a large cluster.

use std::collections::BTreeMap;

use drover_api::{HostOverview, Listed, Overview, Page, Within};
use drover_core::schedule::rebalance;
use drover_core::{Census, Inspector, Outlook, Totals};
use drover_model::{HostName, ServiceName, ServiceStatus, Status, word};

use super::reply::{Reply, reply};
use super::request::RequestContext;
use super::status;
use crate::errors::no_store;
use crate::local::relay;

/// The most troubled services, and the most exposed ones, that an overview lists.
const SHOWN: usize = 50;

pub async fn services(request: RequestContext) -> Reply {
    let (within, page): (Within, Page) = (request.query()?, request.query()?);
    if let Some(answer) =
        request.api.local.ask_leader(&request.as_call(), request.hops, relay::LOOKING).await
    {
        return Ok(answer?.into());
    }
    let outlook = status::outlook(&request.api).await?;
    let list = move |cluster: &Inspector<'_>| reply(&page_of(cluster, &outlook, &within, &page));
    request.api.local.inspected(list).await?.ok_or_else(no_store)?
}

/// Judges only the services on the page, unless a search needs the state of each.
fn page_of(
    cluster: &Inspector<'_>,
    outlook: &Outlook,
    within: &Within,
    page: &Page,
) -> Listed<ServiceStatus> {
    let stale = cluster.is_stale();
    let names = || cluster.service_names().filter(|service| within.has_service(service));
    if page.search.is_some() {
        let all = cluster.services_with(&Vec::from_iter(names().cloned()), outlook);
        return page.of(stale, all, searched_words);
    }
    let total = if within.namespace.is_none() { cluster.service_count() } else { names().count() };
    let shown = names().skip(page.skipped(total)).take(page.limit.unwrap_or(usize::MAX));
    Listed { stale, total, value: cluster.services_with(&Vec::from_iter(shown.cloned()), outlook) }
}

fn searched_words(service: &ServiceStatus) -> String {
    let hosts = service.instances.iter().flat_map(|instance| &instance.host);
    let hosts: String = hosts.map(|host| format!("@{host} ")).collect();
    format!("{} {} {hosts}", service.name, word(&service.state))
}

pub async fn overview(request: RequestContext) -> Reply {
    let within: Within = request.query()?;
    if let Some(answer) =
        request.api.local.ask_leader(&request.as_call(), request.hops, relay::LOOKING).await
    {
        return Ok(answer?.into());
    }
    let chosen = within.clone();
    let sum_up = move |cluster: &Inspector<'_>, outlook: &Outlook, census: &Census| {
        let of_namespace = chosen.namespace.is_some().then(|| {
            let names = cluster.service_names().filter(|service| chosen.has_service(service));
            Totals::of(&cluster.services_with(&Vec::from_iter(names.cloned()), outlook))
        });
        let mut outline = cluster.outline_with(outlook);
        let overview = summary(
            cluster,
            outlook,
            of_namespace.as_ref().unwrap_or(&census.totals),
            &mut outline,
        );
        (overview, outline)
    };
    let (overview, mut outline) = status::with_census(&request.api, sum_up).await?;
    status::complete(&request.api, &within, &mut outline).await?;
    reply(&Overview { warnings: outline.warnings, freezes: outline.freezes, ..overview })
}

/// The overview without its warnings and freezes. It takes the hosts out of `outline`.
fn summary(
    cluster: &Inspector<'_>,
    outlook: &Outlook,
    totals: &Totals,
    outline: &mut Status,
) -> Overview {
    let stale = outline.stale;
    let specs = cluster.specs();
    let hosts = std::mem::take(&mut outline.hosts).into_iter();
    let mut members: BTreeMap<_, _> = hosts.map(|host| (host.name.clone(), host)).collect();
    let host = |(name, instances, load): (&HostName, _, _)| {
        let spec = specs.hosts.get(name);
        HostOverview {
            name: name.clone(),
            status: members.remove(name),
            location: spec.map(|host| host.location.clone()).unwrap_or_default(),
            labels: spec.map(|host| host.labels.clone()).unwrap_or_default(),
            instances,
            load,
        }
    };
    let first = |names: &mut dyn ExactSizeIterator<Item = &ServiceName>| Listed {
        stale,
        total: names.len(),
        value: cluster.services_with(&Vec::from_iter(names.take(SHOWN).cloned()), outlook),
    };
    let allocations = cluster.allocations();
    Overview {
        name: specs.cluster.name.clone(),
        hosts: rebalance::usage(&allocations).map(host).collect(),
        troubled: first(&mut totals.troubled.keys()),
        exposed: first(&mut totals.exposed.iter()),
        protected: totals.protected,
        services: totals.services.clone(),
        leader: outline.cluster.leader.clone(),
        stale,
        warnings: Vec::new(),
        freezes: Vec::new(),
    }
}
