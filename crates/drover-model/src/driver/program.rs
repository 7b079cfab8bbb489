//! What the drivers that run a user's programs have in common.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cron::check_fields;
use crate::validate::resource::{check_user, check_variables};
use crate::validate::{At, Report};
use crate::{Amount, Span, Value};

/// What the programs of a `process`, a `script` or a `task` run with.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub env: &'a BTreeMap<String, Value>,
    pub user: Option<&'a str>,
    pub dir: Option<&'a Path>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum StopSignal {
    #[default]
    Term,
    Int,
    Quit,
    Hup,
    Usr1,
    Usr2,
    Winch,
    Kill,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogLimits {
    /// The size at which the log is rotated.
    pub size: Amount,
    /// How many rotated files stay.
    pub keep: u32,
}

impl Default for LogLimits {
    fn default() -> Self {
        Self { size: Amount::whole(10 << 20), keep: 3 }
    }
}

pub(crate) fn check_surroundings(surroundings: Surroundings, at: At, report: &mut Report) {
    check_variables(surroundings.env.keys(), at.then(&"env"), report);
    check_user(surroundings.user, at.then(&"user"), report);
    if let Some(dir) = surroundings.dir.filter(|dir| !dir.is_absolute()) {
        let help = "start it with `/`";
        report.is_not(at.then(&"dir"), &dir.to_string_lossy(), "an absolute path", help);
    }
}

pub(super) fn check_log(log: &LogLimits, at: At, report: &mut Report) {
    if log.size.count() == 0 {
        let help = "write a size like 10MiB";
        report.add(at.then(&"log").then(&"size"), "`size` must be above zero", help);
    }
}

pub(super) fn check_schedule(
    every: Option<Span>,
    cron: Option<&str>,
    timeout: Option<Span>,
    at: At,
    report: &mut Report,
) {
    every.into_iter().for_each(|span| report.above_zero(at, "every", span));
    timeout.into_iter().for_each(|span| report.above_zero(at, "run_timeout", span));
    if check_fields(cron, at, report) && every.is_some() && cron.is_some() {
        report.add(at.then(&"cron"), "there are two schedules", "remove `every` or `cron`");
    }
}
