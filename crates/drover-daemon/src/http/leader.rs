//! Has the leader take the decisions that need a current and whole view of the cluster.

use std::time::Duration;

use drover_api::{Call, decode};
use drover_core::Inspector;
use drover_model::{Error, ErrorCode, ErrorKind};
use serde::de::DeserializeOwned;

use super::request::RequestContext;

/// How long the leader may take, as it waits for probes and for the pulling of images.
const DECIDING: Duration = Duration::from_secs(3600);

impl RequestContext {
    /// Passes the call on to the leader. Returns `None` when this host must answer itself.
    pub(super) async fn pass_to_leader<T: DeserializeOwned>(
        &mut self,
        call: &Call,
    ) -> Option<Result<T, Error>> {
        let answer = self.api.local.ask_leader(call, self.hops, DECIDING).await;
        if answer.is_none() {
            // The calls that this host makes for its answer are its own, and not relayed ones.
            self.hops = 0;
        }
        answer.map(|answer| decode(&answer?))
    }

    /// Reads the cluster at one moment, and refuses unless this host leads.
    pub(super) async fn read_as_leader<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Inspector<'_>) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let me = self.api.local.host.peer.id.clone();
        let if_leading = move |cluster: &Inspector<'_>| {
            cluster.leader().is_some_and(|leader| leader.id == me).then(|| query(cluster))
        };
        self.api.local.inspected(if_leading).await?.flatten().ok_or_else(|| {
            ErrorKind::Unavailable
                .because("the cluster has no quorum, or this host cannot reach it")
                .code(ErrorCode::NoQuorum)
                .help(
                    "nothing was changed, as what one host last knew is too little to decide from",
                )
        })
    }
}
