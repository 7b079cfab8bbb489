//! The routes through which hosts get backups, builds, keys and the roster from each other.

use std::time::Duration;

use drover_core::{Down, Input, Revision, Roster};
use drover_model::{ErrorKind, HostName};

use super::reply::{Body, JsonBytes, Reply, parse, reply};
use super::request::{Caller, RequestContext};
use crate::errors::no_store;
use crate::maintenance::{NEXT, Next, OFFERED, backups, read};
use crate::state_dir::{CLUSTER_CA, tls};

const MAKING: Duration = Duration::from_secs(120);

pub async fn backup(request: RequestContext) -> Reply {
    if request.api.local.votes() {
        reply(&backups::back_up(&request.api.local).await?)
    } else {
        Ok(request
            .api
            .local
            .ask_controls(&request.as_call(), MAKING)
            .await
            .ok_or_else(no_store)??
            .into())
    }
}

pub async fn heed(request: RequestContext, body: Body) -> Reply {
    if !request.is_from_control() {
        return Err(ErrorKind::Refused.because("only a control host names the others").into());
    }
    let (from, revision, roster): (HostName, Revision, Box<Roster>) = parse(body)?;
    request.api.local.core.input(Input::Down { from, message: Down::Roster(revision, roster) });
    reply(&())
}

pub async fn serve(request: RequestContext) -> Reply {
    Ok(JsonBytes(read(&request.api.local.state_dir.path(OFFERED))?.into()))
}

pub async fn next_keys(request: RequestContext) -> Reply {
    let Next { mut files } = request.api.local.state_dir.load(NEXT)?;
    // The roster decides, because a demoted host may still have a control host's certificate.
    let roster = request.api.local.core.query(|node, _| node.roster().clone()).await?;
    let votes = matches!(&request.caller, Caller::Member(certificate) if roster.controls.iter().any(|peer| tls::belongs_to(certificate, peer)));
    files.retain(|name, _| votes || *name == format!("{CLUSTER_CA}.pem"));
    reply(&files)
}
