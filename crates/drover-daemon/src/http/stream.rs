//! Server-sent events, from this control host's own copy of the store.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use drover_api::{Cursor, Within};
use drover_core::Inspector;
use drover_model::{ErrorKind, digest};
use serde_json::json;

use super::access;
use super::reply::Refusal;
use super::request::RequestContext;
use crate::errors::no_store;

const PAUSE: Duration = Duration::from_millis(250);
const ROUNDS_A_PULSE: u64 = 4;
const MOST_AT_ONCE: usize = 500;

/// Renders the events that follow `after`, and returns them with the new cursor.
fn news(cluster: &Inspector<'_>, after: u64, within: &Within, with_pulse: bool) -> (String, u64) {
    let mut text = String::new();
    let mut cursor = after;
    for event in cluster.events(after, None).take(MOST_AT_ONCE) {
        if event.id > cursor.saturating_add(1) {
            text +=
                &format!("event: gap\ndata: {}\n\n", json!({"after": cursor, "before": event.id}));
        }
        text.extend(
            within
                .has_event(event)
                .then(|| format!("id: {}\ndata: {}\n\n", event.id, json!(event))),
        );
        cursor = event.id;
    }
    if with_pulse {
        let stamp = format!("{:x}", digest(format!("{:?}", cluster.stamp()).as_bytes()));
        text += &format!(
            "event: pulse\nid: {cursor}\ndata: {}\n\n",
            json!({"stale": cluster.is_stale(), "stamp": stamp})
        );
    }
    (text, cursor)
}

pub async fn stream(request: RequestContext, headers: HeaderMap) -> Result<Response, Refusal> {
    let (Cursor { after }, within): (_, Within) = (request.query()?, request.query()?);
    if !request.api.local.votes() {
        return Err(ErrorKind::Refused.because("only control hosts stream events").into());
    }
    let header = |name: &str| headers.get(name).and_then(|header_value| header_value.to_str().ok());
    let latest = request
        .api
        .local
        .inspected(|cluster| cluster.events(0, None).next_back().map_or(0, |event| event.id))
        .await?
        .ok_or_else(no_store)?;
    let after = header("last-event-id")
        .and_then(|text| text.parse().ok())
        .or(after)
        .unwrap_or(latest)
        .min(latest);
    let token = header("authorization")
        .and_then(|text| text.strip_prefix("Bearer "))
        .filter(|_| request.bearer.is_some())
        .map(str::to_owned);
    let next = move |(mut after, mut round): (u64, u64)| {
        let api = request.api.clone();
        let within = within.clone();
        let token = token.clone();
        async move {
            loop {
                tokio::time::sleep(PAUSE * u32::from(round > 0)).await;
                // The stream ends once its token is no longer valid.
                if let Some(token) = &token {
                    access::bearer(&api, token).await.ok()?;
                }
                let within = within.clone();
                let text = String::new();
                let with_pulse = round % ROUNDS_A_PULSE == 0;
                let (text, cursor) = api
                    .local
                    .inspected(move |cluster| news(cluster, after, &within, with_pulse))
                    .await
                    .ok()?
                    .unwrap_or((text, after));
                after = cursor;
                round += 1;
                if !text.is_empty() {
                    return Some((Ok::<_, Infallible>(text), (after, round)));
                }
            }
        }
    };
    Ok((
        [("content-type", "text/event-stream")],
        Body::from_stream(futures_util::stream::unfold((after, 0), next)),
    )
        .into_response())
}
