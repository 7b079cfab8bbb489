//! Lets a request through to its route, or refuses it.
//!
//! Invariant: a token client's body is not read before its token has been checked, and its query
//! names no namespace that the token may not see. An agent reaches only the routes that admit
//! agents.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use drover_api::{ServiceQuery, Within};
use drover_model::{Access, Error, ErrorCode, ErrorKind, Rights, SpecId};

use super::access::{self, Bearer};
use super::agents::{self, Agent};
use super::reply::Refusal;
use super::request::Caller;
use super::routes::{Need, Route, keys_of};
use super::{Api, audit};
use crate::local::relay;

/// Requests a second, for each token, and for each address without one. A burst may have five times
/// as many.
const TOKEN_RATE: f64 = 100.0;
const ADDRESS_RATE: f64 = 20.0;
/// One load of the dashboard takes some forty files, so they are counted apart.
const FILE_RATE: f64 = 200.0;
const MOST_BUCKETS: usize = 10_000;
/// The body limit for all tokens but that of an admin of the whole cluster.
const LARGEST_BODY: usize = 4 << 20;
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// A handler's text for the audit entry. An empty text means that there is nothing to record.
#[derive(Clone, Default)]
pub struct Account(pub Arc<OnceLock<String>>);

/// Rate-limit buckets: how many requests each caller has left, and as of when.
#[derive(Default)]
pub struct Buckets(Mutex<BTreeMap<String, (f64, Instant)>>);

impl Buckets {
    fn take(&self, caller: String, rate: f64) -> Result<(), Refusal> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= MOST_BUCKETS {
            all.pop_first();
        }
        let (left, at) = all.entry(caller).or_insert((rate * 5.0, Instant::now()));
        *left = (*left + std::mem::replace(at, Instant::now()).elapsed().as_secs_f64() * rate)
            .min(rate * 5.0);
        if *left < 1.0 {
            let error = ErrorKind::Unavailable
                .because(format!("over {rate} requests a second"))
                .help("try again in a second");
            return Err(Refusal(error, StatusCode::TOO_MANY_REQUESTS));
        }
        *left -= 1.0;
        Ok(())
    }
}

pub fn forbidden(error: Error) -> Refusal {
    Refusal(error, StatusCode::FORBIDDEN)
}

/// What the gate knows of a route.
pub struct Policy {
    need: Need,
    admits_agents: bool,
    /// Absent for the dashboard's files, which are no part of the API.
    query_keys: Option<Vec<String>>,
}

impl Policy {
    pub fn of(route: &Route) -> Self {
        let is_file = route.path == "/" || route.path.starts_with("/ui/");
        let keys = route.queries.iter().copied().flat_map(keys_of);
        Self {
            need: route.need,
            admits_agents: route.admits_agents,
            query_keys: (!is_file).then(|| keys.collect()),
        }
    }

    /// Refuses unknown query keys. If they were ignored, a misspelt filter would widen an answer,
    /// and `?dry_run=true` would make the real change.
    fn check_query(&self, query: &str) -> Result<(), Error> {
        let Some(known) = &self.query_keys else { return Ok(()) };
        let pairs: Vec<(String, String)> = serde_urlencoded::from_str(query)
            .map_err(|error| ErrorKind::BadInput.because(error))?;
        match pairs.iter().find(|(key, _)| !known.contains(key)) {
            Some((key, _)) => {
                let unknown = Error::not_found("query key", key, known.iter().map(String::as_str))
                    .code(ErrorCode::UnknownKey);
                Err(unknown.or_see("drover schema api"))
            }
            None => Ok(()),
        }
    }
}

pub async fn gate(
    State((api, policy)): State<(Arc<Api>, Arc<Policy>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let caller = request.extensions().get::<Caller>().cloned();
    let account = Account::default();
    let what = format!("{} {}", request.method(), request.uri().path());
    let need = policy.need;
    let is_notable = request.method() == Method::POST && need != Need::Nothing;
    request.extensions_mut().insert(account.clone());
    // The host that was asked first has checked a query that it passes on, and may have added to
    // it.
    let is_passed_on =
        matches!(caller, Some(Caller::Member(_))) && request.headers().contains_key(relay::HOPS);
    let query = request.uri().query().filter(|_| !is_passed_on).unwrap_or_default().to_owned();
    let admitted = match &caller {
        Some(Caller::Local(_)) => Ok(()),
        Some(Caller::Member(certificate)) => {
            agents::admit(&api, certificate, policy.admits_agents, &mut request).await
        }
        _ => admit(&api, need, &mut request).await,
    };
    let admitted = admitted.and_then(|()| Ok(policy.check_query(&query)?));
    let agent = request.extensions().get::<Agent>().cloned();
    let bearer = request.extensions().get::<Bearer>().cloned();
    let mut response = match admitted {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let status = response.status();
    api.answers[usize::from(status.as_u16() / 100).min(5)].fetch_add(1, Ordering::Relaxed);
    let is_notable =
        is_notable || status == StatusCode::FORBIDDEN || need == Need::Cluster(Access::Admin);
    let what = account.0.get().cloned().unwrap_or(what);
    let asker = match (&caller, bearer) {
        (Some(Caller::Local(uid)), _) => Some((api.local_user(*uid), "socket".into())),
        (Some(Caller::TokenClient(visitor)), Some(bearer)) => {
            Some((bearer.who, visitor.address.to_string()))
        }
        _ => agent.map(|Agent(host)| (format!("agent:{host}"), host.to_string())),
    };
    if let Some((who, from)) =
        asker.filter(|_| is_notable && !what.is_empty() && status != StatusCode::TOO_MANY_REQUESTS)
    {
        audit::audit(&api, who, from, what, status.as_u16()).await;
    }
    response.headers_mut().extend(HEADERS.map(|(name, text)| {
        (axum::http::HeaderName::from_static(name), HeaderValue::from_static(text))
    }));
    response
}

async fn admit(api: &Arc<Api>, need: Need, request: &mut Request) -> Result<(), Refusal> {
    let Some(Caller::TokenClient(visitor)) = request.extensions().get().cloned() else {
        return Err(forbidden(ErrorKind::Refused.because("the caller is unknown")));
    };
    request.headers_mut().remove(relay::HOPS);
    let headers = request.headers().clone();
    let header = |name: &str| {
        headers
            .get(name)
            .map(|header_value| String::from_utf8_lossy(header_value.as_bytes()).into_owned())
    };
    if header("origin").is_some_and(|text| {
        text.split_once("://").map(|entry| entry.1) != header("host").as_deref()
    }) {
        return Err(forbidden(ErrorKind::Refused.because("the request comes from another origin")));
    }
    let as_address = || api.buckets.take(visitor.address.to_string(), ADDRESS_RATE);
    if need == Need::Nothing && request.uri().path().starts_with("/ui/") {
        return api.buckets.take(format!("files for {}", visitor.address), FILE_RATE);
    } else if need == Need::Nothing {
        return as_address();
    }
    let token = header("authorization").unwrap_or_default();
    let length = header("content-length");
    let is_chunked = header("transfer-encoding").is_some();
    let bearer = access::bearer(api, token.strip_prefix("Bearer ").unwrap_or_default())
        .await
        .or_else(|refusal| {
            as_address()?;
            tracing::info!(from = %visitor.address, "a request had no valid token");
            Err(refusal)
        })?;
    visitor.is_known.store(true, Ordering::Relaxed);
    request.extensions_mut().insert(bearer.clone());
    api.buckets.take(bearer.who, TOKEN_RATE)?;
    let rights = bearer.holder.rights;
    let query = request.uri().query().unwrap_or_default().to_owned();
    let bad = |error| ErrorKind::BadInput.because(error);
    match need {
        Need::Nothing | Need::Token => Ok(()),
        Need::Service => {
            let ServiceQuery { service } = serde_urlencoded::from_str(&query).map_err(bad)?;
            rights.need(Access::Viewer, SpecId::Service(service).namespace())
        }
        Need::Cluster(role) => rights.need(role, None),
        Need::Member => Err(ErrorKind::Refused
            .because("only the cluster's hosts may ask that")
            .help("run it on one of them")),
    }
    .map_err(forbidden)?;
    let is_large = is_chunked
        || length.is_some_and(|length| {
            length.parse::<usize>().ok().is_none_or(|length| length > LARGEST_BODY)
        });
    if is_large && rights.cluster != Some(Access::Admin) {
        let why = format!("a body needs a Content-Length of at most {} MiB", LARGEST_BODY >> 20);
        return Err(Refusal(ErrorKind::BadInput.because(why), StatusCode::PAYLOAD_TOO_LARGE));
    }
    if rights.cluster.is_none() {
        let target =
            format!("{}?{}", request.uri().path(), confined(&query, &rights).map_err(bad)?);
        *request.uri_mut() = target.parse().map_err(|error| ErrorKind::BadInput.because(error))?;
    }
    Ok(())
}

/// Rewrites the query so that it names only namespaces that the token may see.
fn confined(query: &str, rights: &Rights) -> Result<String, serde_urlencoded::de::Error> {
    let (request, mut pairs): (Within, Vec<(String, String)>) =
        (serde_urlencoded::from_str(query)?, serde_urlencoded::from_str(query)?);
    let own = rights.namespaces.keys().map(|namespace| namespace.as_str());
    let seen = own.filter(|own| {
        request.namespace.iter().all(|text| text.split(',').any(|part| part == *own))
    });
    pairs.retain(|entry| entry.0 != "namespace");
    // The comma keeps an empty list from reading as no filter.
    pairs.push(("namespace".into(), seen.collect::<Vec<_>>().join(",") + ","));
    Ok(serde_urlencoded::to_string(pairs).unwrap_or("namespace=,".into()))
}
