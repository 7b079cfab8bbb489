//! The cluster's side of joining: tokens, first certificates and their renewal.

use std::time::Duration;

use drover_api::tls::digest;
use drover_api::{Token, TokenRequest};
use drover_model::{Error, ErrorKind, Operation, Peer, Role, Submission};
use jiff::Timestamp;
use tokio::time::sleep;

use super::Api;
use super::reply::{Body, Reply, parse, reply};
use super::request::{Caller, RequestContext};
use crate::errors::OrCannot;
use crate::setup::{Application, JoinToken, Welcome, shared_files};
use crate::state_dir::{HostFile, StoreKind, integrity, pki, random_id, tls};

const MOST_ADDRESSES: usize = 8;

pub async fn token(request: RequestContext, body: Body) -> Reply {
    let (api, wanted): (_, TokenRequest) = (&request.api, parse(body)?);
    if !api.local.host.role.votes() {
        return Err(ErrorKind::Refused
            .because("only a control host gives out tokens")
            .help("`drover status` shows which they are")
            .into());
    } else if api.local.host.peer.addresses.is_empty() {
        let error =
            ErrorKind::Refused.because("this cluster has no address, so no host can join it");
        return Err(error.help("make it with `drover init --address IP`").into());
    }
    let secret = random_id();
    let expires = Timestamp::now().checked_add(wanted.valid_for.0).or_cannot("set the expiry")?;
    let operation =
        Operation::Invite { digest: digest(secret.as_bytes()), role: wanted.role, expires };
    api.local
        .submit(Submission::new(random_id(), request.who("a member".into()), operation), 0)
        .await?;

    let mut controls = api.local.core.query(|node, _| node.roster().controls.clone()).await?;
    controls.sort_by_key(|peer| peer.id != api.local.host.peer.id);
    let etcd = wanted.role.votes() && api.local.host.store == Some(StoreKind::Managed);
    let token = JoinToken {
        pin: tls::pin(&api.local.state_dir)?,
        secret,
        controls: controls.iter().flat_map(Peer::sockets).collect(),
        etcd,
    };
    reply(&Token { token: token.encode() })
}

pub async fn join(request: RequestContext, body: Body) -> Reply {
    let (api, application): (_, Application) = (&request.api, parse(body)?);
    // The job's key covers the whole application, so only an identical retry is answered twice.
    let key = digest(&serde_json::to_vec(&application).or_cannot("read the application")?);
    let Application { secret, peer, public_key } = application;
    if !api.local.host.role.votes() || !(1..=MOST_ADDRESSES).contains(&peer.addresses.len()) {
        return Err(ErrorKind::BadInput
            .because(format!(
                "a host joins at a control host, with 1 to {MOST_ADDRESSES} addresses"
            ))
            .into());
    }
    let operation = Operation::Join { digest: digest(secret.as_bytes()), peer: peer.clone() };
    api.local.submit(Submission::new(key, peer.name.to_string(), operation), 0).await?;

    reply(&welcome(api, peer, &public_key).await?)
}

async fn welcome_back(request: RequestContext, body: Body) -> Result<Welcome, Error> {
    let Application { peer, public_key, .. } = parse(body)?;
    match &request.caller {
        Caller::Member(certificate) if tls::belongs_to(certificate, &peer) => {
            welcome(&request.api, peer, &public_key).await
        }
        _ => Err(ErrorKind::Refused.because("a host renews only its own certificate")),
    }
}

pub async fn renew(request: RequestContext, body: Body) -> Reply {
    reply(&welcome_back(request, body).await?.files.get(&format!("{}.pem", pki::HOST)))
}

pub async fn credentials(request: RequestContext, body: Body) -> Reply {
    reply(&welcome_back(request, body).await?)
}

/// Gathers the certificates and files that a member needs for its role.
async fn welcome(api: &Api, peer: Peer, public_key: &str) -> Result<Welcome, Error> {
    let role = role_of(api, &peer).await?;
    let host = if role.votes() {
        HostFile { peer, role, ..api.local.host.clone() }
    } else {
        HostFile::new(peer, role, None)
    };
    // Another control host may have sound files, and is asked next.
    let mut files = shared_files(&api.local.state_dir, host.store.as_ref())
        .map_err(|error| Error { kind: ErrorKind::Unavailable, ..error })?;
    let signer = integrity::signer(&api.local.state_dir, pki::CLUSTER_CA)?;
    files.insert(
        format!("{}.pem", pki::HOST),
        pki::certify_host(&signer, &host.peer, role.votes(), public_key)?,
    );
    Ok(Welcome {
        host,
        roster: api.local.core.query(|node, _| node.roster().clone()).await?,
        files,
    })
}

/// The peer's role. Waits briefly for this host's cluster state to catch up with a join.
async fn role_of(api: &Api, peer: &Peer) -> Result<Role, Error> {
    for _ in 0..100 {
        let peer = peer.clone();
        let role = api.local.core.query(move |node, now| {
            let cluster = node.inspect(now)?;
            cluster.member(&peer.name).filter(|(known, _)| known.id == peer.id)?;
            cluster.entitlement(&peer.name)
        });
        if let Some(role) = role.await? {
            return Ok(role);
        }
        sleep(Duration::from_millis(20)).await;
    }
    Err(ErrorKind::Unavailable
        .because(format!("{} does not know {} as a member", api.local.host.peer.name, peer.name)))
}
