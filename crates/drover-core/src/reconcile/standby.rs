//! Keeps a service's standby resources up on every host that could run it.
//!
//! Invariant: on a host they start before the service's other resources, and stop after them.

use drover_model::{HostName, InstanceId, Part, Service};

use super::context::Situation;
use super::decide::{Decision, start, stop, wait};
use crate::protocol::{Grant, Instance, Reason};

impl Situation<'_> {
    pub(crate) fn has_standby(&self) -> bool {
        self.spec.is_some_and(|spec| spec.every_resource().any(|(.., it)| it.standby))
    }

    pub(super) fn has_standby_on(&self, host: &HostName) -> bool {
        let (world, actor) = (self.world, self.name.instance(0).with(Part::Standby, 0));
        let spec = self.spec.filter(|_| self.has_standby());
        spec.is_some_and(|spec| !world.resources(&world.view.specs, spec, &actor, host).is_empty())
    }

    pub(crate) fn wants_standby(&self) -> bool {
        self.spec.is_some_and(|spec| {
            !(spec.disabled || self.intent.shutdown || self.intent.unprovisioned)
        })
    }

    pub(super) fn is_standby_ready(&self, spec: &Service, host: &HostName) -> bool {
        match self.world.view.grant_at(self.name, Part::Standby, host) {
            Some((id, grant)) => {
                // While another instance keeps them as they are, a failover must not wait for its turn.
                let is_kept = || {
                    self.world
                        .view
                        .grants_of(self.name)
                        .any(|(_, it)| it.host == *host && it.stop.is_none() && !it.restart)
                };
                self.world.serves(grant) && (!self.world.is_outdated(spec, id, grant) || is_kept())
            }
            None => !self.has_standby_on(host),
        }
    }

    /// Whether an instance could start at once on some host that has none.
    pub(crate) fn has_standby_elsewhere(&self, spec: &Service) -> bool {
        let (world, view) = (self.world, self.world.view);
        view.hosts().any(|(host, _)| {
            world.room(spec).allows(host)
                && view.grant_at(self.name, Part::Main, host).is_none()
                && self.is_standby_ready(spec, host)
        })
    }

    pub(super) fn start_standby(
        &self,
        id: &InstanceId,
        instance: &Instance,
        spec: &Service,
    ) -> Decision {
        let view = self.world.view;
        let is_standby =
            |name: &_| spec.every_resource().any(|(.., it)| it.standby && it.name == *name);
        match instance.booking.as_ref().filter(|_| self.wants_standby()) {
            None => wait(Reason::Stopped),
            Some(_) if !view.may_act_on(id, None) => wait(Reason::Frozen),
            // Its former spec may have counted them among its other resources.
            Some(host)
                if view.grant_at(self.name, Part::Main, host).is_some_and(|(_, it)| {
                    it.terms.resources.iter().any(|its| is_standby(&its.name))
                }) =>
            {
                wait(Reason::AwaitsLeaver(self.name.clone()))
            }
            Some(host) if view.grant_at(self.name, Part::Errand, host).is_some() => {
                wait(Reason::AwaitsTurn)
            }
            Some(host) if self.world.may_start_on(spec, host) => start(host),
            Some(host) => wait(match self.kept_off(host) {
                Reason::LeftBehind(host) => Reason::HostAway(host),
                reason => reason,
            }),
        }
    }

    /// Whether a command has stopped some of them on a host that the service has since been given.
    fn is_held_in_the_way(&self, grant: &Grant) -> bool {
        let mut booked = self
            .world
            .view
            .instances_of(self.name)
            .filter(|(_, its)| its.booking.as_ref() == Some(&grant.host));
        self.world.seen(&grant.host, grant.epoch).is_some_and(|seen| !seen.held.is_empty())
            && booked.any(|(id, its)| {
                matches!(self.decide_alone(id, its).reason, Reason::AwaitsStandby(_))
            })
    }

    pub(super) fn end_standby(
        &self,
        id: &InstanceId,
        grant: &Grant,
        spec: Option<&Service>,
    ) -> Option<Decision> {
        let (view, host) = (self.world.view, &grant.host);
        let why = match spec.filter(|_| self.wants_standby()) {
            None => "its service no longer needs them there",
            Some(_) if view.is_leaving(host) => view.departure(host),
            Some(spec) if self.world.is_outdated(spec, id, grant) => "its resources have changed",
            Some(_) if self.is_held_in_the_way(grant) => {
                "the service is to start there, and needs all of them"
            }
            Some(_) => return None,
        };
        let is_in_use = [Part::Main, Part::Primary]
            .into_iter()
            .any(|part| view.grant_at(self.name, part, host).is_some());
        (!is_in_use).then(|| stop(host, why))
    }
}
