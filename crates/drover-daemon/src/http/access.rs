//! The API's tokens. Each is the Secret `drover/token.NAME`, which holds its digest and its rights.

use std::time::Duration;

use axum::http::StatusCode;
use drover_api::tls::digest;
use drover_api::{AccessRequest, ClusterAddress, Holder, Issued, Revocation};
use drover_model::{
    Error, ErrorKind, Operation, Peer, Rights, Secret, SecretName, SecretText, Spec, SpecId,
    Submission, listed,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::reply::{Body, Refusal, Reply, parse, reply};
use super::request::RequestContext;
use super::{Api, oidc};
use crate::errors::no_store;
use crate::state_dir::{random_id, tls};

pub const PREFIX: &str = "drover/token.";
const KEY: &str = "grant";
const LONGEST_LIFE: Duration = Duration::from_secs(5 * 366 * 86_400);

#[derive(Clone)]
pub struct Bearer {
    /// The caller's name, as jobs record it.
    pub who: String,
    pub holder: Holder,
    /// The digest of the stored token from which the rights come, if any.
    pub digest: Option<String>,
    /// The digest of the session that the request came through, if any.
    pub session: Option<String>,
    /// Who has signed in through the provider, and the rights that their groups had then.
    pub person: Option<(oidc::Person, Rights)>,
}

#[derive(Serialize, Deserialize)]
struct Grant {
    holder: Holder,
    digest: String,
}

fn grant_in(secret: &Secret) -> Option<Grant> {
    secret.name.as_str().strip_prefix(PREFIX)?;
    serde_json::from_str(&secret.data.get(KEY)?.0).ok()
}

fn secret_name(name: &str) -> Result<SecretName, Error> {
    let secret =
        format!("{PREFIX}{name}").parse().ok().filter(|_| !name.is_empty() && name.len() <= 50);
    secret.ok_or_else(|| {
        ErrorKind::BadInput
            .because("that cannot name a token")
            .help("use up to 50 letters, digits and `-_.`")
    })
}

async fn stored_grant(api: &Api, name: &str) -> Result<Option<Grant>, Error> {
    if !api.local.votes() {
        return Err(ErrorKind::Refused
            .because("only control hosts know the tokens")
            .help("`drover status` shows which they are"));
    }
    let Ok(name) = secret_name(name) else { return Ok(None) };
    api.local
        .inspected(move |cluster| grant_in(cluster.specs().secrets.get(&name)?))
        .await?
        .ok_or_else(no_store)
}

/// Looks up who holds a token. A stored token is `drv.NAME.RANDOM`. A session token takes its
/// rights from a stored token, from a single sign-on or from the local socket.
pub async fn bearer(api: &Api, token: &str) -> Result<Bearer, Refusal> {
    let given = digest(token.as_bytes());
    let found = match token.strip_prefix("drv.").and_then(|text| text.rsplit_once('.')) {
        Some((name, _)) => {
            let grant = stored_grant(api, name).await?.filter(|grant| grant.digest == given);
            grant.map(|grant| Bearer {
                who: format!("token:{name}"),
                holder: grant.holder,
                digest: Some(given),
                session: None,
                person: None,
            })
        }
        None if let Some(sealed) = token.strip_prefix(oidc::PREFIX) => {
            oidc::bearer(api, sealed).await?
        }
        None => match api.sessions.find(&given) {
            Some(Bearer { person: Some((person, rights)), .. })
                if oidc::rights_of(api, &person).await?.as_ref() != Some(&rights) =>
            {
                None
            }
            Some(bearer)
                if bearer.digest.is_some()
                    && stored_grant(api, &bearer.holder.name).await?.map(|grant| grant.digest)
                        != bearer.digest =>
            {
                None
            }
            other => other.map(|bearer| Bearer { session: Some(given), ..bearer }),
        },
    };
    let why = match found {
        Some(bearer) if bearer.holder.expires.is_none_or(|time| time > Timestamp::now()) => {
            return Ok(bearer);
        }
        Some(_) => "the token has expired",
        None if token.is_empty() => "that needs a token",
        None => "the token is unknown, or was revoked or signed out",
    };
    let help = if token.starts_with(oidc::PREFIX) {
        "sign in again with `drover login`"
    } else {
        "an admin makes one with `drover access grant`"
    };
    Err(Refusal(ErrorKind::Refused.because(why).help(help), StatusCode::UNAUTHORIZED))
}

/// Submits a change to a token, and returns once this host has seen the change.
async fn change_token(
    api: &Api,
    who: String,
    name: &str,
    operation: Operation,
    digest: Option<&str>,
) -> Result<(), Error> {
    let mut submission = Submission::new(random_id(), who, operation);
    submission.options.priority = 100;
    let job = api.local.submit(submission, 0).await?.job;
    for _ in 0..500 {
        if stored_grant(api, name).await?.as_ref().map(|grant| &*grant.digest) == digest {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(ErrorKind::Refused
        .because(format!("job {} has not stored it yet", listed(job)))
        .help("`drover job show` says why"))
}

pub async fn list(request: RequestContext) -> Reply {
    request
        .inspect(|cluster| {
            Ok(cluster
                .specs()
                .secrets
                .values()
                .filter_map(grant_in)
                .map(|grant| grant.holder)
                .collect::<Vec<_>>())
        })
        .await
}

pub async fn who_am_i(request: RequestContext) -> Reply {
    reply(&request.as_bearer().holder)
}

pub async fn grant(request: RequestContext, body: Body) -> Reply {
    let api = &request.api;
    let AccessRequest { name, rights, valid_for } = parse(body)?;
    let secret = secret_name(&name)?;
    let bad = |why: &str| Err(ErrorKind::BadInput.because(why).into());
    request.tell(format!("grant {name} {}", serde_json::json!(rights)));
    if let Some(flaw) = rights.flaw() {
        return bad(&flaw.describe("--root"));
    } else if valid_for.0 > LONGEST_LIFE {
        return bad("a token lasts at most five years");
    } else if stored_grant(api, &name).await?.is_some() {
        return Err(ErrorKind::Refused
            .because(format!("there is a token {name}"))
            .help("revoke it first")
            .into());
    }
    let token = format!("drv.{name}.{}{}", random_id(), random_id());
    let holder =
        Holder { name: name.clone(), rights, expires: Some(Timestamp::now() + valid_for.0) };
    let grant = Grant { holder, digest: digest(token.as_bytes()) };
    let data = [(KEY.into(), SecretText(serde_json::json!(grant).to_string().into()))].into();
    let specs = vec![Spec::Secret(Secret {
        name: secret,
        data,
        versions: Default::default(),
        is_fallback: false,
    })];
    change_token(
        api,
        request.who("a member".into()),
        &name,
        Operation::apply(specs),
        Some(&grant.digest),
    )
    .await?;
    let ClusterAddress { servers, pin } = cluster_address(api).await?;
    reply(&Issued { token, servers, pin })
}

async fn cluster_address(api: &Api) -> Result<ClusterAddress, Error> {
    let controls = api.local.core.query(|node, _| node.roster().controls.clone()).await?;
    let servers = controls.iter().flat_map(Peer::sockets).map(|address| address.to_string());
    Ok(ClusterAddress { servers: servers.collect(), pin: tls::pin(&api.local.state_dir)? })
}

pub async fn pin(request: RequestContext) -> Reply {
    reply(&cluster_address(&request.api).await?)
}

pub async fn revoke(request: RequestContext, body: Body) -> Reply {
    let Revocation { name } = parse(body)?;
    let operation = Operation::Delete { specs: vec![SpecId::Secret(secret_name(&name)?)] };
    request.tell(format!("revoke {name}"));
    let unknown = || Error::not_found("token", &name, []).or_see("drover access ls");
    let holder = stored_grant(&request.api, &name).await?.ok_or_else(unknown)?.holder;
    change_token(&request.api, request.who("a member".into()), &name, operation, None).await?;
    reply(&holder)
}
