//! The routes that read the cluster's state as it is stored.

use drover_api::{
    Earliest, EventQuery, JobQuery, Listed, MachineQuery, Page, ServiceQuery, SpecQuery, Titled,
    Versioned, Within,
};
use drover_core::Inspector;
use drover_model::{
    Error, ErrorCode, ErrorKind, Incident, Job, Spec, SpecId, Step, listed, to_yaml, word,
};

use super::reply::{Reply, seen};
use super::request::RequestContext;

pub async fn service(request: RequestContext) -> Reply {
    let ServiceQuery { service } = request.query()?;
    request.inspect(move |cluster| seen(cluster, cluster.service(&service)?)).await
}

pub async fn why(request: RequestContext) -> Reply {
    let ServiceQuery { service } = request.query()?;
    request.inspect(move |cluster| cluster.why(&service)).await
}

pub async fn snapshot(request: RequestContext) -> Reply {
    request.inspect(|cluster| seen(cluster, cluster.snapshot())).await
}

pub async fn attributes(request: RequestContext) -> Reply {
    request.inspect(|cluster| seen(cluster, cluster.attributes())).await
}

pub async fn machines(request: RequestContext) -> Reply {
    let MachineQuery { reservation } = request.query()?;
    let chosen =
        move |cluster: &Inspector<'_>| {
            let all = cluster.specs().machines();
            let chosen: Vec<_> = all
                .filter(|status| reservation.is_none() || status.reservation == reservation)
                .collect();
            match reservation.filter(|_| chosen.is_empty()) {
                Some(key) => Err(Error::not_found("reservation", key.as_str(), [])
                    .or_see("drover reservation ls")),
                None => seen(cluster, chosen),
            }
        };
    request.inspect(chosen).await
}

pub async fn locks(request: RequestContext) -> Reply {
    request.inspect(|cluster| seen(cluster, cluster.contention())).await
}

pub async fn history(request: RequestContext) -> Reply {
    let ServiceQuery { service } = request.query()?;
    request.inspect(move |cluster| seen(cluster, cluster.revisions(&service)?)).await
}

pub async fn specs(request: RequestContext) -> Reply {
    let (within, page): (Within, Page) = (request.query()?, request.query()?);
    let query = move |cluster: &Inspector<'_>| {
        let mut all = cluster.export();
        all.retain(|spec| within.has(&spec.id()));
        Ok(page.of(cluster.is_stale(), all, |spec| spec.id().to_string()))
    };
    request.inspect(query).await
}

pub async fn spec(request: RequestContext) -> Reply {
    let (SpecQuery { id, revision }, within): (_, Within) = (request.query()?, request.query()?);
    let id: SpecId = id.parse().map_err(|why| ErrorKind::BadInput.because(why))?;
    let query = move |cluster: &Inspector<'_>| {
        let unknown = || {
            ErrorKind::BadInput
                .because(format!("there is no such {id} to show"))
                .code(ErrorCode::NotFound)
                .or_see("drover export")
        };
        let spec = cluster
            .specs()
            .get(&id)
            .filter(|spec| within.has(&id) && !matches!(spec, Spec::Secret(_)))
            .ok_or_else(unknown)?;
        let mut specs = vec![spec];
        if let Some((number, service)) = revision.zip(id.service()) {
            let old = cluster
                .revisions(service)?
                .into_iter()
                .find(|revision| revision.number == number)
                .ok_or_else(unknown)?;
            let configs =
                old.configs.into_iter().map(Spec::Config).filter(|spec| within.has(&spec.id()));
            specs = [Spec::Service(old.service)].into_iter().chain(configs).collect();
        }
        seen(
            cluster,
            Versioned {
                yaml: to_yaml(&specs),
                version: specs[0].version(),
                spec: specs.swap_remove(0),
            },
        )
    };
    request.inspect(query).await
}

pub async fn events(request: RequestContext) -> Reply {
    let (EventQuery { service, after, limit }, within): (_, Within) =
        (request.query()?, request.query()?);
    let Earliest { first } = request.query()?;
    let latest = move |cluster: &Inspector<'_>| {
        let newest_first = cluster
            .events(after.unwrap_or(0), service.as_ref())
            .rev()
            .filter(|event| within.has_event(event));
        let mut events: Vec<_> = newest_first.take(limit.unwrap_or(usize::MAX)).cloned().collect();
        events.reverse();
        events.truncate(first.unwrap_or(usize::MAX));
        seen(cluster, events)
    };
    request.inspect(latest).await
}

pub async fn incidents(request: RequestContext) -> Reply {
    let (within, page): (Within, Page) = (request.query()?, request.query()?);
    let query = move |cluster: &Inspector<'_>| {
        let all =
            drover_model::incidents(cluster.events(0, None), cluster.specs().cluster.fail_after());
        let all = all
            .into_iter()
            .rev()
            .filter(|incident| within.has_service(&incident.service))
            .collect();
        Ok(page.of(cluster.is_stale(), all, |incident: &Incident| {
            format!("{} @{} ", incident.service, listed(&incident.host))
        }))
    };
    request.inspect(query).await
}

pub async fn jobs(request: RequestContext) -> Reply {
    let (JobQuery { id, family }, within, page): (_, Within, Page) =
        (request.query()?, request.query()?, request.query()?);
    let query = move |cluster: &Inspector<'_>| {
        let mut all = cluster.listed_jobs(id, family);
        all.retain(|job| within.has_job(job));
        let words = |job: &Job| {
            format!("{} {} {} {}", job.operation, job.subject, job.who, word(&job.state))
        };
        let Listed { stale, total, value } = page.of(cluster.is_stale(), all, words);
        let titles =
            |job: &Job| job.steps.iter().filter(|_| id.is_some()).map(Step::to_string).collect();
        Ok(Listed {
            stale,
            total,
            value: value
                .into_iter()
                .map(|job| Titled { titles: titles(&job), value: job })
                .collect(),
        })
    };
    request.inspect(query).await
}
