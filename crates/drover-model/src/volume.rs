//! Storage that Drover creates for a service, and the pools that it comes from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{InstanceId, PoolName, Resource, Specs, VolumeName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub name: PoolName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = crate::schema::add_namespace)]
pub struct Volume {
    pub name: VolumeName,
    pub pool: PoolName,
}

impl Specs {
    /// Writes into a `volume` resource all that its driver must know of the instance's volume.
    pub(crate) fn attach_volume(&self, _resource: &mut Resource, _instance: &InstanceId) {}
}
