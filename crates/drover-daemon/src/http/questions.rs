//! Slow queries (`what-if`, `check` and `rebalance`) and Ceph requests. Slow queries run one at a
//! time, away from the core's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use drover_api::{CheckQuery, Client, RebalanceQuery, Suppose};
use drover_ceph::{Drover, Request};
use drover_core::Inspector;
use drover_model::{Error, ErrorKind};
use drover_place::Limit;
use drover_sim::{Subject, Supposition};
use serde::Serialize;

use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::errors::{OrCannot, no_store};
use crate::local::relay;
use drover_core::schedule::rebalance;
use drover_core::schedule::survival;

const TIME_LIMIT: Duration = Duration::from_secs(10);

impl RequestContext {
    async fn run_query<T: Serialize>(
        &self,
        work: impl FnOnce(Vec<(drover_core::Key, drover_core::Record)>, Limit<'_>) -> Result<T, Error>
        + Send
        + 'static,
    ) -> Reply {
        if !self.api.local.votes() {
            return Err(ErrorKind::Refused.because("only control hosts answer that").into());
        }
        let turn = self.api.slow_query.clone().lock_owned().await;
        let records = self
            .api
            .local
            .inspected(|cluster: &Inspector<'_>| cluster.snapshot())
            .await?
            .ok_or_else(no_store)?;
        let time_is_up = Arc::new(AtomicBool::new(false));
        let alarm = time_is_up.clone();
        tokio::spawn(async move {
            tokio::time::sleep(TIME_LIMIT).await;
            alarm.store(true, Ordering::Relaxed);
        });
        let answer = move || {
            let _turn = turn;
            reply(&work(records, Limit { work: u64::MAX, stop: Some(&time_is_up), threads: 1 })?)
        };
        tokio::task::spawn_blocking(answer).await.or_cannot("work it out")?
    }

    async fn with_ceph<T: Serialize>(
        &self,
        work: impl FnOnce(&Drover) -> Result<T, Error> + Send + 'static,
    ) -> Reply {
        let client = Client::local(self.api.local.state_dir.dir.clone());
        let host = Some(self.api.local.host.peer.name.clone());
        let drover = Drover { client, runtime: tokio::runtime::Handle::current(), host };
        tokio::task::spawn_blocking(move || reply(&work(&drover)?)).await.or_cannot("ask Ceph")?
    }
}

pub async fn what_if(request: RequestContext, body: Body) -> Reply {
    let Suppose { lose, cut, fail } = parse(body)?;
    request.tell(String::new());
    let suppositions = Supposition::all(&lose, &cut, fail)?;
    request
        .run_query(|records, _| drover_sim::what_if(Subject::Cluster(records), suppositions))
        .await
}

pub async fn check(request: RequestContext) -> Reply {
    check_survival(&request, request.query()?).await
}

pub async fn check_survival(request: &RequestContext, query: CheckQuery) -> Reply {
    if !request.api.local.votes() {
        let call = drover_api::Call::get(drover_api::CHECK, &query);
        let answer = request.api.local.ask_controls(&call, relay::CHANGING).await;
        return Ok(answer.ok_or_else(no_store)??.into());
    }
    let CheckQuery { lose } = query;
    request
        .run_query(move |records, limit| {
            survival::check(
                &drover_core::allocations_in(records),
                lose.as_deref().unwrap_or("host"),
                limit,
            )
        })
        .await
}

pub async fn rebalance(request: RequestContext) -> Reply {
    let RebalanceQuery { max_moves } = request.query()?;
    request
        .run_query(move |records, limit| {
            rebalance::plan(
                &mut drover_core::allocations_in(records),
                max_moves.unwrap_or(100),
                limit,
            )
        })
        .await
}

pub async fn ceph(request: RequestContext, body: Body) -> Reply {
    let json: serde_json::Value = parse(body)?;
    request.tell(format!(
        "ceph {}",
        drover_model::listed(json.as_object().into_iter().flat_map(|map| map.keys()))
    ));
    let command: Request =
        serde_json::from_value(json).map_err(|error| ErrorKind::BadInput.because(error))?;
    request.with_ceph(|drover| command.serve(drover)).await
}

/// Serves Ceph's status through a host with a mon, as only those have a key to ask Ceph with.
pub async fn ceph_status(request: RequestContext) -> Reply {
    let hosts: Vec<_> = drover_api::decode(&request.with_ceph(drover_ceph::mon_hosts).await?.0)?;
    for host in hosts.iter().filter(|_| request.hops == 0) {
        match request.elsewhere(host, &request.as_call(), relay::LOOKING * 6).await {
            Some(Ok(answer)) => return Ok(answer.into()),
            Some(Err(_)) => {}
            None => break,
        }
    }
    request.with_ceph(drover_ceph::summary).await
}
