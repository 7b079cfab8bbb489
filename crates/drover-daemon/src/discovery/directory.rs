//! This host's copy of the endpoints.
//!
//! A service that is asked for is fetched anew. All are fetched at intervals too, so that the host
//! has an answer when it loses the cluster.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drover_api::{
    ALL_ENDPOINTS, AllEndpoints, Call, ENDPOINTS, Endpoints, Known, ServiceQuery, decode,
};
use drover_core::Serving;
use drover_model::{Endpoint, InstanceRole, ServiceName};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::local::{LOOKING, LocalHost};

/// An answer is used for this long before it is fetched again.
const FRESH: Duration = Duration::from_millis(200);
/// How long a client waits for that, and how long each control host gets.
const PATIENCE: Duration = Duration::from_millis(500);
/// A leader's word on the primary holds for this long.
const VOUCHED: Duration = Duration::from_secs(1);
/// The pause between fetches of all endpoints, unless a name is missed, and at least.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_millis(200)];
/// The pause is also this many times what the fetch took, so a busy leader is asked less often.
const THRIFT: u32 = 50;

pub struct Directory {
    pub(super) local: Arc<LocalHost>,
    /// By name in lower case, as DNS knows no other.
    entries: Mutex<BTreeMap<String, Arc<Entry>>>,
    missed: Notify,
    troubles: Mutex<BTreeMap<SocketAddr, String>>,
}

struct Entry {
    service: ServiceName,
    list: Mutex<List>,
    /// When it was last asked for. Whoever is asking holds this lock.
    asked: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

#[derive(Clone, Default)]
struct List {
    endpoints: Vec<Endpoint>,
    /// When the question was sent that a leader answered with these.
    confirmed: Option<Instant>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Entry {
    fn update(&self, endpoints: Vec<Endpoint>, asked: Instant, is_stale: bool) {
        let mut list = lock(&self.list);
        // A host without a leader may know less than this one did.
        if list.confirmed.is_none_or(|confirmed| confirmed < asked && !is_stale) {
            *list = List { endpoints, confirmed: (!is_stale).then_some(asked) };
        }
    }
}

impl Directory {
    pub fn new(local: Arc<LocalHost>) -> Self {
        let (entries, missed, troubles) = Default::default();
        Self { local, entries, missed, troubles }
    }

    pub(super) async fn serving(&self, service: ServiceName) -> Option<Serving> {
        self.local.core.query(move |node, now| node.serving(&service, now)).await.ok()?
    }

    async fn ask<T: DeserializeOwned>(&self, call: &Call, limit: Duration) -> Option<T> {
        decode(&self.local.ask_controls(call, limit).await?.ok()?).ok()
    }

    pub(super) async fn keep_whole(self: Arc<Self>) -> Infallible {
        let mut known = Known::default();
        loop {
            let asked = Instant::now();
            let answer = self.ask::<AllEndpoints>(&Call::get(ALL_ENDPOINTS, &known), LOOKING).await;
            let took = answer.as_ref().map_or(Duration::ZERO, |_| asked.elapsed());
            if let Some(AllEndpoints { stale, version, services: Some(services) }) = answer {
                known.unless = (!stale).then_some(version);
                let mut entries = lock(&self.entries);
                let mut old = std::mem::take(&mut *entries);
                for (service, endpoints) in services {
                    let key = service.as_str().to_ascii_lowercase();
                    let (list, last_asked) = Default::default();
                    let entry = old.remove(&key).filter(|entry| entry.service == service);
                    let entry =
                        entry.unwrap_or_else(|| Entry { service, list, asked: last_asked }.into());
                    entry.update(endpoints, asked, stale);
                    entries.insert(key, entry);
                }
            }
            let [usual, least] = PAUSES;
            sleep((took * THRIFT).clamp(least, Duration::from_secs(60))).await;
            _ = timeout(usual - least, self.missed.notified()).await;
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        lock(&self.entries).contains_key(name)
    }

    /// Has the list of services fetched sooner, as a client has asked for one that it lacks.
    pub(super) fn note_miss(&self) {
        self.missed.notify_one();
    }

    /// The endpoints of the service with this name in lower case, fetched anew if the cluster answers.
    pub(super) async fn look_up(self: &Arc<Self>, name: &str) -> Option<Vec<Endpoint>> {
        let entry = lock(&self.entries).get(name)?.clone();
        let refresh = async {
            let mut last_asked = entry.asked.clone().lock_owned().await;
            if last_asked.is_some_and(|asked| asked.elapsed() < FRESH) {
                return;
            }
            let (directory, entry) = (self.clone(), entry.clone());
            // The fetch goes on for later clients if this one gives up.
            let fetch = tokio::spawn(async move {
                let asked = Instant::now();
                let call = Call::get(ENDPOINTS, &ServiceQuery { service: entry.service.clone() });
                if let Some(Endpoints { stale, endpoints }) = directory.ask(&call, PATIENCE).await {
                    entry.update(endpoints, asked, stale);
                }
                *last_asked = Some(Instant::now());
            });
            _ = fetch.await;
        };
        _ = timeout(PATIENCE, refresh).await;
        Some(self.vouched(&entry).await)
    }

    /// What this host last knew of the service. It knows of none unless discovery is on.
    pub async fn last_known(&self, service: &ServiceName) -> Option<Vec<Endpoint>> {
        let entry = lock(&self.entries).get(&service.as_str().to_ascii_lowercase())?.clone();
        Some(self.vouched(&entry).await)
    }

    async fn vouched(&self, entry: &Entry) -> Vec<Endpoint> {
        let List { mut endpoints, confirmed } = lock(&entry.list).clone();
        if confirmed.is_some_and(|confirmed| confirmed.elapsed() < VOUCHED) {
            return endpoints;
        }
        let serving = self.serving(entry.service.clone()).await;
        for endpoint in &mut endpoints {
            if endpoint.host == self.local.host.peer.name {
                endpoint.ready = serving.is_some();
                endpoint.role = serving.map_or(endpoint.role, |serving| serving.role);
            } else if endpoint.role == Some(InstanceRole::Primary) {
                endpoint.ready = false;
            }
        }
        endpoints
    }

    pub(super) fn note_trouble(&self, address: SocketAddr, trouble: Option<String>) {
        let mut troubles = lock(&self.troubles);
        troubles.remove(&address);
        troubles.extend(trouble.map(|trouble| (address, trouble)));
    }

    pub(super) fn forget_troubles(&self) {
        lock(&self.troubles).clear();
    }

    /// The ports on which this host should listen, and cannot.
    pub fn troubles(&self) -> Vec<String> {
        lock(&self.troubles).values().cloned().collect()
    }
}
