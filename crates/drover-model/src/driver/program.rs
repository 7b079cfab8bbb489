//! The drivers that run a user's programs on the host.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, Span, Value, is_default};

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

/// A program that runs to its end: as the resource's start, or else on a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Chore {
    /// A program and its arguments.
    pub command: Vec<String>,
    /// The time from the beginning of one run to that of the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    /// Five fields, in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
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

impl Chore {
    pub fn is_scheduled(&self) -> bool {
        self.every.is_some() || self.cron.is_some()
    }
}
