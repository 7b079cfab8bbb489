//! One HTTP request over any stream, and a client that opens a connection for each.

use std::io;
use std::path::PathBuf;

use drover_model::{Error, ErrorKind};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{SOCKET, SocketPath};

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub target: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

impl Call {
    pub fn get(path: &str, query: &impl Serialize) -> Self {
        let target = format!("{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default());
        Self { method: Method::GET, target, headers: Vec::new(), body: Bytes::new() }
    }

    pub fn post(path: &str, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).unwrap_or_default().into();
        Self { method: Method::POST, target: path.to_owned(), headers: Vec::new(), body }
    }

    /// The outer error is the connection's, and the inner one is the server's answer.
    pub async fn send(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Result<Bytes, Error>> {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection);
        let request =
            Request::builder().method(&self.method).uri(&self.target).header("host", "drover");
        let request = self
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value));
        let request =
            request.header("content-type", "application/json").body(Full::new(self.body.clone()));
        let response = sender
            .send_request(request.map_err(io::Error::other)?)
            .await
            .map_err(io::Error::other)?;
        let status = response.status();
        let body = response.collect().await.map_err(io::Error::other)?.to_bytes();
        Ok(if status.is_success() {
            Ok(body)
        } else {
            Err(decode(&body).unwrap_or_else(|unreadable| unreadable))
        })
    }
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        ErrorKind::Failed
            .because(format!("cannot read the daemon's answer: {error}"))
            .help("it may be of another version")
    })
}

#[derive(Clone)]
pub struct Client {
    /// The state folder.
    pub dir: PathBuf,
    /// If this is set, the client connects over the network and ignores the state folder.
    pub remote: Option<Remote>,
}

/// A cluster that is reached over the network.
#[derive(Clone, Serialize, serde::Deserialize)]
pub struct Remote {
    /// The cluster's control hosts, as `HOST:PORT`.
    pub servers: Vec<String>,
    /// The digest of the cluster's CA.
    pub pin: String,
    pub token: String,
}

impl Remote {
    /// Sends the call to whichever server connects first.
    async fn send(&self, call: &Call) -> io::Result<Result<Bytes, Error>> {
        let mut dials = tokio::task::JoinSet::new();
        let mut failure = io::Error::other("it has no server");
        for (server, pin) in self.servers.iter().map(|server| (server.clone(), self.pin.clone())) {
            dials.spawn(async move {
                let address =
                    tokio::net::lookup_host(server).await?.next().ok_or(io::ErrorKind::NotFound)?;
                crate::tls::dial_pinned(&pin, address).await
            });
        }
        while let Some(dialled) = dials.join_next().await {
            let headers = vec![("authorization", format!("Bearer {}", self.token))];
            match dialled? {
                Ok(stream) => return Call { headers, ..call.clone() }.send(stream).await,
                Err(error) if crate::tls::is_foreign(&error) => {
                    failure = io::Error::other("its CA is not the one with that pin")
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

impl Client {
    pub fn local(dir: PathBuf) -> Self {
        Self { dir, remote: None }
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        if let Some(remote) = &self.remote {
            let unreachable = |error| {
                let why = format!("no server answers at {}: {error}", remote.servers.join(", "));
                ErrorKind::Unavailable.because(why).help("`drover context ls` shows the contexts")
            };
            return decode(&remote.send(call).await.map_err(unreachable)??);
        }
        let exchange =
            async { call.send(SocketPath::new(&self.dir, SOCKET)?.connect().await?).await };
        decode(&exchange.await.map_err(|error| self.unreachable(&error))??)
    }

    fn unreachable(&self, error: &io::Error) -> Error {
        let help = match error.kind() {
            io::ErrorKind::PermissionDenied => "only root and the daemon's own user may use it",
            _ => "start `drover daemon` or `drover run`, or name another state folder with --dir",
        };
        ErrorKind::Unavailable
            .because(format!("no daemon answers in {}: {error}", self.dir.display()))
            .help(help)
    }
}
