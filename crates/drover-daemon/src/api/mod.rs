//! The HTTP API. Any host answers: it passes a request on to the leader, and when there is none it
//! says what it knows itself, marked as stale.

mod access;
mod adoption;
mod agents;
mod audit;
mod backups;
mod beckoning;
mod builds;
mod changes;
mod checkups;
mod disks;
mod enrolment;
mod evidence;
mod gate;
mod images;
mod local;
mod logs;
mod looks;
mod metrics;
mod openapi;
mod overview;
mod questions;
mod rekeying;
mod relay;
mod routes;
mod status;
mod stream;
mod ui;
mod upkeep;

pub use beckoning::BECKON;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Query};
use axum::http::{StatusCode, request::Parts};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use drover_api::{Call, Holder, Seen};
use drover_core::Inspector;
use drover_host::Drivers;
use drover_model::{Access, Error, ErrorKind, HostName, Rights};
use rustls::pki_types::CertificateDer;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::daemon::Core;
use crate::home::{Home, HostFile};
use crate::store::Records;
use crate::tls::Tls;
pub use builds::offer_build;
pub use openapi::document as openapi;

/// Unless a route says more.
const LARGEST_BODY: usize = 64 << 10;

pub struct App {
    home: Home,
    host: HostFile,
    pub tls: Tls,
    drivers: Drivers,
    pub core: Core,
    /// The control host that an agent asks first, counting round the roster.
    preferred: AtomicUsize,
    rehearsals: status::Rehearsals,
    records: Option<Arc<Records>>,
    /// Where the program is installed.
    program: PathBuf,
    /// Held by whatever changes the state folder.
    reshaping: tokio::sync::Mutex<()>,
    backup_trouble: tokio::sync::watch::Sender<Option<String>>,
    disks: disks::LastScan,
    router: OnceLock<Router>,
    buckets: gate::Buckets,
    /// By the first digit of their status.
    answers: [AtomicU64; 6],
    links: ui::Passes,
    sessions: ui::Passes,
    /// Where the dashboard is served without TLS, once it has been asked for.
    loopback: tokio::sync::OnceCell<SocketAddr>,
    pondering: Arc<tokio::sync::Mutex<()>>,
    adoptions: adoption::Searches,
    pub visitors: crate::listen::Visitors,
}

#[derive(Clone)]
pub enum Caller {
    Local(u32),
    Member(CertificateDer<'static>),
    Stranger(Arc<Visitor>),
}

/// A connection without a certificate.
pub struct Visitor {
    pub address: IpAddr,
    /// It has shown a valid token.
    pub is_known: AtomicBool,
}

impl App {
    pub fn new(
        home: Home,
        host: HostFile,
        tls: Tls,
        drivers: Drivers,
        core: Core,
        records: Option<Arc<Records>>,
        program: PathBuf,
    ) -> Self {
        Self {
            home,
            host,
            tls,
            drivers,
            core,
            preferred: AtomicUsize::new(0),
            rehearsals: Default::default(),
            records,
            program,
            reshaping: Default::default(),
            backup_trouble: Default::default(),
            disks: Default::default(),
            router: Default::default(),
            buckets: Default::default(),
            answers: Default::default(),
            links: Default::default(),
            sessions: Default::default(),
            loopback: Default::default(),
            pondering: Default::default(),
            adoptions: Default::default(),
            visitors: Default::default(),
        }
    }

    pub fn votes(&self) -> bool {
        self.host.role.votes()
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let build = || {
            let guarded = routes::all().into_iter().fold(Router::new(), |router, it| {
                let state = (self.clone(), Arc::new(gate::Policy::of(&it)));
                router.route(it.path, it.handler.route_layer(from_fn_with_state(state, gate::gate)))
            });
            let wrong_method = || async {
                Refusal(
                    ErrorKind::BadInput.because("that route takes another method"),
                    StatusCode::METHOD_NOT_ALLOWED,
                )
            };
            guarded
                .fallback(no_route)
                .method_not_allowed_fallback(wrong_method)
                .layer(DefaultBodyLimit::max(LARGEST_BODY))
                .with_state(self.clone())
        };
        self.router.get_or_init(build).clone()
    }

    fn local_user(&self, uid: u32) -> String {
        let user =
            if uid == 0 { "root".into() } else { std::env::var("USER").unwrap_or(uid.to_string()) };
        format!("{user}@{}", self.host.peer.name)
    }
}

async fn no_route() -> Refusal {
    Refusal(ErrorKind::BadInput.because("there is no such route"), StatusCode::NOT_FOUND)
}

/// What every handler needs to know of a request.
struct Asked {
    app: Arc<App>,
    caller: Caller,
    uri: axum::http::Uri,
    /// How many hosts have passed it on.
    hops: u8,
    bearer: Option<access::Bearer>,
    /// The agent that asks, itself or through another control host.
    agent: Option<HostName>,
    account: gate::Account,
}

impl FromRequestParts<Arc<App>> for Asked {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let caller =
            parts.extensions.get().cloned().ok_or(StatusCode::FORBIDDEN.into_response())?;
        let (bearer, account) =
            (parts.extensions.get().cloned(), parts.extensions.get().cloned().unwrap_or_default());
        let hops = parts
            .headers
            .get(relay::HOPS)
            .and_then(|hops| hops.to_str().ok()?.parse().ok())
            .unwrap_or(0);
        let agent = parts.extensions.get::<agents::Agent>().map(|agent| agent.0.clone());
        Ok(Self { app: app.clone(), caller, uri: parts.uri.clone(), hops, bearer, agent, account })
    }
}

impl Asked {
    fn query<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Query::try_from_uri(&self.uri)
            .map(|query| query.0)
            .map_err(|error| ErrorKind::BadInput.because(error))
    }

    fn as_call(&self) -> Call {
        Call { target: self.uri.to_string(), ..Call::get("", &()) }
    }

    fn is_from_control(&self) -> bool {
        matches!(&self.caller, Caller::Member(certificate) if crate::tls::holder(certificate).1)
    }

    /// Who is asking, as jobs record it. A member that passes a request on has filled this in.
    fn who(&self, claimed: String) -> String {
        match (&self.caller, &self.bearer) {
            (Caller::Local(uid), _) => self.app.local_user(*uid),
            (_, Some(bearer)) => bearer.who.clone(),
            _ => claimed,
        }
    }

    /// Past the gate, whoever has no token is the local socket or a member.
    fn as_bearer(&self) -> access::Bearer {
        let who = self.who("a member".into());
        let is_agent = self.agent.is_some() || !self.app.votes();
        let rights =
            Rights::everything().at_most(if is_agent { Access::Viewer } else { Access::Admin });
        let holder = Holder { name: who.clone(), rights, expires: None };
        self.bearer.clone().unwrap_or(access::Bearer { who, holder, digest: None, session: None })
    }

    /// Words for the audit trail.
    fn tell(&self, what: String) {
        let _ = self.account.0.set(what);
    }

    /// Answers from the leader, or else from this host's own view of the cluster.
    async fn inspect<T: Serialize + Send + 'static>(
        &self,
        look: impl FnOnce(&Inspector<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Reply {
        if let Some(answer) = self.app.ask_leader(&self.as_call(), self.hops, relay::LOOKING).await
        {
            return Ok(answer?.into());
        }
        reply(
            &self
                .app
                .core
                .look(move |node, now| look(&node.inspect(now).ok_or_else(no_store)?))
                .await??,
        )
    }
}

struct JsonBytes(Bytes);
struct Refusal(Error, StatusCode);
type Reply = Result<JsonBytes, Refusal>;

impl From<Bytes> for JsonBytes {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::BadInput => StatusCode::BAD_REQUEST,
            ErrorKind::Refused => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(error, status)
    }
}

impl IntoResponse for JsonBytes {
    fn into_response(self) -> Response {
        ([("content-type", "application/json")], self.0).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.1 == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        (self.1, challenge, Json(self.0)).into_response()
    }
}

fn reply(value: &impl Serialize) -> Reply {
    Ok(JsonBytes(
        serde_json::to_vec(value).map_err(|error| ErrorKind::Failed.because(error))?.into(),
    ))
}

type Body = Result<Bytes, axum::extract::rejection::BytesRejection>;

fn parse<T: DeserializeOwned>(body: Body) -> Result<T, Error> {
    let body = body.map_err(|error| ErrorKind::BadInput.because(error))?;
    serde_json::from_slice(&body)
        .map_err(|error| ErrorKind::BadInput.because(format!("cannot read the request: {error}")))
}

fn seen<T>(cluster: &Inspector<'_>, value: T) -> Result<Seen<T>, Error> {
    Ok(Seen { stale: cluster.is_stale(), value })
}

fn no_store() -> Error {
    ErrorKind::Unavailable
        .because("this host cannot reach the cluster's store")
        .help("`drover status` shows what it knows")
}
