//! Checks of the `checks` of a Host or of the Cluster.

use std::time::Duration;

use super::resource::{check_command, check_path};
use super::{At, Report, TOP};
use crate::wording::is_printable;
use crate::{HostCheck, HostTest, Span};

const MOST_CHECKS: usize = 32;
const MOST_ADDRESSES: usize = 16;
const LONGEST_REMEDY: usize = 300;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);

pub(super) fn check(checks: &[HostCheck], report: &mut Report) {
    let at = TOP.then(&"checks");
    if checks.len() > MOST_CHECKS {
        let message = format!("there are {} checks, and the limit is {MOST_CHECKS}", checks.len());
        report.add(at, message, "join some in one `command`");
    }
    report.no_repeats(at, checks.iter().map(|check| check.name.as_str()));
    for (index, check) in checks.iter().enumerate() {
        check_test(&check.test, at.then(&index), report);
        check_settings(check, at.then(&index), report);
    }
}

fn check_test(test: &HostTest, at: At, report: &mut Report) {
    match test {
        HostTest::Ping(addresses) if !(1..=MOST_ADDRESSES).contains(&addresses.len()) => {
            let message = format!("`ping` takes 1 to {MOST_ADDRESSES} addresses");
            report.add(at.then(&"ping"), message, "list them like [192.0.2.254]");
        }
        HostTest::Ping(_) => {}
        HostTest::Path(path) => check_path(path, "a path to check", at.then(&"path"), report),
        HostTest::Command(command) => check_command(command, at.then(&"command"), report),
    }
}

fn check_settings(check: &HostCheck, at: At, report: &mut Report) {
    if check.interval() < SHORTEST_INTERVAL {
        let message = format!("a check runs at most every {}", Span(SHORTEST_INTERVAL));
        report.add(at.then(&"interval"), message, "write a longer interval");
    } else if check.timeout().is_zero() || check.timeout() > check.interval() {
        let message =
            format!("`timeout` must be above zero and at most {}", Span(check.interval()));
        report.add(at.then(&"timeout"), message, "for a slow check, raise `interval` too");
    }
    if check.threshold() == 0 {
        report.add(at.then(&"threshold"), "`threshold` must be at least 1", "leave it out for 3");
    }
    if check.remedy.len() > LONGEST_REMEDY || !check.remedy.chars().all(is_printable) {
        let message = format!("a remedy is one line of at most {LONGEST_REMEDY} bytes");
        report.add(at.then(&"remedy"), message, "point to a page that says the rest");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::Spec;

    #[test]
    fn a_check_that_could_not_work_is_refused_at_its_key() {
        let checks = json!([
            {"name": "a", "ping": []},
            {"name": "b", "path": "dev/sda", "interval": "1ms"},
            {"name": "c", "command": [], "timeout": "6s", "threshold": 0, "remedy": "two\nlines"},
            {"name": "a", "ping": ["2001:db8::1"], "interval": "1m", "timeout": "1m"},
        ]);
        let spec: Spec =
            serde_json::from_value(json!({"kind": "Cluster", "checks": checks})).unwrap();
        let paths =
            Vec::from_iter(spec.validation_errors().iter().map(|error| error.path[1..].join(".")));
        assert_eq!(
            paths,
            [
                "3",
                "0.ping",
                "1.path",
                "1.interval",
                "2.command",
                "2.timeout",
                "2.threshold",
                "2.remedy"
            ]
        );
    }
}
