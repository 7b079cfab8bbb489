//! Mutual TLS between hosts, and the certificate that clients of the API see.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use drover_api::tls::{client_builder, dial, digest, provider, roots};
use drover_model::{Error, ErrorKind, Peer};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::client::TlsStream;

use super::files::{HOST, StateDir};
use super::integrity::{certificates, pair};
use super::pki;
use crate::errors::OrCannot;

/// The ALPN name of a link. A connection without it speaks HTTP.
pub const LINK: &[u8] = b"drover-link";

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
    pub fn load(state_dir: &StateDir) -> Result<Self, Error> {
        Ok(Self { configs: Arc::new(RwLock::new(configs(state_dir)?)) })
    }

    pub fn reload(&self, state_dir: &StateDir) -> Result<(), Error> {
        let fresh = configs(state_dir)?;
        *self.configs.write().unwrap_or_else(PoisonError::into_inner) = fresh;
        Ok(())
    }

    fn current(&self) -> Configs {
        self.configs.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current().server.into()
    }

    /// Connects to a peer. The connection fails when the peer's kernel has acknowledged nothing for
    /// `patience`.
    pub async fn dial(
        &self,
        peer: &Peer,
        address: IpAddr,
        link: bool,
        patience: Duration,
    ) -> io::Result<TlsStream<TcpStream>> {
        let Configs { me, link: for_link, http, .. } = self.current();
        let config = if link { for_link } else { http };
        let name = pki::certified_name(&peer.name, &peer.id);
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

/// What a join token holds to recognise the cluster's CA.
pub fn pin(state_dir: &StateDir) -> Result<String, Error> {
    Ok(digest(&certificates(state_dir, pki::CLUSTER_CA)?[0]))
}

fn configs(state_dir: &StateDir) -> Result<Configs, Error> {
    let trusted = certificates(state_dir, pki::CLUSTER_CA)?;
    let mut own = pair(state_dir, pki::HOST)?;
    let me = state_dir.host()?.peer;
    if !belongs_to(&own.cert[0], &me) {
        let error = ErrorKind::Failed.because(format!(
            "{} names another host than {}.pem does",
            state_dir.path(HOST).display(),
            pki::HOST
        ));
        return Err(error.help("one of them is damaged; put it back, or join the host again"));
    }
    own.cert.push(trusted[0].clone());
    // A fault in the operator's certificate must not keep the daemon from its services.
    let web = pair(state_dir, pki::WEB).ok().map(Arc::new);
    let build = || -> Result<Configs, Box<dyn std::error::Error>> {
        let roots = roots(trusted)?;
        // A newcomer has no certificate yet. The listener gives it nothing but the join route.
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider())
            .allow_unauthenticated()
            .build()?;
        let server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients);
        let mut server =
            server.with_cert_resolver(Arc::new(ByName { own: own.clone().into(), web }));
        server.alpn_protocols = vec![LINK.to_vec(), b"http/1.1".to_vec()];
        server.send_tls13_tickets = 0;
        let client = client_builder()?.with_root_certificates(roots);
        let http = client.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
        let mut link = http.clone();
        link.alpn_protocols = vec![LINK.to_vec()];
        Ok(Configs { me, server: server.into(), link: link.into(), http: http.into() })
    };
    build().or_cannot("use this host's certificate")
}

/// Whether a certificate, which the handshake has verified, is that of `peer`.
pub fn belongs_to(certificate: &CertificateDer<'_>, peer: &Peer) -> bool {
    let name = ServerName::try_from(pki::certified_name(&peer.name, &peer.id));
    let parsed = ParsedCertificate::try_from(certificate);
    matches!((parsed, name), (Ok(parsed), Ok(name)) if verify_server_name(&parsed, &name).is_ok())
}

/// The host id in a verified certificate, and whether it is that of a control host.
pub fn holder(certificate: &CertificateDer<'_>) -> (String, bool) {
    let parsed = webpki::EndEntityCert::try_from(certificate);
    let names = || parsed.iter().flat_map(|cert| cert.valid_dns_names());
    let id = names().find_map(|name| Some(name.strip_suffix(".drover")?.split_once('.')?.1));
    (id.unwrap_or_default().to_owned(), names().any(|name| name == drover_api::tls::ANY_CONTROL))
}

/// Hosts and the command line ask for a name in `.drover`. Others get the operator's certificate.
#[derive(Debug)]
struct ByName {
    own: Arc<CertifiedKey>,
    web: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let is_ours = hello.server_name().is_some_and(|text| text.ends_with(".drover"));
        Some(self.web.as_ref().filter(|_| !is_ours).unwrap_or(&self.own).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_handshake_takes_the_cheapest_key_exchange() {
        let made = rcgen::generate_simple_self_signed(["h1".to_owned()]).unwrap();
        let own = made.cert.der().clone();
        let key = made.signing_key.serialize_der();
        let server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.clone()], key.try_into().unwrap());
        let client = client_builder().unwrap().with_root_certificates(roots(vec![own]).unwrap());
        let client = tokio_rustls::TlsConnector::from(Arc::new(client.with_no_client_auth()));
        let (near, far) = tokio::io::duplex(1 << 16);
        let accepted = TlsAcceptor::from(Arc::new(server.unwrap())).accept(far);
        let (dialled, _) = tokio::join!(client.connect("h1".try_into().unwrap(), near), accepted);
        let group = dialled.unwrap().get_ref().1.negotiated_key_exchange_group().unwrap().name();
        assert_eq!(group, rustls::NamedGroup::X25519);
    }
}
