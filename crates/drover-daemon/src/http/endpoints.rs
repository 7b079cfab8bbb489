//! The routes that say where services are ready.

use drover_api::{AllEndpoints, Endpoints, Known, ServiceQuery};
use drover_core::Inspector;
use drover_model::{ErrorKind, digest};

use super::reply::{Reply, reply};
use super::request::RequestContext;

pub async fn of_service(request: RequestContext) -> Reply {
    let ServiceQuery { service } = request.query()?;
    let name = service.clone();
    let list = move |cluster: &Inspector<'_>| {
        cluster.ensure_service(&name)?;
        Ok(Endpoints { stale: cluster.is_stale(), endpoints: cluster.endpoints(&name) })
    };
    match request.inspect(list).await {
        Err(refusal) if refusal.0.kind == ErrorKind::Unavailable && request.hops == 0 => {
            let endpoints = request.api.directory.last_known(&service).await.ok_or(refusal)?;
            reply(&Endpoints { stale: true, endpoints })
        }
        answer => answer,
    }
}

pub async fn of_all(request: RequestContext) -> Reply {
    let Known { unless } = request.query()?;
    let list = move |cluster: &Inspector<'_>| {
        let version = format!("{:x}", digest(format!("{:?}", cluster.stamp()).as_bytes()));
        // Clients of a renamed service may go on using its original name.
        let names = cluster.service_names().chain(cluster.specs().renamed.keys());
        let each = names.map(|name| (name.clone(), cluster.endpoints(name)));
        let services = (unless.as_ref() != Some(&version)).then(|| each.collect());
        Ok(AllEndpoints { stale: cluster.is_stale(), version, services })
    };
    request.inspect(list).await
}
