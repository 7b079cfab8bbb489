//! The five time fields of crontab(5), taken in UTC or a named zone so that all hosts agree.
//!
//! The `croner` crate reads `0 0 */2 * mon` as odd days or Mondays. For cron it is odd Mondays.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::validate::{At, Report};
use crate::wording::quoted;

const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
const WEEKDAYS: &str = "sun mon tue wed thu fri sat";
const EVERY_HOUR: u64 = (1 << 24) - 1;
/// The most minutes by which a zone's clocks are taken to go back.
const LONGEST_REPEAT: i64 = 180;
const LONGEST_MONTHS: [u32; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

/// A parsed cron schedule. Each field is a set, with a bit for each value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cron {
    minutes: u64,
    hours: u64,
    days: u64,
    months: u64,
    weekdays: u64,
    /// Both the day of the month and the weekday are restricted, so a match on either is enough.
    either_day: bool,
}

/// Looks a zone up in the database that is built in. With no name it is UTC.
pub fn time_zone(name: Option<&str>) -> Result<TimeZone, String> {
    let Some(name) = name else { return Ok(TimeZone::UTC) };
    let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| format!("{} is not a time zone", quoted(name)))
}

pub(crate) fn check_cron(cron: Option<&str>, zone: Option<&str>, at: At, report: &mut Report) {
    check_fields(cron, at, report);
    check_time_zone(cron, zone, at, report);
}

/// Returns false if it has reported an error.
pub(super) fn check_fields(cron: Option<&str>, at: At, report: &mut Report) -> bool {
    let Some(Err(message)) = cron.map(str::parse::<Cron>) else { return true };
    let help = "write minute, hour, day, month and weekday, like \"30 2 * * mon-fri\"";
    report.add(at.then(&"cron"), message, help);
    false
}

pub(super) fn check_time_zone(cron: Option<&str>, zone: Option<&str>, at: At, report: &mut Report) {
    if let Err(message) = time_zone(zone) {
        report.add(at.then(&"time_zone"), message, "write one like Europe/Berlin");
    } else if zone.is_some() && cron.is_none() {
        report.add(at.then(&"time_zone"), "`time_zone` is for `cron`", "add that, or remove this");
    }
}

impl Cron {
    /// Whether a run is due in this minute, counted from the Unix epoch. As in cron, a fixed time
    /// that the clocks skip comes right after the gap, and one that they repeat comes once.
    pub fn matches_in(&self, minute: i64, zone: &TimeZone) -> bool {
        let offset = |minute: i64| {
            let time = Timestamp::from_second(minute.saturating_mul(60));
            time.map_or(0, |time| i64::from(zone.to_offset(time).seconds() / 60))
        };
        let now = offset(minute);
        if self.hours == EVERY_HOUR {
            return self.matches(minute + now);
        }
        let is_repeated = || {
            let earlier = offset(minute - LONGEST_REPEAT);
            earlier > now && offset(minute - (earlier - now)) == earlier
        };
        (minute + offset(minute - 1)..=minute + now).any(|local| self.matches(local))
            && !is_repeated()
    }

    /// Whether the fields include this minute of a local clock.
    fn matches(&self, minute: i64) -> bool {
        let Ok(time) = Timestamp::from_second(minute.saturating_mul(60)) else { return false };
        let time = TimeZone::UTC.to_datetime(time);
        let has = |set: u64, value: i8| set >> value & 1 == 1;
        let day = has(self.days, time.day());
        let weekday = has(self.weekdays, time.weekday().to_sunday_zero_offset());
        has(self.minutes, time.minute())
            && has(self.hours, time.hour())
            && has(self.months, time.month())
            && if self.either_day { day || weekday } else { day && weekday }
    }

    fn has_a_date(&self) -> bool {
        let mut months =
            (1..).zip(LONGEST_MONTHS).filter(|(month, _)| self.months >> month & 1 == 1);
        self.either_day || months.any(|(_, length)| self.days.trailing_zeros() <= length)
    }
}

impl FromStr for Cron {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = match text {
            "@hourly" => "0 * * * *",
            "@daily" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" => "0 0 1 1 *",
            other => other,
        };
        let fields: Vec<_> = text.split_whitespace().collect();
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            return Err(format!("{} does not have five fields", quoted(text)));
        };
        let read = |field: &str, what: &str, first: u32, last: u32, names: &str| {
            let wrong = || format!("{} is not {what} from {first} to {last}", quoted(field));
            set(field, first, last, names).ok_or_else(wrong)
        };
        let cron = Self {
            minutes: read(minutes, "a minute", 0, 59, "")?,
            hours: read(hours, "an hour", 0, 23, "")?,
            days: read(days, "a day", 1, 31, "")?,
            months: read(months, "a month", 1, 12, MONTHS)?,
            // Both 0 and 7 are Sunday.
            weekdays: read(weekdays, "a weekday", 0, 7, WEEKDAYS).map(|set| set | set >> 7)?,
            either_day: !days.starts_with('*') && !weekdays.starts_with('*'),
        };
        cron.has_a_date().then_some(cron).ok_or_else(|| format!("{} never comes", quoted(text)))
    }
}

fn set(field: &str, first: u32, last: u32, names: &str) -> Option<u64> {
    let value = |word: &str| {
        let mut named = (first..).zip(names.split_whitespace());
        let named = named.find(|(_, name)| name.eq_ignore_ascii_case(word)).map(|entry| entry.0);
        named.or(word.parse().ok()).filter(|value| (first..=last).contains(value))
    };
    field.split(',').try_fold(0, |set, item| {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (from, to) = match range.split_once('-') {
            Some((from, to)) => (value(from)?, value(to)?),
            None if range == "*" => (first, last),
            None => (value(range)?, if range == item { value(range)? } else { last }),
        };
        let step = step.parse().ok().filter(|step| *step > 0 && from <= to)?;
        Some((from..=to).step_by(step).fold(set, |set, value| set | 1 << value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first three matches in 2027, which begins on a Friday.
    fn upcoming(text: &str) -> String {
        let cron: Cron = text.parse().unwrap();
        let new_year = "2027-01-01T00:00:00Z".parse::<Timestamp>().unwrap().as_second() / 60;
        let shown = |minute: i64| Timestamp::from_second(minute * 60).unwrap().to_string();
        let minutes = (new_year..).filter(|minute| cron.matches(*minute)).take(3);
        minutes.map(|minute| shown(minute)[5..16].to_owned()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn fields_are_read_as_cron_reads_them() {
        for (text, times) in [
            ("*/25 * * * *", "01-01T00:00 01-01T00:25 01-01T00:50"),
            ("5 1-9/8,23 * * *", "01-01T01:05 01-01T09:05 01-01T23:05"),
            ("0 0 * Feb 7", "02-07T00:00 02-14T00:00 02-21T00:00"),
            ("0 0 5 * mon", "01-04T00:00 01-05T00:00 01-11T00:00"),
            ("0 0 */2 * mon", "01-11T00:00 01-25T00:00 02-01T00:00"),
            ("@monthly", "01-01T00:00 02-01T00:00 03-01T00:00"),
        ] {
            assert_eq!(upcoming(text), times, "{text}");
        }
    }

    #[test]
    fn a_fixed_time_comes_once_on_the_days_when_the_clocks_change() {
        let zone = time_zone(Some("Europe/Berlin")).unwrap();
        let runs = |text: &str, day: &str| {
            let cron: Cron = text.parse().unwrap();
            let midnight =
                format!("{day}T00:00:00Z").parse::<Timestamp>().unwrap().as_second() / 60;
            Vec::from_iter((0..180).filter(|minute| cron.matches_in(midnight + minute, &zone)))
        };
        assert_eq!(runs("30 2 * * *", "2027-03-27"), [90]);
        assert_eq!(runs("30 2 * * *", "2027-03-28"), [60]);
        assert_eq!(runs("30 2 * * *", "2027-10-31"), [30]);
        assert_eq!(runs("30 * * * *", "2027-10-31"), [30, 90, 150]);
        assert!(time_zone(Some("Europe/Atlantis")).is_err());
    }

    #[test]
    fn what_cannot_match_is_refused() {
        for text in ["", "* * * *", "60 * * * *", "*/0 * * * *", "9-1 * * * *", "0 0 30 2 *"] {
            assert!(text.parse::<Cron>().is_err(), "{text}");
        }
    }
}
