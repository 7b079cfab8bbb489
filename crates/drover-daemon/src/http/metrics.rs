//! Health endpoints and Prometheus metrics.
//!
//! Invariant: a label's value is a fixed word or a validated name, and no metric has over 100
//! series.

use std::sync::atomic::Ordering;

use axum::response::{IntoResponse, Response};
use drover_api::{Call, MaybeStale, STATUS, Within, decode};
use drover_core::Inspector;
use drover_model::{
    Contention, ErrorKind, HostState, ServiceStatus, Status, Trouble, incidents, word,
};
use jiff::Timestamp;

use super::overview::{is_exposed, is_troubled};
use super::reply::{Refusal, Reply, reply};
use super::request::RequestContext;
use super::status;
use crate::errors::no_store;
use crate::local::relay;

const MOST_SERIES: usize = 100;

pub async fn alive(request: RequestContext) -> Reply {
    reply(&request.api.local.core.query(|_, _| true).await?)
}

pub async fn ready(request: RequestContext) -> Reply {
    let is_ready = match request.api.local.inspected(|cluster| !cluster.is_stale()).await? {
        Some(known) => known,
        None => {
            let answer = request
                .api
                .local
                .ask_controls(&Call::get(drover_api::LOCKS, &()), relay::LOOKING)
                .await;
            answer.is_some_and(|entry| {
                entry
                    .and_then(|bytes| decode::<MaybeStale<Contention>>(&bytes))
                    .is_ok_and(|maybe_stale| !maybe_stale.stale)
            })
        }
    };
    if is_ready {
        reply(&true)
    } else {
        Err(ErrorKind::Unavailable.because("this host reaches no leader").into())
    }
}

#[derive(Default)]
struct Text(String);

impl Text {
    fn family(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (String, f64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP drover_{name} {help}\n# TYPE drover_{name} {kind}\n");
        for (key, value) in series.into_iter().take(MOST_SERIES) {
            let labels =
                if label.is_empty() { String::new() } else { format!("{{{label}=\"{key}\"}}") };
            self.0 += &format!("drover_{name}{labels} {value}\n");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.family(name, help, "", value.into().map(|it| (String::new(), it)));
    }

    fn by_state(
        &mut self,
        name: &str,
        help: &str,
        states: &str,
        each: impl Iterator<Item = String>,
    ) {
        let mut counts: Vec<_> = states.split(' ').map(|part| (part.to_owned(), 0.0)).collect();
        each.for_each(|state| {
            counts.iter_mut().filter(|entry| entry.0 == state).for_each(|entry| entry.1 += 1.0)
        });
        self.family(name, help, "state", counts);
    }

    fn status(&mut self, Status { hosts, services, warnings, .. }: &Status) {
        let states = "up stopped unknown degraded starting stopping recovering failed blocked";
        self.by_state(
            "hosts",
            "Hosts by state.",
            "up restarting silent lost fencing fenced",
            hosts.iter().map(|host| word(&host.state)),
        );
        self.by_state(
            "services",
            "Services by state.",
            states,
            services.iter().map(|service| word(&service.state)),
        );
        self.by_state(
            "instances",
            "Instances by state.",
            states,
            services
                .iter()
                .flat_map(|service| &service.instances)
                .map(|instance| word(&instance.state)),
        );
        let down = hosts.iter().filter(|host| host.state != HostState::Up && host.cordon.is_none());
        self.family(
            "host_down",
            "Up to 100 hosts that are down unplanned.",
            "host",
            down.map(|host| (host.name.to_string(), 1.0)),
        );
        let named = |fits: fn(&ServiceStatus) -> bool| {
            services
                .iter()
                .filter(move |service| fits(service))
                .map(|service| (service.name.to_string(), 1.0))
        };
        self.family(
            "service_troubled",
            "Up to 100 services that are down, degraded or unknown, and not by command.",
            "service",
            named(is_troubled),
        );
        self.family(
            "service_down",
            "Up to 100 troubled services that do not serve.",
            "service",
            named(|service| service.summary.trouble == Some(Trouble::Down)),
        );
        self.family(
            "service_unknown",
            "Up to 100 troubled services whose only trouble is that their state is unknown.",
            "service",
            named(|service| service.summary.trouble == Some(Trouble::Unknown)),
        );
        self.family(
            "service_exposed",
            "Up to 100 services that would not fail over.",
            "service",
            named(is_exposed),
        );
        self.single("warnings", "Warnings in the status.", warnings.len() as f64);
    }

    fn history(&mut self, cluster: &Inspector<'_>) {
        self.by_state(
            "jobs",
            "Kept jobs by state.",
            "queued running done failed cancelled",
            cluster.jobs().map(|job| word(&job.state)),
        );
        let oldest = cluster
            .jobs()
            .find(|job| !job.state.has_ended())
            .map(|job| Timestamp::now().duration_since(job.submitted));
        self.single(
            "oldest_job_age_seconds",
            "The age of the oldest job that has not ended.",
            oldest.unwrap_or_default().as_secs_f64(),
        );
        self.single(
            "events_total",
            "Events since the cluster was made.",
            cluster.events(0, None).next_back().map(|event| event.id as f64),
        );
        let last = incidents(cluster.events(0, None), cluster.specs().cluster.fail_after())
            .into_iter()
            .rfind(|incident| incident.over);
        let seconds = last.map(|incident| incident.phases.iter().map(|phase| phase.seconds).sum());
        self.single(
            "last_incident_seconds",
            "How long the last incident that is over took.",
            seconds,
        );
    }
}

pub async fn metrics(request: RequestContext) -> Result<Response, Refusal> {
    let api = &request.api;
    let status: Status =
        match api.local.ask_leader(&Call::get(STATUS, &()), 0, relay::LOOKING).await {
            Some(answer) => decode(&answer?)?,
            None => status::own_status(api, &Within::default()).await?.ok_or_else(no_store)?,
        };
    let history = |cluster: &Inspector<'_>| {
        let mut text = Text::default();
        text.history(cluster);
        text
    };
    let mut text = api.local.inspected(history).await?.unwrap_or_default();
    text.family(
        "build_info",
        "The version of this daemon.",
        "version",
        [(env!("CARGO_PKG_VERSION").into(), 1.0)],
    );
    text.single("quorum", "Whether this host reaches a leader.", f64::from(status.cluster.quorum));
    text.single(
        "leader",
        "Whether this host leads.",
        f64::from(status.cluster.leader.as_ref() == Some(&api.local.host.peer.name)),
    );
    text.status(&status);
    let answers = [2, 4, 5]
        .map(|class| (format!("{class}xx"), api.answers[class].load(Ordering::Relaxed) as f64));
    text.family("api_requests_total", "Requests that this daemon has answered.", "code", answers);
    Ok(([("content-type", "text/plain; version=0.0.4")], text.0).into_response())
}
