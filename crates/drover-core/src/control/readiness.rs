//! Would a failover work now? It takes room, an installed agent, a proof and a quorum.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    HostName, Orchestrate, Readiness, ServiceStatus, State, Status, Topology, word,
};

use super::inspect::Inspector;
use super::situation::Situation;
use super::world::World;
use crate::placement::Survival;

/// What is worked out away from the controller.
#[derive(Default)]
pub struct Outlook {
    /// The last check of losing each host, and whether nothing has changed since.
    pub survival: Option<(std::sync::Arc<Survival>, bool)>,
    /// The fence agents that this host lacks.
    pub missing_agents: BTreeSet<String>,
}

impl Inspector<'_> {
    pub fn status_with(&self, outlook: &Outlook) -> Status {
        let (mut status, me) = (self.status(), &self.world.hearing.me);
        let missing = outlook.missing_agents.iter();
        status.warnings.extend(
            missing.map(|agent| format!("the fence agent {agent} is not installed on {me}")),
        );
        let Some((survival, current)) = &outlook.survival else { return status };
        let mut stranded = BTreeMap::new();
        for loss in &survival.failures {
            for (service, why) in loss.stranded.iter().zip(&loss.reasons) {
                stranded
                    .entry(service)
                    .or_insert_with(|| format!("no host could take it from {}: {why}", loss.lose));
            }
        }
        let fails_over = |it: &&mut ServiceStatus| {
            matches!(it.state, State::Up | State::Degraded)
                && it.topology.is_some_and(|it| it != Topology::Span)
        };
        for service in status.services.iter_mut().filter(fails_over) {
            let (view, situation) = (self.world.view, Situation::of(self.world, &service.name));
            let grants =
                view.every_part_of(&service.name).filter_map(|(_, its)| its.grant.as_ref());
            let unproved = grants.filter(|it| it.is_exclusive() && it.lease().is_none());
            let primary = view.primary_of(&service.name).map(|grant| &grant.host);
            let short_of = match situation.spec {
                Some(spec) if spec.orchestrate != Orchestrate::Ha => {
                    Some(format!("it has `orchestrate: {}`", word(&spec.orchestrate)))
                }
                // Its replicas need no spare host for one of them to take over.
                Some(spec) if situation.is_promotable() => situation
                    .successor(spec, primary)
                    .is_none()
                    .then(|| "no other replica is fit for promotion".to_owned()),
                _ => stranded.remove(&service.name),
            };
            let hosts: BTreeSet<_> =
                service.instances.iter().filter_map(|it| it.host.as_ref()).collect();
            let voter = hosts.into_iter().find(|host| !self.world.can_spare(host));
            let obstacles: Vec<_> = (view
                .is_partly_frozen(&service.name)
                .then(|| "it is frozen".to_owned())
                .into_iter())
            .chain(short_of)
            .chain(unproved.filter_map(|grant| unfenceable(self.world, &grant.host, outlook)))
            .chain(voter.map(|host| format!("without {host} the cluster would have no quorum")))
            .collect();
            service.failover =
                Some(Readiness { ready: obstacles.is_empty(), obstacles, current: *current });
        }
        status
    }
}

fn unfenceable(world: World<'_>, host: &HostName, outlook: &Outlook) -> Option<String> {
    let methods = world.fence_methods(host).iter().filter(|method| !method.devices().is_empty());
    let lacks = methods.map(|method| {
        method.devices().iter().find(|it| outlook.missing_agents.contains(&it.agent))
    });
    match lacks.collect::<Option<Vec<_>>>()?.first() {
        Some(device) => Some(format!(
            "the fence agent {} is not installed on {}",
            device.agent, world.hearing.me
        )),
        None => Some(format!("nothing could prove {host} off, so it would wait for you")),
    }
}
