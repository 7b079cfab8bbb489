//! Passes requests from the host that was asked to the host that can answer.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use drover_api::{Call, JOBS, decode};
use drover_core::Inspector;
use drover_model::{Error, ErrorCode, ErrorKind, Peer, Receipt, Submission};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::client::TlsStream;

use super::LocalHost;
use crate::state_dir::Tls;

pub const HOPS: &str = "drover-hops";
/// The longest relay chain: an agent asks a control host, which asks the leader.
pub const MOST_HOPS: u8 = 2;
pub const LOOKING: Duration = Duration::from_secs(5);
pub const CHANGING: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(2);

impl LocalHost {
    /// Calls a host. The limit includes the time to connect.
    pub async fn call(
        &self,
        peer: &Peer,
        call: &Call,
        hops: u8,
        limit: Duration,
    ) -> io::Result<Result<Bytes, Error>> {
        let mut call = call.clone();
        call.headers.push((HOPS, hops.saturating_add(1).to_string()));
        let tls = self.tls.clone();
        let callee = peer.clone();
        let answer = self.connections.send(peer, &call, move || dial(tls.clone(), callee.clone()));
        timeout(limit, answer).await?
    }

    /// Asks one particular host. If it cannot be reached, the error is `Unavailable`, so worth a
    /// retry.
    pub async fn ask_peer(
        &self,
        peer: &Peer,
        call: &Call,
        limit: Duration,
    ) -> Result<Bytes, Error> {
        self.call(peer, call, 0, limit).await.map_err(|error| {
            ErrorKind::Unavailable.because(format!("cannot reach {}: {error}", peer.name))
        })?
    }

    /// Asks each control host in turn until one has an answer. This is how an agent reaches the
    /// cluster.
    pub async fn ask_controls(&self, call: &Call, limit: Duration) -> Option<Result<Bytes, Error>> {
        let controls = self.core.query(|node, _| node.roster().controls.clone()).await.ok()?;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut stale = None;
        for (index, control) in controls.iter().enumerate().cycle().skip(first).take(controls.len())
        {
            match self.call(control, call, 0, limit).await {
                Ok(Ok(body)) if is_stale(&body) => stale = Some(Ok(body)),
                Ok(Err(error)) if error.kind == ErrorKind::Unavailable => {
                    stale = stale.or(Some(Err(error)))
                }
                Ok(answer) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Some(answer);
                }
                Err(_) => {}
            }
        }
        stale
    }

    async fn leader(&self) -> Option<Peer> {
        self.core.query(|node, now| node.inspect(now)?.leader().cloned()).await.ok()?
    }

    /// Relays a call to the leader. Returns `None` when this host must answer itself, because it
    /// leads or reaches no leader.
    pub async fn ask_leader(
        &self,
        call: &Call,
        hops: u8,
        limit: Duration,
    ) -> Option<Result<Bytes, Error>> {
        if !self.host.role.votes() {
            return self.ask_controls(call, limit).await;
        }
        let leader = self
            .leader()
            .await
            .filter(|leader| leader.id != self.host.peer.id && hops < MOST_HOPS)?;
        let replaced = async {
            while self.leader().await.as_ref() == Some(&leader) {
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            answer = self.call(&leader, call, hops, limit) => answer.ok(),
            () = replaced => None,
        }
    }

    /// Submits a job. The first host to be asked retries through an election, which the
    /// submission's key makes harmless.
    pub async fn submit(&self, submission: Submission, hops: u8) -> Result<Receipt, Error> {
        let election = self.core.query(|node, _| node.roster().settings.fail_after()).await? * 2;
        let call = Call::post(JOBS, &submission);
        let mut offered = false;
        // A large submission takes several times the memory of its text, so it is not copied.
        let is_dry = submission.dry_run;
        let mut unsent = Some(submission);
        let deadline = Instant::now() + election.clamp(Duration::from_secs(5), CHANGING);
        loop {
            let leader = self.leader().await;
            let answer = match &leader {
                Some(leader) if leader.id == self.host.peer.id => {
                    let submission = unsent.take().map_or_else(|| decode(&call.body), Ok)?;
                    Some(self.core.submit(submission).await)
                }
                _ => self.ask_leader(&call, hops, CHANGING).await.map(|answer| decode(&answer?)),
            };
            offered |= leader.is_some()
                || (!self.host.role.votes()
                    && answer.as_ref().is_none_or(|answer| {
                        !answer.as_ref().is_err_and(|error| error.code == Some(ErrorCode::NoQuorum))
                    }));
            match answer {
                Some(Err(error)) if error.kind == ErrorKind::Unavailable => {}
                Some(answer) => return answer,
                None => {}
            }
            // No leader can be elected while the store refuses writes, so waiting is pointless.
            if let Some(refusal) = self.core.query(|node, _| node.store_refusal()).await? {
                return Err(refusal);
            } else if hops > 0 || Instant::now() > deadline {
                let trouble = self.core.query(|node, _| node.local_status().warnings).await?;
                let mut error = no_quorum(offered && !is_dry);
                error
                    .message
                    .extend(trouble.iter().filter(|_| hops == 0).map(|text| format!("; {text}")));
                return Err(error);
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn inspected<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Inspector<'_>) -> T + Send + 'static,
    ) -> Result<Option<T>, Error> {
        self.core.inspect(query).await
    }
}

/// Connects to a host over whichever of its addresses answers first.
async fn dial(tls: Tls, peer: Peer) -> io::Result<TlsStream<TcpStream>> {
    let mut dials = JoinSet::new();
    for &address in &peer.addresses {
        let tls = tls.clone();
        let peer = peer.clone();
        dials.spawn(async move { tls.dial(&peer, address, false, PATIENCE).await });
    }
    let mut failure = io::Error::other("it has no address");
    while let Some(dialled) = dials.join_next().await {
        match dialled? {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

pub fn no_quorum(offered: bool) -> Error {
    ErrorKind::Unavailable.because("the cluster has no quorum, or this host cannot reach it").code(if offered { ErrorCode::OutcomeUnknown } else { ErrorCode::NoQuorum }).help(if offered {"the change may or may not have been stored; once there is a quorum, `drover job ls` tells"} else {"nothing was changed; `drover status` and `drover stop --local` work without one"})
}

fn is_stale(body: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Marked {
        stale: bool,
    }
    match serde_json::from_slice(body) {
        Ok(Marked { stale }) => stale,
        // Metrics are not JSON, and say the same with a gauge.
        Err(_) => body.split(|byte| *byte == b'\n').any(|line| line == b"drover_quorum 0"),
    }
}

#[test]
fn a_control_host_without_a_leader_is_passed_over_whatever_the_form_of_its_answer() {
    let bodies = [
        r#"{"stale": true}"#,
        r#"{"stale": false}"#,
        "a 1\ndrover_quorum 0\n",
        "drover_quorum 1\n",
    ];
    assert_eq!(bodies.map(|body| is_stale(body.as_bytes())), [true, false, true, false]);
}
