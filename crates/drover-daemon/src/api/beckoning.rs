//! Tells silent hosts where the control hosts are, as all that they knew of may be gone.

use std::sync::Arc;
use std::time::Duration;

use drover_api::Call;
use drover_core::{Down, Input, Revision, Roster};
use drover_model::{ErrorKind, HostName};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::relay::LOOKING;
use super::{App, Asked, Body, Reply, parse, reply};

pub const BECKON: &str = "/v1/beckon";
/// The pause doubles from the first to the last, and begins anew when the roster changes.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(10)];
const AT_ONCE: usize = 256;

pub async fn heed(asked: Asked, body: Body) -> Reply {
    if !asked.is_from_control() {
        return Err(ErrorKind::Refused.because("only a control host names the others").into());
    }
    let (from, revision, roster): (HostName, Revision, Box<Roster>) = parse(body)?;
    asked.app.core.input(Input::Down { from, message: Down::Roster(revision, roster) });
    reply(&())
}

impl App {
    pub async fn keep_beckoning(self: Arc<Self>, mut changes: watch::Receiver<Option<Roster>>) {
        let mut pause = PAUSES[0];
        loop {
            pause = match tokio::time::timeout(pause, changes.changed()).await {
                Ok(Err(_)) => return,
                Ok(Ok(())) => PAUSES[0],
                Err(_) => PAUSES[1].min(pause * 2),
            };
            let look = self
                .core
                .look(|node, now| Some((node.inspect(now)?.unheard(), node.roster().clone())));
            let Ok(Some(((silent, revision), roster))) = look.await else {
                pause = pause.min(PAUSES[0] * 10);
                continue;
            };
            let call = Call::post(BECKON, &(&self.host.peer.name, revision, roster));
            let mut calls = JoinSet::new();
            for peer in silent.into_iter().filter(|it| it.id != self.host.peer.id) {
                if calls.len() == AT_ONCE {
                    calls.join_next().await;
                }
                let (app, call) = (self.clone(), call.clone());
                calls.spawn(async move { app.call(&peer, &call, 0, LOOKING).await.is_ok() });
            }
            calls.detach_all();
        }
    }
}
