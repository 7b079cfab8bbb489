//! Serves `host facts`, `check`, `prepare`, `add` and `key`.

use drover_api::{Call, HOST_CHECKUP, HostQuery, MaybeStale, NeedsQuery, SSH_KEY_SECRET};
use drover_core::Inspector;
use drover_host::{CHECKING, PREPARING};
use drover_model::{Checkup, ErrorKind, HostNeeds, Peer, Role, SecretText};

use super::reply::{Body, Reply, parse, reply, seen};
use super::request::{Caller, RequestContext};
use crate::errors::{OrCannot, no_store};
use crate::local::LOOKING;
use crate::state_dir::StoreKind;

pub async fn facts(request: RequestContext) -> Reply {
    let HostQuery { host } = request.query()?;
    if let Some(answer) = request.elsewhere(&host, &request.as_call(), LOOKING).await {
        return Ok(answer?.into());
    }
    reply(&tokio::task::spawn_blocking(drover_host::summary).await.or_cannot("read the facts")?)
}

pub async fn needs(request: RequestContext) -> Reply {
    let NeedsQuery { host, role } = request.query()?;
    let own = &request.api.local.host;
    let managed = own.store == Some(StoreKind::Managed);
    let roster = request.api.local.core.query(|node, _| node.roster().controls.clone()).await?;
    let (itself, controls): (Vec<_>, Vec<_>) =
        roster.into_iter().partition(|peer| peer.name == host);
    let known = if host == own.peer.name {
        Some((own.peer.clone(), own.role))
    } else {
        itself.into_iter().next().map(|peer| (peer, Role::Control))
    };
    let name = host.clone();
    let outline = move |member: Option<(Peer, Role)>| {
        let role = role.or(member.as_ref().map(|entry| entry.1)).unwrap_or(Role::Agent);
        let member = member.map(|entry| entry.0);
        let etcd = managed && role.votes();
        HostNeeds { member, controls, etcd, ..HostNeeds::new(name, role) }
    };
    let without_specs = known.map(Some).map(outline.clone());
    let query = move |cluster: &Inspector<'_>| {
        let member = cluster.member(&host).map(|(peer, role)| (peer.clone(), role));
        seen(cluster, outline(member).under(cluster.specs()))
    };
    // Checks and repairs are most wanted when the store is out of reach.
    match (request.inspect(query).await, without_specs) {
        (Err(refusal), Some(value)) if refusal.0.kind == ErrorKind::Unavailable => {
            reply(&MaybeStale { stale: true, value })
        }
        (answer, _) => answer,
    }
}

pub async fn check_up(request: RequestContext, body: Body) -> Reply {
    let checkup: Checkup = parse(body)?;
    let limit = LOOKING + if checkup.prepare.is_empty() { CHECKING } else { PREPARING };
    let call = Call::post(HOST_CHECKUP, &checkup);
    if let Some(answer) = request.elsewhere(&checkup.needs.name, &call, limit).await {
        return Ok(answer?.into());
    }
    reply(&drover_host::check_up(checkup).await?)
}

pub async fn public_key(request: RequestContext) -> Reply {
    request.inspect(|cluster| seen(cluster, key_half(cluster, "public"))).await
}

/// Serves the cluster's private SSH key. The request is never relayed, so the key stays on the
/// control hosts.
pub async fn private_key(request: RequestContext) -> Reply {
    if !request.api.local.host.role.votes() || !matches!(request.caller, Caller::Local(_)) {
        return Err(ErrorKind::Refused
            .because("the cluster's SSH key can be used only on a control host")
            .help("`drover host ls` shows which they are")
            .into());
    }
    let key =
        request.api.local.core.query(|node, now| Some(key_half(&node.inspect(now)?, "private")));
    reply(&key.await?.ok_or_else(no_store)?)
}

fn key_half(cluster: &Inspector<'_>, half: &str) -> Option<SecretText> {
    cluster.specs().secrets.get(&SSH_KEY_SECRET.parse().ok()?)?.data.get(half).cloned()
}
