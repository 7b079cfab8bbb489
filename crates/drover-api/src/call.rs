//! One HTTP request, and the reading of its answer.

use std::io;

use drover_model::{Error, ErrorKind};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub target: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

impl Call {
    pub fn get(path: &str, query: &impl Serialize) -> Self {
        let target = format!("{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default());
        Self { method: Method::GET, target, headers: Vec::new(), body: Bytes::new() }
    }

    pub fn post(path: &str, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).unwrap_or_default().into();
        Self { method: Method::POST, target: path.to_owned(), headers: Vec::new(), body }
    }

    /// The outer error is the connection's, and the inner one is the server's answer.
    pub async fn send(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Result<Bytes, Error>> {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection);
        read_answer(sender.send_request(self.request("")?).await.map_err(io::Error::other)?).await
    }

    /// `origin` goes before the target.
    pub(crate) fn request(&self, origin: &str) -> io::Result<Request<Full<Bytes>>> {
        let mut request = Request::builder()
            .method(&self.method)
            .uri(format!("{origin}{}", self.target))
            .header("host", "drover")
            .header("content-type", "application/json");
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        request.body(Full::new(self.body.clone())).map_err(io::Error::other)
    }
}

pub async fn read_answer(response: Response<Incoming>) -> io::Result<Result<Bytes, Error>> {
    let status = response.status();
    let body = response.collect().await.map_err(io::Error::other)?.to_bytes();
    Ok(if status.is_success() {
        Ok(body)
    } else {
        Err(decode(&body).unwrap_or_else(|unreadable| unreadable))
    })
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        ErrorKind::Failed
            .because(format!("cannot read the daemon's answer: {error}"))
            .help("it may be of another version")
    })
}
