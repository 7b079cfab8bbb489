//! Lists the hosts' attributes and OCF resources, for the tools that resource agents call.

use drover_model::{AttributeList, Driver, HostEntry, Part, ResourceEntry, ResourceRole};

use super::inspector::Inspector;
use crate::protocol::Phase;

impl Inspector<'_> {
    pub fn attributes(&self) -> AttributeList {
        let snapshot = self.snapshot;
        let state = self.snapshot.state;
        let hosts = state.hosts().map(|(name, member)| HostEntry {
            name: name.clone(),
            // A host shows as offline only once its attributes are gone from the store, or a new
            // leader could revive them.
            online: !member.is_lost(),
            attributes: snapshot.host_attributes(name).attributes,
        });
        let mut resources = Vec::new();
        for (id, grant) in
            state.instances.iter().filter_map(|(id, instance)| Some((id, instance.grant.as_ref()?)))
        {
            for resource in
                grant.resolved.resources.iter().filter(|_| id.part != Part::Provisioning)
            {
                let (Driver::Ocf(ocf), promotable) =
                    (&resource.driver, resource.role == ResourceRole::Promotable)
                else {
                    continue;
                };
                let is_primary =
                    state.primary_of(&id.service).is_some_and(|other| other.host == grant.host);
                let is_established = is_primary && state.established_primary(&id.service).is_some();
                // Agents found a new cluster if they see no primary, so a silent copy stays one.
                let seen = snapshot.seen(&grant.host, grant.epoch);
                let is_up = seen.map_or(grant.up, |seen| seen.phase == Phase::Up);
                resources.extend((!promotable || is_primary == (id.part == Part::Primary)).then(
                    || ResourceEntry {
                        id: resource.agent_name(
                            state.specs.name_on_hosts(&id.service),
                            grant.actor(id).number,
                        ),
                        service: id.service.clone(),
                        agent: ocf.agent.clone(),
                        host: grant.host.clone(),
                        // If `pgsql` sees a primary, it waits for values that only a promotion
                        // writes.
                        promoted:
                            promotable.then_some(is_established).or(ocf.promote.then_some(is_up)),
                    },
                ));
            }
        }
        AttributeList { hosts: hosts.collect(), resources }
    }
}
