//! Names, durations and amounts.

use std::fmt::Display;
use std::str::FromStr;

use drover_model::{Amount, HostName, SecretRef, ServiceName, Span};
use proptest::prelude::*;

use crate::seeded;

/// `accepted` pairs a text with its usual spelling.
#[track_caller]
fn check<T: FromStr<Err = String> + Display>(accepted: &[(&str, &str)], refused: &[&str]) {
    for (text, usual) in accepted {
        assert_eq!(text.parse::<T>().map(|value| value.to_string()).as_deref(), Ok(*usual));
    }
    for text in refused {
        let error = text.parse::<T>().err().unwrap_or_else(|| panic!("{text:?} was accepted"));
        assert!(error.len() < 250 && !error.contains('\n'), "{error}");
    }
}

#[test]
fn names() {
    check::<HostName>(
        &[("h1.example.org", "h1.example.org"), ("default", "default")],
        &["", "..", "-h", "a b", "a\n", "é", "default/h1", &"h".repeat(101), &"h".repeat(9999)],
    );
    check::<ServiceName>(
        &[("ns/db", "ns/db"), ("default/db", "db"), ("default/default", "default")],
        &["a/b/c", "default/a/b", "default/", "/a", "a/.."],
    );
    check::<SecretRef>(
        &[("default/s/k", "s/k"), ("default/k", "default/k"), ("ns/s/k", "ns/s/k")],
        &["s", "a/b/c/d"],
    );
}

#[test]
fn durations() {
    check::<Span>(
        &[("1h30m", "90m"), ("1.5s", "1500ms"), ("60 s", "1m"), ("0s", "0s"), ("3650d", "3650d")],
        &["", "10", "s", "-1s", "1.2.3s", "1M", "3651d", "18446744073709551615d", &"9".repeat(999)],
    );
}

#[test]
fn amounts() {
    check::<Amount>(&[("5e-1", "0.5"), ("3.2E+01", "32"), ("5000e-4", "0.5")], &["e3", "1e3GB"]);
    check::<Amount>(
        &[("0.50", "0.5"), ("1024 mib", "1GiB"), ("1.5GB", "1500MB"), ("16PiB", "16PiB")],
        &[
            "",
            ".",
            "-1",
            "1e",
            "1e17",
            "500m",
            "16G",
            "1,5",
            "17PiB",
            &"9".repeat(38),
            &"9".repeat(999),
        ],
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_duration_reads_back(count in 0..=3650u64, unit in prop::sample::select(&[1, 1000, 86_400_000])) {
        let span = Span::millis(count * unit);
        prop_assert_eq!(span.to_string().parse(), Ok(span));
    }

    #[test]
    fn an_amount_reads_back(thousandths: u64, count in 0..16_000u64, shift in 0..=40) {
        for amount in [Amount(thousandths), Amount::whole(count << shift)] {
            prop_assert_eq!(amount.to_string().parse(), Ok(amount));
        }
    }

    #[test]
    fn no_number_overflows(text in "([0-9.]{0,45} ?(ms|d|PiB|é)?){1,3}") {
        let _ = (text.parse::<Span>(), text.parse::<Amount>());
    }
}
