//! The small server that answers a mgr's module.

use std::os::unix::fs::PermissionsExt;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio::task::spawn_blocking;

use crate::drover::Drover;
use crate::errors::{Result, bad, cannot, refused};
use crate::host::{RUN, make_folder, variable};
use crate::orch::Request;

/// Serves a mgr's module on a Unix socket. The module's token allows only what `ceph orch` does.
pub fn gateway(drover: &Drover, mgr: &str) -> Result {
    make_folder(format!("{RUN}/{mgr}"))?;
    let path = format!("{RUN}/{mgr}/gateway.sock");
    let _ = std::fs::remove_file(&path);
    let serve = async {
        let listener = UnixListener::bind(&path)?;
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o666))?;
        axum::serve(
            listener,
            Router::new().route("/v1/orch", post(orch)).with_state(drover.clone()),
        )
        .await
    };
    drover.runtime.block_on(serve).map_err(cannot(format!("serve {path}")))
}

async fn orch(
    State(drover): State<Drover>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, Json<Value>) {
    let token = variable("DROVER_TOKEN");
    let given = headers
        .get("authorization")
        .and_then(|header_value| header_value.as_bytes().strip_prefix(b"Bearer "));
    // Comparing digests takes the same time wherever the tokens differ.
    let [given, right] =
        [given.unwrap_or_default(), token.as_bytes()].map(|bytes| digest(&SHA256, bytes));
    if token.is_empty() || given.as_ref() != right.as_ref() {
        return (StatusCode::UNAUTHORIZED, Json(json!(refused("that is not the module's token"))));
    }
    let answer = move || serde_json::from_str::<Request>(&body).map_err(bad)?.serve(&drover);
    match spawn_blocking(answer).await.map_err(cannot("answer")).flatten() {
        Ok(answer) => (StatusCode::OK, Json(answer)),
        Err(error) => (StatusCode::CONFLICT, Json(json!(error))),
    }
}
