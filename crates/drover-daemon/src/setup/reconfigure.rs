//! Changes to a host's own set-up that an operator makes on that host, with or without a cluster.
//!
//! Each change stages its files, and then has the daemon restart, which disturbs no service.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use drover_api::{Call, Client, LOCAL_RESTART, LOCAL_STATUS};
use drover_core::Roster;
use drover_model::{Epoch, Error, ErrorKind, Incarnation, Peer, Status};

use super::enrol::check_addresses;
use crate::state_dir::{Files, HOST, HostFile, ROSTER, StateDir, StoreKind, Tls, pki, to_json};
use crate::store::END_ETCD;

/// More epochs and revisions than a cluster could have used since this host last saw it.
const LEAP: u64 = 1 << 32;
const ANSWERING: Duration = Duration::from_secs(2);
const RESTARTING: Duration = Duration::from_secs(60);

pub async fn reconfigure_offline(
    state_dir: &StateDir,
    draft: StateDir,
    files: &Files,
) -> Result<(), Error> {
    match state_dir.lock("daemon") {
        Ok(_lock) => state_dir
            .settle()
            .and_then(|()| state_dir.stage(draft, files))
            .and_then(|()| state_dir.settle()),
        Err(_) => {
            state_dir.stage(draft, files)?;
            let client = Client::local(state_dir.dir.clone());
            let restarted: Result<(), Error> = client.call(&Call::post(LOCAL_RESTART, &())).await;
            restarted.map_err(|error| error.help("restart the daemon to finish this"))?;
            until_restarted(state_dir, &client).await
        }
    }
}

/// Begins a new incarnation, and announces it to the `ousted` hosts, which may still accept changes
/// for the previous one.
pub async fn take_over(
    state_dir: &StateDir,
    draft: StateDir,
    files: &Files,
    ousted: Vec<Peer>,
) -> Result<(), Error> {
    reconfigure_offline(state_dir, draft, files).await?;
    let host = state_dir.host()?;
    let tls = Tls::load(state_dir)?;
    let roster: Roster = state_dir.load(ROSTER)?;
    let call = Call::post(ANNOUNCE, &(&host.peer.name, host.revisions, roster));
    let others = ousted.iter().filter(|peer| peer.id != host.peer.id);
    let addresses = others.flat_map(|peer| peer.addresses.iter().map(move |ip| (peer, *ip)));
    let calls = addresses.map(|(peer, address)| {
        let tls = &tls;
        let call = &call;
        tokio::time::timeout(ANSWERING, async move {
            call.send(tls.dial(peer, address, false, ANSWERING).await?).await
        })
    });
    // A host that is out of reach is told by the daemon, as soon as it answers.
    futures_util::future::join_all(calls).await;
    Ok(())
}

/// Waits for the next daemon to pick up the staged files. Until then the old one would accept
/// changes and lose them.
async fn until_restarted(state_dir: &StateDir, client: &Client) -> Result<(), Error> {
    let restarted = async {
        while state_dir.has_staged()
            || client.call::<Status>(&Call::get(LOCAL_STATUS, &())).await.is_err()
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(RESTARTING, restarted).await.map_err(|_| {
        ErrorKind::Failed
            .because("the daemon has not come back with its new files")
            .help("its log says why; restart it to finish this, and change nothing until then")
    })
}

/// A number far above `known`. It is at least the time in microseconds, so that it also exceeds the
/// results of earlier leaps.
pub fn leap(known: u64) -> u64 {
    let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    (micros as u64).max(known.saturating_add(LEAP))
}

/// Adds the files that make this host the only control host of a new incarnation.
pub fn reborn(
    host: &mut HostFile,
    mut roster: Roster,
    known: Epoch,
    why: String,
    files: &mut Files,
) {
    host.revisions = leap(known.0.max(host.revisions).max(roster.incarnation.0));
    host.incarnation = (Incarnation(host.revisions), why);
    roster.controls = vec![host.peer.clone()];
    roster.incarnation = host.incarnation.0;
    files.extend([(HOST.into(), host.to_json()), (ROSTER.into(), to_json(&roster))]);
}

/// Makes this host the cluster's only control host. With `dry_run` it only checks.
pub async fn go_alone(state_dir: &StateDir, why: String, dry_run: bool) -> Result<(), Error> {
    let mut host = state_dir.host()?;
    let mut files = Files::new();
    match host.store {
        None => {
            return Err(ErrorKind::Refused
                .because("only a control host has the cluster's state")
                .help("run this on one, or run `drover restore` here"));
        }
        Some(StoreKind::Embedded) => {
            return Err(ErrorKind::Refused.because("this is the only control host already"));
        }
        Some(StoreKind::Managed) if !state_dir.path("etcd/data/member").exists() => {
            return Err(ErrorKind::Refused
                .because("this host's share of the store is missing")
                .help("run `drover restore`"));
        }
        Some(StoreKind::Managed) => _ = files.insert(END_ETCD.into(), "alone".into()),
        Some(StoreKind::External { .. }) => {}
    }
    let roster: Roster = state_dir.load(ROSTER)?;
    let ousted = roster.controls.clone();
    reborn(&mut host, roster, Epoch::default(), why, &mut files);
    if dry_run { Ok(()) } else { take_over(state_dir, state_dir.draft()?, &files, ousted).await }
}

/// The files to stage so that the host listens on these addresses. Empty if it already does.
pub fn readdressed(state_dir: &StateDir, mut addresses: Vec<IpAddr>) -> Result<Files, Error> {
    let mut host = state_dir.host()?;
    let mut files = Files::new();
    let mut seen = BTreeSet::new();
    addresses.retain(|address| seen.insert(*address));
    if addresses != host.peer.addresses {
        let managed = host.store == Some(StoreKind::Managed);
        let new: Vec<_> = addresses
            .iter()
            .filter(|address| !host.peer.addresses.contains(address))
            .copied()
            .collect();
        check_addresses(&new, host.peer.port, managed)?;
        host.peer.addresses = addresses;
        if managed {
            pki::certify_self(state_dir, &mut files, &host)?;
            files.insert(END_ETCD.into(), "same".into());
        }
        files.insert(HOST.into(), host.to_json());
    }
    Ok(files)
}

pub async fn readdress(
    state_dir: &StateDir,
    addresses: Vec<IpAddr>,
    dry_run: bool,
) -> Result<(), Error> {
    match readdressed(state_dir, addresses)? {
        files if files.is_empty() || dry_run => Ok(()),
        files => reconfigure_offline(state_dir, state_dir.draft()?, &files).await,
    }
}

pub const ANNOUNCE: &str = "/v1/beckon";
