//! The cluster's two certificate authorities, and the certificates that they issue.
//!
//! One vouches for hosts. The other guards the managed etcd, which admits any certificate of its
//! CA; only control hosts have one of those.
//!
//! An authority's `.pem` holds each certificate that is trusted, and first the one that signs.

use std::time::{Duration, SystemTime};

use drover_api::tls::{ANY_CONTROL, digest};
use drover_model::{Error, HostId, HostName, Peer};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};

use super::crypto::{from_text, to_text};
use super::files::{Files, HostFile, StateDir, StoreKind};
use super::integrity;
use crate::errors::OrCannot;

pub const CLUSTER_CA: &str = "tls/ca";
pub const STORE_CA: &str = "tls/store-ca";
pub const HOST: &str = "tls/host";
pub const STORE: &str = "tls/store";
/// The operator's own certificate, which clients of the API see.
pub const WEB: &str = "tls/web";
pub const SECRETS_KEY: &str = "tls/secrets.key";

static ALGORITHM: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

const DAY: Duration = Duration::from_secs(86_400);
const RENEW_AFTER_DAYS: u32 = 30;
const ISSUED: &str = "Issued: ";

/// The name in a host's certificate. It binds the host's id to its name, which DNS may not allow.
pub fn certified_name(name: &HostName, id: &HostId) -> String {
    format!("{}.{id}.drover", digest(name.as_str().as_bytes()))
}

fn params(
    common_name: &str,
    names: Vec<String>,
    days: u32,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(super::crypto::random::<15>().to_vec().into());
    // Backdated, for hosts whose clocks are behind.
    params.not_before = (SystemTime::now() - DAY * 30).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    Ok(params)
}

fn authority_params(which: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = params(
        if which == STORE_CA { "Drover store" } else { "Drover cluster" },
        Vec::new(),
        30 * 365,
    )?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn key(text: &str) -> Result<KeyPair, Error> {
    KeyPair::from_pem(text).or_cannot("read a key")
}

fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(ALGORITHM).or_cannot("make a key")
}

/// Adds a key to the files, and gives its public half.
pub fn create_key(files: &mut Files, which: &str) -> Result<String, Error> {
    let key = new_key()?;
    files.insert(format!("{which}.key"), key.serialize_pem());
    Ok(to_text(key.public_key_raw()))
}

pub fn public_key(state_dir: &StateDir, which: &str) -> Result<String, Error> {
    Ok(to_text(key(&state_dir.read(&format!("{which}.key"))?)?.public_key_raw()))
}

pub fn create_authority(files: &mut Files, which: &str) -> Result<(), Error> {
    let key = new_key()?;
    let certificate = authority_params(which).and_then(|params| params.self_signed(&key));
    files.insert(
        format!("{which}.pem"),
        certificate.or_cannot("make a certificate authority")?.pem(),
    );
    files.insert(format!("{which}.key"), key.serialize_pem());
    Ok(())
}

struct PublicKey(Vec<u8>);

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        ALGORITHM
    }
}

fn issue(
    signer: &str,
    authority: &str,
    peer: &Peer,
    names: Vec<String>,
    public_key: &str,
) -> Result<String, Error> {
    let signer = key(signer)?;
    let public_key = PublicKey(from_text(public_key).unwrap_or_default());
    let certificate = params(peer.id.as_str(), names, 365).and_then(|mut params| {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.signed_by(&public_key, &Issuer::new(authority_params(authority)?, signer))
    });
    // PEM readers skip text before the block.
    Ok(format!(
        "{ISSUED}{:.0}\n{}",
        Timestamp::now(),
        certificate.or_cannot("issue a certificate")?.pem()
    ))
}

/// Issues a host's certificate. `signer` is the key of the cluster's CA.
pub fn certify_host(
    signer: &str,
    peer: &Peer,
    control: bool,
    public_key: &str,
) -> Result<String, Error> {
    let names = [certified_name(&peer.name, &peer.id)]
        .into_iter()
        .chain(control.then(|| ANY_CONTROL.to_owned()))
        // The addresses are for clients of the API, which only control hosts serve.
        .chain(peer.addresses.iter().filter(|_| control).map(ToString::to_string));
    issue(signer, CLUSTER_CA, peer, names.collect(), public_key)
}

/// Adds a control host's own keys and certificates, signed by the authorities in `files`, or else
/// by those in the state folder.
pub fn certify_self(state_dir: &StateDir, files: &mut Files, host: &HostFile) -> Result<(), Error> {
    let signer = |files: &Files, which| {
        let fresh = files.get(&format!("{which}.key")).cloned();
        fresh.map_or_else(|| integrity::signer(state_dir, which), Ok)
    };
    if host.store == Some(StoreKind::Managed) {
        let addresses = host.peer.addresses.iter().map(ToString::to_string).collect();
        let key = create_key(files, STORE)?;
        files.insert(
            format!("{STORE}.pem"),
            issue(&signer(files, STORE_CA)?, STORE_CA, &host.peer, addresses, &key)?,
        );
    }
    let key = create_key(files, HOST)?;
    files.insert(
        format!("{HOST}.pem"),
        certify_host(&signer(files, CLUSTER_CA)?, &host.peer, true, &key)?,
    );
    Ok(())
}

pub fn is_renewal_due(state_dir: &StateDir) -> bool {
    let text = state_dir.read(&format!("{HOST}.pem")).unwrap_or_default();
    let issued = text.lines().find_map(|line| line.strip_prefix(ISSUED)?.parse::<Timestamp>().ok());
    issued.is_none_or(|issued| {
        Timestamp::now().duration_since(issued).unsigned_abs() > DAY * RENEW_AFTER_DAYS
    })
}
