//! Tells clients where services run: health URLs for balancers, and DNS.
//!
//! Invariant: a host names a primary only on fresh word from a leader, or if it has that primary
//! itself and can vouch for it. All else it answers from what it last knew.

mod directory;
mod dns;
mod health;

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use drover_core::Roster;
use drover_model::Discovery;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub use directory::Directory;

use crate::links::{BREATHER, sockets};

/// Anyone may connect, so connections are few and short.
const MOST_CONNECTIONS: usize = 512;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_secs(10);

/// Listens on the ports that the Cluster spec gives, for as long as it gives them.
pub async fn keep_serving(
    directory: Arc<Directory>,
    mut ports: Discovery,
    mut rosters: watch::Receiver<Option<Roster>>,
) {
    loop {
        let mut servers = start(&directory, ports);
        let differs =
            |roster: &Option<Roster>| roster.iter().any(|new| new.settings.discovery != ports);
        let changed = rosters
            .wait_for(differs)
            .await
            .ok()
            .and_then(|roster| Some(roster.as_ref()?.settings.discovery));
        let Some(new) = changed else { return };
        ports = new;
        servers.shutdown().await;
        directory.forget_troubles();
    }
}

fn start(directory: &Arc<Directory>, ports: Discovery) -> JoinSet<Infallible> {
    let mut servers = JoinSet::new();
    let own = &directory.local.host.peer.addresses;
    let loopback = own.is_empty().then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
    for address in own.iter().copied().chain(loopback) {
        if let Some(port) = ports.http_port {
            servers.spawn(keep_trying(directory.clone(), (address, port).into(), health::serve));
        }
        if let Some(port) = ports.dns_port {
            servers.spawn(keep_trying(directory.clone(), (address, port).into(), dns::serve));
        }
    }
    if ports != Discovery::default() {
        servers.spawn(directory.clone().keep_whole());
    }
    servers
}

/// Runs a server, which returns only if it cannot listen.
async fn keep_trying<F: Future<Output = io::Result<Infallible>>>(
    directory: Arc<Directory>,
    address: SocketAddr,
    serve: fn(Arc<Directory>, SocketAddr) -> F,
) -> Infallible {
    loop {
        directory.note_trouble(address, None);
        let Err(error) = serve(directory.clone(), address).await;
        let trouble = format!("discovery cannot listen on {address}: {error}");
        tracing::warn!("{trouble}");
        directory.note_trouble(address, Some(trouble));
        sleep(BETWEEN_TRIES).await;
    }
}

/// Gives each connection to `converse`.
async fn accept_all<F: Future<Output: Send> + Send + 'static>(
    address: SocketAddr,
    converse: impl Fn(TcpStream) -> F,
) -> io::Result<Infallible> {
    let listener = sockets::bind(address)?;
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(BREATHER).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MOST_CONNECTIONS {
            connections.spawn(timeout(CONNECTION_TIME, converse(stream)));
        }
    }
}
