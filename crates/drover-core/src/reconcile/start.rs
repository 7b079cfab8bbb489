//! Decides about an instance that holds no grant: whether it starts, and where.
//!
//! Invariant: an exclusive instance is granted only when nothing else may hold its resources.

use drover_model::{
    Dependency, Epoch, HostName, HostState, InstanceId, Orchestrate, Part, Service, Topology,
};

use super::context::Situation;
use super::decide::{Act, Decision, decided, start, wait};
use super::ownership;
use super::probe::Survey;
use crate::protocol::{Doubt, Grant, Instance, Phase, Probe, Reason};
use crate::schedule::Lifted;

impl Situation<'_> {
    pub(super) fn ungranted(
        &self,
        id: &InstanceId,
        instance: &Instance,
        spec: &Service,
    ) -> Decision {
        let (world, view) = (self.world, self.world.view);
        if self.clashes(spec) {
            return wait(Reason::AwaitsLeaver(self.name.clone()));
        }
        let (may_act, is_told) = (view.may_act_on(id, None), self.commanded || instance.resume);
        let idle = match spec.orchestrate {
            _ if !self.wanted => Some(self.stopped(spec)),
            _ if !may_act => Some(Reason::Frozen),
            Orchestrate::No if !is_told => Some(Reason::Untold),
            Orchestrate::Start if !is_told => {
                instance.booking.as_ref().and_then(|host| self.stays_put(spec, host))
            }
            _ => None,
        };
        // Part of a service, or a probe that failed, is no sign that anybody wants it running.
        let is_watched = idle.is_some() && matches!(self.intent.probe, Probe::Watching(_));
        let awaits_command = matches!(idle, Some(Reason::Untold | Reason::NotPreferred(_)));
        let is_meant = |host| !(is_watched || awaits_command) || self.is_running_on(id, host);
        match (self.survey(id), idle.clone()) {
            (Survey::Found(hosts), _) if hosts.len() > 1 && hosts.iter().any(is_meant) => {
                return wait(Reason::Copies(hosts.clone()));
            }
            (Survey::Found(hosts), _)
                if may_act && world.state(&hosts[0]) == HostState::Up && is_meant(&hosts[0]) =>
            {
                if let Some(objection) = ownership::objection(world, spec, id, &hosts[0]) {
                    return wait(idle.unwrap_or(objection));
                }
                // Nor is it a reason to start what no host has room for.
                let is_doubtful = idle.is_none()
                    && instance.booking.is_none()
                    && !self.is_running_on(id, &hosts[0]);
                let refusal = is_doubtful
                    .then(|| self.place(id, instance, spec))
                    .filter(|it| it.reason != Reason::Placing);
                return refusal.unwrap_or_else(|| start(&hosts[0]));
            }
            (_, Some(reason)) => return wait(reason),
            (Survey::Found(hosts) | Survey::Due(hosts) | Survey::Pending(hosts), _) => {
                return wait(match hosts.iter().find(|host| world.hearing.lost.contains(*host)) {
                    Some(host) => Reason::NoProof { host: host.clone(), doubt: Doubt::Unprobed },
                    None => Reason::Probing(hosts.clone()),
                });
            }
            (Survey::Finished, _) => return wait(Reason::Placing),
            (Survey::Clear, _) => {}
        }
        match &instance.booking {
            Some(host)
                if world.room(spec).failed_requirement(host).is_some()
                    && self.can_move(id, spec)
                    && !self.holds_current_copy(id) =>
            {
                self.place(id, instance, spec)
            }
            Some(host) if world.keeps(id, spec, host) && world.may_start_on(spec, host) => self
                .hold_up(id, spec, host)
                .or_else(|| (self.vacant_starts() == 0).then_some(Reason::AwaitsTurn))
                .map_or_else(|| start(host), wait),
            Some(host) if spec.topology == Topology::Span => wait(self.kept_off(host)),
            Some(host) if world.room(spec).allows(host) && world.is_expected(host) => {
                wait(Reason::AwaitsHost(host.clone()))
            }
            Some(host)
                if (!self.may_fail_over() || self.holds_current_copy(id))
                    && world.keeps(id, spec, host) =>
            {
                wait(self.kept_off(host))
            }
            booking => {
                let next = self.place(id, instance, spec);
                let is_useless = |host| !world.keeps(id, spec, host);
                let is_alone = view.books.fleet.family_of(self.name).nth(1).is_none()
                    && view.books.home_of(id).is_none();
                match next.reason != Reason::Placing
                    && is_alone
                    && booking.as_ref().is_some_and(is_useless)
                {
                    true => Decision { act: Act::Unbook, ..next },
                    false => next,
                }
            }
        }
    }

    /// Whether a probe has found all of the instance there.
    pub(super) fn is_running_on(&self, id: &InstanceId, host: &HostName) -> bool {
        let (Probe::Running(first) | Probe::Watching(first)) = self.intent.probe else {
            return false;
        };
        self.world
            .seen(host, Epoch(first.0 + u64::from(id.number)))
            .is_some_and(|it| it.phase == Phase::Running)
    }

    /// Why `orchestrate: start` does not start it there.
    fn stays_put(&self, spec: &Service, host: &HostName) -> Option<Reason> {
        (!spec.prefers(host) && self.world.room(spec).allows(host))
            .then(|| Reason::NotPreferred(host.clone()))
    }

    /// Why an instance that goes nowhere else cannot start on its host.
    pub(super) fn kept_off(&self, host: &HostName) -> Reason {
        match self.intent.marks.get(host) {
            Some(mark) => Reason::FailedEverywhere(format!("on {host}, {}", mark.fault)),
            None if self.world.state(host) == HostState::Up
                && !self.world.view.is_leaving(host) =>
            {
                Reason::Frozen
            }
            None if self.spec.is_some_and(Service::is_exclusive) => {
                Reason::LeftBehind(host.clone())
            }
            None => Reason::HostAway(host.clone()),
        }
    }

    /// A service that turns exclusive, or stops being so, never overlaps its former self.
    pub(super) fn clashes(&self, spec: &Service) -> bool {
        *self.clashes.get_or_init(|| {
            let mut parts = self.world.view.every_part_of(self.name);
            parts.any(|(id, its)| {
                its.grant.as_ref().is_some_and(|grant| match id.part {
                    Part::Main => grant.is_exclusive() != spec.is_exclusive(),
                    Part::Primary => !self.is_promotable(),
                    Part::Standby => false,
                    Part::Errand => grant.is_exclusive(),
                })
            })
        })
    }

    /// How many more instances may start now.
    pub(super) fn vacant_starts(&self) -> usize {
        *self.vacant_starts.get_or_init(|| {
            let Some(spec) = self.spec else { return 0 };
            let batch = if self.awaits_first_provision(spec) { 1 } else { spec.start_batch() };
            let is_starting = |(_, grant): &(_, &Grant)| {
                let phase = self.world.seen(&grant.host, grant.epoch).map(|seen| seen.phase);
                let is_unrecorded = phase == Some(Phase::Up) && !grant.brief.provision.is_empty();
                (is_unrecorded || phase.is_none_or(|it| it == Phase::Starting))
                    && !self.world.hearing.lost.contains(&grant.host)
            };
            batch.saturating_sub(self.world.view.grants_of(self.name).filter(is_starting).count())
        })
    }

    /// What must happen before the instance can start on a host that takes it.
    pub(super) fn hold_up(
        &self,
        id: &InstanceId,
        spec: &Service,
        host: &HostName,
    ) -> Option<Reason> {
        let (world, view) = (self.world, self.world.view);
        let required = spec.placement.requires.iter();
        if let Some(stopped) =
            required.clone().chain(&spec.outlives).find(|other| view.unwanted.contains(*other))
        {
            return Some(Reason::RequiresStopped(stopped.clone()));
        }
        let after = spec
            .after
            .iter()
            .map(|it| Dependency { service: it.service.clone(), host: it.host_for(host).cloned() });
        let required =
            required.map(|it| Dependency { service: it.clone(), host: Some(host.clone()) });
        let down: Vec<_> = after.chain(required.clone()).filter(|it| !self.is_up(it)).collect();
        let is_empty = |it: &&Dependency| {
            view.specs.services.get(&it.service).is_some_and(|its| its.target() == 0)
        };
        if let Some(empty) = down.iter().find(is_empty) {
            Some(Reason::EmptyDependency(empty.service.clone()))
        } else if let Some(absent) =
            down.iter().find(|it| !required.clone().any(|own| own == **it) && self.is_elsewhere(it))
        {
            Some(Reason::AbsentDependency(absent.clone()))
        } else if !down.is_empty() {
            Some(Reason::AwaitsDependencies(down.into_iter().map(|it| it.service).collect()))
        } else if !self.is_standby_ready(spec, host) {
            Some(Reason::AwaitsStandby(host.clone()))
        } else if view.grant_at(self.name, Part::Errand, host).is_some() {
            Some(Reason::AwaitsTurn)
        } else {
            world.leaver_in_the_way(id, spec, host).cloned().map(Reason::AwaitsLeaver)
        }
    }

    fn is_up(&self, Dependency { service, host }: &Dependency) -> bool {
        let (world, view) = (self.world, self.world.view);
        let spec = view.specs.services.get(service).filter(|_| host.is_none());
        let needed = spec.map_or(1, Service::minimum) as usize;
        let grants = view
            .grants_of(service)
            .filter(|(_, grant)| host.iter().all(|host| grant.host == *host));
        // One that is about to move would be gone before its dependent is up.
        let stays = |id, grant: &Grant| {
            !(view.moving.contains(id) && view.may_act_on(id, Some(&grant.host)))
        };
        grants.filter(|(id, grant)| world.serves(grant) && stays(*id, grant)).take(needed).count()
            == needed
            && (spec.is_none_or(|it| it.topology != Topology::Promotable)
                || view.primary_of(service).is_some_and(|it| world.serves(it)))
    }

    /// Whether it names a host that its service has no room on.
    fn is_elsewhere(&self, Dependency { service, host }: &Dependency) -> bool {
        let view = self.world.view;
        host.as_ref().zip(view.specs.own_service(service)).is_some_and(|(host, spec)| {
            match spec.topology {
                Topology::Span => !self.world.room(spec).allows(host),
                _ => {
                    let booked: Vec<_> = view
                        .instances_of(service)
                        .filter_map(|(_, its)| its.booking.as_ref())
                        .collect();
                    booked.len() >= spec.target() as usize && !booked.contains(&host)
                }
            }
        })
    }

    /// Whether a search is worth asking for. Only the search can tell for certain.
    pub(super) fn may_find_host(&self, id: &InstanceId, spec: &Service) -> bool {
        !self.holds_current_copy(id)
            && self
                .world
                .room(spec)
                .without(Lifted::Yielding(id.number))
                .vacancies()
                .next()
                .is_some()
    }

    /// Seeks another host for an instance that stays as it is until one is found.
    pub(super) fn replace(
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
        // A host that missed its last copy is why it cannot go on. Else its own failure is.
        let marks = self.intent.marks.iter();
        let telling = marks.max_by_key(|(host, mark)| {
            let is_own = instance.booking.as_ref() == Some(host);
            (mark.missed_copy_of.as_ref() == Some(id), is_own, mark.epoch)
        });
        wait(match telling {
            Some((host, mark)) if mark.missed_copy_of.is_some() => {
                Reason::NoCopyThere(host.clone(), mark.fault.failure.summary.clone())
            }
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
