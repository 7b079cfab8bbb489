//! The request context: who is asking, and how the request arrived.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use drover_api::{Call, Holder};
use drover_core::Inspector;
use drover_model::{Access, Error, ErrorKind, HostName, Rights};
use rustls::pki_types::CertificateDer;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Api;
use super::access::Bearer;
use super::agents::Agent;
use super::gate::Account;
use super::reply::{Reply, reply};
use crate::errors::no_store;
use crate::local::{MOST_HOPS, relay};
use crate::state_dir::tls;

#[derive(Clone)]
pub enum Caller {
    Local(u32),
    Member(CertificateDer<'static>),
    TokenClient(Arc<Visitor>),
}

/// A connection without a certificate.
pub struct Visitor {
    pub address: IpAddr,
    /// Whether the connection has shown a valid token.
    pub is_known: AtomicBool,
}

/// What every handler needs to know of a request.
#[derive(Clone)]
pub struct RequestContext {
    pub(super) api: Arc<Api>,
    pub(super) caller: Caller,
    uri: axum::http::Uri,
    /// How many hosts have relayed the request.
    pub(super) hops: u8,
    pub(super) bearer: Option<Bearer>,
    /// The agent that asks, itself or through another control host.
    pub(super) agent: Option<HostName>,
    account: Account,
}

impl FromRequestParts<Arc<Api>> for RequestContext {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        let caller =
            parts.extensions.get().cloned().ok_or(StatusCode::FORBIDDEN.into_response())?;
        let bearer = parts.extensions.get().cloned();
        let account = parts.extensions.get().cloned().unwrap_or_default();
        let hops = parts
            .headers
            .get(relay::HOPS)
            .and_then(|hops| hops.to_str().ok()?.parse().ok())
            .unwrap_or(0);
        let agent = parts.extensions.get::<Agent>().map(|agent| agent.0.clone());
        Ok(Self { api: api.clone(), caller, uri: parts.uri.clone(), hops, bearer, agent, account })
    }
}

impl RequestContext {
    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Query::try_from_uri(&self.uri)
            .map(|query| query.0)
            .map_err(|error| ErrorKind::BadInput.because(error))
    }

    pub(super) fn as_call(&self) -> Call {
        Call { target: self.uri.to_string(), ..Call::get("", &()) }
    }

    /// For the calls that this host makes to work its answer out, which are not relayed ones.
    pub(super) fn as_own(&self) -> Self {
        Self { hops: 0, ..self.clone() }
    }

    pub(super) fn is_from_control(&self) -> bool {
        matches!(&self.caller, Caller::Member(certificate) if tls::holder(certificate).1)
    }

    /// Who is asking, as jobs record it. A member that passes a request on has filled this in.
    pub(super) fn who(&self, claimed: String) -> String {
        match (&self.caller, &self.bearer) {
            (Caller::Local(uid), _) => self.api.local_user(*uid),
            (_, Some(bearer)) => bearer.who.clone(),
            _ => claimed,
        }
    }

    /// The caller's rights. A caller that passed the gate without a token is the local socket or a
    /// member.
    pub(super) fn as_bearer(&self) -> Bearer {
        let who = self.who("a member".into());
        let is_agent = self.agent.is_some() || !self.api.local.votes();
        let rights =
            Rights::everything().at_most(if is_agent { Access::Viewer } else { Access::Admin });
        let holder = Holder { name: who.clone(), rights, expires: None };
        self.bearer.clone().unwrap_or(Bearer {
            who,
            holder,
            digest: None,
            session: None,
            person: None,
        })
    }

    /// Where the request comes from, for the audit trail.
    pub(super) fn origin(&self) -> String {
        match &self.caller {
            Caller::TokenClient(visitor) => visitor.address.to_string(),
            Caller::Local(_) => "socket".into(),
            Caller::Member(_) => "a member".into(),
        }
    }

    /// Sets the text of the request's audit entry.
    pub(super) fn tell(&self, what: String) {
        let _ = self.account.0.set(what);
    }

    /// Answers from the leader, or else from this host's copy of the cluster state.
    pub(super) async fn inspect<T: Serialize + Send + 'static>(
        &self,
        query: impl FnOnce(&Inspector<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Reply {
        if let Some(answer) =
            self.api.local.ask_leader(&self.as_call(), self.hops, relay::LOOKING).await
        {
            return Ok(answer?.into());
        }
        reply(&self.api.local.inspected(query).await?.ok_or_else(no_store)??)
    }

    /// Relays the call to `host`. Returns `None` if that is this host, which must answer itself.
    pub(super) async fn elsewhere(
        &self,
        host: &HostName,
        call: &Call,
        limit: Duration,
    ) -> Option<Result<Bytes, Error>> {
        let api = &self.api;
        let name = host.clone();
        if *host == api.local.host.peer.name {
            return None;
        }
        let member = api.local.inspected(move |cluster| Some(cluster.member(&name)?.0.clone()));
        let answer = match member.await {
            Ok(Some(None)) => Some(Err(Error::unknown("host", host.as_str(), []))),
            Ok(Some(Some(peer))) if self.hops < MOST_HOPS => {
                api.local.call(&peer, call, self.hops, limit).await.ok()
            }
            Ok(None) if !api.local.host.role.votes() => api.local.ask_controls(call, limit).await,
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        };
        let unreachable = ErrorKind::Failed.because(format!("cannot reach {host}"));
        Some(answer.unwrap_or(Err(unreachable.help("`drover status` shows how it stands"))))
    }
}
