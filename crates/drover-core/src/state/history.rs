//! The earlier revisions of services, configs and secrets.

use std::sync::Arc;

use drover_model::{
    ConfigRef, Secret, SecretName, Service, ServiceName, SharedMap, Spec, SpecId, Text, Value,
};

use crate::protocol::Past;

const KEPT_REVISIONS: usize = 10;
/// A config or a secret outlasts the revisions that use it.
const KEPT_INPUTS: usize = 2 * KEPT_REVISIONS;

/// The specs that have been replaced, oldest first.
#[derive(Clone, Default)]
pub struct History(SharedMap<SpecId, Vec<Past>>);

/// One revision of a service.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub number: u32,
    pub service: &'a Service,
    pub sound: bool,
    /// The change that replaced it.
    pub(crate) change: u64,
}

impl History {
    /// The latest sound entry is always kept, as instances may still run it or go back to it.
    pub fn add(&mut self, past: Past) {
        let kept = if let Spec::Service(_) = past.spec { KEPT_REVISIONS } else { KEPT_INPUTS };
        let id = past.spec.id();
        let mut all = self.0.remove(&id).map(Arc::unwrap_or_clone).unwrap_or_default();
        all.push(past);
        if all.len() > kept {
            let is_needed = all.iter().rposition(|past| past.sound) == Some(0);
            all.remove(usize::from(is_needed));
        }
        self.0.insert(id, all);
    }

    pub fn forget(&mut self, id: &SpecId) {
        self.0.remove(id);
    }

    pub fn all(&self) -> impl Iterator<Item = &Past> {
        self.0.values().flatten()
    }

    /// The text that a config's value had when it had this digest.
    pub fn config(&self, reference: &ConfigRef, version: u64) -> Option<&Text> {
        let (name, key) = reference.split();
        let mut texts = self.of(&SpecId::Config(name)).iter().filter_map(|past| {
            if let Spec::Config(config) = &past.spec { config.data.get(key) } else { None }
        });
        texts.find(|text| text.digest() == version)
    }

    /// The secret's earlier versions, oldest first.
    pub fn secrets(&self, name: &SecretName) -> Vec<&Secret> {
        let pasts = self.of(&SpecId::Secret(name.clone())).iter();
        pasts
            .filter_map(|past| if let Spec::Secret(old) = &past.spec { Some(old) } else { None })
            .collect()
    }

    /// The number of the service's current revision.
    pub fn current(&self, name: &ServiceName) -> u32 {
        self.next_number(&name.into())
    }

    /// The revisions before the current one, oldest first.
    pub fn earlier(
        &self,
        name: &ServiceName,
    ) -> impl DoubleEndedIterator<Item = Version<'_>> + use<'_> {
        self.of(&name.into()).iter().filter_map(|past| {
            let Spec::Service(service) = &past.spec else { return None };
            Some(Version { number: past.number, service, sound: past.sound, change: past.change })
        })
    }

    pub(crate) fn of(&self, id: &SpecId) -> &[Past] {
        self.0.get(id).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn next_number(&self, id: &SpecId) -> u32 {
        self.of(id).last().map_or(1, |past| past.number + 1)
    }
}

pub fn values_of(service: &Service) -> impl Iterator<Item = &Value> {
    service.every_resource().flat_map(|(.., resource)| resource.values())
}
