//! Announces the control hosts to silent hosts, since all those that they knew of may be gone.

use std::sync::Arc;
use std::time::Duration;

use drover_api::Call;
use drover_core::Roster;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::local::{LOOKING, LocalHost};
use crate::setup::ANNOUNCE;

/// The shortest and longest pause. The pause doubles, and is reset when the roster changes.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(10)];
const AT_ONCE: usize = 256;

pub async fn keep_announcing(local: Arc<LocalHost>, mut changes: watch::Receiver<Option<Roster>>) {
    let mut pause = PAUSES[0];
    loop {
        pause = match tokio::time::timeout(pause, changes.changed()).await {
            Ok(Err(_)) => return,
            Ok(Ok(())) => PAUSES[0],
            Err(_) => PAUSES[1].min(pause * 2),
        };
        let query = local
            .core
            .query(|node, now| Some((node.inspect(now)?.unheard(), node.roster().clone())));
        let Ok(Some(((silent, revision), roster))) = query.await else {
            pause = pause.min(PAUSES[0] * 10);
            continue;
        };
        let call = Call::post(ANNOUNCE, &(&local.host.peer.name, revision, roster));
        let mut calls = JoinSet::new();
        for peer in silent.into_iter().filter(|peer| peer.id != local.host.peer.id) {
            if calls.len() == AT_ONCE {
                calls.join_next().await;
            }
            let api = local.clone();
            let call = call.clone();
            calls.spawn(async move { api.call(&peer, &call, 0, LOOKING).await.is_ok() });
        }
        calls.detach_all();
    }
}
