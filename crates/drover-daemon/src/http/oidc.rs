//! Signs people in through an OpenID Connect provider, by the code flow with PKCE.
//!
//! Nothing is stored. The token is the person's name and groups, sealed under the cluster's key, and
//! its roles are looked up at each request. So a change of `groups` takes effect at once.

use axum::http::StatusCode;
use drover_api::{Holder, OidcBeginning, OidcChallenge, OidcEnding, Token};
use drover_core::Inspector;
use drover_model::{Error, ErrorKind, Oidc, Rights, SecretText, Value, listed, printable};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Api;
use super::access::Bearer;
use super::gate::forbidden;
use super::reply::{Body, Refusal, Reply, parse, reply};
use super::request::RequestContext;
use crate::errors::{OrCannot, no_store};
use crate::identity::Provider;
use crate::state_dir::{Sealer, random_id};

pub const PREFIX: &str = "sso.";
const LABEL: &str = "sign-in";
/// Anyone may begin a sign-in, and each holds a thread while the provider answers.
pub const MOST_AT_ONCE: usize = 8;

/// What a token says of its holder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    issuer: String,
    name: String,
    groups: Vec<String>,
    expires: Timestamp,
}

async fn settings(api: &Api) -> Result<Option<(Oidc, Option<SecretText>)>, Error> {
    let read = |cluster: &Inspector<'_>| {
        let oidc = cluster.specs().cluster.oidc.as_deref()?.clone();
        let secrets = cluster.specs().reveal(oidc.client_secret.iter().filter_map(Value::secret));
        Some((oidc, secrets.into_values().next()))
    };
    api.local.inspected(read).await?.ok_or_else(no_store)
}

fn sealer(api: &Api) -> Result<&Sealer, Error> {
    api.local.records.as_ref().map(|records| records.sealer()).ok_or_else(no_store)
}

/// What the person may do under today's settings.
pub async fn rights_of(api: &Api, person: &Person) -> Result<Option<Rights>, Error> {
    let oidc = settings(api).await?.map(|(oidc, _)| oidc);
    Ok(oidc
        .filter(|oidc| oidc.issuer == person.issuer)
        .and_then(|oidc| oidc.rights_of(&person.groups)))
}

/// Takes a token without its prefix.
pub async fn bearer(api: &Api, sealed: &str) -> Result<Option<Bearer>, Error> {
    let opened = sealer(api)?.open(LABEL, sealed);
    let Some(person) = opened.and_then(|bytes| serde_json::from_slice(&bytes).ok()) else {
        return Ok(None);
    };
    Ok(rights_of(api, &person).await?.map(|rights| as_bearer(person, rights)))
}

fn as_bearer(person: Person, rights: Rights) -> Bearer {
    let holder =
        Holder { name: person.name.clone(), rights: rights.clone(), expires: Some(person.expires) };
    let who = format!("sso:{}", person.name);
    Bearer { who, holder, digest: None, session: None, person: Some((person, rights)) }
}

async fn with_provider<T: Send + 'static>(
    api: &Api,
    work: impl FnOnce(Provider) -> Result<T, Error> + Send + 'static,
) -> Result<(Oidc, T), Refusal> {
    let (oidc, secret) = settings(api).await?.ok_or_else(|| {
        ErrorKind::Refused
            .because("this cluster has no single sign-on")
            .help("an admin sets it up with `oidc` in the Cluster spec")
    })?;
    let turn = api.sign_ins.clone().try_acquire_owned().map_err(|_| {
        let error = ErrorKind::Unavailable.because("too many people are signing in");
        Refusal(error.help("try again in a second"), StatusCode::TOO_MANY_REQUESTS)
    })?;
    let settings = oidc.clone();
    let asked = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work(Provider::discover(settings, secret)?)
    });
    match asked.await.or_cannot("ask the provider")? {
        Ok(answer) => Ok((oidc, answer)),
        Err(error) if error.kind == ErrorKind::Refused => {
            Err(Refusal(error, StatusCode::UNAUTHORIZED))
        }
        Err(error) => Err(Refusal(error, StatusCode::FAILED_DEPENDENCY)),
    }
}

pub async fn is_offered(request: RequestContext) -> Reply {
    reply(&settings(&request.api).await?.is_some())
}

pub async fn begin(request: RequestContext, body: Body) -> Reply {
    let OidcBeginning { redirect_uri } = parse(body)?;
    let challenge = move |provider: Provider| {
        let state = random_id();
        let verifier = random_id() + &random_id();
        Ok(OidcChallenge {
            url: provider.login_url(&redirect_uri, &state, &verifier),
            state,
            verifier,
        })
    };
    reply(&with_provider(&request.api, challenge).await?.1)
}

pub async fn finish(request: RequestContext, body: Body) -> Reply {
    let api = &request.api;
    let OidcEnding { redirect_uri, code, verifier, session } = parse(body)?;
    let redeem = move |provider: Provider| provider.redeem(&redirect_uri, &code, &verifier);
    let (oidc, identity) = with_provider(api, redeem).await?;
    let name = printable(&identity.name).chars().take(100).collect::<String>();
    let rights = oidc.rights_of(&identity.groups);
    let status = if rights.is_some() { StatusCode::OK } else { StatusCode::FORBIDDEN };
    super::audit::audit(
        api,
        format!("sso:{name}"),
        request.origin(),
        "sign in".into(),
        status.as_u16(),
    )
    .await;
    let rights = rights.ok_or_else(|| {
        let help = match listed(&identity.groups) {
            groups if groups.is_empty() => {
                "the provider named no group; an admin should check `scopes` and `groups_claim`"
                    .into()
            }
            groups => format!("an admin can add one of these to `oidc.groups`: {groups}"),
        };
        forbidden(
            ErrorKind::Refused.because(format!("{name} is in no group that has a role")).help(help),
        )
    })?;
    let groups =
        identity.groups.into_iter().filter(|group| oidc.groups.contains_key(group)).collect();
    let life = oidc.valid_for();
    let person = Person { issuer: oidc.issuer, name, groups, expires: Timestamp::now() + life };
    let token = if session {
        api.sessions.issue(as_bearer(person, rights), life)
    } else {
        PREFIX.to_owned() + &sealer(api)?.seal(LABEL, serde_json::json!(person).to_string().into())
    };
    reply(&Token { token })
}
