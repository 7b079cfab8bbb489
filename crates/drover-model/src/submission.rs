//! A request for a change, and the answer to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FieldChange, JobId, JobOptions, MachineStatus, Operation, SpecId, Step};

/// A request for a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// Sending the same key again gives the same job.
    pub key: String,
    /// Filled in by the daemon that takes the request.
    #[serde(default)]
    pub who: String,
    #[serde(default)]
    pub dry_run: bool,
    pub operation: Operation,
    #[serde(flatten)]
    #[serde(rename = "filing")]
    pub options: JobOptions,
}

impl Submission {
    pub fn new(key: String, who: String, operation: Operation) -> Self {
        Self { key, who, dry_run: false, operation, options: JobOptions::default() }
    }
}

/// What a submission does, or in a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// Absent when there was nothing to change, and after a dry run that has no pre-hook to run.
    pub job: Option<JobId>,
    pub changes: Vec<Change>,
    pub steps: Vec<Step>,
    /// For a change to a reservation, its members as they then stand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineStatus>,
    /// What the job waits for, or after a dry run would wait for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits: Option<String>,
    /// For an apply, the services that it leaves unchanged although they do not run as their specs say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmet: Vec<String>,
    /// After a dry run, why the caller could not make the change for real.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forbidden: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub spec: SpecId,
    pub action: ChangeKind,
    /// The top-level keys that differ.
    pub keys: Vec<String>,
    /// How they differ. A stored job leaves this out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldChange>,
    /// What happens to running things, such as "start on h1".
    pub effects: Vec<String>,
}

impl Change {
    pub fn new(spec: SpecId, action: ChangeKind) -> Self {
        Self { spec, action, keys: Vec::new(), fields: Vec::new(), effects: Vec::new() }
    }

    /// Whether the spec or its owner changes, and not only what runs.
    pub fn is_stored(&self) -> bool {
        self.action != ChangeKind::Keep || !self.keys.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Create,
    Update,
    Delete,
    /// The spec is as before, but the service's instances are affected.
    Keep,
}
