//! Read-only commands.

use std::io::IsTerminal;
use std::time::Duration;

use drover_api::{
    Call, ENDPOINTS, EVENTS, Endpoints, EventQuery, LOCAL_STATUS, MaybeStale, SECRETS, SERVICE,
    SPEC, SPECS, STATUS, SecretOutline, ServiceQuery, SpecQuery, WHY, WithStale,
};
use drover_model::{
    Error, ErrorKind, Event, HostName, HostNames, ServiceName, ServiceStatus, Span, Spec, State,
    Status, Why, escape_variables, listed, to_yaml, word,
};
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::sleep;

use crate::args::Within;
use crate::out::{cell, table};
use crate::{Session, render};

/// The poll interval for something about to change. `WATCH` is for what may go on for hours.
pub const POLL: Duration = Duration::from_millis(25);
pub const WATCH: Duration = Duration::from_millis(250);

/// `None` if the time runs out first.
pub async fn within<T>(limit: Option<Span>, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(limit.map_or(Duration::MAX, |limit| limit.0), work).await.ok()
}

/// Lets a command that follows something outlast an election or a restart of the daemon.
pub fn bearable<T>(answer: Result<T, Error>, following: bool) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if following && error.kind != ErrorKind::BadInput => Ok(None),
        answer => answer.map(Some),
    }
}

impl Session {
    pub fn warn_if(&self, stale: bool) {
        if stale {
            self.out.note(render::warning(
                "there is no quorum; this is only what this host knows, and may be stale",
            ));
        }
    }

    pub async fn fetch<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        let MaybeStale { stale, value } = self.client.call(call).await?;
        self.warn_if(stale);
        Ok(value)
    }

    /// The same as `fetch`, for an answer that has `stale` among its own fields.
    pub async fn fetch_flat<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        let WithStale { stale, value } = self.client.call(call).await?;
        self.warn_if(stale);
        Ok(value)
    }
}

pub async fn status(session: &Session, watch: bool, within: Within) -> Result<(), Error> {
    let call = Call::get(STATUS, &());
    let redraw = watch && !session.out.json && std::io::stdout().is_terminal();
    let mut shown = None;
    loop {
        let mut answer = session.client.call::<Status>(&call).await;
        answer
            .iter_mut()
            .for_each(|status| status.services.retain(|service| within.holds(&service.name)));
        if shown.as_ref() != Some(&answer) {
            if redraw {
                print!("\x1b[H\x1b[2J");
            }
            match &answer {
                Ok(status) => session
                    .out
                    .show(status, || render::status(status) + if watch { "\n" } else { "" }),
                Err(error) if shown.is_some() => session.out.note(error),
                Err(error) => return Err(error.clone()),
            }
        }
        if !watch {
            return Ok(());
        }
        shown = Some(answer);
        sleep(WATCH).await;
    }
}

pub async fn ps(
    session: &Session,
    service: Option<ServiceName>,
    host: Option<HostName>,
    within: Within,
) -> Result<(), Error> {
    let status: Status = session.client.call(&Call::get(STATUS, &())).await?;
    session.warn_if(status.stale);
    if let Some(name) =
        service.as_ref().filter(|name| status.services.iter().all(|known| known.name != **name))
    {
        return Err(Error::unknown(
            "service",
            name.as_str(),
            status.services.iter().map(|known| known.name.as_str()),
        ));
    }
    let known = HostNames::from_iter(status.hosts.iter().map(|host| &host.name));
    let host = host.map(|host| known.find(host.as_str()).cloned()).transpose()?;
    let services = status.services.iter().filter(|known| {
        within.holds(&known.name) && service.as_ref().is_none_or(|name| known.name == *name)
    });
    let instances =
        services.flat_map(|known| known.instances.iter().map(|instance| (&known.name, instance)));
    let instances: Vec<_> =
        instances.filter(|(_, instance)| host.is_none() || instance.host == host).collect();
    let row = |(service, instance): &(_, _)| {
        let mut row = json!(instance);
        row["service"] = json!(service);
        row
    };
    session.out.show(&instances.iter().map(row).collect::<Vec<_>>(), || {
        render::instances(instances.iter().copied())
    });
    Ok(())
}

pub async fn endpoints(session: &Session, service: ServiceName) -> Result<(), Error> {
    let list: Endpoints =
        session.client.call(&Call::get(ENDPOINTS, &ServiceQuery { service })).await?;
    session.warn_if(list.stale);
    session.out.show(&list, || render::endpoints(&list.endpoints));
    Ok(())
}

pub async fn events(
    session: &Session,
    service: Option<ServiceName>,
    lines: usize,
    follow: bool,
) -> Result<(), Error> {
    // Fetch at least one event, to learn where to follow from.
    let mut query = EventQuery { service, after: None, limit: Some(lines.max(1)) };
    let mut events: Vec<Event> = session.fetch(&Call::get(EVENTS, &query)).await?;
    query.after = events.last().map(|event| event.id);
    query.limit = None;
    events.truncate(lines);
    if !follow {
        session.out.show(&events, || events.iter().map(render::event).collect());
        return Ok(());
    }
    loop {
        events.iter().for_each(|event| session.out.show(event, || render::event(event)));
        sleep(WATCH).await;
        let more =
            bearable(session.client.call::<MaybeStale<_>>(&Call::get(EVENTS, &query)).await, true)?;
        events = more.map(|seen| seen.value).unwrap_or_default();
        query.after = events.last().map(|event| event.id).or(query.after);
    }
}

pub async fn has_service(session: &Session, name: &str) -> bool {
    let Ok(name) = name.parse() else { return false };
    service_status(session, &name).await.is_ok()
}

/// The service as the cluster sees it, or failing that as this host does.
pub async fn service_status(
    session: &Session,
    service: &ServiceName,
) -> Result<MaybeStale<ServiceStatus>, Error> {
    match session.client.call(&Call::get(SERVICE, &ServiceQuery { service: service.clone() })).await
    {
        Err(error) if error.kind == ErrorKind::Unavailable && session.context.is_none() => {
            let local: Status = session.client.call(&Call::get(LOCAL_STATUS, &())).await?;
            local
                .services
                .into_iter()
                .find(|here| here.name == *service)
                .map(|value| MaybeStale { stale: true, value })
                .ok_or(error)
        }
        answer => answer,
    }
}

pub async fn secrets(session: &Session, within: Within) -> Result<(), Error> {
    let query =
        drover_api::Within { namespace: within.namespace.map(|namespace| namespace.to_string()) };
    let all: Vec<SecretOutline> = session.fetch(&Call::get(SECRETS, &query)).await?;
    let row = |secret: &SecretOutline| {
        [cell(&secret.name), cell(listed(&secret.keys)), cell(listed(&secret.used_by))]
    };
    session.out.show(&all, || table(["SECRET", "KEYS", "USED BY"], all.iter().map(row)));
    Ok(())
}

pub async fn why(session: &Session, service: ServiceName) -> Result<(), Error> {
    let why = match session
        .client
        .call(&Call::get(WHY, &ServiceQuery { service: service.clone() }))
        .await
    {
        Err(error) if error.kind == ErrorKind::Unavailable => {
            let MaybeStale { stale, value: service } = service_status(session, &service).await?;
            Why { service, stale, hosts: Vec::new(), failures: Vec::new(), events: Vec::new() }
        }
        answer => answer?,
    };
    session.warn_if(why.stale);
    session.out.show(&why, || render::why(&why));
    Ok(())
}

pub async fn wait(
    session: &Session,
    service: ServiceName,
    state: State,
    timeout: Option<Span>,
) -> Result<(), Error> {
    session.client.call::<bool>(&Call::get(drover_api::ALIVE, &())).await?;
    let mut verdict =
        ErrorKind::Unavailable.because("the cluster has no quorum, or this host cannot reach it");
    let reached = within(timeout.map(|timeout| timeout.max(Span(WATCH))), async {
        loop {
            match service_status(session, &service).await {
                Ok(MaybeStale { stale: false, value }) if value.state == state => return Ok(value),
                Ok(MaybeStale { stale: false, value }) => {
                    let why = if value.reason.is_empty() {
                        String::new()
                    } else {
                        format!(": {}", value.reason)
                    };
                    verdict = ErrorKind::Failed.because(format!(
                        "the time is up, and {service} is {}{why}",
                        word(&value.state)
                    ));
                }
                Err(error) if error.kind != ErrorKind::Unavailable => return Err(error),
                _ => {}
            }
            sleep(POLL * 2).await;
        }
    });
    let reached = reached.await.ok_or(verdict)??;
    session.out.show(&reached, || format!("{service} is {}.\n", word(&state)));
    Ok(())
}

pub async fn export(session: &Session, only: Option<String>) -> Result<(), Error> {
    if let Some(id) = only {
        let spec: serde_json::Value =
            session.fetch(&Call::get(SPEC, &SpecQuery { id, revision: None })).await?;
        let [version, yaml] = ["version", "yaml"].map(|key| spec[key].as_str().unwrap_or_default());
        session.out.show(&spec, || format!("# version {version}\n{yaml}"));
        return Ok(());
    }
    let specs: Vec<Spec> = session.fetch(&Call::get(SPECS, &())).await?;
    // `apply` reads JSON too, and would take text that looks like a variable for one.
    let json =
        RawValue::from_string(escape_variables(&serde_json::to_string(&specs).unwrap_or_default()));
    session.out.show(&json.ok(), || to_yaml(&specs));
    Ok(())
}
