//! Decides about an instance that holds no grant: whether it starts, and where.
//!
//! Invariant: an exclusive instance is granted only when nothing else may hold its resources.

use drover_model::{
    Dependency, Epoch, HostName, HostState, InstanceId, Orchestrate, Part, Service, Topology,
};

use super::context::Situation;
use super::decide;
use super::decide::{Act, Decision, decided, start, wait};
use super::ownership;
use super::primary;
use super::probe::Survey;
use super::provision;
use super::standby;
use crate::protocol::{Doubt, Grant, Instance, Phase, Probe, Reason};
use crate::schedule::Lifted;

pub(super) fn ungranted(
    situation: &Situation<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
) -> Decision {
    let (world, view) = (situation.world, situation.world.view);
    if clashes(situation, spec) {
        return wait(Reason::AwaitsLeaver(situation.name.clone()));
    }
    let (may_act, is_told) = (view.may_act_on(id, None), situation.commanded || instance.resume);
    let idle = match spec.orchestrate {
        _ if !situation.wanted => Some(decide::stopped(situation, spec)),
        _ if !may_act => Some(Reason::Frozen),
        Orchestrate::No if !is_told => Some(Reason::Untold),
        Orchestrate::Start if !is_told => {
            instance.booking.as_ref().and_then(|host| stays_put(situation, spec, host))
        }
        _ => None,
    };
    // Part of a service, or a probe that failed, is no sign that anybody wants it running.
    let is_watched = idle.is_some() && matches!(situation.intent.probe, Probe::Watching(_));
    let awaits_command = matches!(idle, Some(Reason::Untold | Reason::NotPreferred(_)));
    let is_meant = |host| !(is_watched || awaits_command) || is_running_on(situation, id, host);
    match (situation.survey(id), idle.clone()) {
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
                && !is_running_on(situation, id, &hosts[0]);
            let refusal = is_doubtful
                .then(|| place(situation, id, instance, spec))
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
                && decide::can_move(situation, id, spec)
                && !primary::holds_current_copy(situation, id) =>
        {
            place(situation, id, instance, spec)
        }
        Some(host) if world.keeps(id, spec, host) && world.may_start_on(spec, host) => {
            hold_up(situation, id, spec, host)
                .or_else(|| (vacant_starts(situation) == 0).then_some(Reason::AwaitsTurn))
                .map_or_else(|| start(host), wait)
        }
        Some(host) if spec.topology == Topology::Span => wait(kept_off(situation, host)),
        Some(host) if world.room(spec).allows(host) && world.is_expected(host) => {
            wait(Reason::AwaitsHost(host.clone()))
        }
        Some(host)
            if (!situation.may_fail_over() || primary::holds_current_copy(situation, id))
                && world.keeps(id, spec, host) =>
        {
            wait(kept_off(situation, host))
        }
        booking => {
            let next = place(situation, id, instance, spec);
            let is_useless = |host| !world.keeps(id, spec, host);
            let is_alone = view.books.fleet.family_of(situation.name).nth(1).is_none()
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
pub(super) fn is_running_on(situation: &Situation<'_>, id: &InstanceId, host: &HostName) -> bool {
    let (Probe::Running(first) | Probe::Watching(first)) = situation.intent.probe else {
        return false;
    };
    situation
        .world
        .seen(host, Epoch(first.0 + u64::from(id.number)))
        .is_some_and(|it| it.phase == Phase::Running)
}

/// Why `orchestrate: start` does not start it there.
fn stays_put(situation: &Situation<'_>, spec: &Service, host: &HostName) -> Option<Reason> {
    (!spec.prefers(host) && situation.world.room(spec).allows(host))
        .then(|| Reason::NotPreferred(host.clone()))
}

/// Why an instance that goes nowhere else cannot start on its host.
pub(super) fn kept_off(situation: &Situation<'_>, host: &HostName) -> Reason {
    match situation.intent.marks.get(host) {
        Some(mark) => Reason::FailedEverywhere(format!("on {host}, {}", mark.fault)),
        None if situation.world.state(host) == HostState::Up
            && !situation.world.view.is_leaving(host) =>
        {
            Reason::Frozen
        }
        None if situation.spec.is_some_and(Service::is_exclusive) => {
            Reason::LeftBehind(host.clone())
        }
        None => Reason::HostAway(host.clone()),
    }
}

/// A service that turns exclusive, or stops being so, never overlaps its former self.
pub(super) fn clashes(situation: &Situation<'_>, spec: &Service) -> bool {
    *situation.clashes.get_or_init(|| {
        let mut parts = situation.world.view.every_part_of(situation.name);
        parts.any(|(id, its)| {
            its.grant.as_ref().is_some_and(|grant| match id.part {
                Part::Main => grant.is_exclusive() != spec.is_exclusive(),
                Part::Primary => !situation.is_promotable(),
                Part::Standby => false,
                Part::Errand => grant.is_exclusive(),
            })
        })
    })
}

/// How many more instances may start now.
pub(super) fn vacant_starts(situation: &Situation<'_>) -> usize {
    *situation.vacant_starts.get_or_init(|| {
        let Some(spec) = situation.spec else { return 0 };
        let batch =
            if provision::awaits_first_provision(situation, spec) { 1 } else { spec.start_batch() };
        let is_starting = |(_, grant): &(_, &Grant)| {
            let phase = situation.world.seen(&grant.host, grant.epoch).map(|seen| seen.phase);
            let is_unrecorded = phase == Some(Phase::Up) && !grant.brief.provision.is_empty();
            (is_unrecorded || phase.is_none_or(|it| it == Phase::Starting))
                && !situation.world.hearing.lost.contains(&grant.host)
        };
        batch.saturating_sub(
            situation.world.view.grants_of(situation.name).filter(is_starting).count(),
        )
    })
}

/// What must happen before the instance can start on a host that takes it.
pub(super) fn hold_up(
    situation: &Situation<'_>,
    id: &InstanceId,
    spec: &Service,
    host: &HostName,
) -> Option<Reason> {
    let (world, view) = (situation.world, situation.world.view);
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
    let required = required.map(|it| Dependency { service: it.clone(), host: Some(host.clone()) });
    let down: Vec<_> = after.chain(required.clone()).filter(|it| !is_up(situation, it)).collect();
    let is_empty = |it: &&Dependency| {
        view.specs.services.get(&it.service).is_some_and(|its| its.target() == 0)
    };
    if let Some(empty) = down.iter().find(is_empty) {
        Some(Reason::EmptyDependency(empty.service.clone()))
    } else if let Some(absent) = down
        .iter()
        .find(|it| !required.clone().any(|own| own == **it) && is_elsewhere(situation, it))
    {
        Some(Reason::AbsentDependency(absent.clone()))
    } else if !down.is_empty() {
        Some(Reason::AwaitsDependencies(down.into_iter().map(|it| it.service).collect()))
    } else if !standby::is_standby_ready(situation, spec, host) {
        Some(Reason::AwaitsStandby(host.clone()))
    } else if view.grant_at(situation.name, Part::Errand, host).is_some() {
        Some(Reason::AwaitsTurn)
    } else {
        world.leaver_in_the_way(id, spec, host).cloned().map(Reason::AwaitsLeaver)
    }
}

fn is_up(situation: &Situation<'_>, Dependency { service, host }: &Dependency) -> bool {
    let (world, view) = (situation.world, situation.world.view);
    let spec = view.specs.services.get(service).filter(|_| host.is_none());
    let needed = spec.map_or(1, Service::minimum) as usize;
    let grants =
        view.grants_of(service).filter(|(_, grant)| host.iter().all(|host| grant.host == *host));
    // One that is about to move would be gone before its dependent is up.
    let stays =
        |id, grant: &Grant| !(view.moving.contains(id) && view.may_act_on(id, Some(&grant.host)));
    grants.filter(|(id, grant)| world.serves(grant) && stays(*id, grant)).take(needed).count()
        == needed
        && (spec.is_none_or(|it| it.topology != Topology::Promotable)
            || view.primary_of(service).is_some_and(|it| world.serves(it)))
}

/// Whether it names a host that its service has no room on.
fn is_elsewhere(situation: &Situation<'_>, Dependency { service, host }: &Dependency) -> bool {
    let view = situation.world.view;
    host.as_ref().zip(view.specs.own_service(service)).is_some_and(|(host, spec)| {
        match spec.topology {
            Topology::Span => !situation.world.room(spec).allows(host),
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
pub(super) fn may_find_host(situation: &Situation<'_>, id: &InstanceId, spec: &Service) -> bool {
    !primary::holds_current_copy(situation, id)
        && situation
            .world
            .room(spec)
            .without(Lifted::Yielding(id.number))
            .vacancies()
            .next()
            .is_some()
}

/// Seeks another host for an instance that stays as it is until one is found.
pub(super) fn replace(
    situation: &Situation<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
    meanwhile: Reason,
) -> Decision {
    match may_find_host(situation, id, spec) {
        true if instance.refused.is_none() => decided(Act::Place, Reason::Placing),
        true => decided(Act::Place, meanwhile),
        false => wait(meanwhile),
    }
}

fn place(
    situation: &Situation<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
) -> Decision {
    if may_find_host(situation, id, spec) {
        let (view, fleet) = (situation.world.view, &situation.world.view.books.fleet);
        let has_failed =
            fleet.family_of(situation.name).any(|name| !view.intent(name).marks.is_empty());
        let refusal = if has_failed { Reason::FailedEverywhere } else { Reason::NoHost };
        return decided(Act::Place, instance.refused.clone().map_or(Reason::Placing, refusal));
    }
    // A host that missed its last copy is why it cannot go on. Else its own failure is.
    let marks = situation.intent.marks.iter();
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
        None => Reason::NoHost(
            situation.world.room(spec).without(Lifted::Instance(id.number)).explain(),
        ),
    })
}
