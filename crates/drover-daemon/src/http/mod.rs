//! The HTTP API. Any host answers: it passes a request on to the leader, and when there is none it
//! says what it knows itself, marked as stale.

mod access;
mod adoption;
mod agents;
mod audit;
mod ceph;
mod changes;
mod checkups;
mod disks;
mod doctor;
mod endpoints;
mod enrolment;
mod evidence;
mod exec;
mod fan_out;
mod gate;
mod images;
mod incidents;
mod leader;
pub mod listen;
mod local;
mod logs;
mod maintenance;
mod metrics;
mod oidc;
pub mod openapi;
mod overview;
mod preview;
mod probes;
mod questions;
mod reads;
mod rehearsals;
mod reply;
mod request;
mod routes;
mod status;
mod stream;
mod ui;
mod upgrade;
mod usage;

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use drover_model::ErrorKind;

use tokio::sync::watch;

use crate::discovery::Directory;
use crate::local::LocalHost;
use crate::maintenance::LastScan;
use crate::maintenance::proofs::Proofs;
use gate::{Buckets, Policy};
use listen::Visitors;
use probes::Searches;
use reply::{Refusal, no_route};
use status::SurvivalChecks;
use ui::Passes;
pub use ui::reopen_loopback;

/// The body limit, unless a route allows more.
const LARGEST_BODY: usize = 64 << 10;

/// What the handlers share.
pub struct Api {
    pub local: Arc<LocalHost>,
    pub directory: Arc<Directory>,
    pub proofs: Arc<Proofs>,
    survival_checks: SurvivalChecks,
    census: Arc<tokio::sync::Mutex<drover_core::Census>>,
    backup_trouble: watch::Receiver<Option<String>>,
    disks: Arc<LastScan>,
    router: OnceLock<Router>,
    buckets: Buckets,
    /// Counts of responses, by the first digit of their status.
    answers: [AtomicU64; 6],
    links: Passes,
    sessions: Passes,
    /// Where the dashboard is served without TLS, once it has been asked for.
    loopback: tokio::sync::OnceCell<SocketAddr>,
    slow_query: Arc<tokio::sync::Mutex<()>>,
    examination: tokio::sync::Mutex<()>,
    measuring: Arc<tokio::sync::Mutex<()>>,
    sign_ins: Arc<tokio::sync::Semaphore>,
    execs: exec::Execs,
    adoptions: Searches,
    pub visitors: Visitors,
}

impl Api {
    pub fn new(
        local: Arc<LocalHost>,
        disks: Arc<LastScan>,
        backup_trouble: watch::Receiver<Option<String>>,
    ) -> Self {
        Self {
            directory: Arc::new(Directory::new(local.clone())),
            local,
            proofs: Default::default(),
            survival_checks: Default::default(),
            census: Default::default(),
            backup_trouble,
            disks,
            router: Default::default(),
            buckets: Default::default(),
            answers: Default::default(),
            links: Default::default(),
            sessions: Default::default(),
            loopback: Default::default(),
            slow_query: Default::default(),
            examination: Default::default(),
            measuring: Default::default(),
            sign_ins: tokio::sync::Semaphore::new(oidc::MOST_AT_ONCE).into(),
            execs: Default::default(),
            adoptions: Default::default(),
            visitors: Default::default(),
        }
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let build = || {
            let guarded = routes::all().into_iter().fold(Router::new(), |router, route| {
                let state = (self.clone(), Arc::new(Policy::of(&route)));
                router.route(
                    route.path,
                    route.handler.route_layer(from_fn_with_state(state, gate::gate)),
                )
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
        format!("{user}@{}", self.local.host.peer.name)
    }
}
