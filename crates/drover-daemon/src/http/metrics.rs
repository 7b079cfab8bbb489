//! Health endpoints and Prometheus metrics.
//!
//! Invariant: a label's value is a fixed word or a validated name, and no metric of `/metrics` has
//! over 100 series.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use drover_api::{Call, MaybeStale, decode};
use drover_core::{Census, Inspector, Node, Outlook, Totals};
use drover_model::{
    Contention, Error, ErrorKind, HostState, InstanceRole, InstanceStatus, ServiceName, Trouble,
    Usage, word,
};
use jiff::Timestamp;
use serde::Serialize;

use super::reply::{Refusal, Reply, reply};
use super::request::RequestContext;
use super::status;
use crate::local::relay;
use crate::maintenance::proofs::Proof;

/// The metrics that describe the host that answers, and not the cluster.
const OF_HOST: [&str; 3] = ["build_info", "leader", "api_requests_total"];
const MOST_SERIES: usize = 100;
/// A host that takes longer to measure its instances is left out, so that no scrape fails for it.
const MEASURING: Duration = Duration::from_secs(1);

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

/// Prometheus's text format. `prometheus-client` writes only OpenMetrics, which names counters
/// otherwise, and `prometheus` leaves out a family that has no series.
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
        let labels =
            |key| if label.is_empty() { String::new() } else { format!("{{{label}=\"{key}\"}}") };
        self.labelled(name, help, series.into_iter().map(|(key, value)| (labels(key), value)));
    }

    fn labelled(&mut self, name: &str, help: &str, series: impl Iterator<Item = (String, f64)>) {
        self.unbounded(name, help, series.take(MOST_SERIES));
    }

    fn unbounded(&mut self, name: &str, help: &str, series: impl Iterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP drover_{name} {help}\n# TYPE drover_{name} {kind}\n");
        for (labels, value) in series {
            self.0 += &format!("drover_{name}{labels} {value}\n");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.family(name, help, "", value.into().map(|value| (String::new(), value)));
    }

    fn by_state<T: PartialEq + Serialize>(
        &mut self,
        name: &str,
        help: &str,
        states: &str,
        counts: impl IntoIterator<Item = (T, usize)>,
    ) {
        let mut sums = Vec::<(T, usize)>::new();
        for (state, count) in counts {
            match sums.iter_mut().find(|(known, _)| *known == state) {
                Some((_, sum)) => *sum += count,
                None => sums.push((state, count)),
            }
        }
        let sums: BTreeMap<_, _> = sums.iter().map(|(state, sum)| (word(state), *sum)).collect();
        let count = |state: &str| (state.to_owned(), sums.get(state).copied().unwrap_or(0) as f64);
        let counts = states.split(' ').map(count);
        self.family(name, help, "state", counts);
    }

    fn hosts(&mut self, cluster: &Inspector<'_>) {
        let absent: Vec<_> = cluster.absent_hosts().collect();
        let up = (HostState::Up, cluster.host_count() - absent.len());
        self.by_state(
            "hosts",
            "Hosts by state.",
            "up restarting silent lost fencing fenced",
            absent.iter().map(|(_, state, _)| (*state, 1)).chain([up]),
        );
        let down = absent.iter().filter(|(.., is_cordoned)| !is_cordoned);
        self.family(
            "host_down",
            "Up to 100 hosts that are down unplanned.",
            "host",
            down.map(|(host, ..)| (host.to_string(), 1.0)),
        );
    }

    fn services(&mut self, totals: &Totals) {
        let states = "up stopped unknown degraded starting stopping recovering failed blocked";
        self.by_state("services", "Services by state.", states, totals.services.clone());
        self.by_state("instances", "Instances by state.", states, totals.instances.clone());
        let series = |service: &ServiceName| (service.to_string(), 1.0);
        let troubled = |only: Option<Trouble>| {
            let all = totals.troubled.iter();
            let chosen = all.filter(move |(_, trouble)| only.is_none_or(|only| only == **trouble));
            chosen.map(move |(service, _)| series(service))
        };
        self.family(
            "service_troubled",
            "Up to 100 services that are down, degraded or unknown, and not by command.",
            "service",
            troubled(None),
        );
        self.family(
            "service_down",
            "Up to 100 troubled services that do not serve.",
            "service",
            troubled(Some(Trouble::Down)),
        );
        self.family(
            "service_unknown",
            "Up to 100 troubled services whose only trouble is that their state is unknown.",
            "service",
            troubled(Some(Trouble::Unknown)),
        );
        self.family(
            "service_exposed",
            "Up to 100 services that would not fail over.",
            "service",
            totals.exposed.iter().map(series),
        );
    }

    fn copies(&mut self, totals: &Totals) {
        let mut each = |name, help, value: fn(&InstanceStatus) -> Option<f64>| {
            let copies = totals.copies.iter().flat_map(|(service, copies)| {
                copies.iter().filter_map(move |copy| {
                    let labels =
                        format!("{{service=\"{service}\",host=\"{}\"}}", copy.host.as_ref()?);
                    Some((labels, value(copy)?))
                })
            });
            self.labelled(name, help, copies);
        };
        each(
            "copy_primary",
            "For up to 100 replicated copies, whether each is the primary.",
            |copy| Some(f64::from(copy.role == Some(InstanceRole::Primary))),
        );
        each("copy_timeline", "The timeline, or term, of each of those.", |copy| {
            Some(copy.position?.term as f64)
        });
        each(
            "copy_lag",
            "How far each replica is behind its primary. For PostgreSQL it is in bytes.",
            |copy| Some(copy.lag? as f64),
        );
    }

    fn history(&mut self, cluster: &Inspector<'_>) {
        self.by_state(
            "jobs",
            "Kept jobs by state.",
            "queued running done failed cancelled",
            cluster.jobs().map(|job| (job.state, 1)),
        );
        let oldest = cluster
            .jobs()
            .find(|job| !job.state.has_ended() && !job.waits_for_its_time())
            .map(|job| {
                Timestamp::now().duration_since(
                    job.options.at.map_or(job.submitted, |at| at.max(job.submitted)),
                )
            });
        self.single(
            "oldest_job_age_seconds",
            "The age of the oldest job that has not ended, and waits for no time.",
            oldest.unwrap_or_default().as_secs_f64(),
        );
        self.single(
            "events_total",
            "Events since the cluster was made.",
            cluster.events(0, None).next_back().map(|event| event.id as f64),
        );
    }

    fn incidents(&mut self, cluster: &Inspector<'_>) {
        let log = cluster.incidents();
        self.single(
            "incidents_total",
            "Incidents since the cluster was made.",
            log.last_id() as f64,
        );
        self.single("incidents_open", "Incidents that are not over.", log.open_count() as f64);
        let last = log.ended().next_back().map(|incident| incident.seconds);
        self.single("last_incident_seconds", "How long the last incident that is over took.", last);
        let mut seen = BTreeSet::new();
        let outages = log
            .all()
            .rev()
            .filter(|incident| incident.down_seconds > 0.0 || incident.down_since.is_some());
        let latest = outages.filter(|incident| seen.insert(&incident.service));
        self.family(
            "service_last_outage_timestamp_seconds",
            "For the last 100 services that a fault took down, when that began.",
            "service",
            latest
                .map(|incident| (incident.service.to_string(), incident.began.as_second() as f64)),
        );
    }

    fn proof(&mut self, proof: Option<&Proof>) {
        let verdict = proof.map(|proof| &proof.verdict);
        let is_sound = verdict.map(|verdict| f64::from(verdict.sound));
        self.single(
            "prove_sound",
            "Whether the last `prove` covered all that must be survived, and found nothing.",
            is_sound,
        );
        self.single(
            "prove_timestamp_seconds",
            "When that was.",
            proof.map(|proof| proof.time.as_second() as f64),
        );
        let findings = verdict.into_iter().flat_map(|verdict| &verdict.findings);
        let services: BTreeSet<_> = findings.map(|finding| finding.service.to_string()).collect();
        self.family(
            "service_would_not_survive",
            "Up to 100 services that it found would not survive what they must.",
            "service",
            services.into_iter().map(|service| (service, 1.0)),
        );
    }

    fn usage(&mut self, all: &[Usage]) {
        let labels = |usage: &Usage| {
            format!(
                "service=\"{}\",number=\"{}\",host=\"{}\"",
                usage.service, usage.instance, usage.host
            )
        };
        let mut each = |name, help, value: fn(&Usage) -> f64| {
            self.unbounded(
                name,
                help,
                all.iter().map(|usage| (format!("{{{}}}", labels(usage)), value(usage))),
            );
        };
        each("service_cpu_seconds_total", "The CPU time of each instance's processes.", |usage| {
            usage.cpu_seconds
        });
        each("service_memory_bytes", "The memory of each instance's processes.", |usage| {
            usage.memory_bytes as f64
        });
        each("service_restarts_total", "Each instance's restarts on its host.", |usage| {
            usage.restarts.into()
        });
        let successes = all.iter().flat_map(|usage| {
            let series = move |(resource, time): (_, &Timestamp)| {
                (format!("{{{},resource=\"{resource}\"}}", labels(usage)), time.as_second() as f64)
            };
            usage.last_success.iter().map(series)
        });
        self.unbounded(
            "task_last_success_timestamp_seconds",
            "When a scheduled run last worked on this host.",
            successes,
        );
    }
}

/// The metrics of the cluster, as this control host sees it.
async fn of_cluster(request: &RequestContext) -> Result<Text, Error> {
    let api = &request.api;
    let (own_warnings, _) = status::own_warnings(api).await?;
    let write = move |cluster: &Inspector<'_>, outlook: &Outlook, census: &Census| {
        let mut text = Text::default();
        text.history(cluster);
        text.incidents(cluster);
        text.single(
            "quorum",
            "Whether this host reaches a leader.",
            f64::from(!cluster.is_stale()),
        );
        text.hosts(cluster);
        text.services(&census.totals);
        text.copies(&census.totals);
        let warnings = cluster.brief_with(outlook).warnings.len() + own_warnings.len();
        text.single("warnings", "Warnings in the status.", warnings as f64);
        (text, census.totals.instances.values().sum::<usize>())
    };
    let (mut text, instances) = status::with_census(api, write).await?;
    text.proof(api.proofs.latest().as_ref());
    if instances <= MOST_SERIES {
        text.usage(&request.gather_usage(None, MEASURING).await?.value);
    }
    Ok(text)
}

/// What every instance uses. It asks every host, so a large cluster scrapes it less often.
pub async fn of_services(request: RequestContext) -> Result<Response, Refusal> {
    let mut text = Text::default();
    text.usage(&request.all_usage(None).await?.value);
    Ok(text.into_response())
}

impl IntoResponse for Text {
    fn into_response(self) -> Response {
        ([("content-type", "text/plain; version=0.0.4")], self.0).into_response()
    }
}

/// Another host's metrics, without those that describe that host.
fn relayed(body: &[u8]) -> Text {
    let is_of_host = |line: &&str| {
        let mut words = line.split([' ', '{']).take(3);
        words.any(|word| word.strip_prefix("drover_").is_some_and(|name| OF_HOST.contains(&name)))
    };
    let body = String::from_utf8_lossy(body);
    Text(body.split_inclusive('\n').filter(|line| !is_of_host(line)).collect())
}

pub async fn metrics(request: RequestContext) -> Result<Response, Refusal> {
    let api = &request.api;
    let mut text =
        match api.local.ask_leader(&request.as_call(), request.hops, relay::LOOKING).await {
            Some(answer) => relayed(&answer?),
            None => of_cluster(&request.as_own()).await?,
        };
    let leader = |node: &Node, now| Some(node.inspect(now)?.leader()?.name.clone());
    let leads = api.local.core.query(leader).await?.as_ref() == Some(&api.local.host.peer.name);
    text.family(
        "build_info",
        "The version of this daemon.",
        "version",
        [(env!("CARGO_PKG_VERSION").into(), 1.0)],
    );
    text.single("leader", "Whether this host leads.", f64::from(leads));
    let answers = [2, 4, 5]
        .map(|class| (format!("{class}xx"), api.answers[class].load(Ordering::Relaxed) as f64));
    text.family("api_requests_total", "Requests that this daemon has answered.", "code", answers);
    Ok(text.into_response())
}
