//! Chooses the member that gets the next request, and judges the store's health.
//!
//! A member is chosen by answering a linearizable read, which proves that it reaches a leader with
//! a quorum. A routine check gives the first endpoint a head start. After a failure all start
//! together, so commits resume as soon as any member knows of a new leader.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::endpoint::Endpoint;
use super::keyspace::{self, Keyspace};
use crate::health::{self, Health};
use crate::{CommitError, Revision};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const HEAD_START: Duration = Duration::from_millis(200);
const PROBE_DEADLINE: Duration = Duration::from_secs(3);
/// A search that takes longer than this is an outage rather than an election.
const GRACE: Duration = Duration::from_secs(1);
const ELECTION_RETRY: Duration = Duration::from_millis(10);
const OUTAGE_RETRY: Duration = Duration::from_millis(100);
/// The alarm stays raised, and the file stays full, however much is compacted.
pub const FULL: &str = "etcd refuses writes, as it is over its quota; \
                    run `etcdctl defrag --cluster`, then `etcdctl alarm disarm`";

pub struct Router {
    pub keyspace: Keyspace,
    endpoints: watch::Sender<Vec<Endpoint>>,
    /// `None` from a failure until some member next answers.
    route: watch::Sender<Option<Endpoint>>,
    health: watch::Sender<Health>,
    newest_head: AtomicU64,
}

/// A member's alarms if it reaches a quorum, or why it does not.
type Probe = Result<Vec<String>, String>;

impl Router {
    pub fn new(endpoints: Vec<Endpoint>, keyspace: Keyspace) -> Self {
        Self {
            keyspace,
            endpoints: watch::Sender::new(endpoints),
            route: watch::Sender::new(None),
            health: watch::Sender::new(None),
            newest_head: AtomicU64::new(0),
        }
    }

    pub fn endpoints(&self) -> watch::Receiver<Vec<Endpoint>> {
        self.endpoints.subscribe()
    }

    pub fn set_endpoints(&self, endpoints: Vec<Endpoint>) {
        self.endpoints.send_replace(endpoints);
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    /// Why there is no route.
    pub fn trouble(&self) -> String {
        let known = self.health.borrow().clone().and_then(Result::err);
        known.map_or("waiting for an etcd member that has a leader".into(), |why| why.to_string())
    }

    /// The newest revision known to hold a commit of ours.
    pub fn newest_head(&self) -> Revision {
        self.newest_head.load(Ordering::SeqCst)
    }

    pub fn saw_head(&self, revision: Revision) {
        self.newest_head.fetch_max(revision, Ordering::SeqCst);
    }

    /// Waits, without a deadline, for a member to use.
    pub async fn route(&self) -> Endpoint {
        self.route_where(|_| true).await
    }

    pub async fn route_where(&self, wanted: impl Fn(&Endpoint) -> bool) -> Endpoint {
        let mut route = self.route.subscribe();
        loop {
            if let Some(endpoint) = route.borrow_and_update().clone().filter(&wanted) {
                return endpoint;
            }
            // This cannot fail, as `self` holds the sender.
            let _ = route.changed().await;
        }
    }

    /// Starts a search, unless the route has moved on from `failed` already.
    pub fn distrust(&self, failed: &Endpoint) {
        self.route.send_if_modified(|route| route.take_if(|route| route == failed).is_some());
    }

    pub async fn keep_checking(self: Arc<Self>) {
        let mut endpoints = self.endpoints();
        let mut route = self.route.subscribe();
        loop {
            let candidates = endpoints.borrow_and_update().clone();
            let check = async {
                self.search(candidates).await;
                let _ = timeout(CHECK_INTERVAL, route.wait_for(Option::is_none)).await;
            };
            tokio::select! {
                () = check => {}
                _ = endpoints.changed() => {}
            }
        }
    }

    /// Returns once there is a route.
    async fn search(self: &Arc<Self>, candidates: Vec<Endpoint>) {
        let (report, mut reports) = mpsc::channel(1);
        let mut probes = JoinSet::new();
        for (rank, endpoint) in candidates.iter().enumerate() {
            probes.spawn(self.clone().keep_probing(rank, endpoint.clone(), report.clone()));
        }
        let silent = |endpoint: &Endpoint| format!("etcd at {}: no answer", endpoint.url());
        let mut failures: Vec<_> = candidates.iter().map(silent).collect();
        let mut complaints = tokio::time::interval_at(Instant::now() + GRACE, CHECK_INTERVAL);
        let (rank, alarms) = loop {
            tokio::select! {
                Some((rank, probe)) = reports.recv() => match probe {
                    Ok(alarms) => break (rank, alarms),
                    Err(reason) => failures[rank] = reason,
                },
                _ = complaints.tick() => {
                    self.route.send_replace(None);
                    health::publish(&self.health, Err(CommitError::Unknown(failures.join("; "))));
                }
            }
        };
        self.route.send_replace(Some(candidates[rank].clone()));
        let verdict = match alarms.first() {
            None => Ok(()),
            Some(alarm) if alarm.contains("NOSPACE") => Err(FULL.into()),
            Some(alarm) => Err(format!("etcd refuses writes: {}", alarm.trim())),
        };
        health::publish(&self.health, verdict.map_err(CommitError::Unwritable));
    }

    async fn keep_probing(
        self: Arc<Self>,
        rank: usize,
        endpoint: Endpoint,
        report: mpsc::Sender<(usize, Probe)>,
    ) {
        if rank > 0 {
            let _ = timeout(HEAD_START, self.route.subscribe().wait_for(Option::is_none)).await;
        }
        let started = Instant::now();
        while report.send((rank, self.probe(&endpoint).await)).await.is_ok() {
            sleep(if started.elapsed() < GRACE { ELECTION_RETRY } else { OUTAGE_RETRY }).await;
        }
    }

    async fn probe(&self, endpoint: &Endpoint) -> Probe {
        let known = self.newest_head();
        let read = endpoint.range(self.keyspace.read_head(), PROBE_DEADLINE).await;
        let head = keyspace::head(&read.map_err(|error| error.to_string())?);
        if head < known {
            return Err(format!(
                "etcd at {} went back from revision {known} to {head}; \
                 if it was restored on purpose, restart the daemon",
                endpoint.url()
            ));
        }
        self.saw_head(head);
        // A full database still serves reads, so ask about alarms as well.
        let mut alarms = endpoint.status().await.map_err(|error| error.to_string())?.errors;
        alarms.retain(|error| error.contains("alarm"));
        Ok(alarms)
    }
}
