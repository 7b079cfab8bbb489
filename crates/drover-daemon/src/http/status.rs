//! `status`, with the parts of it that the controller must not wait for.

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
use super::request::Asked;
use super::{App, local};
use crate::errors::no_store;
use crate::local::relay;
use drover_core::schedule::survival;

/// How long an answer waits for a fresh check before it gives the last one.
const PATIENCE: Duration = Duration::from_millis(500);

/// The services that the controller looks at in one turn.
const SLICE: usize = 500;

type Stamp = (Revision, Vec<(HostName, HostState)>);

/// The last check of losing each host. It is repeated on demand, and only after a change.
#[derive(Default)]
pub struct Rehearsals {
    running: Mutex<()>,
    last: watch::Sender<Option<(Stamp, Arc<Survival>)>>,
}

async fn rehearse(app: Arc<App>) -> Option<()> {
    let _alone = app.rehearsals.running.lock().await;
    let known = app.rehearsals.last.borrow().as_ref().map(|(stamp, _)| stamp.clone());
    let changed = move |cluster: &Inspector<'_>| {
        Some(cluster.stamp())
            .filter(|now| Some(now) != known.as_ref())
            .map(|now| (now, cluster.books()))
    };
    if let Some((stamp, books)) = app.local.inspected(changed).await.ok()?? {
        let check = move || {
            survival::check(&books, "host", Limit { work: u64::MAX, stop: None, threads: 1 })
        };
        let survival = tokio::task::spawn_blocking(check).await.ok()?.ok()?;
        app.rehearsals.last.send_replace(Some((stamp, survival.into())));
    }
    Some(())
}

pub(super) async fn missing_agents(app: &App) -> Result<BTreeSet<String>, Error> {
    let agents = |cluster: &Inspector<'_>| -> BTreeSet<String> {
        cluster.specs().fence_devices().map(|device| device.agent.clone()).collect()
    };
    let mut missing = app.local.inspected(agents).await?.unwrap_or_default();
    missing.retain(|agent| !drover_host::is_installed(agent));
    Ok(missing)
}

/// As this control host sees it.
pub(super) async fn own_status(app: &Arc<App>, within: &Within) -> Result<Option<Status>, Error> {
    let outlook = Arc::new(outlook(app).await?);
    let known = outlook.clone();
    let outline = move |it: &Inspector<'_>| (it.outline_with(&known), it.service_names());
    let Some((mut status, names)) = app.local.inspected(outline).await? else { return Ok(None) };
    let names: Vec<_> = names.into_iter().filter(|it| within.has_service(it)).collect();
    for slice in names.chunks(SLICE).map(<[_]>::to_vec) {
        let outlook = outlook.clone();
        let services = app.local.inspected(move |it| it.services_with(&slice, &outlook)).await?;
        status.services.extend(services.ok_or_else(no_store)?);
    }
    status.warnings.extend(app.backup_trouble.borrow().clone());
    status.warnings.extend(app.local.core.look(|node, _| node.dismissal()).await?);
    if within.namespace.is_some() {
        status.warnings.clear();

        status.freezes.retain(|it| it.scope.service().is_none_or(|it| within.has_service(it)));
    }
    Ok(Some(status))
}

async fn outlook(app: &Arc<App>) -> Result<Outlook, Error> {
    // A check that takes long goes on without this request, and no second one queues behind it.
    let is_idle = app.rehearsals.running.try_lock().is_ok();
    let stamp = app.local.inspected(|cluster| cluster.stamp()).await?;
    match is_idle {
        true => drop(tokio::time::timeout(PATIENCE, tokio::spawn(rehearse(app.clone()))).await),
        false => drop(tokio::time::timeout(PATIENCE, app.rehearsals.running.lock()).await),
    }
    let missing_agents = missing_agents(app).await?;
    // A check of a later revision than the request met is as good.
    let is_current = |checked: &Stamp| {
        stamp.as_ref().is_some_and(|asked| asked == checked || asked.0 < checked.0)
    };
    let survival = app
        .rehearsals
        .last
        .borrow()
        .as_ref()
        .map(|(checked, last)| (last.clone(), is_current(checked)));
    Ok(Outlook { survival, missing_agents })
}

pub async fn status(asked: Asked) -> Reply {
    let within: Within = asked.query()?;
    let may_fall_back = asked.hops == 0 && within.namespace.is_none();
    match asked.app.local.ask_leader(&asked.as_call(), asked.hops, relay::LOOKING).await {
        Some(Err(_)) if may_fall_back => return local::status(State(asked.app)).await,
        Some(answer) => return Ok(answer?.into()),
        None => {}
    }
    match own_status(&asked.app, &within).await? {
        Some(status) => reply(&status),
        None if may_fall_back => local::status(State(asked.app)).await,
        None => Err(no_store().into()),
    }
}
