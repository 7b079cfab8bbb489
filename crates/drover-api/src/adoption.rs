//! The routes that adopt services which already run.

use drover_model::{FoundService, JobOptions, Receipt, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const ADOPT: &str = "/v1/adopt";
pub const PROBE: &str = "/v1/hosts/probe";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adoption {
    pub specs: Vec<Spec>,
    /// Sending the same key again gives the same job.
    pub key: String,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(flatten)]
    pub options: JobOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Adopted {
    /// The new services, in the order of their specs.
    pub found: Vec<FoundService>,
    #[serde(flatten)]
    pub receipt: Receipt,
}
