//! The placement questions. They are slow, so a control host answers them one at a time, from a
//! copy of its records and away from the core's thread. An agent passes them on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use drover_api::{
    CHECK, Call, CapacityQuery, CheckQuery, MaybeStale, PlaceQuery, RebalanceQuery, WithStale,
};
use drover_core::schedule::{groups, placement, rebalance, survival};
use drover_core::{Inspector, Key, Record, allocations_in, capacities};
use drover_model::{Error, Span};
use drover_place::Limit;
use serde::Serialize;

use super::reply::{Reply, reply};
use super::request::RequestContext;
use crate::errors::{OrCannot, no_store};

const USUAL_TIME_LIMIT: Duration = Duration::from_secs(10);
pub const LONGEST_TIME_LIMIT: Duration = Duration::from_secs(600);
/// How long an agent waits for a control host, where other questions may be ahead of its own.
pub const PASSING_ON: Duration = Duration::from_secs(3600);

/// What a question is answered from.
struct Basis<'a> {
    records: Vec<(Key, Record)>,
    stale: bool,
    limit: Limit<'a>,
}

/// Stops a search when it is dropped, as it is when the caller hangs up.
#[derive(Default)]
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl RequestContext {
    async fn run_query<T: Serialize>(
        &self,
        call: Call,
        time_limit: Option<Span>,
        work: impl FnOnce(Basis<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Reply {
        let local = &self.api.local;
        if !local.votes() {
            return Ok(local.ask_controls(&call, PASSING_ON).await.ok_or_else(no_store)??.into());
        }
        let turn = self.api.slow_query.clone().lock_owned().await;
        let copy = |cluster: &Inspector<'_>| (cluster.snapshot(), cluster.is_stale());
        let (records, stale) = local.inspected(copy).await?.ok_or_else(no_store)?;
        let stopper = StopOnDrop::default();
        let stop = stopper.0.clone();
        let mut search = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let limit = Limit { work: u64::MAX, stop: Some(&stop), threads: 1 };
            reply(&work(Basis { records, stale, limit })?)
        });
        let time_limit = time_limit.map_or(USUAL_TIME_LIMIT, |span| span.0.min(LONGEST_TIME_LIMIT));
        let in_time = tokio::time::timeout(time_limit, &mut search).await;
        drop(stopper);
        let ended = match in_time {
            Ok(ended) => ended,
            Err(_) => search.await,
        };
        ended.or_cannot("work it out")?
    }
}

pub async fn place(request: RequestContext) -> Reply {
    let PlaceQuery { partial, time_limit } = request.query()?;
    let work = move |Basis { records, stale, limit }: Basis<'_>| {
        let search = if partial { placement::place_partly } else { placement::place };
        search(&mut allocations_in(records), limit).map(|value| MaybeStale { stale, value })
    };
    request.run_query(request.as_call(), time_limit, work).await
}

pub async fn capacity(request: RequestContext) -> Reply {
    let query: CapacityQuery = request.query()?;
    let sizes = query.sizes()?;
    let needs = query.needs()?;
    let survive = query.survive;
    let work = move |Basis { records, stale, limit }: Basis<'_>| {
        capacities(&allocations_in(records), &sizes, needs, survive.as_deref(), limit)
            .map(|value| MaybeStale { stale, value })
    };
    request.run_query(request.as_call(), query.time_limit, work).await
}

pub async fn groups(request: RequestContext) -> Reply {
    let work = |Basis { records, stale, .. }: Basis<'_>| {
        Ok(MaybeStale { stale, value: groups::status(&allocations_in(records)) })
    };
    request.run_query(request.as_call(), None, work).await
}

pub async fn check(request: RequestContext) -> Reply {
    check_survival(&request, request.query()?).await
}

pub async fn check_survival(request: &RequestContext, query: CheckQuery) -> Reply {
    let call = Call::get(CHECK, &query);
    let CheckQuery { lose, time_limit } = query;
    let work = move |Basis { records, stale, limit }: Basis<'_>| {
        survival::check(&allocations_in(records), lose.as_deref().unwrap_or("host"), limit)
            .map(|value| WithStale { stale, value })
    };
    request.run_query(call, time_limit, work).await
}

pub async fn rebalance(request: RequestContext) -> Reply {
    let RebalanceQuery { max_moves, time_limit } = request.query()?;
    let work = move |Basis { records, stale, limit }: Basis<'_>| {
        rebalance::plan(&mut allocations_in(records), max_moves.unwrap_or(100), limit)
            .map(|value| WithStale { stale, value })
    };
    request.run_query(request.as_call(), time_limit, work).await
}
