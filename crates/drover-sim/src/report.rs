//! The result of a run: its timeline, violations and final status.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use drover_model::{HostName, Level, ServiceName, State, Status, Summary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// States that are hard to reach and worth testing. A campaign that misses one is too weak.
pub const RARE_STATES: &[&str] = &[
    "a leader changes during a fence",
    "an off lands after its executor is gone",
    "an off lands on a host that has rebooted",
    "a probe exposes a lying device",
    "a device lies about a host that is heard",
    "a fence is left half done",
    "a half-done fence is completed",
    "excused: its path to storage is cut",
    "event host.path_opened",
    "event host.path_failed",
    "a path that a failed attempt closed is opened again",
    "a fence is not launched after a stall",
    "a write lands after it timed out",
    "a deposed leader's write is refused",
    "a watch restarts from a snapshot",
    "a change is wider than a transaction",
    "a wide change passes to a new leader",
    "a job passes to a new leader",
    "event cluster.reborn",
    "event host.accounted",
    "a job is queued",
    "a job reserves room",
    "a child job is done",
    "a job reboots a host",
    "a waiting job gives way",
    "a rollout is rolled back by its policy",
    "a rollout catches up",
    "an instance keeps its revision",
    "an instance goes back a revision",
    "a version dies late",
    "a file is rejected",
    "a call comes too late to run",
    "a cancellation kills a program",
    "event job.blocked",
    "event service.halted",
    "event service.failover",
    "promised room passes to a new leader",
    "a service is evicted",
    "a rebalance moves something",
    "event host.strained",
    "a service leaves a sick host",
    "an instance migrates live",
    "a mirrored volume is promoted without its peer",
    "a copy that is behind takes itself off the record",
    "event service.copy_current",
    "a migration that failed has worked",
    "a replica is stale",
    "a replica is brought to a new primary",
    "a replica cannot reach its primary",
    "a host resets itself",
    "something is unprovisioned",
    "event service.promoting",
    "event service.reloading",
    "event service.errand_done",
    "event service.errand_failed",
    "event host.frozen",
    "event host.leaving",
    "event freeze.expired",
    "orders arrive after newer ones",
    "an order names an earlier boot",
    "a stop overtakes a start",
    "an action outlives its daemon",
    "a guard beats for its daemon",
    "a guard stops a service",
    "a guard restarts its daemon",
    "a watchdog resets its host",
    "most hosts vanish and nobody is fenced",
    "event host.unfenced",
    "event host.revoked",
    "event host.not_off",
    "event service.blocked",
    "event service.failed",
    "event service.failing",
    "a check cannot run",
    "event service.adopted",
    "excused: a fence device lied",
    "excused: the operator was wrong",
    "excused: a resource lied",
    "excused: the watchdog was paused",
    "excused: a lease allows a short overlap",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub invariant: &'static str,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub seconds: f64,
    /// `fault` from the script, `drover` for an event that it stored, or `truth` from the hosts.
    pub source: String,
    pub text: String,
    /// The services that it is about, unless it is about a host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceName>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub timeline: Vec<Entry>,
    pub violations: Vec<Violation>,
    pub faults: BTreeMap<String, u64>,
    pub reached: BTreeMap<String, u64>,
    pub simulated: Duration,
    /// How long after the faults ended everything was as it should be.
    pub recovery: Option<Duration>,
    /// What `drover status` would print at the end.
    pub status: Option<Status>,
    /// Where each service really runs at the end.
    pub hosts: BTreeMap<ServiceName, Vec<HostName>>,
    /// For how long, since the first step, each service that had run was whole on no host.
    pub downtime: BTreeMap<ServiceName, Duration>,
}

/// The first few of these, and how many more there are.
pub fn some_of(items: &[impl fmt::Display]) -> String {
    const SHOWN: usize = 6;
    let shown = drover_model::listed(items.iter().take(SHOWN));
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.source.as_str() {
            "fault" => '!',
            "truth" => '=',
            _ => ' ',
        };
        write!(out, "{:7.2}s {mark} {}", self.seconds, self.text)
    }
}

/// The timeline, then how things stand, as an operator would read them.
impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        use drover_model::{listed, word};
        self.timeline.iter().try_for_each(|entry| writeln!(out, "{entry}"))?;
        let Some(Status { cluster, hosts, services, warnings, freezes, .. }) = &self.status else {
            return Ok(());
        };
        let hosts = listed(hosts.iter().map(|host| format!("{} {}", host.name, word(&host.state))));
        writeln!(
            out,
            "\n{}; {hosts}",
            cluster
                .leader
                .as_ref()
                .map_or("no quorum".to_owned(), |leader| format!("{leader} leads"))
        )?;
        for service in services {
            let line = format!("{} is {}: {}", service.name, word(&service.state), service.reason);
            writeln!(out, "{}", line.trim_end_matches([':', ' ']))?;
            let Summary { availability, health, provisioned, optimal, .. } = &service.summary;
            let usual = Some(if service.state == State::Up { Level::Up } else { Level::Down });
            if (*availability, *health) != (usual, usual) {
                writeln!(out, "  availability {}, health {}", word(availability), word(health))?;
            }
            if let Some(trouble) = service.summary.trouble {
                writeln!(out, "  alert: {}", word(&trouble))?;
            }
            provisioned
                .iter()
                .try_for_each(|extent| writeln!(out, "  provisioned: {}", word(extent)))?;
            optimal
                .iter()
                .filter(|flag| !**flag)
                .try_for_each(|_| writeln!(out, "  not on its preferred hosts"))?;
        }
        freezes
            .iter()
            .try_for_each(|frozen| writeln!(out, "{} is {}", frozen.scope, frozen.freeze))?;
        warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))
    }
}
