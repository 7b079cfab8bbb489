//! Keeps the last verdict of `prove`, and has the leader renew it once a change has settled.

use std::sync::Arc;
use std::time::Duration;

use drover_core::{Inspector, Node, Revision};
use drover_model::{Error, ErrorKind, Time};
use drover_sim::{Inquiry, Scope, Subject, Verdict};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

use crate::errors::no_store;
use crate::local::LocalHost;
use crate::spawner::prover;

/// The store must have been still for this long.
const CALM: Duration = Duration::from_secs(15);
/// A store that is never still gets a verdict after this long all the same.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// After a run in the background, it rests for this many times as long.
const REST: u32 = 10;
/// The largest cluster that a control host simulates, in hosts and in instances.
const LARGEST: (usize, usize) = (200, 3000);

#[derive(Clone, Serialize, JsonSchema)]
pub struct Proof {
    #[schemars(with = "Time")]
    pub time: Timestamp,
    /// Whether nothing has been stored since.
    pub current: bool,
    pub verdict: Verdict,
    #[serde(skip)]
    pub revision: Revision,
}

pub struct Proofs {
    latest: watch::Sender<Option<Proof>>,
    /// One run that somebody has asked for goes at a time.
    turn: Mutex<()>,
}

impl Default for Proofs {
    fn default() -> Self {
        Self { latest: watch::Sender::new(None), turn: Mutex::new(()) }
    }
}

impl Proofs {
    pub fn latest(&self) -> Option<Proof> {
        self.latest.borrow().clone()
    }

    /// Returns the verdict, and whether this host's copy of the cluster was stale.
    pub async fn ask(&self, local: &LocalHost, inquiry: Inquiry) -> Result<(Verdict, bool), Error> {
        let _turn = self.turn.lock().await;
        self.run(local, inquiry).await
    }

    async fn run(&self, local: &LocalHost, inquiry: Inquiry) -> Result<(Verdict, bool), Error> {
        let copy = |cluster: &Inspector<'_>| {
            let is_small =
                cluster.host_count() <= LARGEST.0 && cluster.instance_count() <= LARGEST.1;
            is_small.then(|| (Subject::of_cluster(cluster), cluster.stamp().0, cluster.is_stale()))
        };
        let (subject, revision, is_stale) = local.inspected(copy).await?.ok_or_else(no_store)?.ok_or_else(|| {
            ErrorKind::Refused
                .because(format!("a control host proves at most {} hosts and {} instances", LARGEST.0, LARGEST.1))
                .help("ask with `-f` about the output of `drover export`, which runs where you are")
        })?;
        let is_about_now = inquiry.apply.is_empty()
            && inquiry.delete.is_empty()
            && inquiry.scope >= Scope::Singles;
        let verdict = prover::run(subject, inquiry).await?;
        // A short time limit is no reason to forget a whole verdict.
        if is_about_now
            && (verdict.complete
                || self.latest.borrow().as_ref().is_none_or(|last| last.revision < revision))
        {
            let proof =
                Proof { time: Timestamp::now(), current: true, verdict: verdict.clone(), revision };
            self.latest.send_replace(Some(proof));
        }
        Ok((verdict, is_stale))
    }
}

pub async fn keep_current(local: Arc<LocalHost>, proofs: Arc<Proofs>) {
    let if_leading = |node: &Node, now| {
        let cluster = node.inspect(now)?;
        (cluster.leader()?.name == *cluster.me()).then(|| cluster.stamp().0)
    };
    let mut seen = None;
    let mut tried = (None, Instant::now());
    while let Ok(revision) = local.core.query(if_leading).await {
        let is_calm = std::mem::replace(&mut seen, revision) == revision;
        if revision.is_none() {
            proofs.latest.send_replace(None);
        } else if revision != tried.0 && (is_calm || tried.1.elapsed() > LONGEST_WAIT) {
            let began = Instant::now();
            if let Err(error) =
                proofs.run(&local, Inquiry { scope: Scope::Singles, ..Inquiry::default() }).await
            {
                proofs.latest.send_replace(None);
                if error.kind != ErrorKind::Refused {
                    tracing::warn!("`prove` has no verdict: {error}");
                }
            }
            sleep(began.elapsed() * REST).await;
            tried = (revision, Instant::now());
        }
        sleep(CALM).await;
    }
}
