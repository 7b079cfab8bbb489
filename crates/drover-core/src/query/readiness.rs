//! Says whether a failover would work now. That needs capacity, a fence agent, a proof and a
//! quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{
    FenceDevice, HostName, Obstacle, Orchestrate, Readiness, ReasonCode, ServiceName,
    ServiceStatus, State, Status, Topology, word,
};

use super::inspector::Inspector;
use crate::protocol::{Doubt, Grant};
use crate::reconcile::{ServiceContext, election, primary, quorum, standby};
use crate::schedule::Survival;
use crate::snapshot::{Snapshot, failed_probe};

/// Results that are computed outside the controller.
#[derive(Default)]
pub struct Outlook {
    /// The last check of losing each host, and whether nothing has changed since.
    pub survival: Option<(Arc<Survival>, bool)>,
    /// The fence agents that this host lacks.
    pub missing_agents: BTreeSet<String>,
}

impl Inspector<'_> {
    /// By host, what is known to be wrong with its fence devices.
    pub fn failed_probes(&self) -> BTreeMap<HostName, Vec<String>> {
        let failures = self.snapshot.state.unusual_hosts().map(|(host, _)| {
            let devices =
                self.snapshot.fence_methods(host).iter().flat_map(|method| method.devices());
            let failures = devices.filter_map(|device| self.snapshot.probe_failure(host, device));
            (host.clone(), failures.collect::<Vec<_>>())
        });
        failures.filter(|(_, failures)| !failures.is_empty()).collect()
    }

    /// The status without the services.
    pub fn outline_with(&self, outlook: &Outlook) -> Status {
        Status { hosts: self.host_statuses(), ..self.brief_with(outlook) }
    }

    /// The status without the hosts and the services.
    pub fn brief_with(&self, outlook: &Outlook) -> Status {
        let mut status = self.brief();
        let me = &self.snapshot.detector.me;
        let missing = outlook.missing_agents.iter();
        status.warnings.extend(
            missing.map(|agent| format!("the fence agent {agent} is not installed on {me}")),
        );
        status
    }

    /// The status of these services, without those that are gone. `names` must be sorted.
    pub fn services_with(&self, names: &[ServiceName], outlook: &Outlook) -> Vec<ServiceStatus> {
        let mut services: Vec<_> =
            names.iter().filter_map(|service| self.service(service).ok()).collect();
        let Some((survival, current)) = &outlook.survival else { return services };
        let mut stranded = BTreeMap::new();
        for loss in &survival.failures {
            let all = loss.stranded.iter().zip(&loss.reasons);
            for (service, why) in all.filter(|(service, _)| names.binary_search(service).is_ok()) {
                stranded
                    .entry(service)
                    .or_insert_with(|| format!("no host could take it from {}: {why}", loss.lose));
            }
        }
        let fails_over = |service: &&mut ServiceStatus| {
            matches!(service.state, State::Up | State::Unknown | State::Degraded)
                && service.topology.is_some_and(|topology| topology != Topology::Span)
        };
        for service in services.iter_mut().filter(fails_over) {
            let state = self.snapshot.state;
            let context = ServiceContext::of(self.snapshot, &service.name);
            let grants = state
                .every_part_of(&service.name)
                .filter_map(|(_, instance)| instance.grant.as_ref());
            let unproved = grants.filter(|grant| {
                grant.is_exclusive()
                    && grant.lease().is_none()
                    && !quorum::can_depose(&context, grant)
            });
            let primary = state.primary_of(&service.name).map(|grant| &grant.host);
            let short_of = match context.spec {
                Some(spec) if spec.orchestrate != Orchestrate::Ha => Some((
                    Obstacle::Orchestrate,
                    format!("it has `orchestrate: {}`", word(&spec.orchestrate)),
                )),
                Some(spec)
                    if context.is_promotable()
                        && primary::successor(&context, spec, primary).is_none() =>
                {
                    Some((Obstacle::Successor, "no other replica is fit for promotion".to_owned()))
                }
                Some(_) if primary.is_some_and(|host| !election::could_replace(&context, host)) => {
                    let why = "too few replicas are up to prove that one holds every commit";
                    Some((Obstacle::Successor, why.to_owned()))
                }
                Some(_) if service.reason_code == Some(ReasonCode::CopyOutdated) => {
                    Some((Obstacle::Successor, "the other copy of its data is outdated".to_owned()))
                }
                // Where other copies serve, none has to start.
                Some(spec)
                    if spec.is_exclusive()
                        && standby::has_standby(&context)
                        && !standby::has_standby_elsewhere(&context, spec) =>
                {
                    Some((
                        Obstacle::Standby,
                        "its standby resources are up on no other host".to_owned(),
                    ))
                }
                _ => stranded.remove(&service.name).map(|why| (Obstacle::Room, why)),
            };
            let hosts: BTreeSet<_> =
                service.instances.iter().filter_map(|instance| instance.host.as_ref()).collect();
            let voter = hosts.into_iter().find(|host| !self.snapshot.can_spare(host));
            let (causes, obstacles): (Vec<_>, Vec<_>) = (state
                .is_partly_frozen(&service.name)
                .then(|| (Obstacle::Frozen, "it is frozen".to_owned()))
                .into_iter())
            .chain(short_of)
            .chain(
                unproved
                    .filter_map(|grant| unfenceable(self.snapshot, grant, outlook))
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

fn unfenceable(snapshot: Snapshot<'_>, grant: &Grant, outlook: &Outlook) -> Option<String> {
    let host = &grant.host;
    let fault = |device: &FenceDevice| {
        if outlook.missing_agents.contains(&device.agent) {
            Some(format!(
                "the fence agent {} is not installed on {}",
                device.agent, snapshot.detector.me
            ))
        } else {
            snapshot.probe_failure(host, device).map(|why| failed_probe(host, &why))
        }
    };
    let usable = snapshot.methods_for(host, grant.needs_power_off());
    if usable.is_empty() && snapshot.lack_of_method(host) != Doubt::NoDevice {
        return Some(snapshot.why_unfenceable(host));
    }
    let methods = usable.into_iter().map(|index| &snapshot.fence_methods(host)[index]);
    let faults = methods.map(|method| method.devices().iter().find_map(fault));
    let first = faults.collect::<Option<Vec<_>>>()?.into_iter().next();
    first.or_else(|| Some(format!("nothing could prove {host} off, so it would wait for you")))
}
