//! The status of this host as its agent sees it, without asking the cluster.

use std::collections::BTreeMap;

use drover_model::{
    ClusterStatus, HostState, HostStatus, InstanceRole, InstanceStatus, Part, ServiceStatus, State,
    Status, Summary,
};

use super::Agent;
use crate::protocol::{Ending, Order, Phase, Reason};

impl Agent {
    pub fn status(&self) -> Status {
        let peer = &self.me.peer;
        let mut services = BTreeMap::new();
        let runners: BTreeMap<_, _> = self.runners.iter().chain(self.resting.iter()).collect();
        for (epoch, runner) in runners.into_iter().filter(|(_, runner)| {
            !runner.is_probe() && runner.persisted.order.instance.part <= Part::Primary
        }) {
            let seen = runner.observe(self.remembered, self.memory_error.as_ref());
            let is_behind = seen
                .follows
                .zip(runner.persisted.order.primary_epoch())
                .is_some_and(|(follows, primary)| follows != primary);
            let state = match seen.phase {
                Phase::Up if is_behind => State::Starting,
                Phase::Up if seen.unchecked.is_some() => State::Unknown,
                Phase::Up if seen.runs.values().any(Result::is_err) => State::Degraded,
                Phase::Up => State::Up,
                Phase::Restarting => State::Recovering,
                Phase::Failing if seen.held.is_empty() => State::Failed,
                Phase::Failing => State::Degraded,
                Phase::Stopping => State::Stopping,
                Phase::Stuck | Phase::Unrecorded => State::Blocked,
                Phase::Stopped => State::Stopped,
                Phase::Starting | Phase::Found | Phase::Running | Phase::Absent => State::Starting,
            };
            let reason = match (seen.ending, seen.fault) {
                (Some(Ending::LeaseLapsed), _) => "its lease ran out".to_owned(),
                _ if let Some(doubt) = seen.unchecked.filter(|_| state == State::Unknown) => {
                    Reason::Unchecked(*doubt).to_string()
                }
                (_, Some(fault)) if seen.phase != Phase::Up => fault.to_string(),
                _ if let Some((name, Err(failure))) =
                    seen.runs.into_iter().find(|(_, verdict)| verdict.is_err()) =>
                {
                    Reason::RunFailed(name, peer.name.clone(), failure.summary).to_string()
                }
                _ => String::new(),
            };
            let Order { instance, frozen, .. } = &*runner.persisted.order;
            let service = services.entry(&instance.service).or_insert_with(|| ServiceStatus {
                name: instance.service.clone(),
                state,
                reason: reason.clone(),
                reason_code: None,
                topology: None,
                frozen: *frozen,
                instances: Vec::new(),
                failover: None,
                summary: Summary::default(),
            });
            service.state = service.state.max(state);
            let number = instance.number;
            let host = Some(peer.name.clone());
            let epoch = Some(*epoch);
            // A primary takes the row of its replica, whose grant is older.
            service.instances.retain(|other| instance.part == Part::Main || other.number != number);
            let report = seen.copy.and_then(|copy| copy.latest);
            service.instances.push(InstanceStatus {
                position: report.as_ref().and_then(|report| report.position),
                lag: report.and_then(|report| report.lag),
                number,
                host,
                state,
                reason,
                reason_code: None,
                epoch,
                restarts: seen.restarts,
                earlier_hosts: Vec::new(),
                role: runner.persisted.order.peers.as_ref().map(|_| {
                    if instance.part == Part::Primary {
                        InstanceRole::Primary
                    } else {
                        InstanceRole::Replica
                    }
                }),
            });
        }
        let name = peer.name.clone();
        let addresses = peer.addresses.clone();
        let unwritable =
            |error| format!("{name} cannot keep its orders, so it starts nothing: {error}");
        Status {
            cluster: ClusterStatus { leader: None, quorum: false, removed: self.dismissed },
            stale: true,
            freezes: Vec::new(),
            warnings: self.memory_error.iter().map(unwritable).collect(),
            hosts: vec![HostStatus {
                cordon: None,
                frozen: false,
                failed_checks: self.checks.failed().clone(),
                name,
                state: HostState::Up,
                role: self.me.role,
                addresses,
                fence: Vec::new(),
            }],
            services: services.into_values().collect(),
        }
    }
}
