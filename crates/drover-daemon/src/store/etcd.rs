//! Configures and supervises the etcd member that this host runs.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use drover_core::{Input, Roster};
use drover_model::{Error, Peer};
use drover_store::{
    CommitError, Embedded, Etcd, EtcdConfig, MemberConfig, MemberState, Store, TlsFiles, read_all,
};
use tokio::sync::watch;

use super::records::{Entries, PATIENCE, PREFIX, fill, pour};
use crate::errors::OrCannot;
use crate::inbox::Core;
use crate::state_dir::{StateDir, pki};

pub fn tls_files(state_dir: &StateDir) -> TlsFiles {
    let [ca, cert, key] = [(pki::STORE_CA, "pem"), (pki::STORE, "pem"), (pki::STORE, "key")]
        .map(|(name, kind)| state_dir.path(&format!("{name}.{kind}")));
    TlsFiles { ca, cert, key }
}

pub fn member_config(state_dir: &StateDir, me: &Peer, roster: &Roster) -> MemberConfig {
    MemberConfig {
        name: format!("{}-{}", me.name, me.id),
        dir: state_dir.path("etcd"),
        addresses: me.addresses.clone(),
        client_port: client_port(me),
        peer_port: me.port.saturating_add(2),
        tls: tls_files(state_dir),
        join: client_urls(others(me, roster)),
        alone: false,
        fail_after: roster.settings.fail_after(),
        prepare: drover_host::detach,
    }
}

pub async fn end_member(state_dir: &StateDir, me: &Peer, roster: &Roster) -> Result<(), Error> {
    let Ok(next) = state_dir.read(END_ETCD) else { return Ok(()) };
    let config = member_config(state_dir, me, roster);
    if next == "alone" {
        salvage(state_dir, config.clone()).await?;
    }
    let ended = drover_store::end_member(&config, next != "same").await;
    ended.and_then(|()| std::fs::remove_file(state_dir.path(END_ETCD))).or_cannot("end etcd")
}

/// Copies the data of a member without a quorum to the embedded store, for a new etcd to import.
async fn salvage(state_dir: &StateDir, config: MemberConfig) -> Result<(), Error> {
    drover_store::end_member(&config, false).await.or_cannot("end etcd")?;
    let endpoints = config.client_urls();
    let tls = Some(config.tls.clone());
    let etcd =
        Etcd::new(EtcdConfig { endpoints, prefix: PREFIX.into(), tls }).or_cannot("use etcd")?;
    let alone = drover_store::supervise(
        MemberConfig { alone: true, ..config },
        watch::Sender::new(MemberState::Voting),
    );
    let entries = tokio::select! {
    all = tokio::time::timeout(PATIENCE, read_all(&etcd)) => all.ok().flatten(),
    () = alone => None,
    };
    let entries = entries
        .ok_or("etcd does not start; `drover restore` replaces it")
        .or_cannot("read the store")?;
    let draft = state_dir.draft()?;
    fill(&draft, entries.into_iter().map(|(key, value, _)| (key, value)).collect()).await?;
    state_dir
        .stage(draft, &[(END_ETCD.into(), "afresh".into())].into())
        .and_then(|()| state_dir.settle())
}

pub async fn move_in(path: &Path, store: &dyn Store) -> Result<(), String> {
    let old = Embedded::open(path).map_err(|error| error.to_string())?;
    let entries = read_all(&old).await.ok_or("it cannot be read")?;
    let entries: Entries = entries.into_iter().map(|(key, value, _)| (key, value)).collect();
    while let Err(error) = pour(store, entries.clone()).await
        && error != CommitError::Conflict
    {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    std::fs::rename(path, path.with_added_extension("moved")).map_err(|error| error.to_string())
}

/// A managed etcd member listens on the two ports after its host's own.
fn client_port(peer: &Peer) -> u16 {
    peer.port.saturating_add(1)
}

pub fn client_urls<'a>(peers: impl IntoIterator<Item = &'a Peer>) -> Vec<String> {
    let urls = |peer: &'a Peer| {
        peer.addresses
            .iter()
            .map(|&ip| format!("https://{}", SocketAddr::new(ip, client_port(peer))))
    };
    peers.into_iter().flat_map(urls).collect()
}

pub fn others<'a>(me: &'a Peer, roster: &'a Roster) -> impl Iterator<Item = &'a Peer> {
    roster.controls.iter().filter(|peer| peer.id != me.id)
}

pub fn supervise(config: MemberConfig, core: Core, ready: watch::Sender<(bool, bool)>) {
    let (sender, mut state) = watch::channel(MemberState::Starting("etcd is starting".into()));
    state.mark_changed();
    tokio::spawn(drover_store::supervise(config, sender));
    tokio::spawn(async move {
        while state.changed().await.is_ok() {
            ready.send_modify(|entry| entry.0 = *state.borrow() == MemberState::Voting);
            core.input(Input::StoreMember(match &*state.borrow_and_update() {
                MemberState::Starting(why) => Err(why.clone()),
                MemberState::Voting => Ok(()),
            }));
        }
    });
}

/// While this file exists, the next daemon first ends this host's etcd. The file's text says how.
pub const END_ETCD: &str = "end-etcd";
