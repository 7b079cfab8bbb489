//! Opens the store that the host was set up with, and carries records between it and the core.

use std::net::SocketAddr;
use std::sync::Arc;

use drover_core::{CommitFailure, Input, Key, Record, Roster};
use drover_model::{Error, ErrorKind, Peer};
use drover_store::{
    CommitError, Embedded, Entry, Etcd, EtcdConfig, MemberConfig, MemberState, Store, TlsFiles,
    Transaction, Update,
};
use tokio::sync::watch;

use crate::codec::Codec;
use crate::crypto::Sealer;
use crate::daemon::Core;
use crate::{Home, OrCannot, StoreKind, pki};

pub struct Records {
    store: Arc<dyn Store>,
    managed: Option<Arc<Etcd>>,
    codec: Codec,
}

/// A managed etcd member listens on the two ports after its host's own.
fn client_port(peer: &Peer) -> u16 {
    peer.port.saturating_add(1)
}

fn client_urls<'a>(peers: impl IntoIterator<Item = &'a Peer>) -> Vec<String> {
    let urls = |peer: &'a Peer| {
        peer.addresses
            .iter()
            .map(|&ip| format!("https://{}", SocketAddr::new(ip, client_port(peer))))
    };
    peers.into_iter().flat_map(urls).collect()
}

fn others<'a>(me: &'a Peer, roster: &'a Roster) -> impl Iterator<Item = &'a Peer> {
    roster.controls.iter().filter(|peer| peer.id != me.id)
}

impl Records {
    /// Call within a runtime that may block: the store's tasks, and its supervisor, run there.
    pub fn open(
        home: &Home,
        kind: &StoreKind,
        me: &Peer,
        roster: &Roster,
        core: &Core,
    ) -> Result<Arc<Self>, Error> {
        let sealer = Sealer::new(&home.read(pki::SECRETS_KEY)?)
            .ok_or("it is damaged")
            .or_cannot("use the secrets key")?;
        let [ca, cert, key] = [(pki::STORE_CA, "pem"), (pki::STORE, "pem"), (pki::STORE, "key")]
            .map(|(name, kind)| home.path(&format!("{name}.{kind}")));
        let tls = TlsFiles { ca, cert, key };
        let etcd = |endpoints, prefix: &str, tls| {
            Etcd::new(EtcdConfig { endpoints, prefix: prefix.to_owned(), tls })
                .map(Arc::new)
                .or_cannot("use etcd")
        };
        let (store, managed): (Arc<dyn Store>, _) = match kind {
            StoreKind::Embedded => {
                let path = home.path("store.redb");
                if !roster.controls.is_empty() && !path.exists() {
                    return Err(ErrorKind::Failed
                        .because(format!("the store {} is missing", path.display()))
                        .help("restore it from a backup"));
                }
                (
                    Arc::new(
                        Embedded::open(&path).map_err(|error| ErrorKind::Failed.because(error))?,
                    ),
                    None,
                )
            }
            StoreKind::External { urls, prefix } => {
                (etcd(urls.clone(), prefix, tls.ca.exists().then_some(tls))?, None)
            }
            StoreKind::Managed => {
                let config = MemberConfig {
                    name: format!("{}-{}", me.name, me.id),
                    dir: home.path("etcd"),
                    addresses: me.addresses.clone(),
                    client_port: client_port(me),
                    peer_port: me.port.saturating_add(2),
                    tls: tls.clone(),
                    join: client_urls(others(me, roster)),
                    fail_after: roster.settings.fail_after(),
                    prepare: drover_host::detach,
                };
                supervise(config, core.clone());
                let etcd = etcd(
                    client_urls([me].into_iter().chain(others(me, roster))),
                    "/drover/",
                    Some(tls),
                )?;
                (etcd.clone(), Some(etcd))
            }
        };
        let records = Arc::new(Self { store, managed, codec: Codec(sealer) });
        tokio::spawn(records.clone().follow(core.clone()));
        Ok(records)
    }

    pub fn use_roster(&self, me: &Peer, roster: &Roster) {
        if let Some(etcd) = &self.managed {
            etcd.set_endpoints(client_urls([me].into_iter().chain(others(me, roster))));
        }
    }

    pub async fn commit(
        &self,
        transaction: drover_core::Transaction,
    ) -> Result<u64, CommitFailure> {
        let expect =
            transaction.expect.iter().map(|(key, revision)| (key.to_string(), *revision)).collect();
        let encode = |(key, record): &(Key, Option<Record>)| {
            Ok((
                key.to_string(),
                record.as_ref().map(|record| self.codec.encode(key, record)).transpose()?,
            ))
        };
        let write = transaction
            .write
            .iter()
            .map(encode)
            .collect::<serde_json::Result<_>>()
            .map_err(|_| CommitFailure::Unknown)?;
        self.store.commit(Transaction { expect, write }).await.map_err(|error| match error {
            CommitError::Conflict => CommitFailure::Conflict,
            CommitError::Unknown(_) => CommitFailure::Unknown,
        })
    }

    async fn follow(self: Arc<Self>, core: Core) {
        let mut updates = self.store.follow();
        while let Some(update) = updates.recv().await {
            let (revision, whole, entries) = match update {
                Update::Snapshot { revision, entries } => (revision, true, entries),
                Update::Changes { revision, entries } => (revision, false, entries),
                Update::Health(health) => {
                    health
                        .as_ref()
                        .err()
                        .inspect(|why| tracing::warn!("the store is out of reach: {why}"));
                    core.input(Input::StoreHealth(health));
                    continue;
                }
            };
            match entries
                .into_iter()
                .filter_map(|entry| self.decode(entry).transpose())
                .collect::<Result<Vec<_>, _>>()
            {
                Ok(records) => {
                    let news = records.iter().filter(|_| !whole);
                    let told: Vec<_> = news
                        .filter_map(|(_, record, _)| {
                            if let Some(Record::Event(event)) = record {
                                Some(event.text.clone())
                            } else {
                                None
                            }
                        })
                        .collect();
                    core.input(Input::Stored { revision, whole, records });
                    told.iter().for_each(|text| tracing::info!("{text}"));
                }
                // Acting on a part of the state could grant an instance twice.
                Err(why) => {
                    tracing::error!("{why}; this host stops following the store");
                    core.input(Input::StoreMember(Err(why.clone())));
                    return core.input(Input::StoreHealth(Err(why)));
                }
            }
        }
    }

    /// Keys of kinds that a later version adds are passed over.
    fn decode(&self, entry: Entry) -> Result<Option<(Key, Option<Record>, u64)>, String> {
        let Some(key) = Key::parse(&entry.key) else { return Ok(None) };
        let record = entry.value.map(|bytes| self.codec.decode(&key, &bytes)).transpose()?;
        Ok(Some((key, record, entry.revision)))
    }
}

fn supervise(config: MemberConfig, core: Core) {
    let (sender, mut state) = watch::channel(MemberState::Starting("etcd is starting".into()));
    state.mark_changed();
    tokio::spawn(drover_store::supervise(config, sender));
    tokio::spawn(async move {
        while state.changed().await.is_ok() {
            core.input(Input::StoreMember(match &*state.borrow_and_update() {
                MemberState::Starting(why) => Err(why.clone()),
                MemberState::Voting => Ok(()),
            }));
        }
    });
}
