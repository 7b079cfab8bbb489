//! Where services are ready.

use drover_model::{Endpoint, EndpointsByService};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const ENDPOINTS: &str = "/v1/endpoints";
pub const ALL_ENDPOINTS: &str = "/v1/endpoints/all";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Endpoints {
    /// True when this is only what one host last knew.
    pub stale: bool,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Known {
    /// The `version` of an earlier answer.
    pub unless: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AllEndpoints {
    pub stale: bool,
    pub version: String,
    /// Absent if nothing has changed since the version that the query names.
    pub services: Option<EndpointsByService>,
}
