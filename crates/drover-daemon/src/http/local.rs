//! The routes that are served only on this host's own socket.

use std::sync::Arc;

use axum::extract::State;
use drover_api::LocalStop;
use drover_core::Input;
use drover_model::ErrorKind;

use super::Api;
use super::reply::{Body, Reply, parse, reply};
use super::request::{Caller, RequestContext};
use crate::inbox::Message;

pub async fn status(State(api): State<Arc<Api>>) -> Reply {
    reply(&api.local.core.query(|node, _| node.local_status()).await?)
}

pub async fn hand_over(request: RequestContext) -> Reply {
    if !matches!(request.caller, Caller::Local(_)) {
        return Err(ErrorKind::Refused.because("only this host may stop all that it runs").into());
    }
    request.api.local.core.input(Input::StopAll);
    let left = request.api.local.core.query(|node, _| node.left_running()).await?.into_iter();
    reply(&Vec::from_iter(left.map(|(instance, stuck)| drover_api::Leftover { instance, stuck })))
}

pub async fn restart(request: RequestContext) -> Reply {
    if !matches!(request.caller, Caller::Local(_)) {
        return Err(ErrorKind::Refused.because("only this host may restart its daemon").into());
    }
    tokio::spawn(async move {
        // Give the reply time to leave before the restart.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        request.api.local.core.send(Message::Restart);
    });
    reply(&())
}

pub async fn stop(State(api): State<Arc<Api>>, body: Body) -> Reply {
    let LocalStop { service } = parse(body)?;
    if api
        .local
        .core
        .query(|node, _| node.local_status())
        .await?
        .services
        .iter()
        .all(|here| here.name != service)
    {
        return Err(ErrorKind::Refused
            .because(format!("{service} does not run on {}", api.local.host.peer.name))
            .into());
    }
    api.local.core.input(Input::StopLocal(service));
    status(State(api)).await
}
