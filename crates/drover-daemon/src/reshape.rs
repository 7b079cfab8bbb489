//! Changes to a host's own set-up that an operator makes on that host, with or without a cluster.
//!
//! Each stages its files, and then has the daemon restart, which disturbs no service.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use drover_api::{Call, Client, LOCAL_RESTART};
use drover_core::Roster;
use drover_model::{Epoch, Error, ErrorKind};

use crate::enrol::check_addresses;
use crate::home::{Files, HOST, Home, HostFile, ROSTER, StoreKind, to_json};
use crate::pki;
use crate::store::END_ETCD;

/// More epochs and revisions than a cluster uses between two looks at it.
const LEAP: u64 = 1 << 32;

pub async fn reshape(home: &Home, draft: Home, files: &Files) -> Result<(), Error> {
    match home.lock("daemon") {
        Ok(_lock) => {
            home.settle().and_then(|()| home.stage(draft, files)).and_then(|()| home.settle())
        }
        Err(_) => {
            home.stage(draft, files)?;
            let client = Client::local(home.dir.clone());
            client
                .call(&Call::post(LOCAL_RESTART, &()))
                .await
                .map_err(|error| error.help("restart the daemon to finish this"))
        }
    }
}

/// A number above any that follows from `known`, and by the clock above those of earlier leaps.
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
    host.incarnation = (Epoch(host.revisions), why);
    (roster.controls, roster.incarnation) = (vec![host.peer.clone()], host.incarnation.0);
    files.extend([(HOST.into(), host.to_json()), (ROSTER.into(), to_json(&roster))]);
}

/// With `dry_run` it only checks.
pub async fn go_alone(home: &Home, why: String, dry_run: bool) -> Result<(), Error> {
    let (mut host, mut files) = (home.host()?, Files::new());
    match host.store {
        None => {
            return Err(ErrorKind::Refused
                .because("only a control host has the cluster's state")
                .help("run this on one, or run `drover restore` here"));
        }
        Some(StoreKind::Embedded) => {
            return Err(ErrorKind::Refused.because("this is the only control host already"));
        }
        Some(StoreKind::Managed) if !home.path("etcd/data/member").exists() => {
            return Err(ErrorKind::Refused
                .because("this host's share of the store is missing")
                .help("run `drover restore`"));
        }
        Some(StoreKind::Managed) => _ = files.insert(END_ETCD.into(), "alone".into()),
        Some(StoreKind::External { .. }) => {}
    }
    reborn(&mut host, home.load(ROSTER)?, Epoch::default(), why, &mut files);
    if dry_run { Ok(()) } else { reshape(home, home.draft()?, &files).await }
}

/// The files with which the host listens on these addresses. None, if it does already.
pub fn readdressed(home: &Home, mut addresses: Vec<IpAddr>) -> Result<Files, Error> {
    let (mut host, mut files, mut seen) = (home.host()?, Files::new(), BTreeSet::new());
    addresses.retain(|it| seen.insert(*it));
    if addresses != host.peer.addresses {
        let managed = host.store == Some(StoreKind::Managed);
        let new: Vec<_> =
            addresses.iter().filter(|it| !host.peer.addresses.contains(it)).copied().collect();
        check_addresses(&new, host.peer.port, managed)?;
        host.peer.addresses = addresses;
        if managed {
            pki::certify_self(home, &mut files, &host)?;
            files.insert(END_ETCD.into(), "same".into());
        }
        files.insert(HOST.into(), host.to_json());
    }
    Ok(files)
}

pub async fn readdress(home: &Home, addresses: Vec<IpAddr>, dry_run: bool) -> Result<(), Error> {
    match readdressed(home, addresses)? {
        files if files.is_empty() || dry_run => Ok(()),
        files => reshape(home, home.draft()?, &files).await,
    }
}
