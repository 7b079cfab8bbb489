//! The routes through which hosts get backups, builds, keys and the roster from each other.

use std::time::Duration;

use drover_core::{Down, Input, Revision, Roster};
use drover_model::{ErrorKind, HostName};

use super::reply::{Body, JsonBytes, Reply, parse, reply};
use super::request::{Asked, Caller};
use crate::errors::no_store;
use crate::maintenance::backups;
use crate::maintenance::{NEXT, Next, OFFERED, read};
use crate::state_dir::{CLUSTER_CA, tls};

const MAKING: Duration = Duration::from_secs(120);

pub async fn backup(asked: Asked) -> Reply {
    match asked.app.local.votes() {
        true => reply(&backups::back_up(&asked.app.local).await?),
        false => Ok(asked
            .app
            .local
            .ask_controls(&asked.as_call(), MAKING)
            .await
            .ok_or_else(no_store)??
            .into()),
    }
}

pub async fn heed(asked: Asked, body: Body) -> Reply {
    if !asked.is_from_control() {
        return Err(ErrorKind::Refused.because("only a control host names the others").into());
    }
    let (from, revision, roster): (HostName, Revision, Box<Roster>) = parse(body)?;
    asked.app.local.core.input(Input::Down { from, message: Down::Roster(revision, roster) });
    reply(&())
}

pub async fn serve(asked: Asked) -> Reply {
    Ok(JsonBytes(read(&asked.app.local.home.path(OFFERED))?.into()))
}

pub async fn next_keys(asked: Asked) -> Reply {
    let Next { mut files } = asked.app.local.home.load(NEXT)?;
    // A host that was a control host may still have such a certificate.
    let roster = asked.app.local.core.look(|node, _| node.roster().clone()).await?;
    let votes = matches!(&asked.caller, Caller::Member(it) if roster.controls.iter().any(|peer| tls::belongs_to(&it, peer)));
    files.retain(|name, _| votes || *name == format!("{CLUSTER_CA}.pem"));
    reply(&files)
}
