//! Lists the steps that carry out a change of specs.

use std::collections::BTreeSet;

use drover_model::{
    Ask, OperationKind, Orchestrate, RolloutFailure, Scope, ServiceName, Setting, SpecId, Specs,
    Step, Value,
};

use super::adopt::start_steps;
use super::apply::Revised;
use super::plan::Plan;
use super::services::in_start_order;
use crate::protocol::ServiceState;
use crate::snapshot::Snapshot;

/// The most services in one step. Each turn checks them all, and one record holds their progress.
const MOST_IN_A_STEP: usize = 1000;

impl Revised {
    pub(super) fn add_steps(
        &self,
        snapshot: Snapshot<'_>,
        plan: &mut Plan,
        rolled: Vec<ServiceName>,
        revised: &BTreeSet<ServiceName>,
    ) {
        let state = snapshot.state;
        let unwanted = snapshot.state.unwanted_under(&self.reindexed.index);
        let is_own = |name: &&ServiceName| {
            self.specs.own_service(name).or(state.specs.own_service(name)).is_some()
        };
        let concerned = self
            .changes
            .keys()
            .filter_map(|id| if let SpecId::Service(name) = id { Some(name) } else { None });
        // A failed service may run nowhere, so the effects miss a config or secret that fixes it.
        let is_changed = |value: &Value| match value {
            Value::Config { config } => {
                self.changes.contains_key(&SpecId::Config(config.split().0))
            }
            Value::Secret { secret } => {
                self.changes.contains_key(&SpecId::Secret(secret.split().0))
            }
            Value::Text(_) => false,
        };
        let failed = state.service_states.iter().filter(|(_, service_state)| {
            !service_state.host_failures.is_empty() || service_state.halted.is_some()
        });
        let mended = failed.filter_map(|(name, _)| self.specs.own_service(name)).filter(|spec| {
            spec.every_resource().any(|(.., resource)| resource.values().any(is_changed))
        });
        let services: BTreeSet<_> =
            concerned.filter(is_own).chain(mended.map(|service| &service.name)).collect();
        let (kept, deleted): (Vec<_>, Vec<_>) =
            services.into_iter().cloned().partition(|name| self.specs.services.contains_key(name));
        // A change of `replicas` alone does not take a halted rollout any further.
        let is_tried_again = |name: &&ServiceName| match state.service_state(name) {
            ServiceState { halted: Some(_), .. } => {
                revised.contains(*name) || rolled.contains(name)
            }
            service_state => !service_state.host_failures.is_empty(),
        };
        for name in kept.iter().filter(is_tried_again) {
            let retry = Step::Ask {
                service: name.clone(),
                instance: None,
                ask: Ask::Retry,
                through: state.head.epoch,
            };
            let has_failed = !state.service_state(name).host_failures.is_empty();
            plan.steps.extend(state.grants_of(name).next().filter(|_| has_failed).map(|_| retry));
            plan.steps.push(Step::Set { service: name.clone(), to: Setting::Cleared });
        }
        // A new service must not inherit the stop or freeze of a same-named one still being
        // deleted.
        let reborn = |name: &&ServiceName| {
            !state.specs.services.contains_key(*name)
                && (state.service_states.contains_key(*name)
                    || state.has_freeze(|| Scope::Service((*name).clone())))
        };
        let reborn: Vec<_> = kept.iter().filter(reborn).cloned().collect();
        for to in [Setting::Thawed, Setting::Provisioned] {
            plan.steps.extend(reborn.iter().map(|name| Step::Set { service: name.clone(), to }));
        }
        let evicted: BTreeSet<_> = self
            .assignments
            .iter()
            .filter(|(_, host)| host.is_none())
            .map(|(id, _)| &id.service)
            .collect();
        let starts = |name: &ServiceName| {
            let is_idle = state.is_partly_frozen(name)
                || (self.specs.services[name].orchestrate == Orchestrate::No
                    && state.grants_of(name).next().is_none());
            !unwanted.contains(name)
                && !evicted.contains(name)
                && (!is_idle || plan.commands.is_some())
        };
        let starting: Vec<_> = kept.into_iter().filter(starts).collect();
        let stops = deleted.chunks(MOST_IN_A_STEP);
        plan.steps.extend(stops.map(|services| Step::AwaitStopped { services: services.to_vec() }));
        if !rolled.is_empty() {
            let goes_back = |name: &&ServiceName| {
                let rollout = &self.specs.services[*name].rollout;
                rollout.on_failure == RolloutFailure::Rollback
                    && !rollout.irreversible
                    && self.by.operation != OperationKind::ServiceRollback
                    && revised.contains(*name)
            };
            for services in in_steps(&self.specs, rolled).chunks(MOST_IN_A_STEP) {
                let back = services.iter().filter(goes_back).cloned().collect();
                let current = self.current.clone();
                plan.steps.push(Step::Roll { services: services.to_vec(), back, current });
            }
        }
        let adopted = self.awaiting_start.iter().filter(|name| !unwanted.contains(*name));
        plan.steps.extend(start_steps(&self.specs, &adopted.cloned().collect()));
        // The leader judges all of a step's instances at once, so their number is bounded.
        let mut rest = &starting[..];
        while !rest.is_empty() {
            let mut instances = 0;
            let has_room = |name: &&ServiceName| {
                let before = instances;
                instances += self.specs.services.get(name).map_or(1, |spec| spec.target().max(1));
                (before as usize) < MOST_IN_A_STEP
            };
            let (services, later) = rest.split_at(rest.iter().take_while(has_room).count());
            plan.steps.push(Step::AwaitUp { services: services.to_vec() });
            rest = later;
        }
    }
}

/// Sorts services that take several steps to roll, so that each follows its dependencies.
fn in_steps(specs: &Specs, services: Vec<ServiceName>) -> Vec<ServiceName> {
    if services.len() <= MOST_IN_A_STEP {
        return services;
    }
    let rolled: BTreeSet<_> = services.iter().collect();
    let ordered = in_start_order(specs, &services, |_| true);
    let names = ordered.into_iter().map(|spec| &spec.name);
    names.filter(|name| rolled.contains(name)).cloned().collect()
}
