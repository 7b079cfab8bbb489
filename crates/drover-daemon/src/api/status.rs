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

use super::{App, Asked, Reply, local, no_store, relay, reply};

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

impl App {
    pub(super) async fn inspected<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Inspector<'_>) -> T + Send + 'static,
    ) -> Result<Option<T>, Error> {
        self.core.look(|node, now| node.inspect(now).as_ref().map(look)).await
    }

    async fn rehearse(self: Arc<Self>) -> Option<()> {
        let _alone = self.rehearsals.running.lock().await;
        let known = self.rehearsals.last.borrow().as_ref().map(|(stamp, _)| stamp.clone());
        let changed = move |cluster: &Inspector<'_>| {
            Some(cluster.stamp())
                .filter(|now| Some(now) != known.as_ref())
                .map(|now| (now, cluster.books()))
        };
        if let Some((stamp, books)) = self.inspected(changed).await.ok()?? {
            let check =
                move || books.survival("host", Limit { work: u64::MAX, stop: None, threads: 1 });
            let survival = tokio::task::spawn_blocking(check).await.ok()?.ok()?;
            self.rehearsals.last.send_replace(Some((stamp, survival.into())));
        }
        Some(())
    }

    pub(super) async fn missing_agents(&self) -> Result<BTreeSet<String>, Error> {
        let agents = |cluster: &Inspector<'_>| -> BTreeSet<String> {
            cluster.specs().fence_devices().map(|device| device.agent.clone()).collect()
        };
        let mut missing = self.inspected(agents).await?.unwrap_or_default();
        missing.retain(|agent| !drover_host::is_installed(agent));
        Ok(missing)
    }

    /// As this control host sees it.
    pub(super) async fn own_status(
        self: &Arc<Self>,
        within: &Within,
    ) -> Result<Option<Status>, Error> {
        let outlook = Arc::new(self.outlook().await?);
        let known = outlook.clone();
        let outline = move |it: &Inspector<'_>| (it.outline_with(&known), it.service_names());
        let Some((mut status, names)) = self.inspected(outline).await? else { return Ok(None) };
        let names: Vec<_> = names.into_iter().filter(|it| within.has_service(it)).collect();
        for slice in names.chunks(SLICE).map(<[_]>::to_vec) {
            let outlook = outlook.clone();
            let services = self.inspected(move |it| it.services_with(&slice, &outlook)).await?;
            status.services.extend(services.ok_or_else(no_store)?);
        }
        status.warnings.extend(self.backup_trouble.borrow().clone());
        status.warnings.extend(self.core.look(|node, _| node.dismissal()).await?);
        if within.namespace.is_some() {
            status.warnings.clear();

            status.freezes.retain(|it| it.scope.service().is_none_or(|it| within.has_service(it)));
        }
        Ok(Some(status))
    }

    async fn outlook(self: &Arc<Self>) -> Result<Outlook, Error> {
        // A check that takes long goes on without this request, and no second one queues behind it.
        let is_idle = self.rehearsals.running.try_lock().is_ok();
        let stamp = self.inspected(|cluster| cluster.stamp()).await?;
        match is_idle {
            true => {
                drop(tokio::time::timeout(PATIENCE, tokio::spawn(self.clone().rehearse())).await)
            }
            false => drop(tokio::time::timeout(PATIENCE, self.rehearsals.running.lock()).await),
        }
        let missing_agents = self.missing_agents().await?;
        // A check of a later revision than the request met is as good.
        let is_current = |checked: &Stamp| {
            stamp.as_ref().is_some_and(|asked| asked == checked || asked.0 < checked.0)
        };
        let survival = self
            .rehearsals
            .last
            .borrow()
            .as_ref()
            .map(|(checked, last)| (last.clone(), is_current(checked)));
        Ok(Outlook { survival, missing_agents })
    }
}

pub async fn status(asked: Asked) -> Reply {
    let within: Within = asked.query()?;
    let may_fall_back = asked.hops == 0 && within.namespace.is_none();
    match asked.app.ask_leader(&asked.as_call(), asked.hops, relay::LOOKING).await {
        Some(Err(_)) if may_fall_back => return local::status(State(asked.app)).await,
        Some(answer) => return Ok(answer?.into()),
        None => {}
    }
    match asked.app.own_status(&within).await? {
        Some(status) => reply(&status),
        None if may_fall_back => local::status(State(asked.app)).await,
        None => Err(no_store().into()),
    }
}
