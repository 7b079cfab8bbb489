//! Rules on dates, judged for all the time from today on.

use jiff::ToSpan;
use jiff::civil::Date;

use super::rules::Verdict;
use super::xml::{Element, children};

/// The latest day that the text can mean, in any time zone.
fn latest_day(text: &str) -> Option<Date> {
    let text = text.trim();
    let day = text.get(..10).and_then(|text| text.parse().ok());
    // A week or a day of the year is known only by its year.
    let day = day.or_else(|| Date::new(text.get(..4)?.parse().ok()?, 12, 31).ok())?;
    day.tomorrow().ok()
}

/// At least as many days as a <duration> has.
fn days_of(duration: Element) -> Option<i64> {
    let units = [("years", 366), ("months", 31), ("weeks", 7), ("days", 1), ("hours", 1)];
    let mut days = 1;
    for (unit, length) in units {
        let count = duration.attribute(unit).map_or(Some(0), |text| text.parse::<u16>().ok())?;
        days += i64::from(count) * length;
    }
    Some(days.min(1_000_000))
}

pub fn decide(expression: Element, today: Date) -> Verdict {
    let start = expression.attribute("start").map(latest_day);
    let duration = children(expression, "duration").next();
    let end = expression.attribute("end").map(latest_day).or_else(|| {
        let (start, duration) = start.zip(duration)?;
        Some(start.zip(days_of(duration)).and_then(|(day, days)| day.checked_add(days.days()).ok()))
    });
    let is_past = |day: Option<Option<Date>>| day.flatten().is_some_and(|day| day < today);
    let last_year = children(expression, "date_spec")
        .find_map(|spec| spec.attribute("years")?.rsplit('-').next()?.parse::<i16>().ok());
    match expression.attribute("operation").unwrap_or("in_range") {
        "gt" if is_past(start) => Verdict::Always,
        "lt" | "in_range" if is_past(end) => Verdict::Never,
        "in_range" if is_past(start) && end.is_none() => Verdict::Always,
        "date_spec" if last_year.is_some_and(|year| year < today.year()) => Verdict::Never,
        _ => Verdict::Sometimes,
    }
}
