//! The `process` driver.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::program::check_log;
use super::{Kind, Program, Surroundings};
use crate::validate::resource::check_command;
use crate::validate::{At, Report};
use crate::{LogLimits, StopSignal, Value, is_default, rewrite_path};

/// A program that stays in the foreground.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Process {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    /// Variables, as text or from a Secret or a Config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Value>,
    /// The default is the daemon's own user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The working folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<PathBuf>,
    /// What asks it to stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_signal: StopSignal,
    /// Makes it read its `files` again. Without it, a change to them restarts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload_signal: Option<StopSignal>,
    /// How much of its output is kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: LogLimits,
}

impl Kind for Process {
    fn check(&self, at: At, report: &mut Report) {
        check_command(&self.command, at.then(&"command"), report);
        check_log(&self.log, at, report);
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        self.command.iter_mut().chain(&mut self.user).for_each(change);
        self.dir.iter_mut().for_each(|dir| rewrite_path(dir, change));
    }

    fn exists_outside(&self) -> bool {
        false
    }

    fn reloads(&self) -> bool {
        self.reload_signal.is_some()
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
