//! Works out from the events how long each phase of a failover took.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Event, EventKind, HostName, ServiceName, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    pub service: ServiceName,
    /// Where it ran.
    pub host: Option<HostName>,
    #[schemars(with = "Time")]
    pub began: Timestamp,
    pub cause: String,
    /// It is up again, or its host is.
    pub over: bool,
    pub phases: Vec<Phase>,
}

/// The time up to one event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Phase {
    /// `detecting`, `fencing`, `stopping`, `placing`, `starting` or `waiting`
    pub name: String,
    pub seconds: f64,
    pub ended_by: String,
}

/// Lists the incidents, oldest first. A lost host was silent for `fail_after` before its event.
pub fn incidents<'a>(
    events: impl Iterator<Item = &'a Event>,
    fail_after: Duration,
) -> Vec<Incident> {
    let mut all = Vec::<Incident>::new();
    let mut open = BTreeMap::<(ServiceName, Option<HostName>), (usize, Timestamp)>::new();
    for event in events {
        let name = match event.kind {
            EventKind::HostLost | EventKind::ServiceFailing => "detecting",
            EventKind::HostFencing
            | EventKind::HostFenced
            | EventKind::HostFenceFailed
            | EventKind::HostRevoked
            | EventKind::HostNotOff => "fencing",
            EventKind::ServiceStopping | EventKind::ServiceReleased => "stopping",
            EventKind::ServiceGranted | EventKind::ServicePromoting => "placing",
            EventKind::ServiceUp => "starting",
            EventKind::ServiceBlocked | EventKind::ServiceFailed | EventKind::HostUp => "waiting",
            _ => continue,
        };
        for service in event
            .services
            .iter()
            .filter(|_| name == "detecting" || event.kind == EventKind::HostFencing)
        {
            open.entry((service.clone(), event.host.clone())).or_insert_with(|| {
                let began = event.time
                    - if event.kind == EventKind::HostLost { fail_after } else { Duration::ZERO };
                let service = service.clone();
                let host = event.host.clone();
                let cause = event.text.clone();
                all.push(Incident { service, host, began, cause, over: false, phases: Vec::new() });
                (all.len() - 1, began)
            });
        }
        open.retain(|(service, host), (index, last)| {
            let incident = &mut all[*index];
            let is_back = event.kind == EventKind::HostUp
                && event.host == *host
                && incident.phases.iter().all(|phase| phase.name == "detecting");
            let is_about_others = event.kind.is_about_a_host() && event.host != *host;
            if is_back || (event.services.contains(service) && !is_about_others) {
                let seconds = event
                    .time
                    .duration_since(std::mem::replace(last, event.time))
                    .as_secs_f64()
                    .max(0.0);
                let earlier = incident
                    .phases
                    .pop_if(|phase| phase.name == name)
                    .map_or(0.0, |phase| phase.seconds);
                incident.phases.push(Phase {
                    name: name.into(),
                    seconds: earlier + seconds,
                    ended_by: event.text.clone(),
                });
                incident.over = is_back || name == "starting";
            }
            !incident.over
        });
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_second_of_a_failover_belongs_to_one_phase() {
        let script = "0 service.up h1, 10 host.lost h1, 10 host.fencing h1, 14 host.fenced h1, 14 service.released h1, \
                      15 service.granted h2, 22 service.up h2, 30 host.lost h2, 32 host.up h2, 40 service.failing h2";
        let event = |line: &str| {
            let [second, kind, host] = line.split(' ').collect::<Vec<_>>()[..] else {
                unreachable!()
            };
            let time = Timestamp::from_second(second.parse().unwrap()).unwrap();
            let services = vec!["db".parse().unwrap()];
            Event {
                id: 0,
                time,
                kind: serde_json::from_value(kind.into()).unwrap(),
                host: host.parse().ok(),
                services,
                text: String::new(),
            }
        };
        let events: Vec<_> = script.split(", ").map(event).collect();
        let told = incidents(events.iter(), Duration::from_secs(3)).into_iter().map(|incident| {
            let phases = incident
                .phases
                .iter()
                .filter(|phase| phase.seconds > 0.0)
                .map(|phase| format!("{} {}", phase.name, phase.seconds));
            (phases.collect::<Vec<_>>().join(", "), incident.over)
        });
        let wanted = [
            ("detecting 3, fencing 4, placing 1, starting 7", true),
            ("detecting 3, waiting 2", true),
            ("", false),
        ];
        assert_eq!(told.collect::<Vec<_>>(), wanted.map(|(text, over)| (text.to_owned(), over)));
    }
}
