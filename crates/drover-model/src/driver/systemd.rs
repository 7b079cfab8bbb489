//! The `systemd` driver.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Program};
use crate::is_default;
use crate::validate::{At, Report, is_word};

/// A unit that the hosts already have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Systemd {
    /// Such as `nginx.service`.
    pub unit: String,
    /// A change to its `files` reloads the unit, rather than restarting it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reload: bool,
}

impl Kind for Systemd {
    fn check(&self, at: At, report: &mut Report) {
        let Self { unit, .. } = self;
        // Patterns are refused, since systemctl would act on every unit that matches.
        if !is_word(unit, ":-_.@\\{}") || unit.starts_with('-') {
            report.is_not(at.then(&"unit"), unit, "a unit", "write one like nginx.service");
        }
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        change(&mut self.unit);
    }

    fn exists_outside(&self) -> bool {
        true
    }

    fn reloads(&self) -> bool {
        self.reload
    }

    fn program(&self) -> Option<Program> {
        Some(Program::Command("systemctl".into()))
    }
}
