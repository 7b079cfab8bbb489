//! Sums up a service from the decisions about its instances.

use std::collections::BTreeSet;

use drover_model::{
    Extent, HostFault, InstanceId, InstanceRole, InstanceStatus, Level, Part, ReasonCode, Replicas,
    Scope, Service, ServiceName, ServiceStatus, State, Summary, Topology, Trouble, word,
};

use super::context::ServiceContext;
use super::decide::{self, Act};
use super::health::Health;
use super::{preference, provision};
use crate::protocol::{Grant, Instance, Reason};
use crate::snapshot::Snapshot;

pub fn service_status(snapshot: Snapshot<'_>, name: &ServiceName) -> ServiceStatus {
    let mut status = own_status(snapshot, name);
    let has_resources =
        snapshot.state.specs.services.get(name).is_none_or(|service| !service.resources.is_empty());
    let mut open = vec![name];
    let mut seen = BTreeSet::from([name]);
    let mut levels: Vec<_> = has_resources
        .then_some((status.summary.availability, status.summary.health))
        .into_iter()
        .collect();
    let mut worst_child = State::Up;
    while let Some(spec) = open.pop().and_then(|name| snapshot.state.specs.services.get(name)) {
        for child in spec.children.iter().filter(|child| seen.insert(child)) {
            let ServiceStatus { state, summary, .. } = own_status(snapshot, child);
            if status.state == State::Up && state != State::Up {
                status.state = State::Degraded;
                status.reason = format!("its child {child} is {}", word(&state));
                status.reason_code = Some(ReasonCode::ChildNotUp);
            }
            worst_child = worst_child.max(state);
            let trouble = summary.trouble.map(|trouble| trouble.min(Trouble::Degraded));
            status.summary.trouble = status.summary.trouble.max(trouble);
            levels.push((summary.availability, summary.health));
            open.push(child);
        }
    }
    let agree = |a: Option<Level>, b| if a == b { a } else { Some(Level::Warn) };
    if let Some(merged) = levels.into_iter().reduce(|a, b| (agree(a.0, b.0), agree(a.1, b.1))) {
        (status.summary.availability, status.summary.health) = merged;
    }
    // A service with no resources of its own is down when all of its children are.
    if !has_resources && status.summary.availability == Some(Level::Down) {
        status.summary.trouble = status.summary.trouble.map(|_| Trouble::Down);
        if status.state == State::Degraded {
            status.state = status.state.max(worst_child);
        }
    }
    status
}

fn own_status(snapshot: Snapshot<'_>, name: &ServiceName) -> ServiceStatus {
    let context = ServiceContext::of(snapshot, name);
    let primary = snapshot.state.primary_of(name).filter(|grant| grant.up).map(|grant| &grant.host);
    let mut instances = Vec::new();
    let mut standby = Vec::new();
    let mut reasons = Vec::new();
    let mut failures: Vec<_> = context
        .service_state
        .host_failures
        .iter()
        .map(|(host, failure)| HostFault { host: host.clone(), fault: failure.fault.clone() })
        .collect();
    let health = Health::of(&context);
    let mut service = Tally::default();
    for (id, instance) in context.instances() {
        let decision = decide::decide(&context, &id, instance);
        let grant = instance.grant.as_ref();
        if decision.act == Act::Remove || decision.reason == Reason::Dormant {
            continue;
        } else if let Reason::Stuck(host, fault) = &decision.reason {
            failures.push(HostFault { host: host.clone(), fault: fault.clone() });
        }
        let reason = health.explain(&id, instance, decision.reason);
        service.add(&health, &id, instance, &reason);
        let host = grant.map(|grant| &grant.host).or(instance.assigned_host.as_ref());
        let role = if host.is_some() && host == primary {
            InstanceRole::Primary
        } else {
            InstanceRole::Replica
        };
        let is_heard = |grant: &&Grant| snapshot.detector.hears(&grant.host, snapshot.now);
        let report = grant.filter(is_heard).and_then(|grant| snapshot.copy_report(grant));
        let status = InstanceStatus {
            position: report.and_then(|report| report.position),
            lag: report.and_then(|report| report.lag),
            number: id.number,
            host: host.cloned(),
            state: reason.state(),
            reason: reason.to_string(),
            reason_code: reason.code(),
            epoch: grant.map(|grant| grant.epoch),
            restarts: grant.map_or(0, |grant| grant.restarts),
            role: context.is_promotable().then_some(role),
            earlier_hosts: instance
                .earlier_hosts
                .iter()
                .filter(|earlier| Some(*earlier) != host)
                .cloned()
                .collect(),
        };
        match id.part {
            Part::Main => instances.push(status),
            Part::Standby => standby.push(status),
            // A healthy replica shows the status of its promotion.
            Part::Primary if grant.is_some() => {
                let replica = instances.iter_mut().find(|instance: &&mut InstanceStatus| {
                    instance.host == status.host && instance.reason_code.is_none()
                });
                replica.into_iter().for_each(|instance| {
                    instance.state = status.state;
                    instance.reason = status.reason.clone();
                    instance.reason_code = status.reason_code;
                });
            }
            Part::Primary | Part::Provisioning => {}
        }
        reasons.push((id.part, reason));
    }
    let (state, reason_code, reason) = verdict(&context, &reasons);
    let availability = service.availability(context.spec);
    // A span service with no eligible host has no instance to report the trouble.
    let trouble = if reasons.is_empty() && state == State::Blocked {
        Some(Trouble::Down)
    } else {
        service.trouble()
    };
    let is_sound = state == State::Up
        && failures.is_empty()
        && standby.iter().all(|instance| instance.state == State::Up);
    let commanding =
        snapshot.state.jobs.running().filter(|job| job.commanded().any(|service| service == name));
    let summary = Summary {
        availability: Some(availability),
        health: Some(if availability == Level::Up && !is_sound {
            Level::Warn
        } else {
            availability
        }),
        trouble,
        halted: context.service_state.halted.as_ref().map(ToString::to_string),
        freeze: Some(freeze(&context)),
        provisioned: provision::provisioned(&context),
        optimal: preference::is_optimal(&context),
        target: commanding.last().map(|job| job.operation.to_string()),
        failures,
        standby,
    };
    let topology = context.spec.map(|spec| spec.topology);
    let frozen = snapshot.state.is_frozen(name);
    ServiceStatus {
        name: name.clone(),
        state,
        reason,
        reason_code,
        topology,
        frozen,
        instances,
        failover: None,
        summary,
    }
}

/// Counts what the instances of one service do for its users.
#[derive(Default)]
struct Tally {
    instances: usize,
    serving: usize,
    unknown: usize,
    lacks_primary: bool,
    is_primary_unknown: bool,
    trouble: Option<Trouble>,
}

impl Tally {
    fn add(&mut self, health: &Health<'_>, id: &InstanceId, instance: &Instance, reason: &Reason) {
        let serves = health.runs(instance);
        let is_unknown = reason.state() == State::Unknown || matches!(reason, Reason::NoQuorum(_));
        match id.part {
            Part::Main => {
                self.instances += 1;
                self.serving += usize::from(serves);
                self.unknown += usize::from(is_unknown);
            }
            Part::Primary => {
                self.lacks_primary = !serves && !is_unknown;
                self.is_primary_unknown = is_unknown;
            }
            Part::Standby | Part::Provisioning => return,
        }
        self.trouble = self.trouble.max(health.trouble(id, instance, reason));
    }

    fn availability(&self, spec: Option<&Service>) -> Level {
        let bounds = match spec.and_then(|spec| spec.replicas) {
            Some(Replicas::Range { min, max, .. }) => min as usize..=max as usize,
            Some(Replicas::Exactly(count)) => count as usize..=count as usize,
            None => self.instances..=self.instances,
        };
        match self.serving {
            0 if self.unknown > 0 => Level::Unknown,
            0 => Level::Down,
            _ if self.lacks_primary || self.is_primary_unknown => Level::Warn,
            serving if bounds.contains(&serving) => Level::Up,
            _ => Level::Warn,
        }
    }

    fn trouble(&self) -> Option<Trouble> {
        let is_down = self.serving + self.unknown == 0 || self.lacks_primary;
        self.trouble.map(|trouble| if is_down { Trouble::Down } else { trouble })
    }
}

fn verdict(
    context: &ServiceContext<'_>,
    reasons: &[(Part, Reason)],
) -> (State, Option<ReasonCode>, String) {
    // Standby resources and provisioning runs count only once the service is deleted.
    let counts = |part: Part| part <= Part::Primary || context.spec.is_none();
    let counted = || reasons.iter().filter(|(part, _)| counts(*part)).map(|(_, reason)| reason);
    let worst = counted().rev().max_by_key(|reason| (reason.state(), **reason != Reason::Healthy));
    let lacks_primary = reasons
        .iter()
        .find(|(part, reason)| *part == Part::Primary && reason.state() > State::Stopping);
    let some_up = counted().any(Reason::serves);
    match (worst, context.spec) {
        _ if let Some((_, reason)) = lacks_primary => {
            (reason.state(), reason.code(), reason.to_string())
        }
        (Some(worst), _)
            if some_up
                && !matches!(
                    worst.state(),
                    State::Up | State::Unknown | State::Starting | State::Stopping
                ) =>
        {
            (State::Degraded, worst.code(), worst.to_string())
        }
        (Some(worst), _) => (worst.state(), worst.code(), worst.to_string()),
        (None, Some(spec)) if spec.topology == Topology::Span && context.wanted => {
            let reason = Reason::NoHost(context.snapshot.feasibility(spec).explain());
            (reason.state(), reason.code(), reason.to_string())
        }
        (None, _) => {
            (State::Stopped, Some(ReasonCode::NoInstances), "it has no instances".to_owned())
        }
    }
}

fn freeze(context: &ServiceContext<'_>) -> Extent {
    let state = context.snapshot.state;
    let is_frozen = |(id, instance): (&InstanceId, &Instance)| {
        state.has_freeze(|| Scope::Instance(id.clone()))
            || instance
                .grant
                .iter()
                .any(|grant| state.has_freeze(|| Scope::Host(grant.host.clone())))
    };
    if state.is_frozen(context.name) {
        Extent::Yes
    } else {
        Extent::of(state.instances_of(context.name).map(is_frozen)).unwrap_or(Extent::No)
    }
}
