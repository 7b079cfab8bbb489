//! Plans an apply for a token that may see its specs but not write them.

use drover_api::Call;
use drover_core::Inspector;
use drover_core::protocol::Fingerprinted;
use drover_model::{Error, Receipt, Submission};
use jiff::Timestamp;

use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::state_dir::random_id;

pub const PREVIEW: &str = "/v1/member/preview";

pub async fn preview(mut request: RequestContext, body: Body) -> Reply {
    reply(&request.preview(parse(body)?).await?)
}

impl RequestContext {
    pub(super) async fn preview(&mut self, submission: Submission) -> Result<Receipt, Error> {
        if let Some(answer) = self.pass_to_leader(&Call::post(PREVIEW, &submission)).await {
            return answer;
        }
        let turn = self.api.slow_query.clone().lock_owned().await;
        let plan = move |cluster: &Inspector<'_>| {
            let _turn = turn;
            cluster.preview(
                Fingerprinted::from(submission).with_generated_secrets(random_id),
                Timestamp::now(),
            )
        };
        self.read_as_leader(plan).await?
    }
}
