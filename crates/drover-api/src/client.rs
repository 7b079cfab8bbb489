//! A client of the API, over the local socket or the network.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use drover_model::{Error, ErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::{Call, Pool, SOCKET, SocketPath, decode};

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    /// The state folder.
    pub dir: PathBuf,
    /// If this is set, the client connects over the network and ignores the state folder.
    pub remote: Option<Remote>,
    pool: Arc<Pool<()>>,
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
    /// Connects to whichever server answers first.
    async fn dial(self) -> io::Result<TlsStream<TcpStream>> {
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
            match dialled? {
                Ok(stream) => return Ok(stream),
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
    pub fn new(dir: PathBuf, remote: Option<Remote>) -> Self {
        Self { dir, remote, pool: Arc::default() }
    }

    pub fn local(dir: PathBuf) -> Self {
        Self::new(dir, None)
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        if let Some(remote) = &self.remote {
            let unreachable = |error| {
                let why = format!("no server answers at {}: {error}", remote.servers.join(", "));
                ErrorKind::Unavailable.because(why).help("`drover context ls` shows the contexts")
            };
            let headers = vec![("authorization", format!("Bearer {}", remote.token))];
            let call = Call { headers, ..call.clone() };
            let remote = remote.clone();
            let answer = self.pool.send(&(), &call, move || remote.clone().dial()).await;
            return decode(&answer.map_err(unreachable)??);
        }
        let dir = self.dir.clone();
        let dial = move || {
            let path = SocketPath::new(&dir, SOCKET);
            async move { path?.connect().await }
        };
        decode(&self.pool.send(&(), call, dial).await.map_err(|error| self.unreachable(&error))??)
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
