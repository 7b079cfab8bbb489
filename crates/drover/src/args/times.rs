//! Reads the times that flags name.

use drover_model::Span;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const FORMS: &str = "write one like 2h, 02:30, \"2027-03-01 02:30\" or 2027-03-01T02:30:00Z";

/// When a job is to start.
#[derive(Clone, Copy, PartialEq)]
pub enum At {
    Time(Timestamp),
    Window,
}

pub fn at(text: &str) -> Result<At, String> {
    let now = Timestamp::now();
    match text {
        "window" => Ok(At::Window),
        _ => {
            match nearest(text, now, &TimeZone::system(), 1).ok_or(format!("{FORMS}, or window"))? {
                time if now.duration_since(time) > SignedDuration::from_mins(1) => {
                    Err("that is in the past".into())
                }
                time => Ok(At::Time(time)),
            }
        }
    }
}

pub fn since(text: &str) -> Result<Timestamp, &'static str> {
    nearest(text, Timestamp::now(), &TimeZone::system(), -1).ok_or(FORMS)
}

/// A length of time or a time of day lies ahead if `direction` is 1, and behind if it is -1.
fn nearest(text: &str, now: Timestamp, zone: &TimeZone, direction: i32) -> Option<Timestamp> {
    if let Ok(span) = text.parse::<Span>() {
        return now.checked_add(SignedDuration::try_from(span.0).ok()? * direction).ok();
    } else if let Ok(time) = text.parse() {
        return Some(time);
    } else if let Ok(local) = text.parse::<DateTime>() {
        return zone.to_timestamp(local).ok();
    }
    let time: Time =
        text.parse().ok().filter(|_| text.contains(':') && !text.contains(['+', '-']))?;
    let today = zone.to_datetime(now).date();
    let other = if direction > 0 { today.tomorrow() } else { today.yesterday() };
    let times = [today, other.ok()?].map(|day| zone.to_timestamp(day.to_datetime(time)).ok());
    times.into_iter().flatten().find(|time| (*time > now) == (direction > 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_in_its_direction_and_in_the_local_zone() {
        let zone = drover_model::time_zone(Some("Europe/Berlin")).unwrap();
        let now = "2027-01-02T12:00:00Z".parse().unwrap();
        let read =
            |text, direction| nearest(text, now, &zone, direction).map(|time| time.to_string());
        for (text, direction, wanted) in [
            ("2h", 1, "02T14:00"),
            ("2h", -1, "02T10:00"),
            ("02:30", 1, "03T01:30"),
            ("02:30", -1, "02T01:30"),
            ("14:00", -1, "01T13:00"),
            ("2027-01-05 02:30", 1, "05T01:30"),
            ("2027-01-05T02:30:00Z", 1, "05T02:30"),
        ] {
            assert_eq!(read(text, direction), Some(format!("2027-01-{wanted}:00Z")), "{text}");
        }
        assert_eq!([read("soon", 1), read("14", 1)], [None, None]);
    }
}
