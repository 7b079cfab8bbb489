//! What a control host has heard from one host: its heartbeats, and what its agent sees.

use std::collections::BTreeMap;
use std::net::IpAddr;

use drover_model::{Amounts, Answer, Boot, Epoch, Serial, SharedMap};
use serde::{Deserialize, Serialize};

use crate::protocol::{
    Beat, HostConditions, Moment, Observation, RecoveryReport, Report, Revision, Stamp, with_drift,
};
use crate::state::Dirty;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HostSession {
    pub boot: Option<Boot>,
    /// When the host's last heartbeat came, on any link or by way of another control host.
    pub heard: Option<Moment>,
    pub heard_directly: Option<Moment>,
    /// When the newest heartbeat was sent, by our clock. It is late by the shortest network delay.
    pub last_sent: Moment,
    /// When we began to expect heartbeats from the host.
    pub expected: Moment,
    pub links: BTreeMap<IpAddr, Moment>,
    /// The host's guard, not its daemon, sent the last heartbeat.
    pub is_proxied: bool,
    /// When its daemon last sent one.
    pub daemon_heard: Option<Moment>,
    /// When its boot before this one was last heard.
    pub earlier_boot_heard: Option<Moment>,
    pub last_ack: Moment,
    /// The revision of the orders that the host holds.
    pub orders: Revision,
    /// The host has had a change of orders that does not follow from those that it holds.
    pub missed_orders: bool,
    pub facts: Amounts,
    pub conditions: HostConditions,
    pub answers: BTreeMap<Serial, Answer>,
    pub account: Option<RecoveryReport>,
    pub format: u32,
    pub addresses: Vec<IpAddr>,
    /// The host's own clock, as of its newest heartbeat.
    pub clock: Moment,
    pub observations: SharedMap<Epoch, Observation>,
    /// The last report taken. Absent until a whole one has come from this boot.
    stamp: Option<Stamp>,
}

impl HostSession {
    pub fn new(expected: Moment) -> Self {
        Self { expected, ..Self::default() }
    }

    /// Our time at a moment of the host's own clock.
    pub fn our_time_of(&self, theirs: Moment) -> Option<Moment> {
        Some(Moment((self.heard? + theirs.0).since(self.clock)))
    }

    pub fn has_reported(&self) -> bool {
        self.stamp.is_some()
    }

    /// Whether the host's daemon, and not its guard, speaks for it, and has said what runs there.
    pub fn is_reporting(&self) -> bool {
        self.has_reported() && !self.is_proxied
    }

    /// The boot and the start time of the daemon that reported last.
    pub fn daemon(&self) -> Option<(Boot, Moment)> {
        self.boot.clone().zip(self.stamp.map(|stamp| stamp.started))
    }

    /// Records a heartbeat, and returns whether a report has been missed.
    pub fn beat(&mut self, now: Moment, link: Option<IpAddr>, beat: &Beat) -> bool {
        self.enter(&beat.boot);
        if self.clock == Moment::default() {
            self.last_sent = now;
        }
        // The host's own clock tells a delayed heartbeat from a fresh one.
        self.last_sent = now.min(self.last_sent + with_drift(beat.sent.since(self.clock)));
        self.heard = Some(now);
        self.clock = self.clock.max(beat.sent);
        self.links.extend(link.map(|link| (link, now)));
        self.is_proxied = beat.daemon.is_none();
        let Some(progress) = &beat.daemon else { return false };
        self.daemon_heard = Some(now);
        self.orders = progress.orders;
        self.missed_orders = progress.missed_orders;
        self.stamp < Some(progress.reported)
    }

    pub fn report(&mut self, report: Report, dirty: &mut Dirty) {
        self.enter(&report.boot);
        let follows =
            |last: Stamp| Stamp { count: last.count.wrapping_add(1), ..last } == report.stamp;
        let mut earlier = SharedMap::default();
        match report.facts {
            Some(facts) if self.stamp < Some(report.stamp) => {
                earlier = std::mem::take(&mut self.observations);
                self.facts = facts;
                self.format = report.format;
                self.addresses = report.addresses;
            }
            None if self.stamp.is_some_and(follows) => {}
            _ => return,
        }
        self.stamp = Some(report.stamp);
        self.conditions = report.conditions;
        self.answers = report.answers;
        self.account = report.account;
        // A change in a dependency may cause no write, so the report itself wakes waiting services.
        dirty.waiting_services = true;
        for (epoch, seen) in report.instances {
            let before = self.observations.remove(&epoch).or_else(|| earlier.remove(&epoch));
            // Only differences count, as every agent resends everything when a control host
            // restarts.
            if before.as_deref() != seen.as_ref() {
                let both = before.as_deref().into_iter().chain(&seen);
                dirty.services.extend(both.map(|seen| seen.service.clone()));
            }
            self.observations.set(epoch, seen);
        }
        dirty.services.extend(earlier.values().map(|seen| seen.service.clone()));
    }

    fn enter(&mut self, boot: &Boot) {
        if self.boot.as_ref() != Some(boot) {
            self.earlier_boot_heard = self.heard;
            self.boot = Some(boot.clone());
            self.stamp = None;
            self.clock = Moment::default();
            (self.observations, self.account) = Default::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use drover_model::HostName;
    use serde_json::json;

    use super::*;
    use crate::liveness::detector::FailureDetector;
    use crate::liveness::detector::Heard;
    use crate::protocol::Progress;
    use crate::protocol::Turn;
    use crate::protocol::Up;
    use crate::state::ClusterState;

    #[test]
    fn a_whole_report_touches_only_what_differs() {
        let mut session = HostSession::default();
        let mut tell = |count: u64, seen: &[(u64, &str, &str)]| {
            let each = seen.iter().map(|(epoch, service, phase)| {
                serde_json::json!([epoch, {"service": service, "phase": phase, "restarts": 0}])
            });
            let stamp = Stamp { started: Moment::default(), count };
            let all = Vec::from_iter(each);
            let json =
                serde_json::json!({"boot": "b", "stamp": stamp, "facts": {}, "instances": all});
            let mut dirty = Dirty::default();
            session.report(serde_json::from_value(json).unwrap(), &mut dirty);
            drover_model::listed(&dirty.services)
        };
        assert_eq!(
            tell(1, &[(1, "same", "up"), (2, "gone", "up"), (3, "ill", "up")]),
            "gone, ill, same"
        );
        assert_eq!(tell(2, &[(1, "same", "up"), (3, "ill", "failing")]), "gone, ill");
    }

    #[test]
    fn a_reboot_is_news_even_if_the_host_never_seemed_down() {
        let (host, now): (HostName, _) = ("h2".parse().unwrap(), Moment::default());
        let mut detector = FailureDetector::new("h1".parse().unwrap(), Duration::from_secs(3), now);
        let mut is_news = |message| {
            let mut turn = Turn::new(now, Default::default());
            let mut dirty = Dirty::default();
            let heard = Heard { from: host.clone(), link: None, relayed: false, message };
            detector.take(&mut turn, Some(&ClusterState::default()), heard, &mut dirty);
            dirty.hosts.contains(&host)
        };
        let reported = Stamp { started: now, count: 1 };
        let report = |boot| {
            let json = json!({"boot": boot, "stamp": reported, "facts": {}, "instances": []});
            Up::Report(serde_json::from_value(json).unwrap())
        };
        let daemon = Some(Progress { reported, orders: 0, missed_orders: false, roster: None });
        is_news(Up::Beat(Beat { boot: "first".parse().unwrap(), sent: now, lease: false, daemon }));
        assert_eq!(["first", "first", "second"].map(report).map(is_news), [true, false, true]);
    }

    #[test]
    fn a_heartbeat_that_comes_late_is_dated_by_its_hosts_clock() {
        let at = |millis| Moment(Duration::from_millis(millis));
        let mut session = HostSession::default();
        let mut hear = |sent, came| {
            let beat =
                Beat { boot: "b".parse().unwrap(), sent: at(sent), lease: false, daemon: None };
            session.beat(at(came), None, &beat);
            session.last_sent
        };
        assert_eq!(hear(50_000, 1000), at(1000));
        assert_eq!(hear(50_500, 9000), at(1510));
        assert_eq!(hear(50_200, 9100), at(1510));
        assert_eq!(hear(58_200, 9200), at(9200));
    }

    #[test]
    fn a_report_after_the_highest_count_is_passed_over() {
        let report = |count: u64, facts| {
            let stamp = Stamp { started: Moment::default(), count };
            let json = json!({"boot": "b", "stamp": stamp, "facts": facts, "instances": []});
            serde_json::from_value(json).unwrap()
        };
        let mut session = HostSession::default();
        session.report(report(u64::MAX, Some(Amounts::new())), &mut Dirty::default());
        session.report(report(1, None), &mut Dirty::default());
        assert_eq!(session.stamp.map(|stamp| stamp.count), Some(u64::MAX));
    }
}
