//! Opens listening sockets, and accepts connections on them.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream};
use tokio::time::sleep;

/// The pause after a failed accept, which mostly means that descriptors have run out.
pub const BREATHER: Duration = Duration::from_millis(100);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // A link that is down at boot must not keep the daemon from using the others.
    let options = socket2::SockRef::from(&socket);
    if address.is_ipv4() { options.set_freebind_v4(true) } else { options.set_freebind_v6(true) }?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Accepts a connection, retrying on errors, as a listener works again once their cause has passed.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) if !has_warned => tracing::warn!("cannot accept a connection: {error}"),
            Err(_) => {}
        }
        has_warned = true;
        sleep(BREATHER).await;
    }
}
