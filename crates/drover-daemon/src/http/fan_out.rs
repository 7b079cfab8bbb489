//! Puts the questions that one request needs to the hosts that can answer them.

use std::time::Duration;

use drover_api::{Call, decode};
use drover_model::{Error, HostName};
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;

use super::request::RequestContext;

const AT_ONCE: usize = 32;

/// Runs the calls, a few at a time. The answers come in any order.
pub async fn fan_out<F: Future>(calls: Vec<F>) -> Vec<F::Output> {
    stream::iter(calls).buffer_unordered(AT_ONCE).collect().await
}

impl RequestContext {
    /// Sends the call to the host. If that is this host, `own_answer` stands in for the call.
    pub(super) async fn ask_host<T: DeserializeOwned>(
        &self,
        host: &HostName,
        call: &Call,
        limit: Duration,
        own_answer: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        match self.elsewhere(host, call, limit).await {
            Some(answer) => decode(&answer?),
            None => own_answer.await,
        }
    }
}
