//! The routes that read the cluster's state as it is stored.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::{
    Earliest, EventQuery, JobQuery, Listed, MachineQuery, Owned, OwnerQuery, Page, SecretOutline,
    ServiceQuery, SpecQuery, Titled, Versioned, Within,
};
use drover_core::Inspector;
use drover_model::{Error, ErrorCode, ErrorKind, Job, Secret, Spec, SpecId, Step, to_yaml, word};

use super::access;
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
        let spec = cluster.specs().get(&id).filter(|_| within.has(&id)).ok_or_else(unknown)?;
        if let Spec::Secret(_) = spec {
            let why = format!("{id} exists, but a secret's values are never shown");
            return Err(ErrorKind::BadInput.because(why).help("`drover secret ls` lists its keys"));
        }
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

pub async fn owners(request: RequestContext) -> Reply {
    let (OwnerQuery { owner: only }, within): (_, Within) = (request.query()?, request.query()?);
    let query = move |cluster: &Inspector<'_>| {
        let chosen = cluster
            .owners()
            .filter(|(id, owner)| within.has(id) && only.iter().all(|only| only == *owner));
        seen(
            cluster,
            Vec::from_iter(
                chosen.map(|(id, owner)| Owned { spec: id.clone(), owner: owner.clone() }),
            ),
        )
    };
    request.inspect(query).await
}

pub async fn secrets(request: RequestContext) -> Reply {
    let within: Within = request.query()?;
    let query = move |cluster: &Inspector<'_>| {
        let specs = cluster.specs();
        let mut users = BTreeMap::<SpecId, BTreeSet<_>>::new();
        for service in specs.own_services().filter(|service| within.has_service(&service.name)) {
            let generated = service.generated_secret().map(|(name, _)| SpecId::Secret(name));
            for id in service.inputs().chain(generated) {
                users.entry(id).or_default().insert(service.name.clone());
            }
        }
        let outline = |secret: &Secret| {
            let id = SpecId::Secret(secret.name.clone());
            (within.has(&id) && !secret.name.as_str().starts_with(access::PREFIX)).then(|| {
                SecretOutline {
                    name: secret.name.clone(),
                    keys: secret.data.keys().cloned().collect(),
                    used_by: users.remove(&id).into_iter().flatten().collect(),
                }
            })
        };
        seen(cluster, Vec::from_iter(specs.secrets.values().filter_map(outline)))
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
            let Job { id, operation, subject, who, state, options, .. } = job;
            format!("{id} {operation} {subject} {who} {} {}", word(state), options.why)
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
