//! Maintenance windows: the times at which Drover may move a healthy service by itself.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::driver::check_cron;
use crate::validate::{Report, TOP};
use crate::{Cron, ServiceName, Span, Specs, time_zone};

const LONGEST: Span = Span::seconds(7 * 86_400);
const MOST: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// When it opens, in the five fields of cron.
    pub cron: String,
    /// How long it stays open, from 1m to 7d.
    pub duration: Span,
    /// The zone of `cron`, such as `Europe/Berlin`. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

impl Window {
    /// When the window opened, if it is open.
    pub fn open_since(&self, now: Timestamp) -> Option<Timestamp> {
        let cron: Cron = self.cron.parse().ok()?;
        let zone = time_zone(self.time_zone.as_deref()).ok()?;
        let now = now.as_second();
        let first = (now - self.duration.0.as_secs() as i64).div_euclid(60) + 1;
        let minute =
            (first..=now.div_euclid(60)).rfind(|minute| cron.matches_in(*minute, &zone))?;
        Timestamp::from_second(minute * 60).ok()
    }
}

impl Specs {
    /// The service's own windows, or else the cluster's.
    pub fn windows(&self, service: Option<&ServiceName>) -> &[Window] {
        let own = service.and_then(|name| self.services.get(name));
        let own = own.map(|spec| &spec.maintenance_windows).filter(|own| !own.is_empty());
        own.unwrap_or(&self.cluster.maintenance_windows)
    }

    /// Whether a move of the service that no fault forces may begin. With no window, it always may.
    pub fn is_in_window(&self, service: &ServiceName, now: Timestamp) -> bool {
        let windows = self.windows(Some(service));
        windows.is_empty() || windows.iter().any(|window| window.open_since(now).is_some())
    }
}

pub(crate) fn check_windows(windows: &[Window], report: &mut Report) {
    let at = TOP.then(&"maintenance_windows");
    if windows.len() > MOST {
        report.add(at, format!("there are over {MOST} windows"), "one `cron` can name many times");
    }
    for (index, window) in windows.iter().enumerate() {
        let at = at.then(&index);
        check_cron(Some(&window.cron), window.time_zone.as_deref(), at, report);
        if !(Span::seconds(60)..=LONGEST).contains(&window.duration) {
            report.add(at.then(&"duration"), "a window lasts from 1m to 7d", "write one like 4h");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_open_from_its_local_time_for_its_duration() {
        let time_zone = Some("Europe/Berlin".into());
        let window =
            Window { cron: "0 23 * * sat".into(), duration: Span::seconds(7200), time_zone };
        let is_open = |time: &str| window.open_since(time.parse().unwrap()).is_some();
        let winter = ["02T21:59:59", "02T22:00:00", "02T23:59:59", "03T00:00:00"];
        assert_eq!(
            winter.map(|time| is_open(&format!("2027-01-{time}Z"))),
            [false, true, true, false]
        );
        assert!(is_open("2027-07-03T21:00:00Z") && !is_open("2027-07-03T23:00:00Z"));
    }
}
