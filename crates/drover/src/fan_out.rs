//! Puts one question to many hosts.

use std::collections::BTreeMap;

use drover_api::{Call, STATUS};
use drover_model::{Error, HostName, HostNames, Status};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::Session;

pub const AT_ONCE: usize = 32;

/// The named hosts, which must all exist, or every host if none is named.
pub async fn hosts_meant(session: &Session, named: Vec<HostName>) -> Result<Vec<HostName>, Error> {
    let status: Status = session.client.call(&Call::get(STATUS, &())).await?;
    session.warn_if(status.stale);
    let all = status.hosts.iter().map(|host| &host.name);
    if named.is_empty() {
        return Ok(all.cloned().collect());
    }
    let all = HostNames::from_iter(all);
    named.iter().map(|host| all.find(host.as_str()).cloned()).collect()
}

/// The host that a flag names, which must exist.
pub async fn host_meant(
    session: &Session,
    named: Option<&HostName>,
) -> Result<Option<HostName>, Error> {
    let Some(named) = named else { return Ok(None) };
    Ok(hosts_meant(session, vec![named.clone()]).await?.pop())
}

pub async fn fan_out<T: DeserializeOwned + Send + 'static>(
    session: &Session,
    hosts: &[HostName],
    question: impl Fn(HostName) -> Call,
) -> BTreeMap<HostName, Result<T, Error>> {
    let mut asking = JoinSet::new();
    let mut heard = BTreeMap::new();
    for host in hosts.iter().cloned() {
        if asking.len() == AT_ONCE {
            heard.extend(asking.join_next().await.and_then(Result::ok));
        }
        let client = session.client.clone();
        let call = question(host.clone());
        asking.spawn(async move { (host, client.call(&call).await) });
    }
    heard.extend(asking.join_all().await);
    heard
}
