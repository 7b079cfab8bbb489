//! Which certificates an HTTPS request of Drover's trusts.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use ureq::tls::{Certificate, RootCerts, TlsConfig};

static SYSTEM_ROOTS: LazyLock<RootCerts> =
    LazyLock::new(|| roots(rustls_native_certs::load_native_certs()));

fn roots(found: rustls_native_certs::CertificateResult) -> RootCerts {
    found.certs.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}

/// Trusts the CAs in a PEM file, or else the system's. Without `verify`, it trusts anyone.
#[expect(deprecated, reason = "ring lacks post-quantum algorithms, but builds without cmake")]
pub fn trusting(ca: Option<&Path>, verify: bool) -> Result<TlsConfig, String> {
    let roots = match ca {
        None => SYSTEM_ROOTS.clone(),
        Some(path) => match rustls_native_certs::load_certs_from_paths(Some(path), None) {
            found if !found.certs.is_empty() => roots(found),
            found => {
                let why = found.errors.first().map_or("it has none".into(), ToString::to_string);
                return Err(format!("cannot read a certificate from {}: {why}", path.display()));
            }
        },
    };
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    Ok(config.root_certs(roots).disable_verification(!verify).build())
}
