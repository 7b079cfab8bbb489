//! Gathers from the hosts what their instances use, and how their scheduled runs went.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_api::{Call, Gathered, HostQuery, RUNS, RunQuery, USAGE, UsageQuery, Within};
use drover_core::Inspector;
use drover_model::{Error, HostName, ScheduledRun, ServiceName, Usage};

use super::Api;
use super::fan_out::fan_out;
use super::reply::{Reply, reply};
use super::request::RequestContext;
use crate::errors::{OrCannot, no_store};
use crate::local::LOOKING;

async fn own_usage(api: &Api, service: Option<ServiceName>) -> Result<Gathered<Usage>, Error> {
    // A host whose processes hang must not gather a thread for each scrape.
    let turn = api.measuring.clone().lock_owned().await;
    let tasks = api.local.core.query(move |node, _| node.checks_of(service.as_ref())).await?;
    let drivers = api.local.drivers.clone();
    let measured = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        drivers.usage(&tasks)
    });
    let value = measured.await.or_cannot("measure")?.or_cannot("read the process table")?;
    Ok(Gathered { value, unreached: Vec::new() })
}

fn merged<T>(answers: Vec<(HostName, Option<Gathered<T>>)>) -> Gathered<T> {
    let mut unreached = BTreeSet::new();
    let mut value = Vec::new();
    for (host, answer) in answers {
        match answer {
            Some(answer) => value.extend(answer.value),
            None => _ = unreached.insert(host),
        }
    }
    Gathered { value, unreached: unreached.into_iter().collect() }
}

impl RequestContext {
    async fn usage_on(
        &self,
        host: &HostName,
        service: Option<ServiceName>,
    ) -> Result<Gathered<Usage>, Error> {
        let call =
            Call::get(USAGE, &UsageQuery { service: service.clone(), host: Some(host.clone()) });
        self.ask_host(host, &call, LOOKING, own_usage(&self.api, service)).await
    }

    /// Has the leader gather it, since an agent does not know the hosts.
    pub(super) async fn all_usage(
        &self,
        service: Option<ServiceName>,
    ) -> Result<Gathered<Usage>, Error> {
        let call = Call::get(USAGE, &UsageQuery { service: service.clone(), host: None });
        match self.clone().pass_to_leader(&call).await {
            Some(answer) => answer,
            None => self.as_own().gather_usage(service, LOOKING).await,
        }
    }

    /// Asks each host that is up and runs the service, or any service, and waits so long for each.
    pub(super) async fn gather_usage(
        &self,
        service: Option<ServiceName>,
        limit: Duration,
    ) -> Result<Gathered<Usage>, Error> {
        let only = service.clone();
        let hosts = move |cluster: &Inspector<'_>| {
            let status = only.as_ref().map(|name| cluster.service(name)).transpose()?;
            let runs_it = |host: &HostName| {
                status.iter().all(|status| {
                    status.instances.iter().any(|instance| instance.host.as_ref() == Some(host))
                })
            };
            let hosts = cluster.busy_hosts().filter(|(host, _)| runs_it(host));
            Ok::<_, Error>(Vec::from_iter(hosts.map(|(host, is_up)| (host.clone(), is_up))))
        };
        let hosts = self.api.local.inspected(hosts).await?.ok_or_else(no_store)??;
        let service = &service;
        let ask = |(host, is_up): (HostName, bool)| async move {
            let ask = || tokio::time::timeout(limit, self.usage_on(&host, service.clone()));
            let answer = if is_up { ask().await.ok().and_then(Result::ok) } else { None };
            (host, answer)
        };
        let mut all = merged(fan_out(hosts.into_iter().map(ask).collect()).await);
        all.value.sort_by_cached_key(|usage| {
            (usage.service.clone(), usage.instance, usage.host.clone())
        });
        Ok(all)
    }

    async fn runs_on(
        &self,
        host: &HostName,
        service: &ServiceName,
        number: u32,
    ) -> Result<Gathered<ScheduledRun>, Error> {
        let query =
            RunQuery { service: service.clone(), host: Some(host.clone()), number: Some(number) };
        let own = async {
            let drivers = self.api.local.drivers.clone();
            let instance = self.api.local.instance_on_host(service, number).await?;
            let runs = tokio::task::spawn_blocking(move || drivers.runs(&instance));
            Ok(Gathered { value: runs.await.or_cannot("read the runs")?, unreached: Vec::new() })
        };
        self.ask_host(host, &Call::get(RUNS, &query), LOOKING, own).await
    }
}

pub async fn usage(request: RequestContext) -> Reply {
    let (UsageQuery { mut service, host }, within): (_, Within) =
        (request.query()?, request.query()?);
    // An error would tell of the services of other namespaces.
    if service.take_if(|service| !within.has_service(service)).is_some() {
        return reply(&Gathered::<Usage> { value: Vec::new(), unreached: Vec::new() });
    }
    let mut all = match host {
        Some(host) => request.usage_on(&host, service).await?,
        None => request.all_usage(service).await?,
    };
    all.value.retain(|usage| within.has_service(&usage.service));
    reply(&all)
}

pub async fn memory(request: RequestContext) -> Reply {
    let HostQuery { host } = request.query()?;
    let mut bytes = BTreeMap::<ServiceName, u64>::new();
    for usage in request.usage_on(&host, None).await?.value {
        *bytes.entry(usage.service).or_default() += usage.memory_bytes;
    }
    reply(&bytes)
}

pub async fn runs(mut request: RequestContext) -> Reply {
    let RunQuery { service, host, number } = request.query()?;
    if let Some(host) = host {
        return reply(&request.runs_on(&host, &service, number.unwrap_or(0)).await?);
    } else if let Some(answer) =
        request.pass_to_leader::<Gathered<ScheduledRun>>(&request.as_call()).await
    {
        return reply(&answer?);
    }
    let name = service.clone();
    let places = move |cluster: &Inspector<'_>| {
        let absent: BTreeSet<_> = cluster.absent_hosts().map(|(host, ..)| host).collect();
        let mut places = Vec::new();
        for instance in cluster.service(&name)?.instances {
            let hosts = instance.host.into_iter().chain(instance.earlier_hosts);
            places.extend(hosts.map(|host| (!absent.contains(&host), host, instance.number)));
        }
        Ok::<_, Error>(places)
    };
    let places = request.api.local.inspected(places).await?.ok_or_else(no_store)??;
    let (request, service) = (&request, &service);
    let ask = |(is_up, host, number): (bool, HostName, u32)| async move {
        let answer = if is_up { request.runs_on(&host, service, number).await.ok() } else { None };
        (host, answer)
    };
    let mut all = merged(fan_out(places.into_iter().map(ask).collect()).await);
    all.value.sort_by_key(|run| run.began);
    reply(&all)
}
