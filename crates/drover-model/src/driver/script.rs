//! The `script` driver.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Program, Surroundings};
use crate::validate::resource::check_command;
use crate::validate::{At, Report};
use crate::{Value, is_default, rewrite_path};

/// Something that commands start, stop and check. Give `start`, or else `lsb`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    /// The command that starts it, and returns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Vec<String>>,
    /// Whatever `start` left running is ended afterwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Vec<String>>,
    /// Exits 0 if it runs on this host. Without it, it counts as running from its start to its stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Vec<String>>,
    /// An init script that takes `start`, `stop` and `status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lsb: Option<String>,
    /// Variables, as text or from a Secret or a Config.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Value>,
    /// The account that it runs as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Its working folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dir: Option<PathBuf>,
}

impl Kind for Script {
    fn check(&self, at: At, report: &mut Report) {
        for (key, command) in [("start", &self.start), ("stop", &self.stop), ("check", &self.check)]
        {
            let Some(command) = command else { continue };
            check_command(command, at.then(&key), report);
            if self.lsb.is_some() {
                let message = format!("`lsb` takes the place of `{key}`");
                report.add(at.then(&key), message, "remove one");
            }
        }
        match &self.lsb {
            Some(path) if !path.starts_with('/') => {
                let help = "write one like /etc/init.d/nginx";
                report.is_not(at.then(&"lsb"), path, "an absolute path", help);
            }
            None if self.start.is_none() => {
                let help = "add `start` with a command, or `lsb`";
                report.add(at, "nothing starts this script", help);
            }
            _ => {}
        }
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        let commands =
            [&mut self.start, &mut self.stop, &mut self.check].into_iter().flatten().flatten();
        commands.chain(&mut self.lsb).chain(&mut self.user).for_each(change);
        self.dir.iter_mut().for_each(|dir| rewrite_path(dir, change));
    }

    fn exists_outside(&self) -> bool {
        self.check.is_some() || self.lsb.is_some()
    }

    fn program(&self) -> Option<Program> {
        self.start.iter().flatten().chain(&self.lsb).next().cloned().map(Program::Command)
    }

    fn surroundings(&self) -> Option<Surroundings<'_>> {
        Some(Surroundings { env: &self.env, user: self.user.as_deref(), dir: self.dir.as_deref() })
    }

    fn values_mut(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(&mut self.env)
    }
}
