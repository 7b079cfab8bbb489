//! The client's side of TLS, with which a newcomer or a laptop finds a cluster by its CA's digest.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme, WantsVerifier,
};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub const HANDSHAKE: Duration = Duration::from_secs(3);
/// The name in every control host's certificate, and in no other.
pub const ANY_CONTROL: &str = "control.drover";

#[expect(deprecated, reason = "ring lacks post-quantum algorithms, but builds without cmake")]
pub fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{
        default_provider,
        kx_group::{SECP256R1, X25519},
    };
    // A server picks P-384 if it may, whatever the order, and that costs several times as much.
    CryptoProvider { kx_groups: vec![X25519, SECP256R1], ..default_provider() }.into()
}

pub fn client_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])
}

pub fn roots(authorities: Vec<CertificateDer<'_>>) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    authorities.into_iter().try_for_each(|der| roots.add(der)).map(|()| Arc::new(roots))
}

pub fn tune(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    let socket = socket2::SockRef::from(stream);
    let probe = Duration::from_secs(5);
    socket.set_tcp_nodelay(true)?;
    socket
        .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    socket.set_tcp_user_timeout(Some(patience))
}

pub async fn dial(
    config: Arc<ClientConfig>,
    name: String,
    from: Option<IpAddr>,
    to: SocketAddr,
    patience: Duration,
) -> io::Result<TlsStream<TcpStream>> {
    let socket = if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Left to itself, the kernel might send from a floating address that is about to leave.
    from.map(|from| socket.bind(SocketAddr::new(from, 0))).transpose()?;
    let stream = timeout(patience.min(HANDSHAKE), socket.connect(to)).await??;
    tune(&stream, patience)?;
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    timeout(HANDSHAKE, TlsConnector::from(config).connect(name, stream)).await?
}

/// Connects to a control host of the cluster whose CA has this pin.
pub async fn dial_pinned(pin: &str, to: SocketAddr) -> io::Result<TlsStream<TcpStream>> {
    let builder = client_builder().map_err(io::Error::other)?.dangerous();
    let config = builder
        .with_custom_certificate_verifier(Arc::new(Pinned(pin.to_owned())))
        .with_no_client_auth();
    dial(config.into(), ANY_CONTROL.to_owned(), None, to, HANDSHAKE * 3).await
}

/// Whether `dial_pinned` failed because the host there has another CA.
pub fn is_foreign(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
    cause == Some(&CertificateError::UnknownIssuer.into())
}

/// Finds the pinned CA in the server's chain, then verifies the chain as usual against it alone.
#[derive(Debug)]
struct Pinned(String);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let foreign = || rustls::Error::from(CertificateError::UnknownIssuer);
        let authority =
            chain.iter().find(|certificate| digest(certificate) == self.0).ok_or_else(foreign)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(
            roots(vec![authority.clone()])?,
            provider(),
        )
        .build()
        .map_err(|_| foreign())?;
        verifier.verify_server_cert(own, &[], name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signed, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

/// Half of a SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    let whole = ring::digest::digest(&ring::digest::SHA256, bytes);
    whole.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
