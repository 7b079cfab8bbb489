//! How long starts, stops and fences take in somebody's cluster, by its own events.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{
    Action, Event, EventKind, FenceDevice, FenceKind, HostName, Part, ServiceName, Span, Specs,
    Task, Value,
};
use serde::{Deserialize, Serialize};

pub const ASSUMED_ACTION: Span = Span::seconds(1);
pub const ASSUMED_FENCE: Span = Span::seconds(2);
/// `sbd`'s own default for `msgwait`.
pub const ASSUMED_POISON_PILL: Span = Span::seconds(10);
/// Each time is the median of this many, as a first start also provisions.
const SAMPLES: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Times {
    pub(crate) starts: BTreeMap<ServiceName, Span>,
    pub(crate) promotions: BTreeMap<ServiceName, Span>,
    pub(crate) stops: BTreeMap<ServiceName, Span>,
    pub(crate) fences: BTreeMap<HostName, Span>,
    /// Everything takes only a moment, as while a copy of a cluster comes up.
    #[serde(skip)]
    pub(crate) is_momentary: bool,
}

fn medians<K: Ord>(samples: BTreeMap<K, Vec<Duration>>) -> BTreeMap<K, Span> {
    let median = |(key, mut all): (K, Vec<Duration>)| {
        let mut latest = all.split_off(all.len().saturating_sub(SAMPLES));
        latest.sort();
        (key, Span::millis(latest[(latest.len() - 1) / 2].as_millis() as u64))
    };
    samples.into_iter().map(median).collect()
}

impl Times {
    /// Takes the time from each event that begins an action to the next, if that is the one that ends it.
    pub fn measured<'a>(events: impl Iterator<Item = &'a Event>) -> Self {
        use EventKind::*;
        let [mut starts, mut promotions, mut stops] =
            [(); 3].map(|()| BTreeMap::<_, Vec<_>>::new());
        let mut fences = BTreeMap::<_, Vec<_>>::new();
        let mut under_way = BTreeMap::<&HostName, BTreeMap<Option<&ServiceName>, &Event>>::new();
        for event in events {
            let Some(host) = &event.host else { continue };
            let service = event.services.first().filter(|_| !event.kind.is_about_a_host());
            let on_host = under_way.entry(host).or_default();
            match event.kind {
                // What was under way there ends by a fence, and not by itself.
                HostLost => on_host.retain(|service, _| service.is_none()),
                HostRevoked | ServiceFailover => {}
                _ => {
                    let Some(began) = on_host.insert(service, event) else { continue };
                    let Ok(took) = Duration::try_from(event.time.duration_since(began.time)) else {
                        continue;
                    };
                    let samples = match (&began.kind, &event.kind, service.cloned()) {
                        (ServiceGranted, ServiceUp, Some(service)) => {
                            starts.entry(service).or_default()
                        }
                        (ServicePromoting, ServiceUp, Some(service)) => {
                            promotions.entry(service).or_default()
                        }
                        (ServiceStopping, ServiceReleased, Some(service)) => {
                            stops.entry(service).or_default()
                        }
                        (HostFencing, HostFenced, None) => fences.entry(host.clone()).or_default(),
                        _ => continue,
                    };
                    samples.push(took);
                }
            }
        }
        let [starts, promotions, stops] = [starts, promotions, stops].map(medians);
        Self { starts, promotions, stops, fences: medians(fences), is_momentary: false }
    }

    /// The task's share of its instance's time, unless it takes only a moment.
    pub(crate) fn of(&self, specs: &Specs, task: &Task) -> Option<Duration> {
        let service = &task.instance.service;
        let part = task.instance.part;
        let table = match (task.action, part) {
            _ if self.is_momentary => return None,
            (Action::Start, Part::Main) => &self.starts,
            (Action::Start | Action::Promote, Part::Primary) => &self.promotions,
            (Action::Stop | Action::Demote, Part::Main | Part::Primary) => &self.stops,
            _ => return None,
        };
        let resources = specs.services.get(service)?.resources.iter();
        let count =
            resources.filter(|resource| !resource.disabled && resource.belongs_to(part)).count();
        Some(table.get(service).unwrap_or(&ASSUMED_ACTION).0 / count.max(1) as u32)
    }

    pub(crate) fn of_stop(&self, service: &ServiceName) -> Duration {
        self.stops.get(service).unwrap_or(&ASSUMED_ACTION).0
    }

    /// A host that has never been fenced is taken to be as slow as the slowest that has.
    pub(crate) fn of_fence(&self, host: &HostName, devices: &[FenceDevice]) -> Span {
        let delay = |device: &FenceDevice| match device.params.get("delay") {
            Some(Value::Text(seconds)) => seconds.parse::<u16>().unwrap_or(0),
            _ => 0,
        };
        let assumed = |device: &FenceDevice| {
            let own = if device.kind() == FenceKind::PoisonPill {
                ASSUMED_POISON_PILL
            } else {
                ASSUMED_FENCE
            };
            Span(own.0 + Duration::from_secs(delay(device).into()))
        };
        let measured = self.fences.get(host).or(self.fences.values().max()).copied();
        measured.or(devices.iter().map(assumed).max()).unwrap_or(ASSUMED_FENCE)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_action_that_ends_by_itself_is_measured() {
        let events = [
            (0, "service.granted"),
            (9, "service.up"),
            (10, "service.stopping"),
            (13, "service.released"),
            (14, "service.granted"),
            (16, "service.up"),
            (20, "service.granted"),
            (21, "service.restarting"),
            (21, "service.up"),
            (30, "service.stopping"),
            (31, "host.lost"),
            (31, "host.fencing"),
            (35, "host.fenced"),
            (35, "service.released"),
        ];
        let events = events.map(|(second, kind)| {
            let time = jiff::Timestamp::from_second(second).unwrap();
            let event = json!({"id": 0, "time": time, "kind": kind, "host": "h1", "services": ["db"], "text": ""});
            serde_json::from_value::<Event>(event).unwrap()
        });
        assert_eq!(
            json!(Times::measured(events.iter())),
            json!({"starts": {"db": "2s"}, "promotions": {}, "stops": {"db": "3s"}, "fences": {"h1": "4s"}})
        );
    }
}
