//! Reads the bodies of requests, and makes answers and refusals.

use axum::Json;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use drover_api::MaybeStale;
use drover_core::Inspector;
use drover_model::{Error, ErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct JsonBytes(pub Bytes);

impl From<Bytes> for JsonBytes {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl IntoResponse for JsonBytes {
    fn into_response(self) -> Response {
        ([("content-type", "application/json")], self.0).into_response()
    }
}

pub struct Refusal(pub Error, pub StatusCode);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::BadInput => StatusCode::BAD_REQUEST,
            ErrorKind::Refused => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(error, status)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.1 == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        (self.1, challenge, Json(self.0)).into_response()
    }
}

pub type Reply = Result<JsonBytes, Refusal>;

pub fn reply(value: &impl Serialize) -> Reply {
    Ok(JsonBytes(
        serde_json::to_vec(value).map_err(|error| ErrorKind::Failed.because(error))?.into(),
    ))
}

pub type Body = Result<Bytes, axum::extract::rejection::BytesRejection>;

pub fn parse<T: DeserializeOwned>(body: Body) -> Result<T, Error> {
    let body = body.map_err(|error| ErrorKind::BadInput.because(error))?;
    serde_json::from_slice(&body)
        .map_err(|error| ErrorKind::BadInput.because(format!("cannot read the request: {error}")))
}

pub fn seen<T>(cluster: &Inspector<'_>, value: T) -> Result<MaybeStale<T>, Error> {
    Ok(MaybeStale { stale: cluster.is_stale(), value })
}

pub async fn no_route() -> Refusal {
    Refusal(ErrorKind::BadInput.because("there is no such route"), StatusCode::NOT_FOUND)
}
