//! The store of a cluster that must survive the loss of a control host: a client of etcd.
//!
//! A host that loses power closes no connection, and a write that was forwarded to it hangs. So
//! nothing here waits for one member: commits have a short deadline, a failure starts a race among
//! all members for the next commit, and every member is watched at once.

mod deadline;
pub(crate) mod endpoint;
mod follow;
mod keyspace;
mod router;
mod snapshot;
mod tls;
pub(crate) mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{CommitError, OpenError, Pending, Revision, Store, Transaction, Update, health};
use deadline::Deadline;
use endpoint::Endpoint;
use keyspace::Keyspace;
use router::Router;
pub use tls::TlsFiles;

/// Callers retry at once, and must not spin when etcd refuses at once.
const REFUSAL_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct EtcdConfig {
    /// `https://` URLs with `tls`, `http://` URLs without. Best first.
    pub endpoints: Vec<String>,
    /// Goes before every key. Nothing else may write under it, so end it with a separator.
    pub prefix: String,
    pub tls: Option<TlsFiles>,
}

/// It never compacts: a managed member does so itself, and any other etcd is its owner's to tend.
pub struct Etcd {
    router: Arc<Router>,
    /// The router's checks, which stop once this store and all its followers are gone.
    checks: Arc<JoinSet<()>>,
    deadline: Deadline,
    tls: Option<TlsFiles>,
}

impl Etcd {
    /// Checks the configuration and connects in the background. Call it inside a tokio runtime.
    pub fn new(config: EtcdConfig) -> Result<Etcd, OpenError> {
        let EtcdConfig { endpoints, prefix, tls } = config;
        if endpoints.is_empty() {
            return Err(OpenError::NoEndpoints);
        }
        tls.as_ref().map(TlsFiles::load).transpose()?;
        let endpoints = Endpoint::each(&endpoints, tls.as_ref())?;
        let router = Arc::new(Router::new(endpoints, Keyspace::new(prefix)));
        let mut checks = JoinSet::new();
        checks.spawn(router.clone().keep_checking());
        Ok(Etcd { router, checks: Arc::new(checks), deadline: Deadline::new(), tls })
    }

    /// Replaces the endpoints, keeping the connections to those that stay. An unusable URL is
    /// logged and left out, and a list with no usable URL changes nothing.
    pub fn set_endpoints(&self, urls: Vec<String>) {
        let known = self.router.endpoints().borrow().clone();
        let endpoint = |url: &String| match known.iter().find(|known| known.url() == url) {
            Some(known) => Some(known.clone()),
            None => Endpoint::new(url, self.tls.as_ref()).map_err(|e| tracing::warn!("{e}")).ok(),
        };
        let endpoints: Vec<_> = urls.iter().filter_map(endpoint).collect();
        if !endpoints.is_empty() && endpoints != known {
            self.router.set_endpoints(endpoints);
        }
    }

    async fn write(&self, transaction: Transaction) -> Result<Revision, CommitError> {
        let Ok(endpoint) = timeout(deadline::SHORTEST, self.router.route()).await else {
            return Err(CommitError::Unknown(self.router.trouble()));
        };
        let request = self.router.keyspace.request(transaction);
        let started = Instant::now();
        let deadline = self.deadline.at(started);
        let outcome = endpoint.txn(request, deadline).await;
        let took = started.elapsed();
        match outcome {
            Ok(response) => {
                self.deadline.record(took, Instant::now());
                let head = keyspace::head_after(&response);
                self.router.saw_head(head);
                if response.succeeded { Ok(head) } else { Err(CommitError::Conflict) }
            }
            Err(error) => {
                self.router.distrust(&endpoint);
                if took >= deadline {
                    self.deadline.record(deadline, Instant::now());
                } else {
                    sleep(REFUSAL_PAUSE).await;
                }
                Err(error.into())
            }
        }
    }
}

impl Store for Etcd {
    fn commit(&self, transaction: Transaction) -> Pending<'_, Result<Revision, CommitError>> {
        Box::pin(async move { self.write(transaction.checked()?).await })
    }

    fn follow(&self) -> mpsc::Receiver<Update> {
        let router = self.router.clone();
        let checks = self.checks.clone();
        health::follow_with(router.health(), |updates| async move {
            let _keep_checking = checks;
            follow::feed(router, updates).await
        })
    }
}
