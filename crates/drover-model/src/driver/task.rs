//! The `task` driver.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cron::check_time_zone;
use super::program::check_schedule;
use super::{Kind, Program, Surroundings};
use crate::validate::resource::check_command;
use crate::validate::{At, Report};
use crate::{Span, Value, is_default, rewrite_path};

/// A program that runs to its end: as the resource's start, or else on a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Chore")]
pub struct TaskDriver {
    /// A program and its arguments.
    pub command: Vec<String>,
    /// The time from the beginning of one run to that of the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    /// The five fields of cron.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The zone of `cron`, such as `Europe/Berlin`. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Time for one scheduled run. The default is 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_timeout: Option<Span>,
    /// Variables, as text or from a Secret or a Config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Value>,
    /// The account that it runs as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Its working folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<PathBuf>,
}

impl TaskDriver {
    pub fn is_scheduled(&self) -> bool {
        self.every.is_some() || self.cron.is_some()
    }
}

impl Kind for TaskDriver {
    fn check(&self, at: At, report: &mut Report) {
        check_command(&self.command, at.then(&"command"), report);
        check_schedule(self.every, self.cron.as_deref(), self.run_timeout, at, report);
        check_time_zone(self.cron.as_deref(), self.time_zone.as_deref(), at, report);
        if self.run_timeout.is_some() && !self.is_scheduled() {
            let help = "add `every` or `cron`, or use `timeout.start`";
            report.add(at.then(&"run_timeout"), "`run_timeout` is for a scheduled task", help);
        }
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        self.command.iter_mut().chain(&mut self.user).for_each(change);
        self.dir.iter_mut().for_each(|dir| rewrite_path(dir, change));
    }

    fn exists_outside(&self) -> bool {
        false
    }

    /// A scheduled task needs no restart, since each run reads its files anew.
    fn reloads(&self) -> bool {
        self.is_scheduled()
    }

    fn program(&self) -> Option<Program> {
        self.command.first().cloned().map(Program::Command)
    }

    fn surroundings(&self) -> Option<Surroundings<'_>> {
        Some(Surroundings { env: &self.env, user: self.user.as_deref(), dir: self.dir.as_deref() })
    }

    fn values_mut(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(&mut self.env)
    }
}
