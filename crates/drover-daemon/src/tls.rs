//! Mutual TLS between hosts, and the one-sided TLS with which a newcomer finds its cluster.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use drover_model::{Error, Peer};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    ServerConfig, SignatureScheme, WantsVerifier,
};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::crypto::digest;
use crate::{Home, OrCannot, pki};

/// The ALPN name of a link. A connection without it speaks HTTP.
pub const LINK: &[u8] = b"drover-link";
pub const HANDSHAKE: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Configs {
    me: Peer,
    server: Arc<ServerConfig>,
    link: Arc<ClientConfig>,
    http: Arc<ClientConfig>,
}

/// This host's credentials. Clones share them, so a renewal reaches every new connection.
#[derive(Clone)]
pub struct Tls {
    configs: Arc<RwLock<Configs>>,
}

impl Tls {
    pub fn load(home: &Home) -> Result<Self, Error> {
        Ok(Self { configs: Arc::new(RwLock::new(configs(home)?)) })
    }

    pub fn reload(&self, home: &Home) -> Result<(), Error> {
        let fresh = configs(home)?;
        *self.configs.write().unwrap_or_else(PoisonError::into_inner) = fresh;
        Ok(())
    }

    fn current(&self) -> Configs {
        self.configs.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current().server.into()
    }

    /// The connection fails when the peer's kernel has acknowledged nothing for `patience`.
    pub async fn dial(
        &self,
        peer: &Peer,
        address: IpAddr,
        link: bool,
        patience: Duration,
    ) -> io::Result<TlsStream<TcpStream>> {
        let Configs { me, link: for_link, http, .. } = self.current();
        let (config, name) =
            (if link { for_link } else { http }, pki::certified_name(&peer.name, &peer.id));
        dial(
            config,
            name,
            me.address_facing(address),
            SocketAddr::new(address, peer.port),
            patience,
        )
        .await
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum algorithms, but builds without cmake")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn client_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])
}

fn certificate(home: &Home, which: &str) -> Result<CertificateDer<'static>, Error> {
    CertificateDer::from_pem_slice(home.read(&format!("{which}.pem"))?.as_bytes())
        .or_cannot(format_args!("read {which}.pem"))
}

/// What a join token holds to recognise the cluster's CA.
pub fn pin(home: &Home) -> Result<String, Error> {
    Ok(digest(&certificate(home, pki::CLUSTER_CA)?))
}

fn roots(authorities: Vec<CertificateDer<'_>>) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    authorities.into_iter().try_for_each(|it| roots.add(it)).map(|()| Arc::new(roots))
}

fn configs(home: &Home) -> Result<Configs, Error> {
    let (authority, own) = (certificate(home, pki::CLUSTER_CA)?, certificate(home, pki::HOST)?);
    let key = PrivateKeyDer::from_pem_slice(home.read(&format!("{}.key", pki::HOST))?.as_bytes())
        .or_cannot("read this host's key")?;
    let (trusted, me) = (home.read(&format!("{}.pem", pki::CLUSTER_CA))?, home.host()?.peer);
    let build = || -> Result<Configs, Box<dyn std::error::Error>> {
        let trusted =
            CertificateDer::pem_slice_iter(trusted.as_bytes()).collect::<Result<_, _>>()?;
        let (roots, chain) = (roots(trusted)?, vec![own, authority]);
        // A newcomer has no certificate yet. The listener gives it nothing but the join route.
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider())
            .allow_unauthenticated()
            .build()?;
        let server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients);
        let mut server = server.with_single_cert(chain.clone(), key.clone_key())?;
        server.alpn_protocols = vec![LINK.to_vec(), b"http/1.1".to_vec()];
        server.send_tls13_tickets = 0;
        let client = client_builder()?.with_root_certificates(roots);
        let http = client.with_client_auth_cert(chain, key)?;
        let mut link = http.clone();
        link.alpn_protocols = vec![LINK.to_vec()];
        Ok(Configs { me, server: server.into(), link: link.into(), http: http.into() })
    };
    build().or_cannot("use this host's certificate")
}

/// Whether a certificate, which the handshake has verified, is that of this host.
pub fn belongs_to(certificate: &CertificateDer<'_>, peer: &Peer) -> bool {
    let name = ServerName::try_from(pki::certified_name(&peer.name, &peer.id));
    let parsed = ParsedCertificate::try_from(certificate);
    matches!((parsed, name), (Ok(parsed), Ok(name)) if verify_server_name(&parsed, &name).is_ok())
}

/// The host id in a verified certificate, and whether it is that of a control host.
pub fn holder(certificate: &CertificateDer<'_>) -> (String, bool) {
    let parsed = webpki::EndEntityCert::try_from(certificate);
    let names = || parsed.iter().flat_map(|it| it.valid_dns_names());
    let id = names().find_map(|it| Some(it.strip_suffix(".drover")?.split_once('.')?.1));
    (id.unwrap_or_default().to_owned(), names().any(|it| it == pki::ANY_CONTROL))
}

pub fn tune(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    let (socket, probe) = (socket2::SockRef::from(stream), Duration::from_secs(5));
    socket.set_tcp_nodelay(true)?;
    socket
        .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    socket.set_tcp_user_timeout(Some(patience))
}

async fn dial(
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
    dial(config.into(), pki::ANY_CONTROL.to_owned(), None, to, HANDSHAKE * 3).await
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
