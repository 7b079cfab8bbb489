//! Lists the hosts' attributes and OCF resources, for the tools that resource agents call.

use drover_model::{Driver, Part, ResourceRole, Roll, RollHost, RollResource};

use super::inspector::Inspector;

impl Inspector<'_> {
    pub fn roll(&self) -> Roll {
        let (world, view) = (self.world, self.world.view);
        let hosts = view.hosts().map(|(name, member)| RollHost {
            name: name.clone(),
            // Offline only once its attributes are gone from the store, or a new leader could revive them.
            online: !member.lost,
            attributes: world.slate(name).attributes,
        });
        let mut resources = Vec::new();
        for (id, grant) in
            view.instances.iter().filter_map(|(id, its)| Some((id, its.grant.as_ref()?)))
        {
            for resource in grant.terms.resources.iter().filter(|_| id.part != Part::Errand) {
                let (Driver::Ocf(ocf), promotable) =
                    (&resource.driver, resource.role == ResourceRole::Promotable)
                else {
                    continue;
                };
                let is_primary =
                    view.primary_of(&id.service).is_some_and(|it| it.host == grant.host);
                let is_established = is_primary && view.established_primary(&id.service).is_some();
                resources.extend((!promotable || is_primary == (id.part == Part::Primary)).then(
                    || RollResource {
                        id: resource.agent_name(&id.service, grant.actor(id).number),
                        service: id.service.clone(),
                        agent: ocf.agent.clone(),
                        host: grant.host.clone(),
                        // Beside a primary, `pgsql` waits for values that only a promotion writes.
                        promoted: promotable.then_some(is_established),
                    },
                ));
            }
        }
        Roll { hosts: hosts.collect(), resources }
    }
}
