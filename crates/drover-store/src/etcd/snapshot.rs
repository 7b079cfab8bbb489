//! Reads every key at one revision, a page at a time, from whichever member works.

use std::time::Duration;

use prost::Message;
use tokio::time::sleep;
use tonic::Code;

use super::router::Router;
use super::wire::{Event, RangeRequest, RangeResponse};
use crate::{Entry, Revision};

/// etcd limits a page by keys and not by bytes, so pages start small and grow while they are light.
const FIRST_PAGE_KEYS: u64 = 64;
const MOST_PAGE_KEYS: u64 = 8192;
const PAGE_BYTES: usize = 4 << 20;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(100);

pub struct Snapshot {
    pub revision: Revision,
    pub commits: u64,
    pub entries: Vec<Entry>,
}

/// Keeps trying until it has them all.
pub async fn read(router: &Router) -> Snapshot {
    loop {
        if let Some(snapshot) = read_unless_compacted(router).await {
            return snapshot;
        }
    }
}

async fn read_unless_compacted(router: &Router) -> Option<Snapshot> {
    let mut request = RangeRequest { limit: FIRST_PAGE_KEYS, ..router.keyspace.read_all() };
    let mut entries = Vec::new();
    loop {
        let page = page(router, &request).await?;
        if request.revision == 0 {
            request.revision = page.header.revision;
        }
        if let Some(last) = page.kvs.last() {
            request.key = [last.key.as_slice(), &[0]].concat();
        }
        request.limit = match page.encoded_len() {
            ..PAGE_BYTES => (request.limit * 2).min(MOST_PAGE_KEYS),
            _ => request.limit.div_ceil(2),
        };
        // The head sorts last.
        let commits = page.kvs.last().and_then(|kv| router.keyspace.commits(kv)).unwrap_or(0);
        let found = page.kvs.into_iter().map(|kv| Event { deleted: false, kv });
        entries.extend(found.filter_map(|event| router.keyspace.entry(event)));
        if !page.more {
            return Some(Snapshot { revision: request.revision, commits, entries });
        }
    }
}

/// `None` if etcd no longer has the revision.
async fn page(router: &Router, request: &RangeRequest) -> Option<RangeResponse> {
    loop {
        let endpoint = router.route().await;
        let answer = tokio::select! {
            answer = endpoint.range(request.clone(), PAGE_DEADLINE) => answer,
            // The router notices a dead member long before a page's deadline would.
            _ = router.route_where(|route| *route != endpoint) => continue,
        };
        match answer {
            Ok(page) => return Some(page),
            Err(error) if error.code == Code::OutOfRange => return None,
            Err(error) => {
                tracing::debug!("cannot read a snapshot: {error}");
                router.distrust(&endpoint);
                sleep(RETRY).await;
            }
        }
    }
}
