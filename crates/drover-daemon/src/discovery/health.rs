//! The health URLs, which answer 200 only where this host serves so.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use drover_model::{InstanceRole, ServiceName};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::Directory;

const LARGEST_REQUEST: usize = 8192;

pub async fn serve(directory: Arc<Directory>, address: SocketAddr) -> io::Result<Infallible> {
    super::accept_all(address, |stream| {
        let directory = directory.clone();
        let answer = service_fn(move |request: Request<_>| {
            let directory = directory.clone();
            async move {
                let (status, text) = judge(&directory, request.uri().path()).await;
                Response::builder()
                    .status(status)
                    .header("cache-control", "no-store")
                    .body(text.to_owned())
            }
        });
        let mut server = http1::Builder::new();
        server.keep_alive(false).half_close(true).max_buf_size(LARGEST_REQUEST);
        server.serve_connection(TokioIo::new(stream), answer)
    })
    .await
}

/// The role that a path asks for, if any, and the service.
fn parse(path: &str) -> Option<(Option<InstanceRole>, ServiceName)> {
    let (question, service) = path.strip_prefix('/')?.split_once('/')?;
    let role = match question {
        "ready" => None,
        "primary" => Some(InstanceRole::Primary),
        "replica" => Some(InstanceRole::Replica),
        _ => return None,
    };
    Some((role, service.parse().ok()?))
}

async fn judge(directory: &Directory, path: &str) -> (StatusCode, &'static str) {
    let Some((role, service)) = parse(path) else {
        return (
            StatusCode::NOT_FOUND,
            "ask for /ready/SERVICE, /primary/SERVICE or /replica/SERVICE\n",
        );
    };
    match directory.serving(service).await {
        Some(serving) if role.is_none() || role == serving.role => (StatusCode::OK, "yes\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "no\n"),
    }
}
