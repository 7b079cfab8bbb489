//! The backup file, and restoring one.
//!
//! Its first line is a JSON header. Its second is the store and the cluster's keys, sealed under
//! the secrets key. A restore checks all of it before it changes anything.

use std::io::Read;
use std::path::Path;

use drover_api::tls::digest;
use drover_core::protocol::Head;
use drover_core::{Key, Record, Roster};
use drover_model::{Error, ErrorKind, Peer, Role};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::enrol::{Newcomer, control_files, prepare, shared_files};
use super::reconfigure::{reborn, take_over};
use crate::errors::OrCannot;
use crate::state_dir::{
    Files, HostFile, ROSTER, Sealer, StateDir, StoreKind, from_json, integrity, pki, random_id,
    to_json,
};
use crate::store::{Codec, EMBEDDED, END_ETCD, Records, fill};

const LABEL: &str = "drover backup";
const LARGEST: u64 = 4 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    drover_backup: Timestamp,
    /// The digest of the second line, which tells damage from a wrong key.
    digest: String,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    store: StoreKind,
    files: Files,
    roster: Roster,
    entries: Vec<(String, String)>,
}

/// A backup that has been read and checked.
pub struct Backup {
    pub made: Timestamp,
    pub hosts: Vec<Peer>,
    head: Head,
    contents: Contents,
}

/// Makes a backup. Jobs are left out, as a restore must not repeat what they did.
pub async fn make(
    state_dir: &StateDir,
    store: StoreKind,
    records: &Records,
) -> Result<String, Error> {
    let is_kept = |key: &str| {
        !matches!(
            Key::parse(key),
            Some(
                Key::Job(_) | Key::Request(_) | Key::Call(_) | Key::Invitation(_) | Key::Journal(_)
            )
        )
    };
    let entries = records.read_settled().await?.into_iter().filter(|(key, ..)| is_kept(key));
    let entries = entries
        .map(|(key, value, _)| Ok((key, String::from_utf8(value).or_cannot("read the store")?)));
    let files = shared_files(state_dir, Some(&store))?;
    let sealer = integrity::sealer(state_dir)?;
    let contents = Contents {
        store,
        files,
        roster: state_dir.load(ROSTER)?,
        entries: entries.collect::<Result<_, Error>>()?,
    };
    let sealed = sealer.seal(LABEL, to_json(&contents).into());
    Ok(to_json(&Header { drover_backup: Timestamp::now(), digest: digest(sealed.as_bytes()) })
        + &sealed
        + "\n")
}

impl Backup {
    /// Whether the file looks like a backup, judging by its first bytes.
    pub fn is_at(path: &Path) -> bool {
        let mut start = Vec::new();
        let read = path.is_file()
            && std::fs::File::open(path)
                .and_then(|file| file.take(64).read_to_end(&mut start))
                .is_ok();
        read && (start.is_empty() || String::from_utf8_lossy(&start).contains("drover_backup"))
    }

    pub fn has_other_authority(&self, state_dir: &StateDir) -> bool {
        let name = format!("{}.pem", pki::CLUSTER_CA);
        state_dir.read(&name).is_ok_and(|own| self.contents.files.get(&name) != Some(&own))
    }

    /// Reads and checks a backup. `key` defaults to the state folder's own secrets key.
    pub fn read(state_dir: &StateDir, path: &Path, key: Option<&Path>) -> Result<Self, Error> {
        let bad = |why: &str| {
            ErrorKind::BadInput
                .because(format!("cannot restore {}: {why}", path.display()))
                .help("nothing was changed")
        };
        let bytes = read_at_most(path, LARGEST).map_err(|error| bad(&error.to_string()))?;
        let text = String::from_utf8_lossy(&bytes);
        let (header, sealed) =
            text.trim_start_matches('\u{feff}').split_once('\n').unwrap_or((&text, ""));
        if !header.contains("drover_backup") {
            return Err(bad("it is not a Drover backup"));
        }
        let header: Header = from_json(header).map_err(|why| bad(&why))?;
        if digest(sealed.trim().as_bytes()) != header.digest {
            return Err(bad("it is damaged or cut short"));
        }
        let key = key.map_or(state_dir.path(pki::SECRETS_KEY), Into::into);
        let keys = read_at_most(&key, 1 << 20).ok().and_then(|bytes| {
            Sealer::new(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
        });
        let plain = keys.and_then(|sealer| sealer.open(LABEL, sealed)).ok_or_else(|| {
            bad(&format!("no key that opens it was found at {}", key.display())).help(format!(
                "nothing was changed; give --key a copy of a control host's {}",
                pki::SECRETS_KEY
            ))
        })?;
        let contents: Contents =
            from_json(&String::from_utf8_lossy(&plain)).map_err(|why| bad(&why))?;
        let codec =
            contents.files.get(pki::SECRETS_KEY).and_then(|text| Sealer::new(text)).map(Codec);
        let codec = codec.ok_or_else(|| bad("it lacks its key"))?;
        let mut head = None;
        let mut hosts = Vec::new();
        for (key, value) in
            contents.entries.iter().filter_map(|(key, text)| Some((Key::parse(key)?, text)))
        {
            match codec.decode(&key, value.as_bytes()).map_err(|why| bad(&why))? {
                Record::Head(stored) => head = Some(stored),
                Record::Member(member) => hosts.push(member.peer),
                _ => {}
            }
        }
        Ok(Self {
            made: header.drover_backup,
            hosts,
            head: head.ok_or_else(|| bad("it holds no cluster"))?,
            contents,
        })
    }

    /// The host that a restore would make of this folder. Only a folder that holds no host takes a
    /// `newcomer`.
    pub fn host(
        &self,
        state_dir: &StateDir,
        newcomer: Option<Newcomer>,
        store: Option<StoreKind>,
    ) -> Result<HostFile, Error> {
        let refused = |why: String| {
            Err(ErrorKind::Refused.because(why).help("nothing was changed; choose another --name"))
        };
        let store = match store.unwrap_or(self.contents.store.clone()) {
            StoreKind::External { urls, .. } => {
                StoreKind::External { urls, prefix: format!("/drover/{}/", random_id()) }
            }
            other => other,
        };
        let is_ours = matches!(
            (&store, &self.contents.store),
            (StoreKind::External { .. }, StoreKind::External { .. })
        );
        let needs = control_files(&store)
            .into_iter()
            .any(|control_file| !self.contents.files.contains_key(&control_file));
        if matches!(&store, StoreKind::External { urls, .. } if urls.iter().any(|url| url.starts_with("https:")))
            && (needs || !is_ours)
        {
            return Err(ErrorKind::BadInput
                .because("the backup has no certificate for that etcd")
                .help("use `--store etcd`"));
        }
        let managed = store == StoreKind::Managed;
        let (peer, role) = match newcomer {
            Some(newcomer) => (prepare(state_dir, newcomer, managed)?, Role::Control),
            None => {
                let help = if state_dir.holds_a_host() {
                    "remove that file, then give this host's --name and --address"
                } else {
                    "give the new host a --name and an --address"
                };
                let own = state_dir.host().map_err(|error| error.help(help))?;
                (own.peer, if own.role.votes() { own.role } else { Role::Control })
            }
        };
        let shares_address = |other: &Peer| {
            other.addresses.iter().any(|address| peer.addresses.contains(address))
                || other.addresses.is_empty()
        };
        match self.hosts.iter().find(|other| other.name == peer.name) {
            // This host would take the place of a machine that may still run services.
            Some(other) if other.id != peer.id && !shares_address(other) => {
                refused(format!("the backup has a {} at another address", peer.name))
            }
            _ if managed && peer.addresses.is_empty() => Err(ErrorKind::BadInput
                .because("etcd needs an address to listen on")
                .help("use `--store embedded`")),
            _ if managed && let Err(error) = drover_store::find_etcd() => {
                Err(ErrorKind::Failed.because(error))
            }
            _ => Ok(HostFile::new(peer, role, Some(store))),
        }
    }

    pub async fn restore(
        self,
        state_dir: &StateDir,
        mut host: HostFile,
        who: &str,
    ) -> Result<(), Error> {
        let Contents { store, mut files, mut roster, entries } = self.contents;
        let draft = state_dir.draft()?;
        fill(&draft, entries.into_iter().map(|(key, text)| (key, text.into())).collect()).await?;
        if host.store == Some(StoreKind::Managed) && store != StoreKind::Managed {
            pki::create_authority(&mut files, pki::STORE_CA)?;
        } else if !host
            .store
            .iter()
            .flat_map(control_files)
            .any(|text| text.starts_with(pki::STORE_CA))
        {
            files.insert(format!("{}.pem", pki::STORE_CA), String::new());
        }
        pki::certify_self(state_dir, &mut files, &host)?;
        files.insert(END_ETCD.into(), "afresh".into());
        let mut ousted = roster.controls.clone();
        if let (Ok(own), Ok(known)) = (state_dir.host(), state_dir.load::<Roster>(ROSTER)) {
            host.revisions = own.revisions;
            roster.incarnation = known.incarnation.max(roster.incarnation);
            ousted.extend(known.controls);
        }
        let why = format!("{who} restored the backup of {:.0}", self.made);
        reborn(&mut host, roster, self.head.epoch, why, &mut files);
        // The store that is replaced stays, under another name.
        let _ = std::fs::hard_link(
            state_dir.path(EMBEDDED),
            draft.path(EMBEDDED).with_added_extension("old"),
        );
        take_over(state_dir, draft, &files, ousted).await
    }
}

fn read_at_most(path: &Path, limit: u64) -> std::io::Result<Vec<u8>> {
    match std::fs::metadata(path)? {
        file if !file.is_file() => Err(std::io::Error::other("it is not a file")),
        file if file.len() > limit => {
            Err(std::io::Error::other(format!("it has over {} MiB", limit >> 20)))
        }
        _ => std::fs::read(path),
    }
}
