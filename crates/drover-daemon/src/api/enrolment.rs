//! The cluster's side of joining: tokens, first certificates and their renewal.

use std::sync::Arc;
use std::time::Duration;

use drover_api::{Call, Token, TokenRequest, decode};
use drover_model::{Error, ErrorKind, Operation, Peer, Role, Submission};
use jiff::Timestamp;
use tokio::time::sleep;

use super::relay::LOOKING;
use super::{App, Asked, Body, Caller, Reply, parse, reply};
use crate::crypto::{digest, random_id};
use crate::enrol::{Application, JoinToken, Welcome, shared_files};
use crate::home::{Files, HostFile, StoreKind};
use crate::{OrCannot, integrity, pki, tls};

pub const RENEW: &str = "/v1/renew";
pub const CREDENTIALS: &str = "/v1/credentials";
const MOST_ADDRESSES: usize = 8;

pub async fn token(asked: Asked, body: Body) -> Reply {
    let (app, request): (_, TokenRequest) = (&asked.app, parse(body)?);
    if !app.host.role.votes() {
        return Err(ErrorKind::Refused
            .because("only a control host gives out tokens")
            .help("`drover status` shows which they are")
            .into());
    } else if app.host.peer.addresses.is_empty() {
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
    app.submit(Submission::new(random_id(), asked.who("a member".into()), operation), 0).await?;

    let mut controls = app.core.look(|node, _| node.roster().controls.clone()).await?;
    controls.sort_by_key(|peer| peer.id != app.host.peer.id);
    let etcd = request.role.votes() && app.host.store == Some(StoreKind::Managed);
    let token = JoinToken {
        pin: tls::pin(&app.home)?,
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
    if !app.host.role.votes() || !(1..=MOST_ADDRESSES).contains(&peer.addresses.len()) {
        return Err(ErrorKind::BadInput
            .because(format!(
                "a host joins at a control host, with 1 to {MOST_ADDRESSES} addresses"
            ))
            .into());
    }
    let operation = Operation::Join { digest: digest(secret.as_bytes()), peer: peer.clone() };
    app.submit(Submission::new(key, peer.name.to_string(), operation), 0).await?;

    reply(&app.welcome(peer, &public_key).await?)
}

async fn welcome_back(asked: Asked, body: Body) -> Result<Welcome, Error> {
    let Application { peer, public_key, .. } = parse(body)?;
    match &asked.caller {
        Caller::Member(certificate) if tls::belongs_to(certificate, &peer) => {
            asked.app.welcome(peer, &public_key).await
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

impl App {
    /// All that a member needs for its role.
    async fn welcome(&self, peer: Peer, public_key: &str) -> Result<Welcome, Error> {
        let role = self.role_of(&peer).await?;
        let host = match role.votes() {
            true => HostFile { peer, role, ..self.host.clone() },
            false => HostFile::new(peer, role, None),
        };
        // Another control host may have sound files, and is asked next.
        let mut files = shared_files(&self.home, host.store.as_ref())
            .map_err(|error| Error { kind: ErrorKind::Unavailable, ..error })?;
        let signer = integrity::signer(&self.home, pki::CLUSTER_CA)?;
        files.insert(
            format!("{}.pem", pki::HOST),
            pki::certify_host(&signer, &host.peer, role.votes(), public_key)?,
        );
        Ok(Welcome { host, roster: self.core.look(|node, _| node.roster().clone()).await?, files })
    }

    /// Gets a new key and certificate from a control host, with all that goes with its role.
    pub(super) async fn fetch_credentials(&self) -> Result<(Welcome, Files), Error> {
        let mut files = Files::new();
        let public_key = pki::create_key(&mut files, pki::HOST)?;
        let application =
            Application { secret: String::new(), peer: self.host.peer.clone(), public_key };
        let answer = self.ask_controls(&Call::post(CREDENTIALS, &application), LOOKING).await;
        let welcome: Welcome =
            decode(&answer.ok_or(ErrorKind::Unavailable.because("no control host answers"))??)?;
        welcome.unpack(&self.home, &mut files).map(|()| (welcome, files))
    }

    /// Gives this host's view a moment to catch up with a join.
    async fn role_of(&self, peer: &Peer) -> Result<Role, Error> {
        for _ in 0..100 {
            let peer = peer.clone();
            let role = self.core.look(move |node, now| {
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
            .because(format!("{} does not know {} as a member", self.host.peer.name, peer.name)))
    }

    pub async fn keep_certificate_fresh(self: Arc<Self>) {
        loop {
            for damage in integrity::survey(&self.home, &self.host) {
                tracing::warn!("{damage}; {}", damage.help);
            }
            let renewed = if pki::is_renewal_due(&self.home) {
                self.renew_certificate().await
            } else {
                Ok(())
            };
            let pause = renewed.inspect_err(|error| {
                tracing::warn!("cannot renew this host's certificate yet: {error}")
            });
            sleep(Duration::from_secs(if pause.is_ok() { 3600 } else { 30 })).await;
        }
    }

    async fn renew_certificate(&self) -> Result<(), Error> {
        let _alone = self.reshaping.lock().await;
        let (home, peer) = (&self.home, self.host.peer.clone());
        if self.host.role.votes() {
            let mut files = Files::new();
            pki::certify_self(home, &mut files, &self.host)?;
            home.stage(home.draft()?, &files).and_then(|()| home.settle())?;
        } else {
            let application = Application {
                secret: String::new(),
                peer,
                public_key: pki::public_key(home, pki::HOST)?,
            };
            let answer = self.ask_controls(&Call::post(RENEW, &application), LOOKING).await;
            let certificate: String =
                decode(&answer.ok_or("none answers").or_cannot("reach a control host")??)?;
            home.write(&format!("{}.pem", pki::HOST), &certificate)?;
        }
        self.tls.reload(home)
    }
}
