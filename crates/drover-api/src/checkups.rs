//! The routes that check hosts, and those of the cluster's SSH key.

use drover_model::{HostName, Role};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const HOST_FACTS: &str = "/v1/hosts/facts";
pub const HOST_NEEDS: &str = "/v1/hosts/needs";
pub const HOST_CHECKUP: &str = "/v1/hosts/checkup";
pub const SSH_PUBLIC_KEY: &str = "/v1/ssh-key";
pub const SSH_PRIVATE_KEY: &str = "/v1/local/ssh-key";

/// The Secret that holds the cluster's SSH key, as `public` and `private`.
pub const SSH_KEY_SECRET: &str = "drover/ssh";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NeedsQuery {
    pub host: HostName,
    /// The default is the role that it has, or else `agent`.
    pub role: Option<Role>,
}
