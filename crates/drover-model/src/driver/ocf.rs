//! The `ocf` driver.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Program};
use crate::name::is_name_part;
use crate::validate::{At, Report, is_word};
use crate::{Value, is_default};

/// An OCF resource agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ocf {
    /// `provider:type`, such as `heartbeat:pgsql`.
    #[serde(deserialize_with = "without_class")]
    pub agent: String,
    /// The name that the agent is given, by which some find their state. The default is made of the service's and the resource's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<crate::ResourceName>,
    /// The agent's parameters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, Value>,
    /// The `params` whose change needs only the agent's reload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reloadable: Vec<String>,
    /// A move uses the agent's `migrate_to` and `migrate_from`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub migrate: bool,
    /// Every copy is promoted, as soon as the agent gives it a score of 0 or more. Until then it is starting.
    #[serde(default, skip_serializing_if = "is_default")]
    pub promote: bool,
}

impl Ocf {
    /// Whether each copy looks for the others under its own name, and starts afresh if it finds
    /// none. Such copies must share one name, and start in turn.
    pub fn joins_its_copies(&self) -> bool {
        self.agent.ends_with(":rabbitmq-cluster")
    }
}

/// Pacemaker writes `ocf:provider:type`. Both spellings must compare equal.
fn without_class<'de, D: serde::Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let agent = String::deserialize(input)?;
    Ok(match agent.strip_prefix("ocf:") {
        Some(rest) if rest.matches(':').count() == 1 => rest.to_owned(),
        _ => agent,
    })
}

/// A name may begin with a digit, as the agent reads it after `OCF_RESKEY_`.
fn check_parameters<'a>(names: impl Iterator<Item = &'a String>, at: At, report: &mut Report) {
    for name in names.filter(|name| !is_word(name, "_")) {
        report.is_not(at.then(name), name, "a variable name", "use letters, digits and `_`");
    }
}

impl Kind for Ocf {
    fn check(&self, at: At, report: &mut Report) {
        // Both halves become parts of a path.
        let halves = self.agent.split_once(':');
        if !halves.is_some_and(|(provider, kind)| is_name_part(provider) && is_name_part(kind)) {
            let help = "write provider:type, such as heartbeat:pgsql";
            report.is_not(at.then(&"agent"), &self.agent, "an OCF agent", help);
        }
        check_parameters(self.params.keys(), at.then(&"params"), report);
        check_parameters(self.reloadable.iter(), at.then(&"reloadable"), report);
    }

    fn exists_outside(&self) -> bool {
        true
    }

    fn reloads(&self) -> bool {
        !self.reloadable.is_empty()
    }

    fn program(&self) -> Option<Program> {
        Some(Program::Ocf(self.agent.clone()))
    }

    fn values(&self) -> Option<(&'static str, &BTreeMap<String, Value>)> {
        Some(("params", &self.params))
    }

    fn values_mut(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(&mut self.params)
    }
}
