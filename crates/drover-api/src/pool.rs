//! Keeps connections open between reads, so that a run of them costs one handshake.
//!
//! Invariant: a change is sent once, on a new connection. A kept one cannot show that its server
//! still answers, and would leave the outcome unknown where a new one fails before sending anything.

use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use drover_model::Error;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::{Method, Uri};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::call::{Call, read_answer};

/// A server checks its caller's certificate and membership once for each connection. So no read
/// begins on one that is older than this.
const LONGEST_USE: Duration = Duration::from_secs(10);
/// Bounds how long a whole fleet's idle connections take up a control host's descriptors.
const LONGEST_IDLE: Duration = Duration::from_secs(2);
const MOST_IDLE: usize = 8;

/// The connections to any number of servers, each known by a key.
pub struct Pool<K> {
    servers: Mutex<Vec<Server<K>>>,
}

struct Server<K> {
    key: K,
    since: Instant,
    client: Client<Connector, Full<Bytes>>,
}

impl<K> Default for Pool<K> {
    fn default() -> Self {
        Self { servers: Mutex::default() }
    }
}

impl<K: Clone + PartialEq> Pool<K> {
    /// `dial` opens a connection to the server that `key` names. The outer error is the
    /// connection's, and the inner one is the server's answer.
    pub async fn send<S, F>(
        &self,
        key: &K,
        call: &Call,
        dial: impl Fn() -> F + Send + Sync + 'static,
    ) -> io::Result<Result<Bytes, Error>>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        F: Future<Output = io::Result<S>> + Send + 'static,
    {
        let dial = Arc::new(dial);
        if call.method == Method::GET {
            let response = self.client(key, dial.clone()).request(call.request("http://drover")?);
            match response.await {
                Ok(response) => return read_answer(response).await,
                Err(error) if error.is_connect() => return Err(dial_error(&error)),
                // The server may have restarted, or the connection's path may be down.
                Err(_) => {}
            }
        }
        call.send(dial().await?).await
    }

    fn client<S, F>(
        &self,
        key: &K,
        dial: Arc<impl Fn() -> F + Send + Sync + 'static>,
    ) -> Client<Connector, Full<Bytes>>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        F: Future<Output = io::Result<S>> + Send + 'static,
    {
        let mut servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        servers.retain(|server| server.since.elapsed() < LONGEST_USE);
        if let Some(server) = servers.iter().find(|server| server.key == *key) {
            return server.client.clone();
        }
        let connect = move || -> Dialling {
            let stream = dial();
            Box::pin(async move { Ok(TokioIo::new(Box::new(stream.await?) as Box<dyn Stream>)) })
        };
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(LONGEST_IDLE)
            .pool_max_idle_per_host(MOST_IDLE)
            .build(Connector(Arc::new(connect)));
        servers.push(Server { key: key.clone(), since: Instant::now(), client: client.clone() });
        client
    }
}

/// The error that `dial` gave. The client's own says only that it could not connect.
fn dial_error(error: &legacy::Error) -> io::Error {
    match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => io::Error::new(cause.kind(), cause.to_string()),
        None => io::Error::other(error.to_string()),
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

type Dialling = Pin<Box<dyn Future<Output = io::Result<TokioIo<Box<dyn Stream>>>> + Send>>;

#[derive(Clone)]
struct Connector(Arc<dyn Fn() -> Dialling + Send + Sync>);

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = io::Error;
    type Future = Dialling;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Dialling {
        (self.0)()
    }
}
