//! The cluster's two certificate authorities, and the certificates that they issue.
//!
//! One vouches for hosts. The other guards the managed etcd, which admits any certificate of its
//! CA; only control hosts have one of those.

use std::time::{Duration, SystemTime};

use drover_model::{Error, HostId, HostName, Peer};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};

use crate::crypto::{digest, from_text, random, to_text};
use crate::{Home, OrCannot};

pub const CLUSTER_CA: &str = "tls/ca";
pub const STORE_CA: &str = "tls/store-ca";
pub const HOST: &str = "tls/host";
pub const STORE: &str = "tls/store";
pub const SECRETS_KEY: &str = "tls/secrets.key";

/// The name in every control host's certificate, and in no other.
pub const ANY_CONTROL: &str = "control.drover";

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
    params.serial_number = Some(random::<15>().to_vec().into());
    // Backdated, for hosts whose clocks are behind.
    (params.not_before, params.not_after) =
        ((SystemTime::now() - DAY * 30).into(), (SystemTime::now() + DAY * days).into());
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

fn key(home: &Home, which: &str) -> Result<KeyPair, Error> {
    KeyPair::from_pem(&home.read(&format!("{which}.key"))?)
        .or_cannot(format_args!("read {which}.key"))
}

pub fn create_key(home: &Home, which: &str) -> Result<(), Error> {
    home.write(
        &format!("{which}.key"),
        &KeyPair::generate_for(ALGORITHM).or_cannot("make a key")?.serialize_pem(),
    )
}

pub fn public_key(home: &Home, which: &str) -> Result<String, Error> {
    Ok(to_text(key(home, which)?.public_key_raw()))
}

pub fn create_authority(home: &Home, which: &str) -> Result<(), Error> {
    create_key(home, which)?;
    let key = key(home, which)?;
    let certificate = authority_params(which).and_then(|params| params.self_signed(&key));
    home.write(
        &format!("{which}.pem"),
        &certificate.or_cannot("make a certificate authority")?.pem(),
    )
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
    home: &Home,
    authority: &str,
    peer: &Peer,
    names: Vec<String>,
    public_key: &str,
) -> Result<String, Error> {
    let (signer, public_key) =
        (key(home, authority)?, PublicKey(from_text(public_key).unwrap_or_default()));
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

pub fn certify_host(
    home: &Home,
    peer: &Peer,
    control: bool,
    public_key: &str,
) -> Result<String, Error> {
    let names = [certified_name(&peer.name, &peer.id)]
        .into_iter()
        .chain(control.then(|| ANY_CONTROL.to_owned()));
    issue(home, CLUSTER_CA, peer, names.collect(), public_key)
}

/// Issues a control host's own certificates.
pub fn certify_self(home: &Home, peer: &Peer, managed_store: bool) -> Result<(), Error> {
    if managed_store {
        let addresses = peer.addresses.iter().map(ToString::to_string).collect();
        home.write(
            &format!("{STORE}.pem"),
            &issue(home, STORE_CA, peer, addresses, &public_key(home, STORE)?)?,
        )?;
    }
    home.write(&format!("{HOST}.pem"), &certify_host(home, peer, true, &public_key(home, HOST)?)?)
}

pub fn is_renewal_due(home: &Home) -> bool {
    let text = home.read(&format!("{HOST}.pem")).unwrap_or_default();
    let issued = text.lines().find_map(|line| line.strip_prefix(ISSUED)?.parse::<Timestamp>().ok());
    issued.is_none_or(|issued| {
        Timestamp::now().duration_since(issued).unsigned_abs() > DAY * RENEW_AFTER_DAYS
    })
}
