//! Explains why a service is as it is, and why it is not elsewhere.

use drover_model::{
    Action, Error, Fault, HostFault, Machine, Part, ServiceName, ServiceStatus, State, Summary,
    Why, listed,
};

use super::inspector::Inspector;
use crate::reconcile::{ServiceContext, primary};
use crate::schedule::placement;

const EVENTS_IN_WHY: usize = 20;

impl<'a> Inspector<'a> {
    pub fn why(&self, name: &ServiceName) -> Result<Why, Error> {
        let snapshot = self.snapshot;
        let state = self.snapshot.state;
        let service = match state.specs.services.get(name).and_then(|spec| spec.machine.as_ref()) {
            Some(machine) => machine_status(name, machine),
            None => self.service(name)?,
        };
        let mut hosts = placement::fits(snapshot.allocations(), name).unwrap_or_default();
        let context = ServiceContext::of(snapshot, name);
        for fit in hosts.iter_mut().filter(|_| context.is_promotable()) {
            let replica =
                context.spec.filter(|_| state.grant_at(name, Part::Main, &fit.host).is_some());
            fit.unfit = replica.and_then(|spec| primary::unfitness(&context, spec, &fit.host));
        }
        let granted = state.every_part_of(name).filter_map(|(_, instance)| instance.grant.as_ref());
        let recent = granted.filter_map(|grant| {
            let fault = snapshot.seen(&grant.host, grant.epoch)?.fault.clone()?;
            Some(HostFault { host: grant.host.clone(), fault: *fault })
        });
        let mut failures = service.summary.failures.clone();
        failures.extend(recent.filter(|host_fault| !service.summary.failures.contains(host_fault)));
        let runs = state.every_part_of(name).flat_map(|(_, instance)| &instance.failed_runs);
        failures.extend(runs.map(|(resource, (host, failure))| HostFault {
            host: host.clone(),
            fault: Fault {
                resource: resource.clone(),
                action: Action::Check,
                failure: failure.clone(),
            },
        }));
        let mut events: Vec<_> =
            self.events(0, Some(name)).rev().take(EVENTS_IN_WHY).cloned().collect();
        events.reverse();
        Ok(Why { service, stale: self.is_stale(), hosts, failures, events })
    }
}

fn machine_status(name: &ServiceName, machine: &Machine) -> ServiceStatus {
    let (state, reason) = if machine.confirmed {
        (State::Up, format!("another system runs it on {}", listed(&machine.host)))
    } else {
        (
            State::Starting,
            format!("it has room on {}, and is not yet confirmed", listed(&machine.host)),
        )
    };
    ServiceStatus {
        name: name.clone(),
        state,
        reason,
        reason_code: None,
        topology: None,
        frozen: false,
        instances: Vec::new(),
        failover: None,
        summary: Summary::default(),
    }
}
