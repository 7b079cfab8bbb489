//! The dashboard's files, its one-time links and its sessions.
//!
//! A session's token travels in a header and never in a cookie, so no other site can use it.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use drover_api::tls::digest;
use drover_api::{Empty, LinkRequest, Links, SignIn, Token};
use drover_model::{Error, ErrorKind};
use jiff::Timestamp;
use tokio::net::TcpListener;

use super::access::Bearer;
use super::reply::{Body, Refusal, Reply, no_route, parse, reply};
use super::request::{Caller, RequestContext};
use super::{Api, listen};
use crate::errors::OrCannot;
use crate::state_dir::random_id;

const LINK_LIFE: Duration = Duration::from_secs(15 * 60);
const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
const MOST_EACH: usize = 100;
/// The file in the state folder that holds the loopback port, once a link has been made.
const PORT_FILE: &str = "dashboard.port";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../ui/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files!(
    "action.js",
    "address.js",
    "api.js",
    "dialog.js",
    "diff.js",
    "dom.js",
    "editor.js",
    "format.js",
    "host-actions.js",
    "host-map.js",
    "icon.svg",
    "index.html",
    "instances.js",
    "job-actions.js",
    "live.js",
    "main.js",
    "page-ceph.js",
    "page-disks.js",
    "page-host.js",
    "page-hosts.js",
    "page-incidents.js",
    "page-job.js",
    "page-jobs.js",
    "page-logs.js",
    "page-overview.js",
    "page-prove.js",
    "page-service.js",
    "page-services.js",
    "page-spec.js",
    "page-specs.js",
    "page-what-if.js",
    "pages.js",
    "preview.js",
    "prose.js",
    "rights.js",
    "rollout.js",
    "service-actions.js",
    "sign-in.js",
    "style.css",
    "table.js",
    "widgets.js"
);

/// One-time links or sessions, by the digest of their secret. They are kept only in memory.
#[derive(Default)]
pub struct Passes(Mutex<BTreeMap<String, (Bearer, Timestamp)>>);

impl Passes {
    fn with<T>(&self, work: impl FnOnce(&mut BTreeMap<String, (Bearer, Timestamp)>) -> T) -> T {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, entry| entry.1 > Timestamp::now());
        work(&mut all)
    }

    pub fn issue(&self, bearer: Bearer, life: Duration) -> String {
        let secret = random_id() + &random_id();
        self.with(|all| {
            let own = || all.iter().filter(|entry| entry.1.0.who == bearer.who);
            let oldest = own()
                .min_by_key(|entry| entry.1.1)
                .filter(|_| own().count() >= MOST_EACH)
                .map(|entry| entry.0.clone());
            oldest.and_then(|oldest| all.remove(&oldest));
            all.insert(digest(secret.as_bytes()), (bearer, Timestamp::now() + life));
        });
        secret
    }

    pub fn find(&self, digest: &str) -> Option<Bearer> {
        self.with(|all| Some(all.get(digest)?.0.clone()))
    }
}

pub async fn file(uri: Uri) -> Response {
    let name = uri.path().strip_prefix("/ui/").unwrap_or("index.html");
    let media = match name.rsplit('.').next() {
        Some("js") => "text/javascript",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    match FILES.iter().find(|entry| entry.0 == name) {
        Some((_, text)) => ([("content-type", media)], *text).into_response(),
        None => no_route().await.into_response(),
    }
}

/// The caller's rights with a capped expiry, so that a session cannot renew itself for ever.
fn for_a_session(request: &RequestContext) -> Bearer {
    let mut bearer = request.as_bearer();
    let end = Timestamp::now() + SESSION_LIFE;
    bearer.holder.expires = Some(bearer.holder.expires.map_or(end, |expires| expires.min(end)));
    bearer
}

fn earlier_port(api: &Api) -> Option<u16> {
    api.local.state_dir.read(PORT_FILE).ok()?.trim().parse().ok()
}

/// Serves the dashboard on loopback, on the same port as before unless that has been taken.
async fn loopback(api: &Arc<Api>) -> Result<SocketAddr, Error> {
    let open = || async {
        let bind = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match bind(earlier_port(api).unwrap_or(0)).await {
            Ok(listener) => listener,
            Err(_) => bind(0).await.or_cannot("listen on loopback")?,
        };
        let address = listener.local_addr().or_cannot("listen on loopback")?;
        // A full disk must not keep anyone out of the dashboard.
        if let Err(error) = api.local.state_dir.write(PORT_FILE, &address.port().to_string()) {
            tracing::warn!("the dashboard's port may change at a restart: {error}");
        }
        tokio::spawn(listen::loopback(listener, api.clone()));
        Ok::<_, Error>(address)
    };
    api.loopback.get_or_try_init(open).await.copied()
}

/// Opens the port of an earlier daemon again, so that the tabs that use it can ask for a sign-in.
pub async fn reopen_loopback(api: Arc<Api>) {
    if api.local.votes()
        && earlier_port(&api).is_some()
        && let Err(error) = loopback(&api).await
    {
        tracing::warn!("{error}");
    }
}

pub async fn link(request: RequestContext, body: Body) -> Reply {
    let api = &request.api;
    let LinkRequest { role } = parse(body)?;
    if !api.local.votes() {
        return Err(ErrorKind::Refused
            .because("only control hosts serve the dashboard")
            .help("`drover status` shows which they are")
            .into());
    }
    let mut bearer = for_a_session(&request);
    bearer.holder.rights = bearer.holder.rights.at_most(role);
    let local = match request.caller {
        Caller::Local(_) => Some(loopback(api).await?),
        _ => None,
    };
    let code = api.links.issue(bearer, LINK_LIFE);
    let peer = &api.local.host.peer;
    let network = peer.sockets().next().map(|address| format!("https://{address}/#code={code}"));
    reply(&Links { local: local.map(|address| format!("http://{address}/#code={code}")), network })
}

pub async fn session(request: RequestContext, body: Body) -> Reply {
    let SignIn { code } = parse(body)?;
    let used = ErrorKind::Refused
        .because("that link has been used, or has expired")
        .help("`drover ui` makes another");
    let (bearer, _) = request
        .api
        .links
        .with(|all| all.remove(&digest(code.as_bytes())))
        .ok_or(Refusal(used, StatusCode::UNAUTHORIZED))?;
    reply(&Token { token: request.api.sessions.issue(bearer, SESSION_LIFE) })
}

/// Trades a token for a session, so that a browser keeps only a token that signing out ends.
pub async fn sign_in(request: RequestContext, body: Body) -> Reply {
    let Empty {} = parse(body)?;
    reply(&Token { token: request.api.sessions.issue(for_a_session(&request), SESSION_LIFE) })
}

/// Ends the session, along with the links and sessions that it has made.
pub async fn sign_out(request: RequestContext, body: Body) -> Reply {
    let Empty {} = parse(body)?;
    let own = request.bearer.and_then(|bearer| bearer.session);
    let mut ending = Vec::from_iter(own.clone());
    while let Some(session) = ending.pop() {
        let came_by_it = |bearer: &Bearer| bearer.session.as_ref() == Some(&session);
        request.api.links.with(|all| all.retain(|_, (bearer, _)| !came_by_it(bearer)));
        request.api.sessions.with(|all| {
            all.remove(&session);
            let made = all.iter().filter(|(_, (bearer, _))| came_by_it(bearer));
            ending.extend(made.map(|(digest, _)| digest.clone()));
        });
    }
    reply(&own.is_some())
}
