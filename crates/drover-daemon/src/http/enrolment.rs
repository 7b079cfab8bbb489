//! The cluster's side of joining: tokens, first certificates and their renewal.

use std::time::Duration;

use drover_api::tls::digest;
use drover_api::{Token, TokenRequest};
use drover_model::{Error, ErrorKind, Operation, Peer, Role, Submission};
use jiff::Timestamp;
use tokio::time::sleep;

use super::App;
use super::reply::{Body, Reply, parse, reply};
use super::request::{Asked, Caller};
use crate::errors::OrCannot;
use crate::setup::{Application, JoinToken, Welcome, shared_files};
use crate::state_dir::{HostFile, StoreKind, integrity, pki, random_id, tls};

const MOST_ADDRESSES: usize = 8;

pub async fn token(asked: Asked, body: Body) -> Reply {
    let (app, request): (_, TokenRequest) = (&asked.app, parse(body)?);
    if !app.local.host.role.votes() {
        return Err(ErrorKind::Refused
            .because("only a control host gives out tokens")
            .help("`drover status` shows which they are")
            .into());
    } else if app.local.host.peer.addresses.is_empty() {
        let error =
            ErrorKind::Refused.because("this cluster has no address, so no host can join it");
        return Err(error.help("make it with `drover init --address IP`").into());
    }
    let (secret, expires) = (
        random_id(),
        Timestamp::now().checked_add(request.valid_for.0).or_cannot("set the expiry")?,
    );
    let operation =
        Operation::Invite { digest: digest(secret.as_bytes()), role: request.role, expires };
    app.local
        .submit(Submission::new(random_id(), asked.who("a member".into()), operation), 0)
        .await?;

    let mut controls = app.local.core.look(|node, _| node.roster().controls.clone()).await?;
    controls.sort_by_key(|peer| peer.id != app.local.host.peer.id);
    let etcd = request.role.votes() && app.local.host.store == Some(StoreKind::Managed);
    let token = JoinToken {
        pin: tls::pin(&app.local.home)?,
        secret,
        controls: controls.iter().flat_map(Peer::sockets).collect(),
        etcd,
    };
    reply(&Token { token: token.encode() })
}

pub async fn join(asked: Asked, body: Body) -> Reply {
    let (app, application): (_, Application) = (&asked.app, parse(body)?);
    // Only the very same application may be answered twice.
    let key = digest(&serde_json::to_vec(&application).or_cannot("read the application")?);
    let Application { secret, peer, public_key } = application;
    if !app.local.host.role.votes() || !(1..=MOST_ADDRESSES).contains(&peer.addresses.len()) {
        return Err(ErrorKind::BadInput
            .because(format!(
                "a host joins at a control host, with 1 to {MOST_ADDRESSES} addresses"
            ))
            .into());
    }
    let operation = Operation::Join { digest: digest(secret.as_bytes()), peer: peer.clone() };
    app.local.submit(Submission::new(key, peer.name.to_string(), operation), 0).await?;

    reply(&welcome(app, peer, &public_key).await?)
}

async fn welcome_back(asked: Asked, body: Body) -> Result<Welcome, Error> {
    let Application { peer, public_key, .. } = parse(body)?;
    match &asked.caller {
        Caller::Member(certificate) if tls::belongs_to(&certificate, &peer) => {
            welcome(&asked.app, peer, &public_key).await
        }
        _ => Err(ErrorKind::Refused.because("a host renews only its own certificate")),
    }
}

pub async fn renew(asked: Asked, body: Body) -> Reply {
    reply(&welcome_back(asked, body).await?.files.get(&format!("{}.pem", pki::HOST)))
}

pub async fn credentials(asked: Asked, body: Body) -> Reply {
    reply(&welcome_back(asked, body).await?)
}

/// All that a member needs for its role.
async fn welcome(app: &App, peer: Peer, public_key: &str) -> Result<Welcome, Error> {
    let role = role_of(app, &peer).await?;
    let host = match role.votes() {
        true => HostFile { peer, role, ..app.local.host.clone() },
        false => HostFile::new(peer, role, None),
    };
    // Another control host may have sound files, and is asked next.
    let mut files = shared_files(&app.local.home, host.store.as_ref())
        .map_err(|error| Error { kind: ErrorKind::Unavailable, ..error })?;
    let signer = integrity::signer(&app.local.home, pki::CLUSTER_CA)?;
    files.insert(
        format!("{}.pem", pki::HOST),
        pki::certify_host(&signer, &host.peer, role.votes(), public_key)?,
    );
    Ok(Welcome { host, roster: app.local.core.look(|node, _| node.roster().clone()).await?, files })
}

/// Gives this host's view a moment to catch up with a join.
async fn role_of(app: &App, peer: &Peer) -> Result<Role, Error> {
    for _ in 0..100 {
        let peer = peer.clone();
        let role = app.local.core.look(move |node, now| {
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
        .because(format!("{} does not know {} as a member", app.local.host.peer.name, peer.name)))
}
