//! The record of a time in which a fault kept a service from being whole.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostName, ServiceName, Time};

/// A service that fails over and over has its later phases added to the last of these.
const MOST_PHASES: usize = 30;
/// Incidents of one origin that begin this close to the first are one group.
const GROUP_SECONDS: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    pub id: u64,
    pub service: ServiceName,
    /// Where it ran.
    pub host: Option<HostName>,
    /// What failed, such as `rack r1`, `host h1` or `service db`.
    pub origin: String,
    pub kind: IncidentKind,
    pub cause: String,
    #[schemars(with = "Time")]
    pub began: Timestamp,
    /// How long the service was not whole.
    pub seconds: f64,
    /// For how much of that no instance served, or none was the primary.
    pub down_seconds: f64,
    /// Set while that lasts.
    #[schemars(with = "Option<Time>")]
    pub down_since: Option<Timestamp>,
    pub over: bool,
    pub outcome: Option<IncidentOutcome>,
    pub phases: Vec<Phase>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    HostLost,
    HostRebooted,
    /// The host was fenced while it was still heard.
    HostFenced,
    LeaseLapsed,
    /// A resource that was up ended, or failed its checks.
    ResourceFailed,
    StartFailed,
    StopFailed,
    /// It waits for a service that has an incident.
    Dependency,
    /// Something else keeps it from running, such as a lack of room.
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IncidentOutcome {
    Recovered,
    Stopped,
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Phase {
    pub name: PhaseName,
    pub seconds: f64,
    /// Empty while it lasts.
    pub ended_by: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PhaseName {
    Detecting,
    Fencing,
    Stopping,
    Placing,
    Starting,
    /// For a person, a host or another service.
    Waiting,
}

/// The incidents that one fault has caused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IncidentGroup {
    pub origin: String,
    #[schemars(with = "Time")]
    pub began: Timestamp,
    pub over: bool,
    pub incidents: Vec<Incident>,
}

/// To the millisecond, and never below zero, as a wall clock may be set back.
fn seconds_between(earlier: Timestamp, later: Timestamp) -> f64 {
    (later.as_millisecond() - earlier.as_millisecond()).max(0) as f64 / 1000.0
}

fn rounded(seconds: f64) -> f64 {
    (seconds.max(0.0) * 1000.0).round() / 1000.0
}

impl Incident {
    /// Counts the time up to `now`, unless the incident is over.
    pub fn count_until(&mut self, now: Timestamp) {
        if self.over {
            return;
        }
        let counted = self.seconds;
        self.seconds = seconds_between(self.began, now).max(counted);
        if let Some(phase) = self.phases.last_mut() {
            phase.seconds = rounded(phase.seconds + self.seconds - counted);
        }
        if let Some(since) = self.down_since {
            let uncounted = self.seconds - seconds_between(self.began, since).max(counted);
            self.down_seconds = rounded(self.down_seconds + uncounted.max(0.0));
        }
    }

    /// Notes that nothing has served since then. The time must have been counted up to now.
    pub fn go_down(&mut self, since: Timestamp) {
        if self.down_since.is_none() {
            let missed = self.seconds - seconds_between(self.began, since);
            self.down_seconds = rounded(self.down_seconds + missed.max(0.0)).min(self.seconds);
            self.down_since = Some(since.max(self.began));
        }
    }

    pub fn enter(&mut self, name: PhaseName, because: impl ToString) {
        if self.phase() != Some(name) && self.phases.len() < MOST_PHASES {
            self.end_phase(because);
            self.phases.push(Phase { name, seconds: 0.0, ended_by: String::new() });
        }
    }

    pub fn end(&mut self, outcome: IncidentOutcome, because: impl ToString) {
        self.end_phase(because);
        self.down_since = None;
        self.over = true;
        self.outcome = Some(outcome);
    }

    fn end_phase(&mut self, because: impl ToString) {
        if let Some(phase) = self.phases.last_mut() {
            phase.ended_by = because.to_string();
        }
    }

    pub fn phase(&self) -> Option<PhaseName> {
        self.phases.last().map(|phase| phase.name)
    }
}

impl IncidentGroup {
    /// Groups incidents by their origin and their time. The newest group comes first.
    pub fn all(mut incidents: Vec<Incident>) -> Vec<Self> {
        incidents.sort_by_key(|incident| (incident.began, incident.id));
        let mut groups = Vec::<Self>::new();
        let mut latest = BTreeMap::<String, usize>::new();
        for incident in incidents {
            let is_near = |index: &&usize| {
                seconds_between(groups[**index].began, incident.began) <= GROUP_SECONDS
            };
            let index = latest.get(&incident.origin).filter(is_near).copied();
            let index = index.unwrap_or_else(|| {
                let origin = incident.origin.clone();
                latest.insert(origin.clone(), groups.len());
                groups.push(Self { origin, began: incident.began, over: true, incidents: vec![] });
                groups.len() - 1
            });
            groups[index].over &= incident.over;
            groups[index].incidents.push(incident);
        }
        groups.reverse();
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn incident(origin: &str, began: i64) -> Incident {
        let record = serde_json::json!({
            "id": 0, "service": "db", "origin": origin, "kind": "host_lost", "cause": "",
            "began": at(began), "seconds": 0, "down_seconds": 0, "over": false, "phases": [],
        });
        serde_json::from_value(record).unwrap()
    }

    #[test]
    fn each_second_belongs_to_one_phase_and_only_some_are_down() {
        let mut incident = incident("host h1", 7);
        incident.enter(PhaseName::Detecting, "");
        incident.count_until(at(10));
        incident.go_down(at(7));
        incident.enter(PhaseName::Fencing, "");
        incident.count_until(at(14));
        incident.down_since = None;
        incident.enter(PhaseName::Waiting, "");
        incident.count_until(at(20));
        incident.go_down(at(19));
        incident.count_until(at(22));
        incident.end(IncidentOutcome::Recovered, "");
        incident.count_until(at(99));
        assert_eq!(Vec::from_iter(incident.phases.iter().map(|phase| phase.seconds)), [3., 4., 8.]);
        assert_eq!((incident.seconds, incident.down_seconds), (15.0, 10.0));
    }

    #[test]
    fn one_origin_at_one_time_is_one_group() {
        let all = [("rack r1", 0), ("host h9", 1), ("rack r1", 2), ("rack r1", 60)];
        let groups = IncidentGroup::all(all.map(|(origin, began)| incident(origin, began)).into());
        let sizes = groups.iter().map(|group| (group.origin.as_str(), group.incidents.len()));
        assert_eq!(Vec::from_iter(sizes), [("rack r1", 1), ("host h9", 1), ("rack r1", 2)]);
    }
}
