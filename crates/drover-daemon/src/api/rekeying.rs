//! One host's part in a rotation of keys.
//!
//! Invariant: no host uses a new key until all trust it, and none refuses an old one until no host
//! uses it. The job keeps that order. New keys travel between hosts, and never through the store.

use drover_api::{Call, decode};
use drover_model::{Epoch, Error, Keys, Peer, Rekeying, word};

use super::relay::LOOKING;
use super::{App, Asked, Reply, reply};
use crate::crypto::Sealer;
use crate::home::{Files, StoreKind};
use crate::pki::{self, CLUSTER_CA, SECRETS_KEY, STORE_CA};
use crate::store::END_ETCD;

pub const NEXT_KEYS: &str = "/v1/keys/next";
/// The keys of the rotation that is under way, by the names that they will have.
const NEXT: &str = "tls/next.json";
/// The last stage that this host has been through.
const DONE: &str = "tls/rotated";
const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----";

#[derive(serde::Serialize, serde::Deserialize)]
struct Next {
    files: Files,
}

pub async fn next_keys(asked: Asked) -> Reply {
    let Next { mut files } = asked.app.home.load(NEXT)?;
    // A host that was a control host may still have such a certificate.
    let roster = asked.app.core.look(|node, _| node.roster().clone()).await?;
    let votes = matches!(&asked.caller, super::Caller::Member(it) if roster.controls.iter().any(|peer| crate::tls::belongs_to(it, peer)));
    files.retain(|name, _| votes || *name == format!("{CLUSTER_CA}.pem"));
    reply(&files)
}

impl App {
    pub(super) async fn rekey(
        &self,
        keys: Keys,
        stage: Rekeying,
        round: Epoch,
        maker: &Peer,
    ) -> Result<Files, Error> {
        let (home, done) = (&self.home, format!("{round} {}", word(&stage)));
        let mut files = Files::new();
        if home.read(DONE).is_ok_and(|it| it == done) {
            return Ok(files);
        }
        let managed = self.host.store == Some(StoreKind::Managed);
        let authorities = [CLUSTER_CA].into_iter().chain(managed.then_some(STORE_CA));
        match (stage, keys) {
            (Rekeying::Make, _) => {
                match keys {
                    Keys::Secrets => _ = files.insert(SECRETS_KEY.into(), Sealer::new_key()),
                    _ => authorities
                        .into_iter()
                        .try_for_each(|it| pki::create_authority(&mut files, it))?,
                }
                return home.save(NEXT, &Next { files }).map(|()| Files::new());
            }
            (Rekeying::Trust, _) => {
                let next = self.fetch_next(maker).await?;
                for (name, text) in next.iter().filter(|(name, _)| is_trusted(name)) {
                    files.insert(name.clone(), format!("{}\n{text}", home.read(name)?.trim()));
                }
                files.insert(NEXT.into(), crate::home::to_json(&Next { files: next }));
            }
            (Rekeying::Use, _) => {
                if keys != Keys::Certificates {
                    for (name, text) in home.load::<Next>(NEXT)?.files {
                        let rest = if is_trusted(&name) {
                            home.read(&name)?.replace(text.trim(), "")
                        } else {
                            String::new()
                        };
                        files.insert(name, format!("{}\n{}\n", text.trim(), rest.trim()));
                    }
                    files.insert(NEXT.into(), String::new());
                }
                match keys {
                    Keys::Secrets => {}
                    _ if self.votes() => pki::certify_self(home, &mut files, &self.host)?,
                    _ => files.extend(self.fetch_credentials().await?.1),
                }
            }
            // The old keys stay in the file, where they open old backups.
            (Rekeying::Retire, Keys::Secrets) => {
                let records = self.records.as_ref().ok_or_else(super::no_store)?;
                return records.reseal().await.map(|()| files);
            }
            (Rekeying::Retire, _) => {
                for name in authorities.map(|it| format!("{it}.pem")) {
                    let trusted = home.read(&name)?;
                    let first = trusted.split_inclusive(END_OF_CERTIFICATE).next();
                    files.insert(name, format!("{}\n", first.unwrap_or_default()));
                }
            }
        }
        // etcd reads its certificate for each connection, but whom it trusts only once.
        if managed && keys == Keys::Ca && stage != Rekeying::Use {
            files.insert(END_ETCD.into(), "same".into());
        }
        files.insert(DONE.into(), done);
        Ok(files)
    }

    async fn fetch_next(&self, maker: &Peer) -> Result<Files, Error> {
        if maker.id == self.host.peer.id {
            return Ok(self.home.load::<Next>(NEXT)?.files);
        }
        let answer = self.ask_peer(maker, &Call::get(NEXT_KEYS, &()), LOOKING).await?;
        let mut files: Files = decode(&answer)?;
        files.retain(|name, _| {
            is_trusted(name) || [CLUSTER_CA, STORE_CA].iter().any(|it| *name == format!("{it}.key"))
        });
        Ok(files)
    }
}

/// Whether the file lists all that is trusted, with the one in use first.
fn is_trusted(name: &str) -> bool {
    name == SECRETS_KEY || [CLUSTER_CA, STORE_CA].iter().any(|it| name == format!("{it}.pem"))
}
