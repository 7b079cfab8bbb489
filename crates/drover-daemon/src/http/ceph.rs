//! Passes Ceph's requests to the Ceph crate, away from the core's thread.

use drover_api::Client;
use drover_ceph::{Drover, Request};
use drover_model::{Error, ErrorKind};
use serde::Serialize;

use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::errors::OrCannot;
use crate::local::relay;

impl RequestContext {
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

pub async fn command(request: RequestContext, body: Body) -> Reply {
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
pub async fn status(request: RequestContext) -> Reply {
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
