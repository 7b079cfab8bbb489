//! Decides the next step for each instance of a service.
//!
//! Invariant: an exclusive instance is granted only when no grant of its service exists, and its
//! grant is released only on proof. Silence proves nothing: a cut-off host may still be writing.
//!
//! Nothing is changed here. The leader carries out the act; `status` and `why` print the reason.

use std::collections::BTreeMap;

use drover_model::{
    FenceMethod, HostName, HostState, InstanceId, Service, ServiceName, StopFailure, Takeover,
    Topology,
};

use super::reason::{Doubt, Proof, Reason};
use super::survey::Survey;
use super::world::World;
use crate::placement::Lifted;
use crate::record::{Grant, Instance, Intent, OffProof};
use crate::{Ending, Observation, Phase};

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
    Release,
    /// Switch the grant's host off.
    Fence,
    Remove,
}

pub struct Decision {
    pub act: Act,
    pub reason: Reason,
}

fn decided(act: Act, reason: Reason) -> Decision {
    Decision { act, reason }
}

fn wait(reason: Reason) -> Decision {
    decided(Act::Wait, reason)
}

static UNPLACED: Instance = Instance { booking: None, grant: None, told: None, refused: None };

/// One service, as all of its instances' decisions see it.
pub struct Situation<'a> {
    world: World<'a>,
    pub name: &'a ServiceName,
    pub spec: Option<&'a Service>,
    pub intent: &'a Intent,
    pub wanted: bool,
    pub may_act: bool,
    pub survey: Survey,
}

impl<'a> Situation<'a> {
    pub fn of(world: World<'a>, name: &'a ServiceName) -> Self {
        let (view, spec) = (world.view, world.view.specs.own_service(name));
        let wanted = spec.is_some() && !view.unwanted.contains(name);
        let survey = spec.map_or(Survey::Clear, |spec| Survey::of(world, spec));
        Self {
            world,
            name,
            spec,
            intent: view.intent(name),
            wanted,
            may_act: view.may_act(name),
            survey,
        }
    }

    /// Every instance that is stored or should be.
    pub fn instances(&self) -> BTreeMap<InstanceId, &'a Instance> {
        let count =
            self.spec.filter(|spec| spec.topology != Topology::Span).map_or(0, Service::target);
        let due = (0..count).map(|number| (self.name.instance(number), &UNPLACED));
        due.chain(
            self.world.view.instances_of(self.name).map(|(id, instance)| (id.clone(), instance)),
        )
        .collect()
    }

    /// The spec, unless it has no place for this instance any more.
    pub fn spec_for(&self, id: &InstanceId, instance: &Instance) -> Option<&'a Service> {
        self.spec.filter(|spec| match (spec.topology, &instance.booking) {
            (Topology::Span, Some(host)) => {
                let mut here = self.world.view.instances_on(host);
                let first = here.find(|(other, its)| {
                    other.service == id.service && its.booking == instance.booking
                });
                self.world.room(spec).allows(host) && first.is_some_and(|(first, _)| first == id)
            }
            (Topology::Span, None) => false,
            _ => !spec.is_surplus(id.number),
        })
    }

    pub fn decide(&self, id: &InstanceId, instance: &Instance) -> Decision {
        let spec = self.spec_for(id, instance);
        let Some(grant) = &instance.grant else {
            return spec.map_or(decided(Act::Remove, Reason::Stopped), |spec| {
                self.ungranted(id, instance, spec)
            });
        };
        let seen = self.world.seen(&grant.host, grant.epoch);
        if let Some(proof) = self.proof(grant, seen) {
            return decided(Act::Release, Reason::Released(grant.host.clone(), proof));
        }
        let lost = self.world.hearing.lost.contains(&grant.host);
        match seen.filter(|seen| seen.phase == Phase::Stuck).and_then(|seen| seen.fault.clone()) {
            _ if lost && grant.is_exclusive() => self.lost_exclusive(grant),
            _ if lost => self.lost_replica(id, instance, grant, spec),
            Some(fault) => {
                let fences = self.may_act
                    && self.spec.is_some_and(|spec| spec.stop_failure == StopFailure::Fence);
                match fences && !self.world.power_methods(&grant.host).is_empty() {
                    true => self.fence(grant),
                    false => wait(Reason::Stuck(grant.host.clone(), fault)),
                }
            }
            None if !self.world.hearing.connected
                && self.world.state(&grant.host) == HostState::Silent =>
            {
                wait(Reason::NoQuorum(grant.host.clone()))
            }
            None if self.world.state(&grant.host) == HostState::Fencing => {
                wait(Reason::Fencing(grant.host.clone()))
            }
            None => self.granted(id, instance, grant, spec),
        }
    }

    fn proof(&self, grant: &Grant, seen: Option<&Observation>) -> Option<Proof> {
        if let Some(seen) = seen.filter(|seen| seen.phase == Phase::Stopped) {
            return Some(match (seen.ending, &seen.fault) {
                (Some(Ending::Rebooted), _) => Proof::Rebooted,
                (Some(Ending::LeaseLapsed), _) => Proof::StoppedByLease,
                (Some(Ending::Operator), _) => Proof::StoppedLocally,
                (Some(Ending::Failed), Some(fault)) => Proof::GaveUp(fault.clone()),
                _ => Proof::Reported,
            });
        }
        let fence =
            self.world.view.fences.get(&grant.host).filter(|fence| grant.epoch <= fence.through);
        match fence.and_then(|fence| fence.proof.as_ref()) {
            Some(OffProof::Power { agents, .. }) => Some(Proof::Power(agents.clone())),
            Some(OffProof::Operator { who }) => Some(Proof::Operator(who.clone())),
            None if self.world.lease_proof_at(grant)? > self.world.now => None,
            None if grant.terms.takeover == Some(Takeover::Lease) => Some(Proof::Lease),
            None => Some(Proof::Watchdog),
        }
    }

    fn lost_exclusive(&self, grant: &Grant) -> Decision {
        let host = &grant.host;
        let blocked = |doubt| wait(Reason::NoProof { host: host.clone(), doubt });
        if !self.may_act {
            return blocked(Doubt::Frozen);
        } else if self.world.hearing.held.contains(host) {
            return blocked(Doubt::Held);
        }
        let Some(lease) = grant.lease() else { return self.fence(grant) };
        let awaits_lease = Reason::AwaitsLease(host.clone(), lease.watchdog.is_some());
        let power_first =
            !matches!(self.world.fence_methods(host).first(), Some(FenceMethod::Watchdog { .. }));
        match self.fence(grant) {
            _ if lease.watchdog.is_none() || !power_first => wait(awaits_lease),
            Decision { act, reason: Reason::NoProof { .. } } => decided(act, awaits_lease),
            fencing => fencing,
        }
    }

    fn fence(&self, grant: &Grant) -> Decision {
        let (host, methods) = (&grant.host, self.world.power_methods(&grant.host).len());
        let no_proof = |doubt| Reason::NoProof { host: host.clone(), doubt };
        let all_failed =
            self.world.view.fences.get(host).filter(|fence| fence.failures as usize >= methods);
        match all_failed.and_then(|fence| fence.last_failure.as_ref()) {
            _ if methods == 0 && self.world.view.head.leases_suspended => {
                wait(no_proof(Doubt::Suspended))
            }
            _ if methods == 0 => wait(no_proof(Doubt::NoDevice)),
            _ if !self.world.can_spare(host) => wait(no_proof(Doubt::Quorum)),
            Some(failure) => {
                decided(Act::Fence, no_proof(Doubt::FenceFailing(failure.summary.clone())))
            }
            None => decided(Act::Fence, Reason::Fencing(host.clone())),
        }
    }

    /// The grant stays until a replacement has room, so a host that returns sooner keeps its copy.
    fn lost_replica(
        &self,
        id: &InstanceId,
        instance: &Instance,
        grant: &Grant,
        spec: Option<&Service>,
    ) -> Decision {
        let away = wait(Reason::HostAway(grant.host.clone()));
        let staying =
            self.wanted && grant.stop.is_none() && instance.booking.as_ref() == Some(&grant.host);
        match spec.filter(|_| staying) {
            _ if !self.may_act || self.world.hearing.held.contains(&grant.host) => away,
            None => decided(Act::Release, Reason::Released(grant.host.clone(), Proof::NotNeeded)),
            Some(spec) if spec.topology == Topology::Span => away,
            Some(spec) => self.replace(id, instance, spec, away.reason),
        }
    }

    fn granted(
        &self,
        id: &InstanceId,
        instance: &Instance,
        grant: &Grant,
        spec: Option<&Service>,
    ) -> Decision {
        let (host, seen) = (&grant.host, self.world.seen(&grant.host, grant.epoch));
        let stop = |why: &str| decided(Act::Stop, Reason::Stopping(host.clone(), why.to_owned()));
        let (phase, fault) =
            (seen.map(|seen| seen.phase), seen.and_then(|seen| seen.fault.clone()));
        if let (Some(Phase::Unrecorded), Some(fault)) = (phase, &fault) {
            return wait(Reason::Stuck(host.clone(), fault.clone()));
        } else if let Some(why) = &grant.stop {
            return wait(Reason::Stopping(host.clone(), why.clone()));
        }
        if self.may_act {
            let Some(spec) = spec.filter(|_| self.wanted) else { return self.retire(host) };
            match &instance.booking {
                Some(next) if next != host => return stop(&format!("it is moving to {next}")),
                None => return stop("it is evicted for a service of a higher priority"),
                _ if grant.terms.restarts_for(&self.world.terms(
                    &self.world.view.specs,
                    spec,
                    host,
                )) =>
                {
                    return Decision { act: Act::Replace, ..stop("its resources have changed") };
                }
                _ if !self.world.keeps(id, spec, host) => {
                    return self.replace(id, instance, spec, Reason::Misplaced(host.clone()));
                }
                _ => {}
            }
        }
        if let Survey::Found(others) = &self.survey {
            return match phase {
                Some(Phase::Failing) if self.may_act => {
                    stop("a copy that was started by hand takes its place")
                }
                _ => wait(Reason::Copies([host].into_iter().chain(others).cloned().collect())),
            };
        }
        wait(match (phase, fault) {
            (Some(Phase::Stopping), fault) => {
                let failed = seen.is_some_and(|seen| seen.ending == Some(Ending::Failed));
                let why = fault
                    .filter(|_| failed)
                    .map_or("its agent is ending it".into(), |fault| fault.to_string());
                Reason::Stopping(host.clone(), why)
            }
            (Some(Phase::Restarting), Some(fault)) => Reason::Restarting(host.clone(), fault),
            (Some(Phase::Failing), Some(fault)) => Reason::Failing(fault),
            (Some(Phase::Up), _) | (None, _)
                if self.world.state(host) == HostState::Silent && grant.up =>
            {
                Reason::HostSilent(host.clone())
            }
            (Some(Phase::Up), _) => Reason::Healthy,
            _ => Reason::Starting(host.clone()),
        })
    }

    /// Stops an instance that is no longer wanted, after whatever depends on it.
    fn retire(&self, host: &HostName) -> Decision {
        let view = self.world.view;
        let dependents =
            if self.wanted { Default::default() } else { view.running_dependents(self.name) };
        if let Some(frozen) = dependents.iter().find(|dependent| !view.may_act(dependent)) {
            return wait(Reason::FrozenDependent((*frozen).clone()));
        } else if !dependents.is_empty() {
            return wait(Reason::AwaitsDependents(dependents.into_iter().cloned().collect()));
        }
        let why = match self.spec {
            None => "its service was deleted".to_owned(),
            Some(_) if self.wanted => "its service no longer needs this instance".to_owned(),
            Some(spec) => self.stopped(spec).to_string(),
        };
        decided(Act::Stop, Reason::Stopping(host.clone(), why))
    }

    fn stopped(&self, spec: &Service) -> Reason {
        match spec.parents().find(|after| self.world.view.unwanted.contains(*after)) {
            Some(after) if !self.intent.stopped => Reason::StoppedWith(after.clone()),
            _ => Reason::Stopped,
        }
    }

    fn ungranted(&self, id: &InstanceId, instance: &Instance, spec: &Service) -> Decision {
        let (view, room) = (self.world.view, self.world.room(spec));
        // A service that turns exclusive, or stops being so, never overlaps its former self.
        let clash = |(_, grant): (_, &Grant)| spec.is_exclusive() || grant.is_exclusive();
        if view.grants_of(self.name).take(2).any(clash) {
            return wait(Reason::AwaitsLeaver(self.name.clone()));
        }
        match &self.survey {
            Survey::Found(hosts) if hosts.len() > 1 => return wait(Reason::Copies(hosts.clone())),
            Survey::Found(hosts)
                if self.may_act && self.world.state(&hosts[0]) == HostState::Up =>
            {
                return decided(Act::Grant(hosts[0].clone()), Reason::Starting(hosts[0].clone()));
            }
            _ if !self.wanted => return wait(self.stopped(spec)),
            _ if !self.may_act => return wait(Reason::Frozen),
            Survey::Found(hosts) | Survey::Due(hosts) | Survey::Pending(hosts) => {
                return wait(
                    match hosts.iter().find(|host| self.world.hearing.lost.contains(*host)) {
                        Some(host) => {
                            Reason::NoProof { host: host.clone(), doubt: Doubt::Unprobed }
                        }
                        None => Reason::Probing(hosts.clone()),
                    },
                );
            }
            Survey::Finished => return wait(Reason::Placing),
            Survey::Clear => {}
        }
        let host = match &instance.booking {
            Some(host) if self.world.keeps(id, spec, host) && room.can_start(host) => host,
            Some(host) if spec.topology == Topology::Span => {
                return wait(match self.intent.marks.get(host) {
                    Some(mark) => Reason::FailedEverywhere(format!("on {host}, {}", mark.fault)),
                    None => Reason::HostAway(host.clone()),
                });
            }
            Some(host) if room.allows(host) && self.world.is_expected(host) => {
                return wait(Reason::AwaitsHost(host.clone()));
            }
            booking => {
                let next = self.place(id, instance, spec);
                let is_useless = |host| !self.world.keeps(id, spec, host);
                let is_alone = view.books.fleet.family_of(self.name).nth(1).is_none();
                return match next.reason != Reason::Placing
                    && is_alone
                    && booking.as_ref().is_some_and(is_useless)
                {
                    true => Decision { act: Act::Unbook, ..next },
                    false => next,
                };
            }
        };
        let required = spec.placement.requires.iter();
        if let Some(stopped) = required.clone().find(|other| view.unwanted.contains(*other)) {
            return wait(Reason::RequiresStopped(stopped.clone()));
        }
        let down = spec.parents().filter(|after| !self.is_up(after, None));
        let down: Vec<_> =
            down.chain(required.filter(|other| !self.is_up(other, Some(host)))).cloned().collect();
        let empty = |after: &&ServiceName| {
            view.specs.services.get(*after).is_some_and(|its| its.target() == 0)
        };
        if let Some(after) = down.iter().find(empty) {
            wait(Reason::EmptyDependency(after.clone()))
        } else if !down.is_empty() {
            wait(Reason::AwaitsDependencies(down))
        } else if let Some(leaver) = self.world.leaver_in_the_way(id, spec, host) {
            wait(Reason::AwaitsLeaver(leaver.clone()))
        } else {
            decided(Act::Grant(host.clone()), Reason::Starting(host.clone()))
        }
    }

    fn is_up(&self, service: &ServiceName, on: Option<&HostName>) -> bool {
        let view = self.world.view;
        let serves = |grant: &Grant| {
            let seen = self
                .world
                .seen(&grant.host, grant.epoch)
                .filter(|_| self.world.hearing.hears(&grant.host, self.world.now));
            grant.up && grant.stop.is_none() && seen.is_some_and(|seen| seen.phase == Phase::Up)
        };
        let needed =
            view.specs.services.get(service).filter(|_| on.is_none()).map_or(1, Service::minimum)
                as usize;
        let grants =
            view.grants_of(service).filter(|(_, grant)| on.is_none_or(|host| grant.host == *host));
        grants.filter(|(_, grant)| serves(grant)).take(needed).count() == needed
    }

    /// Whether a search is worth asking for. Only the search can tell for certain.
    fn may_find_host(&self, id: &InstanceId, spec: &Service) -> bool {
        self.world.room(spec).without(Lifted::Yielding(id.number)).vacancies().next().is_some()
    }

    /// Seeks another host for an instance that stays as it is until one is found.
    fn replace(
        &self,
        id: &InstanceId,
        instance: &Instance,
        spec: &Service,
        meanwhile: Reason,
    ) -> Decision {
        match self.may_find_host(id, spec) {
            true if instance.refused.is_none() => decided(Act::Place, Reason::Placing),
            true => decided(Act::Place, meanwhile),
            false => wait(meanwhile),
        }
    }

    fn place(&self, id: &InstanceId, instance: &Instance, spec: &Service) -> Decision {
        if self.may_find_host(id, spec) {
            let (view, fleet) = (self.world.view, &self.world.view.books.fleet);
            let has_failed =
                fleet.family_of(self.name).any(|name| !view.intent(name).marks.is_empty());
            let refusal = if has_failed { Reason::FailedEverywhere } else { Reason::NoHost };
            return decided(Act::Place, instance.refused.clone().map_or(Reason::Placing, refusal));
        }
        wait(match self.intent.marks.iter().max_by_key(|(_, mark)| mark.epoch) {
            Some((host, mark)) => Reason::FailedEverywhere(format!(
                "on {host}, {}; no other host can take it",
                mark.fault
            )),
            None => {
                Reason::NoHost(self.world.room(spec).without(Lifted::Instance(id.number)).explain())
            }
        })
    }
}
