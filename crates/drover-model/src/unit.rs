//! Durations and amounts, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wording::quoted;

/// A length of time such as `250ms`, `10s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

const TIME_UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const LONGEST_MILLIS: u64 = 3650 * 86_400_000;

impl Span {
    pub const fn millis(count: u64) -> Self {
        Self(Duration::from_millis(count))
    }

    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            || format!("{} is not a duration: write one like 500ms, 10s, 5m or 1h", quoted(text));
        let mut rest = text.trim();
        let mut total = 0u64;
        loop {
            let (number, tail) = split_number(rest);
            let (unit, tail) =
                tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
            let (_, scale) = TIME_UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(wrong)?;
            total = total.saturating_add(scaled(number, u128::from(*scale)).ok_or_else(wrong)?);
            rest = tail.trim_start();
            if total > LONGEST_MILLIS {
                return Err(format!(
                    "{} is too long: the limit is ten years, or 3650d",
                    quoted(text)
                ));
            } else if rest.is_empty() {
                return Ok(Self::millis(total));
            }
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis() as u64;
        match TIME_UNITS.iter().find(|(_, scale)| millis >= *scale && millis.is_multiple_of(*scale))
        {
            Some((unit, scale)) => write!(out, "{}{unit}", millis / scale),
            None => out.write_str("0s"),
        }
    }
}

/// An amount of some capacity, such as `4`, `0.5` or `16GiB`, kept in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Amount(pub u64);

const SIZE_UNITS: [(&str, u64); 10] = [
    ("PiB", 1 << 50),
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("PB", 1_000_000_000_000_000),
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("KB", 1000),
];

impl Amount {
    pub const fn whole(count: u64) -> Self {
        Self(count.saturating_mul(1000))
    }

    /// The amount without its fraction.
    pub const fn count(self) -> u64 {
        self.0 / 1000
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = split_number(text.trim());
        let known = SIZE_UNITS.iter().chain(&[("B", 1), ("", 1)]);
        let scale = known.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        let amount = match scale {
            Some((_, scale)) => scaled(number, u128::from(*scale) * 1000),
            None => with_exponent(number, unit),
        };
        amount.map(Self).ok_or_else(|| {
            let text = quoted(text);
            format!("{text} is not an amount: write one like 4, 0.5, 512MiB or 2TB, up to 16PiB")
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.count();
        let thousandths = self.0 % 1000;
        if thousandths > 0 {
            return out.write_str(format!("{count}.{thousandths:03}").trim_end_matches('0'));
        }
        // Small numbers are more often counts than bytes.
        let fits = |scale: u64| count >= scale.max(1_000_000) && count.is_multiple_of(scale);
        match SIZE_UNITS.iter().find(|(_, scale)| fits(*scale)) {
            Some((unit, scale)) => write!(out, "{}{unit}", count / scale),
            None => write!(out, "{count}"),
        }
    }
}

fn split_number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    (&text[..end], text[end..].trim_start())
}

/// A decimal number times `scale`, without floating point, so that it reads back exactly.
fn scaled(number: &str, scale: u128) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(scale)? / divisor).try_into().ok()
}

/// The thousandths in a number such as `5e-1`, as programs that write JSON may spell it.
fn with_exponent(number: &str, suffix: &str) -> Option<u64> {
    let exponent = i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?) + 3;
    let power = 10u64.checked_pow(exponent.unsigned_abs())?;
    if exponent < 0 { Some(scaled(number, 1)? / power) } else { scaled(number, power.into()) }
}

/// Lets serde read and write a type through its `FromStr` and `Display`.
macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }
    )*};
}

pub(crate) use as_text;

as_text!(Span, Amount);
