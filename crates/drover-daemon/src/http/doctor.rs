//! Gathers what `doctor` judges: the status, each host's condition and the spare room.
//!
//! The host that is asked does the gathering, so it has an answer even without a leader.

use std::sync::Arc;
use std::time::Duration;

use drover_api::{CONDITION, Call, CheckQuery, HostQuery, STATUS, decode};
use drover_core::schedule::Survival;
use drover_core::{Examination, HostAnswer};
use drover_model::{Error, ErrorKind, HostName, Status};
use jiff::Timestamp;

use super::evidence::own_condition;
use super::fan_out::fan_out;
use super::reply::{Reply, reply};
use super::request::RequestContext;
use super::{Api, questions, status};
use crate::local::LOOKING;

/// How long the check of the spare room may take, with its wait behind other slow queries.
const CHECKING_ROOM: Duration = Duration::from_secs(30);

pub async fn doctor(request: RequestContext) -> Reply {
    // Each examination calls every host, so they take turns.
    let _turn = request.api.examination.lock().await;
    let status = best_status(&request.api).await?;
    let calls = status.hosts.iter().map(|host| condition_of(&request, host.name.clone())).collect();
    let conditions = fan_out(calls).await.into_iter().collect();
    let survival = if status.stale { None } else { Some(spare_room(&request).await) };
    reply(&Examination { status, conditions, survival }.diagnose())
}

/// The leader's status, or else what this host knows.
async fn best_status(api: &Arc<Api>) -> Result<Status, Error> {
    let status = match api.local.ask_leader(&Call::get(STATUS, &()), 0, LOOKING).await {
        Some(Ok(answer)) => Some(decode(&answer)?),
        Some(Err(_)) => None,
        None => status::own_status(api).await?,
    };
    match status {
        Some(status) => Ok(status),
        None => api.local.core.query(|node, _| node.local_status()).await,
    }
}

async fn condition_of(request: &RequestContext, host: HostName) -> (HostName, HostAnswer) {
    let call = Call::get(CONDITION, &HostQuery { host: host.clone() });
    let asked = Timestamp::now();
    let answer = request.ask_host(&host, &call, LOOKING, own_condition(&request.api)).await;
    (host, HostAnswer { answer, between: [asked, Timestamp::now()] })
}

async fn spare_room(request: &RequestContext) -> Result<Survival, Error> {
    let check = questions::check_survival(request, CheckQuery::default());
    match tokio::time::timeout(CHECKING_ROOM, check).await {
        Ok(answer) => decode(&answer.map_err(|refusal| refusal.0)?.0),
        Err(_) => Err(ErrorKind::Failed.because("other placement questions took up the time")),
    }
}
