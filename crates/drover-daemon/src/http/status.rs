//! Serves `status`, keeping its slow parts from holding up the controller.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::State;
use drover_api::{Brevity, Within};
use drover_core::schedule::{Survival, survival};
use drover_core::{Census, ClusterView, Inspector, Outlook, Revision};
use drover_model::{Error, HostName, HostState, ServiceName, ServiceStatus, Status};
use drover_place::Limit;
use serde::{Serialize, Serializer};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::reply::{Reply, reply};
use super::request::RequestContext;
use super::{Api, local};
use crate::errors::{OrCannot, no_store};
use crate::local::relay;

/// For how long after a check has begun an answer waits for it, before it gives the last one.
const PATIENCE: Duration = Duration::from_millis(500);
const BATCH: usize = 1000;

type Stamp = (Revision, Vec<(HostName, HostState)>);

/// The last survival check, which simulates the loss of each host. It is repeated on demand, and
/// only after a change.
#[derive(Default)]
pub struct SurvivalChecks {
    /// When the latest check began, and a channel that closes when it ends.
    running: Mutex<Option<(Instant, watch::Receiver<()>)>>,
    last: Mutex<Option<(Stamp, Arc<Survival>)>>,
}

impl SurvivalChecks {
    fn last(&self) -> Option<(Stamp, Arc<Survival>)> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Starts a check unless one is under way, and waits a while for it. One that takes longer goes on.
async fn check_survival(api: &Arc<Api>) {
    let (began, mut ended) = {
        let checks = &api.survival_checks;
        let mut running = checks.running.lock().unwrap_or_else(PoisonError::into_inner);
        running.take_if(|(_, ended)| ended.has_changed().is_err());
        let start = || {
            let (under_way, ended) = watch::channel(());
            let api = api.clone();
            tokio::spawn(async move {
                let check = |cluster: &Inspector<'_>| {
                    let limit = Limit { work: u64::MAX, stop: None, threads: 1 };
                    let survival = survival::check(&cluster.allocations(), "host", limit).ok()?;
                    Some((cluster.stamp(), Arc::new(survival)))
                };
                if let Ok(Some(checked @ Some(_))) = api.local.inspected(check).await {
                    let last = api.survival_checks.last.lock();
                    *last.unwrap_or_else(PoisonError::into_inner) = checked;
                }
                drop(under_way);
            });
            (Instant::now(), ended)
        };
        running.get_or_insert_with(start).clone()
    };
    _ = tokio::time::timeout_at(began + PATIENCE, ended.changed()).await;
}

pub async fn missing_agents(api: &Api) -> Result<BTreeSet<String>, Error> {
    Ok(api.local.inspected(missing_agents_of).await?.unwrap_or_default())
}

fn missing_agents_of(cluster: &Inspector<'_>) -> BTreeSet<String> {
    let agents = cluster.fence_agents().iter();
    agents.filter(|agent| !drover_host::is_installed(agent)).cloned().collect()
}

/// The warnings that only this daemon knows of, and whether its host has been removed.
pub async fn own_warnings(api: &Api) -> Result<(Vec<String>, bool), Error> {
    let dismissal = api.local.core.query(|node, _| node.dismissal()).await?;
    let is_removed = dismissal.is_some();
    let backup_trouble = api.backup_trouble.borrow().clone();
    let warnings = backup_trouble.into_iter().chain(api.directory.troubles()).chain(dismissal);
    Ok((warnings.collect(), is_removed))
}

/// The cluster's status as this control host sees it.
pub async fn own_status(api: &Arc<Api>) -> Result<Option<Status>, Error> {
    let Some((status, services)) = outline(api, &Within::default()).await? else { return Ok(None) };
    let whole = move || status.with_services(services.batches().flatten().collect());
    spawn_blocking(whole).await.map(Some).or_cannot("work out the status")
}

/// The status, and its services apart, which are judged only as they are read.
async fn outline(api: &Arc<Api>, within: &Within) -> Result<Option<(Status, Services)>, Error> {
    let outlook = outlook(api).await?;
    let chosen = within.clone();
    let outline = move |cluster: &Inspector<'_>| {
        let names = cluster.service_names().filter(|service| chosen.has_service(service));
        let status = cluster.outline_with(&outlook);
        (status, Services { view: cluster.to_view(), names: names.cloned().collect(), outlook })
    };
    let Some((mut status, services)) = api.local.inspected(outline).await? else { return Ok(None) };
    complete(api, within, &mut status).await?;
    Ok(Some((status, services)))
}

/// Serialises as a list of statuses, of which only one batch is in memory at a time.
struct Services {
    view: ClusterView,
    names: Vec<ServiceName>,
    outlook: Outlook,
}

impl Services {
    fn batches(&self) -> impl Iterator<Item = Vec<ServiceStatus>> {
        let judge = |names| self.view.inspect().services_with(names, &self.outlook);
        self.names.chunks(BATCH).map(judge)
    }
}

impl Serialize for Services {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.batches().flatten())
    }
}

async fn brief_status(api: &Api, within: &Within) -> Result<Option<Status>, Error> {
    let brief = |cluster: &Inspector<'_>| {
        cluster.brief_with(&Outlook { survival: None, missing_agents: missing_agents_of(cluster) })
    };
    let Some(mut status) = api.local.inspected(brief).await? else { return Ok(None) };
    complete(api, within, &mut status).await?;
    Ok(Some(status))
}

/// Adds this daemon's own warnings, and takes out what lies outside the caller's namespace.
pub async fn complete(api: &Api, within: &Within, status: &mut Status) -> Result<(), Error> {
    let (warnings, is_removed) = own_warnings(api).await?;
    status.warnings.extend(warnings);
    status.cluster.removed = is_removed;
    if within.namespace.is_some() {
        status.warnings.clear();

        status.freezes.retain(|frozen| {
            frozen.scope.service().is_none_or(|service| within.has_service(service))
        });
    }
    Ok(())
}

pub async fn outlook(api: &Arc<Api>) -> Result<Outlook, Error> {
    let facts = |cluster: &Inspector<'_>| (cluster.stamp(), missing_agents_of(cluster));
    let Some((stamp, missing_agents)) = api.local.inspected(facts).await? else {
        return Ok(Outlook::default());
    };
    if api.survival_checks.last().is_none_or(|(checked, _)| checked != stamp) {
        check_survival(api).await;
    }
    // A check of a later revision than the request saw is just as good.
    let is_current = |checked: &Stamp| stamp == *checked || stamp.0 < checked.0;
    let survival = api.survival_checks.last().map(|(checked, last)| (last, is_current(&checked)));
    Ok(Outlook { survival, missing_agents })
}

/// Runs a query with the totals of all services, which are first brought up to date.
pub async fn with_census<T: Send + 'static>(
    api: &Arc<Api>,
    query: impl FnOnce(&Inspector<'_>, &Outlook, &Census) -> T + Send + 'static,
) -> Result<T, Error> {
    let outlook = outlook(api).await?;
    // The lock is taken first, so that the census sees the cluster's states in order.
    let mut census = api.census.clone().lock_owned().await;
    let count = move |cluster: &Inspector<'_>| {
        census.refresh(cluster, &outlook);
        query(cluster, &outlook, &census)
    };
    api.local.inspected(count).await?.ok_or_else(no_store)
}

pub async fn status(request: RequestContext) -> Reply {
    let within: Within = request.query()?;
    let may_fall_back = request.hops == 0 && within.namespace.is_none();
    match request.api.local.ask_leader(&request.as_call(), request.hops, relay::LOOKING).await {
        Some(Err(_)) if may_fall_back => return local::status(State(request.api)).await,
        Some(answer) => return Ok(answer?.into()),
        None => {}
    }
    let answer = match request.query()? {
        Brevity { brief: true } => brief_status(&request.api, &within).await?.as_ref().map(reply),
        Brevity { brief: false } => match outline(&request.api, &within).await? {
            Some((status, services)) => {
                let write = move || reply(&status.with_services(services));
                Some(spawn_blocking(write).await.or_cannot("work out the status")?)
            }
            None => None,
        },
    };
    match answer {
        Some(answer) => answer,
        None if may_fall_back => local::status(State(request.api)).await,
        None => Err(no_store().into()),
    }
}
