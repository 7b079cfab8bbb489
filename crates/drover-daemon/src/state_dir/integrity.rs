//! Reads keys and certificates from the state folder, and names what is damaged there.
//!
//! Invariant: a damaged authority signs nothing, and goes to no other host and into no backup.

use std::fmt::Display;

use drover_api::tls::{provider, roots};
use drover_model::{Error, ErrorKind};
use rustls::CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::CertifiedKey;

use super::crypto::Sealer;
use super::files::{self, HostFile, ROSTER, StateDir, StoreKind};
use super::pki::{CLUSTER_CA, HOST, SECRETS_KEY, STORE, STORE_CA, WEB};

/// What to do about a file that is damaged or missing.
pub fn remedy(name: &str) -> &'static str {
    match name.rsplit_once('.').unwrap_or_default() {
        _ if name == files::HOST => {
            "put it back, or remove it and run `drover join` or `drover restore`"
        }
        _ if name == SECRETS_KEY => "put back your copy of it, or another control host's",
        (CLUSTER_CA | STORE_CA, "key") => {
            "copy it from another control host, or run `drover cluster rotate ca`"
        }
        (CLUSTER_CA | STORE_CA, _) => "copy it from another control host, or run `drover restore`",
        (WEB, _) => "replace tls/web.pem and tls/web.key, and restart the daemon",
        (which, _) if name == ROSTER || [HOST, STORE].contains(&which) => {
            "run `drover host rejoin` with a token from another control host, or `drover restore`"
        }
        _ => "",
    }
}

pub fn damaged(state_dir: &StateDir, name: &str, why: impl Display) -> Error {
    let message = format!("{} is damaged: {why}", state_dir.path(name).display());
    ErrorKind::Failed.because(message).help(remedy(name))
}

/// Reads the certificates of a `.pem` file, which must hold at least one.
pub fn certificates(
    state_dir: &StateDir,
    which: &str,
) -> Result<Vec<CertificateDer<'static>>, Error> {
    let name = format!("{which}.pem");
    let all: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(state_dir.read(&name)?.as_bytes()).collect();
    all.ok()
        .filter(|all| !all.is_empty() && roots(all.clone()).is_ok())
        .ok_or_else(|| damaged(state_dir, &name, "a certificate cannot be read"))
}

/// The certificates, with the key of the first.
pub fn pair(state_dir: &StateDir, which: &str) -> Result<CertifiedKey, Error> {
    let chain = certificates(state_dir, which)?;
    let name = format!("{which}.key");
    // The parser's error is dropped, because it could quote the key.
    let key = PrivateKeyDer::from_pem_slice(state_dir.read(&name)?.as_bytes())
        .map_err(|_| damaged(state_dir, &name, "it holds no key"))?;
    CertifiedKey::from_der(chain, key, &provider())
        .map_err(|_| damaged(state_dir, &name, format_args!("it is not the key of {which}.pem")))
}

/// The key of an authority, as text.
pub fn signer(state_dir: &StateDir, which: &str) -> Result<String, Error> {
    pair(state_dir, which).and_then(|_| state_dir.read(&format!("{which}.key")))
}

pub fn sealer(state_dir: &StateDir) -> Result<Sealer, Error> {
    Sealer::new(&state_dir.read(SECRETS_KEY)?)
        .ok_or_else(|| damaged(state_dir, SECRETS_KEY, "the secrets key cannot be read"))
}

/// Checks that `authority` issued the certificate. One that is merely out of date passes.
fn check_issued(state_dir: &StateDir, which: &str, authority: &str) -> Result<(), Error> {
    let own = pair(state_dir, which)?;
    let trusted = certificates(state_dir, authority)?;
    let verifier = roots(trusted).ok().and_then(|roots| {
        WebPkiClientVerifier::builder_with_provider(roots, provider()).build().ok()
    });
    match verifier.map(|verifier| verifier.verify_client_cert(&own.cert[0], &[], UnixTime::now())) {
        Some(Ok(_))
        | Some(Err(rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        ))) => Ok(()),
        _ => {
            let why = format_args!("{authority}.pem does not vouch for it");
            Err(damaged(state_dir, &format!("{which}.pem"), why))
        }
    }
}

/// Finds damaged files that a daemon can run with, and would notice only when it next needs them.
pub fn survey(state_dir: &StateDir, host: &HostFile) -> Vec<Error> {
    let check_pair = |which| pair(state_dir, which).map(drop);
    let mut checks = vec![check_issued(state_dir, HOST, CLUSTER_CA)];
    checks.extend(host.store.is_some().then(|| check_pair(CLUSTER_CA)));
    if host.store == Some(StoreKind::Managed) {
        checks.extend([check_pair(STORE_CA), check_issued(state_dir, STORE, STORE_CA)]);
    }
    checks.extend(state_dir.path(&format!("{WEB}.pem")).exists().then(|| check_pair(WEB)));
    checks.dedup();
    checks.into_iter().filter_map(Result::err).collect()
}
