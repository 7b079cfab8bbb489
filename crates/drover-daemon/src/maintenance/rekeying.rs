//! One host's part in a rotation of keys.
//!
//! Invariant: no host uses a new key until all trust it, and none refuses an old one until no host
//! uses it. The job keeps that order. New keys travel between hosts, and never through the store.

use drover_api::{Call, decode};
use drover_model::{Epoch, Error, Keys, Peer, Rekeying, word};

use super::certificates;
use crate::errors::no_store;
use crate::local::{LOOKING, LocalHost};
use crate::state_dir::{CLUSTER_CA, Files, SECRETS_KEY, STORE_CA, Sealer, StoreKind, files, pki};
use crate::store::END_ETCD;

pub const NEXT_KEYS: &str = "/v1/keys/next";
/// The keys of the rotation that is under way, by the names that they will have.
pub const NEXT: &str = "tls/next.json";
/// The last stage that this host has been through.
const DONE: &str = "tls/rotated";
const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----";

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Next {
    pub(crate) files: Files,
}

pub async fn rekey(
    local: &LocalHost,
    keys: Keys,
    stage: Rekeying,
    round: Epoch,
    maker: &Peer,
) -> Result<Files, Error> {
    let state_dir = &local.state_dir;
    let done = format!("{round} {}", word(&stage));
    let mut files = Files::new();
    if state_dir.read(DONE).is_ok_and(|text| text == done) {
        return Ok(files);
    }
    let managed = local.host.store == Some(StoreKind::Managed);
    let authorities = [CLUSTER_CA].into_iter().chain(managed.then_some(STORE_CA));
    match (stage, keys) {
        (Rekeying::Make, _) => {
            match keys {
                Keys::Secrets => _ = files.insert(SECRETS_KEY.into(), Sealer::new_key()),
                _ => authorities
                    .into_iter()
                    .try_for_each(|authority| pki::create_authority(&mut files, authority))?,
            }
            return state_dir.save(NEXT, &Next { files }).map(|()| Files::new());
        }
        (Rekeying::Trust, _) => {
            let next = fetch_next(local, maker).await?;
            for (name, text) in next.iter().filter(|(name, _)| is_trusted(name)) {
                files.insert(name.clone(), format!("{}\n{text}", state_dir.read(name)?.trim()));
            }
            files.insert(NEXT.into(), files::to_json(&Next { files: next }));
        }
        (Rekeying::Use, _) => {
            if keys != Keys::Certificates {
                for (name, text) in state_dir.load::<Next>(NEXT)?.files {
                    let rest = if is_trusted(&name) {
                        state_dir.read(&name)?.replace(text.trim(), "")
                    } else {
                        String::new()
                    };
                    files.insert(name, format!("{}\n{}\n", text.trim(), rest.trim()));
                }
                files.insert(NEXT.into(), String::new());
            }
            match keys {
                Keys::Secrets => {}
                _ if local.votes() => pki::certify_self(state_dir, &mut files, &local.host)?,
                _ => files.extend(certificates::fetch_credentials(local).await?.1),
            }
        }
        // The old keys stay in the file, where they open old backups.
        (Rekeying::Retire, Keys::Secrets) => {
            let records = local.records.as_ref().ok_or_else(no_store)?;
            return records.reseal().await.map(|()| files);
        }
        (Rekeying::Retire, _) => {
            for name in authorities.map(|text| format!("{text}.pem")) {
                let trusted = state_dir.read(&name)?;
                let first = trusted.split_inclusive(END_OF_CERTIFICATE).next();
                files.insert(name, format!("{}\n", first.unwrap_or_default()));
            }
        }
    }
    // etcd rereads its certificate for each connection but its CAs only at start, so it is
    // restarted.
    if managed && keys == Keys::Ca && stage != Rekeying::Use {
        files.insert(END_ETCD.into(), "same".into());
    }
    files.insert(DONE.into(), done);
    Ok(files)
}

async fn fetch_next(local: &LocalHost, maker: &Peer) -> Result<Files, Error> {
    if maker.id == local.host.peer.id {
        return Ok(local.state_dir.load::<Next>(NEXT)?.files);
    }
    let answer = local.ask_peer(maker, &Call::get(NEXT_KEYS, &()), LOOKING).await?;
    let mut files: Files = decode(&answer)?;
    files.retain(|name, _| {
        is_trusted(name) || [CLUSTER_CA, STORE_CA].iter().any(|text| *name == format!("{text}.key"))
    });
    Ok(files)
}

/// Whether the file lists all that is trusted, with the one in use first.
fn is_trusted(name: &str) -> bool {
    name == SECRETS_KEY || [CLUSTER_CA, STORE_CA].iter().any(|text| name == format!("{text}.pem"))
}
