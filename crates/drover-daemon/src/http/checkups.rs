//! Serves `host facts`, `check`, `prepare`, `add` and `key`, and the memory that services use.

use drover_api::{Call, HOST_CHECKUP, HostQuery, NeedsQuery, SSH_KEY_SECRET, Seen};
use drover_core::Inspector;
use drover_host::{CHECKING, PREPARING};
use drover_model::{Checkup, ErrorKind, HostNeeds, Peer, Role, SecretText};

use super::reply::{Body, Reply, parse, reply, seen};
use super::request::{Asked, Caller};
use crate::errors::{OrCannot, no_store};
use crate::local::LOOKING;
use crate::state_dir::StoreKind;

pub async fn facts(asked: Asked) -> Reply {
    let HostQuery { host } = asked.query()?;
    if let Some(answer) = asked.elsewhere(&host, &asked.as_call(), LOOKING).await {
        return Ok(answer?.into());
    }
    reply(&tokio::task::spawn_blocking(drover_host::portrait).await.or_cannot("read the facts")?)
}

pub async fn memory(asked: Asked) -> Reply {
    let HostQuery { host } = asked.query()?;
    if let Some(answer) = asked.elsewhere(&host, &asked.as_call(), LOOKING).await {
        return Ok(answer?.into());
    }
    let drivers = asked.app.local.drivers.clone();
    reply(&tokio::task::spawn_blocking(move || drivers.memory()).await.or_cannot("measure memory")?)
}

pub async fn needs(asked: Asked) -> Reply {
    let NeedsQuery { host, role } = asked.query()?;
    let own = &asked.app.local.host;
    let managed = own.store == Some(StoreKind::Managed);
    let roster = asked.app.local.core.look(|node, _| node.roster().controls.clone()).await?;
    let (itself, controls): (Vec<_>, Vec<_>) = roster.into_iter().partition(|it| it.name == host);
    let known = match host == own.peer.name {
        true => Some((own.peer.clone(), own.role)),
        false => itself.into_iter().next().map(|peer| (peer, Role::Control)),
    };
    let name = host.clone();
    let outline = move |member: Option<(Peer, Role)>| {
        let role = role.or(member.as_ref().map(|it| it.1)).unwrap_or(Role::Agent);
        let (member, etcd) = (member.map(|it| it.0), managed && role.votes());
        HostNeeds { member, controls, etcd, ..HostNeeds::new(name, role) }
    };
    let without_specs = known.map(Some).map(outline.clone());
    let look = move |cluster: &Inspector<'_>| {
        let member = cluster.member(&host).map(|(peer, role)| (peer.clone(), role));
        seen(cluster, outline(member).under(cluster.specs()))
    };
    // Checks and repairs are most wanted when the store is out of reach.
    match (asked.inspect(look).await, without_specs) {
        (Err(refusal), Some(value)) if refusal.0.kind == ErrorKind::Unavailable => {
            reply(&Seen { stale: true, value })
        }
        (answer, _) => answer,
    }
}

pub async fn check_up(asked: Asked, body: Body) -> Reply {
    let checkup: Checkup = parse(body)?;
    let limit = LOOKING + if checkup.prepare.is_empty() { CHECKING } else { PREPARING };
    let call = Call::post(HOST_CHECKUP, &checkup);
    if let Some(answer) = asked.elsewhere(&checkup.needs.name, &call, limit).await {
        return Ok(answer?.into());
    }
    reply(&drover_host::check_up(checkup).await?)
}

pub async fn public_key(asked: Asked) -> Reply {
    asked.inspect(|cluster| seen(cluster, key_half(cluster, "public"))).await
}

/// This is never passed on, so the private key stays on the control hosts.
pub async fn private_key(asked: Asked) -> Reply {
    if !asked.app.local.host.role.votes() || !matches!(asked.caller, Caller::Local(_)) {
        return Err(ErrorKind::Refused
            .because("the cluster's SSH key can be used only on a control host")
            .help("`drover host ls` shows which they are")
            .into());
    }
    let key = asked.app.local.core.look(|node, now| Some(key_half(&node.inspect(now)?, "private")));
    reply(&key.await?.ok_or_else(no_store)?)
}

fn key_half(cluster: &Inspector<'_>, half: &str) -> Option<SecretText> {
    cluster.specs().secrets.get(&SSH_KEY_SECRET.parse().ok()?)?.data.get(half).cloned()
}
