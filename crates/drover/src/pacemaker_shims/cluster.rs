//! How a Pacemaker shim talks to the cluster.
//!
//! Invariant: a question gets a current answer or none. Agents take a failed read for an absent
//! value, and `pgsql` takes that as permission to promote. So a call is repeated until the action's
//! deadline ends the agent.

use std::env;
use std::time::Duration;

use drover_api::{ATTRIBUTES, Call, Client, JOBS, MaybeStale};
use drover_daemon::random_id;
use drover_host::shims::{Interruption, MAY_GIVE_UP};
use drover_model::{AttributeList, Error, ErrorKind, Operation, Receipt, Submission};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use super::{Code, Refusal, action, variable};

const BETWEEN_TRIES: Duration = Duration::from_millis(100);

pub struct Cluster {
    client: Client,
    runtime: Runtime,
}

impl Cluster {
    pub(super) fn connect() -> Result<Self, Refusal> {
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self {
            client: Client::local(variable("DROVER_DIR")?.into()),
            runtime: runtime.map_err(|error| Code::Error.because(error))?,
        })
    }

    pub fn list(&self) -> AttributeList {
        self.insist(async || match self.client.call(&Call::get(ATTRIBUTES, &())).await {
            Ok(MaybeStale { stale: false, value }) => Some(value),
            _ => None,
        })
    }

    /// Submits an operation, and returns once it is durable or refused.
    pub fn submit(&self, operation: Operation) -> Result<(), Error> {
        let submission = Submission::new(random_id(), String::new(), operation);
        let call = Call::post(JOBS, &submission);
        self.insist(async || match self.client.call::<Receipt>(&call).await {
            Err(error) if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Failed) => None,
            answer => Some(answer.map(drop)),
        })
    }

    fn insist<T>(&self, attempt: impl AsyncFn() -> Option<T>) -> T {
        self.runtime.block_on(async {
            let watch = tokio::spawn(end_a_check_that_waits());
            loop {
                if let Some(answer) = attempt().await {
                    watch.abort();
                    return answer;
                }
                sleep(BETWEEN_TRIES).await;
            }
        })
    }
}

/// A check that timed out would count against the service, and so would one that queued behind it.
/// So a check is ended early, and the driver is told that only the cluster was at fault.
async fn end_a_check_that_waits() -> Option<()> {
    env::var_os(MAY_GIVE_UP)?;
    let allowed = env::var("OCF_RESKEY_CRM_meta_timeout").ok()?.parse().ok()?;
    sleep(Duration::from_millis(allowed) / 4).await;
    action::interrupt(Interruption::NoCluster);
    Some(())
}
