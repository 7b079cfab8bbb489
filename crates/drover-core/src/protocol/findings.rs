//! What an instance's actions have shown that calls for no restart, but that a person must learn.

use std::collections::BTreeMap;

use drover_model::{Action, Driver, Failure, Fault, HostName, Outcome, Resource, ResourceName};
use serde::{Deserialize, Serialize};

/// It is kept across a restart of the daemon, so that no failure is hidden by one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The resources whose state is unknown, each with the look at it that gave no answer.
    unchecked: BTreeMap<ResourceName, Fault>,
    /// How the last scheduled run of each resource ended.
    pub runs: BTreeMap<ResourceName, Result<(), Failure>>,
    /// The `sync` resources that have been started, each with how its last copy went.
    copies: BTreeMap<ResourceName, LastCopy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LastCopy {
    /// No stop has told of it. The daemon may have died before it heard.
    Unconfirmed,
    /// It reached every peer but these.
    Missed(BTreeMap<HostName, Failure>),
}

impl Findings {
    /// Takes its share of an outcome, and gives back what that means for the resource itself.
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
            Outcome::Uncopied(_) => Outcome::Down(None),
            outcome => outcome,
        }
    }

    /// The resource's state is unknown until its next check, start or stop.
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
