//! What only this host's own socket is asked.

use std::sync::Arc;

use axum::extract::State;
use drover_api::LocalStop;
use drover_core::Input;
use drover_model::ErrorKind;

use super::App;
use super::reply::{Body, Reply, parse, reply};
use super::request::{Asked, Caller};
use crate::inbox::Message;

pub async fn status(State(app): State<Arc<App>>) -> Reply {
    reply(&app.local.core.look(|node, _| node.local_status()).await?)
}

pub async fn hand_over(asked: Asked) -> Reply {
    if !matches!(asked.caller, Caller::Local(_)) {
        return Err(ErrorKind::Refused.because("only this host may stop all that it runs").into());
    }
    asked.app.local.core.input(Input::StopAll);
    let left = asked.app.local.core.look(|node, _| node.left_running()).await?.into_iter();
    reply(&Vec::from_iter(left.map(|(instance, stuck)| drover_api::Leftover { instance, stuck })))
}

pub async fn restart(asked: Asked) -> Reply {
    if !matches!(asked.caller, Caller::Local(_)) {
        return Err(ErrorKind::Refused.because("only this host may restart its daemon").into());
    }
    tokio::spawn(async move {
        // The answer leaves first.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        asked.app.local.core.send(Message::Restart);
    });
    reply(&())
}

pub async fn stop(State(app): State<Arc<App>>, body: Body) -> Reply {
    let LocalStop { service } = parse(body)?;
    if app
        .local
        .core
        .look(|node, _| node.local_status())
        .await?
        .services
        .iter()
        .all(|here| here.name != service)
    {
        return Err(ErrorKind::Refused
            .because(format!("{service} does not run on {}", app.local.host.peer.name))
            .into());
    }
    app.local.core.input(Input::StopLocal(service));
    status(State(app)).await
}
