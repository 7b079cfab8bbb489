//! Results of an instance's actions that need no restart, but that the operator must see.

use std::collections::BTreeMap;

use drover_model::{Action, Driver, Failure, Fault, HostName, Outcome, Resource, ResourceName};
use serde::{Deserialize, Serialize};

/// These results are persisted, so that a restart of the daemon hides no failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The resources whose state is unknown, each with the check or probe that was inconclusive.
    unchecked: BTreeMap<ResourceName, Fault>,
    /// How the last scheduled run of each resource ended.
    pub runs: BTreeMap<ResourceName, Result<(), Failure>>,
    /// The `sync` resources that have been started, each with how its last copy went.
    copies: BTreeMap<ResourceName, LastCopy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LastCopy {
    /// No stop has reported the copy. The daemon may have died before it got the result.
    Unconfirmed,
    /// The copy reached every peer except these.
    Missed(BTreeMap<HostName, Failure>),
}

impl Findings {
    /// Records any run or copy result in the outcome, and returns the resource's own outcome.
    pub fn note(&mut self, resource: &Resource, action: Action, outcome: Outcome) -> Outcome {
        let name = &resource.name;
        if matches!(action, Action::Check | Action::Start | Action::Stop) {
            self.unchecked.remove(name);
        }
        let last_copy = match (action, &outcome) {
            (Action::Start | Action::Probe, Outcome::Up) => Some(LastCopy::Unconfirmed),
            (Action::Stop, Outcome::Down(_)) => Some(LastCopy::Missed(BTreeMap::new())),
            (_, Outcome::Uncopied(missed)) => Some(LastCopy::Missed(missed.clone())),
            _ => None,
        };
        if let (Driver::Sync(_), Some(last_copy)) = (&resource.driver, last_copy) {
            self.copies.insert(name.clone(), last_copy);
        }
        match outcome {
            Outcome::Ran(verdict) => {
                self.runs.insert(name.clone(), verdict);
                Outcome::Up
            }
            Outcome::Reported { run, .. } => {
                self.runs.extend(run.map(|verdict| (name.clone(), verdict)));
                Outcome::Up
            }
            Outcome::Uncopied(_) | Outcome::DemotedAt(_) => Outcome::Down(None),
            outcome => outcome,
        }
    }

    /// Marks the resource's state as unknown until its next check, start or stop.
    pub fn doubt(&mut self, resource: &Resource, action: Action, failure: Failure) {
        let fault = Fault { resource: resource.name.clone(), action, failure };
        self.unchecked.insert(resource.name.clone(), fault);
    }

    pub fn unchecked(&self) -> Option<Fault> {
        self.unchecked.values().next().cloned()
    }

    /// The hosts that lack what these resources held when they stopped.
    pub fn uncopied(&self, resources: &[Resource]) -> BTreeMap<HostName, Fault> {
        let mut hosts = BTreeMap::new();
        for resource in resources {
            let Driver::Sync(mirror) = &resource.driver else { continue };
            for (host, _) in &mirror.peers {
                let failure = match self.copies.get(&resource.name) {
                    Some(LastCopy::Missed(missed)) => missed.get(host).cloned(),
                    Some(LastCopy::Unconfirmed) => {
                        Some(Failure::new(format!("the copy to {host} was not confirmed")))
                    }
                    None => None,
                };
                let resource = resource.name.clone();
                let fault =
                    failure.map(|failure| Fault { resource, action: Action::Stop, failure });
                hosts.extend(fault.map(|fault| (host.clone(), fault)));
            }
        }
        hosts
    }
}
