//! The HTTP API. Any host answers: it passes a request on to the leader, and when there is none it
//! says what it knows itself, marked as stale.

mod backups;
mod beckoning;
mod builds;
mod checkups;
mod disks;
mod enrolment;
mod evidence;
mod images;
mod logs;
mod probes;
mod rekeying;
mod relay;
mod status;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Query, State};
use axum::http::{StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use drover_api::*;
use drover_core::{Input, Inspector};
use drover_host::Drivers;
use drover_model::{Error, ErrorKind, Submission};
use rustls::pki_types::CertificateDer;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::daemon::{Core, Message};
use crate::enrol::JOIN;
use crate::home::{Home, HostFile};
use crate::store::Records;
use crate::tls::Tls;
pub use builds::offer_build;

const LARGEST_SUBMISSION: usize = 256 << 20;
const LARGEST_OTHER_BODY: usize = 64 << 10;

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
    failed_probes: tokio::sync::watch::Sender<drover_core::FailedProbes>,
}

#[derive(Clone)]
pub enum Caller {
    Local(u32),
    Member(CertificateDer<'static>),
    Stranger,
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
            failed_probes: Default::default(),
        }
    }

    pub fn votes(&self) -> bool {
        self.host.role.votes()
    }

    pub fn router(self: Arc<Self>, caller: Caller) -> Router {
        let routes = match caller {
            Caller::Stranger => Router::new().route(JOIN, post(enrolment::join)),
            Caller::Local(_) | Caller::Member(_) => Router::new()
                .route(STATUS, get(status::status))
                .route(SERVICE, get(service))
                .route(WHY, get(why))
                .route(SPECS, get(specs))
                .route(SNAPSHOT, get(snapshot))
                .route(MACHINES, get(machines))
                .route(ATTRIBUTES, get(attributes))
                .route(EVENTS, get(events))
                .route(
                    JOBS,
                    get(jobs).merge(post(submit).layer(DefaultBodyLimit::max(LARGEST_SUBMISSION))),
                )
                .merge(checkups::routes())
                .route(LOCKS, get(locks))
                .route(HISTORY, get(history))
                .route(LOGS, get(logs::read))
                .route(DISKS, get(disks::list))
                .route(DISK_RULES, get(disks::rules))
                .route(CONDITION, get(evidence::condition))
                .route(EVIDENCE, get(evidence::evidence))
                .route(IMAGE_PULL, post(images::pull))
                .route(IMAGE_RUNNING, get(images::running))
                .route(IMAGE_TAGS, get(images::tags))
                .route(TOKENS, post(enrolment::token))
                .route(enrolment::RENEW, post(enrolment::renew))
                .route(enrolment::CREDENTIALS, post(enrolment::credentials))
                .route(rekeying::NEXT_KEYS, get(rekeying::next_keys))
                .route(builds::BUILD, get(builds::serve))
                .route(
                    beckoning::BECKON,
                    post(beckoning::heed).layer(DefaultBodyLimit::max(1 << 20)),
                )
                .route(BACKUP, get(backups::backup))
                .route(LOCAL_RESTART, post(local_restart))
                .route(LOCAL_STATUS, get(local_status))
                .route(LOCAL_STOP, post(local_stop)),
        };
        let unknown = || async {
            (StatusCode::NOT_FOUND, Json(ErrorKind::BadInput.because("there is no such route")))
        };
        routes
            .fallback(unknown)
            .layer(DefaultBodyLimit::max(LARGEST_OTHER_BODY))
            .layer(Extension(caller))
            .with_state(self)
    }
}

/// What every handler needs to know of a request.
struct Asked {
    app: Arc<App>,
    caller: Caller,
    uri: axum::http::Uri,
    /// How many hosts have passed it on.
    hops: u8,
}

impl FromRequestParts<Arc<App>> for Asked {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let caller = parts.extensions.get().cloned().unwrap_or(Caller::Stranger);
        let hops = parts
            .headers
            .get(relay::HOPS)
            .and_then(|hops| hops.to_str().ok()?.parse().ok())
            .unwrap_or(0);
        Ok(Self { app: app.clone(), caller, uri: parts.uri.clone(), hops })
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
        match self.caller {
            Caller::Local(0) => format!("root@{}", self.app.host.peer.name),
            Caller::Local(uid) => format!(
                "{}@{}",
                std::env::var("USER").unwrap_or(uid.to_string()),
                self.app.host.peer.name
            ),
            Caller::Member(_) | Caller::Stranger => claimed,
        }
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
struct Refusal(Error);
type Reply = Result<JsonBytes, Refusal>;

impl From<Bytes> for JsonBytes {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for JsonBytes {
    fn into_response(self) -> Response {
        ([("content-type", "application/json")], self.0).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0.kind {
            ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::BadInput => StatusCode::BAD_REQUEST,
            ErrorKind::Refused => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self.0)).into_response()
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

async fn local_status(State(app): State<Arc<App>>) -> Reply {
    reply(&app.core.look(|node, _| node.local_status()).await?)
}

async fn service(asked: Asked) -> Reply {
    let ServiceQuery { service } = asked.query()?;
    asked.inspect(move |cluster| seen(cluster, cluster.service(&service)?)).await
}

async fn why(asked: Asked) -> Reply {
    let ServiceQuery { service } = asked.query()?;
    asked.inspect(move |cluster| cluster.why(&service)).await
}

async fn specs(asked: Asked) -> Reply {
    asked.inspect(|cluster| seen(cluster, cluster.export())).await
}

async fn snapshot(asked: Asked) -> Reply {
    asked.inspect(|cluster| seen(cluster, cluster.snapshot())).await
}

async fn attributes(asked: Asked) -> Reply {
    asked.inspect(|cluster| seen(cluster, cluster.roll())).await
}

async fn machines(asked: Asked) -> Reply {
    let MachineQuery { reservation } = asked.query()?;
    let chosen = move |cluster: &Inspector<'_>| {
        let all = cluster.specs().machines();
        let chosen: Vec<_> =
            all.filter(|it| reservation.is_none() || it.reservation == reservation).collect();
        match reservation.filter(|_| chosen.is_empty()) {
            Some(key) => {
                Err(Error::unknown("reservation", key.as_str(), []).or_see("drover reservation ls"))
            }
            None => seen(cluster, chosen),
        }
    };
    asked.inspect(chosen).await
}

async fn events(asked: Asked) -> Reply {
    let EventQuery { service, after, limit } = asked.query()?;
    let latest = move |cluster: &Inspector<'_>| {
        let newest_first = cluster.events(after.unwrap_or(0), service.as_ref()).rev();
        let mut events: Vec<_> = newest_first.take(limit.unwrap_or(usize::MAX)).cloned().collect();
        events.reverse();
        seen(cluster, events)
    };
    asked.inspect(latest).await
}

async fn jobs(asked: Asked) -> Reply {
    let JobQuery { id, family } = asked.query()?;
    asked.inspect(move |cluster| seen(cluster, cluster.listed_jobs(id, family))).await
}

async fn locks(asked: Asked) -> Reply {
    asked.inspect(|cluster| seen(cluster, cluster.contention())).await
}

async fn history(asked: Asked) -> Reply {
    let ServiceQuery { service } = asked.query()?;
    asked.inspect(move |cluster| seen(cluster, cluster.revisions(&service)?)).await
}

async fn submit(asked: Asked, body: Body) -> Reply {
    let parsed = tokio::task::spawn_blocking(|| parse::<Submission>(body)).await;
    let submission = parsed.map_err(|error| ErrorKind::Failed.because(error))??;
    if !(1..=200).contains(&submission.key.len()) {
        return Err(ErrorKind::BadInput.because("a submission's key has 1 to 200 bytes").into());
    }
    let submission = Submission { who: asked.who(submission.who), ..submission };
    reply(&asked.app.submit(submission, asked.hops).await?)
}

async fn local_restart(asked: Asked) -> Reply {
    if !matches!(asked.caller, Caller::Local(_)) {
        return Err(ErrorKind::Refused.because("only this host may restart its daemon").into());
    }
    tokio::spawn(async move {
        // The answer leaves first.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        asked.app.core.send(Message::Restart);
    });
    reply(&())
}

async fn local_stop(State(app): State<Arc<App>>, body: Body) -> Reply {
    let ServiceQuery { service } = parse(body)?;
    if app
        .core
        .look(|node, _| node.local_status())
        .await?
        .services
        .iter()
        .all(|here| here.name != service)
    {
        return Err(ErrorKind::Refused
            .because(format!("{service} does not run on {}", app.host.peer.name))
            .into());
    }
    app.core.input(Input::StopLocal(service));
    local_status(State(app)).await
}
