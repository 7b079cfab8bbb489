//! The attributes of a host: those that are stored, over those that its spec starts it with.

use std::borrow::Cow;

use drover_model::{HostName, Specs, is_default};

use super::cluster::ClusterState;
use crate::protocol::HostAttributes;

impl ClusterState {
    /// The next write stores the result whole, so that an initial attribute can be unset for good.
    pub fn attributes_under(
        &self,
        specs: &Specs,
        host: &HostName,
    ) -> Option<Cow<'_, HostAttributes>> {
        let stored = self.attributes.get(host);
        let initial = specs.hosts.get(host).map(|spec| &spec.initial_attributes);
        let is_taken_in = stored.is_some_and(|stored| stored.has_initial);
        let Some(initial) = initial.filter(|initial| !is_taken_in && !is_default(*initial)) else {
            return stored.map(Cow::Borrowed);
        };
        let boot = self.host(host).and_then(|member| member.boot.clone());
        let mut merged =
            HostAttributes { has_initial: true, ..stored.cloned().unwrap_or_default() };
        let own = std::mem::replace(&mut merged.attributes, initial.clone());
        merged.attributes.forever.extend(own.forever);
        if own.reboot.is_empty() {
            merged.boot = boot;
        }
        merged.attributes.reboot.extend(own.reboot);
        Some(Cow::Owned(merged))
    }
}
