//! A connection to one member, and the calls that we make over it.
//!
//! It connects on first use and again after a failure. Every call has a deadline, and none retries.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use prost::Message;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_stream::StreamExt;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Uri};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use super::TlsFiles;
use super::wire::{
    MemberAddRequest, MemberAddResponse, MemberListResponse, MemberRequest, RangeRequest,
    RangeResponse, StatusResponse, TxnRequest, TxnResponse, WatchCreateRequest, WatchRequest,
    WatchResponse,
};
use crate::{CommitError, OpenError};

/// For calls that no takeover waits on.
const CALL_DEADLINE: Duration = Duration::from_secs(3);
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// TCP alone would back off for minutes before it noticed that a host had gone, or come back.
const UNACKNOWLEDGED_LIMIT_MS: u32 = 3000;
/// etcd hangs up on clients that ping more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// Far above one stream's window, so that an unread watch cannot block the answer to a commit.
const CONNECTION_WINDOW: u32 = 1 << 30;

#[derive(Clone)]
pub struct Endpoint {
    url: Arc<str>,
    channel: Channel,
}

#[derive(Debug, thiserror::Error)]
#[error("etcd at {url}: {reason}")]
pub struct CallError {
    url: Arc<str>,
    reason: String,
    pub code: Code,
}

/// etcd gives several refusals one code, and its own client also tells them apart by their text.
impl From<CallError> for CommitError {
    fn from(error: CallError) -> Self {
        let says = |text: &str| error.reason.contains(text);
        match error.code {
            Code::InvalidArgument if says("too many operations") => {
                Self::TooManyWrites(error.to_string())
            }
            Code::InvalidArgument if says("request is too large") => {
                Self::TooManyBytes(error.to_string())
            }
            Code::ResourceExhausted if says("larger than max") => {
                Self::TooManyBytes(error.to_string())
            }
            Code::ResourceExhausted if says("database space exceeded") => {
                Self::Unwritable(super::router::FULL.into())
            }
            Code::InvalidArgument
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::DataLoss => Self::Unwritable(error.to_string()),
            _ => Self::Unknown(error.to_string()),
        }
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.url == other.url
    }
}

impl Endpoint {
    pub fn new(url: &str, tls: Option<&TlsFiles>) -> Result<Self, OpenError> {
        let unusable = |reason| OpenError::Endpoint { url: url.into(), reason };
        let uri: Uri = url.parse().map_err(|_| unusable("it is not a URL"))?;
        match (uri.scheme_str(), tls) {
            (Some("https"), Some(_)) | (Some("http"), None) => {}
            (Some("https"), None) => return Err(unusable("it needs a CA, certificate and key")),
            (Some("http"), Some(_)) => return Err(unusable("with TLS it must start https://")),
            _ => return Err(unusable("it must start http:// or https://")),
        }
        let port = uri.port_u16().ok_or_else(|| unusable("it needs a port, such as :2379"))?;
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let tls = tls.cloned();
        let connector = tower::service_fn(move |_| {
            let connecting = timeout(CONNECT_DEADLINE, connect(host.clone(), port, tls.clone()));
            async { connecting.await?.map(TokioIo::new) }
        });
        let channel = Channel::builder(uri)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .connect_with_connector_lazy(connector);
        Ok(Self { url: url.into(), channel })
    }

    pub fn each(urls: &[String], tls: Option<&TlsFiles>) -> Result<Vec<Self>, OpenError> {
        urls.iter().map(|url| Self::new(url, tls)).collect()
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub async fn range(&self, range: RangeRequest, deadline: Duration) -> Answer<RangeResponse> {
        self.call("/etcdserverpb.KV/Range", range, deadline).await
    }

    pub async fn txn(&self, txn: TxnRequest, deadline: Duration) -> Answer<TxnResponse> {
        self.call("/etcdserverpb.KV/Txn", txn, deadline).await
    }

    pub async fn status(&self) -> Answer<StatusResponse> {
        self.call("/etcdserverpb.Maintenance/Status", (), CALL_DEADLINE).await
    }

    /// The members as this one knows them, which may be out of date.
    pub async fn members(&self) -> Answer<MemberListResponse> {
        self.call("/etcdserverpb.Cluster/MemberList", (), CALL_DEADLINE).await
    }

    pub async fn add_learner(&self, peer_urls: Vec<String>) -> Answer<MemberAddResponse> {
        let request = MemberAddRequest { peer_urls, is_learner: true };
        self.call("/etcdserverpb.Cluster/MemberAdd", request, CALL_DEADLINE).await
    }

    pub async fn promote(&self, id: u64) -> Answer<()> {
        let request = MemberRequest { id, peer_urls: Vec::new() };
        self.call("/etcdserverpb.Cluster/MemberPromote", request, CALL_DEADLINE).await
    }

    pub async fn remove(&self, id: u64) -> Answer<()> {
        let request = MemberRequest { id, peer_urls: Vec::new() };
        self.call("/etcdserverpb.Cluster/MemberRemove", request, CALL_DEADLINE).await
    }

    pub async fn update(&self, id: u64, peer_urls: Vec<String>) -> Answer<()> {
        self.call(
            "/etcdserverpb.Cluster/MemberUpdate",
            MemberRequest { id, peer_urls },
            CALL_DEADLINE,
        )
        .await
    }

    /// The watch does not insist on a leader, so it outlasts an election and has nothing to catch
    /// up on afterwards. Its caller must notice if it falls behind.
    pub async fn watch(&self, create: WatchCreateRequest) -> Answer<Streaming<WatchResponse>> {
        let requests = tokio_stream::once(WatchRequest { create }).chain(tokio_stream::pending());
        let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
        self.within(CALL_DEADLINE, async {
            self.ready().await?.streaming(Request::new(requests), path, ProstCodec::default()).await
        })
        .await
    }

    async fn call<Reply: Message + Default + 'static>(
        &self,
        path: &'static str,
        message: impl Message + 'static,
        deadline: Duration,
    ) -> Answer<Reply> {
        let mut request = Request::new(message);
        // A member that knows it has no leader then refuses, rather than waiting for one.
        request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
        let path = PathAndQuery::from_static(path);
        self.within(deadline, async {
            self.ready().await?.unary(request, path, ProstCodec::default()).await
        })
        .await
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        // A watch that catches up sends a thousand revisions at once, whatever their size.
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }

    async fn within<T>(
        &self,
        deadline: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Answer<T> {
        let status = match timeout(deadline, call).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            Ok(Err(status)) => status,
            Err(_) => Status::deadline_exceeded(format!("no answer within {deadline:.0?}")),
        };
        let root_cause = std::iter::successors(status.source(), |&error| error.source()).last();
        let reason = root_cause.map_or_else(|| status.message().to_owned(), ToString::to_string);
        Err(CallError { url: self.url.clone(), reason, code: status.code() })
    }
}

type Answer<T> = Result<T, CallError>;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

async fn connect(host: String, port: u16, tls: Option<TlsFiles>) -> io::Result<Box<dyn Socket>> {
    let tcp = TcpStream::connect((host.as_str(), port)).await?;
    tcp.set_nodelay(true)?;
    rustix::net::sockopt::set_tcp_user_timeout(&tcp, UNACKNOWLEDGED_LIMIT_MS)?;
    let Some(tls) = tls else { return Ok(Box::new(tcp)) };
    let config =
        tokio::task::spawn_blocking(move || tls.load()).await?.map_err(io::Error::other)?;
    let name = ServerName::try_from(host).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, tcp).await?))
}
