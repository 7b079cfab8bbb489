//! Keeps a service's standby resources up on every host that could run it.
//!
//! Invariant: on a host they start before the service's other resources, and stop after them.

use drover_model::{HostName, InstanceId, Part, Service};

use super::context::Situation;
use super::decide;
use super::decide::{Decision, start, stop, wait};
use super::start;
use crate::protocol::{Grant, Instance, Reason};

pub(crate) fn has_standby(situation: &Situation<'_>) -> bool {
    situation.spec.is_some_and(|spec| spec.every_resource().any(|(.., it)| it.standby))
}

pub(super) fn has_standby_on(situation: &Situation<'_>, host: &HostName) -> bool {
    let (world, actor) = (situation.world, situation.name.instance(0).with(Part::Standby, 0));
    let spec = situation.spec.filter(|_| has_standby(situation));
    spec.is_some_and(|spec| !world.resources(&world.view.specs, spec, &actor, host).is_empty())
}

pub(crate) fn wants_standby(situation: &Situation<'_>) -> bool {
    situation.spec.is_some_and(|spec| {
        !(spec.disabled || situation.intent.shutdown || situation.intent.unprovisioned)
    })
}

pub(super) fn is_standby_ready(situation: &Situation<'_>, spec: &Service, host: &HostName) -> bool {
    match situation.world.view.grant_at(situation.name, Part::Standby, host) {
        Some((id, grant)) => {
            // While another instance keeps them as they are, a failover must not wait for its turn.
            let is_kept = || {
                situation
                    .world
                    .view
                    .grants_of(situation.name)
                    .any(|(_, it)| it.host == *host && it.stop.is_none() && !it.restart)
            };
            situation.world.serves(grant)
                && (!situation.world.is_outdated(spec, id, grant) || is_kept())
        }
        None => !has_standby_on(situation, host),
    }
}

/// Whether an instance could start at once on some host that has none.
pub(crate) fn has_standby_elsewhere(situation: &Situation<'_>, spec: &Service) -> bool {
    let (world, view) = (situation.world, situation.world.view);
    view.hosts().any(|(host, _)| {
        world.room(spec).allows(host)
            && view.grant_at(situation.name, Part::Main, host).is_none()
            && is_standby_ready(situation, spec, host)
    })
}

pub(super) fn start_standby(
    situation: &Situation<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
) -> Decision {
    let view = situation.world.view;
    let is_standby =
        |name: &_| spec.every_resource().any(|(.., it)| it.standby && it.name == *name);
    match instance.booking.as_ref().filter(|_| wants_standby(situation)) {
        None => wait(Reason::Stopped),
        Some(_) if !view.may_act_on(id, None) => wait(Reason::Frozen),
        // Its former spec may have counted them among its other resources.
        Some(host)
            if view.grant_at(situation.name, Part::Main, host).is_some_and(|(_, it)| {
                it.terms.resources.iter().any(|its| is_standby(&its.name))
            }) =>
        {
            wait(Reason::AwaitsLeaver(situation.name.clone()))
        }
        Some(host) if view.grant_at(situation.name, Part::Errand, host).is_some() => {
            wait(Reason::AwaitsTurn)
        }
        Some(host) if situation.world.may_start_on(spec, host) => start(host),
        Some(host) => wait(match start::kept_off(situation, host) {
            Reason::LeftBehind(host) => Reason::HostAway(host),
            reason => reason,
        }),
    }
}

/// Whether a command has stopped some of them on a host that the service has since been given.
fn is_held_in_the_way(situation: &Situation<'_>, grant: &Grant) -> bool {
    let mut booked = situation
        .world
        .view
        .instances_of(situation.name)
        .filter(|(_, its)| its.booking.as_ref() == Some(&grant.host));
    situation.world.seen(&grant.host, grant.epoch).is_some_and(|seen| !seen.held.is_empty())
        && booked.any(|(id, its)| {
            matches!(decide::decide_alone(situation, id, its).reason, Reason::AwaitsStandby(_))
        })
}

pub(super) fn end_standby(
    situation: &Situation<'_>,
    id: &InstanceId,
    grant: &Grant,
    spec: Option<&Service>,
) -> Option<Decision> {
    let (view, host) = (situation.world.view, &grant.host);
    let why = match spec.filter(|_| wants_standby(situation)) {
        None => "its service no longer needs them there",
        Some(_) if view.is_leaving(host) => view.departure(host),
        Some(spec) if situation.world.is_outdated(spec, id, grant) => "its resources have changed",
        Some(_) if is_held_in_the_way(situation, grant) => {
            "the service is to start there, and needs all of them"
        }
        Some(_) => return None,
    };
    let is_in_use = [Part::Main, Part::Primary]
        .into_iter()
        .any(|part| view.grant_at(situation.name, part, host).is_some());
    (!is_in_use).then(|| stop(host, why))
}
