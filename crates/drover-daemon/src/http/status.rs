//! Serves `status`, keeping its slow parts from holding up the controller.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use drover_api::Within;
use drover_core::schedule::Survival;
use drover_core::{Inspector, Outlook, Revision};
use drover_model::{Error, HostName, HostState, Status};
use drover_place::Limit;
use tokio::sync::{Mutex, watch};

use super::reply::{Reply, reply};
use super::request::RequestContext;
use super::{Api, local};
use crate::errors::no_store;
use crate::local::relay;
use drover_core::schedule::survival;

/// How long an answer waits for a fresh check before it gives the last one.
const PATIENCE: Duration = Duration::from_millis(500);

/// The services that the controller looks at in one turn.
const SLICE: usize = 500;

type Stamp = (Revision, Vec<(HostName, HostState)>);

/// The last survival check, which simulates the loss of each host. It is repeated on demand, and
/// only after a change.
#[derive(Default)]
pub struct SurvivalChecks {
    running: Mutex<()>,
    last: watch::Sender<Option<(Stamp, Arc<Survival>)>>,
}

async fn check_survival(api: Arc<Api>) -> Option<()> {
    let _alone = api.survival_checks.running.lock().await;
    let known = api.survival_checks.last.borrow().as_ref().map(|(stamp, _)| stamp.clone());
    let changed = move |cluster: &Inspector<'_>| {
        Some(cluster.stamp())
            .filter(|now| Some(now) != known.as_ref())
            .map(|now| (now, cluster.allocations()))
    };
    if let Some((stamp, allocations)) = api.local.inspected(changed).await.ok()?? {
        let check = move || {
            survival::check(&allocations, "host", Limit { work: u64::MAX, stop: None, threads: 1 })
        };
        let survival = tokio::task::spawn_blocking(check).await.ok()?.ok()?;
        api.survival_checks.last.send_replace(Some((stamp, survival.into())));
    }
    Some(())
}

pub async fn missing_agents(api: &Api) -> Result<BTreeSet<String>, Error> {
    let agents = |cluster: &Inspector<'_>| -> BTreeSet<String> {
        cluster.specs().fence_devices().map(|device| device.agent.clone()).collect()
    };
    let mut missing = api.local.inspected(agents).await?.unwrap_or_default();
    missing.retain(|agent| !drover_host::is_installed(agent));
    Ok(missing)
}

/// The cluster's status as this control host sees it.
pub async fn own_status(api: &Arc<Api>, within: &Within) -> Result<Option<Status>, Error> {
    let outlook = Arc::new(outlook(api).await?);
    let known = outlook.clone();
    let outline =
        move |cluster: &Inspector<'_>| (cluster.outline_with(&known), cluster.service_names());
    let Some((mut status, names)) = api.local.inspected(outline).await? else { return Ok(None) };
    let names: Vec<_> = names.into_iter().filter(|service| within.has_service(service)).collect();
    for slice in names.chunks(SLICE).map(<[_]>::to_vec) {
        let outlook = outlook.clone();
        let services =
            api.local.inspected(move |cluster| cluster.services_with(&slice, &outlook)).await?;
        status.services.extend(services.ok_or_else(no_store)?);
    }
    status.warnings.extend(api.backup_trouble.borrow().clone());
    let dismissal = api.local.core.query(|node, _| node.dismissal()).await?;
    status.cluster.removed = dismissal.is_some();
    status.warnings.extend(dismissal);
    if within.namespace.is_some() {
        status.warnings.clear();

        status.freezes.retain(|frozen| {
            frozen.scope.service().is_none_or(|service| within.has_service(service))
        });
    }
    Ok(Some(status))
}

async fn outlook(api: &Arc<Api>) -> Result<Outlook, Error> {
    // A check that takes long goes on without this request, and no second one queues behind it.
    let is_idle = api.survival_checks.running.try_lock().is_ok();
    let stamp = api.local.inspected(|cluster| cluster.stamp()).await?;
    if is_idle {
        drop(tokio::time::timeout(PATIENCE, tokio::spawn(check_survival(api.clone()))).await)
    } else {
        drop(tokio::time::timeout(PATIENCE, api.survival_checks.running.lock()).await)
    }
    let missing_agents = missing_agents(api).await?;
    // A check of a later revision than the request saw is just as good.
    let is_current = |checked: &Stamp| {
        stamp.as_ref().is_some_and(|request| request == checked || request.0 < checked.0)
    };
    let survival = api
        .survival_checks
        .last
        .borrow()
        .as_ref()
        .map(|(checked, last)| (last.clone(), is_current(checked)));
    Ok(Outlook { survival, missing_agents })
}

pub async fn status(request: RequestContext) -> Reply {
    let within: Within = request.query()?;
    let may_fall_back = request.hops == 0 && within.namespace.is_none();
    match request.api.local.ask_leader(&request.as_call(), request.hops, relay::LOOKING).await {
        Some(Err(_)) if may_fall_back => return local::status(State(request.api)).await,
        Some(answer) => return Ok(answer?.into()),
        None => {}
    }
    match own_status(&request.api, &within).await? {
        Some(status) => reply(&status),
        None if may_fall_back => local::status(State(request.api)).await,
        None => Err(no_store().into()),
    }
}
