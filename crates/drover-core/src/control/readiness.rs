//! Would a failover work now? It takes room, an installed agent, a proof and a quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{
    FenceDevice, HostName, HostState, Obstacle, Orchestrate, Readiness, ServiceName, ServiceStatus,
    Specs, State, Status, Topology, word,
};

use super::inspect::Inspector;
use super::situation::Situation;
use super::world::World;
use crate::placement::Survival;

/// By host, each fence device whose last probe failed, and how.
pub type FailedProbes = BTreeMap<HostName, Vec<(FenceDevice, String)>>;

/// What is worked out away from the controller.
#[derive(Default)]
pub struct Outlook {
    /// The last check of losing each host, and whether nothing has changed since.
    pub survival: Option<(Arc<Survival>, bool)>,
    /// The fence agents that this host lacks.
    pub missing_agents: BTreeSet<String>,
    pub failed_probes: FailedProbes,
}

impl Outlook {
    fn failed_probe(&self, host: &HostName, device: &FenceDevice) -> Option<String> {
        let (_, why) = self.failed_probes.get(host)?.iter().find(|(probed, _)| probed == device)?;
        Some(format!("a fence device of {host} failed its probe: {why}"))
    }
}

impl Inspector<'_> {
    /// The specs, for work on another thread, and the hosts whose fence devices must say "on".
    pub fn to_probe(&self) -> (Arc<Specs>, Vec<HostName>) {
        let fenced = self.specs().hosts.values().filter(|it| !it.fence.is_empty());
        let up = fenced.filter(|it| self.world.state(&it.name) == HostState::Up);
        (self.world.view.specs.clone(), up.map(|it| it.name.clone()).collect())
    }

    pub fn needs_fence_devices(&self) -> bool {
        let has_device = |host: &&HostName| !self.world.power_methods(host).is_empty();
        let mut hosts = self.world.view.fences.keys().filter(has_device);
        hosts.any(|host| self.world.state(host) == HostState::Fencing)
    }

    /// The status without the services.
    pub fn outline_with(&self, outlook: &Outlook) -> Status {
        let (mut status, me) = (self.outline(), &self.world.hearing.me);
        let missing = outlook.missing_agents.iter();
        status.warnings.extend(
            missing.map(|agent| format!("the fence agent {agent} is not installed on {me}")),
        );
        for host in outlook.failed_probes.keys() {
            let devices = self.world.fence_methods(host).iter().flat_map(|it| it.devices());
            status.warnings.extend(devices.filter_map(|it| outlook.failed_probe(host, it)));
        }
        status
    }

    /// The names are in order. It leaves out the services that are gone.
    pub fn services_with(&self, names: &[ServiceName], outlook: &Outlook) -> Vec<ServiceStatus> {
        let mut services: Vec<_> = names.iter().filter_map(|it| self.service(it).ok()).collect();
        let Some((survival, current)) = &outlook.survival else { return services };
        let mut stranded = BTreeMap::new();
        for loss in &survival.failures {
            let all = loss.stranded.iter().zip(&loss.reasons);
            for (service, why) in all.filter(|(it, _)| names.binary_search(it).is_ok()) {
                stranded
                    .entry(service)
                    .or_insert_with(|| format!("no host could take it from {}: {why}", loss.lose));
            }
        }
        let fails_over = |it: &&mut ServiceStatus| {
            matches!(it.state, State::Up | State::Unknown | State::Degraded)
                && it.topology.is_some_and(|it| it != Topology::Span)
        };
        for service in services.iter_mut().filter(fails_over) {
            let (view, situation) = (self.world.view, Situation::of(self.world, &service.name));
            let grants =
                view.every_part_of(&service.name).filter_map(|(_, its)| its.grant.as_ref());
            let unproved = grants.filter(|it| it.is_exclusive() && it.lease().is_none());
            let primary = view.primary_of(&service.name).map(|grant| &grant.host);
            let short_of = match situation.spec {
                Some(spec) if spec.orchestrate != Orchestrate::Ha => Some((
                    Obstacle::Orchestrate,
                    format!("it has `orchestrate: {}`", word(&spec.orchestrate)),
                )),
                Some(spec)
                    if situation.is_promotable()
                        && situation.successor(spec, primary).is_none() =>
                {
                    Some((Obstacle::Successor, "no other replica is fit for promotion".to_owned()))
                }
                // Where other copies serve, none has to start.
                Some(spec)
                    if spec.is_exclusive()
                        && situation.has_standby()
                        && !situation.has_standby_elsewhere(spec) =>
                {
                    Some((
                        Obstacle::Standby,
                        "its standby resources are up on no other host".to_owned(),
                    ))
                }
                _ => stranded.remove(&service.name).map(|why| (Obstacle::Room, why)),
            };
            let hosts: BTreeSet<_> =
                service.instances.iter().filter_map(|it| it.host.as_ref()).collect();
            let voter = hosts.into_iter().find(|host| !self.world.can_spare(host));
            let (causes, obstacles): (Vec<_>, Vec<_>) = (view
                .is_partly_frozen(&service.name)
                .then(|| (Obstacle::Frozen, "it is frozen".to_owned()))
                .into_iter())
            .chain(short_of)
            .chain(
                unproved
                    .filter_map(|grant| unfenceable(self.world, &grant.host, outlook))
                    .map(|why| (Obstacle::Fencing, why)),
            )
            .chain(voter.map(|host| {
                (Obstacle::Quorum, format!("without {host} the cluster would have no quorum"))
            }))
            .unzip();
            service.failover = Some(Readiness {
                ready: obstacles.is_empty(),
                obstacles,
                causes,
                current: *current,
            });
        }
        services
    }
}

fn unfenceable(world: World<'_>, host: &HostName, outlook: &Outlook) -> Option<String> {
    let fault = |device: &FenceDevice| match outlook.missing_agents.contains(&device.agent) {
        true => Some(format!(
            "the fence agent {} is not installed on {}",
            device.agent, world.hearing.me
        )),
        false => outlook.failed_probe(host, device),
    };
    let methods = world.fence_methods(host).iter().filter(|method| !method.devices().is_empty());
    let faults = methods.map(|method| method.devices().iter().find_map(fault));
    let first = faults.collect::<Option<Vec<_>>>()?.into_iter().next();
    first.or_else(|| Some(format!("nothing could prove {host} off, so it would wait for you")))
}
