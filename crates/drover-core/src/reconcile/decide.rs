//! Decides the next step for each instance of a service: here for those that hold a grant.
//!
//! Nothing is changed here. The leader carries out the act; `status` and `why` print the reason.

use drover_model::{
    Action, Fault, HostName, HostState, InstanceId, Notice, Part, Resource, Service, StopFailure,
    Takeover, Topology,
};

use super::context::Situation;
use super::probe::Survey;
use crate::protocol::{Ending, Grant, Instance, Phase, Reason};

#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Wait,
    Place,
    /// Give back room that it may not use, and has found no other for.
    Unbook,
    Grant(HostName),
    Stop,
    /// Stop it because its resources have changed, and look for copies of the new ones.
    Replace,
    /// Stop it by handing it, as it runs, to the host that it is booked on.
    Migrate,
    /// Tell the replicas what is about to happen.
    Announce(Notice),
    Release,
    /// Give it back the grant that was released on a false proof, so that the copy there is stopped.
    Reclaim,
    /// Switch the grant's host off.
    Fence,
    Remove,
}

impl Act {
    pub fn stops(&self) -> bool {
        matches!(self, Self::Stop | Self::Replace | Self::Migrate)
    }
}

pub struct Decision {
    pub act: Act,
    pub reason: Reason,
}

pub fn decided(act: Act, reason: Reason) -> Decision {
    Decision { act, reason }
}

pub fn wait(reason: Reason) -> Decision {
    decided(Act::Wait, reason)
}

pub fn stop(host: &HostName, why: impl ToString) -> Decision {
    decided(Act::Stop, Reason::Stopping(host.clone(), why.to_string()))
}

pub fn start(host: &HostName) -> Decision {
    decided(Act::Grant(host.clone()), Reason::Starting(host.clone()))
}

impl Situation<'_> {
    pub fn decide(&self, id: &InstanceId, instance: &Instance) -> Decision {
        self.once_accounted(
            id,
            instance,
            self.in_concert(id, instance, self.decide_alone(id, instance)),
        )
    }

    /// Without regard to what the service's primary and replicas must do first.
    pub(super) fn decide_alone(&self, id: &InstanceId, instance: &Instance) -> Decision {
        let (world, spec) = (self.world, self.spec_for(id, instance));
        let Some(grant) = &instance.grant else {
            if let Some(decision) = self.doubt_release(instance) {
                return decision;
            }
            return match (id.part, spec) {
                // It goes back to its data when the service grows again.
                (Part::Main, None)
                    if self.spec.is_some() && world.view.books.home_of(id).is_some() =>
                {
                    wait(Reason::Dormant)
                }
                (_, None) => decided(Act::Remove, Reason::Stopped),
                (Part::Main, Some(spec)) => self.ungranted(id, instance, spec),
                (Part::Primary, Some(spec)) => self.promote(id, instance, spec),
                (Part::Standby, Some(spec)) => self.start_standby(id, instance, spec),
                (Part::Errand, Some(_)) => self.begin_errand(),
            };
        };
        let (host, seen) = (&grant.host, world.seen(&grant.host, grant.epoch));
        if let Some(proof) = self.proof(grant, seen) {
            return decided(Act::Release, Reason::Released(host.clone(), proof));
        }
        let lost = world.hearing.lost.contains(host);
        match seen.and_then(|seen| Some((seen.phase, seen.fault.as_ref()?))) {
            _ if lost && grant.is_exclusive() => self.lost_exclusive(id, grant),
            _ if lost => self.lost_replica(id, instance, grant, spec),
            Some((Phase::Stuck, fault)) => {
                let fences = grant.is_exclusive()
                    && world.view.may_act_on(id, Some(host))
                    && self.spec.is_some_and(|spec| spec.stop_failure == StopFailure::Fence);
                match fences && !world.power_methods(host).is_empty() {
                    true => self.fence(grant),
                    false => wait(Reason::Stuck(host.clone(), fault.clone())),
                }
            }
            _ if !world.hearing.connected && world.state(host) == HostState::Silent => {
                wait(Reason::NoQuorum(host.clone()))
            }
            _ if world.hearing.awaits(host) => wait(Reason::AwaitsHost(host.clone())),
            _ if world.state(host) == HostState::Fencing => wait(Reason::Fencing(host.clone())),
            Some((Phase::Unrecorded, fault)) => wait(Reason::Stuck(host.clone(), fault.clone())),
            _ => self.granted(id, instance, grant, spec),
        }
    }

    fn granted(
        &self,
        id: &InstanceId,
        instance: &Instance,
        grant: &Grant,
        spec: Option<&Service>,
    ) -> Decision {
        let host = &grant.host;
        let change = match (id.part, &grant.stop, grant.errand) {
            (_, _, Some(action)) => Some(wait(Reason::Errand(action, host.clone()))),
            (_, Some(why), _) => Some(wait(Reason::Stopping(host.clone(), why.clone()))),
            _ if let Some(decision) = self.going_back(id, instance, host) => Some(decision),
            (Part::Primary, ..) => self.end_primary(id, instance, grant, spec),
            _ if !self.world.view.may_act_on(id, Some(host)) => None,
            (Part::Standby, ..) => self.end_standby(id, grant, spec),
            _ => self
                .end_instance(id, instance, grant, spec)
                .map(|it| self.after_dependents(grant, it)),
        };
        change.unwrap_or_else(|| self.running(id, grant))
    }

    /// What takes an instance off its host, if anything does.
    fn end_instance(
        &self,
        id: &InstanceId,
        instance: &Instance,
        grant: &Grant,
        spec: Option<&Service>,
    ) -> Option<Decision> {
        let (world, host) = (self.world, &grant.host);
        let Some(spec) = spec.filter(|_| self.wanted) else { return Some(self.retire(host)) };
        let can_move = self.can_move(id, spec);
        let is_outdated = || {
            let standby = world.view.grant_at(self.name, Part::Standby, host);
            [(id, grant)]
                .into_iter()
                .chain(standby)
                .any(|(id, grant)| world.is_outdated(spec, id, grant))
        };
        Some(match &instance.booking {
            Some(next) if next != host && self.can_migrate(id, grant, spec, next) => {
                Decision { act: Act::Migrate, ..stop(host, format!("it is migrating to {next}")) }
            }
            Some(next) if next != host => stop(host, format!("it is moving to {next}")),
            None => stop(host, "it is evicted for a service of a higher priority"),
            _ if world.view.is_leaving(host) => {
                match can_move && instance.refused.is_none() && self.may_find_host(id, spec) {
                    true => decided(Act::Place, Reason::Placing),
                    false => stop(host, world.view.departure(host)),
                }
            }
            // A service that turns exclusive, or stops being so, cannot run in both forms.
            _ if (grant.restart || self.clashes(spec)) && is_outdated() => {
                Decision { act: Act::Replace, ..stop(host, "its resources have changed") }
            }
            _ if grant.restart => stop(host, "a restart was asked for"),
            _ if let Some(fault) = world.exhaustion(id, grant) => {
                match self.exhausted(host, fault.clone()) {
                    // The search must know of the failure, or it would choose this host again.
                    stays if can_move && self.intent.marks.contains_key(host) => {
                        self.replace(id, instance, spec, stays)
                    }
                    stays => wait(stays),
                }
            }
            _ if world.keeps(id, spec, host) => {
                return self.leave_failed_requirement(id, instance, spec, host);
            }
            _ if can_move => self.replace(id, instance, spec, Reason::Misplaced(host.clone())),
            _ => wait(Reason::Misplaced(host.clone())),
        })
    }

    /// Whether it stays is decided only once its failure is stored.
    fn exhausted(&self, host: &HostName, fault: Fault) -> Reason {
        if self.intent.marks.contains_key(host) {
            Reason::Exhausted(host.clone(), fault)
        } else {
            Reason::GivingUp(host.clone(), fault)
        }
    }

    /// Takes an instance to a healthy copy of what it requires, if the one beside it has failed.
    fn leave_failed_requirement(
        &self,
        id: &InstanceId,
        instance: &Instance,
        spec: &Service,
        host: &HostName,
    ) -> Option<Decision> {
        let world = self.world;
        let required = world.room(spec).failed_requirement(host)?;
        let is_up_elsewhere =
            world.view.grants_of(required).any(|(_, its)| its.host != *host && world.serves(its));
        let stays = Reason::RequirementFailed(required.clone(), host.clone());
        let moves = is_up_elsewhere && self.can_move(id, spec);
        let next = moves.then(|| self.replace(id, instance, spec, stays.clone()));
        match (next, self.running(id, instance.grant.as_ref()?)) {
            (Some(next), _) if next.reason == Reason::Placing => Some(next),
            (next, running) => {
                let reason = if running.reason == Reason::Healthy { stays } else { running.reason };
                Some(decided(next.map_or(Act::Wait, |next| next.act), reason))
            }
        }
    }

    /// Whether it may be taken to another host unasked.
    pub(super) fn can_move(&self, id: &InstanceId, spec: &Service) -> bool {
        spec.topology != Topology::Span
            && self.may_fail_over()
            && self.world.view.may_act_on(id, None)
    }

    fn can_migrate(&self, id: &InstanceId, grant: &Grant, spec: &Service, to: &HostName) -> bool {
        let world = self.world;
        let migrates = |resources: &[Resource]| resources.first().is_some_and(Resource::migrates);
        // A lease does not show that the source is off, so it could deliver a copy that nobody awaits.
        grant.terms.takeover != Some(Takeover::Lease)
            && migrates(&grant.terms.resources)
            && world.serves(grant)
            && !world.is_outdated(spec, id, grant)
            && migrates(&world.resources(&world.view.specs, spec, id, to))
            && world.may_start_on(spec, to)
            && self.to_provision(id, to).is_empty()
            && self.hold_up(id, spec, to).is_none()
    }

    /// What comes after it, and leaves the same host, stops first.
    fn after_dependents(&self, grant: &Grant, decision: Decision) -> Decision {
        let (view, host) = (self.world.view, &grant.host);
        let dependents =
            view.running_dependents(self.name).into_iter().filter(|_| decision.act.stops());
        let leaving = dependents.filter(|name| {
            view.grant_at(name, Part::Main, host).is_some_and(|(id, its)| {
                let is_rebooked = view.moving.contains(id) && view.may_act_on(id, Some(host));
                its.stop.is_some() || is_rebooked || view.is_leaving(host)
            })
        });
        match leaving.cloned().collect::<Vec<_>>() {
            first if first.is_empty() => decision,
            first => wait(Reason::AwaitsDependents(first)),
        }
    }

    /// Stops an instance that is no longer wanted, after whatever depends on it.
    fn retire(&self, host: &HostName) -> Decision {
        let view = self.world.view;
        let ends = !self.wanted && !view.is_leaving(host);
        let dependents = if ends { view.running_dependents(self.name) } else { Default::default() };
        let is_frozen =
            |name| view.grants_of(name).any(|(id, grant)| !view.may_act_on(id, Some(&grant.host)));
        if let Some(frozen) = dependents.iter().find(|dependent| is_frozen(dependent)) {
            return wait(Reason::FrozenDependent((*frozen).clone()));
        } else if !dependents.is_empty() {
            return wait(Reason::AwaitsDependents(dependents.into_iter().cloned().collect()));
        }
        match self.spec {
            None => stop(host, "its service was deleted"),
            Some(_) if self.wanted => stop(host, "its service no longer needs this instance"),
            Some(spec) => stop(host, self.stopped(spec)),
        }
    }

    pub(super) fn stopped(&self, spec: &Service) -> Reason {
        match spec.supports().find(|after| self.world.view.unwanted.contains(*after)) {
            _ if spec.disabled => Reason::Disabled,
            _ if self.intent.unprovisioned => Reason::Unprovisioned,
            Some(after) if !self.intent.stopped => Reason::StoppedWith(after.clone()),
            _ => Reason::Stopped,
        }
    }

    /// How an instance fares that is to stay where it is.
    fn running(&self, id: &InstanceId, grant: &Grant) -> Decision {
        let (host, seen) = (&grant.host, self.world.seen(&grant.host, grant.epoch));
        let (phase, fault) =
            (seen.map(|seen| seen.phase), seen.and_then(|seen| seen.fault.clone()));
        let may_act = self.world.view.may_act_on(id, Some(host));
        if let Survey::Found(others) = self.survey(id) {
            return match phase {
                Some(Phase::Failing) if may_act => {
                    stop(host, "a copy that was started by hand takes its place")
                }
                _ => wait(Reason::Copies([host].into_iter().chain(others).cloned().collect())),
            };
        }
        let (held, ailing) =
            seen.map(|seen| (seen.held.clone(), seen.ailing.clone())).unwrap_or_default();
        wait(match (phase, fault) {
            (Some(Phase::Stopping), fault) => {
                let failed = seen.is_some_and(|seen| seen.ending == Some(Ending::Failed));
                let why = fault
                    .filter(|_| failed)
                    .map_or("its agent is ending it".into(), |fault| fault.to_string());
                Reason::Stopping(host.clone(), why)
            }
            (Some(Phase::Failing | Phase::Up), _) if !held.is_empty() => {
                Reason::Held(held.into_iter().collect())
            }
            (Some(Phase::Restarting), Some(fault)) => Reason::Restarting(host.clone(), fault),
            (Some(Phase::Failing), Some(fault))
                if may_act && seen.is_some_and(|it| it.exhausted) =>
            {
                self.exhausted(host, fault)
            }
            (Some(Phase::Failing), Some(fault)) => Reason::Failing(fault),
            (Some(Phase::Up), _) | (None, _)
                if self.world.state(host) == HostState::Silent && grant.up =>
            {
                Reason::HostSilent(host.clone())
            }
            (Some(Phase::Up), _) if let Some(primary) = self.world.unreached_primary(grant) => {
                Reason::Following(primary.clone())
            }
            (Some(Phase::Up), _)
                if let Some(doubt) = seen.and_then(|seen| seen.unchecked.clone()) =>
            {
                Reason::Unchecked(doubt)
            }
            (Some(Phase::Up), _) if !ailing.is_empty() => Reason::Ailing(ailing),
            (Some(Phase::Up), _) => Reason::Healthy,
            _ if id.part == Part::Primary => Reason::Errand(Action::Promote, host.clone()),
            _ => Reason::Starting(host.clone()),
        })
    }
}
