//! The routes that run the simulator on a copy of the cluster.

use drover_api::{Call, MaybeStale, PROVE, Suppose, WHAT_IF, WithStale};
use drover_core::Inspector;
use drover_model::{Error, ErrorKind, Span, Spec, Topology};
use drover_sim::{Inquiry, Subject, Supposition};

use super::changes::parse_with_hints;
use super::questions::{LONGEST_TIME_LIMIT, PASSING_ON};
use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::errors::{OrCannot, no_store};
use crate::maintenance::proofs::Proof;

/// How many more instances than the cluster has the specs of a question may ask for.
const MOST_SUPPOSED: usize = 1000;

pub async fn what_if(request: RequestContext, body: Body) -> Reply {
    let bytes = body.map_err(|error| ErrorKind::BadInput.because(error))?;
    request.tell(String::new());
    let local = &request.api.local;
    if !local.votes() {
        let call = Call { body: bytes, ..Call::post(WHAT_IF, &()) };
        return Ok(local.ask_controls(&call, PASSING_ON).await.ok_or_else(no_store)??.into());
    }
    let turn = request.api.slow_query.clone().lock_owned().await;
    let work = move |cluster: &Inspector<'_>| {
        let _turn = turn;
        let Suppose { lose, cut, fail, faults, apply } = parse(Ok(bytes))?;
        ensure_in_proportion(cluster, &apply)?;
        let mut suppositions = Supposition::all(&lose, &cut, &fail, &faults)?;
        suppositions.extend((!apply.is_empty()).then_some(Supposition::Apply(apply)));
        let value = drover_sim::what_if(&Subject::of_cluster(cluster), &suppositions)?;
        reply(&WithStale { stale: cluster.is_stale(), value })
    };
    local.inspected(work).await?.ok_or_else(no_store)?
}

pub async fn prove(request: RequestContext, body: Body) -> Reply {
    let bytes = body.map_err(|error| ErrorKind::BadInput.because(error))?;
    request.tell(String::new());
    let api = &request.api;
    let call = Call { body: bytes.clone(), ..Call::post(PROVE, &()) };
    if let Some(answer) = api.local.ask_leader(&call, request.hops, PASSING_ON).await {
        return Ok(answer?.into());
    }
    let read = tokio::task::spawn_blocking(|| parse_with_hints::<Inquiry>(Ok(bytes)));
    let mut inquiry = read.await.or_cannot("read the request")??;
    for time in [&mut inquiry.time_limit, &mut inquiry.random] {
        *time = Span(time.0.min(LONGEST_TIME_LIMIT));
    }
    let check = move |cluster: &Inspector<'_>| {
        ensure_in_proportion(cluster, &inquiry.apply).map(|()| inquiry)
    };
    let inquiry = api.local.inspected(check).await?.ok_or_else(no_store)??;
    let (value, stale) = api.proofs.ask(&api.local, inquiry).await?;
    reply(&WithStale { stale, value })
}

pub async fn latest(request: RequestContext) -> Reply {
    let proofs = request.api.proofs.clone();
    let latest = move |cluster: &Inspector<'_>| {
        let value = proofs
            .latest()
            .map(|proof| Proof { current: proof.revision == cluster.stamp().0, ..proof });
        Ok(MaybeStale { stale: cluster.is_stale(), value })
    };
    request.inspect(latest).await
}

/// A simulation takes a control host's memory, and anyone who may look can ask for one.
fn ensure_in_proportion(cluster: &Inspector<'_>, specs: &[Spec]) -> Result<(), Error> {
    let most = cluster.instance_count() + MOST_SUPPOSED;
    let instances = specs.iter().map(|spec| match spec {
        Spec::Service(service) if service.topology == Topology::Span => cluster.host_count(),
        Spec::Service(service) => service.target() as usize,
        _ => 0,
    });
    match instances.sum::<usize>() {
        asked if asked > most => Err(ErrorKind::BadInput
            .because(format!(
                "these specs have {asked} instances, and this cluster simulates {most}"
            ))
            .help("ask with `-f` about the output of `drover export`, which runs where you are")),
        _ => Ok(()),
    }
}
