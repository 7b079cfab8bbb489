//! Decides about a grant whose holder has stopped, is lost, or cannot stop.
//!
//! Invariant: an exclusive grant is released only on proof. Silence proves nothing: a cut-off host
//! may still be writing.

use drover_model::{Aside, FenceMethod, InstanceId, Part, Service, Takeover, Topology};

use super::context::Situation;
use super::decide::{Act, Decision, decided, wait};
use super::standby;
use super::start;
use crate::protocol::{
    Doubt, Ending, Grant, Instance, Observation, OffProof, Phase, Proof, Reason,
};
use crate::snapshot::World;

pub(super) fn proof(
    situation: &Situation<'_>,
    grant: &Grant,
    seen: Option<&Observation>,
) -> Option<Proof> {
    if let Some(seen) = seen.filter(|seen| seen.phase == Phase::Stopped) {
        return Some(match (seen.ending, &seen.fault) {
            (Some(Ending::Rebooted), _) => Proof::Rebooted,
            (Some(Ending::LeaseLapsed), _) => Proof::StoppedByLease,
            (Some(Ending::Done), _) => Proof::Done,
            (Some(Ending::Operator), _) => Proof::StoppedLocally,
            (Some(Ending::Failed), Some(fault)) => Proof::GaveUp(fault.clone()),
            _ => Proof::Reported,
        });
    }
    let fence =
        situation.world.view.fences.get(&grant.host).filter(|fence| grant.epoch <= fence.through);
    // Nothing says that a host is off while the boot that holds the grant is heard.
    let is_heard =
        || situation.world.hearing.hears_boot(&grant.host, Some(&grant.boot), situation.world.now);
    match fence.and_then(|fence| fence.proof.as_ref()).filter(|_| !is_heard()) {
        Some(OffProof::Power { agents, .. }) => Some(Proof::Power(agents.clone())),
        Some(OffProof::Operator { who }) => Some(Proof::Operator(who.clone())),
        None if let Some(fence) = fence.filter(|fence| fence.has_cut_off(grant)) => {
            Some(Proof::Path(fence.cut_by.join(", ")))
        }
        None if situation.world.lease_proof_at(grant)? > situation.world.now => None,
        None if grant.terms.takeover == Some(Takeover::Lease) => Some(Proof::Lease),
        None => Some(Proof::Watchdog),
    }
}

/// Keeps an instance from starting while the host that it was taken from turns out to run.
pub(super) fn doubt_release(situation: &Situation<'_>, instance: &Instance) -> Option<Decision> {
    let World { view, hearing, now, .. } = situation.world;
    let Grant { host, boot, .. } = instance.released.as_deref()?;
    let fence = view.fences.get(host);
    if fence.is_some_and(|fence| fence.proof.is_some()) {
        let is_heard = hearing.hears_boot(host, Some(boot), now);
        return is_heard.then(|| wait(Reason::Fencing(host.clone())));
    }
    let is_undead = view.host(host)?.undead.as_ref() == Some(boot)
        && hearing.boot(host).is_none_or(|heard| heard == boot);
    let why = "its host was said to be off, and is not".to_owned();
    is_undead.then(|| decided(Act::Reclaim, Reason::Stopping(host.clone(), why)))
}

pub(super) fn lost_exclusive(
    situation: &Situation<'_>,
    id: &InstanceId,
    grant: &Grant,
) -> Decision {
    let host = &grant.host;
    let blocked = |doubt| wait(Reason::NoProof { host: host.clone(), doubt });
    if !situation.world.view.may_act_on(id, None) {
        return blocked(Doubt::Frozen);
    } else if !situation.may_fail_over() {
        return blocked(Doubt::Unorchestrated);
    } else if situation.world.hearing.held.contains(host) {
        return blocked(Doubt::Held);
    }
    let Some(lease) = grant.lease() else { return fence(situation, grant) };
    let awaits_lease = Reason::AwaitsLease(host.clone(), lease.watchdog.is_some());
    let power_first =
        !matches!(situation.world.fence_methods(host).first(), Some(FenceMethod::Watchdog { .. }));
    match fence(situation, grant) {
        _ if lease.watchdog.is_none() || !power_first => wait(awaits_lease),
        Decision { act, reason: Reason::NoProof { .. } } => decided(act, awaits_lease),
        fencing => fencing,
    }
}

pub(super) fn fence(situation: &Situation<'_>, grant: &Grant) -> Decision {
    let host = &grant.host;
    let methods = situation.world.methods_for(host, grant.holds_address()).len();
    let could_be_leased = grant.terms.takeover == Some(Takeover::Lease)
        || situation.world.view.specs.hosts.get(host).is_some_and(|spec| spec.watchdog().is_some());
    let no_proof = |doubt| Reason::NoProof { host: host.clone(), doubt };
    let all_failed =
        situation.world.view.fences.get(host).filter(|fence| fence.failures as usize >= methods);
    match all_failed.and_then(|fence| fence.last_failure.as_ref()) {
        _ if methods == 0 => wait(no_proof(match situation.world.lack_of_method(host) {
            Doubt::NoDevice if situation.world.view.head.leases_suspended => Doubt::Suspended,
            Doubt::NoDevice if could_be_leased => Doubt::Unleased,
            doubt => doubt,
        })),
        _ if !situation.world.can_spare(host) => wait(no_proof(Doubt::Quorum)),
        Some(failure) => {
            decided(Act::Fence, no_proof(Doubt::FenceFailing(failure.summary.clone())))
        }
        None => decided(Act::Fence, Reason::Fencing(host.clone())),
    }
}

/// The grant stays until a replacement has room, so a host that returns sooner keeps its copy.
pub(super) fn lost_replica(
    situation: &Situation<'_>,
    id: &InstanceId,
    instance: &Instance,
    grant: &Grant,
    spec: Option<&Service>,
) -> Decision {
    let away = wait(Reason::HostAway(grant.host.clone()));
    let wanted = match id.part {
        Part::Standby => standby::wants_standby(situation),
        part => part == Part::Main && situation.wanted,
    };
    let staying = wanted
        && grant.stop.is_none()
        && instance.booking.as_ref() == Some(&grant.host)
        && situation.world.view.aside(&grant.host) != Some(Aside::Drained);
    match spec.filter(|_| staying) {
        _ if !situation.world.view.may_act_on(id, None)
            || situation.world.hearing.held.contains(&grant.host) =>
        {
            away
        }
        None => decided(Act::Release, Reason::Released(grant.host.clone(), Proof::NotNeeded)),
        Some(spec)
            if spec.topology == Topology::Span
                || id.part != Part::Main
                || !situation.may_fail_over() =>
        {
            away
        }
        Some(spec) => start::replace(situation, id, instance, spec, away.reason),
    }
}
