//! What a grant takes from the specs, and what it costs a running instance when that changes.

use std::collections::BTreeMap;

use drover_model::{
    Driver, Fault, Resource, ResourceName, Script, ServiceName, Severity, Shared, Takeover, Value,
    is_default,
};
use serde::{Deserialize, Serialize};

use super::message::Lease;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResolvedSpec {
    pub resources: Shared<Vec<Resource>>,
    pub after: Vec<ServiceName>,
    /// The proof needed to move the instance. One that is not exclusive needs none.
    pub takeover: Option<Takeover>,
    pub lease: Option<Lease>,
    /// The versions of the secrets and configs that the resources name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: BTreeMap<String, u64>,
}

#[derive(Debug, PartialEq)]
pub enum Disruption {
    /// These resources must reload. The list may be empty.
    Reload(Vec<ResourceName>),
    Restart,
}

impl ResolvedSpec {
    pub fn restarts_for(&self, other: &Self) -> bool {
        self.disruption(other) == Disruption::Restart
    }

    /// Whether changing to `other` needs neither a restart nor a reload.
    pub fn is_like(&self, other: &Self) -> bool {
        self.disruption(other) == Disruption::Reload(Vec::new())
    }

    /// Copies from `due` only the stop settings that still act on what is running, because a
    /// successful stop counts as proof. `stuck` is the fault of a stop that has failed.
    pub fn take_stops(&mut self, due: &Self, stuck: Option<&Fault>) {
        for old in self.resources.iter_mut() {
            let Some(new) = due.resources.iter().find(|new| new.name == old.name) else { continue };
            let stuck = stuck.filter(|fault| fault.resource == old.name);
            old.timeout.stop = new.timeout.stop;
            match (&mut old.driver, &new.driver) {
                (Driver::Script(old), Driver::Script(new)) if old.lsb.is_none() => {
                    let bare =
                        |script: &Script| Script { stop: None, check: None, ..script.clone() };
                    let is_same = bare(old) == bare(new);
                    // The old check still has to confirm the stop of what the old start began.
                    if new.stop.is_some() && (is_same || (stuck.is_some() && old.check.is_some())) {
                        old.stop = new.stop.clone();
                    }
                    if new.check.is_some() && is_same && stuck.is_some() {
                        old.check = new.check.clone();
                    }
                }
                // The agent has said that it can do nothing at all with the old parameters.
                (Driver::Ocf(old), Driver::Ocf(new))
                    if old.agent == new.agent
                        && stuck.is_some_and(|fault| fault.failure.severity != Severity::Soft) =>
                {
                    old.params = new.params.clone();
                    for source in new.params.values().filter_map(Value::source) {
                        self.inputs.remove(&source);
                        self.inputs
                            .extend(due.inputs.get(&source).map(|version| (source, *version)));
                    }
                }
                _ => {}
            }
        }
    }

    /// What a running instance must do to change from this resolved spec to `other`.
    pub fn disruption(&self, other: &Self) -> Disruption {
        if self.takeover.is_some() != other.takeover.is_some()
            || self.resources.len() != other.resources.len()
        {
            return Disruption::Restart;
        }
        let mut reloads = Vec::new();
        for (old, new) in self.resources.iter().zip(&other.resources) {
            if old == new && self.inputs == other.inputs {
                continue;
            }
            let [(old_core, old_rest), (new_core, new_rest)] =
                [self.split(old, new), other.split(new, new)];
            if old_core != new_core {
                return Disruption::Restart;
            }
            reloads.extend((old_rest != new_rest).then(|| new.name.clone()));
        }
        Disruption::Reload(reloads)
    }

    /// Splits a resource into what needs a restart and what a reload can change, according to
    /// `next`.
    fn split(
        &self,
        resource: &Resource,
        next: &Resource,
    ) -> (impl PartialEq + use<>, impl PartialEq + use<>) {
        let mut resource = resource.clone();
        for value in resource.values_mut() {
            if let Some(source) = value.source() {
                *value = Value::Text(format!("{source}\0{:?}", self.inputs.get(&source)).into());
            }
        }
        let Resource { name, mut driver, mut files, limits, inside, role, .. } = resource;
        let settings = driver.take_reloadable(&next.driver);
        let versions =
            Vec::from_iter(settings.sources().map(|name| self.inputs.get(&name).copied()));
        files.iter_mut().for_each(|file| file.validate = None);
        let reloaded = next.reloads().then(|| std::mem::take(&mut files));
        ((name, driver, files, limits, inside, role), (reloaded, settings, versions))
    }
}
