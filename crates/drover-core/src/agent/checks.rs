//! Runs a host's checks on their schedules, and turns their results into verdicts.

use std::collections::BTreeMap;

use drover_model::{CheckName, FailedCheck, FailedChecks, Failure, HostCheck, printable};

use crate::effect::Effect;
use crate::protocol::{HostHealth, Moment, Turn};

/// The most characters of a program's output that a verdict keeps.
const LONGEST_QUOTE: usize = 200;

#[derive(Clone, Default)]
pub struct Checks {
    health: HostHealth,
    runs: BTreeMap<CheckName, Runs>,
}

/// How one check has gone since this daemon took it up.
#[derive(Clone, Default)]
struct Runs {
    due: Moment,
    is_running: bool,
    failures_in_a_row: u32,
    passes_in_a_row: u32,
    has_passed: bool,
    /// The threshold was reached, so one pass does not undo the verdict.
    is_confirmed: bool,
}

impl Checks {
    pub fn new(health: HostHealth) -> Self {
        let confirmed =
            |name: &CheckName| (name.clone(), Runs { is_confirmed: true, ..Runs::default() });
        Self { runs: health.failed.0.keys().map(confirmed).collect(), health }
    }

    pub fn health(&self) -> &HostHealth {
        &self.health
    }

    pub fn failed(&self) -> &FailedChecks {
        &self.health.failed
    }

    /// Takes the checks that the orders list. One that has changed begins anew.
    pub fn obey(&mut self, checks: Vec<HostCheck>) {
        for old in self.health.checks.iter().filter(|old| !checks.contains(old)) {
            self.runs.remove(&old.name);
            self.health.failed.0.remove(&old.name);
        }
        self.health.checks = checks;
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>) {
        for check in &self.health.checks {
            let runs = self.runs.entry(check.name.clone()).or_default();
            if !runs.is_running && turn.every(check.interval(), &mut runs.due) {
                runs.is_running = true;
                turn.emit(Effect::CheckHost(check.clone().into()));
            }
        }
    }

    pub fn take(&mut self, check: &HostCheck, result: Result<(), Failure>) {
        let is_current = self.health.checks.contains(check);
        let Some(runs) = self.runs.get_mut(&check.name).filter(|_| is_current) else { return };
        let failed = &mut self.health.failed.0;
        runs.is_running = false;
        match result {
            Ok(()) => {
                runs.has_passed = true;
                runs.failures_in_a_row = 0;
                runs.passes_in_a_row = runs.passes_in_a_row.saturating_add(1);
                runs.is_confirmed &= runs.passes_in_a_row < check.threshold();
                if !runs.is_confirmed {
                    failed.remove(&check.name);
                }
            }
            Err(failure) => {
                runs.passes_in_a_row = 0;
                runs.failures_in_a_row = runs.failures_in_a_row.saturating_add(1);
                runs.is_confirmed |= runs.failures_in_a_row >= check.threshold();
                // A host that boots into a fault must not look healthier than those that saw it begin.
                if runs.is_confirmed || !runs.has_passed {
                    failed.entry(check.name.clone()).or_insert_with(|| verdict(check, &failure));
                }
            }
        }
    }
}

fn verdict(check: &HostCheck, failure: &Failure) -> FailedCheck {
    let quote = failure.stderr.lines().last().unwrap_or_default().chars().take(LONGEST_QUOTE);
    let why = match String::from_iter(quote) {
        quote if quote.is_empty() => failure.summary.clone(),
        quote => format!("{}: {quote}", failure.summary),
    };
    FailedCheck { why: printable(&why), advisory: check.advisory, remedy: check.remedy.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the verdict after each result. In both, `x` is a failure.
    fn verdicts(checks: &mut Checks, results: &str) -> String {
        let check: HostCheck = serde_json::from_str(r#"{"name": "a", "path": "/"}"#).unwrap();
        checks.obey(vec![check.clone()]);
        let verdict = |result| {
            checks.advance(&mut Turn::new(Moment::default(), Default::default()));
            checks.take(&check, if result == 'x' { Err(Failure::new("no")) } else { Ok(()) });
            if checks.failed().sickness() == 1 { 'x' } else { '.' }
        };
        results.chars().map(verdict).collect()
    }

    #[test]
    fn a_verdict_changes_after_three_results_in_a_row() {
        assert_eq!(verdicts(&mut Checks::default(), ".xx.xxx..x..."), "......xxxxxx.");
    }

    #[test]
    fn a_check_that_has_never_passed_fails_at_once_and_is_forgiven_at_once() {
        assert_eq!(verdicts(&mut Checks::default(), "xx.x"), "xx..");
    }

    #[test]
    fn a_verdict_outlasts_the_daemon_but_not_its_check() {
        let mut checks = Checks::default();
        verdicts(&mut checks, "xxx");
        assert_eq!(verdicts(&mut Checks::new(checks.health().clone()), "..."), "xx.");
        checks.obey(Vec::new());
        assert_eq!(checks.health(), &HostHealth::default());
    }
}
