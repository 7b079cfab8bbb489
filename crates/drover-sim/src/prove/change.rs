//! A change that may mend a miss: edits of specs, and manual steps that no spec can do.

use drover_core::protocol::{Key, Record};
use drover_model::{HostName, Role, Spec};
use serde_json::{Value as Json, json};

use crate::{Subject, genesis};

pub struct Change {
    pub summary: String,
    pub edits: Vec<Edit>,
    pub manual_steps: Vec<ManualStep>,
}

/// A change to some keys of a spec. It still applies if an earlier change is left out.
pub struct Edit {
    pub original: Spec,
    pub before: Spec,
    pub after: Spec,
}

impl Edit {
    pub fn apply_to(&self, spec: Spec) -> Spec {
        let [before, after, mut changed] =
            [&self.before, &self.after, &spec].map(|spec| json!(spec));
        let keys = [&before, &after]
            .into_iter()
            .filter_map(Json::as_object)
            .flat_map(|fields| fields.keys());
        for key in keys.filter(|key| before[key] != after[key]) {
            changed[key] = after[key].clone();
        }
        changed
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        serde_json::from_value(changed).unwrap_or(spec)
    }
}

/// What a command or a pair of hands does, and no spec can.
pub enum ManualStep {
    /// The host gets this role, and joins if it is new.
    Role(HostName, Role),
    Thaw,
    Provision,
    RepairDevices,
}

impl ManualStep {
    pub fn apply_to(&self, subject: &mut Subject) {
        match self {
            Self::Role(host, role) if subject.members().all(|member| member.peer.name != *host) => {
                let member = genesis::member(subject.members().count(), host, *role);
                subject.records.push((Key::Member(host.clone()), Record::Member(member)));
            }
            Self::Thaw => subject.records.retain(|(key, _)| !matches!(key, Key::Freeze(_))),
            Self::Provision => subject.is_provisioned = true,
            _ => {}
        }
        for (_, record) in &mut subject.records {
            match (self, record) {
                (Self::Role(host, role), Record::Member(member)) if member.peer.name == *host => {
                    member.role = *role
                }
                (Self::RepairDevices, Record::Member(member)) => member.device_faults.clear(),
                _ => {}
            }
        }
    }
}
