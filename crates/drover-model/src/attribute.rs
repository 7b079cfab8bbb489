//! Values that resource agents keep on hosts for the whole cluster to see, and the names that
//! agents know resources by.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostName, ResourceName, ServiceName};

/// The prefix of a cluster-wide attribute's name. Such an attribute is stored on one of the hosts.
pub const CLUSTER_WIDE: &str = "crm_config.";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    /// Until the host reboots or is lost.
    Reboot,
    Forever,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attributes {
    /// Those that last until the host reboots or is lost.
    #[serde(default)]
    pub reboot: BTreeMap<String, String>,
    /// Those that last until they are unset.
    #[serde(default)]
    pub forever: BTreeMap<String, String>,
}

impl Attributes {
    /// What `is_usable` asks for.
    pub const LIMITS: &str =
        "a name has 1 to 512 bytes and a value up to 4096, without control characters";
    /// The most bytes that a Host spec may give, which leaves agents room for their own.
    pub const MOST_INITIAL_BYTES: usize = 16 << 10;

    pub fn is_usable(name: &str, value: &str) -> bool {
        let is_plain = |text: &str, most| text.len() <= most && !text.contains(char::is_control);
        !name.is_empty() && is_plain(name, 512) && is_plain(value, 4096)
    }
}

/// What an agent may ask about the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Roll")]
pub struct AttributeList {
    pub hosts: Vec<HostEntry>,
    /// The OCF resources that hold a grant.
    pub resources: Vec<ResourceEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RollHost")]
pub struct HostEntry {
    pub name: HostName,
    pub online: bool,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RollResource")]
pub struct ResourceEntry {
    /// As `agent_name` gives it.
    pub id: String,
    pub service: ServiceName,
    pub agent: String,
    pub host: HostName,
    /// Absent unless it is promotable.
    pub promoted: Option<bool>,
}

/// The name by which OCF agents know a resource, such as `db_0_pg`, or `db_pg` without a number.
/// Agents put it in file names and patterns, so it holds only what a Pacemaker id may. An
/// underscore within a name is doubled, which keeps different resources apart.
pub fn agent_name(service: &ServiceName, number: Option<u32>, resource: &ResourceName) -> String {
    let number = number.map(|number| number.to_string());
    let parts = service.as_str().split('/').chain(number.as_deref()).chain([resource.as_str()]);
    parts.map(|part| part.replace('_', "__")).collect::<Vec<_>>().join("_")
}

impl crate::Resource {
    /// The name by which agents know this resource. All copies of a promotable resource share it.
    pub fn agent_name(&self, service: &ServiceName, number: u32) -> String {
        match &self.driver {
            crate::Driver::Ocf(crate::Ocf { instance: Some(name), .. }) => name.to_string(),
            crate::Driver::Ocf(ocf) if ocf.joins_its_copies() || ocf.promote => {
                agent_name(service, None, &self.name)
            }
            _ => agent_name(
                service,
                Some(number).filter(|_| self.role != crate::ResourceRole::Promotable),
                &self.name,
            ),
        }
    }
}

/// The attribute in which an agent says how fit a replica is for promotion.
pub fn score_attribute(service: &ServiceName, resource: &crate::Resource) -> String {
    format!("master-{}", resource.agent_name(service, 0))
}

/// Parses a score as Pacemaker spells it, where infinity is a million.
pub fn parse_score(text: &str) -> Option<i64> {
    const INFINITY: i64 = 1_000_000;
    match text.trim_start_matches('+') {
        "INFINITY" => Some(INFINITY),
        "-INFINITY" => Some(-INFINITY),
        digits => digits.parse::<i64>().ok().map(|score| score.clamp(-INFINITY, INFINITY)),
    }
}
