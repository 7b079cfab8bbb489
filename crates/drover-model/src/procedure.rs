//! A job whose steps are commands, for work of which the core knows nothing.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostName, SecretRef, Span, is_default};

/// The exit code by which a procedure step asks to be run again. Its output says what it waits for.
pub const NOT_YET: i32 = 75;
/// The prefix of the note that a job gets when an optional procedure step fails.
pub const PASSED_OVER: &str = "this step is passed over: ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Procedure {
    pub title: String,
    /// It takes the lock `name/LOCK` alone.
    pub lock: String,
    #[serde(rename = "duties")]
    pub steps: Vec<ProcedureStep>,
}

/// A command that is safe to repeat. The jobs that it submits are its children, and it is over
/// when they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Duty")]
pub struct ProcedureStep {
    pub title: String,
    /// It runs on the first of these that is up.
    pub hosts: Vec<HostName>,
    pub command: Vec<String>,
    /// Variables for the command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, SecretRef>,
    /// For one run.
    pub timeout: Span,
    /// How long it may be held up. The default is for ever.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deadline: Option<Span>,
    /// Its failure is only a warning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}
