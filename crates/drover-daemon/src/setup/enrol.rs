//! `init` and `join`: writing a host's state folder, and the token that lets a newcomer in.
//!
//! Everything that can be checked is checked before a token is spent, and the file that makes the
//! folder a host's is written last.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::PathBuf;

use drover_api::{Call, decode};
use drover_core::Roster;
use drover_model::{Cluster, Error, ErrorKind, HostName, Peer, Role, Span, Spec};
use serde::{Deserialize, Serialize};

use super::reconfigure::reconfigure_offline;
use crate::errors::OrCannot;
use crate::state_dir::{
    Files, HOST, HostFile, ROSTER, Sealer, StateDir, StoreKind, from_text, integrity, pki,
    random_id, to_json, to_text,
};
use crate::store::END_ETCD;

pub const JOIN: &str = "/v1/join";
const TOKEN_PREFIX: &str = "drover1.";

pub struct Newcomer {
    pub name: HostName,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
}

pub struct Founding {
    pub role: Role,
    pub store: StoreKind,
    /// The CA, certificate and key for an existing etcd.
    pub store_tls: Option<[PathBuf; 3]>,
    pub fail_after: Option<Span>,
}

#[derive(Serialize, Deserialize)]
pub struct JoinToken {
    pub pin: String,
    pub secret: String,
    pub controls: Vec<SocketAddr>,
    /// The newcomer will run an etcd member.
    pub etcd: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Application {
    /// The token's secret. A renewal has none: its caller shows a certificate.
    pub secret: String,
    pub peer: Peer,
    pub public_key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub host: HostFile,
    pub roster: Roster,
    /// Files for the state folder, by their names there.
    pub files: Files,
}

impl JoinToken {
    pub fn encode(&self) -> String {
        let fields = (&self.pin, &self.secret, &self.controls, self.etcd);
        format!("{TOKEN_PREFIX}{}", to_text(&serde_json::to_vec(&fields).unwrap_or_default()))
    }

    pub fn decode(text: &str) -> Result<Self, Error> {
        let bytes = text.trim().strip_prefix(TOKEN_PREFIX).and_then(from_text);
        let wrong = || {
            ErrorKind::BadInput
                .because("that is not a join token")
                .help("copy all that `drover token` printed")
        };
        bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).ok_or_else(wrong)
    }
}

/// The files that every control host shares, and that no agent may see.
pub fn control_files(store: &StoreKind) -> Vec<String> {
    let of_store: &[_] = match store {
        StoreKind::Embedded => &[],
        StoreKind::Managed => &[(pki::STORE_CA, "pem"), (pki::STORE_CA, "key")],
        StoreKind::External { urls, .. } if !urls.iter().any(|url| url.starts_with("https:")) => {
            &[]
        }
        StoreKind::External { .. } => {
            &[(pki::STORE_CA, "pem"), (pki::STORE, "pem"), (pki::STORE, "key")]
        }
    };
    let files = of_store
        .iter()
        .chain(&[(pki::CLUSTER_CA, "key")])
        .map(|(name, kind)| format!("{name}.{kind}"));
    files.chain([pki::SECRETS_KEY.to_owned()]).collect()
}

/// What a host with that store gets of the cluster's files, and a backup too.
pub fn shared_files(state_dir: &StateDir, store: Option<&StoreKind>) -> Result<Files, Error> {
    integrity::pair(state_dir, pki::CLUSTER_CA)?;
    if store == Some(&StoreKind::Managed) {
        integrity::pair(state_dir, pki::STORE_CA)?;
    }
    let names = store.into_iter().flat_map(control_files);
    let names = names.chain([format!("{}.pem", pki::CLUSTER_CA)]);
    names.map(|name| state_dir.read(&name).map(|text| (name, text))).collect()
}

pub fn prepare(state_dir: &StateDir, newcomer: Newcomer, etcd: bool) -> Result<Peer, Error> {
    let Newcomer { name, addresses, port } = newcomer;
    let bad = |why: String| ErrorKind::BadInput.because(why);
    if state_dir.holds_a_host() {
        let error =
            ErrorKind::Refused.because(format!("{} already holds a host", state_dir.dir.display()));
        return Err(
            error.help("run `drover daemon` to start it, or name another folder with --dir")
        );
    } else if !(1..=u16::MAX - 2).contains(&port) {
        return Err(bad(format!("{port} cannot be the first of Drover's three ports")));
    } else if etcd && addresses.is_empty() {
        return Err(bad("etcd needs an address to listen on".into()).help("add `--address IP`"));
    } else if etcd {
        drover_store::find_etcd().map_err(|error| ErrorKind::Failed.because(error))?;
    }
    // A `run` in this folder would remove the daemon's socket when it ends.
    if state_dir.path("run.pid").exists() {
        state_dir.lock("run")?;
    }
    check_addresses(&addresses, port, etcd)?;
    state_dir.create()?;
    Ok(Peer { name, id: random_id().parse().or_cannot("make a host id")?, addresses, port })
}

pub fn check_addresses(addresses: &[IpAddr], port: u16, etcd: bool) -> Result<(), Error> {
    let mut held = Vec::new();
    for (&ip, offset) in addresses
        .iter()
        .flat_map(|ip| (0..if etcd { 3 } else { 1 }).map(move |offset| (ip, offset)))
    {
        let address = SocketAddr::new(ip, port + offset);
        let unusable = |why: String| {
            ErrorKind::BadInput
                .because(format!("cannot listen on {address}: {why}"))
                .help("give each --address once, as one of this host's own, with a free --port")
        };
        if ip.is_unspecified() || ip.is_multicast() {
            return Err(unusable("other hosts could not reach this one there".into()));
        }
        held.push(TcpListener::bind(address).map_err(|error| unusable(error.to_string()))?);
    }
    Ok(())
}

fn finish(
    state_dir: &StateDir,
    host: HostFile,
    roster: &Roster,
    files: Files,
) -> Result<HostFile, Error> {
    files.iter().try_for_each(|(name, text)| state_dir.write(name, text))?;
    state_dir.save(ROSTER, roster)?;
    state_dir.write(HOST, &host.to_json()).map(|()| host)
}

impl Welcome {
    /// Adds to `files` the welcome's files that the role needs, and a control host's own
    /// certificates.
    pub fn unpack(&self, state_dir: &StateDir, files: &mut Files) -> Result<(), Error> {
        let own = [pki::CLUSTER_CA, pki::HOST].map(|text| format!("{text}.pem"));
        for name in own.into_iter().chain(self.host.store.iter().flat_map(control_files)) {
            files.insert(name.clone(), self.files.get(&name).cloned().unwrap_or_default());
        }
        if self.host.role.votes() {
            pki::certify_self(state_dir, files, &self.host)
        } else {
            Ok(())
        }
    }
}

pub fn init(
    state_dir: &StateDir,
    newcomer: Newcomer,
    founding: Founding,
) -> Result<HostFile, Error> {
    let Founding { role, store, store_tls, fail_after } = founding;
    let settings = Cluster { fail_after, ..Cluster::default() };
    if let Some(validation_error) = Spec::Cluster(settings.clone()).validation_errors().pop() {
        return Err(ErrorKind::BadInput
            .because(validation_error.message)
            .help(validation_error.help));
    }
    let mut given = Vec::new();
    if let StoreKind::External { urls, prefix } = &store {
        let tls = store_tls.clone().map(|[ca, cert, key]| drover_store::TlsFiles { ca, cert, key });
        let config =
            drover_store::EtcdConfig { endpoints: urls.clone(), prefix: prefix.clone(), tls };
        drover_store::Etcd::new(config).map_err(|error| ErrorKind::BadInput.because(error))?;
        for path in store_tls.iter().flatten() {
            given.push(
                std::fs::read_to_string(path).or_cannot(format_args!("read {}", path.display()))?,
            );
        }
    }
    let peer = prepare(state_dir, newcomer, store == StoreKind::Managed)?;
    let mut files: Files = control_files(&store).into_iter().zip(given).collect();
    pki::create_authority(&mut files, pki::CLUSTER_CA)?;
    if store == StoreKind::Managed {
        pki::create_authority(&mut files, pki::STORE_CA)?;
    }
    files.insert(pki::SECRETS_KEY.into(), Sealer::new_key());
    let host = HostFile::new(peer, role, Some(store));
    let (controls, programs, incarnation) = Default::default();
    pki::certify_self(state_dir, &mut files, &host)?;
    finish(
        state_dir,
        host,
        &Roster { controls, settings, programs, incarnation, original_names: Default::default() },
        files,
    )
}

pub async fn join(
    state_dir: &StateDir,
    token: &str,
    newcomer: Newcomer,
) -> Result<HostFile, Error> {
    let token = JoinToken::decode(token)?;
    let peer = prepare(state_dir, newcomer, token.etcd)?;
    let (Welcome { host, roster, .. }, files) = apply(state_dir, token, peer).await?;
    finish(state_dir, host, &roster, files)
}

/// Gets new certificates and the current roster for a member that has been away.
pub async fn rejoin(state_dir: &StateDir, token: &str) -> Result<HostFile, Error> {
    let before = state_dir.host()?;
    let (Welcome { host, roster, .. }, mut files) =
        apply(state_dir, JoinToken::decode(token)?, before.peer.clone()).await?;
    let is_same = before.store.is_some()
        && (&host.store, host.revisions) == (&before.store, before.revisions);
    files.insert(END_ETCD.into(), if is_same { "same" } else { "afresh" }.into());
    files.extend([(HOST.into(), host.to_json()), (ROSTER.into(), to_json(&roster))]);
    reconfigure_offline(state_dir, state_dir.draft()?, &files).await.map(|()| host)
}

async fn apply(
    state_dir: &StateDir,
    token: JoinToken,
    peer: Peer,
) -> Result<(Welcome, Files), Error> {
    let mut files = Files::new();
    let public_key = pki::create_key(&mut files, pki::HOST)?;
    let call = Call::post(JOIN, &Application { secret: token.secret, peer, public_key });
    let mut failures = Vec::new();
    let mut foreign = 0;
    for &control in &token.controls {
        let exchange =
            async { call.send(drover_api::tls::dial_pinned(&token.pin, control).await?).await };
        match exchange.await {
            Ok(Err(error)) if error.kind == ErrorKind::Unavailable => {
                failures.push(format!("{control}: {error}"))
            }
            Err(error) if drover_api::tls::is_foreign(&error) => {
                foreign += 1;
                failures.push(format!("{control} is not of the token's cluster"))
            }
            Err(error) => failures.push(format!("{control}: {error}")),
            Ok(answer) => {
                let welcome: Welcome = decode(&answer?)?;
                return welcome.unpack(state_dir, &mut files).map(|()| (welcome, files));
            }
        }
    }
    let (kind, help) = if foreign == failures.len() {
        (ErrorKind::Refused, "run `drover token` on the cluster that is there now")
    } else {
        (ErrorKind::Unavailable, "check that their daemons run and that this host can reach them")
    };
    Err(kind
        .because(format!("no control host let this one in: {}", failures.join("; ")))
        .help(help))
}
